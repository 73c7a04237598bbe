"""Ridge and kernel ridge regression on one-hot labels, for features of unit length."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg
from scipy.linalg import blas, lapack

from wavejax.closed_form.base import (
    MAX_SELECTION_IMAGES,
    PRECISION,
    Candidate,
    Grid,
    Rows,
    Sample,
    Settings,
)

_MAX_SELECTION_ROWS = 2 * MAX_SELECTION_IMAGES
_MIN_DIAGONAL = 2e-3  # Added to a kernel's diagonal. It exceeds float32's rounding error.


class Ridge:
    """Minimises `sum(weight * |f(x) - y|^2) + ridge * |f|^2`.

    The kernel is the cosine or, with the setting `gamma`, `exp(gamma * (cosine - 1))`. A 1 is added
    to either, which gives `f` an intercept.
    """

    default_settings: ClassVar[Settings] = {"ridge": 0.25}
    grid: ClassVar[Grid] = {"ridge": (0.004, 0.016, 0.06, 0.25, 1.0, 4.0)}

    def cross_validate(self, sample: Sample, grid: Grid) -> Iterator[Candidate]:
        """Uses a bounded number of rows, and one factorisation for all folds."""
        image_count = min(len(sample.labels), _MAX_SELECTION_ROWS // min(len(sample.features), 2))
        sample = sample.truncate(_MAX_SELECTION_ROWS // image_count, image_count)
        rows, folds = sample.to_rows(), np.tile(sample.folds, len(sample.features))
        cosines = rows.features @ rows.features.T
        targets = _encode_targets(rows, sample.class_count)
        for settings in [{"gamma": gamma} for gamma in grid.get("gamma", ())] or [{}]:
            kernel = _compute_kernel(cosines, settings.get("gamma"))
            for ridge in grid["ridge"]:
                factor = _compute_cholesky(kernel, ridge / rows.weights)
                scores = _compute_held_out_scores(factor, targets, folds)
                yield settings | {"ridge": ridge}, scores[:image_count]

    def fit(
        self, sample: Sample, remaining: Iterable[Rows], **settings: float
    ) -> dict[str, np.ndarray]:
        """Solves exactly if `remaining` is empty, and otherwise by Nyström's method."""
        rows, remaining = sample.to_rows(), iter(remaining)
        landmarks, gamma, ridge = rows.features, settings.get("gamma"), settings["ridge"]
        kernel = _compute_kernel(landmarks @ landmarks.T, gamma)
        if (first_chunk := next(remaining, None)) is None:
            factor = _compute_cholesky(kernel.astype(float), ridge / rows.weights)
            weights = linalg.cho_solve((factor, True), _encode_targets(rows, sample.class_count))
        else:
            factor = _compute_cholesky(kernel, 0.0)
            del kernel
            chunks = itertools.chain([rows, first_chunk], remaining)
            weights = _solve_nystrom(factor, landmarks, chunks, sample.class_count, gamma, ridge)
        intercept = weights.sum(0)
        if gamma is None:
            return {"weights": landmarks.T @ weights.astype(np.float32), "intercept": intercept}
        kernel_params = {"landmarks": landmarks, "gamma": np.array(gamma)}
        return kernel_params | {"weights": weights, "intercept": intercept}

    def predict(self, params: Mapping[str, Array], x: Array) -> Array:
        """Returns a linear function of the features, or of their kernel with each landmark."""
        if "gamma" in params:
            cosines = jnp.inner(x, params["landmarks"], precision=PRECISION)
            x = jnp.exp(params["gamma"] * (cosines - 1))
        return jnp.dot(x, params["weights"], precision=PRECISION) + params["intercept"]


class KernelRidge(Ridge):
    """Ridge regression with the exponential kernel."""

    default_settings: ClassVar[Settings] = {"gamma": 1.0, "ridge": 0.06}
    grid: ClassVar[Grid] = {"gamma": (0.3, 1.0, 3.0), **Ridge.grid}


def _compute_kernel(cosines: np.ndarray, gamma: float | None) -> np.ndarray:
    return 1 + (cosines if gamma is None else np.exp(gamma * (cosines - 1)))


def _encode_targets(rows: Rows, class_count: int) -> np.ndarray:
    return (rows.labels[:, None] == np.arange(class_count)).astype(np.float32) - 1 / class_count


def _compute_cholesky(matrix: np.ndarray, diagonal: np.ndarray | float) -> np.ndarray:
    """Returns the lower factor of `matrix + diag(diagonal)`, reading only its lower triangle."""
    matrix = np.array(matrix, order="F")
    matrix[np.diag_indices_from(matrix)] += np.maximum(diagonal, _MIN_DIAGONAL)
    return np.asarray(linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False))


def _compute_held_out_scores(
    factor: np.ndarray, targets: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Returns each row's prediction by a fit to the other folds.

    With `G` the inverse of the regularised kernel, the residuals of a fold `f` are
    `inverse(G[f, f]) @ (G @ targets)[f]`.
    """
    root = lapack.strtri(factor, lower=True, overwrite_c=True)[0].T
    weights, scores = root @ (root.T @ targets), targets.astype(float)
    for fold in np.unique(folds):
        fold_root = root[folds == fold].astype(float)
        scores[folds == fold] -= np.linalg.solve(fold_root @ fold_root.T, weights[folds == fold])
    return scores


def _solve_nystrom(
    factor: np.ndarray,
    landmarks: np.ndarray,
    chunks: Iterable[Rows],
    class_count: int,
    gamma: float | None,
    ridge: float,
) -> np.ndarray:
    """Returns the optimal weights of the landmarks' kernels over all rows, in constant memory.

    The kernels are first whitened by the landmarks' Cholesky `factor`, which keeps the normal
    equations well enough conditioned for float32.
    """
    normal, right_side = np.zeros_like(factor), np.zeros((len(factor), class_count))
    for rows in chunks:
        root_weights = np.sqrt(rows.weights, dtype=np.float32)[:, None]
        kernel = root_weights * _compute_kernel(rows.features @ landmarks.T, gamma)
        whitened = blas.strsm(1.0, factor, kernel.T, lower=True, overwrite_b=True)
        normal = blas.ssyrk(1.0, whitened, beta=1.0, c=normal, lower=True, overwrite_c=True)
        right_side += whitened @ (root_weights * _encode_targets(rows, class_count))
    rounding_margin = 1e-5 * normal.diagonal()
    normal_factor = _compute_cholesky(normal.astype(float), ridge + rounding_margin)
    solution = linalg.cho_solve((normal_factor, True), right_side)
    return np.asarray(linalg.solve_triangular(factor, solution, trans="T", lower=True))
