"""Builds a config in layers: a file changes another config, and overrides change the result.

Each value records the layer that set it. `resolve_config` uses that to tell a setting that a later
layer disabled, which it resets, from one that never had an effect, which it refuses.
"""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict, FieldReference

from wavejax.config.fields import FIELDS
from wavejax.config.model_fields import MODELS, get_model_fields, parse_model_setting
from wavejax.config.parsing import is_unset, normalize_value, parse_field_value
from wavejax.errors import InputError, check_choice

type Layers = Mapping[str, int]
"""The index of the layer that last set each dotted key. The defaults are layer 0."""


class _LayeredValue(FieldReference):
    """A field's value, with the index of the layer that set `initial_value`."""

    def __init__(self, value: Any, layer: int) -> None:
        super().__init__(value, object)
        self.initial_value, self.layer = value, layer

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # It restores only the attributes of `FieldReference`.
        self.initial_value, self.layer = state["initial_value"], state["layer"]


class _Section(ConfigDict):
    """A `ConfigDict` that prints its values only, and names the valid keys for an unknown one."""

    __repr__ = ConfigDict.__str__

    def __setitem__(self, key: str, value: Any) -> None:
        if self.is_locked:
            check_choice("config key", key, self.keys())
        super().__setitem__(key, value)


def base_config() -> ConfigDict:
    """Returns every field with its default. `docs/config.md` describes the fields.

    Only `config.model` accepts new fields, since the model's class declares them.

    Returns:
      A new config, for a config file to change and return.

    Example:
      >>> base_config().train.optimizer
      'sgd'
    """
    return build_config({}, {})


def build_config(values: Mapping[str, Any], layers: Layers) -> ConfigDict:
    """Returns a locked config with `values`, by dotted key, and defaults for all other fields."""
    config = _Section()
    values = {key: field.default for key, field in FIELDS.items()} | dict(values)
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        entry = _LayeredValue(_parse_value(key, value, values), layers.get(key, 0))
        if section and section not in config:
            config[section] = _Section()
        (config[section] if section else config)[name] = entry
    config.lock().model.unlock()
    return config


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a complete, locked copy with `overrides` as a new layer. Text is parsed.

    `model.file` is not executed, so the settings of a user's model are parsed by `resolve_config`.
    """
    layers = _add_layer(get_layers(config), overrides)
    return build_config({**flatten_config(config), **overrides}, layers)


def flatten_config(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns every value by its dotted key."""
    values: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            values |= {f"{key}.{name}": item for name, item in flatten_config(value).items()}
        else:
            values[key] = normalize_value(value)
    return values


def get_layers(config: ConfigDict) -> Layers:
    """Returns the layer of each field. Assignments since `config` was built are a new layer."""
    layers, assigned_keys = {}, []
    for key, value in flatten_config(config).items():
        section, _, name = key.rpartition(".")
        entry = dict((config[section] if section else config).items(True))[name]
        if isinstance(entry, _LayeredValue):
            layers[key], is_assigned = entry.layer, value != entry.initial_value
        else:
            is_assigned = key not in FIELDS or value != FIELDS[key].default
        if is_assigned:
            assigned_keys.append(key)
    return _add_layer(layers, assigned_keys)


def is_inherited(key: str, other_keys: Iterable[str], layers: Layers) -> bool:
    """Returns whether one of `other_keys` was set in a later layer than `key`."""
    return any(layers.get(other_key, 0) > layers.get(key, 0) for other_key in other_keys)


def is_explicitly_set(key: str, other_keys: Iterable[str], layers: Layers) -> bool:
    """Returns whether some layer set `key`, and no later layer set one of `other_keys`."""
    return bool(layers.get(key)) and not is_inherited(key, other_keys, layers)


def _add_layer(layers: Layers, keys: Iterable[str]) -> Layers:
    return {**layers, **dict.fromkeys(keys, max(layers.values(), default=0) + 1)}


def _parse_value(key: str, value: Any, values: Mapping[str, Any]) -> Any:
    if field := FIELDS.get(key):
        if field.path and is_unset(value):
            return field.default
        return (
            field.parser(value) if field.parser else parse_field_value(key, value, field.annotation)
        )
    section, _, name = key.rpartition(".")
    if section != "model":
        siblings = [other for other in FIELDS if other.startswith(key.split(".")[0] + ".")]
        check_choice("config key", key, siblings or FIELDS)
    if is_unset(value):
        return None
    model_class = is_unset(values["model.file"]) and MODELS.get(str(values["model.name"]))
    if model_class and (field := get_model_fields(model_class).get(name)):
        with contextlib.suppress(InputError):  # A later layer may select another model.
            return parse_model_setting(name, value, field)
    return normalize_value(value)
