"""Fits a `FixedModel`: extracts its features, selects its settings, and solves for its head."""

import copy
import logging
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from wavejax.closed_form import selection
from wavejax.closed_form.base import MAX_SELECTION_IMAGES, Rows, Sample, Settings, stack_views
from wavejax.closed_form.features import MIRRORED, UNCHANGED, FeatureExtractor, View
from wavejax.closed_form.model import CrossValidated, FixedModel, Variables
from wavejax.closed_form.selection import Calibration
from wavejax.closed_form.svm import DEFAULT_GAMMA
from wavejax.data import Dataset, Preprocessing
from wavejax.data.augmentation import AugmentSettings
from wavejax.data.splits import assign_folds, encode_group_ids
from wavejax.errors import InputError
from wavejax.models import HEAD
from wavejax.tasks.classification import compute_balanced_weights

log = logging.getLogger(__name__)

MAX_FEATURE_BYTES = 4 * 10**9
"""The limit on the feature vectors that are held in memory, and then saved."""

_FOLD_COUNT = 5
_CHUNK_SIZE = 1024  # The images outside the sample are streamed in chunks of this size.
_GRAY_CHECK_IMAGE_COUNT = 64
# If model selection could hold fewer than the minimum of each class, it uses a subset of classes.
_MIN_SELECTION_CLASS_SIZE, _MAX_SELECTION_CLASS_SIZE = 4, 8


class _Examples(NamedTuple):
    """Training images in a stratified order. `labels` index the classes that they contain."""

    indices: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def select(self, selector: slice | np.ndarray) -> _Examples:
        labels = np.unique(self.labels[selector], return_inverse=True)[1]
        return _Examples(self.indices[selector], labels, self.weights[selector])


def shuffle_stratified(labels: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Returns a permutation that starts with two images of each class, then keeps proportions."""
    order = random.permutation(len(labels))
    ranks = _compute_class_ranks(labels[order])
    positions = np.where(ranks < 2, ranks - 2, ranks / np.bincount(labels)[labels[order]])
    return order[np.lexsort((labels[order], positions))]


class ModelFitter:
    """The fit of one model on a training split. The constructor only validates and plans it."""

    def __init__(
        self, model: FixedModel, config: ConfigDict, dataset: Dataset, preprocessing: Preprocessing
    ) -> None:
        self._model, self._config, self._dataset = model, config, dataset
        self._random = np.random.RandomState(config.seed)
        indices = dataset.splits["train"]
        indices = indices[shuffle_stratified(dataset.targets[indices], self._random)]
        self._classes, labels = np.unique(dataset.targets[indices], return_inverse=True)
        if len(self._classes) < 2:
            raise InputError("The training split needs images of at least two classes.")
        is_balanced = config.train.class_weights == "balanced"
        weights = compute_balanced_weights(labels) if is_balanced else np.ones(len(labels))
        self._examples = _Examples(indices, labels, weights)

        has_color = np.ptp(dataset.images[indices[:_GRAY_CHECK_IMAGE_COUNT]], axis=-1).any()
        is_gray = len(set(dataset.preprocessing.mean)) == 1 and not has_color
        self.extractor = FeatureExtractor(
            model, dataset.images, preprocessing, config.seed, is_gray
        )
        if isinstance(model, CrossValidated):
            self._plan_views(model, config.augment.flip)
            self._check_capacity("model.landmarks")
        else:
            self._views, self._sample_size = [UNCHANGED], min(len(indices), config.svm.max_examples)
            self._check_capacity("svm.max_examples")
            self._examples = self._examples.select(slice(self._sample_size))

    def estimate_image_count(self) -> int:
        """Returns about how many images `fit` extracts features from."""
        return len(self._examples.indices) * len(self._views) * (1 + self._has_many_classes())

    def fit(self) -> tuple[Variables, dict[str, Any]]:
        """Selects the settings, and returns the fitted variables and the fit's statistics."""
        start_time = time.monotonic()
        model, examples, calibration = self._model, self._examples, None
        if not isinstance(model, CrossValidated):
            self._log_plan()
            settings = {"c": self._config.svm.c, "gamma": self._config.svm.gamma or DEFAULT_GAMMA}
            scaling, sample = self._load_sample(examples)
        else:
            has_many_classes = self._has_many_classes()
            candidates = self._select_class_subset() if has_many_classes else examples
            cached = self._choose_flips(model, candidates) if MIRRORED in self._views else None
            self._log_plan()
            scaling, sample = self._load_sample(candidates, cached)
            settings, calibration = selection.select_settings(model.get_classifier(), sample)
            if has_many_classes:  # The scale of the scores depends on the number of classes.
                calibration = self._calibrate_on_holdout(settings)
                scaling, sample = self._load_sample(examples)
            self._log_selection(settings, calibration)
        columns = np.full(len(self._dataset.class_names), len(self._classes))
        columns[self._classes] = np.arange(len(self._classes))
        variables = self._solve_head(examples, scaling, sample, settings, calibration, columns)
        return variables, {
            "train_seconds": round(time.monotonic() - start_time, 2),
            "classifier_settings": settings,
            "uses_flips": MIRRORED in self._views,
            "cross_validation_accuracy": calibration.accuracy if calibration else None,
            "cross_validation_examples": len(calibration.weights) if calibration else 0,
        }

    def _plan_views(self, model: CrossValidated, flip: bool) -> None:
        """Sets the views of each image, and the number of images that are held in memory."""
        count, augmentation = len(self._examples.indices), self._config.augment
        self._views = [UNCHANGED, MIRRORED] if flip else [UNCHANGED]
        if any(augmentation[name] for name in ("shift", "scale", "rotation", "color", "erase")):
            view = View(augmentation=AugmentSettings.from_config(augmentation)._replace(flip=flip))
            self._views += [view] * min(model.copies, model.landmarks // count - len(self._views))
        self._sample_size = min(count, model.landmarks // len(self._views))

    def _check_capacity(self, limit_key: str) -> None:
        if self._sample_size < len(self._classes):
            raise InputError(f"{limit_key} is too small to hold an image of each class. Raise it.")
        feature_count = math.prod(self.extractor.shape)
        byte_count = 4 * feature_count * self._sample_size * len(self._views)
        if byte_count > MAX_FEATURE_BYTES:
            raise InputError(
                f"With {feature_count:,} features for each image, this model would take "
                f"{byte_count / 1e9:,.1f} GB, and the limit is {MAX_FEATURE_BYTES / 1e9:g}. "
                f"Lower data.size or {limit_key}."
            )

    @property
    def _selection_size(self) -> int:
        return min(self._sample_size, MAX_SELECTION_IMAGES)

    def _has_many_classes(self) -> bool:
        required_size = _MIN_SELECTION_CLASS_SIZE * len(self._classes)
        is_truncated = self._selection_size < min(required_size, len(self._examples.indices))
        return isinstance(self._model, CrossValidated) and is_truncated

    def _select_class_subset(self) -> _Examples:
        """Returns several images each of random classes, preferring those that can be scored."""
        labels, size = self._examples.labels, self._selection_size
        is_scorable = selection.compute_scorable_mask(labels, self._assign_folds(self._examples))
        priorities = self._random.permutation(len(self._classes))[labels]
        order = np.lexsort((priorities, ~is_scorable))
        class_size = min(_MAX_SELECTION_CLASS_SIZE, size // 2)
        order = order[_compute_class_ranks(labels)[order] < class_size]
        return self._examples.select(np.sort(order[:size]))

    def _choose_flips(self, model: CrossValidated, examples: _Examples) -> dict[View, np.ndarray]:
        """Drops the flips if they worsen cross-validation. Returns the features that it used."""
        examples, views = examples.select(slice(self._selection_size)), [UNCHANGED, MIRRORED]
        features = self.extractor.extract_views(examples.indices, views)
        _, sample = self._create_sample(examples, features.copy())
        if selection.is_second_view_harmful(model.get_classifier(), sample):
            log.info("Cross-validation is better without mirror images, so none are used")
            self._plan_views(model, flip=False)
        return dict(zip(views, features, strict=True))

    def _calibrate_on_holdout(self, settings: Settings) -> Calibration | None:
        """Calibrates on one fold, with a fit to the other folds of all classes."""
        labels, folds = self._examples.labels, self._assign_folds(self._examples)
        is_scorable = selection.compute_scorable_mask(labels, folds)
        if len(np.unique(labels[is_scorable])) < 2:
            return None
        is_held_out = is_scorable & (folds == np.bincount(folds[is_scorable]).argmax())
        training = self._examples.select(~is_held_out)
        training = training.select(shuffle_stratified(training.labels, self._random))
        columns = np.arange(len(self._classes))
        variables = self._solve_head(
            training, *self._load_sample(training), settings, None, columns
        )
        rows = self._random.permutation(np.flatnonzero(is_held_out))[:MAX_SELECTION_IMAGES]
        scores = self.extractor.compute_outputs(variables, self._examples.indices[rows])
        weights, class_sizes = self._examples.weights[rows], np.bincount(labels)
        return selection.calibrate(scores.astype(float), labels[rows], weights, class_sizes)

    def _load_sample(
        self, examples: _Examples, cached: dict[View, np.ndarray] | None = None
    ) -> tuple[Variables, Sample]:
        examples = examples.select(slice(self._sample_size))
        features = self.extractor.extract_views(examples.indices, self._views, cached=cached)
        return self._create_sample(examples, features)

    def _create_sample(self, examples: _Examples, features: np.ndarray) -> tuple[Variables, Sample]:
        """Returns the scaling parameters, and the sample. `features` is overwritten."""
        scaling = self._compute_scaling(features[0])
        features = self.extractor.standardize_in_place(scaling, features)
        folds, class_count = self._assign_folds(examples), int(examples.labels.max()) + 1
        return scaling, Sample(features, examples.labels, examples.weights, folds, class_count)

    def _compute_scaling(self, features: np.ndarray) -> Variables:
        """Returns the mean of each feature and the scale of each channel."""
        mean, channels = features.mean(0), features.shape[-1]
        variances = features.var(0).reshape(-1, channels).mean(0)
        if isinstance(self._model, CrossValidated):
            deviations = _compute_deviations(variances)
            scale = self._model.compute_scales(deviations, self.extractor.constants)
        elif self._config.svm.gamma and self._config.data.pixel_divisor:
            scale = np.ones_like(variances)  # That gamma applies to the pixels as they are.
        else:  # With a mean squared length of 1, one gamma suits every image size and scale.
            variances += mean.reshape(-1, channels).var(0)
            scale = 1 / (_compute_deviations(variances) * math.sqrt(mean.size))
        return {"mean": mean, "scale": scale.astype(np.float32)}

    def _assign_folds(self, examples: _Examples) -> np.ndarray:
        group_ids = encode_group_ids([self._dataset.groups[index] for index in examples.indices])
        fold_count = min(_FOLD_COUNT, len(np.unique(group_ids)))
        return assign_folds(examples.labels, group_ids, fold_count, copy.deepcopy(self._random))

    def _solve_head(
        self,
        examples: _Examples,
        scaling: Variables,
        sample: Sample,
        settings: Settings,
        calibration: Calibration | None,
        columns: np.ndarray,
    ) -> Variables:
        """Returns all variables of the model. Examples beyond `sample` are streamed."""

        def iterate_remaining_rows() -> Iterator[Rows]:
            for start in range(len(sample.labels), len(examples.indices), _CHUNK_SIZE):
                indices, labels, weights = (a[start : start + _CHUNK_SIZE] for a in examples)
                features = self.extractor.extract_views(indices, self._views, start)
                features = self.extractor.standardize_in_place(scaling, features)
                yield stack_views(features, labels, weights)

        gain, bias = calibration[:2] if calibration else (1.0, np.zeros(sample.class_count))
        head = self._model.get_classifier().fit(sample, iterate_remaining_rows(), **settings)
        head |= {"gain": np.array(gain), "bias": bias, "columns": columns}
        head = {name: np.asarray(values, np.float32) for name, values in head.items()}
        params = {**self.extractor.constants["params"], **scaling, HEAD: head}
        return dict(jax.device_put({**self.extractor.constants, "params": params}))

    def _log_plan(self) -> None:
        count, total = len(self._examples.indices), len(self._dataset.splits["train"])
        copy_count = sum(view.augmentation is not None for view in self._views)
        extras = ["its mirror image"] if MIRRORED in self._views else []
        if copy_count:
            extras.append(f"{copy_count} augmented {'copy' if copy_count == 1 else 'copies'}")
        images = f"{total:,} images" + (f", each with {' and '.join(extras)}" if extras else "")
        if count < total:
            images = f"{count:,} of the {images} (svm.max_examples)"
        log.info("Fitting on %s features of %s", f"{math.prod(self.extractor.shape):,}", images)

    def _log_selection(self, settings: Settings, calibration: Calibration | None) -> None:
        description = ", ".join(f"{name} {value:g}" for name, value in settings.items())
        if calibration is None:
            log.warning(
                "Cross-validation needs two images or groups in each of two classes. The "
                "classifier keeps its default %s, and its probabilities are not calibrated",
                description,
            )
            return
        metric = "balanced accuracy" if np.ptp(self._examples.weights) else "accuracy"
        score = f"{calibration.accuracy:.2%} on {len(calibration.weights):,} training images"
        log.info("Cross-validation chose %s, with %s %s", description, metric, score)


def _compute_class_ranks(labels: np.ndarray) -> np.ndarray:
    """Returns, for each image, the number of earlier images of its class."""
    order, ranks = np.argsort(labels, kind="stable"), np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _compute_deviations(variances: np.ndarray) -> np.ndarray:
    """Returns standard deviations with a floor, so that rounding errors are not amplified."""
    deviations = np.sqrt(variances)
    return np.maximum(deviations, 1e-3 * deviations.max() or 1.0)
