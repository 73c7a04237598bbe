import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wavejax.config import apply_overrides, base_config
from wavejax.training.optimizers import OptimizerSettings, create_optimizer

KERNEL_SHAPES = {"conv": (3, 3, 4, 5), "wide": (4, 25), "head": (6, 3)}


def make_settings(steps_per_epoch=1, **fields):
    config = apply_overrides(base_config(), {f"train.{k}": v for k, v in fields.items()})
    return OptimizerSettings.from_config(config.train, steps_per_epoch)


def make_random_params(seed):
    random = np.random.default_rng(seed)
    return {
        name: {"kernel": random.normal(size=shape), "bias": random.normal(size=shape[-1])}
        for name, shape in KERNEL_SHAPES.items()
    }


@jax.jit
def compute_first_update(settings, gradients, params):
    optimizer = create_optimizer(settings)
    return optimizer.update(gradients, optimizer.init(params), params)[0]


def assert_orthogonalized(update, gradient, tolerance):
    """The gradient's singular vectors are kept, and its singular values approach 1."""
    update, gradient = (array.reshape(-1, array.shape[-1]) for array in (update, gradient))
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    values = left.T @ -update @ right.T
    np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=1e-4)
    np.testing.assert_allclose(np.diag(values), 0.95, atol=tolerance)


def test_muon_orthogonalizes_hidden_kernels_and_leaves_the_rest_to_adam():
    settings, gradients = make_settings(optimizer="muon", learning_rate=1.0), make_random_params(0)
    updates = compute_first_update(settings, gradients, jax.tree.map(np.zeros_like, gradients))
    for name, scale in (("conv", 0.2 * 6), ("wide", 0.2 * 5)):
        assert_orthogonalized(updates[name]["kernel"] / scale, gradients[name]["kernel"], 0.28)
    for name, key in (("conv", "bias"), ("head", "kernel")):
        np.testing.assert_allclose(updates[name][key], -np.sign(gradients[name][key]), atol=1e-3)


def test_normalized_muon_rescales_kernels_and_uses_sgd_on_the_summed_loss():
    rates = {"learning_rate": 0.5, "bias_learning_rate": 0.01, "head_learning_rate": 0.03}
    settings = make_settings(
        optimizer="normalized_muon", batch_size=10, weight_decay=0.2, no_decay=(), **rates
    )
    gradients, params = make_random_params(0), make_random_params(1)
    updates = compute_first_update(settings, gradients, params)
    kernel = params["conv"]["kernel"]
    step = kernel + updates["conv"]["kernel"] - kernel * 5**0.5 / np.linalg.norm(kernel)
    assert_orthogonalized(step / 0.5, gradients["conv"]["kernel"], 0.3)
    for name, key, rate in (("conv", "bias", 0.1), ("head", "kernel", 0.3)):
        expected = -1.85 * (rate * gradients[name][key] + 0.2 * params[name][key])
        np.testing.assert_allclose(updates[name][key], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"schedule": "step", "milestones": (2, 3), "warmup_steps": 4},
            {0: 0.25, 3: 1, 19: 1, 20: 0.1, 30: 0.01},
        ),
        ({"schedule": "one_cycle", "epochs": 10}, {0: 0.04, 15: 0.52, 30: 1, 65: 0.5, 100: 0}),
        ({"schedule": "linear", "epochs": 10}, {0: 1, 25: 0.75, 99: 0.01}),
        ({"schedule": "one_cycle", "steps": 1}, {0: 0.04}),
    ],
)
def test_schedules_match_hand_computed_rates(fields, expected):
    settings = make_settings(10, learning_rate=2.0, **fields)
    rates = jax.jit(settings.compute_learning_rate)(np.array(list(expected)))
    np.testing.assert_allclose(rates / 2, list(expected.values()), atol=1e-6)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_weight_decay_skips_excluded_names_and_an_svm_head(optimizer):
    fields = {"learning_rate": 0.1, "weight_decay": 0.5, "no_decay": ("bias", "gains_*")}
    params = {"layer": dict.fromkeys(("kernel", "bias", "gains_0"), 1.0), "head": {"kernel": 1.0}}
    settings = make_settings(optimizer=optimizer, loss="svm", **fields)
    updates = compute_first_update(settings, jax.tree.map(jnp.zeros_like, params), params)
    updates = jax.tree.map(float, updates)
    assert updates["layer"] == pytest.approx({"kernel": -0.05, "bias": 0, "gains_0": 0})
    assert updates["head"] == {"kernel": 0}
