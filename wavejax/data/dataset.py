"""A source as a run trains on it: split three ways, with its preprocessing and fingerprints."""

import dataclasses
import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from wavejax.data import cache
from wavejax.data.collection import Collection, load_collection
from wavejax.data.images import EIGHT_BIT, DecodedImages, ImageSpec
from wavejax.data.manifest import ImageArrays, make_array_manifest
from wavejax.data.preprocessing import Preprocessing
from wavejax.data.readers import named_sets, read_manifest
from wavejax.data.settings import parse_image_size, validate_unchanged
from wavejax.data.splits import (
    SPLITS,
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    encode_group_ids,
    make_splits,
    remove_leaked_examples,
)
from wavejax.errors import InputError, format_item_list

log = logging.getLogger(__name__)

_MAX_LISTED_CLASSES = 30

type SplitIndices = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Images, their targets and their splits.

    Attributes:
      images: `(N, H, W, C)`, memory-mapped from the cache. They are uint8 or, if the source has
        more than 8 bits, float32 in its own units.
      targets: A row for each image. With classes, it is an index into `class_names`.
      class_names: In the order of the model's outputs. Empty for a task without classes.
      splits: The indices of `"train"`, `"validation"` and `"test"`.
      preprocessing: With the statistics of the training split alone.
      fingerprint: A hash of the images, targets and splits.
      source_fingerprint: A hash of the source's images, targets and own splits, in their order. It
        does not depend on `data.size`, on the splits that are drawn, or on the source's location.
      names: Each image's path within the source, or its split and index.
      groups: The group that the splits keep together, or "" for a single image.
      subjects: The subject ID that the source states for each image, or "".
      digests: A uint64 hash of each image, from before it was resized.
      thumbnails: `(N, 16, 16)` uint8, by which copies of each image are found.
      description: Log lines about the classes, the groups and the splits.
    """

    images: np.ndarray
    targets: np.ndarray
    class_names: tuple[str, ...]
    splits: dict[str, np.ndarray]
    preprocessing: Preprocessing
    fingerprint: str
    source_fingerprint: str
    names: Sequence[str]
    groups: Sequence[str]
    subjects: Sequence[str]
    digests: np.ndarray
    thumbnails: np.ndarray
    description: tuple[str, ...]


def load_dataset(
    settings: ConfigDict, *, seed: int = 0, splits: SplitIndices | None = None
) -> Dataset:
    """Loads the labeled images that `config.data` describes.

    Args:
      settings: `config.data`.
      seed: The run's seed, which draws `data.train_per_class`.
      splits: A run's stored indices, to use instead of drawing splits. They are valid only if the
        result has that run's `source_fingerprint`.

    Raises:
      InputError: If the source cannot be read or split, or a setting would have no effect on it.

    Example:
      >>> from wavejax.config import base_config
      >>> digits = load_dataset(base_config().data)
      >>> digits.images.shape, len(digits.splits["test"])
      ((1797, 32, 32, 1), 359)
    """
    spec = ImageSpec.from_settings(settings)
    collection = load_collection(read_manifest(settings), spec, settings)
    return split_collection(collection, settings, seed, splits)


def build_dataset(
    images: np.ndarray,
    targets: np.ndarray,
    settings: ConfigDict,
    *,
    strata: np.ndarray | None = None,
    seed: int = 0,
    splits: SplitIndices | None = None,
) -> Dataset:
    """Builds a `Dataset` without classes from arrays in memory. Copies stay in one split.

    Args:
      images: `(N, H, W, C)` or `(N, H, W)`, of any real dtype. They are resized to `data.size`.
      targets: An array of any dtype and shape, with a row for each image.
      settings: `config.data`.
      strata: An integer for each image. Each split gets its fraction of every stratum.
      seed: The run's seed, which draws `data.train_per_class`.
      splits: A run's stored indices, to use instead of drawing splits.

    Example:
      >>> from wavejax.config import base_config
      >>> images = np.random.RandomState(0).randint(0, 256, (50, 8, 8), np.uint8)
      >>> dataset = build_dataset(images, images.mean((1, 2)), base_config().data)
      >>> dataset.images.shape, len(dataset.splits["test"])
      ((50, 32, 32, 1), 10)
    """
    images, targets = np.asarray(images), np.asarray(targets)
    strata = np.zeros(len(images), int) if strata is None else np.asarray(strata)
    if images.ndim not in (3, 4) or not len(images) == len(targets) == len(strata):
        raise InputError(
            "images must have shape (N, H, W, C) or (N, H, W), and targets and strata N rows. Got "
            f"{images.shape}, {targets.shape} and {strata.shape}."
        )
    images = images.reshape(*images.shape[:3], -1)
    source = ImageArrays(None, [], [images.shape[1:]], lambda _: [images])
    manifest = make_array_manifest(source, np.unique(strata, return_inverse=True)[1])
    spec = ImageSpec.from_settings(settings).resolve_size(source.sample_shapes, len(images))
    collection = load_collection(manifest, spec, settings, spec.convert_batch(images))
    return split_collection(collection, settings, seed, splits, targets)


def split_collection(
    collection: Collection,
    settings: ConfigDict,
    seed: int = 0,
    splits: SplitIndices | None = None,
    targets: np.ndarray | None = None,
    summary: str = "",
) -> Dataset:
    """Draws the splits, unless `splits` gives them.

    `targets` defaults to the labels, and `summary` to a log line with the images' count and size.
    """
    manifest, images = collection.manifest, collection.images
    class_names = manifest.class_names
    targets = manifest.labels if targets is None else targets
    if splits is None:
        _validate_source_splits(collection, settings)
        splits, split_notes = draw_splits(collection, settings, seed)
        _validate_class_coverage(manifest.labels, class_names, splits)
    else:
        splits = {split: np.asarray(splits[split], np.int64) for split in SPLITS}
        split_notes = ["The splits are those that the run stored"]
        if any(indices.max(initial=0) >= len(targets) for indices in splits.values()):
            raise InputError("The data has changed: it has fewer images than the run's splits.")
    preprocessing = _compute_preprocessing(collection, splits["train"], settings.pixel_divisor)
    summary = summary or _describe_images(collection, settings)
    if preprocessing.value_range != EIGHT_BIT:
        summary += ", with black at {:g} and white at {:g}".format(*preprocessing.value_range)
    if images.white_level:
        summary += ". Some files have 8 bits, and were scaled to that range"
    return Dataset(
        images.pixels,
        targets,
        class_names,
        splits,
        preprocessing,
        compute_fingerprint(class_names, images.digests, targets, splits.values()),
        compute_source_fingerprint(class_names, images.digests, targets, manifest.source_splits),
        manifest.names,
        collection.groups,
        collection.subjects,
        images.digests,
        images.thumbnails,
        (*manifest.notes, *collection.notes, summary, *_describe_classes(collection), *split_notes),
    )


def draw_splits(
    collection: Collection, settings: ConfigDict, seed: int
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns the indices of each split, and log lines that say how each was drawn."""
    split_ids, group_ids = _get_initial_splits(collection, bool(settings.folds))
    splits, notes = make_splits(collection.manifest.labels, split_ids, group_ids, settings, seed)
    if settings.folds and TEST in collection.manifest.source_splits:
        notes.append("The source's own test split stays out of the folds, and is not used")
    return splits, notes


def get_max_fold_count(settings: ConfigDict) -> int:
    """Returns the `data.folds` that leaves out one group, or one image if there are no groups."""
    spec = ImageSpec.from_settings(settings)
    collection = load_collection(read_manifest(settings), spec, settings)
    split_ids, group_ids = _get_initial_splits(collection, has_folds=True)
    return len(np.unique(group_ids[split_ids == TRAIN]))


def get_shape_and_class_count(settings: ConfigDict) -> tuple[tuple[int, ...], int]:
    """Returns the image shape and the class count. A named set needs no download for them."""
    size, named_set = parse_image_size(settings.size), named_sets.get_named_set(settings.name)
    if size and named_set.class_count and not settings.path:
        return (*size, settings.channels or named_set.channels), named_set.class_count
    manifest = read_manifest(settings)
    images = cache.load_images(manifest, ImageSpec.from_settings(settings))
    return images.pixels.shape[1:], len(manifest.class_names)


def compute_fingerprint(
    class_names: tuple[str, ...],
    digests: np.ndarray,
    targets: np.ndarray,
    index_sets: Iterable[np.ndarray],
    extra: bytes = b"",
) -> str:
    """Returns a hash of the class names, `extra`, and the images and targets of each index set."""
    digest = hashlib.sha256(ascii(class_names).encode() + extra)
    targets = targets.astype("<i4") if class_names else targets
    for indices in index_sets:
        digest.update(digests[indices].tobytes() + targets[indices].tobytes())
    return digest.hexdigest()[:32]


def compute_source_fingerprint(
    class_names: tuple[str, ...], digests: np.ndarray, targets: np.ndarray, split_ids: np.ndarray
) -> str:
    """Returns `Dataset.source_fingerprint`, given the source's own `split_ids`."""
    indices = np.arange(len(digests))
    return compute_fingerprint(class_names, digests, targets, [indices], split_ids.tobytes())


def _get_initial_splits(collection: Collection, has_folds: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the source's own splits without leaked images, and each image's group ID.

    With `has_folds`, the source's validation images join the folds, and its test images are unused.
    """
    manifest, group_ids = collection.manifest, encode_group_ids(collection.groups)
    source_ids = np.where(collection.is_usable, manifest.source_splits, UNUSED)
    source_ids[has_folds & (source_ids == VALIDATION)] = TRAIN
    if TRAIN not in source_ids:
        raise InputError("The data has no training images.")
    held_out = [VALIDATION] if manifest.is_benchmark else [TEST, VALIDATION]
    split_ids = remove_leaked_examples(source_ids, group_ids, held_out)
    if 2 * (split_ids == TRAIN).sum() <= (source_ids == TRAIN).sum():
        raise InputError(
            "Most training images have a copy, or a subject or other group, in the source's own "
            "validation or test split. Put all the images in one split, so that wavejax splits "
            "them by group. To accept shared subjects, pass --config.data.split=random"
        )
    return np.where(has_folds & (split_ids == TEST), UNUSED, split_ids), group_ids


def _validate_source_splits(collection: Collection, settings: ConfigDict) -> None:
    """Raises `InputError` if the source's splits override a setting, or differ in value range."""
    source_ids, ranges = collection.manifest.source_splits, collection.images.ranges
    has_test = TEST in source_ids and not settings.folds
    has_validation = VALIDATION in source_ids and not settings.folds
    if has_test:
        validate_unchanged(settings, ["test_fraction"], "the data has a test split of its own")
    per_class, fraction = settings.train_per_class, settings.validation_fraction
    redraws_validation = settings.tuning or (per_class and not settings.extra_validation)
    if has_validation and fraction and not redraws_validation:
        reason = "the data has a validation split of its own"
        validate_unchanged(settings, ["validation_fraction"], reason)
    if has_test and (has_validation or not fraction) and not (per_class or settings.tuning):
        validate_unchanged(settings, ["split_seed"], "no split is drawn")

    train = ranges[source_ids == TRAIN]
    for split_id in (VALIDATION, TEST):
        other = ranges[source_ids == split_id]
        if not all(len(part) and np.ptp(part) for part in (train, other)):
            continue
        spans = sorted([np.ptp(train), np.ptp(other)])
        median_spans = sorted(np.median(np.ptp(part, axis=1)) for part in (train, other))
        is_scaled = spans[1] > 8 * spans[0] and median_spans[1] >= 8 * median_spans[0]
        is_shifted = abs(np.median(train[:, 0]) - np.median(other[:, 0])) > 0.4 * spans[1]
        if is_scaled or (is_shifted and (train.min() < 0) != (other.min() < 0)):
            raise InputError(
                f"The training images run from {train.min():g} to {train.max():g}, but the "
                f"{SPLITS[split_id]} images from {other.min():g} to {other.max():g}. Save all "
                "splits on one scale."
            )


def _validate_class_coverage(
    labels: np.ndarray, class_names: Sequence[str], splits: SplitIndices
) -> None:
    """Raises `InputError` if no test class is a training class. Warns if a split lacks some."""
    if not class_names:
        return
    train_labels, test_labels = (np.unique(labels[splits[name]]) for name in ("train", "test"))
    if not np.isin(test_labels, train_labels).any():
        raise InputError(
            "No class of the test split has training images, so the accuracy would be 0. Use the "
            "same labels in each split, and give each class several groups. The test classes are:"
            + format_item_list(class_names[label] for label in test_labels)
        )
    for split, present in (("training", train_labels), ("test", test_labels)):
        if absent := [class_names[label] for label in np.setdiff1d(labels, present)]:
            log.warning("These classes have no %s images:%s", split, format_item_list(absent))


def _compute_value_range(images: DecodedImages, train: np.ndarray) -> tuple[float, float]:
    """Returns the black and white levels: the range of the training images, without outliers."""
    if images.pixels.dtype == np.uint8 or images.white_level:
        return 0.0, float(images.white_level or 255)
    ranges = images.ranges[train].astype(float)
    black = float(np.quantile(ranges[:, 0], 0.02, method="higher"))
    white = float(np.quantile(ranges[:, 1], 0.98, method="lower"))
    for level in (1.0, 255.0, 65535.0):  # A standard range that is half filled is used whole.
        if ranges.min() >= 0 and ranges.max() <= level < 2 * (white - black):
            return 0.0, level
    return (black, white) if white > black else (black, black + max(1.0, np.ptp(ranges).item()))


def _compute_preprocessing(
    collection: Collection, train: np.ndarray, pixel_divisor: float | None
) -> Preprocessing:
    images, spec = collection.images, collection.spec
    black, white = _compute_value_range(images, train)
    gray_level = (white - black) / 255  # The unit of `pixel_divisor`.
    mean, mean_square = images.moments[train].mean(0)
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    divisor = np.where(std > 1e-3 * gray_level, std, gray_level)
    if pixel_divisor:
        divisor[:] = pixel_divisor * gray_level
    height, width, channels = images.pixels.shape[1:]
    return Preprocessing(
        (height, width, channels),
        tuple(mean.tolist()),
        tuple(divisor.tolist()),
        (black, white),
        spec.resize,
        spec.max_crop_fraction,
        spec.decoder,
    )


def _describe_images(collection: Collection, settings: ConfigDict) -> str:
    shape, max_crop_fraction = collection.images.pixels.shape[1:], collection.spec.max_crop_fraction
    line = f"{collection.is_usable.sum():,} images of {'x'.join(map(str, shape))}"
    if settings.size == "auto":
        line += ", a size chosen from the data"
    if settings.size and settings.resize != "stretch":
        line += f", {'cropped' if settings.resize == 'crop' else 'padded'} where needed"
    if settings.resize == "crop" and max_crop_fraction < 1:
        line += f" (stretched where that would remove over {max_crop_fraction:.0%})"
    return line


def _describe_classes(collection: Collection) -> list[str]:
    if not (class_names := collection.manifest.class_names):
        return []
    labels = collection.manifest.labels[collection.is_usable]
    counts = np.bincount(labels, minlength=len(class_names))
    classes = [f"{name} ({count:,})" for name, count in zip(class_names, counts, strict=True)]
    if len(rest := counts[_MAX_LISTED_CLASSES:]):
        classes[-len(rest) :] = [f"and {len(rest):,} more ({rest.min():,} to {rest.max():,} each)"]
    return [f"{len(counts):,} classes: {', '.join(classes)}"]
