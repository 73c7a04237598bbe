"""Model selection by cross-validation, and the calibration of scores to probabilities."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from wavejax.closed_form.base import Grid, Sample, Settings, TunableClassifier

_MIN_BRIER_DIFFERENCE = 1e-3


class Calibration(NamedTuple):
    """The map from scores to logits, `gain * scores + bias`, and its quality on held-out images.

    `accuracy` is weighted as the fit is. `brier_scores` and `weights` have a value for each image.
    """

    gain: float
    bias: np.ndarray
    accuracy: float
    brier_scores: np.ndarray
    weights: np.ndarray

    @property
    def brier_score(self) -> float:
        """The weighted mean of `brier_scores`."""
        return float(np.average(self.brier_scores, weights=self.weights))


def select_settings(
    classifier: TunableClassifier, sample: Sample, grid: Grid | None = None
) -> tuple[Settings, Calibration | None]:
    """Returns the settings whose calibrated probabilities have the best held-out Brier score.

    That score separates candidates better than accuracy, which is discrete. If fewer than two
    classes can be scored, the result is the default settings and no calibration.
    """
    best_settings, best = classifier.default_settings, None
    if len(np.unique(sample.labels[compute_scorable_mask(sample.labels, sample.folds)])) < 2:
        return best_settings, best
    class_sizes = np.bincount(sample.labels, minlength=sample.class_count)
    for settings, scores in classifier.cross_validate(sample, grid or classifier.grid):
        scored = sample.truncate(1, len(scores))
        mask = compute_scorable_mask(scored.labels, scored.folds)
        if not mask.any():
            break
        calibration = calibrate(
            scores[mask], scored.labels[mask], scored.weights[mask], class_sizes
        )
        if best is None or calibration.brier_score < best.brier_score:
            best_settings, best = settings, calibration
    return best_settings, best


def is_second_view_harmful(classifier: TunableClassifier, sample: Sample) -> bool:
    """Returns whether the second view worsens the held-out Brier score by a standard error.

    Both fits use the default settings. `sample` has at most `MAX_SELECTION_IMAGES` images.
    """
    grid = {name: (value,) for name, value in classifier.default_settings.items()}
    one_view, two_views = (
        select_settings(classifier, sample.truncate(view_count, len(sample.labels)), grid)[1]
        for view_count in (1, 2)
    )
    if one_view is None or two_views is None:
        return False
    differences = two_views.brier_scores - one_view.brier_scores
    mean = two_views.brier_score - one_view.brier_score
    standard_error = np.linalg.norm((differences - mean) * one_view.weights) / sum(one_view.weights)
    return bool(mean > max(standard_error, _MIN_BRIER_DIFFERENCE))


def compute_scorable_mask(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Returns a mask of the images whose class also has images in another fold."""
    pairs = np.unique(np.stack([labels, folds]), axis=1)
    return np.bincount(pairs[0])[labels] > 1


def calibrate(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_sizes: np.ndarray
) -> Calibration:
    """Minimises the Brier score of `softmax(gain * scores + bias)` on held-out scores.

    The bias is a multiple of the log `class_sizes`, which corrects a regularised fit's preference
    for large classes. As in Platt scaling, the targets are smoothed, so that the gain stays finite
    when no image is misclassified.
    """
    count, class_count = scores.shape
    label_smoothing = 1 / (count + 2)
    targets = np.full(scores.shape, label_smoothing / class_count)
    targets[np.arange(count), labels] += 1 - label_smoothing
    log_sizes = np.log(np.maximum(class_sizes, 1))
    log_sizes -= log_sizes.mean()
    median_margin = max(float(np.median(np.diff(np.sort(scores)[:, -2:]))), 1e-6)

    def evaluate_point(point: np.ndarray) -> Calibration:
        gain, bias = float(np.exp(point[0]) / median_margin), point[1] * log_sizes
        logits = gain * scores + bias
        accuracy = float(np.average(logits.argmax(1) == labels, weights=weights))
        brier_scores = np.square(special.softmax(logits, axis=1) - targets).sum(1)
        return Calibration(gain, bias, accuracy, brier_scores, weights)

    def compute_objective(point: np.ndarray) -> float:
        return float(np.log(evaluate_point(point).brier_score + 1e-12))

    start = min((np.array([log_gain, 0.0]) for log_gain in range(-3, 4)), key=compute_objective)
    result = optimize.minimize(compute_objective, start, bounds=[(-6, 4), (-2, 2)], tol=1e-5)
    return evaluate_point(result.x)
