"""How a run maps images to its model's input: their size, their value range, then normalization."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.data.image_decoding import DecodedImage, decode_image
from wavejax.data.images import EIGHT_BIT, ImageSpec, convert_files
from wavejax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a run maps pixels to its model's input. It is a pytree of its statistics.

    Pixels are in the units of the training images: 0 to 255, unless those had more than 8 bits.
    uint8 pixels always run from black to white.

    Attributes:
      shape: The height, width and channel count that images are converted to.
      mean: Subtracted from each channel.
      divisor: What each channel is then divided by.
      value_range: The black and white levels of the training images.
      resize: How files are converted to `shape`: `stretch`, `crop` or `pad`.
      max_crop_fraction: An image is stretched instead if `crop` would remove more of it than this.
      decoder: Reads one file. It is not stored.
    """

    shape: tuple[int, int, int]
    mean: tuple[float, ...]
    divisor: tuple[float, ...]
    value_range: tuple[float, float] = EIGHT_BIT
    resize: str = "stretch"
    max_crop_fraction: float = 1.0
    decoder: Callable[[Path], DecodedImage] = dataclasses.field(default=decode_image, repr=False)

    def __call__(self, pixels: ArrayLike) -> Array:
        """Normalizes `(..., H, W, C)` images that already have the run's shape."""
        x = jnp.asarray(pixels, jnp.float32)
        if getattr(pixels, "dtype", None) == np.uint8:
            black, white = self.value_range
            x = black + x * ((white - black) / 255)
        mean, divisor = (jnp.array(v, jnp.float32, ndmin=x.ndim) for v in (self.mean, self.divisor))
        return (x - mean) / divisor

    def to_json(self) -> dict[str, Any]:
        """Returns the fields that a run stores."""
        return {name: value for name, value in vars(self).items() if name != "decoder"}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Preprocessing:
        """The inverse of `to_json`."""
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()})  # type: ignore[arg-type]

    def check(self, pixels: np.ndarray) -> None:
        """Raises `InputError` unless `pixels` are `(N, H, W, C)` images in the training range."""
        if pixels.shape[1:] != self.shape or not len(pixels):
            expected = ", ".join(map(str, self.shape))
            raise InputError(f"pixels must have shape (N, {expected}), got {pixels.shape}.")
        if pixels.dtype == np.uint8:
            return
        black, white = self.value_range
        low, high = float(pixels.min()), float(pixels.max())
        # Scaled or normalized pixels span a small part of the range, far below the training mean.
        span, mean_level = white - black, float(np.mean(self.mean)) - black
        is_too_low = 0 < high - low < span / 20 and high - black < mean_level / 5
        is_too_high = float(pixels.mean()) > white + span
        if self.value_range == EIGHT_BIT:
            is_too_low = is_too_low and (high <= 1 or bool((pixels % 1).any()))  # Not just dark.
            is_too_high = high > white + span
        if is_too_low or is_too_high or not np.isfinite([low, high]).all():
            raise InputError(
                f"pixels must run from about {black:g} to {white:g}, as the training images did, "
                f"but these run from {low:g} to {high:g}. Do not scale or normalise them."
            )

    @property
    def image_spec(self) -> ImageSpec:
        """The spec that converts new images as the training images were converted."""
        return ImageSpec(
            self.shape[:2],
            self.shape[2],
            self.resize,
            self.value_range,
            max_crop_fraction=self.max_crop_fraction,
            decoder=self.decoder,
        )

    def read(self, files: Sequence[str | Path]) -> Iterator[np.ndarray]:
        """Yields batches of images, decoded, resized and scaled as the training images were."""
        return (batch.pixels for batch in convert_files(list(map(Path, files)), self.image_spec))


jax.tree_util.register_dataclass(
    Preprocessing,
    data_fields=["mean", "divisor", "value_range"],
    meta_fields=["shape", "resize", "max_crop_fraction", "decoder"],
)
