"""A `jax.jit` that compiles only when the compilation is likely to repay its cost.

Compiling a transform takes seconds, and evaluating it with NumPy takes milliseconds. The choice
depends only on call counts and array sizes, so a script gives the same bits in every run.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.typing import DTypeLike

from wavejax.transforms.core import interpreter

MAX_INTERPRETED_CALLS = 8
"""A function is compiled after this many eager calls with one signature."""
MAX_INTERPRETED_ELEMENTS = 2**24
"""It is compiled earlier if the inputs of those calls hold more elements than this in total."""

with jax.core.eval_context():
    _EAGER_TRACE_STATE = get_opaque_trace_state()


def jit_on_reuse[**P, R](*static_argnames: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Returns a decorator like `jax.jit`, whose first eager calls on a CPU run in NumPy.

    Under a JAX transformation, on an accelerator, on sharded arrays, or if the interpreter lacks
    one of its primitives, the function is compiled as usual. The results are always JAX arrays.

    Args:
      *static_argnames: The names of the function's static parameters.

    Example:
      >>> double = jit_on_reuse()(lambda x: 2 * x)
      >>> double(jax.numpy.arange(3)).tolist()
      [0, 2, 4]
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        jitted = jax.jit(function, static_argnames=static_argnames)
        parameter_names = list(inspect.signature(function).parameters)
        static_keys = {*static_argnames, *map(parameter_names.index, static_argnames)}

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if get_opaque_trace_state() != _EAGER_TRACE_STATE:
                return jitted(*args, **kwargs)
            static: list[Any] = []
            dynamic: list[Any] = []
            for key, value in (*enumerate(args), *sorted(kwargs.items())):
                (static if key in static_keys else dynamic).append(value)
            leaves, structure = jax.tree.flatten(dynamic)
            types: list[Any] = [
                (getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves
            ]
            call_count = next(_get_call_counter((function, structure, *static, *types)))
            if _should_interpret(leaves, call_count):
                traced = jitted.trace(*args, **kwargs)
                if _can_interpret(traced, leaves):
                    return _interpret_call(traced, leaves)
            return jitted(*args, **kwargs)

        return call

    return decorate


@functools.lru_cache(maxsize=4096)
def _get_call_counter(signature: Hashable) -> Iterator[int]:
    return itertools.count(1)


def _should_interpret(leaves: Sequence[Any], call_count: int) -> bool:
    if call_count > MAX_INTERPRETED_CALLS or any(isinstance(x, jax.core.Tracer) for x in leaves):
        return False
    shardings = {x.sharding for x in leaves if isinstance(x, jax.Array)}
    return (
        call_count * sum(map(np.size, leaves)) <= MAX_INTERPRETED_ELEMENTS
        and jax.default_backend() == "cpu"
        and len(shardings) <= 1
        and all(
            one.num_devices == 1 and not isinstance(one, jax.NamedSharding) for one in shardings
        )
        and jax.sharding.get_abstract_mesh().empty
        and not (jax.debug_nans.value or jax.debug_infs.value)
    )


def _can_interpret(traced: jax.stages.Traced, leaves: Sequence[Any]) -> bool:
    """NumPy arrays have no weak types and cannot hold PRNG keys."""
    jaxpr = traced.jaxpr
    return (
        len(jaxpr.in_avals) == len(leaves)
        and all(isinstance(aval.dtype, np.dtype) for aval in jaxpr.in_avals)
        and not any(aval.weak_type for aval in jaxpr.out_avals)
        and interpreter.can_evaluate(jaxpr.jaxpr)
    )


def _interpret_call(traced: jax.stages.Traced, leaves: Sequence[Any]) -> Any:
    committed = (x.sharding for x in leaves if isinstance(x, jax.Array) and x.committed)
    # The copy keeps a result from sharing memory with a caller's NumPy array.
    outputs = [np.array(y, order="C") for y in interpreter.evaluate_jaxpr(traced.jaxpr, *leaves)]
    return jax.tree.unflatten(traced.out_tree, jax.device_put(outputs, next(committed, None)))


@jit_on_reuse("shape", "dtype")
def make_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    """`jnp.zeros`, which an eager call would compile for each new shape."""
    return jax.numpy.zeros(shape, dtype)


@jit_on_reuse("dtype")
def convert_dtype(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`x.astype(dtype)`, which an eager call would compile for each new shape."""
    return x.astype(dtype)
