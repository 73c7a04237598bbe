"""Studies of formats 1 and 2. `tools/make_format2_study_fixture.py` made the latter."""

import json
import shutil

import numpy as np
import pytest

from tests.helpers import ROOT
from tests.study.helpers import disable_plots, read_rows
from wavejax.cli import main
from wavejax.study.directory import StudyDirectory
from wavejax.study.verdicts import read_results
from wavejax.tasks.classification import ACCURACY
from wavejax.training.run_directory import RunDirectory


@pytest.fixture
def unpack_fixture(tmp_path, monkeypatch):
    disable_plots(monkeypatch)
    monkeypatch.chdir(tmp_path)
    fixtures = ROOT / "tests" / "fixtures"
    return lambda name: shutil.unpack_archive(fixtures / f"{name}.tar.xz", tmp_path, filter="data")


def assert_report_unchanged(study_path, ignored_columns=()):
    """Rebuilds the report, and compares every stored cell of its CSV files."""
    before = {file.name: read_rows(study_path, file.name) for file in study_path.glob("*.csv")}
    assert main(["report", str(study_path)]) == 0
    for name, expected_rows in before.items():
        for row, expected in zip(read_rows(study_path, name), expected_rows, strict=True):
            columns = expected.keys() - set(ignored_columns)
            assert {key: row[key] for key in columns} == {key: expected[key] for key in columns}


def assert_same_splits(run_path, other_path):
    splits, other = (RunDirectory(path).read_splits() for path in (run_path, other_path))
    for split, indices in splits.indices.items():
        np.testing.assert_array_equal(splits.names[indices], other.names[other.indices[split]])


def test_format_1_opens_with_its_scores(unpack_fixture, tmp_path, capsys):
    unpack_fixture("study_v1")
    assert_report_unchanged(tmp_path)
    assert "cover only the seeds" in " ".join(capsys.readouterr().out.split())


@pytest.mark.full
def test_format_1_resumes_with_its_scores_and_splits(unpack_fixture, tmp_path):
    unpack_fixture("study_v1")
    stored_rows = read_rows(tmp_path)
    [interrupted_run] = tmp_path.glob("avg-*/seed-1")
    for name in ("result.json", "evaluation-validation.json"):
        (interrupted_run / name).unlink()
    recipe = {"model.width": 0.15, "train.epochs": 3, "train.learning_rate": 0.003}
    command = ["compare", "--config=digits_liftmax", f"--workdir={tmp_path}"]
    command += [f"--config.{key}={value}" for key, value in recipe.items()]
    assert main([*command, "--vary", "model.pool=max,avg", "--seeds=2"]) == 0
    for name in ("accuracy", "difference", "shift_consistency", "noise_accuracy", "blur_accuracy"):
        assert [row[name] for row in read_rows(tmp_path)] == [row[name] for row in stored_rows]

    assert main([*command, "--vary", "model.pool=max", "--seeds=3", "--no-robustness"]) == 0
    first, second = read_results(StudyDirectory(tmp_path)).variants
    assert first.get_scores(ACCURACY).values.shape == (3, 143)
    np.testing.assert_array_equal(first.predictions[2]["file"], second.predictions[0]["file"])


def test_format_1_runs_of_different_code_get_no_verdict(unpack_fixture, tmp_path):
    unpack_fixture("study_v1")
    [file] = tmp_path.glob("avg-*/seed-1/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"model_fingerprint": "edited"}))
    variant = read_results(StudyDirectory(tmp_path)).variants[1]
    assert (variant.verdict, "different code" in variant.note) == ("no verdict", True)


def test_format_2_opens_with_its_scores_and_resumes_with_its_splits(unpack_fixture, tmp_path):
    """The current rules would group this data by patient, which format 2 did not."""
    unpack_fixture("study_v2")
    study_path = tmp_path / "network"
    assert_report_unchanged(study_path)
    stored_runs = read_rows(study_path, "runs.csv")

    [interrupted_run] = study_path.glob("*0_02-*/seed-2")
    (interrupted_run / "result.json").unlink()
    *command, _ = json.loads((tmp_path / "commands.json").read_text())["network"]
    command += ["--vary=train.learning_rate=0.02", "--seeds=4", "--workdir=network"]
    assert main([*command, "--no-robustness"]) == 0
    runs = read_rows(study_path, "runs.csv")
    assert [run["accuracy"] for run in runs[:3]] == [run["accuracy"] for run in stored_runs[:3]]
    verdicts = [row["verdict"] for row in read_rows(study_path)]
    assert verdicts == ["baseline", "no clear difference", "unstable"]
    assert_same_splits(interrupted_run.with_name("seed-3"), interrupted_run.with_name("seed-0"))


def test_format_2_keeps_its_folds_and_tuned_values(unpack_fixture, tmp_path):
    unpack_fixture("study_v2")
    study_path = tmp_path / "folds"
    # Intervals now allow for the overlap of the folds.
    assert_report_unchanged(study_path, ["accuracy_margin", "accuracy_low", "accuracy_high"])

    [last_fold] = study_path.glob("*/gamma_0_5-*/fold-1")
    removed_fold = shutil.move(last_fold, tmp_path / "removed")
    command = json.loads((tmp_path / "commands.json").read_text())["folds"]
    assert main([*command, "--seeds=1", "--workdir=folds", "--no-robustness"]) == 0
    assert_same_splits(last_fold / "seed-0", removed_fold / "seed-0")
    assert read_rows(study_path)[0]["tuned"] == "gamma=0.5 (2 folds)"
