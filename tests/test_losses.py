"""The wavelet loss against PyWavelets, and PSNR and SSIM against scikit-image."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from skimage import metrics

import wavejax
from tests import contracts
from tests.helpers import make_noise, mark_slow_cases
from wavejax import losses

PENALTIES = {"l1": np.abs, "l2": np.square, "charbonnier": lambda c: np.sqrt(c**2 + 1e-6)}
FUNCTIONS = {
    name: functools.partial(losses.compute_wavelet_loss, transform=name)
    for name in ("dwt", "swt", "dtcwt")
} | {"psnr": losses.compute_psnr, "ssim": losses.compute_ssim}


@pytest.fixture(autouse=True)
def strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def compute_haar_loss(error, norm, weights):
    """The loss of one `(H, W, C)` error at two levels."""
    approximation, coarse, fine = pywt.wavedec2(error, "haar", level=2, axes=(0, 1))
    subbands = zip([approximation, *fine, *coarse], weights, strict=True)
    return sum(weight * PENALTIES[norm](subband).sum() for subband, weight in subbands) / error.size


@pytest.mark.parametrize("norm", PENALTIES)
def test_wavelet_loss_weights_each_level_and_subband(norm):
    x, y = make_noise(2, 3, 8, 4, 2)
    actual = losses.compute_wavelet_loss(x, y, levels=2, norm=norm, weights=[0.5, (1, 2, 3), 4])
    expected = [compute_haar_loss(error, norm, [0.5, 1, 2, 3, 4, 4, 4]) for error in x - y]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_stationary_loss_averages_the_decimated_one_over_all_shifts():
    error, weights = make_noise(8, 4, 1), [0.5, (1, 2, 3), (4, 5, 6)]
    shifted = (np.roll(error, shift, (0, 1)) for shift in np.ndindex(4, 4))
    expected = np.mean([compute_haar_loss(e, "l1", [0.5, 1, 2, 3, 4, 5, 6]) for e in shifted])
    actual = FUNCTIONS["swt"](error, 0 * error, levels=2, weights=weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_dual_tree_loss_penalizes_complex_magnitudes():
    error = make_noise(7, 6, 1)
    coeffs = jax.device_get(wavejax.dtcwt(error))
    details = np.abs(coeffs.bandpass[0]) * np.arange(6)[:, None]
    expected = np.concatenate([2 * np.abs(coeffs.lowpass).ravel(), details.ravel()]).mean()
    actual = FUNCTIONS["dtcwt"](error, 0 * error, weights=[2, np.arange(6)])
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("transform", "wavelet", "size"),
    [
        ("dwt", "haar", (9, 7)),
        ("dwt", "db4", (101,)),
        ("dwt", "haar", (3, 4, 5)),
        ("swt", "db2", (13,)),
    ],
)
def test_l2_is_the_mean_squared_error_at_any_size(transform, wavelet, size):
    x, y = np.random.RandomState(0).randint(256, size=(2, *size, 2), dtype=np.uint8)
    options = {"levels": 2, "norm": "l2", "ndim": len(size)}
    actual = jax.jit(lambda x, y: FUNCTIONS[transform](x, y, wavelet, **options))(x, y)
    np.testing.assert_allclose(actual, ((x.astype(float) - y) ** 2).mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("transform", "norm"), [("dwt", "l1"), ("swt", "charbonnier"), ("dtcwt", "l1")]
)
def test_the_gradient_at_zero_error_is_zero(transform, norm):
    x = make_noise(4, 4, 1)
    gradient = jax.jit(jax.grad(functools.partial(FUNCTIONS[transform], norm=norm)))(x, x)
    np.testing.assert_array_equal(gradient, 0)


def test_weights_may_be_traced():
    x = np.ones((4, 4, 1), np.float32)
    gradient = jax.grad(lambda w: losses.compute_wavelet_loss(x, 0 * x, norm="l2", weights=w))
    np.testing.assert_allclose(jax.jit(gradient)(jnp.ones(2)), [1, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "data_range"),
    [((13, 90, 3), "uint8", None), ((40, 1), "float32", 2.0), ((11, 12, 13, 1), "float32", None)],
)
def test_psnr_and_ssim_equal_scikit_image(shape, dtype, data_range):
    peak = 255 if dtype == "uint8" else data_range or 1
    clean = np.random.RandomState(0).uniform(0.3, 0.7, (2, *shape))
    x, y = ((peak * v).astype(dtype) for v in (clean + 0.05 * make_noise(2, *shape), clean))
    options = {"data_range": data_range, "ndim": len(shape) - 1}
    pairs = list(zip(y.astype(float), x.astype(float), strict=True))
    expected = [metrics.peak_signal_noise_ratio(*pair, data_range=peak) for pair in pairs]
    np.testing.assert_allclose(losses.compute_psnr(x, y, **options), expected, rtol=1e-5)
    paper = {"gaussian_weights": True, "use_sample_covariance": False}
    for window, settings in (("gaussian", paper), ("uniform", {})):
        expected = [
            metrics.structural_similarity(*pair, data_range=peak, channel_axis=-1, **settings)
            for pair in pairs
        ]
        actual = losses.compute_ssim(x, y, window=window, **options)
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("name", mark_slow_cases(FUNCTIONS, "dwt", "psnr"))
def test_sharding_export_and_nan(name):
    def compute(x):
        return FUNCTIONS[name](x, 0.5 * x**2)

    x = 0.2 * make_noise(2, 13, 12, 2)
    contracts.check_export(compute, x)
    contracts.check_nan(compute, x, 1)
    contracts.check_sharding(compute, x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_dtypes_and_leading_axes_are_kept(name, x64):
    for dtype in ("bfloat16", "float32", "float64"):
        x = jax.ShapeDtypeStruct((3, 2, 12, 12, 1), dtype)
        result = jax.eval_shape(FUNCTIONS[name], x, x)
        assert (result.shape, result.dtype) == ((3, 2), dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: losses.compute_wavelet_loss(x, x[..., :1]), "differ in shape"),
        (lambda x: losses.compute_wavelet_loss(x, x, weights=[1, 1, 1, 1]), "2 entries"),
        (lambda x: losses.compute_wavelet_loss(x, x, weights=[1, (1, 2)]), "1 or 3 numbers"),
        (lambda x: losses.compute_wavelet_loss(x, x, weights=2.0), "2 entries"),
        (lambda x: losses.compute_wavelet_loss(x, x, norm="L1"), "l1, l2, charbonnier"),
        (lambda x: losses.compute_wavelet_loss(x, x, levels=4), "from 1 to 3"),
        (lambda x: losses.compute_wavelet_loss(x, x, transform="dtcwt", ndim=1), "ndim=2"),
        (lambda x: losses.compute_psnr(x, 255 * x), "span 255 to 255.*Pass data_range"),
        (lambda x: losses.compute_psnr(x, x.astype(np.uint8)), "float32 predictions and uint8"),
        (lambda x: losses.compute_psnr(x, x, data_range=0), "must be positive"),
        (lambda x: losses.compute_ssim(x, x), "at least 11"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(wavejax.InputError, match=message):
        call(np.ones((8, 8, 2), np.float32))
