"""Loads a run's own data with its splits, or other data without the images it was trained on."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from wavejax import config as configs
from wavejax import tasks
from wavejax.data import Dataset
from wavejax.data.collection import Collection, load_collection
from wavejax.data.overlap import ImageRecords, transfer_splits
from wavejax.data.readers import read_manifest
from wavejax.data.splits import SPLITS, TEST, TRAIN, UNUSED, VALIDATION
from wavejax.errors import InputError, format_item_list
from wavejax.migrations.datasets import StoredSource, load_old_dataset
from wavejax.migrations.versions import FORMAT_VERSION
from wavejax.training.run_directory import RunDirectory
from wavejax.training.run_metadata import RunMetadata
from wavejax.training.stored_splits import Splits

log = logging.getLogger(__name__)

ALL = "all"
"""The name of the split that holds every image that the run was not trained on."""


class EvaluationData(NamedTuple):
    """Images with their targets in a run's encoding, and the indices of some splits."""

    images: np.ndarray
    targets: np.ndarray
    splits: dict[str, np.ndarray]
    names: Sequence[str]
    groups: Sequence[str]


def load_run_dataset(
    config: ConfigDict,
    run_directory: RunDirectory | None = None,
    data_version: int | None = None,
    reference_runs: Iterable[str | Path] = (),
) -> Dataset:
    """Loads the data of a resolved config.

    If `run_directory` holds a run, the data must be that run's, and gets its stored splits. A new
    run reads and splits it by the rules of `data_version`, as the `reference_runs` did.
    """
    class_names: Sequence[str] = ()
    splits, references = None, list(map(RunDirectory, reference_runs))
    if run_directory and run_directory.is_started:
        metadata, stored = run_directory.read_metadata(), run_directory.read_splits()
        data_version, class_names = metadata.data_version, metadata.class_names
        splits, references = stored.indices if stored else None, [run_directory]
    if data_version and data_version < FORMAT_VERSION:
        sources = _iterate_stored_sources(references)
        dataset = load_old_dataset(config, data_version, splits, class_names, sources)
    else:
        dataset = tasks.get_task_class(config).load_dataset(config, splits)
    if run_directory:
        run_directory.check_data(dataset)
    return dataset


def _load_run_splits(run_directory: RunDirectory) -> Splits | None:
    """Returns a run's splits. What it did not store is computed, if its data is still in place."""
    stored = run_directory.read_splits()
    if stored is None or stored.thumbnails is None:
        with contextlib.suppress(InputError):
            return Splits.of(load_run_dataset(run_directory.read_metadata().config, run_directory))
    return stored


def compute_overlap_mask(
    run_directory: RunDirectory, dataset: Dataset, settings: ConfigDict
) -> np.ndarray | None:
    """Returns a mask of the images that a run trained on, their copies and their groups.

    `settings` is the `config.data` of `dataset`. The result is `None` if the run's splits are lost.
    """
    if (stored := _load_run_splits(run_directory)) is None:
        return None
    old = _make_records(stored, run_directory.read_metadata().class_names)
    new = _make_records(Splits.of(dataset), dataset.class_names)
    return transfer_splits(old, stored.split_ids, new, settings) == TRAIN


def load_evaluation_data(
    workdir: str | Path, splits: Sequence[str] = SPLITS, data: str | Path | None = None
) -> EvaluationData:
    """Loads the images to score a run on, with those of `splits` that the data has.

    `data` is the new location of the run's data, or other data with the same classes. Other data
    without splits is one split, named `"all"`.
    """
    run_directory = RunDirectory(workdir)
    metadata = run_directory.read_metadata()
    config = metadata.config
    if data is not None:
        configs.validate_path_overrides({"data.path": data})
        config = configs.apply_overrides(config, {"data.path": data})
    elif config.data.path and not Path(config.data.path).exists():
        raise InputError(f"The run's data is no longer at {config.data.path}. Give --data PATH.")
    try:
        dataset = load_run_dataset(config, run_directory)
        result = EvaluationData(
            dataset.images, dataset.targets, dataset.splits, dataset.names, dataset.groups
        )
    except InputError:
        if data is None:
            raise
        if metadata.class_names:
            result = _load_other_labeled_data(run_directory, config.data, ALL in splits)
        else:
            result = _load_other_task_data(run_directory, config)

    available = {name: indices for name, indices in result.splits.items() if len(indices)}
    if ALL in splits:
        held_out = [indices for name, indices in available.items() if name != "train"]
        available = {ALL: np.sort(np.concatenate(held_out))} if held_out else {}
    if not (selected := {name: available[name] for name in available if name in (*splits, ALL)}):
        hint = f" It has: {', '.join(available)}." if available else ""
        raise InputError(f"The data has no {splits[0]} images that the run did not train on.{hint}")
    return result._replace(splits=selected)


def _iterate_stored_sources(run_directories: Iterable[RunDirectory]) -> Iterator[StoredSource]:
    for run_directory in run_directories:
        if (stored := run_directory.read_splits()) and stored.labels is not None:
            metadata = run_directory.read_metadata()
            yield StoredSource(
                metadata.config.data,
                metadata.class_names,
                metadata.source_fingerprint,
                stored.names.tolist(),
                stored.labels,
                stored.groups.tolist(),
                stored.digests,
            )


def _make_records(splits: Splits, class_names: Sequence[str]) -> ImageRecords:
    names, groups = splits.names.tolist(), splits.groups.tolist()
    classes = [""] * len(names)
    if class_names and splits.labels is not None:
        classes = [class_names[label] for label in splits.labels]
    subjects = groups if splits.subjects is None else splits.subjects.tolist()
    return ImageRecords(names, classes, groups, subjects, splits.digests, splits.thumbnails)


def _load_other_collection(metadata: RunMetadata, settings: ConfigDict) -> Collection:
    """Reads other data with the run's layout, columns and group pattern, if they apply to it."""
    spec = metadata.preprocessing.image_spec
    with contextlib.suppress(InputError):
        return load_collection(read_manifest(settings, validate=False), spec, settings)
    overrides = {"data.path": settings.path, "data.split": settings.split}
    defaults = configs.apply_overrides(configs.base_config(), overrides).data
    return load_collection(read_manifest(defaults, validate=False), spec, defaults)


def _warn_about_overlap(is_trained: np.ndarray) -> None:
    if is_trained.any():
        message = "Excluded %d images from scoring: the run trained on them, a copy or their group"
        log.warning(message, is_trained.sum())


def _load_other_task_data(run_directory: RunDirectory, config: ConfigDict) -> EvaluationData:
    """Loads other data through a task without classes, as one split."""
    config = configs.apply_overrides(config, {"data.test_path": "", "data.test_target_path": ""})
    any_splits = {split: np.zeros(int(split == "train"), int) for split in SPLITS}
    dataset = tasks.get_task_class(config).load_dataset(config, any_splits)
    is_trained = compute_overlap_mask(run_directory, dataset, config.data)
    if is_trained is None:
        raise InputError(f"{run_directory.path} has no splits.npz to show what it trained on.")
    _warn_about_overlap(is_trained)
    splits = {ALL: np.flatnonzero(~is_trained)}
    return EvaluationData(dataset.images, dataset.targets, splits, dataset.names, dataset.groups)


def _load_other_labeled_data(
    run_directory: RunDirectory, settings: ConfigDict, is_one_split: bool
) -> EvaluationData:
    metadata, path = run_directory.read_metadata(), settings.path
    collection = _load_other_collection(metadata, settings)
    manifest, images = collection.manifest, collection.images
    if unknown := [name for name in manifest.class_names if name not in metadata.class_names]:
        raise InputError(
            f"{path} has classes that the run does not know:{format_item_list(unknown)}"
        )
    log.warning("%s is not exactly the data that the run was trained on", path)
    has_splits = manifest.source_splits.any()

    run_split_ids = np.full(len(manifest.names), UNUSED)
    if stored := _load_run_splits(run_directory):
        old = _make_records(stored, metadata.class_names)
        new = ImageRecords(
            manifest.names,
            manifest.label_names,
            collection.groups,
            collection.subjects,
            images.digests,
            images.thumbnails,
        )
        run_split_ids = transfer_splits(old, stored.split_ids, new, settings)
    elif not (has_splits or is_one_split):
        raise InputError(
            "The run stored no splits and its data has moved, so it is unknown which images of "
            f"{path} it trained on. If it trained on none of them, give --split all."
        )
    is_trained = run_split_ids == TRAIN
    _warn_about_overlap(is_trained & collection.is_usable)

    own_split_ids = manifest.source_splits if has_splits else TEST
    split_ids = np.where(run_split_ids == UNUSED, own_split_ids, run_split_ids)
    masks = {split: split_ids == split_id for split_id, split in enumerate(SPLITS)}
    if is_one_split or not (has_splits or is_trained.any()):
        masks = {ALL: ~is_trained}
    elif has_splits and TEST not in split_ids:
        masks = {ALL: split_ids == VALIDATION}
    splits = {split: np.flatnonzero(mask & collection.is_usable) for split, mask in masks.items()}
    labels = np.array(list(map(metadata.class_names.index, manifest.class_names)))[manifest.labels]
    return EvaluationData(images.pixels, labels, splits, manifest.names, collection.groups)
