"""How a config field is declared: its type, default and range, and when it applies."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from wavejax.ranges import Range

MODEL_KEYS = ("model.name", "model.file")
"""The fields that select the model's class."""

MODEL_CLASS = "model class"

type Values = Mapping[str, Any]
"""A config by dotted key. Where conditions are evaluated, it also has the key `MODEL_CLASS`."""

type Policy = Literal["reset", "refuse", "ignore"]


class Condition(NamedTuple):
    """A condition under which a field has an effect.

    Attributes:
      keys: The fields that `is_met` depends on.
      reason: Completes "FIELD has no effect ...". `{model}` stands for the model's name.
      policy: What happens to a non-default value if the condition is not met. `"reset"` restores
        the default if a later layer set one of `keys`, and otherwise raises. `"refuse"` always
        raises. `"ignore"` keeps the value, which is only omitted from reports.
    """

    keys: tuple[str, ...]
    is_met: Callable[[Values], object]
    reason: str
    policy: Policy = "reset"


class Field(NamedTuple):
    """The declaration of a config field.

    Attributes:
      annotation: Its type. A `Literal` lists its choices.
      range: The valid interval of its value, or of each item of a tuple.
      conditions: All must be met for it to have an effect. The first unmet one is reported.
      superseded_by: Returns the keys that restore the default when a later layer sets one.
      parser: Replaces the conversion that `annotation` implies.
      path: `"located"` or `"fingerprinted"` for a path, which is made absolute. A run identifies
        a fingerprinted path by its content, so that the files may move.
    """

    annotation: Any
    default: Any
    range: Range | None = None
    conditions: tuple[Condition, ...] = ()
    superseded_by: Callable[[Values], Iterable[str]] = lambda values: ()
    parser: Callable[[Any], Any] | None = None
    path: Literal["located", "fingerprinted"] | None = None


def add_conditions(fields: Mapping[str, Field], *conditions: Condition) -> dict[str, Field]:
    """Returns `fields`, each with `conditions` before its own."""
    return {
        key: field._replace(conditions=(*conditions, *field.conditions))
        for key, field in fields.items()
    }


def require_value(key: str, value: Any, policy: Policy = "reset") -> Condition:
    return Condition((key,), lambda values: values[key] == value, f"unless {key}={value}", policy)


def exclude_value(key: str, value: Any) -> Condition:
    return Condition((key,), lambda values: values[key] != value, f"with {key}={value}")


def require_any(*keys: str, policy: Policy = "reset") -> Condition:
    """Returns the condition that one of the fields `keys` is set, and is not 0 or false."""
    reason = f"without {' or '.join(keys)}"
    return Condition(keys, lambda values: any(values[key] for key in keys), reason, policy)


def require_unset(key: str, policy: Policy = "reset") -> Condition:
    return Condition((key,), lambda values: not values[key], f"when {key} is set", policy)


def require_model(is_accepted: Callable[[type], bool], reason: str) -> Condition:
    return Condition(MODEL_KEYS, lambda values: is_accepted(values[MODEL_CLASS]), reason)
