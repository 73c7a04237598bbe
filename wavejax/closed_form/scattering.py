"""Scattering features, and their control with random filters."""

import itertools
import math
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array, lax

from wavejax.closed_form.model import CrossValidated, Variables
from wavejax.ranges import Range
from wavejax.transforms.scattering import scatter
from wavejax.transforms.shapes import check_levels, get_image_size

# The columns are luminance, red against green, and yellow against blue.
_OPPONENT_COLORS = np.array([[1, 1, 1], [1, -1, 1], [1, 0, -2]]) / np.sqrt([3, 2, 6])
_ORIENTATION_COUNT = 6
_DEFAULT_MAP_SIDE = 4  # With `levels=None`, the feature maps have about this size.
_ORDER_WEIGHT = 0.4  # Each order has many more channels than the previous one, and noisier ones.
_CHROMA_WEIGHT = 0.55


class Scattering(CrossValidated):
    """Multi-scale scattering of the luminance and of two opponent colours.

    Attributes:
      levels: The number of scales. `None` selects the number that gives maps of about 4x4.
      max_order: The maximum number of magnitudes on one path.
      average: `"local"` keeps the maps, and with them the spatial layout. `"global"` takes the
        logarithm of each map's mean, which suits textures.
    """

    levels: int | None = None
    max_order: Annotated[int, Range(1, 4)] = 2
    average: Literal["local", "global"] = "local"

    def apply_cascade(self, x: Array, levels: int) -> Array:
        """Returns the feature maps, with channels in the order of `scatter`."""
        filters = {"biort": "near_sym_b", "qshift": "qshift_b"}
        return scatter(x, levels=levels, max_order=self.max_order, bias=1e-3, **filters)

    def extract_features(self, x: Array) -> Array:
        colors = self.variables["params"]["colours"]
        maps = self.apply_cascade((x[..., None] * colors).sum(-2), self._get_levels(x.shape[1:]))
        lowpass, magnitudes = jnp.split(maps, [colors.shape[1]], -1)
        magnitudes = jnp.maximum(magnitudes, 0)  # Rounding in a filter may make a zero negative.
        if self.average == "global":
            log_means = jnp.log(magnitudes.mean((1, 2)) + 1e-4)
            return jnp.concatenate([lowpass.mean((1, 2)), log_means], -1)
        # Dividing by the square root of the local contrast gives weight to faint edges.
        contrast = magnitudes.mean(-1, keepdims=True)
        contrast += 0.2 * contrast.mean((1, 2), keepdims=True) + 1e-6
        return jnp.concatenate([lowpass, jnp.sqrt(magnitudes * lax.rsqrt(contrast))], -1)

    @nn.nowrap
    def create_constants(self, seed: int, shape: tuple[int, ...], is_gray: bool) -> Variables:
        colors = _OPPONENT_COLORS[:, : 1 if is_gray else 3] if shape[2] == 3 else np.eye(shape[2])
        levels = self._get_levels(shape)
        orders = np.arange(min(levels, self.max_order) + 1)
        path_counts = [math.comb(levels, order) * _ORIENTATION_COUNT**order for order in orders]
        path_orders = np.repeat(orders, path_counts).astype(np.float32)
        return {"params": {"colours": colors.astype(np.float32), "orders": path_orders}}

    @nn.nowrap
    def compute_scales(self, deviations: np.ndarray, constants: Variables) -> np.ndarray:
        if self.average == "global":
            return 1 / deviations
        channels = constants["params"]["colours"].shape[1]
        color_weights = [1, _CHROMA_WEIGHT, _CHROMA_WEIGHT] if channels == 3 else np.ones(channels)
        path_weights = _ORDER_WEIGHT ** constants["params"]["orders"]
        return np.outer(path_weights, color_weights).ravel() / deviations

    @nn.nowrap
    def _get_levels(self, shape: tuple[int, ...]) -> int:
        height, width = shape[:2]
        if self.levels is not None:
            check_levels(self.levels, (height, width))
            return self.levels
        levels = round(math.log2(math.sqrt(height * width) / _DEFAULT_MAP_SIDE))
        return max(1, min(levels, int(math.log2(min(height, width)))))


class RandomFilters(Scattering):
    """The control for `Scattering`: the same cascade, with random filters in place of wavelets.

    Each scale has six complex 5x5 filters of zero-mean Gaussian noise, drawn from the seed.
    """

    def apply_cascade(self, x: Array, levels: int) -> Array:
        filters = self.variables["params"]["filters"]
        height, width = (-(-side // 2**levels) for side in get_image_size(x))
        maps: dict[tuple[int, ...], Array] = {(): x}
        outputs = []
        for order in range(min(levels, self.max_order) + 1):
            for path in itertools.combinations(range(1, levels + 1), order):
                if path:
                    skipped_levels = path[-1] - (0, *path)[-2] - 1
                    parent = maps[path[:-1]]
                    maps[path] = _compute_magnitudes(parent, filters[path[-1] - 1], skipped_levels)
                outputs.append(_resize_maps(maps[path], height, width))
        return jnp.concatenate(outputs, -1)

    @nn.nowrap
    def create_constants(self, seed: int, shape: tuple[int, ...], is_gray: bool) -> Variables:
        filter_shape = (self._get_levels(shape), 5, 5, 1, 2 * _ORIENTATION_COUNT)
        filters = np.random.RandomState(seed).normal(0, 1 / 5, filter_shape).astype(np.float32)
        filters -= filters.mean((1, 2), keepdims=True)
        params = super().create_constants(seed, shape, is_gray)["params"]
        return {"params": params | {"filters": filters}}


def _resize_maps(x: Array, height: int, width: int) -> Array:
    """Downsamples with a triangular window."""
    return jax.image.resize(x, (x.shape[0], height, width, x.shape[3]), "linear")


def _compute_magnitudes(x: Array, filters: Array, skipped_levels: int) -> Array:
    """Downsamples by `2**skipped_levels`, then filters each channel with a stride of 2."""
    count, channels, factor = x.shape[0], x.shape[3], 2**skipped_levels
    x = factor * _resize_maps(x, *(-(-side // factor) for side in x.shape[1:3]))
    planes = jnp.moveaxis(x, 3, 1).reshape(count * channels, *x.shape[1:3], 1)
    planes = jnp.pad(planes, [(0, 0), (2, 2), (2, 2), (0, 0)], "symmetric")
    layout = ("NHWC", "HWIO", "NHWC")
    responses = lax.conv_general_dilated(planes, filters, (2, 2), "VALID", dimension_numbers=layout)
    real, imaginary = jnp.split(responses.reshape(count, channels, *responses.shape[1:]), 2, -1)
    subbands = jnp.moveaxis(jnp.sqrt(real**2 + imaginary**2), 1, -1)
    return subbands.reshape(*subbands.shape[:3], _ORIENTATION_COUNT * channels)
