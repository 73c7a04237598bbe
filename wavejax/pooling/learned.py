"""The pools that have parameters, as pairs of pure functions: initialize and apply."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from wavejax.pooling import subbands
from wavejax.transforms import core, shapes
from wavejax.transforms.wavelets import Step, Wavelet

Parameters = dict[str, Array]

REACH = 1
"""The default number of taps added to either side of each learned step."""

_INITIAL_LOWPASS_LOGIT = 2.0
_EPSILON = 1e-6


def _get_steps(wavelet: Wavelet) -> tuple[Step, ...]:
    """A wavelet that has only filters is followed by two steps that start as zeros."""
    return wavelet.steps or (Step("predict", (0.0,)), Step("update", (0.0,)))


def init_steps(channels: int, wavelet: Wavelet, reach: int = REACH) -> Parameters:
    """Returns zero offsets for each step, tap and channel, which leave `wavelet` unchanged."""
    return {
        f"{step.kind}_{index}": jnp.zeros((len(step.taps) + 2 * reach, channels), jnp.float32)
        for index, step in enumerate(_get_steps(wavelet))
    }


def compute_learned_taps(
    offsets: Parameters, wavelet: Wavelet, dtype: jnp.dtype, reach: int = REACH
) -> tuple[Wavelet, list[list[Array]]]:
    """Returns `wavelet` with steps widened by `reach`, and each step's per-channel taps."""
    margin = (0.0,) * reach
    steps = [
        Step(s.kind, (*margin, *s.taps, *margin), s.offset - reach) for s in _get_steps(wavelet)
    ]
    taps = [
        list(jnp.asarray(s.taps, dtype)[:, None] + offsets[f"{s.kind}_{index}"].astype(dtype))
        for index, s in enumerate(steps)
    ]
    return dataclasses.replace(wavelet, steps=tuple(steps)), taps


def pool_learned(x: Array, ndim: int, wavelet: Wavelet, offsets: Parameters) -> Array:
    """Applies `lift` with learned predict and update steps."""
    return subbands.pool_lift(x, ndim, *compute_learned_taps(offsets, wavelet, x.dtype))


def init_select(channels: int, ndim: int) -> Parameters:
    """Returns parameters that put most of the weight on the lowpass (71% for images)."""
    bands = 2**ndim
    return {
        "mixing": jnp.zeros((bands, bands, channels), jnp.float32),
        "bias": jnp.tile(
            _INITIAL_LOWPASS_LOGIT * jnp.eye(bands, 1, dtype=jnp.float32), (1, channels)
        ),
    }


def pool_select(x: Array, ndim: int, wavelet: Wavelet, parameters: Parameters) -> Array:
    """Returns a weighted sum of one level's subbands, with weights that depend on the input.

    For each example and channel, the weights are `softmax(bias + mixing @ fractions)`, where
    `fractions` holds the subbands' mean absolute values, normalized to a sum of 1.
    """
    bands = core.apply_optimization_barrier(subbands.compute_subbands(x, ndim, wavelet))
    axes = shapes.get_spatial_axes(ndim)
    magnitudes = jnp.stack([_compute_mean_magnitude(band, axes) for band in bands], -2)
    fractions = magnitudes / (magnitudes.sum(-2, keepdims=True) + _EPSILON)
    mixing = lax.broadcast_to_rank(parameters["mixing"].astype(x.dtype), fractions.ndim + 1)
    bias = lax.broadcast_to_rank(parameters["bias"].astype(x.dtype), fractions.ndim)
    weights = jax.nn.softmax(bias + (mixing * fractions[..., None, :, :]).sum(-2), -2)
    expanded = (jnp.expand_dims(weight, axes) for weight in jnp.unstack(weights, axis=-2))
    return functools.reduce(jnp.add, map(core.scale_channels, bands, expanded, strict=True))


def _compute_mean_magnitude(x: Array, axes: tuple[int, ...]) -> Array:
    """Returns the mean absolute value of each example and channel."""
    if len(axes) == 1 or not core.should_sum_rows_first(x):
        return jnp.abs(x).mean(axes)
    rows = core.apply_optimization_barrier(lax.collapse(x, -2))
    row = core.apply_optimization_barrier(jnp.abs(rows).mean([axis + 1 for axis in axes[:-1]]))
    return row.reshape(*row.shape[:-1], *x.shape[-2:]).mean(-2)
