"""One level of a critically sampled wavelet transform, as banks of the filter core."""

import functools

import numpy as np
from scipy import sparse

from wavejax.errors import InputError
from wavejax.transforms import core, lifting, orthogonal
from wavejax.transforms.wavelets import Filters, Mode, Wavelet

Matrices = list[sparse.csr_array]
"""One matrix for the lowpass and one for the highpass, each `(band's length, signal's length)`."""

_TAP_TOLERANCE = 1e-13
"""A tap below this fraction of the largest is the rounding error of steps that cancel."""


@functools.lru_cache(maxsize=1024)
def make_analysis_bank(size: int, wavelet: Wavelet, mode: Mode) -> core.Bank:
    """Returns the bank from a signal of `size` samples to its lowpass and highpass."""
    return core.Bank.from_matrices(
        lambda short_size: compute_transform_matrices(short_size, wavelet, mode)[0],
        size,
        2,
        _get_support_bound(wavelet),
    )


@functools.lru_cache(maxsize=1024)
def make_synthesis_bank(size: int, wavelet: Wavelet, mode: Mode) -> core.Bank:
    """Returns the inverse of `make_analysis_bank`."""
    dual = core.Bank.from_matrices(
        lambda short_size: compute_transform_matrices(short_size, wavelet, mode)[1],
        size,
        2,
        _get_support_bound(wavelet),
    )
    return dual.T


@functools.lru_cache(maxsize=256)
def make_zero_padded_banks(size: int, wavelet: Wavelet) -> tuple[core.Bank, core.Bank]:
    """Returns the analysis and synthesis banks for a signal that continues with zeros.

    Both subbands have `ceil(size / 2)` coefficients, in the phase of PyWavelets' `periodization`.
    The synthesis inverts the analysis only away from the borders.
    """
    analysis, dual = (
        core.make_correlation_bank(filters, size, (size + 1) // 2, "zero", stride=2)
        for filters in _compute_interior_filters(wavelet)
    )
    return analysis, dual.T


@functools.lru_cache(maxsize=256)
def _compute_interior_filters(wavelet: Wavelet) -> list[tuple[core.Filter, ...]]:
    """Returns the analysis filters and the dual filters, with any lifting steps multiplied out."""
    center = _get_support_bound(wavelet)

    def read_center_row(matrix: sparse.csr_array) -> core.Filter:
        row = matrix[[center]].toarray()[0]
        return core.Filter(
            tuple(np.trim_zeros(row).tolist()), int(row.nonzero()[0][0]) - 2 * center
        )

    pairs = compute_transform_matrices(4 * center, wavelet, "periodization")
    return [tuple(map(read_center_row, pair)) for pair in pairs]


def _get_support_bound(wavelet: Wavelet) -> int:
    steps = sum(2 * (len(step.taps) + abs(step.offset)) for step in wavelet.steps)
    filters = len(wavelet.filters.low) if wavelet.filters else 2
    return steps + filters + 2 * max(map(abs, wavelet.shift))


@functools.lru_cache(maxsize=256)
def compute_transform_matrices(
    size: int, wavelet: Wavelet, mode: Mode
) -> tuple[Matrices, Matrices]:
    """Returns the analysis matrices and the transposed synthesis matrices."""
    if mode == "periodization" and size % 2:
        repeated = core.make_extension_matrix(np.arange(size + 1), size, "constant")
        forward, dual = compute_transform_matrices(size + 1, wavelet, mode)
        return [band @ repeated for band in forward], [band[:, :size] for band in dual]
    if size == 1:  # One sample mirrors into a constant, and has no highpass.
        gain = compute_transform_matrices(2, wavelet, mode)[0][0].sum()
        empty = sparse.csr_array((0, 1))
        return [sparse.csr_array([[gain]]), empty], [sparse.csr_array([[1 / gain]]), empty]
    if mode == "orthogonal":
        forward = orthogonal.make_analysis_matrices(size, *_get_orthogonal_filters(wavelet))
        dual = [sparse.diags_array(1 / (band**2).sum(1)) @ band for band in forward]
        if not wavelet.filters:  # These filters are the steps, multiplied out.
            return forward, dual
    elif wavelet.filters:
        forward, dual = _make_filter_matrices(size, wavelet.filters, mode)
    else:
        samples = sparse.eye_array(size, format="csr")
        forward = dual = [samples[0::2], samples[1::2]]
    return _append_lifting_steps(forward, dual, wavelet, mode)


def _append_lifting_steps(
    forward: Matrices, dual: Matrices, wavelet: Wavelet, mode: Mode
) -> tuple[Matrices, Matrices]:
    """Composes a two-channel split of the signal with the wavelet's steps."""
    low, high = lifting.apply_steps(forward[0], forward[1], wavelet, mode, 0)
    values = sparse.eye_array(low.shape[0] + high.shape[0], format="csr")
    even, odd = lifting.invert_steps(
        values[: low.shape[0]], values[low.shape[0] :], wavelet, mode, 0
    )
    both = sparse.csr_array(even.T @ dual[0] + odd.T @ dual[1])
    bands = [low, high, both[: low.shape[0]], both[low.shape[0] :]]
    if wavelet.steps:
        bands = [band * (abs(band) > _TAP_TOLERANCE * abs(band).max()) for band in bands]
    return bands[:2], bands[2:]


def _make_filter_matrices(size: int, filters: Filters, mode: Mode) -> tuple[Matrices, Matrices]:
    """Returns the matrices of periodic filters, or of symmetric ones with mirrored borders."""
    between_samples = abs(filters.center - 0.5) < 0.25
    border: core.Border = "symmetric" if between_samples else "reflect"
    border = "periodic" if mode == "periodization" else border
    bands = [
        core.make_correlation_matrix(core.Filter(taps, filters.start), size, count, border, 2)
        for taps, count in zip(filters[:4], 2 * [(size + 1) // 2, size // 2], strict=True)
    ]
    # A sample or coefficient on a symmetry axis occurs once per period, and all others twice.
    samples, values = np.ones(size), np.ones(size)
    if border == "reflect":
        samples[[0, -1]] = values[[0, -1]] = 0.5
    elif border == "symmetric" and size % 2:
        values[-1] = 0.5
    dual = [
        sparse.diags_array(values[parity::2]) @ band @ sparse.diags_array(1 / samples)
        for parity, band in enumerate(bands[2:])
    ]
    return bands[:2], dual


@functools.lru_cache(maxsize=256)
def _get_orthogonal_filters(wavelet: Wavelet) -> tuple[core.Filter, core.Filter]:
    """Returns the lowpass and highpass, centered on their window as lifting steps are."""
    if filters := wavelet.filters:
        start = filters.start + 2 * round((0.5 - filters.center) / 2)
        low, high = np.array(filters.low), np.array(filters.high)
    else:
        center = _get_support_bound(wavelet)
        rows = [
            band[[center]]
            for band in compute_transform_matrices(4 * center, wavelet, "symmetric")[0]
        ]
        low, high = (np.trim_zeros(row.toarray()[0]) for row in rows)
        start = int(rows[0].nonzero()[1].min()) - 2 * center
        as_filters = Filters(tuple(low), tuple(high), tuple(low), tuple(high), start)
        if len(low) != len(high) or len(low) % 2 or not as_filters.is_orthogonal:
            raise InputError(
                "mode='orthogonal' needs an orthogonal wavelet, such as db, sym or coif. "
                "Use mode='symmetric'."
            )
    low = orthogonal.orthonormalize_taps(low)
    mirror = low[::-1] * (-1) ** np.arange(len(low))
    return core.Filter(tuple(low), start), core.Filter(
        tuple(mirror * np.sign(mirror @ high)), start
    )
