"""The sections and tables of the docs that the benchmarks write."""

import csv
import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = DOCS / "results"


def replace_section(page: str, name: str, text: str) -> None:
    """Rewrites the text between `<!-- name -->` and `<!-- end -->`."""
    pattern, path = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", DOCS / page
    updated, count = re.subn(
        pattern, lambda m: f"{m[1]}\n{text}\n\n{m[2]}", path.read_text("utf-8")
    )
    if not count:
        raise LookupError(f"{path} has no section <!-- {name} -->.")
    path.write_text(updated, "utf-8")


def write_table(name: str, header: Iterable[str], rows: Sequence[Iterable[Any]]) -> None:
    """Writes a CSV file of `docs/results`."""
    with (RESULTS / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def read_table(name: str) -> list[list[str]]:
    """Returns the rows of a CSV file of `docs/results`, without its header."""
    path = RESULTS / name
    return list(csv.reader(path.read_text().splitlines()))[1:] if path.exists() else []


def update_table(
    name: str, header: Iterable[str], rows: Sequence[Sequence[Any]], key_length: int
) -> list[Sequence[Any]]:
    """Replaces the rows whose first `key_length` cells match, adds the others, and returns all."""
    merged = {tuple(row[:key_length]): row for row in (*read_table(name), *rows)}
    write_table(name, header, list(merged.values()))
    return list(merged.values())


def describe_machine(packages: Iterable[str]) -> str:
    """Returns a sentence that names the hardware and the versions of `packages`."""
    cpu_info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    processor = next(iter(re.findall(r"model name\s*: (.*)", cpu_info)), platform.processor())
    device = jax.devices()[0].device_kind
    hardware = f"{os.cpu_count()} cores of an {processor}" if device == "cpu" else f"an {device}"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return f"Measured on {hardware}, with Python {platform.python_version()}, {versions}."


def format_shape(shape: Iterable[int]) -> str:
    """Formats a shape as `8x32x32x3`."""
    return "x".join(map(str, shape))
