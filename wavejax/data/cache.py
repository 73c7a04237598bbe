"""The disk cache of decoded images. An entry is written atomically, and verified on each load."""

import functools
import hashlib
import itertools
import logging
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from wavejax.data import images
from wavejax.data.image_decoding import infer_white_level
from wavejax.data.images import DecodedImages, ImageSpec
from wavejax.data.manifest import Manifest
from wavejax.data.splits import TRAIN
from wavejax.errors import InputError
from wavejax.files import get_cache_directory

log = logging.getLogger(__name__)

_CACHE_VERSION = 4  # Increment it when decoding or an entry's files change.
_READ_ERRORS = (OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile)
_BLOCK_BYTES = 2**22


def load_images(manifest: Manifest, spec: ImageSpec) -> DecodedImages:
    """Returns the manifest's images, memory-mapped from the cache. It decodes them on a miss."""
    if source := manifest.arrays:
        identity, version = source.identity, _hash_files(source.source_files)
    else:
        identity = manifest.files[0].parent, manifest.class_names, spec.decoder.__qualname__
        version = _hash_files(manifest.files, manifest.source_splits.tobytes())
    write = functools.partial(_write_images, _iterate_batches(manifest, spec), len(manifest.names))
    return _load_entry((identity, spec), version, write, _read_images)


def load_arrays(
    identity: object, source_files: Iterable[Path], compute: Callable[[], Mapping[str, Any]]
) -> dict[str, np.ndarray]:
    """Returns the arrays that `compute` returned, and calls it again if `source_files` changed."""

    def write(directory: Path) -> None:
        np.savez(directory / "arrays.npz", **compute())

    return _load_entry(identity, _hash_files(source_files), write, _read_arrays)


def _hash_files(files: Iterable[Path], extra: bytes = b"") -> str:
    """Returns a hash that changes when a file is added, removed, renamed or written."""
    digest = hashlib.sha256(extra)
    for file in files:
        stat = file.stat()
        digest.update(ascii((str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()[:16]


def _load_entry[T](
    identity: object, version: str, write: Callable[[Path], None], read: Callable[[Path], T]
) -> T:
    """Reads an entry, after writing it if it is missing or damaged. It replaces other versions."""
    key = hashlib.sha256(ascii((_CACHE_VERSION, identity)).encode()).hexdigest()[:16]
    parent = get_cache_directory() / "images" / key
    parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(parent / ".lock"):
        if (parent / version).is_dir():
            try:
                return read(parent / version)
            except _READ_ERRORS:
                log.warning("The cache entry in %s is damaged, and is rebuilt", parent)
        partial = parent / f"partial-{uuid.uuid4().hex}"
        for stale in filter(Path.is_dir, list(parent.iterdir())):
            shutil.rmtree(stale.replace(partial))  # The rename makes the removal atomic.
        partial.mkdir()
        try:
            write(partial)
            partial.replace(parent / version)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return read(parent / version)


def _iterate_batches(manifest: Manifest, spec: ImageSpec) -> Iterator[DecodedImages]:
    image_count = len(manifest.names)
    if source := manifest.arrays:
        spec = spec.resolve_size(source.sample_shapes, image_count)
        for pixels in source.iterate_batches(spec):
            for start in range(0, len(pixels), spec.batch_size):
                yield spec.convert_batch(pixels[start : start + spec.batch_size])
    else:
        training_files = list(itertools.compress(manifest.files, manifest.source_splits == TRAIN))
        shapes = list(images.sample_shapes(training_files or manifest.files, spec))
        yield from images.convert_files(manifest.files, spec.resolve_size(shapes, image_count))


def _write_images(batches: Iterable[DecodedImages], image_count: int, directory: Path) -> None:
    file = directory / "images.bin"
    properties: list[tuple[np.ndarray, ...]] = []
    shapes: set[tuple[int, ...]] = set()
    dtype: np.dtype = np.dtype(np.uint8)
    for batch in batches:
        shapes.add(batch.pixels.shape[1:])
        images.validate_same_shape(shapes)
        if not properties:
            _validate_free_space(directory, image_count * batch.pixels[0].nbytes)
            dtype = batch.pixels.dtype
        elif batch.pixels.dtype != dtype == np.uint8:
            _convert_file_to_float32(file)
            dtype = batch.pixels.dtype
        with file.open("ab") as stream:
            stream.write(np.ascontiguousarray(batch.pixels, dtype).data)
        properties.append(batch[1:])
    pixels = np.memmap(file, dtype, "r+", shape=(image_count, *shapes.pop()))
    decoded = DecodedImages(pixels, *map(np.concatenate, zip(*properties, strict=True)))
    _unify_bit_depths(decoded)
    pixels.flush()
    arrays = decoded._replace(pixels=pixels[:0])._asdict()  # This keeps their dtype and shape.
    np.savez(directory / "arrays.npz", checksum=zlib.crc32(pixels.data), **arrays)


def _read_arrays(directory: Path) -> dict[str, np.ndarray]:
    with (directory / "arrays.npz").open("rb") as stream:
        return dict(np.load(stream))  # The zip format has its own checksums.


def _read_images(directory: Path) -> DecodedImages:
    arrays = _read_arrays(directory)
    empty = arrays.pop("pixels")
    shape = len(arrays["digests"]), *empty.shape[1:]
    pixels = np.memmap(directory / "images.bin", empty.dtype, "r", shape=shape)
    if zlib.crc32(pixels.data) != arrays.pop("checksum"):
        raise ValueError(f"The checksum of {pixels.filename} does not match.")
    return DecodedImages(pixels, **arrays)


def _validate_free_space(directory: Path, required_bytes: int) -> None:
    gigabytes, cache_directory = required_bytes / 1e9, get_cache_directory()
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise InputError(
            f"At this data.size the images take {gigabytes:,.1f} GB, but {cache_directory} has "
            f"{free_bytes / 1e9:,.1f} GB free. Choose a smaller size, or set WAVEJAX_CACHE."
        )
    if gigabytes > 1:
        log.warning("Writing %.1f GB of decoded images to %s", gigabytes, cache_directory)


def _convert_file_to_float32(file: Path) -> None:
    """Rewrites the uint8 images that preceded the first deeper one."""
    converted = file.with_suffix(".float32")
    with file.open("rb") as source, converted.open("wb") as target:
        for block in iter(functools.partial(source.read, _BLOCK_BYTES), b""):
            target.write(np.frombuffer(block, np.uint8).astype(np.float32).data)
    converted.replace(file)


def _unify_bit_depths(decoded: DecodedImages) -> None:
    """Scales 8-bit images in place to the white level of deeper ones."""
    kinds, ranges, white_level = decoded.dtype_kinds, decoded.ranges, decoded.white_level
    levels = {infer_white_level(ranges[kinds == kind].max()) for kind in set(kinds) - {"b"}}
    if len(levels) > 1 or (white_level and ranges.min() < -1e-3):
        raise InputError(
            "The images mix 8-bit, 16-bit or float pixels whose ranges do not match, so the white "
            "level cannot be inferred. Save them all with one dtype and range."
        )
    scale = white_level / 255
    for index in np.flatnonzero(kinds == "b") if white_level else ():
        decoded.pixels[index] *= np.float32(scale)
        decoded.moments[index] *= [[scale], [scale**2]]
        ranges[index] *= scale
