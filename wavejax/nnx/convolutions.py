"""The convolutions and local response normalization as NNX modules."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.nn.initializers import Initializer, zeros
from jax.typing import ArrayLike, DTypeLike

from wavejax import nn
from wavejax.nn import normalization, wtconv
from wavejax.nn.parameters import convert_input
from wavejax.nnx.base import ParameterizedModule
from wavejax.transforms.wavelets import WaveletLike


def _promote_dtype(arrays: Sequence[Array | None], /, *, dtype: DTypeLike | None = None) -> Any:
    return nn.Conv.promote_dtype(*arrays, dtype=dtype)


class Conv(nnx.Conv):
    """`flax.nnx.Conv`, with its arguments and parameters, and the speed of `wavejax.nn.Conv`.

    With `dtype=None` it computes in the dtype of its input.

    Example:
      >>> Conv(3, 16, (3, 3), rngs=nnx.Rngs(0))(jnp.ones((8, 32, 32, 3))).shape
      (8, 32, 32, 16)
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.setdefault("conv_general_dilated", nn.Conv.conv_general_dilated)
        options.setdefault("promote_dtype", _promote_dtype)
        super().__init__(*arguments, **options)


class WTConv(ParameterizedModule):
    """A depthwise convolution whose receptive field doubles with each wavelet level.

    It has `in_features` input and output channels. `wavejax.nn.WTConv` describes the other options.

    Example:
      >>> WTConv(8, levels=2, ndim=1, rngs=nnx.Rngs(0))(jnp.ones((4, 100, 8))).shape
      (4, 100, 8)
    """

    def __init__(
        self,
        in_features: int,
        kernel_size: int = 5,
        levels: int = 1,
        wavelet: WaveletLike = "haar",
        *,
        stride: int = 1,
        ndim: int = 2,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: Initializer = wtconv.DEFAULT_KERNEL_INIT,
        bias_init: Initializer = zeros,
        rngs: nnx.Rngs,
    ) -> None:
        parameters = wtconv.init(
            rngs.params(),
            in_features,
            kernel_size=kernel_size,
            levels=levels,
            ndim=ndim,
            use_bias=use_bias,
            param_dtype=param_dtype,
            kernel_init=kernel_init,
            bias_init=bias_init,
        )
        super().__init__(parameters, param_dtype)
        self.wavelet, self.stride, self.ndim, self.dtype = wavelet, stride, ndim, dtype

    def __call__(self, x: ArrayLike) -> Array:
        x = convert_input(x, self.dtype, self.ndim)
        return wtconv.apply(self.get_parameters(), x, wavelet=self.wavelet, stride=self.stride)


class LocalResponseNorm(nnx.Module):
    """Local response normalization, with the options of `wavejax.nn.LocalResponseNorm`.

    Example:
      >>> round(LocalResponseNorm()(jnp.ones(8))[0].item(), 2)
      0.59
    """

    def __init__(
        self,
        window: int = 5,
        k: float = 2.0,
        alpha: float = 1e-4,
        beta: float = 0.75,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.window, self.k, self.alpha, self.beta, self.dtype = window, k, alpha, beta, dtype

    def __call__(self, x: ArrayLike) -> Array:
        x = x if self.dtype is None else jnp.asarray(x, self.dtype)
        return normalization.apply(
            {}, x, window=self.window, k=self.k, alpha=self.alpha, beta=self.beta
        )
