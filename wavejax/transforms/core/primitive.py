"""Separable filtering as one linear JAX primitive, and the choice of its implementation.

The transpose of the primitive is the primitive with the transposed plan. JAX would derive the
transpose of shifted slices as a sum of padded arrays, which is several times slower. Unlike
`jax.custom_vjp`, a primitive keeps forward mode and derivatives of any order.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.typing import DTypeLike

from wavejax.transforms.core import interpreter, sharding, sliced, sparse
from wavejax.transforms.core.bank import Bank, Filter, make_correlation_bank
from wavejax.transforms.core.borders import Border
from wavejax.transforms.core.eager import jit_on_reuse
from wavejax.transforms.core.plan import Index, Plan
from wavejax.transforms.dtypes import get_common_dtype


def filter_axis(bank: Bank, inputs: Sequence[Array | None], axis: int) -> list[Array]:
    """Applies a bank along one axis.

    Args:
      bank: The filters, with their stride, dilation and border.
      inputs: One real or complex array for each of the bank's inputs. `None` stands for zeros and
        costs nothing, but at least one must be an array.
      axis: The axis to filter. If an explicit mesh shards it, it is replicated first.

    Returns:
      One array for each of the bank's outputs, in the inputs' dtype. Half precision is accumulated
      in float32.

    Example:
      >>> filters = (Filter((1, 1), 0), Filter((1, -1), 0))
      >>> bank = make_correlation_bank(filters, 4, 2, "zero", stride=2)
      >>> [band.tolist() for band in filter_axis(bank, [jnp.array([1.0, 2, 4, 8])], 0)]
      [[3.0, 12.0], [-1.0, -4.0]]
    """
    return _apply_banks([bank], dict(zip(np.ndindex(len(inputs)), inputs, strict=True)), [axis])


def filter_axes(
    banks: Sequence[Bank],
    x: Array,
    axes: Sequence[int],
    dtype: DTypeLike | list[DTypeLike] | None = None,
) -> list[Array]:
    """Splits `x` into subbands, with one bank along each axis.

    Args:
      banks: One bank for each axis, each with one input.
      x: As in `filter_axis`.
      axes: The axes to filter.
      dtype: The dtype of all subbands, or a list with that of each. The default is that of `x`.

    Returns:
      One array for each combination of the banks' outputs. The first bank's varies fastest.
    """
    return _apply_banks(banks, {(0,) * len(banks): x}, axes, dtype)


def merge_subbands(
    banks: Sequence[Bank],
    subbands: Sequence[Array | None],
    axes: Sequence[int],
    dtype: DTypeLike | None = None,
) -> Array:
    """Merges `subbands`, in the order of `filter_axes`, with banks that each have one output."""
    banks, axes = banks[::-1], axes[::-1]
    indices = np.ndindex(*(len(bank.input_sizes) for bank in banks))
    return _apply_banks(banks, dict(zip(indices, subbands, strict=True)), axes, dtype)[0]


def extend_axis(x: Array, before: int, after: int, border: Border, axis: int) -> Array:
    """Extends `x` past both ends of an axis. A negative count crops.

    Example:
      >>> extend_axis(jnp.array([1, 2, 4]), 2, 1, "reflect", 0).tolist()
      [4, 2, 1, 2, 4, 2]
    """
    size = x.shape[axis]
    if before <= 0 and after <= 0:
        return lax.slice_in_dim(x, -before, size + after, axis=axis)
    bank = make_correlation_bank((Filter((1,), -before),), size, before + size + after, border)
    return filter_axis(bank, [x], axis)[0]


def _apply_banks(
    banks: Sequence[Bank],
    inputs: dict[Index, Array | None],
    axes: Sequence[int],
    dtype: DTypeLike | list[DTypeLike] | None = None,
) -> list[Array]:
    arrays = {index: x for index, x in inputs.items() if x is not None}
    if any(map(jnp.iscomplexobj, arrays.values())):
        real, imaginary = (
            _apply_banks(banks, {index: get_part(x) for index, x in arrays.items()}, axes)
            for get_part in (lax.real, lax.imag)
        )
        return list(map(lax.complex, real, imaginary, strict=True))
    operands = list(arrays.values())
    outputs = [index[::-1] for index in np.ndindex(*(len(bank.blocks) for bank in banks[::-1]))]
    dtype = get_common_dtype(operands) if dtype is None else dtype
    requested_dtypes = dtype if isinstance(dtype, list) else [dtype] * len(outputs)
    dtypes = tuple(np.dtype(requested) for requested in requested_dtypes)
    axes = tuple(axis % operands[0].ndim for axis in axes)
    for index, x in arrays.items():
        sizes = {
            axis: b.input_sizes[i] for b, i, axis in [*zip(banks, index, axes, strict=True)][::-1]
        }
        if any(x.shape[axis] != size for axis, size in sizes.items()):
            raise ValueError(f"The banks take the lengths {sizes} by axis, got shape {x.shape}.")
    return _bind_plan(Plan(tuple(banks), axes, tuple(arrays), tuple(outputs), dtypes), operands)


def _bind_plan(plan: Plan, inputs: Sequence[Array]) -> list[Array]:
    axes = sorted(set(plan.axes))
    inputs = sharding.align_shardings([sharding.unshard_axes(x, axes) for x in inputs], axes)
    return _filter_p.bind(*inputs, plan=plan)


def _infer_output_types(*inputs: Any, plan: Plan) -> list[Any]:
    types = zip(plan.get_output_shapes(inputs[0].shape), plan.dtypes, strict=True)
    return [inputs[0].update(shape=shape, dtype=dtype, weak_type=False) for shape, dtype in types]


def _apply_to_nonzero(plan: Plan, tangents: Sequence[Any]) -> list[Array]:
    is_nonzero = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    return _bind_plan(plan.select_inputs(is_nonzero), [*itertools.compress(tangents, is_nonzero)])


def _compute_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], plan: Plan
) -> tuple[list[Array], list[Array]]:
    return _bind_plan(plan, primals), _apply_to_nonzero(plan, tangents)


def _compute_transpose(cotangents: Sequence[Any], *inputs: Any, plan: Plan) -> list[Array | None]:
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(inputs)
    is_linear = list(map(ad.is_undefined_primal, inputs))
    dtypes = [x.aval.dtype for x in itertools.compress(inputs, is_linear)]
    results = iter(_apply_to_nonzero(plan.select_inputs(is_linear).transpose(dtypes), cotangents))
    return [next(results) if has_cotangent else None for has_cotangent in is_linear]


def _apply_batched(
    inputs: Sequence[Array], batch_axes: Sequence[int | None], plan: Plan
) -> tuple[list[Array], list[int]]:
    pairs = list(zip(inputs, batch_axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    batched = [
        lax.broadcast(x, (size,)) if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs
    ]
    shifted_axes = tuple(axis + 1 for axis in plan.axes)
    outputs = _bind_plan(dataclasses.replace(plan, axes=shifted_axes), batched)
    return outputs, [0] * len(outputs)


def _remove_unused_outputs(is_used: Sequence[bool], *arguments: Any) -> tuple[list[bool], Any]:
    """XLA cannot remove the unused outputs of a custom kernel."""
    equation = arguments[-1]
    if not any(is_used):
        return [False] * len(equation.invars), None
    return [True] * len(equation.invars), equation.replace(
        outvars=list(itertools.compress(equation.outvars, is_used)),
        params={"plan": equation.params["plan"].select_outputs(is_used)},
    )


@jit_on_reuse("plan")
def _apply_eagerly(inputs: Sequence[Array], plan: Plan) -> list[Array]:
    return _filter_p.bind(*inputs, plan=plan)


def _lower_for_cuda(context: mlir.LoweringRuleContext, *inputs: Any, plan: Plan) -> Any:
    from wavejax.transforms.core import mosaic  # Importing Mosaic GPU is slow.

    implementation = mosaic if mosaic.is_supported(context, plan) else sliced
    return mlir.lower_fun(implementation.apply_plan)(context, *inputs, plan=plan)


_filter_p = Primitive("wavejax_filter")
_filter_p.multiple_results = True
_filter_p.def_impl(lambda *inputs, plan: _apply_eagerly(inputs, plan))
_filter_p.def_abstract_eval(_infer_output_types)
ad.primitive_jvps[_filter_p] = _compute_jvp
ad.primitive_transposes[_filter_p] = _compute_transpose
batching.primitive_batchers[_filter_p] = _apply_batched
partial_eval.dce_rules[_filter_p] = _remove_unused_outputs

interpreter.register_rule(_filter_p, sparse.apply_plan)
mlir.register_lowering(_filter_p, mlir.lower_fun(sliced.apply_plan))
mlir.register_lowering(
    _filter_p, mlir.lower_fun(functools.partial(sliced.apply_plan, is_cpu=True)), platform="cpu"
)
mlir.register_lowering(_filter_p, _lower_for_cuda, platform="cuda")
