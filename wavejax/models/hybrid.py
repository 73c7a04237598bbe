"""The networks of "Hybrid pooling with wavelets for convolutional neural networks".

The paper ends each with convolutions that cover the whole map. They are dense layers here, which
have the same weights and also take other image sizes.
"""

from typing import ClassVar, Literal

from flax import linen as nn
from jax import Array

from wavejax.models.base import HEAD, DropoutRate, PooledNetwork, apply_batch_norm, flatten_examples
from wavejax.nn import Conv, LocalResponseNorm
from wavejax.transforms.shapes import get_image_size

_KERNEL_INIT = nn.initializers.glorot_uniform()


class HybridNetwork(PooledNetwork):
    """The layers that the four networks share."""

    pool: str = "lift+max"
    norm: Literal["lrn", "batch", "none"] = "lrn"
    dropout: DropoutRate = 0.0

    @nn.nowrap
    def convolve(self, x: Array, channels: int, padding: str, train: bool, index: int) -> Array:
        """Applies a 5x5 convolution and its normalisation."""
        if padding == "VALID":
            get_image_size(x, min_size=6)  # The output must still fill a pooling window.
        conv = Conv(
            self.scale_channels(channels),
            (5, 5),
            padding=padding,
            use_bias=self.norm != "batch",
            kernel_init=_KERNEL_INIT,
            name=f"conv{index}",
        )
        return self.normalize(conv(x), train, f"norm{index}")

    @nn.nowrap
    def normalize(self, x: Array, train: bool, name: str) -> Array:
        """Applies the normalisation that `norm` selects."""
        if self.norm == "batch":
            return apply_batch_norm(x, train, name)
        return LocalResponseNorm(name=name)(x) if self.norm == "lrn" else x

    @nn.nowrap
    def apply_dense(self, x: Array, features: int, name: str) -> Array:
        """Applies the equivalent of a convolution that covers the whole feature map."""
        return nn.Dense(features, kernel_init=_KERNEL_INIT, name=name)(flatten_examples(x))

    @nn.nowrap
    def apply_dropout(self, x: Array, train: bool) -> Array:
        """Applies dropout at the network's rate."""
        return nn.Dropout(self.dropout, deterministic=not train)(x)


class HybridMnist(HybridNetwork):
    """Two unpadded convolutions with no ReLU, then 500 hidden units. For 28 px."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for index, channels in enumerate((20, 50), 1):
            x = self.convolve(x, channels, "VALID", train, index)
            x = self.apply_pool(x, train, f"pool{index}")
        x = self.apply_dense(x, self.scale_channels(500), "hidden")
        x = nn.relu(self.normalize(x, train, "norm3"))
        return self.apply_dense(self.apply_dropout(x, train), self.classes, HEAD)


class HybridCifar(HybridNetwork):
    """Three convolutions of 32 channels, then 64 hidden units. For 32 px."""

    channels: ClassVar[int] = 32

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for index in (1, 2, 3):
            x = nn.relu(self.convolve(x, self.channels, "SAME", train, index))
            x = self.apply_pool(x, train, f"pool{index}")
        x = self.apply_dropout(x, train)
        x = nn.relu(self.apply_dense(x, self.scale_channels(2 * self.channels), "hidden"))
        return self.apply_dense(self.apply_dropout(x, train), self.classes, HEAD)


class HybridSvhn(HybridCifar):
    """The CIFAR-10 network at twice the width."""

    channels: ClassVar[int] = 64


class HybridKdef(HybridNetwork):
    """Four convolutions, with dropout after the last two pools. For 128 px."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for index, channels in enumerate((32, 32, 64, 64), 1):
            x = nn.relu(self.convolve(x, channels, "SAME", train, index))
            x = self.apply_pool(x, train, f"pool{index}")
            x = self.apply_dropout(x, train) if index > 2 else x
        return self.apply_dense(x, self.classes, HEAD)
