"""The valid range of a numeric setting."""

import math
from typing import Any, NamedTuple

from wavejax.errors import InputError


class Range(NamedTuple):
    """An interval. A model declares one for a setting as `Annotated[int, Range(1, 63)]`."""

    minimum: float
    maximum: float = math.inf
    excludes_minimum: bool = False

    def validate(self, key: str, value: Any) -> None:
        """Raises `InputError` if a number, or an item of a tuple, is outside the interval."""
        for item in value if isinstance(value, tuple) else (value,):
            if item is None:
                continue
            if not self.minimum <= item <= self.maximum or (
                self.excludes_minimum and item == self.minimum
            ):
                lower = f"{'above' if self.excludes_minimum else 'at least'} {self.minimum}"
                upper = "" if self.maximum == math.inf else f" and at most {self.maximum}"
                raise InputError(f"{key} must be {lower}{upper}, got {item!r}.")


POSITIVE = Range(0, excludes_minimum=True)
