"""Trains the configs for your own images on small subsets, and writes their table and plot.

The data directory holds cifar10.npz, mnist.npz, kth_tips/ and faces/. Finished runs are kept.
"""

import argparse
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from matplotlib.ticker import NullLocator

from benchmarks import pages
from wavejax import training
from wavejax.cli import process
from wavejax.config import load_config
from wavejax.plotting import style

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "Scattering": ("images_scattering", {}),
    "Random filters": ("images_scattering", {"model.name": "random_filters"}),
    "CNN": ("images_liftmax", {}),
    "Pretrained ResNet-18": ("images_resnet18", {}),
    "Scattering, no flips": ("images_scattering", {"augment.flip": False}),
    "Scattering for textures": ("textures_scattering", {"data.test_fraction": None}),
}
CIFAR_MODELS = list(MODELS)[:4]
SUBSET_COUNT = 5
MAX_REPEATED_SIZE = 100  # With more images of each class, there is one subset.


class RunSpec(NamedTuple):
    """One run. `per_class` is `None` for the whole training split."""

    data: str
    model: str
    per_class: int | None
    seed: int


def list_runs() -> Iterator[RunSpec]:
    """Yields every run."""
    plan = [
        ("cifar10.npz", CIFAR_MODELS, (10, 50, 100, 500, None)),
        ("mnist.npz", ["Scattering, no flips"], (30, 100)),
        ("kth_tips", ["Scattering for textures"], (5, 20, 40)),
        ("faces", ["Scattering", "CNN", "Pretrained ResNet-18"], (None,)),
    ]
    for data, models, sizes in plan:
        for model in models:
            for size in sizes:
                seeds = range(SUBSET_COUNT if size and size <= MAX_REPEATED_SIZE else 1)
                yield from (RunSpec(data, model, size, seed) for seed in seeds)


def train_run(row: RunSpec, data: Path, workdir: Path) -> dict[str, Any]:
    """Trains one run, unless it has finished."""
    name, fields = MODELS[row.model]
    data_fields = {"data.path": data / row.data, "data.train_per_class": row.per_class}
    directory = workdir / re.sub(r"\W+", "_", " ".join(map(str, row)))
    result = training.train(
        load_config(name, {**fields, **data_fields, "seed": row.seed}), directory
    )
    jax.clear_caches()
    keys = ("train_examples", "test_examples", "test_accuracy")
    return row._asdict() | {key: result[key] for key in keys}


def plot_accuracies(results: list[dict[str, Any]]) -> bytes:
    """Plots CIFAR-10's test accuracy against the training set's size, with the subsets' range."""
    with style.create_figure(7.5, 3.8) as figure:
        axes = figure.subplots()
        for model, marker in zip(CIFAR_MODELS, "osD^", strict=True):
            runs: dict[int, list[float]] = {}
            for row in results:
                if (row["data"], row["model"]) == ("cifar10.npz", model):
                    runs.setdefault(row["train_examples"], []).append(100 * row["test_accuracy"])
            low, mean, high = ([*map(f, runs.values())] for f in (min, statistics.mean, max))
            axes.plot(list(runs), mean, marker=marker, ms=4, label=model)
            axes.fill_between(list(runs), low, high, alpha=0.15)
        axes.set(xscale="log", xlabel="CIFAR-10 training images", ylabel="Test accuracy (%)")
        axes.set_xticks(list(runs), [f"{count:,}" for count in runs])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.legend(loc="lower right")
        return style.render_png(figure)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.small_data", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("runs/small_data"))
    options = parser.parse_args()
    process.prepare()
    results = [train_run(row, options.data, options.workdir) for row in list_runs()]
    pages.write_table("small_data.csv", results[0], [row.values() for row in results])
    (pages.DOCS / "images" / "small_data.png").write_bytes(plot_accuracies(results))


if __name__ == "__main__":
    main()
