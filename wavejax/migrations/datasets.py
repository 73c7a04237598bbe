"""Selects the rules by which a run of an earlier format read and split its data."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from wavejax.data import Dataset, Preprocessing
from wavejax.data.dataset import SplitIndices
from wavejax.data.image_decoding import decode_image
from wavejax.migrations import format1_data, format2_data
from wavejax.migrations.format2_data import StoredSource

_DECODERS = {1: format1_data.decode_image, 2: format2_data.decode_image}


def restore_preprocessing(stored: Mapping[str, Any], data_version: int) -> Preprocessing:
    """Returns a run's preprocessing, which decodes new files as it did the training images."""
    preprocessing = Preprocessing.from_json({k: v for k, v in stored.items() if k != "version"})
    return dataclasses.replace(preprocessing, decoder=_DECODERS.get(data_version, decode_image))


def load_old_dataset(
    config: ConfigDict,
    data_version: int,
    splits: SplitIndices | None,
    class_names: Sequence[str],
    stored_sources: Iterator[StoredSource],
) -> Dataset:
    """Loads the data of a config by the rules of an earlier `data_version`.

    `splits` and `class_names` are the run's own, if it has stored any. `stored_sources` are what
    the run, or the other runs of its study, stored about their data.
    """
    if data_version == 1:
        return format1_data.load_dataset(config.data, config.seed, class_names)
    return format2_data.load_dataset(config.data, config.seed, splits, stored_sources)
