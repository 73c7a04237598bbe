"""Thresholds, with finite derivatives everywhere, in the data and in the thresholds alike."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.pywt.arguments import Data, as_array
from wavejax.transforms import core

_MODES = ("soft", "hard", "garrote", "garotte", "greater", "less")


def threshold(data: Data, value: Data, mode: str = "soft", substitute: Data = 0) -> Array:
    """Replaces small values by `substitute`, and in two modes shrinks the others.

    - `hard` replaces those with `abs(x) < value`, and keeps the others.
    - `soft` also multiplies the others by `1 - value / abs(x)` (Donoho and Johnstone 1994).
    - `garrote` multiplies them by `1 - value**2 / abs(x)**2` (Gao 1998).
    - `greater` replaces those with `x < value`, and `less` those with `x > value`.

    Args:
      data: Of any shape. It may be complex, except in `greater` and `less`.
      value: The threshold: a number, or an array that broadcasts against `data`. It may be traced.
      mode: One of those five.
      substitute: What replaces the small values.

    Returns:
      An array of the shape of `data`. Its gradient is finite at zero.

    Raises:
      ValueError: For an unknown mode, or complex data in a mode that orders values.

    Example:
      >>> threshold([-4, 1, 2, 8], 2).tolist()
      [-2.0, 0.0, 0.0, 6.0]
    """
    check_choice("mode", mode, _MODES)
    x = as_array(data)
    if mode in ("greater", "less") and jnp.iscomplexobj(x):
        raise InputError(f"Mode {mode!r} takes real data only, got {x.dtype}.")
    substitute = _convert_operand(substitute)
    if isinstance(substitute, int) and jnp.issubdtype(x.dtype, jnp.integer):
        limits = jnp.iinfo(x.dtype)
        if not limits.min <= substitute <= limits.max:  # It promotes the result, and does not wrap.
            substitute = np.int32(substitute)
    return _threshold(x, _convert_operand(value), substitute, mode)


def threshold_firm(data: Data, value_low: Data, value_high: Data) -> Array:
    """Firm thresholding (Gao and Bruce 1997), which lies between soft and hard.

    Args:
      data: Real or complex, of any shape.
      value_low: Magnitudes below this become zero.
      value_high: Magnitudes from this up stay. Between the two, the magnitude rises linearly.

    Returns:
      An array of the shape of `data`. Its gradient is finite at zero.

    Raises:
      ValueError: Unless `0 <= value_low <= value_high`. Traced thresholds cannot be checked.

    Example:
      >>> threshold_firm([1, 2, 4, -8], 1, 4).round(2).tolist()[2:]
      [4.0, -8.0]
    """
    low, high = _convert_operand(value_low), _convert_operand(value_high)
    if not isinstance(low, jax.core.Tracer) and not isinstance(high, jax.core.Tracer):
        lows, highs = np.asarray(low), np.asarray(high)
        if np.any(lows < 0) or np.any(highs < lows):
            raise InputError(f"0 <= value_low <= value_high must hold, got {lows} and {highs}.")
    return _threshold_firm(as_array(data), low, high)


def _convert_operand(value: Data) -> Data:
    """Keeps a scalar weakly typed, so that it does not promote the data's dtype."""
    scalar = value.item() if isinstance(value, np.generic) else value
    is_weak = isinstance(scalar, float | complex) or (
        isinstance(scalar, int) and abs(scalar) < 2**31
    )
    return scalar if is_weak else as_array(scalar)


@core.jit_on_reuse("mode")
def _threshold(x: Array, value: Array, substitute: Array, mode: str) -> Array:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        if mode in ("greater", "less"):
            return jnp.where(
                _compare(jnp.less if mode == "greater" else jnp.greater, x, value), substitute, x
            )
        if mode == "hard":
            magnitude = jnp.abs(x)
            if jnp.issubdtype(x.dtype, jnp.signedinteger):  # `abs` overflows at the minimum.
                magnitude = magnitude.astype(f"u{x.dtype.name}")
            return jnp.where(_compare(jnp.less, magnitude, value), substitute, x)
        x, magnitude = _compute_magnitude(x)
        ratio = _compute_ratio(value, magnitude)
        shrunk = x * (1 - (ratio if mode == "soft" else ratio**2))
        return jnp.where(magnitude < value, substitute, shrunk)


@core.jit_on_reuse()
def _threshold_firm(x: Array, low: Array, high: Array) -> Array:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        x, magnitude = _compute_magnitude(x)
        gap = 1 - _compute_ratio(low, jnp.asarray(high, magnitude.dtype))
        between = x * (1 - _compute_ratio(low, magnitude)) / jnp.where(gap > 0, gap, 1)
        return jnp.where(magnitude >= high, x, jnp.where(magnitude < low, 0, between))


def _compare(comparison: Callable[[Array, Array], Array], x: Array, value: Array) -> Array:
    """Compares exactly, where JAX would cast `value` to an integer dtype that cannot hold it."""
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return comparison(x, value)
    rounded_x, rounded_value = x.astype(float), value.astype(float)
    exact = comparison(x, value.astype(x.dtype))
    return jnp.where(rounded_x == rounded_value, exact, comparison(rounded_x, rounded_value))


def _compute_magnitude(x: Array) -> tuple[Array, Array]:
    x = x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)
    return x, jnp.abs(x)


def _compute_ratio(value: Array, magnitude: Array) -> Array:
    """Returns `value / magnitude` where `0 < magnitude` and `value <= magnitude`, and else 0."""
    is_used = ((magnitude >= value) & (magnitude > 0)) | jnp.isnan(value)
    numerator = jnp.where(is_used, jnp.asarray(value, magnitude.dtype), 0)
    return _divide(numerator, jnp.where(is_used, magnitude, 1))


@jax.custom_jvp
def _divide(a: Array, b: Array) -> Array:
    """JAX's own derivative divides by `b**2`, which is zero in float32 below 1e-19."""
    return a / b


@_divide.defjvp
def _differentiate_division(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    quotient = _divide(a, b)
    return quotient, (da - quotient * db) / b
