"""Converts a setting's value, or its text from the command line, to its declared type."""

import ast
import collections.abc
import contextlib
import math
import types
import typing
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from wavejax.errors import InputError, check_choice

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "text",
    tuple: "a list like 1,2",
}
_SEQUENCE_TYPES = (tuple, list, collections.abc.Sequence)


def list_union_members(annotation: Any) -> list[Any]:
    """Returns the members of a union type, or a list of the one type."""
    annotation = getattr(annotation, "__value__", annotation)  # An alias made with `type`.
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return list_union_members(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in arguments for member in list_union_members(argument)]
    return [annotation]


def is_parsable_type(annotation: Any) -> bool:
    """Returns whether a value of this type can be written on the command line."""
    base_types = map(_get_base_type, list_union_members(annotation))
    return any(base_type in (*_TYPE_DESCRIPTIONS, Literal, Any) for base_type in base_types)


def is_json_value(value: Any) -> bool:
    """Returns whether a value is a JSON scalar, or a nested sequence of them."""
    if isinstance(value, tuple | list):
        return all(map(is_json_value, value))
    return value is None or isinstance(value, bool | int | float | str)


def is_unset(value: Any) -> bool:
    """Returns whether a value is `None` or `"None"`."""
    return value is None or (isinstance(value, str) and value == "None")


def normalize_value(value: Any) -> Any:
    """Converts lists to tuples, paths to strings, and NumPy scalars to Python scalars."""
    if isinstance(value, tuple | list):
        return tuple(map(normalize_value, value))
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, Path) else value


def parse_field_value(key: str, value: Any, annotation: Any) -> Any:
    """Returns `value` as the annotated type, or raises an `InputError` that names `key`.

    Example:
      >>> parse_field_value("model.scales", "1,0.5", tuple[float, ...])
      (1.0, 0.5)
    """
    members = list_union_members(annotation)
    allowed = {_get_base_type(member): member for member in members}
    if is_unset(value) and allowed.keys() & {types.NoneType, Any}:
        return None
    raw = normalize_value(value)
    parsed = _parse_literal(raw) if isinstance(raw, str) else raw
    if Literal in allowed:
        literals = [member for member in members if _get_base_type(member) is Literal]
        choices = [choice for literal in literals for choice in typing.get_args(literal)]
        for choice in choices:
            if choice in (raw, parsed):
                return choice
        if not allowed.keys() & _TYPE_DESCRIPTIONS.keys():
            check_choice(key, raw, [str(choice) for choice in choices])
    if isinstance(parsed, float) and not math.isfinite(parsed):
        raise InputError(f"{key} must be finite, got {value!r}.")
    if type(parsed) in (bool, int, float) and type(parsed) in allowed:
        return parsed
    if type(parsed) is int and float in allowed:
        return float(parsed)
    if type(raw) is float and int in allowed and raw.is_integer():
        return int(raw)
    if isinstance(raw, str) and str in allowed:
        return raw
    if tuple in allowed and isinstance(raw, str | tuple):
        return _parse_items(key, raw, parsed, allowed[tuple])
    if Any in allowed and is_json_value(parsed):
        return parsed
    expected = " or ".join(_TYPE_DESCRIPTIONS[t] for t in allowed if t in _TYPE_DESCRIPTIONS)
    raise InputError(f"{key} must be {expected or 'a number, text or a list'}, got {value!r}.")


def _get_base_type(annotation: Any) -> Any:
    base_type = typing.get_origin(annotation) or annotation
    return tuple if base_type in _SEQUENCE_TYPES else base_type


def _parse_literal(text: str) -> Any:
    """Returns the Python literal in `text`, in which `true` is `True`, or else `text` itself."""
    word = text.strip()
    with contextlib.suppress(ValueError, SyntaxError):
        return normalize_value(ast.literal_eval(word.capitalize() if word.isalpha() else word))
    return text


def _parse_items(key: str, raw: Any, parsed: Any, annotation: Any) -> tuple[Any, ...]:
    if not isinstance(parsed, tuple):
        words = raw.strip("()[] ").split(",")
        parsed = [word.strip(" '\"") for word in words if word.strip()]
    item_types = typing.get_args(annotation)
    if len(item_types) < 2 or item_types[1] is ...:
        item_types = (item_types[0] if item_types else Any,) * len(parsed)
    if len(item_types) != len(parsed):
        raise InputError(f"{key} must be a list of {len(item_types)} values, got {raw!r}.")
    pairs = zip(parsed, item_types, strict=True)
    return tuple(parse_field_value(key, item, item_type) for item, item_type in pairs)
