"""Operations that are linear in each argument, with transposes written by hand.

The automatic transpose of shifted slices is a sum of padded arrays, which is many times slower than
the slices. `jax.custom_vjp` would replace it, but has no forward mode. A primitive has both.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Function = Callable[..., Array]
ListFunction = Callable[..., Sequence[Array]]

_primitive = Primitive("wavejax_multilinear")
_primitive.multiple_results = True


def apply_multilinear(function: Function, transposes: Sequence[Function], *arrays: Array) -> Array:
    """`function(*arrays)`, whose reverse-mode derivatives come from `transposes`.

    Args:
      function: Linear in each array while the others are held fixed.
      transposes: One for each array, except for any of integers at the end. From the output's
        cotangent and the other arrays, in order, it gives that array's cotangent.
      *arrays: The arguments. The functions must close over no traced value.
    """

    def unpack_cotangent(transpose: Function) -> Function:
        return lambda cotangents, *others: transpose(*cotangents, *others)

    rules = list(map(unpack_cotangent, transposes))
    return apply_multilinear_list(lambda *arrays: [function(*arrays)], rules, *arrays)[0]


def apply_multilinear_list(
    function: ListFunction, transposes: Sequence[Function], *arrays: Array
) -> list[Array]:
    """`apply_multilinear` for a list of outputs. Each transpose takes a list of cotangents."""
    # Inside `shard_map`, the cast's transpose sums a shared array's cotangent over the devices.
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    all_axes = frozenset().union(*varying)
    cast_arrays = (
        lax.pcast(array, tuple(all_axes - array_axes), to="varying")
        if all_axes - array_axes
        else array
        for array, array_axes in zip(arrays, varying, strict=True)
    )
    return _primitive.bind(*cast_arrays, function=function, transposes=tuple(transposes))


def _evaluate_function(*arrays: Array, function: ListFunction, transposes: Any) -> Sequence[Array]:
    return function(*arrays)


def _infer_output_types(*types: Any, function: ListFunction, transposes: Any) -> Any:
    return jax.make_jaxpr(function)(*types).out_avals


def _compute_jvp(
    arrays: Sequence[Array], tangents: Sequence[Any], **rules: Any
) -> tuple[list[Array], list[Array]]:
    terms = [
        _primitive.bind(*arrays[:index], tangent, *arrays[index + 1 :], **rules)
        for index, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    ]
    sums = [functools.reduce(operator.add, parts) for parts in zip(*terms, strict=True)]
    return _primitive.bind(*arrays, **rules), sums


def _compute_transpose(
    cotangents: Sequence[Any], *arrays: Any, function: ListFunction, transposes: Sequence[Function]
) -> list[Array | None]:
    known = [array for array in arrays if not ad.is_undefined_primal(array)]
    cotangents = list(map(ad.instantiate_zeros, cotangents))
    return [
        transpose(cotangents, *known) if ad.is_undefined_primal(x) else None
        for x, transpose in itertools.zip_longest(arrays, transposes)
    ]


def _apply_batched(
    _: Any,
    arrays: Sequence[Array],
    axes: Sequence[int | None],
    *,
    function: ListFunction,
    transposes: Sequence[Function],
) -> tuple[list[Array], list[int | None]]:
    if all(axis is None for axis in axes):
        outputs = apply_multilinear_list(function, transposes, *arrays)
        return outputs, [None] * len(outputs)

    def make_batched_transpose(index: int) -> Function:
        other_axes = (*axes[:index], *axes[index + 1 :])
        mapped = jax.vmap(transposes[index], (0, *other_axes), axes[index] or 0)
        return (lambda *operands: mapped(*operands).sum(0)) if axes[index] is None else mapped

    rules = [make_batched_transpose(index) for index in range(len(transposes))]
    outputs = apply_multilinear_list(jax.vmap(function, tuple(axes)), rules, *arrays)
    return outputs, [0] * len(outputs)


_primitive.def_impl(_evaluate_function)
_primitive.def_abstract_eval(_infer_output_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate_function))
ad.primitive_jvps[_primitive] = _compute_jvp
ad.primitive_transposes[_primitive] = _compute_transpose
batching.fancy_primitive_batchers[_primitive] = _apply_batched
