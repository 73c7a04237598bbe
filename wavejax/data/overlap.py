"""Matches new images with those of an earlier run: by content, by subject and by name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from wavejax.data import grouping
from wavejax.data.collection import find_connected_components
from wavejax.data.copies import find_copies, normalize_thumbnails
from wavejax.data.splits import TRAIN, UNUSED, VALIDATION

_NO_MATCH = -1


class ImageRecords(NamedTuple):
    """What identifies each image of a source, as in `Dataset`. `classes` are names, or ""."""

    names: Sequence[str]
    classes: Sequence[str]
    groups: Sequence[str]
    subjects: Sequence[str]
    digests: np.ndarray
    thumbnails: np.ndarray | None


def transfer_splits(
    old: ImageRecords, old_split_ids: np.ndarray, new: ImageRecords, settings: ConfigDict
) -> np.ndarray:
    """Returns the split that each new image would have had in the earlier run, or `UNUSED`.

    A copy of an old image takes that image's split. Any other image is in `TRAIN`, or else in
    `VALIDATION`, if it shares a group with an image of that split. With `data.split=random` in
    `settings`, only copies count.
    """
    old_count, classes = len(old.names), [*old.classes, *new.classes]
    local_paths = grouping.get_local_paths([*old.names, *new.names], classes, bool(settings.layout))
    # Among equal images, a training image is matched first.
    priority = np.argsort(np.where(old_split_ids == UNUSED, np.inf, old_split_ids), kind="stable")
    matches = _match_keys(old.digests.tolist(), new.digests.tolist(), priority)
    if _NO_MATCH in matches and old.thumbnails is not None and new.thumbnails is not None:
        thumbnails = np.concatenate([old.thumbnails, new.thumbnails])
        copy_matches = _match_copies(thumbnails, classes, old_count)
        matches = np.where(matches == _NO_MATCH, copy_matches, matches)
    if _NO_MATCH in matches:
        keys = [path and f"{name}/{path}" for name, path in zip(classes, local_paths, strict=True)]
        name_matches = _match_keys(keys[:old_count], keys[old_count:], priority)
        if _is_edited_version(old, new, name_matches):
            matches = np.where(matches == _NO_MATCH, name_matches, matches)

    split_ids = np.where(matches == _NO_MATCH, UNUSED, old_split_ids[matches])
    if UNUSED not in split_ids:
        return split_ids
    # A group's name is unique only within its source, while a stated subject's ID is global.
    columns = [[*old.groups, *(group and f"new/{group}" for group in new.groups)]]
    if settings.split == "group":
        subjects, indices = [*old.subjects, *new.subjects], np.arange(len(classes))
        is_new = indices >= old_count
        is_unstated = is_new & (np.asarray(subjects) == "")
        inferred = grouping.find_name_groups(
            local_paths, classes, indices, is_new * 1, is_unstated, may_renumber=False
        )
        columns += [subjects, *inferred.values()]
    # A blank frame is the same for every subject, and would link them all.
    has_content = new.thumbnails is None or new.thumbnails.any((1, 2))
    linked = np.flatnonzero((matches != _NO_MATCH) & has_content)
    group_ids = find_connected_components(columns, np.c_[matches[linked], linked + old_count])
    for split_id in (TRAIN, VALIDATION):
        is_shared = np.isin(group_ids[old_count:], group_ids[:old_count][old_split_ids == split_id])
        split_ids[is_shared & (split_ids == UNUSED)] = split_id
    return split_ids


def _match_keys(old_keys: Sequence, new_keys: Sequence, priority: np.ndarray) -> np.ndarray:
    """Returns the first old index in `priority` order with each new key. "" never matches."""
    indices = {old_keys[index]: index for index in priority[::-1].tolist()} | {"": _NO_MATCH}
    return np.array([indices.get(key, _NO_MATCH) for key in new_keys])


def _match_copies(thumbnails: np.ndarray, classes: Sequence[str], old_count: int) -> np.ndarray:
    """Returns the index of each new image's closest copy among the first `old_count` images."""
    label_ids = {name: index for index, name in enumerate(sorted(set(classes[:old_count])))}
    pairs = find_copies(thumbnails, np.array([label_ids.get(name, -1) for name in classes]))
    old_indices, new_indices = pairs[(pairs[:, 0] < old_count) & (pairs[:, 1] >= old_count)].T
    matched, closest = np.unique(new_indices - old_count, return_index=True)
    matches = np.full(len(classes) - old_count, _NO_MATCH)
    matches[matched] = old_indices[closest]
    return matches


def _is_edited_version(old: ImageRecords, new: ImageRecords, name_matches: np.ndarray) -> bool:
    """Returns whether equal names mean edited copies. Unrelated data sets reuse names too."""
    new_indices = np.flatnonzero(name_matches != _NO_MATCH)
    new_indices = new_indices[np.argsort(np.asarray(new.classes)[new_indices], kind="stable")]
    old_indices = name_matches[new_indices]
    if old.thumbnails is None or new.thumbnails is None:
        shares_images = np.isin(old.digests, new.digests).mean() >= 0.01
        return bool(shares_images or 2 * len(set(old_indices)) > len(old.names))
    if len(new_indices) < 10:
        return False
    # Each image must resemble its namesake more than it does the next image of the same class.
    sample = slice(None, None, 1 + len(new_indices) // 1000)
    vectors = normalize_thumbnails(new.thumbnails[new_indices[sample]])
    namesakes = normalize_thumbnails(old.thumbnails[old_indices[sample]])
    margins = (vectors * (namesakes - np.roll(namesakes, 1, axis=0))).sum((1, 2))
    return bool((margins > 0).mean() > 0.9)
