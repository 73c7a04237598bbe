"""Compares each variant of a study with the baseline."""

import dataclasses
import functools

import numpy as np

from wavejax.study import run_results, statistics
from wavejax.study.directory import StudyDirectory, StudyManifest
from wavejax.study.statistics import SIGNIFICANCE_LEVEL, Estimate, Interval
from wavejax.study.variant_results import ScoreMatrix, VariantResult
from wavejax.tasks import Metric
from wavejax.training.run_directory import RunDirectory

BETTER = "better"
WORSE = "worse"
NO_DIFFERENCE = "no clear difference"
NO_VERDICT = "no verdict"
TRIVIAL = "no better than guessing"
UNSTABLE = "unstable"

# A seed has collapsed if its gain over the trivial baseline is below this fraction of the mean.
_MIN_SEED_GAIN_RATIO = 0.1

_TARGET_COLUMNS = ("label", "target")


@dataclasses.dataclass(frozen=True)
class StudyResults:
    """A study's results on one split. The first variant is the baseline."""

    manifest: StudyManifest
    split: str
    variants: list[VariantResult]

    @property
    def scored_variants(self) -> list[VariantResult]:
        """The variants that have a complete seed."""
        return [variant for variant in self.variants if variant.complete_seeds]

    @functools.cached_property
    def metrics(self) -> tuple[Metric, ...]:
        """The metrics of the task. Only their names are known until a seed is complete."""
        if self.scored_variants:
            return self.scored_variants[0].metadata.task.metrics
        return tuple(Metric(name, name) for name in self.variants[0].entry.metric_names)

    @functools.cached_property
    def primary_metric(self) -> Metric:
        """The metric of the verdicts: the task's first, unless a variant's recipe sets another."""
        if all(variant.predictions for variant in self.scored_variants):
            for variant in self.scored_variants:
                if (metric := variant.metadata.task.primary_metric) != self.metrics[0]:
                    return metric
        return self.metrics[0]

    @property
    def title(self) -> str:
        """The name of the reported score, such as `Validation accuracy`."""
        split = "Cross-validated" if self.manifest.folds else self.split.capitalize()
        return f"{split} {self.primary_metric.label}"


def read_results(study: StudyDirectory, split: str | None = None) -> StudyResults:
    """Reads a study's runs, and assigns the verdicts."""
    manifest = study.read_manifest()
    results = StudyResults(manifest, manifest.resolve_split(split), [])
    for entry in manifest.variants:
        variant = VariantResult(entry, [])
        for fold in manifest.fold_indices:
            trials, runs = run_results.read_fold(study, entry, fold, results.split)
            variant.runs += runs
            variant.trials += trials
        variant.runs.sort(key=lambda run: run.spec.seed)
        results.variants.append(variant)
    assign_verdicts(results)
    return results


def assign_verdicts(results: StudyResults) -> None:
    """Sets each variant's difference, p-value, detectable effect, verdict and note."""
    metric, (baseline, *others) = results.primary_metric, results.variants
    for variant in results.variants:
        variant.verdict, variant.note = _diagnose_runs(variant)
    comparisons = []
    for variant in others:
        own, reference = (each.compute_seed_scores(metric) for each in (variant, baseline))
        differences = {seed: own[seed] - reference[seed] for seed in own if seed in reference}
        if differences:
            variant.difference = Interval(float(np.mean(list(differences.values()))))
        if variant.verdict:
            continue
        outcome = _estimate_paired_difference(variant, baseline, differences, results)
        if isinstance(outcome, Estimate):
            comparisons.append((variant, outcome))
        else:
            variant.verdict, variant.note = NO_VERDICT, outcome
    baseline.verdict = baseline.verdict or "baseline"

    span = metric.bounds[1] - metric.bounds[0]
    for variant, estimate in comparisons:
        variant.difference = estimate.compute_interval(len(comparisons), (-span, span))
        variant.p_value = float(estimate.compute_p_value(len(comparisons)))
        variant.verdict = BETTER if (estimate.mean > 0) == metric.higher_is_better else WORSE
        if variant.predictions and baseline.predictions:
            variant.detectable_effect = float(estimate.compute_detectable_effect(len(comparisons)))
        else:
            variant.verdict += " on these images"
        if variant.p_value >= SIGNIFICANCE_LEVEL:
            variant.verdict = NO_DIFFERENCE


def _diagnose_runs(variant: VariantResult) -> tuple[str, str]:
    """Returns the verdict and note of a variant whose runs cannot be compared, or `("", "")`."""
    if unstable_runs := [run for run in variant.runs if run.instability]:
        run = unstable_runs[0]
        return UNSTABLE, (
            f"training was unstable in {len(unstable_runs)} of {len(variant.runs)} runs. In "
            f"{run.spec.format_seed_and_fold()}, {run.instability}. Lower train.learning_rate, "
            "or let --tune choose it"
        )
    if failure_count := variant.count_runs("failed"):
        return "failed", f"{failure_count} of {len(variant.runs)} runs failed"
    if not variant.complete_seeds:
        return "pending", "no seed has finished yet"
    if variant.entry.exclusion_reason:
        return NO_VERDICT, variant.entry.exclusion_reason
    return _compare_with_trivial_baseline(variant)


def _compare_with_trivial_baseline(variant: VariantResult) -> tuple[str, str]:
    """Checks the variant and each of its seeds, on the metric that its own recipe optimises."""
    metric = variant.metadata.task.primary_metric
    if not (scores := variant.get_scores(metric)):
        return _compare_with_chance(variant)
    seed_scores, sign = variant.compute_seed_scores(metric), 1 if metric.higher_is_better else -1
    mean, trivial_mean = np.average(scores.values, weights=scores.weights), scores.trivial_mean
    trivial = f"{scores.trivial_description}, which scores {metric.format_value(trivial_mean)}"
    if statistics.is_binary(scores.values):
        proportions = [p if metric.higher_is_better else 1 - p for p in (mean, trivial_mean)]
        is_better = statistics.exceeds_proportion(proportions[0], proportions[1], scores.weights[0])
    else:
        gain = statistics.estimate_difference(
            scores.values, scores.trivial_values, statistics.Sampling(scores.weights)
        )
        is_better = sign * gain.mean > 0 and gain.compute_p_value() / 2 < SIGNIFICANCE_LEVEL
    if not is_better:
        return TRIVIAL, (
            f"its {metric.label} of {metric.format_value(mean)} on {variant.example_count:,} "
            f"images is not clearly better than {trivial}"
        )
    seed = min(seed_scores, key=lambda seed: sign * seed_scores[seed])
    if (seed_scores[seed] - trivial_mean) / (mean - trivial_mean) < _MIN_SEED_GAIN_RATIO:
        score = metric.format_value(seed_scores[seed])
        return UNSTABLE, f"the {metric.label} of seed {seed}, {score}, is near that of {trivial}"
    return "", ""


def _compare_with_chance(variant: VariantResult) -> tuple[str, str]:
    """Checks runs without predictions against a uniform choice among the model's outputs."""
    task = variant.metadata.task
    metric, chance = task.metrics[0], 1 / task.output_count
    mean = variant.average_measurement(metric.name) or 0
    if statistics.exceeds_proportion(mean, chance, np.ones(variant.example_count or 1)):
        return "", ""
    score, chance_score = metric.format_value(mean), metric.format_value(chance)
    return TRIVIAL, f"its {metric.label} of {score} is not clearly above chance, {chance_score}"


def _estimate_paired_difference(
    variant: VariantResult,
    baseline: VariantResult,
    seed_differences: dict[int, float],
    results: StudyResults,
) -> Estimate | str:
    """Returns the difference from the baseline, or the reason why it cannot be tested."""
    seeds, metric = list(seed_differences), results.primary_metric
    if baseline.verdict:
        return f'the baseline\'s verdict is "{baseline.verdict}"'
    if not seeds:
        return "it has no finished seed in common with the baseline"
    own, reference = variant.get_scores(metric, seeds), baseline.get_scores(metric, seeds)
    if own and reference:
        is_paired = _has_same_examples(own, reference) and (
            variant.entry.data_fingerprint == baseline.entry.data_fingerprint
            or all(_has_same_content(variant, baseline, seed, results.split) for seed in seeds)
        )
    else:
        is_paired = variant.metadata.data_fingerprint == baseline.metadata.data_fingerprint
    if not is_paired:
        reason = "it was scored on other images than the baseline, so the two cannot be paired"
        if variant.entry.config.get("data.train_per_class"):
            reason += ". With data.train_per_class, variants share only a fixed test split"
        return reason
    min_seed_count = statistics.MIN_SEED_COUNT if own and reference else 2
    if len(seeds) < min_seed_count:
        return f"a verdict needs {min_seed_count} seeds, and it has {len(seeds)}"
    if not (own and reference):
        differences = list(seed_differences.values())
        return statistics.estimate_across_seeds(differences, variant.example_count or 1)
    coarser = min(own, reference, key=lambda scores: scores.unit_count)
    if coarser.unit_count < 2:
        return "all its images belong to one group. --folds scores every group"
    sampling = variant.get_sampling(coarser)
    return statistics.estimate_difference(own.values, reference.values, sampling)


def _has_same_examples(first: ScoreMatrix, second: ScoreMatrix) -> bool:
    return np.array_equal(first.files, second.files) and np.allclose(first.weights, second.weights)


def _has_same_content(first: VariantResult, second: VariantResult, seed: int, split: str) -> bool:
    """Returns whether one seed scored the same pixels and targets in variants of two sources."""
    for pair in zip(first.complete_seeds[seed], second.complete_seeds[seed], strict=True):
        if len({run.metadata and run.metadata.data_fingerprint for run in pair}) == 1:
            continue
        splits = [RunDirectory(run.path).read_splits() for run in pair]
        digests = [stored.digests[stored.indices[split]] for stored in splits if stored]
        if len(digests) < 2 or not np.array_equal(*digests):
            return False
    tables = first.predictions[seed], second.predictions[seed]
    return all(
        np.array_equal(tables[0][name], tables[1][name])
        for name in _TARGET_COLUMNS
        if name in tables[0]
    )
