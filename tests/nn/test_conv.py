import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import export
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import wavejax as wj
from tests import contracts
from tests.helpers import make_noise

KEY = jax.random.key(0)
UNEVEN = {"padding": ((0, 2), (1, 0))}
IMPLEMENTATIONS = {
    "winograd": ((2, 32, 32, 16), {"features": 16, "kernel_size": (3, 3)}),
    "depthwise": ((2, 9, 8, 3), {"features": 3, "kernel_size": (3, 3), "feature_group_count": 3}),
    "pointwise": ((2, 9, 8, 3), {"features": 9, "kernel_size": (1, 1)}),
    "folded": ((2, 9, 8, 3), {"features": 4, "kernel_size": (3, 3)}),
    "partly_folded": ((2, 9, 8, 6), {"features": 4, "kernel_size": (3, 3)}),
    "space_to_depth": ((2, 46, 46, 5), {"features": 4, "kernel_size": (5, 5)}),
}


def make_case(implementation, **overrides):
    shape, options = IMPLEMENTATIONS[implementation]
    layer, x = wj.nn.Conv(**options, **overrides), make_noise(*shape)
    shapes = jax.eval_shape(layer.init, KEY, x)
    return layer, nn.Conv(**options), jax.tree.map(lambda a: make_noise(*a.shape), shapes), x


def make_gradient(layer):
    return jax.grad(lambda variables, x: (layer.apply(variables, x) ** 2).mean(), (0, 1))


def assert_close(ours, theirs):
    for actual, expected in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=5e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 83, 3), {"features": 3, "kernel_size": (5, 5), "feature_group_count": 3}),
        ((2, 23, 3, 2), {"features": 2, "kernel_size": (4, 2), "feature_group_count": 2}),
        ((2, 4, 4, 2), {"features": 2, "kernel_size": (2, 4), "feature_group_count": 2}),
        ((17, 7, 9, 48), {"features": 50, "kernel_size": (3, 3)}),
        ((1, 13, 83, 48), {"features": 48, "kernel_size": (3, 3)}),
        ((1, 90, 81, 32), {"features": 32, "kernel_size": (5, 5)}),
        ((16, 8, 8, 48), {"features": 48, "kernel_size": (3, 3), "kernel_dilation": 2}),
        ((8, 12, 12, 20), {"features": 50, "kernel_size": (5, 5), "padding": "VALID"}),
        ((2, 5, 103, 16), {"features": 16, "kernel_size": (5, 5), "padding": "VALID"}),
        ((1, 84, 13, 17), {"features": 16, "kernel_size": (3, 3), "padding": "VALID"}),
        ((200, 2, 3, 16), {"features": 16, "kernel_size": (5, 5)}),
        ((2, 6, 7, 8), {"features": 20, "kernel_size": (1, 1)}),
        ((2, 6, 7, 8), {"features": 4, "kernel_size": (1, 1), "feature_group_count": 2}),
        ((16, 14, 22, 8), {"features": 8, "kernel_size": (5, 5)}),
        ((16, 22, 14, 7), {"features": 5, "kernel_size": (5, 5), "padding": ((0, 4), (2, 0))}),
        ((2, 6, 7, 3), {"features": 8, "kernel_size": (5, 5)}),
        ((2, 6, 7, 8), {"features": 8, "kernel_size": (3, 3), **UNEVEN}),
        ((2, 5, 9, 1), {"features": 3, "kernel_size": (2, 4)}),
        ((2, 9, 12, 1), {"features": 20, "kernel_size": (5, 5), "padding": "VALID"}),
        ((2, 5, 3, 2), {"features": 2, "kernel_size": 3 * (3,)}),
        ((2, 11, 8, 3), {"features": 3, "kernel_size": (3, 3), "feature_group_count": 3, **UNEVEN}),
        ((9, 11, 11, 16), {"features": 16, "kernel_size": (3, 3), **UNEVEN}),
        ((2, 6, 7, 3), {"features": 4, "kernel_size": (3, 3), **UNEVEN}),
        ((2, 7, 7, 2), {"features": 4, "kernel_size": (3, 3), "strides": 2}),
    ],
)
def test_conv_equals_flax_with_its_gradients(shape, options):
    x = make_noise(*shape)
    variables = jax.jit(nn.Conv(**options).init)(KEY, x)

    def compute_results(layer):
        y, backward = jax.vjp(layer.apply, variables, x)
        return y, backward(jnp.asarray(make_noise(*y.shape)))

    ours, theirs = (
        jax.jit(compute_results, static_argnums=0)(module(**options))
        for module in (wj.nn.Conv, nn.Conv)
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_only_a_cpu_with_no_precision_given_gets_the_fast_implementation(implementation):
    def find_native_convolutions(platform, **overrides):
        layer, _, variables, x = make_case(implementation, **overrides)
        text = export.export(jax.jit(layer.apply), platforms=[platform])(variables, x).mlir_module()
        kernel = "x".join(map(str, variables["params"]["kernel"].shape))
        return [line for line in text.splitlines() if ".convolution" in line and kernel in line]

    assert not find_native_convolutions("cpu")
    assert find_native_convolutions("cuda")
    for platform in ("cpu", "tpu"):
        [line] = find_native_convolutions(platform, precision="highest")
        assert "HIGHEST" in line


@pytest.mark.parametrize("implementation", ["winograd", "depthwise", "partly_folded"])
def test_forward_mode_second_derivatives_and_vmap_equal_flax(implementation):
    ours, theirs, variables, x = make_case(implementation)
    ensemble = jax.tree.map(lambda a: np.stack([a, -2 * a]), variables)

    def compute_results(layer):
        return (
            jax.jvp(make_gradient(layer), (variables, x), (variables, x[::-1])),
            jax.grad(lambda v: jax.vmap(layer.apply, (None, 0))(v, x).var())(variables),
            jax.vmap(make_gradient(layer), (0, None))(ensemble, x),
        )

    assert_close(*(jax.jit(compute_results, static_argnums=0)(layer) for layer in (ours, theirs)))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
@contracts.two_devices
def test_a_sharded_batch_shares_only_the_gradient_of_the_parameters(implementation, axis_type):
    layer, theirs, variables, x = make_case(implementation)
    expected = jax.jit(make_gradient(theirs))(variables, x)
    mesh = jax.make_mesh((2,), ("batch",), (axis_type,))
    sharded = jax.device_put(x, NamedSharding(mesh, P("batch")))
    with jax.set_mesh(mesh):
        compiled = jax.jit(make_gradient(layer)).lower(variables, sharded).compile()
        actual = compiled(variables, sharded)
    for collective in ("all-gather", "all-to-all", "collective-permute"):
        assert collective not in compiled.as_text()
    assert actual[1].sharding.is_equivalent_to(sharded.sharding, x.ndim)
    assert_close(jax.device_get(actual), expected)


@pytest.mark.parametrize("implementation", ["winograd", "depthwise", "partly_folded"])
@contracts.two_devices
def test_gradients_pass_through_shard_map(implementation):
    layer, theirs, variables, x = make_case(implementation)
    mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,))
    apply = jax.shard_map(layer.apply, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P("batch"))
    actual = jax.jit(jax.grad(lambda v, x: (apply(v, x) ** 2).mean(), (0, 1)))(variables, x)
    assert_close(jax.device_get(actual), jax.jit(make_gradient(theirs))(variables, x))


def test_a_nan_stays_within_the_tiles_that_contain_it():
    layer, _, variables, _ = make_case("winograd")
    x = make_noise(2, 64, 64, 16)
    x[0, 20, 40, 3] = np.nan
    images, rows, columns, _ = np.nonzero(np.isnan(layer.apply(variables, x)))
    assert set(images) == {0}
    assert {19, 20, 21} <= set(rows) <= set(range(16, 24))
    assert {39, 40, 41} <= set(columns) <= set(range(36, 44))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_it_computes_in_the_dtype_of_its_input_unless_told_otherwise(implementation):
    layer, _, variables, x = make_case(implementation)
    for given, expected in [("bfloat16",) * 2, ("float16",) * 2, ("uint8", "float32")]:
        assert jax.eval_shape(layer.apply, variables, x.astype(given)).dtype == expected
    assert jax.eval_shape(layer.clone(dtype=jnp.bfloat16).apply, variables, x).dtype == "bfloat16"
