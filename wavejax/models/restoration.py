"""Image-to-image networks. Each returns an estimate of the clean image, on its input's scale."""

from typing import Annotated, ClassVar

import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from wavejax.errors import InputError, check_choice
from wavejax.models.base import HEAD, Network, Widths
from wavejax.nn import DWT, IDWT, Conv
from wavejax.ranges import Range
from wavejax.transforms import dualtree
from wavejax.transforms.denoise import denoise
from wavejax.transforms.shapes import get_image_size
from wavejax.transforms.wavelets import wavelist

_DUAL_TREE_FILTERS = {"biort": "near_sym_b", "qshift": "qshift_b"}
_DUAL_TREE_LEVELS = 3
_GAIN_CHANNELS = 32
_SHUFFLES = ("unshuffle", "conv")  # The downsamplings that pixel shuffle undoes.


class RestorationNetwork(Network):
    """Maps `(N, H, W, C)` images of any size to images of that size. `classes` is `C`."""

    task_name: ClassVar[str] = "restoration"


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut. It starts as the identity."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = nn.relu(Conv(x.shape[-1], (3, 3), name="conv1")(x))
        return x + _create_zero_conv(x.shape[-1], "conv2")(hidden)


class DualTreeGains(RestorationNetwork):
    """Learned shrinkage: a gain from 0 to 1 for each dual-tree detail coefficient.

    From coarse to fine, each level's gains are predicted from the log energies of its six subbands
    and from the features of the coarser level. The approximation is left unchanged.
    """

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        lowpass, levels = dualtree.analyze_real(x, _DUAL_TREE_LEVELS, **_DUAL_TREE_FILTERS)
        features = None
        for level, subbands in reversed(list(enumerate(levels))):
            energies = jnp.concatenate([real**2 + imag**2 for real, imag in subbands], -1)
            embed = Conv(self.scale_channels(_GAIN_CHANNELS), (3, 3), name=f"embed{level}")
            hidden = embed(jnp.log1p(energies))
            if features is not None:
                height, width = hidden.shape[1:3]
                hidden += features.repeat(2, 1).repeat(2, 2)[:, :height, :width]
            features = ResidualBlock(name=f"block{level}")(hidden)
            logits = Conv(energies.shape[-1], (1, 1), name=f"gains{level}")(nn.relu(features))
            gains = jnp.split(nn.sigmoid(logits), len(subbands), -1)
            pairs = zip(gains, subbands, strict=True)
            levels[level] = [(gain * real, gain * imag) for gain, (real, imag) in pairs]
        return dualtree.synthesize_real(lowpass, levels, get_image_size(x), **_DUAL_TREE_FILTERS)


class WaveletUNet(RestorationNetwork):
    """A residual U-Net whose downsampling is a wavelet transform, after MWCNN (Liu et al. 2018).

    Attributes:
      downsampling: A wavelet's name, `unshuffle` for pixel unshuffle, or `conv` for a strided 3x3
        convolution. The last two upsample by pixel shuffle.
      channels: The channel count at each level, the first of which has half the resolution.
      blocks: The residual blocks at each level, in the encoder and again in the decoder.
    """

    downsampling: str = "haar"
    channels: Widths = (32, 48)
    blocks: Annotated[int, Range(0, 64)] = 1

    def __post_init__(self) -> None:
        check_choice("model.downsampling", self.downsampling, [*_SHUFFLES, *wavelist()])
        if not self.channels:
            raise InputError("model.channels needs a channel count for at least one level.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        return x + self.compute_correction(x)

    @nn.nowrap
    def compute_correction(self, x: Array) -> Array:
        """Applies the U-Net, whose output starts at zero."""
        skips = []
        for level, channel_count in enumerate(self.channels):
            skips.append(x)
            x = self._downsample(x, self.scale_channels(channel_count), level)
            for index in range(self.blocks):
                x = ResidualBlock(name=f"encoder{level}_{index}")(x)
        for level, skip in reversed(list(enumerate(skips))):
            for index in range(self.blocks):
                x = ResidualBlock(name=f"decoder{level}_{index}")(x)
            if level:
                x = Conv(4 * skip.shape[-1], (1, 1), name=f"up{level}")(x)
                x = skip + self._upsample(x, *skip.shape[1:3])
        return self._upsample(_create_zero_conv(4 * self.classes, HEAD)(x), *skips[0].shape[1:3])

    @nn.nowrap
    def _downsample(self, x: Array, channel_count: int, level: int) -> Array:
        if self.downsampling == "conv":
            return Conv(channel_count, (3, 3), strides=2, name=f"down{level}")(x)
        if self.downsampling == "unshuffle":
            x = jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)], "edge")
            batch_size, height, width, _ = x.shape
            x = x.reshape(batch_size, height // 2, 2, width // 2, 2, x.shape[-1])
            x = lax.collapse(x.swapaxes(2, 3), 3)
        else:
            x = DWT(self.downsampling)(x)
        return Conv(channel_count, (1, 1) if level else (3, 3), name=f"down{level}")(x)

    @nn.nowrap
    def _upsample(self, x: Array, height: int, width: int) -> Array:
        if self.downsampling not in _SHUFFLES:
            return IDWT(self.downsampling)(x, output_size=(height, width))
        batch_size, rows, columns, channel_count = x.shape
        x = x.reshape(batch_size, rows, columns, 2, 2, channel_count // 4).swapaxes(2, 3)
        return x.reshape(batch_size, 2 * rows, 2 * columns, channel_count // 4)[:, :height, :width]


class GainUNet(WaveletUNet):
    """`DualTreeGains`, then a `WaveletUNet` that sees their estimate and its residual."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        estimate = DualTreeGains(self.classes, self.width, name="gains")(x)
        return estimate + self.compute_correction(jnp.concatenate([estimate, x - estimate], -1))


class DnCNN(RestorationNetwork):
    """A plain CNN with batch normalisation that predicts the noise (Zhang et al. 2017).

    Attributes:
      depth: The number of 3x3 convolutions.
    """

    depth: Annotated[int, Range(2, 256)] = 17

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        channel_count = self.scale_channels(64)
        hidden = nn.relu(Conv(channel_count, (3, 3), name="conv0")(x))
        for index in range(1, self.depth - 1):
            hidden = Conv(channel_count, (3, 3), use_bias=False, name=f"conv{index}")(hidden)
            hidden = nn.relu(nn.BatchNorm(not train, momentum=0.9, name=f"norm{index}")(hidden))
        return x - _create_zero_conv(self.classes, HEAD)(hidden)


class Shrinkage(nn.Module):
    """`wavejax.denoise`, which estimates the noise level itself and has no parameters."""

    task_name: ClassVar[str] = "restoration"
    is_trainable: ClassVar[bool] = False

    classes: int

    def __call__(self, x: Array, train: bool = False) -> Array:
        return denoise(x)


def _create_zero_conv(channel_count: int, name: str) -> Conv:
    return Conv(channel_count, (3, 3), kernel_init=nn.initializers.zeros, name=name)


MODELS: dict[str, type[nn.Module]] = {
    "dualtree_gains": DualTreeGains,
    "wavelet_unet": WaveletUNet,
    "gain_unet": GainUNet,
    "dncnn": DnCNN,
    "shrinkage": Shrinkage,
}
