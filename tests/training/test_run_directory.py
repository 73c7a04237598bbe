"""What a run stores, and that a call which fails leaves its directory unchanged."""

import csv
import json
import logging
import os
import shutil

import filelock
import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from tests.helpers import (
    TINY_MODEL,
    assert_same_run,
    make_stripes,
    make_tiny_config,
    snapshot_directory,
    write_image,
    write_npz,
)
from wavejax import InputError
from wavejax.errors import TrainingError
from wavejax.training import load, train
from wavejax.training.run_directory import RunDirectory


def test_a_run_logs_its_data_and_lists_each_prediction(tmp_path, caplog):
    names = ("=ant", os.fsdecode("b\xe9e".encode("latin-1")), "cat")
    images, labels = make_stripes(60)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        if label or index < 30:
            write_image(tmp_path / "data" / names[label] / f"{index // 3:03}_{label}.png", image)
    with caplog.at_level(logging.INFO, "wavejax"):
        result = train(make_tiny_config(tmp_path / "data", train__epochs=1), tmp_path / "run")
    for line in ("=ant (10)", "cat (20)", "20 groups", "The test split is", "device(s): cpu"):
        assert line in caplog.text

    with (tmp_path / "run" / "predictions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["file", "group", "split", "label", "predicted", "score"]
    assert {row["label"] for row in rows} >= {"'=ant", "cat"}
    test = [row for row in rows if row["split"] == "test"]
    labels, predicted = ([row[column] for row in test] for column in ("label", "predicted"))
    assert (len(test), len(rows)) == (result["test_examples"], 50 - result["train_examples"])
    assert result["test_accuracy"] == np.mean(np.array(labels) == predicted)
    assert result["test_balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, predicted)
    )

    stored, run = np.load(tmp_path / "run" / "splits.npz"), load(tmp_path / "run")
    groups = [set(stored["groups"][stored[split]]) for split in ("train", "validation", "test")]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 20
    assert {row["group"] for row in test} == groups[2]
    cat = next(row for row in test if row["label"] == "cat")
    [pixels] = run.preprocessing.read([tmp_path / "data" / cat["file"]])
    assert float(cat["score"]) == pytest.approx(run.scores(pixels).max(), abs=1e-5)


def test_a_finished_run_is_unchanged(finished, data):
    before = snapshot_directory(finished)
    assert train(make_tiny_config(data), finished) == RunDirectory(finished).read_result()
    assert snapshot_directory(finished) == before


def test_another_config_is_refused_with_the_fields_that_differ(finished, data):
    before = snapshot_directory(finished)
    with pytest.raises(InputError, match=r"(?s)seed: 0 -> 1.*train\.epochs: 2 -> 1"):
        train(make_tiny_config(data, seed=1, train__epochs=1), finished)
    assert snapshot_directory(finished) == before


def test_a_one_cycle_run_is_not_extended(finished, data, tmp_path):
    metadata = json.loads((finished / "config.json").read_text())
    metadata["config"]["train"]["schedule"] = "one_cycle"
    (tmp_path / "config.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="cannot extend"):
        train(make_tiny_config(data, train__schedule="one_cycle", train__epochs=3), tmp_path)


def test_changed_data_and_an_edited_model_are_refused(tmp_path):
    data, model = write_npz(tmp_path / "data.npz"), shutil.copy(TINY_MODEL, tmp_path)
    config = make_tiny_config(data, model__file=model, train__epochs=1)
    train(config, tmp_path / "run")
    write_npz(data, train=61)
    with pytest.raises(InputError, match="images or labels have changed"):
        train(config, tmp_path / "run")
    with open(model, "a") as file:
        file.write("# Edited.\n")
    with pytest.raises(InputError, match="has been edited"):
        train(config, tmp_path / "run")


def test_a_directory_in_use_or_with_other_work_is_refused(data, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        train(make_tiny_config(data), tmp_path)
    (tmp_path / "model.py").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite model\.py"):
        train(make_tiny_config(data), tmp_path)


def test_a_newer_format_and_a_damaged_checkpoint_are_named(finished, tmp_path):
    directory = shutil.copytree(finished, tmp_path / "run")
    for file in directory.glob("checkpoints/12/variables/**/manifest.ocdbt"):
        file.write_bytes(b"")
    with pytest.raises(InputError, match=r"Cannot read the checkpoint .*12"):
        load(directory)
    (directory / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="format version 99"):
        load(directory)


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("checkpoints/12/progress/**/manifest.ocdbt", b"", "Cannot read the checkpoint"),
        ("checkpoints/12/variables/**/d/*", b"junk", "Cannot read the checkpoint"),
        ("metrics.jsonl", b'{"epoch": 1, "st', r"metrics\.jsonl is damaged"),
        ("metrics.jsonl", b"[1]", r"metrics\.jsonl is damaged"),
        ("splits.npz", b"PK", r"splits\.npz is damaged"),
        ("result.json", b"{", r"result\.json is damaged"),
        ("config.json", b'{"format_version": 2}', r"config\.json is damaged"),
    ],
)
def test_more_epochs_on_a_damaged_run_change_nothing(pattern, content, message, copied, data):
    for file in copied.glob(pattern):
        file.write_bytes(content)
    before = snapshot_directory(copied)
    with pytest.raises(InputError, match=message):
        train(make_tiny_config(data, train__epochs=3), copied)
    assert snapshot_directory(copied) == before


def test_weights_that_are_older_than_the_result_are_refused_and_then_redone(copied, finished, data):
    shutil.rmtree(copied / "checkpoints" / "12")
    with pytest.raises(InputError, match=r"last checkpoint .* is missing"):
        load(copied)
    train(make_tiny_config(data), copied)
    assert_same_run(copied, finished)


def test_a_result_with_no_checkpoint_left_is_kept(copied, data):
    shutil.rmtree(copied / "checkpoints")
    with pytest.raises(InputError, match="no checkpoint to resume"):
        train(make_tiny_config(data, train__epochs=3), copied)
    assert RunDirectory(copied).read_result()["epochs"] == 2


def test_a_run_resumes_after_its_data_and_code_have_moved(copied, data, tmp_path):
    user_files = [copied / ".notes.partial", copied / "notes.txt"]
    for file in (*user_files, copied / ".result.json.41.partial"):
        file.write_text("mine")
    moved, model = shutil.copy(data, tmp_path / "b.npz"), shutil.copy(TINY_MODEL, tmp_path)
    assert train(make_tiny_config(moved, model__file=model, train__epochs=3), copied)["epochs"] == 3
    assert RunDirectory(copied).read_metadata().config.data.path == str(moved)
    assert [file.read_text() for file in user_files] == ["mine", "mine"]
    assert list(copied.glob(".*.partial")) == user_files[:1]


def test_a_new_run_that_diverges_at_once_leaves_no_directory(data, tmp_path):
    with pytest.raises(TrainingError, match="non-finite"):
        train(make_tiny_config(data, train__learning_rate=1e30), tmp_path / "runs" / "first")
    assert not list(tmp_path.iterdir())
