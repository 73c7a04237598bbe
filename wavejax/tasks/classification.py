"""Classification, with the softmax loss or the soft-margin SVM loss."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict
from tabulate import tabulate

from wavejax.data import Dataset, Preprocessing, load_dataset
from wavejax.errors import InputError
from wavejax.models import HEAD
from wavejax.tasks.base import (
    Baseline,
    Columns,
    Metric,
    MetricValues,
    ModelFunction,
    Params,
    PredictOptions,
    Task,
    TrainingData,
    compute_file_scores,
)

ACCURACY = Metric("accuracy", "accuracy", bounds=(0, 1), unit="%")
BALANCED_ACCURACY = ACCURACY._replace(name="balanced_accuracy", label="balanced accuracy")

_DEFAULT_TOP_COUNT = 3


def compute_balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Returns a weight for each example that gives all classes equal totals. The mean is 1."""
    _, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return (len(labels) / len(counts) / counts)[class_indices]


@dataclasses.dataclass(frozen=True)
class Classification(Task):
    """One class for each image, trained with softmax cross-entropy.

    Attributes:
      class_names: In the order of the model's outputs.
      is_balanced: Whether each class has the same total weight in the loss and in the verdicts.
      label_smoothing: The probability mass that the training loss spreads over all classes.
    """

    class_names: tuple[str, ...]
    is_balanced: bool = False
    label_smoothing: float = 0.0

    metrics = (ACCURACY, BALANCED_ACCURACY)
    score_name = "probabilities"

    @property
    def primary_metric(self) -> Metric:
        return BALANCED_ACCURACY if self.is_balanced else ACCURACY

    @property
    def output_count(self) -> int:
        return len(self.class_names)

    @property
    def baseline_loss(self) -> float:
        return math.log(self.output_count)

    @classmethod
    def load_dataset(
        cls, config: ConfigDict, splits: Mapping[str, np.ndarray] | None = None
    ) -> Dataset:
        return load_dataset(config.data, seed=config.seed, splits=splits)

    @classmethod
    def from_config(
        cls, config: ConfigDict, class_names: Sequence[str], preprocessing: Preprocessing
    ) -> Classification:
        names, is_balanced = tuple(class_names), config.train.class_weights == "balanced"
        if config.model.name == "rbf_svm" and not config.model.file:
            return VotingClassification(names, is_balanced)
        if config.train.loss == "svm":
            return SvmClassification(names, is_balanced, c=config.svm.c)
        return Classification(names, is_balanced, config.train.label_smoothing)

    def get_training_data(self, dataset: Dataset) -> TrainingData:
        data = super().get_training_data(dataset)
        if not self.is_balanced:
            return data
        weights = np.zeros(len(data.targets), np.float32)
        weights[data.indices] = compute_balanced_weights(data.targets[data.indices])
        return data._replace(weights=weights)

    def compute_loss(self, outputs: Array, targets: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

    def compute_training_loss(self, outputs: Array, targets: Array) -> Array:
        if not self.label_smoothing:
            return self.compute_loss(outputs, targets)
        one_hot = jax.nn.one_hot(targets, self.output_count, dtype=outputs.dtype)
        smoothed = optax.smooth_labels(one_hot, self.label_smoothing)
        return optax.softmax_cross_entropy(outputs, smoothed)

    def compute_metrics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        return {ACCURACY.name: (outputs.argmax(-1) == targets).astype(jnp.float32)}

    def compute_scores(self, outputs: Array) -> Array:
        return jax.nn.softmax(outputs)

    def describe_scores(self) -> str:
        return f"the {self.score_name} of these classes: {', '.join(self.class_names)}"

    def evaluate(self, model: ModelFunction, dataset: Dataset, indices: np.ndarray) -> Columns:
        outputs, targets = model(dataset.images, indices), dataset.targets[indices]
        losses, scores = jax.device_get(_compute_losses_and_scores(self, outputs, targets))
        names = np.asarray(self.class_names, str)
        predicted = names[outputs.argmax(1)]
        return {"label": names[targets], "predicted": predicted, "score": scores, "loss": losses}

    def read_metric(self, metric: Metric, predictions: Columns) -> MetricValues:
        labels = predictions["label"]
        is_balanced = metric == BALANCED_ACCURACY
        weights = compute_balanced_weights(labels) if is_balanced else np.ones(len(labels))
        return MetricValues((labels == predictions["predicted"]).astype(float), weights)

    def compute_baseline(self, metric: Metric, predictions: Columns) -> Baseline:
        names, counts = np.unique(predictions["label"], return_counts=True)
        majority = names[counts.argmax()]
        values = (predictions["label"] == majority).astype(float)
        return Baseline(f"always predicting the majority class, {majority}", values)

    def plot_predictions(self, predictions: Columns) -> dict[str, bytes]:
        from wavejax.plotting.runs import plot_confusion_matrix  # Matplotlib is slow to import.

        index_of = {name: index for index, name in enumerate(self.class_names)}
        labels, predicted = (
            np.array([index_of[name] for name in predictions[column]])
            for column in ("label", "predicted")
        )
        return {"confusion.png": plot_confusion_matrix(labels, predicted, self.class_names)}

    def predict_files(
        self,
        model: ModelFunction,
        preprocessing: Preprocessing,
        files: Sequence[Path],
        options: PredictOptions,
    ) -> str:
        if options.output_directory:
            raise InputError("--output applies to restoration runs; this run is a classifier.")
        rows = zip(files, compute_file_scores(self, model, preprocessing, files), strict=True)
        if options.as_json:
            return json.dumps([self._to_json(file, scores) for file, scores in rows], indent=2)
        top_count = options.top or _DEFAULT_TOP_COUNT
        table = [(str(file), self._format_top_classes(scores, top_count)) for file, scores in rows]
        headers = ["file", f"classes and {self.score_name}"]
        return tabulate(table, headers, "plain", disable_numparse=True)

    def _to_json(self, file: Path, scores: np.ndarray) -> dict[str, Any]:
        return {
            "file": str(file),
            "class": self.class_names[scores.argmax()],
            self.score_name: dict(zip(self.class_names, scores.tolist(), strict=True)),
        }

    def _format_top_classes(self, scores: np.ndarray, count: int) -> str:
        sign = "+" if self.score_name == "margins" else ""
        indices = np.argsort(-scores)[:count]
        return ", ".join(f"{self.class_names[i]} {scores[i]:{sign}.3f}" for i in indices)


@dataclasses.dataclass(frozen=True)
class MarginClassification(Classification):
    """Classification whose scores are the model's raw margins."""

    score_name = "margins"

    def compute_scores(self, outputs: Array) -> Array:
        return outputs


@dataclasses.dataclass(frozen=True)
class SvmClassification(MarginClassification):
    """The squared hinge loss, one class against the rest (Eq. 5 of Wang et al. 2022).

    `|w|^2 / 2 + C sum(max(0, 1 - y f)^2)` over `N` examples and `K` classes is divided by `C N K`.
    That keeps its minimum, and makes the paper's learning rate stable.
    """

    c: float = 1.0

    @property
    def baseline_loss(self) -> float:
        return 4 * (self.output_count - 1) / self.output_count**2

    def compute_loss(self, outputs: Array, targets: Array) -> Array:
        signs = 2 * jax.nn.one_hot(targets, self.output_count, dtype=outputs.dtype) - 1
        return jnp.square(jax.nn.relu(1 - signs * outputs)).mean(-1)

    def init_params(self, params: Params) -> Params:
        """Zeroes the head's kernel, and sets the bias that is optimal for constant features."""
        head = params.get(HEAD, {})
        if set(head) != {"kernel", "bias"}:
            raise InputError(f'train.loss=svm needs a last layer nn.Dense(classes, name="{HEAD}").')
        bias = jnp.full_like(head["bias"], -(self.output_count - 2) / self.output_count)
        return {**params, HEAD: {"kernel": jnp.zeros_like(head["kernel"]), "bias": bias}}

    def compute_penalty(self, params: Params, example_count: int | Array) -> Array:
        squared_norm = jnp.square(params[HEAD]["kernel"]).sum()
        return squared_norm / (2 * self.c * example_count * self.output_count)


@dataclasses.dataclass(frozen=True)
class VotingClassification(MarginClassification):
    """The task of the RBF SVM, which has no training loss and reports its error rate instead."""

    def compute_loss(self, outputs: Array, targets: Array) -> Array:
        return (outputs.argmax(-1) != targets).astype(outputs.dtype)


@jax.jit(static_argnums=0)
def _compute_losses_and_scores(task: Task, outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Returns each example's loss, and the score of its predicted class."""
    return task.compute_loss(outputs, targets), task.compute_scores(outputs).max(-1)
