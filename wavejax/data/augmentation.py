"""Augmentation of a batch of images, on the device.

Each image has its own PRNG key, so the result does not depend on how the batch is sharded.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from ml_collections import ConfigDict

from wavejax.data.preprocessing import Preprocessing


class TestView(NamedTuple):
    """One test-time augmentation: a diagonal shift in pixels, a flip, and its averaging weight."""

    offset: int
    is_flipped: bool
    weight: float


class AugmentSettings(NamedTuple):
    """The fields of `config.augment` that training uses, in a hashable form."""

    shift: int
    border: str
    flip: bool
    alternate_flips: bool
    scale: float
    rotation: float
    color: float
    erase: float

    @classmethod
    def from_config(cls, settings: ConfigDict) -> AugmentSettings:
        """Reads `config.augment`."""
        return cls._make(settings[name] for name in cls._fields)

    def remove_distortions(self) -> AugmentSettings:
        """Returns the settings with only their shifts and flips."""
        return self._replace(scale=0.0, rotation=0.0, color=0.0, erase=0.0)

    def get_test_views(self) -> tuple[TestView, ...]:
        """Returns Jordan's (2024) six views, less the shifts or flips that training did not use."""
        offsets = {0: 0.5, -1: 0.25, 1: 0.25} if self.shift else {0: 1.0}
        flips = (False, True) if self.flip else (False,)
        return tuple(
            TestView(offset, is_flipped, weight / len(flips))
            for offset, weight in offsets.items()
            for is_flipped in flips
        )


def augment(
    key: Array,
    pixels: Array,
    settings: AugmentSettings | ConfigDict,
    preprocessing: Preprocessing,
    flips: Array | None = None,
) -> Array:
    """Applies independent random changes to each image.

    Args:
      key: A PRNG key for each image, or one key to split among them.
      pixels: `(N, H, W, C)`, as in `Dataset.images`.
      settings: `config.augment`.
      preprocessing: Gives the value range and the mean colour.
      flips: Whether to mirror each image, in place of random flips.

    Returns:
      Images of the same shape and scale, not yet normalised. Shifts and flips keep the dtype, and
      the other changes give float32.
    """
    keys = key if key.ndim else jax.random.split(key, len(pixels))
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (13,), jnp.float32))(keys)
    warp, color, shift, flip, erase = jnp.split(uniform.T[..., None, None, None], [2, 5, 7, 8])
    black, white = preprocessing.value_range
    if settings.scale or settings.rotation:
        pixels = _warp_images(2 * warp - 1, pixels, settings.scale, settings.rotation)
    if settings.color:
        pixels = _jitter_colors(1 + settings.color * (2 * color - 1), pixels, black, white)
    if settings.shift:
        fill = black if settings.border == "black" else None
        pixels = _shift_images(shift.reshape(2, -1).T, pixels, settings.shift, fill)
    if settings.flip:
        is_flipped = flip[0] < 0.5 if flips is None else flips.reshape(-1, 1, 1, 1)
        pixels = jnp.where(is_flipped, pixels[:, :, ::-1], pixels)
    if settings.erase:
        pixels = _erase_rectangles(erase, pixels, settings.erase, preprocessing.mean)
    return pixels


def compute_alternating_flips(key: Array, indices: Array, epoch: Array) -> Array:
    """Returns whether to mirror each example: at random in epoch 0, then alternately."""
    initial = jax.vmap(lambda n: jax.random.bernoulli(jax.random.fold_in(key, n), np.float32(0.5)))
    return initial(indices) ^ (epoch % 2 == 1)


def apply_test_view(images: Array, view: TestView) -> Array:
    """Shifts `(N, H, W, C)` images out of a mirrored border, and flips them, as `view` says."""
    if view.offset:
        (height, width), start = images.shape[1:3], 1 + view.offset
        padded = jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
        images = padded[:, start : start + height, start : start + width]
    return images[:, :, ::-1] if view.is_flipped else images


def _get_pixel_coordinates(pixels: Array) -> tuple[Array, Array]:
    """Returns each pixel's row and column, of shapes `(1, H, 1, 1)` and `(1, 1, W, 1)`."""
    rows, columns = (jnp.arange(size, dtype=jnp.float32) for size in pixels.shape[1:3])
    return rows.reshape(1, -1, 1, 1), columns.reshape(1, 1, -1, 1)


def _shift_images(uniform: Array, pixels: Array, max_shift: int, fill: float | None) -> Array:
    """Crops out of a border of the value `fill`, or out of a mirrored one if that is `None`."""
    widths = [(0, 0), (max_shift, max_shift), (max_shift, max_shift), (0, 0)]
    if fill is None:
        padded = jnp.pad(pixels, widths, "reflect")
    else:
        padded = jnp.pad(pixels, widths, constant_values=jnp.asarray(fill).astype(pixels.dtype))

    def crop_image(image: Array, corner: Array) -> Array:
        return lax.dynamic_slice(image, (*corner, jnp.int32(0)), pixels.shape[1:])

    return jax.vmap(crop_image)(padded, (uniform * (2 * max_shift + 1)).astype(jnp.int32))


def _warp_images(amounts: Array, pixels: Array, max_scale: float, max_degrees: float) -> Array:
    """Zooms and rotates about the centre, bilinearly. The image is mirrored past its borders."""
    height, width = pixels.shape[1:3]
    zoom, angle = (1 + max_scale) ** amounts[0], amounts[1] * math.radians(max_degrees)
    cosine, sine = zoom * jnp.cos(angle), zoom * jnp.sin(angle)
    rows, columns = _get_pixel_coordinates(pixels)
    y, x = rows - (height - 1) / 2, columns - (width - 1) / 2
    source = [cosine * y - sine * x + (height - 1) / 2, sine * y + cosine * x + (width - 1) / 2]

    def sample_channel(channel: Array, coordinates: list[Array]) -> Array:
        return jax.scipy.ndimage.map_coordinates(channel, coordinates, order=1, mode="mirror")

    sample_images = jax.vmap(jax.vmap(sample_channel, (-1, None), -1))
    return sample_images(pixels.astype(jnp.float32), [axis[..., 0] for axis in source])


def _jitter_colors(factors: Array, pixels: Array, black: float, white: float) -> Array:
    """Scales the saturation, contrast and brightness. Only 8-bit images are clipped."""
    saturation, contrast, brightness = factors
    grey = x = pixels.astype(jnp.float32) - black
    if x.shape[-1] == 3:
        grey = 0.299 * x[..., :1] + 0.587 * x[..., 1:2] + 0.114 * x[..., 2:]
        x = grey + saturation * (x - grey)
    mean = grey.mean((1, 2), keepdims=True)
    x = black + brightness * (mean + contrast * (x - mean))
    return jnp.where((black == 0) & (white == 255), jnp.clip(x, 0, 255), x)


def _erase_rectangles(
    uniform: Array, pixels: Array, probability: float, fill: tuple[float, ...]
) -> Array:
    """Random erasing (Zhong et al. 2020): fills a rectangle of 2% to a third of the area."""
    selector, area, aspect, *corner = uniform
    side, stretch = jnp.sqrt(0.02 + area * (1 / 3 - 0.02)), 3 ** (aspect - 0.5)
    is_erased, extents = selector < probability, (side * stretch, side / stretch)
    for coordinates, size, extent, start in zip(
        _get_pixel_coordinates(pixels), pixels.shape[1:3], extents, corner, strict=True
    ):
        distance = (coordinates + 0.5) / size - start * (1 - extent)
        is_erased = is_erased & (distance >= 0) & (distance < extent)
    return jnp.where(is_erased, jnp.array(fill, jnp.float32, ndmin=4), pixels.astype(jnp.float32))
