import shutil

import pytest

from tests.helpers import make_tiny_config, write_npz
from wavejax.cli import process
from wavejax.training import train
from wavejax.training.run_directory import RunDirectory


@pytest.fixture(scope="session", autouse=True)
def enable_compile_cache(private_cache):
    """Most of these tests train the same small network."""
    process.prepare()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "stripes.npz")


@pytest.fixture(scope="session")
def finished(data, tmp_path_factory):
    """A run of two epochs of six steps, which no test may change."""
    directory = tmp_path_factory.mktemp("run")
    train(make_tiny_config(data), directory)
    return directory


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copied")


@pytest.fixture
def no_plots(monkeypatch):
    """Plotting takes longer than these runs do. `finished` and the other test files check it."""
    monkeypatch.setattr(RunDirectory, "write_plots", lambda directory: None)
