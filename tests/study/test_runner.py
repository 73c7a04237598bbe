"""Running a study, from the command and from Python."""

import logging
import threading
from pathlib import Path

import pytest

import wavejax
from tests.helpers import (
    make_tiny_config,
)
from tests.study.helpers import disable_plots, read_rows, record_calls
from wavejax.cli import main
from wavejax.study import costs, measurements, registration, robustness, runner
from wavejax.study.registration import StudyOptions
from wavejax.study.variants import expand_variants
from wavejax.training.run_directory import RunDirectory


def test_robustness_reports_progress_and_can_be_added_later(
    run_svm_study, data_path, monkeypatch, caplog
):
    [variant] = run_svm_study(data_path, seed_count=1, with_robustness=False).variants
    assert variant.average_measurement("shift_consistency") is None
    result_file = variant.runs[0].path / "result.json"
    finish_time = result_file.stat().st_mtime_ns

    monkeypatch.setattr(runner, "PROGRESS_LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("wavejax"), "propagate", True)
    with caplog.at_level(logging.INFO, "wavejax"):
        [variant] = run_svm_study(data_path, seed_count=1, with_robustness=True).variants
    assert "--no-robustness" in caplog.text
    assert "Run 1 of 1: base, seed 0: robustness 50%" in caplog.text
    assert variant.average_measurement("clean_accuracy") == 1
    assert result_file.stat().st_mtime_ns == finish_time


def test_seeds_share_their_data_and_measurements_and_do_not_wait_for_plots(
    data_path, tmp_path, monkeypatch
):
    run_started = threading.Semaphore(0)
    record_calls(monkeypatch, runner, "train_resolved", lambda *_: run_started.release())
    overlaps, write_plots = [], RunDirectory.write_plots

    def wait_for_second_run(directory):
        if directory.path.name == "seed-0":
            overlaps.append(run_started.acquire() and run_started.acquire(timeout=60))
            write_plots(directory)

    monkeypatch.setattr(RunDirectory, "write_plots", wait_for_second_run)
    functions = [
        (registration, "load_run_dataset"),
        (robustness, "iterate_perturbed_images"),
        (measurements, "measure_inference_cost"),
        (costs, "compute_layer_costs"),  # Registration also calls it, to validate the model.
        (wavejax.training, "load"),
    ]
    calls = [record_calls(monkeypatch, *function) for function in functions]
    config = make_tiny_config(data_path, model__pool="max", train__learning_rate=0.01)
    assert runner.run_study(tmp_path, expand_variants(config, {}, {}), StudyOptions(3)) == 0
    assert (list(map(len, calls)), overlaps) == ([1, 1, 1, 2, 0], [True])
    assert len(list(tmp_path.glob("*/seed-0/curves.png"))) == 1


@pytest.mark.full
def test_python_compares_a_user_defined_pool(data_path, tmp_path, capsys, monkeypatch):
    disable_plots(monkeypatch)
    (tmp_path / "pools.py").write_text("def corner(x):\n    return x[:, ::2, ::2]\n")
    overrides = {"data.path": data_path, "model.file": tmp_path / "pools.py", "model.width": 0.1}
    rows = wavejax.study.compare(
        "digits_liftmax",
        {"model.pool": ["max", "corner"]},
        overrides=overrides | {"train.epochs": 1},
        seeds=1,
        workdir=tmp_path / "study",
    )
    assert [(row["variant"], row["finished"]) for row in rows] == [("max", 1), ("corner", 1)]
    for row, written in zip(rows, read_rows(tmp_path / "study"), strict=True):
        assert list(row) == list(written)
        assert row["accuracy"] == pytest.approx(float(written["accuracy"]), abs=1e-5)
    assert len({row["loss"] for row in read_rows(tmp_path / "study", "runs.csv")}) == 2
    assert "Validation accuracy" in capsys.readouterr().out


def test_a_config_and_its_bundled_study_have_different_default_directories(monkeypatch):
    paths = []
    monkeypatch.setattr(runner, "run_study", lambda workdir, *more: paths.append(Path(workdir)))
    monkeypatch.setattr("wavejax.cli.studies.report", lambda options: None)
    for name in ("mnist_invariant", "studies/mnist_invariant"):
        assert main(["compare", "--config", name]) == 0
    assert paths[0] == Path("runs/mnist_invariant_study") != paths[1]
