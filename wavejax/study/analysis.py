"""The scores and the features of one trained model."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wavejax import training
from wavejax.data.splits import SPLITS
from wavejax.errors import InputError
from wavejax.files import write_atomically
from wavejax.study import robustness
from wavejax.tasks import Classification, Task
from wavejax.training.evaluation_data import load_evaluation_data

_ROBUSTNESS_LABELS = {
    "shift_consistency": "Same class after a 1 px shift",
    "noise_accuracy": "Accuracy under noise",
    "blur_accuracy": "Accuracy under blur",
}


def evaluate(workdir: str | Path, split: str = "test", data: str | None = None) -> dict[str, Any]:
    """Scores a run on one split.

    Args:
      workdir: The run directory.
      split: `"train"`, `"validation"` or `"test"`.
      data: The present path of the run's data, or other data with the same classes. Other data that
        has no splits is scored whole.

    Returns:
      `split`, `examples`, `loss` and the task's metrics. A classifier has `accuracy`, its primary
      metric, `shift_consistency`, and its accuracy at the middle severity of noise and blur.
    """
    run = training.load(workdir)
    dataset: Any = load_evaluation_data(workdir, [split], data)  # Tasks read it as a Dataset.
    [(split, indices)] = dataset.splits.items()
    task, robustness_scores = run.task, {}
    if isinstance(task, Classification):
        corruptions = robustness.MIDDLE_SEVERITIES
        chunks = robustness.iterate_perturbed_images(
            dataset.images, indices, run.preprocessing.value_range, corruptions.values()
        )
        outputs = robustness.compute_perturbed_outputs(run.apply_batched, chunks)
        robustness_scores = robustness.summarize_robustness(
            outputs, dataset.targets[indices], corruptions
        )
        predictions = task.evaluate(lambda *_: outputs[robustness.CLEAN], dataset, indices)
        metrics = [task.metrics[0], task.primary_metric]
    else:
        predictions, metrics = (
            task.evaluate(run.apply_batched, dataset, indices),
            list(task.metrics),
        )
    loss = float(predictions["loss"].mean(dtype=np.float64))
    scores = {metric.name: task.read_metric(metric, predictions).mean for metric in metrics}
    return {"split": split, "examples": len(indices), "loss": loss, **scores, **robustness_scores}


def format_evaluation(task: Task, scores: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Returns a label and a formatted value for each item of the result of `evaluate`."""
    rows = [("Split", scores["split"]), ("Images", f"{scores['examples']:,}")]
    rows.append(("Loss", f"{scores['loss']:.4f}"))
    for metric in task.metrics:
        if metric.name in scores:
            label = metric.label[0].upper() + metric.label[1:]
            rows.append((label, metric.format_value(scores[metric.name])))
    labels = _ROBUSTNESS_LABELS.items()
    return rows + [(label, f"{scores[name]:.2%}") for name, label in labels if name in scores]


def export_features(
    workdir: str | Path, output: Path, splits: Sequence[str] = SPLITS, data: str | None = None
) -> dict[str, tuple[int, ...]]:
    """Writes `<split>_features`, `<split>_labels` and `class_names`, and returns their shapes."""
    if not output.parent.is_dir():
        raise InputError(f"The directory {output.parent} does not exist.")
    run, dataset = training.load(workdir), load_evaluation_data(workdir, splits, data)
    if dataset.images.dtype == object:
        raise InputError(
            "features needs images of one size, which a restoration run does not have."
        )
    arrays: dict[str, Any] = {"class_names": np.array(run.class_names)}
    for split, indices in dataset.splits.items():
        arrays[f"{split}_features"] = run.features(dataset.images, indices)
        arrays[f"{split}_labels"] = dataset.targets[indices]
    write_arrays(output, arrays)
    return {name: array.shape for name, array in arrays.items()}


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes an `.npz` file atomically."""
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getbuffer())
