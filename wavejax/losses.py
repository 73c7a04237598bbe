"""The wavelet loss and the image quality metrics. Each returns one value per example."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.errors import InputError, check_choice
from wavejax.pywt import swtn
from wavejax.transforms import core, dtypes, dualtree, shapes
from wavejax.transforms.lwt import lwtn
from wavejax.transforms.wavelets import WaveletLike

__all__ = ["compute_psnr", "compute_ssim", "compute_wavelet_loss"]

_CHARBONNIER_EPSILON = 1e-3
_SSIM_STABILIZERS = (0.01**2, 0.03**2)
_SSIM_WINDOWS = {"gaussian": np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2), "uniform": np.ones(7)}


def compute_safe_sqrt(x: Array) -> Array:
    """Returns the square root of `x`, with a derivative of zero at zero."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


_NORMS: dict[str, Callable[[Array], Array]] = {
    "l1": compute_safe_sqrt,
    "l2": lambda squares: squares,
    "charbonnier": lambda squares: jnp.sqrt(squares + _CHARBONNIER_EPSILON**2),
}
"""Each norm's penalty as a function of a coefficient's squared magnitude."""


def compute_wavelet_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    wavelet: WaveletLike = "haar",
    *,
    levels: int = 1,
    norm: Literal["l1", "l2", "charbonnier"] = "l1",
    weights: Sequence[Any] | Array | None = None,
    transform: Literal["dwt", "swt", "dtcwt"] = "dwt",
    ndim: int = 2,
) -> Array:
    """Returns the mean weighted penalty of the wavelet coefficients of `predictions - targets`.

    With an orthogonal wavelet, `norm="l2"` and no weights, `"dwt"` and `"swt"` give the mean
    squared error at any size: they pad the error with zeros to a multiple of `2**levels`, and the
    padding does not count toward the mean. Both have periodic borders. The gradient at zero error
    is zero.

    Args:
      predictions: Shape `(..., H, W, C)`. In general it has `ndim` spatial axes and channels.
      targets: An array of the same shape.
      wavelet: Any wavelet that `lwt2` takes, except that `"swt"` takes no `wavejax.Wavelet`.
        `"dtcwt"` has its own filters, and does not use it.
      levels: The number of decomposition levels.
      norm: The penalty of a coefficient `c`: `|c|` for `"l1"`, `|c|**2` for `"l2"`, and
        `sqrt(|c|**2 + 1e-6)` for `"charbonnier"`.
      weights: `levels + 1` factors of the penalties: that of the approximation, then that of each
        level's details, finest first. A level has one number, or one for each detail subband in
        the order of `nn.DWT`, or one for each of the six orientations of `"dtcwt"`. They may be
        traced.
      transform: `"dwt"` is the decimated transform. `"swt"` is the stationary one, with each level
        weighted as in `"dwt"`, so that it averages the decimated loss over all circular shifts.
        `"dtcwt"` is the dual-tree transform of images, whose details are complex.
      ndim: The number of spatial axes: 1 for signals, 2 for images, 3 for volumes and video.

    Returns:
      Shape `(...)`, in the floating dtype of the inputs.

    Raises:
      InputError: If the shapes differ, an option is unknown, `weights` has the wrong structure, or
        the inputs are too small for `levels`.

    Example:
      >>> x, y = jnp.zeros((2, 8, 8, 1)), jnp.full((2, 8, 8, 1), 3.0)
      >>> compute_wavelet_loss(x, y, "haar", levels=2, norm="l2").round(3).tolist()
      [9.0, 9.0]
      >>> compute_wavelet_loss(x, y, levels=2, weights=[0, (2, 2, 4), 1]).round(3).tolist()
      [0.0, 0.0]
    """
    check_choice("norm", norm, _NORMS)
    check_choice("transform", transform, ("dwt", "swt", "dtcwt"))
    if transform == "dtcwt" and ndim != 2:
        raise InputError(f"transform='dtcwt' needs ndim=2, got ndim={ndim}.")
    x, y, dtype = _convert_pair(predictions, targets)
    shapes.check_levels(levels, shapes.get_spatial_size(x, ndim))
    detail_count = 6 if transform == "dtcwt" else 2**ndim - 1
    factors = _expand_weights(weights, levels, detail_count, x.dtype)
    if transform == "dtcwt":
        squares, counts = _transform_dual_tree(x - y, levels)
    else:
        squares, counts = _transform_separable(x - y, wavelet, levels, transform, ndim)
    return _sum_penalties(squares, factors, counts, norm, ndim).astype(dtype)


def _expand_weights(weights: Any, levels: int, detail_count: int, dtype: np.dtype) -> list[Array]:
    """Returns one weight per subband: the approximation's, then the details', finest first."""
    counts = [1] + [detail_count] * levels
    entries = [1.0] * len(counts) if weights is None else weights
    is_sequence = isinstance(entries, Sequence) or np.ndim(entries) > 0
    rows = [jnp.asarray(entry, dtype) for entry in entries] if is_sequence else []
    if len(rows) != len(counts) or any(
        row.shape not in ((), (count,)) for row, count in zip(rows, counts, strict=True)
    ):
        raise InputError(
            f"weights must have levels + 1 = {len(counts)} entries: a number for the "
            f"approximation, then for each level, finest first, 1 or {detail_count} numbers. "
            f"Got {weights!r}."
        )
    return [w for row, n in zip(rows, counts, strict=True) for w in jnp.broadcast_to(row, (n,))]


def _transform_separable(
    error: Array, wavelet: Any, levels: int, transform: str, ndim: int
) -> tuple[list[Array], tuple[int, ...]]:
    """Returns the squared subbands, and the divisor of each one's sum."""
    axes, count = shapes.get_spatial_axes(ndim), math.prod(error.shape[-ndim - 1 :])
    for axis in axes:
        error = core.pad_axis(
            core.unshard_axes(error, [axis]), 0, -error.shape[axis] % 2**levels, axis
        )
    if transform == "dwt":
        coeffs = lwtn(error, wavelet, levels, "periodization", axes=axes)
        approximation, details, redundancy = coeffs.lowpass, list(coeffs.details), 1
    else:
        approximation, *details = swtn(error, wavelet, levels, axes=axes, trim_approx=True)
        details, redundancy = details[::-1], 2**ndim
    squares, counts = [approximation**2], [count * redundancy**levels]
    for level, subbands in enumerate(details, 1):
        squares += [subbands[key] ** 2 for key in sorted(subbands, key=lambda key: key[::-1])]
        counts += [count * redundancy**level] * len(subbands)
    return squares, tuple(counts)


@functools.partial(jax.jit, static_argnames="levels")
def _compute_dual_tree_squares(error: Array, levels: int) -> list[Array]:
    lowpass, oriented = dualtree.analyze_real(error, levels)
    return [lowpass**2, *(re**2 + im**2 for level in oriented for re, im in level)]


def _transform_dual_tree(error: Array, levels: int) -> tuple[list[Array], tuple[int, ...]]:
    """Returns the squared magnitudes of the subbands, and the divisor of each one's sum."""
    squares = _compute_dual_tree_squares(error, levels)
    return squares, (sum(math.prod(subband.shape[-3:]) for subband in squares),) * len(squares)


@functools.partial(jax.jit, static_argnames=("counts", "norm", "ndim"))
def _sum_penalties(
    squares: list[Array], weights: list[Array], counts: tuple[int, ...], norm: str, ndim: int
) -> Array:
    terms = (
        _NORMS[norm](subband).sum(range(-ndim - 1, 0)) * (weight / float(count))
        for subband, weight, count in zip(squares, weights, counts, strict=True)
    )
    return functools.reduce(jnp.add, terms)


def compute_psnr(
    predictions: ArrayLike, targets: ArrayLike, *, data_range: float | None = None, ndim: int = 2
) -> Array:
    """Returns the peak signal-to-noise ratio in dB: `10 log10(data_range**2 / MSE)`.

    Args:
      predictions: Shape `(..., H, W, C)`. They are not clipped.
      targets: An array of the same shape, on the same scale.
      data_range: The difference between white and black. `None` is 1 for floating `targets`, 255
        for uint8 and 65535 for uint16.
      ndim: The number of spatial axes.

    Returns:
      Shape `(...)`, in the floating dtype of the inputs. It is infinite for equal images.

    Raises:
      InputError: If the shapes differ, or `data_range` is `None` and does not suit the inputs.
        The values of traced `targets` cannot be checked.

    Example:
      >>> compute_psnr(jnp.full((2, 8, 8, 3), 0.1), jnp.zeros((2, 8, 8, 3))).round(3).tolist()
      [20.0, 20.0]
    """
    shapes.get_spatial_size(targets, ndim)
    x, y, dtype = _convert_pair(predictions, targets)
    peak = _resolve_data_range(data_range, predictions, targets)
    return core.convert_dtype(_compute_psnr(x, y, peak, ndim), dtype)


@core.jit_on_reuse("ndim")
def _compute_psnr(x: Array, y: Array, data_range: float, ndim: int) -> Array:
    return -10 * jnp.log10((((x - y) / data_range) ** 2).mean(range(-ndim - 1, 0)))


def compute_ssim(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    data_range: float | None = None,
    window: Literal["gaussian", "uniform"] = "gaussian",
    ndim: int = 2,
) -> Array:
    """Returns the structural similarity (Wang et al. 2004), averaged over windows and channels.

    Args:
      predictions: Shape `(..., H, W, C)`, at least as large as the window.
      targets: An array of the same shape, on the same scale.
      data_range: As in `compute_psnr`.
      window: `"gaussian"` is the paper's: 11 samples wide, with a standard deviation of 1.5. It is
        scikit-image's `gaussian_weights=True, use_sample_covariance=False`. `"uniform"` is
        scikit-image's default: 7 samples wide, with sample covariances.
      ndim: The number of spatial axes.

    Returns:
      Shape `(...)`, in the floating dtype of the inputs. It is 1 for equal images.

    Raises:
      InputError: As `compute_psnr` does, or if the images are smaller than the window.

    Example:
      >>> image = jnp.eye(16)[..., None]
      >>> round(compute_ssim(image, image).item(), 5)
      1.0
    """
    check_choice("window", window, _SSIM_WINDOWS)
    shapes.get_spatial_size(targets, ndim, len(_SSIM_WINDOWS[window]))
    x, y, dtype = _convert_pair(predictions, targets)
    peak = _resolve_data_range(data_range, predictions, targets)
    return core.convert_dtype(_compute_ssim(x, y, peak, window, ndim), dtype)


@core.jit_on_reuse("window", "ndim")
def _compute_ssim(x: Array, y: Array, data_range: float, window: str, ndim: int) -> Array:
    taps, axes = _SSIM_WINDOWS[window], shapes.get_spatial_axes(ndim)
    filters = (core.Filter(tuple((taps / taps.sum()).tolist()), 0),)
    lengths = (x.shape[axis] for axis in axes)
    banks = [core.make_correlation_bank(filters, n, n - len(taps) + 1, "zero") for n in lengths]

    def average_windows(values: Array) -> Array:
        return core.filter_axes(banks, values, axes)[0]

    # Centring the images keeps the variances from cancelling in float32.
    offset = jax.lax.stop_gradient(y.mean(axes, keepdims=True))
    x, y = (x - offset) / data_range, (y - offset) / data_range
    mean_x, mean_y = average_windows(x), average_windows(y)
    variance_sum = average_windows(x * x + y * y) - (mean_x**2 + mean_y**2)
    covariance = average_windows(x * y) - mean_x * mean_y
    mean_x, mean_y = mean_x + offset / data_range, mean_y + offset / data_range
    c1, c2 = _SSIM_STABILIZERS
    if window == "uniform":  # Bessel's correction of both moments is equivalent to this.
        c2 *= 1 - 1 / len(taps) ** ndim
    luminance = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return (luminance * (2 * covariance + c2) / (variance_sum + c2)).mean((*axes, -1))


def _convert_pair(predictions: ArrayLike, targets: ArrayLike) -> tuple[Array, Array, np.dtype]:
    """Returns both arrays in their accumulation dtype, and the dtype of the result."""
    x, y = dtypes.as_float(predictions), dtypes.as_float(targets)
    if x.shape != y.shape:
        raise InputError(f"predictions and targets differ in shape: {x.shape} and {y.shape}.")
    dtype = dtypes.get_common_dtype([x, y])
    accumulation_dtype = dtypes.get_accumulation_dtype(dtype)
    return (
        core.convert_dtype(x, accumulation_dtype),
        core.convert_dtype(y, accumulation_dtype),
        dtype,
    )


def _resolve_data_range(data_range: Any, predictions: Any, targets: Any) -> Any:
    """Returns `data_range`, or for `None` the range that the dtype of `targets` implies."""
    if data_range is not None:
        if isinstance(data_range, Array):
            return data_range
        if not data_range > 0:
            raise InputError(f"data_range must be positive, got {data_range}.")
        return float(data_range)
    first, second = (
        x.dtype if isinstance(x, Array) else np.asarray(x).dtype for x in (predictions, targets)
    )
    if first == second and first in (np.uint8, np.uint16):
        return float(np.iinfo(first).max)
    if not (jnp.issubdtype(first, jnp.floating) and jnp.issubdtype(second, jnp.floating)):
        raise InputError(
            f"Cannot infer the value range of {first} predictions and {second} targets. "
            "Bring both to one scale, and pass data_range."
        )
    if not isinstance(targets, jax.core.Tracer):
        values = np.asarray(targets, np.float32)
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if low < -0.5 or high > 1.5:
            raise InputError(
                f"targets span {low:.3g} to {high:.3g}, and the default range is 0 to 1. "
                "Pass data_range."
            )
    return 1.0
