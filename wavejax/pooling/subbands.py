"""Pools made of the subbands of one level of a wavelet transform, on axes of even lengths."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.errors import InputError
from wavejax.pooling import classic, haar
from wavejax.transforms import core, decomposition, dtypes, shapes
from wavejax.transforms.lifting import Taps
from wavejax.transforms.wavelets import Wavelet, WaveletLike, centred, get_wavelet

NEGATIVE_SLOPE = 0.01
"""The slope of the leaky ReLU below zero."""


def pool_lift(x: Array, ndim: int, wavelet: Wavelet, taps: Taps | None = None) -> Array:
    """Applies the lowpass filter and a leaky ReLU along each axis, the last one first."""
    if ndim == 2 and taps is None and wavelet == get_wavelet("haar"):
        return _pool_haar_lift(x, ndim)
    for axis in shapes.get_spatial_axes(ndim)[::-1]:
        x = _apply_leaky_relu(
            decomposition.analyze_level(x, wavelet, wavelet.mode, [axis], taps)[0]
        )
    return x


def pool_lowpass(x: Array, ndim: int, wavelet: Wavelet) -> Array:
    """Inverts level 2 of a two-level transform (Williams and Li 2018): the level-1 lowpass."""
    if wavelet == get_wavelet("haar"):
        return 2 ** (ndim / 2) * classic.pool_average(x, ndim)
    return compute_subbands(x, ndim, wavelet)[0]


def compute_subbands(x: Array, ndim: int, wavelet: Wavelet) -> list[Array]:
    """Returns the lowpass and the details: for images, horizontal, vertical and diagonal."""
    return decomposition.analyze_level(x, wavelet, wavelet.mode, shapes.get_spatial_axes(ndim))


def stack_subbands(x: Array, ndim: int, wavelet: Wavelet) -> Array:
    """Returns the result of `compute_subbands`, concatenated along the channels."""
    if wavelet == get_wavelet("haar"):
        return haar.analyze(x, ndim)
    return jnp.concatenate(compute_subbands(x, ndim, wavelet), -1)


def compute_leaky_subbands(x: Array, ndim: int, wavelet: Wavelet) -> list[Array]:
    """Returns the subbands, with a leaky ReLU after the pass along each axis."""
    subbands = [x]
    for axis in shapes.get_spatial_axes(ndim)[::-1]:
        pairs = (
            decomposition.analyze_level(subband, wavelet, wavelet.mode, [axis])
            for subband in subbands
        )
        subbands = [_apply_leaky_relu(band) for pair in pairs for band in pair]
    return subbands


def unpool(
    x: ArrayLike,
    *,
    wavelet: WaveletLike = "haar",
    ndim: int = 2,
    output_size: int | Sequence[int] | None = None,
) -> Array:
    """Inverts `pool(x, "lift2")` exactly, for the decoder of a U-Net.

    Args:
      x: Shape `(..., H, W, 4 C)`. In general it has `ndim` axes before `2**ndim * C` channels.
      wavelet: As given to `pool`.
      ndim: 1 for signals, 2 for images, 3 for volumes and video.
      output_size: The spatial size before pooling, which restores an odd size that was pooled with
        `padding="SAME"`. An integer applies to every axis. `None` doubles the size of `x`.

    Returns:
      Shape `(..., *output_size, C)`.

    Raises:
      InputError: If the channel count is not a multiple of `2**ndim`, or `output_size` does not
        halve, rounding up, to the size of `x`.

    Example:
      >>> unpool(jnp.ones((4, 4, 12)), wavelet="db2", output_size=(7, 8)).shape
      (7, 8, 3)
    """
    input_size = shapes.get_spatial_size(x, ndim)
    x = dtypes.as_float(x)
    if x.shape[-1] % 2**ndim:
        raise InputError(f"x must have a multiple of {2**ndim} channels, got {x.shape[-1]}.")
    if output_size is None:
        output_size = [2 * length for length in input_size]
    size = np.full(ndim, output_size) if np.ndim(output_size) == 0 else np.asarray(output_size)
    if size.dtype.kind not in "iu" or ((size + 1) // 2).tolist() != list(input_size):
        raise InputError(
            f"output_size must be twice the spatial size of x, {input_size}, or one less along any "
            f"axis, got {output_size}."
        )
    return _unpool(x, centred(wavelet), tuple(size.tolist()))


@core.jit_on_reuse("wavelet", "output_size")
def _unpool(x: Array, wavelet: Wavelet, output_size: tuple[int, ...]) -> Array:
    axes = shapes.get_spatial_axes(len(output_size))
    promoted = dtypes.promote_half_precision(core.unshard_axes(x, [-1]))
    if wavelet == get_wavelet("haar"):
        y = haar.synthesize(promoted, len(axes))
    else:
        even_size = [2 * x.shape[axis] for axis in axes]
        subbands = jnp.split(promoted, 2 ** len(axes), -1)
        y = decomposition.synthesize_level(subbands, even_size, wavelet, wavelet.mode, axes)
    return y[(..., *map(slice, output_size), slice(None))].astype(x.dtype)


def _apply_leaky_relu(x: Array) -> Array:
    return jax.nn.leaky_relu(x, NEGATIVE_SLOPE)


def _evaluate_haar_lift(phases: Sequence[Array]) -> tuple[Array, Array]:
    """Haar's lowpass is `(even + odd) / sqrt(2)`. The code has a bit for each negative sum.

    With `jax.nn.leaky_relu`, or with bits that reuse the sums, a GPU would materialize the sums.
    """

    def rectify(x: Array) -> Array:
        return jnp.maximum(x, NEGATIVE_SLOPE * x)

    a, b, c, d = phases
    y = rectify(rectify(a + b) + rectify(c + d)) * 0.5
    signs = enumerate((a < -b, c < -d, y < 0))
    return y, jnp.asarray(sum(negative.astype(np.int8) * 2**bit for bit, negative in signs))


def _compute_haar_slopes(code: Array, index: Array) -> Array:
    is_row_negative = jnp.where(index < 2, code & 1, code & 2) > 0
    return jnp.where(is_row_negative, NEGATIVE_SLOPE, 1.0) * jnp.where(
        code >= 4, 0.5 * NEGATIVE_SLOPE, 0.5
    )


_pool_haar_lift = classic.make_piecewise_linear_pool(_evaluate_haar_lift, _compute_haar_slopes)
