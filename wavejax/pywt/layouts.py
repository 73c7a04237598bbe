"""All coefficients of a multilevel transform as one array, and back."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pywt
from jax import Array, lax

from wavejax.errors import InputError, check_choice
from wavejax.pywt import arguments
from wavejax.pywt.arguments import Axes, Data
from wavejax.pywt.bands import (
    DetailFormat,
    Subbands,
    check_keys,
    check_list,
    from_detail_dict,
    get_common_shape,
    get_detail_format,
    list_subband_keys,
    to_detail_dict,
)
from wavejax.transforms import core

_DETAIL_FORMATS: dict[str, DetailFormat] = {
    "wavedec": "array",
    "wavedec2": "tuple",
    "wavedecn": "dict",
}
_STATIONARY_FORMATS: dict[str, DetailFormat] = {"swt": "array", "swt2": "tuple", "swtn": "dict"}


def coeffs_to_array(
    coeffs: Sequence[Any], padding: Data = 0, axes: Axes = None
) -> tuple[Array, list[Any]]:
    """Lays the subbands side by side, with the approximation in the first corner.

    Args:
      coeffs: From `wavedec`, `wavedec2` or `wavedecn`.
      padding: What fills the gaps between subbands that do not tile. With `None`, a gap is an
        error.
      axes: The transformed axes, by default all.

    Returns:
      The array, and where each subband lies in it: slices, in the form of `wavedecn`. The slices
      are plain Python, so a jitted function can use them but not return them.

    Raises:
      ValueError: If a subband is missing or `None`, or the subbands do not fit `axes` or each
        other.

    Example:
      >>> array, slices = coeffs_to_array([jnp.array([1]), jnp.array([2]), jnp.array([3, 4])])
      >>> array.tolist(), slices[2]
      ([1, 2, 3, 4], {'d': (slice(2, 4, None),)})
    """
    low, details, normalized_axes = _parse_coefficients(coeffs, axes)
    if not details:
        return low, [(slice(None),) * low.ndim]
    slices: list[Any] = [tuple(slice(size) for size in low.shape)]
    filled, has_gaps = list(low.shape), False
    for bands in details:
        shape = get_common_shape(bands)
        slices.append({key: _locate_subband(key, shape, filled, normalized_axes) for key in bands})
        has_gaps |= len(normalized_axes) > 1 and list(shape) != filled
        filled = [
            size + shape[axis] * (axis in normalized_axes) for axis, size in enumerate(filled)
        ]
    if has_gaps and padding is None:
        raise InputError("These bands leave gaps between them. Give a value for padding.")
    fill_value: Any = 0 if padding is None else padding
    return _tile_subbands(low, details, fill_value, normalized_axes), slices


def _locate_subband(
    key: str, shape: Sequence[int], filled: Sequence[int], axes: Sequence[int]
) -> tuple[slice, ...]:
    """Returns a subband's slices, next to the coarser ones, which occupy shape `filled`."""
    is_valid = len(shape) == len(filled) and all(
        len(axes) == 1 or size <= filled_size if axis in axes else size == filled_size
        for axis, (size, filled_size) in enumerate(zip(shape, filled, strict=True))
    )
    if not is_valid:
        raise InputError(f"Bands of shape {shape} do not fit beside coarser ones of {filled}.")
    slices = [slice(None)] * len(shape)
    for axis, letter in zip(axes, key, strict=True):
        start = filled[axis] if letter == "d" else None
        slices[axis] = slice(start, (start or 0) + shape[axis])
    return tuple(slices)


@core.jit_on_reuse("axes")
def _tile_subbands(
    x: Array, details: list[Subbands], padding: Array, axes: tuple[int, ...]
) -> Array:
    x, details = arguments.promote_dtypes((x, details))
    for bands in details:
        blocks = [x]
        for key, band in bands.items():
            widths = [(0, 0, 0)] * x.ndim
            for axis, letter in zip(axes, key, strict=True):
                widths[axis] = (0, (x.shape[axis] - band.shape[axis]) * (letter == "a"), 0)
            blocks.append(lax.pad(band, jnp.asarray(padding).astype(x.dtype), widths))
        for axis in reversed(axes):
            pairs = zip(blocks[::2], blocks[1::2], strict=True)
            blocks = [jnp.concatenate(pair, axis) for pair in pairs]
        [x] = blocks
    return x


def array_to_coeffs(
    arr: Data, coeff_slices: Sequence[Any], output_format: str = "wavedecn"
) -> list[Any]:
    """The inverse of `coeffs_to_array`.

    Args:
      arr: The array.
      coeff_slices: The slices that came with it.
      output_format: `"wavedec"`, `"wavedec2"` or `"wavedecn"`, whose form the result has.

    Returns:
      The subbands, in the form that `output_format` names.

    Raises:
      ValueError: For no slices, or a format that is unknown or does not fit them.

    Example:
      >>> array, slices = coeffs_to_array([jnp.array([1]), jnp.array([2])])
      >>> [band.tolist() for band in array_to_coeffs(10 * array, slices, "wavedec")]
      [[10], [20]]
    """
    check_choice("output_format", output_format, _DETAIL_FORMATS)
    return _split_array(arr, coeff_slices, None, _DETAIL_FORMATS[output_format])


def ravel_coeffs(coeffs: Sequence[Any], axes: Axes = None) -> tuple[Array, list[Any], list[Any]]:
    """Joins all coefficients into one vector.

    Args:
      coeffs: From `wavedec`, `wavedec2` or `wavedecn`, or from `swt` and the like with
        `trim_approx=True`.
      axes: The transformed axes, by default all.

    Returns:
      The vector, each subband's slice of it, and each subband's shape, both in the form of
      `wavedecn`.

    Raises:
      ValueError: If a subband is missing or `None`, or the subbands do not fit `axes`.

    Example:
      >>> vector, slices, shapes = ravel_coeffs([jnp.ones(2), jnp.zeros(2)])
      >>> vector.tolist(), shapes
      ([1.0, 1.0, 0.0, 0.0], [(2,), {'d': (2,)}])
    """
    low, details, _ = _parse_coefficients(coeffs, axes)
    bands, structure = jax.tree.flatten([low, *details])
    ends = list(itertools.accumulate(band.size for band in bands))
    slices = map(slice, [None, *ends], ends, strict=False)
    shapes = (band.shape for band in bands)
    return (
        _concatenate_subbands(bands),
        jax.tree.unflatten(structure, slices),
        jax.tree.unflatten(structure, shapes),
    )


@core.jit_on_reuse()
def _concatenate_subbands(bands: list[Array]) -> Array:
    return jnp.concatenate([band.ravel() for band in arguments.promote_dtypes(bands)])


def unravel_coeffs(
    arr: Data,
    coeff_slices: Sequence[Any],
    coeff_shapes: Sequence[Any],
    output_format: str = "wavedecn",
) -> list[Any]:
    """The inverse of `ravel_coeffs`.

    Args:
      arr: The vector.
      coeff_slices: The slices that came with it.
      coeff_shapes: The shapes that came with it.
      output_format: The transform whose form the result has, from `"wavedec"` to `"swtn"`.

    Returns:
      The subbands, in the form that `output_format` names.

    Raises:
      ValueError: If slices and shapes differ in number, or the format is unknown or does not fit.

    Example:
      >>> cA, cD = unravel_coeffs(*ravel_coeffs([jnp.ones(2), jnp.zeros(2)]), "wavedec")
      >>> cD.tolist()
      [0.0, 0.0]
    """
    formats = _DETAIL_FORMATS | _STATIONARY_FORMATS
    check_choice("output_format", output_format, formats)
    if len(coeff_slices) != len(coeff_shapes):
        raise InputError(
            f"Got {len(coeff_slices)} levels of slices, {len(coeff_shapes)} of shapes."
        )
    return _split_array(arr, coeff_slices, coeff_shapes, formats[output_format])


def wavedecn_size(shapes: Sequence[Any]) -> int:
    """Counts coefficients.

    Args:
      shapes: The result of `wavedecn` or of `wavedecn_shapes`.

    Returns:
      The number of values in all subbands.

    Example:
      >>> wavedecn_size([jnp.ones((2, 3)), {"dd": jnp.ones((2, 3))}])
      12
    """
    return int(pywt.wavedecn_size(jax.tree.map(lambda x: np.shape(x) or x, shapes)))


def _parse_coefficients(
    coeffs: Sequence[Any], axes: Axes
) -> tuple[Array, list[Subbands], tuple[int, ...]]:
    """Returns the approximation, each level's details sorted by key, and the axes."""
    check_list(coeffs)
    levels = [to_detail_dict(details, get_detail_format(coeffs[1])) for details in coeffs[1:]]
    subbands = [coeffs[0], *(band for bands in levels for band in bands.values())]
    if any(band is None for band in subbands):
        raise InputError("Every band must be an array, got None.")
    low = arguments.as_array(coeffs[0])
    normalized_axes = arguments.normalize_axes(axes, low.ndim)
    expected_keys = list_subband_keys(len(normalized_axes))[1:]
    for bands in levels:
        check_keys(bands, len(normalized_axes))
        if sorted(bands) != expected_keys:
            raise InputError(
                f"Each level must have the details {expected_keys}, got {sorted(bands)}."
            )
    details = [{key: arguments.as_array(bands[key]) for key in expected_keys} for bands in levels]
    return low, details, normalized_axes


def _split_array(
    arr: Data, slices: Sequence[Any], shapes: Sequence[Any] | None, detail_format: DetailFormat
) -> list[Any]:
    check_list(slices)
    count = {"array": 1, "tuple": 2}.get(detail_format)
    if count and any(sorted(level) != list_subband_keys(count)[1:] for level in slices[1:]):
        raise InputError(f"This output_format is for {count} axes, but the slices are not.")

    def flatten_levels(levels: Sequence[Any]) -> tuple[list[Any], Any]:
        return jax.tree.flatten(list(levels), lambda part: isinstance(part, tuple))

    x, (indices, structure) = arguments.as_array(arr), flatten_levels(slices)
    bounds = tuple(np.index_exp[index] for index in indices)
    sizes = None if shapes is None else tuple(flatten_levels(shapes)[0])
    low, *details = structure.unflatten(_slice_subbands(x, bounds, sizes))
    return [low, *(from_detail_dict(bands, detail_format) for bands in details)]


@core.jit_on_reuse("bounds", "shapes")
def _slice_subbands(x: Array, bounds: Sequence[Any], shapes: Sequence[Any] | None) -> list[Array]:
    for index in bounds:
        stops = [part.stop or 0 for part in index]
        if len(stops) > x.ndim or any(a > b for a, b in zip(stops, x.shape, strict=False)):
            raise InputError(f"The slices reach {stops}, past the array of shape {x.shape}.")
    subbands = [x[index] for index in bounds]
    return subbands if shapes is None else list(map(jnp.reshape, subbands, shapes, strict=True))
