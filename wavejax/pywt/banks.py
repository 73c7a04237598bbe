"""One level of the decimated and of the stationary transform, as banks of the filter core."""

import bisect
from collections.abc import Iterator, Sequence

import pywt
from jax import Array, lax

from wavejax.errors import InputError
from wavejax.pywt.arguments import AxisSpec, AxisSpecs, Taps
from wavejax.pywt.bands import Subbands, check_keys, get_common_shape, list_subband_keys
from wavejax.transforms import core


def make_analysis_bank(spec: AxisSpec, size: int) -> core.Bank:
    """Returns the bank from `size` samples to the approximation and the detail."""
    min_size = 2 if spec.mode in ("reflect", "antireflect") else 1
    if size < min_size:
        raise InputError(
            f"Axis {spec.axis} has {size} samples, and mode {spec.mode!r} needs {min_size} or more."
        )
    return _make_decimated_bank([taps[::-1] for taps in spec.dec], size, spec.mode)


def make_synthesis_bank(spec: AxisSpec, count: int) -> core.Bank:
    """Returns the bank from two subbands of `count` coefficients to the signal."""
    periodic = spec.mode == "periodization"
    size = 2 * count if periodic else 2 * count - len(spec.rec[0]) + 2
    if size < 1:
        raise InputError(
            f"Bands of {count} values along axis {spec.axis} are too short for filters of "
            f"{len(spec.rec[0])} taps. Use the wavelet and the mode of the decomposition."
        )
    return _make_decimated_bank(spec.rec, size, spec.mode if periodic else "zero").T


def _make_decimated_bank(filters: Sequence[Taps], size: int, mode: str) -> core.Bank:
    length = len(filters[0])
    count = pywt.dwt_coeff_len(size, length, mode)
    if mode == "periodization":
        centred = tuple(core.Filter(taps, 1 - length // 2) for taps in filters)
        return core.make_correlation_bank(
            centred, size, count, "periodic", stride=2, padding=(0, size % 2)
        )
    overhanging = tuple(core.Filter(taps, 2 - length) for taps in filters)
    return core.make_correlation_bank(overhanging, size, count, mode, stride=2)


def _make_undecimated_bank(
    filters: Sequence[Taps], size: int, gain: float, dilation: int
) -> core.Bank:
    start = dilation * (1 - len(filters[0]) // 2)
    scaled = tuple(core.Filter(tuple(gain * tap for tap in taps), start) for taps in filters)
    return core.make_correlation_bank(scaled, size, size, "periodic", dilation=dilation)


def analyze_level(x: Array, specs: AxisSpecs) -> Subbands:
    """Computes one decimated level. An axis may be repeated."""
    shape, banks = list(x.shape), []
    for spec in specs:
        banks.append(make_analysis_bank(spec, shape[spec.axis]))
        shape[spec.axis] = banks[-1].output_sizes[0]
    return _split_subbands(banks, x, specs)


def synthesize_level(bands: Subbands, specs: AxisSpecs) -> Array:
    """Inverts `analyze_level`. Missing subbands are zeros."""
    shape, banks = list(get_common_shape(bands)), []
    for spec in reversed(specs):
        banks.append(make_synthesis_bank(spec, shape[spec.axis]))
        shape[spec.axis] = banks[-1].output_sizes[0]
    return _merge_subbands(banks[::-1], bands, specs)


def analyze_stationary_level(x: Array, specs: AxisSpecs, level: int, norm: bool) -> Subbands:
    """Computes one undecimated level, counted from 0."""
    gain, folding = 0.5**0.5 if norm else 1.0, _Folding(x.shape, specs, level)
    banks = [
        _make_undecimated_bank([taps[::-1] for taps in spec.dec], size, gain, dilation)
        for spec, size, dilation in folding.iterate_axes()
    ]
    bands = _split_subbands(banks, folding.fold(x), folding.get_folded_specs())
    return {key: folding.unfold(band) for key, band in bands.items()}


def synthesize_stationary_level(bands: Subbands, specs: AxisSpecs, level: int, norm: bool) -> Array:
    """Inverts `analyze_stationary_level`, as the mean of the inverses of both phases."""
    gain, folding = 0.5**0.5 if norm else 0.5, _Folding(get_common_shape(bands), specs, level)
    banks = [
        _make_undecimated_bank(spec.rec, size, gain, dilation).T
        for spec, size, dilation in folding.iterate_axes()
    ]
    folded = {key: folding.fold(band) for key, band in bands.items()}
    return folding.unfold(_merge_subbands(banks, folded, folding.get_folded_specs()))


class _Folding:
    """Dilating filters by `d` equals filtering the first of the axes `(n / d, d)`.

    Folded so, the borders stay short at any level. But XLA is slow to compile and to run loops over
    a few innermost values, so an axis that would leave only a few is dilated instead.
    """

    def __init__(self, shape: Sequence[int], specs: AxisSpecs, level: int) -> None:
        self.shape, self.specs, self.dilation = shape, specs, 2**level
        self.axes = [
            axis
            for axis in sorted(spec.axis for spec in specs)
            if level and not core.is_narrow([self.dilation, *shape[axis + 1 :]])
        ]

    def iterate_axes(self) -> Iterator[tuple[AxisSpec, int, int]]:
        """Yields each axis's spec, its folded length, and the remaining dilation."""
        for spec in self.specs:
            phases = self.dilation if spec.axis in self.axes else 1
            yield spec, self.shape[spec.axis] // phases, self.dilation // phases

    def get_folded_specs(self) -> AxisSpecs:
        """Returns the specs with the axis numbers of the folded array."""
        return tuple(
            a._replace(axis=a.axis + bisect.bisect_left(self.axes, a.axis)) for a in self.specs
        )

    def fold(self, x: Array) -> Array:
        x = core.unshard_axes(x, self.axes)
        for axis in reversed(self.axes):  # An explicit mesh allows one at a time.
            folded = (x.shape[axis] // self.dilation, self.dilation)
            x = x.reshape(*x.shape[:axis], *folded, *x.shape[axis + 1 :])
        return x

    def unfold(self, x: Array) -> Array:
        for axis in self.axes:
            x = lax.collapse(x, axis, axis + 2)
        return x


def trim_odd_axes(x: Array, shape: Sequence[int], specs: AxisSpecs) -> Array:
    """Drops the extra sample that an axis of odd length has after reconstruction."""
    for spec in specs:
        if x.ndim == len(shape) and x.shape[spec.axis] == shape[spec.axis] + 1:
            x = lax.slice_in_dim(x, 0, shape[spec.axis], axis=spec.axis)
    return x


# In the core's order the first axis changes fastest, so its keys are PyWavelets' read backwards.
def _split_subbands(banks: Sequence[core.Bank], x: Array, specs: AxisSpecs) -> Subbands:
    bands = core.filter_axes(banks, x, [spec.axis for spec in specs])
    return {key[::-1]: band for key, band in zip(list_subband_keys(len(specs)), bands, strict=True)}


def _merge_subbands(banks: Sequence[core.Bank], bands: Subbands, specs: AxisSpecs) -> Array:
    check_keys(bands, len(specs))
    ordered = [bands.get(key[::-1]) for key in list_subband_keys(len(specs))]
    return core.merge_subbands(banks, ordered, [spec.axis for spec in specs])
