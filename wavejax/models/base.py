"""The base classes and helpers of the built-in networks."""

import math
from typing import Annotated

from flax import linen as nn
from jax import Array

from wavejax.nn import Pool
from wavejax.pooling.registry import split_combination
from wavejax.ranges import Range

HEAD = "head"
"""The name of every classifier's last dense layer. Its input is the model's features."""

Widths = Annotated[tuple[int, ...], Range(1, 2**16)]
KernelSize = Annotated[int, Range(1, 63)]
DropoutRate = Annotated[float, Range(0, 0.99)]

type UnusedSettings = dict[str, tuple[str, str]]
"""For each setting that has no effect, the setting that disables it and the reason."""

_POOLS_WITHOUT_WAVELET = {"avg", "max", "mixed", "stochastic", "blur", "polyphase", "flc"}


class Network(nn.Module):
    """A network on `(N, H, W, C)` images. Its fields are set from `config.model`.

    The trainer also calls the optional methods that `docs/own_code.md` lists.
    """

    classes: int
    width: Annotated[float, Range(0, 64, excludes_minimum=True)] = 1.0

    @nn.nowrap
    def scale_channels(self, channels: int) -> int:
        """Returns a channel count times the width multiplier."""
        return max(1, round(channels * self.width))


class PooledNetwork(Network):
    """A network with pooling slots."""

    pool: str = "max"
    wavelet: str = "haar"

    @nn.nowrap
    def apply_pool(self, x: Array, train: bool, name: str) -> Array:
        """Applies the pool of one slot."""
        return Pool(self.pool, self.wavelet, name=name)(x, train)

    @nn.nowrap
    def idle_settings(self) -> UnusedSettings:
        """Returns the settings that have no effect."""
        if all(callable(p) or p in _POOLS_WITHOUT_WAVELET for p in split_combination(self.pool)):
            return {"wavelet": ("pool", "unless model.pool has a wavelet pool, such as lift")}
        return {}


def apply_batch_norm(x: Array, train: bool, name: str) -> Array:
    """Applies batch normalisation, with PyTorch's momentum."""
    return nn.BatchNorm(not train, momentum=0.9, name=name)(x)


def flatten_examples(x: Array) -> Array:
    """Returns each example as one vector."""
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))
