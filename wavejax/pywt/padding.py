"""The border modes of the transforms, as padding."""

from typing import cast

import jax.numpy as jnp
import numpy as np
import pywt
from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.pywt.arguments import Data, as_array
from wavejax.transforms import core

_ARITHMETIC_MODES = ("smooth", "antisymmetric", "antireflect")  # The other modes only copy samples.


def pad(x: Data, pad_widths: Data, mode: str) -> Array:
    """Extends an array past its ends, as the transforms do.

    Args:
      x: Of any shape. It keeps its dtype, except that unsigned integers and booleans become floats
        in the three modes that can give negative values.
      pad_widths: As in `numpy.pad`: one number, `(before, after)`, or such a pair for each axis.
      mode: One of `Modes.modes`. `periodization` first repeats the last sample of every odd axis.

    Returns:
      `x`, longer by the widths along each axis.

    Raises:
      ValueError: For an unknown mode, widths that are negative or do not fit, or an empty axis.

    Example:
      >>> pad([1, 2, 4], 2, "antireflect").tolist()
      [-2, 0, 1, 2, 4, 6, 7]
    """
    check_choice("mode", mode, pywt.Modes.modes)
    x, widths = as_array(x), np.round(pad_widths).astype(int)
    is_valid = widths.ndim <= 2 and all(
        size in (1, full) for size, full in zip(widths.shape[::-1], (2, x.ndim), strict=False)
    )
    if not is_valid or np.any(widths < 0):
        raise InputError(
            "pad_widths must be one number, a pair, or a pair for each axis, and none may be "
            f"negative. Got {pad_widths} for shape {x.shape}."
        )
    return _pad_array(x, tuple(map(tuple, np.broadcast_to(widths, (x.ndim, 2)).tolist())), mode)


@core.jit_on_reuse("widths", "mode")
def _pad_array(x: Array, widths: tuple[tuple[int, int], ...], mode: str) -> Array:
    if mode in _ARITHMETIC_MODES and x.dtype.kind in "ub":
        x = x.astype(float)
    if x.dtype == bool:
        return _pad_array(x.astype(jnp.uint8), widths, mode).astype(bool)
    border = cast(core.Border, "periodic" if mode == "periodization" else mode)
    for axis, (before, after) in enumerate(widths):
        if mode == "periodization" and x.shape[axis] % 2:
            x = core.extend_axis(x, 0, 1, "constant", axis)
        if mode == "zero":
            x = core.pad_axis(x, before, after, axis)
        elif before or after:
            if not x.shape[axis]:
                raise InputError(f"Axis {axis} is empty, so mode {mode!r} cannot extend it.")
            x = core.extend_axis(x, before, after, border, axis)
    return x
