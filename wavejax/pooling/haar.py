"""One Haar level with its subbands stacked along the channels, as one fused loop each way.

The transform is orthogonal, so each direction is the transpose of the other.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wavejax.transforms import core
from wavejax.transforms.multilinear import apply_multilinear
from wavejax.transforms.polyphase import get_window_axes, split_polyphase


def analyze(x: Array, ndim: int) -> Array:
    """Maps `(..., H, W, C)` of even size to `(..., H / 2, W / 2, 4 C)`, for any `ndim`."""
    forward, inverse = (functools.partial(f, ndim=ndim) for f in (_analyze, _synthesize))
    return apply_multilinear(forward, [inverse], core.unshard_axes(x, range(-ndim - 1, 0)))


def synthesize(y: Array, ndim: int) -> Array:
    """Inverts `analyze`."""
    forward, inverse = (functools.partial(f, ndim=ndim) for f in (_analyze, _synthesize))
    return apply_multilinear(inverse, [forward], core.unshard_axes(y, range(-ndim - 1, 0)))


def _analyze(x: Array, ndim: int) -> Array:
    components = [component[..., None, :] for component in split_polyphase(x, ndim)]
    subband_indices = np.arange(2**ndim)[:, None]
    signs = [1 - 2 * (subband_indices >> bit & 1) for bit in reversed(range(ndim))]
    return lax.collapse(_apply_butterflies(components, signs), -2)


def _synthesize(y: Array, ndim: int) -> Array:
    axes = get_window_axes(ndim)
    subbands = [jnp.expand_dims(subband, axes) for subband in jnp.split(y, 2**ndim, -1)]
    x = _apply_butterflies(subbands, [np.reshape([1, -1], (2, *[1] * (-a - 1))) for a in axes])
    for axis in axes:
        x = lax.collapse(x, axis - 1, axis + 1)
    return x


def _apply_butterflies(terms: Sequence[Array], signs: Sequence[np.ndarray]) -> Array:
    """Combines neighbouring terms with each of `signs` in turn, which broadcast to the output."""
    for sign in signs:
        factor = lax.broadcast_to_rank(sign.astype(terms[0].dtype), terms[0].ndim)
        terms = [even + factor * odd for even, odd in zip(terms[::2], terms[1::2], strict=True)]
    # A CPU loop that also holds the caller's reshape is not vectorized, and takes 3 times as long.
    return core.apply_cpu_barrier(terms[0] * 0.5 ** (len(signs) / 2))
