"""Checks that wavejax and its peers compute the same values and gradients, and times them."""

import argparse
import functools
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence

from wavejax.allocator import keep_freed_memory

keep_freed_memory()  # For all implementations, before any of them starts its threads.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
warnings.simplefilter("ignore")

import torch  # noqa: E402

from benchmarks import (  # noqa: E402
    cifar10,
    epochs,
    layers,
    pages,
    passes,
    programs,
    report,
    timing,
    transforms,
)

CPU_SHAPES = ((16, 32, 32, 32), (2, 321, 481, 3))
WORKS = {
    "lwt2 haar": functools.partial(
        transforms.prepare_lwt2, "haar", ("ptwt", "torchwavelets", "jaxwavelets")
    ),
    "lwt2 db4": functools.partial(
        transforms.prepare_lwt2, "db4", ("pytorch_wavelets", "torchwavelets")
    ),
    "dtcwt": transforms.prepare_dtcwt,
    "scatter": transforms.prepare_scatter,
    "pywt.wavedec2": functools.partial(
        transforms.prepare_wavedec2, ("pytorch_wavelets", "torchwavelets")
    ),
    "pywt.wavedec2, forward": transforms.prepare_forward_wavedec2,
    **{name: functools.partial(layers.prepare_pool, name) for name in ("lift+max", "max", "avg")},
    "WTConv": layers.prepare_wtconv,
    "Invariant": layers.prepare_invariant,
    "Gain": layers.prepare_gain,
    "IDWT(DWT)": layers.prepare_volume_reconstruction,
}
"""For each work, a function from the input to its implementations, with wavejax's first."""


def measure_work(work: str, shape: Sequence[int], turn_seconds: float) -> list[report.Measurement]:
    """Checks and times the implementations of one work at one shape."""
    implementations = list(WORKS[work](passes.make_images(shape)))
    seconds = timing.measure_seconds(implementations, turn_seconds)
    case = ("peers", work, pages.format_shape(shape))
    return [
        report.Measurement(*case, library, form, 1e3 * duration, timing.measure_peak_megabytes(run))
        for (library, form, run), duration in zip(implementations, seconds, strict=True)
    ]


def iterate_cases(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[], report.Case]]]:
    """Yields the name that `--work` matches, and the function that measures the case."""
    for work in WORKS:
        for shape in options.shapes:
            yield work, functools.partial(measure_work, work, shape, options.seconds)
    for name in epochs.IMAGE_COUNTS:
        yield f"epochs of {name}", functools.partial(epochs.measure_epochs, name)
    if timing.DEVICE == "cuda":
        yield "cifar10_fast", functools.partial(cifar10.measure_runs, options.data)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    shapes = CPU_SHAPES if timing.DEVICE == "cpu" else programs.SHAPES
    parser.add_argument("--work", default="", help="only the work that this pattern matches")
    parser.add_argument("--shapes", nargs="+", default=shapes, type=programs.parse_shape)
    parser.add_argument("--seconds", type=float, default=0.15, help="the least time of a turn")
    parser.add_argument("--data", help="CIFAR-10 as an .npz file (default: download it)")
    parser.add_argument("--write", action="store_true", help="store each case's results in docs/")
    options = parser.parse_args()
    cases = [case for case in iterate_cases(options) if re.search(options.work, case[0])]
    if not cases:
        parser.error(f"--work {options.work!r} matches no work on this device ({timing.DEVICE}).")
    if timing.DEVICE == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default.

    failed_names = []
    for name, measure_case in cases:
        torch.compiler.reset()
        try:
            measurements = measure_case()
        except Exception:  # The remaining cases still run.
            traceback.print_exc()
            failed_names.append(name)
            continue
        times = (f"{row.library}, {row.form} {row.milliseconds:.4g}" for row in measurements)
        print(f"{name} {measurements[0].shape}, in ms: {'; '.join(times)}", flush=True)
        if options.write:
            report.store_measurements(timing.DEVICE, measurements)
    if failed_names:
        sys.exit(f"These cases failed, and nothing was stored for them: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
