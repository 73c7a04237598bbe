"""wavejax's own directories, and atomic writing and reading of JSON and CSV files."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from wavejax.errors import InputError

# A spreadsheet would run this as a formula. Text that is already escaped is escaped again.
_FORMULA = re.compile(r"'*[\s=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def get_cache_directory() -> Path:
    """Returns `$WAVEJAX_CACHE`, or the user's cache directory."""
    directory = os.environ.get("WAVEJAX_CACHE") or platformdirs.user_cache_dir("wavejax")
    return Path(directory).expanduser().resolve()


def get_state_directory() -> Path:
    """Returns `$WAVEJAX_STATE`, or the user's directory for state that outlives the cache."""
    directory = os.environ.get("WAVEJAX_STATE") or platformdirs.user_state_dir("wavejax")
    return Path(directory).expanduser().resolve()


def parse_local_path(path: str | Path) -> Path:
    """Returns a local path, or raises `InputError` for an empty one or a URL such as `gs://`."""
    if path == "":
        raise InputError("The path is empty. Is a shell variable unset?")
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", str(path)):
        raise InputError(
            f"{path} is a URL; expected a path on a mounted file system. "
            "Mount the bucket, or use a local directory and copy it."
        )
    return Path(path).expanduser()


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    """Writes a file so that a crash at any moment leaves either its old or its new content."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, content: Any) -> None:
    """Writes indented JSON atomically."""
    write_atomically(path, json.dumps(content, indent=2) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Writes a table atomically, with a `'` before any text that a spreadsheet would run."""

    def escape_formula(value: Any) -> Any:
        is_formula = isinstance(value, str) and _FORMULA.match(value)
        return f"'{value}" if is_formula and not _NUMBER.fullmatch(value) else value

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(escape_formula, row) for row in rows)])
    write_atomically(path, text.getvalue().replace("\r\n", "\n"))


def read_csv(path: Path) -> list[list[str]]:
    """Returns the rows that `write_csv` wrote, header first, with their text unescaped."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in row]
            for row in csv.reader(file)
        ]


def read_json(path: Path) -> dict[str, Any]:
    """Returns a JSON object, or raises an `InputError` that names the file."""
    try:
        content = json.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} was not written by wavejax.")
    return content
