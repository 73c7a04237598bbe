"""Borders for orthogonal wavelets that are critically sampled and do not amplify errors.

The filters' rows that lie well inside the signal are kept. At each end they leave a small space
uncovered, which is given an orthonormal basis of lowpass and highpass rows. This is the idea of
Herley and Vetterli 1994, "Orthogonal time-varying filter banks and wavelet packets". The lowpass
rows are then scaled a little, so that a constant stays constant at every level.
"""

import math

import numpy as np
from scipy import fft, linalg, sparse

from wavejax.transforms import core

_POLYNOMIAL_COUNT = 2
"""A border's lowpass rows span the constants and the ramps, so those leave no detail."""


def make_analysis_matrices(
    size: int, low: core.Filter, high: core.Filter
) -> list[sparse.csr_array]:
    """Returns the lowpass and highpass matrices of a signal. All their rows are orthogonal.

    Args:
      size: The length of the signal.
      low: The lowpass of an orthonormal filter bank, with an even number of taps.
      high: Its highpass, of the same length. The borders decide where it starts.

    Returns:
      Shapes `(ceil(size / 2), size)` and `(floor(size / 2), size)`.
    """
    length, lowpass_count = len(low.taps), (size + 1) // 2
    # Rows `first` to `last - 1` of the lowpass are kept. Each border has at least one row.
    first = max(1, -(low.start // 2) + 1)
    last = min(lowpass_count - 1, (size - length - low.start) // 2)
    if last < first:
        return list(map(sparse.csr_array, _split_cosine_spectrum(size)))
    begin, end = low.start + 2 * first, low.start + 2 * last + length - 2

    head = _make_border_rows(low.taps, high.taps, begin, first)
    tail = _make_border_rows(low.taps[::-1], high.taps[::-1], size - end, lowpass_count - last)
    bands = []
    for band, before, after in zip((low, high), head, tail, strict=True):
        interior = core.make_correlation_matrix(
            band._replace(start=begin), size, last - first, "zero", 2
        )
        before, after = (_pad_columns(rows, size) for rows in (before, after))
        bands.append(sparse.vstack([before, interior, after[::-1, ::-1]], "csr"))
    return bands


def _make_border_rows(
    low: tuple[float, ...], high: tuple[float, ...], begin: int, lowpass_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowpass and highpass rows that complete filters starting at sample `begin`."""
    span = begin + len(low) - 2
    interior_rows = sparse.vstack(
        [
            core.make_correlation_matrix(core.Filter(t, begin), span, span, "zero", 2)
            for t in (low, high)
        ]
    )
    eigenvalues, basis = np.linalg.eigh(
        (interior_rows.T @ interior_rows).toarray()
    )  # Each eigenvalue is 0 or 1.
    basis = basis[:, eigenvalues < 0.5].T

    # The polynomials come first, and then whatever else is smoothest.
    polynomials = basis @ np.vander(
        np.arange(span) / span, min(lowpass_count, _POLYNOMIAL_COUNT), True
    )
    basis = np.linalg.qr(polynomials, "complete")[0].T @ basis
    remainder = basis[polynomials.shape[1] :]
    slopes = np.diff(remainder, append=0)
    remainder[:] = np.linalg.eigh(slopes @ slopes.T)[1].T @ remainder
    return _normalize_lowpass_rows(basis[:lowpass_count]), _localize_rows(basis[lowpass_count:])


def _split_cosine_spectrum(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lower and upper half of the DCT, for a signal too short for the filters."""
    cosines, lowpass_count = fft.dct(np.eye(size), axis=0, norm="ortho"), (size + 1) // 2
    return _normalize_lowpass_rows(cosines[:lowpass_count]), _localize_rows(cosines[lowpass_count:])


def _localize_rows(rows: np.ndarray) -> np.ndarray:
    """Returns the most localised orthonormal rows with the same span, from left to right."""
    if not len(rows):
        return rows
    positions = np.arange(rows.shape[1])
    rows = np.linalg.eigh(rows * positions @ rows.T)[1].T @ rows
    peaks = np.argmax(np.abs(rows) * (1 - 1e-6 * positions), 1)  # Of equal peaks, the first counts.
    return rows * np.sign(np.take_along_axis(rows, peaks[:, None], 1))


def _normalize_lowpass_rows(rows: np.ndarray) -> np.ndarray:
    """Returns localised rows with the same span that each sum to `sqrt(2)`."""
    rows = _localize_rows(rows)
    sums = rows.sum(1)
    # The smallest rotation that makes the sums equal, as two reflections.
    equal = np.full(len(rows), len(rows) ** -0.5)
    for normal in (sums / linalg.norm(sums) + equal, equal):
        rows = rows - 2 * np.outer(normal, normal @ rows) / (normal @ normal)
    return rows * (math.sqrt(2) / rows.sum(1, keepdims=True))


def _pad_columns(rows: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.hstack([rows, sparse.csr_array((len(rows), size - rows.shape[1]))], "csr")


def orthonormalize_taps(taps: np.ndarray) -> np.ndarray:
    """Returns the nearest lowpass that is orthonormal to its even shifts and zero at Nyquist.

    The discrete Meyer wavelet, and taps that were copied with few digits, are only nearly so.
    """
    signs = (-1.0) ** np.arange(len(taps))
    shifts = [np.eye(len(taps), k=shift) for shift in range(0, len(taps), 2)]
    for _ in range(200):
        residuals = np.array([taps @ shift @ taps for shift in shifts] + [signs @ taps])
        residuals[0] -= 1
        if np.abs(residuals).max() < 1e-10:
            break
        jacobian = np.array([(shift + shift.T) @ taps for shift in shifts] + [signs])
        taps = (
            taps - np.linalg.lstsq(jacobian, residuals, min(0.1, 10 * np.abs(residuals).max()))[0]
        )
    return taps
