"""Measures what a report needs of a finished run's model and data."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from wavejax import config as configs
from wavejax.data import Dataset
from wavejax.study import costs, robustness, run_results
from wavejax.study.analysis import write_arrays
from wavejax.study.directory import RunSpec
from wavejax.tasks import Classification, Columns
from wavejax.training import Run
from wavejax.training.predictions import write_predictions
from wavejax.training.run_directory import RunDirectory

log = logging.getLogger(__name__)

MAX_ERROR_COUNT = 8
"""The number of misclassified images that a run stores, and that the report shows for a variant."""

_MAX_ROBUSTNESS_IMAGES = 1000
_PASS_COUNT = 1 + len(robustness.ACCURACY_NAMES) + len(robustness.SHIFTS)
_LATENCY_CALL_COUNT = 30
_EXAMPLE_IMAGE_COUNT = 4
_THUMBNAIL_SIZE = 96
_ERROR_ARRAY_NAMES = ("pictures", "files", "labels", "predictions", "scores")


class RunMeasurer:
    """Measures the runs of one study, and reuses what does not depend on their weights."""

    def __init__(self, split: str, with_robustness: bool) -> None:
        self._split = split
        self._with_robustness = with_robustness
        self._has_logged_robustness = False
        self._mac_counts: dict[str, int] = {}
        self._perturbed_images: dict[tuple[str, int], list[Any]] = {}

    def is_measured(self, directory: RunDirectory) -> bool:
        """Returns whether a run has finished, and `measure` would add nothing to it."""
        if directory.read_result() is None:
            return False
        if not directory.has_checkpoint:
            return True
        stored = run_results.read_evaluation(directory.path, self._split)
        if "robustness_examples" not in stored:
            return False
        return bool(stored["robustness_examples"]) or not self._needs_robustness(directory)

    def measure(
        self,
        run: Run,
        dataset: Dataset,
        spec: RunSpec,
        directory: RunDirectory,
        progress: Callable[[str], None],
    ) -> dict[str, Any]:
        """Returns a run's measurements. Only a first seed is timed, and stores example images."""
        path, split, indices = directory.path, self._split, dataset.splits[self._split]
        is_first_seed = spec.seed == spec.entry.seeds[0]
        measurements = {"robustness_examples": 0} | run_results.read_evaluation(path, split)
        if configs.is_network(run.config.model):
            measurements["multiplies"] = self._count_macs(run) or None
        if is_first_seed and not spec.fold:
            measurements |= measure_inference_cost(run)
        if "predictions.csv" in directory.read_metadata().absent_files:
            file = run_results.get_evaluation_file(path, split, "csv")
            write_predictions(file, [run.evaluate(dataset, split)])
        if self._needs_robustness(directory):
            # A run that was measured on more images keeps that sample, and so its scores.
            count = max(_MAX_ROBUSTNESS_IMAGES, measurements.get("examples", 0))
            sample = np.sort(np.random.RandomState(0).permutation(indices)[:count])
            measurements |= self._measure_robustness(run, dataset, sample, progress)
        if is_first_seed:
            _store_example_images(run, dataset, path, split)
        return measurements

    def _needs_robustness(self, directory: RunDirectory) -> bool:
        return self._with_robustness and isinstance(directory.read_metadata().task, Classification)

    def _count_macs(self, run: Run) -> int:
        shape = run.task.get_inference_shape(run.preprocessing.shape)
        arguments = run.config.model, shape, run.task.output_count
        if (key := repr(arguments)) not in self._mac_counts:
            self._mac_counts[key] = costs.sum_costs(costs.compute_layer_costs(*arguments))[1]
        return self._mac_counts[key]

    def _measure_robustness(
        self, run: Run, dataset: Dataset, sample: np.ndarray, progress: Callable[[str], None]
    ) -> dict[str, float]:
        if not self._has_logged_robustness:
            self._has_logged_robustness = True
            message = "Robustness takes %d passes over %d images a run. --no-robustness skips it"
            log.info(message, _PASS_COUNT, len(sample))
        image_count = 0

        def apply_model(pixels: np.ndarray) -> np.ndarray:
            nonlocal image_count
            progress(f"robustness {image_count / len(sample) / _PASS_COUNT:.0%}")
            image_count += len(pixels)
            return run.apply_batched(pixels)

        chunks = self._get_perturbed_images(dataset, sample, run.preprocessing.value_range)
        outputs = robustness.compute_perturbed_outputs(apply_model, chunks)
        accuracies = robustness.ACCURACIES | {"clean_accuracy": robustness.CLEAN}
        scores = robustness.summarize_robustness(outputs, dataset.targets[sample], accuracies)
        return scores | {"robustness_examples": len(sample)}

    def _get_perturbed_images(
        self, dataset: Dataset, sample: np.ndarray, value_range: tuple[float, float]
    ) -> Iterable[tuple[robustness.Perturbation, np.ndarray]]:
        """Returns the perturbed sample. One that fits in a chunk is kept for the next run."""
        arguments = dataset.images, sample, value_range, robustness.ACCURACY_NAMES
        if len(sample) * dataset.images[0].size > robustness.MAX_CHUNK_VALUES:
            return robustness.iterate_perturbed_images(*arguments)
        key = repr((value_range, dataset.images.shape[1:])), hash(dataset.images[sample].tobytes())
        if key not in self._perturbed_images:
            self._perturbed_images = {key: list(robustness.iterate_perturbed_images(*arguments))}
        return self._perturbed_images[key]


def measure_inference_cost(run: Run) -> dict[str, float | None]:
    """Measures the median latency of one image on one device, and the memory that it needs.

    The memory is the compiler's count of the weights, input, output and intermediate values.
    """
    pixels = np.zeros((1, *run.task.get_inference_shape(run.preprocessing.shape)), run.pixel_dtype)
    arguments = jax.device_put((run.variables, pixels), jax.local_devices()[0])
    compiled = jax.jit(run.apply).lower(*arguments).compile()
    durations = []
    for _ in range(_LATENCY_CALL_COUNT):
        start_time = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        durations.append(time.perf_counter() - start_time)
    memory: Any = compiled.memory_analysis()
    parts = ("argument", "output", "temp")
    peak_bytes = sum(getattr(memory, f"{part}_size_in_bytes") for part in parts) if memory else None
    return {"latency_seconds": float(np.median(durations)), "peak_bytes": peak_bytes}


def _store_example_images(run: Run, dataset: Dataset, run_path: Path, split: str) -> None:
    indices = dataset.splits[split]
    sample = indices[:: math.ceil(len(indices) / _EXAMPLE_IMAGE_COUNT)]
    if images := run.task.render_examples(run.apply_batched, dataset, sample):
        write_arrays(run_results.get_evaluation_file(run_path, split, "npz"), images)
    if isinstance(run.task, Classification):
        predictions = run_results.read_run_predictions(run_path, split)
        assert predictions
        write_errors(run_path, split, predictions, dataset.images, indices)


def write_errors(
    run_path: Path, split: str, predictions: Columns, images: np.ndarray, indices: np.ndarray
) -> None:
    """Stores a run's most confident errors. Row `i` of `predictions` is `images[indices[i]]`."""
    scores = predictions["score"].astype(float)
    rows = np.flatnonzero(predictions["label"] != predictions["predicted"])
    rows = rows[np.argsort(-scores[rows], kind="stable")[:MAX_ERROR_COUNT]]
    thumbnails = np.array([_make_thumbnail(images[index]) for index in indices[rows]])
    columns = [predictions[name][rows] for name in ("file", "label", "predicted")]
    arrays = zip(_ERROR_ARRAY_NAMES, [thumbnails, *columns, scores[rows]], strict=True)
    write_arrays(run_path / f"mistakes-{split}.npz", dict(arrays))


def read_errors(run_paths: Iterable[Path], split: str) -> list[tuple[Any, ...]]:
    """Returns the thumbnail, file, label, prediction and score of the most confident errors."""
    errors: list[tuple[Any, ...]] = []
    for path in run_paths:
        if (file := path / f"mistakes-{split}.npz").is_file():
            with np.load(file) as arrays:
                errors += zip(*(arrays[name] for name in _ERROR_ARRAY_NAMES), strict=True)
    return sorted(errors, key=lambda error: -error[-1])[:MAX_ERROR_COUNT]


def _make_thumbnail(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype != np.uint8:
        pixels = np.interp(pixels, (pixels.min(), pixels.max()), (0, 255)).astype(np.uint8)
    image = Image.fromarray(pixels if pixels.shape[-1] == 3 else pixels[..., 0]).convert("RGB")
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    return np.asarray(image)
