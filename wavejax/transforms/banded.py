"""A learned linear map along one axis, applied as one banded matrix for each channel.

On a GPU each lifting step is a pass over memory, and so is the gradient of its taps. The steps'
matrix takes one pass each for the output, the input's gradient and its own gradient. The steps
then run only on a few impulse trains, from whose responses the matrix is read.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from wavejax.transforms import core, dtypes
from wavejax.transforms.multilinear import apply_multilinear_list

_MAX_SLOTS = 32
_MIN_SIGNAL_COUNT = 256
"""With fewer signals in each channel, the matrices are not small beside the input."""


def has_many_signals(x: Array, axes: Sequence[int]) -> bool:
    """Returns whether enough signals of `x` share the matrix along each of `axes`."""
    if any(jax.typeof(x).sharding.spec):
        return False
    lengths = [x.shape[axis] for axis in axes]
    return min(lengths) > 1 and math.prod(x.shape[:-1]) >= _MIN_SIGNAL_COUNT * max(lengths)


def has_short_rows(patterns: Sequence[sparse.csr_array]) -> bool:
    """Returns whether each row is short enough to be unrolled."""
    return all(np.diff(pattern.indptr).max() <= _MAX_SLOTS for pattern in patterns)


def apply_linear_map(
    function: Callable[[Array, int], Sequence[Array]],
    patterns: Sequence[sparse.csr_array],
    x: Array,
    axis: int,
) -> list[Array]:
    """Returns `function(x, axis)`, in the dtype of `x`.

    Args:
      function: Linear along `axis`, with one matrix for each output and channel.
      patterns: For each output, a matrix with a nonzero wherever `function` can have one.
      x: Channels last.
      axis: The axis to filter.
    """
    size, tables = x.shape[axis], list(map(core.pad_rows, patterns))
    period = next(n for n in itertools.count(1) if all(_is_separated(t, n) for t in tables))
    trains = jnp.arange(size)[None] % period == jnp.arange(period)[:, None]
    probes = jnp.broadcast_to(trains[..., None], (period, size, x.shape[-1])).astype(x.dtype)
    weights = []
    for table, responses in zip(tables, function(probes, 1), strict=True):
        is_selected = table.columns[:, None] % period == np.arange(period)[:, None]
        is_selected &= table.values[:, None] != 0
        weights.append(jnp.where(is_selected[..., None], responses[None], 0).sum(1))
    return _apply_matrices(tables, x, weights, axis % x.ndim)


def _is_separated(table: core.PaddedRows, period: int) -> bool:
    """Returns whether no row reads two impulses of a train with this `period`."""
    slots, rows = table.values.nonzero()
    return len(np.unique(rows * period + table.columns[slots, rows] % period)) == len(rows)


def _apply_matrices(
    tables: Sequence[core.PaddedRows], x: Array, weights: Sequence[Array], axis: int
) -> list[Array]:
    """Multiplies `x` by matrices with the columns of `tables`, and `(slots, rows, C)` weights."""
    other_axes, size = [other for other in range(x.ndim - 1) if other != axis], x.shape[axis]
    # The weights are flattened into one array, whose first entry is a zero for the padding.
    flat_weights = jnp.concatenate([lax.collapse(part, 0, 2) for part in weights])
    starts = np.cumsum([1, *(table.values.size for table in tables)])
    forward = [
        core.PaddedRows(
            table.columns, start + np.arange(table.values.size).reshape(table.values.shape)
        )
        for table, start in zip(tables, starts, strict=False)
    ]

    def gather_slots(table: core.PaddedRows, x: Array) -> list[Array]:
        return [dtypes.promote_half_precision(core.gather_axis(x, s, axis)) for s in table.columns]

    def multiply(table: core.PaddedRows, x: Array, weights: Array) -> Array:
        slots = core.apply_optimization_barrier(core.pad_axis(weights, 1, 0, 0)[table.values])
        pairs = zip(gather_slots(table, x), slots, strict=True)
        return functools.reduce(lax.add, (a * jnp.expand_dims(w, other_axes) for a, w in pairs))

    def compute_outputs(x: Array, weights: Array) -> list[Array]:
        return [multiply(table, x, weights).astype(x.dtype) for table in forward]

    def compute_input_gradient(cotangents: Sequence[Array], weights: Array) -> Array:
        terms = (
            multiply(_transpose_table(indices, table.values != 0, size), cotangent, weights)
            for indices, table, cotangent in zip(forward, tables, cotangents, strict=True)
        )
        return functools.reduce(lax.add, terms).astype(cotangents[0].dtype)

    def compute_weight_gradient(cotangents: Sequence[Array], x: Array) -> Array:
        row_counts = [table.values.shape[1] for table in tables for _ in table.values]
        products = [
            samples * dtypes.promote_half_precision(cotangent)
            for table, cotangent in zip(tables, cotangents, strict=True)
            for samples in gather_slots(table, x)
        ]
        padded = [core.pad_axis(a, 0, max(row_counts) - a.shape[axis], axis) for a in products]
        sums = core.sum_jointly(padded, tuple(other_axes[::-1]))
        return jnp.concatenate([rows[:n] for rows, n in zip(sums, row_counts, strict=True)])

    transposes = (compute_input_gradient, compute_weight_gradient)
    outputs = apply_multilinear_list(compute_outputs, transposes, x, flat_weights)
    return core.apply_optimization_barrier(outputs)


def _transpose_table(
    table: core.PaddedRows, mask: np.ndarray, column_count: int
) -> core.PaddedRows:
    """Returns the transpose of the entries that `mask` selects."""
    entries = (table.values[mask], (table.columns[mask], mask.nonzero()[1]))
    return core.pad_rows(sparse.csr_array(entries, (column_count, mask.shape[1])))
