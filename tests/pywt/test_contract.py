"""Derivatives, batches, sharding, export, NaNs and bad input."""

import jax
import numpy as np
import pytest
import pywt

import wavejax.pywt as ours
from tests import contracts
from tests.helpers import mark_slow_cases
from tests.pywt.reference import make_signal

FUNCTIONS = {
    "wavedec2": lambda m, x: m.waverec2(m.wavedec2(x, "db2", level=1), "sym2"),
    "swt2": lambda m, x: m.iswt2(m.swt2(x, "haar", 2), "haar", norm=True),
    "fswavedecn": lambda m, x: m.fswavedecn(x, "haar", levels=1, axes=(-2, -1)).coeffs,
    "cwt": lambda m, x: m.cwt(x, [0.5, 1], "mexh")[0].sum(0),
    "array": lambda m, x: m.coeffs_to_array([x, (x, 2 * x, 3 * x)], axes=(-2, -1))[0],
}


def check_derivatives(function, x):
    """Both modes against finite differences of PyWavelets' own function, at every sample."""

    def flatten_result(module, numpy, x):
        return numpy.concatenate([band.ravel() for band in jax.tree.leaves(function(module, x))])

    steps = 1e-3 * np.eye(x.size).reshape(-1, *x.shape)
    differences = [
        (flatten_result(pywt, np, x + step) - flatten_result(pywt, np, x - step)) / 2e-3
        for step in steps
    ]

    def apply_passes(x):
        return [
            mode(lambda x: flatten_result(ours, jax.numpy, x))(x)
            for mode in (jax.jacfwd, jax.jacrev)
        ]

    for jacobian in jax.jit(apply_passes)(x):
        np.testing.assert_allclose(jacobian.reshape(-1, x.size).T, differences, atol=1e-9)


@pytest.mark.parametrize(
    "mode", mark_slow_cases(pywt.Modes.modes, "symmetric", "smooth", "periodization")
)
def test_derivatives_in_every_mode(mode, full):
    def apply_round_trip(m, x):
        low, high = m.dwt(x, "db2", mode)
        return low, high, m.idwt(high, low, "db2", mode)

    check_derivatives(apply_round_trip, make_signal(11))
    if full and mode in ("smooth", "periodization"):
        check_derivatives(lambda m, x: m.wavedec2(x, "bior2.2", mode), make_signal(21, 22))


def test_derivatives_of_the_redundant_transforms():
    check_derivatives(lambda m, x: m.iswt(m.swt(x, "db2", 2), "haar"), make_signal(8))
    check_derivatives(lambda m, x: m.cwt(x, [1, 3], "morl")[0], make_signal(12))


@pytest.mark.parametrize("name", mark_slow_cases(FUNCTIONS, "cwt", "array", "fswavedecn"))
def test_sharding_export_and_nans(name):
    def transform(x):
        return FUNCTIONS[name](ours, x)

    x = make_signal(2, 24, 24, dtype="f4")
    contracts.check_export(transform, x)
    contracts.check_nan(transform, x)
    contracts.check_sharding(transform, x, gathers=name == "cwt")  # XLA gathers for an FFT.


X, IMAGE = np.ones(8), np.ones((8, 8))
BAD_CALLS = {
    "discrete wavelet": lambda m: m.dwt(X, "morl"),
    "Unknown wavelet": lambda m: m.dwt(X, "db99"),
    "Unknown mode": lambda m: m.dwt(X, "haar", "mirror"),
    "out of bounds": lambda m: m.wavedec(X, "haar", axis=1),
    "has 0 samples": lambda m: m.dwt([], "haar"),
    "needs 2 or more": lambda m: m.dwt([1], "haar", "reflect"),
    "one for each of 2 axes": lambda m: m.dwt2(IMAGE, ["haar"] * 3),
    "two axes": lambda m: m.dwt2(IMAGE, "haar", axes=[0]),
    "unique": lambda m: m.wavedecn(IMAGE, "haar", axes=(0, 0)),
    "negative": lambda m: m.wavedec(X, "haar", level=-1),
    "all are None": lambda m: m.idwt(None, None, "haar"),
    "too short": lambda m: m.idwt(X, X, "db10"),
    "one shape": lambda m: m.waverec([X, X[2:]], "haar"),
    "list of levels": lambda m: m.waverec(IMAGE, "haar"),
    "as from wavedec2": lambda m: m.waverec2([IMAGE, IMAGE], "haar"),
    "do not fit a transform": lambda m: m.waverecn([IMAGE, {"d": IMAGE}], "haar"),
    "one signal": lambda m: m.upcoef("a", IMAGE, "haar"),
    "multiples of 16": lambda m: m.swt(X, "haar", 4),
    "only mode": lambda m: m.mra(X, "haar", mode="zero"),
    "continuous wavelet": lambda m: m.cwt(X, 1, "haar"),
    "positive": lambda m: m.cwt(X, [1, 0], "morl"),
    "too small": lambda m: m.cwt(X, 0.01, "morl"),
    "real data": lambda m: m.threshold([1j], 1, "less"),
    "value_low <= value_high": lambda m: m.threshold_firm(X, 2, 1),
    "pad_widths": lambda m: m.pad(X, (1, 2, 3), "zero"),
    "gaps": lambda m: m.coeffs_to_array(pywt.wavedec2(np.ones((12, 12)), "db2"), None),
    "name them in axes": lambda m: m.ravel_coeffs([IMAGE, {"d": IMAGE}]),
    "index must be": lambda m: m.fswavedecn(X, "haar", levels=0)[(1,)],
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_raises_what_pywavelets_raises(message):
    with pytest.raises((ValueError, AttributeError)):  # Older cwt does not check its wavelet.
        BAD_CALLS[message](pywt)
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](ours)


def test_mistakes_that_only_jax_would_let_pass():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda scales: ours.cwt(X, scales, "morl"))(X)
    with pytest.raises(ValueError, match="past the array"):
        ours.array_to_coeffs(X, pywt.coeffs_to_array([X, X])[1])
