"""Bands that users edit or build."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt

import wavejax as wj
from tests.helpers import make_noise

from_bands = wj.LiftingCoefficients.from_bands
SQUARE = np.array([[10, 20], [30, 60]])[..., None]


def test_an_integer_lowpass_does_not_round_the_details():
    coeffs = wj.lwt2(SQUARE).replace(lowpass=np.full((1, 1, 1), 60, np.int32))
    np.testing.assert_allclose(wj.ilwt2(coeffs), SQUARE, atol=1e-4)
    mixed = coeffs.replace(lowpass=jnp.full((1, 1, 1), 60, jnp.bfloat16))
    assert wj.ilwt2(mixed).dtype == jnp.float32


def test_edited_lossless_bands_are_clipped():
    coeffs = wj.lwt(np.uint8([255, 255]), integer=True)
    assert wj.ilwt(coeffs.replace(details=[np.uint8([1])])).tolist() == [255, 255]
    assert wj.ilwt(coeffs.replace(lowpass=np.array([-7]))).tolist() == [0, 0]


def test_none_is_zeros():
    x = make_noise(9, 12, 2)
    coeffs = wj.lwt2(x, "db2", 2)
    fine, coarse = coeffs.details
    zeros = jax.tree.map(jnp.zeros_like, coeffs)
    expected = zeros.replace(
        details=[zeros.details[0], zeros.details[1]._replace(vertical=coarse[1])]
    )
    for level in ([None, coarse[1], None], {"ad": coarse[1]}, {"vertical": coarse[1]}):
        edited = coeffs.replace(lowpass=None, details=[None, level])
        chex.assert_trees_all_equal(edited, expected)  # So their structures are equal too.
    thinned = jax.tree.map(lambda band: band if band is coarse[1] else None, coeffs)
    np.testing.assert_array_equal(wj.ilwt2(thinned), wj.ilwt2(expected))
    chex.assert_trees_all_equal(coeffs.replace(details=[list(fine), list(coarse)]), coeffs)

    dual = wj.dtcwt(x, 2)
    expected = dual.replace(
        lowpass=0 * dual.lowpass, bandpass=(0 * dual.bandpass[0], dual.bandpass[1])
    )
    chex.assert_trees_all_equal(
        dual.replace(lowpass=None, bandpass=[None, dual.bandpass[1]]), expected
    )


def test_bands_from_pywavelets_invert():
    x = make_noise(16, 12)
    low, *levels = pywt.wavedec2(x, "db2", "periodization", 2)
    coeffs = from_bands(low, levels[::-1], "db2", "periodization", axes=(0, 1))
    np.testing.assert_allclose(wj.ilwt2(coeffs), x, atol=1e-5)
    low, *levels = pywt.wavedecn(x, "db2", "periodization", 2)
    coeffs = from_bands(low, levels[::-1], "db2", "periodization", axes=(0, 1))
    np.testing.assert_allclose(wj.ilwtn(coeffs), x, atol=1e-5)


@pytest.mark.parametrize("wavelet", ["sym4", wj.centred("db3")])
def test_the_size_follows_from_the_bands(wavelet):
    coeffs = wj.lwt2(make_noise(13, 10, 1), wavelet, 2)
    chex.assert_trees_all_equal(from_bands(coeffs.lowpass, coeffs.details, wavelet), coeffs)


@pytest.mark.parametrize("wavelet", ["db4", "db9"])
def test_an_exported_function_takes_and_returns_coefficients(wavelet):
    x = make_noise(8, 8, 1)
    coeffs = wj.lwt2(x, wavelet), wj.lwtn(x, wavelet, axes=(0,)), wj.dtcwt(x)
    exported = jax.export.export(jax.jit(lambda given: given))(coeffs)
    chex.assert_trees_all_equal(jax.export.deserialize(exported.serialize()).call(coeffs), coeffs)


LOW, BAND = make_noise(2, 2, 1), make_noise(4, 4, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_bands(LOW, [None], mode="per"), "Unknown mode 'per'"),
        (lambda: wj.lwt2(BAND).replace(mode="per"), "Unknown mode 'per'"),
        (lambda: from_bands(LOW, [{"hh": LOW}]), "among da, ad, dd"),
        (lambda: from_bands(LOW, [(LOW, LOW)]), "horizontal, vertical, diagonal"),
        (lambda: from_bands(LOW, (LOW, LOW, LOW)), "horizontal, vertical, diagonal"),
        (lambda: from_bands(LOW, [3 * [LOW], 3 * [BAND]]), "finest comes first"),
        (lambda: from_bands(LOW, [3 * [make_noise(2, 2, 3)]]), r"must have shape \(2, 2, 1\)"),
        (lambda: from_bands(None, [None]), "at least one must be an array"),
        (lambda: from_bands(LOW, []), "one entry for each level"),
        (lambda: wj.ilwt2(from_bands(LOW * 1j, [None])), "must be real"),
        (lambda: wj.ilwt2(wj.lwt2(SQUARE, integer=True).replace(lowpass=LOW[:1, :1])), "round"),
        (lambda: wj.ilwt2((LOW, 3 * [LOW])), "from_bands"),
    ],
)
def test_bad_bands_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
