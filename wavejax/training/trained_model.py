"""A trained model with its preprocessing: how it is loaded, and applied in batches."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jax import Array, lax
from ml_collections import ConfigDict

from wavejax import config as configs
from wavejax import models
from wavejax.data import Dataset, Preprocessing
from wavejax.data.augmentation import AugmentSettings, TestView, apply_test_view
from wavejax.data.images import EIGHT_BIT
from wavejax.errors import InputError
from wavejax.models.user_code import register_code
from wavejax.tasks import Columns, Task, create_task
from wavejax.tasks.base import ModelFunction
from wavejax.training import checkpoints
from wavejax.training.code_trust import load_trusted_code
from wavejax.training.devices import AXIS, Devices
from wavejax.training.model_functions import StaticModel, Variables, apply_model, trace_model
from wavejax.training.run_directory import RunDirectory
from wavejax.training.step import CPU_BATCH_PIXELS

log = logging.getLogger(__name__)

_RANGE_CHECK_IMAGE_COUNT = 64
_ACCELERATOR_BATCH_PIXELS = 2**21
_MAX_DEVICE_BATCH_SIZE = 2048


@dataclasses.dataclass
class Run:
    """A trained model with its preprocessing.

    `run.model.apply(run.variables, run.preprocessing(pixels), train=False)` gives its outputs. The
    methods do the same in batches, on all devices. They take `(N, H, W, C)` pixels from 0 to 255
    at the size `run.preprocessing.shape`, and `indices` to score only some of them. A model that
    outputs images takes any height and width.

    Attributes:
      config: The config that it was trained with.
      model: The Flax module.
      variables: Its parameters and batch statistics.
      preprocessing: Turns pixels into the model's input.
      class_names: The classes, in the order of the outputs.
      uses_tta: Whether outputs are averaged over test-time augmentations. It starts as
        `config.augment.test_time`.
    """

    config: ConfigDict
    model: nn.Module
    variables: Variables
    preprocessing: Preprocessing
    class_names: tuple[str, ...]
    uses_tta: bool = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.uses_tta = self.config.augment.test_time

    @functools.cached_property
    def task(self) -> Task:
        """What the model predicts, and how it is scored."""
        return create_task(self.config, self.class_names, self.preprocessing)

    @property
    def pixel_dtype(self) -> np.dtype:
        """The dtype of the training images: uint8, or float32 for those of more than 8 bits."""
        return np.dtype(np.uint8 if self.preprocessing.value_range == EIGHT_BIT else np.float32)

    @property
    def parameter_count(self) -> int:
        """The number of values in `variables["params"]`."""
        return sum(array.size for array in jax.tree.leaves(self.variables["params"]))

    def evaluate(self, dataset: Dataset, split: str, model: ModelFunction | None = None) -> Columns:
        """Returns the columns of `predictions.csv` for one split, and each example's `loss`.

        `model` replaces `apply_batched`, for a caller that has an equal function compiled already.
        """
        indices = dataset.splits[split]
        return {
            "file": np.array([dataset.names[index] for index in indices], str),
            "group": np.array([dataset.groups[index] for index in indices], str),
            "split": np.full(len(indices), split),
            **self.task.evaluate(model or self.apply_batched, dataset, indices),
        }

    def outputs(self, pixels: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Returns the model's outputs: for a classifier, logits or margins of shape `(N, K)`."""
        return self.apply_batched(self._check_pixels(pixels, indices), indices)

    def apply_batched(self, pixels: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """`outputs` without the check of the pixels' shape and range."""
        return self._map_batches(_gather_outputs, pixels, indices)

    def scores(self, pixels: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Returns what `predict` reports: for a classifier, probabilities or margins."""
        return np.asarray(self.task.compute_scores(jnp.asarray(self.outputs(pixels, indices))))

    def features(self, pixels: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Returns the input of the last layer, with a row for each image."""
        return self._map_batches(_gather_features, self._check_pixels(pixels, indices), indices)

    def apply(self, variables: Variables, pixels: Array) -> Array:
        """`outputs` as a pure function of one batch, for `jax.jit` and `jax.grad`."""
        return self._create_predictor().compute_outputs(variables, pixels)

    def _create_predictor(self) -> _Predictor:
        augmentation = AugmentSettings.from_config(self.config.augment)
        views = augmentation.get_test_views() if self.uses_tta else ()
        precision = self.config.train.precision
        return _Predictor(StaticModel(self.model), precision, views, self.preprocessing)

    def _check_pixels(self, pixels: np.ndarray, indices: np.ndarray | None) -> np.ndarray:
        """Returns `pixels` as an array, or raises `InputError` for a wrong shape or range."""
        sample = pixels = np.asarray(pixels)
        shape = self.preprocessing.shape
        if pixels.ndim == 4:
            indices = np.arange(len(pixels)) if indices is None else np.asarray(indices, int)
            sample = pixels[indices[:: len(indices) // _RANGE_CHECK_IMAGE_COUNT + 1]]
            if len(self.task.get_output_shape(shape)) > 1:
                shape = (pixels.shape[1], pixels.shape[2], shape[2])
        dataclasses.replace(self.preprocessing, shape=shape).check(sample)
        return pixels

    def _map_batches(
        self, function: Callable[..., Array], pixels: np.ndarray, indices: np.ndarray | None
    ) -> np.ndarray:
        indices = np.arange(len(pixels)) if indices is None else np.asarray(indices, int)
        devices, predictor = Devices(jax.local_device_count()), self._create_predictor()
        max_pixels = (
            CPU_BATCH_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_PIXELS
        )
        size = max_pixels // (math.prod(pixels.shape[1:3]) * (len(predictor.views) or 1))
        size = min(max(1, size), _MAX_DEVICE_BATCH_SIZE)
        # Powers of two keep the number of compiled programs small.
        exponent = min(size.bit_length() - 1, ((len(indices) - 1) // devices.count).bit_length())
        size = 2**exponent * devices.count
        mapped = devices.pmap(function, shared_count=2)
        predictor, variables = devices.replicate((predictor, self.variables))
        outputs: list[Any] = []
        for batch in np.pad(indices, (0, -len(indices) % size), "edge").reshape(-1, size):
            outputs.append(mapped(predictor, variables, pixels[devices.shard(batch)]))
            if len(outputs) > 1:  # One batch runs while the next is read.
                outputs[-2] = np.asarray(outputs[-2])
        return np.concatenate(outputs)[: len(indices)]


def load(workdir: str | Path, *, trust_code: bool = False) -> Run:
    """Loads the model, variables and preprocessing of a run, at its newest checkpoint.

    Args:
      workdir: The run directory.
      trust_code: Allows executing the copy of `model.file` in a run that is not your own. It is
        needed once for any given code.

    Returns:
      The run. Its `config.model.file`, if it has one, is the copy in the directory.

    Raises:
      InputError: If the directory has no complete model, or has code that you have not trusted.
    """
    directory = RunDirectory(workdir)
    metadata = directory.read_metadata()
    config = metadata.config
    if code := load_trusted_code(directory, trust_code):
        for name in sorted(register_code(code).not_stored):
            log.warning("The run has no copy of the module %s, so edits change its results", name)
        config = configs.apply_overrides(config, {"model.file": code.file})
    if directory.read_result() and not directory.has_checkpoint:
        raise InputError(
            f"{directory.path} has its metrics in result.json, but no checkpoint. "
            "Train it again in another directory to get the model."
        )
    if directory.is_last_checkpoint_missing():
        raise InputError(
            f"The last checkpoint of {directory.path} is missing, so its weights do not match "
            "result.json. Restore it, or rerun the train command to repeat the last steps."
        )
    model = configs.build_model(config.model, metadata.task.output_count)
    shapes = None
    if configs.is_trainable(type(model)):
        shapes = trace_model(StaticModel(model), metadata.preprocessing.shape).variables
    stored = checkpoints.read_item(directory.checkpoints, "variables", shapes)
    variables = jax.tree.map(jnp.asarray, stored)
    return Run(config, model, variables, metadata.preprocessing, metadata.class_names)


@struct.dataclass
class _Predictor:
    """The forward pass as a pytree, so that all runs of a model share its compiled programs."""

    model: StaticModel = struct.field(pytree_node=False)
    precision: str = struct.field(pytree_node=False)
    views: tuple[TestView, ...] = struct.field(pytree_node=False)
    preprocessing: Preprocessing

    def compute_outputs(self, variables: Variables, pixels: Array) -> Array:
        x = self.preprocessing(pixels)
        if self.views:
            x = jnp.concatenate([apply_test_view(x, view) for view in self.views])
        outputs = apply_model(self.model.module, variables, x, self.precision, train=False)
        if not self.views:
            return jnp.asarray(outputs)
        parts = jnp.split(outputs.astype(jnp.float32), len(self.views))
        return jnp.asarray(sum(v.weight * part for v, part in zip(self.views, parts, strict=True)))


def _gather_outputs(predictor: _Predictor, variables: Variables, pixels: Array) -> Array:
    outputs = predictor.compute_outputs(variables, pixels)
    return lax.all_gather(outputs.astype(jnp.float32), AXIS, tiled=True)


def _gather_features(predictor: _Predictor, variables: Variables, pixels: Array) -> Array:
    head_inputs = []

    def record_input(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.module.path == (models.HEAD,) and context.method_name == "__call__":
            head_inputs.append(args[0])
        return method(*args, **kwargs)

    with nn.intercept_methods(record_input):
        dataclasses.replace(predictor, views=()).compute_outputs(variables, pixels)
    if not head_inputs:
        raise InputError(
            f'Features are the input of the layer named "{models.HEAD}"; there is none.'
        )
    features = jnp.reshape(head_inputs[-1], (len(pixels), -1))
    return lax.all_gather(features.astype(jnp.float32), AXIS, tiled=True)
