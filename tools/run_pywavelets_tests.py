"""Runs PyWavelets' own installed tests with `wavejax.pywt` in place of `pywt`.

    python tools/run_pywavelets_tests.py [--every N] [options of pytest]

It counts test functions, each of which passes only if all its cases do. It fails if a function
fails that is not in `EXPECTED_FAILURES`, or if a whole run passes fewer than `MIN_PASSED_COUNT`.

Some functions loop over every wavelet in every mode, and each pair compiles separately, which takes
hours. `--every N` gives those loops every Nth wavelet. The MATLAB cases always have them all.
"""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
import pywt

import wavejax.pywt

TEST_MODULES = (
    "dwt_idwt modes multidim multilevel swt mra thresholding matlab_compatibility wp wp2d wpnd"
)
MIN_PASSED_COUNT = 174
EXPECTED_FAILURES = {
    "test_mra.py::test_mra_roundtrip": "asks for NumPy arrays",
    "test_mra.py::test_mra2_roundtrip": "asks for NumPy arrays",
    "test_mra.py::test_mran_roundtrip": "asks for NumPy arrays",
    "test_multidim.py::test_per_axis_wavelets_and_modes": "reads a private module",
    "test_multilevel.py::test_per_axis_wavelets_and_modes": "reads a private module",
}
_MAX_CACHED_PROGRAMS = (
    200  # The tests compile thousands, which would exhaust the memory maps of Linux.
)


def get_function_name(case: str) -> str:
    """Returns `test_file.py::test_function[case]` without the case."""
    return case.split("[")[0]


def assert_equal(actual: object, desired: object) -> None:
    """Converts JAX arrays first, since NumPy's `assert_equal` would take them for scalars."""
    np.testing.assert_equal(
        *jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, (actual, desired))
    )


class ModuleSwapPlugin:
    """The pytest plugin that swaps the module, and collects each function's outcomes."""

    def __init__(self) -> None:
        self.outcomes: dict[str, set[str]] = collections.defaultdict(set)
        self.compilation_count = 0

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        for item in items:
            item.module.pywt, item.module.assert_equal = wavejax.pywt, assert_equal

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if "failed" in self.outcomes[get_function_name(item.nodeid)]:
            pytest.skip("another case of this function has failed")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[get_function_name(report.nodeid)].add(report.outcome)

    def count_compilation(self, event: str, seconds: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            self.compilation_count += 1
            if self.compilation_count % _MAX_CACHED_PROGRAMS == 0:
                jax.clear_caches()


def subsample_wavelist(every: int) -> None:
    """Shortens the list of all wavelets, and leaves the list of each family unchanged."""
    original_wavelist = pywt.wavelist

    def wavelist(family: str | None = None, kind: str = "all") -> list[str]:
        return original_wavelist(family, kind)[:: 1 if family else every]

    pywt.wavelist = wavejax.pywt.wavelist = wavelist


def main(cache_directory: str) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--every", type=int, default=1, metavar="N")
    arguments, pytest_arguments = parser.parse_known_args()
    subsample_wavelist(arguments.every)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)  # Nearly all the time is compiling.
    jax.config.update("jax_compilation_cache_dir", cache_directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    test_directory, plugin = Path(pywt.__file__).parent / "tests", ModuleSwapPlugin()
    jax.monitoring.register_event_duration_secs_listener(plugin.count_compilation)
    files = [str(test_directory / f"test_{name}.py") for name in TEST_MODULES.split()]
    options = [
        "-q",
        "--tb=line",
        "--disable-warnings",
        "-pno:cacheprovider",
        f"--rootdir={test_directory}",
    ]
    status = pytest.main([*options, "-c", "/dev/null", *files, *pytest_arguments], [plugin])

    passed = [name for name, outcomes in plugin.outcomes.items() if outcomes == {"passed"}]
    failed = [name for name, outcomes in plugin.outcomes.items() if "failed" in outcomes]
    skipped = len(plugin.outcomes) - len(passed) - len(failed)
    print(
        f"{len(passed)} of {len(plugin.outcomes)} test functions pass, and {skipped} are skipped."
    )
    for name in failed:
        print(f"  {name}: {EXPECTED_FAILURES.get(name, 'UNEXPECTED')}")
    finished = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    has_enough_passes = len(passed) >= MIN_PASSED_COUNT or bool(pytest_arguments)
    return 0 if finished and has_enough_passes and set(failed) <= set(EXPECTED_FAILURES) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        sys.exit(main(cache_directory))
