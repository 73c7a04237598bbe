"""Validation of the shapes, axes and level counts that users pass."""

from collections.abc import Sequence

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.errors import InputError, TooSmallError

_LAYOUTS = {1: "(..., T, C)", 2: "(..., H, W, C)", 3: "(..., D, H, W, C)"}
_MAX_COLOR_CHANNELS = 4


def format_size(size: Sequence[int]) -> str:
    """Formats axis lengths as in `32x48`."""
    return "x".join(map(str, size))


def get_image_size(x: ArrayLike, min_size: int = 1) -> tuple[int, int]:
    """Returns the height and width of `(..., H, W, C)`. See `get_spatial_size`."""
    height, width = get_spatial_size(x, 2, min_size)
    return height, width


def get_spatial_size(x: ArrayLike, ndim: int, min_size: int = 1) -> tuple[int, ...]:
    """Returns the lengths of the `ndim` axes before the channel axis.

    Raises:
      InputError: If `x` has too few axes, or one of them is shorter than `min_size`.
    """
    if ndim not in _LAYOUTS:
        raise InputError(f"ndim must be 1, 2 or 3, got {ndim!r}.")
    shape, layout = np.shape(x), _LAYOUTS[ndim]
    if len(shape) <= ndim:
        if ndim > 1 and (len(shape) < ndim or min(shape) <= _MAX_COLOR_CHANNELS):
            kind = "images" if ndim == 2 else "volumes"
            hint = f"This function takes {kind}, with {ndim} spatial axes before the channel axis."
        else:
            hint = "For a greyscale image or a single signal, add the channel axis: x[..., None]."
        raise InputError(f"x must have shape {layout}, got {shape}. {hint}")
    size = shape[-ndim - 1 : -1]
    if min(size) < min_size:
        raise TooSmallError(
            f"x must have at least {min_size} samples along each axis, got size "
            f"{format_size(size)} (shape {shape}, read as {layout})."
        )
    return size


def check_channels_last(shape: Sequence[int]) -> None:
    """Raises InputError if `shape` is far more plausible as `(..., C, H, W)`."""
    height, width, channel_count = shape[-3:]
    if channel_count > _MAX_COLOR_CHANNELS and 2 * height <= min(width, channel_count):
        raise InputError(
            f"x must be channels-last, {_LAYOUTS[2]}, but shape {tuple(shape)} looks "
            "channels-first. Use jnp.moveaxis(x, -3, -1), or x[..., None] for greyscale images."
        )


def check_no_channel_axis(shape: Sequence[int], axes: Sequence[int], is_default: bool) -> None:
    """Raises InputError if the negative `axes` include what is evidently a channel axis.

    That is a last axis of length 1, whose detail subband would be empty. If `axes` `is_default`, it
    is also a short last axis after a long one, or an image height of 1 before many channels.
    """
    axis = None
    if -1 in axes and len(shape) > len(axes):
        is_short = shape[-1] <= _MAX_COLOR_CHANNELS and shape[-2] > 8 * shape[-1]
        axis = -1 if shape[-1] == 1 or (is_default and is_short) else None
    elif is_default and -3 in axes and shape[-3] == 1 and min(shape[-2:]) > _MAX_COLOR_CHANNELS:
        axis = -3
    if axis is not None:
        raise InputError(
            f"axis {axis} of shape {tuple(shape)} has length {shape[axis]}, and looks like a "
            "channel axis. Pass the axes to transform: axis=-2 for signals (..., T, C), or "
            "axes=(-2, -1) for channels-first images."
        )


def get_spatial_axes(ndim: int) -> tuple[int, ...]:
    """Returns the `ndim` axes before the channel axis, as negative indices."""
    return tuple(range(-ndim - 1, -1))


def check_axes(axes: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    """Returns distinct `axes` as negative indices, which stay valid under `vmap`."""
    rank = len(shape)
    if np.ndim(axes) != 1 or not all(isinstance(axis, int | np.integer) for axis in axes):
        raise InputError(f"axes must be a sequence of integers, got {axes!r}.")
    for axis in axes:
        if not -rank <= axis < rank:
            raise InputError(f"axis {axis} is out of range for shape {tuple(shape)}.")
    negative_axes = tuple(int(axis) % rank - rank for axis in axes)
    if not negative_axes or len(set(negative_axes)) < len(negative_axes):
        raise InputError(f"axes must name one or more different axes, got {tuple(axes)}.")
    return negative_axes


def get_max_levels(size: Sequence[int]) -> int:
    """Returns the level count that reduces the shortest axis to one sample, and at least 1."""
    return max(1, (min(size) - 1).bit_length())


def check_levels(levels: int, size: Sequence[int]) -> None:
    """Raises InputError unless `levels` is from 1 to `get_max_levels(size)`."""
    if min(size) < 1:
        raise InputError(f"Cannot transform an array of size {format_size(size)}.")
    max_levels = get_max_levels(size)
    if not isinstance(levels, int | np.integer) or not 1 <= levels <= max_levels:
        raise InputError(
            f"levels must be from 1 to {max_levels} for size {format_size(size)}, got {levels!r}."
        )


def check_shape(name: str, array: Array, expected_shape: Sequence[int], hint: str = "") -> None:
    """Raises InputError unless `array` has `expected_shape`."""
    if array.shape != tuple(expected_shape):
        raise InputError(
            f"{name} must have shape {tuple(expected_shape)}, got {array.shape}. {hint}".strip()
        )
