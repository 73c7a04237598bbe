"""The flags that several commands share, and the `--config.a.b=value` overrides."""

import argparse
import hashlib
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from wavejax import config as configs
from wavejax import pooling, wavelist
from wavejax.config.model_fields import get_model_fields
from wavejax.errors import InputError

_OVERRIDE_PREFIX = "--config."
_MAX_NAME_LENGTH = 100


class Parser(argparse.ArgumentParser):
    """A parser that raises `InputError` instead of exiting, and refuses abbreviated flags."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawTextHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def add_command(commands: Any, function: Callable[..., int | None]) -> argparse.ArgumentParser:
    """Adds a command that has the function's name, with its docstring as the help."""
    summary = function.__doc__
    parser: Parser = commands.add_parser(function.__name__, help=summary, description=summary)
    parser.set_defaults(command=function, parser=parser)
    return parser


def add_config(parser: argparse.ArgumentParser) -> None:
    """Adds `--config`, which also enables the overrides."""
    text = (
        "a config file, or a bundled config's name\nchange any field with --config.model.pool=max"
    )
    parser.add_argument("--config", required=True, metavar="FILE", help=text)
    parser.epilog = format_choices()


def format_choices() -> str:
    """Returns the help text that lists the names a config can contain."""
    model_keys = {f"model.{n}" for m in configs.MODELS.values() for n in get_model_fields(m)}
    sections = {
        "pools (join any with +, as in lift+max)": pooling.METHODS,
        "wavelets": wavelist(),
        "models": configs.MODELS,
        "bundled configs": configs.list_bundled_configs(),
        "config fields": configs.flatten_config(configs.base_config()),
        "model settings (each model has some of them)": sorted(model_keys),
    }
    return "\n\n".join(
        f"{title}:\n"
        + textwrap.fill(", ".join(names), 96, initial_indent="  ", subsequent_indent="  ")
        for title, names in sections.items()
    )


def parse_arguments(
    parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> argparse.Namespace:
    """Returns the options, with the config overrides as a dictionary in `overrides`."""
    overrides, other_arguments, pending = {}, [], list(arguments)
    while pending:
        argument = pending.pop(0)
        if not argument or re.fullmatch(r"--[\w-]+=", argument):
            raise InputError(f"The argument {argument!r} is empty. Is a shell variable unset?")
        if not argument.startswith(_OVERRIDE_PREFIX):
            other_arguments.append(argument)
            continue
        key, separator, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not separator and (not pending or pending[0].startswith("--")):
            raise InputError(f"{argument} needs a value, as in {argument}=VALUE.")
        overrides[key] = value if separator else pending.pop(0)
    options, unrecognized = parser.parse_known_args(other_arguments)
    if "config" not in options:
        unrecognized += [_OVERRIDE_PREFIX + key for key in overrides]
    if unrecognized:
        options.parser.error(f"Unrecognized argument {unrecognized[0]!r}")
    configs.validate_path_overrides(overrides)
    options.overrides = overrides
    return options


def format_config_label(config_name: str) -> str:
    """Returns a config's part of a directory name, which differs for `X` and `studies/X`."""
    path = Path(config_name)
    return f"studies_{path.stem}" if path.parent.name == "studies" else path.stem


def get_default_workdir(config_name: str, overrides: Mapping[str, Any]) -> Path:
    """Returns a directory under `runs/` that is determined by the config and the overrides."""
    items = sorted(overrides.items())
    parts = [f"{key.rpartition('.')[2]}={Path(str(value)).name}" for key, value in items]
    name = re.sub(r"[^\w.+=-]", "_", "-".join([format_config_label(config_name), *parts]))
    digest = hashlib.sha256(ascii(items).encode()).hexdigest()[:6]
    return Path("runs") / (name[:_MAX_NAME_LENGTH] + (f"-{digest}" if overrides else ""))
