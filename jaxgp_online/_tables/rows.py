"""Cut lines into rows of cells, and rows into groups, within the reader's limits."""

import csv
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from .notes import TableError
from .text import LONGEST_LINE

MOST_COLUMNS = 10_001  # The estimators' inputs, and a target.
_LONGEST_CELL = 2 * LONGEST_LINE  # A quoted cell also holds the ends of its lines.
_CHECK_QUOTES = "check the quotation marks there"
_GROUP_BYTES = 8_000_000
_CELL_BYTES = 60  # What Python needs for a string besides its letters.

_Item = TypeVar("_Item")


class Row(NamedTuple):
    line: int  # The one that it starts on.
    cells: list[str]


def split(lines: Iterable[str], separator: str, *, strict: bool = True) -> Iterator[Row]:
    """Every row, blank ones included. Unless `strict`, faulty quotes and wide rows pass."""
    line, length = 1, 0

    def measured() -> Iterator[str]:
        nonlocal length
        for text in lines:
            if (length := length + len(text)) > LONGEST_LINE:
                is_quoted = reader.line_num >= line  # only a quoted cell runs over several lines
                remedy = _CHECK_QUOTES if is_quoted else "put each row on a line of its own"
                raise TableError(
                    f"line {line} is longer than the limit of {LONGEST_LINE:,} characters; {remedy}"
                )
            yield text.rstrip(" ") + "\n"

    # The module's limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(measured(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for record in reader:
            cells = list(map(str.strip, record)) or [""]
            if strict and any(cells[MOST_COLUMNS:]):
                raise TableError(
                    f"line {line} has {len(cells):,} cells, but the limit is {MOST_COLUMNS:,} "
                    "columns; leave some out"
                )
            yield Row(line, cells)
            line, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise TableError(f"line {line}: {error}; {_CHECK_QUOTES}") from error


def take(items: Iterator[_Item], count: int, size: Callable[[_Item], int]) -> list[_Item]:
    """The next `count` items, or fewer if they are large."""
    taken, total = [], 0
    for item in items:
        taken.append(item)
        if len(taken) == count or (total := total + size(item)) > _GROUP_BYTES:
            break
    return taken


def grouped(rows: Iterator[Row], count: int) -> Iterator[list[Row]]:
    while group := take(rows, count, _bytes):
        yield group


def _bytes(row: Row) -> int:
    return sum(map(len, row.cells)) + _CELL_BYTES * len(row.cells)
