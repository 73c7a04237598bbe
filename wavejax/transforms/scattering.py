"""Scattering on the dual-tree transform (Cotter 2019, "Uses of Complex Wavelets in Deep CNNs")."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from wavejax.errors import InputError
from wavejax.transforms import core, dtypes, dualtree, shapes
from wavejax.transforms.dtypes import get_accumulation_dtype, promote_half_precision
from wavejax.transforms.dualtree_filters import check_filter_names, make_tree_bank
from wavejax.transforms.polyphase import split_windows


class ScatterLabel(NamedTuple):
    """What one channel holds after one or more calls of `scatter` at one scale.

    Attributes:
      channel: The input channel that it comes from.
      orientations: For each order, first to last: the subband in degrees, or `None` for the
        lowpass.
    """

    channel: int | str
    orientations: tuple[int | None, ...]


class ScatterPath(NamedTuple):
    """What one channel of multi-scale scattering holds. For the lowpass both tuples are empty.

    Attributes:
      channel: The input channel that it comes from.
      orientations: For each order, first to last: the subband in degrees.
      levels: For each order: the subband's scale, where 1 is the finest.
    """

    channel: int | str
    orientations: tuple[int, ...]
    levels: tuple[int, ...]


def scatter(
    x: ArrayLike,
    *,
    levels: int = 1,
    max_order: int = 2,
    biort: str = "near_sym_a",
    qshift: str = "qshift_a",
    bias: float = 0.01,
) -> Array:
    """Scattering: the local averages of an image, and of the magnitudes of its oriented subbands.

    The first order is the magnitude of each dual-tree subband. Each further order takes the
    magnitudes of that one's coarser subbands (Bruna and Mallat 2013, "Invariant Scattering
    Convolution Networks"). The magnitude of `z` is `sqrt(|z|^2 + bias^2) - bias`, which is smooth
    at zero. Every map is then averaged down to the coarsest scale with a triangular window.

    Args:
      x: Shape `(..., H, W, C)`.
      levels: The number of scales.
      max_order: The maximum number of magnitudes on one path. One scale allows only one.
      biort: `"near_sym_a"` or `"near_sym_b"`, the filters of each order's finest scale.
      qshift: `"qshift_a"` or `"qshift_b"`, the filters of the coarser scales.
      bias: The smoothing constant of the magnitude.

    Returns:
      Shape `(..., H / 2**levels, W / 2**levels, P * C)`, rounded up, for `P` paths: 7 at one scale,
      and with two orders 49 at two, 127 at three and 241 at four. Channel `path * C + c` comes from
      input channel `c`, path 0 is the lowpass, and `scatter_labels` names them all.

    Raises:
      InputError: If `x` is too small for `levels`, or an option is out of range.

    Example:
      >>> scatter(jnp.ones((32, 32, 3))).shape
      (16, 16, 21)
      >>> scatter(jnp.ones((32, 32, 3)), levels=3).shape
      (4, 4, 381)
    """
    shapes.check_levels(levels, shapes.get_image_size(x))
    check_filter_names(biort, qshift)
    if not bias >= 1e-15:
        raise InputError(f"bias must be positive (1e-15 or more), got {bias}.")
    return _compute_scattering(
        dtypes.as_float(x), _list_paths(levels, max_order), levels, biort, qshift, bias
    )


def _list_paths(levels: int, max_order: int) -> tuple[tuple[int, ...], ...]:
    """Returns the increasing sequences of scales, in the order of the output."""
    if not isinstance(max_order, int | np.integer) or max_order < 1:
        raise InputError(f"max_order must be an integer of 1 or more, got {max_order!r}.")
    scales, orders = range(1, levels + 1), range(min(levels, max_order) + 1)
    return tuple(path for order in orders for path in itertools.combinations(scales, order))


@core.jit_on_reuse("paths", "levels", "biort", "qshift", "bias")
def _compute_scattering(
    x: Array, paths: Sequence[tuple[int, ...]], levels: int, biort: str, qshift: str, bias: float
) -> Array:
    cascade = functools.partial(
        _apply_cascade, paths=paths, levels=levels, biort=biort, qshift=qshift, bias=bias
    )
    x = core.unshard_axes(x, [-1])
    if levels > 1 or not core.is_large(x.size):
        return cascade(x)
    one_scale = functools.partial(_scatter_polyphase, biort=biort, bias=bias)
    return lax.platform_dependent(x, cpu=cascade, default=one_scale)


def _scatter_polyphase(x: Array, biort: str, bias: float) -> Array:
    """One scale with less memory traffic than `_apply_cascade`, but slower on a CPU.

    The filters downsample, so all that follows them is elementwise, and is one GPU kernel.
    """
    banks = [make_tree_bank(size, biort) for size in shapes.get_image_size(x)]
    outputs = core.filter_axes(banks, x, (-3, -2))
    # The tree with phases (p, q) of the detail image that is highpass along (v, h).
    details = [
        [outputs[2 * v + p + 5 * (2 * h + q)] for p, q in np.ndindex(2, 2)]
        for v, h in ((1, 0), (0, 1), (1, 1))
    ]

    @jax.checkpoint  # Else the gradient's factors would be stored beside the trees.
    def compute_channels(quarter_mean: Array, details: list[list[Array]]) -> Array:
        pairs = (dualtree.combine_trees(*map(promote_half_precision, trees)) for trees in details)
        magnitudes = [_compute_magnitude(*z, bias) for z in dualtree.sort_by_orientation(pairs)]
        # The product puts the lowpass into the other channels' kernel, and saves a copy of it.
        return jnp.concatenate([y.astype(x.dtype) for y in (4 * quarter_mean, *magnitudes)], -1)

    return compute_channels(outputs[-1], details)


def _apply_cascade(
    x: Array, paths: Sequence[tuple[int, ...]], levels: int, biort: str, qshift: str, bias: float
) -> Array:
    maps: dict[tuple[int, ...], list[Array]] = {(): [x]}
    outputs = []
    for path in paths:  # Each comes after the path that it continues.
        parts, scale = maps.pop(path), path[-1] if path else 0
        if (*path, levels) in paths:
            parts = [jnp.concatenate(parts, -1)]
            cascade = _iterate_levels(parts[0], levels - scale, biort, qshift, bias)
            for coarser, (low, magnitudes) in enumerate(cascade, scale + 1):
                maps[(*path, coarser)] = magnitudes
                if not scale and coarser == 1:
                    parts = [_average_windows(low)]
        if remaining_levels := levels - max(scale, 1):
            parts = [_average_with_triangle(jnp.concatenate(parts, -1), 2**remaining_levels)]
        outputs += parts
    return jnp.concatenate(outputs, -1).astype(x.dtype)


def _iterate_levels(
    x: Array, levels: int, biort: str, qshift: str, bias: float
) -> Iterator[tuple[Array, list[Array]]]:
    """Yields the lowpass and the six magnitudes of each level."""
    for level in range(levels):
        # Half precision is stored as it is only if no further level would compound its rounding.
        dtype = x.dtype if levels == 1 else get_accumulation_dtype(x.dtype)
        x, *details = dualtree.filter_level(x, level, biort, qshift, dtype, dtype)
        yield x, dualtree.sort_by_orientation(_compute_magnitudes(image, bias) for image in details)


def _average_windows(x: Array) -> Array:
    pair = (core.Filter((0.5, 0.5), 0),)
    banks = [
        core.make_correlation_bank(pair, n, n // 2, "zero", stride=2)
        for n in shapes.get_image_size(x)
    ]
    return core.filter_axes(banks, x, (-3, -2), get_accumulation_dtype(x.dtype))[0]


def _average_with_triangle(x: Array, stride: int) -> Array:
    """Downsamples with a triangular window of two strides, on a grid centred in the image."""
    triangle = tuple((1 - np.abs(np.arange(2 * stride) + 0.5 - stride) / stride) / stride)
    banks = []
    for size in shapes.get_image_size(x):
        window = core.Filter(triangle, -((stride + -size % stride) // 2))
        banks.append(
            core.make_correlation_bank(
                (window,), size, -(-size // stride), "symmetric", stride=stride
            )
        )
    return core.filter_axes(banks, x, (-3, -2))[0]


@jax.custom_jvp
def _compute_magnitude(real: Array, imaginary: Array, bias: float) -> Array:
    energy = real * real + imaginary * imaginary
    return energy / (jnp.sqrt(energy + bias * bias) + bias)  # No cancellation near zero.


_compute_magnitude.defjvps(
    lambda tangent, magnitude, real, _, bias: tangent * (real / (magnitude + bias)),
    lambda tangent, magnitude, _, imaginary, bias: tangent * (imaginary / (magnitude + bias)),
    None,
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _compute_magnitudes(image: Array, bias: float) -> list[Array]:
    """Returns the magnitudes of the two subbands of one detail image."""
    pair = dualtree.compute_complex_pair(promote_half_precision(image))
    return [_compute_magnitude(real, imaginary, bias) for real, imaginary in pair]


@_compute_magnitudes.defjvp
def _compute_magnitudes_jvp(
    bias: float, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[list[Array], list[Array]]:
    """Written as sums over the windows, so that its transpose is one loop over the image.

    For a window `[[a, b], [c, d]]`, the subbands' energies are `((a -+ d)^2 + (b +- c)^2) / 2`.
    """
    magnitudes = _compute_magnitudes(primals[0], bias)
    windows, tangent_windows = (
        split_windows(promote_half_precision(x)) for x in (*primals, *tangents)
    )
    signs = np.array([[-1, 1], [1, -1]], windows.dtype).reshape(2, 1, 2, 1)
    opposite = jnp.flip(windows, (-4, -2)) * lax.broadcast_to_rank(signs, windows.ndim)
    return magnitudes, [
        (slope * tangent_windows).sum((-4, -2)) * (0.5 / (magnitude + bias))
        for slope, magnitude in zip(
            (windows + opposite, windows - opposite), magnitudes, strict=True
        )
    ]


def scatter_labels(
    channels: int | Sequence[str], orders: int = 1, *, levels: int = 1, max_order: int = 2
) -> list[ScatterLabel] | list[ScatterPath]:
    """A label for each channel that `scatter` returns.

    Args:
      channels: The number of input channels, or their names.
      orders: How many times `scatter` was called at one scale, each time on its own result.
      levels: As given to `scatter`.
      max_order: As given to `scatter`.

    Returns:
      A `ScatterLabel` for each channel at one scale, and a `ScatterPath` at several.

    Raises:
      InputError: If both `orders` and `levels` are above 1.

    Example:
      >>> scatter_labels(["red", "green", "blue"], orders=2)[25]
      ScatterLabel(channel='green', orientations=(15, 15))
      >>> scatter_labels(1, levels=3)[-2]
      ScatterPath(channel=0, orientations=(135, 165), levels=(2, 3))
    """
    names = range(channels) if isinstance(channels, int) else channels
    if levels == 1:
        bands = itertools.product((None, *dualtree.ORIENTATIONS), repeat=orders)
        return [ScatterLabel(name, path[::-1]) for path in bands for name in names]
    if orders != 1:
        raise InputError("orders counts calls of scatter at one scale. With levels, use max_order.")
    return [
        ScatterPath(name, angles[::-1], path)
        for path in _list_paths(levels, max_order)
        for angles in itertools.product(dualtree.ORIENTATIONS, repeat=len(path))
        for name in names
    ]
