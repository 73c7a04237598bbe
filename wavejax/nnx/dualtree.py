"""The layers on the dual-tree complex wavelet transform as NNX modules."""

from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.nn.initializers import Initializer, zeros
from jax.typing import ArrayLike, DTypeLike

from wavejax.nn import gain, invariant
from wavejax.nn.parameters import convert_input
from wavejax.nnx.base import ParameterizedModule
from wavejax.transforms.scattering import scatter


class Scatter(nnx.Module):
    """`wavejax.scatter` as a layer, with the options of `wavejax.nn.Scatter`.

    Example:
      >>> Scatter()(jnp.ones((8, 32, 32, 3))).shape
      (8, 16, 16, 21)
    """

    def __init__(
        self,
        biort: str = "near_sym_a",
        levels: int = 1,
        max_order: int = 2,
        qshift: str = "qshift_a",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.biort, self.qshift, self.dtype = biort, qshift, dtype
        self.levels, self.max_order = levels, max_order

    def __call__(self, x: ArrayLike) -> Array:
        x = convert_input(x, self.dtype)
        return scatter(
            x, levels=self.levels, max_order=self.max_order, biort=self.biort, qshift=self.qshift
        )


class Invariant(ParameterizedModule):
    """Scattering, then a learned mixing of its `7 * in_features` channels.

    `out_features=None` keeps that count. `wavejax.nn.Invariant` describes the other options.

    Example:
      >>> Invariant(3, 32, rngs=nnx.Rngs(0))(jnp.ones((8, 32, 32, 3))).shape
      (8, 16, 16, 32)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int | None = None,
        *,
        stride: Literal[1, 2] = 2,
        mixing: invariant.Mixing = "1x1",
        biort: str = "near_sym_a",
        init_gain: float | None = None,
        seed: int = 0,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: Initializer | None = None,
        bias_init: Initializer = zeros,
        rngs: nnx.Rngs,
    ) -> None:
        parameters = invariant.init(
            rngs.params(),
            in_features,
            out_features,
            mixing=mixing,
            init_gain=init_gain,
            use_bias=use_bias,
            param_dtype=param_dtype,
            kernel_init=kernel_init,
            bias_init=bias_init,
        )
        super().__init__(parameters, param_dtype)
        self.stride, self.mixing, self.biort, self.seed = stride, mixing, biort, seed
        self.dtype = dtype

    def __call__(self, x: ArrayLike) -> Array:
        return invariant.apply(
            self.get_parameters(),
            convert_input(x, self.dtype),
            stride=self.stride,
            mixing=self.mixing,
            biort=self.biort,
            seed=self.seed,
        )


class Gain(ParameterizedModule):
    """Mixes channels per subband in the dual-tree transform, and transforms back.

    `wavejax.nn.Gain` describes the options. Add `compute_penalty(model)` to the loss for the L1
    penalty. The batch norms of `"magnitude_relu"` follow `train()`, `eval()` and `nnx.view`.

    Example:
      >>> Gain(3, 16, rngs=nnx.Rngs(0))(jnp.ones((8, 8, 3))).shape
      (8, 8, 16)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        levels: int = 1,
        *,
        lowpass_size: int = 3,
        bandpass_size: int = 1,
        lowpass_activation: Literal["none", "relu"] = "none",
        activation: gain.Activation = "none",
        l1: float = gain.DEFAULT_L1,
        biort: str = "near_sym_a",
        qshift: str = "qshift_a",
        use_bias: bool = False,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: Initializer | None = None,
        bias_init: Initializer = zeros,
        rngs: nnx.Rngs,
    ) -> None:
        parameters = gain.init(
            rngs.params(),
            in_features,
            out_features,
            levels=levels,
            lowpass_size=lowpass_size,
            bandpass_size=bandpass_size,
            activation=activation,
            use_bias=use_bias,
            param_dtype=param_dtype,
            kernel_init=kernel_init,
            bias_init=bias_init,
        )
        super().__init__(parameters, param_dtype)
        self.lowpass_activation, self.activation = lowpass_activation, activation
        self.l1, self.biort, self.qshift, self.dtype = l1, biort, qshift, dtype
        self.norm_names = gain.list_norm_names(levels, activation)
        for name in self.norm_names:
            norm = nnx.BatchNorm(
                6 * out_features, momentum=gain.NORM_MOMENTUM, param_dtype=param_dtype, rngs=rngs
            )
            setattr(self, name, norm)

    def __call__(self, x: ArrayLike) -> Array:
        return gain.apply(
            self.get_parameters(),
            convert_input(x, self.dtype),
            lowpass_activation=self.lowpass_activation,
            activation=self.activation,
            norms=[getattr(self, name) for name in self.norm_names],
            biort=self.biort,
            qshift=self.qshift,
        )


def compute_penalty(model: nnx.Module) -> Array:
    """Returns the sum of the L1 penalties of all `Gain` layers in `model`, to add to the loss.

    Args:
      model: A `Gain`, or any module that contains some.

    Returns:
      A scalar, which is zero if `model` has no `Gain`.

    Example:
      >>> bool(compute_penalty(nnx.Sequential(Gain(3, 4, rngs=nnx.Rngs(0)))) > 0)
      True
    """
    layers = [layer for _, layer in nnx.iter_modules(model) if isinstance(layer, Gain)]
    return jnp.asarray(sum((gain.penalty(one.get_parameters(), one.l1) for one in layers), 0.0))
