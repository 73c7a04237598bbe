"""The closed-form classifiers, against scikit-learn, SciPy and plain refitting."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import linear_model
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

from wavejax.closed_form import gaussian, selection
from wavejax.closed_form.base import Sample
from wavejax.closed_form.fitting import shuffle_stratified
from wavejax.closed_form.model import TUNABLE_CLASSIFIERS as CLASSIFIERS
from wavejax.closed_form.svm import Svm


def make_blobs(count=60, views=2, size=8, classes=3, signal=1.0, seed=0):
    """Centred unit vectors, whose views are near copies, with unequal weights."""
    random, labels = np.random.RandomState(seed), np.arange(count) % classes
    x = signal * np.eye(classes, size)[labels] + random.normal(0, 0.5, (count, size))
    x = x - x.mean(0) + random.normal(0, 0.05, (views, count, size))
    x = (x / np.linalg.norm(x, axis=-1, keepdims=True)).astype(np.float32)
    return Sample(x, labels, 1 + labels / 2, np.arange(count) // classes % 4, classes)


def select_images(sample, mask):
    columns = (sample.labels[mask], sample.weights[mask], sample.folds[mask])
    return Sample(sample.features[:, mask], *columns, sample.class_count)


def predict(kind, params, x):
    return np.asarray(
        CLASSIFIERS.get(kind, Svm()).predict({k: np.float32(v) for k, v in params.items()}, x)
    )


NEW_FEATURES = make_blobs(seed=1).features[0]


def test_ridge_equals_scikit_learns():
    x, labels, weights = (sample := make_blobs()).to_rows()
    reference = linear_model.Ridge(0.25, fit_intercept=False)
    reference.fit(np.insert(x, 0, 1, 1), np.eye(3)[labels] - 1 / 3, weights)
    actual = predict("ridge", CLASSIFIERS["ridge"].fit(sample, [], ridge=0.25), NEW_FEATURES)
    np.testing.assert_allclose(
        actual, reference.predict(np.insert(NEW_FEATURES, 0, 1, 1)), atol=1e-4
    )


def test_kernel_ridge_equals_scikit_learns():
    x, labels, weights = (sample := make_blobs()).to_rows()
    reference = KernelRidge(0.06, kernel="precomputed")
    reference.fit(1 + np.exp(3 * (x @ x.T - 1)), np.eye(3)[labels] - 1 / 3, weights)
    params = CLASSIFIERS["kernel_ridge"].fit(sample, [], gamma=3.0, ridge=0.06)
    expected = reference.predict(1 + np.exp(3 * (NEW_FEATURES @ x.T - 1)))
    np.testing.assert_allclose(predict("kernel_ridge", params, NEW_FEATURES), expected, atol=1e-4)


def test_the_gaussians_are_scipys_densities():
    x, labels, weights = (sample := make_blobs()).to_rows()
    covariances = [np.cov(x[labels == label].T, bias=True) for label in range(3)]
    pooled = np.average(covariances, 0, np.bincount(labels, weights))
    shared = 0.3 * (pooled + 0.25 * np.trace(pooled) / 8 * np.eye(8))
    expected = [
        stats.multivariate_normal(x[labels == label].mean(0), covariances[label] + shared).logpdf(
            NEW_FEATURES
        )
        for label in range(3)
    ]
    params = CLASSIFIERS["gaussian"].fit(sample, [], ridge=0.25, sharing=0.3)
    assert np.ptp(predict("gaussian", params, NEW_FEATURES) - np.transpose(expected)) < 1e-3


@pytest.mark.parametrize("classes", [2, 4])
def test_the_svm_equals_scikit_learns(classes):
    x, labels, weights = (sample := make_blobs(views=1, classes=classes)).to_rows()
    expected = SVC(C=2, gamma=0.7).fit(x, labels, weights).decision_function(NEW_FEATURES)
    expected = expected[:, None] * [-1, 1] if classes == 2 else expected
    actual = predict("svm", Svm().fit(sample, [], c=2.0, gamma=0.7), NEW_FEATURES)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_held_out_scores_are_those_of_refitting_without_the_fold_and_its_copies(kind):
    sample, classifier = make_blobs(), CLASSIFIERS[kind]
    for settings, actual in list(classifier.cross_validate(sample, classifier.grid))[2::5]:
        for fold in (0, 3):
            params = classifier.fit(select_images(sample, sample.folds != fold), [], **settings)
            expected = predict(kind, params, sample.features[0, sample.folds == fold])
            np.testing.assert_allclose(actual[sample.folds == fold], expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("kind", "tolerance"), [("ridge", 0.01), ("gaussian", 1e-3)])
def test_streaming_most_images_gives_the_same_fit(kind, tolerance):
    sample, classifier = make_blobs(), CLASSIFIERS[kind]
    first, *remaining = (select_images(sample, sample.folds == fold) for fold in range(4))
    streamed = classifier.fit(
        first, (each.to_rows() for each in remaining), **classifier.default_settings
    )
    expected = predict(
        kind, classifier.fit(sample, [], **classifier.default_settings), NEW_FEATURES
    )
    np.testing.assert_allclose(predict(kind, streamed, NEW_FEATURES), expected, atol=tolerance)


def test_nystrom_solves_its_normal_equations():
    x, labels, weights = (sample := make_blobs(views=1)).to_rows()
    first, remaining = (
        select_images(sample, (np.arange(60) < 20) == side) for side in (True, False)
    )
    kernel = 1 + np.exp(x @ x[:20].T - 1.0).astype(float)
    normal = kernel.T * weights @ kernel + 0.25 * (kernel[:20] + 2e-3 * np.eye(20))
    solved = np.linalg.solve(normal, kernel.T * weights @ (np.eye(3)[labels] - 1 / 3))
    params = CLASSIFIERS["kernel_ridge"].fit(first, [remaining.to_rows()], gamma=1.0, ridge=0.25)
    np.testing.assert_allclose(predict("kernel_ridge", params, x), kernel @ solved, atol=1e-3)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_cross_validation_finds_nothing_in_noise_and_finds_a_signal(kind):
    """Centred features that outnumber the images would leak a held-out label."""
    noise, signal = (make_blobs(90, size=100, signal=amount) for amount in (0, 5))
    assert selection.select_settings(CLASSIFIERS[kind], noise)[1].accuracy < 0.5
    assert selection.select_settings(CLASSIFIERS[kind], signal)[1].accuracy > 0.95


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_identical_images_and_singleton_classes_are_fitted(kind):
    classifier = CLASSIFIERS[kind]
    same = make_blobs()._replace(features=np.zeros((2, 60, 8), np.float32))
    singletons = make_blobs(3, views=1)._replace(folds=np.arange(3))
    for sample in (same, singletons):
        settings, calibration = selection.select_settings(classifier, sample)
        actual = predict(kind, classifier.fit(sample, [], **settings), sample.features[0])
        gain, bias = calibration[:2] if calibration else (1, 0)
        assert np.isfinite(gain * actual + bias).all()
    assert (calibration, actual.argmax(1).tolist()) == (None, [0, 1, 2])


def test_long_features_keep_their_principal_components(monkeypatch):
    monkeypatch.setattr(gaussian, "MAX_DIMENSIONS", 4)
    sample = make_blobs(size=30, signal=5)
    params = gaussian.Gaussian().fit(sample, [], ridge=0.25, sharing=0.3)
    assert params["whitening"].shape == (3, 4, 4)
    assert (predict("gaussian", params, sample.features[0]).argmax(1) == sample.labels).all()


def test_calibration_recovers_the_gain_and_bias_that_drew_the_labels():
    random, log_counts = np.random.RandomState(0), np.array([1.0, 0, -1])
    values = random.normal(0, 0.2, (5000, 3))
    probabilities = special.softmax(7 * values - 0.5 * log_counts, axis=1)
    labels = (probabilities.cumsum(1) < random.uniform(size=(5000, 1))).sum(1)
    gain, bias, *_ = selection.calibrate(values, labels, np.ones(5000), np.exp(2 + log_counts))
    np.testing.assert_allclose([gain, *bias], [7, -0.5, 0, 0.5], rtol=0.12)


def test_any_prefix_of_the_order_is_stratified():
    labels = np.repeat([0, 2, 3], [900, 97, 3])
    order = shuffle_stratified(labels, np.random.RandomState(0))
    assert sorted(order) == list(range(1000))
    assert np.bincount(labels[order[:6]]).tolist() == [2, 0, 2, 2]
    assert np.bincount(labels[order[:102]]).tolist() == [90, 0, 10, 2]


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_second_view_is_harmful_only_if_it_resembles_another_class(kind):
    sample = make_blobs(signal=3)
    assert not selection.is_second_view_harmful(CLASSIFIERS[kind], sample)
    sample.features[1] = np.roll(sample.features[1], 1, axis=0)
    assert selection.is_second_view_harmful(CLASSIFIERS[kind], sample)
