"""What every reader returns: each image's name, label, split and group, and its location."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavejax.data import paths
from wavejax.data.images import ImageSpec
from wavejax.data.splits import SPLITS
from wavejax.errors import InputError, format_item_list


class ImageArrays(NamedTuple):
    """Images that a reader yields as arrays, which it does only if they are not in the cache.

    Attributes:
      identity: Its `repr` distinguishes the source from all others.
      source_files: A change to one of these invalidates the cache.
      sample_shapes: The `(H, W, C)` shapes of some training images.
      iterate_batches: Yields all images in order, in `(N, H, W, C)` batches of any size.
    """

    identity: object
    source_files: Sequence[Path]
    sample_shapes: Sequence[Sequence[int]]
    iterate_batches: Callable[[ImageSpec], Iterable[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The images of a source, before any is decoded. It has either `files` or `arrays`.

    Attributes:
      names: Each file's path within the source, or an array row's split and index.
      labels: Indices into `class_names`. Without classes, they are the strata of the splits.
      source_splits: The split that the source assigns to each image, as an index into `SPLITS`.
      groups: The group that the source states for each image, or "".
      notes: Log lines that say how the source was read.
      is_benchmark: Whether it is a named benchmark, whose splits must stay as published.
    """

    names: Sequence[str]
    labels: np.ndarray
    class_names: tuple[str, ...]
    source_splits: np.ndarray
    groups: Sequence[str]
    files: Sequence[Path] = ()
    arrays: ImageArrays | None = None
    notes: Sequence[str] = ()
    is_benchmark: bool = False

    @property
    def label_names(self) -> list[str]:
        """Each image's class name, or "" if there are no classes."""
        return [self.class_names[label] if self.class_names else "" for label in self.labels]


class FileEntry(NamedTuple):
    """One labeled file."""

    file: Path
    label: str
    split: str = "train"
    group: str = ""


def encode_splits(split_names: Iterable[str]) -> np.ndarray:
    """Returns the index of each name in `SPLITS`. "" is the training split."""
    return np.array([SPLITS.index(name or "train") for name in split_names], np.int8)


def make_file_manifest(root: Path, entries: Sequence[FileEntry], *notes: str) -> Manifest:
    """Returns the manifest of files below `root`, with the classes in alphabetical order."""
    files, label_names, splits, groups = zip(*entries, strict=True)
    if missing := [paths.normalize_name(str(file)) for file in files if not file.exists()]:
        raise InputError(f"These images are missing or broken links:{format_item_list(missing)}")
    class_names = tuple(sorted(set(label_names)))
    names = [paths.get_relative_name(file, root) for file in files]
    labels = np.searchsorted(class_names, label_names).astype(np.int32)
    return Manifest(names, labels, class_names, encode_splits(splits), groups, files, None, notes)


def make_array_manifest(
    arrays: ImageArrays,
    labels: np.ndarray,
    class_names: Sequence[str] = (),
    splits: Sequence[str] = (),
    groups: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Manifest:
    """Returns the manifest of array rows, which are named by their split and their index in it."""
    if not len(labels):
        raise InputError("The data has no images.")
    splits, groups = splits or ["train"] * len(labels), groups or [""] * len(labels)
    counters = {split: itertools.count() for split in SPLITS}
    names = [f"{split}/{next(counters[split])}" for split in splits]
    labels, split_ids = labels.astype(np.int32), encode_splits(splits)
    return Manifest(names, labels, tuple(class_names), split_ids, groups, (), arrays, notes)
