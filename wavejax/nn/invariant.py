"""The locally invariant layer (Cotter 2019, chapter 5)."""

import functools
import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jax.nn.initializers import Initializer, zeros
from jax.typing import ArrayLike, DTypeLike

from wavejax.errors import InputError, check_choice
from wavejax.nn import parameters as params
from wavejax.nn.conv import convolve_images
from wavejax.nn.parameters import Parameters, ParameterSpec
from wavejax.transforms import core, dtypes
from wavejax.transforms.scattering import scatter

Mixing = Literal["1x1", "full", "dct", "impulse", "smooth", "random"]
MIXINGS = ("1x1", "full", "dct", "impulse", "smooth", "random")


def init(
    key: Array,
    channels: int,
    features: int | None = None,
    *,
    mixing: Mixing = "1x1",
    init_gain: float | None = None,
    use_bias: bool = True,
    param_dtype: DTypeLike = jnp.float32,
    kernel_init: Initializer | None = None,
    bias_init: Initializer = zeros,
) -> dict[str, Array]:
    """Returns the initial parameters of a locally invariant layer.

    Args:
      key: The PRNG key.
      channels: The number of input channels, `C`.
      features: The number of output channels, `F`. `None` keeps `7 C`.
      mixing: As in `Invariant`.
      init_gain: As in `Invariant`.
      use_bias: As in `Invariant`.
      param_dtype: As in `Invariant`.
      kernel_init: As in `Invariant`.
      bias_init: As in `Invariant`.

    Returns:
      `kernel` and `bias`. The kernel's last two axes are `(7 C, F)`.

    Raises:
      InputError: If a count is below 1, or an option is unknown.

    Example:
      >>> import jax
      >>> init(jax.random.key(0), 3, 32)["kernel"].shape
      (1, 1, 21, 32)
    """
    specs = _make_specs(channels, features, mixing, use_bias, init_gain, kernel_init, bias_init)
    return params.init_parameters(key, specs, param_dtype)


def apply(
    parameters: Parameters,
    x: ArrayLike,
    *,
    stride: Literal[1, 2] = 2,
    mixing: Mixing = "1x1",
    biort: str = "near_sym_a",
    seed: int = 0,
) -> Array:
    """Applies the locally invariant layer: `mixing(scatter(x)) + bias`.

    Args:
      parameters: From `init` with the same `mixing`.
      x: Shape `(..., H, W, C)`.
      stride: As in `Invariant`.
      mixing: As in `Invariant`.
      biort: As in `Invariant`.
      seed: As in `Invariant`.

    Returns:
      Shape `(..., ceil(H / stride), ceil(W / stride), F)`, in the dtype of `x`.

    Raises:
      InputError: If an option is unknown, or the parameters do not match.

    Example:
      >>> import jax
      >>> parameters = init(jax.random.key(0), 3, 32, mixing="dct")
      >>> apply(parameters, jnp.ones((8, 8, 3)), mixing="dct").shape
      (4, 4, 32)
    """
    if stride not in (1, 2):
        raise InputError(f"stride must be 1 or 2, got {stride!r}.")
    x, kernel = params.convert_input(x), jnp.asarray(parameters["kernel"])
    params.check_shapes(
        parameters, _make_specs(x.shape[-1], kernel.shape[-1], mixing, "bias" in parameters)
    )
    if mixing not in ("1x1", "full"):
        fixed = jnp.asarray(_make_fixed_kernels(mixing, kernel.shape[1:], seed), kernel.dtype)
        kernel = (kernel[:, None, None] * fixed).sum(0)
    y = params.add_bias(convolve_images(scatter(x, biort=biort), kernel), parameters)
    if stride == 2:
        return y
    [upsampled] = core.filter_axes(
        list(map(_make_upsampling_bank, y.shape[-3:-1])), dtypes.promote_half_precision(y), (-3, -2)
    )
    return upsampled[..., : x.shape[-3], : x.shape[-2], :].astype(y.dtype)


class Invariant(nn.Module):
    """Scattering, then a learned mixing of its `7 C` channels.

    Attributes:
      features: The number of output channels. `None` keeps `7 C`.
      stride: 2 halves the size, as scattering does. 1 restores it by bilinear interpolation.
      mixing: `"1x1"` is a matrix, and `"full"` a learned 3x3 kernel. The others learn matrices
        that weight fixed 3x3 kernels: three cosines (`"dct"`), one pixel at a random shift
        (`"impulse"`), a Gaussian at a random shift (`"smooth"`), or noise (`"random"`).
      biort: The filters of the scattering.
      init_gain: The gain of the Glorot initializer. `None` is the author's: 1 for `"dct"`, and 1.5
        for the other mixings.
      seed: The seed of the fixed random kernels. It is part of the architecture.
      use_bias: Whether a bias is added after the mixing.
      dtype: The dtype of the output. `None` keeps the input's.
      param_dtype: The dtype of the parameters.
      kernel_init: Replaces the Glorot initializer.
      bias_init: The initializer of the bias.

    Example:
      >>> import jax
      >>> Invariant(32).init_with_output(jax.random.key(0), jnp.ones((8, 32, 32, 3)))[0].shape
      (8, 16, 16, 32)
    """

    features: int | None = None
    stride: Literal[1, 2] = 2
    mixing: Mixing = "1x1"
    biort: str = "near_sym_a"
    init_gain: float | None = None
    seed: int = 0
    use_bias: bool = True
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    kernel_init: Initializer | None = None
    bias_init: Initializer = zeros

    @nn.compact
    def __call__(self, x: ArrayLike) -> Array:
        x = params.convert_input(x, self.dtype)
        initializers = (self.init_gain, self.kernel_init, self.bias_init)
        specs = _make_specs(x.shape[-1], self.features, self.mixing, self.use_bias, *initializers)
        parameters = params.register_parameters(self, specs, self.param_dtype)
        return apply(
            parameters, x, stride=self.stride, mixing=self.mixing, biort=self.biort, seed=self.seed
        )


def _make_specs(
    channels: int,
    features: int | None,
    mixing: Mixing,
    use_bias: bool,
    gain: float | None = None,
    kernel_init: Initializer | None = None,
    bias_init: Initializer = zeros,
) -> dict[str, ParameterSpec]:
    check_choice("mixing", mixing, MIXINGS)
    if gain is None:
        gain = 1.0 if mixing == "dct" else 1.5
    matrix_shape = (7 * channels, features or 7 * channels)
    params.check_counts(channels=channels, features=matrix_shape[1])
    if mixing in ("1x1", "full"):
        size = 3 if mixing == "full" else 1
        kernel = ParameterSpec(
            kernel_init or params.make_glorot_initializer(gain), (size, size, *matrix_shape)
        )
    else:
        initializer = (
            params.stack_initializer(kernel_init, 1)
            if kernel_init
            else params.make_glorot_initializer(gain, batch_axis=0)
        )
        kernel = ParameterSpec(initializer, (3 if mixing == "dct" else 1, *matrix_shape))
    return {"kernel": kernel} | (
        {"bias": ParameterSpec(bias_init, matrix_shape[1:])} if use_bias else {}
    )


def _make_fixed_kernels(mixing: str, matrix_shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Returns shape `(count, 3, 3, inputs, outputs)`, or 1 along the last two axes."""
    random = np.random.RandomState(seed)  # NumPy promises never to change this generator's stream.
    if mixing == "dct":
        constant, slope = np.full(3, math.sqrt(1 / 3)), np.array([1, 0, -1]) * math.sqrt(1 / 2)
        bases = [np.outer(constant, constant), np.outer(constant, slope), np.outer(slope, constant)]
        return np.array(bases)[..., None, None]
    if mixing == "random":
        limit = math.sqrt(6 / (9 * sum(matrix_shape)))
        return random.uniform(-limit, limit, (1, 3, 3, *matrix_shape))
    row, column = random.randint(3, size=(2, *matrix_shape))
    rows, columns = np.indices((3, 3))[..., None, None]
    distance = (rows - row) ** 2 + (columns - column) ** 2
    if mixing == "impulse":
        return (distance == 0)[None]
    gaussians = np.exp(-distance)
    return (gaussians / np.sqrt((gaussians**2).sum((0, 1, 2))))[None]


@functools.lru_cache(maxsize=256)
def _make_upsampling_bank(size: int) -> core.Bank:
    """Returns linear upsampling by 2, with pixel centres at half-integers."""
    phases = (core.Filter((0.25, 0.75), -1), core.Filter((0.75, 0.25), 0))
    return core.make_correlation_bank(phases, size, size, "constant").interleave_outputs(2)
