"""Winograd's convolution (Lavin and Gray 2016), in tiles that give 4x4 outputs each.

A 3x3 kernel takes a quarter of the MACs, and a 5x5 kernel a sixth. No value leaves its tile.
Both gradients start from the tiles of the cotangent, so the input's tiles need not be stored.
"""

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wavejax.nn.depthwise import Margins, compute_transpose_padding
from wavejax.transforms import core
from wavejax.transforms.multilinear import apply_multilinear

_TILE_STRIDE = 4


def convolve_winograd(x: Array, kernel: Array, margins: Margins) -> Array:
    """Convolves `(N, H, W, C)` with a `(k, k, C, F)` kernel, where `k` is 3 or 5."""
    transpose_margins = compute_transpose_padding(kernel.shape[:2], margins)
    taps = len(kernel)
    transposes = (
        lambda cotangent, kernel: _convolve(
            cotangent, kernel[::-1, ::-1].swapaxes(2, 3), transpose_margins
        ),
        lambda cotangent, x: _compute_kernel_gradient(
            x, _transform_tiles(cotangent, taps, transpose_margins), taps
        ),
    )
    return apply_multilinear(functools.partial(_convolve, margins=margins), transposes, x, kernel)


def _compute_transforms(taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the Toom-Cook transforms of the tile, the kernel and the product in F(4, taps)."""
    points = np.array([0, 1, -1, 0.5, -2, 2, -0.5])[: taps + _TILE_STRIDE - 2]

    def make_vandermonde(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return (
        np.linalg.inv(make_vandermonde(taps + _TILE_STRIDE - 1)).T,
        make_vandermonde(taps),
        make_vandermonde(_TILE_STRIDE).T,
    )


def _convolve(x: Array, kernel: Array, margins: Margins) -> Array:
    taps = len(kernel)
    _, kernel_transform, output_transform = _compute_transforms(taps)
    y = jnp.einsum(
        "pqnhwc,pqcf->pqnhwf",
        _transform_tiles(x, taps, margins),
        _apply_matrix_2d(kernel_transform, kernel),
    )
    y = _apply_matrix(output_transform, jnp.unstack(y, axis=1), -2)
    y = _apply_matrix(output_transform, jnp.unstack(y), 2)
    y = lax.collapse(lax.collapse(y, 3, 5), 1, 3)
    height, width = _get_output_size(x, taps, margins)
    return y[:, :height, :width]


def _compute_kernel_gradient(x: Array, cotangent_tiles: Array, taps: int) -> Array:
    """The transpose, in the kernel, of the convolution that takes the cotangent back to `x`.

    The channels of `x` go first, because the product is fastest along an innermost axis.
    """
    _, kernel_transform, output_transform = _compute_transforms(taps)
    for axis in (2, 1):
        x = _split_blocks(core.pad_axis(x, 0, -x.shape[axis] % _TILE_STRIDE, axis), axis)
    x = core.apply_optimization_barrier(lax.collapse(x.transpose(2, 4, 5, 0, 1, 3), 3))
    x = _apply_matrix(output_transform.T, jnp.unstack(x, axis=1), 1)
    x = _apply_matrix(output_transform.T, jnp.unstack(x), 0)
    sharding = jax.typeof(x).sharding
    replicated = sharding.update(spec=jax.P()) if any(sharding.spec) else None
    sums = jnp.einsum(
        "pqcn,pqnf->pqcf", x, lax.collapse(cotangent_tiles, 2, 5), out_sharding=replicated
    )
    return _apply_matrix_2d(kernel_transform.T, sums)[::-1, ::-1]


def _get_output_size(x: Array, taps: int, margins: Margins) -> list[int]:
    return [
        size + sum(margin) - taps + 1 for size, margin in zip(x.shape[1:3], margins, strict=True)
    ]


def _transform_tiles(x: Array, taps: int, margins: Margins) -> Array:
    """Returns the transformed tiles as `(point, point, N, row, column, C)`.

    Along each axis, a tile is a block of four samples and the start of the next block.
    """
    matrix = _compute_transforms(taps)[0]
    widths = [
        (before, outputs + -outputs % _TILE_STRIDE + _TILE_STRIDE - before - size, 0)
        for outputs, (before, _), size in zip(
            _get_output_size(x, taps, margins), margins, x.shape[1:3], strict=True
        )
    ]

    def get_tile_samples(x: Array, axis: int) -> list[Array]:
        phases = jnp.unstack(_split_blocks(x, axis), axis=axis + 1)
        current = [lax.slice_in_dim(phase, 0, -1, axis=axis) for phase in phases]
        following = [lax.slice_in_dim(phase, 1, None, axis=axis) for phase in phases]
        return [*current, *following][: len(matrix)]

    x = core.apply_optimization_barrier(
        lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
    )
    # With the point axis next to the row axis, its inputs are still in the cache.
    x = _apply_matrix(matrix, get_tile_samples(x, 1), 2)
    return _apply_matrix(matrix, get_tile_samples(jnp.moveaxis(x, 2, 0), 3), 1)


def _split_blocks(x: Array, axis: int) -> Array:
    return x.reshape(
        *x.shape[:axis], x.shape[axis] // _TILE_STRIDE, _TILE_STRIDE, *x.shape[axis + 1 :]
    )


def _apply_matrix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """Returns the product of `matrix` and the parts, with its rows on a new `axis`, in one loop."""
    terms = []
    for column, part in zip(matrix.T, parts, strict=True):
        expanded = jnp.expand_dims(part, axis)
        shape = core.replace_axis_size((1,) * expanded.ndim, axis, len(column))
        terms.append(expanded * jnp.asarray(column.reshape(shape), part.dtype))
    return core.apply_optimization_barrier(functools.reduce(operator.add, terms))


def _apply_matrix_2d(matrix: np.ndarray, values: Array) -> Array:
    """Multiplies each of the first two axes by `matrix`."""
    product = np.einsum("pi,qj->pqij", matrix, matrix)
    return jnp.tensordot(jnp.asarray(product, values.dtype), values)
