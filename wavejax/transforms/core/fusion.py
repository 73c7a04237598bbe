"""Control over which operations XLA fuses, and forms that its CPU backend vectorises."""

import functools
import math
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wavejax.transforms.core.indexing import replace_axis_size

_VECTOR_WIDTH = 16
_MIN_LARGE_SIZE = 2**24
"""On an H100 the fused kernel was slower than XLA at 5 million values, and faster at 25 million."""
_MAX_SERIAL_TERMS = 128
"""The values that one GPU thread adds up in `sum_jointly`."""


def apply_optimization_barrier[T](values: T) -> T:
    """Stops XLA from recomputing `values` inside each operation that reads them."""
    return lax.optimization_barrier(values)


def apply_cpu_barrier[T](values: T) -> T:
    """An optimization barrier on a CPU only. On a GPU, recomputing costs less than the traffic."""
    return lax.platform_dependent(values, cpu=apply_optimization_barrier, default=lambda same: same)


def is_narrow(inner_shape: Sequence[int]) -> bool:
    """Returns whether the innermost axes hold too few values to fill a CPU's vector register."""
    is_static = all(isinstance(size, int) for size in inner_shape)
    return is_static and math.prod(inner_shape) < _VECTOR_WIDTH


def is_large(size: int) -> bool:
    """Returns whether a GPU form with less traffic repays its fixed costs on `size` values."""
    return isinstance(size, int) and size >= _MIN_LARGE_SIZE


def should_sum_rows_first(x: Array) -> bool:
    """Returns whether a per-channel sum should first add up whole rows, which a CPU vectorises."""
    return x.ndim > 2 and is_narrow(x.shape[-1:]) and not any(jax.typeof(x).sharding.spec[-2:])


def scale_channels(x: Array, weights: Array) -> Array:
    """Multiplies `x` by `weights` that are constant along axis -2, with a fast gradient."""
    weights = lax.broadcast_to_rank(weights, x.ndim)
    if not should_sum_rows_first(x):
        return x * weights
    row = apply_optimization_barrier(lax.collapse(weights.repeat(x.shape[-2], -2), -2))
    return (lax.collapse(x, -2) * row).reshape(x.shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def sum_jointly(arrays: Sequence[Array], axes: Sequence[int]) -> Array:
    """Returns the stacked sums of `arrays` over `axes`, which a GPU computes in one pass.

    XLA splits many reductions among several kernels, and stores the operands of a variadic one.
    A variadic `reduce_window` is one loop, which also computes its operands.
    """
    window, term_count = [1] * arrays[0].ndim, _MAX_SERIAL_TERMS
    for axis in axes:
        size = max(1, arrays[0].shape[axis])
        window[axis] = math.ceil(size / math.ceil(size / term_count))
        term_count //= window[axis]
    partial_sums = lax.reduce_window(
        tuple(arrays),
        (np.zeros((), arrays[0].dtype),) * len(arrays),
        lambda totals, terms: tuple(map(operator.add, totals, terms, strict=True)),
        window,
        window,
        "SAME",
    )
    return jnp.stack(partial_sums).sum([axis % len(window) + 1 for axis in axes])


@sum_jointly.defjvp
def _compute_joint_sum_jvp(
    axes: Sequence[int], primals: tuple[Sequence[Array]], tangents: tuple[Sequence[Array]]
) -> tuple[Array, Array]:
    """JAX cannot transpose a variadic reduction."""
    return sum_jointly(primals[0], axes), jnp.stack([x.sum(axes) for x in tangents[0]])


def stack_by_selection(arrays: Sequence[Array], axis: int) -> Array:
    """`jnp.stack` as a chain of selections, which XLA fuses into the loop that reads it."""
    expanded = [jnp.expand_dims(x, axis) for x in arrays]
    shape = replace_axis_size((1,) * expanded[0].ndim, axis, len(arrays))
    indices = lax.broadcasted_iota(jnp.int32, shape, axis % len(shape))
    result = expanded[0]
    for index, x in enumerate(expanded[1:], 1):
        result = jnp.where(indices == index, x, result)
    return result
