"""Parameter specifications, shared by a layer's Linen module and its `init` and `apply`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import ArrayLike, DTypeLike

from wavejax.errors import InputError
from wavejax.transforms import dtypes, shapes

Parameters = Mapping[str, Any]
"""A layer's arrays by name, as its `init` returns them."""


class ParameterSpec(NamedTuple):
    """The initializer and shape of one parameter."""

    initializer: Initializer
    shape: tuple[int, ...]


def init_parameters(
    key: Array, specs: Mapping[str, ParameterSpec], dtype: DTypeLike
) -> dict[str, Array]:
    """Returns the initial value of each parameter in `specs`."""
    return {
        name: initializer(jax.random.fold_in(key, index), shape, dtype)
        for index, (name, (initializer, shape)) in enumerate(specs.items())
    }


def register_parameters(
    layer: nn.Module, specs: Mapping[str, ParameterSpec], dtype: DTypeLike
) -> dict[str, Array]:
    """Registers `specs` on a Linen layer. Their order determines the values for a given seed."""
    return {name: layer.param(name, *spec, dtype) for name, spec in specs.items()}


def register_initial_values(
    layer: nn.Module, values: Parameters, dtype: DTypeLike, prefix: str = ""
) -> dict[str, Array]:
    """Registers each of `values` on a Linen layer as the initial value of `prefix + name`."""
    return {
        name: layer.param(prefix + name, jax.nn.initializers.constant(value), value.shape, dtype)
        for name, value in values.items()
    }


def check_shapes(parameters: Parameters, specs: Mapping[str, Any]) -> None:
    """Raises `InputError` unless `parameters` has the names and shapes of `specs`."""
    actual = {name: tuple(parameters[name].shape) for name in sorted(parameters)}
    expected = {name: specs[name].shape for name in sorted(specs)}
    if actual != expected:
        raise InputError(
            f"This input and these options need parameters of shapes {expected}, got {actual}. "
            "Initialize the layer with the input's channel count and the same options."
        )


def check_counts(**counts: object) -> None:
    """Raises `InputError` unless every keyword argument is a positive integer."""
    for name, count in counts.items():
        if not jnp.issubdtype(type(count), jnp.integer) or count < 1:  # type: ignore[operator]
            raise InputError(f"{name} must be a whole number of at least 1, got {count!r}.")


def convert_input(x: ArrayLike, dtype: DTypeLike | None = None, ndim: int = 2) -> Array:
    """Checks that `x` has `ndim` spatial axes, and casts it to `dtype` or its own float dtype."""
    shapes.get_spatial_size(x, ndim)
    x = dtypes.as_float(x)
    return x if dtype is None else x.astype(dtype)


def broadcast_channels(values: Array, x: Array) -> Array:
    """Returns the per-channel vector `values` with the dtype and rank of `x`."""
    return jnp.expand_dims(jnp.asarray(values).astype(x.dtype), tuple(range(x.ndim - 1)))


def add_bias(x: Array, parameters: Parameters) -> Array:
    """Adds `parameters["bias"]` to `x`, if present."""
    return x + broadcast_channels(parameters["bias"], x) if "bias" in parameters else x


def make_glorot_initializer(gain: float, **axes: Any) -> Initializer:
    """Returns the Glorot uniform initializer, scaled by `gain`."""
    return nn.initializers.variance_scaling(gain**2, "fan_avg", "uniform", **axes)


def stack_initializer(initializer: Initializer, axis_count: int) -> Initializer:
    """Maps `initializer` over `axis_count` leading axes, which then count toward no fan."""

    def initialize(key: Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> Array:
        keys = jax.random.split(key, math.prod(shape[:axis_count]))
        kernels = jax.vmap(lambda key: initializer(key, shape[axis_count:], dtype))(keys)
        return kernels.reshape(shape)

    return initialize
