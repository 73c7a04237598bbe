"""The networks of chapter 5 of Cotter's thesis: ScatNets, the VGG-like reference and MNIST's."""

import math
from typing import ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.models.base import (
    HEAD,
    DropoutRate,
    KernelSize,
    Network,
    PooledNetwork,
    Widths,
    apply_batch_norm,
    flatten_examples,
)
from wavejax.nn import Conv, Invariant, Scatter
from wavejax.nn.invariant import Mixing
from wavejax.nn.parameters import make_glorot_initializer

LARGE_IMAGE_SIZE = 64
"""From this size on, a network has the extra stage that the thesis adds for Tiny ImageNet."""

_KERNEL_INIT = make_glorot_initializer(math.sqrt(2))


def create_conv(channels: int, name: str, size: int = 3, stride: int = 1) -> Conv:
    """Creates the thesis's convolution. Batch normalisation follows it, so it has no bias."""
    padding = "SAME" if stride == 1 else size // 2
    return Conv(
        channels, (size, size), stride, padding, use_bias=False, kernel_init=_KERNEL_INIT, name=name
    )


def apply_head(x: Array, classes: int) -> Array:
    """Applies a global average pool, then the head."""
    return nn.Dense(classes, kernel_init=_KERNEL_INIT, name=HEAD)(x.mean((1, 2)))


def check_swap(swap: str, names: str) -> None:
    """Raises `InputError` if `model.swap` names a layer that is not in `names`."""
    for name in swap:
        check_choice("layer in model.swap", name, list(names))


class ScatNet(Network):
    """Two orders of scattering, then four convolutions. `width` scales those four.

    The front end is a convolution of `stem` channels, if any, then two scattering layers. They are
    fixed if `mixing_widths` is `None`. Otherwise it gives their widths, where `None` keeps `7 C`.
    """

    dropout: DropoutRate = 0.3
    stem: ClassVar[int] = 0
    mixing_widths: ClassVar[tuple[int | None, int | None] | None] = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        conv_widths = [192, 192, 384, 384] + [768, 768] * (x.shape[1] >= LARGE_IMAGE_SIZE)
        if self.stem:
            x = nn.relu(apply_batch_norm(create_conv(self.stem, "conv0")(x), train, "norm0"))
        for order, letter in enumerate("AB"):
            if self.mixing_widths is None:
                x = Scatter(name=f"scat{letter}")(x)
            else:
                x = Invariant(self.mixing_widths[order], name=f"inv{letter}")(x)
            x = nn.relu(apply_batch_norm(x, train, f"norm{letter}"))
        for letter, channels in zip("CDEFGH", conv_widths, strict=False):
            stride = 2 if letter == "G" else 1
            x = create_conv(self.scale_channels(channels), f"conv{letter}", stride=stride)(x)
            x = apply_batch_norm(x, train, f"norm{letter}")
            x = nn.relu(nn.Dropout(self.dropout, deterministic=not train)(x))
        return apply_head(x, self.classes)


class ScatNetA(ScatNet):
    """Fixed scattering."""


class ScatNetB(ScatNet):
    """Invariant layers with square mixing matrices."""

    mixing_widths = (None, None)


class ScatNetC(ScatNet):
    """A convolution, then invariant layers that narrow to ScatNet A's width."""

    stem, mixing_widths = 16, (50, 147)


class ScatNetD(ScatNet):
    """A convolution, then invariant layers with square mixing matrices."""

    stem, mixing_widths = 16, (None, None)


class Vgg(PooledNetwork):
    """The VGG-like network of Table 5.5. The layers whose letters are in `swap` are invariant.

    An invariant layer next to one of the first two pools replaces that pool.
    """

    swap: str = ""
    mixing: Mixing = "1x1"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        letters = "ABCDEFGH" if x.shape[1] >= LARGE_IMAGE_SIZE else "ABCDEF"
        check_swap(self.swap, letters)
        strided = {next((n for n in pair if n in self.swap), "") for pair in ("BC", "DE")}
        for index, letter in enumerate(letters):
            if letter in "CEG" and not strided & {letters[index - 1], letter}:
                x = self.apply_pool(x, train, f"pool{index // 2}")
            channels = self.scale_channels(64 * 2 ** (index // 2))
            if letter in self.swap:
                stride: Literal[1, 2] = 2 if letter in strided else 1
                x = Invariant(channels, stride, self.mixing, name=f"inv{letter}")(x)
            else:
                x = create_conv(channels, f"conv{letter}")(x)
            x = nn.relu(apply_batch_norm(x, train, f"norm{letter}"))
        return apply_head(x, self.classes)


class SmallNetwork(Network):
    """The base of the thesis's MNIST networks, which end in a frozen random projection."""

    widths: Widths = (7, 49)

    @nn.nowrap
    def apply_projection_head(self, x: Array, gain: float) -> Array:
        """Applies the fixed projection and the head, which has few parameters to learn."""
        x = flatten_examples(x)
        if x.shape[1] * self.classes > 2**26:
            raise InputError("This network is for small images and few classes, such as MNIST's.")
        limit = gain * math.sqrt(6 / (x.shape[1] + self.classes))
        projection = np.random.RandomState(0).uniform(-limit, limit, (x.shape[1], self.classes))
        x = nn.relu(x @ jnp.asarray(projection, x.dtype))
        return nn.Dense(self.classes, kernel_init=make_glorot_initializer(gain), name=HEAD)(x)


class SmallConv(SmallNetwork, PooledNetwork):
    """Two convolutions, each with a ReLU and a pool."""

    kernel_size: KernelSize = 3

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for index, channels in enumerate(map(self.scale_channels, self.widths), 1):
            size = (self.kernel_size,) * 2
            init = make_glorot_initializer(1.5)
            x = Conv(channels, size, kernel_init=init, name=f"conv{index}")(x)
            x = self.apply_pool(nn.relu(x), train, f"pool{index}")
        return self.apply_projection_head(x, 1.5)


class SmallInvariant(SmallNetwork):
    """Two invariant layers. Only those with DCT mixing are followed by a ReLU."""

    mixing: Mixing = "1x1"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for index, channels in enumerate(map(self.scale_channels, self.widths), 1):
            x = Invariant(channels, 2, self.mixing, init_gain=1, seed=index, name=f"inv{index}")(x)
            x = nn.relu(x) if self.mixing == "dct" else x
        return self.apply_projection_head(x, 1)
