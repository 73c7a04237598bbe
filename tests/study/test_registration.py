"""Adding to a study, and the calls that it refuses."""

import json
import re
import shutil

import pytest

from tests.helpers import (
    TINY_MODEL,
    make_tiny_flags,
    snapshot_directory,
    write_npz,
)
from tests.study.helpers import GAMMA, PAIRED_NOTE, read_rows, record_calls
from wavejax import InputError
from wavejax.cli import main
from wavejax.study import runner
from wavejax.study.directory import make_directory_name


def test_variants_are_added_and_a_failure_stops_nothing(data_path, study_copy, capsys):
    times = {file: file.stat().st_mtime_ns for file in study_copy.glob("*/*/result.json")}
    flags = make_tiny_flags(data_path, model__pool="max")
    flags = [flag for flag in flags if "learning_rate" not in flag]
    flags += ["--vary=train.learning_rate=1e30,0.01,0.02", "--seeds=1", "--no-robustness"]
    assert main(["compare", *flags, f"--workdir={study_copy}"]) == 1
    new_rows = read_rows(study_copy)[2:]  # 0.01 is the baseline again.
    cells = [(row["finished"], row["verdict"], row["shift_consistency"]) for row in new_rows]
    assert cells == [("0", "unstable", ""), ("1", "no verdict", "")]
    assert "non-finite" in (study_copy / "report.html").read_text("utf-8")
    assert times == {file: file.stat().st_mtime_ns for file in times}
    assert "Epoch" not in capsys.readouterr().err


def test_a_changed_recipe_is_refused(run_compare, study_path, capsys):
    before = snapshot_directory(study_path)
    assert run_compare(study_path, "--vary", "model.pool=max", "--config.train.momentum=0.5") == 2
    assert "train.momentum: 0.9 -> 0.5" in capsys.readouterr().err
    assert run_compare(study_path, "--vary", "model.pool=max", "--folds", "3") == 2
    assert "was made without --folds" in capsys.readouterr().err
    assert snapshot_directory(study_path) == before


@pytest.mark.parametrize("pools", ["max,max", "avg"])
def test_changed_data_or_code_is_refused(run_compare, study_copy, tmp_path, capsys, pools):
    """`avg` is a new variant, which would be compared with the existing ones."""
    model_file, data_file = tmp_path / "model.py", write_npz(tmp_path / "other.npz", train=123)
    model_file.write_text(TINY_MODEL.read_text().replace("nn.relu", "nn.tanh"))
    for key, path, noun in (("model.file", model_file, "code"), ("data.path", data_file, "data")):
        manifest = json.loads((study_copy / "study.json").read_text())
        for entry in manifest["variants"]:
            entry["config"] |= {"model.file": str(TINY_MODEL), key: str(path)}
        (study_copy / "study.json").write_text(json.dumps(manifest))
        before = snapshot_directory(study_copy)
        assert run_compare(study_copy, f"--config.{key}={path}", f"--vary=model.pool={pools}") == 2
        assert f"has 'max' with other {noun}" in capsys.readouterr().err
        assert snapshot_directory(study_copy) == before


def test_data_may_move_between_shards_but_not_change(run_svm_study, tmp_path):
    path, vary = write_npz(tmp_path / "set.npz"), {GAMMA: [0.5, 0.5]}
    run_svm_study(path, vary, shard=(0, 2), seed_count=1)
    moved_path = shutil.copy(path, tmp_path / "moved.npz")
    write_npz(path, classes=2)
    with pytest.raises(InputError, match="the images or labels have changed"):
        run_svm_study(path, vary, shard=(1, 2), seed_count=1)
    results = run_svm_study(moved_path, vary, shard=(1, 2), seed_count=1)
    assert results.variants[1].note == PAIRED_NOTE


def test_data_that_changes_between_folds_is_refused(run_svm_study, tmp_path, monkeypatch):
    path = write_npz(tmp_path / "set.npz")
    record_calls(monkeypatch, runner, "train_resolved", lambda *_: write_npz(path, classes=2))
    with pytest.raises(InputError, match="the images or labels have changed"):
        run_svm_study(path, folds=2, seed_count=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--folds 1", "--folds must be from 2"),
        ("--folds five", "--folds must be from 2"),
        ("--folds 500", "only 120 groups or distinct images"),
        ("--folds 3 --split validation", "reports its held-out folds"),
        ("--seeds 0", "--seeds must be from 1"),
        ("--share 2/2", "--share must be I/N"),
        ("--tune train.momentum", "--tune takes FIELD="),
        ("--config.data.validation_fraction=0 --split validation", "no validation images"),
    ],
)
def test_a_refused_call_writes_nothing(run_compare, tmp_path, capsys, flags, message):
    assert run_compare(tmp_path / "study", *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_directory_names_are_distinct_and_stay_inside_the_study():
    names = [make_directory_name(label) for label in ("../../up", "..", "A/b", "a_b")]
    assert len({name.lower() for name in names}) == 4
    assert all(re.fullmatch(r"[\w+-]+", name) for name in names)
