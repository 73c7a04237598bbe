"""The Mosaic GPU implementation, which filters two adjacent axes in one kernel.

The operands are read as `(batch, height, width, channels)`. A thread owns one step along the width
in one channel, and a strip of steps along the height. It filters each input row of its strip along
the width, and adds the result into the strip's outputs, which stay in registers. So no
intermediate subband reaches device memory, and adjacent threads load adjacent values.

Borders need no separate pass. Along the width, each thread loads its taps from a `TapTable`. Along
the height, the first and the last strip are branches with their own constants.
"""

import dataclasses
import functools
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.experimental.mosaic import gpu as mgpu
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import arith, memref, vector
from jax.interpreters import mlir
from jaxlib.mlir.dialects import gpu

from wavejax.transforms.core.bank import Bank
from wavejax.transforms.core.fusion import is_large
from wavejax.transforms.core.plan import Index, Plan, TapTable, make_tap_table

_BLOCK_SIZE = 128
_MAX_ACCUMULATORS = 32
"""The outputs that one thread holds in registers."""
_MAX_STRIP_ROWS = 16
_MAX_LANES = 1
"""The adjacent channels that one thread loads as a vector."""
_MAX_SLOTS = 32
"""A thread holds an address and the weights for each slot of the tap table in registers."""
_MAX_UNROLLED_STEPS = 96
"""Bounds the kernel's length, and so its compilation time."""


class _Strips(NamedTuple):
    """`strip_count` consecutive strips with the same taps, of which the first covers `steps`."""

    steps: range
    strip_count: int


class _Weight(NamedTuple):
    """A thread's weight for one slot. `is_nonzero` is `None` if that holds in every thread."""

    output: int
    phase: int
    slot: int
    value: ir.Value
    is_nonzero: ir.Value | None


@dataclasses.dataclass(frozen=True)
class _Layout:
    """A plan's work, divided among threads. Its indices are (vertical, horizontal) pairs."""

    vertical: Bank
    horizontal: Bank
    inputs: list[Index]
    outputs: list[Index]
    batch_size: int
    channel_count: int

    @classmethod
    def from_plan(cls, plan: Plan, shape: Sequence[int]) -> _Layout:
        order, axis = slice(None, None, plan.axes[1] - plan.axes[0]), min(plan.axes)
        vertical, horizontal = plan.banks[order]
        inputs, outputs = ([index[order] for index in side] for side in (plan.inputs, plan.outputs))
        sizes = math.prod(shape[:axis]), math.prod(shape[axis + 2 :])
        return cls(vertical, horizontal, inputs, outputs, *sizes)

    @property
    def lane_count(self) -> int:
        return math.gcd(_MAX_LANES, self.channel_count)

    @functools.cached_property
    def tables(self) -> dict[int, TapTable]:
        """The tap table of each horizontal input."""
        steps = range(self.horizontal.step_count)
        return {input: make_tap_table(self.horizontal, input, steps) for _, input in self.inputs}

    @functools.cached_property
    def strips(self) -> list[_Strips]:
        """The strips of the leading border, of the interior, and of the trailing border."""
        step_count, interior = self.vertical.step_count, self.vertical.interior
        max_rows = _MAX_ACCUMULATORS // (len(self.outputs) * self.horizontal.up)
        length = max(1, min(_MAX_STRIP_ROWS, max_rows) // self.vertical.up)
        count = len(interior) // length
        # The two borders share the steps that fill no interior strip.
        start = max((step_count - count * length) // 2, interior.start)
        start = min(start, interior.stop - count * length)

        def split_border(steps: range) -> list[_Strips]:
            size = 3 * length // 2
            return [_Strips(steps[first : first + size], 1) for first in range(0, len(steps), size)]

        return [
            *split_border(range(start)),
            *([_Strips(range(start, start + length), count)] if count else []),
            *split_border(range(start + count * length, step_count)),
        ]

    @property
    def thread_shape(self) -> tuple[int, int, int, int]:
        """The thread count along the batch, the strips, the horizontal steps and the channels."""
        strip_count = sum(strips.strip_count for strips in self.strips)
        vector_count = self.channel_count // self.lane_count
        return self.batch_size, strip_count, self.horizontal.step_count, vector_count


def is_supported(context: mlir.LoweringRuleContext, plan: Plan) -> bool:
    """Returns whether the kernel can run in this program, and has an advantage over XLA."""
    types: list[Any] = [*context.avals_in, *context.avals_out]
    module, axes = context.module_context, context.module_context.axis_context
    # XLA cannot partition a custom kernel, and an export must also run on older GPUs.
    is_local = (
        axes.manual_axes == set(axes.mesh.axis_names)
        if isinstance(axes, mlir.SPMDAxisContext)
        else axes.num_devices == 1
    )
    if not is_local or module.lowering_parameters.for_export or not _is_enabled(module):
        return False
    sides: list[Any] = [context.avals_in, context.avals_out]
    # The smaller side is the signal, so an operation and its transpose make the same choice.
    if not is_large(min(sum(aval.size for aval in side) for side in sides)):
        return False
    return all(
        aval.dtype.name in ("float32", "bfloat16", "float16") and 0 < aval.size < 2**31
        for aval in types
    ) and is_profitable(plan, types[0].shape)


def _is_enabled(module: mlir.ModuleContext) -> bool:
    """Returns whether the target is a Hopper GPU, unless `WAVEJAX_MOSAIC=0` selects XLA."""
    devices = module.backend.devices() if module.backend else []
    is_hopper = any(getattr(device, "compute_capability", "") == "9.0" for device in devices[:1])
    return is_hopper and os.environ.get("WAVEJAX_MOSAIC") != "0"


def is_profitable(plan: Plan, shape: Sequence[int]) -> bool:
    """Returns whether `plan` has short, overlapping filters along two adjacent axes.

    XLA fuses filters that do not overlap, such as Haar's, with the operations around them.
    """
    if len(plan.axes) != 2 or abs(plan.axes[0] - plan.axes[1]) != 1:
        return False
    layout = _Layout.from_plan(plan, shape)
    if sum(len(strips.steps) for strips in layout.strips) > _MAX_UNROLLED_STEPS:
        return False
    steps = range(layout.vertical.step_count)
    vertical_tables = [make_tap_table(layout.vertical, input, steps) for input, _ in layout.inputs]
    vertical_slots, horizontal_slots = (
        max(len(table.samples) for table in tables)
        for tables in (vertical_tables, layout.tables.values())
    )
    return (
        layout.vertical.down < vertical_slots <= _MAX_SLOTS
        and layout.horizontal.down < horizontal_slots <= _MAX_SLOTS
    )


def apply_plan(*inputs: Array, plan: Plan) -> list[Array]:
    """Returns the results of `plan`. It must be called in an MLIR context, as a lowering is."""
    layout, shapes = (
        _Layout.from_plan(plan, inputs[0].shape),
        plan.get_output_shapes(inputs[0].shape),
    )
    tables = layout.tables.values()
    operands = [
        *(x.ravel() for x in inputs),
        *((table.samples * layout.channel_count).astype(np.int32).ravel() for table in tables),
        *(table.weights.astype(np.float32).ravel() for table in tables),
    ]
    output_types = map(
        jax.ShapeDtypeStruct, ([math.prod(s)] for s in shapes), plan.dtypes, strict=True
    )
    kernel = mgpu.as_gpu_kernel(
        lambda _, *buffers: _emit_kernel(layout, buffers[:-1]),
        grid=(-(-math.prod(layout.thread_shape) // _BLOCK_SIZE), 1, 1),
        block=(_BLOCK_SIZE, 1, 1),
        in_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands],
        out_shape=list(output_types),
        smem_scratch_shape=(),
        kernel_name="wavejax_filter",
    )
    return [y.reshape(shape) for y, shape in zip(kernel(*operands), shapes, strict=True)]


def _emit_kernel(layout: _Layout, buffers: Sequence[ir.Value]) -> None:
    int32 = ir.IntegerType.get_signless(32)
    block = arith.index_cast(int32, gpu.block_id(gpu.Dimension.x))
    thread_index = arith.addi(arith.muli(block, mgpu.c(_BLOCK_SIZE, int32)), mgpu.thread_idx())
    with mgpu.when(_emit_less_than(thread_index, math.prod(layout.thread_shape))):
        coordinates = []
        for size in reversed(layout.thread_shape):
            coordinate = arith.remui(thread_index, mgpu.c(size, int32))
            coordinates.append(arith.index_castui(ir.IndexType.get(), coordinate))
            thread_index = arith.divui(thread_index, mgpu.c(size, int32))
        image, strip, column, channel = reversed(coordinates)
        thread, first_strip = _Thread(layout, buffers, image, column, channel), 0
        for steps, count in layout.strips:
            repetition = _emit_offset(strip, -first_strip)
            with mgpu.when(_emit_less_than(repetition, count)):
                thread.emit_strip(steps, _emit_linear((repetition, len(steps))))
            first_strip += count


class _Thread:
    """Emits the instructions of one thread. Its constructor emits the loads of its taps."""

    def __init__(
        self,
        layout: _Layout,
        buffers: Sequence[ir.Value],
        image: ir.Value,
        column: ir.Value,
        channel: ir.Value,
    ) -> None:
        self.layout, self.image, self.column, self.channel = layout, image, column, channel
        self.vector_type = ir.VectorType.get([layout.lane_count], ir.F32Type.get())
        self.zero = mgpu.c(0.0, self.vector_type)
        remaining = iter(buffers)
        self.inputs = {index: next(remaining) for index in layout.inputs}
        self.offsets = {i: self._load_offsets(next(remaining), t) for i, t in layout.tables.items()}
        self.weights = {i: self._load_weights(next(remaining), t) for i, t in layout.tables.items()}
        self.outputs = dict(zip(layout.outputs, remaining, strict=True))

    def _load_table_entry(self, buffer: ir.Value, row: int) -> ir.Value:
        index = _emit_offset(self.column, row * self.layout.horizontal.step_count)
        return memref.load(buffer, [index])

    def _load_offsets(self, buffer: ir.Value, table: TapTable) -> list[ir.Value]:
        entries = (self._load_table_entry(buffer, slot) for slot in range(len(table.samples)))
        return [arith.index_castui(ir.IndexType.get(), entry) for entry in entries]

    def _load_weights(self, buffer: ir.Value, table: TapTable) -> list[_Weight]:
        weights = []
        for row, (output, phase, slot) in enumerate(np.ndindex(table.weights.shape[:3])):
            values = table.weights[output, phase, slot]
            if values.any():
                value, is_nonzero = self._load_table_entry(buffer, row), None
                if not values.all():
                    is_nonzero = arith.cmpf(arith.CmpFPredicate.ONE, value, mgpu.c(0.0, value.type))
                value = vector.broadcast(self.vector_type, value)
                weights.append(_Weight(output, phase, slot, value, is_nonzero))
        return weights

    def emit_strip(self, steps: range, step_shift: ir.Value) -> None:
        """Computes and stores the vertical `steps`, shifted by `step_shift` steps."""
        vertical = self.layout.vertical
        rows = range(steps.start * vertical.up, steps.stop * vertical.up)
        readers = defaultdict(list)
        for input in sorted({input for input, _ in self.inputs}):
            for output in sorted({output for output, _ in self.outputs}):
                block = vertical.expand_rows(output, input, rows).tocoo()
                for row, sample, tap in zip(block.row, block.col, block.data.tolist(), strict=True):
                    readers[int(sample), input].append((output, rows[row], tap))
        totals: dict[tuple[Index, int, int], ir.Value] = {}
        for (sample, input), taps in sorted(readers.items()):
            filtered = self._filter_row(input, sample, step_shift)
            for (horizontal_output, phase), value in filtered.items():
                for output, row, tap in taps:
                    key = (output, horizontal_output), phase, row
                    weight = mgpu.c(tap, self.vector_type)
                    totals[key] = _emit_multiply_add(weight, value, totals.get(key))
        # A store would stop the compiler from moving later loads before it, so all come last.
        for index in self.outputs:
            self._store_output(index, rows, step_shift, totals)

    def _filter_row(
        self, vertical_input: int, row: int, step_shift: ir.Value
    ) -> dict[tuple[int, int], ir.Value]:
        """Returns one input row filtered along the width, by horizontal output and phase."""
        vertical, horizontal = self.layout.vertical, self.layout.horizontal
        totals: dict[tuple[int, int], ir.Value] = {}
        for (other_input, input), buffer in self.inputs.items():
            if other_input != vertical_input:
                continue
            pitch = horizontal.input_sizes[input] * self.layout.channel_count
            origin = _emit_linear(
                (self.image, vertical.input_sizes[vertical_input] * pitch),
                (step_shift, vertical.down * pitch),
                (self.channel, self.layout.lane_count),
            )
            samples = [
                self._load_vector(buffer, _emit_offset(arith.addi(origin, offset), row * pitch))
                for offset in self.offsets[input]
            ]
            for output, phase, slot, weight, is_nonzero in self.weights[input]:
                previous = totals.get((output, phase))
                total = _emit_multiply_add(weight, samples[slot], previous)
                if is_nonzero is not None:  # A zero weight must not propagate a NaN.
                    total = arith.select(is_nonzero, total, totals.get((output, phase), self.zero))
                totals[output, phase] = total
        return totals

    def _store_output(
        self, index: Index, rows: range, step_shift: ir.Value, totals: dict[Any, ir.Value]
    ) -> None:
        vertical, horizontal = self.layout.vertical, self.layout.horizontal
        height, width = vertical.output_sizes[index[0]], horizontal.output_sizes[index[1]]
        channel_count = self.layout.channel_count
        origin = _emit_linear(
            (self.image, height * width * channel_count),
            (step_shift, vertical.up * width * channel_count),
            (self.column, horizontal.up * channel_count),
            (self.channel, self.layout.lane_count),
        )
        for phase in range(horizontal.up):
            with mgpu.when(_emit_less_than(self.column, len(range(phase, width, horizontal.up)))):
                for row in range(rows.start, min(rows.stop, height)):
                    offset = _emit_offset(origin, (row * width + phase) * channel_count)
                    value = totals.get((index, phase, row), self.zero)
                    self._store_vector(value, self.outputs[index], offset)

    def _get_storage_type(self, buffer: ir.Value) -> tuple[ir.Type, int]:
        """Returns the type of a vector in `buffer`, and its alignment in bytes."""
        lane_count, element_type = self.layout.lane_count, ir.MemRefType(buffer.type).element_type
        return ir.VectorType.get([lane_count], element_type), lane_count * mgpu.bytewidth(
            element_type
        )

    def _load_vector(self, buffer: ir.Value, offset: ir.Value) -> ir.Value:
        storage_type, alignment = self._get_storage_type(buffer)
        value = vector.load(storage_type, buffer, [offset], alignment=alignment)
        return value if storage_type == self.vector_type else arith.extf(self.vector_type, value)

    def _store_vector(self, value: ir.Value, buffer: ir.Value, offset: ir.Value) -> None:
        storage_type, alignment = self._get_storage_type(buffer)
        value = value if storage_type == self.vector_type else arith.truncf(storage_type, value)
        vector.store(value, buffer, [offset], alignment=alignment)


def _emit_offset(index: ir.Value, offset: int) -> ir.Value:
    return arith.addi(index, mgpu.c(offset, index.type))


def _emit_linear(*terms: tuple[ir.Value, int]) -> ir.Value:
    """Emits the sum of (index, factor) products."""
    products = (arith.muli(index, mgpu.c(factor, index.type)) for index, factor in terms)
    return functools.reduce(arith.addi, products)


def _emit_less_than(index: ir.Value, limit: int) -> ir.Value:
    """Emits `0 <= index < limit`, as one unsigned comparison."""
    return arith.cmpi(arith.CmpIPredicate.ult, index, mgpu.c(limit, index.type))


def _emit_multiply_add(weight: ir.Value, value: ir.Value, total: ir.Value | None) -> ir.Value:
    contract = arith.FastMathFlags.contract
    product = arith.mulf(weight, value, fastmath=contract)
    return product if total is None else arith.addf(total, product, fastmath=contract)
