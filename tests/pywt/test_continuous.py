"""`cwt` against the Morlet formula, and `icwt` against the signals that it should recover."""

import jax
import numpy as np
import pytest
import scipy.signal

import wavejax.pywt as pywt
from tests import contracts
from tests.helpers import make_noise

CHIRP = scipy.signal.chirp(np.arange(1024), 0.03, 1024, 0.2)


def test_large_scales_equal_the_morlet_formula():
    impulse, scales = np.eye(1, 20001, 10000)[0], np.array([[300], [1024], [5000.5]])
    t = (np.arange(20001) - 10000) / scales
    expected = np.exp(-(t**2) / 2) * np.cos(5 * t)
    actual = np.asarray(pywt.cwt(impulse, scales.ravel(), "morl")[0]) * np.sqrt(scales)
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("wavelet", ["morl", "mexh", "cmor1.5-1.0"])
def test_default_precision_is_within_two_percent_at_every_scale(wavelet):
    impulse, scales = np.eye(1, 401, 200)[0], np.geomspace(2, 200, 12)
    actual, expected = (
        np.asarray(pywt.cwt(impulse, scales, wavelet, precision=p)[0]) for p in (None, 18)
    )
    assert (abs(actual - expected).max(1) < 0.02 * abs(expected).max(1)).all()


@pytest.mark.parametrize(
    ("wavelet", "spacing"),
    [
        ("morl", "linear"),
        ("cmor1.5-1.0", "geometric"),
        ("mexh", "geometric"),
        pytest.param("morl", "geometric", marks=pytest.mark.full),
        pytest.param("cmor1.5-1.0", "linear", marks=pytest.mark.full),
        pytest.param("mexh", "linear", marks=pytest.mark.full),
    ],
)
def test_icwt_recovers_a_chirp_and_an_ecg(wavelet, spacing):
    """Only the geometric scales are large enough for the ECG's mean and baseline wander."""
    ecg, scales = pywt.data.ecg().astype(float), np.geomspace(1, 1024, 50)
    if spacing == "linear":
        highpass = scipy.signal.butter(8, 0.03, "high", fs=1, output="sos")
        ecg, scales = scipy.signal.sosfiltfilt(highpass, ecg), np.arange(1, 65)
    x = np.stack([CHIRP, ecg]).astype(np.float32)
    actual = pywt.icwt(pywt.cwt(x, scales, wavelet)[0], scales, wavelet)
    assert actual.dtype == np.float32
    errors = np.linalg.norm((actual - x)[:, 100:-100], axis=1)
    assert (errors < 0.01 * np.linalg.norm(x[:, 100:-100], axis=1)).all()


def test_icwt_of_a_long_complex_signal_along_another_axis_with_unsorted_scales():
    x, scales = (CHIRP + 1j * CHIRP[::-1])[:, None], [4, 1, 2, 8]
    actual = pywt.icwt(pywt.cwt(x, scales, "mexh", axis=0)[0], scales, "mexh", axis=0)
    np.testing.assert_allclose(actual, x, atol=0.02)


def test_zeroing_scales_removes_their_frequencies():
    slow, fast = np.sin(2 * np.pi * np.outer([0.02, 0.2], np.arange(2000)))
    scales = np.geomspace(2, 80, 33)
    coefficients = np.array(pywt.cwt(slow + fast, scales, "morl")[0])
    coefficients[scales < 13] = 0
    actual = np.asarray(pywt.icwt(coefficients, scales, "morl"))
    np.testing.assert_allclose(actual[300:-300], slow[300:-300], atol=0.01)


@pytest.mark.full
def test_icwt_exports_shards_and_has_an_exact_gradient():
    def invert(coefficients):
        return pywt.icwt(coefficients.swapaxes(0, 1), [1, 2], "mexh")

    coefficients, cotangent = make_noise(2, 2, 20), make_noise(2, 20, seed=1)
    contracts.check_export(invert, coefficients)
    product, gradient = jax.jit(jax.value_and_grad(lambda c: (invert(c) * cotangent).sum()))(
        coefficients
    )
    np.testing.assert_allclose((gradient * coefficients).sum(), product, rtol=1e-3)
    contracts.check_sharding(invert, coefficients, gathers=True)


@pytest.mark.parametrize(
    ("wavelet", "scales", "message"),
    [
        ("morl", [2, 8, 32], "too sparse.*between scales (2 and 8|8 and 32)"),
        ("cmor1.5-1.0", [3, 4, 5, 6, 60], "too sparse.*between scales 6 and 60"),
        ("mexh", [2, 64], "too sparse"),
        ("mexh", [5], "too sparse"),
    ],
)
def test_icwt_refuses_sparse_scales(wavelet, scales, message):
    with pytest.raises(ValueError, match=message):
        pywt.icwt(np.ones((len(scales), 1000)), scales, wavelet)


def test_icwt_refuses_coefficients_that_do_not_match_the_scales():
    with pytest.raises(ValueError, match="one row for each scale"):
        pywt.icwt(np.ones((3, 100)), [1, 2], "morl")
    with pytest.raises(ValueError, match="only the coefficients"):
        pywt.icwt((np.ones((2, 100)), np.ones(2)), [1, 2], "morl")
