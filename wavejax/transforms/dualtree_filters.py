"""The filters of the dual-tree complex wavelet transform, and their banks.

The taps are from N. Kingsbury, "Complex wavelets for shift invariant analysis and filtering of
signals", 2001. A signal is extended by mirroring, with its edge sample repeated. A level's lowpass
and highpass each interleave the samples of the two trees.
"""

import functools

import numpy as np

from wavejax.errors import check_choice
from wavejax.transforms import core


def _mirror_taps(half: list[int], divisor: int) -> np.ndarray:
    return np.array(half + half[-2::-1]) / divisor


BIORT = {
    "near_sym_a": (_mirror_taps([-1, 5, 12], 20), _mirror_taps([3, -15, -73, 170], 280)),
    "near_sym_b": (
        _mirror_taps([-9, 0, 114, -240, -247, 1520, 2844], 5120),
        _mirror_taps([-81, 0, 1539, -2160, -8208, 27360, 63816, -59280, -343786, 641600], 1146880),
    ),
}
"""The lowpass and highpass of level 1."""

# fmt: off
QSHIFT = {
    "qshift_a": np.array([
        0.051130405283831656, -0.013975370246888838, -0.10983605166597087, 0.26383956105893763,
        0.7666284677930372, 0.5636557101270515, 0.0008736226952170968, -0.1002312195074762,
        -0.0016896812725281543, -0.006181881892116438,
    ]),
    "qshift_b": np.array([
        0.003253142763653182, -0.00388321199915849, 0.03466034684485349, -0.03887280126882779,
        -0.11720388769911527, 0.27529538466888204, 0.7561456438925225, 0.5688104207121227,
        0.011866092033797, -0.1067118046866654, 0.023825384794920298, 0.01702522388155399,
        -0.005439475937274115, -0.004556895628475491,
    ]),
}
"""One tree's lowpass at the deeper levels. The other three filters follow from it."""
# fmt: on


def check_filter_names(biort: str, qshift: str) -> None:
    """Raises `InputError` if either name is unknown."""
    check_choice("biort", biort, BIORT)
    check_choice("qshift", qshift, QSHIFT)


def get_lowpass_size(size: int, level: int) -> int:
    """Returns the lowpass length of `level`, counted from 0, for `size` input samples."""
    return 2 * -(-size // (4 if level else 2))


@functools.lru_cache(maxsize=256)
def make_analysis_bank(size: int, level: int, biort: str, qshift: str) -> core.Bank:
    """Returns the lowpass and highpass of one level, along an axis of `size` samples."""
    return _make_bank(
        size,
        level,
        _make_qshift_filters(qshift) if level else _make_undecimated_filters(*BIORT[biort]),
        True,
    )


@functools.lru_cache(maxsize=256)
def make_synthesis_bank(size: int, level: int, biort: str, qshift: str) -> core.Bank:
    """Returns the inverse of `make_analysis_bank`. Its output includes `get_padding`."""
    if level:
        return _make_bank(size, level, _make_qshift_filters(qshift), False).T  # It is orthogonal.
    low, high = (_alternate_signs(taps, len(taps) // 2) for taps in reversed(BIORT[biort]))
    return _make_bank(
        size, level, _make_undecimated_filters(low, high), False
    ).T  # Each filter is self-adjoint.


@functools.lru_cache(maxsize=256)
def make_tree_bank(size: int, biort: str) -> core.Bank:
    """Returns the first level with each tree downsampled into an output of its own.

    The outputs are two lowpass trees, two highpass trees, and half the mean of the lowpass trees.
    """
    low, high = _make_undecimated_filters(*BIORT[biort])
    trees = [core.Filter(taps, start + phase) for taps, start in (low, high) for phase in (0, 1)]
    half_mean = core.Filter(tuple(np.convolve(low.taps, [0.25, 0.25])), low.start)
    return core.make_correlation_bank(
        (*trees, half_mean), size, (size + 1) // 2, "symmetric", stride=2, padding=(0, size % 2)
    )


def get_padding(size: int, level: int) -> tuple[int, int]:
    """Returns how often the first and the last sample are repeated to complete a stride."""
    return (size % 4 // 2, size % 4 // 2) if level else (0, size % 2)


def _make_bank(
    size: int, level: int, filters: tuple[core.Filter, ...], includes_padding: bool
) -> core.Bank:
    edge_padding = get_padding(size, level)
    padded = size + sum(edge_padding)
    size, edge_padding = (size, edge_padding) if includes_padding else (padded, (0, 0))
    if not level:
        return core.make_correlation_bank(filters, size, padded, "symmetric", padding=edge_padding)
    return core.make_correlation_bank(
        filters, size, padded // 4, "symmetric", stride=4, dilation=2, padding=edge_padding
    ).interleave_outputs(2)


def _alternate_signs(taps: np.ndarray, fixed_index: int) -> np.ndarray:
    """Flips the sign of the taps at an odd distance from tap `fixed_index`."""
    return taps * (-1.0) ** (np.arange(len(taps)) - fixed_index)


def _make_undecimated_filters(low: np.ndarray, high: np.ndarray) -> tuple[core.Filter, ...]:
    """At the first level, the trees are the even and the odd outputs of one pair of filters."""
    return tuple(core.Filter(tuple(taps), -(len(taps) // 2)) for taps in (low, high))


def _make_qshift_filters(name: str) -> tuple[core.Filter, ...]:
    """The two trees filter the even and the odd samples, with delays half a sample apart."""
    low = QSHIFT[name]
    high = _alternate_signs(low[::-1], 0)
    even, odd = 2 - len(low), 3 - len(low)
    filters = [(low, even), (low[::-1], odd), (high[::-1], odd), (high, even)]
    return tuple(core.Filter(tuple(taps), start) for taps, start in filters)
