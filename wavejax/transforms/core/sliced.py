"""The XLA implementation with one pass for each axis: shifted slices, and matrices at the borders.

Each subband is one fused loop. No extended copy of the signal is made, and no value depends on a
sample outside its filter, so a NaN stays local.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from wavejax.transforms.core import fusion, indexing
from wavejax.transforms.core.bank import Bank
from wavejax.transforms.core.plan import Plan
from wavejax.transforms.dtypes import get_accumulation_dtype, get_common_dtype

_MAX_UNROLLED_SAMPLES = 24
"""A dense border that reads more samples than this is a matrix product."""
_THIN_BORDER_RATIO = 16
"""Borders are thin if the outputs have at least this many times their rows."""


class _Rows(NamedTuple):
    """Rows of one block. `weights` has a column for each of the `samples` that they read."""

    samples: np.ndarray
    weights: sparse.csr_array


class _Segment(NamedTuple):
    """The `rows` for each input, repeated for `step_count` steps. A border has no `step_count`."""

    rows: list[_Rows]
    step_count: int | None


def apply_plan(*inputs: Array, plan: Plan, is_cpu: bool = False) -> list[Array]:
    """Returns the results of `plan`. `is_cpu` selects the forms that a CPU vectorises."""
    dtype = get_accumulation_dtype(get_common_dtype(inputs))
    apply_bank = functools.partial(_apply_bank, is_cpu=is_cpu)
    outputs = plan.apply_by_axis(apply_bank, [lax.convert_element_type(x, dtype) for x in inputs])
    return list(map(lax.convert_element_type, outputs, plan.dtypes, strict=True))


def _apply_bank(bank: Bank, inputs: Sequence[Array], axis: int, is_cpu: bool) -> list[Array]:
    segments_by_output, outputs = _split_segments(bank), []
    if is_cpu and not all(map(_is_cheap, segments_by_output)):
        inputs = fusion.apply_optimization_barrier(inputs)  # Else each tap recomputes them.
    borders = iter(_compute_borders(segments_by_output, inputs, bank, axis, is_cpu))
    for segments in segments_by_output:
        parts = [
            next(borders)
            if segment.step_count is None
            else _compute_interior(segment, inputs, bank, axis, is_cpu)
            for segment in segments
        ]
        output = lax.concatenate(parts, axis)
        is_fusible = _is_cheap(segments) or (not is_cpu and _is_shift(segments))
        outputs.append(output if is_fusible else fusion.apply_optimization_barrier(output))
    return outputs


def _is_cheap(segments: Sequence[_Segment]) -> bool:
    """Returns whether XLA may recompute a subband inside its consumers, as suits Haar's."""
    return all(
        step_count is not None and sum(len(part.samples) for part in rows) <= 2
        for rows, step_count in segments
    )


def _is_shift(segments: Sequence[_Segment]) -> bool:
    """Returns whether the interior reads one sample of each input, as an extension does."""
    return any(
        step_count is not None and all(len(part.samples) <= 1 for part in rows)
        for rows, step_count in segments
    )


@functools.lru_cache(maxsize=1024)
def _split_segments(bank: Bank) -> list[list[_Segment]]:
    """Returns the leading border, the interior and the trailing border of each output."""
    inputs = tuple(range(len(bank.input_sizes)))

    def read_rows(output: int, start: int, stop: int) -> list[_Rows]:
        blocks = [bank.expand_rows(output, input, range(start, stop)) for input in inputs]
        samples = [np.unique(block.nonzero()[1]) for block in blocks]
        return [_Rows(s, block[:, s]) for s, block in zip(samples, blocks, strict=True)]

    segments_by_output = []
    for output, size in enumerate(bank.output_sizes):
        interior = bank.select_blocks((output,), inputs).interior
        if 4 * len(interior) <= size // bank.up:
            interior = range(0)
        start, stop = interior.start * bank.up, interior.stop * bank.up
        segments = [_Segment(read_rows(output, 0, start), None)] if start else []
        if interior:
            segments.append(_Segment(read_rows(output, start, start + bank.up), len(interior)))
        if stop < size or not segments:
            segments.append(_Segment(read_rows(output, stop, size), None))
        segments_by_output.append(segments)
    return segments_by_output


def _compute_interior(
    segment: _Segment, inputs: Sequence[Array], bank: Bank, axis: int, is_cpu: bool
) -> Array:
    step_count = segment.step_count or 0
    weights = np.hstack([rows.weights.toarray() for rows in segment.rows])
    slices = [
        part
        for x, rows in zip(inputs, segment.rows, strict=True)
        for part in _slice_taps(x, rows.samples.tolist(), step_count, bank.down, axis, is_cpu)
    ]
    shape = indexing.replace_axis_size(inputs[0].shape, axis, step_count * bank.up)
    if not slices:
        return _make_zeros(inputs[0], shape[axis], axis)
    if bank.up == 1:
        return _sum_weighted(weights[0], slices)

    # The output phases lie on an axis of their own, so that interleaving them is a reshape. For a
    # GPU, XLA would store the operands of this broadcast, but fuses a stack that only copies them.
    is_permutation = np.count_nonzero(weights) == len(slices) == bank.up
    if _is_cheap([segment]) and (is_cpu or not is_permutation):
        expanded = (lax.expand_dims(part, [axis + 1]) for part in slices)
        terms = (
            _scale_rows(x, w, w != 0, axis + 1) for x, w in zip(expanded, weights.T, strict=True)
        )
        return _sum_terms(terms).reshape(shape)
    phases = [_sum_weighted(row, slices) for row in weights]
    if is_cpu and fusion.is_narrow(shape[axis + 1 :]):
        # A CPU vectorises the loop over one phase, but not a loop that alternates between them.
        phases = fusion.apply_optimization_barrier(phases)
        return fusion.stack_by_selection(phases, axis + 1).reshape(shape)
    return jnp.stack(phases, axis + 1).reshape(shape)


def _slice_taps(
    x: Array, starts: Sequence[int], count: int, stride: int, axis: int, is_cpu: bool
) -> list[Array]:
    """Returns `count` samples, `stride` apart, for each of `starts`."""
    if not (is_cpu and 2 < stride < len(starts) and fusion.is_narrow(x.shape[axis + 1 :])):
        return [lax.slice_in_dim(x, s, s + (count - 1) * stride + 1, stride, axis) for s in starts]
    # A CPU does not vectorise these strided loads, so they are made once and not for each tap.
    phases = fusion.apply_optimization_barrier(
        {p: lax.slice_in_dim(x, p, None, stride, axis) for p in {s % stride for s in starts}}
    )
    positions = (divmod(start, stride) for start in starts)
    return [lax.slice_in_dim(phases[p], step, step + count, axis=axis) for step, p in positions]


def _sum_weighted(weights: np.ndarray, slices: Sequence[Array]) -> Array:
    """Taps of equal magnitude share one product, so equal samples cancel exactly."""
    groups: dict[float, tuple[float, Array]] = {}
    for weight, part in zip(weights.tolist(), slices, strict=True):
        if abs(weight) in groups:
            first, total = groups[abs(weight)]
            groups[abs(weight)] = first, (lax.add if weight == first else lax.sub)(total, part)
        elif weight:
            groups[abs(weight)] = weight, part
    if not groups:
        return jnp.zeros_like(slices[0])
    return _sum_terms(x if w == 1 else lax.mul(x, x.dtype.type(w)) for w, x in groups.values())


def _compute_borders(
    segments_by_output: Sequence[Sequence[_Segment]],
    inputs: Sequence[Array],
    bank: Bank,
    axis: int,
    is_cpu: bool,
) -> list[Array]:
    """Returns every border of every output. On a CPU, they take most of the compilation time."""
    borders = [s for segments in segments_by_output for s in segments if s.step_count is None]
    row_counts = [border.rows[0].weights.shape[0] for border in borders]
    has_interiors = all(len(segments) > 1 for segments in segments_by_output)
    is_thin = _THIN_BORDER_RATIO * sum(row_counts) <= sum(bank.output_sizes) and all(
        0 < len(rows.samples) <= _MAX_UNROLLED_SAMPLES for border in borders for rows in border.rows
    )
    if not (is_cpu and has_interiors and is_thin):
        return [_compute_border(border, inputs, axis) for border in borders]
    # One loop computes all thin borders, at the cost of copying them into the outputs.
    terms: list[Array] = []
    for input, x in enumerate(inputs):
        samples, weights = zip(*(border.rows[input] for border in borders), strict=True)
        stacked_weights = sparse.block_diag(weights, "csr")
        terms += _gather_terms(x, np.concatenate(samples), stacked_weights, axis)
    return list(lax.split(fusion.apply_optimization_barrier(_sum_terms(terms)), row_counts, axis))


def _compute_border(segment: _Segment, inputs: Sequence[Array], axis: int) -> Array:
    terms = []
    for x, (samples, weights) in zip(inputs, segment.rows, strict=True):
        if len(samples) <= _MAX_UNROLLED_SAMPLES:
            for sample, column in zip(samples.tolist(), weights.toarray().T, strict=True):
                part = lax.slice_in_dim(x, sample, sample + 1, axis=axis)
                terms.append(_scale_rows(part, column, column != 0, axis))
        elif 4 * np.diff(weights.indptr).max() <= len(samples):
            terms.extend(_gather_terms(x, samples, weights, axis))
        else:
            signal = indexing.take_slices(x, samples, axis)
            terms.append(_multiply_matrix(signal, weights.toarray(), axis))
    row_count = segment.rows[0].weights.shape[0]
    return _sum_terms(terms) if terms else _make_zeros(inputs[0], row_count, axis)


def _multiply_matrix(x: Array, weights: np.ndarray, axis: int) -> Array:
    # GPUs and TPUs would round the operands to ten bits or fewer by default.
    product = jnp.tensordot(x, weights.astype(x.dtype), (axis, 1), precision=lax.Precision.HIGHEST)
    return jnp.moveaxis(product, -1, axis)


def _gather_terms(
    x: Array, samples: np.ndarray, weights: sparse.csr_array, axis: int
) -> Iterable[Array]:
    """Term `k` holds the `k`th entry of every row."""
    has_entries = np.diff(weights.indptr) > 0
    for columns, values in zip(*indexing.pad_rows(weights), strict=True):
        part = indexing.gather_axis(x, samples[columns], axis)
        yield _scale_rows(part, values, has_entries, axis)


def _scale_rows(x: Array, weights: np.ndarray, mask: np.ndarray, axis: int) -> Array:
    """Multiplies `x` by `weights` along `axis`. A false `mask` gives zero, even for a NaN."""
    shape = indexing.replace_axis_size((1,) * x.ndim, axis, len(weights))
    product = lax.mul(x, weights.reshape(shape).astype(x.dtype))
    return product if mask.all() else jnp.where(mask.reshape(shape), product, x.dtype.type(0))


def _make_zeros(like: Array, size: int, axis: int) -> Array:
    """Returns zeros with the sharding of `like`, and length `size` along `axis`."""
    return indexing.pad_axis(lax.slice_in_dim(like, 0, 0, axis=axis), 0, size, axis)


def _sum_terms(terms: Iterable[Array]) -> Array:
    return functools.reduce(lax.add, terms)
