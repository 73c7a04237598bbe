"""Non-overlapping windows of two samples along each spatial axis."""

import jax.numpy as jnp
from jax import Array

from wavejax.transforms.shapes import get_spatial_axes


def split_windows(x: Array, ndim: int = 2) -> Array:
    """Reshapes `(..., H, W, C)` to `(..., H / 2, 2, W / 2, 2, C)`, and likewise for any `ndim`."""
    for axis in get_spatial_axes(ndim):  # An explicit mesh lets one reshape split only one axis.
        x = x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
    return x


def get_window_axes(ndim: int) -> tuple[int, ...]:
    """Returns the axes of length 2 in the result of `split_windows`."""
    return tuple(range(-2 * ndim, 0, 2))


def split_polyphase(x: Array, ndim: int = 2) -> list[Array]:
    """Returns the `2**ndim` polyphase components, in row-major order of the window positions."""
    components = [split_windows(x, ndim)]
    for axis in get_window_axes(ndim):
        components = [half for part in components for half in jnp.unstack(part, axis=axis)]
    return components
