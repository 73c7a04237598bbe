"""Tests and times wavejax on a GPU. Each case is printed and stored when it ends.

Compilation takes nearly all of the time, so each case has its own process. While one of them is
timed, the others are suspended.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from benchmarks import pages, programs, suspension

PEER_PARTS = {
    "dualtree": ("dtcwt", "scatter"),
    "lifting": ("lwt2 db4",),
    "pools": ("lift+max",),
    "layers": ("Invariant", "Gain", "WTConv"),
}
CONFIGS = ("mnist_liftmax", "cifar10_liftmax", "kdef_liftmax")
PARTS = ("epochs", "cifar10", *PEER_PARTS, "tests")
CONTRACTS = [f"tests/{part}/test_contract.py" for part in ("transforms", "pooling", "nn", "pywt")]


def iterate_commands(options: argparse.Namespace) -> Iterator[list[str]]:
    """Yields the Python arguments of each process, in the order of `--parts`."""
    command = ["-m", "benchmarks", *["--write"] * options.write, "--work"]
    for part in options.parts:
        if part == "tests":
            yield ["-m", "pytest", "-q", "-n", "4", *CONTRACTS]
        elif part == "epochs":
            yield from ([*command, f"epochs of {name}"] for name in CONFIGS)
        elif part == "cifar10":
            yield [*command, "cifar10_fast", *(["--data", options.data] if options.data else [])]
        else:
            for shape in map(pages.format_shape, programs.SHAPES):
                for work in PEER_PARTS[part]:
                    yield [*command, f"^{re.escape(work)}$", "--shapes", shape]


def run_python(arguments: list[str]) -> int:
    """Runs one process, and returns its exit status."""
    return subprocess.run([sys.executable, *arguments], cwd=pages.DOCS.parent).returncode


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data", type=os.path.abspath, help="CIFAR-10 as .npz (default: download)")
    parser.add_argument("--processes", type=int, default=8, help="each needs up to 9 GB of the GPU")
    parser.add_argument("--write", action="store_true", help="store each case's results in docs/")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault(suspension.ROOT_PID_VARIABLE, str(os.getpid()))
    if jax.default_backend() != "gpu":
        parser.error('JAX finds no GPU. Install "jax[cuda13]", or run benchmarks.gpu_counts.')

    commands = list(iterate_commands(options))
    with ThreadPoolExecutor(options.processes) as pool:
        statuses = list(pool.map(run_python, commands))
    failures = [shlex.join(c) for c, status in zip(commands, statuses, strict=True) if status]
    if failures:
        sys.exit("\n  python ".join(["These commands failed:", *failures]))


if __name__ == "__main__":
    main()
