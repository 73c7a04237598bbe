"""Choosing the values of `--tune`."""

import numpy as np
import pytest

from tests.study.helpers import GAMMA, record_calls
from wavejax.errors import DivergenceError, TrainingError
from wavejax.study import runner
from wavejax.study.report import text
from wavejax.tasks.classification import ACCURACY
from wavejax.training.run_directory import RunDirectory


@pytest.mark.parametrize("folds", [None, 2])
def test_tuning_uses_no_reported_image(run_svm_study, data_path, folds):
    results = run_svm_study(data_path, tune={GAMMA: [1e4, 0.5]}, seed_count=1, folds=folds)
    [variant] = results.variants
    assert variant.estimate_score(ACCURACY).mean == 1
    assert f"{GAMMA}{' in 2 of 2 folds' * bool(folds)} was 0.5" in text.list_warnings(results)[0]
    assert len(variant.trials) == 2 * len(variant.runs)
    for run in variant.runs:
        assert run.metadata.config.svm.gamma == 0.5
        for trial in (t for t in variant.trials if t.spec.fold == run.spec.fold):
            splits = RunDirectory(trial.path).read_splits()
            used_files = splits.names[np.r_[splits.indices["train"], splits.indices["validation"]]]
            assert not set(used_files) & set(run.predictions["file"])


@pytest.mark.parametrize(
    ("error", "verdict"),
    [(DivergenceError("Any text."), "baseline"), (TrainingError("became non-finite"), "failed")],
)
def test_a_diverged_trial_loses_and_a_failed_one_blocks_the_selection(
    run_svm_study, data_path, monkeypatch, error, verdict
):
    def fail_one_trial(config, path):
        if config.svm.gamma == 1:
            raise error

    record_calls(monkeypatch, runner, "train_resolved", fail_one_trial)
    results = run_svm_study(data_path, tune={GAMMA: [1, 0.5]}, seed_count=1)
    assert results.variants[0].verdict == verdict


def test_runs_without_a_validation_split_report_the_test_split(run_svm_study, data_path):
    fields = {"data.validation_fraction": 0}
    results = run_svm_study(data_path, tune={GAMMA: [0.5, 1]}, fields=fields, seed_count=1)
    assert (results.split, results.variants[0].example_count) == ("test", 21)
    assert any("from the test split" in warning for warning in text.list_warnings(results))
