"""Restoration: the target is a clean image, and the input a noisy or otherwise degraded one."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from ml_collections import ConfigDict

from wavejax import losses
from wavejax.data import Dataset, Preprocessing
from wavejax.data.image_pairs import load_image_pairs, load_tiles, read_image
from wavejax.data.images import EIGHT_BIT
from wavejax.errors import InputError
from wavejax.tasks import tiling
from wavejax.tasks.base import (
    Baseline,
    Columns,
    Metric,
    ModelFunction,
    PredictOptions,
    Task,
    TrainingData,
)
from wavejax.tasks.restoration_files import restore_files

PSNR = Metric("psnr", "PSNR", unit="dB")
SSIM = Metric("ssim", "SSIM", bounds=(-1, 1), decimals=4)

_MAX_PSNR = 100.0  # An exact copy would otherwise make every mean infinite.
_CLIPPED_FRACTION = 0.25  # Of the noisy training crops, since image files clip their noise.
_EXAMPLE_SIZE = 64


@dataclasses.dataclass(frozen=True)
class Restoration(Task):
    """Image-to-image regression, scored by PSNR and SSIM on whole images.

    The model's input and output are both on the scale that `preprocessing` gives.

    Attributes:
      preprocessing: Its shape is that of a training crop.
      noise_range: The lowest and highest standard deviation of the noise that is added to clean
        images, in grey levels of 255. `None` if the inputs are degraded files.
      loss: `l2`, `l1` or `wavelet`.
    """

    preprocessing: Preprocessing
    noise_range: tuple[float, float] | None = None
    loss: str = "l2"

    metrics = (PSNR, SSIM)

    @property
    def output_count(self) -> int:
        return self.preprocessing.shape[2]

    @property
    def _data_range(self) -> float:
        black, white = self.preprocessing.value_range
        return white - black

    @classmethod
    def load_dataset(
        cls, config: ConfigDict, splits: Mapping[str, np.ndarray] | None = None
    ) -> Dataset:
        if not (config.data.target_path or config.task.noise_sigma):
            raise InputError(
                "Restoration needs data.target_path, a directory of clean images with the names of "
                "those in data.path, or task.noise_sigma, to add noise to clean images."
            )
        if config.data.test_target_path and not (config.data.target_path and config.data.test_path):
            raise InputError("data.test_target_path needs data.target_path and data.test_path.")
        return load_image_pairs(config.data, splits)

    @classmethod
    def from_config(
        cls, config: ConfigDict, class_names: Sequence[str], preprocessing: Preprocessing
    ) -> Restoration:
        if config.data.target_path:
            return cls(preprocessing, None, config.task.loss)
        sigmas = np.atleast_1d(config.task.noise_sigma).tolist()
        return cls(preprocessing, (min(sigmas), max(sigmas)), config.task.loss)

    def get_output_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        return image_shape

    def get_inference_shape(self, image_shape: tuple[int, int, int]) -> tuple[int, int, int]:
        return tiling.TILE_SIZE, tiling.TILE_SIZE, image_shape[2]

    def get_training_data(self, dataset: Dataset) -> TrainingData:
        tiles, image_indices = load_tiles(dataset.images.tolist(), self.preprocessing)
        targets = (
            tiles
            if self.noise_range
            else load_tiles(dataset.targets.tolist(), self.preprocessing)[0]
        )
        return TrainingData(
            tiles, targets, np.flatnonzero(np.isin(image_indices, dataset.splits["train"]))
        )

    def augment(
        self, keys: Array, pixels: Array, targets: Array, transform: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        return jax.vmap(self._sample_crop)(keys, pixels, targets)

    def _sample_crop(self, key: Array, pixels: Array, target: Array) -> tuple[Array, Array]:
        """Crops, flips and transposes a pair of tiles alike, and adds noise to the first."""
        crop_key, flip_key, sigma_key, noise_key = jax.random.split(key, 4)
        shape = self.preprocessing.shape
        top, left = jax.random.randint(crop_key, (2,), 0, len(pixels) - shape[0] + 1)
        pair = jnp.stack([lax.dynamic_slice(x, (top, left, 0), shape) for x in (pixels, target)])
        draws = jax.random.uniform(flip_key, (4,))
        pair = jnp.where(draws[0] < 0.5, pair[:, ::-1], pair)
        pair = jnp.where(draws[1] < 0.5, pair[:, :, ::-1], pair)
        pixels, target = jnp.where(draws[2] < 0.5, pair.swapaxes(1, 2), pair).astype(jnp.float32)
        if self.noise_range:
            sigma = jax.random.uniform(sigma_key, (), jnp.float32, *self.noise_range)
            pixels += sigma / 255 * self._data_range * jax.random.normal(noise_key, shape)
            pixels = jnp.where(draws[3] < _CLIPPED_FRACTION, self._clip_pixels(pixels), pixels)
        return pixels, target

    def compute_loss(self, outputs: Array, targets: Array) -> Array:
        targets = self.preprocessing(targets)
        if self.loss == "wavelet":
            return losses.compute_wavelet_loss(outputs, targets, "haar", levels=2, norm="l1")
        errors = outputs - targets
        return (jnp.abs(errors) if self.loss == "l1" else jnp.square(errors)).mean((-3, -2, -1))

    def compute_metrics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        return self.compare_pixels(self.compute_scores(outputs), targets)

    def compare_pixels(self, pixels: Array, targets: Array) -> dict[str, Array]:
        """Returns the PSNR and the SSIM of each image, on the range from black to white."""
        black = self.preprocessing.value_range[0]
        pair = [(x.astype(jnp.float32) - black) / self._data_range for x in (pixels, targets)]
        psnr = jnp.minimum(losses.compute_psnr(*pair), _MAX_PSNR)
        return {PSNR.name: psnr, SSIM.name: losses.compute_ssim(*pair)}

    def compute_scores(self, outputs: Array | np.ndarray) -> Array:
        return self._clip_pixels(
            outputs * self.preprocessing.divisor[0] + self.preprocessing.mean[0]
        )

    def _clip_pixels(self, pixels: Any) -> Any:
        """Clips to 8 bits. The range of deeper images excludes outliers, which must be kept."""
        return pixels.clip(*EIGHT_BIT) if self.preprocessing.value_range == EIGHT_BIT else pixels

    def describe_scores(self) -> str:
        return "the restored pixels, as float32 on the same scale"

    def evaluate(self, model: ModelFunction, dataset: Dataset, indices: np.ndarray) -> Columns:
        examples = self._restore_examples(model, dataset, indices)
        rows = [jax.device_get(_score_image(self, *images)) for images in examples]
        names = ("psnr", "ssim", "input_psnr", "input_ssim", "loss")
        return {name: np.array([row[name] for row in rows]) for name in names}

    def _restore_examples(
        self, model: ModelFunction, dataset: Dataset, indices: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields each whole input, the model's output for it, and its target.

        An image's noise is seeded by its pixels, so all runs are scored on the same inputs.
        """
        tile_shape = tiling.choose_tile_shape(np.array([file.size for file in dataset.targets]))
        for index in indices:
            target = read_image(dataset.targets[index], self.preprocessing)
            if self.noise_range:
                random = np.random.RandomState(zlib.crc32(target.tobytes()))
                sigma = random.uniform(*self.noise_range) / 255 * self._data_range
                pixels = (target + random.normal(0, sigma, target.shape)).astype(np.float32)
            else:
                pixels = read_image(dataset.images[index], self.preprocessing).astype(np.float32)
            yield pixels, tiling.apply_tiled(lambda x: model(x, None), pixels, tile_shape), target

    def compute_baseline(self, metric: Metric, predictions: Columns) -> Baseline:
        return Baseline("the unrestored input", predictions[f"input_{metric.name}"].astype(float))

    def render_examples(
        self, model: ModelFunction, dataset: Dataset, indices: np.ndarray
    ) -> dict[str, np.ndarray]:
        examples = list(self._restore_examples(model, dataset, indices))
        side = min(_EXAMPLE_SIZE, *(min(target.shape[:2]) for *_, target in examples))
        black, crops = self.preprocessing.value_range[0], []
        for pixels, outputs, target in examples:
            top, left = ((length - side) // 2 for length in target.shape[:2])
            window = np.s_[top : top + side, left : left + side, : 3 if target.shape[2] > 2 else 1]
            crops.append([pixels[window], self.compute_scores(outputs[window]), target[window]])
        levels = ((np.array(crops) - black) * 255 / self._data_range).round().clip(0, 255)
        return dict(
            zip(("input", "output", "target"), levels.astype(np.uint8).swapaxes(0, 1), strict=True)
        )

    def predict_files(
        self,
        model: ModelFunction,
        preprocessing: Preprocessing,
        files: Sequence[Path],
        options: PredictOptions,
    ) -> str:
        if options.output_directory is None or options.top:
            raise InputError("A restoration run writes images: pass --output DIR, and no --top.")

        def restore_tiles(tiles: np.ndarray) -> np.ndarray:
            return np.asarray(self.compute_scores(model(tiles, None)))

        written = restore_files(restore_tiles, preprocessing, files, options.output_directory)
        if options.as_json:
            entries = [{"file": str(file), "output": str(path)} for file, path in written.items()]
            return json.dumps(entries, indent=2)
        return f"Wrote {len(written):,} restored image(s) in {options.output_directory}"


@jax.jit(static_argnums=0)
def _score_image(
    task: Restoration, pixels: Array, outputs: Array, target: Array
) -> dict[str, Array]:
    input_metrics = {f"input_{k}": v for k, v in task.compare_pixels(pixels, target).items()}
    loss = task.compute_loss(outputs, target)
    return task.compute_metrics(outputs, target) | input_metrics | {"loss": loss}
