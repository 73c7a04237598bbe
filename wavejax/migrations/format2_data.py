"""Reads data as the runs of format 2 did.

Those runs stored each image's name, label, group and digest. The stored groups replace the current
grouping rule, and the stored names replace the current reader where it lists a source differently.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from wavejax.data import cache, image_decoding, paths
from wavejax.data.collection import Collection, load_collection
from wavejax.data.dataset import (
    Dataset,
    SplitIndices,
    compute_source_fingerprint,
    split_collection,
)
from wavejax.data.image_decoding import DecodedImage, infer_white_level
from wavejax.data.images import ImageSpec
from wavejax.data.manifest import Manifest, encode_splits
from wavejax.data.readers import kdef, locate_source, read_manifest
from wavejax.errors import InputError

_GROUPING_FIELDS = ("split", "layout", "group_pattern", "group_column", "label_column")


class StoredSource(NamedTuple):
    """What a run stored about its source: its `config.data`, and a value for each image."""

    settings: ConfigDict
    class_names: tuple[str, ...]
    fingerprint: str | None
    names: Sequence[str]
    labels: np.ndarray
    groups: Sequence[str]
    digests: np.ndarray


def load_dataset(
    settings: ConfigDict, seed: int, splits: SplitIndices | None, stored: Iterator[StoredSource]
) -> Dataset:
    """Returns the data set with the groups of the first `stored` source that it equals.

    If there is none, no earlier splits exist to reproduce, and the current grouping rule applies.
    """
    spec = ImageSpec.from_settings(settings)
    spec = dataclasses.replace(spec, decoder=decode_image, max_crop_fraction=1.0)
    current = None
    with contextlib.suppress(InputError):
        current = read_manifest(settings, validate=False)
    for source in stored:
        if any(source.settings[field] != settings[field] for field in _GROUPING_FIELDS):
            continue
        # A run's data may have moved, but another run of a study may have had another source.
        may_list_files = splits is not None or source.settings.path == settings.path
        if manifest := _find_manifest(source, current, settings, may_list_files):
            images = cache.load_images(manifest, spec)
            if np.array_equal(images.digests, source.digests):
                is_usable = ~kdef.find_blank_frames(manifest.names, images)
                groups, subjects = source.groups, manifest.groups
                collection = Collection(manifest, spec, images, is_usable, groups, subjects)
                return split_collection(collection, settings, seed, splits)
    collection = load_collection(read_manifest(settings), spec, settings)
    return split_collection(collection, settings, seed, splits)


def decode_image(file: Path) -> DecodedImage:
    """Takes every tagged band for straight alpha on white, and ignores a declared white level."""
    pixels, last_band, _ = image_decoding.read_raw_image(file)
    with file.open("rb") as stream:
        if stream.read(2) in (b"P2", b"P3", b"P5"):  # Pillow rescaled all Netpbm files but P6.
            with Image.open(file) as image:
                return DecodedImage(image_decoding.convert_pillow_image(image))
    if last_band == "unspecified" and image_decoding.is_padding(pixels):
        pixels = pixels[..., :3]
    elif last_band.endswith("alpha"):
        max_color, max_alpha = pixels[..., :-1].max(), pixels[..., -1].max()
        is_unit = pixels.dtype.kind == "f" and max_alpha <= 1
        opaque = 1 if is_unit else infer_white_level(max(2, max_alpha))
        white = infer_white_level(max_color) if max_color > 1 else opaque
        pixels = image_decoding.composite_over(pixels, opaque, white)
    return DecodedImage(pixels)


def _find_manifest(
    source: StoredSource, current: Manifest | None, settings: ConfigDict, may_list_files: bool
) -> Manifest | None:
    """Returns the manifest that has the stored fingerprint, if the source still has its images."""
    manifest = current
    if may_list_files and not (current and list(current.names) == list(source.names)):
        manifest = _list_stored_files(source, current, settings)
    if not manifest or not np.array_equal(manifest.labels, source.labels):
        return None
    # Format 2 read fewer columns and directories as splits.
    by_directory = [paths.find_split_name(name.split("/")[:-1]) for name in source.names]
    no_splits = np.zeros(len(source.names), np.int8)
    for split_ids in (manifest.source_splits, encode_splits(by_directory), no_splits):
        arguments = manifest.class_names, source.digests, manifest.labels, split_ids
        if compute_source_fingerprint(*arguments) == source.fingerprint:
            return dataclasses.replace(manifest, source_splits=split_ids, is_benchmark=False)
    return None


def _list_stored_files(
    source: StoredSource, current: Manifest | None, settings: ConfigDict
) -> Manifest | None:
    """Returns a manifest of the stored names, unless the source's files or labels were edited."""
    if not (path := locate_source(settings)) or not paths.has_image_suffix(source.names[0]):
        return None
    base = path if path.is_dir() else path.parent
    files = current.files if current else paths.list_images(base) or paths.list_images(base.parent)
    first_parts = tuple(source.names[0].split("/"))
    depth = len(first_parts)
    for first in (
        f for f in files if tuple(map(paths.normalize_name, f.parts[-depth:])) == first_parts
    ):
        root = first.parents[depth - 1]
        below = (file for file in files if file.is_relative_to(root))
        by_name = {paths.get_relative_name(file, root): file for file in below}
        if by_name.keys() >= set(source.names):
            break
    else:
        return None
    stored_files = [by_name[name] for name in source.names]
    if current:
        directories = {file.parent for file in stored_files}
        pairs = zip(current.files, current.label_names, strict=True)
        stored_labels = (source.class_names[label] for label in source.labels)
        expected = dict(zip(stored_files, stored_labels, strict=True))
        if {file: label for file, label in pairs if file.parent in directories} != expected:
            return None
    no_splits, no_groups = np.zeros(len(stored_files), np.int8), [""] * len(stored_files)
    labels, class_names = source.labels, source.class_names
    return Manifest(source.names, labels, class_names, no_splits, no_groups, stored_files)
