"""The lifting steps along one axis: predict, update and scale the two subbands of a signal.

The same code runs on JAX arrays, and on a sparse identity matrix to find a level's filter matrix.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from wavejax.transforms import core
from wavejax.transforms.wavelets import Mode, Wavelet

Subband = Any
"""A JAX array, or a sparse matrix whose rows are the samples."""

Taps = Sequence[Sequence[Any]]
"""For each step, weights that replace its taps: scalars, or one for each channel."""


def get_subband_sizes(size: int, wavelet: Wavelet, mode: Mode) -> tuple[int, int]:
    """Returns the lengths of the lowpass and the highpass of `size` samples."""
    if mode == "periodization":
        return (size + 1) // 2, (size + 1) // 2
    low = max(1, (size + 1 - (wavelet.phase if mode == "symmetric" else 0)) // 2)
    return low, size - low


def apply_steps(
    even: Subband, odd: Subband, wavelet: Wavelet, mode: Mode, axis: int, taps: Taps | None = None
) -> tuple[Subband, Subband]:
    """Returns the lowpass and highpass of a signal with these polyphase components."""
    bands = [odd, even] if wavelet.phase else [even, odd]
    bands = _materialize_learned(bands, taps)
    for step_index in range(len(wavelet.steps)):
        target, increment = _compute_step(bands, wavelet, step_index, mode, axis, taps)
        bands[target] = bands[target] + increment
        bands = _materialize_learned(bands, taps)
    if not _is_integer(even):
        bands = [band * scale for band, scale in zip(bands, wavelet.scale, strict=True)]
    low, high = _shift_subbands(bands, wavelet, mode, axis, 1)
    return low, high


def invert_steps(
    low: Subband, high: Subband, wavelet: Wavelet, mode: Mode, axis: int, taps: Taps | None = None
) -> tuple[Subband, Subband]:
    """Inverts `apply_steps`, by subtracting the same steps in reverse order."""
    bands = _shift_subbands([low, high], wavelet, mode, axis, -1)
    if not _is_integer(low):
        bands = [band * (1 / scale) for band, scale in zip(bands, wavelet.scale, strict=True)]
    for step_index in reversed(range(len(wavelet.steps))):
        target, increment = _compute_step(bands, wavelet, step_index, mode, axis, taps)
        bands[target] = bands[target] - increment
        bands = _materialize_learned(bands, taps)
    return bands[wavelet.phase], bands[1 - wavelet.phase]


def _materialize_learned(bands: list[Subband], taps: Taps | None) -> list[Subband]:
    """Stops a CPU from recomputing learned subbands, and their cotangents, for each tap."""
    return bands if taps is None else core.apply_cpu_barrier(bands)


def _compute_step(
    bands: list[Subband],
    wavelet: Wavelet,
    step_index: int,
    mode: Mode,
    axis: int,
    taps: Taps | None,
) -> tuple[int, Subband]:
    """Returns the index of the subband that a step changes (0 for lowpass), and the increment."""
    step = wavelet.steps[step_index]
    weights = step.taps if taps is None else taps[step_index]
    target = int(step.kind == "predict")
    count = bands[target].shape[axis]
    size = count + bands[1 - target].shape[axis]

    # The position in the signal of the first sample that the step reads.
    first = (target + wavelet.phase) % 2 + 2 * step.offset + (-1 if target else 1)
    border: core.Border = "periodic" if mode == "periodization" else "reflect"
    source = _read_phase(bands[1 - target], size, first, count + len(weights) - 1, border, axis)
    shifted = _slice_taps(source, len(weights), count, axis)

    if _is_integer(source):
        # JPEG 2000's rounding, in quarters. Haar's update rounds down, so that it is a floor mean.
        quarters = sum(round(4 * tap) * part for tap, part in zip(weights, shifted, strict=True))
        return target, (quarters + (2 if len(weights) > 1 else 0)) >> 2
    terms = [_scale_subband(part, tap) for tap, part in zip(weights, shifted, strict=True)]
    return target, sum(terms[1:], terms[0])


def _scale_subband(band: Subband, tap: Any) -> Subband:
    """Multiplies a subband by a scalar, or by one tap for each channel."""
    return band * tap if isinstance(tap, float) else core.scale_channels(band, tap)


def _shift_subbands(
    bands: list[Subband], wavelet: Wavelet, mode: Mode, axis: int, sign: int
) -> list[Subband]:
    if mode != "periodization":
        return bands
    count = bands[0].shape[axis]
    return [
        _read_phase(band, 2 * count, 2 * sign * shift, count, "periodic", axis) if shift else band
        for band, shift in zip(bands, wavelet.shift, strict=True)
    ]


def _read_phase(
    band: Subband, size: int, first: int, count: int, border: core.Border, axis: int
) -> Subband:
    """Returns every second sample of the extended signal from `first` on, given that phase."""
    if sparse.issparse(band):
        return _make_phase_matrix(size, first, count, border) @ band
    return core.filter_axis(_make_phase_bank(size, first, count, border), [band], axis)[0]


def _make_phase_matrix(size: int, first: int, count: int, border: core.Border) -> sparse.csr_array:
    # Mirroring about a sample, and wrapping an even length, both keep the parity of a position.
    return core.make_extension_matrix(first + 2 * np.arange(count), size, border)[:, first % 2 :: 2]


@functools.lru_cache(maxsize=1024)
def _make_phase_bank(size: int, first: int, count: int, border: core.Border) -> core.Bank:
    def make_matrices(short_size: int) -> list[sparse.csr_array]:
        omitted = length - short_size
        return [_make_phase_matrix(size - 2 * omitted, first, count - omitted, border)]

    length = len(range(first % 2, size, 2))
    return core.Bank.from_matrices(make_matrices, length, 1, abs(first) + abs(count - length))


def _slice_taps(band: Subband, taps: int, count: int, axis: int) -> list[Subband]:
    """Returns `count` samples for each tap. As a bank, these slices have a fast transpose."""
    if sparse.issparse(band):
        return [band[start : start + count] for start in range(taps)]
    filters = tuple(core.Filter((1,), start) for start in range(taps))
    return core.filter_axis(
        core.make_correlation_bank(filters, band.shape[axis], count, "zero"), [band], axis
    )


def _is_integer(band: Subband) -> bool:
    return jnp.issubdtype(band.dtype, jnp.integer)
