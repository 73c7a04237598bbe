"""A small ConvNeXt (Liu et al. 2022), whose depthwise convolutions can be wavelet convolutions."""

from typing import Annotated

from flax import linen as nn
from jax import Array

from wavejax.models.base import HEAD, Network, UnusedSettings, Widths
from wavejax.nn import Conv, WTConv
from wavejax.ranges import Range


class ConvNeXt(Network):
    """Stages of residual blocks: a depthwise convolution, a layer norm, and an MLP on each pixel.

    It is too shallow to need the original's layer scale and stochastic depth, and has neither.

    Attributes:
      widths: The channels of each stage. A strided 2x2 convolution downsamples between stages.
      depth: The number of blocks in each stage.
      patch: The side and the stride of the first convolution.
      levels: 0 gives plain 7x7 depthwise convolutions. Otherwise they are 5x5 `WTConv` layers, with
        this many levels in the first stage, one fewer in each later one, and at least one.
      wavelet: The wavelet of those layers.
    """

    widths: Widths = (32, 64, 128)
    depth: Annotated[int, Range(1)] = 2
    patch: Annotated[int, Range(1)] = 2
    levels: Annotated[int, Range(0)] = 0
    wavelet: str = "haar"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for stage, channels in enumerate(map(self.scale_channels, self.widths)):
            if stage:
                x = nn.LayerNorm(name=f"down{stage}_norm")(x)
                x = Conv(channels, (2, 2), 2, name=f"down{stage}")(x)
            else:
                x = Conv(channels, (self.patch, self.patch), self.patch, name="stem")(x)
                x = nn.LayerNorm(name="stem_norm")(x)
            for index in range(self.depth):
                name = f"stage{stage}_block{index}"
                y = self._create_spatial_layer(channels, stage, f"{name}_conv")(x)
                y = nn.Dense(4 * channels, name=f"{name}_in")(nn.LayerNorm(name=f"{name}_norm")(y))
                x = x + nn.Dense(channels, name=f"{name}_out")(nn.gelu(y))
        return nn.Dense(self.classes, name=HEAD)(nn.LayerNorm(name="norm")(x.mean((1, 2))))

    @nn.nowrap
    def _create_spatial_layer(self, channels: int, stage: int, name: str) -> nn.Module:
        if self.levels:
            return WTConv(levels=max(1, self.levels - stage), wavelet=self.wavelet, name=name)
        return Conv(channels, (7, 7), feature_group_count=channels, name=name)

    @nn.nowrap
    def idle_settings(self) -> UnusedSettings:
        """Returns the settings that have no effect."""
        return {} if self.levels else {"wavelet": ("levels", "unless model.levels is 1 or more")}
