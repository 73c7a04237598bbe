import json
import socket
import time

import httpx2
import huggingface_hub as hub
import jax
import numpy as np
import pytest
from flax import linen as nn
from flax import traverse_util
from huggingface_hub import errors
from safetensors.numpy import load_file, save_file

from tests.helpers import make_noise, mark_slow_cases
from tests.models.resnet_weights import REFERENCES, write_seeded_weights
from wavejax import InputError
from wavejax.models import imagenet

KEY = jax.random.key(0)
STORED = dict(np.load(REFERENCES))


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    return str(write_seeded_weights(tmp_path_factory.mktemp("weights") / "model.safetensors"))


def compute_logits(model, variables):
    mean, divisor = model.normalisation()
    return jax.jit(model.apply)(variables, np.float32((STORED["photos"] - mean) / divisor))


def make_zero_variables(model, channels=3):
    shapes = jax.eval_shape(model.init, KEY, make_noise(1, 32, 32, channels))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def write_config(directory, architecture="resnet18", **fields):
    statistics = {"mean": [0.5, 0.25, 0], "std": [1, 2, 4]}
    config = {"architecture": architecture, "pretrained_cfg": statistics, **fields}
    (directory / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    "pool", mark_slow_cases(["max", "lift+max", "max+select+blur"], "lift+max")
)
def test_a_local_file_gives_the_logits_of_timm_also_with_a_hybrid_pool(weights_file, pool):
    actual = compute_logits(*imagenet.load(weights_file, pool=pool))
    np.testing.assert_allclose(actual, STORED["resnet18/seeded"], atol=1e-3)


@pytest.mark.full
def test_resnet50_gives_the_logits_of_timm(tmp_path):
    weights_file = write_seeded_weights(tmp_path / "weights.safetensors", "resnet50")
    actual = compute_logits(*imagenet.load(str(weights_file), pool="lift+max"))
    np.testing.assert_allclose(actual, STORED["resnet50/seeded"], atol=1e-3)


@pytest.mark.parametrize("name", mark_slow_cases(["resnet18", "resnet50"], "resnet18"))
def test_the_published_weights_give_the_logits_of_timm(name):
    try:
        model, variables = imagenet.load(f"timm/{name}.a1_in1k")
    except InputError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached.")
    np.testing.assert_allclose(
        compute_logits(model, variables), STORED[f"{name}/pretrained"], atol=1e-3
    )


def test_a_new_model_takes_the_backbone_and_keeps_its_own_head(weights_file):
    model = imagenet.ResNet18(1000, pretrained=weights_file)
    variables, tensors = (
        model.pretrained_variables(make_zero_variables(model, channels=1)),
        load_file(weights_file),
    )
    assert not variables["params"]["head"]["kernel"].any()
    assert variables["params"]["conv1"]["kernel"][1, 2, 0, 5] == tensors["conv1.weight"][5, 0, 1, 2]
    np.testing.assert_array_equal(
        variables["batch_stats"]["bn1"]["var"], tensors["bn1.running_var"]
    )


def test_frozen_leaves_only_the_head_and_the_pools_to_learn():
    model = imagenet.ResNet18(2, 1 / 16, pool="learned+max", pretrained="", frozen=True)
    variables = make_zero_variables(model)
    paths = traverse_util.flatten_dict(variables["params"])
    trainable = {path[0] for path in paths if not model.is_frozen(path)}
    assert trainable == {"head", "mix_max", "pool_max_0"}
    assert not any(map(model.clone(frozen=False).is_frozen, paths))
    variables["params"] = jax.tree.map(np.ones_like, variables["params"])
    step = jax.jit(lambda v, x: model.apply(v, x, True, mutable="batch_stats")[1])
    assert not any(map(np.any, jax.tree.leaves(step(variables, make_noise(2, 8, 8, 3)))))


@pytest.mark.parametrize(("pool_at", "strided"), [("max", 7), ("blocks", 1), ("all", 0)])
@pytest.mark.parametrize("network", [imagenet.ResNet18, imagenet.ResNet50])
def test_pools_replace_strides_and_keep_every_shape(network, pool_at, strided):
    def trace_strides(model):
        strides, x = [], make_noise(1, 45, 70, 3)

        def record_stride(method, args, kwargs, context):
            strides.append(getattr(context.module, "strides", 1))
            return method(*args, **kwargs)

        def initialize_model():
            with nn.intercept_methods(record_stride):
                return model.init_with_output(KEY, x, capture_intermediates=True, mutable=True)[1]

        norms = jax.eval_shape(initialize_model)["intermediates"].items()
        last = {name: one["__call__"][0].shape for name, one in norms if "downsample_1" in name}
        return strides.count(2), last

    actual, shapes = trace_strides(
        network(2, 1 / 16, pool="blur+avg", pretrained="", pool_at=pool_at)
    )
    assert actual == strided
    assert [shapes[f"layer{n}_0_downsample_1"][1:3] for n in (2, 3, 4)] == [(6, 9), (3, 5), (2, 3)]


def test_the_normalisation_is_that_of_the_weights(tmp_path, caplog):
    (tmp_path / "model.safetensors").touch()
    model = imagenet.ResNet18(2, pretrained=str(tmp_path))
    assert model.normalisation()[0] == pytest.approx((123.675, 116.28, 103.53))
    assert "ImageNet's mean" in caplog.text
    write_config(tmp_path)
    assert model.normalisation() == ((127.5, 63.75, 0), (255, 510, 1020))
    assert model.clone(pretrained="").normalisation() is None


def test_weights_of_another_network_are_refused(weights_file, tmp_path):
    model = imagenet.ResNet18(2, pretrained=str(tmp_path / "other.safetensors"))
    variables, tensors = make_zero_variables(model), load_file(weights_file)
    for changed, message in [
        (tensors | {"layer1.2.conv1.weight": tensors["bn1.bias"]}, "has no layer1.2.conv1.weight"),
        (tensors | {"bn1.bias": np.zeros(32)}, r"bn1.bias has shape \(32,\)"),
        ({"encoder.weight": np.zeros(1)}, "it lacks"),
    ]:
        save_file(changed, model.pretrained)
        with pytest.raises(InputError, match=message):
            model.pretrained_variables(variables)
    write_config(tmp_path, "resnetblur18")
    with pytest.raises(InputError, match="describes resnetblur18"):
        model.pretrained_variables(variables)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.safetensors", "no file gone.safetensors"),
        ("saved.pth", "save_file"),
        (".", "no pretrained weights named"),
        ("not a/name/at all", "neither a local file nor"),
    ],
)
def test_a_source_that_holds_no_weights_is_named(source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved.pth").write_bytes(b"PK\x03\x04" + bytes(100))
    with pytest.raises(InputError, match=message):
        imagenet.load(source)


def test_a_download_without_a_network_fails_at_once_with_advice(tmp_path, monkeypatch):
    def raise_dns_error(*_, **__):
        raise socket.gaierror("Temporary failure in name resolution")

    hub.close_session()
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waits to try again."))
    monkeypatch.setattr(socket, "getaddrinfo", raise_dns_error)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(
        InputError, match=r"huggingface.co/timm/resnet18.*model.pretrained=DIRECTORY"
    ):
        imagenet.ResNet18(2).normalisation()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_args": {"act_layer": "silu"}}, "with act_layer='silu'"),
        ({"model_args": {"output_stride": 8, "drop_rate": 0.1}}, "with output_stride=8,"),
        ({"model_args": {"global_pool": "avgmax"}}, "with global_pool='avgmax'"),
        ({"global_pool": "max"}, "with global_pool='max'"),
        ({"architecture": "vit_small_patch14_dinov2"}, "describes vit_small_patch14_dinov2"),
    ],
)
def test_a_modified_timm_network_is_refused_before_its_weights_are_read(fields, message, tmp_path):
    (tmp_path / "model.safetensors").touch()
    model = imagenet.ResNet18(2, pretrained=str(tmp_path))
    write_config(tmp_path, global_pool="avg", model_args={"output_stride": 32, "drop_rate": 0.2})
    assert model.normalisation()[1] == (255, 510, 1020)
    write_config(tmp_path, **fields)
    with pytest.raises(InputError, match=message):
        model.normalisation()


@pytest.mark.parametrize(
    ("config", "error_class", "message"),
    [
        ({"model_type": "dinov2"}, None, "a Transformers model of type dinov2"),
        (None, errors.GatedRepoError, "gated repository.*hf auth login"),
        (None, errors.RemoteEntryNotFoundError, r"has no config\.json"),
        ({}, errors.RemoteEntryNotFoundError, r"has no model\.safetensors\. Convert"),
    ],
)
def test_an_unusable_repository_is_refused_with_its_cause(
    config, error_class, message, tmp_path, monkeypatch
):
    def find_cached_file(repository, name):
        return str(tmp_path / name) if (tmp_path / name).exists() else None

    def raise_http_error(url):
        raise error_class("", response=httpx2.Response(404, request=httpx2.Request("HEAD", url)))

    if config is not None:
        write_config(tmp_path, **config)
    monkeypatch.setattr(hub, "try_to_load_from_cache", find_cached_file)
    monkeypatch.setattr(hub, "get_hf_file_metadata", raise_http_error)
    with pytest.raises(InputError, match=message):
        imagenet.load("owner/name")


@pytest.mark.parametrize("shared_phase", mark_slow_cases([True, False], True))
def test_both_branches_of_a_block_take_the_phase_of_the_main_one(shared_phase):
    settings = {"pool": "polyphase", "pool_at": "blocks", "shared_phase": shared_phase}
    model, x = imagenet.ResNet18(2, 1 / 32, pretrained="", **settings), make_noise(16, 28, 28, 3)

    @jax.jit
    def record_pools(variables):
        calls = {}

        def record_call(method, args, kwargs, context):
            outputs = method(*args, **kwargs)
            if str(context.module.name).startswith("pool_layer2"):
                calls[context.module.name] = args[0], outputs
            return outputs

        with nn.intercept_methods(record_call):
            model.apply(variables, x)
        return calls

    def make_values(leaf):
        return make_noise(*leaf.shape) if leaf.ndim > 1 else np.ones_like(leaf)

    def find_phases(inputs, outputs):
        padded = np.pad(inputs, [(0, 0), (0, 1), (0, 1), (0, 0)], "edge")  # The maps are 7x7.
        components = np.stack([padded[:, row::2, column::2] for row, column in np.ndindex(2, 2)])
        strongest = np.square(components).sum((2, 3, 4)).argmax(0)
        return (components == np.asarray(outputs)).all((2, 3, 4)).argmax(0), strongest

    calls = record_pools(jax.tree.map(make_values, make_zero_variables(model)))
    main, strongest = find_phases(*calls["pool_layer2_0_0"])
    shortcut, _ = find_phases(*calls["pool_layer2_0_shortcut_0"])
    np.testing.assert_array_equal(main, strongest)
    assert (main == shortcut).all() == shared_phase
