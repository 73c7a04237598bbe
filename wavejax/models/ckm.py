"""The convolution kernel mapping of LC-CKMSVM (Wang et al. 2022), and its ConvMLP baseline.

The paper's layer tables are unavailable. These networks are reconstructions that match its sizes.
"""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from wavejax.errors import InputError
from wavejax.models.base import (
    HEAD,
    KernelSize,
    PooledNetwork,
    Widths,
    apply_batch_norm,
    flatten_examples,
)
from wavejax.nn import Conv

_KERNEL_INIT = nn.initializers.glorot_uniform()


class KernelMapping(PooledNetwork):
    """Convolution blocks, then separable blocks. A block is two layers and a pool.

    Attributes:
      widths: The channels of the convolution blocks, two for each.
      separable_widths: The same for the separable blocks.
      kernel_size: The side of every spatial kernel.
      separable: Whether the separable blocks are separable, or plain convolutions.
      cross: Whether the head also reads the last convolution block.
    """

    widths: Widths = (8, 8)
    separable_widths: Widths = (20, 48)
    kernel_size: KernelSize = 5
    separable: bool = True
    cross: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        if len(self.widths) % 2 or len(self.separable_widths) % 2:
            raise InputError(
                "model.widths and model.separable_widths need two values for each block."
            )
        features = []
        for index, width in enumerate((*self.widths, *self.separable_widths), 1):
            size = (self.kernel_size,) * 2
            if self.separable and index > len(self.widths):
                x = _apply_depthwise_conv(x, size, f"depthwise{index}")
                size = (1, 1)
            channels = self.scale_channels(width)
            x = nn.relu(Conv(channels, size, kernel_init=_KERNEL_INIT, name=f"conv{index}")(x))
            if index % 2 == 0:
                x = self.apply_pool(x, train, f"pool{index // 2}")
            if self.cross and self.separable_widths and index == len(self.widths):
                features.append(flatten_examples(x))
        head_input = jnp.concatenate([*features, flatten_examples(x)], -1)
        return nn.Dense(self.classes, kernel_init=_KERNEL_INIT, name=HEAD)(head_input)


class ConvMlp(PooledNetwork):
    """A small ConvMLP (Li et al. 2021): a tokeniser, a bottleneck, and two stages of MLP blocks."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        def convolve(x: Array, channels: int, size: int, name: str) -> Array:
            x = Conv(self.scale_channels(channels), (size, size), use_bias=False, name=name)(x)
            return nn.relu(apply_batch_norm(x, train, f"{name}_norm"))

        def apply_mlp(x: Array, name: str) -> Array:
            hidden = nn.LayerNorm(name=f"{name}_norm")(x)
            hidden = nn.Dense(2 * x.shape[-1], name=f"{name}_in")(hidden)
            return x + nn.Dense(x.shape[-1], name=f"{name}_out")(nn.gelu(hidden))

        x = self.apply_pool(convolve(convolve(x, 16, 3, "token1"), 24, 3, "token2"), train, "pool1")
        y = convolve(convolve(x, 32, 1, "bottleneck1"), 32, 3, "bottleneck2")
        y = Conv(x.shape[-1], (1, 1), name="bottleneck3")(y)
        x = x + apply_batch_norm(y, train, "bottleneck_norm")
        for stage, channels in enumerate((48, 80), 1):
            x = Conv(self.scale_channels(channels), (3, 3), 2, 1, name=f"down{stage}")(x)
            x = nn.LayerNorm(name=f"stage{stage}_norm")(apply_mlp(x, f"stage{stage}_mlp1"))
            x = _apply_depthwise_conv(x, (3, 3), f"stage{stage}_depthwise")
            x = apply_mlp(x, f"stage{stage}_mlp2")
        return nn.Dense(self.classes, name=HEAD)(nn.LayerNorm(name="norm")(x).mean((1, 2)))


def _apply_depthwise_conv(x: Array, size: tuple[int, ...], name: str) -> Array:
    """Applies one filter and one bias to each channel."""
    return Conv(x.shape[-1], size, feature_group_count=x.shape[-1], name=name)(x)
