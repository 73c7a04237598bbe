"""The data of restoration: clean images of any size, each with a degraded input or as its own."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from wavejax.data import cache, paths
from wavejax.data.collection import load_collection
from wavejax.data.dataset import Dataset, SplitIndices, split_collection
from wavejax.data.images import PREVIEW_SIZE, ImageSpec, convert_file, find_image_files
from wavejax.data.manifest import ImageArrays, Manifest, encode_splits, make_array_manifest
from wavejax.data.preprocessing import Preprocessing
from wavejax.errors import InputError, format_item_list

_MIN_TEST_SIDE = 11  # The window of SSIM.
_NORMALIZED_RANGE = 10  # Noise of 25 grey levels then has a standard deviation near 1.


@dataclasses.dataclass(frozen=True)
class ImageFile:
    """The path of an image, with its height and width."""

    path: Path
    size: Sequence[int]

    def __fspath__(self) -> str:
        return str(self.path)


class _Pair(NamedTuple):
    name: str
    split: str
    input_file: Path
    target_file: Path


def load_image_pairs(settings: ConfigDict, splits: SplitIndices | None = None) -> Dataset:
    """Loads and splits the files of a restoration run, as `load_dataset` does labeled images.

    The result's `images` and `targets` hold the `ImageFile` of each input and of its clean image,
    for `read_image`. Its `preprocessing.shape` is that of a training crop.
    """
    if not settings.path:
        raise InputError("Restoration needs a directory of images: set data.path.")
    pairs = _list_pairs(settings, settings.path, settings.target_path)
    if settings.test_path:
        target_path = settings.test_target_path or settings.target_path
        test_pairs = _list_pairs(settings, settings.test_path, target_path)
        pairs += [pair._replace(name=f"test/{pair.name}", split="test") for pair in test_pairs]
    _validate_targets(settings, pairs)
    names, split_names, input_files, target_files = zip(*pairs, strict=True)
    labels, groups = np.zeros(len(pairs), np.int32), [""] * len(pairs)
    manifest = Manifest(names, labels, (), encode_splits(split_names), groups, target_files)
    spec = ImageSpec(PREVIEW_SIZE, settings.channels)
    inputs = cache.load_images(dataclasses.replace(manifest, files=input_files), spec)
    collection = load_collection(manifest, spec, settings)
    target_shapes = collection.images.original_shapes
    _validate_sizes(pairs, inputs.original_shapes[:, :2], target_shapes[:, :2], settings.patch_size)

    channels = settings.channels or int(target_shapes[:, 2].max())
    kind = "pairs of" if settings.target_path else "clean"
    summary = f"{len(pairs):,} {kind} images with {channels} channel(s)"
    dataset = split_collection(collection, settings, 0, splits, inputs.digests, summary)
    black, white = dataset.preprocessing.value_range
    preprocessing = Preprocessing(
        (settings.patch_size, settings.patch_size, channels),
        ((black + white) / 2,) * channels,
        ((white - black) / _NORMALIZED_RANGE,) * channels,
        (black, white),
    )
    sizes = target_shapes[:, :2].tolist()
    images = np.array(list(map(ImageFile, input_files, sizes, strict=True)))
    targets = np.array(list(map(ImageFile, target_files, sizes, strict=True)))
    return dataclasses.replace(dataset, images=images, targets=targets, preprocessing=preprocessing)


def read_image(file: ImageFile, preprocessing: Preprocessing) -> np.ndarray:
    """Decodes an `(H, W, C)` image at its own size, with a run's channels and value range."""
    spec = dataclasses.replace(preprocessing.image_spec, size=None)
    return convert_file(file.path, spec).pixels[0]


def read_shape(file: Path) -> tuple[int, ...]:
    """Returns a file's `(H, W, C)`. `C` is 1 for a gray image, also if it is stored as RGB."""
    return tuple(convert_file(file, ImageSpec(PREVIEW_SIZE, None)).original_shapes[0].tolist())


def load_tiles(
    files: Sequence[ImageFile], preprocessing: Preprocessing
) -> tuple[np.ndarray, np.ndarray]:
    """Cuts images into overlapping square tiles, from which training crops are drawn.

    A tile has twice the side of a crop, or that of the smallest image if that is less. Images
    smaller than a crop have no tiles.

    Returns:
      The tiles, memory-mapped from the cache, and the index in `files` of each one's image.
    """
    patch_size, _, channels = preprocessing.shape
    sizes = np.array([file.size for file in files])
    file_indices = np.flatnonzero(sizes.min(1) >= patch_size)
    side = min(2 * patch_size, int(sizes[file_indices].min()))
    starts = {
        length: _compute_tile_starts(length, side) for length in np.unique(sizes[file_indices])
    }

    def iterate_tiles(_: ImageSpec) -> Iterator[np.ndarray]:
        for index in file_indices.tolist():
            image = read_image(files[index], preprocessing)
            tops, lefts = (starts[length] for length in image.shape[:2])
            for top in tops:
                yield np.stack([image[top : top + side, left : left + side] for left in lefts])

    counts = [len(starts[height]) * len(starts[width]) for height, width in sizes[file_indices]]
    identity = "tiles", files[0].path, side, channels, preprocessing.value_range, len(file_indices)
    source = ImageArrays(identity, [file.path for file in files], [], iterate_tiles)
    manifest = make_array_manifest(source, np.zeros(sum(counts)))
    tiles = cache.load_images(manifest, ImageSpec(None, None)).pixels
    return tiles, np.repeat(file_indices, counts)


def _compute_tile_starts(length: int, side: int) -> list[int]:
    """Returns evenly spaced tile positions that overlap by at least a quarter of `side`."""
    count = 1 + math.ceil((length - side) / (0.75 * side))
    return np.linspace(0, length - side, count).round().astype(int).tolist()


def _list_pairs(settings: ConfigDict, input_path: str, target_path: str) -> list[_Pair]:
    """Pairs the files of two directories by their relative paths, without the suffixes."""
    inputs = _list_images(settings, input_path)
    targets = _list_images(settings, target_path) if target_path else inputs
    keys = {name: paths.strip_image_suffixes(name) for name in inputs | targets}
    target_counts = Counter(keys[name] for name in targets)
    by_key = {keys[name]: file for name, file in targets.items() if target_counts[keys[name]] == 1}
    pairs = [
        _Pair(name, paths.find_split_name(name.split("/")[:-1]), file, target_file)
        for name, file in inputs.items()
        if (target_file := targets.get(name) or by_key.get(keys[name]))
    ]
    if unpaired := sorted(inputs.keys() - {pair.name for pair in pairs}):
        raise InputError(
            f"These images in {input_path} have no single clean image of the same name in "
            f"{target_path}:{format_item_list(unpaired)}"
        )
    return pairs


def _list_images(settings: ConfigDict, path: str) -> dict[str, Path]:
    """Returns a directory's images by relative path, except those in another configured one."""
    root = Path(path)
    if root.is_file():
        raise InputError(f"{root} is a file; restoration reads a directory of images.")
    locations = settings.path, settings.target_path, settings.test_path, settings.test_target_path
    nested = [Path(other) for other in locations if other and root in Path(other).parents]
    return {
        paths.get_relative_name(file, root): file
        for file in find_image_files([root])
        if not any(map(file.is_relative_to, nested))
    }


def _validate_targets(settings: ConfigDict, pairs: Sequence[_Pair]) -> None:
    """Raises `InputError` if a clean image has no input, or has both a training and a test one."""
    test_targets = {pair.target_file for pair in pairs if pair.split == "test"}
    other_targets = {pair.target_file for pair in pairs if pair.split != "test"}
    if shared := sorted(test_targets & other_targets):
        raise InputError(
            "These clean images would serve for both training and testing. Keep the test images "
            f"apart, and name their clean ones in data.test_target_path:{format_item_list(shared)}"
        )
    for path in filter(None, (settings.target_path, settings.test_target_path)):
        files = set(_list_images(settings, path).values())
        if unpaired := sorted(files - test_targets - other_targets):
            raise InputError(
                "These clean images have no degraded image of the same name:"
                + format_item_list(unpaired)
            )


def _validate_sizes(
    pairs: Sequence[_Pair], input_sizes: np.ndarray, target_sizes: np.ndarray, patch_size: int
) -> None:
    mismatched, too_small = [], []
    for pair, size, target_size in zip(pairs, input_sizes, target_sizes, strict=True):
        line = f"{pair.name}: {size[0]}x{size[1]}"
        if (size != target_size).any():
            mismatched.append(f"{line}, but its clean image is {target_size[0]}x{target_size[1]}")
        if min(size) < (_MIN_TEST_SIDE if pair.split == "test" else patch_size):
            too_small.append(line)
    if mismatched:
        raise InputError(f"These pairs differ in size:{format_item_list(mismatched)}")
    if too_small:
        raise InputError(
            f"These images are smaller than data.patch_size={patch_size} or, in the test split, "
            f"than {_MIN_TEST_SIDE} pixels. Lower that field, or remove them:"
            f"{format_item_list(too_small)}"
        )
