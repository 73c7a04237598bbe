"""The dtype conversions that every transform and pool applies."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.errors import InputError


def copy_to_device(x: np.ndarray) -> Array:
    """`jnp.asarray`, without the copy kernel that it compiles for each new shape."""
    return jax.device_put(x, may_alias=False)


def as_float(x: ArrayLike) -> Array:
    """Returns a floating array unchanged, and converts an integer or boolean one to float32."""
    if all(not isinstance(leaf, Array) for leaf in jax.tree.leaves(x)):
        x = np.asarray(x)
        # JAX would first truncate 64-bit integers to 32 bits.
        x = copy_to_device(x.astype(np.float32) if x.dtype.kind in "biu" else x)
    x = jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise InputError(
            f"x must be real, got {x.dtype}. Transform its real and imaginary parts separately."
        )
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float32)


def get_accumulation_dtype(dtype: np.dtype) -> np.dtype:
    """Returns the dtype in which sums are computed: float32 for half precision, else `dtype`."""
    is_half = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if is_half else dtype


def promote_half_precision(x: Array) -> Array:
    """Converts `x` to its accumulation dtype."""
    dtype = get_accumulation_dtype(x.dtype)
    return x if dtype == x.dtype else x.astype(dtype)


def get_common_dtype(tree: object) -> np.dtype:
    """Returns the promoted dtype of all arrays of a pytree."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*(leaf.dtype for leaf in jax.tree.leaves(tree)))
