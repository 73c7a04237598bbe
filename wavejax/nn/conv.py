"""`flax.linen.Conv`, with faster implementations of convolutions that are slow on a CPU."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.linen.dtypes import promote_dtype
from jax import Array, export, lax
from jax.nn.initializers import Initializer, zeros
from jax.typing import ArrayLike, DTypeLike

from wavejax.errors import InputError
from wavejax.nn import parameters as params
from wavejax.nn.depthwise import Margins, convolve_depthwise
from wavejax.nn.parameters import Parameters, ParameterSpec
from wavejax.nn.winograd import convolve_winograd
from wavejax.transforms import core, dtypes

Implementation = Callable[[Array, Array, Margins], Array]

_MIN_WINOGRAD_CHANNELS = 16
_MIN_WINOGRAD_PIXELS = 1024
_MAX_DEPTHWISE_TAPS = 121
_MAX_FOLDED_CHANNELS = 8
_LAYOUT = ("NHWC", "HWIO", "NHWC")


def convolve(
    x: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """`lax.conv_general_dilated` for channels-last arrays.

    On a CPU, and unless `precision` is given, it selects a faster implementation if one applies.
    """
    options.setdefault("dimension_numbers", _LAYOUT)
    sharding = jax.typeof(x).sharding
    if any(sharding.spec) and jax.typeof(kernel).sharding.mesh.empty:
        # JAX differentiates a convolution on an explicit mesh only if the kernel is on it too.
        kernel = jax.sharding.reshard(kernel, sharding.update(spec=jax.P()))
    dilations = (*options.get("lhs_dilation", ()), *options.get("rhs_dilation", ()))
    is_plain = set(strides) | set(dilations) == {1} and options.get("precision") is None
    if is_plain and _is_batch_of_images(x):
        if isinstance(padding, str):
            padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
        margins = tuple((int(before), int(after)) for before, after in padding)
        groups = options.get("feature_group_count", 1)
        if implementation := _select_cpu_implementation(x, kernel, margins, groups):
            return _dispatch_by_platform(x, kernel, margins, groups, implementation)
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


def _promote_to_input_dtype(
    x: Array, *parameters: Array | None, dtype: DTypeLike | None
) -> list[Any]:
    if dtype is None and not any(map(jnp.iscomplexobj, (x, parameters[0]))):
        dtype = dtypes.as_float(x).dtype
    return promote_dtype(x, *parameters, dtype=dtype)


class Conv(nn.Conv):
    """`flax.linen.Conv`, with the same fields and parameters and, within rounding, its values.

    With `dtype=None` it computes in the dtype of its input, where Flax would promote half precision
    to the dtype of the parameters.

    Example:
      >>> x = jnp.ones((8, 32, 32, 3), jnp.bfloat16)
      >>> y, _ = Conv(16, (3, 3)).init_with_output(jax.random.key(0), x)
      >>> y.shape, y.dtype.name
      ((8, 32, 32, 16), 'bfloat16')
    """

    promote_dtype: Any = _promote_to_input_dtype
    conv_general_dilated: Callable[..., Array] | None = convolve


def init(
    key: Array,
    channels: int,
    features: int,
    kernel_size: int | Sequence[int],
    *,
    feature_group_count: int = 1,
    use_bias: bool = True,
    param_dtype: DTypeLike = jnp.float32,
    kernel_init: Initializer = nn.linear.default_kernel_init,
    bias_init: Initializer = zeros,
) -> dict[str, Array]:
    """Returns the initial parameters of a convolution.

    Args:
      key: PRNG key.
      channels: The number of input channels, `C`.
      features: The number of output channels, `F`.
      kernel_size: One size for each spatial axis. As in Flax, a single number means one axis.
      feature_group_count: As in `flax.linen.Conv`.
      use_bias: As in `flax.linen.Conv`.
      param_dtype: As in `flax.linen.Conv`.
      kernel_init: As in `flax.linen.Conv`.
      bias_init: As in `flax.linen.Conv`.

    Returns:
      `kernel`, of shape `(*kernel_size, C / feature_group_count, F)`, and `bias`.

    Raises:
      InputError: If the groups do not divide the channels and the features.

    Example:
      >>> init(jax.random.key(0), 3, 16, (5, 5))["kernel"].shape
      (5, 5, 3, 16)
    """
    params.check_counts(channels=channels, features=features, groups=feature_group_count)
    if channels % feature_group_count or features % feature_group_count:
        raise InputError(
            f"feature_group_count={feature_group_count} must divide both the {channels} channels "
            f"and the {features} features."
        )
    size = (kernel_size,) if isinstance(kernel_size, int) else kernel_size
    specs = {
        "kernel": ParameterSpec(kernel_init, (*size, channels // feature_group_count, features))
    }
    specs |= {"bias": ParameterSpec(bias_init, (features,))} if use_bias else {}
    return params.init_parameters(key, specs, param_dtype)


def apply(parameters: Parameters, x: ArrayLike, **options: Any) -> Array:
    """Convolves `(..., *spatial, C)` as `Conv` does.

    Args:
      parameters: From `init`. They set the features, the kernel size and whether there is a bias.
      x: Channels last, with any number of leading axes.
      **options: The other fields of `flax.linen.Conv`, such as `strides`, `padding` and
        `feature_group_count`.

    Returns:
      Shape `(..., *spatial, F)`, with the lengths that the strides and the padding give.

    Example:
      >>> apply(init(jax.random.key(0), 3, 16, (3, 3)), jnp.ones((8, 8, 3)), strides=2).shape
      (4, 4, 16)
    """
    values = {name: jnp.asarray(parameters[name]) for name in parameters}
    *size, _, features = values["kernel"].shape
    layer = Conv(features, size, use_bias="bias" in values, parent=None, **options)
    return cast(Array, layer.apply({"params": values}, dtypes.as_float(x)))


def _is_batch_of_images(x: Array) -> bool:
    """Returns whether `x` is a real `(N, H, W, C)` of which only `N` may be symbolic or sharded."""
    return (
        x.ndim == 4
        and jnp.issubdtype(x.dtype, jnp.floating)
        and not any(map(export.is_symbolic_dim, x.shape[1:]))
        and not any(tuple(jax.typeof(x).sharding.spec)[1:])
    )


def _select_cpu_implementation(
    x: Array, kernel: Array, margins: Margins, groups: int
) -> Implementation | None:
    kernel_height, kernel_width, channels, features = kernel.shape
    for size, taps, margin in zip(
        x.shape[1:3], (kernel_height, kernel_width), margins, strict=True
    ):
        if min(margin) < 0 or max(margin) >= taps or size + sum(margin) < taps or not size:
            return None
    if any(jax.typeof(kernel).sharding.spec):
        return None
    if groups > 1:
        is_depthwise = (
            groups == x.shape[-1] == features
            and kernel_height * kernel_width <= _MAX_DEPTHWISE_TAPS
        )
        return convolve_depthwise if is_depthwise else None
    if kernel_height == kernel_width == 1:
        return _convolve_pointwise
    if kernel.shape[:2] in ((3, 3), (5, 5)) and _should_use_winograd(x, min(channels, features), 1):
        return convolve_winograd
    if max(channels, features) > _MAX_FOLDED_CHANNELS or kernel_width == 1:
        return None
    if 2 * channels <= _MAX_FOLDED_CHANNELS:
        return _convolve_folded
    is_even = not any(size % 2 for size in (*x.shape[1:3], *margins[0], *margins[1]))
    if is_even and kernel.shape[:2] == (5, 5) and _should_use_winograd(x, features, 2):
        return _convolve_space_to_depth
    return _convolve_partly_folded


def _should_use_winograd(x: Array, channels: int, block_size: int) -> bool:
    """Transforming the kernel must be cheap beside the rest, and half precision is too coarse."""
    batch_size = 1 if export.is_symbolic_dim(x.shape[0]) else x.shape[0]
    return (
        channels * block_size**2 >= _MIN_WINOGRAD_CHANNELS
        and batch_size * math.prod(x.shape[1:3]) >= _MIN_WINOGRAD_PIXELS * block_size**2
        and x.dtype.itemsize >= 4
    )


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _dispatch_by_platform(
    x: Array, kernel: Array, margins: Margins, groups: int, implementation: Implementation
) -> Array:
    native = functools.partial(_convolve_native, margins=margins, groups=groups)
    return lax.platform_dependent(
        x, kernel, cpu=lambda x, k: implementation(x, k, margins), default=native
    )


def _convolve_native(x: Array, kernel: Array, margins: Margins, groups: int = 1) -> Array:
    return lax.conv_general_dilated(
        x, kernel, (1, 1), margins, dimension_numbers=_LAYOUT, feature_group_count=groups
    )


def _convolve_pointwise(x: Array, kernel: Array, margins: Margins) -> Array:
    return jnp.tensordot(x, kernel[0, 0], 1)


def _convolve_folded(x: Array, kernel: Array, margins: Margins) -> Array:
    """Treats a few neighbouring pixels as channels of one, which fills the vector registers."""
    kernel_height, kernel_width, channels, features = kernel.shape
    fold, (before, after) = 4 if min(channels, features) <= 4 else 2, margins[1]
    width = x.shape[2] + before + after - kernel_width + 1
    groups, taps = -(-width // fold), -(-(fold + kernel_width - 1) // fold)
    x = core.pad_axis(x, before, (groups + taps - 1) * fold - x.shape[2] - before, 2)
    shifted = [core.pad_axis(kernel, n, taps * fold - kernel_width - n, 1) for n in range(fold)]
    output = _convolve_native(
        _reshape_rows(x, groups + taps - 1, fold * channels),
        jnp.stack(shifted, 3).reshape(kernel_height, taps, fold * channels, fold * features),
        (margins[0], (0, 0)),
    )
    return _reshape_rows(output, groups * fold, features)[:, :, :width]


def _convolve_space_to_depth(x: Array, kernel: Array, margins: Margins) -> Array:
    """Treats 2x2 blocks as pixels, so that a 5x5 kernel becomes a 3x3 one with 4x the channels."""
    channels, features = kernel.shape[2:]
    shifted = [
        jnp.pad(kernel, [(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)]) for i, j in np.ndindex(2, 2)
    ]
    blocks = jnp.stack(shifted, 3).reshape(3, 2, 3, 2, channels, 4 * features).swapaxes(1, 2)
    x = _reshape_rows(x, x.shape[2] // 2, 2 * channels)
    y = convolve_winograd(
        lax.collapse(x.reshape(x.shape[0], x.shape[1] // 2, 2, *x.shape[2:]).swapaxes(2, 3), 3),
        lax.collapse(blocks, 2, 5),
        tuple((before // 2, after // 2) for before, after in margins),
    )
    y = lax.collapse(y.reshape(*y.shape[:3], 2, 2 * features).swapaxes(2, 3), 1, 3)
    return _reshape_rows(y, 2 * y.shape[2], features)


def _convolve_partly_folded(x: Array, kernel: Array, margins: Margins) -> Array:
    """From five channels on, the kernel's gradient is faster without folding."""
    convolve_folded = jax.custom_jvp(functools.partial(_convolve_folded, margins=margins))
    convolve_folded.defjvps(
        lambda tangent, _, x, kernel: convolve_folded(tangent, kernel),
        lambda tangent, _, x, kernel: _convolve_native(x, tangent, margins),
    )
    return convolve_folded(x, kernel)


def _reshape_rows(x: Array, width: int, channels: int) -> Array:
    """In two steps, since an explicit mesh lets a reshape merge axes or split one, but not both."""
    return lax.collapse(x, 2).reshape(*x.shape[:2], width, channels)


def convolve_images(x: Array, kernel: Array) -> Array:
    """A size-preserving convolution of `(..., H, W, C)` with a `(k, k, C / groups, F)` kernel."""
    if x.ndim == 3:
        return convolve_images(x[None], kernel)[0]
    if x.ndim > 4:  # On an explicit mesh, only the first of the merged axes can stay sharded.
        spec, leading_axes = jax.typeof(x).sharding.spec, range(x.ndim - 3)
        first = next((axis for axis in leading_axes if spec[axis]), 0)
        x = jnp.moveaxis(core.unshard_axes(x, [a for a in leading_axes if a != first]), first, 0)
        y = convolve_images(lax.collapse(x, 0, -3), kernel)
        return jnp.moveaxis(y.reshape(*x.shape[:-1], y.shape[-1]), 0, first)
    groups = x.shape[-1] // kernel.shape[2]
    return convolve(x, kernel.astype(x.dtype), (1, 1), "SAME", feature_group_count=groups)
