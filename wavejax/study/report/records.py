"""The rows of a report's CSV files, from which its tables are made. Accuracies are 0 to 1."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from wavejax.study import robustness
from wavejax.study.directory import format_fields
from wavejax.study.run_results import COST_NAMES
from wavejax.study.statistics import Interval
from wavejax.study.variant_results import VariantResult
from wavejax.study.verdicts import StudyResults
from wavejax.tasks.classification import ACCURACY, Classification

type Record = dict[str, Any]


def make_records(results: StudyResults) -> dict[str, list[Record]]:
    """Returns the rows of each CSV file, by its name."""
    is_classification = results.metrics[0].name == ACCURACY.name and all(
        isinstance(variant.metadata.task, Classification) for variant in results.scored_variants
    )
    score_names = ["examples", *(metric.name for metric in results.metrics), "loss"]
    measured_names = ["parameters", "train_seconds", "epochs", *COST_NAMES]
    if is_classification:
        measured_names += ["shift_consistency", *robustness.ACCURACIES]
    files: dict[str, list[Record]] = collections.defaultdict(list)
    for variant in results.variants:
        summary = _summarize_variant(results, variant)
        summary |= {name: variant.average_measurement(name) for name in measured_names}
        class_rows = _compute_class_scores(variant) if is_classification else []
        if is_classification:
            f1_scores, scores = [row["f1"] for row in class_rows], variant.get_scores(ACCURACY)
            summary["macro_f1"] = float(np.mean(f1_scores)) if f1_scores else None
            summary["majority_accuracy"] = scores and scores.trivial_mean
        rows_by_file = {
            "results.csv": [summary],
            "runs.csv": _iterate_runs(variant, results.split, score_names + measured_names),
            "report.classes.csv": class_rows,
            "report.groups.csv": _iterate_groups(results, variant),
            "report.tuning.csv": _iterate_trials(variant, score_names),
        }
        for name, rows in rows_by_file.items():
            files[name] += [{"variant": variant.entry.label} | row for row in rows]
    return files


def _summarize_variant(results: StudyResults, variant: VariantResult) -> Record:
    record: Record = {"split": results.split}
    record |= {status: variant.count_runs(status) for status in ("finished", "failed", "pending")}
    for metric in results.metrics:
        record |= _make_interval_fields(metric.name, variant.estimate_score(metric))
    scores = variant.get_scores(results.primary_metric)
    counts = collections.Counter(format_fields(t.spec.tuned_values) for t in variant.best_trials)
    tuned = [
        f"{values} ({count} fold{'s' * (count > 1)})" if results.manifest.folds else values
        for values, count in counts.most_common()
    ]
    return record | {
        "metric": results.primary_metric.name,
        **_make_interval_fields("difference", variant.difference),
        "p_value": variant.p_value,
        "verdict": variant.verdict,
        "detectable_difference": variant.detectable_effect,
        "trivial_score": scores and scores.trivial_mean,
        "published": variant.entry.published_accuracy,
        "examples": variant.example_count,
        "groups": scores.unit_count if scores and scores.has_groups else None,
        "folds": results.manifest.folds,
        "tuned": "; ".join(tuned),
        "note": variant.note,
    }


def _make_interval_fields(name: str, interval: Interval) -> Record:
    mean, low, high = (None if x is None else float(x) for x in interval)
    margin = None if low is None or high is None else (high - low) / 2
    return {name: mean, f"{name}_margin": margin, f"{name}_low": low, f"{name}_high": high}


def _iterate_runs(variant: VariantResult, split: str, names: list[str]) -> Iterator[Record]:
    for run in variant.runs:
        yield {
            "split": split,
            "seed": run.spec.seed,
            "status": run.status,
            **{name: run.measurements.get(name) for name in names},
            "fold": run.spec.fold,
            "tuned": format_fields(run.spec.tuned_values),
            "unstable": run.instability,
        }


def _iterate_trials(variant: VariantResult, names: list[str]) -> Iterator[Record]:
    for trial in variant.trials:
        yield {
            "fold": trial.spec.fold,
            "values": format_fields(trial.spec.tuned_values),
            "status": trial.status,
            "chosen": any(trial is best for best in variant.best_trials),
            **{name: trial.measurements.get(name) for name in names},
            "unstable": trial.instability,
        }


def _iterate_groups(results: StudyResults, variant: VariantResult) -> Iterator[Record]:
    """Yields the task's first metric on each named group."""
    if scores := variant.get_scores(results.metrics[0]):
        names, ids, counts = np.unique(scores.group_names, return_inverse=True, return_counts=True)
        totals = np.bincount(ids, (scores.values * scores.weights).sum(0))
        means = totals / np.bincount(ids, scores.weights.sum(0))
        for name, count, mean in zip(names.tolist(), counts.tolist(), means, strict=True):
            if name:
                yield {"group": name, "examples": count, results.metrics[0].name: mean}


def _compute_class_scores(variant: VariantResult) -> list[Record]:
    """Returns each class's recall, precision and F1 score, as means over seeds."""
    if not (tables := list(variant.predictions.values())):
        return []
    from sklearn.metrics import precision_recall_fscore_support  # It is slow to import.

    files, labels = (np.concatenate([t[name] for t in tables]) for name in ("file", "label"))
    names, counts = np.unique(labels[np.unique(files, return_index=True)[1]], return_counts=True)
    by_seed = [
        precision_recall_fscore_support(
            t["label"], t["predicted"], labels=names, average=None, zero_division=0
        )
        for t in tables
    ]
    *scores, support = np.swapaxes(by_seed, 0, 1)
    means = (np.average(score, 0, support > 0).tolist() for score in scores)
    return [
        {"class": name, "examples": count, "recall": recall, "precision": precision, "f1": f1}
        for name, count, precision, recall, f1 in zip(
            names.tolist(), counts.tolist(), *means, strict=True
        )
    ]
