"""The forward and backward passes that the GPU benchmarks compile."""

import argparse
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

import wavejax
from wavejax import nn, pooling

SHAPES = ((128, 56, 56, 64), (32, 512, 512, 3))
DTYPES = ("float32", "bfloat16")
TRANSFORMS: dict[str, Callable[[jax.Array], Any]] = {
    **{f"lwt2 {w}": functools.partial(wavejax.lwt2, wavelet=w) for w in ("haar", "db4")},
    "dtcwt": wavejax.dtcwt,
    "scatter": wavejax.scatter,
}
LAYERS = {
    **{name: nn.Pool(name) for name in (*pooling.METHODS, "lift+max")},
    "Lifting": nn.Lifting(),
    "Invariant": nn.Invariant(64),
    "WTConv": nn.WTConv(),
}


class Program(NamedTuple):
    """A function, and the shapes and dtypes of its arguments."""

    work: str
    shape: tuple[int, ...]
    dtype: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def make_program(work: str, shape: tuple[int, ...], dtype: str) -> Program:
    """Returns a forward and a backward pass. The output's cotangent is an argument."""
    x, layer = jax.ShapeDtypeStruct(shape, dtype), LAYERS.get(work)
    variables = jax.eval_shape(layer.init, jax.random.key(0), x) if layer else {}

    def apply_forward(variables: Any, x: jax.Array) -> Any:
        return layer.apply(variables, x) if layer else TRANSFORMS[work](x)

    def apply_passes(cotangent: Any, variables: Any, x: jax.Array) -> Any:
        outputs, pull_back = jax.vjp(apply_forward, variables, x)
        return outputs, pull_back(cotangent)

    cotangent = jax.eval_shape(apply_forward, variables, x)
    return Program(work, shape, dtype, apply_passes, (cotangent, variables, x))


def make_parser(module: str, description: str | None, work: str) -> argparse.ArgumentParser:
    """Returns a parser with the flags that select programs. `work` is the default pattern."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--work", default=work, help="a pattern for the names of the work")
    parser.add_argument("--shapes", nargs="+", default=SHAPES, type=parse_shape)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    parser.add_argument("--write", action="store_true", help="update these rows in docs/")
    return parser


def iterate_settings(
    pattern: str, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]
) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Yields the arguments of `make_program` for each work whose name matches `pattern`."""
    for work in filter(re.compile(pattern).search, (*LAYERS, *TRANSFORMS)):
        yield from ((work, shape, dtype) for dtype in dtypes for shape in shapes)


def parse_shape(text: str) -> tuple[int, ...]:
    """Parses a shape such as `8x32x32x3`."""
    return tuple(map(int, text.split("x")))


def count_bytes(arrays: Any) -> int:
    """Returns the total size of a pytree of arrays."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(arrays))
