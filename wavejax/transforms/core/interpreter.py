"""Evaluates a jaxpr with NumPy, so that nothing is compiled."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from wavejax.transforms.core.indexing import replace_axis_size

Rule = Callable[..., Any]
"""Takes a primitive's operands as NumPy arrays, and its parameters as keyword arguments."""


def can_evaluate(jaxpr: core.Jaxpr) -> bool:
    """Returns whether every primitive of `jaxpr` has a rule."""
    return all(
        equation.primitive.name in _RULES
        and (equation.primitive.name != "gather" or _is_take(equation))
        and all(map(can_evaluate, _list_cpu_jaxprs(equation.params)))
        for equation in jaxpr.eqns
    )


def _list_cpu_jaxprs(parameters: dict[str, Any]) -> Iterable[core.Jaxpr]:
    """Returns an equation's nested programs, without the branches for other platforms."""
    if platforms := parameters.get("branches_platforms"):
        return [parameters["branches"][_get_platform_index(platforms)].jaxpr]
    return core.jaxprs_in_params(parameters)


def _is_take(equation: core.JaxprEqn) -> bool:
    """Returns whether a gather selects whole slices along one axis, by in-bounds indices."""
    operands: list[Any] = equation.invars
    dimensions, shape = equation.params["dimension_numbers"], operands[0].aval.shape
    axis = dimensions.start_index_map[0]
    other_axes = tuple(other for other in range(len(shape)) if other != axis)
    return (
        dimensions == lax.GatherDimensionNumbers(other_axes, (axis,), (axis,))
        and operands[1].aval.ndim == 2
        and equation.params["slice_sizes"] == replace_axis_size(shape, axis, 1)
        and equation.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    )


def register_rule(primitive: core.Primitive, rule: Rule) -> None:
    """Adds the NumPy implementation of a primitive."""
    _RULES[primitive.name] = rule


def evaluate_jaxpr(jaxpr: core.ClosedJaxpr, *operands: Any) -> list[np.ndarray]:
    """Returns the outputs of `jaxpr`. They may be views of the operands."""
    values: dict[core.Var, np.ndarray] = {}

    def write_values(variables: Sequence[Any], arrays: Sequence[Any]) -> None:
        for variable, array in zip(variables, arrays, strict=True):
            values[variable] = np.asarray(array, variable.aval.dtype)

    def read_value(atom: Any) -> np.ndarray:
        is_literal = isinstance(atom, core.Literal)
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

    program = jaxpr.jaxpr
    last_reader = {
        atom: reader
        for reader, atoms in enumerate([*(e.invars for e in program.eqns), program.outvars])
        for atom in atoms
        if isinstance(atom, core.Var)
    }
    write_values([*program.constvars, *program.invars], [*jaxpr.consts, *operands])
    for index, equation in enumerate(program.eqns):
        with np.errstate(all="ignore"):
            rule = _RULES[equation.primitive.name]
            result = rule(*map(read_value, equation.invars), **equation.params)
            write_values(
                equation.outvars, result if equation.primitive.multiple_results else [result]
            )
        for atom in equation.invars:
            if isinstance(atom, core.Var) and last_reader[atom] == index:
                values.pop(atom, None)
    return list(map(read_value, program.outvars))


def _make_elementwise_rule(function: Callable[..., Any]) -> Rule:
    return lambda *operands, **_: function(*operands)


def _make_reduction_rule(function: Callable[..., Any]) -> Rule:
    return lambda x, axes, **_: function(x, tuple(axes))


def _make_complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """Unlike `real + 1j * imaginary`, this keeps a NaN or infinity in its own part."""
    parts = np.stack(np.broadcast_arrays(real, imaginary), -1)
    return np.ascontiguousarray(parts).view(np.result_type(real, np.complex64))[..., 0]


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """XLA rounds an integer quotient toward zero."""
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _convert_dtype(x: np.ndarray, new_dtype: np.dtype, **_: Any) -> np.ndarray:
    return (x if new_dtype.kind in "bc" else x.real).astype(new_dtype, copy=False)


def _broadcast_in_dim(
    x: np.ndarray, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any
) -> np.ndarray:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _reshape_array(
    x: np.ndarray, new_sizes: Sequence[int], dimensions: Sequence[int] | None, **_: Any
) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice_array(
    x: np.ndarray,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True))]


def _pad_array(
    x: np.ndarray, value: np.ndarray, padding_config: Sequence[tuple[int, int, int]]
) -> np.ndarray:
    shape, operand_slices, crop_slices = [], [], []
    for size, (before, after, interior) in zip(x.shape, padding_config, strict=True):
        start = max(before, 0)
        stop = start + size + max(size - 1, 0) * interior
        shape.append(stop + max(after, 0))
        operand_slices.append(slice(start, stop, interior + 1))
        crop_slices.append(slice(start - before, stop + after))
    padded = np.full(shape, value, x.dtype)
    padded[tuple(operand_slices)] = x
    return padded[tuple(crop_slices)]


def _select_case(index: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    return np.where(index, cases[1], cases[0]) if len(cases) == 2 else np.choose(index, cases)


def _sort_arrays(*arrays: np.ndarray, dimension: int, num_keys: int, **_: Any) -> list[np.ndarray]:
    order = np.lexsort(arrays[:num_keys][::-1], dimension)
    return [np.take_along_axis(x, order, dimension) for x in arrays]


def _take_slices(
    x: np.ndarray, indices: np.ndarray, dimension_numbers: Any, **_: Any
) -> np.ndarray:
    return np.take(x, indices[:, 0], dimension_numbers.start_index_map[0], mode="clip")


def _make_iota(dtype: np.dtype, shape: Sequence[int], dimension: int, **_: Any) -> np.ndarray:
    return _broadcast_in_dim(np.arange(shape[dimension]).astype(dtype), shape, [dimension])


def _compute_dot(
    x: np.ndarray, y: np.ndarray, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> np.ndarray:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    shared = dict(zip((*y_summed, *y_batch), (*x_summed, *x_batch), strict=True))
    y_labels = [shared.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    x_free = [axis for axis in range(x.ndim) if axis not in shared.values()]
    output_labels = [*x_batch, *x_free, *(label for label in y_labels if label >= x.ndim)]
    x, y = (a.astype(preferred_element_type or a.dtype, copy=False) for a in (x, y))
    return np.einsum(x, list(range(x.ndim)), y, y_labels, output_labels, optimize=True)


def _get_platform_index(platforms: Sequence[Sequence[str] | None]) -> int:
    return next(index for index, names in enumerate(platforms) if names is None or "cpu" in names)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "complex": _make_complex,
    "conj": np.conj,
    "div": _divide,
    "eq": np.equal,
    "exp": np.exp,
    "ge": np.greater_equal,
    "gt": np.greater,
    "imag": np.imag,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "real": np.real,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": _select_case,
    "shift_right_arithmetic": np.right_shift,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "square": np.square,
    "stop_gradient": lambda x: x,
    "sub": np.subtract,
}

_RULES: dict[str, Rule] = {
    **{name: _make_elementwise_rule(function) for name, function in _ELEMENTWISE.items()},
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "cond": lambda index, *operands, branches, **_: evaluate_jaxpr(branches[index], *operands),
    "convert_element_type": _convert_dtype,
    "custom_jvp_call": lambda *operands, call_jaxpr, **_: evaluate_jaxpr(call_jaxpr, *operands),
    "dot_general": _compute_dot,
    "gather": _take_slices,
    "integer_pow": lambda x, y: x**y,
    "iota": _make_iota,
    "jit": lambda *operands, jaxpr, **_: evaluate_jaxpr(jaxpr, *operands),
    "optimization_barrier": lambda *operands: operands,
    "pad": _pad_array,
    "platform_index": _get_platform_index,
    "reduce_max": _make_reduction_rule(np.max),
    "reduce_sum": _make_reduction_rule(np.sum),
    "reshape": _reshape_array,
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice_array,
    "sort": _sort_arrays,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "squeeze": lambda x, dimensions: np.squeeze(x, dimensions),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: np.unstack(x, axis=axis),
}
