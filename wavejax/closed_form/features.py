"""Computes and standardises the features of a `FixedModel`, in batches of one shape."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from wavejax.closed_form.model import FixedModel, Variables
from wavejax.data import Preprocessing
from wavejax.data.augmentation import AugmentSettings, augment
from wavejax.errors import InputError

_MAX_BATCH_SIZE = 64
_MAX_BATCH_PIXELS = 2**17


class View(NamedTuple):
    """A version of the training images: unchanged, mirrored, or randomly augmented."""

    is_mirrored: bool = False
    augmentation: AugmentSettings | None = None


UNCHANGED, MIRRORED = View(), View(is_mirrored=True)


class FeatureExtractor:
    """The feature extractor of a model, for one array of images.

    Attributes:
      shape: The shape of one image's features.
      on_batch: Called after each batch, with the number of images extracted so far.
    """

    def __init__(
        self,
        model: FixedModel,
        images: np.ndarray,
        preprocessing: Preprocessing,
        seed: int,
        is_gray: bool,
    ) -> None:
        self._model, self._images, self._preprocessing = model, images, preprocessing
        self._key, image_shape = jax.random.key(seed), preprocessing.shape
        batch_size = _MAX_BATCH_PIXELS // math.prod(image_shape[:2])
        self._batch_size = max(1, min(_MAX_BATCH_SIZE, batch_size))
        self.constants = jax.device_put(model.create_constants(seed, image_shape, is_gray))
        x = jax.ShapeDtypeStruct((self._batch_size, *image_shape), np.float32)
        features = _apply_method.eval_shape(model, "extract_features", self.constants, x)
        self.shape = features.shape[1:]
        self._image_count = 0
        self.on_batch: Callable[[int], object] = lambda image_count: None

    def extract_views(
        self,
        indices: np.ndarray,
        views: list[View],
        offset: int = 0,
        cached: dict[View, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Returns the features of the images at `indices`, as `(views, images, *shape)`.

        `offset` identifies this call's random augmentations. `cached` has the features of a prefix
        of `indices` by view, and its entries are consumed.
        """
        features = np.empty((len(views), len(indices), *self.shape), np.float32)
        keys = jax.random.split(jax.random.fold_in(self._key, offset), len(views))
        for view, key, rows in zip(views, keys, features, strict=True):
            prefix = (cached or {}).pop(view, rows[:0])
            rows[: (start := len(prefix))] = prefix
            for batch, count in self._iterate_batches(indices[start:], view, key):
                rows[start : start + count] = np.asarray(batch)[:count]
                start += count
        if not np.isfinite(features.sum()):
            raise InputError("Some training images have features that are not finite.")
        return features

    def standardize_in_place(self, scaling: Variables, features: np.ndarray) -> np.ndarray:
        """Returns the classifier's `(views, images, D)` input, in the memory of `features`."""
        rows, variables = features.reshape(-1, *self.shape), {"params": jax.device_put(scaling)}
        for start in range(0, len(rows), _MAX_BATCH_SIZE):
            batch = rows[start : start + _MAX_BATCH_SIZE]
            padded = np.resize(batch, (_MAX_BATCH_SIZE, *self.shape))
            standardized = np.asarray(_apply_method(self._model, "standardize", variables, padded))
            batch[:] = standardized[: len(batch)].reshape(batch.shape)
        return rows.reshape(*features.shape[:2], -1)

    def compute_outputs(self, variables: Variables, indices: np.ndarray) -> np.ndarray:
        """Returns the fitted model's outputs, without compiling the extractor again."""
        outputs = [
            np.asarray(_apply_method(self._model, "classify", variables, features))[:count]
            for features, count in self._iterate_batches(indices, UNCHANGED, self._key)
        ]
        return np.concatenate(outputs)

    def _iterate_batches(
        self, indices: np.ndarray, view: View, key: Array
    ) -> Iterator[tuple[Array, int]]:
        """Yields the features of padded batches, each with its image count before padding."""
        for batch_index, start in enumerate(range(0, len(indices), self._batch_size)):
            batch = indices[start : start + self._batch_size]
            pixels = self._images[np.resize(batch, self._batch_size)]
            pixels = pixels[:, :, ::-1] if view.is_mirrored else pixels
            x = _prepare_batch(view.augmentation, self._preprocessing, key, batch_index, pixels)
            yield _apply_method(self._model, "extract_features", self.constants, x), len(batch)
            self._image_count += len(batch)
            self.on_batch(self._image_count)


@jax.jit(static_argnums=(0, 1))
def _apply_method(model: FixedModel, method: str, variables: Variables, x: Array) -> Any:
    return model.apply(variables, x, method=method)


@jax.jit(static_argnums=0)
def _prepare_batch(
    augmentation: AugmentSettings | None,
    preprocessing: Preprocessing,
    key: Array,
    batch_index: Array,
    pixels: Array,
) -> Array:
    if augmentation:
        pixels = augment(jax.random.fold_in(key, batch_index), pixels, augmentation, preprocessing)
    return preprocessing(pixels)
