"""Intervals and tests for a metric that varies with both the seed and the choice of examples.

Seeds and examples are crossed random effects, as readers and cases are in Obuchowski and Rockette
(1995). Where examples come in groups, such as photos of one person, the group is the sampling unit.
`values` has the shape `(..., seeds, examples)`, so that many studies can be simulated at once.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

SIGNIFICANCE_LEVEL = 0.05
"""The probability that a study calls any variant different when none is."""

POWER = 0.8
"""The probability that a study finds a true difference of the minimum detectable size."""

MIN_SEED_COUNT = 3
"""With two seeds, equal variants would be called different in up to 9% of studies."""

FOLD_VARIANCE_FACTOR = 2
"""Multiplies the variance between examples under cross-validation.

Of two examples in different folds, each trains the model that scores the other. Their interaction
thus enters the mean twice, in correlated terms that the sample variance takes to be independent.
The factor is the limit in which that correlation is 1 and the interactions are all of the variance.
"""

_TEST_SEED_PENALTY = 2  # With 1, three seeds give false verdicts in up to 7% of studies.
_MIN_VARIANCE = 1e-30


class Sampling(NamedTuple):
    """How the examples enter a mean.

    Attributes:
      weights: Broadcasts to `(seeds, examples)`. It is 0 where a seed did not score an example.
      groups: `(examples,)`: each example's group, or `None` if the examples are independent.
      is_cross_validated: Whether the examples also trained the models that scored other folds.
    """

    weights: np.ndarray | float = 1.0
    groups: np.ndarray | None = None
    is_cross_validated: bool = False


_SIMPLE_SAMPLING = Sampling()


class Interval(NamedTuple):
    """A mean and the limits of its confidence interval. Whatever is unknown is `None`."""

    mean: Any = None
    low: Any = None
    high: Any = None


class Estimate(NamedTuple):
    """A mean, its standard error, and the degrees of freedom of that error."""

    mean: Any
    standard_error: Any
    degrees_of_freedom: Any

    def compute_p_value(self, comparison_count: int = 1) -> Any:
        """Tests for a true mean of zero: a two-sided t-test with Bonferroni's correction."""
        tail = special.stdtr(self.degrees_of_freedom, -np.abs(self.mean) / self.standard_error)
        return np.minimum(2 * tail * comparison_count, 1)

    def compute_interval(
        self, comparison_count: int = 1, bounds: tuple[float, float] = (-math.inf, math.inf)
    ) -> Interval:
        """Returns one of `comparison_count` t intervals that cover their means simultaneously.

        It excludes zero exactly when `compute_p_value` is below `SIGNIFICANCE_LEVEL`.
        """
        margin = self._compute_critical_value(comparison_count) * self.standard_error
        return Interval(self.mean, *np.clip([self.mean - margin, self.mean + margin], *bounds))

    def compute_detectable_effect(self, comparison_count: int = 1) -> Any:
        """Returns the true mean that the test would detect with probability `POWER`."""
        power_quantile = special.stdtrit(self.degrees_of_freedom, POWER)
        critical_value = self._compute_critical_value(comparison_count)
        return (critical_value + power_quantile) * self.standard_error

    def _compute_critical_value(self, comparison_count: int) -> Any:
        tail = SIGNIFICANCE_LEVEL / 2 / comparison_count
        return special.stdtrit(self.degrees_of_freedom, 1 - tail)


def estimate_mean(
    values: np.ndarray, sampling: Sampling = _SIMPLE_SAMPLING, seed_penalty: float = 1
) -> Estimate:
    """Estimates the mean of `values`. With one seed, the error covers only the examples.

    A higher `seed_penalty` lowers the degrees of freedom further where seeds hold the variance.
    """
    weights = np.broadcast_to(sampling.weights, values.shape[-2:])
    weights = weights / weights.sum()
    mean = (values * weights).sum((-2, -1))
    residuals = weights * (values - np.expand_dims(mean, (-2, -1)))
    factor = FOLD_VARIANCE_FACTOR if sampling.is_cross_validated else 1
    variance, freedom = _analyze_variance(residuals, weights.sum(0), factor, seed_penalty)
    if _has_clusters(sampling.groups):
        unit_residuals, unit_weights = (
            _sum_groups(terms, sampling.groups) for terms in (residuals, weights.sum(0))
        )
        group_variance, freedom = _analyze_variance(
            unit_residuals, unit_weights, factor, seed_penalty
        )
        variance = np.maximum(variance, group_variance)  # A few groups can agree by chance.
    return Estimate(mean, np.sqrt(np.maximum(variance, _MIN_VARIANCE)), freedom)


def estimate_difference(
    values: np.ndarray, baseline: np.ndarray, sampling: Sampling = _SIMPLE_SAMPLING
) -> Estimate:
    """Estimates the mean of `values - baseline`, paired by seed and by example."""
    estimate = estimate_mean(
        np.subtract(values, baseline, dtype=float), sampling, _TEST_SEED_PENALTY
    )
    if not (is_binary(values) and is_binary(baseline)):
        return estimate
    # Variants that agree on every example still get the variance of one disagreement each way.
    min_error = math.sqrt(2) / _count_effective_examples(values, sampling)
    return estimate._replace(standard_error=np.maximum(estimate.standard_error, min_error))


def estimate_across_seeds(means: Sequence[float], example_count: int) -> Estimate:
    """Estimates a mean from two or more seeds' proportions. The error covers only the seeds.

    A proportion moves in steps of `1 / example_count`, so a few seeds can give the same value. They
    then get the standard deviation that this rounding hides.
    """
    deviation = np.std(means, ddof=1) if np.ptp(means) > 1e-9 else 1 / (example_count * np.sqrt(6))
    return Estimate(np.mean(means), deviation / np.sqrt(len(means)), len(means) - 1)


def is_binary(values: np.ndarray) -> bool:
    """Returns whether every value is 0 or 1, which makes their mean a proportion."""
    return bool(((values == 0) | (values == 1)).all())


def compute_proportion_interval(
    values: np.ndarray, sampling: Sampling = _SIMPLE_SAMPLING
) -> Interval:
    """Returns the mean of binary values, with a 95% interval that never has zero width.

    It is the Clopper-Pearson interval for the number of independent examples that would give the
    same variance (Korn and Graubard 1998).

    Example:
      >>> print("{:.3f} {:.3f} {:.3f}".format(*compute_proportion_interval(np.ones((3, 50)))))
      1.000 0.929 1.000
    """
    mean, error, freedom = estimate_mean(values, sampling)
    mean = np.round(mean, 12)  # Rounding errors in the weights must not take it past 1.
    example_count = _count_effective_examples(values, sampling)
    weights = np.broadcast_to(sampling.weights, values.shape[-2:]).sum(0)
    if _has_clusters(sampling.groups):
        weights = _sum_groups(weights, sampling.groups)
    # A few errors cannot show how errors cluster, so one more is taken to span a whole unit.
    design_effect = error**2 * example_count + 1 / _count_effective_units(weights)
    design_effect /= mean * (1 - mean) + 1 / example_count
    tail = SIGNIFICANCE_LEVEL / 2
    ratio = special.stdtrit(freedom, tail) / special.stdtrit(max(example_count - 1, 1), tail)
    size = example_count / np.maximum(design_effect * ratio**2, 1)
    successes, failures = size * mean, size * (1 - mean)
    low = np.where(successes > 0, special.betaincinv(successes, failures + 1, tail), 0)
    high = np.where(failures > 0, special.betaincinv(successes + 1, failures, 1 - tail), 1)
    return Interval(mean, low[()], high[()])


def exceeds_proportion(proportion: float, reference: float, weights: np.ndarray) -> bool:
    """Tests whether a weighted proportion is above `reference`, by a one-sided binomial test."""
    count = round(_count_effective_units(weights))
    p_value = special.bdtrc(round(proportion * count) - 1, count, reference)
    return bool(p_value < SIGNIFICANCE_LEVEL)


def _count_effective_units(weights: np.ndarray) -> float:
    """Returns Kish's effective sample size, which is the count when all weights are equal."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _count_effective_examples(values: np.ndarray, sampling: Sampling) -> float:
    return _count_effective_units(np.broadcast_to(sampling.weights, values.shape[-2:]).max(0))


def _has_clusters(groups: np.ndarray | None) -> bool:
    return groups is not None and 1 < len(np.unique(groups)) < len(groups)


def _sum_groups(terms: np.ndarray, groups: Any) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(terms[..., order], np.unique(groups[order], return_index=True)[1], -1)


def _analyze_variance(
    residuals: np.ndarray, unit_weights: np.ndarray, unit_factor: float, seed_penalty: float
) -> tuple[Any, Any]:
    """Returns a mean's variance and degrees of freedom, by a two-way analysis of variance.

    Args:
      residuals: `(..., seeds, units)`: weighted residuals. Cells may be unequal or missing.
      unit_weights: `(units,)`: each unit's fraction of the total weight.
      unit_factor: Multiplies the variance between units.
      seed_penalty: As in `estimate_mean`.
    """
    seed_count, unit_count = residuals.shape[-2:]
    unit_freedom = max(_count_effective_units(unit_weights) - 1, 1)
    by_unit = (np.square(residuals.sum(-2)) / np.maximum(1 - unit_weights, 1e-9)).sum(-1)
    if seed_count == 1:
        return unit_factor * by_unit, unit_freedom
    seed_freedom = seed_count - 1
    by_seed = np.square(residuals.sum(-1)).sum(-1) * seed_count / seed_freedom
    total = np.square(residuals).sum((-2, -1)) * seed_count * unit_count
    interaction = total - seed_freedom * by_seed - (unit_count - 1) * by_unit
    interaction /= seed_freedom * max(unit_count - 1, 1)
    seed_effect = np.maximum(by_seed - np.maximum(interaction, 0), 0)
    variance = unit_factor * by_unit + seed_effect

    # Satterthwaite's formula squares each term's fraction of the variance. Three seeds that agree
    # by chance would then count as many, so the seed effect enters with at least its fraction.
    scale = np.maximum(variance, _MIN_VARIANCE)
    inverse = (
        np.maximum(np.square(by_seed / scale), seed_penalty * seed_effect / scale) / seed_freedom
    )
    inverse = inverse + np.square(unit_factor * by_unit / scale) / unit_freedom
    freedom = 1 / np.maximum(inverse, 1 / unit_freedom / seed_count)
    freedom = np.where(variance > _MIN_VARIANCE, freedom, unit_freedom)
    return variance, np.maximum(freedom, min(seed_freedom, unit_freedom))[()]
