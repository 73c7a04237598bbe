"""The contract of every pooling method."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from tests import contracts
from tests.helpers import make_noise, mark_slow_cases
from wavejax import pooling

LOWPASS_WEIGHT = 1 / (1 + 3 * np.exp(-2))  # The weight that `select` starts with on the lowpass.
EXPECTED_VALUES = {  # On [[1, 2], [3, 4]].
    "avg": [2.5],
    "max": [4],
    "mixed": [3.25],
    "stochastic": [3],
    "lift": [5],
    "lift+avg": [5, 2.5],
    "lift+max": [5, 4],
    "lift+mixed": [5, 3.25],
    "lift+stochastic": [5, 3],
    "lift2": [5, -2, -1, 0],
    "lift2_leaky": [5, -0.02, -0.0001, 0],
    "polyphase": [4],
    "flc": [2.5],
    "wavelet": [5],
    "blur": [4],
    "learned": [5],
    "select": [5 * LOWPASS_WEIGHT - 3 * (1 - LOWPASS_WEIGHT) / 3],
}
DEFAULT_METHODS = ("lift+max", "stochastic", "blur", "select")
"""The methods that the checks which compile large programs run on without --full."""
parametrize_methods = pytest.mark.parametrize(
    "method", mark_slow_cases(EXPECTED_VALUES, *pooling.METHODS, "lift+max")
)
parametrize_compiled_methods = pytest.mark.parametrize(
    "method", mark_slow_cases([*pooling.METHODS, "lift+max"], *DEFAULT_METHODS)
)


def pool(method, x, **options):
    shared = {key: options[key] for key in ("wavelet", "ndim") if key in options}
    parameters = pooling.init(method, x.shape[-1], **shared)
    return pooling.apply(parameters, x, method, **options)


def test_the_suite_covers_the_registry():
    assert set(pooling.METHODS) <= set(EXPECTED_VALUES)


@parametrize_methods
def test_values_equal_the_hand_worked_ones(method):
    x = np.array([[1, 2], [3, 4]], np.uint8)[..., None]
    np.testing.assert_allclose(pool(method, x).ravel(), EXPECTED_VALUES[method], atol=1e-5)


@parametrize_methods
def test_odd_sizes_are_dropped_or_repeated(method):
    x = make_noise(2, 7, 5, 3)
    dropped, kept = pool(method, x), pool(method, x, padding="SAME")
    chex.assert_shape(dropped, (2, 3, 2, 3 * len(EXPECTED_VALUES[method])))
    chex.assert_trees_all_close(dropped, pool(method, x[:, :6, :4]), atol=1e-6)
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], "edge")
    chex.assert_trees_all_close(kept, pool(method, padded), atol=1e-6)


@parametrize_compiled_methods
def test_any_leading_axes_jit_and_vmap(method):
    x = make_noise(2, 3, 6, 4, 2)
    batched = pool(method, x)
    chex.assert_trees_all_close(jax.jit(jax.vmap(lambda x: pool(method, x)))(x), batched, atol=1e-6)
    chex.assert_trees_all_close(pool(method, x[1, 2]), batched[1, 2], atol=1e-6)
    assert jax.eval_shape(lambda x: pool(method, x), x[:0]).shape[0] == 0


@parametrize_methods
def test_types_are_kept_in_values_and_gradients(method, x64):
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        x = jax.ShapeDtypeStruct((4, 4, 2), dtype)
        value_and_gradient = jax.value_and_grad(
            lambda x: pool(method, x, key=jax.random.key(0)).sum()
        )
        chex.assert_type(list(jax.eval_shape(value_and_gradient, x)), jnp.dtype(dtype))


def check_derivatives(method, order, **options):
    def compute_squares(x):
        return pool(method, x, **options) ** 2

    x = make_noise(2, 4, 6, 2, dtype=float)
    check_grads(jax.jit(compute_squares), (x,), order, eps=1e-7, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", pooling.METHODS)
def test_derivatives_in_both_modes_equal_finite_differences(method, x64):
    check_derivatives(method, 1)


@pytest.mark.parametrize(
    "method", mark_slow_cases(["mixed+stochastic", "lift+learned"], "mixed+stochastic")
)
def test_derivatives_with_a_key_and_a_longer_wavelet(method, x64):
    check_derivatives(method, 1, key=jax.random.key(0), wavelet="db2")


@pytest.mark.parametrize("method", mark_slow_cases([*pooling.METHODS, "lift+max"], "lift+max"))
def test_second_derivatives_equal_finite_differences(method, x64):
    check_derivatives(method, 2)


@parametrize_methods
def test_a_blank_image_gives_zero_and_finite_gradients(method):
    for key in (None, jax.random.key(0)):
        value_and_gradient = jax.value_and_grad(lambda x, key=key: pool(method, x, key=key).sum())
        value, gradient = jax.jit(value_and_gradient)(jnp.zeros((4, 4, 1)))
        assert value == 0
        chex.assert_tree_all_finite(gradient)


@parametrize_methods
def test_nan_is_not_hidden(method):
    x = np.tile(np.float32([[1, 2], [3, 4]]), (4, 1, 1))
    x.reshape(4, 4)[np.diag_indices(4)] = np.nan
    assert np.isnan(pool(method, x[..., None], key=jax.random.key(0))).all()


@parametrize_methods
def test_no_gather_scatter_or_window_is_lowered(method):
    value_and_gradient = jax.value_and_grad(lambda x: pool(method, x, key=jax.random.key(0)).sum())
    program = jax.jit(value_and_gradient).lower(make_noise(2, 8, 8, 3)).as_text()
    assert not [
        op
        for op in ("gather", "scatter", "reduce_window", "convolution")
        if f"stablehlo.{op}" in program
    ]


@pytest.mark.parametrize(
    "method",
    mark_slow_cases([*pooling.METHODS, "lift+max", "lift+lift2+learned"], *DEFAULT_METHODS),
)
def test_sharding_export_and_a_nan(method):
    wavelet = "db2" if method == "lift+lift2+learned" else "haar"

    def downsample(x):
        return pool(method, x, wavelet=wavelet, key=jax.random.key(0), padding="SAME")

    x = make_noise(2, 83, 90, 2)
    contracts.check_export(downsample, x)
    is_global = method in ("select", "polyphase", "flc")
    contracts.check_nan(downsample, x, max_fraction=1 if is_global else 0.02)
    contracts.check_sharding(downsample, x)


@pytest.mark.parametrize(
    ("method", "ndim"),
    [
        pytest.param(method, ndim, marks=pytest.mark.full if (index + ndim // 2) % 2 else ())
        for index, method in enumerate(pooling.METHODS)
        for ndim in (1, 3)
    ],
)
def test_signals_and_volumes(method, ndim, x64):
    x = make_noise(2, *(5, 4, 6)[:ndim], 2, dtype=float)
    pooled = jax.jit(lambda x: pool(method, x, ndim=ndim, key=jax.random.key(0)))
    bands = 2**ndim if method.startswith("lift2") else 1
    chex.assert_shape(pooled(x), (2, *(2, 2, 3)[:ndim], 2 * bands))
    check_grads(pooled, (x,), 1, ["rev"], eps=1e-7, atol=1e-4, rtol=1e-4)
