"""Reads data as the runs of format 1 did.

Those runs stored a fingerprint of their splits, but not the splits. To reproduce them, a source
must be listed, decoded and grouped as it was then, faults included. Nothing here validates its
input: the run did, and its fingerprint shows any change since.
"""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from PIL import Image, ImageOps

from wavejax.data import cache, grouping, image_decoding, paths
from wavejax.data.collection import Collection, link_groups
from wavejax.data.dataset import Dataset, compute_fingerprint, split_collection
from wavejax.data.image_decoding import DecodedImage
from wavejax.data.images import ImageSpec
from wavejax.data.manifest import (
    FileEntry,
    ImageArrays,
    Manifest,
    make_array_manifest,
    make_file_manifest,
)
from wavejax.data.readers import kdef, locate_source, named_sets, tfds
from wavejax.data.splits import (
    SPLITS,
    UNUSED,
    encode_group_ids,
    make_splits,
    remove_leaked_examples,
)
from wavejax.errors import InputError

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_NPZ_KEYS = [("train", "images", "labels"), ("train", "x", "y")] + [
    (split, images.format(word), labels.format(word))
    for word, split in _SPLIT_NAMES.items()
    for images, labels in (("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}_x", "{}_y"))
]


def load_dataset(settings: ConfigDict, seed: int, class_names: Sequence[str]) -> Dataset:
    """Returns the pixels, classes, splits and fingerprint that format 1 gave.

    `class_names` are a run's own, if any: some TFDS sets had numbers or names, by chance.
    """
    manifest = _read_manifest(settings, class_names)
    spec = dataclasses.replace(ImageSpec.from_settings(settings), decoder=decode_image)
    images = cache.load_images(manifest, spec)
    # Only KDEF's reader gave groups, and it excluded the black frames.
    is_usable = images.moments[:, 0].mean(1) >= (kdef.MAX_BLANK_MEAN if any(manifest.groups) else 0)
    subjects = manifest.groups if settings.split == "group" else [""] * len(is_usable)
    if settings.group_pattern and settings.split == "group" and manifest.files:
        matches = grouping.match_group_pattern(manifest.names, settings.group_pattern)
        subjects = [match or "(none)" for match in matches]
    hashes = b"".join(hashlib.sha256(image.data).digest()[:8] for image in images.pixels)
    resized_digests = np.frombuffer(hashes, "<u8")
    groups = link_groups([subjects], [resized_digests.astype(str)], is_usable, manifest.names)

    group_ids = encode_group_ids(groups)
    source_ids = np.where(is_usable, manifest.source_splits, UNUSED)
    split_ids = remove_leaked_examples(source_ids, group_ids)
    splits, notes = make_splits(manifest.labels, split_ids, group_ids, settings, seed)
    collection = Collection(manifest, spec, images, is_usable, groups, subjects)
    dataset = split_collection(collection, settings, splits=splits)
    fingerprint = compute_fingerprint(
        manifest.class_names, resized_digests, manifest.labels, splits.values()
    )
    description = (*dataset.description[:-1], *notes)
    return dataclasses.replace(dataset, fingerprint=fingerprint, description=description)


def decode_image(file: Path) -> DecodedImage:
    """Decodes to 8 bits, with white at 65,535 in a 16-bit file and at 1 in a float file."""
    with Image.open(file, formats=image_decoding.FORMATS) as image:
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("it has several frames; save one frame in each file")
        pixels = image_decoding.convert_pillow_image(ImageOps.exif_transpose(image))
    if pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind == "f" else 65535
        if not 0 <= pixels.min() <= pixels.max() <= white:
            raise ValueError(f"its values are outside the range 0 to {white}")
        pixels = np.round(pixels * (255 / white)).astype(np.uint8)
    has_alpha = pixels.shape[-1] == 4
    return DecodedImage(image_decoding.composite_over(pixels, 255, 255) if has_alpha else pixels)


def _read_manifest(settings: ConfigDict, class_names: Sequence[str]) -> Manifest:
    if path := locate_source(settings):
        return _read_directory(path) if path.is_dir() else _read_npz(path)
    if settings.name == "digits":
        return named_sets.read_digits()
    manifest = tfds.read_tfds(settings, applies_corrections=False)
    if len(class_names) != len(manifest.class_names):
        class_names = manifest.class_names
        if settings.name.startswith("emnist") and "letters" not in settings.name:
            class_names = list(map(str, range(len(class_names))))
    no_groups = [""] * len(manifest.names)
    return dataclasses.replace(manifest, class_names=tuple(class_names), groups=no_groups)


def _read_npz(path: Path) -> Manifest:
    try:
        with np.load(path) as arrays:
            keys = {key.lower(): key for key in arrays}
            parts = [(s, keys[x], arrays[keys[y]]) for s, x, y in _NPZ_KEYS if x in keys]
        splits, image_keys, labels = zip(*(part for part in parts if len(part[2])), strict=True)
    except Exception as error:
        raise InputError(f"{path} is not the .npz file that the run was trained on.") from error

    def iterate_images(_: ImageSpec) -> Iterator[np.ndarray]:
        with np.load(path) as arrays:
            for x in map(arrays.__getitem__, image_keys):
                scale = 255.0 if x.dtype.kind in "bf" and x.max() <= 1 + 1e-3 else 1.0
                x = x if x.dtype == np.uint8 else np.round(x * scale).astype(np.uint8)
                yield x.reshape(*x.shape[:3], -1)

    labels = tuple(map(_decode_labels, labels))
    values, indices = np.unique(np.concatenate(labels), return_inverse=True)
    return make_array_manifest(
        ImageArrays(("format 1", path), [path], [], iterate_images),
        indices,
        list(map(str, values)),
        np.repeat(splits, list(map(len, labels))).tolist(),
    )


def _decode_labels(labels: np.ndarray) -> np.ndarray:
    labels = labels.argmax(1) if labels.ndim == 2 and 1 not in labels.shape else labels.ravel()
    labels = np.vectorize(bytes.decode)(labels) if labels.dtype.kind == "S" else labels
    is_text = labels.dtype.kind == "U"
    return np.vectorize(paths.normalize_name)(labels) if is_text else labels.astype(int)


def _list_entries(directory: Path) -> list[Path]:
    names = (name for name in os.listdir(directory) if not paths.is_ignored_name(name))
    return [directory / name for name in sorted(names, key=paths.normalize_name)]


def _list_subdirectories(directory: Path) -> list[Path]:
    return [entry for entry in _list_entries(directory) if entry.is_dir()]


def _list_images(directory: Path) -> list[Path]:
    nested = (
        _list_images(entry) if entry.is_dir() else [entry] for entry in _list_entries(directory)
    )
    return [file for files in nested for file in files if paths.has_image_suffix(file)]


def _skip_wrappers(root: Path) -> Path:
    children = [child for child in _list_subdirectories(root) if child.name.upper() != "AKDEF"]
    if len(children) != 1 or any(map(paths.has_image_suffix, _list_entries(root))):
        return root
    is_wrapper = children[0].name.lower() not in _SPLIT_NAMES and _list_subdirectories(children[0])
    return _skip_wrappers(children[0]) if is_wrapper else root


def _read_directory(path: Path) -> Manifest:
    root = _skip_wrappers(path)
    children = _list_subdirectories(root)
    if (root / "wnids.txt").is_file() and (
        manifest := named_sets.read_tiny_imagenet(root, _list_images(root))
    ):
        return manifest
    kdef_entries = [
        FileEntry(file, emotion, group=person)
        for child in children
        if kdef.SESSION_DIRECTORY.fullmatch(child.name)
        for file in _list_images(child)
        for person, emotion in [kdef.parse_name(file)]
        if person
    ]
    split_directories = [
        (split, child)
        for split in SPLITS
        for child in children
        if _SPLIT_NAMES.get(child.name.lower()) == split
    ]
    has_splits = any(_list_subdirectories(child) for _, child in split_directories)
    entries = kdef_entries or [
        FileEntry(file, paths.normalize_name(directory.name), split)
        for split, parent in (split_directories if has_splits else [("train", root)])
        for directory in _list_subdirectories(parent)
        for file in _list_images(directory)
    ]
    if not entries:
        raise InputError(f"Found no images in {root}.")
    return make_file_manifest(root, entries)
