"""Migrations of a stored config, which keep its behaviour when today's defaults differ."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from wavejax.config import build_config, flatten_config, resolve_config
from wavejax.config.layers import get_layers

# Format 1 stored `None` for a model setting at its default. These were the defaults.
_POOLED = {"width": 1.0, "pool": "max", "wavelet": "haar"}
_HYBRID = _POOLED | {"pool": "lift+max", "norm": "lrn", "dropout": 0.0}
_FORMAT1_MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    **{f"hybrid_{data}": _HYBRID for data in ("mnist", "cifar10", "svhn", "kdef")},
    **{f"scatnet_{letter}": {"width": 1.0, "dropout": 0.3} for letter in "abcd"},
    "resnet": _POOLED | {"widths": (16, 32, 64)},
    "vgg": _POOLED | {"swap": "", "mixing": "1x1"},
    "small_conv": _POOLED | {"widths": (7, 49), "kernel_size": 3},
    "small_invariant": {"width": 1.0, "widths": (7, 49), "mixing": "1x1"},
    "gain": _POOLED | {"swap": "", "levels": 1, "activation": "none"},
    "ckm": _POOLED
    | {"widths": (8, 8), "separable_widths": (20, 48), "kernel_size": 5}
    | {"separable": True, "cross": True},
    "convmlp": _POOLED,
}


def restore_config(stored: Mapping[str, Any], version: int) -> ConfigDict:
    """Returns the config that a run or study stored, nested or flat, in the current format.

    `model.file` is not executed. A field that the format lacked takes today's default, so a new
    field whose default changes behaviour needs a migration here.
    """
    values = flatten_config(stored)
    if version == 1:
        values = _migrate_format1(values)
    if version <= 2:
        values = _migrate_format2(values)
    return build_config(values, {})


def keep_stored_behavior(config: ConfigDict, stored: ConfigDict) -> ConfigDict:
    """Returns a resolved config for resuming a run, with the settings that its migration added."""
    is_migrated = stored.model.get("shared_phase") is False and "shared_phase" in config.model
    if is_migrated and not get_layers(config)["model.shared_phase"]:
        values = flatten_config(config) | {"model.shared_phase": False}
        return resolve_config(build_config(values, {}), strict=False)
    return config


def _migrate_format2(values: dict[str, Any]) -> dict[str, Any]:
    """The two branches of a pretrained ResNet's block used to select their phases separately."""
    if not {"model.pretrained", "model.frozen", "model.pool_at"} <= values.keys():
        return values
    has_two_phases = (
        "polyphase" in str(values.get("model.pool")) and values["model.pool_at"] != "max"
    )
    return {"model.shared_phase": not has_two_phases} | values


def _migrate_format1(values: dict[str, Any]) -> dict[str, Any]:
    model_name = values["model.name"]
    defaults = {} if values.get("model.file") else _FORMAT1_MODEL_DEFAULTS.get(model_name, {})
    values = {k: v for k, v in values.items() if v is not None or not k.startswith("model.")}
    uses_raw_pixels = model_name == "rbf_svm" and values.get("data.pixel_divisor")
    if values.get("svm.gamma") == 0.5 and not uses_raw_pixels:
        values["svm.gamma"] = None  # This also means 0.5, on images of unit length.
    return {f"model.{name}": value for name, value in defaults.items()} | values
