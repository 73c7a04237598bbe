"""Validates and completes a config, finds its unused settings, and compares it with another."""

import contextlib
import logging
from pathlib import Path
from typing import Any

from flax import linen as nn
from ml_collections import ConfigDict

from wavejax import models, tasks
from wavejax.closed_form import CrossValidated, FixedModel
from wavejax.config.fields import FIELDS, PATH_KEYS, RANDOM_AUGMENTATION, validate_combinations
from wavejax.config.layers import (
    Layers,
    apply_overrides,
    build_config,
    flatten_config,
    get_layers,
    is_explicitly_set,
    is_inherited,
)
from wavejax.config.model_fields import (
    MODELS,
    build_model,
    get_model_class,
    get_model_fields,
    parse_model_settings,
)
from wavejax.config.schema import MODEL_CLASS, MODEL_KEYS, Condition, Values
from wavejax.errors import InputError, check_choice
from wavejax.files import parse_local_path
from wavejax.pooling.registry import split_combination
from wavejax.transforms.wavelets import get_wavelet

log = logging.getLogger(__name__)


def resolve_config(config: ConfigDict, strict: bool = True) -> ConfigDict:
    """Returns a validated copy of a config, with absolute paths and every setting of its model.

    This executes `model.file`. A setting that has no effect is refused, unless a later layer
    disabled it or `strict` is false: it is then reset to its default.
    """
    config = apply_overrides(config, {})
    values, layers = flatten_config(config), get_layers(config)
    for key in filter(values.get, PATH_KEYS):
        values[key] = str(parse_local_path(values[key]).resolve())
    settings = _resolve_model_settings(_get_model_settings(values), layers, strict)
    values = {key: values[key] for key in FIELDS} | flatten_config({"model": settings})
    model_class = get_model_class(settings)
    fields = FIELDS | {f"model.{k}": v for k, v in get_model_fields(model_class).items()}
    for key, field in fields.items():
        if field.range:
            field.range.validate(key, values[key])
        if is_inherited(key, field.superseded_by(values | {MODEL_CLASS: model_class}), layers):
            values[key] = field.default
    _validate_task(values["task.name"], settings)  # After `model.file`, which may register a task.

    model = build_model(settings, classes=2)
    for key, condition in _find_unmet_conditions(values, model_class, model).items():
        if condition.policy == "ignore" or values[key] == (default := fields[key].default):
            continue
        message = f"{key}={values[key]} has no effect {condition.reason}."
        if condition.policy == "refuse":
            raise InputError(f"{message} Leave it out, or pass --config.{key}={default}")
        if strict and is_explicitly_set(key, condition.keys, layers):
            raise InputError(f"{message} Leave it out.")
        if strict and layers.get(key) and not issubclass(model_class, FixedModel):
            log.info("%s is left out: it has no effect %s", key, condition.reason)
        values[key] = default
    if values.get("model.pretrained") and values["data.channels"] is None:
        values["data.channels"] = 3
    validate_combinations(values)
    return build_config(values, layers)


def find_unused_settings(config: ConfigDict) -> dict[str, str]:
    """Returns why each setting that `resolve_config` would reset has no effect, by its key."""
    resolved = resolve_config(config, strict=False)
    values, model = flatten_config(resolved), build_model(resolved.model, classes=2)
    conditions = _find_unmet_conditions(values, type(model), model)
    reasons = {key: c.reason for key, c in conditions.items() if c.policy == "reset"}
    reason = f"on {models.format_model_name(resolved.model)}, which lacks it"
    return reasons | dict.fromkeys(flatten_config(config).keys() - values.keys(), reason)


def list_unused_keys(config: ConfigDict | Values) -> set[str]:
    """Returns the keys that have no effect in a resolved config, without executing `model.file`.

    `model.file` is taken to define the model unless the settings are those of `model.name`.
    """
    values = flatten_config(config)
    settings = _get_model_settings(values)
    model_class = MODELS.get(settings["name"])
    if model_class is None or (
        settings["file"] and settings.keys() != {"name", "file", *get_model_fields(model_class)}
    ):
        return {"model.name", *_find_unmet_conditions(values, nn.Module, None)}
    model = None if settings["file"] else build_model(settings, classes=2)
    return set(_find_unmet_conditions(values, model_class, model))


def describe_differences(stored: ConfigDict, config: ConfigDict) -> dict[str, str]:
    """Describes each field in which a resolved config differs from a stored one, by its key.

    The locations of fingerprinted files are ignored. The stored `model.file` is not executed.
    """
    old, new = flatten_config(stored), flatten_config(config)
    for key in PATH_KEYS:
        if FIELDS[key].path == "fingerprinted" and old[key] and new[key]:
            old[key] = new[key]
    if old["model.file"] == new["model.file"]:
        with contextlib.suppress(InputError):  # The differences then show what is invalid.
            if not models.is_built_in(config.model):
                old["model.name"] = new["model.name"]
            old = flatten_config(resolve_config(build_config(old, {}), strict=False))
    pairs = {key: (old.get(key), new.get(key)) for key in old | new}
    return {key: f"{key}: {a!r} -> {b!r}" for key, (a, b) in pairs.items() if a != b}


def _get_model_settings(values: Values) -> dict[str, Any]:
    return {k.removeprefix("model."): v for k, v in values.items() if k.startswith("model.")}


def _resolve_model_settings(settings: Values, layers: Layers, strict: bool) -> dict[str, Any]:
    """Returns exactly the selected model's settings. Those of an inherited model are dropped."""
    known_names = {"name", "file", *get_model_fields(get_model_class(settings))}
    kept = {
        name: value
        for name, value in settings.items()
        if name in known_names
        or (strict and is_explicitly_set(f"model.{name}", MODEL_KEYS, layers))
    }
    resolved = {"name": kept["name"], "file": kept["file"]} | parse_model_settings(kept)
    if models.is_built_in(resolved) and resolved.get("wavelet"):
        get_wavelet(resolved["wavelet"])
    if code := models.load_user_code(resolved):
        code.check_pool_names(resolved.get("pool"))
        if strict:
            _validate_model_file(code, resolved, layers)
    weights = resolved.get("pretrained")
    if isinstance(weights, str) and weights and Path(weights).expanduser().exists():
        resolved["pretrained"] = str(Path(weights).expanduser().resolve())
    return resolved


def _validate_model_file(code: models.Code, settings: Values, layers: Layers) -> None:
    """Raises `InputError` if `model.file` overrules a later `model.name`, or is not used."""
    if code.model_class:
        if is_inherited("model.file", ["model.name"], layers):
            raise InputError(
                f"model.name has no effect while {code.file} defines Model. Set model.file=None."
            )
    elif (
        set(split_combination(settings.get("pool", ""))).isdisjoint(code.pools)
        and not any(map(code.is_local, tasks.TASKS.values()))
        and is_explicitly_set("model.file", ["model.pool"], layers)
    ):
        build_model(settings, classes=2)  # An unknown pool has the more useful message.
        raise InputError(
            f"model.file has no effect: {code.file} defines no Flax module named Model, "
            "and model.pool names none of its pools."
        )


def _validate_task(task_name: str, settings: Values) -> None:
    """Raises `InputError` for an unknown task, or one that the built-in model cannot perform."""
    check_choice("task.name", task_name, tasks.TASKS)
    model_class = get_model_class(settings)
    model_task_name = getattr(model_class, "task_name", "classification")
    # A registered task may use any built-in network, whose output size it sets.
    is_refused = task_name in ("classification", "restoration") or issubclass(
        model_class, FixedModel
    )
    if models.is_built_in(settings) and is_refused and model_task_name != task_name:
        raise InputError(
            f"model.name={settings['name']} is a model for {model_task_name}, but "
            f"task.name is {task_name}."
        )


def _find_unmet_conditions(
    values: Values, model_class: type, model: object
) -> dict[str, Condition]:
    """Returns the first unmet condition of each field, including those that `model` reports."""
    values = {**values, MODEL_CLASS: model_class}
    conditions = {key: field.conditions for key, field in FIELDS.items()}
    if issubclass(model_class, CrossValidated) and values["model.copies"]:
        conditions["model.copies"] = (RANDOM_AUGMENTATION,)
    unmet = {}
    for key, candidates in conditions.items():
        if condition := next((c for c in candidates if not c.is_met(values)), None):
            unmet[key] = condition._replace(
                reason=condition.reason.format(model=values["model.name"])
            )
    reported: dict[str, tuple[str, str]] = getattr(model, "idle_settings", dict)()
    for name, (cause, reason) in reported.items():
        unmet[f"model.{name}"] = Condition((f"model.{cause}", *MODEL_KEYS), lambda _: False, reason)
    return unmet
