"""Lists the files under a directory, and parses their names."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from wavejax.files import get_cache_directory

log = logging.getLogger(__name__)

FORMAT_NAME = re.compile(r"png|jpe?g|tiff?|bmp|webp", re.IGNORECASE)

# HEIF, AVIF and JPEG 2000 cannot be decoded. They match so that they are reported, not skipped.
_IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|bmp|tiff?|webp|gif|p[pgbn]m|hei[cf]|avif|jp2)$", re.IGNORECASE
)
_IGNORED_NAMES = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")
_SPLIT_WORDS = {
    "train": re.compile(r"(train|training|trn)(set|data|images?|imgs?)?"),
    "validation": re.compile(r"(val|valid|validate|validation|dev)(set|data|images?|imgs?)?"),
    "test": re.compile(r"(test|testing|tst)(set|data|images?|imgs?)?"),
}
_FILLER_WORD = re.compile(
    r"images?|imgs?|photos?|pictures?|files?|data|dataset|set|split|list|labels|"
    r"ids|meta(data)?|to|\d+"
)
# Maps the surrogates of `os.fsdecode`, which cannot be printed or stored, to their byte values.
_ESCAPED_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def normalize_name(name: str) -> str:
    """Returns a file name as valid Unicode in NFC, which is the same on every file system."""
    return name if name.isascii() else unicodedata.normalize("NFC", name.translate(_ESCAPED_BYTES))


def split_words(name: str) -> list[str]:
    """Returns the lowercase words and numbers in a name such as `trainSet_2`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def parse_split_name(name: str) -> str:
    """Returns the split that a name such as `val`, `training_set` or `testX` denotes, or ""."""
    words = split_words(name)
    if words == ["public", "test"]:  # FER2013 validates on PublicTest, and tests on PrivateTest.
        return "validation"
    splits = [split for split, word in _SPLIT_WORDS.items() if any(map(word.fullmatch, words))]
    return splits[0] if len(splits) == 1 else ""


def get_significant_words(name: str) -> list[str]:
    """Returns the words of a directory name, without numbers and such words as `images`."""
    return [word for word in split_words(name) if not _FILLER_WORD.fullmatch(word)]


def is_split_name(name: str) -> bool:
    """Returns whether a name such as `test_images`, but not `test_tube`, denotes only a split."""
    return bool(parse_split_name(name)) and len(get_significant_words(name)) == 1


def find_split_name(names: Iterable[str]) -> str:
    """Returns the first split that one of `names` denotes, or ""."""
    return next(filter(None, map(parse_split_name, names)), "")


def is_ignored_name(name: str) -> bool:
    """Returns whether a file or directory is hidden, or is operating system metadata."""
    return name.startswith(".") or name.lower() in _IGNORED_NAMES


def has_image_suffix(path: Path | str) -> bool:
    """Returns whether the path ends in the suffix of an image format."""
    return bool(_IMAGE_SUFFIX.search(str(path)))


def strip_image_suffixes(name: str) -> str:
    """Returns `name` without its image suffixes. A converted file may have two."""
    stem = _IMAGE_SUFFIX.sub("", name)
    return name if stem == name else strip_image_suffixes(stem)


def get_relative_parts(path: Path, root: Path) -> tuple[str, ...]:
    """Returns the normalized components of `path` below `root`."""
    return tuple(map(normalize_name, path.parts[len(root.parts) :]))


def get_relative_name(path: Path, root: Path) -> str:
    """Returns `get_relative_parts`, joined by slashes."""
    return "/".join(get_relative_parts(path, root))


def get_common_directory(files: Iterable[Path]) -> Path:
    """Returns the deepest directory that contains all of `files`."""
    return Path(os.path.commonpath(list({file.parent for file in files})))


def list_files(root: Path) -> list[Path]:
    """Lists each file at any depth once, in an order that is independent of the file system.

    It skips hidden files, wavejax's own output and virtual environments.
    """
    files: list[Path] = []
    visited = {get_cache_directory(), *root.resolve().parents} - {root.resolve()}
    directories = [root]
    links: list[Path] = []
    while directories or links:  # Links come last, so that a directory keeps its own name.
        directory = directories.pop() if directories else links.pop(0)
        if (resolved := directory.resolve()) in visited:
            if directory.is_symlink():
                log.warning("Skipped the link %s, whose target is already listed", directory)
            continue
        visited.add(resolved)
        if directory != root and _is_generated(directory):
            continue
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if is_ignored_name(entry.name):
                continue
            if entry.is_symlink():
                (links if os.path.isdir(entry) else files).append(directory / entry.name)
            else:
                (directories if entry.is_dir() else files).append(directory / entry.name)
    return sorted(files, key=lambda file: get_relative_parts(file, root))


def list_images(root: Path) -> list[Path]:
    """Returns the files of `list_files` that have an image suffix."""
    return list(filter(has_image_suffix, list_files(root)))


def _is_generated(directory: Path) -> bool:
    """Returns whether the directory is a run, a study or a virtual environment."""
    config = directory / "config.json"
    is_run = config.is_file() and b'"wavejax_version"' in config.read_bytes()
    return is_run or (directory / "study.json").is_file() or (directory / "pyvenv.cfg").is_file()
