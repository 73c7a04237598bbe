"""One level's subbands as a dict, and PyWavelets' other containers for them.

A key has a letter for each transformed axis: `a` for the approximation and `d` for the detail.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from jax import Array

from wavejax.errors import InputError
from wavejax.pywt.arguments import Data, as_inexact

Subbands = dict[str, Array]
DetailFormat = Literal["array", "tuple", "dict"]
"""The container of a level's details in the 1-D, the 2-D and the n-D functions."""

_TUPLE_KEYS = ("da", "ad", "dd")  # Horizontal, vertical and diagonal.
_EXPECTED = {
    "array": "an array, as from wavedec",
    "tuple": "three arrays (cH, cV, cD), as from wavedec2",
    "dict": "a dict of arrays, as from wavedecn",
}


class BandShapeError(InputError, RuntimeError):
    """Subband shapes differ. PyWavelets raises a `ValueError` or a `RuntimeError` for that."""


def list_subband_keys(count: int) -> list[str]:
    """Returns the keys of a transform along `count` axes, in PyWavelets' order."""
    return ["".join(letters) for letters in itertools.product("ad", repeat=count)]


def get_detail_format(details: Any) -> DetailFormat:
    """Returns the container type of one level's details."""
    if isinstance(details, Mapping):
        return "dict"
    return "tuple" if isinstance(details, tuple | list) else "array"


def to_detail_dict(details: Any, detail_format: DetailFormat) -> dict[str, Data]:
    """Converts one level's details to a dict, with the values unchanged, `None` included."""
    if get_detail_format(details) != detail_format or (
        detail_format == "tuple" and len(details) != 3
    ):
        raise InputError(
            f"Unexpected detail coefficient type {type(details).__name__}: the details of each "
            f"level must be {_EXPECTED[detail_format]}. array_to_coeffs and unravel_coeffs give "
            "that with their output_format."
        )
    if detail_format == "tuple":
        return dict(zip(_TUPLE_KEYS, details, strict=True))
    return dict(details) if detail_format == "dict" else {"d": details}


def from_detail_dict(details: Mapping[str, Any], detail_format: DetailFormat) -> Any:
    """Inverts `to_detail_dict`."""
    if detail_format == "tuple":
        return tuple(details[key] for key in _TUPLE_KEYS)
    return dict(details) if detail_format == "dict" else details["d"]


def convert_subbands(bands: Mapping[str, Data]) -> Subbands:
    """Converts the subbands to arrays, and drops those that are `None`."""
    return {key: as_inexact(band) for key, band in bands.items() if band is not None}


def check_keys(bands: Mapping[str, Any], count: int) -> None:
    """Raises InputError for keys that no transform along `count` axes has."""
    if unknown := [key for key in bands if key not in list_subband_keys(count)]:
        raise InputError(
            f"The keys {unknown} do not fit a transform along {count} axes, whose keys have "
            f"{count} letters, each a or d. If only some axes were transformed, name them in axes."
        )


def check_list(coeffs: Sequence[Any]) -> None:
    """Raises InputError unless `coeffs` is a non-empty list or tuple."""
    if not isinstance(coeffs, list | tuple) or not coeffs:
        actual = "an empty one" if isinstance(coeffs, list | tuple) else type(coeffs).__name__
        raise InputError(f"The coefficients must be a list of levels, got {actual}.")


def get_common_shape(bands: Subbands) -> tuple[int, ...]:
    """Returns the shape of a level's subbands, or raises BandShapeError if they differ."""
    shapes = {key: band.shape for key, band in bands.items()}
    if not shapes:
        raise InputError("At least one band must be an array, but all are None.")
    first, *others = shapes.values()
    if any(shape != first for shape in others):
        raise BandShapeError(f"The bands of a level must have one shape, got {shapes}.")
    return first
