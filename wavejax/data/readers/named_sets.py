"""The data sets that `data.name` selects, and the readers of the small ones."""

import dataclasses
import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wavejax.data import cache, paths
from wavejax.data.manifest import (
    FileEntry,
    ImageArrays,
    Manifest,
    make_array_manifest,
    make_file_manifest,
)
from wavejax.data.readers import kdef
from wavejax.errors import InputError


@dataclasses.dataclass(frozen=True)
class NamedSet:
    """Facts about a named set. All but `digits` and those with instructions come from TFDS.

    Attributes:
      class_count: With `channels`, it lets `wavejax summary` work without the data.
      image_count: Over its published splits. It identifies a local copy of the set.
      class_names: For a set whose classes TFDS only numbers, from `first_label`.
      download_instructions: For a set whose terms forbid an automatic download.
      builder_options: Corrections to the attributes of its TFDS `BuilderConfig`.
      group_feature: The keys of the nested TFDS feature that identifies each image's subject.
      tfds_settings: The fields and values with which the set's own configs request it from TFDS.
    """

    channels: int = 3
    class_count: int = 0
    image_count: int = 0
    class_names: Sequence[str] = ()
    first_label: int = 0
    download_instructions: str = ""
    builder_options: tuple[tuple[str, int], ...] = ()
    group_feature: tuple[str, ...] = ()
    tfds_settings: tuple[tuple[str, str], ...] = ()


_EMNIST_ALL = string.digits + string.ascii_uppercase + string.ascii_lowercase
_EMNIST_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
_LETTER_COUNTS = (("train_examples", 124_800), ("test_examples", 20_800))  # TFDS stops early.
_GET_KDEF = "KDEF's licence forbids a download by a program. Request it at https://kdef.se."
_GET_TINY_IMAGENET = "Get tiny-imagenet-200.zip from Stanford's CS231n course."
_SORT = "Sort its images into one directory for each class."

NAMED_SETS = {
    "digits": NamedSet(1, 10),
    "kdef": NamedSet(3, len(kdef.EMOTIONS), download_instructions=_GET_KDEF),
    "mnist": NamedSet(1, 10, 70_000),
    "fashion_mnist": NamedSet(1, 10, 70_000),
    "kmnist": NamedSet(1, 10, 70_000),
    "emnist/letters": NamedSet(1, 26, 145_600, string.ascii_lowercase, 1, "", _LETTER_COUNTS),
    "emnist/balanced": NamedSet(1, 47, 131_600, _EMNIST_MERGED),
    "emnist/bymerge": NamedSet(1, 47, 814_255, _EMNIST_MERGED),
    "emnist/byclass": NamedSet(1, 62, 814_255, _EMNIST_ALL),
    "emnist/digits": NamedSet(1, 10, 280_000, string.digits),
    "emnist/mnist": NamedSet(1, 10, 70_000, string.digits),
    "cifar10": NamedSet(3, 10, 60_000),
    "cifar100": NamedSet(3, 100, 60_000),
    "svhn_cropped": NamedSet(3, 10, 99_289, tfds_settings=(("validation_split", "extra[:30000]"),)),
    "celeb_a": NamedSet(
        3, 2, group_feature=("identity", "Identity_No"), tfds_settings=(("attribute", "Male"),)
    ),
    "tiny_imagenet": NamedSet(3, 200, download_instructions=_GET_TINY_IMAGENET),
    "lfw_gender": NamedSet(3, 2, download_instructions=f"LFW ships no gender labels. {_SORT}"),
    "feret_gender": NamedSet(3, 2, download_instructions=f"Request FERET from NIST. {_SORT}"),
}


def get_named_set(name: str) -> NamedSet:
    """Returns the facts about a set, or the defaults for one that is not listed."""
    return NAMED_SETS.get(name, NamedSet())


def read_digits() -> Manifest:
    """Reads scikit-learn's 1,797 digits (Alpaydin and Kaynak, UCI): 8x8 values from 0 to 16."""

    def load_digits() -> dict[str, np.ndarray]:
        from sklearn import datasets  # It takes a second to import.

        digits = datasets.load_digits()
        pixels = np.round(digits.images[..., None] * (255 / 16)).astype(np.uint8)
        return {"pixels": pixels, "labels": digits.target}

    arrays = cache.load_arrays("digits", [], load_digits)
    images = ImageArrays("digits", [], [(8, 8, 1)], lambda _: [arrays["pixels"]])
    manifest = make_array_manifest(images, arrays["labels"], string.digits)
    return dataclasses.replace(manifest, is_benchmark=True)


def read_tiny_imagenet(root: Path, files: Sequence[Path]) -> Manifest | None:
    """Reads Tiny ImageNet's tree, if it is one. Its labeled `val` is the test split."""
    common = paths.get_common_directory(files)
    ancestors = [path for path in (common, *common.parents) if path.is_relative_to(root)]
    if not (roots := [path for path in ancestors if (path / "wnids.txt").is_file()]):
        return None
    root, annotations = roots[0], roots[0] / "val" / "val_annotations.txt"
    if not (annotations.is_file() and (root / "train").is_dir()):
        raise InputError(f"{root} looks like Tiny ImageNet, but lacks train/ or {annotations}.")
    entries = [
        FileEntry(file, parts[1])
        for file in files
        if len(parts := paths.get_relative_parts(file, root)) > 2 and parts[0] == "train"
    ]
    rows = sorted(filter(None, map(str.split, annotations.read_text("utf-8-sig").splitlines())))
    if any(len(row) < 2 for row in rows):
        raise InputError(f"Each line of {annotations} needs a file name and a class.")
    entries += [FileEntry(root / "val" / "images" / row[0], row[1], "test") for row in rows]
    note = "Read as Tiny ImageNet: its val/ is the test split"
    return dataclasses.replace(make_file_manifest(root, entries, note), is_benchmark=True)
