"""The content of a run's `config.json`."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import wavejax
from wavejax.data import Preprocessing
from wavejax.errors import InputError
from wavejax.files import write_json
from wavejax.migrations.datasets import restore_preprocessing
from wavejax.migrations.runs import migrate_metadata
from wavejax.migrations.versions import FORMAT_VERSION, read_versioned_json
from wavejax.tasks import Task, create_task


@dataclasses.dataclass(frozen=True)
class RunMetadata:
    """What `config.json` holds.

    Attributes:
      config: The resolved config. Its `model.file` records where the code was: never execute it.
      class_names: In the order of the model's outputs. Empty for a task without classes.
      preprocessing: Maps pixels to the model's input.
      data_fingerprint: A hash of the images, targets and splits.
      model_fingerprint: A hash of the user's code, if there is any.
      source_fingerprint: A hash of the images and targets alone, if the run stored one.
      data_version: The version of the rules that read and split the data. Resuming keeps it.
      data_description: The lines that the run logged about its data.
      origin: The devices and library versions that the run began with.
      absent_files: Run files that this run never wrote. A file of such a name is the user's.
    """

    config: ConfigDict
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    data_fingerprint: str
    model_fingerprint: str | None
    source_fingerprint: str | None = None
    data_version: int = FORMAT_VERSION
    data_description: tuple[str, ...] = ()
    origin: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    absent_files: tuple[str, ...] = ()

    @functools.cached_property
    def task(self) -> Task:
        """The task that the run was trained on."""
        return create_task(self.config, self.class_names, self.preprocessing)

    @classmethod
    def read(cls, path: Path) -> RunMetadata:
        """Reads a file of any format version."""
        stored = read_versioned_json(path)
        try:
            stored = migrate_metadata(stored)
            data_version = stored["data_version"]
            stored["preprocessing"] = restore_preprocessing(stored["preprocessing"], data_version)
            names = {field.name for field in dataclasses.fields(cls)} & stored.keys()
            values: dict[str, Any] = {
                name: tuple(stored[name]) if isinstance(stored[name], list) else stored[name]
                for name in names
            }
            return cls(**values)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error!r}.") from error

    def write(self, path: Path) -> None:
        """Writes the current format."""
        content = {"format_version": FORMAT_VERSION, "wavejax_version": wavejax.__version__}
        content |= {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        content |= {"config": self.config.to_dict(), "preprocessing": self.preprocessing.to_json()}
        del content["absent_files"]
        write_json(path, content)
