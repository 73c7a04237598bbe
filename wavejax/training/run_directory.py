"""The files of a run, and the rules for starting, resuming and extending it."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from wavejax import config as configs
from wavejax import models
from wavejax.data import Dataset
from wavejax.errors import InputError, format_item_list
from wavejax.files import parse_local_path, read_json, write_atomically, write_json
from wavejax.migrations.runs import migrate_result
from wavejax.models.importer import IMPORTS
from wavejax.models.user_code import Code
from wavejax.tasks import Columns
from wavejax.training import checkpoints
from wavejax.training.optimizers import LENGTHS, can_extend
from wavejax.training.predictions import read_predictions, write_predictions
from wavejax.training.run_metadata import RunMetadata
from wavejax.training.stored_splits import Splits

_RUN_FILES = (
    "config.json",
    "result.json",
    "metrics.jsonl",
    "splits.npz",
    "predictions.csv",
    "model.py",
    IMPORTS,
    "checkpoints",
    "curves.png",
    "confusion.png",
)


class DirectoryLockedError(InputError):
    """Another process holds the lock of the run directory."""


class RunDirectory:
    """One run's directory. The constructor does no I/O, and no method executes the run's code."""

    def __init__(self, path: str | Path) -> None:
        self.path = parse_local_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.model_file = self.path / "model.py"
        self._config_file = self.path / "config.json"
        self._metrics_file = self.path / "metrics.jsonl"
        self._result_file = self.path / "result.json"
        self._splits_file = self.path / "splits.npz"
        self._predictions_file = self.path / "predictions.csv"

    @property
    def is_started(self) -> bool:
        """Whether the directory contains a run."""
        return self._config_file.is_file()

    @property
    def has_checkpoint(self) -> bool:
        """Whether the run has saved its weights at least once."""
        return checkpoints.find_latest_step(self.checkpoints) is not None

    def read_metadata(self) -> RunMetadata:
        """Reads `config.json`."""
        if not self.is_started:
            raise InputError(f"{self.path} is not a run directory: config.json not found.")
        return RunMetadata.read(self._config_file)

    def read_result(self) -> dict[str, Any] | None:
        """Reads `result.json`, or returns `None` if the run has not finished."""
        return read_json(self._result_file) if self._result_file.is_file() else None

    def read_splits(self) -> Splits | None:
        """Reads `splits.npz`, or returns `None` if the run has none."""
        return Splits.read(self._splits_file) if self._has_file(self._splits_file) else None

    def read_predictions(self, split: str | None = None) -> Columns | None:
        """Reads one split of `predictions.csv`, or both. Returns `None` if the run has none."""
        path = self._predictions_file
        return read_predictions(path, split) if self._has_file(path) else None

    def read_metrics(self) -> list[dict[str, Any]]:
        """Reads `metrics.jsonl`, which has a row for each validation so far."""
        if not self._metrics_file.is_file():
            return []
        try:
            rows = [json.loads(line) for line in self._metrics_file.read_text("utf-8").splitlines()]
            for row in rows:  # Raises unless these four are finite numbers.
                int(row["step"] + row["epoch"] + row["train_loss"] + row["train_seconds"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self._metrics_file} is damaged: {error}. Restore it, or remove those lines."
            ) from error
        return rows

    def check_config(self, config: ConfigDict) -> None:
        """Raises `InputError` unless a resolved config matches the run's, or extends its length."""
        if not self.is_started:
            if self.path.exists() and not self.path.is_dir():
                raise InputError(f"The run directory {self.path} is a file.")
            self._check_no_overwrite(_RUN_FILES)
            return
        metadata = self.read_metadata()
        changes = configs.describe_differences(metadata.config, config)
        for field in LENGTHS:
            old, new = metadata.config.train[field], config.train[field]
            if old and new and new > old and f"train.{field}" in changes:
                changes[f"train.{field}"] += f" (schedule {config.train.schedule} cannot extend)"
                if can_extend(config.train):
                    del changes[f"train.{field}"]
        if code := models.load_user_code(config.model):
            has_imports = IMPORTS not in metadata.absent_files
            fingerprint = code.fingerprint if has_imports else code.file_fingerprint
            if fingerprint != metadata.model_fingerprint:
                message = "model.file: the file, or a module that it imports, has been edited"
                changes.setdefault("model.file", message)
        if changes:
            raise InputError(
                f"{self.path} contains a run with another config:"
                f"{format_item_list(changes.values(), 50)}\n"
                "Pass another --workdir, or the run's own config."
            )

    def check_data(self, dataset: Dataset) -> None:
        """Raises `InputError` unless the data is what the run began with."""
        if not self.is_started:
            return
        metadata = self.read_metadata()
        is_same_source = metadata.source_fingerprint in (None, dataset.source_fingerprint)
        if not is_same_source or metadata.data_fingerprint != dataset.fingerprint:
            raise InputError(
                f"The images or labels have changed since the run in {self.path} began, so its "
                "splits are no longer valid. Restore them, or train in another directory."
            )

    def check_resumable(self, dataset: Dataset) -> None:
        """Raises `InputError` for other data, or if a result or a user's file would be lost."""
        if not self.is_started:
            return
        self.check_data(dataset)
        self._check_no_overwrite(self.read_metadata().absent_files)
        if self._result_file.is_file() and not self.has_checkpoint:
            raise InputError(f"The run in {self.path} has no checkpoint to resume from.")

    def is_last_checkpoint_missing(self) -> bool:
        """Returns whether the newest checkpoint is older than the weights in `result.json`."""
        result, step = self.read_result(), checkpoints.find_latest_step(self.checkpoints)
        if result is None or step is None:
            return False
        try:
            result = migrate_result(result, self.read_metadata().config.train.batch_size)
            return bool(step < result.get("steps", 0))
        except (KeyError, TypeError) as error:
            raise InputError(f"{self._result_file} is damaged: {error!r}.") from error

    def is_finished(self, config: ConfigDict) -> bool:
        """Returns whether no training remains, for a config that `check_config` accepts."""
        if not self._result_file.is_file() or self.is_last_checkpoint_missing():
            return False
        return not configs.describe_differences(self.read_metadata().config, config)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other processes. A new run that fails before any checkpoint is removed."""
        created = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DirectoryLockedError(f"Another process is training in {self.path}.") from None
        was_started = self.is_started
        try:
            yield
        except Exception:
            if self.is_started and not was_started and not self.has_checkpoint:
                self._remove_run(created)
            raise
        finally:
            lock.release()

    def start_run(self, metadata: RunMetadata, dataset: Dataset, code: Code | None) -> None:
        """Records a new run, or marks an existing one as unfinished, in the current format."""
        for name in _RUN_FILES:  # `write_atomically` leaves these if the process is killed.
            for path in self.path.glob(f".{name}.[0-9]*.partial"):
                path.unlink()
        self._result_file.unlink(missing_ok=True)
        self._predictions_file.unlink(missing_ok=True)
        metadata.write(self._config_file)
        Splits.of(dataset).write(self._splits_file)
        for name, source in code.get_stored_files().items() if code else ():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path / name, source)
        self.checkpoints.mkdir(exist_ok=True)

    def write_metrics(self, rows: list[dict[str, Any]]) -> None:
        """Replaces `metrics.jsonl` and the event file, so that a resumed run has each row once."""
        from tensorboardX import SummaryWriter  # Slow to import, and not needed for the first step.

        write_atomically(self._metrics_file, "".join(json.dumps(row) + "\n" for row in rows))
        with tempfile.TemporaryDirectory() as temporary_directory:
            with SummaryWriter(temporary_directory) as writer:
                for row in rows:
                    for name in sorted(row.keys() - {"epoch", "step"}):
                        tag = name.replace("_", "/", 1)
                        writer.add_scalar(tag, row[name], row["step"], row["train_seconds"])
            [event_file] = Path(temporary_directory).iterdir()
            (self.path / "tensorboard").mkdir(exist_ok=True)
            write_atomically(
                self.path / "tensorboard/events.out.tfevents.0", event_file.read_bytes()
            )

    def write_plots(self) -> None:
        """Plots a finished run's training curves and test predictions."""
        from wavejax.plotting.runs import plot_training_curves  # Matplotlib is slow to import.

        task, predictions = self.read_metadata().task, self.read_predictions("test")
        plots = task.plot_predictions(predictions) if predictions else {}
        if rows := self.read_metrics():
            labels = {"loss": "loss", task.metrics[0].name: task.metrics[0].label}
            plots["curves.png"] = plot_training_curves(rows, labels)
        for name, content in plots.items():
            write_atomically(self.path / name, content)

    def write_result(
        self, result: dict[str, Any], predictions: Sequence[Columns], with_plots: bool
    ) -> None:
        """Writes the predictions, the plots and then `result.json`, which marks the run's end."""
        write_predictions(self._predictions_file, predictions)
        if with_plots:
            self.write_plots()
        write_json(self._result_file, result)

    def _has_file(self, path: Path) -> bool:
        if not (path.is_file() and self.is_started):
            return False
        return path.name not in self.read_metadata().absent_files

    def _check_no_overwrite(self, names: Sequence[str]) -> None:
        for name in names:
            if (self.path / name).exists():
                raise InputError(
                    f"Training in {self.path} would overwrite {name}, which no run wrote. "
                    "Move it, or pass another --workdir."
                )

    def _remove_run(self, created_directories: list[Path]) -> None:
        """Removes the run's own files, and then those of `created_directories` that are empty."""
        for path in (self.path / name for name in (*reversed(_RUN_FILES), ".lock")):
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        with contextlib.suppress(OSError):
            for directory in created_directories:
                directory.rmdir()
