"""Thresholds, and the layouts of coefficients as one array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from jax.test_util import check_grads

import wavejax.pywt as ours
from tests.pywt.reference import check_same, make_signal

VALUES = np.array([-np.inf, -3, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, np.nan])
SHRINKING = {
    "soft": ours.threshold,
    "garrote": lambda x, value: ours.threshold(x, value, "garrote"),
    "hard": lambda x, value: ours.threshold(x, value, "hard"),
    "firm": lambda x, value: ours.threshold_firm(x, value, 2 * value),
}


@pytest.mark.parametrize("mode", ["soft", "hard", "garrote", "greater", "less"])
def test_threshold(mode):
    check_same(lambda m: m.threshold(VALUES.astype("f4"), 1, mode, substitute=7), 1e-6)
    check_same(lambda m: m.threshold([[1, -2], [3, 4]], np.array([1.5, 3.5]), mode))


def test_complex_and_firm_thresholds():
    z = make_signal(20, dtype=complex)
    check_same(lambda m: [m.threshold(z, 1), m.threshold_firm(z, 0.5, 1.5)])
    check_same(lambda m: m.threshold_firm(VALUES, 1, 2))


def test_thresholds_have_their_limits_where_pywavelets_gives_nan():
    x = np.array([0.0, 1, 2, -3])
    assert ours.threshold(x, 0).tolist() == x.tolist()
    assert ours.threshold_firm(x, 2, 2).tolist() == [0, 0, 2, -3]
    assert ours.threshold_firm(x, 1, np.inf).tolist() == pytest.approx([0, 0, 1, -2])


@pytest.mark.parametrize("name", SHRINKING)
def test_threshold_gradients_are_right_and_finite_at_zero(name):
    def compute_total(x, value):
        return SHRINKING[name](x, value).real.sum()

    check_grads(jax.jit(compute_total), (jnp.array([0, 0.3, -1.4, 2.6]), 1.0), 1, ["rev"])
    gradient = jax.jit(jax.grad(compute_total, (0, 1)))
    for dtype in ("float32", "complex64"):
        for value in (0, 1e-30, 1):
            slopes = gradient(np.array([0, 1.5e-30, 1], dtype), np.float32(value))
            assert all(np.isfinite(slope).all() for slope in slopes)


@pytest.mark.parametrize(
    ("form", "shape", "axes"),
    [
        ("wavedec", (13,), None),
        ("wavedec2", (2, 13, 17), (1, 2)),
        ("wavedecn", (7, 6, 8), (2, 0, 1)),
    ],
)
def test_layouts(form, shape, axes):
    coeffs = getattr(pywt, form)(make_signal(*shape), "db2", **{"axes": axes} if axes else {})

    def apply_round_trip(m):
        array, slices = m.coeffs_to_array(coeffs, np.nan, axes)
        raveled = m.ravel_coeffs(coeffs, axes)
        restored = m.array_to_coeffs(array, slices, form), m.unravel_coeffs(*raveled, form)
        return array, slices, raveled, restored, m.wavedecn_size(m.array_to_coeffs(array, slices))

    check_same(apply_round_trip)


def test_layouts_inside_a_jitted_gradient():
    def compute_energy(x):
        array, slices = ours.coeffs_to_array(ours.wavedec2(x, "haar"), padding=None)
        return (ours.waverecn(ours.array_to_coeffs(3 * array, slices), "haar") ** 2).sum() / 2

    x = make_signal(4, 4)
    np.testing.assert_allclose(jax.jit(jax.grad(compute_energy))(x), 9 * x)
