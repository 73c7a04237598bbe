"""Migrations of a study's `study.json`, and of the record of a failed run.

Format 1 kept fingerprints only in the runs, and did not check them against each other. Format 2
knew only classification, tuned on accuracy, and recorded a failure as text.
"""

import json
from pathlib import Path
from typing import Any

from wavejax import config as configs
from wavejax.files import read_json
from wavejax.migrations.configs import restore_config
from wavejax.migrations.versions import FORMAT_VERSION

TEXT_FAILURE_FILE = "failure.txt"


def migrate_study(stored: dict[str, Any], study_path: Path) -> dict[str, Any]:
    """Returns the content of a `study.json` in the current format."""
    version = stored["format_version"]
    if version == FORMAT_VERSION:
        return stored
    variants = stored["variants"]
    run_metadata = [_read_format1_runs(study_path, variant) for variant in variants]
    entries = [_migrate_entry(*pair) for pair in zip(variants, run_metadata, strict=True)]
    for entry, runs in zip(entries, run_metadata, strict=True):
        has_baseline_file = entry["config"]["model.file"] == entries[0]["config"]["model.file"]
        if _count_code_versions(runs) > 1:
            entry["exclusion_reason"] = "its seeds were trained with different code"
        elif has_baseline_file and _count_code_versions(runs + run_metadata[0]) > 1:
            reason = "it and the baseline were trained with different versions of model.file"
            entry["exclusion_reason"] = reason
    return stored | {"variants": entries, "data_version": stored.get("data_version") or version}


def read_text_failure(run_path: Path) -> dict[str, Any] | None:
    """Returns a failure that was recorded as text, as the content of a `failure.json`."""
    file = run_path / TEXT_FAILURE_FILE
    if not file.is_file():
        return None
    message = file.read_text("utf-8").partition("\n\n")[0]
    return {
        "status": "diverged" if "became non-finite" in message else "failed",
        "message": message,
    }


def _migrate_entry(variant: dict[str, Any], runs: list[dict[str, Any]]) -> dict[str, Any]:
    config = restore_config(variant["config"], variant.get("config_version", 1))
    fields = json.loads(json.dumps(configs.flatten_config(config)))
    del fields["seed"]
    has_fingerprints = bool(variant.get("data"))
    return {
        "label": variant["label"],
        "directory_name": variant["folder"],
        "seeds": variant["seeds"],
        "config": fields,
        "metric_names": ["accuracy", "balanced_accuracy"],
        "tuning_metric": "accuracy",
        "data_fingerprint": (
            variant["data"] if has_fingerprints else _join_fingerprints(runs, "data_fingerprint")
        ),
        "code_fingerprint": (
            variant["code"] if has_fingerprints else _join_fingerprints(runs, "model_fingerprint")
        ),
        "published_accuracy": variant["published"],
        **{key: variant[key] for key in ("varied", "tune", "has_validation") if key in variant},
    }


def _read_format1_runs(study_path: Path, variant: dict[str, Any]) -> list[dict[str, Any]]:
    files = (study_path / Path(variant["folder"]).name).glob("seed-*/config.json")
    return [run for run in map(read_json, files) if run["format_version"] == 1]


def _join_fingerprints(runs: list[dict[str, Any]], key: str) -> str | None:
    """Returns the runs' common fingerprint. If they disagree, the result matches nothing."""
    return ",".join(sorted({run[key] for run in runs if run[key]})) or None


def _count_code_versions(runs: list[dict[str, Any]]) -> int:
    return len({run["model_fingerprint"] for run in runs})
