"""`train`, which takes a config to a finished run directory. It validates before it writes."""

import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
from ml_collections import ConfigDict

from wavejax import config as configs
from wavejax import models
from wavejax.data import Dataset
from wavejax.migrations.configs import keep_stored_behavior
from wavejax.migrations.versions import FORMAT_VERSION
from wavejax.training import code_trust, devices
from wavejax.training.checks import translate_memory_errors
from wavejax.training.evaluation_data import load_run_dataset
from wavejax.training.initialization import WeightInitializer
from wavejax.training.loop import GradientTrainer
from wavejax.training.run_directory import RunDirectory
from wavejax.training.run_metadata import RunMetadata
from wavejax.training.trained_model import Run
from wavejax.training.trainer import ClosedFormTrainer, ProgressCallback, Trainer

log = logging.getLogger(__name__)

_LOCAL_KEYS = (*configs.PATH_KEYS, "model.pretrained")  # They may differ between machines.


def train(
    config: ConfigDict,
    workdir: str | Path,
    *,
    progress: ProgressCallback | None = None,
    data_version: int | None = None,
) -> dict[str, Any]:
    """Trains a model, or resumes the run that is in `workdir`.

    Args:
      config: What to train, from `wavejax.config.load_config`.
      workdir: The run directory.
      progress: Called with the completed and the total step count. It replaces the progress bar.
      data_version: For a new run, the version of the rules that read and split the data. A study
        passes its own, so that all of its runs have the same splits.

    Returns:
      The content of `result.json`.

    Raises:
      InputError: If the config, the data or the directory cannot be used. Nothing has changed.
      TrainingError: If the run had to stop. Its last checkpoint is kept.
    """
    with devices.synchronize_failures():
        config = configs.resolve_config(config)
    return train_resolved(config, workdir, progress=progress, data_version=data_version)


def train_resolved(
    config: ConfigDict,
    workdir: str | Path,
    *,
    progress: ProgressCallback | None = None,
    data_version: int | None = None,
    dataset: Dataset | None = None,
    with_plots: bool = True,
    on_trained: Callable[[Run], object] | None = None,
) -> dict[str, Any]:
    """`train` for a resolved config, with the options that let a study avoid repeated work.

    Only a new run uses `dataset`. `on_trained` is not called if the run had already finished.
    """
    directory = RunDirectory(workdir)
    devices.check_shared_directory(directory.path)
    with devices.synchronize_failures():
        code = models.load_user_code(config.model)
        stored = directory.read_metadata() if directory.is_started else None
        config = keep_stored_behavior(config, stored.config) if stored else config
        directory.check_config(config)
        initializer = None if stored else WeightInitializer(config)
        if stored or dataset is None:
            dataset = load_run_dataset(config, directory, data_version)
        is_finished = directory.is_finished(config)
    code_fingerprint = code.fingerprint if code else None
    settings = configs.flatten_config(config) | dict.fromkeys(_LOCAL_KEYS)
    devices.check_processes_agree(ascii((dataset.fingerprint, settings, code_fingerprint)))
    if code:
        code_trust.mark_trusted(code)
    if is_finished:
        log.info("The run in %s is already finished", directory.path)
        return directory.read_result() or {}

    def acquire_directory() -> None:
        stack.enter_context(directory.lock())
        directory.check_config(config)  # Again, now that no other process can write.
        directory.check_resumable(dataset)

    @functools.cache
    def start_run() -> None:
        devices.run_on_writer(lambda: directory.start_run(metadata, dataset, code))

    for line in dataset.description:
        log.info("%s", line)
    log.info("Images: %s", ", ".join(f"{len(rows):,} {s}" for s, rows in dataset.splits.items()))
    with devices.synchronize_failures():
        preprocessing = (stored or dataset).preprocessing
        if initializer:
            preprocessing = initializer.adapt_preprocessing(preprocessing)
        metadata = RunMetadata(
            config=config,
            class_names=dataset.class_names,
            preprocessing=preprocessing,
            data_fingerprint=dataset.fingerprint,
            model_fingerprint=code_fingerprint,
            source_fingerprint=dataset.source_fingerprint,
            data_version=stored.data_version if stored else data_version or FORMAT_VERSION,
            data_description=dataset.description,
            origin=stored.origin if stored else _describe_origin(),
        )
        model = configs.build_model(config.model, metadata.task.output_count)
        run = Run(config, model, {"params": {}}, preprocessing, dataset.class_names)
        trainer_class = Trainer if configs.is_network(config.model) else ClosedFormTrainer
        trainer_class = GradientTrainer if configs.is_trainable(type(model)) else trainer_class
        trainer = trainer_class(run, dataset, directory, initializer, progress, start_run)

    with contextlib.ExitStack() as stack, translate_memory_errors():
        devices.run_on_writer(acquire_directory)
        if not stored:  # An existing run is unchanged until there is something new to store.
            start_run()
        result, tables = trainer.finish_run(), list(trainer.predictions.values())
        devices.run_on_writer(lambda: directory.write_result(result, tables, with_plots))
    if on_trained:
        on_trained(run)
    return result


def _describe_origin() -> dict[str, Any]:
    return {
        "device": jax.local_devices()[0].device_kind,
        "processes": jax.process_count(),
        "jax": jax.__version__,
        "flax": flax.__version__,
    }
