"""Reads the results of a study's runs, detects unstable training, and selects tuned values."""

import dataclasses
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from wavejax.errors import DivergenceError
from wavejax.files import read_json, write_json
from wavejax.migrations.studies import TEXT_FAILURE_FILE, read_text_failure
from wavejax.study.directory import RunSpec, StudyDirectory, VariantEntry, list_trials
from wavejax.tasks import Columns
from wavejax.training.predictions import read_predictions
from wavejax.training.run_directory import RunDirectory
from wavejax.training.run_metadata import RunMetadata

type Status = Literal["finished", "failed", "pending"]

COST_NAMES = ("multiplies", "latency_seconds", "peak_bytes")
"""The measurements that do not depend on the split."""

_FAILURE_FILE = "failure.json"

# Thresholds on an epoch's mean training loss, as multiples of the task's `baseline_loss`.
_DIVERGENCE_LOSS_RATIO = 15  # A peak above this is unstable.
_SPIKE_LOSS_RATIO = 3  # A peak above this is unstable unless the loss recovers.
_RECOVERY_LOSS_RATIO = 0.3  # The final loss that counts as recovery, and the largest allowed rise.


@dataclasses.dataclass(frozen=True)
class RunResult:
    """The state of one run, with the scores of one split and no other.

    Attributes:
      status: A run that diverged has failed.
      failure: The error message of a failed run.
      instability: The evidence that its training was unstable, if there is any.
      measurements: Its metrics, costs and robustness by name, once it has finished.
      history: The rows of its `metrics.jsonl`.
      predictions: The split's rows of its `predictions.csv`, if it has that file.
      metadata: Its `config.json`, once it has finished.
    """

    spec: RunSpec
    path: Path
    status: Status
    failure: str = ""
    instability: str = ""
    measurements: dict[str, Any] = dataclasses.field(default_factory=dict)
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    predictions: Columns | None = None
    metadata: RunMetadata | None = None


def get_evaluation_file(run_path: Path, split: str, suffix: str = "json") -> Path:
    """Returns the file of a run's measurements (json), late predictions (csv) or images (npz)."""
    return run_path / f"evaluation-{split}.{suffix}"


def read_evaluation(run_path: Path, split: str) -> dict[str, Any]:
    """Returns the measurements that `compare` has stored for a run, if any."""
    file = get_evaluation_file(run_path, split)
    return read_json(file) if file.is_file() else {}


def read_run_predictions(run_path: Path, split: str) -> Columns | None:
    """Returns a finished run's predictions for one split, if it or `compare` stored them."""
    predictions = RunDirectory(run_path).read_predictions(split)
    file = get_evaluation_file(run_path, split, "csv")
    return read_predictions(file, split) if predictions is None and file.is_file() else predictions


def write_failure(run_path: Path, error: Exception) -> None:
    """Records the error that stopped a run."""
    run_path.mkdir(parents=True, exist_ok=True)
    failure = {
        "status": "diverged" if isinstance(error, DivergenceError) else "failed",
        "message": str(error),
        "traceback": "".join(traceback.format_exception(error)).splitlines(),
    }
    write_json(run_path / _FAILURE_FILE, failure)


def remove_failures(path: Path) -> None:
    """Removes the failure records of all runs at or below `path`."""
    for file in [*path.rglob(_FAILURE_FILE), *path.rglob(TEXT_FAILURE_FILE)]:
        file.unlink(missing_ok=True)


def read_run_result(study: StudyDirectory, spec: RunSpec, split: str) -> RunResult:
    """Reads one run. This needs no data, and does not execute the run's code."""
    path = study.get_run_path(spec)
    directory = RunDirectory(path)
    if (result := directory.read_result()) is None:
        failure_file = path / _FAILURE_FILE
        failure = read_json(failure_file) if failure_file.is_file() else read_text_failure(path)
        if failure is None:
            return RunResult(spec, path, "pending")
        instability = "its loss became non-finite" if failure["status"] == "diverged" else ""
        return RunResult(spec, path, "failed", failure["message"], instability)

    other_evaluation = read_evaluation(path, "test" if split == "validation" else "validation")
    measurements = {name: other_evaluation.get(name) for name in COST_NAMES}
    measurements |= read_evaluation(path, split)
    for name in (*spec.entry.metric_names, "loss", "examples"):
        measurements[name] = result.get(f"{split}_{name}")
    for name in ("parameters", "train_seconds", "epochs", "train_examples"):
        measurements[name] = result[name]
    metadata, history = directory.read_metadata(), directory.read_metrics()
    losses = [row["train_loss"] for row in history]
    return RunResult(
        spec,
        path,
        "finished",
        instability=detect_instability(losses, metadata.task.baseline_loss),
        measurements=measurements,
        history=history,
        predictions=read_run_predictions(path, split),
        metadata=metadata,
    )


def detect_instability(losses: Sequence[float], baseline_loss: float | None) -> str:
    """Describes how the training loss of each epoch shows instability, or returns `""`."""
    if not losses or baseline_loss is None:
        return ""
    peak, minimum, final = max(losses), min(losses), losses[-1]
    has_recovered = final <= _RECOVERY_LOSS_RATIO * baseline_loss
    if peak > (_DIVERGENCE_LOSS_RATIO if has_recovered else _SPIKE_LOSS_RATIO) * baseline_loss:
        return (
            f"its training loss reached {peak:.3g} and ended at {final:.2g}, "
            f"where an uninformed model has {baseline_loss:.2g}"
        )
    if final - minimum > _RECOVERY_LOSS_RATIO * baseline_loss:
        return f"its training loss rose from {minimum:.2g} to {final:.2g} by the last epoch"
    return ""


def select_best_trial(trials: Sequence[RunResult]) -> RunResult | None:
    """Returns the trial with the best score, preferring stable ones. The lower loss breaks a tie.

    Returns `None` until every trial has finished or diverged, and if none has finished.
    """

    def get_sort_key(trial: RunResult) -> tuple[bool, float, float]:
        assert trial.metadata
        name = trial.spec.entry.tuning_metric
        [metric] = [metric for metric in trial.metadata.task.metrics if metric.name == name]
        score = trial.measurements[name]
        error = -score if metric.higher_is_better else score
        return bool(trial.instability), error, trial.measurements["loss"]

    if any(trial.status != "finished" and not trial.instability for trial in trials):
        return None
    finished = [trial for trial in trials if trial.status == "finished"]
    return min(finished, key=get_sort_key, default=None)


def read_trials(study: StudyDirectory, entry: VariantEntry, fold: int | None) -> list[RunResult]:
    """Reads the run of each candidate value, on the validation split that selects among them."""
    return [read_run_result(study, spec, "validation") for spec in list_trials(entry, fold)]


def read_fold(
    study: StudyDirectory, entry: VariantEntry, fold: int | None, split: str
) -> tuple[list[RunResult], list[RunResult]]:
    """Reads a variant's trials in one fold, and the run of each of its seeds there."""
    trials = read_trials(study, entry, fold)
    best = select_best_trial(trials)
    tuned_values = best.spec.tuned_values if best else {}
    specs = [RunSpec(entry, seed, fold, tuned_values) for seed in entry.seeds]
    if best or not trials:
        return trials, [read_run_result(study, spec, split) for spec in specs]
    if any(trial.status == "pending" for trial in trials):
        return trials, [RunResult(spec, study.get_run_path(spec), "pending") for spec in specs]
    failed = [trial for trial in trials if trial.status == "failed"]
    cause = min(failed, key=lambda trial: bool(trial.instability))
    failure = f"tuning failed: {cause.failure}"
    return trials, [dataclasses.replace(cause, spec=spec, failure=failure) for spec in specs]
