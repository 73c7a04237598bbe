"""A classifier's robustness to shifts, noise, blur and loss of contrast."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

type Perturbation = tuple[str, float]
"""The name of a corruption and its severity, or the axis of a shift and its offset."""

CLEAN: Perturbation = ("clean", 0)
SHIFTS: tuple[Perturbation, ...] = (("rows", -1), ("rows", 1), ("columns", -1), ("columns", 1))

MAX_CHUNK_VALUES = 2**23
"""Images are perturbed in chunks of at most this many pixel values."""


class Corruption(NamedTuple):
    """An image corruption with three severities.

    Attributes:
      axis_label: Names the severity in a plot.
      description: A noun phrase with `{}` for the severities.
      severities: In increasing order.
      apply: Takes `(N, H, W, C)` pixels, Gaussian noise whose standard deviation is the range from
        black to white, and a severity.
    """

    axis_label: str
    description: str
    severities: tuple[float, float, float]
    apply: Callable[[np.ndarray, np.ndarray, float], np.ndarray]


def _apply_blur(pixels: np.ndarray, noise: np.ndarray, sigma: float) -> np.ndarray:
    from scipy import ndimage  # It is slow to import.

    return ndimage.gaussian_filter(pixels.astype(np.float32), (0, sigma, sigma, 0))


def _reduce_contrast(pixels: np.ndarray, noise: np.ndarray, fraction: float) -> np.ndarray:
    mean = pixels.mean((1, 2), np.float32, keepdims=True)
    return mean + (1 - fraction) * (pixels - mean)


CORRUPTIONS = {
    "noise": Corruption(
        "Noise (fraction of the range)",
        "Gaussian noise with a standard deviation of {} of the range",
        (0.05, 0.1, 0.2),
        lambda pixels, noise, scale: pixels + scale * noise,
    ),
    "blur": Corruption(
        "Blur (px)", "a Gaussian blur with a standard deviation of {} px", (0.5, 1, 2), _apply_blur
    ),
    "contrast": Corruption(
        "Contrast lost", "a loss of {} of the contrast", (0.25, 0.5, 0.75), _reduce_contrast
    ),
}

MIDDLE_SEVERITIES: dict[str, Perturbation] = {
    f"{kind}_accuracy": (kind, CORRUPTIONS[kind].severities[1]) for kind in ("noise", "blur")
}
"""The corruptions of `wavejax evaluate`, by the name of their accuracy."""

ACCURACIES: dict[str, Perturbation] = MIDDLE_SEVERITIES | {
    f"{kind}_{severity:g}_accuracy": (kind, severity)
    for kind, corruption in CORRUPTIONS.items()
    for severity in corruption.severities
}
"""The corruptions of a study, by the name of their accuracy. Some have two names."""

ACCURACY_NAMES = {corruption: name for name, corruption in reversed(ACCURACIES.items())}
"""The first name of each of those corruptions."""


def iterate_perturbed_images(
    images: np.ndarray,
    indices: np.ndarray,
    value_range: tuple[float, float],
    corruptions: Iterable[Perturbation],
) -> Iterator[tuple[Perturbation, np.ndarray]]:
    """Yields each chunk of `images[indices]` clean, under each corruption, and shifted."""
    (black, white), corruptions = value_range, list(corruptions)
    generator = np.random.RandomState(0)
    chunk_size = max(1, MAX_CHUNK_VALUES // images[0].size)
    for start in range(0, len(indices), chunk_size):
        pixels = images[indices[start : start + chunk_size]]
        yield CLEAN, pixels
        noise = generator.normal(0, white - black, pixels.shape)
        for kind, severity in corruptions:
            corrupted = CORRUPTIONS[kind].apply(pixels, noise, severity).clip(black, white)
            corrupted = corrupted.round() if pixels.dtype == np.uint8 else corrupted
            yield (kind, severity), corrupted.astype(pixels.dtype)
        for axis_name, offset in SHIFTS:
            axis = 1 if axis_name == "rows" else 2
            positions = np.arange(pixels.shape[axis]) + int(offset)
            yield (axis_name, offset), pixels.take(positions, axis, mode="clip")


def compute_perturbed_outputs(
    model: Callable[[np.ndarray], np.ndarray], chunks: Iterable[tuple[Perturbation, np.ndarray]]
) -> dict[Perturbation, np.ndarray]:
    """Applies `model` to the chunks of `iterate_perturbed_images`, and joins its outputs."""
    outputs: dict[Perturbation, list[np.ndarray]] = {}
    for perturbation, pixels in chunks:
        outputs.setdefault(perturbation, []).append(model(pixels))
    return {perturbation: np.concatenate(parts) for perturbation, parts in outputs.items()}


def summarize_robustness(
    outputs: Mapping[Perturbation, np.ndarray],
    labels: np.ndarray,
    accuracies: Mapping[str, Perturbation],
) -> dict[str, float]:
    """Returns `shift_consistency`, and the accuracy under each perturbation in `accuracies`."""
    predicted = {perturbation: scores.argmax(1) for perturbation, scores in outputs.items()}
    consistency = np.mean([predicted[shift] == predicted[CLEAN] for shift in SHIFTS])
    return {"shift_consistency": float(consistency)} | {
        name: float((predicted[perturbation] == labels).mean())
        for name, perturbation in accuracies.items()
    }
