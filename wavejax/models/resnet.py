"""A small residual network (He et al. 2016) that downsamples with any pool."""

from flax import linen as nn
from jax import Array

from wavejax.models.base import HEAD, PooledNetwork, Widths, apply_batch_norm
from wavejax.nn import Conv


class ResNet(PooledNetwork):
    """One residual block for each of `widths`, with a pool wherever the width changes."""

    widths: Widths = (16, 32, 64)

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        def convolve(x: Array, channels: int, size: int, name: str) -> Array:
            init = nn.initializers.he_normal()
            conv = Conv(channels, (size, size), use_bias=False, kernel_init=init, name=name)
            return apply_batch_norm(conv(x), train, f"{name}_norm")

        x = nn.relu(convolve(x, self.scale_channels(self.widths[0]), 3, "stem"))
        for index, width in enumerate(self.widths):
            channels = self.scale_channels(width)
            shortcut = x
            if index and width != self.widths[index - 1]:
                x = self.apply_pool(x, train, f"pool{index}")
                shortcut = convolve(x, channels, 1, f"block{index}_shortcut")
            x = nn.relu(convolve(x, channels, 3, f"block{index}_a"))
            x = nn.relu(convolve(x, channels, 3, f"block{index}_b") + shortcut)
        return nn.Dense(self.classes, name=HEAD)(x.mean((1, 2)))
