"""The parts of `config.data` that readers interpret. `wavejax.config` declares the fields."""

import re
from collections.abc import Iterable
from typing import Any

from ml_collections import ConfigDict

from wavejax.errors import InputError

MAX_SIDE = 4096

SOURCE_DEPENDENT_DEFAULTS: dict[str, Any] = {
    "layout": "",
    "file_column": "",
    "label_column": "",
    "group_column": "",
    "group_pattern": "",
    "validation_split": "",
    "attribute": "",
    "checksums": True,
    "validation_fraction": 0.1,
    "test_fraction": 0.2,
    "split_seed": 0,
}
"""The defaults of the fields whose effect is known only once the source has been read."""


def parse_image_size(size: Any) -> tuple[int, int] | None:
    """Returns the height and width that a `data.size` names, or `None` if the data decides."""
    if size is None or size in ("None", "auto"):
        return None
    match = re.fullmatch(r"[(\[]?(\d+)(?: *[x,] *(\d+))?[)\]]?", str(size).strip())
    sides = [int(side) for side in match.groups(match[1])] if match else [0]
    if not all(2 <= side <= MAX_SIDE for side in sides):
        raise InputError(
            "data.size must be a side such as 32, a height and width such as 64x48, auto or None. "
            f"A side is at least 2 and at most {MAX_SIDE}. Got {size!r}."
        )
    return sides[0], sides[1]


def validate_unchanged(settings: ConfigDict, fields: Iterable[str], reason: str) -> None:
    """Raises `InputError` if one of `fields`, which have no effect for `reason`, was changed."""
    for field in fields:
        if settings[field] != (default := SOURCE_DEPENDENT_DEFAULTS[field]):
            raise InputError(
                f"data.{field}={settings[field]} would have no effect: {reason}. "
                f"Leave it out, or pass --config.data.{field}={default}"
            )
