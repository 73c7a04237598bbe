"""A depthwise convolution as a sum of shifted slices, which XLA fuses into one loop on a CPU."""

import functools
import itertools
import operator
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wavejax.transforms import core, dtypes
from wavejax.transforms.multilinear import apply_multilinear

Margins = tuple[tuple[int, int], ...]
"""The zero padding `(before, after)` of each spatial axis."""

_MAX_TERM_COUNT = 64  # XLA does not vectorise a much longer sum.


def convolve_depthwise(x: Array, kernel: Array, margins: Margins) -> Array:
    """Filters each channel of `(N, H, W, C)` with its slice of a `(kh, kw, 1, C)` kernel.

    It also takes volumes `(N, D, H, W, C)` with a `(kd, kh, kw, 1, C)` kernel.
    """
    promoted = dtypes.promote_half_precision(x)
    # With a copy of the kernel for each image, the sum of the gradient over a sharded batch is
    # left to JAX.
    zeros = jnp.zeros_like(promoted[:, *[slice(1)] * len(margins)])
    kernels = zeros + dtypes.promote_half_precision(kernel)[None, ..., 0, :]
    spatial_axes = range(1, x.ndim - 1)
    transpose_margins = compute_transpose_padding(kernel.shape[:-2], margins)
    transposes = (
        lambda cotangent, kernels: _convolve(
            cotangent, jnp.flip(kernels, spatial_axes), transpose_margins
        ),
        lambda cotangent, x: _compute_kernel_gradient(x, cotangent, margins),
    )
    function = functools.partial(_convolve, margins=margins)
    return apply_multilinear(function, transposes, promoted, kernels).astype(x.dtype)


def compute_transpose_padding(kernel_size: tuple[int, ...], margins: Margins) -> Margins:
    """Returns the padding of the transposed convolution."""
    return tuple(
        (taps - 1 - before, taps - 1 - after)
        for taps, (before, after) in zip(kernel_size, margins, strict=True)
    )


def _pad_images(x: Array, margins: Margins) -> Array:
    for axis, margin in enumerate(margins, 1):
        x = core.pad_axis(x, *margin, axis)
    return core.apply_optimization_barrier(x)


def _correlate(x: Array, weights: Array) -> Array:
    """Correlates `(..., H, W, C)` with `(..., h, w, C)` weights, without padding."""
    rows, columns = weights.shape[-3:-1]
    height, width = x.shape[-3] - rows + 1, x.shape[-2] - columns + 1
    terms = (
        x[..., i : i + height, j : j + width, :] * weights[..., i : i + 1, j : j + 1, :]
        for i, j in itertools.product(range(rows), range(columns))
    )
    return _sum_terms(terms)


def _convolve(x: Array, kernels: Array, margins: Margins) -> Array:
    padded = _pad_images(x, margins)
    if len(margins) == 2:
        return core.apply_optimization_barrier(_correlate(padded, kernels))
    depth, terms = padded.shape[1] - kernels.shape[1] + 1, []
    for index in range(kernels.shape[1]):  # One loop for each plane keeps the sums short.
        terms.append(_correlate(padded[:, index : index + depth], kernels[:, index : index + 1]))
        terms = [core.apply_optimization_barrier(_sum_terms(terms))]
    return terms[0]


def _compute_volume_kernel_gradient(x: Array, cotangent: Array, margins: Margins) -> Array:
    """Computes each plane of the kernel's gradient as that of a 2-D convolution."""
    padded, depth = core.pad_axis(x, *margins[0], 1), cotangent.shape[1]

    def compute_plane(index: Array) -> Array:
        shifted = lax.dynamic_slice_in_dim(padded, index, depth, 1)
        images = [lax.collapse(volumes, 0, 2) for volumes in (shifted, cotangent)]
        gradient = _compute_kernel_gradient(images[0], images[1], margins[1:])
        return gradient.reshape(*cotangent.shape[:2], *gradient.shape[1:]).sum(1)

    return lax.map(compute_plane, jnp.arange(padded.shape[1] - depth + 1)).swapaxes(0, 1)


def _compute_kernel_gradient(x: Array, cotangent: Array, margins: Margins) -> Array:
    """Correlates `x` with `cotangent`.

    XLA vectorises an unrolled sum of products, but not a reduction of them. So each block of the
    cotangent has such a sum, and only the blocks' results are reduced.
    """
    if len(margins) == 3:
        return _compute_volume_kernel_gradient(x, cotangent, margins)
    height, width = cotangent.shape[1:3]
    if height * width <= _MAX_TERM_COUNT:
        return _correlate(_pad_images(x, margins), core.apply_optimization_barrier(cotangent))
    strip_count = -(-width // _MAX_TERM_COUNT)
    block_width = -(-width // strip_count)
    block_count = -(-height // max(1, _MAX_TERM_COUNT // 2 // block_width))
    block_height = -(-height // block_count)
    remainders = (block_count * block_height - height, strip_count * block_width - width)
    cotangent = _pad_images(cotangent, tuple((0, count) for count in remainders))
    x = _pad_images(
        x, tuple((a, b + count) for (a, b), count in zip(margins, remainders, strict=True))
    )
    rows, columns = (x.shape[axis] - cotangent.shape[axis] + 1 for axis in (1, 2))

    def split_strips(image: Array, size: int) -> Array:
        parts = [image[:, :, n * block_width : n * block_width + size] for n in range(strip_count)]
        return (
            core.apply_optimization_barrier(jnp.stack(parts, 1))
            if strip_count > 1
            else image[:, None]
        )

    def slice_blocks(image: Array, row: int, column: int, size: int) -> Array:
        """Returns `size` pixels of one row of every block."""
        corner, end = (
            (0, 0, row, column, 0),
            (row + (block_count - 1) * block_height + 1, column + size),
        )
        return lax.slice(
            image, corner, (*image.shape[:2], *end, image.shape[4]), (1, 1, block_height, 1, 1)
        )

    x, cotangent = split_strips(x, block_width + columns - 1), split_strips(cotangent, block_width)
    weights = {
        (i, j): slice_blocks(cotangent, i, j, 1) for i, j in np.ndindex(block_height, block_width)
    }
    sums = [
        _sum_terms(
            slice_blocks(x, row + i, j, columns) * weight for (i, j), weight in weights.items()
        )
        for row in range(rows)
    ]
    return jnp.stack([part.sum((1, 2)) for part in core.apply_optimization_barrier(sums)], 1)


def _sum_terms(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)
