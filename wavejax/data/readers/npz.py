"""Reads images and labels from the arrays of an `.npz` file. Nothing is unpickled."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from wavejax.data import paths
from wavejax.data.images import EIGHT_BIT, ImageSpec
from wavejax.data.manifest import ImageArrays, Manifest, make_array_manifest
from wavejax.data.readers import validation
from wavejax.data.readers.tables.parsing import normalize_categories
from wavejax.data.splits import SPLITS
from wavejax.errors import InputError

_BATCH_VALUES = 2**22
_ROLE_WORDS = {
    "images": ("images", "image", "imgs", "img", "x", "data", "inputs"),
    "labels": ("labels", "label", "y", "targets", "target"),
    "groups": [
        word + end for word in ("group", "subject", "patient", "person") for end in ("", "s")
    ],
    "splits": ("splits", "split", "usage", "subset"),
}
_IGNORED_WORDS = ("set", "id", "ids", "uid", "uids")
_CLASS_NAME_KEYS = ("class names", "classes", "label names", "target names")

type _SplitKeys = dict[str, dict[str, str]]
"""For each split in the file, the key of each role."""


def read_npz(path: Path) -> Manifest:
    """Reads the labels, groups and splits. The images are read when they are first decoded."""
    with _open_archive(path) as archive:
        keys = _find_keys(archive.files)
        labels = _read_labels(archive, keys)
        label_values = _get_label_values(labels)
        names_key = next(filter(_is_class_name_key, archive.files), "")
        used_keys = {names_key, *(key for roles in keys.values() for key in roles.values())}
        notes = _validate_unused_arrays(archive, used_keys, [len(part) for part in labels.values()])
        shapes, splits, groups = [], [], []
        for split, roles in keys.items():
            count = len(labels[split])
            image_count, *shape = _get_image_shape(archive, roles["images"])
            if image_count != count:
                raise InputError(
                    f"{roles['images']} has {image_count} images, but {roles['labels']} {count} "
                    "labels."
                )
            shapes.append(shape)
            groups += _read_categories(archive, roles.get("groups"), count)
            for value in _read_categories(archive, roles.get("splits"), count):
                splits.append(paths.parse_split_name(value) if "splits" in roles else split)
                if not splits[-1]:
                    problem = f"must hold train, val or test for each image, got {value!r}"
                    raise InputError(f"{roles['splits']} {problem}.")
        class_names = _read_class_names(archive, names_key, label_values)
    image_keys = [roles["images"] for roles in keys.values()]
    images = ImageArrays(path, [path], shapes[:1], lambda s: _iterate_images(path, image_keys, s))
    indices = np.concatenate([np.searchsorted(label_values, part) for part in labels.values()])
    return make_array_manifest(images, indices, class_names, splits, groups, notes)


@contextlib.contextmanager
def _open_archive(path: Path) -> Iterator[NpzFile]:
    """Opens the file, and adds its path to the errors that are raised meanwhile."""
    try:
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as archive:
            members = cast(zipfile.ZipFile, archive.zip).namelist()
            archive.files = [key for key in archive.files if f"{key}.npy" in members]
            yield archive
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged or is not an .npz file: {error}.") from error


def _is_class_name_key(key: str) -> bool:
    return " ".join(paths.split_words(key)) in _CLASS_NAME_KEYS


def _find_keys(all_keys: list[str]) -> _SplitKeys:
    keys: _SplitKeys = {split: {} for split in SPLITS}
    for key in all_keys:
        words = [word for word in paths.split_words(key) if word not in _IGNORED_WORDS]
        role_word = " ".join(word for word in words if not paths.parse_split_name(word))
        role = next((role for role, names in _ROLE_WORDS.items() if role_word in names), "")
        if role and len(words) <= 2:
            split = paths.parse_split_name(key) or "train"
            if (other := keys[split].setdefault(role, key)) != key:
                raise InputError(f"Both {other} and {key} could be the {split} split's {role}.")
    keys = {split: roles for split, roles in keys.items() if roles}
    if not keys or not all({"images", "labels"} <= set(roles) for roles in keys.values()):
        raise InputError(
            "Each split needs both images and labels, under keys such as train_images and "
            f"train_labels, or x_test and y_test. It has: {', '.join(all_keys) or 'no arrays'}."
        )
    split_keys = [roles["splits"] for roles in keys.values() if "splits" in roles]
    if len(keys) > 1 and split_keys:
        raise InputError(f"Both {split_keys[0]} and the other keys' names give splits. Remove one.")
    return keys


def _validate_unused_arrays(archive: NpzFile, used_keys: set[str], counts: list[int]) -> list[str]:
    """Raises `InputError` if an unused array may hold images or splits. Returns a log line."""
    unused_keys = [key for key in archive.files if key not in used_keys]
    for key in unused_keys:
        shape, words = _read_header(archive, key)[0], set(paths.split_words(key))
        is_annotation = bool(shape) and shape[0] in counts  # Such as masks or ages.
        is_selection = words & {"idx", "index", "indices", "mask", "is"} or not is_annotation
        may_be_split = words & {"fold", "folds"} or (paths.parse_split_name(key) and is_selection)
        may_be_images = len(shape) > 2 and shape[0] > 1 and not is_annotation
        if shape and (may_be_split or may_be_images):
            raise InputError(
                f"It is unclear what the array {key} is for, and it may hold images or splits. "
                "Remove it, or save splits as train_images, test_images and so on, or as an array "
                "named split that holds train, val or test for each image."
            )
    return [f"Did not use the arrays {', '.join(unused_keys)}"] if unused_keys else []


def _read_header(archive: NpzFile, key: str) -> tuple[tuple[int, ...], np.dtype]:
    """Returns an array's shape and dtype without reading its data."""
    with cast(zipfile.ZipFile, archive.zip).open(f"{key}.npy") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        return read(file)[::2]


def _read_array(archive: NpzFile, key: str) -> np.ndarray:
    if _read_header(archive, key)[1].hasobject:
        raise InputError(
            f"{key} holds Python objects, and wavejax unpickles nothing. "
            "Save numbers, or text with astype(str)."
        )
    values = archive[key]
    return np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values


def _read_categories(archive: NpzFile, key: str | None, count: int) -> list[str]:
    """Returns the `count` values of an array as text, or empty strings if there is no `key`."""
    if key is None:
        return [""] * count
    values = _read_array(archive, key).ravel()
    if len(values) != count:
        raise InputError(f"{key} has {len(values)} entries, but needs {count}.")
    return normalize_categories([str(value) for value in values.tolist()])


def _get_image_shape(archive: NpzFile, key: str) -> tuple[int, ...]:
    """Returns `(N, H, W, C)`."""
    shape, dtype = _read_header(archive, key)
    if dtype.kind not in "biuf":
        raise InputError(f"{key} must hold real numbers, got {dtype}. wavejax unpickles nothing.")
    if len(shape) not in (3, 4) or 0 in shape[1:]:
        raise InputError(
            f"The trainer takes images, so {key} must have shape (N, H, W) or (N, H, W, C). "
            f"Got {shape}."
        )
    if len(shape) == 4 and shape[3] > 4 and shape[1] < min(shape[2:]):
        raise InputError(
            f"{key} has shape {shape}, which looks like (N, C, H, W). "
            "Save it channels-last: images.transpose(0, 2, 3, 1)."
        )
    return (*shape, 1)[:4]


def _iterate_images(path: Path, keys: Sequence[str], spec: ImageSpec) -> Iterator[np.ndarray]:
    """Yields the images, as uint8 if they hold only 8-bit levels."""
    with _open_archive(path) as archive:
        arrays = [archive[key] for key in keys]
        scales = list(map(_find_8_bit_scales, arrays))
        if {1} in scales and {255} in scales:
            raise InputError(f"Of {', '.join(keys)}, some run from 0 to 1 and some from 0 to 255.")
    is_8_bit_run = spec.value_range in (None, EIGHT_BIT)
    scale = max(set.intersection(*scales), default=0) * is_8_bit_run
    for batch in (batch for array in arrays for batch in _split_batches(array)):
        if scale and batch.dtype != np.uint8:
            batch = np.round(batch * np.float32(scale)).astype(np.uint8)
        yield batch.reshape(*batch.shape[:3], -1)


def _split_batches(images: np.ndarray) -> list[np.ndarray]:
    step = max(1, _BATCH_VALUES // int(np.prod(images.shape[1:])))
    return [images[start : start + step] for start in range(0, len(images), step)]


def _find_8_bit_scales(images: np.ndarray) -> set[int]:
    """Returns those of the factors 1 and 255 that map every value to an integer from 0 to 255."""
    scales = {1, 255} if images.dtype.kind in "bf" or not len(images) else {1}
    tolerance = 0.1 if images.dtype == np.float16 else 1e-3
    for batch in _split_batches(images) if images.dtype != np.uint8 else ():
        for scale in list(scales):
            scaled = batch * np.float32(scale)
            if not (np.abs(scaled - np.clip(np.round(scaled), 0, 255)) < tolerance).all():
                scales.remove(scale)
    return scales


def _read_labels(archive: NpzFile, keys: _SplitKeys) -> dict[str, np.ndarray]:
    """Returns an integer or a name for each image of each split."""
    result, one_hot_widths = {}, {}
    for split, roles in keys.items():
        key = roles["labels"]
        labels = _read_array(archive, key)
        if labels.ndim == 2 and 1 in labels.shape:
            labels = labels.ravel()
        elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            one_hot_widths[key], labels = labels.shape[1], labels.argmax(1)
        if labels.ndim != 1:
            problem = f"{key} has shape {labels.shape} and is not one-hot."
            is_binary = np.isin(labels, (0, 1)).all()
            advice = validation.MULTI_LABEL_ADVICE if is_binary else validation.REGRESSION_ADVICE
            raise InputError(f"{problem} {advice}")
        if labels.dtype.kind == "U":
            result[split] = np.array(list(map(paths.normalize_name, labels.tolist())), str)
        elif labels.dtype.kind in "biuf" and np.isfinite(labels).all() and not (labels % 1).any():
            result[split] = labels.astype(np.int64)
        else:
            problem = f"{key} must hold whole numbers or names, one class for each image."
            raise InputError(f"{problem} {validation.REGRESSION_ADVICE}")
    if len(set(one_hot_widths.values())) > 1:
        widths = ", ".join(f"{key} has {width}" for key, width in one_hot_widths.items())
        raise InputError(f"One-hot labels need the same columns in every split, but {widths}.")
    return result


def _get_label_values(labels: dict[str, np.ndarray]) -> np.ndarray:
    """Returns the sorted distinct labels. Raises `InputError` if the splits encode them unlike."""
    distinct = {split: np.unique(values) for split, values in labels.items() if len(values)}
    if not distinct:
        raise InputError("The label arrays are empty.")
    (first_split, first), *others = distinct.items()
    for split, values in others:
        subject = f"The {first_split} and {split} labels"
        if values.dtype.kind != first.dtype.kind:
            raise InputError(f"{subject} differ in type: numbers in one, names in the other.")
        are_comparable = values.dtype.kind == "i" and len(values) == len(first) > 1
        if are_comparable and {values[0], first[0]} == {0, 1} and np.ptp(values - first) == 0:
            raise InputError(f"{subject} are counted differently: one from 0, the other from 1.")
    validation.validate_spelling_across_splits(
        (str(value), split) for split, values in distinct.items() for value in values
    )
    values = np.unique(np.concatenate(list(distinct.values())))
    if values.dtype.kind == "i" and values[0] == -1:
        validation.validate_no_placeholder(list(map(str, values)))
    return values


def _read_class_names(archive: NpzFile, key: str, label_values: np.ndarray) -> list[str]:
    """Returns the labels as text, or their entries in the array of class names."""
    label_texts = list(map(str, label_values))
    if not key or label_values.dtype.kind != "i":
        return label_texts
    names = [str(name) for name in _read_array(archive, key).ravel().tolist()]
    if names == label_texts:
        return names
    if label_values[0] < 0 or label_values[-1] >= len(names) or len(set(names)) < len(names):
        raise InputError(
            f"{key} needs one distinct name for each label, counted from 0. It has {len(names)} "
            f"entries, and the labels run from {label_values[0]} to {label_values[-1]}."
        )
    return [paths.normalize_name(names[value]) for value in label_values]
