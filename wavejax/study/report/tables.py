"""Formats the rows of a report's CSV files as tables. A column without values is left out."""

import collections
from collections.abc import Callable, Mapping, Sequence

from wavejax.study import robustness, statistics
from wavejax.study.report import formats
from wavejax.study.report.formats import Column, Section, format_heading, format_score
from wavejax.study.report.records import Record
from wavejax.study.variant_results import VariantResult
from wavejax.study.verdicts import StudyResults
from wavejax.tasks import Metric
from wavejax.tasks.classification import ACCURACY

_MAX_BREAKDOWN_ROWS = 200  # The CSV files have all rows.

# The sentence that explains a column, by its name in `results.csv`.
_NOTES = {
    "difference": "A difference is from the first variant, paired by seed and image, with "
    'Bonferroni\'s correction. "No clear difference" does not show that two variants are equal.',
    "majority_accuracy": "Majority is the accuracy of always predicting the most frequent class.",
    "trivial_score": "Trivial is the score without a model.",
    "balanced_accuracy": "Balanced accuracy is the mean recall of the classes.",
    "macro_f1": "Macro-F1 is the mean F1 score of the classes.",
    "detectable_difference": "The minimum detectable effect is the true difference that this "
    f"study would find {statistics.POWER:.0%} of the time.",
    "tuned": "Tuned values were chosen by the first seed's score on separate validation images.",
    "train_seconds": "Training is the time of one run.",
    "multiplies": "MACs are the multiply-accumulates for one image.",
    "latency_seconds": "Latency is for one image, on the machine that ran the study.",
    "peak_bytes": "Memory counts the weights, one image and the intermediate values.",
    "shift_consistency": "Shift consistency is how often the predicted class is unchanged by a "
    "shift of one pixel.",
}


def make_summary_tables(results: StudyResults, records: Sequence[Record]) -> list[Section]:
    """Returns the tables that have a row for each variant, from the rows of `results.csv`."""

    def format_column(header: str, name: str, spec: str = "", scale: float = 1) -> Column:
        values = (record.get(name) for record in records)
        cells = ["" if value is None else format(value * scale, spec) for value in values]
        return Column(header, cells, _NOTES.get(name, ""))

    def format_scores(header: str, name: str, metric: Metric, unit: str = "") -> Column:
        cells = [format_score(record.get(name), metric) for record in records]
        return Column(format_heading(header, unit or metric.unit), cells, _NOTES.get(name, ""))

    def format_intervals(name: str, sign: str = "") -> list[str]:
        keys = name, f"{name}_low", f"{name}_high"
        rows = ([format_score(record[key], primary, sign) for key in keys] for record in records)
        return [f"{mean} [{low}, {high}]" if low else mean for mean, low, high in rows]

    primary = results.primary_metric
    unit = formats.get_difference_unit(primary)
    p_values = format_column("p", "p_value", ".3f").cells
    verdict_columns = [
        Column("Seeds", list(map(_format_seed_count, results.variants))),
        Column(
            format_heading(primary.label, primary.unit),
            format_intervals(primary.name),
            _describe_scores(results),
        ),
        Column("Difference", format_intervals("difference", "+"), _NOTES["difference"]),
        Column("p", [cell.replace("0.000", "<0.001") for cell in p_values]),
        format_column("Verdict", "verdict"),
        format_column("Published (test)", "published", "g", 100),
    ]
    score_columns = [
        format_column("Images", "examples", ","),
        format_scores("Majority", "majority_accuracy", ACCURACY)
        if "majority_accuracy" in records[0]
        else format_scores("Trivial", "trivial_score", primary),
        *(format_scores(m.label, m.name, m) for m in results.metrics if m != primary),
        format_scores("Macro-F1", "macro_f1", ACCURACY),
        format_scores("Minimum detectable effect", "detectable_difference", primary, unit),
        format_column("Tuned", "tuned"),
    ]
    cost_columns = [
        format_column("Parameters", "parameters", ",.0f"),
        format_column("MACs (M)", "multiplies", ",.2f", 1e-6),
        format_column("Training (s)", "train_seconds", ",.1f"),
        format_column("Latency (ms)", "latency_seconds", ",.2f", 1e3),
        format_column("Memory (MB)", "peak_bytes", ",.2f", 1e-6),
    ]
    robustness_columns = [
        _make_clean_accuracy_column(results),
        format_column("Shift consistency (%)", "shift_consistency", ".2f", 100),
        *(_make_corruption_column(kind, records) for kind in robustness.CORRUPTIONS),
    ]
    labels = Column("Variant", [variant.label for variant in results.variants])
    return [
        Section(title, [labels, *filled_columns], plots=plots)
        for title, columns, plots in [
            (results.title, verdict_columns, ["verdicts", "trend", "examples"]),
            ("Other scores", score_columns, []),
            ("Cost", cost_columns, ["accuracy"]),
            ("Robustness", robustness_columns, ["robustness"]),
        ]
        if (filled_columns := [column for column in columns if any(column.cells)])
    ]


def make_breakdown_tables(
    results: StudyResults, files: Mapping[str, Sequence[Record]]
) -> list[Section]:
    """Returns the scores by class, by group and by tuned value, with a column for each variant."""
    metrics = {metric.name: metric for metric in results.metrics}
    tuning_metrics = {v.entry.label: metrics[v.entry.tuning_metric] for v in results.variants}

    def format_trials(trials: Sequence[Record]) -> str:
        metric = tuning_metrics[trials[0]["variant"]]
        scores = [trial[metric.name] for trial in trials if trial["status"] == "finished"]
        cell = metric.format_value(sum(scores) / len(scores)) if scores else trials[0]["status"]
        return cell + (" (unstable)" if any(trial["unstable"] for trial in trials) else "")

    def make_table(records: Sequence[Record], key: str, metric: Metric) -> Section:
        columns = _pivot_records(records, key, lambda r: format_score(r[0][metric.name], metric))
        if columns:
            counts = {record[key]: f"{record['examples']:,}" for record in records}
            columns.insert(1, Column("Images", [counts[name] for name in columns[0].cells]))
        return Section(format_heading(f"{metric.label} by {key}", metric.unit), columns)

    recall = ACCURACY._replace(name="recall", label="recall")
    tuning_columns = _pivot_records(files["report.tuning.csv"], "values", format_trials)
    return [
        make_table(files["report.classes.csv"], "class", recall),
        make_table(files["report.groups.csv"], "group", results.metrics[0]),
        Section("Tuning: each value's score on the images that choose among them", tuning_columns),
    ]


def _pivot_records(
    records: Sequence[Record], key: str, format_cell: Callable[[Sequence[Record]], str]
) -> list[Column]:
    """Returns a column with the values of `key`, and then a column for each variant."""
    cells: dict[str, dict[str, list[Record]]] = collections.defaultdict(dict)
    for record in records:
        cells[record["variant"]].setdefault(record[key], []).append(record)
    all_names = list(dict.fromkeys(record[key] for record in records))
    names = all_names[:_MAX_BREAKDOWN_ROWS]
    note = f"The first {len(names)} of {len(all_names):,}." if names != all_names else ""
    columns = [
        Column(label, [format_cell(by_name[name]) if name in by_name else "" for name in names])
        for label, by_name in cells.items()
    ]
    return columns and [Column(key.capitalize(), names, note), *columns]


def _format_seed_count(variant: VariantResult) -> str:
    noun = " runs" if len(variant.runs) > len(variant.entry.seeds) else ""
    counts = {status: variant.count_runs(status) for status in ("failed", "pending")}
    incomplete = [f"{count}{noun} {status}" for status, count in counts.items() if count]
    return ", ".join([str(len(variant.complete_seeds)), *incomplete])


def _describe_scores(results: StudyResults) -> str:
    """Returns what the scores are, and what their intervals cover."""
    matrices = [variant.get_scores(results.primary_metric) for variant in results.scored_variants]
    has_groups = any(scores and scores.has_groups for scores in matrices)
    sources = "the choice of " + ("groups of images" if has_groups else "images")
    if not all(matrices):
        sources = "only the seeds for runs with no predictions"
    elif any(len(variant.complete_seeds) > 1 for variant in results.variants):
        sources = f"the seeds and {sources}"
    if results.manifest.folds:
        sources += ", widened for the overlap of the folds' training sets"
    return (
        "A score is that of the last epoch, as a mean over seeds. Brackets hold 95% intervals "
        f"that cover {sources}."
    )


def _make_clean_accuracy_column(results: StudyResults) -> Column:
    """Returns a column that is empty unless robustness was measured on a sample of the split."""
    runs = [run.measurements for variant in results.variants for run in variant.runs]
    sizes = [(run.get("robustness_examples", 0), run.get("examples", 0)) for run in runs]
    size = max((sample for sample, total in sizes if sample < total), default=0)
    means = [variant.average_measurement("clean_accuracy") for variant in results.variants]
    cells = [f"{100 * mean:.1f}" if size and mean is not None else "" for mean in means]
    return Column("Clean (%)", cells, f"These are measured on a sample of {size:,} images.")


def _make_corruption_column(kind: str, records: Sequence[Record]) -> Column:
    corruption, cells = robustness.CORRUPTIONS[kind], []
    for record in records:
        means = [record.get(robustness.ACCURACY_NAMES[kind, s]) for s in corruption.severities]
        parts = ["-" if mean is None else f"{100 * mean:.1f}" for mean in means]
        cells.append("" if set(parts) == {"-"} else " / ".join(parts))
    description = corruption.description.format(" / ".join(map(str, corruption.severities)))
    name = kind.capitalize()
    return Column(f"{name} (%)", cells, f"{name} is the accuracy under {description}.")
