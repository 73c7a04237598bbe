"""PyWavelets' many ways to give data, wavelets, modes and axes, each normalised."""

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pywt
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from wavejax.errors import InputError
from wavejax.transforms import core
from wavejax.transforms.dtypes import copy_to_device, get_common_dtype

Data = Any
"""A JAX array, or anything that NumPy makes an array of."""
type WaveletLike = str | pywt.Wavelet
type Wavelets = WaveletLike | Sequence[WaveletLike]
ModeLike = str | int
ModesLike = ModeLike | Sequence[ModeLike]
Axes = int | Sequence[int] | None
Taps = tuple[float, ...]

_MODE_NAMES = {getattr(pywt.Modes, name): name for name in pywt.Modes.modes}


class AxisSpec(NamedTuple):
    """The transform along one axis. It is hashable, so that it can be a static argument.

    Attributes:
      axis: Counted from the start.
      dec: The lowpass and the highpass filter of the decomposition, of one even length.
      rec: Those of the reconstruction.
      mode: The name of the border mode.
    """

    axis: int
    dec: tuple[Taps, ...]
    rec: tuple[Taps, ...]
    mode: str


AxisSpecs = tuple[AxisSpec, ...]


def as_array(data: Data) -> Array:
    """Converts `data` to a JAX array of its dtype, or of the nearest one that JAX has."""
    if isinstance(data, Array):
        return data
    try:
        values = np.asarray(data)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(data)
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind in "OSU" or dtype == np.longdouble:
        dtype = np.dtype(float)
    elif dtype == np.clongdouble:
        dtype = np.dtype(complex)
    elif dtype.kind in "iu" and dtype.itemsize == 8 and not _is_representable(values):
        dtype = np.dtype(float)
    return copy_to_device(values.astype(dtype, copy=False))


def _is_representable(integers: np.ndarray) -> bool:
    """Unless 64 bits are enabled, JAX would wrap larger integers around to 32 bits."""
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(integers.dtype))
    return bool(limits.min <= integers.min(initial=0) and integers.max(initial=0) <= limits.max)


def as_inexact(data: Data) -> Array:
    """As in PyWavelets, integers become the default float, and half precision becomes float32."""
    x = as_array(data)
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return core.convert_dtype(x, float)
    return core.convert_dtype(x, jnp.float32) if x.dtype.itemsize < 4 else x


def promote_dtypes[T](bands: T) -> T:
    """Casts all arrays of a pytree to their common dtype."""
    dtype = get_common_dtype(bands)
    return jax.tree.map(lambda band: band.astype(dtype), bands)


def as_wavelet(wavelet: WaveletLike) -> pywt.Wavelet:
    """Returns the discrete wavelet of that name, or the given one."""
    resolved = _get_named_wavelet(wavelet) if isinstance(wavelet, str) else wavelet
    if not isinstance(resolved, pywt.Wavelet):
        raise InputError(
            f"This transform takes a discrete wavelet's name or a pywt.Wavelet, got {wavelet!r}. "
            "See wavelist(kind='discrete'); continuous wavelets are for cwt."
        )
    return resolved


_get_named_wavelet = functools.cache(pywt.DiscreteContinuousWavelet)


def get_mode_name(mode: ModeLike) -> str:
    """Returns the name of a mode, which may be one of the integers in `Modes`."""
    return _MODE_NAMES[pywt.Modes.from_object(mode)]


def normalize_axes(axes: Axes, ndim: int, *, repeats: bool = False) -> tuple[int, ...]:
    """Returns non-negative axes. `None` means all of them."""
    if ndim < 1:
        raise InputError("The data must have at least one axis, got a scalar.")
    argument = range(ndim) if axes is None else np.atleast_1d(axes).tolist()
    normalized_axes = tuple(normalize_axis_index(axis, ndim) for axis in argument)
    if not normalized_axes:
        raise InputError("axes must name at least one axis.")
    if not repeats and len(set(normalized_axes)) < len(normalized_axes):
        raise InputError(f"The axes must be unique, got {axes} for data with {ndim} axes.")
    return normalized_axes


def check_two_axes(axes: Sequence[int]) -> Sequence[int]:
    """Returns `axes`, or raises InputError unless there are two."""
    if len(axes) != 2:
        raise InputError(f"A 2-D transform takes two axes, got {axes}.")
    return axes


def broadcast_to_axes[T](
    name: str, argument: Any, count: int, convert: Callable[[Any], T]
) -> list[T]:
    """Returns `count` converted values, from one value or a sequence with one for each axis."""
    values = list(argument) if isinstance(argument, list | tuple | np.ndarray) else [argument]
    if len(values) not in (1, count):
        raise InputError(f"Give one {name}, or one for each of {count} axes, got {len(values)}.")
    return [convert(value) for value in values] * (count // len(values))


def parse_axis_specs(
    ndim: int, wavelet: Wavelets, mode: ModesLike, axes: Axes, *, repeats: bool = False
) -> AxisSpecs:
    """Returns the wavelet and mode of each transformed axis of an array of rank `ndim`."""
    normalized_axes = normalize_axes(axes, ndim, repeats=repeats)
    taps = broadcast_to_axes("wavelet", wavelet, len(normalized_axes), _get_taps)
    modes = broadcast_to_axes("mode", mode, len(normalized_axes), get_mode_name)
    return tuple(
        AxisSpec(axis, filters[:2], filters[2:], name)
        for axis, filters, name in zip(normalized_axes, taps, modes, strict=True)
    )


def _get_taps(wavelet: WaveletLike) -> tuple[Taps, ...]:
    return _read_taps(as_wavelet(wavelet))


@functools.lru_cache(maxsize=256)
def _read_taps(wavelet: pywt.Wavelet) -> tuple[Taps, ...]:
    return tuple(map(tuple, wavelet.filter_bank))


def get_level_count(level: int | None, shape: Sequence[int], specs: AxisSpecs) -> int:
    """Returns the level count of a decimated transform. `None` means `dwt_max_level`."""
    max_level = min(pywt.dwt_max_level(shape[spec.axis], len(spec.dec[0])) for spec in specs)
    count = max_level if level is None else operator.index(level)
    if count < 0:
        raise InputError(f"level must not be negative, got {level}.")
    if count > max_level:
        warnings.warn(
            f"Level value of {level} is too high: past level {max_level}, the borders reach every "
            "coefficient.",
            stacklevel=4,
        )
    return count
