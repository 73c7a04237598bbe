"""The levels of the critically sampled transforms. The callers validate the options.

Fixed taps on floats are multiplied out into one filter bank. Integers and learned taps go through
the lifting steps one by one.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from scipy import sparse

from wavejax.errors import InputError
from wavejax.transforms import banded, core, dtypes, lifting
from wavejax.transforms.coefficients import LiftingCoefficients, list_detail_keys
from wavejax.transforms.lifting import Taps
from wavejax.transforms.wavelet_banks import make_analysis_bank, make_synthesis_bank
from wavejax.transforms.wavelets import Mode, Step, Wavelet


@core.jit_on_reuse("wavelet", "levels", "mode", "axes", "keyed")
def decompose(
    x: Array,
    wavelet: Wavelet,
    levels: int,
    mode: Mode,
    axes: tuple[int, ...],
    taps: Taps | None = None,
    keyed: bool = False,
) -> LiftingCoefficients[Any]:
    """Computes `lwt`, `lwt2` or `lwtn`. `taps` replaces the taps of the wavelet's steps."""
    integer_type = x.dtype.name if jnp.issubdtype(x.dtype, jnp.integer) else None
    if integer_type:
        x = x.astype(_get_lifting_dtype(integer_type))
    lowpass, details, keys = x, [], list_detail_keys(len(axes))
    for level in range(1, levels + 1):
        lowpass_dtype = x.dtype if level == levels else dtypes.get_accumulation_dtype(x.dtype)
        subband_dtypes: list[DTypeLike] = [lowpass_dtype, *[x.dtype] * len(keys)]
        lowpass, *subbands = analyze_level(lowpass, wavelet, mode, axes, taps, subband_dtypes)
        details.append(dict(zip(keys, subbands, strict=True)))
    size, is_learned = tuple(x.shape[axis] for axis in axes), taps is not None
    return LiftingCoefficients(
        lowpass, tuple(details), wavelet, mode, size, axes, integer_type, is_learned, keyed
    )


def reconstruct(coeffs: LiftingCoefficients[Any], taps: Taps | None = None) -> Array:
    """Inverts `decompose`, for subbands that may have been edited."""
    coeffs = coeffs.replace()  # `jax.tree.map` may have left `None` for a subband.
    if not coeffs.integer_type:
        coeffs = jax.tree.map(dtypes.as_float, coeffs)
    elif not all(jnp.issubdtype(band.dtype, jnp.integer) for band in jax.tree.leaves(coeffs)):
        raise InputError(
            "The subbands of integer=True must stay integers: use jnp.round(band).astype(int)."
        )
    return _reconstruct_signal(coeffs, taps)


@core.jit_on_reuse()
def _reconstruct_signal(coeffs: LiftingCoefficients[Any], taps: Taps | None) -> Array:
    integer_type = coeffs.integer_type
    dtype = _get_lifting_dtype(integer_type) if integer_type else dtypes.get_common_dtype(coeffs)
    coeffs = jax.tree.map(lambda band: band.astype(dtype), coeffs)
    x, details, sizes = coeffs.lowpass, coeffs.checked_levels(), coeffs.level_sizes()
    for level in reversed(range(len(details))):
        output_dtype = dtypes.get_accumulation_dtype(dtype) if level else dtype
        options = (coeffs.wavelet, coeffs.mode, coeffs.axes, taps, output_dtype)
        x = synthesize_level([x, *details[level]], sizes[level], *options)
    if integer_type:  # Edited subbands may leave the input's range.
        limits = jnp.iinfo(integer_type)
        x = jnp.clip(x, limits.min, min(limits.max, jnp.iinfo(dtype).max)).astype(integer_type)
    return x


def _get_lifting_dtype(integer_type: str) -> jnp.dtype:
    return jnp.dtype(jnp.int64 if jnp.dtype(integer_type).itemsize == 8 else jnp.int32)


def analyze_level(
    x: Array,
    wavelet: Wavelet,
    mode: Mode,
    axes: Sequence[int],
    taps: Taps | None = None,
    subband_dtypes: list[DTypeLike] | None = None,
) -> list[Array]:
    """Returns one level's lowpass, then its details in the order of `list_detail_keys`.

    The subbands have `subband_dtypes`, or by default the dtype of `x`.
    """
    subband_dtypes = subband_dtypes or [x.dtype] * 2 ** len(axes)
    if _has_fixed_filters(x, taps):
        banks = [make_analysis_bank(x.shape[axis], wavelet, mode) for axis in axes]
        return core.filter_axes(banks, x, axes, subband_dtypes)

    def analyze_axes(split_axis: Callable[[Array, int], Sequence[Array]], x: Array) -> list[Array]:
        subbands = [x]
        for axis in axes:
            pairs = [split_axis(band, axis) for band in subbands]
            subbands = [pair[output] for output in (0, 1) for pair in pairs]
        return [band.astype(dtype) for band, dtype in zip(subbands, subband_dtypes, strict=True)]

    def apply_steps(x: Array, axis: int) -> Sequence[Array]:
        return _analyze_by_lifting(dtypes.promote_half_precision(x), wavelet, mode, axis, taps)

    def apply_matrices(x: Array, axis: int) -> Sequence[Array]:
        return banded.apply_linear_map(apply_steps, patterns[axis], x, axis)

    if taps is not None and core.is_large(x.size) and banded.has_many_signals(x, axes):
        patterns = {axis: _make_sparsity_patterns(x.shape[axis], wavelet, mode) for axis in axes}
        if all(map(banded.has_short_rows, patterns.values())):
            return lax.platform_dependent(
                x,
                cpu=functools.partial(analyze_axes, apply_steps),
                default=functools.partial(analyze_axes, apply_matrices),
            )
    return analyze_axes(apply_steps, x)


def _make_sparsity_patterns(size: int, wavelet: Wavelet, mode: Mode) -> Sequence[sparse.csr_array]:
    """Returns matrices with a nonzero wherever the lowpass and highpass can have one."""
    bank = make_analysis_bank(size, _remove_steps(wavelet), mode)
    even, odd = (abs(bank.expand_rows(output, 0, range(size))) for output in (0, 1))
    steps = tuple(Step(s.kind, (1.0,) * len(s.taps), s.offset) for s in wavelet.steps)
    return lifting.apply_steps(even, odd, dataclasses.replace(wavelet, steps=steps), mode, 0)


def synthesize_level(
    subbands: Sequence[Array],
    size: Sequence[int],
    wavelet: Wavelet,
    mode: Mode,
    axes: Sequence[int],
    taps: Taps | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Inverts `analyze_level`. The result has `dtype`, or by default that of the subbands."""
    dtype = dtypes.get_common_dtype(subbands) if dtype is None else dtype
    if _has_fixed_filters(subbands[0], taps):
        banks = [make_synthesis_bank(length, wavelet, mode) for length in size]
        return core.merge_subbands(banks, subbands, axes, dtype)
    subbands = list(map(dtypes.promote_half_precision, subbands))
    for axis, length in zip(axes[::-1], size[::-1], strict=True):
        half = len(subbands) // 2
        subbands = [
            _synthesize_by_lifting(low, high, length, wavelet, mode, axis, taps)
            for low, high in zip(subbands[:half], subbands[half:], strict=True)
        ]
    return subbands[0].astype(dtype)


def _has_fixed_filters(x: Array, taps: Taps | None) -> bool:
    return taps is None and jnp.issubdtype(x.dtype, jnp.floating)


def _analyze_by_lifting(
    x: Array, wavelet: Wavelet, mode: Mode, axis: int, taps: Taps | None
) -> tuple[Array, Array]:
    size = x.shape[axis]
    if size == 1 and mode != "periodization":  # It mirrors into a constant, with no highpass.
        repeated = core.extend_axis(x, 0, 1, "constant", axis)
        low, high = _analyze_by_lifting(repeated, wavelet, mode, axis, taps)
        return low, lax.slice_in_dim(high, 0, 0, axis=axis)
    even, odd = core.filter_axis(make_analysis_bank(size, _remove_steps(wavelet), mode), [x], axis)
    return lifting.apply_steps(even, odd, wavelet, mode, axis, taps)


def _synthesize_by_lifting(
    low: Array, high: Array, size: int, wavelet: Wavelet, mode: Mode, axis: int, taps: Taps | None
) -> Array:
    if not high.shape[axis]:
        if taps is None:
            return low
        return low / _analyze_by_lifting(jnp.ones_like(low), wavelet, mode, axis, taps)[0]
    phases = lifting.invert_steps(low, high, wavelet, mode, axis, taps)
    bank = make_synthesis_bank(size, _remove_steps(wavelet), mode)
    return core.filter_axis(bank, phases, axis)[0]


def _remove_steps(wavelet: Wavelet) -> Wavelet:
    """Returns the split that precedes the steps: the wavelet's filters, or even and odd samples."""
    return Wavelet((), filters=wavelet.filters)
