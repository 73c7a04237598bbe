"""The `model` section of a config: the model's class, its settings, and how it is built."""

import collections
import contextlib
import dataclasses
import difflib
import functools
import inspect
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

from flax import linen as nn

from wavejax import closed_form, models
from wavejax.config import parsing
from wavejax.config.schema import Field
from wavejax.errors import InputError, check_choice
from wavejax.models.user_code import resolve_pool
from wavejax.ranges import Range

type Settings = Mapping[str, Any]
"""`config.model`, or a dictionary with its keys."""

MODELS: Mapping[str, type] = collections.ChainMap(closed_form.MODELS, models.MODELS)
"""The class that each `model.name` selects."""

_RESERVED_NAMES = ("classes", "name", "parent", "file")


def get_model_class(settings: Settings) -> type:
    """Returns the class that `model.file` defines, or else the one that `model.name` selects."""
    code = models.load_user_code(settings)
    if code and code.model_class:
        return code.model_class
    check_choice("model", settings["name"], MODELS)
    return MODELS[settings["name"]]


def is_network(settings: Settings) -> bool:
    """Returns whether the model is a network, rather than one that is fitted in closed form."""
    return not issubclass(get_model_class(settings), closed_form.FixedModel)


def is_trainable(model_class: type) -> bool:
    """Returns whether a model is a network that has parameters to train by gradient descent."""
    is_closed_form = issubclass(model_class, closed_form.FixedModel)
    return not is_closed_form and getattr(model_class, "is_trainable", True)


@functools.cache
def get_model_fields(model_class: Any) -> dict[str, Field]:
    """Returns the settings of a model: those of its dataclass fields that hold JSON values."""
    fields = {}
    for field in dataclasses.fields(model_class):
        if field.name in _RESERVED_NAMES or not field.init:
            continue
        factory, annotation = field.default_factory, _resolve_annotation(model_class, field)
        default = field.default if factory is dataclasses.MISSING else factory()
        default = parsing.normalize_value(default)
        if not parsing.is_parsable_type(annotation) and isinstance(default, int | float | str):
            annotation = type(default)
        is_storable = default is dataclasses.MISSING or parsing.is_json_value(default)
        if is_storable and parsing.is_parsable_type(annotation):
            ranges = (x for x in getattr(annotation, "__metadata__", ()) if isinstance(x, Range))
            fields[field.name] = Field(annotation, default, next(ranges, None))
    return fields


def parse_model_setting(name: str, value: Any, field: Field) -> Any:
    """Returns a value as its field's type. The default is valid whatever the annotation says."""
    if parsing.normalize_value(value) == field.default:
        return field.default
    return parsing.parse_field_value(f"model.{name}", value, field.annotation)


def parse_model_settings(settings: Settings) -> dict[str, Any]:
    """Returns a value for each setting of the model's class, from `settings` or its default."""
    fields, model_name = (
        get_model_fields(get_model_class(settings)),
        models.format_model_name(settings),
    )
    values = {name: field.default for name, field in fields.items()}
    for name, value in settings.items():
        members = parsing.list_union_members(fields[name].annotation) if name in fields else []
        if name in ("name", "file") or (parsing.is_unset(value) and types.NoneType not in members):
            continue  # `None` is a value only if the field's type allows it.
        if name not in fields:
            closest = difflib.get_close_matches(name, fields, n=1)
            hint = f" Did you mean 'model.{closest[0]}'?" if closest else ""
            raise InputError(
                f"The model {model_name} has no setting model.{name}."
                f"{hint} Its settings are: {', '.join(sorted(fields)) or 'none'}."
            )
        values[name] = value
    if missing := [name for name, value in values.items() if value is dataclasses.MISSING]:
        raise InputError(f"The model {model_name} needs a value for model.{missing[0]}.")
    return {name: parse_model_setting(name, values[name], fields[name]) for name in fields}


def build_model(settings: Settings, classes: int) -> nn.Module:
    """Returns the model that `config.model` describes."""
    values = parse_model_settings(settings)
    if isinstance(values.get("pool"), str):
        values["pool"] = resolve_pool(values["pool"], models.load_user_code(settings))
    try:
        return get_model_class(settings)(classes=classes, **values)
    except TypeError as error:
        model_name = models.format_model_name(settings)
        raise InputError(f"The model {model_name} lacks a setting: {error}.") from error


def _resolve_annotation(model_class: type, field: dataclasses.Field[Any]) -> Any:
    """Returns a field's type, even if `from __future__ import annotations` made it a string.

    Each field is resolved alone, so that a name imported under `TYPE_CHECKING` affects no other.
    """
    if not isinstance(field.type, str):
        return field.type
    annotated = types.SimpleNamespace(__annotations__={field.name: field.type})
    for base_class in model_class.__mro__:
        if field.name in inspect.get_annotations(base_class):
            with contextlib.suppress(NameError, AttributeError, KeyError):
                namespace = vars(sys.modules[base_class.__module__])
                return typing.get_type_hints(annotated, namespace, include_extras=True)[field.name]
    return Any
