"""A regression task that is defined outside the package, and used through the public API."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import wavejax
from tests.study.helpers import disable_plots, read_rows
from wavejax.config import apply_overrides, base_config
from wavejax.data import build_dataset
from wavejax.study.analysis import evaluate
from wavejax.tasks import TASKS, Baseline, Metric, Task, register_task

MODEL_SOURCE = """
from flax import linen as nn


class Model(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(self.classes)(x.mean((1, 2)))
"""


@dataclasses.dataclass(frozen=True)
class BrightnessRegression(Task):
    """Predicts the brightness of a noisy image. Its metric is unbounded, and lower is better."""

    metrics = (Metric("error", "mean absolute error", higher_is_better=False, decimals=3),)

    @classmethod
    def load_dataset(cls, config, splits=None):
        generator = np.random.RandomState(0)
        targets = generator.uniform(-1, 1, 200).astype(np.float32)
        pixels = 128 + 80 * targets.reshape(-1, 1, 1, 1) + generator.normal(0, 8, (200, 8, 8, 1))
        images = pixels.round().astype(np.uint8)
        return build_dataset(images, targets, config.data, seed=config.seed, splits=splits)

    def compute_loss(self, outputs, targets):
        return jnp.square(outputs[:, 0] - targets)

    def compute_metrics(self, outputs, targets):
        return {"error": jnp.abs(outputs[:, 0] - targets)}

    def compute_baseline(self, metric, predictions):
        targets = predictions["target"].astype(float)
        return Baseline("predicting the median", np.abs(targets - np.median(targets)))

    def render_examples(self, model, dataset, indices):
        images = dataset.images[indices]
        levels = (128 + 80 * model(dataset.images, indices)).clip(0, 255).astype(np.uint8)
        outputs = np.broadcast_to(levels.reshape(-1, 1, 1, 1), images.shape)
        return {"input": images, "target": images, "output": outputs}


@pytest.fixture
def config(tmp_path):
    register_task("brightness", BrightnessRegression)
    (tmp_path / "model.py").write_text(MODEL_SOURCE)
    fields = {"task.name": "brightness", "model.file": str(tmp_path / "model.py"), "data.size": 8}
    fields |= {"data.validation_fraction": 0.3, "train.epochs": 3, "train.batch_size": 8}
    yield apply_overrides(
        base_config(), fields | {"train.learning_rate": 0.1, "train.momentum": 0.1}
    )
    del TASKS["brightness"]


def test_a_regression_task_trains_and_evaluates(config, tmp_path):
    result = wavejax.training.train(config, tmp_path / "run")
    dataset = BrightnessRegression.load_dataset(config)
    indices = dataset.splits["test"]
    outputs = wavejax.training.load(tmp_path / "run").outputs(dataset.images, indices)
    expected = np.abs(outputs[:, 0] - dataset.targets[indices]).mean()
    assert result["test_error"] == pytest.approx(expected, abs=1e-5)
    assert expected < 0.03
    assert evaluate(tmp_path / "run") == pytest.approx(
        {"split": "test", "examples": 40, "loss": result["test_loss"], "error": expected}, abs=1e-5
    )


def test_a_regression_task_is_compared_on_its_own_metric(config, tmp_path, capsys, monkeypatch):
    disable_plots(monkeypatch, keep_report_plots=True)
    variants = {
        "shrunk": {"train.weight_decay": 1.0},
        "free": {},
        "untrained": {"train.learning_rate": 0.0},
    }
    rows = wavejax.study.compare(config, variants=variants, workdir=tmp_path / "study")
    shrunk, free, _ = rows
    assert [row["verdict"] for row in rows] == ["baseline", "better", "no better than guessing"]
    assert free["difference_low"] < free["error"] - shrunk["error"] < free["difference_high"] < 0
    assert free["trivial_score"] == pytest.approx(0.5, abs=0.1)
    assert (free["metric"], free["parameters"], free["multiplies"]) == ("error", 2, 1)
    assert not [name for name in read_rows(tmp_path / "study")[0] if "accuracy" in name]
    assert "better than shrunk in mean absolute error" in " ".join(capsys.readouterr().out.split())
    assert "accuracy" not in (tmp_path / "study" / "report.md").read_text("utf-8").lower()
    assert (tmp_path / "study" / "report.examples.png").is_file()


@pytest.mark.full
def test_tuning_follows_the_direction_of_the_metric(config, tmp_path, monkeypatch):
    disable_plots(monkeypatch)
    tune = {"train.weight_decay": [1.0, 0.001]}
    [row] = wavejax.study.compare(config, tune=tune, seeds=1, workdir=tmp_path / "study")
    assert row["tuned"] == "weight_decay=0.001"
