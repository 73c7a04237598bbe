"""The Karolinska Directed Emotional Faces (Lundqvist, Flykt and Öhman 1998).

A name such as `AF01ANFL.JPG` holds the series, the person, the emotion and the view. Each person is
in both series.
"""

import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wavejax.data import paths
from wavejax.data.images import DecodedImages
from wavejax.data.manifest import FileEntry, Manifest, make_file_manifest
from wavejax.errors import InputError, format_item_list

log = logging.getLogger(__name__)

EMOTIONS = {
    "AF": "afraid",
    "AN": "angry",
    "DI": "disgusted",
    "HA": "happy",
    "NE": "neutral",
    "SA": "sad",
    "SU": "surprised",
}
SESSION_DIRECTORY = re.compile(r"[AB][FM]\d\d", re.IGNORECASE)
MAX_BLANK_MEAN = 20  # KDEF's backdrop is many times brighter.

_NAME = re.compile(rf"(?<![A-Z])[AB]([FM]\d\d)({'|'.join(EMOTIONS)})(?:FL|HL|S|HR|FR)(?![A-Z])")
_CORRECTED_NAMES = {"AF31V": "AF31SAHL", "AM31H": "AM31SUHR"}
_EXTRA_DIRECTORIES = {"AKDEF", "KDEFMAP"}  # The archive's averaged faces and its contact sheets.


def parse_name(path: str | Path) -> tuple[str, str]:
    """Returns the person and the emotion in a file's name. Both are "" if it is not KDEF's."""
    stem = paths.strip_image_suffixes(os.path.basename(path)).upper()
    match = _NAME.search(_CORRECTED_NAMES.get(stem, stem))
    return (match[1], EMOTIONS[match[2]]) if match else ("", "")


def get_person(path: str | Path) -> str:
    """Returns the person of `parse_name`."""
    return parse_name(path)[0]


def validate_names(manifest: Manifest) -> None:
    """Raises `InputError` if none of the manifest's files is one of KDEF's."""
    if not any(map(get_person, manifest.names)):
        raise InputError(
            "data.name is kdef, but no file has a KDEF name such as AF01ANFL.JPG. To use this "
            "config on other images, also pass --config.data.name=other"
        )


def exclude_extras(root: Path, files: list[Path]) -> list[Path]:
    """Returns `files` without the archive's extra directories, if the other files are KDEF's."""
    kept = [
        file
        for file in files
        if _EXTRA_DIRECTORIES.isdisjoint(map(str.upper, file.parts[len(root.parts) : -1]))
    ]
    return kept if len(kept) < len(files) and any(map(get_person, kept)) else files


def read_kdef(root: Path, files: Sequence[Path]) -> Manifest | None:
    """Labels KDEF's photos by their names, if they are in its own tree or in no class directory."""
    directories = {file.parent for file in files if get_person(file)}
    has_sessions = any(SESSION_DIRECTORY.fullmatch(directory.name) for directory in directories)
    is_flat = len(directories) == 1 or all(paths.parse_split_name(d.name) for d in directories)
    if not has_sessions and not (is_flat and directories == {file.parent for file in files}):
        return None
    photos = [file for file in files if file.parent in directories]
    if misnamed := [file for file in photos if not get_person(file)]:
        raise InputError(
            f"These files are not named as KDEF's, like AF01ANFL.JPG:{format_item_list(misnamed)}"
        )
    if others := [file for file in files if file.parent not in directories]:
        if len(others) > len(photos) / 10:
            raise InputError(
                f"{root} holds both KDEF's tree and other images, such as {others[0]}. Give one "
                "directory as data.path, or name its levels with data.layout."
            )
        log.warning("Excluded %d images that are not KDEF's, such as %s", len(others), others[0])
    root = paths.get_common_directory(photos)
    entries = []
    for file in photos:
        if corrected := _CORRECTED_NAMES.get(file.stem.upper()):
            log.warning("Read the misnamed %s as %s", file.name, corrected)
        split = paths.find_split_name(paths.get_relative_parts(file.parent, root))
        entries.append(FileEntry(file, parse_name(file)[1], split))
    return make_file_manifest(root, entries, "Read as KDEF: each file's name gives the emotion")


def find_blank_frames(names: Sequence[str], images: DecodedImages) -> np.ndarray:
    """Returns a mask of KDEF's unexposed frames, in any directory layout."""
    is_blank = (images.moments[:, 0].mean(1) < MAX_BLANK_MEAN) & (images.pixels.dtype == np.uint8)
    is_blank[is_blank] = [bool(get_person(name)) for name in itertools.compress(names, is_blank)]
    if blank := [name.rpartition("/")[2] for name in itertools.compress(names, is_blank)]:
        log.warning("Excluded %d blank frames: %s", len(blank), ", ".join(blank))
    return is_blank
