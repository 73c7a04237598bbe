"""A source's decoded images, in groups that no split may divide."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy import sparse
from scipy.sparse import csgraph

from wavejax.data import cache, grouping, paths
from wavejax.data.copies import find_copies
from wavejax.data.images import DecodedImages, ImageSpec
from wavejax.data.manifest import Manifest
from wavejax.data.readers import kdef

_ROBOFLOW_SUFFIX = re.compile(r"(_[a-z]{3,4})?\.rf\.\w+$")  # On each augmented copy of a file.
_MIN_CACHED_SEARCH_SIZE = 5000

type KeyColumn = Sequence[str] | np.ndarray
"""A key for each image. Images with the same key are linked, unless it is ""."""


class Collection(NamedTuple):
    """All images of a source, decoded to `spec` and grouped, before any split is drawn.

    Attributes:
      is_usable: False for images that are excluded from every split.
      groups: Images with the same name stay in one split. "" is a group of one image.
      subjects: The ID that the source, `data.group_pattern` or KDEF states for each image, or "".
      notes: Log lines that say how the groups were found.
    """

    manifest: Manifest
    spec: ImageSpec
    images: DecodedImages
    is_usable: np.ndarray
    groups: Sequence[str]
    subjects: Sequence[str]
    notes: Sequence[str] = ()


def load_collection(
    manifest: Manifest, spec: ImageSpec, settings: ConfigDict, images: DecodedImages | None = None
) -> Collection:
    """Links the copies of each image and, unless `data.split` is `random`, those of a subject.

    Without `images`, it loads them from the cache.
    """
    images = images or cache.load_images(manifest, spec)
    names, classes = manifest.names, manifest.label_names
    has_informative_names = bool(manifest.files) and not manifest.is_benchmark
    copy_ids = find_connected_components(
        [images.digests.astype(str)], _find_copy_pairs(manifest, images)
    )
    rules = _get_stated_groups(manifest, settings, has_informative_names)
    subjects = _merge_key_columns(rules.values(), len(names))
    if has_informative_names and settings.split == "group" and not settings.group_pattern:
        local_paths = grouping.get_local_paths(names, classes, bool(settings.layout))
        rules |= grouping.find_name_groups(
            local_paths, classes, copy_ids, manifest.source_splits, subjects == ""
        )
    notes = [
        f"Kept together: {len(ids):,} groups by {rule}, such as {', '.join(ids[:3])}"
        for rule, keys in rules.items()
        if (ids := sorted(set(keys) - {""}))
    ]
    if settings.split == "random":
        notes = ["Subjects may be in several splits, as data.split=random says"]
    elif not notes:
        hint = "; data.group_pattern can name them" * has_informative_names
        notes = [f"Found no subjects or other groups{hint}"]

    # A blank frame is the same for every subject, and would link them all.
    has_subject = _merge_key_columns(rules.values(), len(names)) != ""
    is_blank = (images.ranges[:, 0] == images.ranges[:, 1]) & has_subject
    copy_columns = [np.where(is_blank, "", copy_ids.astype(str)).tolist()]
    copy_columns += _get_stem_keys(manifest) if has_informative_names else []
    copy_ids = find_connected_components(copy_columns)
    if copy_count := (np.bincount(copy_ids)[copy_ids] > 1).sum():
        notes.append(f"Kept together: {copy_count:,} images that are copies of each other")
    is_usable = ~kdef.find_blank_frames(names, images)
    groups = link_groups(list(rules.values()), copy_columns, is_usable, names)
    return Collection(manifest, spec, images, is_usable, groups, subjects.tolist(), notes)


def find_connected_components(
    key_columns: Sequence[KeyColumn], index_pairs: np.ndarray | None = None
) -> np.ndarray:
    """Returns one integer for all images that a shared key or an index pair links, transitively."""
    edges = [np.empty((0, 2), int) if index_pairs is None else index_pairs]
    for keys in map(np.asarray, key_columns):
        members = np.flatnonzero(keys != "")
        _, first, inverse = np.unique(keys[members], return_index=True, return_inverse=True)
        edges.append(np.stack([members, members[first[inverse]]], 1))
    rows, columns = np.concatenate(edges).T
    graph = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (len(key_columns[0]),) * 2)
    return csgraph.connected_components(graph, directed=False)[1]


def link_groups(
    subject_columns: Sequence[KeyColumn],
    copy_columns: Sequence[KeyColumn],
    is_usable: np.ndarray,
    image_names: Sequence[str],
) -> list[str]:
    """Returns each image's group, named after its subject or after the first of its copies."""
    columns = [np.where(is_usable, keys, "") for keys in (*subject_columns, *copy_columns)]
    group_ids = find_connected_components(columns)
    is_shared = np.bincount(group_ids)[group_ids] > 1
    names: dict[int, str] = {}
    for keys in [*subject_columns, np.where(is_shared, image_names, "").tolist()]:
        used_names = set(names.values())
        for group_id, key in zip(group_ids.tolist(), keys, strict=True):
            if key and group_id not in names:
                names[group_id] = f"{key} ({group_id})" if key in used_names else key
    return [names.get(group_id, "") for group_id in group_ids.tolist()]


def _merge_key_columns(key_columns: Iterable[KeyColumn], image_count: int) -> np.ndarray:
    """Returns each image's first key other than ""."""
    result = np.full(image_count, "")
    for keys in key_columns:
        result = np.where(result == "", keys, result)
    return result


def _find_copy_pairs(manifest: Manifest, images: DecodedImages) -> np.ndarray | None:
    """Returns the index pairs of copies. It caches the result for a large source."""
    if manifest.is_benchmark:
        return None
    labels = manifest.labels if manifest.class_names else np.zeros_like(manifest.labels)
    if len(labels) < _MIN_CACHED_SEARCH_SIZE:
        return find_copies(images.thumbnails, labels)
    identity = "copies", hashlib.sha256(images.digests.tobytes() + labels.tobytes()).hexdigest()
    arrays = cache.load_arrays(
        identity, [], lambda: {"pairs": find_copies(images.thumbnails, labels)}
    )
    return arrays["pairs"]


def _get_stated_groups(
    manifest: Manifest, settings: ConfigDict, has_informative_names: bool
) -> dict[str, Sequence[str]]:
    """Returns the key columns that need no inference, by the description of each."""
    if settings.split != "group":
        return {}
    columns = {"the source's own groups": manifest.groups}
    if pattern := settings.group_pattern:
        columns["data.group_pattern"] = grouping.match_group_pattern(manifest.names, pattern)
    elif has_informative_names:
        people = list(map(kdef.get_person, manifest.names))
        people = grouping.drop_class_ids(people, manifest.label_names)
        columns["the person in KDEF's file names"] = people
    return columns


def _get_stem_keys(manifest: Manifest) -> list[list[str]]:
    """Returns key columns that link one image in several formats, and Roboflow's variants of it."""
    stem_keys, roboflow_keys = [], []
    for name, label in zip(manifest.names, manifest.labels.tolist(), strict=True):
        *directories, file_name = name.split("/")
        stem, is_roboflow = _ROBOFLOW_SUFFIX.subn("", paths.strip_image_suffixes(file_name).lower())
        directories = [name for name in directories if not paths.FORMAT_NAME.fullmatch(name)]
        stem_keys.append("/".join([str(label), *directories, stem]))
        roboflow_keys.append(f"{label}/{stem}" * is_roboflow)
    return [stem_keys, roboflow_keys]
