"""Times warm runs of `cifar10_fast`, with the data already loaded."""

import statistics
import tempfile
import time

from ml_collections import ConfigDict

from benchmarks.report import WAVEJAX, Measurement
from benchmarks.suspension import suspend_other_benchmarks
from wavejax.config import load_config, resolve_config
from wavejax.data import Dataset, load_dataset
from wavejax.training.experiment import train_resolved

WARM_RUN_COUNT = 3


def measure_runs(data_path: str | None) -> list[Measurement]:
    """Returns the median time of each part of a run, after one run that compiles."""
    fields = {"data.path": data_path} if data_path else {}
    first, *configs = (
        resolve_config(load_config("cifar10_fast", fields | {"seed": seed}))
        for seed in range(1 + WARM_RUN_COUNT)
    )
    dataset = load_dataset(first.data)
    _measure_run(first, dataset)
    with suspend_other_benchmarks():
        runs = [_measure_run(config, dataset) for config in configs]
    medians = {part: statistics.median(run[part] for run in runs) for part in runs[0]}
    return [
        Measurement("cifar10", "cifar10_fast", "", WAVEJAX, part, 1e3 * seconds)
        for part, seconds in medians.items()
    ]


def _measure_run(config: ConfigDict, dataset: Dataset) -> dict[str, float]:
    """The evaluation is repeated after the run, so that it can be timed alone."""
    step_times, trained_runs = [], []
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        result = train_resolved(
            config,
            directory,
            dataset=dataset,
            with_plots=False,
            progress=lambda step, total_steps: step_times.append(time.perf_counter()),
            on_trained=trained_runs.append,
        )
        end_time = time.perf_counter()
        trained_runs[0].evaluate(dataset, "test")
        evaluation_seconds = time.perf_counter() - end_time
    training_seconds = step_times[-1] - start_time
    seconds = {
        "Set-up, whitening and training": training_seconds,
        "The same, and evaluation with TTA": training_seconds + evaluation_seconds,
        "The whole run, with a second evaluation and its files": end_time - start_time,
    }
    print(f"Seed {config.seed}: test accuracy {result['test_accuracy']:.4f}, {seconds}", flush=True)
    return seconds
