"""A new run's initial weights and normalisation: random, pretrained, or another run's."""

import dataclasses
import logging
from typing import Any

import numpy as np
from flax import linen as nn
from flax import traverse_util
from ml_collections import ConfigDict

from wavejax.config import build_model
from wavejax.data import Dataset, Preprocessing
from wavejax.errors import InputError
from wavejax.models import HEAD
from wavejax.training import checkpoints, evaluation_data
from wavejax.training.model_functions import Variables
from wavejax.training.run_directory import RunDirectory

log = logging.getLogger(__name__)

_MAX_OVERLAP_FRACTION = 0.01  # Unrelated data sets may share a few images, such as blank ones.


class WeightInitializer:
    """The source of a new run's weights. The constructor locates them, before any data is read.

    No code of the source run is executed: its weights are matched by name and shape.
    """

    def __init__(self, config: ConfigDict) -> None:
        self._config, self._source, self._uses_pretrained = config, None, True
        model = build_model(config.model, classes=2)
        if config.train.init_from:
            self._source = RunDirectory(config.train.init_from)
            self._source_metadata = self._source.read_metadata()
            self._source_variables = checkpoints.read_item(self._source.checkpoints, "variables")
            # A run that began from the same pretrained weights replaces them, with no download.
            pretrained = config.model.get("pretrained")
            self._uses_pretrained = (
                not pretrained or self._source_metadata.config.model.get("pretrained") != pretrained
            )
        hook = getattr(model, "normalisation", None) if self._uses_pretrained else None
        self._normalisation = hook() if hook else None

    def adapt_preprocessing(self, preprocessing: Preprocessing) -> Preprocessing:
        """Returns `preprocessing` with the normalisation that the initial weights expect."""
        channels, normalisation = preprocessing.shape[2], self._normalisation
        if self._source and (source := self._source_metadata.preprocessing).shape[2] == channels:
            normalisation = source.mean, source.divisor
            if self._config.data.pixel_divisor not in (None, source.divisor[0]):
                raise InputError(
                    f"The weights of {self._source.path} expect pixels divided by "
                    f"{source.divisor[0]:g}. Set data.pixel_divisor=None."
                )
        if normalisation is None:
            return preprocessing
        values = np.asarray(normalisation, float).reshape(2, -1)
        if channels == 1:
            values = values.mean(1, keepdims=True)
        if values.shape[1] not in (1, channels):
            raise InputError(f"The weights are for {values.shape[1]} channels, not {channels}.")
        mean, divisor = np.broadcast_to(values, (2, channels)).tolist()
        return dataclasses.replace(preprocessing, mean=tuple(mean), divisor=tuple(divisor))

    def load_variables(self, model: nn.Module, variables: Variables, dataset: Dataset) -> Variables:
        """Returns the variables before the first step, given randomly initialised ones."""
        if self._uses_pretrained and (hook := getattr(model, "pretrained_variables", None)):
            variables = hook(variables)
        if self._source is None:
            return variables
        _check_no_overlap(self._source, dataset, self._config.data)
        has_same_outputs = self._source_metadata.class_names == dataset.class_names
        return self._copy_matching_weights(variables, has_same_outputs)

    def _copy_matching_weights(self, variables: Variables, has_same_outputs: bool) -> Variables:
        target, source = map(traverse_util.flatten_dict, (variables, self._source_variables))
        # Shapes cannot identify the last layer if only the names of the classes differ.
        if not has_same_outputs and HEAD not in variables["params"]:
            raise InputError(
                f"The classes differ from those of train.init_from, so the model needs a new last "
                f'layer. Name that layer "{HEAD}".'
            )
        skipped: dict[str, list[Any]] = {}
        copied = []
        for path in target | source:
            if path not in target:
                reason = "this model lacks them"
            elif path[1] == HEAD and not has_same_outputs:
                reason = "the classes differ"
            elif path not in source:
                reason = "that run lacks them"
            elif source[path].shape != target[path].shape:
                reason = "their shapes differ"
            else:
                copied.append(path)
                continue
            skipped.setdefault(reason, []).append(path)
        source_path = self._config.train.init_from
        if not any(target[path].ndim > 1 for path in copied):
            raise InputError(f"train.init_from: no layer of {source_path} fits this model.")
        log.info("Copied %d of the %d weight arrays in %s", len(copied), len(source), source_path)
        for reason, paths in skipped.items():
            names = ", ".join("/".join(path[1:]) for path in paths)
            log.warning("Not copied, because %s: %s", reason, names)
        target |= {path: np.asarray(source[path], target[path].dtype) for path in copied}
        return dict(traverse_util.unflatten_dict(target))


def _check_no_overlap(source: RunDirectory, dataset: Dataset, settings: ConfigDict) -> None:
    """Raises `InputError` if the source run trained on the held-out images of `dataset`."""
    overlap = evaluation_data.compute_overlap_mask(source, dataset, settings)
    if overlap is None:
        log.warning("Cannot check that %s was not trained on the held-out images", source.path)
        return
    for split in ("test", "validation"):
        count, total = int(overlap[dataset.splits[split]].sum()), len(dataset.splits[split])
        message = (
            f"The run in {source.path} trained on {count:,} of this run's {total:,} {split} "
            "images, on copies of them or on their group"
        )
        if count > _MAX_OVERLAP_FRACTION * total:
            raise InputError(
                f"{message}. Split the data as that run did or, if equal subject IDs denote other "
                "subjects here, pass --config.data.split=random"
            )
        if count:
            log.warning("%s", message)
