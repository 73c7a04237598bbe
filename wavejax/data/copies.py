"""Finds images that are copies of each other: saved again, resized, mirrored or rotated.

Each image is reduced to a 16x16 gray thumbnail. Two images are copies if their thumbnails correlate
strongly, and are much closer to each other than to their other neighbors. The second condition
keeps apart images that are all alike at this size, such as aligned faces and scans.
"""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import fft

THUMBNAIL_SIDE = 16
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)

_MAX_DISTANCE = 0.173  # Between unit vectors: a correlation of 0.985.
_MAX_DISTANCE_RATIO = 0.4  # To the distance of the reference neighbor.
_MAX_NEIGHBOR_RANK = 16  # An image may have 15 copies: eight orientations in two formats.
_ROUNDING_DISTANCE = 2e-3  # Below it, float32 cannot order distances.
_LEAF_SIZE = 384
_TREE_COUNT = 4
_FREQUENCY_COUNT = 8
_CHUNK_SIZE = 8192


def compute_thumbnails(images: np.ndarray) -> np.ndarray:
    """Returns `(N, 16, 16)` uint8 thumbnails of `(N, H, W, C)` images. A constant one is all 0."""
    step = 1 + min(images.shape[1:3]) // 512
    images = images[:, step // 2 :: step, step // 2 :: step]
    count, height, width, channels = images.shape
    rows = _make_resize_matrix(height) @ images.reshape(count, height, -1).astype(np.float32)
    rows = rows.reshape(count, THUMBNAIL_SIDE, width, channels)
    gray = (rows @ LUMA_WEIGHTS if channels == 3 else rows.mean(-1)) @ _make_resize_matrix(width).T
    low, high = gray.min((1, 2), keepdims=True), gray.max((1, 2), keepdims=True)
    is_constant = high - low <= 1e-5 * np.abs(high)  # Up to float32's rounding.
    return np.round((gray - low) / np.where(is_constant, np.inf, high - low) * 255).astype(np.uint8)


@functools.lru_cache(256)
def _make_resize_matrix(size: int) -> np.ndarray:
    """Returns the `(16, size)` weights of a bilinear resize with anti-aliasing."""
    scale = size / THUMBNAIL_SIDE
    offsets = (np.arange(THUMBNAIL_SIDE)[:, None] + 0.5) * scale - (np.arange(size) + 0.5)
    weights = np.maximum(0, 1 - np.abs(offsets) / max(1, scale))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def normalize_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """Returns float32 thumbnails of mean 0 and norm 1, whose dot product is their correlation."""
    centered = thumbnails - thumbnails.mean((1, 2), np.float32, keepdims=True)
    return centered / np.maximum(np.linalg.norm(centered, axis=(1, 2), keepdims=True), 1e-6)


def find_copies(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the `(M, 2)` index pairs of copies, closest first.

    Images are compared only within the leaves of a few random projection trees, so time grows as
    `N log N` and memory as `N`.

    A mirrored or rotated image in another class is no copy, since the orientation may be what is
    classified. A label of -1 is an unknown class.
    """
    # A cluster that holds more than a third of its class is a kind of image, not a set of copies.
    ranks = np.clip(np.bincount(labels + 1)[labels + 1] // 3 + 1, 2, _MAX_NEIGHBOR_RANK)
    chunks = np.split(thumbnails, range(_CHUNK_SIZE, len(thumbnails), _CHUNK_SIZE))
    features = np.concatenate(list(map(_compute_invariant_features, chunks)))
    max_distances = np.full(len(labels), _MAX_DISTANCE, np.float32)
    pairs, pair_distances = [np.empty((0, 2), int)], [np.empty(0, np.float32)]
    for leaf in _iterate_leaves(features, np.flatnonzero(thumbnails.any((1, 2)))):
        rows = _find_candidates(features[leaf])
        if not len(rows):
            continue
        distances = _compute_distances(thumbnails[leaf], labels[leaf], rows)
        rank_indices = np.minimum(ranks[leaf[rows]], len(leaf)) - 1
        reference = np.sort(distances, axis=1)[np.arange(len(rows)), rank_indices]
        limits = _MAX_DISTANCE_RATIO * reference - _ROUNDING_DISTANCE
        np.minimum.at(max_distances, leaf[rows], limits)
        row, column = np.nonzero(distances < max_distances[leaf[rows], None])
        pairs.append(np.stack([leaf[rows[row]], leaf[column]], 1))
        pair_distances.append(distances[row, column])
    unique_pairs, first = np.unique(np.sort(np.concatenate(pairs)), axis=0, return_index=True)
    distances = np.concatenate(pair_distances)[first]
    order = np.argsort(distances, kind="stable")
    return unique_pairs[order[(distances < max_distances[unique_pairs].min(1))[order]]]


def _compute_invariant_features(thumbnails: np.ndarray) -> np.ndarray:
    """Returns features whose distance is at most the thumbnails' distance in any orientation.

    A mirror changes only the signs of the DCT coefficients, and a transposition permutes them.
    """
    spectrum = fft.dctn(normalize_thumbnails(thumbnails), axes=(1, 2), norm="ortho")
    magnitudes = np.abs(spectrum[:, :_FREQUENCY_COUNT, :_FREQUENCY_COUNT])
    transposed = magnitudes.swapaxes(1, 2)
    ordered = np.triu(np.maximum(magnitudes, transposed))
    ordered += np.tril(np.minimum(magnitudes, transposed), -1)
    return ordered.reshape(len(thumbnails), -1)


def _iterate_leaves(features: np.ndarray, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yields small sets of similar images, by halving `indices` along random directions."""
    random = np.random.RandomState(0)
    nodes = [indices] * (_TREE_COUNT if len(indices) > _LEAF_SIZE else 1)
    while nodes:
        node = nodes.pop()
        if len(node) <= _LEAF_SIZE:
            yield node
            continue
        first, second = features[node[random.randint(len(node), size=2)]]
        order = np.argsort(features[node] @ (first - second), kind="stable")
        nodes += np.array_split(node[order], 2)


def _find_candidates(features: np.ndarray) -> np.ndarray:
    """Returns the indices of the rows that have another row within `_MAX_DISTANCE`."""
    norms = np.einsum("ij,ij->i", features, features)
    is_close = 2 * features @ features.T - norms > (norms - _MAX_DISTANCE**2)[:, None]
    return np.flatnonzero(is_close.sum(1) > 1)


def _compute_distances(thumbnails: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the distances from `thumbnails[rows]` to the others, in the closest orientation."""
    vectors = normalize_thumbnails(thumbnails)
    queries = vectors[rows]
    oriented = np.stack([np.rot90(q, k, (1, 2)) for q in (queries, queries.mT) for k in range(4)])
    products = oriented.reshape(8 * len(rows), -1) @ vectors.reshape(len(vectors), -1).T
    products = products.reshape(8, len(rows), -1)
    row_labels = labels[rows, None]
    is_same_class = (row_labels == labels) | (np.minimum(row_labels, labels) < 0)
    correlations = np.where(is_same_class, products.max(0), products[0])
    correlations[np.arange(len(rows)), rows] = -np.inf
    return np.sqrt(np.maximum(2 - 2 * correlations, 0))
