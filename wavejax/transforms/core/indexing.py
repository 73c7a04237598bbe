"""Static indexing along one axis."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse


class PaddedRows(NamedTuple):
    """The rows of a sparse matrix, padded to one length. Each field is `(slots, rows)`."""

    columns: np.ndarray
    values: np.ndarray


def pad_rows(matrix: sparse.csr_array) -> PaddedRows:
    """A short row repeats its last column with the value zero, so that a NaN stays local."""
    counts = np.diff(matrix.indptr)
    slots = np.arange(counts.max(initial=0))[:, None]
    entries = matrix.indptr[:-1] + np.minimum(slots, counts - 1)
    return PaddedRows(matrix.indices[entries], np.where(slots < counts, matrix.data[entries], 0))


def replace_axis_size(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    """Returns `shape` with `size` at index `axis`."""
    axis %= len(shape)
    return (*shape[:axis], size, *shape[axis + 1 :])


def take_slices(x: Array, indices: np.ndarray, axis: int) -> Array:
    """`jnp.take` for static, mostly consecutive indices, as a concatenation of slices.

    The derivative of a gather is a scatter, which is slow on every backend.
    """
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    slices = [lax.slice_in_dim(x, int(run[0]), int(run[-1]) + 1, axis=axis) for run in runs]
    return jnp.concatenate(slices, axis)


def gather_axis(x: Array, indices: np.ndarray, axis: int) -> Array:
    """`jnp.take` for a static vector of indices, along an axis that is not sharded."""
    sharding, other_axes = jax.typeof(x).sharding, (*range(axis), *range(axis + 1, x.ndim))
    if any(sharding.spec):
        selection = x.at[(slice(None),) * axis + (indices,)]
        return selection.get(mode="promise_in_bounds", out_sharding=sharding)
    dimensions = lax.GatherDimensionNumbers(other_axes, (axis,), (axis,))
    starts, slice_sizes = indices.astype(np.int32)[:, None], replace_axis_size(x.shape, axis, 1)
    return lax.gather(x, starts, dimensions, slice_sizes, mode="promise_in_bounds")


def pad_axis(x: Array, before: int, after: int, axis: int) -> Array:
    """Pads one axis with zeros. A negative count crops."""
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (before, after, 0)
    return lax.pad(x, jnp.zeros((), x.dtype), widths) if before or after else x
