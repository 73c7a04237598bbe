"""The stationary and continuous transforms, and multiresolution analysis, beside PyWavelets."""

import jax
import numpy as np
import pytest
import pywt

import wavejax.pywt as ours
from tests.pywt.reference import check_same, make_signal


@pytest.mark.parametrize(("name", "size"), [("db3", 8), ("bior2.2", 1000)])
def test_swt_and_the_inverse_of_bands_that_no_signal_has(name, size):
    x, norm = make_signal(size, 2), size > 8
    for trim in (False, True):
        check_same(lambda m, t=trim: m.swt(x, name, axis=0, trim_approx=t, norm=norm))
    check_same(lambda m: m.swt(x, name, 1, 2, axis=0))
    edited = [tuple(make_signal(2, size, 2, seed=level)) for level in range(2)]
    check_same(lambda m: m.iswt(edited, name, norm, 0))


@pytest.mark.parametrize("trim", [False, True])
def test_swt2_and_swtn(trim):
    x, names, axes = make_signal(8, 2, 12), ("haar", "db2"), (2, 0)

    def apply_round_trip(m):
        pairs = m.swt2(x, names, 2, axes=axes, trim_approx=trim)
        dicts = m.swtn(x, names, 2, axes=axes, trim_approx=trim)
        pairs, dicts = jax.tree.map(abs, (pairs, dicts))
        return pairs, dicts, m.iswt2(pairs, names, axes=axes), m.iswtn(dicts, names, axes)

    check_same(apply_round_trip)
    check_same(lambda m: m.swtn(x, "haar", 0, trim_approx=trim))


def test_multiresolution_analysis():
    x = make_signal(8, 6)
    check_same(lambda m: m.mra(x, "db2", 2, axis=0))
    check_same(lambda m: m.mra(make_signal(13), "db2", transform="dwt", mode="smooth"))
    check_same(lambda m: m.mra2(x, "haar"))
    check_same(lambda m: m.mran(x[1:], "haar", 1, transform="dwtn"))
    for inverse, details in ((ours.imra, 3 * x), (ours.imra2, [x] * 3), (ours.imran, {"d": 3 * x})):
        np.testing.assert_allclose(inverse([x, details]), 4 * x)


def test_the_default_level_of_mra2_does_not_depend_on_the_batch():
    assert len(jax.eval_shape(lambda x: ours.mra2(x, "haar"), np.ones((3, 4, 8)))) == 3


@pytest.mark.parametrize(
    ("name", "size", "dtype"),
    [("morl", 2500, "f8"), ("cmor1.5-1.0", 1700, "f4"), ("gaus3", 5, "c16"), ("shan1-1", 99, "f8")],
)
def test_cwt(name, size, dtype):
    x = make_signal(size, 2, dtype=dtype)
    check_same(
        lambda m: m.cwt(x, [0.7, 9, 2.5], name, 0.1, axis=0, precision=12),
        1e-5 if dtype == "f4" else 1e-9,
    )


def test_cwt_sees_changes_to_a_wavelet():
    wavelet = pywt.ContinuousWavelet("cmor1-1")
    for wavelet.center_frequency in (1, 2):
        check_same(lambda m: m.cwt(make_signal(30), 4, wavelet, method="fft", precision=9))


def test_a_gap_in_the_signal_spoils_only_the_coefficients_that_read_it():
    x = make_signal(2, 300)
    x[0, [3, 200]] = np.nan
    check_same(lambda m: m.cwt(x, [1, 2.3, 4], "mexh"))
