"""Local response normalisation (Krizhevsky, Sutskever and Hinton 2012)."""

import functools

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from wavejax.nn.parameters import Parameters, check_counts
from wavejax.transforms import core, dtypes
from wavejax.transforms.multilinear import apply_multilinear


def init() -> dict[str, Array]:
    """Returns the parameters of `LocalResponseNorm`, which has none."""
    return {}


def apply(
    parameters: Parameters,
    x: ArrayLike,
    *,
    window: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
) -> Array:
    """Local response normalisation: `x / (k + alpha * s / window) ** beta`.

    Args:
      parameters: From `init`. It is empty.
      x: Shape `(..., C)`.
      window: The number of neighbouring channels whose squares `s` sums.
      k: The constant in the divisor.
      alpha: The weight of the mean square.
      beta: The exponent.

    Returns:
      An array of the shape and dtype of `x`.

    Raises:
      InputError: If `window` is below 1.

    Example:
      >>> apply({}, jnp.array([3.0, 4.0]), window=3, k=0, alpha=3, beta=0.5).round(1)
      Array([0.6, 0.8], dtype=float32)
    """
    check_counts(window=window)
    x = dtypes.as_float(x)
    promoted = dtypes.promote_half_precision(core.unshard_axes(x, [-1]))
    return _normalize(promoted, window, k, alpha / window, beta).astype(x.dtype)


class LocalResponseNorm(nn.Module):
    """`x / (k + alpha * s / window) ** beta`, where `s` sums `x ** 2` over nearby channels.

    The defaults are MATLAB's, which the pooling paper used. They presume inputs in the hundreds:
    on inputs near 1 the layer only multiplies by 0.59.

    Attributes:
      window: The number of channels in the sum.
      k: The constant in the divisor.
      alpha: The weight of the mean square.
      beta: The exponent.
      dtype: The dtype of the output. `None` keeps the input's.

    Example:
      >>> round(LocalResponseNorm().apply({}, jnp.ones(8))[0].item(), 2)
      0.59
    """

    window: int = 5
    k: float = 2.0
    alpha: float = 1e-4
    beta: float = 0.75
    dtype: DTypeLike | None = None

    def __call__(self, x: ArrayLike) -> Array:
        x = x if self.dtype is None else dtypes.as_float(x).astype(self.dtype)
        return apply({}, x, window=self.window, k=self.k, alpha=self.alpha, beta=self.beta)


def _sum_channel_windows(x: Array, before: int, after: int) -> Array:
    """Sums each channel with its neighbours."""

    def copy_into_zeros(x: Array) -> Array:
        # A CPU does not vectorise a loop that contains a `lax.pad` or a concatenation of channels.
        zeros = jnp.zeros_like(x[..., :1]).repeat(before + x.shape[-1] + after, -1)
        padded = lax.dynamic_update_slice_in_dim(zeros, x, before, x.ndim - 1)
        return core.apply_optimization_barrier(padded)

    pad = functools.partial(core.pad_axis, before=before, after=after, axis=-1)
    padded = lax.platform_dependent(x, cpu=copy_into_zeros, default=pad)
    shifted = (padded[..., start : start + x.shape[-1]] for start in range(before + after + 1))
    return functools.reduce(jnp.add, shifted)


def _get_window_margins(window: int) -> tuple[int, int]:
    """Returns the number of channels before and after the centre of a window."""
    return (window - 1) // 2, window // 2


def _compute_root_and_factor(
    x: Array, window: int, k: float, weight: float, beta: float
) -> tuple[Array, Array]:
    """Returns `base ** -0.25` and `base ** -beta`. The default beta needs no power function."""
    base = k + weight * _sum_channel_windows(x * x, *_get_window_margins(window))
    root = core.apply_cpu_barrier(lax.rsqrt(jnp.sqrt(base)))
    return root, root**3 if beta == 0.75 else base**-beta


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3, 4))
def _normalize(x: Array, window: int, k: float, weight: float, beta: float) -> Array:
    return x * _compute_root_and_factor(x, window, k, weight, beta)[1]


@_normalize.defjvp
def _normalize_jvp(
    window: int, k: float, weight: float, beta: float, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (tangent,), (before, after) = primals, tangents, _get_window_margins(window)
    root, factor = _compute_root_and_factor(x, window, k, weight, beta)
    summed = apply_multilinear(
        lambda values: _sum_channel_windows(values, before, after),
        [lambda cotangent: _sum_channel_windows(cotangent, after, before)],
        x * tangent,
    )
    y = x * factor
    return y, tangent * factor - (2 * weight * beta * y * root**4) * summed
