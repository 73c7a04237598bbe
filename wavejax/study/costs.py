"""The output shapes, parameter counts and MACs of a network's layers."""

import bisect
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.extend.core import JaxprEqn, jaxprs_in_params
from ml_collections import ConfigDict

from wavejax import config as configs
from wavejax.data import get_shape_and_class_count
from wavejax.errors import InputError
from wavejax.nn import Gain, Invariant, Pool, Scatter, WTConv
from wavejax.tasks import Classification, create_task, get_task_class
from wavejax.transforms.core import Bank
from wavejax.transforms.core.plan import Plan

type Shape = tuple[int, ...]

_DUAL_TREE_MACS_PER_VALUE = 36
"""The cost of a dual-tree transform for each input value, as Cotter's thesis counts it."""

_WIDTH_STEPS_PER_UNIT = 1000
_MAX_WIDTH = 16

_FormulaLayer = Scatter | Invariant | Gain | WTConv


class Layer(NamedTuple):
    """One call of a layer, for one image. `multiplies` counts multiply-accumulates (MACs)."""

    name: str
    kind: str
    shape: Shape
    parameters: int
    multiplies: int


@dataclasses.dataclass
class _MethodCall:
    module: nn.Module
    path: tuple[str, ...]
    method_name: str
    input_shape: Shape
    output_shape: Shape = ()
    filter_macs: int = 0


def get_input_shape_and_output_count(
    config: ConfigDict, classes: int | None = None
) -> tuple[Shape, int]:
    """Returns the image shape and the output count that a config trains with."""
    if classes is not None and classes < 2:
        raise InputError(f"The class count must be at least 2, got {classes}.")
    task_class = get_task_class(config)
    if issubclass(task_class, Classification):  # A named data set needs no download for this.
        shape, output_count = get_shape_and_class_count(config.data)
    else:
        dataset = task_class.load_dataset(config)
        task = create_task(config, dataset.class_names, dataset.preprocessing)
        shape, output_count = dataset.preprocessing.shape, task.output_count
    return shape, classes or output_count


def compute_layer_costs(settings: Mapping[str, Any], shape: Shape, classes: int) -> list[Layer]:
    """Returns the layers of the network that `config.model` describes, in the order of execution.

    MACs are those of the plain formulas of dense, convolution, scattering and gain layers. Pools,
    normalisation, activations and `WTConv`'s own transform count as none. A transform anywhere else
    counts one MAC for each filter tap, but a Haar `DWT` is computed by sums and counts as none.
    """
    calls, params = _trace_method_calls(configs.build_model(settings, classes), shape)
    paths = {call.path for call in calls}
    parent_paths = {path[:-1] for path in paths if path}
    counted_paths, layers = set(), []
    for call in calls:
        scope = functools.reduce(lambda tree, name: tree.get(name, {}), call.path, params)
        sizes = {
            name: sum(leaf.size for leaf in jax.tree.leaves(subtree))
            for name, subtree in scope.items()
            if (*call.path, name) not in paths
        }
        parameter_count = 0 if call.path in counted_paths else sum(sizes.values())
        counted_paths.add(call.path)
        is_layer = call.method_name == "__call__" and (sizes or call.path not in parent_paths)
        is_layer = is_layer and not isinstance(call.module, nn.Dropout)
        if is_layer or parameter_count or call.filter_macs:
            mac_count = count_macs(call.module, call.input_shape, call.output_shape, sizes)
            mac_count += call.filter_macs
            name, kind = "/".join(call.path) or "model", type(call.module).__name__
            layers.append(Layer(name, kind, call.output_shape, parameter_count, mac_count))
    return layers


def sum_costs(layers: Sequence[Layer]) -> tuple[int, int]:
    """Returns the total parameter count and MAC count."""
    return sum(layer.parameters for layer in layers), sum(layer.multiplies for layer in layers)


def count_parameters(config: ConfigDict) -> int:
    """Returns the parameter count of a config's network."""
    layers = compute_layer_costs(config.model, *get_input_shape_and_output_count(config))
    return sum_costs(layers)[0]


def find_matching_width(config: ConfigDict, parameter_count: int) -> float:
    """Returns the `model.width`, to three decimals, that comes nearest to `parameter_count`."""
    shape, classes = get_input_shape_and_output_count(config)

    @functools.cache
    def compute_excess(steps: int) -> int:
        scaled = {**config.model, "width": steps / _WIDTH_STEPS_PER_UNIT}
        return sum_costs(compute_layer_costs(scaled, shape, classes))[0] - parameter_count

    upper = bisect.bisect_left(range(_MAX_WIDTH * _WIDTH_STEPS_PER_UNIT), 0, 2, key=compute_excess)
    return min(upper - 1, upper, key=lambda n: abs(compute_excess(n))) / _WIDTH_STEPS_PER_UNIT


def count_macs(
    module: nn.Module, input_shape: Shape, output_shape: Shape, sizes: Mapping[str, int]
) -> int:
    """Returns the MACs of one layer for one image, given the size of each of its parameters."""
    kernel_size = sizes.get("kernel", 0)
    if not isinstance(module, _FormulaLayer):
        return kernel_size * math.prod(output_shape[:-1])

    def count_positions(level: int) -> int:
        return math.prod(math.ceil(side / 2**level) for side in input_shape[:-1])

    def count_subband_macs(prefix: str, levels: int) -> int:
        return sum(sizes[f"{prefix}_{n}"] * count_positions(n + 1) for n in range(levels))

    if isinstance(module, WTConv):
        return kernel_size * count_positions(0) + count_subband_macs("kernel", module.levels)
    transform_macs = _DUAL_TREE_MACS_PER_VALUE * math.prod(input_shape)
    if isinstance(module, Scatter):
        return round(transform_macs * _count_scattering_inputs(module.levels, module.max_order))
    if isinstance(module, Invariant):
        if module.mixing != "1x1":
            kernel_size = 9 * 7 * input_shape[-1] * output_shape[-1]
        return transform_macs + kernel_size * count_positions(1)
    # A complex product is four real ones, and a gain is stored as two numbers.
    gain_macs = 2 * count_subband_macs("gains", module.levels)
    lowpass_macs = kernel_size * count_positions(module.levels - 1)
    inverse_macs = _DUAL_TREE_MACS_PER_VALUE * math.prod(output_shape)
    return transform_macs + gain_macs + lowpass_macs + inverse_macs


def _count_scattering_inputs(levels: int, max_order: int) -> float:
    """Returns the number of values that enter any transform level, for each input value."""
    if not max_order:
        return 0
    return sum(
        (1 + 6 / 4 * _count_scattering_inputs(levels - 1 - level, max_order - 1)) / 4**level
        for level in range(levels)
    )


def _trace_method_calls(model: nn.Module, shape: Shape) -> tuple[list[_MethodCall], Any]:
    """Returns the calls of all modules on one image, and the shapes of the parameters."""
    calls: list[_MethodCall] = []

    def record_call(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name == "setup":
            return method(*args, **kwargs)
        module, input_shape = context.module, _get_example_shape((args, kwargs))
        calls.append(call := _MethodCall(module, module.path, context.method_name, input_shape))
        with jax.named_scope(f"#{len(calls) - 1}#"):
            outputs = method(*args, **kwargs)
        call.output_shape = _get_example_shape(outputs)
        return outputs

    with nn.intercept_methods(record_call):
        traced = jax.jit(
            lambda: model.init(jax.random.key(0), jnp.zeros((1, *shape), jnp.float32), train=False)
        ).trace()
    for equation in traced.jaxpr.eqns:
        stack = [
            calls[int(n)] for n in re.findall(r"#(\d+)#", str(equation.source_info.name_stack))
        ]
        if stack and not any(isinstance(call.module, Pool | _FormulaLayer) for call in stack):
            stack[-1].filter_macs += _count_filter_macs(equation)
    return calls, traced.out_info.get("params", {})


def _count_filter_macs(equation: JaxprEqn) -> int:
    """Returns one MAC for each filter tap of each output sample, in the transforms' primitive."""
    if not isinstance(plan := equation.params.get("plan"), Plan):
        programs = jaxprs_in_params(equation.params)
        return sum(_count_filter_macs(inner) for program in programs for inner in program.eqns)
    counts = []

    def apply_bank(bank: Bank, shapes: list[Shape], axis: int) -> list[Shape]:
        before, after = shapes[0][:axis], shapes[0][axis + 1 :]
        for output, input in np.ndindex(len(bank.output_sizes), len(shapes)):
            taps = bank.expand_rows(output, input, range(bank.output_sizes[output]))
            counts.append(taps.nnz * math.prod(before + after))
        return [(*before, size, *after) for size in bank.output_sizes]

    plan.apply_by_axis(apply_bank, [cast(Any, operand.aval).shape for operand in equation.invars])
    return sum(counts)


def _get_example_shape(tree: Any) -> Shape:
    """Returns the shape of the first array in `tree`, without its batch axis."""
    return next((leaf.shape[1:] for leaf in jax.tree.leaves(tree) if hasattr(leaf, "shape")), ())
