import json

import jax
import numpy as np
import optax
import pytest

from tests.helpers import make_noise, mark_slow_cases
from tests.models import released
from wavejax import InputError
from wavejax import config as configs
from wavejax.config import list_bundled_configs, load_config, resolve_config
from wavejax.study import costs
from wavejax.training.model_functions import init_variables


def compute_layers(name, /, **changes):
    config = load_config(name, {f"model.{key}": value for key, value in changes.items()})
    return costs.compute_layer_costs(config.model, *costs.get_input_shape_and_output_count(config))


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("mnist_liftmax", {"pool": "max"}, 431_080),
        ("mnist_liftmax", {}, 856_080),
        ("cifar10_liftmax", {"pool": "lift"}, 87_178),
        ("cifar10_liftmax", {}, 171_146),
        ("cifar10_liftmax", {"width": 2.0}, 678_154),
        ("svhn_liftmax", {"pool": "avg"}, 342_282),
        ("svhn_liftmax", {}, 678_154),
        ("cifar10_scatnet_a", {}, 2_582_938),
        ("cifar10_scatnet_b", {}, 2_605_156),
        ("cifar10_scatnet_c", {}, 2_640_707),
        ("cifar10_scatnet_d", {}, 4_313_690),
        ("cifar100_scatnet_b", {}, 2_605_156 + 34_650),
        ("cifar10_invariant", {"swap": ""}, 1_148_874),
    ],
)
def test_parameter_counts(name, changes, expected):
    assert costs.sum_costs(compute_layers(name, **changes))[0] == expected


@pytest.mark.parametrize(
    ("name", "separable", "published"),
    [
        ("celeba_lcckmsvm", False, 124_700),
        ("celeba_lcckmsvm", True, 69_100),
        ("svhn_lcckmsvm", False, 81_300),
        ("svhn_lcckmsvm", True, 55_300),
    ],
)
def test_kernel_mappings_have_the_papers_size(name, separable, published):
    assert costs.sum_costs(compute_layers(name, separable=separable))[0] == pytest.approx(
        published, rel=0.01
    )


def test_the_cross_connection_adds_the_last_convolution_block():
    crossed, plain = (compute_layers("svhn_lcckmsvm", cross=cross)[-1] for cross in (True, False))
    assert (crossed.parameters, plain.parameters) == (10 * (2048 + 3072 + 1), 10 * (3072 + 1))


@pytest.mark.parametrize(
    ("letter", "front", "millions"),
    [
        ("a", {"scatA": (16, 16, 21), "scatB": (8, 8, 147)}, 165),
        ("b", {"invA": (16, 16, 21), "invB": (8, 8, 147)}, 167),
        ("c", {"conv0": (32, 32, 16), "invA": (16, 16, 50), "invB": (8, 8, 147)}, 171),
        ("d", {"conv0": (32, 32, 16), "invA": (16, 16, 112), "invB": (8, 8, 784)}, 280),
    ],
)
def test_scatnets_have_the_shapes_of_the_thesis(letter, front, millions):
    layers = compute_layers(f"cifar10_scatnet_{letter}")
    back = {f"conv{n}": (8, 8, c) for n, c in zip("CDEF", (192, 192, 384, 384), strict=True)}
    assert {c.name: c.shape for c in layers if c.kind != "BatchNorm"} == front | back | {
        "head": (10,)
    }
    assert costs.sum_costs(layers)[1] / 1e6 == pytest.approx(millions, abs=1.5)


@pytest.mark.parametrize("swap", [*"ABCDEF", "BC", "CD", "DE", "CE"])
def test_an_invariant_layer_replaces_its_pool(swap):
    layers = compute_layers("cifar10_invariant", swap=swap)
    assert [c.name[-1] for c in layers if c.kind == "Invariant"] == list(swap)
    assert layers[-2].shape == (8, 8, 256)
    pools = sum(not set(pair) & set(swap) for pair in ("BC", "DE"))
    assert sum(c.kind == "Pool" for c in layers) == pools


def test_a_gain_layer_has_21_weights_for_each_pair_of_channels():
    [gain] = [c for c in compute_layers("cifar10_gain", swap="2") if c.kind == "Gain"]
    assert gain.parameters == 21 * 64 * 128
    assert gain.multiplies == 16 * 16 * ((9 + 6) * 64 * 128 + 36 * (64 + 128))


def test_tiny_imagenet_gets_the_extra_stage():
    assert compute_layers("tiny_imagenet_scatnet_b")[-2].shape == (8, 8, 768)
    assert compute_layers("tiny_imagenet_scatnet_b", name="vgg")[-2].shape == (8, 8, 512)
    assert compute_layers("tiny_imagenet_scatnet_b", name="gain")[-2].shape == (8, 8, 512)


@pytest.mark.parametrize("name", [name for name in list_bundled_configs() if "/" not in name])
def test_every_bundled_config_builds(name):
    config = resolve_config(load_config(name))
    if config.task.name != "classification":
        pytest.skip("Its input shape depends on the data.")
    shape, classes = costs.get_input_shape_and_output_count(config)
    if configs.is_network(config.model):
        assert costs.compute_layer_costs(config.model, shape, classes)[-1].shape == (classes,)
    elif "pretrained" not in config.model:
        model, x = configs.build_model(config.model, classes), np.zeros((1, *shape), np.float32)
        constants = model.create_constants(0, shape, is_gray=False)
        features = jax.eval_shape(lambda: model.apply(constants, x, method="extract_features"))
        assert features.size > classes


@pytest.mark.parametrize(
    "name", mark_slow_cases(["resnet", "ckm", "convmlp", "small_conv", "hybrid_kdef"], "resnet")
)
def test_any_pool_fits_the_slots_and_every_parameter_learns(name):
    model = configs.build_model({"name": name, "pool": "select+max", "width": 0.25}, 3)
    x = make_noise(4, 16, 16, 2)
    variables = jax.jit(lambda: init_variables(model, x.shape[1:]))()

    def compute_loss(params):
        outputs, _ = model.apply(
            {**variables, "params": params}, x, train=True, mutable="batch_stats"
        )
        return ((outputs - 1) ** 2).mean()

    assert all(
        np.any(leaf)
        for leaf in jax.tree.leaves(jax.jit(jax.grad(compute_loss))(variables["params"]))
    )


@pytest.mark.parametrize("name", released.CASES)
def test_variables_and_outputs_are_those_that_stored_checkpoints_expect(name):
    shapes, outputs = released.compute_shapes_and_outputs(name)
    stored_shapes, stored_outputs = json.loads(released.REFERENCES.read_text())[name]
    assert shapes == stored_shapes
    difference = np.abs(np.subtract(*stored_outputs)).max()
    np.testing.assert_allclose(outputs, stored_outputs, atol=1e-3 * difference, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        pytest.param("scatnet_a", {"width": 1 / 16}, marks=pytest.mark.full),
        ("scatnet_b", {"width": 1 / 16}),
        pytest.param("scatnet_c", {"width": 1 / 16}, marks=pytest.mark.full),
        pytest.param("scatnet_d", {"width": 1 / 16}, marks=pytest.mark.full),
        pytest.param("vgg", {"width": 1 / 8, "swap": "AC"}, marks=pytest.mark.full),
        pytest.param(
            "gain",
            {"width": 1 / 8, "swap": "1", "activation": "soft_threshold"},
            marks=pytest.mark.full,
        ),
        ("small_invariant", {}),
        pytest.param("convnext", {"widths": (4, 8), "depth": 1}, marks=pytest.mark.full),
        ("convnext", {"widths": (8,), "depth": 1, "levels": 1}),
    ],
)
def test_a_network_overfits_eight_images_with_random_labels(name, settings):
    model = configs.build_model({"name": name, **settings}, 8)
    x, labels, optimizer = make_noise(8, 12, 12, 1), np.arange(8), optax.adam(0.01)

    @jax.jit
    def init_state():
        variables = init_variables(model, x.shape[1:])
        params = variables.pop("params")
        return params, variables, optimizer.init(params)

    @jax.jit
    def run_step(params, collections, state, index):
        def compute_loss(params):
            options = {"rngs": {"dropout": jax.random.key(index)}, "mutable": list(collections)}
            logits, updated = model.apply({"params": params, **collections}, x, True, **options)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), updated

        gradient, collections = jax.grad(compute_loss, has_aux=True)(params)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), collections, state

    carry = init_state()
    for index in range(150):
        carry = run_step(*carry, index)
    logits = jax.jit(model.apply)({"params": carry[0], **carry[1]}, x)
    np.testing.assert_array_equal(logits.argmax(-1), labels)


def test_convnext_has_one_level_fewer_in_each_stage():
    model = configs.build_model({"name": "convnext", "levels": 2, "depth": 1}, 10)
    params = jax.eval_shape(lambda: init_variables(model, (32, 32, 3)))["params"]
    layer_params = [params[f"stage{stage}_block0_conv"] for stage in range(3)]
    assert [sum(name.startswith("kernel_") for name in layer) for layer in layer_params] == [
        2,
        1,
        1,
    ]
    assert list(model.clone(levels=0).idle_settings()) == ["wavelet"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "resnt"}, "Did you mean 'resnet'"),
        ({"name": "scatnet_a", "pool": "max"}, "has no setting model.pool"),
        ({"name": "vgg", "swap": "Z"}, "A, B, C, D, E, F"),
        ({"name": "resnet18", "pool_at": "stem"}, "max, blocks, all"),
        ({"name": "resnet18", "width": 0.5}, "model.width=1"),
        ({"name": "ckm", "widths": (8,)}, "two values for each block"),
        ({"name": "hybrid_mnist", "norm": "layer"}, "lrn, batch, none"),
        ({"name": "", "file": "nowhere.py"}, "no file .*nowhere.py"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        costs.compute_layer_costs(settings, (32, 32, 1), 10)
