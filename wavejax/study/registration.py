"""Adds variants to `study.json`, after checking that they are consistent with its runs."""

import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from wavejax import config as configs
from wavejax import data, models
from wavejax.config.fields import MAX_FOLDS
from wavejax.errors import InputError, format_item_list
from wavejax.study import costs, run_results
from wavejax.study.directory import (
    StudyDirectory,
    StudyManifest,
    VariantEntry,
    get_fold_overrides,
    list_trials,
    make_directory_name,
)
from wavejax.study.variants import Variant
from wavejax.tasks import create_task
from wavejax.training.evaluation_data import load_run_dataset

log = logging.getLogger(__name__)

MAX_SEED_COUNT = 1000

_MAX_CACHED_DATASETS = 16

# A variant that is continued keeps the fields on which its runs depend.
_KEPT_FIELDS = ("label", "directory_name", "tuning_metric", "exclusion_reason")


class StudyOptions(NamedTuple):
    """The arguments of `compare` that apply to all variants, and the command that gave them."""

    seed_count: int = 3
    folds: int | str | None = None
    split: str | None = None
    with_robustness: bool = True
    command: str = ""
    shard: tuple[int, int] = (0, 1)


class Registry:
    """The variants of one study, and the data sets that were loaded last, which its runs share."""

    def __init__(self, study: StudyDirectory) -> None:
        self.study, self.manifest = study, study.read_or_create_manifest()
        self._run_paths = [p for e in self.manifest.variants for p in study.list_run_paths(e)]
        self._datasets: dict[str, data.Dataset] = {}

    def load_dataset(self, config: ConfigDict) -> data.Dataset:
        """Returns the data of a new run, with the splits of the study's existing runs."""
        key = repr((config.task, config.data, config.seed if config.data.train_per_class else None))
        if key not in self._datasets:
            if len(self._datasets) == _MAX_CACHED_DATASETS:
                del self._datasets[next(iter(self._datasets))]
            self._datasets[key] = load_run_dataset(
                config, data_version=self.manifest.data_version, reference_runs=self._run_paths
            )
        return self._datasets[key]

    def register_variants(
        self, variants: Sequence[Variant], options: StudyOptions
    ) -> list[VariantEntry]:
        """Validates the request against the study, writes `study.json`, and returns the entries."""
        seed_count, study = options.seed_count, self.study
        if not (isinstance(seed_count, int) and 1 <= seed_count <= MAX_SEED_COUNT):
            raise InputError(f"--seeds must be from 1 to {MAX_SEED_COUNT}, got {seed_count}.")
        fold_count = _resolve_fold_count(variants, options.folds)
        entries = [self._create_entry(variant, seed_count, fold_count) for variant in variants]
        requested = StudyManifest(entries, fold_count, [options.command])
        self._merge_manifests(variants, requested)[0].resolve_split(options.split)

        study.path.mkdir(parents=True, exist_ok=True)
        with study.lock():  # Merges again, since another process may have written in the meantime.
            stored = study.read_or_create_manifest()
            self.manifest, entries = self._merge_manifests(variants, requested)
            for entry in entries:
                if entry not in stored.variants and not study.list_run_paths(entry):
                    # They may be the failures of a variant that this one replaces.
                    run_results.remove_failures(study.path / entry.directory_name)
            study.write_manifest(self.manifest)
        for line in next(iter(self._datasets.values())).description:
            log.info("%s", line)
        return entries

    def check_unchanged(self, entry: VariantEntry, variant: Variant, config: ConfigDict) -> None:
        """Raises `InputError` if a run's data, code or entry has changed since its registration."""
        stored = {e.label: e for e in self.study.read_manifest().variants}.get(entry.label)
        if not stored or (stored != entry and _find_config_conflict(stored, variant)):
            raise InputError(f"Another command has replaced {entry.label!r} in {self.study.path}.")
        conflict = self._find_data_conflict(stored, config)
        self._refuse_conflict(stored, conflict or _find_code_conflict(stored, config.model))

    def _create_entry(
        self, variant: Variant, seed_count: int, fold_count: int | None
    ) -> VariantEntry:
        """Returns a variant's entry, or raises the error that would stop every one of its runs."""

        def load_dataset(overrides: Mapping[str, Any]) -> data.Dataset:
            return self.load_dataset(
                configs.resolve_config(configs.apply_overrides(config, overrides))
            )

        config, first_fold = variant.config, 0 if fold_count else None
        seeds = list(range(config.seed, config.seed + seed_count))
        dataset = load_dataset({"seed": seeds[-1], **get_fold_overrides(fold_count, first_fold)})
        task = create_task(config, dataset.class_names, dataset.preprocessing)
        if configs.is_network(config.model):
            costs.compute_layer_costs(config.model, dataset.preprocessing.shape, task.output_count)
        fields = {
            key: value for key, value in configs.flatten_config(config).items() if key != "seed"
        }
        fields, varied, tune = json.loads(json.dumps([fields, variant.varied, variant.tune]))
        entry = VariantEntry(
            label=variant.label,
            directory_name=make_directory_name(variant.label),
            seeds=seeds,
            config=fields,
            metric_names=[metric.name for metric in task.metrics],
            tuning_metric=task.primary_metric.name,
            data_fingerprint=dataset.source_fingerprint,
            code_fingerprint=models.compute_code_fingerprint(config.model),
            published_accuracy=None if fold_count else variant.published_accuracy,
            varied=varied,
            tune=tune,
            has_validation=len(dataset.splits["validation"]) > 0,
        )
        if trials := list_trials(entry, first_fold):
            load_dataset(trials[0].get_overrides(fold_count))
        return entry

    def _merge_manifests(
        self, variants: Sequence[Variant], requested: StudyManifest
    ) -> tuple[StudyManifest, list[VariantEntry]]:
        """Returns the stored manifest with the requested variants added, and their entries.

        A requested variant that equals a stored one takes over its runs, whatever its label. A
        stored variant without runs is replaced by a requested one of the same label.
        """
        stored, path = self.study.read_or_create_manifest(), self.study.path
        started = [entry for entry in stored.variants if self.study.list_run_paths(entry)]
        if started and stored.folds != requested.folds:
            flag = f"with --folds {stored.folds}" if stored.folds else "without --folds"
            raise InputError(f"The study in {path} was made {flag}. Pass another --workdir.")
        merged = {e.label: e for e in stored.variants if stored.folds == requested.folds}
        first_fold = get_fold_overrides(requested.folds, 0)

        entries: dict[str, VariantEntry] = {}
        for variant, new in zip(variants, requested.variants, strict=True):
            unclaimed = [entry for entry in merged.values() if entry.label not in entries]
            for old in sorted(unclaimed, key=lambda entry: entry.label != new.label):
                conflict = (
                    _find_config_conflict(old, variant)
                    or self._find_data_conflict(old, variant.config, first_fold)
                    or _find_code_conflict(old, variant.config.model)
                )
                if not conflict:
                    kept = {name: getattr(old, name) for name in _KEPT_FIELDS}
                    new = dataclasses.replace(new, seeds=sorted({*old.seeds, *new.seeds}), **kept)
                    break
                if old.label == new.label and old in started:
                    self._refuse_conflict(old, conflict)
            if new.label in entries:
                raise InputError(f"The study in {path} has another variant named {new.label!r}.")
            merged[new.label] = entries[new.label] = new

        # The other variants are compared with these, so what they share must not have changed.
        sources = {(new.config["data.path"], new.config["data.name"]) for new in entries.values()}
        model_files = {new.config["model.file"] for new in entries.values()}
        for old in (entry for entry in started if entry.label not in entries):
            config = old.restore_config(old.seeds[0])
            if (old.config["data.path"], old.config["data.name"]) in sources:
                self._refuse_conflict(old, self._find_data_conflict(old, config, first_fold))
            if (file := old.config["model.file"]) and file in model_files:
                self._refuse_conflict(old, _find_code_conflict(old, {"file": file}))
        if len({tuple(entry.metric_names) for entry in merged.values()}) > 1:
            raise InputError("All variants of a study need the same task.name.")
        commands = list(dict.fromkeys(filter(None, [*stored.commands, *requested.commands])))
        manifest = StudyManifest([*merged.values()], requested.folds, commands, stored.data_version)
        return manifest, list(entries.values())

    def _find_data_conflict(
        self, entry: VariantEntry, config: ConfigDict, overrides: Mapping[str, Any] | None = None
    ) -> str:
        dataset = self.load_dataset(configs.apply_overrides(config, overrides or {}))
        if entry.data_fingerprint in (dataset.source_fingerprint, dataset.fingerprint):
            return ""
        return "other data: the images or labels have changed. Restore them"

    def _refuse_conflict(self, entry: VariantEntry, conflict: str) -> None:
        if conflict:
            raise InputError(
                f"The study in {self.study.path} has {entry.label!r} with {conflict}, or pass "
                "another --workdir."
            )


def _resolve_fold_count(variants: Sequence[Variant], folds: int | str | None) -> int | None:
    if folds is None:
        return None
    if any(variant.config.data.folds for variant in variants):
        raise InputError("--folds sets data.folds and data.fold for each run. Omit those fields.")
    if folds == "all":
        if (task_name := variants[0].config.task.name) != "classification":
            raise InputError(f"--folds all is not available for task {task_name}. Pass a number.")
        counts = {data.get_max_fold_count(variant.config.data) for variant in variants}
        if len(counts) > 1:
            raise InputError("--folds all needs the same groups in every variant. Pass a number.")
        folds = counts.pop()
    if not (isinstance(folds, int) and 2 <= folds <= MAX_FOLDS):
        raise InputError(
            f"--folds must be from 2 to {MAX_FOLDS}, or `all` if the data has no more "
            f"groups than that. Got {folds!r}."
        )
    return folds


def _find_config_conflict(entry: VariantEntry, variant: Variant) -> str:
    """Describes how a variant differs from an entry, apart from the seed and tuned values."""
    if entry.tune.keys() != variant.tune.keys():
        changes = [f"tuned fields: {list(entry.tune)} -> {list(variant.tune)}"]
    else:
        stored = entry.restore_config(variant.config.seed)
        differences = configs.describe_differences(stored, variant.config)
        changes = [text for key, text in differences.items() if key not in variant.tune]
    listing = format_item_list(changes, 50)
    return listing and f"another config:{listing}\nName the field in --vary"


def _find_code_conflict(entry: VariantEntry, model_settings: Any) -> str:
    code = models.load_user_code(model_settings)
    if entry.code_fingerprint in ((code.fingerprint, code.file_fingerprint) if code else (None,)):
        return ""
    return "other code: model.file, or a module that it imports, has changed. Restore it"
