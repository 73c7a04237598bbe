"""Initialises and applies any Flax model, and caches its traces between runs."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.typing import ArrayLike

type Variables = dict[str, Any]

PENALTIES = "penalties"
"""The collection whose values are added to the training loss."""


@dataclasses.dataclass(unsafe_hash=True)
class StaticModel:
    """A module as a cache key. It is compared by value, or by identity if it is not hashable."""

    module: nn.Module = dataclasses.field(compare=False)
    _key: object = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        try:
            self._key = hash(self.module), self.module
        except TypeError:
            self._key = id(self.module)


class ModelTrace(NamedTuple):
    """The shapes of a model's variables, and the size of each layer's output for one image."""

    variables: Variables
    activation_sizes: list[int]


def init_variables(model: nn.Module, shape: tuple[int, ...], seed: ArrayLike = 0) -> Variables:
    """Returns a model's initial variables, for images of `shape`."""
    variables = model.init(jax.random.key(seed), jnp.zeros((1, *shape), jnp.float32), train=False)
    return {name: values for name, values in variables.items() if name != PENALTIES}


@functools.lru_cache(maxsize=64)
def trace_model(model: StaticModel, shape: tuple[int, ...]) -> ModelTrace:
    """Traces `init_variables` without computing anything."""
    sizes: list[int] = []

    def record_size(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = method(*args, **kwargs)
        if context.method_name == "__call__":
            sizes.append(math.prod(getattr(output, "shape", ())))
        return output

    with nn.intercept_methods(record_size):
        return ModelTrace(jax.eval_shape(lambda: init_variables(model.module, shape)), sizes)


def apply_model(
    model: nn.Module, variables: Variables, x: Array, precision: str, **options: Any
) -> Any:
    """Applies a model in the dtype `precision`. The stored parameters stay float32."""
    params = jax.tree.map(lambda values: values.astype(precision), variables["params"])
    return model.apply({**variables, "params": params}, x.astype(precision), **options)
