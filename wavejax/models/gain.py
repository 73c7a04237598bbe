"""The network of chapter 6 of Cotter's thesis, in which gain layers replace convolutions."""

from flax import linen as nn
from jax import Array

from wavejax.models.base import PooledNetwork, apply_batch_norm
from wavejax.models.invariant import LARGE_IMAGE_SIZE, apply_head, check_swap, create_conv
from wavejax.nn import Gain
from wavejax.nn.gain import Activation


class GainNetwork(PooledNetwork):
    """5x5 convolutions with pools between them. Those whose numbers are in `swap` are gain layers.

    With an `activation`, a gain layer has its nonlinearity in the wavelet domain (a ReLU on the
    lowpass, that activation on the subbands) and none in the pixel domain.
    """

    swap: str = ""
    levels: int = 1
    activation: Activation = "none"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        layer_ids = "1234" if x.shape[1] >= LARGE_IMAGE_SIZE else "123"
        check_swap(self.swap, layer_ids)
        for depth, layer_id in enumerate(layer_ids):
            x = self.apply_pool(x, train, f"pool{depth}") if depth else x
            channels = self.scale_channels(64 * 2**depth)
            has_wavelet_activation = layer_id in self.swap and self.activation != "none"
            if layer_id in self.swap:
                x = Gain(
                    channels,
                    self.levels,
                    lowpass_activation="relu" if has_wavelet_activation else "none",
                    activation=self.activation,
                    name=f"gain{layer_id}",
                )(x, train)
            else:
                x = create_conv(channels, f"conv{layer_id}", size=5)(x)
            x = apply_batch_norm(x, train, f"norm{layer_id}")
            x = x if has_wavelet_activation else nn.relu(x)
        return apply_head(x, self.classes)
