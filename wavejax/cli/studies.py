"""The commands that compare many runs."""

import argparse
import re
import shlex
from pathlib import Path
from typing import Any

from wavejax.cli import flags, process
from wavejax.errors import InputError
from wavejax.study import runner, variants
from wavejax.study.registration import StudyOptions


def add_commands(commands: Any) -> None:
    """Declares these commands and their flags."""
    parser = flags.add_command(commands, compare)
    flags.add_config(parser)
    choice_flags = {
        "--vary": "values to try, baseline first; several fields give every combination",
        "--tune": "values from which each variant gets its own best\n"
        "`none` turns off the tuning that a config asks for",
    }
    for flag, text in choice_flags.items():
        parser.add_argument(
            flag, action="extend", nargs="+", default=[], metavar="FIELD=A,B", help=text
        )
    parser.add_argument("--seeds", type=int, default=3, help="runs of each variant (default: 3)")
    parser.add_argument(
        "--folds",
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="K",
        help="cross-validate with K folds; `all` leaves out one group at a time",
    )
    parser.add_argument("--workdir", metavar="DIR", help="the study directory (default: in runs/)")
    parser.add_argument(
        "--match-parameters", action="store_true", help="scale widths to the first variant's size"
    )
    parser.add_argument(
        "--share",
        default="0/1",
        metavar="I/N",
        help="run only shard I (from 0) of N, in a job array",
    )
    parser.add_argument(
        "--no-robustness",
        action="store_true",
        help="skip the 14 passes that measure each run under shifts and corruptions",
    )
    _add_split_flag(parser)

    parser = flags.add_command(commands, report)
    parser.add_argument("workdir", help="a study directory")
    _add_split_flag(parser)


def _add_split_flag(parser: argparse.ArgumentParser) -> None:
    text = "the split to report (default: validation, if the runs have that split)"
    parser.add_argument("--split", choices=("validation", "test"), help=text)


def compare(options: argparse.Namespace) -> int:
    """Train variants over several seeds, and test their differences."""
    if not (match := re.fullmatch(r"(\d+)/(\d+)", options.share)):
        raise InputError(f"--share must be I/N with I from 0 to N-1, got {options.share!r}.")
    process.prepare()
    vary = variants.parse_choices(options.vary)
    tune = (
        {} if options.tune == ["none"] else variants.parse_choices(options.tune, "--tune") or None
    )
    expanded = variants.expand_variants(options.config, options.overrides, vary, tune)
    if options.match_parameters:
        expanded = variants.match_parameters(expanded)
    command, shard = _format_command(options), (int(match[1]), int(match[2]))
    study_options = StudyOptions(
        options.seeds, options.folds, options.split, not options.no_robustness, command, shard
    )
    if options.workdir is None:
        options.workdir = _make_default_workdir(options, vary, tune)
    failure_count = runner.run_study(options.workdir, expanded, study_options)
    report(options)
    return 1 if failure_count else 0


def _make_default_workdir(options: argparse.Namespace, vary: Any, tune: Any) -> Path:
    """Returns a directory that stays the same when seeds or values are added."""
    words = [flags.format_config_label(options.config), "study", *vary]
    words += [] if tune is None else ["tune", *(tune or ["none"])]
    words += [] if options.folds is None else [f"{options.folds}_folds"]
    name = "_".join([words[0], *(word.split(".")[-1] for word in words[1:])])
    return flags.get_default_workdir(name, options.overrides)


def _format_command(options: argparse.Namespace) -> str:
    """Returns the command that reproduces the whole study, for its report."""
    words = ["wavejax", "compare", "--config", options.config]
    words += [f"--config.{key}={value}" for key, value in options.overrides.items()]
    for name in ("vary", "tune", "seeds", "folds", "split", "workdir"):
        if value := getattr(options, name):
            words += [f"--{name}", *(value if isinstance(value, list) else [str(value)])]
    words += ["--match-parameters"] * options.match_parameters
    return shlex.join(words + ["--no-robustness"] * options.no_robustness)


def report(options: argparse.Namespace) -> None:
    """Rebuild a study's tables, plots and page from its run directories."""
    from wavejax.study.report.writer import write_report  # Matplotlib is slow to import.

    write_report(options.workdir, options.split)
