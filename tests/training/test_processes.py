"""Real processes: killed, on other device counts, and several at once."""

import random
import signal
import socket
import time

import chex
import pytest

from tests.helpers import (
    TINY_MODEL,
    make_tiny_flags,
    start_command,
    wait_for_process,
    write_class_directories,
    write_npz,
)
from wavejax.cli import main
from wavejax.training import checkpoints, input_pipeline, load
from wavejax.training.run_directory import RunDirectory

EPOCHS = 6
STEPS_PER_EPOCH = 18
DEVICE_COUNT = 2  # As in the process that runs the tests.

KILLED_IN_SCAN_PROGRAM = f"""
import itertools, os, signal
import jax
from wavejax.cli import main
from wavejax.tasks import Classification
from wavejax.training import input_pipeline, loop

input_pipeline.get_device_cache_limit_bytes = lambda: 10**9
loop.MIN_CHECKPOINT_INTERVAL_SECONDS = 0
compute_penalty, calls = Classification.compute_penalty, itertools.count()

def count_call():
    if next(calls) == {DEVICE_COUNT * (3 * STEPS_PER_EPOCH + 5)}:
        os.kill(os.getpid(), signal.SIGKILL)

def compute_penalty_and_count(*arguments):
    jax.debug.callback(count_call)
    return compute_penalty(*arguments)

Classification.compute_penalty = compute_penalty_and_count
main()
"""


@pytest.fixture(scope="module")
def make_arguments(tmp_path_factory):
    """The model has no dropout and no random pool, whose draws depend on the device count."""
    directory = tmp_path_factory.mktemp("data")
    data, model = write_npz(directory / "stripes.npz", train=160), directory / "model.py"
    model.write_text(TINY_MODEL.read_text().replace("Dropout(0.2", "Dropout(0.0"))

    def make_train_arguments(workdir, epochs=EPOCHS):
        flags = make_tiny_flags(data, model__file=model, model__pool="max", train__epochs=epochs)
        return "train", *flags, "--workdir", workdir

    return make_train_arguments


def train_in_process(arguments, is_scanned=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(input_pipeline, "get_device_cache_limit_bytes", lambda: 10**9 * is_scanned)
        assert main(list(map(str, arguments))) == 0


@pytest.fixture(scope="module")
def uninterrupted_run(make_arguments, tmp_path_factory):
    """A run of scanned steps. Single steps give its weights within rounding."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    train_in_process(make_arguments(directory), is_scanned=True)
    return directory


@pytest.fixture(scope="module")
def single_step_run(make_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_steps")
    train_in_process(make_arguments(directory))
    return directory


def read_metrics_and_result(path):
    run = RunDirectory(path)
    return [{**row, "train_seconds": 0.0} for row in [*run.read_metrics(), run.read_result()]]


def assert_identical_runs(path, expected_path):
    chex.assert_trees_all_equal(load(path).variables, load(expected_path).variables)
    assert read_metrics_and_result(path) == read_metrics_and_result(expected_path)


def test_a_kill_inside_a_scan_resumes_exactly(make_arguments, uninterrupted_run, tmp_path):
    program = "-c", KILLED_IN_SCAN_PROGRAM
    process = start_command(*make_arguments(tmp_path), devices=DEVICE_COUNT, program=program)
    wait_for_process(process, -signal.SIGKILL)
    saved_step = checkpoints.find_latest_step(tmp_path / "checkpoints")
    assert saved_step in (2 * STEPS_PER_EPOCH, 3 * STEPS_PER_EPOCH)  # The last may be in flight.
    train_in_process(make_arguments(tmp_path), is_scanned=True)
    assert_identical_runs(tmp_path, uninterrupted_run)


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_at_a_random_time_resumes_exactly(
    number, make_arguments, single_step_run, tmp_path
):
    seconds = RunDirectory(single_step_run).read_result()["train_seconds"]
    process = start_command(*make_arguments(tmp_path), devices=DEVICE_COUNT)
    while not (tmp_path / "config.json").exists() and process.poll() is None:
        time.sleep(0.01)
    time.sleep(random.Random(int(number)).uniform(0, seconds / 2 + 1))
    process.send_signal(number)
    process.communicate()
    train_in_process(make_arguments(tmp_path))
    assert_identical_runs(tmp_path, single_step_run)


@pytest.mark.full
def test_a_run_resumes_on_another_device_count(make_arguments, uninterrupted_run, tmp_path):
    train_in_process(make_arguments(tmp_path, epochs=2))
    for epochs, devices in ((4, 4), (EPOCHS, 1)):
        output = wait_for_process(start_command(*make_arguments(tmp_path, epochs), devices=devices))
        assert f"{devices} device(s)" in output
    assert f"Resuming at step {4 * STEPS_PER_EPOCH}" in output
    expected = load(uninterrupted_run).variables
    chex.assert_trees_all_close(load(tmp_path).variables, expected, atol=1e-4)


def find_loopback_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_two_processes(argument_lists, status=0):
    """Returns the outputs of two processes that join on this machine."""
    cluster = ("--coordinator", find_loopback_address(), "--processes", 2)
    processes = [
        start_command(*arguments, *cluster, "--process-id", index)
        for index, arguments in enumerate(argument_lists)
    ]
    try:
        return [wait_for_process(process, status) for process in processes]
    finally:
        processes[1].kill()


@pytest.mark.full
def test_two_processes_with_different_directories_are_refused(make_arguments, tmp_path):
    for output in run_two_processes([make_arguments(tmp_path / name) for name in "ab"], status=2):
        assert "Process 1 does not see the run directory of process 0" in output
    assert not list(tmp_path.iterdir())


def test_two_processes_match_one(make_arguments, uninterrupted_run, tmp_path, full):
    for epochs in (3, EPOCHS) if full else (EPOCHS,):
        first, second = run_two_processes([make_arguments(tmp_path, epochs)] * 2)
    assert (f"Resuming at step {3 * STEPS_PER_EPOCH}" in first) == full
    assert "accuracy" not in second
    paths = tmp_path, uninterrupted_run
    chex.assert_trees_all_close(*(load(path).variables for path in paths), atol=1e-4)
    chex.assert_trees_all_close(*map(read_metrics_and_result, paths), atol=1e-4)


def test_sigterm_ends_a_process_that_has_joined_a_cluster():
    program = (
        "import os, signal, sys, time; from wavejax.training.devices import join_cluster;"
        "join_cluster(sys.argv[1], 1, 0); os.kill(os.getpid(), signal.SIGTERM); time.sleep(10)"
    )
    process = start_command(find_loopback_address(), program=("-c", program))
    wait_for_process(process, -signal.SIGTERM)


@pytest.mark.full
def test_open_mpi_5_without_mpi4py_gives_one_message(make_arguments, tmp_path, monkeypatch):
    for name, value in {"SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", value)
    program = "import sys; sys.modules['mpi4py'] = None; from wavejax.cli import main; exit(main())"
    process = start_command(*make_arguments(tmp_path), "--distributed", program=("-c", program))
    output = wait_for_process(process, status=2)
    assert "requires mpi4py" in output
    assert "Traceback" not in output


@pytest.mark.full
def test_twenty_local_images_train_without_tensorflow(tmp_path):
    program = (
        "import sys; sys.modules.update(tensorflow=None, tensorflow_datasets=None);"
        "from wavejax.cli import main; sys.exit(main())"
    )
    flags = make_tiny_flags(write_class_directories(tmp_path / "data", 20, ("ant", "bee")))
    wait_for_process(
        start_command("train", *flags, "--workdir", tmp_path / "run", program=("-c", program))
    )
    assert RunDirectory(tmp_path / "run").read_result()["test_examples"] == 4
