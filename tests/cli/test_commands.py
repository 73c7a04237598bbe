import io
import json
import os
import shutil
import sys

import jax
import numpy as np
import pytest

from tests.helpers import (
    ROOT,
    make_stripes,
    make_tiny_flags,
    start_command,
    wait_for_process,
    write_class_directories,
    write_image,
)
from wavejax.cli import flags, main
from wavejax.training import load
from wavejax.training.devices import join_cluster

NAMES = ("<b>&_%", "=1+1", "$c^$")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Class directories, and a run on them that has since been moved."""
    workspace = tmp_path_factory.mktemp("workspace")
    write_class_directories(workspace / "data", 60, NAMES)
    assert (
        main(["train", *make_tiny_flags(workspace / "data"), "--workdir", str(workspace / "first")])
        == 0
    )
    (workspace / "first").rename(workspace / "run")
    return workspace


@pytest.fixture
def run_command(capsys):
    def run_main(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 0
        return capsys.readouterr().out

    return run_main


def test_evaluate_repeats_the_runs_own_metrics(workspace, run_command):
    metrics = json.loads(run_command("evaluate", workspace / "run", "--json"))
    result = json.loads((workspace / "run" / "result.json").read_text())
    for name in ("accuracy", "loss", "examples"):
        assert metrics[name] == pytest.approx(result[f"test_{name}"], abs=1e-6)
    assert "Same class after a 1 px shift" in run_command(
        "evaluate", workspace / "run", "--split", "validation"
    )


def test_evaluate_takes_moved_data_with_its_splits_and_other_data_whole(
    workspace, run_command, tmp_path
):
    moved = shutil.copytree(workspace / "data", tmp_path / "moved")
    assert (
        json.loads(run_command("evaluate", workspace / "run", "--data", moved, "--json"))[
            "examples"
        ]
        == 12
    )
    shutil.rmtree(write_class_directories(tmp_path / "other", 9, NAMES, seed=5) / NAMES[2])
    metrics = json.loads(
        run_command("evaluate", workspace / "run", "--data", tmp_path / "other", "--json")
    )
    assert (metrics["split"], metrics["examples"], metrics["accuracy"]) == ("all", 6, 1)


def test_predict_applies_the_runs_preprocessing(workspace, run_command, tmp_path):
    images, labels = make_stripes(3, channels=3, seed=7)
    for index, image in enumerate(images):
        write_image(tmp_path / "inner" / f"{index}.PNG", image.repeat(1 + index, 0))
    (tmp_path / "._0.png").touch()
    entries = json.loads(run_command("predict", workspace / "run", tmp_path, "--json"))
    assert [entry["class"] for entry in entries] == [NAMES[label] for label in labels]
    expected = load(workspace / "run").scores(images[:1])[0]
    assert list(entries[0]["probabilities"].values()) == pytest.approx(expected, abs=1e-6)
    assert sum(expected) == pytest.approx(1)
    assert f"{NAMES[0]} {expected.max():.3f}" in run_command(
        "predict", workspace / "run", entries[0]["file"]
    )


def test_the_log_goes_to_stderr_and_the_result_to_stdout(workspace, capsys):
    assert main(["train", *make_tiny_flags(workspace / "data"), f"--workdir={workspace}/run"]) == 0
    output = capsys.readouterr()
    assert output.err.count("is already finished") == 1
    assert output.out.startswith("Validation accuracy")


def test_an_svm_gives_margins(workspace, run_command, tmp_path):
    run_command(
        "train", *make_tiny_flags(workspace / "data", train__loss="svm"), "--workdir", tmp_path
    )
    text = run_command("predict", tmp_path, workspace / "data") + run_command(
        "predict", tmp_path, workspace / "data", "--json"
    )
    assert "margins" in text
    assert "probabilit" not in text


def test_features_are_the_input_of_the_head(workspace, run_command, tmp_path, capsys):
    run_command("features", workspace / "run", tmp_path / "features.npz")
    stored, head = (
        np.load(tmp_path / "features.npz"),
        load(workspace / "run").variables["params"]["head"],
    )
    outputs = stored["test_features"] @ head["kernel"] + head["bias"]
    np.testing.assert_array_equal(outputs.argmax(1), stored["test_labels"])
    assert stored["train_features"].shape == (42, 288)
    assert main(["features", str(workspace / "run"), str(tmp_path / "features.npz")]) == 2
    assert "exists already" in capsys.readouterr().err


def test_summary(run_command):
    lines = [
        line.split()
        for line in run_command("summary", "--config", "cifar10_scatnet_b").splitlines()
    ]
    assert [
        "invB",
        "Invariant",
        "8x8x147",
        "21,756",
        f"{36 * 16 * 16 * 21 + 64 * 147**2:,}",
    ] in lines
    assert lines[-1][:2] == ["total", "2,605,156"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --config digits_liftmax --config.model.pol=max", "Did you mean 'model.pool'"),
        ("train --config digits_liftmax --config.model.pool lift+mx", "avg, max, mixed"),
        ("train --config digits_liftmax --config.model.name=resnt", "Did you mean 'resnet'"),
        ("train --config digits_liftmax config.seed=3", "Unrecognized argument 'config.seed=3'"),
        ("train --config digits_liftmax --work x", "Unrecognized argument '--work'"),
        ("train --config digits_liftmax --config.augment.flip", "needs a value"),
        ("train --config digits_liftmax --config.data.path=nowhere", "no file or directory"),
        ("train --config digits_liftmax --config.data.size=6", "6x6 pixels are too small"),
        ("train --config digits_liftmax --config.data.path=", "data.path is empty"),
        ("train --config digits_liftmax --config.model.name=None", "Unknown model 'None'"),
        ("train --config digits_liftmax --config.train.batch_size=1000000", "1,295 training"),
        ("train --config digits_liftmax --config.data.size=4096", "GB"),
        ("train --config digits_liftmax --config.train.milestones=5", "has no effect"),
        ("train --config digits_liftmax --config.train.init_from=nowhere", "not a run directory"),
        ("train --config digits_liftmax --workdir gs://bucket/run", "mounted file system"),
        ("train --config digits_liftmax --workdir=", "is empty"),
        ("train --config digits_liftmax --processes 2", "together"),
        ("train --config digit_liftmax", "Did you mean 'digits_liftmax'"),
        ("train --config kdef_liftmax", "kdef.se"),
        ("train", "--config"),
        ("trian", "evaluate"),
        ("evaluate nowhere", "not a run directory"),
        ("evaluate nowhere --config.seed=1", "Unrecognized argument"),
        ("predict nowhere missing.png", "no file or directory missing.png"),
        ("report nowhere", "not a study directory"),
        ("compare --config digits_liftmax --vary model.pool", "FIELD=VALUE"),
        ("compare --config digits_liftmax --share 2/2", "0 to N-1"),
        ("compare --config digits_liftmax --seeds 0", "--seeds"),
        ("compare --config digits_liftmax --config.data.path=nowhere", "no file or directory"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    printed = capsys.readouterr().err
    assert message in printed
    [_, error] = printed.split("error: ")  # What the run has read may come first.
    assert len(error.splitlines()) <= 3
    assert not list(tmp_path.iterdir())


def test_train_py_is_the_train_command_and_lists_the_choices():
    text = wait_for_process(start_command("--help", program=(str(ROOT / "train.py"),)))
    assert all(word in text for word in ("wavejax train", "lift2", "scatnet_b", "digits_liftmax"))


def test_the_default_directory_follows_the_command():
    assert flags.get_default_workdir("configs/a.py", {}).as_posix() == "runs/a"
    first, second = (flags.get_default_workdir("a", {"data.path": f"/{n}/set.npz"}) for n in "xy")
    assert first != second
    assert first.name.startswith("a-path=set.npz-")
    assert flags.get_default_workdir("studies/a", {}) != flags.get_default_workdir("a", {})


def test_predict_writes_any_name_into_a_narrow_pipe(workspace, tmp_path, monkeypatch):
    write_image(tmp_path / "画像.png", make_stripes(1, channels=3)[0][0])
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    assert main(["predict", str(workspace / "run"), str(tmp_path)]) == 0
    pipe.seek(0)
    assert r"\u753b\u50cf.png" in pipe.read()


@pytest.mark.parametrize(
    ("coordinator", "bind_address"),
    [("node1:1234", "[::]:1234"), ("127.0.0.1:1234",) * 2, ("localhost:1234",) * 2],
)
def test_a_coordinator_with_a_name_listens_on_every_interface(
    coordinator, bind_address, monkeypatch
):
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    join_cluster(coordinator, process_count=2, process_id=0)
    assert given["coordinator_bind_address"] == bind_address


def test_prepare_needs_only_the_package_to_be_imported(monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    program = "import jax, wavejax; wavejax.cli.process.prepare(); print(jax.config.values)"
    assert os.environ["WAVEJAX_CACHE"] in wait_for_process(start_command(program=("-c", program)))
