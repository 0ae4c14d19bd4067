"""Run a command, and turn however it ends into one line and an exit status."""

import importlib
import sys
import warnings
from collections.abc import Sequence

import jax

from jaxgp_online._command import cache, console, options
from jaxgp_online._command.console import PROGRAM, tell


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    chosen = options.parser().parse_args(arguments)
    console.configure_stdout()
    try:
        with jax.enable_x64(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            cache.enable()
            importlib.import_module(f"jaxgp_online._command.{chosen.command}").run(chosen)
            sys.stdout.flush()
    except BrokenPipeError:
        console.abandon(sys.stdout)
        return 141  # as for a program that SIGPIPE ends
    except (ValueError, OSError) as error:
        tell(f"{PROGRAM}: error: {error}")
        return 1
    except MemoryError as error:
        cause = str(error) or "Lower --capacity, or give `compare` fewer rows."
        tell(f"{PROGRAM}: error: too little memory. {cause}")
        return 1
    except KeyboardInterrupt:
        tell(f"{PROGRAM}: interrupted")
        return 130
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"warning: {message}")
    cache.repair(str(message))
