"""Converts image files and pixel arrays to one size, channel count and value range."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from wavejax.data import image_decoding, paths
from wavejax.data.copies import LUMA_WEIGHTS, compute_thumbnails
from wavejax.data.image_decoding import DecodedImage, decode_image
from wavejax.data.settings import parse_image_size
from wavejax.errors import InputError, format_item_list

EIGHT_BIT = (0.0, 255.0)
MAX_BATCH_SIZE = 256
PREVIEW_SIZE = (16, 16)  # For callers that need only the properties of each image.

_MAX_BATCH_PIXELS = 2**24
_SIDE_MULTIPLE = 8  # Of automatic sizes, so that networks can downsample them three times.
_AUTO_MAX_CROP_FRACTION = 0.25


class DecodedImages(NamedTuple):
    """Images at one size, and properties of each.

    Attributes:
      pixels: `(N, H, W, C)`; uint8, or float32 if some have more than 8 bits.
      moments: The mean and the mean square of each channel of `pixels`, `(N, 2, C)`.
      digests: A uint64 hash of the original pixels.
      original_shapes: `(N, 3)`. A gray image has one channel, also if it is stored as RGB.
      ranges: The minimum and maximum of the original pixels, `(N, 2)`.
      thumbnails: For `copies.find_copies`.
      dtype_kinds: `b` for 8 bits, `i` for wider integers and `f` for floats.
    """

    pixels: np.ndarray
    moments: np.ndarray
    digests: np.ndarray
    original_shapes: np.ndarray
    ranges: np.ndarray
    thumbnails: np.ndarray
    dtype_kinds: np.ndarray

    @property
    def white_level(self) -> int:
        """That of the deeper images if 8-bit ones are among them, and otherwise 0."""
        is_deep = self.dtype_kinds != "b"
        is_mixed = is_deep.any() and not is_deep.all()
        return image_decoding.infer_white_level(self.ranges[is_deep].max()) if is_mixed else 0


@dataclasses.dataclass(frozen=True)
class ImageSpec:
    """The output size, channel count and value range. `None` keeps those of the input.

    `Preprocessing` describes the attributes that are not listed.

    Attributes:
      channels: With `None`, gray files are read as RGB.
      value_range: The black and white levels of a trained run.
      side_bounds: If set, `resolve_size` chooses a size from the data, with sides in this range.
    """

    size: tuple[int, int] | None
    channels: int | None
    resize: str = "stretch"
    value_range: tuple[float, float] | None = None
    side_bounds: tuple[int, int] | None = None
    max_crop_fraction: float = 1.0
    decoder: Callable[[Path], DecodedImage] = dataclasses.field(default=decode_image, repr=False)

    @classmethod
    def from_settings(cls, settings: ConfigDict) -> ImageSpec:
        """Creates the spec that `config.data` describes."""
        if settings.size != "auto":
            return cls(parse_image_size(settings.size), settings.channels, settings.resize)
        bounds = settings.min_size, settings.max_size
        return cls(None, settings.channels, settings.resize, None, bounds, _AUTO_MAX_CROP_FRACTION)

    @property
    def batch_size(self) -> int:
        """The number of images to hold in memory at a time."""
        return max(1, min(MAX_BATCH_SIZE, _MAX_BATCH_PIXELS // math.prod(self.size or (512, 512))))

    def resolve_size(self, shapes: Sequence[Sequence[int]], image_count: int) -> ImageSpec:
        """Returns the spec for `image_count` images, given a sample of their `(H, W, C)` shapes."""
        if not len(shapes):
            return self
        sides = np.array([shape[:2] for shape in shapes])
        size = _choose_size(sides, *self.side_bounds) if self.side_bounds else self.size
        if size:
            gigabytes = image_count * math.prod(size) * (self.channels or shapes[0][2]) / 1e9
            if gigabytes > 1 and math.prod(size) > 16**2 * sides.prod(1).max():
                raise InputError(
                    f"data.size would enlarge {image_count:,} images of {sides[0, 0]}x"
                    f"{sides[0, 1]} pixels to {size[0]}x{size[1]}, which takes "
                    f"{gigabytes:,.0f} GB. Choose a smaller size."
                )
        return dataclasses.replace(self, size=size, side_bounds=None)

    def convert_image(self, pixels: np.ndarray) -> np.ndarray:
        """Converts the channels and size of one uint8 or float32 `(H, W, C)` image."""
        actual, expected = pixels.shape[-1], self.channels or pixels.shape[-1]
        if (actual, expected) == (3, 1) and pixels.dtype == np.uint8:
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        elif (actual, expected) == (3, 1):
            pixels = pixels @ LUMA_WEIGHTS[:, None]
        elif actual != expected and (actual, expected) != (1, 3):
            raise InputError(f"Cannot convert an image from {actual} channels to {expected}.")
        if self.size and pixels.shape[:2] != self.size:
            pixels = self._resize_image(pixels, self.size)
        return np.broadcast_to(pixels, (*pixels.shape[:2], expected))

    def convert_batch(self, images: np.ndarray, white_level: int | None = None) -> DecodedImages:
        """Converts `(N, H, W, C)` images of any real dtype, whose `white_level` may be known."""
        kind = "b" if images.dtype == np.uint8 else "f" if images.dtype.kind == "f" else "i"
        images = images if kind == "b" else images.astype(np.float32)
        originals = list(map(_merge_equal_channels, images))
        digests = np.frombuffer(b"".join(map(_compute_digest, originals)), "<u8")
        shapes = np.array([image.shape for image in originals])
        if self.value_range:
            images = _rescale_images(images, kind, white_level, self.value_range)
            kind = "b" if images.dtype == np.uint8 else "f"
        ranges = np.stack([images.min((1, 2, 3)), images.max((1, 2, 3))], 1).astype(np.float32)
        if not np.isfinite(ranges).all():
            raise InputError("Some pixels are NaN or infinite. Replace them with finite values.")
        thumbnails = compute_thumbnails(images)
        has_size = self.size in (None, images.shape[1:3])
        if not has_size or self.channels not in (None, images.shape[3]):
            images = np.stack([self.convert_image(image) for image in images])
        moments, kinds = _compute_moments(images), np.full(len(images), kind)
        return DecodedImages(images, moments, digests, shapes, ranges, thumbnails, kinds)

    def _resize_image(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Resizes bilinearly, with anti-aliasing. `crop` and `pad` keep the center."""
        height, width = pixels.shape[:2]
        min_scale, max_scale = sorted([size[0] / height, size[1] / width])
        inner_size, box = size, None
        if self.resize == "crop" and 1 - min_scale / max_scale <= self.max_crop_fraction + 1e-9:
            top = max(0, (height - size[0] / max_scale) / 2)
            left = max(0, (width - size[1] / max_scale) / 2)
            box = (left, top, width - left, height - top)
        elif self.resize == "pad":
            inner_size = max(1, round(height * min_scale)), max(1, round(width * min_scale))
        is_rgb = pixels.shape[-1] == 3 and pixels.dtype == np.uint8
        planes = map(Image.fromarray, [pixels] if is_rgb else list(np.moveaxis(pixels, -1, 0)))
        resized = (p.resize(inner_size[::-1], Image.Resampling.BILINEAR, box) for p in planes)
        result = np.dstack([np.asarray(plane) for plane in resized])
        if inner_size == size:
            return result
        padding = [(extra // 2, (extra + 1) // 2) for extra in np.subtract(size, inner_size)]
        black = 0 if pixels.dtype == np.uint8 else pixels.min()
        return np.pad(result, [*padding, (0, 0)], constant_values=black)


def _choose_size(sides: np.ndarray, min_side: int, max_side: int) -> tuple[int, int]:
    """Returns the median size and aspect ratio of `(N, 2)` sides, scaled into the bounds."""
    if (sides == sides[0]).all() and min_side <= sides.min() and sides.max() <= max_side:
        return int(sides[0, 0]), int(sides[0, 1])
    aspect = np.median(sides[:, 0] / sides[:, 1]) ** 0.5
    size = np.median(sides.prod(1)) ** 0.5 * np.array([aspect, 1 / aspect])
    size *= min(max_side / size.max(), max(1, min_side / size.min()))
    height, width = np.clip(np.round(size / _SIDE_MULTIPLE) * _SIDE_MULTIPLE, min_side, max_side)
    return int(height), int(width)


def _rescale_images(
    images: np.ndarray, dtype_kind: str, white_level: int | None, value_range: tuple[float, float]
) -> np.ndarray:
    """Maps new images to the `value_range` that a run was trained on."""
    if value_range != EIGHT_BIT and dtype_kind == "b":
        black, white = value_range
        return images * np.float32((white - black) / 255) + np.float32(black)
    if value_range != EIGHT_BIT or dtype_kind == "b":
        return images
    if not white_level:
        low, high = float(images.min()), float(images.max())
        if not low >= -1e-3 or not (high <= 255 or 2**14 <= high < 2**16):
            raise InputError(
                f"Cannot infer the white level from min={low:g} and max={high:g}, and the run was "
                "trained on 8-bit images. Save them with 8 bits."
            )
        white_level = 65535 if high > 255 else 1 if dtype_kind == "f" and high <= 1.001 else 255
    return images * np.float32(255 / white_level)


def _merge_equal_channels(image: np.ndarray) -> np.ndarray:
    """Returns one channel of a gray image that is stored as RGB, and any other image unchanged."""
    if image.shape[-1] == 3 and all((p == p[..., :1]).all() for p in (image[::16, ::16], image)):
        return image[..., :1]
    return image


def _compute_digest(image: np.ndarray) -> bytes:
    digest = hashlib.sha256(b"%d %d %d" % image.shape)
    digest.update(np.ascontiguousarray(image).data)
    return digest.digest()[:8]


def _compute_moments(images: np.ndarray) -> np.ndarray:
    sums = []
    for batch in np.array_split(images, min(len(images), 1 + images.size // 2**20)):
        planes = batch.reshape(len(batch), -1, batch.shape[-1]).mT.astype(float, order="C")
        sums.append(np.stack([planes.sum(2), np.einsum("ncp,ncp->nc", planes, planes)], 1))
    return np.concatenate(sums) / (images.shape[1] * images.shape[2])


def validate_same_shape(shapes: set[tuple[int, ...]]) -> None:
    """Raises `InputError` if there are several image shapes."""
    if len(shapes) > 1:
        raise InputError(
            "The images differ in shape. Set data.size and data.channels to convert them to one:"
            + format_item_list(sorted(shapes), 3)
        )


def find_image_files(locations: Sequence[Path]) -> list[Path]:
    """Returns the files among `locations`, and the images at any depth in its directories."""
    files: list[Path] = []
    for path in locations:
        if not path.exists():
            raise InputError(f"There is no file or directory {path}.")
        if not (contents := paths.list_images(path) if path.is_dir() else [path]):
            raise InputError(f"Found no images in {path}.")
        files += contents
    return files


def _convert_file(file: Path, spec: ImageSpec) -> DecodedImages:
    try:
        pixels, white_level = spec.decoder(file)
        if pixels.shape[-1] == 1 and not spec.channels:
            spec = dataclasses.replace(spec, channels=3)
        return spec.convert_batch(pixels[None], white_level)
    except Image.DecompressionBombError:
        reason = f"more than {image_decoding.MAX_PIXELS:,} pixels"
    except Image.UnidentifiedImageError:
        reason = f"not a {', '.join(image_decoding.FORMATS)} image"
    except Exception as error:  # Decoders raise many exception types on a damaged file.
        reason = str(getattr(error, "strerror", None) or error)
    raise InputError(f"{paths.normalize_name(str(file))}: {reason}")


def convert_file(file: Path, spec: ImageSpec) -> DecodedImages:
    """Decodes one file in the calling thread. An `InputError` says why it cannot be read."""
    with image_decoding.relax_pillow_limits():
        return _convert_file(file, spec)


def convert_files(files: Sequence[Path], spec: ImageSpec) -> Iterator[DecodedImages]:
    """Decodes files in parallel, a batch at a time. One `InputError` lists all unreadable ones."""
    errors: list[BaseException] = []
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as executor:
        for batch in itertools.batched(files, spec.batch_size, strict=False):
            with image_decoding.relax_pillow_limits():
                futures = [executor.submit(_convert_file, file, spec) for file in batch]
                errors += filter(None, (future.exception() for future in futures))
            if not errors:
                results = [future.result() for future in futures]
                validate_same_shape({result.pixels.shape[1:] for result in results})
                yield DecodedImages(*map(np.concatenate, zip(*results, strict=True)))
    if errors:
        raise InputError(f"Cannot read {len(errors)} of the images:{format_item_list(errors, 50)}")


def sample_shapes(files: Sequence[Path], spec: ImageSpec) -> Iterator[tuple[int, ...]]:
    """Yields the shapes of a few evenly spaced files. It skips unreadable ones."""
    for file in files[:: math.ceil(len(files) / (64 if spec.side_bounds else 3))]:
        with contextlib.suppress(InputError):
            image = convert_file(file, ImageSpec(PREVIEW_SIZE, None, decoder=spec.decoder))
            yield *image.original_shapes[0, :2].tolist(), image.pixels.shape[-1]
