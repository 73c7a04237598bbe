"""The part of a run that does not depend on how its model is trained: progress and scoring."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from wavejax.allocator import release_freed_memory
from wavejax.closed_form import FixedModel
from wavejax.closed_form.fitting import ModelFitter
from wavejax.data import Dataset
from wavejax.tasks import Columns, Metric
from wavejax.training import checkpoints
from wavejax.training.devices import is_writer, run_on_writer, synchronize_failures
from wavejax.training.initialization import WeightInitializer
from wavejax.training.run_directory import RunDirectory
from wavejax.training.trained_model import Run

type ProgressCallback = Callable[[int, int], object]

_HELD_OUT_SPLITS = ("validation", "test")


@dataclasses.dataclass
class Trainer:
    """Scores and saves the model that `fit` trains. This base class is for one without parameters.

    The constructor validates, and writes nothing. `start_run` must precede every write.
    """

    run: Run
    dataset: Dataset
    directory: RunDirectory
    initializer: WeightInitializer | None
    progress: ProgressCallback | None
    start_run: Callable[[], None]

    def __post_init__(self) -> None:
        self.splits = [split for split in _HELD_OUT_SPLITS if len(self.dataset.splits[split])]
        self.predictions: dict[str, Columns] = {}
        self.exit_stack = contextlib.ExitStack()

    def fit(self) -> dict[str, Any]:
        """Sets `run.variables`, and any `predictions` that it has computed. Returns statistics."""
        return {}

    def save(self) -> None:
        """Returns once the last checkpoint is written."""
        checkpoints.save_variables(self.directory.checkpoints, jax.device_get(self.run.variables))

    def finish_run(self) -> dict[str, Any]:
        """Trains, scores and saves the model, and returns the content of `result.json`."""
        run, metrics = self.run, self.run.task.metrics
        names = [*(metric.name for metric in metrics), "loss"]
        result: dict[str, Any] = {f"{s}_{name}": None for s in _HELD_OUT_SPLITS for name in names}
        result |= {f"{split}_examples": len(rows) for split, rows in self.dataset.splits.items()}
        uses_tta, run.uses_tta = run.uses_tta, False
        with self.exit_stack:
            result |= {"epochs": 0, "steps": 0, "train_seconds": 0.0} | self.fit()
            for split in self.splits:
                if split not in self.predictions:
                    self.evaluate(split)
                result |= self.summarize(split, metrics)
            run.uses_tta = uses_tta
            for split in self.splits if uses_tta else ():
                keys = [f"{split}_{metric.name}" for metric in metrics]
                result |= {f"{key}_without_tta": result[key] for key in keys}
                self.evaluate(split)
                result |= self.summarize(split, metrics)
            self.start_run()
            run_on_writer(self.save)
        return result | {"parameters": run.parameter_count, "chance_loss": run.task.baseline_loss}

    def evaluate(self, split: str) -> None:
        """Stores the predictions of one split."""
        release_freed_memory()
        self.predictions[split] = self.run.evaluate(self.dataset, split)

    def summarize(self, split: str, metrics: Iterable[Metric]) -> dict[str, float]:
        """Returns the mean loss and `metrics` of a split's stored predictions."""
        columns, task = self.predictions[split], self.run.task
        scores = {f"{split}_{m.name}": task.read_metric(m, columns).mean for m in metrics}
        return {f"{split}_loss": float(columns["loss"].mean(dtype=np.float64)), **scores}

    def open_progress_bar(self, **options: Any) -> None:
        """Shows a bar on a terminal, unless the caller has its own `progress`."""
        disable = None if is_writer() and not self.progress else True
        self.bar = self.exit_stack.enter_context(tqdm(leave=False, disable=disable, **options))

    def report_progress(self, completed: int) -> None:
        """Updates the bar, or calls `progress`."""
        self.bar.update(completed - self.bar.n)
        if self.progress:
            self.progress(completed, self.bar.total)


class ClosedFormTrainer(Trainer):
    """Fits a `FixedModel`, and scores it with the feature extractor that the fit compiled."""

    def __post_init__(self) -> None:
        super().__post_init__()
        run = self.run
        assert isinstance(run.model, FixedModel)
        self._fitter = ModelFitter(run.model, run.config, self.dataset, run.preprocessing)

    def fit(self) -> dict[str, Any]:
        run, extractor = self.run, self._fitter.extractor
        total = self._fitter.estimate_image_count()
        total += sum(len(self.dataset.splits[split]) for split in self.splits)
        self.open_progress_bar(total=total, unit="image")
        extractor.on_batch = lambda image_count: self.report_progress(min(image_count, total))

        def compute_outputs(pixels: Any, indices: Any) -> np.ndarray:
            return extractor.compute_outputs(run.variables, indices)

        with synchronize_failures():
            run.variables, statistics = self._fitter.fit()
            self.predictions = {
                s: run.evaluate(self.dataset, s, compute_outputs) for s in self.splits
            }
        return statistics
