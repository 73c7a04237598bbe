"""Forward and backward passes in JAX and PyTorch, and the check that they agree."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import DEVICE, Implementation

_TOLERANCES = {"cpu": 1e-3, "cuda": 2e-2}  # A GPU's convolutions default to TF32.

type Conversion = Callable[[Any], Any]
"""Rearranges a pytree of tensors from wavejax's layout to a peer's. It changes no value."""


class Passes(NamedTuple):
    """The arguments and the results of a forward and a backward pass, as pytrees of CPU tensors."""

    parameters: Any
    x: Tensor
    cotangent: Any
    outputs: Any
    parameter_gradients: Any
    x_gradient: Tensor


def make_images(shape: Sequence[int]) -> np.ndarray:
    """Returns positive values, as after a ReLU."""
    return np.random.default_rng(0).uniform(0.01, 1, shape).astype(np.float32)


def to_channels_first(tensors: Any) -> Any:
    """Moves the last axis of each tensor to index 1."""
    return jax.tree.map(lambda tensor: tensor.movedim(-1, 1), tensors)


def to_tensors(arrays: Any) -> Any:
    """Copies a pytree of arrays to CPU tensors."""
    return jax.tree.map(lambda array: torch.from_numpy(np.array(array)), arrays)


def compile_jax(
    function: Callable[..., Any], x: np.ndarray, parameters: Any = None
) -> tuple[Callable[[], Any], Passes]:
    """Returns both passes of `function(x)` or `function(parameters, x)`, and their results.

    The cotangent is random, and is an argument so that nothing is folded into a constant.
    """
    generator = np.random.default_rng(1)

    def apply_forward(parameters: Any, x: jax.Array) -> Any:
        return function(x) if parameters is None else function(parameters, x)

    def draw_cotangent(output: jax.ShapeDtypeStruct) -> np.ndarray:
        real_dtype = np.finfo(output.dtype).dtype  # A complex value is drawn as two of these.
        count = output.size * output.dtype.itemsize // real_dtype.itemsize
        return generator.standard_normal(count, real_dtype).view(output.dtype).reshape(output.shape)

    @jax.jit
    def apply_passes(parameters: Any, x: jax.Array, cotangent: Any) -> Any:
        outputs, pull_back = jax.vjp(apply_forward, parameters, x)
        return outputs, *pull_back(cotangent)

    cotangent = jax.tree.map(draw_cotangent, jax.eval_shape(apply_forward, parameters, x))
    run = functools.partial(apply_passes, *jax.device_put((parameters, x, cotangent)))
    conjugate = jax.tree.map(np.conj, cotangent)  # PyTorch's convention for complex values.
    return run, Passes(*to_tensors((parameters, x, conjugate, *run())))


def check_close(description: str, actual: Any, expected: Any) -> None:
    """Raises `AssertionError` unless the pytrees' tensors agree, in the relative Euclidean norm."""
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        if one.shape != other.shape:
            raise AssertionError(f"{description}: expected shape {other.shape}, got {one.shape}.")
        other = other.to(one.device)
        error = float((one.detach() - other).norm() / other.norm())
        if not error <= _TOLERANCES[one.device.type]:
            raise AssertionError(f"{description}: the relative error is {error:.2g}.")


def check_passes(description: str, actual: Passes, expected: Passes) -> None:
    """Raises `AssertionError` unless the outputs and the gradients agree."""
    for field in ("outputs", "x_gradient", "parameter_gradients"):
        check_close(f"{description}, {field}", getattr(actual, field), getattr(expected, field))


def convert_passes(
    passes: Passes,
    convert_outputs: Conversion = to_channels_first,
    convert_parameters: Conversion = lambda parameters: parameters,
    convert_input: Conversion = to_channels_first,
) -> Passes:
    """Returns `passes` in a peer's layout."""
    conversions = (convert_parameters, convert_input, convert_outputs)
    conversions += (convert_outputs, convert_parameters, convert_input)
    return Passes(*(convert(value) for convert, value in zip(conversions, passes, strict=True)))


def check_torch(
    description: str, function: Callable[..., Any], expected: Passes, x: Tensor
) -> Callable[[], Any]:
    """Checks a PyTorch function on `x`, which equals `expected.x`, and returns both its passes."""
    parameters = jax.tree.map(
        lambda tensor: tensor.to(x.device, copy=True).contiguous().requires_grad_(),
        expected.parameters,
    )
    x = x.requires_grad_()
    arguments = (x,) if parameters is None else (parameters, x)
    cotangents: list[Tensor] = []

    def apply_passes() -> tuple[Any, Any, Tensor]:
        outputs = jax.tree.leaves(function(*arguments))
        if not cotangents:  # Each gets the memory layout of its output.
            pairs = zip(outputs, jax.tree.leaves(expected.cotangent), strict=True)
            cotangents.extend(torch.empty_like(output).copy_(values) for output, values in pairs)
        *gradients, x_gradient = torch.autograd.grad(
            outputs, jax.tree.leaves(arguments), cotangents
        )
        return outputs, gradients, x_gradient

    check_passes(description, Passes(parameters, x, cotangents, *apply_passes()), expected)
    return apply_passes


def prepare_torch(
    library: str, function: Callable[..., Any], expected: Passes
) -> Iterator[Implementation]:
    """Yields a checked peer: eager in both memory layouts, and compiled in the likelier one."""
    planar = expected.x.to(DEVICE).contiguous()
    channels_last = planar.movedim(1, -1).contiguous().movedim(-1, 1)
    compiled = torch.compile(function, dynamic=False)
    for form, call, x in (
        ("eager", function, planar),
        ("eager", function, channels_last),
        ("compiled", compiled, channels_last if planar.shape[1] >= 16 else planar),
    ):
        run = check_torch(f"{library}, {form}", call, expected, x.detach())
        yield Implementation(library, form, run)
