"""Wavelet packets, beside PyWavelets' trees."""

import jax.numpy as jnp
import numpy as np
import pytest
import pywt

import wavejax
from tests import contracts
from tests.helpers import make_noise


@pytest.mark.parametrize("order", ["natural", "frequency"])
def test_signals_of_any_length_give_pywavelets_packets(order):
    x, options = make_noise(2, 21), {"axes": [1], "order": order}
    tree = pywt.WaveletPacket(x, "db2", "periodization", 3)
    nodes = tree.get_level(3, "freq" if order == "frequency" else order)
    bands = wavejax.packets(x, "db2", 3, "periodization", **options)
    np.testing.assert_allclose(bands, np.stack([node.data for node in nodes], -1), atol=1e-5)
    restored = wavejax.ipackets(bands, "db2", 3, "periodization", size=[21], **options)
    np.testing.assert_allclose(restored, x, atol=1e-5)


@pytest.mark.parametrize("order", ["natural", "frequency"])
def test_images_give_pywavelets_packets(order):
    x = make_noise(8, 12, 3)
    tree = pywt.WaveletPacket2D(x, "haar", "periodization", 2, axes=(0, 1))
    rows = tree.get_level(2, "freq") if order == "frequency" else [tree.get_level(2)]
    expected = np.stack([node.data for row in rows for node in row], -2)
    np.testing.assert_allclose(wavejax.packets(x, levels=2, order=order), expected, atol=1e-5)


def test_video_along_axes_in_any_order():
    x, axes = make_noise(4, 2, 8, 4, 3), (3, 0, 2)
    tree = pywt.WaveletPacketND(x, "haar", "periodization", 2, axes=axes[::-1])
    bands = wavejax.packets(x, levels=2, axes=axes)
    np.testing.assert_allclose(bands, np.stack([n.data for n in tree.get_level(2)], 4), atol=1e-5)
    np.testing.assert_allclose(wavejax.ipackets(bands, axes=axes), x, atol=1e-5)


def test_one_level_is_lwt2_with_its_borders_and_dtype():
    x = jnp.asarray(make_noise(16, 18, 1), jnp.bfloat16)
    bands, coeffs = wavejax.packets(x, "db2"), wavejax.lwt2(x, "db2")
    expected = jnp.stack([coeffs.lowpass, *coeffs.details[0]], -2)
    assert bands.dtype == wavejax.ipackets(bands, "db2").dtype == jnp.bfloat16
    np.testing.assert_allclose(bands.astype(float), expected.astype(float), atol=0.02)


def test_a_rising_tone_moves_through_the_bands_in_frequency_order():
    tones = np.cos(np.pi * (np.arange(8)[:, None] + 0.5) / 8 * np.arange(128))
    bands = wavejax.packets(tones, "sym4", 3, axes=[-1], order="frequency")
    assert (bands**2).sum(1).argmax(1).tolist() == list(range(8))
    restored = wavejax.ipackets(bands, "sym4", axes=[-1], order="frequency")
    np.testing.assert_allclose(restored, tones, atol=1e-5)


def test_sharding_export_and_nans():
    def apply_round_trip(x):
        return wavejax.ipackets(wavejax.packets(x, levels=2, order="frequency"))

    for check in (contracts.check_sharding, contracts.check_export, contracts.check_nan):
        check(apply_round_trip, make_noise(2, 16, 16, 1))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("multiple of 4", lambda: wavejax.packets(make_noise(8, 6, 1), levels=2)),
        ("add the channel axis", lambda: wavejax.packets(make_noise(8, 8))),
        ("levels must be", lambda: wavejax.packets(make_noise(8, 8, 1), levels=0)),
        ("Unknown order", lambda: wavejax.packets(make_noise(8, 8, 1), order="freq")),
        ("too few axes", lambda: wavejax.ipackets(make_noise(8, 8, 4))),
        ("power of 4", lambda: wavejax.ipackets(make_noise(8, 8, 8, 1))),
        ("not 2", lambda: wavejax.ipackets(make_noise(8, 8, 4, 1), levels=2)),
        ("do not take size", lambda: wavejax.ipackets(make_noise(8, 8, 4, 1), size=(16, 18))),
    ],
)
def test_bad_input(message, call):
    with pytest.raises(wavejax.InputError, match=message):
        call()
