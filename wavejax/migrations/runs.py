"""Migrations of a run directory's `config.json` and `result.json`.

Format 1 stored no splits, predictions or imported modules, and recorded no trust in a run's code.
Format 2 differs from format 3 in its config, its data rules and the absence of thumbnails.
"""

import json
import os
from pathlib import Path
from typing import Any

from wavejax.files import read_json
from wavejax.migrations.configs import restore_config

_MAX_CLOCK_SKEW_SECONDS = 5.0  # Between this machine and a file server.


def migrate_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of a `config.json` in the current format, with a complete config."""
    version = stored["format_version"]
    if version == 1:
        absent_files = ("splits.npz", "predictions.csv", "model_imports")
        stored = stored | {"data_version": 1, "absent_files": absent_files}
    return stored | {"config": restore_config(stored["config"], version)}


def migrate_result(stored: dict[str, Any], batch_size: int) -> dict[str, Any]:
    """Returns the content of a `result.json` with the step count, which format 1 omitted."""
    if "steps" in stored or not stored.get("epochs"):
        return stored
    return stored | {"steps": stored["epochs"] * max(1, stored["train_examples"] // batch_size)}


def was_trained_by_user(run_path: Path, step: int | None) -> bool:
    """Returns whether a run has format 1 and was written in place by this user's own process.

    A checkpoint states when it was written, and the kernel stamps each file with the time of its
    last change, which no archive or copy can set. The two agree only where it was first written.
    """
    checkpoint_file = run_path / "checkpoints" / str(step) / "_CHECKPOINT_METADATA"
    model_file = run_path / "model.py"
    try:
        commit_time = json.loads(checkpoint_file.read_bytes())["commit_timestamp_nsecs"] / 1e9
        checkpoint_stat, model_stat = checkpoint_file.stat(), model_file.stat()
        paths = (checkpoint_file, *checkpoint_file.parents[:2], model_file)
        return (
            read_json(run_path / "config.json")["format_version"] == 1
            and not any(path.is_symlink() for path in paths)
            and checkpoint_stat.st_uid == model_stat.st_uid == os.getuid()
            and abs(checkpoint_stat.st_ctime - commit_time) < _MAX_CLOCK_SKEW_SECONDS
            and model_stat.st_ctime < commit_time
        )
    except OSError, ValueError, KeyError, TypeError, AttributeError:  # Windows has no getuid.
        return False
