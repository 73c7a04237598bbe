"""A study's directory: `study.json`, and a run directory for each variant, fold and seed."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from ml_collections import ConfigDict

from wavejax.errors import InputError
from wavejax.files import parse_local_path, write_json
from wavejax.migrations.configs import restore_config
from wavejax.migrations.studies import migrate_study
from wavejax.migrations.versions import FORMAT_VERSION, read_versioned_json


@dataclasses.dataclass(frozen=True)
class VariantEntry:
    """One variant in `study.json`.

    Attributes:
      label: Its name in the report.
      directory_name: The subdirectory that contains its runs.
      seeds: Each is one run, or one run for each fold.
      config: Every field but the seed, under its dotted key.
      metric_names: The metrics of its task.
      tuning_metric: The name of the metric that selects its tuned values.
      data_fingerprint: A hash of its data.
      code_fingerprint: A hash of the user's code in its model, if there is any.
      published_accuracy: Its test accuracy in the literature, if it has one.
      varied: The values that distinguish it from the other variants, by field.
      tune: The candidate values, by field.
      has_validation: Whether its runs have a validation split.
      exclusion_reason: If not empty, why its runs can get no verdict.
    """

    label: str
    directory_name: str
    seeds: list[int]
    config: dict[str, Any]
    metric_names: list[str]
    tuning_metric: str
    data_fingerprint: str | None
    code_fingerprint: str | None = None
    published_accuracy: float | None = None
    varied: dict[str, Any] = dataclasses.field(default_factory=dict)
    tune: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    has_validation: bool = True
    exclusion_reason: str = ""

    def restore_config(self, seed: int) -> ConfigDict:
        """Returns the config of one seed. This does not execute `model.file`."""
        return restore_config({**self.config, "seed": seed}, FORMAT_VERSION)


@dataclasses.dataclass(frozen=True)
class StudyManifest:
    """The content of `study.json`.

    Attributes:
      variants: The first is the baseline.
      folds: The number of folds, or `None` without cross-validation.
      commands: The calls that created the study.
      data_version: The version of the rules that read and split the data of all its runs.
    """

    variants: list[VariantEntry]
    folds: int | None = None
    commands: list[str] = dataclasses.field(default_factory=list)
    data_version: int = FORMAT_VERSION

    @property
    def fold_indices(self) -> list[int | None]:
        """The index of each fold, or `[None]` without cross-validation."""
        return list(range(self.folds)) if self.folds else [None]

    def resolve_split(self, split: str | None) -> str:
        """Returns the split to report. `None` means validation if the runs can report it."""
        if split not in (None, "validation", "test"):
            raise InputError(f"A study reports the validation or the test split, not {split!r}.")
        if self.folds and split == "validation":
            raise InputError("A study with --folds reports its held-out folds. Omit --split.")
        if split is None:
            split = "validation" if self.variants[0].has_validation and not self.folds else "test"
        for entry in self.variants:
            if split == "validation" and not entry.has_validation:
                raise InputError(
                    f"{entry.label} has no validation images to report. Pass --split test or "
                    "--folds 5, or set data.validation_fraction."
                )
        return split


class RunSpec(NamedTuple):
    """Identifies one run of a study. `uses_tuning_split` draws a separate validation split."""

    entry: VariantEntry
    seed: int
    fold: int | None
    tuned_values: Mapping[str, Any]
    uses_tuning_split: bool = False

    def get_overrides(self, fold_count: int | None) -> dict[str, Any]:
        """Returns the fields that this run changes in its variant's config."""
        overrides = {"seed": self.seed, **self.tuned_values}
        if self.uses_tuning_split:
            overrides["data.tuning"] = True
        return overrides | get_fold_overrides(fold_count, self.fold)

    def format_seed_and_fold(self) -> str:
        """Returns a label that distinguishes the runs of one variant."""
        return f"seed {self.seed}" + ("" if self.fold is None else f", fold {self.fold}")

    def __str__(self) -> str:
        purpose = "tuning" if self.uses_tuning_split else ""
        parts = [self.entry.label, format_fields(self.tuned_values), purpose]
        return ", ".join(filter(None, [*parts, self.format_seed_and_fold()]))


def list_trials(entry: VariantEntry, fold: int | None) -> list[RunSpec]:
    """Returns the runs whose validation scores select a variant's tuned values.

    A fold's validation images are never its test images, so the first seed's run is the trial.
    Without folds the report may use the validation split, so trials draw a separate one.
    """
    if not entry.tune:
        return []
    uses_tuning_split = fold is None or not entry.has_validation
    combinations = itertools.product(*entry.tune.values())
    candidates = (dict(zip(entry.tune, values, strict=True)) for values in combinations)
    return [RunSpec(entry, entry.seeds[0], fold, each, uses_tuning_split) for each in candidates]


def get_fold_overrides(fold_count: int | None, fold: int | None) -> dict[str, Any]:
    """Returns the config fields that make one fold the test split."""
    return {"data.folds": fold_count, "data.fold": fold} if fold_count else {}


def format_fields(fields: Mapping[str, Any]) -> str:
    """Formats `{"train.learning_rate": 0.1}` as `learning_rate=0.1`."""
    return ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in fields.items())


def make_directory_name(label: str) -> str:
    """Returns a name that is valid on any file system, and unique to `label`."""
    digest = hashlib.sha256(ascii(label).encode()).hexdigest()[:6]
    name = re.sub(r"[^a-zA-Z0-9+]+", "_", label)[:60].strip("_+")
    return f"{name or 'variant'}-{digest}"


class StudyDirectory:
    """One study's directory. The constructor does no I/O."""

    def __init__(self, path: str | Path) -> None:
        self.path = parse_local_path(path)
        self._manifest_file = self.path / "study.json"

    def lock(self) -> filelock.BaseFileLock:
        """Returns the lock that guards `study.json` and the report."""
        return filelock.FileLock(self.path / ".lock")

    def read_manifest(self) -> StudyManifest:
        """Reads `study.json`."""
        if not self._manifest_file.is_file():
            raise InputError(f"{self.path} is not a study directory: study.json not found.")
        try:
            stored = migrate_study(read_versioned_json(self._manifest_file), self.path)
            del stored["format_version"]
            entries = [VariantEntry(**entry) for entry in stored.pop("variants")]
            manifest = StudyManifest(entries, **stored)
        except (KeyError, TypeError) as error:
            raise InputError(f"{self._manifest_file} is damaged: {error!r}.") from error
        names = [entry.directory_name for entry in entries]
        if not names or any(Path(name).name != name for name in names):
            raise InputError(f"{self._manifest_file} is damaged: invalid directories {names}.")
        return manifest

    def write_manifest(self, manifest: StudyManifest) -> None:
        """Replaces `study.json`."""
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(manifest)}
        write_json(self._manifest_file, content)

    def read_or_create_manifest(self) -> StudyManifest:
        """Returns an empty manifest for a new study, unless that study would overwrite a file."""
        if self._manifest_file.is_file():
            return self.read_manifest()
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"The study directory {self.path} is a file.")
        for pattern in ("report.*", "results.csv", "runs.csv", "config.json"):
            if file := next(self.path.glob(pattern), None):
                raise InputError(
                    f"{self.path} is not a study directory, and already contains {file.name}. "
                    "Pass another --workdir."
                )
        return StudyManifest([])

    def get_run_path(self, spec: RunSpec) -> Path:
        """Returns `VARIANT/[TUNED VALUES/][fold-K/]seed-N`, or `tuning-N` for a tuning split."""
        path = self.path / spec.entry.directory_name
        if spec.tuned_values:
            path /= make_directory_name(format_fields(spec.tuned_values))
        if spec.fold is not None:
            path /= f"fold-{spec.fold}"
        return path / f"{'tuning' if spec.uses_tuning_split else 'seed'}-{spec.seed}"

    def list_run_paths(self, entry: VariantEntry) -> list[Path]:
        """Returns the directories of a variant's runs that have started."""
        files = (self.path / entry.directory_name).rglob("config.json")
        return sorted(file.parent for file in files)
