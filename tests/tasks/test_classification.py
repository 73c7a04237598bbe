import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import LinearSVC

from wavejax import InputError
from wavejax.tasks import Classification, register_task
from wavejax.tasks.classification import BALANCED_ACCURACY, SvmClassification


def test_the_svm_loss_and_its_gradient_match_hand_worked_values():
    task = SvmClassification(tuple("abc"), c=0.5)
    outputs, labels = jnp.array([[0.5, 0.0, -2.0]]), jnp.array([0])
    loss, gradient = jax.value_and_grad(lambda o: task.compute_loss(o, labels)[0])(outputs)
    np.testing.assert_allclose(loss, (0.25 + 1 + 0) / 3, rtol=1e-6)
    np.testing.assert_allclose(gradient, [[-1 / 3, 2 / 3, 0]], rtol=1e-6)

    head = {"kernel": jnp.array([[1.0, 2, 2]]), "bias": jnp.ones(3)}
    params = {"head": head, "conv": jnp.ones(1)}
    penalty, gradient = jax.value_and_grad(task.compute_penalty)(params, 10)
    np.testing.assert_allclose(penalty, 9 / (2 * 0.5 * 10 * 3), rtol=1e-6)
    np.testing.assert_allclose(gradient["head"]["kernel"], [[1 / 15, 2 / 15, 2 / 15]], rtol=1e-6)
    assert not gradient["conv"].any()
    assert not gradient["head"]["bias"].any()
    np.testing.assert_allclose(task.init_params(params)["head"]["bias"], [-1 / 3] * 3, rtol=1e-6)
    with pytest.raises(InputError, match='name="head"'):
        task.init_params({"dense": head})


def test_the_svm_objective_has_the_minimum_of_linear_svc():
    x, y = load_digits(return_X_y=True)
    x, y = (x[:300] - x[:300].mean(0)) / 16, y[:300]
    task, optimizer = SvmClassification(tuple("0123456789"), c=0.1), optax.sgd(1.0, 0.9)

    def compute_objective(params):
        outputs = x @ params["head"]["kernel"] + params["head"]["bias"]
        return task.compute_loss(outputs, y).mean() + task.compute_penalty(params, len(x))

    def apply_step(_, state):
        updates, momentum = optimizer.update(jax.grad(compute_objective)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), momentum

    params = task.init_params({"head": {"kernel": jnp.ones((64, 10)), "bias": jnp.ones(10)}})
    params, _ = jax.lax.fori_loop(0, 2000, apply_step, (params, optimizer.init(params)))
    # A large intercept_scaling all but removes scikit-learn's penalty on the intercept.
    reference = LinearSVC(C=0.1, intercept_scaling=100, tol=1e-8).fit(x, y)
    hinges = np.maximum(0, 1 - (2 * np.eye(10)[y] - 1) * reference.decision_function(x))
    expected = (reference.coef_**2).sum() / 2 + 0.1 * (hinges**2).sum()
    assert compute_objective(params) * 0.1 * 300 * 10 == pytest.approx(expected, rel=1e-3)


def test_label_smoothing_applies_to_the_training_loss_only():
    outputs, labels = jnp.log(jnp.array([[0.5, 0.25, 0.125, 0.125]])), jnp.array([0])
    task = Classification(tuple("abcd"), label_smoothing=0.2)
    bits = 0.85 * 1 + 0.05 * (2 + 3 + 3)
    assert task.compute_training_loss(outputs, labels)[0] == pytest.approx(bits * np.log(2))
    assert task.compute_loss(outputs, labels)[0] == pytest.approx(np.log(2))


def test_balanced_accuracy_and_its_baseline_match_scikit_learn():
    labels, predicted = np.random.RandomState(0).choice(list("abc"), (2, 200), p=[0.8, 0.15, 0.05])
    task = Classification(tuple("abc"), is_balanced=True)
    predictions = {"label": labels, "predicted": predicted}
    metric = task.read_metric(task.primary_metric, predictions)
    assert metric.mean == pytest.approx(balanced_accuracy_score(labels, predicted))
    baseline = task.compute_baseline(BALANCED_ACCURACY, predictions)
    assert np.average(baseline.values, weights=metric.weights) == pytest.approx(1 / 3)


def test_a_built_in_task_cannot_be_replaced():
    with pytest.raises(InputError, match="built-in task"):
        register_task("classification", SvmClassification)
