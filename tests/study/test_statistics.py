"""The statistics against textbook results and simulated studies. `-s` prints the rates."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

from tests.helpers import mark_slow_cases
from wavejax.study import statistics
from wavejax.study.statistics import SIGNIFICANCE_LEVEL, Estimate, Sampling
from wavejax.tasks.classification import compute_balanced_weights

MAX_FALSE_VERDICT_RATE = 0.065
MIN_COVERAGE = 0.92

# The standard deviations, in logits, of a seed's offset and of a variant's offset for one image.
IMAGES_DOMINATE, MIXED, SEEDS_DOMINATE = (0.03, 1.0), (0.2, 0.5), (0.6, 0.3)
DIFFICULTY_STD = 2.0


def compute_true_accuracy(mean_logit, stds):
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    total_std = np.linalg.norm([DIFFICULTY_STD, *stds])
    return special.expit(mean_logit + total_std * points) @ weights / weights.sum()


def simulate_studies(count, seed_count, image_count, group_count, stds, mean_logits=(2.0, 2.0)):
    """Returns each variant's correctness, and the sampling. A group has half the variance."""
    generator = np.random.default_rng([seed_count, image_count, group_count])
    sizes = np.linspace(1, 3, group_count)
    groups = (
        generator.choice(group_count, image_count, p=sizes / sizes.sum()) if sizes.size else None
    )

    def draw_normal(*shape):
        return generator.standard_normal((count, *shape), np.float32)

    def draw_image_effects():
        effects = draw_normal(1, image_count)
        if groups is None:
            return effects
        return (effects + draw_normal(1, group_count)[..., groups]) * 0.5**0.5

    def draw_correctness(mean_logit):
        logits = mean_logit + difficulty + stds[1] * draw_image_effects()
        logits = logits + stds[0] * draw_normal(seed_count, 1)
        return generator.random(logits.shape, np.float32) * (1 + np.exp(-logits)) < 1

    difficulty = DIFFICULTY_STD * draw_image_effects()
    return *map(draw_correctness, mean_logits), Sampling(groups=groups)


class RidgeSetting(NamedTuple):
    """Two Gaussian classes, whose means are `separation` apart in each feature."""

    image_count: int = 100
    fold_count: int = 5
    feature_count: int = 60
    separation: float = 0.29
    penalty: float = 1.0
    minority_fraction: float = 0.5
    group_size: int = 1
    is_stochastic: bool = False


def cross_validate_ridge(setting, study_count, seed):
    """Fits a class-balanced ridge classifier on each fold of new data, for each of three seeds.

    With `is_stochastic`, each seed drops its own fifth of the features. Otherwise all three agree.
    """
    generator, indices = np.random.default_rng(seed), np.arange(setting.image_count)
    labels = np.where(indices < setting.minority_fraction * len(indices), 1, -1).astype(np.float32)
    weights, groups = compute_balanced_weights(labels), indices // setting.group_size
    shape = study_count, 1, len(indices), setting.feature_count
    x = generator.standard_normal(shape, np.float32)
    if setting.group_size > 1:
        x = (x + generator.standard_normal(shape, np.float32)[:, :, groups]) * 0.5**0.5
    x += setting.separation / 2 * labels[:, None]
    if setting.is_stochastic:
        x = x * (generator.random((study_count, 3, 1, setting.feature_count)) < 0.8)
    x = np.concatenate([x, np.ones_like(x[..., :1])], -1)
    regularizer = setting.penalty * np.eye(x.shape[-1], dtype=np.float32)
    is_correct = np.empty((study_count, 3, len(indices)), bool)
    for fold in range(setting.fold_count):
        is_test = groups % setting.fold_count == fold
        train = x[:, :, ~is_test]
        weighted = train.mT * weights[~is_test].astype(np.float32)
        solution = np.linalg.solve(
            weighted @ train + regularizer, weighted @ labels[~is_test, None]
        )
        is_correct[..., is_test] = (x[:, :, is_test] @ solution)[..., 0] * labels[is_test] > 0
    return is_correct, Sampling(weights, groups, is_cross_validated=True)


def compute_coverage(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


def compute_verdict_rate(estimate):
    return np.mean(estimate.compute_p_value() < SIGNIFICANCE_LEVEL)


def test_equal_variants_seldom_get_a_verdict_and_intervals_cover_the_truth(full):
    designs = [(3, 50, 0), (10, 50, 0), (3, 150, 0), (3, 50, 5), (10, 150, 15), (3, 300, 10)]
    designs += [(5, 500, 0), (3, 1000, 0), (10, 1000, 0), (5, 1000, 40)] if full else []
    rates, coverages = [], []
    for design in designs:
        for stds in (IMAGES_DOMINATE, MIXED, SEEDS_DOMINATE):
            first, second, sampling = simulate_studies(2000, *design, stds)
            rates.append(
                compute_verdict_rate(statistics.estimate_difference(second, first, sampling))
            )
            interval = statistics.compute_proportion_interval(first, sampling)
            coverages.append(compute_coverage(interval, compute_true_accuracy(2.0, stds)))
    print(f"false verdicts {np.mean(rates):.1%}, max {max(rates):.1%}; {min(coverages)=:.1%}")
    assert max(rates) <= MAX_FALSE_VERDICT_RATE
    assert np.mean(rates) <= SIGNIFICANCE_LEVEL
    assert min(coverages) >= MIN_COVERAGE


@pytest.mark.parametrize("interaction_fraction", [0.3, 0.6])
def test_the_hardest_case_for_three_seeds_seldom_gets_a_verdict(interaction_fraction):
    """Seeds add four times the variance of the images, which three seeds often underestimate."""
    generator, shape = np.random.default_rng(0), (20_000, 3, 100)
    differences = (
        generator.normal(0, (100 * (1 - interaction_fraction)) ** 0.5, (shape[0], 1, 100))
        + generator.normal(0, (3 * 4) ** 0.5, (shape[0], 3, 1))
        + generator.normal(0, (300 * interaction_fraction) ** 0.5, shape)
    )
    rate = compute_verdict_rate(statistics.estimate_difference(differences, np.zeros(100)))
    print(f"three seeds, hardest case: false verdicts {rate:.1%}")
    assert rate <= MAX_FALSE_VERDICT_RATE


RIDGE_SETTINGS = {
    "100 images": RidgeSetting(),
    "200 images": RidgeSetting(200),
    "strong penalty": RidgeSetting(penalty=100),
    "no signal": RidgeSetting(feature_count=20, separation=0, penalty=100),
    "two folds": RidgeSetting(100, 2, 40, 0.5, 0.1),
    "ten folds": RidgeSetting(100, 10, 20),
    "leave one out": RidgeSetting(30, 30, 10),
    "groups": RidgeSetting(100, 5, 10, 0.5, group_size=5),
    "95 to 5": RidgeSetting(200, 5, 10, 0.7, 10, minority_fraction=0.05),
    "random seeds": RidgeSetting(100, 5, 20, is_stochastic=True),
    "1000 images": RidgeSetting(1000, 5, 10, 0.6),
}


@pytest.mark.parametrize("name", mark_slow_cases(RIDGE_SETTINGS, "100 images", "95 to 5"))
def test_equal_classifiers_on_overlapping_folds_seldom_get_a_verdict(name, full):
    study_count = 1000 if full else 500
    (first, sampling), (second, _) = (
        cross_validate_ridge(RIDGE_SETTINGS[name], study_count, seed) for seed in (0, 1)
    )
    rate, uncorrected_rate = (
        compute_verdict_rate(statistics.estimate_difference(second, first, each))
        for each in (sampling, sampling._replace(is_cross_validated=False))
    )
    interval = statistics.compute_proportion_interval(first, sampling)
    coverage = compute_coverage(interval, interval.mean.mean())
    print(f"{name}: false verdicts {rate:.1%}, {uncorrected_rate=:.1%}, {coverage=:.1%}")
    assert rate <= MAX_FALSE_VERDICT_RATE
    assert coverage >= MIN_COVERAGE


@pytest.mark.full
@pytest.mark.parametrize(
    ("image_count", "separation", "min_power"),
    [(100, 0.75, 0.4), (400, 0.6, 0.6), (1000, 0.5, 0.3)],
)
def test_power_that_remains_with_folds(image_count, separation, min_power):
    setting = RidgeSetting(image_count, 5, 10, 0.4)
    baseline, sampling = cross_validate_ridge(setting, 1000, seed=0)
    better, _ = cross_validate_ridge(setting._replace(separation=separation), 1000, seed=1)
    power, uncorrected_power = (
        compute_verdict_rate(statistics.estimate_difference(better, baseline, each))
        for each in (sampling, sampling._replace(is_cross_validated=False))
    )
    print(f"{baseline.mean():.1%} and {better.mean():.1%}: {power=:.0%}, {uncorrected_power=:.0%}")
    assert power >= min_power


@pytest.mark.parametrize("variant_count", [5, 10])
def test_intervals_of_variants_that_truly_differ_cover_simultaneously(variant_count):
    mean_logits = 1 + 0.3 * np.arange(variant_count + 1)
    baseline, *variants, _ = simulate_studies(
        1000, 3, 300, 0, IMAGES_DOMINATE, mean_logits.tolist()
    )
    accuracies = [compute_true_accuracy(logit, IMAGES_DOMINATE) for logit in mean_logits]
    covers_all = np.ones(1000, bool)
    for values, accuracy in zip(variants, accuracies[1:], strict=True):
        _, low, high = statistics.estimate_difference(values, baseline).compute_interval(
            variant_count
        )
        covers_all &= (low <= accuracy - accuracies[0]) & (accuracy - accuracies[0] <= high)
    print(f"{variant_count} variants: simultaneous coverage {covers_all.mean():.1%}")
    assert covers_all.mean() >= 0.95


@pytest.mark.parametrize("minority_count", [3, 10, 50])
def test_balanced_accuracy_on_few_minority_images_is_sound(minority_count):
    """The variants have equal balanced accuracies, and very different recalls."""
    is_minority = np.arange(20 * minority_count) < minority_count
    sampling, generator = Sampling(compute_balanced_weights(is_minority)), np.random.default_rng(0)
    first, second = (
        (generator.random((2000, 1, len(is_minority))) < np.where(is_minority, *recalls))
        for recalls in ((0.7, 0.98), (0.88, 0.8))
    )
    rate = compute_verdict_rate(statistics.estimate_difference(first, second, sampling))
    assert rate <= MAX_FALSE_VERDICT_RATE
    interval = statistics.compute_proportion_interval(first, sampling)
    assert compute_coverage(interval, 0.84) >= MIN_COVERAGE


def test_an_unbounded_metric_has_sound_intervals():
    generator = np.random.default_rng(0)
    psnr, other = (
        30 + generator.normal(0, 0.5, (2000, 1, 12)) + generator.normal(0, 0.1, (2000, 3, 1))
        for _ in range(2)
    )
    assert 0.02 < compute_verdict_rate(statistics.estimate_difference(psnr, other)) <= 0.065
    assert compute_coverage(statistics.estimate_mean(psnr).compute_interval(), 30) >= MIN_COVERAGE
    assert statistics.estimate_difference(psnr[0], psnr[0]).compute_p_value() == 1


@pytest.mark.parametrize("group_count", [0, 10])
def test_intervals_cover_the_truth_near_100_percent(group_count):
    first, second, sampling = simulate_studies(1500, 3, 100, group_count, MIXED, (6.0, 5.0))
    truths = [compute_true_accuracy(logit, MIXED) for logit in (6.0, 5.0)]
    assert truths[0] > 0.98
    interval = statistics.compute_proportion_interval(first, sampling)
    assert compute_coverage(interval, truths[0]) >= MIN_COVERAGE
    interval = statistics.estimate_difference(first, second, sampling).compute_interval()
    assert compute_coverage(interval, truths[0] - truths[1]) >= MIN_COVERAGE


def test_three_points_are_detected_on_2000_images_with_five_seeds():
    stds, mean_logits = (0.08, 1.0), (2.0, 2.2855)
    [effect] = np.diff([compute_true_accuracy(logit, stds) for logit in mean_logits])
    assert effect == pytest.approx(0.03, abs=1e-4)
    first, second, _ = simulate_studies(600, 5, 2000, 0, stds, mean_logits)
    estimate = statistics.estimate_difference(second, first)
    print(f"power {compute_verdict_rate(estimate):.0%}")
    assert compute_verdict_rate(estimate) >= 0.8
    assert compute_coverage(estimate.compute_interval(), effect) >= MIN_COVERAGE
    assert np.median(estimate.compute_detectable_effect()) == pytest.approx(0.03, rel=0.2)


def test_seeds_may_be_scored_on_different_images():
    first, second, _ = simulate_studies(1500, 5, 200, 0, MIXED)
    sampling = Sampling(1.0 * (np.random.default_rng(0).random((5, 200)) < 0.5))
    rate = compute_verdict_rate(statistics.estimate_difference(second, first, sampling))
    assert 0.02 < rate <= MAX_FALSE_VERDICT_RATE
    interval = statistics.compute_proportion_interval(first, sampling)
    assert compute_coverage(interval, compute_true_accuracy(2.0, MIXED)) >= MIN_COVERAGE


def test_the_error_is_that_of_the_two_way_analysis_of_variance():
    [first], [second], _ = simulate_studies(1, 4, 60, 0, (1.0, 1.0))
    x = second * 1.0 - first
    interaction = np.square(x - x.mean(0) - x.mean(1, keepdims=True) + x.mean()).sum() / (3 * 59)
    mean_squares = 60 * x.mean(1).var(ddof=1) + 4 * x.mean(0).var(ddof=1) - interaction
    expected = (mean_squares / 240) ** 0.5
    assert statistics.estimate_difference(second, first).standard_error == pytest.approx(expected)


def test_one_seed_gives_the_textbook_results():
    [first], [second], _ = simulate_studies(1, 1, 200, 0, MIXED)
    exact = stats.binomtest(first.sum(), 200).proportion_ci()
    assert statistics.compute_proportion_interval(first)[1:] == pytest.approx(exact, abs=1e-3)
    expected = stats.ttest_rel(second[0] * 1.0, first[0] * 1.0).pvalue
    estimate = statistics.estimate_difference(second, first)
    assert estimate.compute_p_value() == pytest.approx(expected)
    assert estimate.compute_p_value(3) == pytest.approx(min(1, 3 * expected))


def test_copies_in_a_group_add_no_certainty():
    [first], [second], _ = simulate_studies(1, 3, 40, 0, MIXED)
    sampling = Sampling(groups=np.tile(np.arange(40), 5))
    grouped = statistics.estimate_difference(np.tile(second, 5), np.tile(first, 5), sampling)
    assert grouped == pytest.approx(statistics.estimate_difference(second, first))


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 2), (2, 5), (3, 143)])
@pytest.mark.parametrize("accuracy", [0, 0.5, 1])
def test_intervals_are_within_bounds_and_never_have_zero_width(shape, accuracy):
    values = np.broadcast_to(np.arange(shape[1]) < accuracy * shape[1], shape)
    for sampling in (Sampling(), Sampling(groups=np.arange(shape[1]) // 3)):
        mean, low, high = statistics.compute_proportion_interval(values, sampling)
        assert 0 <= low <= mean <= high <= 1
        assert low < high
        for baseline in (values, ~values):
            estimate = statistics.estimate_difference(values, baseline, sampling)
            _, low, high = estimate.compute_interval(bounds=(-1, 1))
            assert -1 <= low < high <= 1


@pytest.mark.parametrize("comparison_count", [1, 4])
def test_an_interval_excludes_zero_exactly_when_the_test_rejects(comparison_count):
    estimate = Estimate(np.random.default_rng(0).normal(0, 0.03, 500), 0.01, 8)
    _, low, high = estimate.compute_interval(comparison_count)
    is_rejected = estimate.compute_p_value(comparison_count) < SIGNIFICANCE_LEVEL
    np.testing.assert_array_equal((low > 0) | (high < 0), is_rejected)


def test_seeds_alone_give_students_t():
    accuracies = [0.84, 0.85, 0.86, 0.82]
    interval = statistics.estimate_across_seeds(accuracies, 100).compute_interval()
    assert interval[1:] == pytest.approx(stats.ttest_1samp(accuracies, 0).confidence_interval())
    one_image = statistics.estimate_across_seeds([0.01] * 3, 100)
    assert one_image.compute_p_value() > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(
    ("proportion", "reference", "weights", "expected"),
    [
        (0.6, 0.5, np.ones(47), False),
        (0.6, 0.5, np.ones(470), True),
        (0.6, 0.5, compute_balanced_weights(np.arange(470) < 10), False),
        (0.0, 0.5, np.ones(10), False),
        (1.0, 1.0, np.ones(10), False),
    ],
)
def test_exceeds_proportion(proportion, reference, weights, expected):
    assert statistics.exceeds_proportion(proportion, reference, weights) == expected
