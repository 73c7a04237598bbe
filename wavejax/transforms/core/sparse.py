"""The implementation that compiles nothing: SciPy's sparse matrix product, on NumPy arrays."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from wavejax.transforms.core.bank import Bank
from wavejax.transforms.core.plan import Plan
from wavejax.transforms.dtypes import get_accumulation_dtype, get_common_dtype

_CHUNK_STEPS = 2**11
"""A long signal is filtered this many steps at a time. Its interior chunks share one matrix."""


def apply_plan(*inputs: np.ndarray, plan: Plan) -> list[np.ndarray]:
    """Returns the results of `plan`."""
    dtype = get_accumulation_dtype(get_common_dtype(inputs))
    outputs = plan.apply_by_axis(_apply_bank, [x.astype(dtype, copy=False) for x in inputs])
    return [y.astype(dtype, copy=False) for y, dtype in zip(outputs, plan.dtypes, strict=True)]


def _apply_bank(bank: Bank, inputs: Sequence[np.ndarray], axis: int) -> list[np.ndarray]:
    other_sizes, dtype = np.moveaxis(inputs[0], axis, 0).shape[1:], inputs[0].dtype
    signals = [
        np.ascontiguousarray(np.moveaxis(x, axis, 0)).reshape(x.shape[axis], math.prod(other_sizes))
        for x in inputs
    ]

    def compute_chunk(output: int, start: int) -> np.ndarray:
        shift = 0
        if start > _CHUNK_STEPS and _is_interior(bank, start) and _is_interior(bank, _CHUNK_STEPS):
            start, shift = _CHUNK_STEPS, (start - _CHUNK_STEPS) * bank.down
        products = []
        for input, signal in enumerate(signals):
            matrix, first_sample = _make_chunk(bank, output, input, start, dtype)
            products.append(matrix @ signal[first_sample + shift :][: matrix.shape[1]])
        return functools.reduce(operator.iadd, products)

    outputs = []
    for output, size in enumerate(bank.output_sizes):
        starts = range(0, max(math.ceil(size / bank.up), 1), _CHUNK_STEPS)
        chunks = [compute_chunk(output, start) for start in starts]
        result = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        outputs.append(np.moveaxis(result.reshape(size, *other_sizes), 0, axis))
    return outputs


def _is_interior(bank: Bank, start: int) -> bool:
    return start + _CHUNK_STEPS - 1 in bank.interior and start in bank.interior


@functools.lru_cache(maxsize=32)
def _make_chunk(
    bank: Bank, output: int, input: int, start: int, dtype: np.dtype
) -> tuple[sparse.csr_array, int]:
    """Returns the matrix of a chunk over the samples that it reads, and the first of them."""
    rows = bank.expand_rows(output, input, range(start * bank.up, (start + _CHUNK_STEPS) * bank.up))
    first, last = (int(rows.indices.min()), int(rows.indices.max())) if rows.nnz else (0, -1)
    entries = (rows.data.astype(dtype), rows.indices - first, rows.indptr)
    return sparse.csr_array(entries, (rows.shape[0], last + 1 - first)), first
