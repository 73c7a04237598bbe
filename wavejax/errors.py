"""The error that bad input raises, and helpers for its messages."""

import difflib
import traceback
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Something that the user supplied cannot be used. The commands print it with no traceback."""


class TooSmallError(InputError):
    """An array has too few samples along an axis. The trainer says which setting to raise."""


def check_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Raises an `InputError` that names the valid choices, unless `name` is one of them."""
    if isinstance(name, str) and name in choices:
        return
    closest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def format_item_list(items: Iterable[object], max_items: int = 10) -> str:
    """Returns the first `max_items` items on indented lines, and the count of the rest."""
    lines = [str(item) for item in items]
    if len(lines) > max_items:
        lines[max_items:] = [f"... and {len(lines) - max_items} more"]
    return "".join(f"\n  {line}" for line in lines)


def summarize_error(error: BaseException) -> str:
    """Returns the start of another library's message, which may run to many lines."""
    return str(error).partition("\n")[0][:400] or type(error).__name__


def locate_error(error: BaseException, *files: object) -> InputError:
    """Returns an error that names the innermost line within `files`, or else the first file."""
    names = [str(file) for file in files]
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in names]
    location = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else names[0]
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return InputError(f"{location}: {kind}{error}")


class TrainingError(RuntimeError):
    """A run had to stop. Its last checkpoint is kept. The commands print it with no traceback."""


class DivergenceError(TrainingError):
    """The loss or the weights became non-finite."""
