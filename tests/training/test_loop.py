import errno
import logging
import os
import signal
import struct

import chex
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from scipy.special import log_softmax
from tensorboardX.proto.event_pb2 import Event

from tests.helpers import TINY_MODEL, assert_same_run, make_stripes, make_tiny_config
from wavejax.config import apply_overrides, base_config, load_config, resolve_config
from wavejax.errors import DivergenceError, TrainingError
from wavejax.training import checkpoints, input_pipeline, load, loop, train
from wavejax.training.optimizers import get_total_steps
from wavejax.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_plots")


def make_plain_config(data, **overrides):
    """A config without random pools or augmentation, for tests that must compile a new step."""
    return make_tiny_config(
        data, model__pool="max", augment__shift=0, augment__flip=False, **overrides
    )


def test_a_run_learns_and_its_metrics_can_be_recomputed(finished):
    result, run = RunDirectory(finished).read_result(), load(finished)
    images, labels = make_stripes(21, seed=1)
    outputs = run.model.apply(run.variables, run.preprocessing(images), train=False)
    assert result["test_accuracy"] == (np.argmax(outputs, 1) == labels).mean() > 0.9
    assert result["test_loss"] == pytest.approx(
        -log_softmax(outputs, 1)[range(21), labels].mean(), abs=1e-5
    )
    assert (result["test_examples"], result["parameters"]) == (21, 36 + 8 + 288 * 3 + 3)
    assert (
        result["validation_accuracy"]
        == RunDirectory(finished).read_metrics()[-1]["validation_accuracy"]
    )
    assert all(
        (finished / name).read_bytes()[1:4] == b"PNG" for name in ("curves.png", "confusion.png")
    )


def test_tensorboard_has_each_epoch(finished):
    [file] = (finished / "tensorboard").iterdir()
    remaining, scalars = file.read_bytes(), []
    while remaining:
        [size] = struct.unpack("Q", remaining[:8])
        event, remaining = Event.FromString(remaining[12 : 12 + size]), remaining[16 + size :]
        scalars += [
            (event.step, v.simple_value) for v in event.summary.value if v.tag == "train/loss"
        ]
    assert scalars == [
        (row["step"], row["train_loss"]) for row in RunDirectory(finished).read_metrics()
    ]


def test_sown_penalties_are_added_to_the_loss(tmp_path, data):
    source = TINY_MODEL.read_text().replace(
        "        x = nn.relu(",
        '        self.sow("penalties", "constant", 100.0)\n        x = nn.relu(',
    )
    (tmp_path / "penalized.py").write_text(source)
    train(
        make_plain_config(data, model__file=tmp_path / "penalized.py", train__epochs=1),
        tmp_path / "run",
    )
    assert 100 < RunDirectory(tmp_path / "run").read_metrics()[0]["train_loss"] < 103


def test_a_training_set_smaller_than_a_batch_in_bfloat16_with_adamw_and_an_svm(tmp_path, data):
    fields = {
        "batch_size": 101,
        "epochs": 8,
        "precision": "bfloat16",
        "optimizer": "adamw",
        "loss": "svm",
    }
    config = make_plain_config(
        data, **{f"train__{k}": v for k, v in fields.items()}, train__learning_rate=0.003
    )
    assert train(config, tmp_path)["test_accuracy"] > 0.9
    assert {leaf.dtype.name for leaf in jax.tree.leaves(load(tmp_path).variables)} == {"float32"}


@pytest.fixture
def scanned(monkeypatch):
    """Makes a CPU train as an accelerator does, with up to four steps in a dispatch."""
    monkeypatch.setattr(input_pipeline, "get_device_cache_limit_bytes", lambda: 10**9)
    monkeypatch.setattr(input_pipeline, "_MAX_SCAN_STEPS", 4)


def test_scanned_and_single_steps_give_the_same_weights(finished, data, tmp_path, scanned):
    reported_steps = []
    train(make_tiny_config(data), tmp_path, progress=lambda step, _: reported_steps.append(step))
    assert reported_steps == [4, 6, 10, 12]
    chex.assert_trees_all_close(load(tmp_path).variables, load(finished).variables, atol=1e-5)
    actual, expected = (RunDirectory(path).read_metrics()[-1] for path in (tmp_path, finished))
    assert actual | {"train_seconds": 0} == pytest.approx(expected | {"train_seconds": 0}, abs=1e-5)


def test_runs_on_one_source_share_its_device_copy(data, tmp_path, scanned):
    copies = []
    for seed in (0, 1):
        train(make_tiny_config(data, data__split_seed=seed), tmp_path / str(seed))
        copies.append(max(input_pipeline._resident_files.values(), key=lambda array: array.size))
    assert copies[0] is copies[1]
    assert copies[0].shape == (81, 144)


def train_until_interrupted(config, directory, signal_step):
    def send_signal(step, _):
        if step == signal_step:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(config, directory, progress=send_signal)
    return checkpoints.find_latest_step(directory / "checkpoints")


@pytest.mark.parametrize(("signal_step", "saved_step"), [(1, 4), (12, 12)])
def test_ctrl_c_saves_and_resumes_exactly(
    signal_step, saved_step, finished, data, tmp_path, monkeypatch
):
    assert train_until_interrupted(make_tiny_config(data), tmp_path, signal_step) == saved_step
    monkeypatch.setattr(loop, "MAX_CHECKPOINT_INTERVAL_SECONDS", 0)
    train(make_tiny_config(data), tmp_path)
    assert_same_run(tmp_path, finished)


def test_ctrl_c_between_scans_resumes_exactly(data, tmp_path, scanned):
    config = make_tiny_config(data, train__epochs=3)
    train(config, tmp_path / "uninterrupted")
    assert train_until_interrupted(config, tmp_path / "resumed", signal_step=4) == 12
    train(config, tmp_path / "resumed")
    assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_short_epochs_share_a_checkpoint_and_all_have_their_metrics(data, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "MIN_CHECKPOINT_INTERVAL_SECONDS", 10**6)
    train(make_tiny_config(data, train__epochs=4), tmp_path)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"6", "24"}
    assert [row["step"] for row in RunDirectory(tmp_path).read_metrics()] == [6, 12, 18, 24]


def test_more_epochs_extend_a_run(finished, data, tmp_path):
    train(make_tiny_config(data, train__epochs=1), tmp_path)
    assert train(make_tiny_config(data), tmp_path)["epochs"] == 2
    assert_same_run(tmp_path, finished)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_every_optimizer_resumes_from_its_saved_state(optimizer, data, tmp_path):
    settings = {"train__optimizer": optimizer, "train__learning_rate": 0.003}
    train(make_plain_config(data, **settings), tmp_path / "uninterrupted")
    for epochs in (1, 2):
        train(make_plain_config(data, **settings, train__epochs=epochs), tmp_path / "resumed")
    assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_a_full_disk_stops_the_run_and_keeps_the_checkpoint(finished, data, tmp_path, monkeypatch):
    save = ocp.CheckpointManager.save

    def save_to_full_disk(manager, step, **options):
        if step > 6:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return save(manager, step, **options)

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="No space left"):
        patch.setattr(ocp.CheckpointManager, "save", save_to_full_disk)
        train(make_tiny_config(data), tmp_path)
    assert checkpoints.find_latest_step(tmp_path / "checkpoints") == 6
    train(make_tiny_config(data), tmp_path)
    assert_same_run(tmp_path, finished)


@pytest.mark.parametrize("is_scanned", [False, True])
def test_divergence_stops_the_run_and_keeps_the_checkpoint(
    is_scanned, data, tmp_path, monkeypatch, request
):
    if is_scanned:
        request.getfixturevalue("scanned")
    train(make_tiny_config(data, train__epochs=1), tmp_path)
    create_runner = loop.StepRunner

    def create_diverging_runner(context, devices):
        optimizer = context.optimizer.replace(learning_rate=1e30)
        return create_runner(context.replace(optimizer=optimizer), devices)

    monkeypatch.setattr(loop, "StepRunner", create_diverging_runner)
    with pytest.raises(DivergenceError, match=r"non-finite.*step 6 is kept"):
        train(make_tiny_config(data), tmp_path)
    chex.assert_tree_all_finite(load(tmp_path).variables)
    assert len(RunDirectory(tmp_path).read_metrics()) == 1


def test_digits_liftmax_learns(tmp_path, full):
    fields = {} if full else {"train.epochs": 3, "model.width": 0.5, "data.size": 16}
    assert train(load_config("digits_liftmax", fields), tmp_path)["test_accuracy"] > (
        0.97 if full else 0.85
    )


@pytest.mark.parametrize("pool", ["learned+select", "wavelet+blur"])
@pytest.mark.full
def test_new_pools_train_digits_liftmax(pool, tmp_path):
    fields = {"model.pool": pool, "model.wavelet": "db2", "train.epochs": 2, "model.width": 0.3}
    assert train(load_config("digits_liftmax", fields), tmp_path)["test_accuracy"] > 0.6


def test_a_length_in_steps_ends_inside_an_epoch_and_can_be_extended(finished, data, tmp_path):
    for steps in (8, 12):
        result = train(make_tiny_config(data, train__epochs=20, train__steps=steps), tmp_path)
        assert (result["steps"], result["epochs"]) == (steps, 2)
    chex.assert_trees_all_equal(load(tmp_path).variables, load(finished).variables)
    assert (
        train(make_tiny_config(data, train__epochs=20, train__steps=210), tmp_path)["epochs"] == 35
    )
    assert [row["step"] for row in RunDirectory(tmp_path).read_metrics()] == [8, 12, 102, 204, 210]


@pytest.mark.parametrize(
    ("overrides", "small", "large"),
    [({}, 1500, 15_620), ({"train.steps": 200}, 200, 200), ({"train.epochs": 3}, 3, 4686)],
)
def test_a_large_set_gets_whole_epochs_unless_a_length_is_given(overrides, small, large):
    settings = resolve_config(load_config("images_liftmax", overrides)).train
    assert [get_total_steps(settings, images // 64) for images in (100, 100_000)] == [small, large]


def test_balanced_weights_give_a_constant_model_uniform_probabilities(tmp_path):
    """A model that ignores its input learns the weighted class frequencies."""
    source = (
        "from flax import linen as nn\n"
        "class Model(nn.Module):\n"
        "    classes: int\n"
        "    @nn.compact\n"
        "    def __call__(self, x, train):\n"
        "        return nn.Dense(self.classes)(0 * x[:, 0, 0])\n"
    )
    (tmp_path / "constant.py").write_text(source)
    x, y = make_stripes(40)[0], (np.arange(40) % 4 == 0).astype(int)
    np.savez(tmp_path / "a.npz", x_train=x[:32], y_train=y[:32], x_test=x[32:], y_test=y[32:])
    fields = {"model.file": tmp_path / "constant.py", "data.path": tmp_path / "a.npz"}
    fields |= {"data.size": 12, "data.validation_fraction": 0, "train.batch_size": 32}
    fields |= {"train.steps": 100, "train.learning_rate": 0.5}
    for weights, expected in (("none", 0.25), ("balanced", 0.5)):
        config = apply_overrides(base_config(), {**fields, "train.class_weights": weights})
        result = train(config, tmp_path / weights)
        assert load(tmp_path / weights).scores(x[:1])[0, 1] == pytest.approx(expected, abs=0.01)
    assert result["validation_accuracy"] is None


def test_training_changes_no_setting_of_the_process(copied, data):
    def get_process_settings():
        loggers = [logging.getLogger(name) for name in ("", "absl", "wavejax")]
        logs = [(x.level, x.disabled, x.propagate, [*x.filters], [*x.handlers]) for x in loggers]
        return logs, dict(jax.config.values), signal.getsignal(signal.SIGINT)

    before = get_process_settings()
    train(make_tiny_config(data, train__epochs=3), copied)
    assert get_process_settings() == before


def test_distortions_stop_above_their_limit_unless_they_are_set_later(data, tmp_path):
    def get_test_loss(name, fields):
        config = apply_overrides(make_plain_config(data), {"train.epochs": 1, **fields})
        return train(config, tmp_path / name)["test_loss"]

    erased = {"augment.erase": 1.0}
    plain = get_test_loss("plain", {})
    assert get_test_loss("over", erased | {"train.distort_up_to": 10}) == plain
    assert get_test_loss("under", erased | {"train.distort_up_to": 10_000}) != plain

    def get_limit(fields):
        return resolve_config(load_config("images_liftmax", fields)).train.distort_up_to

    assert get_limit({}) == get_limit({"augment.erase": 0.0}) == 2000
    assert get_limit({"augment.erase": 0.25}) is None
