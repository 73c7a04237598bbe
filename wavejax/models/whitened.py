"""The network of Jordan's CIFAR-10 record (2024; github.com/KellerJordan/cifar10-airbench)."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.typing import DTypeLike

from wavejax.models.base import HEAD, PooledNetwork, Widths
from wavejax.nn import Conv

_EIGENVALUE_OFFSET = 5e-4
_BATCH_NORM_MOMENTUM = 0.6


class WhitenedCnn(PooledNetwork):
    """A frozen convolution that whitens 2x2 patches, then blocks of two convolutions and a pool.

    Attributes:
      widths: The channels of each block.
    """

    widths: Widths = (64, 256, 256)

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        def convolve(x: Array, channels: int, name: str) -> Array:
            return Conv(channels, (3, 3), use_bias=False, kernel_init=_init_identity, name=name)(x)

        def activate(x: Array, name: str) -> Array:
            norm = nn.BatchNorm(
                not train, momentum=_BATCH_NORM_MOMENTUM, use_scale=False, name=name
            )
            return nn.gelu(norm(x))

        x = nn.gelu(Conv(8 * x.shape[-1], (2, 2), padding="VALID", name="whitening")(x))
        for index, channels in enumerate(map(self.scale_channels, self.widths), 1):
            x = self.apply_pool(convolve(x, channels, f"block{index}_a"), train, f"pool{index}")
            x = activate(x, f"block{index}_a_norm")
            x = activate(convolve(x, channels, f"block{index}_b"), f"block{index}_b_norm")
        head = nn.Dense(self.classes, False, kernel_init=nn.initializers.normal(1.0), name=HEAD)
        return head(x.max((1, 2))) / x.shape[-1]

    @nn.nowrap
    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """Returns whether training leaves the parameter at `path` unchanged."""
        return path == ("whitening", "kernel")

    @nn.nowrap
    def init_from_images(self, variables: dict[str, Any], images: Array) -> dict[str, Any]:
        """Sets the first kernel to the patches' scaled eigenvectors, each with both signs."""
        sides = (slice(None, -1), slice(1, None))
        patches = jnp.concatenate([images[:, y, x] for y in sides for x in sides], -1)
        patches = patches.reshape(-1, patches.shape[-1])
        covariance = jnp.matmul(patches.T, patches, precision="highest") / len(patches)
        eigenvalues, eigenvectors = jnp.linalg.eigh(covariance)
        filters = eigenvectors / jnp.sqrt(jnp.maximum(eigenvalues, 0) + _EIGENVALUE_OFFSET)[None]
        kernel = jnp.concatenate([filters, -filters], 1).reshape(2, 2, images.shape[-1], -1)
        params = variables["params"]
        whitening = {**params["whitening"], "kernel": kernel}
        return {**variables, "params": {**params, "whitening": whitening}}


def _init_identity(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Makes the first output channels copy the input channels, and draws any others at random."""
    height, width, in_channels, out_channels = shape
    center = jnp.eye(in_channels, out_channels)
    identity = jnp.zeros(shape, dtype).at[height // 2, width // 2].set(center)
    random = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")(key, shape, dtype)
    return jnp.where(jnp.arange(out_channels).reshape(1, 1, 1, -1) < in_channels, identity, random)
