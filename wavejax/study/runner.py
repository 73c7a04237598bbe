"""Trains and measures a study's runs: each variant's trials, then its folds and seeds."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from wavejax import config as configs
from wavejax import training
from wavejax.errors import DivergenceError, InputError
from wavejax.files import write_json
from wavejax.study import run_results
from wavejax.study.directory import RunSpec, StudyDirectory, VariantEntry, list_trials
from wavejax.study.measurements import RunMeasurer
from wavejax.study.registration import Registry, StudyOptions
from wavejax.study.variants import Variant
from wavejax.training.evaluation_data import load_run_dataset
from wavejax.training.experiment import train_resolved
from wavejax.training.run_directory import DirectoryLockedError, RunDirectory

log = logging.getLogger(__name__)

PROGRESS_LOG_INTERVAL_SECONDS = 30
"""Without a terminal, a run logs its progress this often."""

_MAX_COMPILED_VARIANTS = 16  # Bounds the memory of the compiled programs in a long study.
_BAR_FORMAT = "{percentage:3.0f}%|{bar:20}| {n:.1f} of {total} runs, {remaining} left{postfix}"


def run_study(workdir: str | Path, variants: Sequence[Variant], options: StudyOptions) -> int:
    """Adds `variants` to a study, trains the runs that it lacks, and returns how many failed.

    If the variants conflict with the study's runs, it raises `InputError` and writes nothing.
    """
    shard_index, shard_count = options.shard
    if not 0 <= shard_index < shard_count:
        raise InputError(
            f"--share must be I/N with I from 0 to N-1, got {shard_index}/{shard_count}."
        )
    registry = Registry(StudyDirectory(workdir))
    entries = registry.register_variants(variants, options)
    # A job stays in one process. All seeds of a tuned variant depend on its trials in that fold.
    jobs = [
        (index, fold, range(options.seed_count) if variant.tune else [seed_offset])
        for seed_offset in range(options.seed_count)
        for fold in registry.manifest.fold_indices
        for index, variant in enumerate(variants)
        if seed_offset == 0 or not variant.tune
    ][shard_index::shard_count]
    run_count = sum(len(list_trials(entries[i], fold)) + len(seeds) for i, fold, seeds in jobs)
    with (
        tqdm(
            total=run_count,
            bar_format=_BAR_FORMAT,
            leave=False,
            disable=None,
            smoothing=0,
            miniters=0,
        ) as bar,
        ThreadPoolExecutor(1) as executor,
        _suppress_run_logs(),
    ):
        worker = _Worker(registry, options, _Progress(bar), executor)
        # A variant's runs are consecutive, so that they share its compiled programs.
        for index, (variant, entry) in enumerate(zip(variants, entries, strict=True)):
            own_jobs = [job for job in jobs if job[0] == index]
            for _, fold, seed_offsets in sorted(own_jobs, key=lambda job: job[1] or 0):
                worker.run_job(variant, entry, fold, seed_offsets)
            if (index + 1) % _MAX_COMPILED_VARIANTS == 0:
                jax.clear_caches()
        worker.pending_write.result()
    return worker.failure_count


@contextlib.contextmanager
def _suppress_run_logs() -> Iterator[None]:
    """Hides each run's epochs, and the messages about the data that registration has logged."""
    levels = dict.fromkeys(("wavejax.training", "wavejax.closed_form"), logging.WARNING)
    levels["wavejax.data"] = logging.ERROR
    with contextlib.ExitStack() as stack:
        for name, level in levels.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


class _Progress:
    """A progress bar on a terminal, and log lines elsewhere."""

    def __init__(self, bar: tqdm) -> None:
        self._bar, self._done_count = bar, 0
        self._run_label, self._next_log_time = "", 0.0

    def start_run(self, spec: RunSpec) -> None:
        self._run_label, self._next_log_time = str(spec), 0
        self.report_stage("starting", 0)
        self._bar.refresh()

    def report_steps(self, step: int, step_count: int) -> None:
        self.report_stage(f"step {step:,} of {step_count:,}", step / step_count)

    def report_stage(self, stage: str, run_fraction: float = 1) -> None:
        status = f"{self._run_label}: {stage}"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(self._done_count + run_fraction - self._bar.n)
        if self._bar.disable and time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + PROGRESS_LOG_INTERVAL_SECONDS
            log.info("Run %d of %d: %s", self._done_count + 1, self._bar.total, status)

    def add_finished_runs(self, run_count: int, were_skipped: bool) -> None:
        self._done_count += run_count
        if were_skipped and not self._bar.disable:  # They must not enter the time estimate.
            self._bar.initial += run_count


class _Worker:
    """Executes jobs in turn. A run's plots are drawn in the background, during the next run."""

    def __init__(
        self, registry: Registry, options: StudyOptions, progress: _Progress, executor: Executor
    ) -> None:
        self.failure_count, self.pending_write = 0, executor.submit(lambda: None)
        self._registry, self._progress, self._executor = registry, progress, executor
        self._split = registry.manifest.resolve_split(options.split)
        self._measurer = RunMeasurer(self._split, options.with_robustness)

    def run_job(
        self, variant: Variant, entry: VariantEntry, fold: int | None, seed_offsets: Sequence[int]
    ) -> None:
        """Runs the variant's trials, if it has any, and then its seeds with the best values."""
        study = self._registry.study
        for trial in run_results.read_trials(study, entry, fold):
            if not (is_done := trial.status == "finished" or bool(trial.instability)):
                self._execute_run(variant, trial.spec, is_trial=True)
            self._progress.add_finished_runs(1, is_done)
        best = run_results.select_best_trial(run_results.read_trials(study, entry, fold))
        if entry.tune and not best:
            runs = run_results.read_fold(study, entry, fold, self._split)[1]
            self.failure_count += sum(run.status == "failed" for run in runs)
            self._progress.add_finished_runs(len(seed_offsets), were_skipped=True)
            return
        tuned_values = best.spec.tuned_values if best else {}
        for offset in seed_offsets:
            spec = RunSpec(entry, variant.config.seed + offset, fold, tuned_values)
            if not (is_done := self._measurer.is_measured(RunDirectory(study.get_run_path(spec)))):
                self._execute_run(variant, spec, is_trial=False)
            self._progress.add_finished_runs(1, is_done)

    def _execute_run(self, variant: Variant, spec: RunSpec, is_trial: bool) -> None:
        overrides = spec.get_overrides(self._registry.manifest.folds)
        config = configs.resolve_config(configs.apply_overrides(variant.config, overrides))
        self._registry.check_unchanged(spec.entry, variant, config)
        self._progress.start_run(spec)
        directory = RunDirectory(self._registry.study.get_run_path(spec))
        try:
            run_results.remove_failures(directory.path)
            measurements = self._train_and_measure(config, spec, directory, is_trial)
        except DirectoryLockedError:
            log.info("Another process is training %s", spec)
        except Exception as error:  # One failed run must not stop the others.
            if not (is_trial and isinstance(error, DivergenceError)):
                self.failure_count += 1
                log.error("The run of %s failed: %s", spec, error)
            run_results.write_failure(directory.path, error)
        else:
            self.pending_write.result()  # Raises if the previous run's files were not written.
            self.pending_write = self._executor.submit(self._write_files, directory, measurements)

    def _train_and_measure(
        self, config: ConfigDict, spec: RunSpec, directory: RunDirectory, is_trial: bool
    ) -> dict[str, Any]:
        dataset, trained_runs = self._registry.load_dataset(config), list[training.Run]()
        train_resolved(
            config,
            directory.path,
            progress=self._progress.report_steps,
            data_version=self._registry.manifest.data_version,
            with_plots=False,
            dataset=dataset,
            on_trained=trained_runs.append,
        )
        if is_trial:
            return {}
        if dataset.fingerprint != directory.read_metadata().data_fingerprint:
            dataset = load_run_dataset(config, directory)
        run = trained_runs[0] if trained_runs else training.load(directory.path)
        self.pending_write.exception()  # Waits, so that plotting does not disturb the latency.
        return self._measurer.measure(run, dataset, spec, directory, self._progress.report_stage)

    def _write_files(self, directory: RunDirectory, measurements: dict[str, Any]) -> None:
        """Writes the measurements last, since they mark the run as complete."""
        directory.write_plots()
        if measurements:
            write_json(run_results.get_evaluation_file(directory.path, self._split), measurements)
