"""Denoising by shrinking the coefficients of the dual-tree transform."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jax.typing import ArrayLike

from wavejax.errors import InputError
from wavejax.transforms import core, dtypes, dualtree_filters, shapes
from wavejax.transforms.dualtree import dtcwt, idtcwt

_MAX_LEVELS = 4
_WINDOW_SIZE = 5
"""The side of the neighbourhood in which a coefficient's variance is estimated."""
_THRESHOLD_SCALE = 1.5
"""The threshold is this factor times the noise variance over the signal's standard deviation."""

_BLOCK_SIZE = 4
"""The noise is measured in blocks of this many finest diagonal coefficients a side."""
_NOISE_QUANTILE = 0.15
"""The fraction of those blocks that is assumed to hold only noise."""
_DEGREES_OF_FREEDOM = 1.7
"""The degrees of freedom of the noise per position of a block. The subbands are correlated."""

_RGB_TO_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
"""An orthonormal transform from RGB to luminance and two chrominances."""


def denoise(x: ArrayLike, sigma: ArrayLike | None = None) -> Array:
    """Removes white Gaussian noise from images.

    Each dual-tree coefficient is shrunk according to its neighbours and its parent at the next
    scale (Sendur and Selesnick 2002, "Bivariate shrinkage with local variance estimation").

    Args:
      x: Shape `(..., H, W, C)`, of any size and range. Three channels are taken as colours and
        denoised together. Any other number are denoised one by one.
      sigma: The noise's standard deviation in the units of `x`: one number, or one for each image,
        of shape `(...)`. With `None` it is estimated from the smoothest parts of each image.
        Perfectly flat parts are left out, and an image that is three quarters flat, such as a
        drawing, is taken to be clean.

    Returns:
      Floats of the shape and in the units of `x`. They are not clipped.

    Raises:
      InputError: If `x` is complex, is not an image or looks channels-first, or `sigma` is negative
        or does not fit.

    Example:
      >>> noisy = 100 + 20 * np.random.default_rng(0).normal(size=(32, 32, 1))
      >>> bool(denoise(noisy).std() < 4)
      True
    """
    x = dtypes.as_float(x)
    shapes.get_image_size(x)
    shapes.check_channels_last(x.shape)
    if sigma is None:
        return _denoise_images(x, None)
    sigmas = dtypes.as_float(sigma)
    if sigmas.shape not in ((), x.shape[:-3]):
        raise InputError(
            f"sigma must be one number, or one for each image, of shape {x.shape[:-3]}. "
            f"Got shape {sigmas.shape}."
        )
    if not isinstance(sigmas, jax.core.Tracer) and not np.all(np.asarray(sigmas) >= 0):
        raise InputError(f"sigma must be zero or more, got {sigma}.")
    return _denoise_images(x, sigmas)


@core.jit_on_reuse()
def _denoise_images(x: Array, sigma: Array | None) -> Array:
    levels = min(_MAX_LEVELS, shapes.get_max_levels(x.shape[-3:-1]))
    image = _transform_colors(dtypes.promote_half_precision(x), _RGB_TO_OPPONENT)
    noisy = dtcwt(image, levels)
    energies = list(map(_compute_energy, noisy.bandpass, compute_noise_gains(levels), strict=True))
    if sigma is None:
        variance = _estimate_noise_variance(energies[0])
    else:
        batch_shape = sigma.shape or (1,) * (x.ndim - 3)
        variance = sigma.astype(image.dtype).reshape(*batch_shape, 1, 1, 1, 1) ** 2
    is_clean = variance == 0
    energies = [energy / jnp.where(is_clean, 1, variance) for energy in energies]
    gains = map(_compute_shrinkage_gain, energies, [*energies[1:], None], strict=True)
    factors = zip(noisy.bandpass, gains, strict=True)
    shrunk = [lax.complex(z.real * factor, z.imag * factor) for z, factor in factors]
    result = idtcwt(noisy.replace(bandpass=shrunk))
    return _transform_colors(
        jnp.where(is_clean[..., 0, :], image, result), _RGB_TO_OPPONENT.T
    ).astype(x.dtype)


def _transform_colors(x: Array, matrix: np.ndarray) -> Array:
    """Applies `matrix` to three channels, and returns any other channel count unchanged."""
    if x.shape[-1] != 3:
        return x
    return jnp.matmul(x, _match_dtype_and_rank(matrix.T, x), precision=lax.Precision.HIGHEST)


def _match_dtype_and_rank(values: np.ndarray, x: Array) -> np.ndarray:
    """Returns `values` in the dtype and the rank of `x`."""
    return values.astype(x.dtype).reshape((1,) * (x.ndim - values.ndim) + values.shape)


@functools.cache
def compute_noise_gains(levels: int) -> np.ndarray:
    """Returns the mean `abs(z)**2` of each subband for unit white noise, as `(levels, 6)`.

    It follows from the energy of the filters that lead to a subband, which both trees share.
    """
    qshift = dualtree_filters.QSHIFT["qshift_a"]
    pairs = [dualtree_filters.BIORT["near_sym_a"]]
    pairs += (levels - 1) * [(qshift, qshift[::-1] * (-1) ** np.arange(len(qshift)))]
    path, gains = np.ones(1), []
    for level, pair in enumerate(pairs):
        dilated = (np.kron(taps, np.eye(2**level)[0]) for taps in pair)
        path, detail = (np.convolve(path, taps) for taps in dilated)
        low, high = path @ path, detail @ detail
        gains.append(2 * high * np.array([low, high, low, low, high, low]))
    return np.array(gains)


def _compute_energy(z: Array, gain: np.ndarray) -> Array:
    """Returns `abs(z)**2`, scaled so that white noise gives its variance in every subband."""
    return (z.real**2 + z.imag**2) * _match_dtype_and_rank(1 / gain[:, None], z.real)


def _compute_shrinkage_gain(energy: Array, parent: Array | None) -> Array:
    """Returns the factor for each coefficient. The energies are relative to the noise's."""
    signal = _compute_local_mean(energy, _WINDOW_SIZE) - 1
    if parent is not None:
        for axis in (energy.ndim - 4, energy.ndim - 3):
            doubled = lax.collapse(jnp.stack([parent, parent], axis + 1), axis, axis + 2)
            parent = lax.slice_in_dim(doubled, 0, energy.shape[axis], axis=axis)
        energy = energy + parent
    is_below_threshold = signal * energy <= _THRESHOLD_SCALE**2
    signal, energy = (jnp.where(is_below_threshold, 1, part) for part in (signal, energy))
    return jnp.where(
        is_below_threshold, 0, 1 - _THRESHOLD_SCALE * lax.rsqrt(signal) * lax.rsqrt(energy)
    )


def _compute_local_mean(bands: Array, window_size: int, stride: int = 1) -> Array:
    """Averages windows of `(..., h, w, subbands, C)`: centred, or tiled if `stride` > 1."""
    box = core.Filter((1 / window_size,) * window_size, (stride - window_size) // 2)
    banks = [
        core.make_correlation_bank((box,), size, max(1, size // stride), "symmetric", stride=stride)
        for size in bands.shape[-4:-2]
    ]
    return core.filter_axes(banks, bands, (-4, -3))[0]


def _estimate_noise_variance(energy: Array) -> Array:
    """Estimates `(..., 1, 1, 1, C)` variances from level 1's energy, `(..., h, w, 6, C)`.

    Texture only adds energy, so a low quantile of the blocks is noise. Flat areas, such as a frame
    or a burnt-out sky, hold none and are left out with their edges. So are blocks with a NaN. If
    that leaves under a quarter of the image, it is a drawing, and is taken to be clean.
    """
    diagonal = (energy[..., 1:2, :] + energy[..., 4:5, :]) / 2
    blocks = _compute_local_mean(diagonal, _BLOCK_SIZE, _BLOCK_SIZE)
    blocks = jnp.where(jnp.isfinite(blocks), blocks, 0)
    is_flat = blocks <= 1e-6 * blocks.mean((-4, -3), keepdims=True)
    is_usable = _compute_local_mean(is_flat.astype(blocks.dtype), 3) == 0
    sorted_blocks = lax.collapse(
        jnp.where(is_usable, lax.stop_gradient(blocks), jnp.inf), -4, -2
    ).sort(-3)
    count = is_usable.sum((-4, -3), dtype=blocks.dtype, keepdims=True)
    rank = _match_dtype_and_rank(np.arange(sorted_blocks.shape[-3]).reshape(-1, 1, 1), count)
    below = jnp.where(rank <= _NOISE_QUANTILE * count, sorted_blocks[..., None, :, :, :], 0)
    # The quantile is picked out by its value, because the derivative of a sort is a scatter.
    is_quantile = is_usable & (blocks == below.max(-3, keepdims=True))
    quantile = jnp.where(is_quantile, blocks, 0).max((-4, -3), keepdims=True)
    shape = _DEGREES_OF_FREEDOM * _BLOCK_SIZE**2 / 2
    variance = quantile * float(shape / scipy.special.gammaincinv(shape, _NOISE_QUANTILE))
    return jnp.where(4 * count >= sorted_blocks.shape[-3], variance, 0)
