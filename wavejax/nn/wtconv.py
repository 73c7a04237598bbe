"""WTConv, from "Wavelet Convolutions for Large Receptive Fields" (Finder et al. 2024)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.nn.initializers import Initializer, constant, ones, zeros
from jax.typing import ArrayLike, DTypeLike

from wavejax.errors import InputError
from wavejax.nn import parameters as params
from wavejax.nn.conv import convolve_images
from wavejax.nn.depthwise import convolve_depthwise
from wavejax.nn.parameters import Parameters, ParameterSpec
from wavejax.transforms import core, dtypes, shapes, wavelet_banks
from wavejax.transforms.wavelets import Wavelet, WaveletLike, get_wavelet

DEFAULT_KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
"""Uniform within `1 / sqrt(fan_in)` of zero: PyTorch's default, which the authors use."""


def init(
    key: Array,
    channels: int,
    *,
    kernel_size: int = 5,
    levels: int = 1,
    use_bias: bool = True,
    param_dtype: DTypeLike = jnp.float32,
    kernel_init: Initializer = DEFAULT_KERNEL_INIT,
    bias_init: Initializer = zeros,
    ndim: int = 2,
) -> dict[str, Array]:
    """Returns the initial parameters of a wavelet convolution.

    Args:
      key: The PRNG key.
      channels: The number of channels, `C`, of the input and the output.
      kernel_size: As in `WTConv`.
      levels: As in `WTConv`.
      use_bias: As in `WTConv`.
      param_dtype: As in `WTConv`.
      kernel_init: As in `WTConv`.
      bias_init: As in `WTConv`.
      ndim: As in `WTConv`.

    Returns:
      The parameters that `WTConv` describes.

    Raises:
      InputError: If a count is below 1, or `ndim` is not 1, 2 or 3.

    Example:
      >>> import jax
      >>> sorted(init(jax.random.key(0), 3))
      ['bias', 'kernel', 'kernel_0', 'scale', 'scale_0']
    """
    specs = _make_specs(channels, kernel_size, levels, ndim, use_bias, kernel_init, bias_init)
    return params.init_parameters(key, specs, param_dtype)


def apply(
    parameters: Parameters, x: ArrayLike, *, wavelet: WaveletLike = "haar", stride: int = 1
) -> Array:
    """Adds depthwise convolutions of `x` and of each subband of its wavelet transform.

    Args:
      parameters: From `init`. They determine `levels`, `kernel_size` and `ndim`.
      x: Shape `(..., H, W, C)`. In general it has `ndim` spatial axes before its channels.
      wavelet: Any wavelet that `lwt2` takes.
      stride: The factor by which the result is subsampled along each spatial axis.

    Returns:
      Shape `(..., ceil(H / stride), ceil(W / stride), C)`, in the dtype of `x`.

    Raises:
      InputError: If the wavelet is unknown, or the parameters do not match.

    Example:
      >>> import jax
      >>> apply(init(jax.random.key(0), 8, levels=2), jnp.ones((9, 7, 8))).shape
      (9, 7, 8)
    """
    kernel_shape = parameters["kernel"].shape
    ndim, levels = len(kernel_shape) - 2, sum(name.startswith("kernel_") for name in parameters)
    x = params.convert_input(x, ndim=ndim)
    specs = _make_specs(x.shape[-1], kernel_shape[0], levels, ndim, "bias" in parameters)
    params.check_shapes(parameters, specs)
    params.check_counts(stride=stride)
    dtype = dtypes.get_accumulation_dtype(x.dtype)
    values = {name: jnp.asarray(parameters[name]).astype(dtype) for name in specs}

    def scale_kernel(suffix: str) -> Array:
        """Scaling a kernel costs less than scaling its output."""
        scale = jnp.expand_dims(values[f"scale{suffix}"], range(-ndim - 2, -1))
        return values[f"kernel{suffix}"] * scale

    kernels = [scale_kernel(f"_{level}") for level in range(levels)]
    y = _convolve_channels(x, scale_kernel("")).astype(dtype)
    y += _convolve_subbands(x, kernels, get_wavelet(wavelet))
    if "bias" in values:
        y += params.broadcast_channels(values["scale"] * values["bias"], y)
    return y[(..., *[slice(None, None, stride)] * ndim, slice(None))].astype(x.dtype)


class WTConv(nn.Module):
    """A depthwise convolution whose receptive field doubles with each wavelet level.

    Each level splits the previous level's unfiltered lowpass, with zeros past the borders, and
    convolves all subbands. From coarse to fine, the deeper result is added to the filtered
    lowpass and the level is inverted. The output adds a convolution of the input itself.

    That convolution has a `(k, k, 1, C)` `kernel`, a `bias`, and a `scale` that starts at 1. Each
    level has `kernel_<level>` of shape `(4, k, k, 1, C)`, and `scale_<level>` of shape `(4, C)`,
    which starts at 0.1. The subbands are in the order of `DWT`. In general, a kernel has `ndim`
    spatial axes and a level has `2**ndim` subbands.

    Attributes:
      kernel_size: The size `k` of every kernel along each spatial axis.
      levels: The number of scales.
      wavelet: Any wavelet that `lwt2` takes.
      stride: The factor by which the result is subsampled along each spatial axis.
      use_bias: Whether the convolution of the input has a bias.
      dtype: The dtype of the output. `None` keeps the input's.
      param_dtype: The dtype of the parameters.
      kernel_init: Initializes each `(k, k, 1, C)` kernel. The default is the authors'.
      bias_init: The initializer of the bias.
      ndim: The number of spatial axes: 1 for signals, 2 for images, 3 for volumes and video.

    Example:
      >>> import jax
      >>> WTConv(levels=2).init_with_output(jax.random.key(0), jnp.ones((9, 7, 8)))[0].shape
      (9, 7, 8)
    """

    kernel_size: int = 5
    levels: int = 1
    wavelet: WaveletLike = "haar"
    stride: int = 1
    use_bias: bool = True
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    kernel_init: Initializer = DEFAULT_KERNEL_INIT
    bias_init: Initializer = zeros
    ndim: int = 2

    @nn.compact
    def __call__(self, x: ArrayLike) -> Array:
        x = params.convert_input(x, self.dtype, self.ndim)
        sizes = (x.shape[-1], self.kernel_size, self.levels, self.ndim)
        specs = _make_specs(*sizes, self.use_bias, self.kernel_init, self.bias_init)
        parameters = params.register_parameters(self, specs, self.param_dtype)
        return apply(parameters, x, wavelet=self.wavelet, stride=self.stride)


def _make_specs(
    channels: int,
    kernel_size: int,
    levels: int,
    ndim: int,
    use_bias: bool,
    kernel_init: Initializer = DEFAULT_KERNEL_INIT,
    bias_init: Initializer = zeros,
) -> dict[str, ParameterSpec]:
    params.check_counts(channels=channels, kernel_size=kernel_size, levels=levels)
    if ndim not in (1, 2, 3):
        raise InputError(f"ndim must be 1, 2 or 3, got {ndim!r}.")
    shape = (*(kernel_size,) * ndim, 1, channels)
    specs = {"kernel": ParameterSpec(kernel_init, shape), "scale": ParameterSpec(ones, (channels,))}
    for level in range(levels):
        specs[f"kernel_{level}"] = ParameterSpec(
            params.stack_initializer(kernel_init, 1), (2**ndim, *shape)
        )
        specs[f"scale_{level}"] = ParameterSpec(constant(0.1), (2**ndim, channels))
    return specs | ({"bias": ParameterSpec(bias_init, (channels,))} if use_bias else {})


def _convolve_subbands(x: Array, kernels: Sequence[Array], wavelet: Wavelet) -> Array:
    """Returns the contribution of the levels in `kernels`, finest first, to the output."""
    axes = shapes.get_spatial_axes(kernels[0].ndim - 3)
    banks = [wavelet_banks.make_zero_padded_banks(x.shape[axis], wavelet) for axis in axes]
    analysis, synthesis = zip(*banks, strict=True)
    # Half precision is stored as it is only if no further level would compound its rounding.
    dtype = x.dtype if len(kernels) == 1 else kernels[0].dtype
    subbands = core.apply_optimization_barrier(core.filter_axes(analysis, x, axes, dtype))
    # Stacking a volume's subbands costs a copy, and saves compiling seven large convolutions.
    if len(axes) < 3:
        filtered = list(map(_convolve_channels, subbands, kernels[0], strict=True))
    elif core.is_narrow(x.shape[-1:]):
        stacked = _convolve_channels(jnp.concatenate(subbands, -1), jnp.concatenate(kernels[0], -1))
        filtered = jnp.split(stacked, len(subbands), -1)
    else:
        filtered = list(jax.vmap(_convolve_channels)(jnp.stack(subbands), kernels[0]))
    if len(kernels) > 1:
        filtered[0] += _convolve_subbands(subbands[0], kernels[1:], wavelet)
    filtered = core.apply_optimization_barrier(filtered)
    return core.merge_subbands(synthesis, filtered, axes, kernels[0].dtype)


def _convolve_channels(x: Array, kernel: Array) -> Array:
    """Applies a size-preserving depthwise convolution along 1, 2 or 3 axes."""
    if kernel.ndim == 3:
        return convolve_images(x[..., None, :], kernel[:, None])[..., 0, :]
    if kernel.ndim == 4:
        return convolve_images(x, kernel)
    if x.ndim == 4:
        return _convolve_channels(x[None], kernel)[0]
    if x.ndim > 5:
        return jax.vmap(_convolve_channels, (0, None))(x, kernel)
    margins = ((len(kernel) - 1) // 2, len(kernel) // 2)
    return convolve_depthwise(x, kernel, (margins,) * 3)
