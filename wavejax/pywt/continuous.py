"""The continuous wavelet transform (Grossmann and Morlet 1984), and its inverse.

Its filters have hundreds or thousands of taps, so they are applied by overlap-save: FFTs of blocks
a few times as long as the longest filter.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pywt
import scipy
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_index

from wavejax.errors import InputError, check_choice
from wavejax.pywt.arguments import Data, as_inexact
from wavejax.transforms import core

_SETTINGS = ("lower_bound", "upper_bound", "center_frequency", "bandwidth_frequency", "fbsp_order")

_PYWAVELETS_PRECISION = 12
_INTERPOLATION_PRECISION = 16
_MAX_GRID_STEP = 0.02
"""In samples. Rounding to the wavelet's grid changes a tap by up to this fraction."""

_EQUALIZATION_STEPS = 8
_ITERATION_COUNT = 48
_MIN_EIGENVALUE = 0.01
_MIN_COVERAGE = 4 * _MIN_EIGENVALUE
"""The least total power that `icwt` accepts inside its band. The borders have less."""


@dataclasses.dataclass(frozen=True)
class _MotherWavelet:
    """A continuous wavelet, compared by a snapshot of its mutable settings."""

    settings: tuple[Any, ...]
    precision: int | None
    wavelet: pywt.ContinuousWavelet = dataclasses.field(compare=False)


def cwt(
    data: Data,
    scales: Data,
    wavelet: str | pywt.ContinuousWavelet,
    sampling_period: float = 1.0,
    method: str = "conv",
    axis: int = -1,
    *,
    precision: int | None = None,
) -> tuple[Array, np.ndarray]:
    """Correlates a signal with a wavelet at several scales. Past its ends, the signal is zero.

    Args:
      data: Real or complex, of any shape.
      scales: Positive numbers, in samples. They fix the filters, so they cannot be traced.
      wavelet: A name from `wavelist(kind="continuous")`, or a `ContinuousWavelet`.
      sampling_period: The time between two samples. It changes only the frequencies.
      method: `"conv"` or `"fft"`. Both are computed with FFTs, and in both a value that is not
        finite gives NaN as far as each filter reaches, and no further.
      axis: The axis to transform.
      precision: Reads the wavelet from a grid of `2**precision` points, as PyWavelets does. `None`
        uses PyWavelets' 12 at scales where that is within 2%, and interpolates at larger ones.

    Returns:
      The coefficients, of shape `(len(scales), *data.shape)`, and each scale's frequency.

    Raises:
      ValueError: For a discrete wavelet, an empty axis, or a scale that is too small or traced.

    Example:
      >>> coefs, frequencies = cwt(jnp.sin(jnp.arange(200) * np.pi / 8), [2, 4, 8], "mexh")
      >>> coefs.shape, frequencies[abs(coefs[:, 100]).argmax()].item()
      ((3, 200), 0.0625)
    """
    check_choice("method", method, ("conv", "fft"))
    mother, values = _resolve_wavelet(wavelet, precision), _resolve_scales(scales)
    x = as_inexact(data)
    coefficients = _cwt(x, mother, values, _resolve_axis(axis, x.shape))
    return coefficients, _compute_central_frequency(mother) / np.array(values) / sampling_period


def icwt(
    coefficients: Data,
    scales: Data,
    wavelet: str | pywt.ContinuousWavelet,
    axis: int = -1,
    *,
    precision: int | None = None,
) -> Array:
    """Inverts `cwt`, for the frequency band that the scales cover. PyWavelets has no such function.

    The result is the signal whose transform is nearest to `coefficients` in weighted least squares,
    so it is linear in them, and they may be edited. It is found by Chebyshev iteration on the
    normal equations. Frequencies outside the band, such as the mean, are attenuated or lost.

    Args:
      coefficients: The first result of `cwt`, of shape `(len(scales), *data.shape)`. A value that
        is not finite may turn its whole signal into NaN.
      scales: As given to `cwt`, with any spacing and in any order.
      wavelet: As given to `cwt`.
      axis: As given to `cwt`: an axis of `data`.
      precision: As given to `cwt`.

    Returns:
      An array of the shape of `data`. A complex wavelet responds only to positive frequencies, so
      with one the signal is taken to be real.

    Raises:
      ValueError: As `cwt` does, or if `scales` does not match `coefficients` or is so sparse that
        it leaves a gap in the band.

    Example:
      >>> x, scales = jnp.sin(jnp.arange(200) * np.pi / 8), np.geomspace(1, 64, 13)
      >>> restored = icwt(cwt(x, scales, "mexh")[0], scales, "mexh")
      >>> bool(abs(restored - x).max() < 0.01)
      True
    """
    mother, values = _resolve_wavelet(wavelet, precision), _resolve_scales(scales)
    if isinstance(coefficients, tuple) and len(set(map(np.shape, coefficients))) > 1:
        raise InputError("cwt returns (coefficients, frequencies). Pass only the coefficients.")
    coefficients = as_inexact(coefficients)
    if coefficients.ndim < 2 or len(coefficients) != len(values):
        raise InputError(
            f"coefficients must have shape ({len(values)}, ...), with one row for each scale, got "
            f"{coefficients.shape}."
        )
    if len(set(values)) < 2:
        raise InputError(f"The scales are too sparse to invert: {values} spans no band.")
    return _icwt(coefficients, mother, values, _resolve_axis(axis, coefficients.shape[1:]))


def _resolve_wavelet(wavelet: Any, precision: int | None) -> _MotherWavelet:
    resolved = pywt.DiscreteContinuousWavelet(wavelet) if isinstance(wavelet, str) else wavelet
    if not isinstance(resolved, pywt.ContinuousWavelet):
        raise InputError(
            f"cwt takes a continuous wavelet, got {getattr(resolved, 'name', resolved)!r}. "
            "See wavelist(kind='continuous')."
        )
    settings = (resolved.name, resolved.dt, *(getattr(resolved, name) for name in _SETTINGS))
    return _MotherWavelet(settings, precision, resolved)


def _resolve_scales(scales: Data) -> tuple[float, ...]:
    try:
        values = np.atleast_1d(np.asarray(scales, float))
    except jax.errors.TracerArrayConversionError:
        raise InputError("scales cannot be traced. Under jit, make them with NumPy.") from None
    if values.ndim != 1 or not values.size or not np.all(np.isfinite(values) & (values > 0)):
        raise InputError(f"scales must be one or more positive numbers, got {scales}.")
    return tuple(values.tolist())


def _resolve_axis(axis: int, shape: tuple[int, ...]) -> int:
    axis = normalize_axis_index(axis, len(shape))
    if not shape[axis]:
        raise InputError(f"Cannot transform an empty axis, got shape {shape}.")
    return axis


@functools.lru_cache(maxsize=64)
def _compute_central_frequency(mother: _MotherWavelet) -> float:
    return pywt.central_frequency(mother.wavelet, mother.precision or _PYWAVELETS_PRECISION)


def _make_filters(
    mother: _MotherWavelet, scales: tuple[float, ...], size: int
) -> tuple[np.ndarray, ...]:
    """Returns each scale's convolution taps, and its extent behind and ahead of the output index.

    A tap is the wavelet's integral over one sample. Taps beyond the signal's length are omitted.
    """
    integrate = functools.cache(functools.partial(pywt.integrate_wavelet, mother.wavelet))
    rows, extents = [], []
    for scale in scales:
        integral, grid = integrate(mother.precision or _PYWAVELETS_PRECISION)
        interpolates = not mother.precision and scale * (grid[1] - grid[0]) > _MAX_GRID_STEP
        if interpolates:
            integral, grid = integrate(_INTERPOLATION_PRECISION)
        positions = np.arange(scale * (grid[-1] - grid[0]) + 1) / (scale * (grid[1] - grid[0]))
        positions = positions[positions < len(integral)]
        if interpolates:
            sampled = np.interp(positions, np.arange(len(integral)), integral)
        else:
            sampled = integral[positions.astype(int)]
        sampled = np.conj(sampled[::-1])
        if len(sampled) < 2:
            raise InputError(f"The scale {scale} is too small: the wavelet spans under one sample.")
        taps = -math.sqrt(scale) * np.diff(sampled, prepend=0, append=0)
        centre = len(sampled) // 2
        behind, ahead = min(len(taps) - 1 - centre, size - 1), min(centre, size - 1)
        rows.append(taps[centre - ahead : centre + behind + 1])
        extents.append((behind, ahead))
    max_extent = np.max(extents, axis=0)
    aligned = [
        np.pad(row, (max_extent - extent)[::-1]) for row, extent in zip(rows, extents, strict=True)
    ]
    return np.stack(aligned), *np.transpose(extents)


@core.jit_on_reuse("mother", "scales", "axis")
def _cwt(x: Array, mother: _MotherWavelet, scales: tuple[float, ...], axis: int) -> Array:
    x = jnp.moveaxis(core.unshard_axes(x, [axis]), axis, -1)
    taps, behind, ahead = _make_filters(mother, scales, x.shape[-1])
    finite = jnp.isfinite(x)
    coefficients = _convolve(jnp.where(finite, x, 0), taps, int(behind.max()))
    is_undefined = _dilate_mask(~finite, behind, ahead)
    return jnp.moveaxis(jnp.where(is_undefined, jnp.nan, coefficients), -1, axis + 1)


@functools.partial(jax.jit, static_argnames=("mother", "scales", "axis"))
def _icwt(
    coefficients: Array, mother: _MotherWavelet, scales: tuple[float, ...], axis: int
) -> Array:
    coefficients = jnp.moveaxis(core.unshard_axes(coefficients, [0, axis + 1]), axis + 1, -1)
    size = coefficients.shape[-1]
    taps, behind, _ = _make_filters(mother, scales, size)
    gains, autocorrelation = _equalize_filters(taps, scales)
    like = coefficients[0].real if np.iscomplexobj(taps) else coefficients[0]
    overlap = taps.shape[1] - 1

    def analyze(x: Array) -> Array:
        return _convolve(x, gains[:, None] * taps, int(behind.max()))

    def apply_adjoint(rows: Array, x: Array) -> Array:
        return jax.linear_transpose(analyze, x)(rows.conj())[0].conj()

    def apply_normal_operator(x: Array) -> Array:
        if size <= 4 * overlap:
            return apply_adjoint(analyze(x), x)
        # Away from the borders, the operator is one convolution in place of one for each scale.
        ends = jnp.concatenate([x[..., : 2 * overlap], x[..., -2 * overlap :]], -1)
        ends = apply_adjoint(analyze(ends), ends)
        interior = _convolve(x, autocorrelation[None], overlap)[0, ..., overlap:-overlap]
        return jnp.concatenate([ends[..., :overlap], interior, ends[..., -overlap:]], -1)

    weights = gains.reshape(-1, *(1,) * like.ndim).astype(jax.eval_shape(analyze, like).dtype)
    right_side = apply_adjoint(coefficients.astype(weights.dtype) * weights, like)
    return jnp.moveaxis(_solve_chebyshev(apply_normal_operator, right_side), -1, axis)


def _equalize_filters(taps: np.ndarray, scales: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns gains that flatten the filters' total power response to at most 1 in their band.

    The second result is the impulse response of that total, centred.
    """
    length = scipy.fft.next_fast_len(4 * taps.shape[1], real=True)
    powers = (np.abs(scipy.fft.rfft([taps.real, taps.imag], length)) ** 2).sum(0)
    weights = 1 / powers.max(1)
    for _ in range(_EQUALIZATION_STEPS):
        weights *= powers.sum(1) / (powers @ (weights @ powers))
    weights /= 1.1 * (weights @ powers).max()  # The maximum may lie between two frequencies.
    total, peaks = weights @ powers, powers.argmax(1)
    weakest = peaks.min() + total[peaks.min() : peaks.max() + 1].argmin()
    if total[weakest] < _MIN_COVERAGE:
        neighbours = (
            np.where(side, np.abs(peaks - weakest), length).argmin()
            for side in (peaks >= weakest, peaks <= weakest)
        )
        first, second = sorted(scales[index] for index in neighbours)
        raise InputError(
            f"The scales are too sparse to invert: they miss the frequency {weakest / length:.3g} "
            f"cycles per sample, between scales {first:.4g} and {second:.4g}. Use more scales, "
            "such as 8 for each octave from np.geomspace."
        )
    lags = np.arange(1 - taps.shape[1], taps.shape[1])
    return np.sqrt(weights), scipy.fft.irfft(total, length)[lags]


def _solve_chebyshev(apply_operator: Callable[[Array], Array], right_side: Array) -> Array:
    """Solves a Hermitian system with eigenvalues in `[0, 1]` by Chebyshev iteration (Saad 2003).

    Components from `_MIN_EIGENVALUE` up converge to within 2e-4, and the rest are damped. Unlike
    conjugate gradients, the iteration is linear in `right_side` and keeps a batch's signals apart.
    """
    center, radius = (1 + _MIN_EIGENVALUE) / 2, (1 - _MIN_EIGENVALUE) / 2
    ratios = [radius / center]
    for _ in range(_ITERATION_COUNT):
        ratios.append(1 / (2 * center / radius - ratios[-1]))
    factors = [(old * new, 2 * new / radius) for old, new in itertools.pairwise(ratios)]

    def update(state: tuple[Array, Array, Array], factors: Array) -> tuple[Any, None]:
        solution, residual, step = state
        residual -= apply_operator(step)
        return (solution + step, residual, factors[0] * step + factors[1] * residual), None

    state = (jnp.zeros_like(right_side), right_side, right_side / center)
    return lax.scan(update, state, jnp.array(factors, right_side.dtype))[0][0]


def _convolve(x: Array, taps: np.ndarray, behind: int) -> Array:
    """Convolves `(..., N)` with each of `S` rows of taps, and returns `(S, ..., N)`."""
    *leading_shape, size = x.shape
    overlap = taps.shape[1] - 1
    count = -(-size // max(6 * overlap, 512))
    length = scipy.fft.next_fast_len(-(-size // count) + overlap, real=True)
    hop = length - overlap
    if count == 1:
        blocks = core.pad_axis(x, behind, length - size - behind, -1)[..., None, :]
    else:
        padded = core.pad_axis(x, behind, (count + 1) * hop - size - behind, -1)
        hops = padded.reshape(*leading_shape, count + 1, hop)
        blocks = jnp.concatenate([hops[..., :-1, :], hops[..., 1:, :overlap]], -1)
    real = not np.iscomplexobj(taps) and not jnp.iscomplexobj(x)
    if real:
        spectra, responses = jnp.fft.rfft(blocks), scipy.fft.rfft(taps, length)
    else:
        spectra, responses = jnp.fft.fft(blocks), scipy.fft.fft(taps, length)
    responses = responses.astype(spectra.dtype).reshape(len(taps), *(1,) * x.ndim, -1)
    products = spectra[None] * responses
    filtered = jnp.fft.irfft(products, length) if real else jnp.fft.ifft(products)
    return filtered[..., overlap:].reshape(len(taps), *leading_shape, count * hop)[..., :size]


def _dilate_mask(mask: Array, behind: np.ndarray, ahead: np.ndarray) -> Array:
    """Returns, for each filter and output index, whether the filter reads a masked sample."""
    size, last = mask.shape[-1], mask.ndim - 1
    index = lax.broadcasted_iota(jnp.int32, (*(1,) * last, size), last)
    since = index - lax.cummax(jnp.where(mask, index, -size), last)
    until = lax.cummin(jnp.where(mask, index, 2 * size), last, reverse=True) - index
    since, until = core.apply_optimization_barrier((since, until))
    behind, ahead = (a.astype(np.int32).reshape(-1, *(1,) * mask.ndim) for a in (behind, ahead))
    return (since[None] <= behind) | (until[None] <= ahead)
