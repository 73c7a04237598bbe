"""A run's training curves and confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from wavejax.plotting import style

_MAX_NAMED_CLASSES = 50
_MAX_ANNOTATED_CLASSES = 15
_MAX_CELL_COUNT = 1000


def plot_training_curves(rows: Sequence[dict[str, Any]], labels: dict[str, str]) -> bytes:
    """Returns a PNG of `metrics.jsonl` by epoch, with a panel for each metric in `labels`."""
    with style.create_figure(8, 3.2) as figure:
        for axes, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
            for split in ("train", "validation"):
                if f"{split}_{name}" in rows[0]:
                    values = [row[f"{split}_{name}"] for row in rows]
                    axes.plot([row["epoch"] for row in rows], values, ".-", label=split)
            axes.set(xlabel="Epoch", ylabel=label[0].upper() + label[1:])
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
        return style.render_png(figure)


def plot_confusion_matrix(labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> bytes:
    """Returns a PNG of the confusion matrix. Above 1,000 classes, adjacent ones share a cell."""
    cell_count = min(len(names), _MAX_CELL_COUNT)
    counts = np.zeros((cell_count, cell_count), int)
    np.add.at(counts, (labels * cell_count // len(names), predicted * cell_count // len(names)), 1)
    fractions = counts / np.maximum(1, counts.sum(1, keepdims=True))
    side = float(np.clip(2.5 + 0.3 * cell_count, 4, 10))
    with style.create_figure(side + 1, side) as figure:
        axes = figure.subplots()
        edges = (-0.5, len(names) - 0.5)
        image = axes.imshow(fractions, "Blues", vmin=0, vmax=1, extent=(*edges, *edges[::-1]))
        figure.colorbar(image, label="Fraction of the true class", shrink=0.8)
        axes.set(xlabel="Predicted class", ylabel="True class", title="Test split")
        axes.grid(False)
        if cell_count <= _MAX_NAMED_CLASSES:
            tick_labels = [name if len(name) <= 24 else name[:23] + "…" for name in names]
            rotation: dict[str, Any] = (
                {"rotation": 45, "ha": "right"} if max(map(len, tick_labels)) > 2 else {}
            )
            axes.set_xticks(range(cell_count), tick_labels, **rotation)
            axes.set_yticks(range(cell_count), tick_labels)
        if cell_count <= _MAX_ANNOTATED_CLASSES:
            for (row, column), count in np.ndenumerate(counts):
                color = "white" if fractions[row, column] > 0.5 else "black"
                axes.text(column, row, str(count or ""), c=color, ha="center", va="center", size=8)
        return style.render_png(figure)
