"""Verdicts and report text, on synthetic predictions."""

import dataclasses
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics

from wavejax.study import run_results
from wavejax.study.directory import RunSpec, StudyManifest, VariantEntry
from wavejax.study.report import formats, records, tables, text
from wavejax.study.run_results import RunResult
from wavejax.study.variant_results import VariantResult
from wavejax.study.verdicts import StudyResults, assign_verdicts
from wavejax.tasks import Classification

CLASS_NAMES = np.array(["cat", "dog", "owl"])
BALANCED_LABELS = np.arange(300) % 3
IMBALANCED_LABELS = (np.arange(400) < 20).astype(int)
RATE = "train.learning_rate"
MISSING_PATH = Path(__file__).with_name("no_such_run")


def make_variant(
    label,
    correctness,
    labels=BALANCED_LABELS,
    groups=None,
    first_file=0,
    fingerprint="same",
    is_balanced=False,
    fold=None,
    **run_fields,
):
    """Returns a variant with one run for each row of booleans in `correctness`."""
    task = Classification(tuple(CLASS_NAMES), is_balanced)
    names, seeds = [metric.name for metric in task.metrics], list(range(len(correctness)))
    entry = VariantEntry(label, label, seeds, {}, names, task.primary_metric.name, fingerprint)
    columns = {
        "file": np.array([f"{first_file + index:04}.png" for index in range(len(labels))]),
        "group": np.full(len(labels), "") if groups is None else groups.astype(str),
        "label": CLASS_NAMES[labels],
    }
    runs = []
    for seed, is_correct in enumerate(correctness):
        predicted = CLASS_NAMES[np.where(is_correct, labels, (labels + 1) % 3)]
        run = RunResult(
            RunSpec(entry, seed, fold, {}),
            MISSING_PATH,
            "finished",
            measurements={"accuracy": is_correct.mean(), "examples": len(labels)},
            predictions=columns | {"predicted": predicted},
            metadata=SimpleNamespace(task=task, data_fingerprint=fingerprint),
        )
        runs.append(dataclasses.replace(run, **run_fields))
    return VariantResult(entry, runs)


def draw_correctness(accuracy, seed_count=3, image_count=300, seed=0):
    return np.random.RandomState(seed).random((seed_count, image_count)) < accuracy


def make_rows(results, file_name="results.csv"):
    return records.make_records(results)[file_name]


def compare_variants(*variants):
    results = StudyResults(StudyManifest([v.entry for v in variants]), "validation", list(variants))
    assign_verdicts(results)
    for variant in variants:
        _, low, high = variant.difference
        excludes_zero = low is not None and (low > 0 or high < 0)
        assert excludes_zero == variant.verdict.startswith(("better", "worse"))
    return results


def get_verdicts(*variants):
    return [variant.verdict for variant in compare_variants(*variants).variants]


def test_clear_and_unclear_differences():
    accuracies = {"base": 0.8, "good": 0.97, "bad": 0.6, "same": 0.8}
    variants = [
        make_variant(label, draw_correctness(accuracy, seed=seed))
        for seed, (label, accuracy) in enumerate(accuracies.items())
    ]
    finding = text.describe_finding(compare_variants(*variants))
    assert [v.verdict for v in variants] == ["baseline", "better", "worse", "no clear difference"]
    assert finding.startswith("On 300 validation images, good is 1")
    assert "points worse than base in accuracy" in finding
    assert finding.endswith("there is no clear difference for same.")


def test_all_intervals_widen_alike_with_the_number_of_variants():
    def compute_margins(*accuracies):
        variants = [
            make_variant(str(seed), draw_correctness(accuracy, 1, seed=seed).repeat(3, 0))
            for seed, accuracy in enumerate(accuracies)
        ]
        rows = make_rows(compare_variants(*variants))
        return [row["difference_margin"] for row in rows[1:]]

    # The least significant of five clear differences has the normal quantile of 0.5%, not 2.5%.
    ratio = compute_margins(0.6, 0.75, 0.9, 0.9, 0.9, 0.9)[0] / compute_margins(0.6, 0.75)[0]
    assert ratio == pytest.approx(2.576 / 1.960, rel=0.01)


def test_folds_double_the_variance_between_images():
    def compute_margin(fold):
        variants = [
            make_variant(str(seed), draw_correctness(0.8, 1, seed=seed).repeat(3, 0), fold=fold)
            for seed in range(2)
        ]
        return make_rows(compare_variants(*variants))[1]["difference_margin"]

    assert compute_margin(0) / compute_margin(None) == pytest.approx(2**0.5)


@pytest.mark.parametrize("is_balanced", [True, False])
def test_balanced_class_weights_give_verdicts_on_balanced_accuracy(is_balanced):
    indices = np.arange(400)
    recalls = {"base": (6, 372), "other": (18, 327)}  # Of 20 and of 380 images.
    variants = [
        make_variant(
            label,
            np.tile(
                np.where(IMBALANCED_LABELS, indices < minority, indices < 20 + majority), (3, 1)
            ),
            IMBALANCED_LABELS,
            is_balanced=is_balanced,
        )
        for label, (minority, majority) in recalls.items()
    ]
    results = compare_variants(*variants)
    row = make_rows(results)[1]
    assert (row["accuracy"], row["balanced_accuracy"]) == pytest.approx((0.8625, 0.8803), abs=1e-4)
    if is_balanced:
        assert (row["metric"], row["verdict"]) == ("balanced_accuracy", "better")
        assert row["difference"] == pytest.approx((12 / 20 - 45 / 380) / 2)
        assert (
            tables.make_summary_tables(results, make_rows(results))[0].title
            == "Validation balanced accuracy"
        )
    else:
        assert (row["metric"], row["verdict"]) == ("accuracy", "no better than guessing")


def test_one_balanced_variant_sets_the_metric_of_the_study():
    plain = make_variant("none", draw_correctness(0.9))
    balanced = make_variant("balanced", draw_correctness(0.9), is_balanced=True)
    assert compare_variants(plain, balanced).primary_metric.name == "balanced_accuracy"


def test_a_difference_on_a_few_images_is_not_confirmed_by_more_seeds():
    base = np.tile(np.arange(300) >= 30, (10, 1))
    other = np.tile((np.arange(300) >= 10) & (np.arange(300) < 286), (10, 1))
    results = compare_variants(make_variant("base", base), make_variant("other", other))
    assert results.variants[1].verdict == "no clear difference"
    assert "the minimum detectable effect is about 5." in text.describe_finding(results)


def test_a_gain_on_one_group_is_one_observation():
    groups = np.arange(300) // 30
    base, other = np.tile(groups > 1, (3, 1)), np.tile(groups > 0, (3, 1))
    assert get_verdicts(make_variant("a", base), make_variant("b", other))[1] == "better"
    results = compare_variants(
        make_variant("a", base, groups=groups), make_variant("b", other, groups=groups)
    )
    assert results.variants[1].verdict == "no clear difference"
    assert "300 validation images in 10 groups" in text.describe_finding(results)
    expected = {"variant": "a", "group": "1", "examples": 30, "accuracy": 0}
    assert make_rows(results, "report.groups.csv")[1] == expected


@pytest.mark.parametrize(
    ("options", "seed_count", "reason"),
    [
        ({"first_file": 100}, 3, "other images"),
        ({"fingerprint": "other"}, 3, "other images"),
        ({"groups": np.zeros(300)}, 3, "one group"),
        ({}, 2, "needs 3 seeds"),
        ({}, 1, "needs 3 seeds"),
    ],
)
def test_an_untestable_difference_gets_no_verdict(options, seed_count, reason):
    variant = make_variant("b", draw_correctness(0.95, seed_count), **options)
    results = compare_variants(make_variant("a", draw_correctness(0.6)), variant)
    assert (variant.verdict, variant.p_value) == ("no verdict", None)
    assert reason in text.describe_finding(results)


def test_models_that_only_match_the_majority_class_are_not_ranked():
    labels = np.repeat([0, 1, 2], [24, 15, 8])
    variants = [make_variant(str(n), np.tile(np.arange(47) < n, (3, 1)), labels) for n in (22, 27)]
    results = compare_variants(*variants)
    assert {variant.verdict for variant in variants} == {"no better than guessing"}
    assert "no verdict on 47 validation images" in text.describe_finding(results)
    assert "majority class, cat, which scores 51.06%" in text.list_warnings(results)[0]


def test_an_unstable_variant_gets_no_verdict_and_an_unstable_baseline_gives_none():
    def make_stable():
        return make_variant("stable", draw_correctness(0.9))

    def make_unstable():
        return make_variant("unstable", draw_correctness(0.6), instability="its loss rose")

    assert get_verdicts(make_stable(), make_unstable()) == ["baseline", "unstable"]
    assert get_verdicts(make_unstable(), make_stable()) == ["unstable", "no verdict"]
    one_collapsed_seed = np.vstack([draw_correctness(0.9, 2), BALANCED_LABELS == 0])
    assert get_verdicts(make_stable(), make_variant("b", one_collapsed_seed))[1] == "unstable"


@pytest.mark.parametrize(
    ("losses", "is_unstable"),
    [
        ([20.9, 5.7, 0.70, 0.53], True),  # lift+max on faces, at too high a learning rate.
        ([20.9, 0.1], True),
        ([4.1, 0.7, 0.6], True),
        ([0.6, 0.1, 0.02, 0.5], True),
        ([2.7, 0.9, 0.13], False),
        ([0.8, 0.7, 0.6, 0.62], False),
        ([], False),
    ],
)
def test_detect_instability(losses, is_unstable):
    assert bool(run_results.detect_instability(losses, np.log(2))) == is_unstable


def test_runs_without_predictions_state_what_their_intervals_cover():
    variants = [
        make_variant(str(accuracy), draw_correctness(accuracy), predictions=None)
        for accuracy in (0.6, 0.9, 0.33)
    ]
    results = compare_variants(*variants)
    expected = ["baseline", "better on these images", "no better than guessing"]
    assert [variant.verdict for variant in variants] == expected
    assert "cover only the seeds" in text.list_warnings(results)[-1]


def test_class_scores_equal_scikit_learns():
    labels = np.repeat([0, 1, 2], [200, 70, 30])
    variant = make_variant("a", draw_correctness(np.where(labels, 0.5, 0.95)), labels)
    [row] = make_rows(compare_variants(variant))
    pairs = [(run.predictions["label"], run.predictions["predicted"]) for run in variant.runs]
    expected = {
        "balanced_accuracy": np.mean([metrics.balanced_accuracy_score(*pair) for pair in pairs]),
        "macro_f1": np.mean([metrics.f1_score(*pair, average="macro") for pair in pairs]),
        "majority_accuracy": 2 / 3,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def make_trial(rate, score, loss=1.0, is_balanced=False, **run_fields):
    """Returns a trial whose balanced accuracy is the complement of its accuracy, `score`."""
    [run] = make_variant("a", draw_correctness(0.9, 1), is_balanced=is_balanced).runs
    measurements = {"accuracy": score, "balanced_accuracy": 1 - score, "loss": loss}
    spec = run.spec._replace(tuned_values={RATE: rate})
    return dataclasses.replace(run, spec=spec, measurements=measurements, **run_fields)


def test_the_best_trial_is_stable_then_has_the_best_score_then_the_lower_loss():
    trials = [make_trial(1, 0.8), make_trial(2, 0.9), make_trial(3, 0.9, loss=0.5)]
    trials.append(make_trial(4, 1, instability="its loss rose"))
    diverged = make_trial(5, 0, status="failed", instability="its loss became non-finite")
    assert run_results.select_best_trial([*trials, diverged]) is trials[2]
    assert run_results.select_best_trial([*trials, make_trial(5, 0, status="pending")]) is None
    assert run_results.select_best_trial([*trials, make_trial(5, 0, status="failed")]) is None
    assert run_results.select_best_trial([diverged]) is None


def test_balanced_class_weights_are_tuned_on_balanced_accuracy():
    trials = [make_trial(1, 0.9, is_balanced=True), make_trial(2, 0.2, is_balanced=True)]
    assert run_results.select_best_trial(trials) is trials[1]


@pytest.mark.parametrize(("best_rate", "adjective"), [(1, "smallest"), (2, None), (3, "largest")])
def test_a_best_value_at_an_end_of_the_candidates_gives_a_warning(best_rate, adjective):
    variant = make_variant("a", draw_correctness(0.9))
    variant.entry.tune[RATE] = [2, 1, 3]
    variant.trials = [make_trial(rate, 0.9 if rate == best_rate else 0.8) for rate in (2, 1, 3)]
    warnings = text.list_warnings(compare_variants(variant))
    assert [adjective in warning for warning in warnings] == ([True] if adjective else [])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_compiles_alone_and_inside_a_paper(tmp_path):
    labels = (r"<b>&_%|$x^$ \end{document}", "[*] café łódź 猫 \x07 \ud800")
    variants = [make_variant(label, draw_correctness(0.9, seed=len(label))) for label in labels]
    results = compare_variants(*variants)
    sections = tables.make_summary_tables(results, make_rows(results))
    (tmp_path / "report.tex").write_text(
        formats.render_latex(text.describe_finding(results), sections), "utf-8"
    )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{report}\typeout{after the tables}\end{document}"
    )
    for name in ("report", "paper"):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert process.returncode == 0, process.stdout
    assert "after the tables" in process.stdout
