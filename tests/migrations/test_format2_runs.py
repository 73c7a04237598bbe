"""Runs of format 2, which `tools/make_format2_fixture.py` made with that release."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers import mark_slow_cases, snapshot_directory
from wavejax.cli import main
from wavejax.study.analysis import evaluate
from wavejax.training import load
from wavejax.training.run_directory import RunDirectory


@pytest.fixture
def expected(unpack_runs):
    return unpack_runs("format2.zip")


@pytest.mark.parametrize("name", ["sgd", "scattering"])
def test_a_run_evaluates_to_the_same_metrics_and_is_unchanged(name, expected):
    snapshot = snapshot_directory(Path(name))
    load(name, trust_code=True)
    scores, stored_scores = evaluate(name, data="data"), expected[name]["evaluation"]
    assert {key: scores[key] for key in stored_scores} == pytest.approx(stored_scores, abs=1e-4)
    assert snapshot_directory(Path(name)) == snapshot


def test_a_bundled_config_recognizes_its_finished_run(expected):
    snapshot = snapshot_directory(Path("scattering"))
    assert main([*expected["scattering"]["command"], "--workdir", "scattering"]) == 0
    assert snapshot_directory(Path("scattering")) == snapshot


@pytest.mark.parametrize("name", mark_slow_cases(["sgd", "muon"], "muon"))
def test_a_run_resumes_to_the_result_of_its_own_release(name, expected):
    """The current rules would group this data by video, and so split it differently."""
    test_indices = np.load(f"{name}/splits.npz")["test"]
    assert main([*expected[name]["command"], "--config.train.epochs=2", "--workdir", name]) == 0
    result, expected_result = RunDirectory(name).read_result(), expected[name]["extended_result"]
    del expected_result["train_seconds"]
    assert {key: result[key] for key in expected_result} == pytest.approx(expected_result, abs=1e-4)
    np.testing.assert_array_equal(np.load(f"{name}/splits.npz")["test"], test_indices)
    assert evaluate(name)["loss"] == pytest.approx(expected_result["test_loss"], abs=1e-4)
