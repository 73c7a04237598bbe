"""Times each pool, transform and layer on a GPU, relative to a copy of the same bytes.

Several processes compile a share of the programs each, and then time them one at a time.
"""

import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tabulate import tabulate

from benchmarks import pages, programs

_QUEUED_CALLS = 20
_REPEATS = 3


class Timing(NamedTuple):
    """The time of one forward and backward pass, and that of copying its arguments and results."""

    work: str
    shape: str
    dtype: str
    microseconds: float
    copy_microseconds: float
    machine: str


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Returns the time of one call, with later calls queued behind it as in training."""
    durations = []
    for _ in range(1 + _REPEATS):
        start = time.perf_counter()
        for _ in range(_QUEUED_CALLS):
            result = function(*arguments)
        jax.block_until_ready(result)
        durations.append((time.perf_counter() - start) / _QUEUED_CALLS)
    return min(durations[1:])


def measure_copy_bandwidth() -> float:
    """Returns the bytes per second that an elementwise kernel reads and writes."""
    x = jnp.arange(2**27, dtype=jnp.float32)
    return 2 * x.nbytes / measure_seconds(jax.jit(jnp.negative), x)


def make_argument(array_type: Any, noise: np.ndarray) -> jax.Array:
    """Returns random values. Zeros can run faster than real data."""
    return jax.device_put(np.resize(noise.astype(array_type.dtype), array_type.shape))


def time_programs(settings: Sequence[Any], barrier: Any, lock: Any) -> list[Timing]:
    """Compiles the programs, waits for the other processes, and then times them."""
    try:
        selected = [programs.make_program(*setting) for setting in settings]
        executables = [jax.jit(p.function).lower(*p.arguments).compile() for p in selected]
    finally:
        barrier.wait()
    with lock:
        bandwidth = measure_copy_bandwidth()
    noise, timings = np.random.default_rng(0).standard_normal(2**16 + 1), []
    versions = f"Python {platform.python_version()}, jax {jax.__version__}"
    machine = f"{jax.devices()[0].device_kind}, {versions}"
    for program, executable in zip(selected, executables, strict=True):
        arguments = jax.tree.map(lambda x: make_argument(x, noise), program.arguments)
        with lock:
            seconds = measure_seconds(executable, *jax.block_until_ready(arguments))
        copy_seconds = programs.count_bytes((arguments, executable.out_info)) / bandwidth
        shape = pages.format_shape(program.shape)
        microseconds = round(1e6 * seconds), round(1e6 * copy_seconds)
        timings.append(Timing(program.work, shape, program.dtype, *microseconds, machine))
        print(*timings[-1], sep="\t", flush=True)
    return timings


def format_timings(timings: Sequence[Timing]) -> str:
    """Returns one row for each work, with its longest time and highest ratio over the shapes."""
    rows: dict[str, dict[str, Any]] = {}
    for work, _, dtype, microseconds, copy_microseconds, _ in timings:
        row = rows.setdefault(work, {"Work": f"`{work}`"})
        ratio = round(float(microseconds) / float(copy_microseconds), 1)
        for title, value in ((f"µs, {dtype}", int(microseconds)), (f"Ratio, {dtype}", ratio)):
            row[title] = max(row.get(title, 0), value)
    machines = "; ".join(sorted({timing.machine for timing in timings}))
    table = tabulate(list(rows.values()), "keys", "github", floatfmt=".1f")
    return f"{table}\n\nMeasured on: {machines}."


def main() -> None:
    parser = programs.make_parser("benchmarks.gpu_times", __doc__, "")
    parser.add_argument("--processes", type=int, default=12, help="each needs 5 GB on the GPU")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    settings = list(programs.iterate_settings(options.work, options.shapes, options.dtypes))
    count, context = min(options.processes, len(settings)), multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(count) as pool:
        barrier, lock = manager.Barrier(count), manager.Lock()
        tasks = [(settings[index::count], barrier, lock) for index in range(count)]
        results = pool.starmap(time_programs, tasks, 1)
    timings = [results[index % count][index // count] for index in range(len(settings))]
    print(format_timings(timings))
    if options.write:
        rows = pages.update_table("gpu_times.csv", Timing._fields, timings, key_length=3)
        pages.replace_section("gpu.md", "times", format_timings([Timing(*row) for row in rows]))


if __name__ == "__main__":
    main()
