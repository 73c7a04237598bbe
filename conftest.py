"""Settings for all tests, the examples in docstrings included."""

import os
import random

import jax
import pytest

PLATFORMS = os.environ.get("JAX_PLATFORMS", "cpu")

jax.config.update("jax_platforms", PLATFORMS)
jax.config.update("jax_num_cpu_devices", 2)

LIBRARY_DIRECTORIES = ("transforms", "pooling", "nn")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every case, not a sample")


def pytest_configure(config):
    """Nearly all of the tests' time is compiling, so only --full has XLA optimise the programs."""
    config.addinivalue_line("markers", "full: a slow case, which runs only with --full")
    if PLATFORMS == "cpu" and not config.getoption("--full"):
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # For the processes that tests start.
        jax.config.update("jax_disable_most_optimizations", True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(autouse=True)
def skip_optimizations_in_slow_cases(request):
    """With --full, XLA optimises the programs of the default cases only."""
    previous = jax.config.read("jax_disable_most_optimizations")
    is_slow = PLATFORMS == "cpu" and request.node.get_closest_marker("full") is not None
    jax.config.update("jax_disable_most_optimizations", previous or is_slow)
    yield
    jax.config.update("jax_disable_most_optimizations", previous)


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def sizes(request, full):
    """Heights and widths from 1 to 70. Each test has its own, and the same ones in every run."""
    randint = random.Random(request.node.name).randint
    return [(randint(1, 70), randint(1, 70)) for _ in range(4 if full else 1)]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The tests leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAVEJAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WAVEJAX_STATE", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def no_implicit_promotion(request):
    """The library must work for users who forbid implicit rank and type promotion."""
    if request.path.parent.name not in LIBRARY_DIRECTORIES:
        yield
        return
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture(autouse=True)
def exact_convolutions(request):
    """A GPU's convolutions default to TF32. The transforms and pools must be exact even so."""
    is_layer = request.path.parent.name == "nn" and PLATFORMS != "cpu"
    with jax.default_matmul_precision("highest" if is_layer else None):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
