"""Signal extension past the borders. The modes have PyWavelets' names and meanings."""

import typing
from typing import Any, Literal

import numpy as np
from scipy import sparse

from wavejax.errors import check_choice

Border = Literal[
    "zero", "constant", "symmetric", "reflect", "periodic", "smooth", "antisymmetric", "antireflect"
]
BORDERS = typing.get_args(Border)


def make_extension_matrix(positions: np.ndarray, size: int, border: Border) -> sparse.csr_array:
    """Returns the matrix that evaluates the extended signal at `positions`.

    Args:
      positions: Integers. The signal's own samples lie at 0 to `size - 1`.
      size: The length of the signal.
      border: For the signal `a b c`, the two values before it are

        | zero | constant | symmetric | reflect | periodic |
        |---|---|---|---|---|
        | `0 0` | `a a` | `b a` | `c b` | `b c` |

        `antisymmetric` gives `-b -a`, `antireflect` gives `2a-c 2a-b`, and `smooth` continues the
        line through `a` and `b`.

    Returns:
      Shape `(len(positions), size)`.

    Example:
      >>> (make_extension_matrix(np.arange(-2, 5), 3, "symmetric") @ [1, 2, 4]).tolist()
      [2.0, 1.0, 1.0, 2.0, 4.0, 4.0, 2.0]
    """
    check_choice("border", border, BORDERS)
    rows = np.arange(len(positions))
    terms = [np.broadcast_arrays(w, rows, i) for w, i in _compute_terms(positions, size, border)]
    weights, rows, columns = (np.concatenate(part) for part in zip(*terms, strict=True))
    matrix = sparse.csr_array((weights.astype(float), (rows, columns)), (len(positions), size))
    matrix.eliminate_zeros()
    return matrix


def _compute_terms(positions: np.ndarray, size: int, border: Border) -> list[tuple[Any, Any]]:
    """Returns (weight, sample index) pairs whose products sum to the value at each position."""
    last = size - 1
    nearest = np.clip(positions, 0, last)
    if border == "zero":
        return [(positions == nearest, nearest)]
    if border == "periodic":
        return [(1, positions % size)]
    if border in ("symmetric", "antisymmetric"):
        offset = positions % (2 * size)
        sign = np.where((offset > last) & (border == "antisymmetric"), -1, 1)
        return [(sign, np.minimum(offset, 2 * size - 1 - offset))]
    if border == "constant" or size == 1:
        return [(1, nearest)]
    if border == "smooth":
        distance = np.abs(positions - nearest)
        return [(1 + distance, nearest), (-distance, np.where(positions < 0, 1, last - 1))]
    period_count, offset = np.divmod(positions, 2 * last)
    mirrored = np.minimum(offset, 2 * last - offset)
    if border == "reflect":
        return [(1, mirrored)]
    is_flipped = offset > last
    return [
        (1 - 2 * is_flipped, mirrored),
        (2 * (period_count + is_flipped), last),
        (-2 * period_count, 0),
    ]
