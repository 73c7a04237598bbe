"""Runs and a study of format 1. `tools/make_format1_fixture.py` made them with that release."""

import csv
import shutil

import numpy as np
import pytest

from tests.helpers import ROOT, snapshot_directory
from wavejax import InputError
from wavejax.cli import main
from wavejax.config import apply_overrides
from wavejax.study.analysis import evaluate
from wavejax.training import load, train
from wavejax.training.run_directory import RunDirectory

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture
def expected(unpack_runs):
    return unpack_runs("format1.zip")


def test_a_built_in_network_gives_its_outputs_and_resumes(tmp_path, full):
    directory = shutil.copytree(FIXTURES / "run_v1", tmp_path / "run")
    run, reference = load(directory), np.load(FIXTURES / "run_v1.npz")
    np.testing.assert_allclose(run.outputs(reference["images"]), reference["outputs"], atol=1e-4)
    if full:  # Its step is slow to compile. A smaller run resumes below.
        assert train(apply_overrides(run.config, {"train.epochs": 2}), directory)["epochs"] == 2
        assert [row["epoch"] for row in RunDirectory(directory).read_metrics()] == [1, 2]


def test_a_run_evaluates_to_the_same_metrics_and_is_unchanged(expected, tmp_path):
    before = snapshot_directory(tmp_path / "run")
    with pytest.raises(InputError, match="--trust-code"):
        load("run")
    load("run", trust_code=True)
    assert evaluate("run", data="data") == pytest.approx(expected["evaluation"], abs=1e-5)
    assert snapshot_directory(tmp_path / "run") == before


def test_a_run_resumes_and_keeps_its_splits(expected, tmp_path):
    """The current rules would split this data by subject. The run has an unused setting too."""
    fingerprint = RunDirectory("run").read_metadata().data_fingerprint
    assert main([*expected["commands"]["longer"], "--workdir", "run"]) == 0
    directory = RunDirectory("run")
    result, counts = directory.read_result(), ("epochs", "train_examples", "test_examples")
    assert [result[key] for key in counts] == [expected["longer"][key] for key in counts]
    assert directory.read_metadata().data_fingerprint == fingerprint
    assert len(directory.read_predictions("test")["file"]) == 12
    assert evaluate("run")["loss"] == pytest.approx(result["test_loss"], abs=1e-4)


def test_an_rbf_svm_stays_finished(expected, tmp_path, capsys):
    before = snapshot_directory(tmp_path / "svm")
    assert main([*expected["commands"]["svm"], "--workdir", "svm"]) == 0
    assert "test accuracy 100.00% on 12 images" in capsys.readouterr().out
    assert snapshot_directory(tmp_path / "svm") == before


@pytest.mark.full
def test_a_study_keeps_its_metrics_and_takes_another_seed(expected, tmp_path):
    def read_accuracies():
        with open("study/runs.csv") as file:
            return {(r["variant"], r["seed"]): float(r["accuracy"]) for r in csv.DictReader(file)}

    before = read_accuracies()
    assert main(["report", "study"]) == 0
    assert read_accuracies() == pytest.approx(before)
    assert main([*expected["commands"]["study"], "--seeds=2", "--workdir", "study"]) == 0
    after = read_accuracies()
    assert (len(after), {key: after[key] for key in before}) == (4, pytest.approx(before))
    records = [RunDirectory(path).read_metadata() for path in (tmp_path / "study").glob("*/seed-*")]
    assert len({record.data_fingerprint for record in records}) == 1
