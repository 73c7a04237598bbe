"""Multiresolution analysis: each subband on its own, brought back to the signal's shape.

The parts add up to the signal (Percival and Walden 2000, "Wavelet Methods for Time Series
Analysis").
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.pywt import arguments, banks, multilevel, stationary
from wavejax.pywt.arguments import Axes, AxisSpecs, Data, ModeLike, ModesLike, WaveletLike, Wavelets
from wavejax.pywt.bands import (
    DetailFormat,
    Subbands,
    check_list,
    convert_subbands,
    from_detail_dict,
    get_common_shape,
    to_detail_dict,
)
from wavejax.transforms import core

_TRANSFORMS = {"array": ("swt", "dwt"), "tuple": ("swt2", "dwt2"), "dict": ("swtn", "dwtn")}


def mra(
    data: Data,
    wavelet: WaveletLike,
    level: int | None = None,
    axis: int = -1,
    transform: str = "swt",
    mode: ModeLike = "periodization",
) -> list[Array]:
    """Splits a signal into a smooth part and one part for each level.

    Args:
      data: Real or complex, of any shape.
      wavelet: A name from `wavelist(kind="discrete")`, or a `Wavelet`.
      level: The number of levels. The default is that of the transform.
      axis: The axis to transform.
      transform: `"swt"` for the stationary transform, or `"dwt"` for the decimated one.
      mode: The border mode. The stationary transform has only `periodization`.

    Returns:
      The form of `wavedec`, with every array in the shape of `data`.

    Raises:
      ValueError: As the transform does, and for another transform or a mode that it lacks.

    Example:
      >>> [part.round().tolist() for part in mra([1, 3, 5, 7], "haar", transform="dwt")]
      [[4.0, 4.0, 4.0, 4.0], [-2.0, -2.0, 2.0, 2.0], [-1.0, 1.0, -1.0, 1.0]]
    """
    return _analyze_data(data, wavelet, level, [axis], transform, mode, "array")


def mra2(
    data: Data,
    wavelet: Wavelets,
    level: int | None = None,
    axes: Sequence[int] = (-2, -1),
    transform: str = "swt2",
    mode: ModesLike = "periodization",
) -> list[Any]:
    """Splits an array into a smooth part and the details of each level, along two axes.

    Args:
      data: Real or complex, with at least two axes.
      wavelet: One wavelet, or one for each axis.
      level: The number of levels. The default is that of the transform.
      axes: The two axes to transform.
      transform: `"swt2"` for the stationary transform, or `"dwt2"` for the decimated one.
      mode: The border mode. The stationary transform has only `periodization`.

    Returns:
      The form of `wavedec2`, with every array in the shape of `data`.

    Raises:
      ValueError: As `mra` does.

    Example:
      >>> smooth, (horizontal, vertical, diagonal) = mra2([[1, 2], [3, 4]], "haar")
      >>> horizontal.round().tolist()
      [[-1.0, -1.0], [1.0, 1.0]]
    """
    return _analyze_data(
        data, wavelet, level, arguments.check_two_axes(axes), transform, mode, "tuple"
    )


def mran(
    data: Data,
    wavelet: Wavelets,
    level: int | None = None,
    axes: Axes = None,
    transform: str = "swtn",
    mode: ModesLike = "periodization",
) -> list[Any]:
    """Splits an array into a smooth part and the details of each level, along several axes.

    Args:
      data: Real or complex, of any shape.
      wavelet: One wavelet, or one for each axis.
      level: The number of levels. The default is that of the transform.
      axes: The axes to transform, by default all.
      transform: `"swtn"` for the stationary transform, or `"dwtn"` for the decimated one.
      mode: The border mode. The stationary transform has only `periodization`.

    Returns:
      The form of `wavedecn`, with every array in the shape of `data`.

    Raises:
      ValueError: As `mra` does.

    Example:
      >>> smooth, details = mran([[1, 2], [3, 4]], "haar")
      >>> details["da"].round().tolist()
      [[-1.0, -1.0], [1.0, 1.0]]
    """
    return _analyze_data(data, wavelet, level, axes, transform, mode, "dict")


def imra(mra_coeffs: Sequence[Data]) -> Array:
    """The inverse of `mra`.

    Args:
      mra_coeffs: What `mra` returned.

    Returns:
      The sum of the parts.

    Example:
      >>> imra(mra([1, 3, 5, 7], "db2")).round().tolist()
      [1.0, 3.0, 5.0, 7.0]
    """
    return _synthesize_data(mra_coeffs, "array")


def imra2(mra_coeffs: Sequence[Any]) -> Array:
    """The inverse of `mra2`.

    Args:
      mra_coeffs: What `mra2` returned.

    Returns:
      The sum of the parts.

    Example:
      >>> imra2(mra2([[1, 2], [3, 4]], "haar")).round().tolist()
      [[1.0, 2.0], [3.0, 4.0]]
    """
    return _synthesize_data(mra_coeffs, "tuple")


def imran(mra_coeffs: Sequence[Any]) -> Array:
    """The inverse of `mran`.

    Args:
      mra_coeffs: What `mran` returned.

    Returns:
      The sum of the parts.

    Example:
      >>> imran(mran([[1, 2], [3, 4]], "haar")).round().tolist()
      [[1.0, 2.0], [3.0, 4.0]]
    """
    return _synthesize_data(mra_coeffs, "dict")


def _analyze_data(
    data: Data,
    wavelet: Wavelets,
    level: int | None,
    axes: Axes,
    transform: str,
    mode: ModesLike,
    detail_format: DetailFormat,
) -> list[Any]:
    check_choice("transform", transform, _TRANSFORMS[detail_format])
    x, is_decimated = arguments.as_inexact(data), transform.startswith("dwt")
    specs = arguments.parse_axis_specs(x.ndim, wavelet, mode, axes)
    if is_decimated:
        levels = arguments.get_level_count(level, x.shape, specs)
    elif any(spec.mode != "periodization" for spec in specs):
        raise InputError(f"transform={transform!r} has only mode 'periodization', got {mode!r}.")
    else:
        levels = len(stationary.get_level_range(level, 0, x.shape, specs, detail_format))
        stationary.warn_unless_orthogonal(wavelet, specs, detail_format)
    if not levels:
        return [x]
    components = _compute_components(x, specs, levels, is_decimated)
    return [
        components[0].pop("a" * len(specs)),
        *(from_detail_dict(bands, detail_format) for bands in components),
    ]


@core.jit_on_reuse("specs", "levels", "is_decimated")
def _compute_components(
    x: Array, specs: AxisSpecs, levels: int, is_decimated: bool
) -> list[Subbands]:
    """Returns each level's components, coarsest first. The first includes the smooth one."""
    low = "a" * len(specs)
    if is_decimated:
        approximation, subbands_by_level = multilevel.decompose(x, specs, levels)
        subbands_by_level[0][low] = approximation
    else:
        subbands_by_level = stationary.decompose(x, specs, range(levels), True)
        for bands in subbands_by_level[1:]:
            del bands[low]
    input_shapes = [x.shape, *(get_common_shape(bands) for bands in subbands_by_level[::-1])]

    def reconstruct_subband(key: str, band: Array, depth: int) -> Array:
        for level in reversed(range(depth)):
            if is_decimated:
                band = banks.trim_odd_axes(
                    banks.synthesize_level({key: band}, specs), input_shapes[level], specs
                )
            else:
                band = banks.synthesize_stationary_level({key: band}, specs, level, True)
            key = low
        return band

    return [
        {key: reconstruct_subband(key, band, levels - index) for key, band in bands.items()}
        for index, bands in enumerate(subbands_by_level)
    ]


def _synthesize_data(coeffs: Sequence[Any], detail_format: DetailFormat) -> Array:
    check_list(coeffs)
    levels = [{"a": coeffs[0]}, *(to_detail_dict(details, detail_format) for details in coeffs[1:])]
    return _sum_components(jax.tree.leaves([convert_subbands(bands) for bands in levels]))


@core.jit_on_reuse()
def _sum_components(components: list[Array]) -> Array:
    return functools.reduce(operator.add, arguments.promote_dtypes(components))
