"""A regularised Gaussian for each class (after Friedman 1989)."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from wavejax.closed_form.base import PRECISION, Candidate, Grid, Rows, Sample, Settings

MAX_DIMENSIONS = 256


class Gaussian:
    """A class's covariance is `empirical + sharing * (pooled + ridge * variance * I)`.

    `pooled` is the within-class covariance, and `variance` the mean of its diagonal. A large
    `sharing` gives the linear discriminant. Long features are reduced to principal components.
    """

    default_settings: ClassVar[Settings] = {"ridge": 0.25, "sharing": 0.3}
    grid: ClassVar[Grid] = {
        "ridge": (0.01, 0.05, 0.25, 1.25),
        "sharing": (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0),
    }

    def cross_validate(self, sample: Sample, grid: Grid) -> Iterator[Candidate]:
        """Uses one eigendecomposition for all values of `sharing`."""
        rows, folds = sample.to_rows(), np.tile(sample.folds, len(sample.features))
        rows = rows._replace(features=rows.features @ _compute_projection(rows.features))
        ridges, sharings = grid["ridge"], grid["sharing"]
        scores = np.zeros((len(ridges), len(sharings), len(sample.labels), sample.class_count))
        for fold in np.unique(sample.folds):
            held_out = np.flatnonzero(sample.folds == fold)
            training_rows = Rows(*(column[folds != fold] for column in rows))
            moments = _ClassMoments(training_rows, sample.class_count)
            centered = rows.features[held_out] - moments.means[:, None]
            for index, ridge in enumerate(ridges):
                axes, variances = moments.compute_principal_axes(ridge)
                variances = variances[..., None] + sharings
                distances = np.square(centered @ axes) @ (1 / variances)
                scores[index][:, held_out] = -(distances + np.log(variances).sum(1)[:, None]).T / 2
        for (i, ridge), (j, sharing) in itertools.product(enumerate(ridges), enumerate(sharings)):
            yield {"ridge": ridge, "sharing": sharing}, scores[i, j]

    def fit(
        self, sample: Sample, remaining: Iterable[Rows], **settings: float
    ) -> dict[str, np.ndarray]:
        """Returns the mean of each class, and the matrix that whitens its covariance."""
        sample_rows = sample.to_rows()
        projection = _compute_projection(sample_rows.features)
        chunks = (
            rows._replace(features=rows.features @ projection)
            for rows in itertools.chain([sample_rows], remaining)
        )
        all_rows = Rows(*map(np.concatenate, zip(*chunks, strict=True)))
        moments = _ClassMoments(all_rows, sample.class_count)
        axes, variances = moments.compute_principal_axes(settings["ridge"])
        variances = variances + settings["sharing"]
        return {
            "projection": projection,
            "means": moments.means,
            "whitening": axes / np.sqrt(variances)[:, None],
            "intercept": -np.log(variances).sum(1) / 2,
        }

    def predict(self, params: Mapping[str, Array], x: Array) -> Array:
        """Returns the log density of each class, up to a constant."""
        centered = jnp.dot(x, params["projection"], precision=PRECISION)[:, None] - params["means"]
        whitened = jnp.einsum("nkd,kde->nke", centered, params["whitening"], precision=PRECISION)
        return params["intercept"] - jnp.square(whitened).sum(-1) / 2


def _compute_projection(features: np.ndarray) -> np.ndarray:
    """Returns at most `MAX_DIMENSIONS` principal components, as orthonormal columns."""
    if features.shape[1] <= MAX_DIMENSIONS:
        return np.eye(features.shape[1], dtype=np.float32)
    from sklearn.utils.extmath import randomized_svd  # scikit-learn is slow to import.

    return np.asarray(randomized_svd(features, MAX_DIMENSIONS, n_iter=2, random_state=0)[2].T)


class _ClassMoments:
    """The mean and covariance of each class. They are zero for a class without rows."""

    def __init__(self, rows: Rows, class_count: int) -> None:
        size = rows.features.shape[1]
        self.means = np.zeros((class_count, size))
        self.covariances = np.zeros((class_count, size, size))
        for label in np.unique(rows.labels):
            members = rows.features[rows.labels == label].astype(float)
            self.means[label] = members.mean(0)
            members -= self.means[label]
            self.covariances[label] = members.T @ members / len(members)
        fractions = np.bincount(rows.labels, rows.weights, class_count) / rows.weights.sum()
        self._pooled_eigensystem = np.linalg.eigh(np.tensordot(fractions, self.covariances, 1))

    def compute_principal_axes(self, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns each class's axes and variances, after whitening by the pooled covariance."""
        values, vectors = self._pooled_eigensystem
        whitening = vectors / np.sqrt(values + ridge * max(values.mean(), 1e-6))
        variances, axes = np.linalg.eigh(whitening.T @ self.covariances @ whitening)
        return whitening @ axes, variances
