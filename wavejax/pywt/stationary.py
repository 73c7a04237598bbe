"""The stationary wavelet transform, which does not decimate (Nason and Silverman 1995)."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import pywt
from jax import Array

from wavejax.errors import InputError
from wavejax.pywt import arguments, banks
from wavejax.pywt.arguments import Axes, AxisSpecs, Data, WaveletLike, Wavelets
from wavejax.pywt.bands import (
    DetailFormat,
    Subbands,
    check_list,
    convert_subbands,
    from_detail_dict,
    get_detail_format,
    to_detail_dict,
)
from wavejax.transforms import core


def swt(
    data: Data,
    wavelet: WaveletLike,
    level: int | None = None,
    start_level: int = 0,
    axis: int = -1,
    trim_approx: bool = False,
    norm: bool = False,
) -> list[Any]:
    """The stationary transform along one axis. Borders wrap around.

    Args:
      data: Real or complex. The axis's length must be a multiple of `2**(start_level + level)`.
      wavelet: A name from `wavelist(kind="discrete")`, or a `Wavelet`.
      level: The number of levels, by default `swt_max_level`.
      start_level: The level that `data` is the approximation of.
      axis: The axis to transform.
      trim_approx: Whether to keep only the coarsest approximation, as `wavedec` does.
      norm: Whether to scale the subbands, so that an orthogonal wavelet keeps the energy.

    Returns:
      `[(cA_n, cD_n), ..., (cA_1, cD_1)]`, or `[cA_n, cD_n, ..., cD_1]` with `trim_approx`. All have
      the shape of `data`.

    Raises:
      ValueError: For a wavelet that is not discrete, a missing axis, or too many levels.

    Example:
      >>> cA, cD = swt([1, 3, 5, 7], "haar", level=1, trim_approx=True, norm=True)
      >>> cA.round().tolist(), cD.round().tolist()
      ([2.0, 4.0, 6.0, 4.0], [-1.0, -1.0, -1.0, 3.0])
    """
    return _decompose_data(data, wavelet, level, start_level, [axis], trim_approx, norm, "array")


def iswt(coeffs: Sequence[Any], wavelet: WaveletLike, norm: bool = False, axis: int = -1) -> Array:
    """The inverse of `swt` from `start_level=0`. Only the coarsest approximation is read.

    Args:
      coeffs: What `swt` returned, with or without `trim_approx`.
      wavelet: The wavelet of the forward transform.
      norm: Whether the forward transform scaled the subbands.
      axis: Its axis.

    Returns:
      An array of the shape of one subband.

    Raises:
      ValueError: If `coeffs` is not such a list as `swt` gives, or its shapes do not fit.

    Example:
      >>> iswt(swt([1, 3, 5, 7], "db2"), "db2").round().tolist()
      [1.0, 3.0, 5.0, 7.0]
    """
    return _reconstruct_data(coeffs, wavelet, [axis], norm, "array")


def swt2(
    data: Data,
    wavelet: Wavelets,
    level: int,
    start_level: int = 0,
    axes: Sequence[int] = (-2, -1),
    trim_approx: bool = False,
    norm: bool = False,
) -> list[Any]:
    """The stationary transform along two axes, which by default are the last.

    Args:
      data: Real or complex, with at least two axes.
      wavelet: One wavelet, or one for each axis.
      level: The number of levels.
      start_level: As in `swt`.
      axes: The two axes to transform.
      trim_approx: As in `swt`.
      norm: As in `swt`.

    Returns:
      `[(cA_n, (cH_n, cV_n, cD_n)), ...]`, or the form of `wavedec2` with `trim_approx`.

    Raises:
      ValueError: As `swt` does.

    Example:
      >>> import numpy as np
      >>> [(cA, (cH, cV, cD))] = swt2(np.ones((3, 8, 8)), "db2", level=1)
      >>> cH.shape
      (3, 8, 8)
    """
    axes = arguments.check_two_axes(axes)
    return _decompose_data(data, wavelet, level, start_level, axes, trim_approx, norm, "tuple")


def iswt2(
    coeffs: Sequence[Any], wavelet: Wavelets, norm: bool = False, axes: Sequence[int] = (-2, -1)
) -> Array:
    """The inverse of `swt2` from `start_level=0`.

    Args:
      coeffs: What `swt2` returned, with or without `trim_approx`.
      wavelet: The wavelet of the forward transform.
      norm: Whether the forward transform scaled the subbands.
      axes: Its axes.

    Returns:
      An array of the shape of one subband.

    Raises:
      ValueError: As `iswt` does.

    Example:
      >>> iswt2(swt2([[1, 2], [3, 4]], "haar", 1), "haar").round().tolist()
      [[1.0, 2.0], [3.0, 4.0]]
    """
    return _reconstruct_data(coeffs, wavelet, arguments.check_two_axes(axes), norm, "tuple")


def swtn(
    data: Data,
    wavelet: Wavelets,
    level: int,
    start_level: int = 0,
    axes: Axes = None,
    trim_approx: bool = False,
    norm: bool = False,
) -> list[Any]:
    """The stationary transform along several axes.

    Args:
      data: Real or complex, of any shape.
      wavelet: One wavelet, or one for each axis.
      level: The number of levels.
      start_level: As in `swt`.
      axes: The axes to transform, by default all.
      trim_approx: As in `swt`.
      norm: As in `swt`.

    Returns:
      A dict with the keys of `dwtn` for each level, coarsest first, or the form of `wavedecn` with
      `trim_approx`.

    Raises:
      ValueError: As `swt` does.

    Example:
      >>> [list(level) for level in swtn([[1, 2], [3, 4]], "haar", 1)]
      [['aa', 'ad', 'da', 'dd']]
    """
    return _decompose_data(data, wavelet, level, start_level, axes, trim_approx, norm, "dict")


def iswtn(coeffs: Sequence[Any], wavelet: Wavelets, axes: Axes = None, norm: bool = False) -> Array:
    """The inverse of `swtn` from `start_level=0`.

    Args:
      coeffs: What `swtn` returned, with or without `trim_approx`.
      wavelet: The wavelet of the forward transform.
      axes: Its axes.
      norm: Whether the forward transform scaled the subbands.

    Returns:
      An array of the shape of one subband.

    Raises:
      ValueError: As `iswt` does.

    Example:
      >>> import numpy as np
      >>> iswtn(swtn(np.ones((2, 4, 2)), "haar", 1), "haar").shape
      (2, 4, 2)
    """
    return _reconstruct_data(coeffs, wavelet, axes, norm, "dict")


def _decompose_data(
    data: Data,
    wavelet: Wavelets,
    level: int | None,
    start: int,
    axes: Axes,
    trim: bool,
    norm: bool,
    detail_format: DetailFormat,
) -> list[Any]:
    x = arguments.as_inexact(data)
    specs = arguments.parse_axis_specs(x.ndim, wavelet, "periodization", axes)
    levels = get_level_range(level, start, x.shape, specs, detail_format)
    if norm:
        warn_unless_orthogonal(wavelet, specs, detail_format)
    subbands_by_level, low = decompose(x, specs, levels, bool(norm)), "a" * len(specs)
    if trim:
        approximations = [bands.pop(low) for bands in subbands_by_level]
        return [
            (*approximations, x)[0],
            *(from_detail_dict(bands, detail_format) for bands in subbands_by_level),
        ]
    return (
        subbands_by_level
        if detail_format == "dict"
        else [(bands[low], from_detail_dict(bands, detail_format)) for bands in subbands_by_level]
    )


def _reconstruct_data(
    coeffs: Sequence[Any], wavelet: Wavelets, axes: Axes, norm: bool, detail_format: DetailFormat
) -> Array:
    check_list(coeffs)
    if get_detail_format(coeffs[0]) == "array":
        low, levels = coeffs[0], coeffs[1:]
    elif detail_format == "dict":
        first = to_detail_dict(coeffs[0], detail_format)
        low, levels = next((first[key] for key in first if "d" not in key), None), coeffs
    else:
        pairs = [
            level for level in coeffs if get_detail_format(level) == "tuple" and len(level) == 2
        ]
        if len(pairs) < len(coeffs):
            raise InputError("Each level must be a pair of an approximation and its details.")
        low, levels = pairs[0][0], [details for _, details in pairs]
    if low is None:
        raise InputError("The coarsest approximation must be an array.")
    low = arguments.as_inexact(low)
    specs = arguments.parse_axis_specs(low.ndim, wavelet, "periodization", axes)
    get_level_range(len(levels), 0, low.shape, specs, "dict")
    details = [convert_subbands(to_detail_dict(level, detail_format)) for level in levels]
    for bands in details:
        bands.pop("a" * len(specs), None)
    return _reconstruct_levels(low, details, specs, bool(norm))


def get_level_range(
    level: int | None,
    start: int,
    shape: Sequence[int],
    specs: AxisSpecs,
    detail_format: DetailFormat,
) -> range:
    """Returns the levels to compute, counted from 0. As in PyWavelets, `swt` needs one."""
    sizes = [shape[spec.axis] for spec in specs]
    if min(sizes) < 1:
        raise InputError(f"Cannot transform an empty axis, got shape {shape}.")
    count = min(map(pywt.swt_max_level, sizes)) if level is None else operator.index(level)
    min_level = 1 if detail_format == "array" else 0
    if start < 0 or (level is not None and count < min_level):
        raise InputError(
            f"level must be {min_level} or more and start_level 0 or more, got {level} and {start}."
        )
    last = start + max(count, min_level)
    if any(size % 2**last for size in sizes):
        raise InputError(
            f"The stationary transform to level {last} needs lengths that are multiples of "
            f"{2**last}, got {sizes}. Use fewer levels, or extend the data with pad."
        )
    return range(start, last)


def warn_unless_orthogonal(
    wavelet: Wavelets, specs: AxisSpecs, detail_format: DetailFormat
) -> None:
    """Emits PyWavelets' warning for `norm=True` with a wavelet that is not orthogonal."""
    wavelets = arguments.broadcast_to_axes("wavelet", wavelet, len(specs), arguments.as_wavelet)
    if not all(one.orthogonal for one in wavelets):
        subject = "wavelet is" if detail_format == "array" else "wavelets used are"
        message = f"norm=True, but the {subject} not orthogonal, so the energy is not kept."
        warnings.warn(message, stacklevel=4)


@core.jit_on_reuse("specs", "levels", "norm")
def decompose(x: Array, specs: AxisSpecs, levels: range, norm: bool) -> list[Subbands]:
    """Returns each level's subbands, its approximation included, coarsest first."""
    subbands_by_level = []
    for level in levels:
        subbands_by_level.append(banks.analyze_stationary_level(x, specs, level, norm))
        x = subbands_by_level[-1]["a" * len(specs)]
    return subbands_by_level[::-1]


@core.jit_on_reuse("specs", "norm")
def _reconstruct_levels(low: Array, details: list[Subbands], specs: AxisSpecs, norm: bool) -> Array:
    low, details = arguments.promote_dtypes((low, details))
    for level, bands in zip(reversed(range(len(details))), details, strict=True):
        low = banks.synthesize_stationary_level(bands | {"a" * len(specs): low}, specs, level, norm)
    return low
