"""Times eager calls on a CPU: the first on a new shape, the one that compiles, and warm ones."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pywt
from tabulate import tabulate

import wavejax
import wavejax.pywt
from benchmarks import pages
from wavejax.allocator import keep_freed_memory

FUNCTIONS: dict[str, Callable[[np.ndarray], Any]] = {
    "`pywt.wavedec2`, db4, 4 levels": lambda x: wavejax.pywt.wavedec2(x[..., 0], "db4", level=4),
    "`lwt2`, db4, 4 levels": lambda x: wavejax.lwt2(x, "db4", 4),
    "`dtcwt`, 3 levels": lambda x: wavejax.dtcwt(x, 3),
    "`scatter`, 3 scales": lambda x: wavejax.scatter(x, levels=3),
    "`denoise`": wavejax.denoise,
}
_CALL_COUNT = 24
_PHOTO_COUNT = 50


def measure_seconds(function: Callable[[np.ndarray], Any], x: np.ndarray) -> float:
    """Returns the duration of one call."""
    start = time.perf_counter()
    jax.block_until_ready(function(x))
    return time.perf_counter() - start


def make_photo(height: int, width: int, channel_count: int) -> np.ndarray:
    """Returns a noisy crop of PyWavelets' camera image."""
    pixels = np.tile(pywt.data.camera()[:height, :width, None], channel_count)
    return (pixels + np.random.default_rng(0).normal(0, 20, pixels.shape)).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_call", description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the timings in docs/")
    options = parser.parse_args()
    keep_freed_memory()
    jax.devices()  # The backend starts before anything is timed.
    rows = []
    for work, function in FUNCTIONS.items():
        x = make_photo(321, 481, 1)
        times = [measure_seconds(function, x) for _ in range(_CALL_COUNT)]
        warm = statistics.median(times[_CALL_COUNT // 2 :])
        rows.append([work, *(round(1e3 * t, 1) for t in (times[0], times[1], max(times), warm))])
        print(*rows[-1], sep="\t", flush=True)
    photos = (make_photo(296 + n, 506 - n, 3) for n in range(_PHOTO_COUNT))
    seconds = sum(measure_seconds(wavejax.denoise, photo) for photo in photos)
    headers = ["Work", "First call (ms)", "Second call (ms)", "Compiling call (ms)", "Warm (ms)"]
    text = (
        f"{tabulate(rows, headers, 'github', floatfmt='.0f')}\n\n"
        f"`denoise` takes {seconds:.0f} s in all for {_PHOTO_COUNT} colour photos of "
        f"{_PHOTO_COUNT} sizes around 321x481.\n{pages.describe_machine(['jax', 'numpy', 'scipy'])}"
    )
    print(text)
    if options.write:
        pages.replace_section("speed.md", "first_call", text)


if __name__ == "__main__":
    main()
