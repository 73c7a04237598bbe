"""Loads config files and bundled configs."""

import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from wavejax.config.fields import PATH_KEYS
from wavejax.config.layers import apply_overrides
from wavejax.config.study_recipes import STUDY_RECIPES
from wavejax.errors import InputError, check_choice, locate_error


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config, and changes some of its fields.

    Args:
      name: The name of a bundled config or study, or the path of a config file.
      overrides: New values by dotted key, such as `{"train.epochs": 5}`.

    Returns:
      A locked config, which refuses unknown fields.

    Raises:
      InputError: If there is no such config or field, or a value has the wrong type.

    Example:
      >>> load_config("digits_liftmax", {"model.pool": "avg+max"}).model.pool
      'avg+max'
    """
    validate_path_overrides(overrides or {})
    config = run_config_file(name)
    if not isinstance(config, ConfigDict):
        raise InputError(f"{name} must define get_config(), which returns a changed base_config().")
    if recipe := STUDY_RECIPES.get(str(name)):
        config = apply_overrides(config, recipe.overrides)
    return apply_overrides(config, overrides or {})


def list_bundled_configs() -> dict[str, Path]:
    """Returns the file of each bundled config and of each bundled study's recipe, by name."""
    package = Path(__file__).parents[1]
    root = package if (package / "configs").is_dir() else package.parent  # A wheel, or a checkout.
    files = {file.stem: file for file in sorted((root / "configs").glob("*.py"))}
    return files | {name: files[recipe.config_name] for name, recipe in STUDY_RECIPES.items()}


def run_config_file(name: str | Path, function_name: str = "get_config") -> Any:
    """Returns the result of a function in a config file, or `None` if it has no such function."""
    path = Path(name).expanduser()
    if not path.is_file():
        bundled_files = list_bundled_configs()
        check_choice("config file or name", str(name), bundled_files)
        path = bundled_files[str(name)]
    try:
        function = runpy.run_path(str(path)).get(function_name)
        return function() if function else None
    except Exception as error:
        raise locate_error(error, path) from error


def validate_path_overrides(overrides: Mapping[str, Any]) -> None:
    """Raises `InputError` for an empty path, which an unset shell variable produces."""
    for key in PATH_KEYS:
        if key in overrides and not str(overrides[key]).strip():
            raise InputError(f"{key} is empty. Give a path, or None to use none.")
