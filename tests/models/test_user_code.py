"""A user's pools, Linen and NNX networks, and imported modules."""

import csv
import functools
import json
import re
import shlex
import shutil
import sys

import jax
import numpy as np
import pytest
from flax import linen as nn
from sklearn.datasets import load_digits

from tests.helpers import (
    ROOT,
    TINY_MODEL,
    assert_same_run,
    make_noise,
    make_stripes,
    make_tiny_config,
    write_image,
    write_npz,
)
from wavejax import InputError
from wavejax import config as configs
from wavejax.cli import main
from wavejax.config import apply_overrides, base_config, resolve_config
from wavejax.study import costs
from wavejax.training import export, load, train

PAGE = (ROOT / "docs" / "own_code.md").read_text("utf-8").replace("\\\n", "")
L2, GATED, NETWORK, NNX_NETWORK = re.findall(
    r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "stripes.npz")


def run_documented_comparison(file, *flags):
    command = shlex.split(re.search(rf"^wavejax (compare .*{file}.*)", PAGE, re.MULTILINE)[1])
    assert main([*command, "--seeds=1", "--workdir=study", *flags]) == 0
    with open("study/runs.csv") as table:
        return [float(row["accuracy"]) for row in csv.DictReader(table)]


def resolve_with_file(file, source, **fields):
    file.write_text(source)
    changes = {f"model.{name}": value for name, value in fields.items()}
    return resolve_config(apply_overrides(base_config(), {"model.file": file, **changes}))


@pytest.mark.full
def test_the_l2_pool_is_compared_with_max_and_predicts_from_a_moved_directory(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert len(L2.splitlines()) < 15
    (tmp_path / "pools.py").write_text(L2)
    short_run_flags = ["--config.train.epochs=2", "--config.model.width=0.3"]
    accuracies = run_documented_comparison("pools.py", *short_run_flags)
    assert len(accuracies) == 2
    assert min(accuracies) > 0.7

    [run] = tmp_path.glob("study/l2*/seed-0")
    moved = run.rename(tmp_path / "moved")
    (tmp_path / "pools.py").unlink()
    zero = np.uint8(load_digits().images[0] * 255 / 16)
    capsys.readouterr()
    assert main(["predict", str(moved), str(write_image(tmp_path / "0.png", zero)), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["class"] == "0"
    assert load(moved).model.pool.__name__ == "l2"


@pytest.mark.full
def test_the_example_network_learns_with_its_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(NETWORK)
    assert min(run_documented_comparison("mine.py")) > 0.8


def test_user_pools_combine_with_built_in_ones_and_each_slot_has_its_own_parameters(tmp_path):
    config = resolve_with_file(
        tmp_path / "a.py", L2 + GATED + NETWORK, pool="l2+max+Gated", depth="2"
    )
    model, x = configs.build_model(config.model, 3), make_noise(2, 9, 8, 1)
    _, state = model.init_with_output(
        jax.random.key(0), x, capture_intermediates=True, mutable=True
    )
    gates = [state["params"][f"Pool_{slot}"]["part_2"]["gate"].shape for slot in (0, 1)]
    assert gates == [(32,), (32,)]
    inputs, pooled = (state["intermediates"][name]["__call__"][0] for name in ("Conv_0", "Pool_0"))
    blocks = np.maximum(inputs[:, :8], 0).reshape(2, 4, 2, 4, 2, 32)
    maxima, rms = blocks.max((2, 4)), np.sqrt((blocks**2).mean((2, 4)) + 1e-6)
    expected = np.concatenate([rms, maxima, (maxima + blocks.mean((2, 4))) / 2], -1)
    np.testing.assert_allclose(pooled, expected, atol=1e-5)


@pytest.mark.parametrize("name", [n for n, c in configs.MODELS.items() if hasattr(c, "pool")])
def test_user_pools_fit_the_slots_of_every_built_in_network(name, tmp_path):
    config = resolve_with_file(tmp_path / "pools.py", L2 + GATED, name=name, pool="l2+Gated")
    model, x = configs.build_model(config.model, 3), np.zeros((1, 128, 128, 3), np.float32)
    outputs, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), x)
    assert outputs.shape == (1, 3)
    assert "gate" in str(jax.tree.structure(variables))


@pytest.mark.parametrize("header", ["", "from __future__ import annotations\n"])
def test_a_networks_fields_are_typed_and_stored(header, tmp_path):
    fields = "    rates: tuple[float, ...] = (1.0,)\n    kind: Literal['a', 'b'] = 'a'\n    depth"
    source = header + "from typing import Literal\n" + NETWORK.replace("    depth", fields, 1)
    file = tmp_path / "mine.py"
    assert resolve_with_file(file, source, rates="1,0.5", depth="3").model.to_dict() == {
        "name": "hybrid_cifar10",
        "file": str(file),
        "pool": "max",
        "width": 1.0,
        "rates": (1.0, 0.5),
        "kind": "a",
        "depth": 3,
    }


@pytest.mark.parametrize(
    ("source", "fields", "message"),
    [
        (NETWORK, {"depht": 2}, "Did you mean 'model.depth'"),
        (NETWORK, {"depth": "deep"}, "model.depth must be an integer"),
        (NETWORK.replace("classes: int", "count: int"), {}, "needs a field `classes"),
        (NETWORK.replace("import wavejax", "1 / 0"), {}, r"mine\.py, line 3: ZeroDivisionError"),
        (NNX_NETWORK.replace("classes", "count"), {}, "constructor argument `classes"),
        (NNX_NETWORK, {"width": "wide"}, "model.width must be a number"),
        ("Model = 3", {}, "Linen or NNX module class"),
        (L2, {"pool": "l3"}, "Unknown pool 'l3'.*l2"),
        (L2, {"pool": "max"}, "model.file has no effect"),
        (L2.replace("def l2", "def avg"), {"pool": "avg"}, "Rename yours"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_errors_in_a_file_or_its_settings_are_named(source, fields, message, tmp_path):
    with pytest.raises(InputError, match=message):
        resolve_with_file(tmp_path / "mine.py", source, **fields)


def test_an_error_inside_a_pool_is_named_with_its_line(data, tmp_path):
    (tmp_path / "pools.py").write_text(L2.replace("w // 2, 2", "w, 2"))
    config = make_tiny_config(data, model__file=tmp_path / "pools.py", model__pool="l2")
    with pytest.raises(InputError, match=r"pools\.py, line 7: TypeError"):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def project(data, tmp_path_factory):
    """A network that imports a sibling, which imports a package, and a run of it."""
    root = tmp_path_factory.mktemp("project")
    (root / "parts").mkdir()
    (root / "parts" / "__init__.py").write_text("from .sign import SIGN\n")
    (root / "parts" / "sign.py").write_text("SIGN = 1\n")
    (root / "helpers.py").write_text(
        "def signed(x):\n    import parts\n    return parts.SIGN * x\n"
    )
    source = TINY_MODEL.read_text().replace("import wavejax", "import helpers\nimport wavejax")
    (root / "net.py").write_text(source.replace("-1))", "-1)) * helpers.signed(1)"))
    train(make_tiny_config(data, model__file=root / "net.py"), root / "run")
    return root


def test_a_run_stores_its_imports_and_refuses_to_resume_with_edited_ones(project, data, tmp_path):
    root, (images, labels) = shutil.copytree(project, tmp_path / "root"), make_stripes(9)
    (root / "parts" / "sign.py").write_text("SIGN = -1\n")
    with pytest.raises(InputError, match="a module that it imports, has been edited"):
        train(make_tiny_config(data, model__file=root / "net.py", train__epochs=3), root / "run")
    np.testing.assert_array_equal(load(root / "run").outputs(images).argmax(1), labels)
    assert not {"helpers", "parts"} & sys.modules.keys()

    (root / "run" / "model_imports" / "parts" / "sign.py").write_text("SIGN = -1\n")
    with pytest.raises(InputError, match="not what the run was trained with"):
        load(root / "run", trust_code=True)


def build_nnx_model(tmp_path, **settings):
    config = resolve_with_file(tmp_path / "mine.py", NNX_NETWORK, **settings)
    return configs.build_model(config.model, 3)


def test_an_nnx_model_trains_resumes_exactly_and_predicts(data, tmp_path):
    (tmp_path / "mine.py").write_text(NNX_NETWORK)
    settings = {"model__file": tmp_path / "mine.py", "model__width": 0.25}
    settings |= {"model__pool": "max", "augment__shift": 0, "augment__flip": False}
    config = make_tiny_config(data, **settings, train__epochs=4, train__learning_rate=0.02)
    train(config, tmp_path / "uninterrupted")
    train(apply_overrides(config, {"train.epochs": 2}), tmp_path / "resumed")
    assert train(config, tmp_path / "resumed")["test_accuracy"] > 0.9
    assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")

    run, (images, labels) = load(tmp_path / "resumed"), make_stripes(9, seed=2)
    scores, head = run.scores(images), run.variables["params"]["head"]
    np.testing.assert_array_equal(scores.argmax(1), labels)
    logits = run.features(images) @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(jax.nn.softmax(logits), scores, atol=1e-5)
    export(run, tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    np.testing.assert_allclose(exported.call(images), scores, atol=1e-5)


def test_an_nnx_model_drops_out_in_training_and_averages_statistics_over_devices(tmp_path):
    model, x = build_nnx_model(tmp_path, width=0.25), make_noise(4, 6, 6, 1)
    variables = jax.jit(model.init)(jax.random.key(0), x)

    def synchronize_batch_norm(method, args, kwargs, context):
        if isinstance(context.module, nn.BatchNorm):
            object.__setattr__(context.module, "axis_name", "devices")
        return method(*args, **kwargs)

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None), axis_name="devices")
    def apply_in_training(x, seed):
        with nn.intercept_methods(synchronize_batch_norm):
            rngs = {"dropout": jax.random.key(seed)}
            return model.apply(variables, x, True, rngs=rngs, mutable="batch_stats")

    (first, updated), (second, _) = (apply_in_training(x.reshape(2, 2, 6, 6, 1), n) for n in (0, 1))
    assert not np.allclose(first, second)
    conv = variables["params"]["conv"]
    mean = nn.Conv(8, (3, 3)).apply({"params": conv}, x).mean((0, 1, 2))
    np.testing.assert_allclose(updated["batch_stats"]["norm"]["mean"], [0.1 * mean] * 2, atol=1e-6)


def test_a_nested_nnx_model_has_dotted_layer_names_and_its_gain_penalty(tmp_path):
    source = """
import jax.numpy as jnp
from flax import nnx
import wavejax.nnx

class Model(nnx.Module):
    def __init__(self, classes, widths: tuple[int, ...] = (2, 2), *, in_features, rngs):
        self.gain = wavejax.nnx.Gain(in_features, widths[0], rngs=rngs)
        self.blocks = nnx.List([nnx.Linear(n, n, use_bias=False, rngs=rngs) for n in widths])
        self.head = nnx.Linear(widths[-1], classes, rngs=rngs)
        self.scale = nnx.Param(jnp.ones(()))

    def __call__(self, x, train):
        x = self.gain(x).mean((1, 2))
        for block in self.blocks:
            x = block(block(x))
        return self.head(x) * self.scale[...]
"""
    config = resolve_with_file(tmp_path / "mine.py", source, widths="3,3")
    model, x = configs.build_model(config.model, 5), make_noise(2, 8, 8, 1)
    variables = jax.eval_shape(model.init, jax.random.key(0), x)
    assert set(variables["params"]) == {"gain", "blocks.0", "blocks.1", "head", "scale"}
    assert variables["params"]["blocks.1"]["kernel"].shape == (3, 3)
    rngs = {"dropout": jax.random.key(0)}
    outputs, sown = jax.eval_shape(
        lambda v: model.apply(v, x, True, rngs=rngs, mutable="penalties"), variables
    )
    assert (outputs.shape, list(sown["penalties"])) == ((2, 5), ["gain"])


def test_the_layers_of_an_nnx_model_are_counted(tmp_path):
    config = resolve_with_file(tmp_path / "mine.py", NNX_NETWORK)
    layers = costs.compute_layer_costs(config.model, (8, 8, 3), 10)
    assert [(layer.name, layer.parameters, layer.multiplies) for layer in layers] == [
        ("conv", 27 * 32 + 32, 27 * 32 * 64),
        ("norm", 2 * 32, 0),
        ("head", 512 * 10 + 10, 512 * 10),
    ]
