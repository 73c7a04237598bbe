"""Filter banks along one axis, borders included, as sparse matrices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wavejax.transforms.core.borders import Border, make_extension_matrix

Blocks = Sequence[Sequence[sparse.csr_array]]


@dataclasses.dataclass(frozen=True, eq=False)
class Bank:
    """A linear map from one or more signals to one or more others, which filters them.

    Away from the borders, shifting the inputs by `down` samples shifts the outputs by `up`. One
    such shift is a step. The map of a long signal is stored as that of a short one, so its cost
    does not grow with the length. Banks compare by identity: cache the functions that make them.

    Attributes:
      blocks: `blocks[o][i]` is the matrix from input `i` to output `o`, for the short signal.
      down: The input samples per step.
      up: The output samples per step.
      omitted_steps: The number of steps that the short signal lacks at its center.
    """

    blocks: Blocks
    down: int
    up: int = 1
    omitted_steps: int = 0

    @classmethod
    def from_matrices(
        cls,
        make_matrices: Callable[[int], Sequence[sparse.sparray]],
        size: int,
        stride: int,
        support: int,
    ) -> Bank:
        """Returns the bank that splits a signal of `size` samples into subbands.

        Args:
          make_matrices: Returns each subband's matrix for a signal of any length.
          size: The length of the signal.
          stride: The downsampling factor.
          support: An upper bound on the length of the filters and of the borders.
        """
        omitted_steps = max(0, size // stride - 8 * (support // stride + 2))
        matrices = make_matrices(size - omitted_steps * stride)
        return cls([[sparse.csr_array(matrix)] for matrix in matrices], stride, 1, omitted_steps)

    @functools.cached_property
    def input_sizes(self) -> list[int]:
        """The length of each input."""
        return [block.shape[1] + self.omitted_steps * self.down for block in self.blocks[0]]

    @functools.cached_property
    def output_sizes(self) -> list[int]:
        """The length of each output."""
        return [row[0].shape[0] + self.omitted_steps * self.up for row in self.blocks]

    @property
    def step_count(self) -> int:
        """The number of steps that covers the longest output."""
        return -(-max(self.output_sizes) // self.up)

    @functools.cached_property
    def T(self) -> Bank:
        """The transpose, which has the same taps and exchanges `down` and `up`."""
        columns = zip(*self.blocks, strict=True)
        blocks = [[block.T.tocsr() for block in column] for column in columns]
        transpose = Bank(blocks, self.up, self.down, self.omitted_steps)
        vars(transpose)["T"] = self
        return transpose

    @functools.cached_property
    def interior(self) -> range:
        """The steps around the center whose rows are shifted copies of each other."""
        count = min(row[0].shape[0] for row in self.blocks) // self.up
        if not count:
            return range(0)
        breaks = [np.array([0, count])]
        for block in (block for row in self.blocks for block in row):
            margin = sparse.csr_array(((count - 1) * self.up, self.down))
            previous = sparse.hstack([margin, block[: (count - 1) * self.up]])
            current = sparse.hstack([block[self.up : count * self.up], margin])
            breaks.append((previous != current).tocoo().row // self.up + 1)
        steps = np.concatenate(breaks)
        start, stop = int(steps[steps <= count // 2].max()), int(steps[steps > count // 2].min())
        return range(start, stop + self.omitted_steps)

    def expand_rows(self, output: int, input: int, rows: range) -> sparse.csr_array:
        """Returns `rows` of one block for the full signal, clipped, with no stored zeros."""
        block = self.blocks[output][input]
        indices = np.arange(rows.start, min(rows.stop, self.output_sizes[output]))
        center_step = block.shape[0] // self.up // 2
        skipped_steps = np.clip(indices // self.up - center_step, 0, self.omitted_steps)
        short_rows = indices - skipped_steps * self.up
        entries = block[short_rows]
        entries.eliminate_zeros()
        counts = np.diff(entries.indptr)
        shifts = np.repeat(skipped_steps, counts)
        # A periodic border reads the opposite end of the signal.
        distances = entries.indices - np.repeat(short_rows * self.down // self.up, counts)
        wraps = 2 * np.abs(distances) > block.shape[1]
        columns = entries.indices + self.down * np.where(wraps, self.omitted_steps - shifts, shifts)
        shape = (len(indices), self.input_sizes[input])
        return sparse.csr_array((entries.data, columns, entries.indptr), shape)

    def interleave_outputs(self, count: int) -> Bank:
        """Returns the bank that interleaves each group of `count` consecutive outputs."""
        blocks = []
        for first in range(0, len(self.blocks), count):
            stacked = map(sparse.vstack, zip(*self.blocks[first : first + count], strict=True))
            order = np.arange(count * self.blocks[first][0].shape[0]).reshape(count, -1).T.ravel()
            blocks.append([sparse.csr_array(matrix)[order] for matrix in stacked])
        return Bank(blocks, self.down, self.up * count, self.omitted_steps)

    @functools.lru_cache(maxsize=1024)  # noqa: B019  The cache is bounded.
    def select_blocks(self, outputs: tuple[int, ...], inputs: tuple[int, ...] = (0,)) -> Bank:
        """Returns the bank that has only the given outputs and inputs."""
        blocks = [[self.blocks[output][input] for input in inputs] for output in outputs]
        return dataclasses.replace(self, blocks=blocks)


class Filter(NamedTuple):
    """Output `n` of the filter is `sum(taps[k] * x[start + stride * n + dilation * k])`."""

    taps: tuple[float, ...]
    start: int


@functools.lru_cache(maxsize=1024)
def make_correlation_bank(
    filters: tuple[Filter, ...],
    size: int,
    count: int,
    border: Border,
    *,
    stride: int = 1,
    dilation: int = 1,
    padding: tuple[int, int] = (0, 0),
) -> Bank:
    """Returns the bank with one output for each filter.

    Args:
      filters: The taps and offset of each output.
      size: The length of the signal.
      count: The length of each output, within a few filter lengths of `size / stride`.
      border: The extension of the signal past its ends.
      stride: The downsampling factor.
      dilation: The distance between two taps.
      padding: How often the first and the last sample are repeated before the extension.

    Example:
      >>> bank = make_correlation_bank((Filter((1, 2, 1), -1),), 4, 2, "reflect", stride=2)
      >>> bank.blocks[0][0].toarray().tolist()
      [[2.0, 2.0, 0.0, 0.0], [0.0, 1.0, 2.0, 1.0]]
    """

    def make_matrices(short_size: int) -> list[sparse.csr_array]:
        row_count = count - (size - short_size) // stride
        return _make_matrices(filters, short_size, row_count, border, stride, dilation, padding)

    support = max(dilation * len(taps) + abs(start) for taps, start in filters)
    support += abs(count * stride - size) + sum(padding)
    return Bank.from_matrices(make_matrices, size, stride, support)


@functools.lru_cache(maxsize=1024)
def _make_matrices(
    filters: tuple[Filter, ...],
    size: int,
    count: int,
    border: Border,
    stride: int,
    dilation: int,
    padding: tuple[int, int],
) -> list[sparse.csr_array]:
    """Long signals of different lengths share these matrices."""
    positions = np.arange(-padding[0], size + padding[1])
    matrices = [
        make_correlation_matrix(kernel, len(positions), count, border, stride, dilation)
        for kernel in filters
    ]
    if not any(padding):
        return matrices
    repeat_edges = make_extension_matrix(positions, size, "constant")
    return [matrix @ repeat_edges for matrix in matrices]


def make_correlation_matrix(
    kernel: Filter, size: int, count: int, border: Border, stride: int, dilation: int = 1
) -> sparse.csr_array:
    """Returns one filter as a `(count, size)` matrix. See `make_correlation_bank`."""
    tap_count = len(kernel.taps)
    positions = stride * np.arange(count)[:, None] + dilation * np.arange(tap_count)
    span = int(positions.max(initial=0)) + 1
    entries = (np.tile(kernel.taps, count), positions.ravel(), tap_count * np.arange(count + 1))
    valid = sparse.csr_array(entries, (count, span), float)
    return valid @ make_extension_matrix(kernel.start + np.arange(span), size, border)
