"""Inference on images of any size, in overlapping tiles of one size."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

TILE_SIZE = 256
"""The side of an inference tile."""

_MARGIN = 32  # Pixels discarded at each inner edge of a tile, which lack their full context.
_ALIGNMENT = 16  # Tiles start at multiples of this, so that up to four downsamplings keep phase.
_BATCH_SIZE = 32

type TileFunction = Callable[[np.ndarray], np.ndarray]


class _Span(NamedTuple):
    """One tile along one axis: the indices that it reads, and the position of its kept part."""

    indices: np.ndarray
    in_tile: slice
    in_image: slice


def apply_tiled(
    function: TileFunction, image: np.ndarray, tile_shape: Sequence[int] = (TILE_SIZE, TILE_SIZE)
) -> np.ndarray:
    """Applies an image-to-image function in overlapping tiles, so that it sees only one size.

    Args:
      function: Maps an `(N, *tile_shape, C)` batch to one of the same shape.
      image: `(H, W, C)`. It is mirrored at the bottom and right to fill the tiles.
      tile_shape: From `choose_tile_shape`.

    Returns:
      An `(H, W, C)` image with the dtype of the function's result.
    """
    axes = [_plan_spans(*lengths) for lengths in zip(image.shape[:2], tile_shape, strict=True)]
    result = None
    for batch in itertools.batched(itertools.product(*axes), _BATCH_SIZE, strict=False):
        tiles = np.stack([image[np.ix_(rows.indices, columns.indices)] for rows, columns in batch])
        outputs = function(tiles)
        result = np.empty(image.shape, outputs.dtype) if result is None else result
        for (rows, columns), output in zip(batch, outputs, strict=True):
            result[rows.in_image, columns.in_image] = output[rows.in_tile, columns.in_tile]
    assert result is not None
    return result


def choose_tile_shape(image_sizes: np.ndarray) -> tuple[int, int]:
    """Returns the default tile shape, reduced on an axis along which every image is shorter."""
    height, width = image_sizes.max(0)[:2].tolist()
    return min(TILE_SIZE, _align(height)), min(TILE_SIZE, _align(width))


def _align(length: int) -> int:
    return math.ceil(length / _ALIGNMENT) * _ALIGNMENT


def _plan_spans(length: int, tile_length: int) -> list[_Span]:
    padded_length = max(tile_length, _align(length))
    indices = np.pad(np.arange(length), (0, padded_length - length), "symmetric")
    last_start = padded_length - tile_length
    starts = [*range(0, last_start, TILE_SIZE - 2 * _MARGIN), last_start]
    seams = [(first + tile_length + second) // 2 for first, second in itertools.pairwise(starts)]
    return [
        _Span(
            indices[start : start + tile_length], slice(low - start, high - start), slice(low, high)
        )
        for start, low, high in zip(starts, [0, *seams], [*seams, length], strict=True)
    ]
