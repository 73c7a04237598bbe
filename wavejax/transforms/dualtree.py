"""The two-dimensional dual-tree complex wavelet transform (Kingsbury 2001)."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from wavejax.errors import InputError
from wavejax.transforms import core, pytrees
from wavejax.transforms import dualtree_filters as filters
from wavejax.transforms.dtypes import as_float, get_accumulation_dtype, promote_half_precision
from wavejax.transforms.shapes import check_levels, check_shape, get_image_size

ORIENTATIONS = (15, 45, 75, 105, 135, 165)
"""The direction, in degrees, of the edges that each of the six subbands responds to."""

Oriented = list[tuple[Array, Array]]
"""The real and imaginary parts of one level's six subbands, each `(..., h, w, C)`."""


_ORIENTATION_PAIRS = ((0, 5), (2, 3), (1, 4))
"""The orientations of the images that are highpass along the height, the width, and both."""

_SQRT_HALF = math.sqrt(0.5)
_AXES = (-3, -2)


@dataclasses.dataclass(frozen=True)
class DualTreeCoefficients:
    """The subbands of `dtcwt`, as a pytree that carries all that its inverse needs.

    Attributes:
      lowpass: Real, at twice the size of the coarsest bandpass.
      bandpass: Finest level first, each complex `(..., h, w, 6, C)`.
      size: The input's height and width.
      biort: The filters of level 1.
      qshift: The filters of the deeper levels.
    """

    lowpass: Array
    bandpass: tuple[Array, ...]
    size: tuple[int, int]
    biort: str
    qshift: str

    def __post_init__(self) -> None:
        """Normalises the fields, so that equal transforms have equal pytree structures."""
        if not isinstance(self.bandpass, list | tuple) or not self.bandpass:
            raise InputError("bandpass must be a list with one array for each level, finest first.")
        vars(self).update(size=tuple(map(int, self.size)))
        reference = next((band for band in self.bandpass if band is not None), self.lowpass)
        if reference is None:
            raise InputError("At least one band must be an array.")
        batch_shape = reference.shape[: -3 if reference is self.lowpass else -4]
        dtypes = (
            ("float64", "complex128")
            if _is_double_precision(reference)
            else ("float32", "complex64")
        )
        lowpass, *bandpass = (
            core.make_zeros(shape, dtypes[level > 0]) if band is None else band
            for level, (band, shape) in enumerate(
                self._pair_with_shapes(batch_shape, reference.shape[-1])
            )
        )
        vars(self).update(lowpass=lowpass, bandpass=tuple(bandpass))

    def replace(self, **changes: Any) -> DualTreeCoefficients:
        """Returns a copy with another `lowpass` or `bandpass`. `None` stands for zeros."""
        return dataclasses.replace(self, **changes)

    def _pair_with_shapes(
        self, batch_shape: Sequence[int], channels: int
    ) -> list[tuple[Any, tuple[int, ...]]]:
        """Returns the lowpass and each bandpass, each with its expected shape."""
        sizes = _get_lowpass_sizes(self.size, len(self.bandpass))
        shapes = [sizes[-1], *((height // 2, width // 2, 6) for height, width in sizes[1:])]
        bands = zip((self.lowpass, *self.bandpass), shapes, strict=True)
        return [(band, (*batch_shape, *shape, channels)) for band, shape in bands]


pytrees.register_dataclass(DualTreeCoefficients, ("lowpass", "bandpass"))


def dtcwt(
    x: ArrayLike, levels: int = 1, biort: str = "near_sym_a", qshift: str = "qshift_a"
) -> DualTreeCoefficients:
    """Splits images into a lowpass and six oriented, nearly shift-invariant subbands a level.

    Args:
      x: Shape `(..., H, W, C)`, of any size.
      levels: The number of scales.
      biort: `"near_sym_a"` or `"near_sym_b"`, the filters of level 1.
      qshift: `"qshift_a"` or `"qshift_b"`, the filters of the deeper levels.

    Returns:
      A real lowpass, and for each level, finest first, complex subbands `(..., h, w, 6, C)` at 15,
      45, 75, 105, 135 and 165 degrees.

    Raises:
      InputError: If `x` is complex or too small for `levels`, or a filter's name is unknown.

    Example:
      >>> coeffs = dtcwt(jnp.ones((32, 32, 3)), levels=2)
      >>> coeffs.lowpass.shape, [band.shape for band in coeffs.bandpass]
      ((16, 16, 3), [(16, 16, 6, 3), (8, 8, 6, 3)])
    """
    check_levels(levels, get_image_size(x))
    return _decompose_image(as_float(x), levels, biort, qshift)


@core.jit_on_reuse("levels", "biort", "qshift")
def _decompose_image(x: Array, levels: int, biort: str, qshift: str) -> DualTreeCoefficients:
    low, oriented = analyze_real(x, levels, biort, qshift)
    bandpass = tuple(jnp.stack([lax.complex(*band) for band in level], -2) for level in oriented)
    return DualTreeCoefficients(low, bandpass, get_image_size(x), biort, qshift)


def idtcwt(coeffs: DualTreeCoefficients) -> Array:
    """The inverse of `dtcwt`.

    Args:
      coeffs: What `dtcwt` returned, edited or not.

    Returns:
      Images of the input's shape, in the dtype of the lowpass.

    Raises:
      InputError: If a subband has the wrong shape.

    Example:
      >>> idtcwt(dtcwt(jnp.ones((15, 20, 3)), levels=2).replace(bandpass=[None, None])).shape
      (15, 20, 3)
    """
    if not isinstance(coeffs, DualTreeCoefficients):
        raise InputError("idtcwt takes the coefficients that dtcwt returns.")
    coeffs = coeffs.replace()  # `jax.tree.map` may have left `None` for a band.
    get_image_size(coeffs.lowpass)
    return _reconstruct_image(coeffs.replace(lowpass=as_float(coeffs.lowpass)))


@core.jit_on_reuse()
def _reconstruct_image(coeffs: DualTreeCoefficients) -> Array:
    low = promote_half_precision(coeffs.lowpass)
    for index, (band, shape) in enumerate(coeffs._pair_with_shapes(low.shape[:-3], low.shape[-1])):
        check_shape(f"bandpass[{index - 1}]" if index else "lowpass", band, shape)
    oriented = [
        [(z.real.astype(low.dtype), z.imag.astype(low.dtype)) for z in jnp.unstack(level, axis=-2)]
        for level in coeffs.bandpass
    ]
    image = synthesize_real(low, oriented, coeffs.size, coeffs.biort, coeffs.qshift)
    return image.astype(coeffs.lowpass.dtype)


def _is_double_precision(band: Array) -> bool:
    return jnp.result_type(band) in (jnp.float64, jnp.complex128)


def analyze_real(
    x: Array, levels: int, biort: str = "near_sym_a", qshift: str = "qshift_a"
) -> tuple[Array, list[Oriented]]:
    """Computes `dtcwt` with separate real and imaginary parts, as the layers use it."""
    oriented, input_dtype, dtype = [], x.dtype, get_accumulation_dtype(x.dtype)
    for level in range(levels):
        lowpass_dtype = input_dtype if level == levels - 1 else dtype
        x, *details = filter_level(x, level, biort, qshift, lowpass_dtype, dtype)
        oriented.append(sort_by_orientation(map(compute_complex_pair, details)))
    return x, oriented


def filter_level(
    x: Array, level: int, biort: str, qshift: str, lowpass_dtype: DTypeLike, detail_dtype: DTypeLike
) -> list[Array]:
    """Returns the lowpass and the three detail images of `level`, counted from 0."""
    filters.check_filter_names(biort, qshift)
    banks = [filters.make_analysis_bank(size, level, biort, qshift) for size in x.shape[-3:-1]]
    return core.filter_axes(banks, x, _AXES, [lowpass_dtype, *[detail_dtype] * 3])


def compute_complex_pair(image: Array) -> Oriented:
    """Returns the two subbands of a detail image, whose 2x2 windows hold the four trees."""
    a, c, b, d = core.filter_axes(list(map(_make_polyphase_bank, image.shape[-3:-1])), image, _AXES)
    return combine_trees(a, b, c, d)


def combine_trees(a: Array, b: Array, c: Array, d: Array) -> Oriented:
    """Returns the two complex subbands of the trees in the 2x2 windows `[[a, b], [c, d]]`."""
    return [
        (_SQRT_HALF * (a - d), _SQRT_HALF * (b + c)),
        (_SQRT_HALF * (a + d), _SQRT_HALF * (b - c)),
    ]


def sort_by_orientation[T](pairs: Iterable[Sequence[T]]) -> list[T]:
    """Flattens the pairs of the three detail images into the order of `ORIENTATIONS`."""
    bands = dict(zip(itertools.chain(*_ORIENTATION_PAIRS), itertools.chain(*pairs), strict=True))
    return [bands[index] for index in range(6)]


def synthesize_real(
    low: Array,
    oriented: Sequence[Oriented],
    size: tuple[int, int],
    biort: str = "near_sym_a",
    qshift: str = "qshift_a",
) -> Array:
    """Inverts `analyze_real`."""
    sizes = _get_lowpass_sizes(size, len(oriented))
    for level, bands in reversed(list(enumerate(oriented))):
        details = [
            _merge_complex_pair(bands[first], bands[second]) for first, second in _ORIENTATION_PAIRS
        ]
        banks = [
            filters.make_synthesis_bank(length, level, biort, qshift) for length in sizes[level]
        ]
        low = core.merge_subbands(banks, [low, *details], _AXES)
        for axis, length in zip(_AXES, sizes[level], strict=True):
            start = filters.get_padding(length, level)[0]
            low = lax.slice_in_dim(low, start, start + length, axis=axis)
    return low


def _merge_complex_pair(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
    """Inverts `compute_complex_pair`."""
    (re1, im1), (re2, im2) = first, second
    banks = [_make_polyphase_bank(2 * size).T for size in re1.shape[-3:-1]]
    return _SQRT_HALF * core.merge_subbands(
        banks, [re2 + re1, im1 - im2, im1 + im2, re2 - re1], _AXES
    )


def _make_polyphase_bank(size: int) -> core.Bank:
    samples = (core.Filter((1,), 0), core.Filter((1,), 1))
    return core.make_correlation_bank(samples, size, size // 2, "zero", stride=2)


def _get_lowpass_sizes(size: tuple[int, int], levels: int) -> list[tuple[int, ...]]:
    """Returns the size of the input, then that of the lowpass after each level."""
    sizes: list[tuple[int, ...]] = [size]
    for level in range(levels):
        sizes.append(tuple(filters.get_lowpass_size(n, level) for n in sizes[-1]))
    return sizes
