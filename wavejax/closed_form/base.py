"""The interface of a closed-form classifier, and the data that it is fitted on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from jax import Array

type Settings = dict[str, float]

type Grid = Mapping[str, tuple[float, ...]]
"""The values to try for each setting."""

type Candidate = tuple[Settings, np.ndarray]
"""Settings, and the scores of a sample's first images when their fold is held out."""

PRECISION = "highest"
"""Of the matrix products in `predict`. A kernel machine's weights cancel, so rounding matters."""

MAX_SELECTION_IMAGES = 1024
"""Bounds the cost of model selection, which is cubic in the number of images."""


class Rows(NamedTuple):
    """Feature vectors, each with its class and its weight in the fit."""

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Sample(NamedTuple):
    """The features of the training images that a fit holds in memory. Any prefix is stratified.

    Attributes:
      features: `(views, images, D)`. View 0 is the unchanged images, and the others are copies.
      labels: Each image's class, from 0 to `class_count - 1`.
      weights: Each image's weight, which is divided among its views.
      folds: Each image's fold. All images of a group, and all views of an image, are in one fold.
    """

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    class_count: int

    def truncate(self, view_count: int, image_count: int) -> Sample:
        """Returns the first `view_count` views of the first `image_count` images."""
        labels, weights = self.labels[:image_count], self.weights[:image_count]
        features = self.features[:view_count, :image_count]
        return Sample(features, labels, weights, self.folds[:image_count], self.class_count)

    def to_rows(self) -> Rows:
        """Returns all views as one table."""
        return stack_views(self.features, self.labels, self.weights)


def stack_views(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Rows:
    """Returns `(views, images, D)` features as rows. An image's views divide its weight."""
    view_count = len(features)
    features = features.reshape(-1, features.shape[-1])
    return Rows(features, np.tile(labels, view_count), np.tile(weights / view_count, view_count))


class Classifier(Protocol):
    """A classifier of `(N, D)` features whose fit has a closed form."""

    def fit(
        self, sample: Sample, remaining: Iterable[Rows], **settings: float
    ) -> dict[str, np.ndarray]:
        """Returns the parameters, fitted on `sample` and on the streamed `remaining` rows."""

    def predict(self, params: Mapping[str, Array], x: Array) -> Array:
        """Returns the `(N, class_count)` scores. It is traced by JAX."""


class TunableClassifier(Classifier, Protocol):
    """A classifier whose settings are selected by cross-validation."""

    grid: ClassVar[Grid]
    default_settings: ClassVar[Settings]
    """The settings to use if cross-validation is impossible."""

    def cross_validate(self, sample: Sample, grid: Grid) -> Iterator[Candidate]:
        """Yields the held-out scores for each combination in `grid`."""
