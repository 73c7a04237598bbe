"""Registers a dataclass of coefficients as a pytree that `jax.export` can serialise."""

import dataclasses
import json
from collections.abc import Callable, Iterable
from typing import Any

import jax


def register_dataclass(
    cls: type,
    array_fields: tuple[str, ...],
    restore: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> None:
    """Registers `cls` with `array_fields` as its children and all other fields as static.

    JAX rebuilds pytrees around leaves that are not arrays, so rebuilding skips the checks of
    `__post_init__`.

    Args:
      cls: A frozen dataclass.
      array_fields: The names of its fields that hold arrays.
      restore: Turns the static fields back into objects, where JSON made them dicts.
    """
    static_fields = [
        field.name for field in dataclasses.fields(cls) if field.name not in array_fields
    ]

    def flatten(coeffs: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children = [
            (jax.tree_util.GetAttrKey(name), getattr(coeffs, name)) for name in array_fields
        ]
        return children, tuple(getattr(coeffs, name) for name in static_fields)

    def unflatten(values: tuple[Any, ...], children: Iterable[Any]) -> Any:
        coeffs: Any = object.__new__(cls)
        vars(coeffs).update(zip((*static_fields, *array_fields), (*values, *children), strict=True))
        return coeffs

    def deserialize(text: bytes) -> tuple[Any, ...]:
        return tuple(
            restore(
                dict(zip(static_fields, _convert_lists_to_tuples(json.loads(text)), strict=True))
            ).values()
        )

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"wavejax.{cls.__name__}",
        serialize_auxdata=lambda values: json.dumps(values, default=dataclasses.asdict).encode(),
        deserialize_auxdata=deserialize,
    )


def _convert_lists_to_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_lists_to_tuples(item) for key, item in value.items()}
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value
