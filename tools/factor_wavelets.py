"""Factors PyWavelets' filters into lifting steps (Daubechies and Sweldens 1998).

    python tools/factor_wavelets.py db9 coif4

prints entries for `wavejax/transforms/named_steps.json`. Entries that are already in that file must
never change, since trained models depend on them.

The Euclidean algorithm on the lowpass's even and odd taps has several choices at each division.
This tries them all, keeps those whose lowpass lies within one sample of its own position with no
final shift, and takes the one whose matrix is best conditioned in `symmetric` mode.
"""

import json
import sys
from collections.abc import Iterator

import numpy as np
import pywt
from scipy import optimize, sparse

from wavejax.transforms import wavelet_banks
from wavejax.transforms.wavelets import Mode, Step, Wavelet, compute_lowpass_center

Polynomial = dict[int, float]
"""A filter, as its tap at each offset."""

Matrix = list[list[Polynomial]]
"""The polyphase matrix: rows are lowpass and highpass, columns even and odd samples."""

TAP_TOLERANCE = 1e-8
MAX_TAP_MAGNITUDE = 12


def subtract_product(a: Polynomial, q: Polynomial, b: Polynomial) -> Polynomial:
    """`a - q b`."""
    result = dict(a)
    for i, left in q.items():
        for j, right in b.items():
            result[i + j] = result.get(i + j, 0.0) - left * right
    return {offset: tap for offset, tap in result.items() if abs(tap) > TAP_TOLERANCE}


def make_polyphase_matrix(name: str) -> Matrix:
    """The analysis matrix with the alignment of PyWavelets' `periodization`."""
    wavelet = pywt.Wavelet(name)
    matrix: Matrix = [[{}, {}], [{}, {}]]
    for row, taps in zip(matrix, (wavelet.dec_lo, wavelet.dec_hi), strict=True):
        for index, tap in enumerate(taps):
            offset, parity = divmod(len(taps) // 2 - index, 2)
            if tap:
                row[parity][offset] = tap
    return matrix


def iterate_quotients(a: Polynomial, b: Polynomial) -> Iterator[Polynomial]:
    """Each quotient that cancels terms at the two ends of `a` and leaves less than `b`."""
    terms = (max(a) - min(a)) - (max(b) - min(b)) + 1
    for from_below in range(terms + 1 if terms > 0 else 0):
        quotient: Polynomial = {}
        for end in [min] * from_below + [max] * (terms - from_below):
            if remainder := subtract_product(a, quotient, b):
                quotient[end(remainder) - end(b)] = remainder[end(remainder)] / b[end(b)]
        yield quotient


def iterate_factorizations(
    matrix: Matrix, column: int, steps: tuple[Step, ...] = ()
) -> Iterator[Wavelet]:
    """Every way to reduce the matrix to a diagonal, starting with `column`."""
    (even, odd), (cross, high) = matrix
    if not odd:
        if len(even) == len(high) == 1:
            [(low_shift, low_scale)], [(high_shift, high_scale)] = even.items(), high.items()
            if cross:
                steps += (make_step(0, next(iterate_quotients(cross, high))),)
            yield Wavelet(steps, (low_scale, high_scale), (low_shift, high_shift))
        return
    if column == 0 and len(odd) == 1:
        # Any one term can be left of the even taps. It becomes the lowpass's scale and shift.
        offsets = range(min(even) - 1, max(even) + 2)
        left = [{k: gain} for k in offsets for gain in (even.get(k, 1.0), 2**0.5, -(2**0.5))]
        remainders = [subtract_product(even, {0: 1.0}, term) for term in left]
        choices = [next(iterate_quotients(remainder, odd)) for remainder in remainders if remainder]
    else:
        choices = list(iterate_quotients(matrix[0][column], matrix[0][1 - column]))
    for quotient in choices:
        reduced = [list(row) for row in matrix]
        for row in reduced:
            row[column] = subtract_product(row[column], quotient, row[1 - column])
        if reduced[0][0] and max(map(abs, quotient.values())) < MAX_TAP_MAGNITUDE:
            yield from iterate_factorizations(
                reduced, 1 - column, (*steps, make_step(column, quotient))
            )


def make_step(column: int, quotient: Polynomial) -> Step:
    """The step that undoes the reduction of one column."""
    taps = tuple(quotient.get(k, 0.0) for k in range(min(quotient), max(quotient) + 1))
    return Step("update" if column else "predict", taps, min(quotient))


def make_analysis_matrix(size: int, wavelet: Wavelet, mode: Mode) -> np.ndarray:
    """One level's lowpass rows, and then its highpass rows."""
    return sparse.vstack(wavelet_banks.compute_transform_matrices(size, wavelet, mode)[0]).toarray()


def compute_condition_number(wavelet: Wavelet) -> float:
    """The worst condition number of one level, borders included, over a few lengths."""
    matrices = (make_analysis_matrix(n, wavelet, "symmetric") for n in (2, 3, 4, 5, 32, 33))
    return max(np.linalg.cond(matrix) for matrix in matrices)


def is_symmetric(wavelet: Wavelet) -> bool:
    """Whether every step weighs its two neighbours alike, as JPEG 2000's do."""
    return all(len(s.taps) == 2 and np.isclose(*s.taps) for s in wavelet.steps)


def refine_taps(wavelet: Wavelet, name: str) -> Wavelet:
    """Removes the rounding errors that the divisions have accumulated."""
    size = 64
    target = np.vstack(pywt.dwt(np.eye(size), name, "periodization", axis=0))

    def rebuild_wavelet(values: np.ndarray) -> Wavelet:
        numbers = iter(values.tolist())
        steps = [
            Step(s.kind, tuple(next(numbers) for _ in s.taps), s.offset) for s in wavelet.steps
        ]
        return Wavelet(tuple(steps), (next(numbers), next(numbers)), wavelet.shift)

    def compute_residuals(values: np.ndarray) -> np.ndarray:
        matrix = make_analysis_matrix(size, rebuild_wavelet(values), "periodization")
        return (matrix - target)[:: size // 2].ravel()

    start = np.array([*(tap for step in wavelet.steps for tap in step.taps), *wavelet.scale])
    if np.abs(compute_residuals(start)).max() < 1e-15:
        return wavelet
    return rebuild_wavelet(
        optimize.least_squares(compute_residuals, start, method="lm", xtol=1e-15).x
    )


def compute_cost(wavelet: Wavelet) -> tuple[float, str]:
    """Returns the condition number plus a penalty for each tap. Ties favour predicting first."""
    taps = sum(len(step.taps) for step in wavelet.steps)
    return round(compute_condition_number(wavelet) + 0.5 * taps, 6), wavelet.steps[0].kind


def factor_wavelet(name: str) -> Wavelet:
    """The best factorisation of a PyWavelets wavelet."""
    candidates = [
        w for column in (0, 1) for w in iterate_factorizations(make_polyphase_matrix(name), column)
    ]
    candidates = [w for w in candidates if abs(compute_lowpass_center(w)) <= 1 + 1e-6]
    return refine_taps(
        min([w for w in candidates if is_symmetric(w)] or candidates, key=compute_cost), name
    )


if __name__ == "__main__":
    entries = []
    for name in sys.argv[1:]:
        best = factor_wavelet(name)
        print(f"{name}: condition number {compute_condition_number(best):.2f}", file=sys.stderr)
        steps = ",\n".join(f"      {json.dumps([s.kind, s.taps, s.offset])}" for s in best.steps)
        entries.append(
            f'  "{name}": {{\n    "steps": [\n{steps}\n    ],\n'
            f'    "scale": {json.dumps(best.scale)},\n    "shift": {json.dumps(best.shift)}\n  }}'
        )
    print("{\n" + ",\n".join(entries) + "\n}")
