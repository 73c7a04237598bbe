"""Whole studies. Where the model does not matter it is the RBF SVM, which trains fastest."""

import shutil

import pytest

from tests.helpers import (
    make_tiny_flags,
    write_npz,
)
from tests.study.helpers import disable_plots, read_rows
from wavejax.cli import main
from wavejax.config import base_config
from wavejax.study import measurements, runner
from wavejax.study.directory import StudyDirectory
from wavejax.study.registration import StudyOptions
from wavejax.study.variants import expand_variants
from wavejax.study.verdicts import read_results


@pytest.fixture(scope="session")
def data_path(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "stripes.npz", train=120)


@pytest.fixture(scope="session")
def run_compare(data_path):
    flags = make_tiny_flags(data_path, train__learning_rate=0.01)
    flags = [flag for flag in flags if "pool" not in flag]
    return lambda path, *more: main(["compare", *flags, "--workdir", str(path), *more])


@pytest.fixture(scope="session")
def study_path(run_compare, tmp_path_factory):
    """A study of two equal networks, trained in two shards as a job array would."""
    path = tmp_path_factory.mktemp("study")
    for shard, statuses in (("0/2", {"finished", "pending"}), ("1/2", {"finished"})):
        with pytest.MonkeyPatch.context() as monkeypatch:
            disable_plots(monkeypatch, keep_report_plots=shard == "1/2")
            assert run_compare(path, "--vary", "model.pool=max,max", "--share", shard) == 0
        assert {row["status"] for row in read_rows(path, "runs.csv")} == statuses
    return path


@pytest.fixture
def study_copy(study_path, tmp_path, monkeypatch):
    disable_plots(monkeypatch)
    return shutil.copytree(study_path, tmp_path / "moved")


@pytest.fixture
def run_svm_study(tmp_path, monkeypatch):
    """Runs a study in `tmp_path / "svm"`, and returns its results without writing a report."""
    disable_plots(monkeypatch)
    monkeypatch.setattr(measurements, "measure_inference_cost", lambda run: {})

    def run(data_path, vary=None, tune=None, fields=None, **options):
        overrides = {"model.name": "rbf_svm", "data.path": str(data_path), **(fields or {})}
        overrides |= {} if "data.size" in (vary or {}) else {"data.size": 12}
        variants = expand_variants(base_config(), overrides, vary or {}, tune)
        study_options = StudyOptions(**{"with_robustness": False} | options)
        runner.run_study(tmp_path / "svm", variants, study_options)
        return read_results(StudyDirectory(tmp_path / "svm"), study_options.split)

    return run
