"""The pools that filter against aliasing. Each halves `ndim` axes before the channels."""

import functools
import itertools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from wavejax.pooling import classic
from wavejax.transforms import core, shapes
from wavejax.transforms.multilinear import apply_multilinear

_BINOMIAL = (core.Filter((0.25, 0.5, 0.25), -1),)

_MAX_MATRIX_LENGTH = 1024
"""Up to this length `flc` is a matrix product, since XLA may gather a sharded batch for an FFT."""


def pool_blur(x: Array, ndim: int) -> Array:
    """Takes a 2x2 maximum at stride 1, then filters with `[1, 2, 1] / 4` at stride 2 (Zhang 2019).

    The middle tap lies on the 2x2 window, so the result is centred as the other pools are. The
    map of maxima is mirrored at its borders.
    """
    sizes = shapes.get_spatial_size(x, ndim)
    banks = [
        core.make_correlation_bank(_BINOMIAL, n - 1, n // 2, "reflect", stride=2) for n in sizes
    ]
    maxima = _compute_dense_maximum(x, ndim)
    return core.filter_axes(banks, maxima, shapes.get_spatial_axes(ndim))[0]


def pool_low_frequencies(x: Array, ndim: int) -> Array:
    """Keeps the central half of the spectrum along each axis (Grabinski et al. 2022)."""
    for axis in shapes.get_spatial_axes(ndim):
        if x.shape[axis] <= _MAX_MATRIX_LENGTH:
            [x] = core.filter_axis(_make_truncation_bank(x.shape[axis]), [x], axis)
        else:
            x = _truncate_spectrum(x, axis, jnp.fft)
    return x


def _truncate_spectrum(x: Any, axis: int, fft: ModuleType) -> Any:
    """Halves `axis` in the Fourier domain. A constant keeps its value."""
    return 0.5 * fft.irfft(fft.rfft(x, axis=axis), x.shape[axis] // 2, axis=axis)


@functools.lru_cache(maxsize=64)
def _make_truncation_bank(length: int) -> core.Bank:
    matrix = _truncate_spectrum(np.eye(length), 0, np.fft)
    return core.Bank([[sparse.csr_array(matrix)]], down=2)


def _slice_corners(x: Array, ndim: int) -> list[Array]:
    """Returns each corner of the 2x2 windows at stride 1, in row-major order."""
    sides = (slice(None, -1), slice(1, None))
    return [x[(..., *corner, slice(None))] for corner in itertools.product(sides, repeat=ndim)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _compute_dense_maximum(x: Array, ndim: int) -> Array:
    return functools.reduce(jnp.maximum, _slice_corners(x, ndim))


@_compute_dense_maximum.defjvp
def _differentiate_dense_maximum(
    ndim: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    corners = _slice_corners(lax.stop_gradient(primals[0]), ndim)
    index = core.apply_optimization_barrier(classic.find_first_maximum(corners)[1])

    def gather(tangent: Array, index: Array) -> Array:
        return _sum_selected(_slice_corners(tangent, ndim), [index] * 2**ndim)

    def scatter(cotangent: Array, index: Array) -> Array:
        widths = [(0, 0)] * (index.ndim - ndim - 1) + [(1, 1)] * ndim + [(0, 0)]
        padded = [jnp.pad(part, widths) for part in (cotangent, index)]
        return _sum_selected(
            *(_slice_corners(x, ndim)[::-1] for x in core.apply_cpu_barrier(padded))
        )

    tangent = apply_multilinear(gather, [scatter], tangents[0], index)
    return _compute_dense_maximum(primals[0], ndim), tangent


def _sum_selected(values: Sequence[Array], indices: Sequence[Array]) -> Array:
    """Sums `values[n]` where `indices[n] == n`."""
    pairs = enumerate(zip(values, indices, strict=True))
    return functools.reduce(
        jnp.add, (jnp.where(index == n, value, 0) for n, (value, index) in pairs)
    )
