"""Shardings under an explicit mesh, where they are part of an array's type."""

from collections.abc import Sequence

import jax
from jax import Array, lax


def unshard_axes(x: Array, axes: Sequence[int]) -> Array:
    """Replicates `axes` if an explicit mesh shards them. Other axes keep their sharding."""
    sharding = jax.typeof(x).sharding
    spec = list(sharding.spec)
    if not any(spec[axis] for axis in axes):
        return x
    for axis in axes:
        spec[axis] = None
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*spec)))


def align_shardings(arrays: Sequence[Array], axes: Sequence[int]) -> list[Array]:
    """Gives one sharding to arrays whose shapes differ only along `axes`, which are not sharded."""
    first = arrays[0]
    common_fields = {"shape": first.shape, "dtype": first.dtype, "weak_type": False}
    if len({jax.typeof(x).update(**common_fields) for x in arrays}) == 1:
        return list(arrays)

    def make_zeros(x: Array) -> Array:
        for axis in axes:
            x = lax.slice_in_dim(x, 0, 0, axis=axis)
        return x.astype(first.dtype).sum(axes, first.dtype, keepdims=True)

    # JAX's rule for addition determines the common sharding.
    zeros = sum(map(make_zeros, arrays[1:]), make_zeros(first))
    return [x + zeros.astype(x.dtype) for x in arrays]
