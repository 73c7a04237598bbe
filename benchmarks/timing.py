"""Times implementations in turns, and measures their memory."""

import gc
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import torch

from benchmarks.suspension import suspend_other_benchmarks
from wavejax.allocator import release_freed_memory

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"

_QUEUED_CALL_COUNT = 1 if DEVICE == "cpu" else 10  # In training, a GPU has work in its queue.
_TURN_COUNT = 3


class Implementation(NamedTuple):
    """A library's code for one case. Of several with one library and form, the fastest counts.

    Attributes:
      library: `wavejax`, or the peer's name.
      form: How the code is executed, such as `eager` or `compiled`.
      run: Starts the work, and returns its results.
    """

    library: str
    form: str
    run: Callable[[], Any]


def wait_for_results(results: Any) -> None:
    """Returns when JAX has these results, and PyTorch's queued work is done."""
    jax.block_until_ready(results)
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def measure_seconds(implementations: Sequence[Implementation], turn_seconds: float) -> list[float]:
    """Returns each implementation's time for one call, as the median over its turns."""
    with suspend_other_benchmarks():
        turns = [
            [_measure_turn(implementation.run, turn_seconds) for implementation in implementations]
            for _ in range(_TURN_COUNT)
        ]
    return [statistics.median(seconds) for seconds in zip(*turns, strict=True)]


def _measure_turn(run: Callable[[], Any], min_seconds: float) -> float:
    """Returns the mean time of a call, over at least `min_seconds`."""
    time.sleep(0.02)  # The threads of the previous implementation stop spinning.
    durations: list[float] = []
    while sum(durations) < min_seconds:
        start_time = time.perf_counter()
        for _ in range(_QUEUED_CALL_COUNT - 1):
            run()
        wait_for_results(run())
        durations.append(time.perf_counter() - start_time)
    return statistics.mean(durations[1:] or durations) / _QUEUED_CALL_COUNT  # The first warms up.


def measure_peak_megabytes(run: Callable[[], Any]) -> float | None:
    """Returns the rise in resident memory during one call on a CPU, and `None` on a GPU."""
    if DEVICE != "cpu":
        return None
    status = Path("/proc/self/status")

    def read_peak_megabytes() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1024

    gc.collect()
    time.sleep(0.05)  # XLA frees the last call's buffers in its own threads.
    release_freed_memory()
    status.with_name("clear_refs").write_text("5")
    before = read_peak_megabytes()
    wait_for_results(run())
    return read_peak_megabytes() - before
