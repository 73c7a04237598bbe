"""One variant's runs, pooled over folds and seeds."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from wavejax.study import run_results, statistics
from wavejax.study.directory import VariantEntry
from wavejax.study.run_results import RunResult, Status
from wavejax.study.statistics import Interval, Sampling
from wavejax.tasks import Columns, Metric, Task
from wavejax.training.run_metadata import RunMetadata

_UNKNOWN = Interval()


class ScoreMatrix:
    """One metric on each example for each seed, aligned by file name.

    Attributes:
      files: The names of the examples, sorted.
      group_names: Each example's group, or `""` if it has none.
      values: `(seeds, examples)`.
      weights: `(seeds, examples)`, with 0 where a seed did not score an example.
      trivial_values: The `values` of the task's trivial baseline.
      unit_ids: An integer for each example, shared only with the other examples of its group.
    """

    def __init__(self, task: Task, metric: Metric, tables: Sequence[Columns]) -> None:
        columns = _concatenate_tables(tables)
        self.files, first_rows, file_ids = np.unique_all(columns["file"])[:3]
        seed_ids = np.repeat(np.arange(len(tables)), [len(table["file"]) for table in tables])
        seed_values = [task.read_metric(metric, table) for table in tables]
        row_values, row_weights = map(np.concatenate, zip(*seed_values, strict=True))
        self.trivial_description, trivial_row_values = task.compute_baseline(metric, columns)

        def sum_cells(terms: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(tables), len(self.files)))
            np.add.at(sums, (seed_ids, file_ids), terms)
            return sums

        self.weights = sum_cells(row_weights)
        self.values, self.trivial_values = (
            sum_cells(terms * row_weights) / np.where(self.weights > 0, self.weights, 1)
            for terms in (row_values, trivial_row_values)
        )
        self.trivial_mean = float(np.average(self.trivial_values, weights=self.weights))
        self.group_names = columns["group"][first_rows]
        is_grouped, group_ids = self.group_names != "", np.unique_inverse(self.group_names)[1]
        self.unit_ids = np.where(is_grouped, group_ids, -1 - np.arange(len(group_ids)))
        self.unit_count, self.has_groups = len(np.unique(self.unit_ids)), bool(is_grouped.any())


def _concatenate_tables(tables: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


@dataclasses.dataclass
class VariantResult:
    """One variant's runs, and the fields that `verdicts.assign_verdicts` sets.

    Attributes:
      runs: All of its runs other than trials.
      trials: The runs that selected its tuned values, in all folds.
      difference: Its score minus the baseline's. It has an interval only with a p-value.
      p_value: Of that difference, corrected for the number of variants.
      note: Why there is no p-value, if there is none.
    """

    entry: VariantEntry
    runs: list[RunResult]
    trials: list[RunResult] = dataclasses.field(default_factory=list)
    difference: Interval = _UNKNOWN
    p_value: float | None = None
    detectable_effect: float | None = None
    verdict: str = ""
    note: str = ""
    _scores: dict[tuple[Metric, tuple[int, ...]], ScoreMatrix] = dataclasses.field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def label(self) -> str:
        """Its name, on one line."""
        return " ".join(self.entry.label.split())

    @functools.cached_property
    def complete_seeds(self) -> dict[int, list[RunResult]]:
        """The runs of each seed that has finished all its folds. Only these enter a score."""
        by_seed = {s: [run for run in self.runs if run.spec.seed == s] for s in self.entry.seeds}
        return {
            seed: runs
            for seed, runs in by_seed.items()
            if all(run.status == "finished" for run in runs)
        }

    @property
    def metadata(self) -> RunMetadata:
        """The `config.json` of its first finished run, which must exist."""
        return next(run.metadata for run in self.runs if run.metadata)

    @functools.cached_property
    def predictions(self) -> Mapping[int, Columns]:
        """Each complete seed's predictions over all folds. Empty if a run stored none."""
        tables = {}
        for seed, runs in self.complete_seeds.items():
            folds = [run.predictions for run in runs if run.predictions]
            if len(folds) < len(runs):
                return {}
            tables[seed] = _concatenate_tables(folds) if len(folds) > 1 else folds[0]
        return tables

    @property
    def example_count(self) -> int | None:
        """The mean number of examples that a seed scored."""
        counts = [
            sum(run.measurements["examples"] for run in runs)
            for runs in self.complete_seeds.values()
        ]
        return round(np.mean(counts)) if counts else None

    @functools.cached_property
    def best_trials(self) -> list[RunResult]:
        """The selected trial of each fold that has one."""
        folds = itertools.groupby(self.trials, lambda trial: trial.spec.fold)
        return [best for _, group in folds if (best := run_results.select_best_trial(list(group)))]

    def count_runs(self, status: Status) -> int:
        """Returns the number of runs with a status."""
        return sum(run.status == status for run in self.runs)

    def get_scores(self, metric: Metric, seeds: Sequence[int] = ()) -> ScoreMatrix | None:
        """Returns the scores of some seeds, or by default all, if the runs stored predictions."""
        if not self.predictions:
            return None
        key = metric, tuple(seeds or self.predictions)
        if key not in self._scores:
            tables = [self.predictions[seed] for seed in key[1]]
            self._scores[key] = ScoreMatrix(self.metadata.task, metric, tables)
        return self._scores[key]

    def get_sampling(self, scores: ScoreMatrix) -> Sampling:
        """Returns how the examples of `scores` enter a mean."""
        return Sampling(scores.weights, scores.unit_ids, self.runs[0].spec.fold is not None)

    def compute_seed_scores(self, metric: Metric) -> dict[int, float]:
        """Returns the score of each complete seed."""
        if scores := self.get_scores(metric):
            means = np.average(scores.values, 1, scores.weights)
            return dict(zip(self.predictions, means.tolist(), strict=True))
        return self._average_folds(metric.name)

    def estimate_score(self, metric: Metric) -> Interval:
        """Returns the mean score over seeds with its 95% interval."""
        if scores := self.get_scores(metric):
            sampling = self.get_sampling(scores)
            if statistics.is_binary(scores.values):
                return statistics.compute_proportion_interval(scores.values, sampling)
            estimate = statistics.estimate_mean(scores.values, sampling)
            if scores.unit_count < 2:  # One unit cannot show the variance between units.
                return Interval(estimate.mean)
        else:
            means = list(self.compute_seed_scores(metric).values())
            if len(means) < 2:
                return Interval(*means)
            estimate = statistics.estimate_across_seeds(means, self.example_count or 1)
        return estimate.compute_interval(bounds=metric.bounds)

    def average_measurement(self, name: str) -> float | None:
        """Returns the mean of a measurement over the complete seeds that have it."""
        values = list(self._average_folds(name).values())
        return float(np.mean(values)) if values else None

    def _average_folds(self, name: str) -> dict[int, float]:
        """Returns a measurement for each seed that has it, weighting folds by their size."""
        means = {}
        for seed, runs in self.complete_seeds.items():
            folds = [run.measurements for run in runs if run.measurements.get(name) is not None]
            if folds:
                values, sizes = ([fold[key] for fold in folds] for key in (name, "examples"))
                means[seed] = float(np.average(values, weights=sizes) if folds[1:] else values[0])
        return means
