"""The pools that use no wavelet. Each halves `ndim` axes before the channels, of even lengths."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wavejax.transforms import core
from wavejax.transforms.polyphase import get_window_axes, split_polyphase, split_windows


def make_piecewise_linear_pool(
    evaluate: Callable[..., tuple[Array, Array]], compute_slopes: Callable[[Array, Array], Array]
) -> Callable[..., Array]:
    """Returns a pool `f(x, ndim, *samples)` whose derivative stores one byte per output, not `x`.

    Args:
      evaluate: Maps the polyphase components and the random samples to the output, and to an int8
        code that identifies the linear region of each output value.
      compute_slopes: Maps a code and a row-major index in the window to the partial derivative.
    """

    @functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
    def downsample(x: Array, ndim: int, *samples: Array) -> Array:
        return evaluate(split_polyphase(x, ndim), *samples)[0]

    @downsample.defjvp
    def differentiate(
        ndim: int, primals: Sequence[Array], tangents: Sequence[Array]
    ) -> tuple[Array, Array]:
        x, *samples = lax.stop_gradient(primals)
        code = core.apply_optimization_barrier(evaluate(split_polyphase(x, ndim), *samples)[1])
        tangent = _sum_weighted_windows(tangents[0], ndim, code, compute_slopes)
        return downsample(primals[0], ndim, *samples), tangent

    return downsample


def _sum_weighted_windows(
    x: Array, ndim: int, code: Array, compute_slopes: Callable[[Array, Array], Array]
) -> Array:
    """Sums `x` times its slopes over each window. The transpose is one broadcast product."""
    windows, axes = split_windows(x, ndim), get_window_axes(ndim)
    shape = [2 if axis in axes else 1 for axis in range(-windows.ndim, 0)]
    indices = (lax.broadcasted_iota(jnp.int8, shape, windows.ndim + axis) for axis in axes)
    weights = compute_slopes(
        jnp.expand_dims(code, axes), functools.reduce(lambda a, b: 2 * a + b, indices)
    )
    return (windows * weights.astype(x.dtype)).sum(axes)


def _is_selected(code: Array, index: Array) -> Array:
    return code == index


def find_first_maximum(values: Sequence[Array]) -> tuple[Array, Array]:
    """Returns the elementwise maximum of 2, 4 or 8 arrays, and its first index among them."""
    half = len(values) // 2
    if half == 1:
        return jnp.maximum(*values), (values[1] > values[0]).astype(jnp.int8)
    left, left_index = find_first_maximum(values[:half])
    right, right_index = find_first_maximum(values[half:])
    return jnp.maximum(left, right), jnp.where(left >= right, left_index, right_index + half)


pool_max = make_piecewise_linear_pool(find_first_maximum, _is_selected)
"""Returns the maximum of each window. The first of tied values receives the gradient."""


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def pool_average(x: Array, ndim: int) -> Array:
    """Returns the mean of each window."""
    return functools.reduce(jnp.add, split_polyphase(x, ndim)) * 0.5**ndim


@pool_average.defjvp
def _differentiate_average(
    ndim: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    tangent = split_windows(tangents[0], ndim).sum(get_window_axes(ndim)) * 0.5**ndim
    return pool_average(primals[0], ndim), tangent


def pool_mixed(x: Array, ndim: int, key: Array | None) -> Array:
    """Samples maximum or mean per example and channel (Yu et al. 2014). No key averages both."""
    if key is None:
        return (pool_max(x, ndim) + pool_average(x, ndim)) * 0.5
    shape = (*x.shape[: -ndim - 1], *(1,) * ndim, x.shape[-1])
    use_maximum = jax.random.bernoulli(key, np.float32(0.5), shape)
    return jnp.where(use_maximum, pool_max(x, ndim), pool_average(x, ndim))


def pool_stochastic(x: Array, ndim: int, key: Array | None) -> Array:
    """Samples each window with probability proportional to magnitude (Zeiler and Fergus 2013).

    With no key, returns the expectation `sum(|a| a) / sum(|a|)`, which is 0 for a window of zeros.
    """
    values = split_polyphase(x, ndim)
    if key is not None:
        uniform = jax.random.uniform(key, values[0].shape, jnp.float32)
        return _pool_sampled(x, ndim, uniform.astype(x.dtype))
    total = functools.reduce(jnp.add, map(jnp.abs, values))
    total = jnp.where(total > jnp.finfo(x.dtype).tiny ** 0.5, total, 1)  # Its square is a divisor.
    return functools.reduce(jnp.add, (jnp.abs(value) / total * value for value in values))


def _sample_window(values: Sequence[Array], uniform: Array) -> tuple[Array, Array]:
    *boundaries, total = itertools.accumulate(map(jnp.abs, values))
    quantile, sampled = uniform * total, values[0]
    for boundary, value in zip(boundaries, values[1:], strict=True):
        sampled = jnp.where(quantile < boundary, sampled, value)
    index = sum((quantile >= boundary).astype(jnp.int8) for boundary in boundaries)
    return jnp.where(jnp.isnan(quantile), quantile, sampled), jnp.asarray(index)


_pool_sampled = make_piecewise_linear_pool(_sample_window, _is_selected)


def _select_phase(values: Sequence[Array]) -> tuple[Array, Array]:
    axes = tuple(range(-len(values).bit_length(), 0))  # The halved axes and the channels.
    max_energy, index = find_first_maximum([(v * v).sum(axes, keepdims=True) for v in values])
    selected = values[0]
    for phase_index, value in enumerate(values[1:], 1):
        selected = jnp.where(index == phase_index, value, selected)
    return jnp.where(jnp.isnan(max_energy), max_energy, selected), index


pool_polyphase = make_piecewise_linear_pool(_select_phase, _is_selected)
"""Selects each example's polyphase component of largest L2 norm (Chaman and Dokmanić 2021)."""
