"""The sentences of a report: its finding, warnings, data and recipe."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from wavejax import config as configs
from wavejax.data.settings import SOURCE_DEPENDENT_DEFAULTS
from wavejax.study import verdicts
from wavejax.study.directory import VariantEntry
from wavejax.study.report.formats import Section, format_score, get_difference_unit
from wavejax.study.variant_results import VariantResult
from wavejax.study.verdicts import StudyResults
from wavejax.tasks import Metric

_MAX_LISTED_LABELS = 6


def describe_finding(results: StudyResults) -> str:
    """Returns the study's conclusion in one sentence."""
    metric, (baseline, *others) = results.primary_metric, results.variants
    tested = [variant for variant in others if variant.p_value is not None]
    if not tested:
        return _describe_untested_study(results)
    clauses = [
        _describe_differences(matching, verdict, baseline, metric)
        for verdict in (verdicts.BETTER, verdicts.WORSE)
        if (matching := [variant for variant in tested if variant.verdict.startswith(verdict)])
    ]
    inconclusive = [variant for variant in tested if variant.verdict == verdicts.NO_DIFFERENCE]
    if not clauses:
        labels = f"{baseline.label} and {_join_labels(tested, 'or')}"
        clauses.append(f"there is no clear difference in {metric.label} between {labels}")
        if effects := list(filter(None, (variant.detectable_effect for variant in tested))):
            span = metric.bounds[1] - metric.bounds[0]
            size = _format_range([min(effect, span) for effect in effects], metric)
            clauses.append(f"the minimum detectable effect is about {size}")
    elif inconclusive:
        clauses.append(f"there is no clear difference for {_join_labels(inconclusive)}")
    if untested := [variant for variant in others if variant.p_value is None]:
        clauses.append(f"there is no verdict on {_join_labels(untested)}")
    caveat = "" if all(variant.predictions for variant in (baseline, *tested)) else " (seeds only)"
    return f"On {_describe_examples(results, baseline)}{caveat}, {'; '.join(clauses)}."


def list_warnings(results: StudyResults) -> list[str]:
    """Returns why variants have no verdict, and the caveats on the reported scores."""
    variants_by_note = collections.defaultdict(list)
    for variant in results.variants:
        for note in filter(None, [variant.note, *_iterate_tuning_warnings(variant)]):
            variants_by_note[note].append(variant)
    for variant in results.scored_variants:
        if not variant.predictions:
            variants_by_note[
                "the runs stored no predictions, so the intervals and p-values cover only the "
                "seeds, not the choice of images. Repeat the compare command to cover both"
            ].append(variant)
        elif len(variant.complete_seeds) == 1:
            variants_by_note["with one seed, the interval covers only the images"].append(variant)
    warnings = [f"{_join_labels(variants)}: {note}." for note, variants in variants_by_note.items()]
    if not (results.manifest.folds or results.variants[0].entry.has_validation):
        warnings.append(
            "The runs have no validation split, so these scores are from the test split. If you "
            "choose a variant by them, its score is optimistic. --folds leaves a source's own test "
            "split unused."
        )
    return warnings


def make_text_sections(results: StudyResults) -> list[Section]:
    """Returns the lists of the failed runs, of facts about the data, and of the recipe."""
    failures = [
        f"{variant.label}, {run.spec.format_seed_and_fold()}: {run.failure}"
        for variant in results.variants
        for run in variant.runs
        if run.status == "failed"
    ]
    return [
        Section("Failed runs", items=failures),
        Section("Data", items=_describe_data(results) if results.scored_variants else []),
        Section("Recipe", items=_describe_recipe(results)),
    ]


def is_number(value: Any) -> bool:
    """Returns whether a field's value is an integer or a float, and not a boolean."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def _describe_data(results: StudyResults) -> list[str]:
    """Returns lines on the source, its splits, and the trivial baseline."""
    variant, metric = results.scored_variants[0], results.primary_metric
    train_count = round(variant.average_measurement("train_examples") or 0)
    config = variant.entry.config
    lines = [
        f"Source: {config['data.path'] or config['data.name']}",
        *variant.metadata.data_description,
        f"Trained on {train_count:,} images, and scored on {_describe_examples(results, variant)}.",
    ]
    if fold_count := results.manifest.folds:
        lines.append(
            f"Each image is tested in one of {fold_count} folds. Fold 0's splits are shown."
        )
    if scores := variant.get_scores(metric):
        lines.append(
            f"The trivial baseline is {scores.trivial_description}. Its {metric.label} is "
            f"{metric.format_value(scores.trivial_mean)}."
        )
    data_fields = {key: value for key, value in config.items() if key.startswith("data.")}
    if not all(data_fields.items() <= other.entry.config.items() for other in results.variants):
        lines.append(
            f"These counts are those of {variant.label}. Other variants' data fields differ."
        )
    return lines


def _describe_recipe(results: StudyResults) -> list[str]:
    """Returns the used fields that all variants share, by section, and then each variant's own."""
    used_fields = [_get_used_fields(variant.entry) for variant in results.variants]
    shared_fields = {
        key: value
        for key, value in used_fields[0].items()
        if all(key in fields and fields[key] == value for fields in used_fields)
    }
    sections = collections.defaultdict(list)
    for key, value in shared_fields.items():
        section, _, name = key.partition(".")
        sections[section].append(f"{name}={value}")
    lines = [f"{section}: {', '.join(settings)}" for section, settings in sections.items()]
    for variant, fields in zip(results.variants, used_fields, strict=True):
        parts = [
            *(f"{key}={value}" for key, value in fields.items() if key not in shared_fields),
            *(f"{key} chosen from {values}" for key, values in variant.entry.tune.items()),
            f"seeds {', '.join(map(str, variant.entry.seeds))}",
        ]
        lines.append(f"Variant {variant.label}: {'; '.join(parts)}")
    return lines


def _describe_differences(
    variants: Sequence[VariantResult], verdict: str, baseline: VariantResult, metric: Metric
) -> str:
    intervals = [sorted(map(abs, variant.difference)) for variant in variants]
    size = _format_range([mean for _, mean, _ in intervals], metric)
    comparison = f"{size} {verdict} than {baseline.label} in {metric.label}"
    if len(variants) > 1:
        return f"{_join_labels(variants)} are {comparison}"
    return (
        f"{_join_labels(variants)} is {comparison} (interval {_format_range(intervals[0], metric)})"
    )


def _describe_untested_study(results: StudyResults) -> str:
    metric, (baseline, *others) = results.primary_metric, results.variants
    if not (others or baseline.note):
        score = baseline.estimate_score(metric)
        text = f"the {metric.label} of {baseline.label} is {metric.format_value(score.mean)}"
        if score.low is not None:
            text += f" (95% interval {' to '.join(map(metric.format_value, score[1:]))})"
        return f"On {_describe_examples(results, baseline)}, {text}."
    note = next(variant.note for variant in results.variants if variant.note)
    labels = _join_labels([variant for variant in results.variants if variant.note == note])
    scope = f" on {_describe_examples(results, baseline)}" if baseline.complete_seeds else ""
    return f"There is no verdict{scope}: for {labels}, {note}."


def _describe_examples(results: StudyResults, variant: VariantResult) -> str:
    """Returns what a variant was scored on, such as `200 test images in 20 groups`."""
    split = "cross-validated" if results.manifest.folds else results.split
    text = f"{variant.example_count:,} {split} image{'s' * (variant.example_count != 1)}"
    scores = variant.get_scores(results.primary_metric)
    if scores and (unit_count := scores.unit_count) < len(scores.files):
        text += f" in {unit_count:,} group{'s' * (unit_count > 1)}"
    return text


def _iterate_tuning_warnings(variant: VariantResult) -> Iterator[str]:
    selections = [trial.spec.tuned_values for trial in variant.best_trials]
    for key, candidates in variant.entry.tune.items():
        if not all(map(is_number, candidates)):
            continue
        for extreme, adjective in ((min(candidates), "smallest"), (max(candidates), "largest")):
            count = sum(selection[key] == extreme for selection in selections)
            if 2 * count > len(selections) and extreme != 0:
                folds = f" in {count} of {len(selections)} folds" if len(selections) > 1 else ""
                yield (
                    f"the best {key}{folds} was {extreme:g}, the {adjective} that was tried, so a "
                    "better value may lie beyond it. Extend the list with --tune"
                )


def _get_used_fields(entry: VariantEntry) -> dict[str, Any]:
    """Returns the fields of a variant that are set, have an effect, and are not tuned."""
    unused = configs.list_unused_keys(entry.config) | {"data.tuning"}
    # A source may ignore these defaults. `_describe_data` states how it was read and split.
    defaults = {f"data.{name}": value for name, value in SOURCE_DEPENDENT_DEFAULTS.items()}
    unused |= {key for key, value in defaults.items() if entry.config[key] == value}
    return {
        key: value
        for key, value in entry.config.items()
        if value not in (None, "", []) and key not in unused and key not in entry.tune
    }


def _join_labels(variants: Sequence[VariantResult], conjunction: str = "and") -> str:
    labels = [f'"{v.label}"' if "," in v.label else v.label for v in variants]
    if len(labels) > _MAX_LISTED_LABELS:
        labels[_MAX_LISTED_LABELS - 1 :] = [f"{len(labels) - _MAX_LISTED_LABELS + 1} more"]
    return f"{', '.join(labels[:-1])} {conjunction} {labels[-1]}" if len(labels) > 1 else labels[0]


def _format_range(differences: Iterable[float], metric: Metric) -> str:
    """Formats the smallest and the largest of some differences, such as `1.20 to 3.40 points`."""
    ordered = sorted(differences)
    limits = dict.fromkeys(format_score(ordered[index], metric) for index in (0, -1))
    return f"{' to '.join(limits)} {get_difference_unit(metric)}".rstrip()
