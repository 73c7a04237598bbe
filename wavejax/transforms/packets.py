"""Wavelet packets: every subband is split again (Coifman and Wickerhauser 1992)."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.errors import InputError, check_choice
from wavejax.transforms import core, decomposition, dtypes, shapes
from wavejax.transforms.wavelets import Mode, Wavelet, WaveletLike, check_mode, get_wavelet

Order = Literal["natural", "frequency"]
ORDERS = ("natural", "frequency")


def packets(
    x: ArrayLike,
    wavelet: WaveletLike = "haar",
    levels: int = 1,
    mode: Mode | None = None,
    *,
    axes: Sequence[int] = (-3, -2),
    order: Order = "natural",
) -> Array:
    """The leaves of the full wavelet packet tree, as one array.

    Args:
      x: Shape `(..., H, W, C)`, or any shape with other `axes`. The length of each transformed axis
        must be a multiple of `2**levels`, except in mode `"periodization"`.
      wavelet: As in `lwt2`.
      levels: How many times every subband is split.
      mode: As in `lwt2`. `"periodization"` gives PyWavelets' packets.
      axes: The axes to transform, of any number.
      order: `"natural"` lists the subbands by their paths through the tree, with the first split
        changing slowest. One split gives lowpass, horizontal, vertical and diagonal, as `lwt2`
        does. `"frequency"` lists a grid of rising frequencies, whose last axis changes fastest.

    Returns:
      The transformed axes shrink by `2**levels`, and an axis of `2**(levels * len(axes))` subbands
      follows the last of them. For images that is `(..., h, w, 4**levels, C)`.

    Raises:
      InputError: If `x` is complex, or its size does not fit `levels`.

    Example:
      >>> video = jnp.ones((8, 32, 32, 3))
      >>> packets(video, "db2", 2).shape, packets(video, axes=(0, 1, 2)).shape
      ((8, 8, 8, 16, 3), (4, 16, 16, 8, 3))
    """
    check_choice("order", order, ORDERS)
    x, steps = dtypes.as_float(x), get_wavelet(wavelet)
    if is_default := np.array_equal(axes, (-3, -2)):
        shapes.get_image_size(x)
    axes, mode = shapes.check_axes(axes, x.shape), check_mode(steps, mode)
    size = [x.shape[axis] for axis in axes]
    shapes.check_no_channel_axis(x.shape, axes, is_default)
    shapes.check_levels(levels, size)
    _check_divisible(size, levels, mode)
    return _decompose_packets(x, steps, levels, mode, axes, order)


def ipackets(
    bands: ArrayLike,
    wavelet: WaveletLike = "haar",
    levels: int | None = None,
    mode: Mode | None = None,
    *,
    axes: Sequence[int] = (-3, -2),
    order: Order = "natural",
    size: Sequence[int] | None = None,
) -> Array:
    """The inverse of `packets`. Give it the same wavelet, mode, axes and order.

    Args:
      bands: What `packets` returned, or any array of such a shape.
      wavelet: As in `packets`.
      levels: As in `packets`. By default it follows from the number of subbands.
      mode: As in `packets`.
      axes: As in `packets`. They count the axes of the result, which has no subband axis.
      order: As in `packets`.
      size: The result's length along each of `axes`. It is needed where `"periodization"` was given
        a length that is not a multiple of `2**levels`.

    Returns:
      An array of the shape that `packets` was given.

    Raises:
      InputError: If the number of subbands does not fit `levels` and `axes`, or `size` does not
        fit.

    Example:
      >>> ipackets(jnp.ones((8, 8, 16, 3)), "db2").shape
      (32, 32, 3)
    """
    check_choice("order", order, ORDERS)
    x, steps = dtypes.as_float(bands), get_wavelet(wavelet)
    axes, inferred_levels = get_packet_layout(x.shape, axes)
    mode, subband_size = (
        check_mode(steps, mode),
        [x.shape[axis] for axis in _shift_past_band_axis(axes)],
    )
    if levels not in (None, inferred_levels):
        raise InputError(
            f"The bands of shape {x.shape} are from {inferred_levels} levels, not {levels}."
        )
    size = [length << inferred_levels for length in subband_size] if size is None else size
    if np.ndim(size) != 1 or _downsample_size(size, inferred_levels) != subband_size:
        raise InputError(
            f"{inferred_levels} levels do not take size {size} to bands of size {subband_size}."
        )
    _check_divisible(size, inferred_levels, mode)
    return _reconstruct_packets(x, steps, inferred_levels, mode, axes, order, tuple(map(int, size)))


def get_packet_layout(shape: Sequence[int], axes: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """Returns the input's negative axes and the level count, for a result of `packets`."""
    if len(shape) <= np.size(axes) or len(shape) <= -np.min(axes, initial=0):
        raise InputError(
            f"Shape {shape} has too few axes for packets along {axes} and their bands."
        )
    negative_axes = shapes.check_axes(axes, shape[1:])
    count = shape[max(negative_axes)]
    levels = (count.bit_length() - 1) // len(negative_axes)
    if levels < 1 or count != 2 ** (levels * len(negative_axes)):
        raise InputError(
            f"The band axis follows the last of axes {tuple(axes)}, and its length must be a power "
            f"of {2 ** len(negative_axes)}. It is {count}, in shape {shape}."
        )
    return negative_axes, levels


def compute_frequency_order(levels: int, ndim: int) -> np.ndarray:
    """Returns the natural-order index of each subband in frequency order.

    Decimating a highpass mirrors its spectrum, so the path to a frequency is its Gray code.
    """
    frequencies = np.indices((2**levels,) * ndim).reshape(ndim, -1)
    paths = frequencies ^ (frequencies >> 1)
    bits = [(axis, level) for axis in range(ndim) for level in range(levels)]
    return np.sum([(paths[axis] >> level & 1) << (level * ndim + axis) for axis, level in bits], 0)


def _check_divisible(size: Sequence[int], levels: int, mode: Mode) -> None:
    if mode != "periodization" and any(length % 2**levels for length in size):
        raise InputError(
            f"With {levels} level(s), the bands have one shape only if each length is a multiple "
            f"of {2**levels}, got size {shapes.format_size(size)}. Pad or crop the input, or use "
            "mode='periodization'."
        )


def _downsample_size(size: Sequence[int], levels: int) -> list[int]:
    return [-(-length // 2**levels) for length in size]


def _shift_past_band_axis(axes: Sequence[int]) -> list[int]:
    """Returns the transformed axes after the subband axis is inserted at `max(axes)`."""
    return [axis - 1 for axis in axes]


@core.jit_on_reuse("wavelet", "levels", "mode", "axes", "order")
def _decompose_packets(
    x: Array, wavelet: Wavelet, levels: int, mode: Mode, axes: tuple[int, ...], order: Order
) -> Array:
    band_axis = x.ndim + 1 + max(axes)
    bands = jnp.expand_dims(dtypes.promote_half_precision(x), band_axis)
    for _ in range(levels):
        children = decomposition.analyze_level(bands, wavelet, mode, _shift_past_band_axis(axes))
        bands = jax.lax.collapse(jnp.stack(children, band_axis + 1), band_axis, band_axis + 2)
    if order == "frequency":
        bands = core.gather_axis(bands, compute_frequency_order(levels, len(axes)), band_axis)
    return bands.astype(x.dtype)


@core.jit_on_reuse("wavelet", "levels", "mode", "axes", "order", "size")
def _reconstruct_packets(
    x: Array,
    wavelet: Wavelet,
    levels: int,
    mode: Mode,
    axes: tuple[int, ...],
    order: Order,
    size: tuple[int, ...],
) -> Array:
    band_axis, count = x.ndim + max(axes), 2 ** len(axes)
    bands = dtypes.promote_half_precision(x)
    if order == "frequency":
        bands = core.gather_axis(
            bands, np.argsort(compute_frequency_order(levels, len(axes))), band_axis
        )
    for level in reversed(range(levels)):
        siblings = bands.reshape(
            *bands.shape[:band_axis], count**level, count, *bands.shape[band_axis + 1 :]
        )
        children = jnp.unstack(siblings, axis=band_axis + 1)
        bands = decomposition.synthesize_level(
            children, _downsample_size(size, level), wavelet, mode, _shift_past_band_axis(axes)
        )
    return bands.squeeze(band_axis).astype(x.dtype)
