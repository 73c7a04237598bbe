"""The commands that create or use one run."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from tabulate import tabulate

from wavejax import config as configs
from wavejax import training
from wavejax.cli import flags, process
from wavejax.config.parsing import is_unset
from wavejax.data import images
from wavejax.data.splits import SPLITS
from wavejax.errors import InputError
from wavejax.study import analysis, costs
from wavejax.tasks import Task
from wavejax.tasks.base import PredictOptions
from wavejax.training import code_trust
from wavejax.training.devices import is_writer, join_cluster
from wavejax.training.evaluation_data import ALL
from wavejax.training.experiment import train_resolved
from wavejax.training.exporting import check_new_file
from wavejax.training.optimizers import LENGTHS, can_extend
from wavejax.training.run_directory import RunDirectory


def add_commands(commands: Any) -> None:
    """Declares these commands and their flags."""
    parser = flags.add_command(commands, train)
    flags.add_config(parser)
    parser.add_argument("--workdir", metavar="DIR", help="the run directory (default: under runs/)")
    group = parser.add_argument_group("several machines")
    group.add_argument("--distributed", action="store_true", help="join the Slurm or MPI tasks")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or join process 0 there")
    group.add_argument("--processes", type=int, metavar="N", help="with --coordinator: how many")
    group.add_argument("--process-id", type=int, metavar="I", help="with --coordinator: 0 to N-1")

    parser = _add_run_command(commands, evaluate, with_data=True)
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = _add_run_command(commands, predict, with_data=False)
    parser.add_argument("images", nargs="+", type=Path, help="image files, or directories of them")
    parser.add_argument("--top", type=int, help="classes to print for each (default: 3)")
    parser.add_argument("--json", action="store_true", help="print JSON, with every class's score")
    text = "for a restoration run: the directory to write the restored images in"
    parser.add_argument("--output", type=Path, metavar="DIR", help=text)

    parser = _add_run_command(commands, features, with_data=True)
    parser.add_argument("output", type=Path, help="the .npz file to write; it must not exist")

    parser = _add_run_command(commands, export, with_data=False)
    parser.add_argument("file", type=Path, help="the file to write; it must not exist")

    parser = flags.add_command(commands, summary)
    flags.add_config(parser)
    parser.add_argument("--classes", type=int, help="the class count (default: the data's)")


def _add_run_command(commands: Any, function: Any, with_data: bool) -> argparse.ArgumentParser:
    parser = flags.add_command(commands, function)
    parser.add_argument("run", type=Path, help="a run directory")
    text = "agree to execute the Python code in a run that is not your own"
    parser.add_argument("--trust-code", action="store_true", help=text)
    if with_data:
        text = "default: test" if function is evaluate else "default: each of the three"
        text += "; all is every image that the run did not train on"
        parser.add_argument("--split", choices=(*SPLITS, ALL), help=text)
        parser.add_argument(
            "--data", metavar="PATH", help="the run's data if it moved, or other data"
        )
    return parser


def _prepare_run(options: argparse.Namespace) -> None:
    """Checks that the run's code may be executed, and sets up the process."""
    code_trust.load_trusted_code(RunDirectory(options.run), options.trust_code)
    process.prepare()


def train(options: argparse.Namespace) -> None:
    """Train a model, or resume an interrupted run."""
    config = configs.load_config(options.config, options.overrides)
    process.prepare()
    cluster = options.coordinator, options.processes, options.process_id
    if options.distributed or cluster != (None, None, None):
        join_cluster(*cluster)  # First, since a user's file may use a device as it loads.
        if not is_writer():
            logging.getLogger("wavejax").setLevel(logging.ERROR)
    config = configs.resolve_config(config)
    values = configs.flatten_config(config)
    changes = {
        key: None if key.startswith("model.") and is_unset(text) else values[key]
        for key, text in options.overrides.items()
        if not (can_extend(config.train) and key.removeprefix("train.") in LENGTHS)
    }
    workdir = options.workdir or flags.get_default_workdir(options.config, changes)
    result = train_resolved(config, workdir)
    if is_writer():
        task = RunDirectory(workdir).read_metadata().task
        print(f"{_format_result(task, result)}. The run is in {workdir}")


def _format_result(task: Task, result: dict[str, Any]) -> str:
    """States the first metric on both held-out splits, and the other test metrics that differ."""
    metric, *other_metrics = task.metrics
    test_score = metric.format_value(result[f"test_{metric.name}"])
    text = f"test {metric.label} {test_score} on {result['test_examples']:,} images"
    if (validation := result[f"validation_{metric.name}"]) is not None:
        text = f"validation {metric.label} {metric.format_value(validation)}, {text}"
    for other in other_metrics:
        score = other.format_value(result.get(f"test_{other.name}", result[f"test_{metric.name}"]))
        if score != test_score:
            text += f" ({other.label} {score})"
    if (plain_score := result.get(f"test_{metric.name}_without_tta")) is not None:
        text += f" ({metric.format_value(plain_score)} without test-time augmentation)"
    return text[0].upper() + text[1:]


def evaluate(options: argparse.Namespace) -> None:
    """Score a run: its metrics and, for a classifier, its robustness."""
    _prepare_run(options)
    scores = analysis.evaluate(options.run, options.split or "test", options.data)
    if options.json:
        print(json.dumps(scores, indent=2))
        return
    rows = analysis.format_evaluation(RunDirectory(options.run).read_metadata().task, scores)
    print(tabulate(rows, tablefmt="plain", disable_numparse=True))


def predict(options: argparse.Namespace) -> None:
    """Apply a run's model and preprocessing to image files."""
    if options.top is not None and options.top < 1:
        raise InputError(f"--top must be at least 1, got {options.top}.")
    files = images.find_image_files(options.images)
    _prepare_run(options)
    run = training.load(options.run)
    settings = PredictOptions(options.top, options.json, options.output)
    print(run.task.predict_files(run.apply_batched, run.preprocessing, files, settings))


def features(options: argparse.Namespace) -> None:
    """Write the input of a run's last layer, with the labels, to an .npz file."""
    check_new_file(options.output)
    _prepare_run(options)
    splits = [options.split] if options.split else SPLITS
    shapes = analysis.export_features(options.run, options.output, splits, options.data)
    for name, shape in shapes.items():
        print(f"{name}: {shape}")


def export(options: argparse.Namespace) -> None:
    """Write a run's model and preprocessing to one file, which JAX alone can load."""
    check_new_file(options.file)
    _prepare_run(options)
    run = training.load(options.run)
    training.export(run, options.file)
    shape = ", ".join(map(str, run.task.get_inference_shape(run.preprocessing.shape)))
    print(
        f"{options.file} takes {run.pixel_dtype} pixels of shape (N, {shape}), and returns "
        f"{run.task.describe_scores()}"
    )


def summary(options: argparse.Namespace) -> None:
    """Print each layer's output shape, parameters and MACs."""
    config = configs.resolve_config(configs.load_config(options.config, options.overrides))
    shape, classes = costs.get_input_shape_and_output_count(config, options.classes)
    layers = costs.compute_layer_costs(config.model, shape, classes)
    rows = [("input", "", "x".join(map(str, shape)), "", "")]
    rows += [
        (c.name, c.kind, "x".join(map(str, c.shape)), f"{c.parameters:,}", f"{c.multiplies:,}")
        for c in layers
    ]
    parameter_count, mac_count = costs.sum_costs(layers)
    rows.append(("total", "", "", f"{parameter_count:,}", f"{mac_count:,}"))
    headers = ["layer", "kind", "output", "parameters", "MACs"]
    print(tabulate(rows, headers, disable_numparse=True, colalign=["left"] * 2 + ["right"] * 3))
