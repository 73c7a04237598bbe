"""Learned lifting as banded matrices, which a GPU uses, against the lifting steps themselves."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import wavejax as wj
from tests import contracts
from tests.helpers import make_noise, mark_slow_cases
from wavejax.pooling import learned
from wavejax.transforms import banded, decomposition

CASES = {  # Wavelet, mode, spatial size.
    "odd": ("haar", "symmetric", (13,)),
    "periodic": ("db2", "periodization", (23,)),
    "filters": ("bior1.3", "symmetric", (30,)),
    "orthogonal filters": ("db9", "orthogonal", (21,)),
    "shorter than the steps": ("bior2.2", "symmetric", (3, 2)),
}


def make_case(name, dtype=np.float32):
    """Returns one level as a function of the taps' offsets and the input, and those arguments."""
    wavelet_name, mode, size = CASES[name]
    wavelet = wj.get_wavelet(wavelet_name)

    def analyze_level(arguments):
        widened, taps = learned.compute_learned_taps(arguments[0], wavelet, dtype)
        return decomposition.analyze_level(
            arguments[1], widened, mode, range(-len(size) - 1, -1), taps
        )

    shapes = jax.eval_shape(lambda: learned.init_steps(2, wavelet))
    offsets = {
        key: 0.3 * make_noise(*a.shape, seed=len(key), dtype=dtype) for key, a in shapes.items()
    }
    return analyze_level, (offsets, make_noise(4, *size, 2, dtype=dtype))


def select_matrices(monkeypatch):
    contracts.select_accelerator_forms(monkeypatch)
    monkeypatch.setattr(banded, "_MIN_SIGNAL_COUNT", 1)


@pytest.mark.parametrize("name", mark_slow_cases(CASES, "odd"))
def test_values_and_gradients_equal_those_of_the_steps(name, monkeypatch):
    function, arguments = make_case(name)
    expected = jax.jit(contracts.add_backward_pass(function))(arguments)
    select_matrices(monkeypatch)
    traced = jax.jit(contracts.add_backward_pass(function)).trace(arguments)
    assert "reduce_window" in str(traced.jaxpr)
    actual = traced.lower().compile()(arguments)
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.full
def test_second_derivatives_under_vmap_equal_finite_differences(monkeypatch, x64):
    select_matrices(monkeypatch)
    function, (offsets, x) = make_case("odd", np.float64)
    mapped = jax.vmap(lambda offsets, x: function((offsets, x)), (None, 0))
    check_grads(jax.jit(mapped), (offsets, np.stack([x, -x[::-1]])), 2, ["rev"], eps=1e-6)


def test_a_nan_reaches_the_same_coefficients_and_half_precision_is_kept(monkeypatch):
    function, (offsets, x) = make_case("odd")
    x[0, 0, 0] = x[1, -1, 1] = x[2, 6, 0] = np.nan
    arguments = offsets, jnp.asarray(x, jnp.bfloat16)
    expected = jax.jit(lambda: function(arguments))()
    select_matrices(monkeypatch)
    actual = jax.jit(lambda: function(arguments))()
    chex.assert_trees_all_equal_dtypes(actual, expected)
    for band, reference in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.float32(band), np.float32(reference), atol=0.04)
