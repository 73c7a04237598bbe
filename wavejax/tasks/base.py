"""The `Task` protocol: what is predicted, and how it is trained and scored."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from wavejax.data import Dataset, Preprocessing

type Params = dict[str, Any]

type Columns = dict[str, np.ndarray]
"""A table by column name, with a row for each example. Read from a file, its values are text."""

type ModelFunction = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""Maps `(pixels, indices)` to the model's outputs for `pixels[indices]`, or for all pixels."""


class Metric(NamedTuple):
    """A score that is a weighted mean over examples.

    Attributes:
      name: Its key in `result.json` and `metrics.jsonl`, after the split's name.
      label: Its name within a sentence.
      higher_is_better: Its direction.
      bounds: The lowest and the highest possible value.
      unit: Printed after a value. With `"%"`, values are fractions and print as percentages.
      decimals: The number of decimals to print.
    """

    name: str
    label: str
    higher_is_better: bool = True
    bounds: tuple[float, float] = (-math.inf, math.inf)
    unit: str = ""
    decimals: int = 2

    def format_value(self, value: float) -> str:
        """Returns a value as text, with its unit."""
        if self.unit == "%":
            return f"{value:.{self.decimals}%}"
        return f"{value:.{self.decimals}f} {self.unit}".rstrip()


class MetricValues(NamedTuple):
    """The value and the weight of each example in a metric."""

    values: np.ndarray
    weights: np.ndarray

    @property
    def mean(self) -> float:
        """The value of the metric."""
        return float(np.average(self.values, weights=self.weights))


class Baseline(NamedTuple):
    """A prediction that needs no model: a noun phrase for it, and its value on each example."""

    description: str
    values: np.ndarray


class TrainingData(NamedTuple):
    """The arrays that batches are drawn from.

    Attributes:
      images: `(N, H, W, C)`.
      targets: A row for each image.
      indices: The rows to train on.
      weights: `(N,)`: the weight of each row's loss, or `None` for equal weights.
    """

    images: np.ndarray
    targets: np.ndarray
    indices: np.ndarray
    weights: np.ndarray | None = None


class PredictOptions(NamedTuple):
    """The flags of `wavejax predict`."""

    top: int | None = None
    as_json: bool = False
    output_directory: Path | None = None


class Task(Protocol):
    """What a model predicts, and how it is trained and scored.

    To define a task, subclass this as a frozen dataclass, set `metrics`, implement the abstract
    methods and call `register_task`. Equal tasks share compiled programs, so an instance must hold
    nothing that depends on the seed or on the splits. Methods that take JAX arrays are traced.
    """

    @property
    @abstractmethod
    def metrics(self) -> tuple[Metric, ...]:
        """The metrics in `result.json`. The first is also logged during training."""

    @property
    def primary_metric(self) -> Metric:
        """The metric on which a study tunes and gives verdicts."""
        return self.metrics[0]

    @property
    def output_count(self) -> int:
        """The size of the last output axis, which a model receives as `classes`."""
        return 1

    @property
    def baseline_loss(self) -> float | None:
        """The loss of an uninformed model, against which a study detects unstable training."""
        return None

    @classmethod
    @abstractmethod
    def load_dataset(
        cls, config: ConfigDict, splits: Mapping[str, np.ndarray] | None = None
    ) -> Dataset:
        """Loads the images and targets, with the given `splits` or new, stratified ones."""

    @classmethod
    def from_config(
        cls, config: ConfigDict, class_names: Sequence[str], preprocessing: Preprocessing
    ) -> Self:
        """Creates the task from what a run stores."""
        return cls()

    @abstractmethod
    def compute_loss(self, outputs: Array, targets: Array) -> Array:
        """Returns the loss of each example."""

    @abstractmethod
    def compute_metrics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        """Returns each example's value of each metric, by name."""

    @abstractmethod
    def compute_baseline(self, metric: Metric, predictions: Columns) -> Baseline:
        """Returns the trivial baseline that a model must beat, on the examples of `predictions`."""

    def get_output_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the shape that the model must output for one image."""
        return (self.output_count,)

    def get_inference_shape(self, image_shape: tuple[int, int, int]) -> tuple[int, int, int]:
        """Returns the input shape of an export and of a cost estimate, given that of training."""
        return image_shape

    def get_training_data(self, dataset: Dataset) -> TrainingData:
        """Returns the examples to train on."""
        return TrainingData(dataset.images, dataset.targets, dataset.splits["train"])

    def augment(
        self, keys: Array, pixels: Array, targets: Array, transform: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """Returns a training batch's model inputs, not yet normalised, and their targets.

        Args:
          keys: A PRNG key for each example.
          pixels: `(N, H, W, C)`.
          targets: A row for each image.
          transform: Applies `config.augment` to a batch, with the same draws in every call.
        """
        return transform(pixels), targets

    def init_params(self, params: Params) -> Params:
        """Returns the parameters that training starts from, given the model's initial ones."""
        return params

    def compute_training_loss(self, outputs: Array, targets: Array) -> Array:
        """Returns the loss of each example that gradient descent minimises."""
        return self.compute_loss(outputs, targets)

    def compute_penalty(self, params: Params, example_count: int | Array) -> Array:
        """Returns the regulariser that is added to the mean training loss."""
        return jnp.zeros((), jnp.float32)

    def compute_scores(self, outputs: Array) -> Array:
        """Maps the model's outputs to what `Run.scores` and an exported model return."""
        return outputs

    def describe_scores(self) -> str:
        """Returns a noun phrase for the result of `compute_scores`."""
        return "the model's outputs"

    def evaluate(self, model: ModelFunction, dataset: Dataset, indices: np.ndarray) -> Columns:
        """Returns the `loss` of each example at `indices`, and its columns in `predictions.csv`."""
        targets = dataset.targets[indices]
        losses, metrics = _score_outputs(self, model(dataset.images, indices), targets)
        columns = {"target": targets} if targets.ndim == 1 else {}
        return columns | jax.device_get(metrics | {"loss": losses})

    def read_metric(self, metric: Metric, predictions: Columns) -> MetricValues:
        """Returns a metric's values and weights from the columns that `evaluate` gave."""
        values = predictions[metric.name].astype(float)
        return MetricValues(values, np.ones(len(values)))

    def plot_predictions(self, predictions: Columns) -> dict[str, bytes]:
        """Returns plots of the test split's predictions, as PNG contents by file name."""
        return {}

    def render_examples(
        self, model: ModelFunction, dataset: Dataset, indices: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Returns uint8 `(N, H, W, C)` crops for a report, as `input`, `target` and `output`."""
        return {}

    def predict_files(
        self,
        model: ModelFunction,
        preprocessing: Preprocessing,
        files: Sequence[Path],
        options: PredictOptions,
    ) -> str:
        """Applies the model to image files, and returns the text that `wavejax predict` prints."""
        scores = compute_file_scores(self, model, preprocessing, files)
        rows = zip(files, scores.tolist(), strict=True)
        return json.dumps([{"file": str(file), "scores": row} for file, row in rows], indent=2)


def compute_file_scores(
    task: Task, model: ModelFunction, preprocessing: Preprocessing, files: Sequence[Path]
) -> np.ndarray:
    """Returns the scores of image files, which are resized as the training images were."""
    outputs = np.concatenate([model(pixels, None) for pixels in preprocessing.read(files)])
    return np.asarray(task.compute_scores(jnp.asarray(outputs)))


@jax.jit(static_argnums=0)
def _score_outputs(task: Task, outputs: Array, targets: Array) -> tuple[Array, dict[str, Array]]:
    return task.compute_loss(outputs, targets), task.compute_metrics(outputs, targets)
