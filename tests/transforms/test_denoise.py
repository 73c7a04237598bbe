"""Denoising. Most tests share one shape, which compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from jax.test_util import check_grads

import wavejax
from tests import contracts
from tests.helpers import make_noise
from wavejax.transforms.denoise import compute_noise_gains

CAMERA = pywt.data.camera()[:, :, None].astype(np.float32)
CLEAN = np.stack([CAMERA[60:250:2, 180:382:2], CAMERA[250:440:2, 200:402:2]]).repeat(3, -1)
CLEAN = CLEAN * np.float32([1, 0.9, 0.7])
NOISE = np.random.default_rng(0).normal(size=CLEAN.shape).astype(np.float32)


def compute_rmse(x):
    return np.sqrt(np.mean((np.asarray(x) - CLEAN) ** 2, (1, 2, 3)))


def test_it_finds_each_images_noise_and_beats_the_best_single_threshold():
    noisy = CLEAN + np.float32([10, 40]).reshape(2, 1, 1, 1) * NOISE
    low, *levels = pywt.wavedec2(noisy, "sym4", level=3, axes=(1, 2))

    def compute_threshold_rmse(value):
        shrunk = [[pywt.threshold(band, value) for band in level] for level in levels]
        return compute_rmse(pywt.waverec2([low, *shrunk], "sym4", axes=(1, 2))[:, :95, :101])

    best = np.min([compute_threshold_rmse(value) for value in range(4, 90, 4)], 0)
    assert np.all(compute_rmse(wavejax.denoise(noisy)) < 0.75 * best)


def test_the_result_follows_the_units_and_the_offset():
    noisy = CLEAN + 20 * NOISE
    rescaled = 255 * wavejax.denoise(noisy / 255 - 0.5) + 127.5
    np.testing.assert_allclose(rescaled, wavejax.denoise(noisy), atol=0.02)


def test_a_frame_a_nan_or_grey_stored_as_colour_do_not_mislead_the_estimate():
    noisy = CLEAN + 20 * NOISE
    framed = noisy.copy()
    framed[:, 55:] = 0
    plain, actual = (np.asarray(wavejax.denoise(x))[:, :30] for x in (noisy, framed))
    assert np.abs(actual - plain).mean() < 0.5
    grey = noisy[..., :1].repeat(3, -1)
    assert np.std(wavejax.denoise(grey)[..., 0] - CLEAN[..., 0]) < 12
    noisy[0, 0, 0] = np.nan
    np.testing.assert_allclose(wavejax.denoise(noisy)[1, :30], plain[1], atol=1e-3)


def test_drawings_and_blank_images_stay_as_they_are():
    x = np.zeros_like(CLEAN)
    x[0, 20:61, 30:77] = [255, 0, 80]
    np.testing.assert_allclose(wavejax.denoise(x), x, atol=1e-3)


def test_a_given_sigma_is_used_for_each_image_and_has_a_gradient(x64):
    x, weights = (
        make_noise(2, 3, 2, 2, 1).astype(float)[0],
        make_noise(3, 2, 2, 1).astype(float),
    )

    @jax.jit
    def apply_passes(x, sigma):
        result, pull_back = jax.vjp(wavejax.denoise, x, sigma)
        return result, pull_back(weights)[1]

    sigma = jnp.array([0, 0.1, 100])
    result, gradients = apply_passes(x, sigma)
    np.testing.assert_allclose(result[0], x[0])
    assert 0 < np.abs(result[1] - x[1]).max() < 0.2
    assert result[2].std() < 0.5 * x[2].std()
    perturbed = apply_passes(x, sigma + 1e-7)[0]
    np.testing.assert_allclose(
        gradients, ((perturbed - result) * weights).sum((1, 2, 3)) / 1e-7, atol=1e-4
    )


def test_the_noise_gains_are_those_of_the_transform():
    bandpass = wavejax.dtcwt(make_noise(64, 128, 128, 1), 3).bandpass
    measured = [np.mean(np.abs(np.asarray(z)[:, 3:-3, 3:-3]) ** 2, (0, 1, 2, 4)) for z in bandpass]
    np.testing.assert_allclose(compute_noise_gains(3), measured, rtol=0.04)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "uint8"])
def test_it_keeps_the_dtype_and_any_leading_axes(dtype, x64):
    for shape in ((1, 5, 1), (2, 0, 2, 3, 3)):
        result = jax.eval_shape(wavejax.denoise, jnp.ones(shape, dtype))
        assert (result.shape, result.dtype) == (shape, "float32" if dtype == "uint8" else dtype)


def test_under_vmap_the_gradient_through_the_estimate_equals_finite_differences(x64):
    x = make_noise(2, 2, 24, 1).astype(float)
    check_grads(jax.jit(jax.vmap(wavejax.denoise)), (x,), 1, ["rev"], eps=1e-7)


@pytest.mark.full
def test_sharding_and_export():
    x = make_noise(2, 6, 5, 3)
    contracts.check_export(wavejax.denoise, x)
    contracts.check_sharding(wavejax.denoise, x)


@pytest.mark.parametrize(
    ("message", "shape", "sigma"),
    [
        ("add the channel axis", (8, 8), None),
        ("takes images", (1024, 1), None),
        ("channels-first", (1, 3, 64, 64), None),
        ("channels-first", (1, 48, 64), 1),
        ("channels-first", (8, 64, 64), None),
        ("zero or more", (8, 8, 1), -1),
        ("zero or more", (8, 8, 1), np.nan),
        ("one for each image", (8, 8, 3), [1, 2, 3]),
    ],
)
def test_bad_input(message, shape, sigma):
    with pytest.raises(wavejax.InputError, match=message):
        wavejax.denoise(make_noise(*shape), sigma)
