"""One level of the discrete wavelet transform (Mallat 1989), and single deeper subbands."""

import operator
from collections.abc import Mapping, Sequence
from typing import Literal

from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.pywt import arguments, banks
from wavejax.pywt.arguments import Axes, AxisSpec, Data, ModeLike, ModesLike, WaveletLike, Wavelets
from wavejax.pywt.bands import (
    Subbands,
    check_keys,
    convert_subbands,
    from_detail_dict,
    get_common_shape,
    to_detail_dict,
)
from wavejax.transforms import core

_analyze_level = core.jit_on_reuse("specs")(banks.analyze_level)


@core.jit_on_reuse("specs")
def _synthesize_level(bands: Subbands, specs: arguments.AxisSpecs) -> Array:
    return banks.synthesize_level(arguments.promote_dtypes(bands), specs)


def dwt(
    data: Data, wavelet: WaveletLike, mode: ModeLike = "symmetric", axis: int = -1
) -> tuple[Array, Array]:
    """One level of the transform along one axis.

    Args:
      data: Real or complex, of any shape.
      wavelet: A name from `wavelist(kind="discrete")`, or a `Wavelet`.
      mode: The signal extension mode: one of `Modes.modes`.
      axis: The axis to transform.

    Returns:
      The approximation and the detail, `(cA, cD)`. For `n` samples and filters of `f` taps, each
      has `(n + f - 1) // 2` values along the axis, or `(n + 1) // 2` in mode `periodization`.

    Raises:
      ValueError: For an unknown or continuous wavelet, an unknown mode, or a missing or empty axis.

    Example:
      >>> [band.shape for band in dwt([3, 7, 1, 1, -2, 5], "db2")]
      [(4,), (4,)]
    """
    bands = dwtn(data, wavelet, mode, [axis])
    return bands["a"], bands["d"]


def idwt(
    cA: Data, cD: Data, wavelet: WaveletLike, mode: ModeLike = "symmetric", axis: int = -1
) -> Array:
    """The inverse of `dwt`.

    Args:
      cA: The approximation, or `None` for zeros.
      cD: The detail, or `None` for zeros.
      wavelet: The wavelet of the forward transform.
      mode: Its border mode.
      axis: Its axis.

    Returns:
      The signal. One of odd length comes back with one more sample at its end.

    Raises:
      ValueError: If the subbands differ in shape, or are too short for the wavelet.

    Example:
      >>> idwt(*dwt([3, 7, 1], "db2"), "db2").round().tolist()
      [3.0, 7.0, 1.0, 1.0]
    """
    return idwtn({"a": cA, "d": cD}, wavelet, mode, [axis])


def dwt2(
    data: Data, wavelet: Wavelets, mode: ModesLike = "symmetric", axes: Sequence[int] = (-2, -1)
) -> tuple[Array, tuple[Array, Array, Array]]:
    """One level of the transform along two axes, which by default are the last.

    Args:
      data: Real or complex, with at least two axes.
      wavelet: One wavelet, or one for each axis.
      mode: One mode, or one for each axis.
      axes: The two axes to transform.

    Returns:
      `(cA, (cH, cV, cD))`: the approximation, and the horizontal, vertical and diagonal details.

    Raises:
      ValueError: As `dwtn` does, and unless there are two axes.

    Example:
      >>> cA, (cH, cV, cD) = dwt2([[1, 2], [3, 4]], "haar")
      >>> [round(band.item()) for band in (cA, cH, cV, cD)]
      [5, -2, -1, 0]
    """
    bands = dwtn(data, wavelet, mode, arguments.check_two_axes(axes))
    return bands["aa"], from_detail_dict(bands, "tuple")


def idwt2(
    coeffs: Sequence[Data],
    wavelet: Wavelets,
    mode: ModesLike = "symmetric",
    axes: Sequence[int] = (-2, -1),
) -> Array:
    """The inverse of `dwt2`.

    Args:
      coeffs: `(cA, (cH, cV, cD))`. A subband that is `None` stands for zeros.
      wavelet: The wavelet of the forward transform.
      mode: Its border mode.
      axes: Its axes.

    Returns:
      The array. An axis of odd length comes back with one more sample at its end.

    Raises:
      ValueError: If there is no subband, or the shapes differ.

    Example:
      >>> idwt2(([[4.0]], (None, None, None)), "haar").round().tolist()
      [[2.0, 2.0], [2.0, 2.0]]
    """
    low, details = coeffs
    bands = {"aa": low, **to_detail_dict(tuple(details), "tuple")}
    return idwtn(bands, wavelet, mode, arguments.check_two_axes(axes))


def dwtn(
    data: Data, wavelet: Wavelets, mode: ModesLike = "symmetric", axes: Axes = None
) -> Subbands:
    """`dwt` along each of several axes.

    Args:
      data: Real or complex, of any shape.
      wavelet: One wavelet, or one for each axis.
      mode: One mode, or one for each axis.
      axes: The axes to transform, by default all. One that is repeated is transformed again.

    Returns:
      A dict whose keys have a letter for each axis: `a` for approximation and `d` for detail.

    Raises:
      ValueError: As `dwt` does, and if the numbers of wavelets, modes and axes do not agree.

    Example:
      >>> list(dwtn([[1, 2], [3, 4]], "haar"))
      ['aa', 'ad', 'da', 'dd']
    """
    x = arguments.as_inexact(data)
    return _analyze_level(x, arguments.parse_axis_specs(x.ndim, wavelet, mode, axes, repeats=True))


def idwtn(
    coeffs: Mapping[str, Data], wavelet: Wavelets, mode: ModesLike = "symmetric", axes: Axes = None
) -> Array:
    """The inverse of `dwtn`.

    Args:
      coeffs: The subbands by their keys. One that is missing or `None` stands for zeros.
      wavelet: The wavelet of the forward transform.
      mode: Its border mode.
      axes: Its axes.

    Returns:
      The array. An axis of odd length comes back with one more sample at its end.

    Raises:
      ValueError: If there is no subband, a key does not fit the axes, or the shapes differ.

    Example:
      >>> idwtn({"aaa": [[[1.0]]]}, "haar").shape
      (2, 2, 2)
    """
    bands = convert_subbands(coeffs)
    ndim = len(get_common_shape(bands))
    axes = range(max(map(len, bands))) if axes is None else axes
    specs = arguments.parse_axis_specs(ndim, wavelet, mode, axes, repeats=True)
    check_keys(bands, len(specs))
    return _synthesize_level(bands, specs)


def downcoef(
    part: Literal["a", "d"],
    data: Data,
    wavelet: WaveletLike,
    mode: ModeLike = "symmetric",
    level: int = 1,
) -> Array:
    """One subband of one level of a 1-D signal, without the others.

    Args:
      part: `"a"` for the approximation, or `"d"` for the detail.
      data: The signal.
      wavelet: A name or a `Wavelet`.
      mode: The signal extension mode.
      level: The subband's level, where 1 is the finest.

    Returns:
      The subband, as `wavedec` gives it.

    Raises:
      ValueError: As `dwt` does, and if `data` is not 1-D or `level` is below 1.

    Example:
      >>> downcoef("a", [1, 2, 3, 4], "haar", level=2).round().tolist()
      [5.0]
    """
    return _analyze_subband(*_parse_subband_arguments(part, data, wavelet, mode, level))


def upcoef(
    part: Literal["a", "d"], coeffs: Data, wavelet: WaveletLike, level: int = 1, take: int = 0
) -> Array:
    """The signal that one 1-D subband stands for, with the filters' full overhang at both ends.

    Args:
      part: Whether `coeffs` is an approximation (`"a"`) or a detail (`"d"`).
      coeffs: The subband.
      wavelet: A name or a `Wavelet`.
      level: The subband's level.
      take: If above 0, only that many samples from the centre are returned.

    Returns:
      A 1-D signal. Each level turns `n` values into `2 n + f - 2`, for filters of `f` taps.

    Raises:
      ValueError: If `coeffs` is not 1-D, `level` is below 1, or `take` is negative.

    Example:
      >>> upcoef("d", [2], "haar", level=2).round().tolist()
      [1.0, 1.0, -1.0, -1.0]
    """
    if take < 0:
        raise InputError(f"take must not be negative, got {take}.")
    return _synthesize_subband(
        *_parse_subband_arguments(part, coeffs, wavelet, "zero", level), operator.index(take)
    )


def _parse_subband_arguments(
    part: str, data: Data, wavelet: WaveletLike, mode: ModeLike, level: int
) -> tuple[Array, AxisSpec, tuple[int, ...]]:
    """Returns the signal, its spec, and the subband's path: 0 for lowpass, 1 for highpass."""
    check_choice("part", part, ("a", "d"))
    x = arguments.as_inexact(data)
    if x.ndim != 1 or not x.size:
        raise InputError(f"upcoef and downcoef take one signal, got shape {x.shape}. Use jax.vmap.")
    if level < 1:
        raise InputError(f"level must be 1 or more, got {level}.")
    [spec] = arguments.parse_axis_specs(1, wavelet, mode, 0)
    return x, spec, (0,) * (level - 1) + ("ad".index(part),)


@core.jit_on_reuse("spec", "path")
def _analyze_subband(x: Array, spec: AxisSpec, path: tuple[int, ...]) -> Array:
    for band in path:
        [x] = core.filter_axis(
            banks.make_analysis_bank(spec, len(x)).select_blocks((band,)), [x], 0
        )
    return x


@core.jit_on_reuse("spec", "path", "take")
def _synthesize_subband(x: Array, spec: AxisSpec, path: tuple[int, ...], take: int) -> Array:
    for band in reversed(path):
        taps = spec.rec[band]
        size = 2 * len(x) + len(taps) - 2
        bank = core.make_correlation_bank((core.Filter(taps, 0),), size, len(x), "zero", stride=2)
        [x] = core.filter_axis(bank.T, [x], 0)
    first = (len(x) - take) // 2
    return x[first : first + take] if 0 < take < len(x) else x
