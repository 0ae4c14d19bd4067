"""What reaches the terminal or a spreadsheet. Text from a file stays text there."""

import contextlib
import io
import os
import re
import sys
from typing import Any, TextIO

from tqdm import tqdm

from jaxgp_online._base.text import printable

PROGRAM = "jaxgp-online"
_FORMULA = re.compile(r"\s*[=+\-@].")
_PLAIN_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


class CommandError(ValueError):
    """The options, the data and the model do not go together."""


def inert(text: str) -> str:
    """A CSV cell that a spreadsheet shows as it is, and does not run as a formula."""
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def tell(message: str) -> None:
    """One line on stderr, above any progress bar. The work goes on if nobody listens."""
    try:
        tqdm.write(printable(message), file=sys.stderr)
    except BrokenPipeError:
        abandon(sys.stderr)


def note(message: str) -> None:
    tell(f"note: {message}")


def progress(stage: str, rows: int | None = None, *, shown: bool = True) -> tqdm:
    """A count of rows, on a terminal only."""
    hidden = not (shown and sys.stderr.isatty())
    return tqdm(desc=stage, total=rows, unit=" rows", leave=False, disable=hidden)


def configure_stdout(**options: Any) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", **options)


def abandon(stream: TextIO) -> None:
    """Send a closed pipe's remaining output nowhere, or Python would complain of it on exit."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
