"""The discrete wavelet transform at several levels (Mallat 1989)."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from wavejax.errors import InputError
from wavejax.pywt import arguments, banks
from wavejax.pywt.arguments import Axes, AxisSpecs, Data, ModeLike, ModesLike, WaveletLike, Wavelets
from wavejax.pywt.bands import (
    DetailFormat,
    Subbands,
    check_keys,
    check_list,
    convert_subbands,
    from_detail_dict,
    get_common_shape,
    to_detail_dict,
)
from wavejax.transforms import core


def wavedec(
    data: Data,
    wavelet: WaveletLike,
    mode: ModeLike = "symmetric",
    level: int | None = None,
    axis: int = -1,
) -> list[Array]:
    """The transform along one axis, at several levels.

    Args:
      data: Real or complex, of any shape.
      wavelet: A name from `wavelist(kind="discrete")`, or a `Wavelet`.
      mode: The signal extension mode: one of `Modes.modes`.
      level: The number of levels, by default `dwt_max_level`. More than that gives a warning.
      axis: The axis to transform.

    Returns:
      `[cA_n, cD_n, ..., cD_1]`: the approximation, then the details from coarse to fine.

    Raises:
      ValueError: As `dwt` does, and for a negative level.

    Example:
      >>> [len(band) for band in wavedec(range(16), "db2")]
      [6, 6, 9]
    """
    return _decompose_data(data, wavelet, mode, level, [axis], "array")


def waverec(
    coeffs: Sequence[Data], wavelet: WaveletLike, mode: ModeLike = "symmetric", axis: int = -1
) -> Array:
    """The inverse of `wavedec`.

    Args:
      coeffs: `[cA_n, cD_n, ..., cD_1]`.
      wavelet: The wavelet of the forward transform.
      mode: Its border mode.
      axis: Its axis.

    Returns:
      The signal. One of odd length comes back with one more sample at its end.

    Raises:
      ValueError: If `coeffs` is not such a list as `wavedec` gives, or its shapes do not fit.

    Example:
      >>> waverec(wavedec([3, 7, 1, 2], "haar"), "haar").round().tolist()
      [3.0, 7.0, 1.0, 2.0]
    """
    return _reconstruct_data(coeffs, wavelet, mode, [axis], "array")


def wavedec2(
    data: Data,
    wavelet: Wavelets,
    mode: ModesLike = "symmetric",
    level: int | None = None,
    axes: Sequence[int] = (-2, -1),
) -> list[Any]:
    """The transform along two axes, which by default are the last, at several levels.

    Args:
      data: Real or complex, with at least two axes.
      wavelet: One wavelet, or one for each axis.
      mode: One mode, or one for each axis.
      level: The number of levels, by default `dwtn_max_level`.
      axes: The two axes to transform.

    Returns:
      `[cA_n, (cH_n, cV_n, cD_n), ..., (cH_1, cV_1, cD_1)]`.

    Raises:
      ValueError: As `wavedecn` does, and unless there are two axes.

    Example:
      >>> cA, coarse, fine = wavedec2(jax.numpy.ones((8, 3, 32, 32)), "db2", level=2)
      >>> cA.shape, fine[0].shape
      ((8, 3, 10, 10), (8, 3, 17, 17))
    """
    return _decompose_data(data, wavelet, mode, level, arguments.check_two_axes(axes), "tuple")


def waverec2(
    coeffs: Sequence[Any],
    wavelet: Wavelets,
    mode: ModesLike = "symmetric",
    axes: Sequence[int] = (-2, -1),
) -> Array:
    """The inverse of `wavedec2`.

    Args:
      coeffs: `[cA_n, (cH_n, cV_n, cD_n), ..., (cH_1, cV_1, cD_1)]`.
      wavelet: The wavelet of the forward transform.
      mode: Its border mode.
      axes: Its axes.

    Returns:
      The array. An axis of odd length comes back with one more sample at its end.

    Raises:
      ValueError: As `waverec` does.

    Example:
      >>> waverec2(wavedec2([[1, 2], [3, 4]], "haar"), "haar").round().tolist()
      [[1.0, 2.0], [3.0, 4.0]]
    """
    return _reconstruct_data(coeffs, wavelet, mode, arguments.check_two_axes(axes), "tuple")


def wavedecn(
    data: Data,
    wavelet: Wavelets,
    mode: ModesLike = "symmetric",
    level: int | None = None,
    axes: Axes = None,
) -> list[Any]:
    """The transform along several axes, at several levels.

    Args:
      data: Real or complex, of any shape.
      wavelet: One wavelet, or one for each axis.
      mode: One mode, or one for each axis.
      level: The number of levels, by default `dwtn_max_level`. More than that gives a warning.
      axes: The axes to transform, by default all.

    Returns:
      `[cA_n, details_n, ..., details_1]`. A level's details are a dict with the keys of `dwtn`.

    Raises:
      ValueError: As `dwtn` does, and for a negative level or a repeated axis.

    Example:
      >>> cA, details = wavedecn(jax.numpy.ones((4, 4, 4)), "haar", level=1)
      >>> list(details)
      ['aad', 'ada', 'add', 'daa', 'dad', 'dda', 'ddd']
    """
    return _decompose_data(data, wavelet, mode, level, axes, "dict")


def waverecn(
    coeffs: Sequence[Any], wavelet: Wavelets, mode: ModesLike = "symmetric", axes: Axes = None
) -> Array:
    """The inverse of `wavedecn`.

    Args:
      coeffs: `[cA_n, details_n, ..., details_1]`. Keys that are left out stand for zeros.
      wavelet: The wavelet of the forward transform.
      mode: Its border mode.
      axes: Its axes.

    Returns:
      The array. An axis of odd length comes back with one more sample at its end.

    Raises:
      ValueError: As `waverec` does, and for a detail that is `None` or a key that does not fit.

    Example:
      >>> waverecn([jax.numpy.ones((2, 2, 2)), {}, {}], "haar").shape
      (8, 8, 8)
    """
    return _reconstruct_data(coeffs, wavelet, mode, axes, "dict")


def _decompose_data(
    data: Data,
    wavelet: Wavelets,
    mode: ModesLike,
    level: int | None,
    axes: Axes,
    detail_format: DetailFormat,
) -> list[Any]:
    x = arguments.as_inexact(data)
    specs = arguments.parse_axis_specs(x.ndim, wavelet, mode, axes)
    low, details = decompose(x, specs, arguments.get_level_count(level, x.shape, specs))
    return [low, *(from_detail_dict(bands, detail_format) for bands in details)]


def _reconstruct_data(
    coeffs: Sequence[Any],
    wavelet: Wavelets,
    mode: ModesLike,
    axes: Axes,
    detail_format: DetailFormat,
) -> Array:
    check_list(coeffs)
    detail_dicts = [to_detail_dict(details, detail_format) for details in coeffs[1:]]
    if detail_format == "dict" and any(
        band is None for bands in detail_dicts for band in bands.values()
    ):
        raise InputError("waverecn takes no None among the details. Leave that key out instead.")
    low = None if coeffs[0] is None else arguments.as_inexact(coeffs[0])
    details = [convert_subbands(bands) for bands in detail_dicts]
    coarsest = jax.tree.leaves([low, details[:1]])
    if not coarsest:
        raise InputError("The approximation or one of the coarsest details must be an array.")
    specs = arguments.parse_axis_specs(coarsest[0].ndim, wavelet, mode, axes)
    for bands in details:
        check_keys(bands, len(specs))
    return reconstruct(low, details, specs)


@core.jit_on_reuse("specs", "levels")
def decompose(x: Array, specs: AxisSpecs, levels: int) -> tuple[Array, list[Subbands]]:
    """Returns the approximation, and the details from coarse to fine."""
    details = []
    for _ in range(levels):
        details.append(banks.analyze_level(x, specs))
        x = details[-1].pop("a" * len(specs))
    return x, details[::-1]


@core.jit_on_reuse("specs")
def reconstruct(low: Array | None, details: list[Subbands], specs: AxisSpecs) -> Array:
    """Inverts `decompose`."""
    low, details = arguments.promote_dtypes((low, details))
    for bands in details:
        if low is not None:
            fitted = banks.trim_odd_axes(low, get_common_shape(bands), specs) if bands else low
            bands = bands | {"a" * len(specs): fitted}
        low = banks.synthesize_level(bands, specs)
    assert low is not None, "The coarsest level must have an array."
    return low
