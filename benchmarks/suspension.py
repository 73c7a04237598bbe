"""Gives one of several parallel benchmark processes the machine to itself."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT_PID_VARIABLE = "BENCHMARK_ROOT_PID"
"""The environment variable that names the common ancestor of parallel benchmark processes."""


@contextlib.contextmanager
def suspend_other_benchmarks() -> Iterator[None]:
    """Suspends the root's descendants, except for this process, its ancestors and its children."""
    process, root_pid = psutil.Process(), os.environ.get(ROOT_PID_VARIABLE)
    if root_pid is None:
        yield
        return
    lock_path = Path(tempfile.gettempdir(), f"wavejax-benchmark-{root_pid}.lock")
    with lock_path.open("w") as lock, contextlib.ExitStack() as stack:
        fcntl.flock(lock, fcntl.LOCK_EX)
        relatives = {process, *process.parents(), *process.children(recursive=True)}
        for other in psutil.Process(int(root_pid)).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if other not in relatives and other.status() != psutil.STATUS_STOPPED:
                    other.suspend()
                    stack.callback(_resume_process, other)
        yield


def _resume_process(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()
