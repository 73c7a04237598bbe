"""The current format version, and reading a JSON file that states its own."""

from pathlib import Path
from typing import Any

import wavejax
from wavejax.errors import InputError
from wavejax.files import read_json

FORMAT_VERSION = 3


def read_versioned_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object, and raises `InputError` unless this release can read its format."""
    content = read_json(path)
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by wavejax: it has no format_version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but wavejax {wavejax.__version__} reads up to "
            f"{FORMAT_VERSION}. Upgrade wavejax."
        )
    return content
