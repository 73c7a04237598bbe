"""The static description of a separable filter operation, which every implementation reads."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wavejax.transforms.core.bank import Bank

Index = tuple[int, ...]
"""Identifies an array by one input number, or one output number, for each bank of a plan."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """One bank along each of several axes.

    Attributes:
      banks: The banks, in the order in which they are applied.
      axes: The non-negative axis of each bank. An axis may be repeated.
      inputs: The index of each operand. Inputs that are not listed are zeros.
      outputs: The index of each result. Outputs that are not listed are not computed.
      dtypes: The dtype of each result.
    """

    banks: tuple[Bank, ...]
    axes: tuple[int, ...]
    inputs: tuple[Index, ...]
    outputs: tuple[Index, ...]
    dtypes: tuple[np.dtype, ...]

    def get_output_shapes(self, input_shape: Sequence[int]) -> list[tuple[int, ...]]:
        """Returns the shape of each result, given the shape of any operand."""
        shapes = []
        for index in self.outputs:
            shape = list(input_shape)
            for bank, axis, output in zip(self.banks, self.axes, index, strict=True):
                shape[axis] = bank.output_sizes[output]
            shapes.append(tuple(shape))
        return shapes

    def select_inputs(self, mask: Sequence[bool]) -> Plan:
        """Returns the plan in which the operands with a false `mask` are zeros."""
        return dataclasses.replace(self, inputs=_compress(self.inputs, mask))

    def select_outputs(self, mask: Sequence[bool]) -> Plan:
        """Returns the plan without the results with a false `mask`."""
        outputs, dtypes = _compress(self.outputs, mask), _compress(self.dtypes, mask)
        return dataclasses.replace(self, outputs=outputs, dtypes=dtypes)

    def transpose(self, input_dtypes: Sequence[np.dtype]) -> Plan:
        """Returns the plan that maps cotangents of the results to cotangents of the operands."""
        return Plan(
            tuple(bank.T for bank in reversed(self.banks)),
            self.axes[::-1],
            tuple(index[::-1] for index in self.outputs),
            tuple(index[::-1] for index in self.inputs),
            tuple(input_dtypes),
        )

    def apply_by_axis[T](
        self, apply_bank: Callable[[Bank, list[T], int], Sequence[T]], inputs: Sequence[T]
    ) -> list[T]:
        """Evaluates the plan one axis at a time, by calls of `apply_bank(bank, inputs, axis)`."""
        arrays = dict(zip(self.inputs, inputs, strict=True))
        for position, (bank, axis) in enumerate(zip(self.banks, self.axes, strict=True)):
            groups: dict[tuple[Index, Index], dict[int, T]] = defaultdict(dict)
            for index, x in arrays.items():
                groups[index[:position], index[position + 1 :]][index[position]] = x
            arrays = {}
            for (prefix, suffix), group in groups.items():
                outputs = sorted({i[position] for i in self.outputs if i[:position] == prefix})
                selected_bank = bank.select_blocks(tuple(outputs), tuple(group))
                results = apply_bank(selected_bank, list(group.values()), axis)
                for output, result in zip(outputs, results, strict=True):
                    arrays[(*prefix, output, *suffix)] = result
        return [arrays[index] for index in self.outputs]


def _compress[T](values: Sequence[T], mask: Sequence[bool]) -> tuple[T, ...]:
    return tuple(value for value, is_selected in zip(values, mask, strict=True) if is_selected)


class TapTable(NamedTuple):
    """The rows of a bank for one input, padded to one length (the ELLPACK format).

    Sample `up * n + phase` of an output is the sum over the slots `k` of
    `weights[output, phase, k, n] * x[samples[k, n]]`.

    Attributes:
      samples: Shape `(slots, steps)`. A step with fewer samples than slots repeats its last one.
      weights: Shape `(outputs, up, slots, steps)`, with zeros for samples that a row does not read.
    """

    samples: np.ndarray
    weights: np.ndarray


@functools.lru_cache(maxsize=256)
def make_tap_table(bank: Bank, input: int, steps: range) -> TapTable:
    """Returns the taps that `steps` of all outputs apply to one input."""
    rows, size = range(steps.start * bank.up, steps.stop * bank.up), bank.input_sizes[input]
    blocks = [bank.expand_rows(output, input, rows).tocoo() for output in range(len(bank.blocks))]
    keys = [block.row.astype(np.int64) // bank.up * size + block.col for block in blocks]
    sorted_keys = np.unique(np.concatenate(keys))
    bounds = np.searchsorted(sorted_keys, size * np.arange(len(steps) + 1))
    slot_count = np.diff(bounds).max(initial=0)
    entries = np.minimum(bounds[:-1] + np.arange(slot_count)[:, None], bounds[1:] - 1)
    weights = np.zeros((len(blocks), bank.up, slot_count, len(steps)))
    for output, (block, block_keys) in enumerate(zip(blocks, keys, strict=True)):
        step, phase = np.divmod(block.row, bank.up)
        weights[output, phase, np.searchsorted(sorted_keys, block_keys) - bounds[step], step] = (
            block.data
        )
    return TapTable(sorted_keys[entries] % max(size, 1), weights)
