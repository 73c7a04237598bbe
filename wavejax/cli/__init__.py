"""The `wavejax` command: flags and messages only."""

import io
import os
import sys
from collections.abc import Sequence

from wavejax.cli import flags, process, runs, studies
from wavejax.errors import InputError, TrainingError


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    # A pipe's encoding may lack characters in a file's or class's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = flags.Parser(
        prog="wavejax", description="Wavelet layers for JAX, and their experiments."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    runs.add_commands(commands)
    studies.add_commands(commands)
    parser.epilog = flags.format_choices()
    try:
        options = flags.parse_arguments(parser, sys.argv[1:] if arguments is None else arguments)
        with process.log_to_stderr():
            return options.command(options) or 0
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
