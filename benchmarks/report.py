"""Stores measurements in `docs/results`. As a command, it rewrites the docs' tables from them."""

import fcntl
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from benchmarks import pages

WAVEJAX = "wavejax"
_FILES = {"cpu": ("speed.csv", "speed.md"), "cuda": ("gpu_speed.csv", "gpu.md")}
_PACKAGES = ("jax", "torch", "pytorch-wavelets", "torchwavelets", "ptwt", "jaxwavelets")
_PACKAGES += ("pywavelets",)


class Measurement(NamedTuple):
    """The time of one implementation on one case, which is a work at a shape.

    Attributes:
      section: The section of the page whose table shows it.
      machine: The hardware and the versions, which `store_measurements` fills in.
    """

    section: str
    work: str
    shape: str
    library: str
    form: str
    milliseconds: float
    peak_megabytes: float | None = None
    machine: str = ""


type Case = Sequence[Measurement]
type TableRow = dict[str, str]


def store_measurements(device: str, measurements: Case) -> None:
    """Replaces one case's rows in the device's file, and rewrites its section of the page."""
    machine = pages.describe_machine(_PACKAGES)
    with open(__file__) as lock:  # Parallel processes write the same two files.
        fcntl.flock(lock, fcntl.LOCK_EX)
        cases = _group_by_case(_read_measurements(device))
        cases |= _group_by_case(row._replace(machine=machine) for row in measurements)
        rows = [
            [f"{value:.4g}" if isinstance(value, float) else value for value in row]
            for key in sorted(cases)
            for row in cases[key]
        ]
        pages.write_table(_FILES[device][0], Measurement._fields, rows)
        write_sections(device)


def write_sections(device: str) -> None:
    """Rewrites each section of the device's page that has stored measurements."""
    sections = defaultdict(list)
    for row in _read_measurements(device):
        sections[row.section].append(row)
    for section, measurements in sections.items():
        pages.replace_section(_FILES[device][1], section, format_table(measurements))


def format_table(measurements: Sequence[Measurement]) -> str:
    """Tabulates one section. Where the machines differ, each row has the number of its own."""
    machines = list(dict.fromkeys(row.machine for row in measurements))
    rows = [
        row | ({"Machine": str(machines.index(case[0].machine) + 1)} if machines[1:] else {})
        for case in _group_by_case(measurements).values()
        for row in _FORMATTERS[case[0].section](case)
    ]
    if machines[1:]:
        machines = [f"{number}. {machine}" for number, machine in enumerate(machines, 1)]
    return "\n".join([tabulate(rows, "keys", "github", disable_numparse=True), "", *machines])


def _read_measurements(device: str) -> list[Measurement]:
    return [
        Measurement(*labels, float(milliseconds), float(megabytes) if megabytes else None, machine)
        for *labels, milliseconds, megabytes, machine in pages.read_table(_FILES[device][0])
    ]


def _group_by_case(measurements: Iterable[Measurement]) -> dict[tuple[str, ...], list[Measurement]]:
    cases = defaultdict(list)
    for row in measurements:
        cases[row.section, row.work, row.shape].append(row)
    return cases


def _get_fastest_times(measurements: Case) -> dict[str, float]:
    """Returns the least milliseconds of each form."""
    times: dict[str, float] = {}
    for row in measurements:
        times[row.form] = min(row.milliseconds, times.get(row.form, math.inf))
    return times


def _format_peers(case: Case) -> Iterator[TableRow]:
    ours, *peers = case
    fastest = min(peers, key=lambda row: row.milliseconds)
    yield {
        "Work": f"`{ours.work}`",
        "Shape": ours.shape,
        "wavejax (ms)": f"{ours.milliseconds:.3g}",
        "Peer (ms)": f"{fastest.milliseconds:.3g}",
        "Ratio": f"{fastest.milliseconds / ours.milliseconds:.1f}",
        "Fastest peer": fastest.library,
        "Its form": fastest.form,
    }


def _format_epochs(case: Case) -> Iterator[TableRow]:
    ours, *peers = case
    batch_size, times = int(ours.shape.partition("x")[0]), _get_fastest_times(peers)
    titles = {"`train.py`": ours.milliseconds} | {f"PyTorch, {k}": v for k, v in times.items()}
    yield {
        "Config": f"`{ours.work}`",
        **{title: f"{1e3 * batch_size / duration:,.0f}" for title, duration in titles.items()},
        "Ratio": f"{min(times.values()) / ours.milliseconds:.1f}",
    }


def _format_runs(case: Case) -> Iterator[TableRow]:
    for row in case:
        yield {"Run": f"`{row.work}`", "Part": row.form, "Seconds": f"{row.milliseconds / 1e3:.2f}"}


_FORMATTERS: dict[str, Callable[[Case], Iterator[TableRow]]] = {
    "peers": _format_peers,
    "epochs": _format_epochs,
    "cifar10": _format_runs,
}

if __name__ == "__main__":
    for name in _FILES:
        write_sections(name)
