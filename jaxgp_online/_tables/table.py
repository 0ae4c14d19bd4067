"""Read a regression problem from a delimited text file, as people save them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .cells import MISSING, TableError, dates, decimal_mark, is_date, is_value, numbers
from .layout import Layout, name_lines, read_layout


@dataclass(frozen=True)
class Table:
    """Finite inputs (n, d) and targets (n,) in the file's row order."""

    inputs: np.ndarray
    targets: np.ndarray
    input_names: list[str]
    target_name: str
    notes: list[str]  # One line each about columns or rows left out or converted.


class _Column(NamedTuple):
    name: str
    cells: tuple[str, ...]
    lines: np.ndarray

    def cell(self, index: int | np.integer) -> str:
        return f"line {self.lines[index]}, column {self.name!r}: {self.cells[index][:40]!r}"


def read_table(
    path: str | Path,
    target: str | None = None,
    *,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> Table:
    """Read the file at `path`, or raise a `TableError` that says why it cannot be read.

    `target` is a column's name or 1-based number, by default the last. `decimal` ("." or ",")
    and `day_first` settle files in which 1,234 or 01/02/2024 could be read in two ways.
    """
    if decimal not in (None, ".", ","):
        raise TableError(f"--decimal must be '.' or ',', not {decimal!r}")
    try:
        return _build(read_layout(Path(path)), target, decimal, day_first)
    except TableError as error:
        raise TableError(f"{path}: {error}") from error.__cause__


def _build(
    layout: Layout, target: str | None, decimal: str | None, day_first: bool | None
) -> Table:
    names = [name or f"column {i}" for i, name in enumerate(layout.names, 1)]
    lines = np.array([row.line for row in layout.rows])
    by_column = zip(*(row.cells for row in layout.rows), strict=True)
    columns = [_Column(name, cells, lines) for name, cells in zip(names, by_column, strict=True)]
    goal = _target_index(names, target)
    kinds = [_kind(column) for column in columns]
    if kinds[goal] != "numbers":
        raise TableError(
            f"the target {names[goal]!r} holds {kinds[goal]}; "
            f"choose a column of numbers with --target: {', '.join(names)}"
        )
    if goal and not layout.names[0] and any(layout.names) and _counts_rows(columns[0]):
        kinds[0] = "row numbers"
    numeric = {i: columns[i] for i, kind in enumerate(kinds) if kind == "numbers"}
    values = _read_numbers(numeric, decimal, layout.separator)
    notes = list(layout.notes)
    for i, kind in enumerate(kinds):
        if kind == "dates":
            values[i] = _read_dates(columns[i], day_first)
            notes.append(_date_note(columns[i], values[i]))
        elif kind != "numbers":
            notes.append(f"left out column {names[i]!r}: it holds {kind}")
    inputs, keep, gap_notes = _without_gaps(values, goal, columns)
    if not inputs:
        reasons = "".join(f"; {note}" for note in notes + gap_notes)
        raise TableError(
            f"no input column is left besides the target {names[goal]!r}; "
            f"regression needs at least one more column of numbers or dates{reasons}"
        )
    matrix = np.column_stack([values[i][keep] for i in inputs])
    input_names = [names[i] for i in inputs]
    return Table(matrix, values[goal][keep], input_names, names[goal], notes + gap_notes)


def _target_index(names: list[str], target: str | None) -> int:
    if target is None:
        return len(names) - 1
    found = [i for i, name in enumerate(names) if name == target]
    found = found or [i for i, name in enumerate(names) if name.lower() == target.strip().lower()]
    if len(found) == 1:
        return found[0]
    if not found and target.isdecimal() and 1 <= int(target) <= len(names):
        return int(target) - 1
    listing = ", ".join(f"{name} ({i})" for i, name in enumerate(names, 1))
    problem = "more than one column is" if found else "no column is"
    raise TableError(f"{problem} called {target!r}; give --target a name or number: {listing}")


def _kind(column: _Column) -> str:
    """What most of the column holds, judged on an even sample, in words fit for a message."""
    present = [cell for cell in column.cells if cell[-1:].isdigit() or not MISSING.fullmatch(cell)]
    sample = present[:: len(present) // 500 + 1]
    values = list(filter(is_value, sample))
    if not sample:
        return "no values"
    if 2 * len(values) < len(sample):
        example = next(cell for cell in sample if not is_value(cell))
        return f"text ({example[:40]!r} on line {column.lines[column.cells.index(example)]})"
    return "dates" if 2 * sum(map(is_date, values)) > len(values) else "numbers"


def _counts_rows(column: _Column) -> bool:
    """Whether this is the index that pandas or R writes."""
    return any(all(c == str(i) for i, c in enumerate(column.cells, start)) for start in (0, 1))


def _read_numbers(
    columns: dict[int, _Column], decimal: str | None, separator: str
) -> dict[int, np.ndarray]:
    """Read each column by the decimal mark that it shows, or else that the others agree on."""
    marks = {i: decimal or decimal_mark(c.cells) for i, c in columns.items()}
    shown = set(marks.values()) - {None}
    agreed = shown.pop() if len(shown) == 1 else None
    # Only files with other separators are likely to write a thousand as 1.000.
    doubtful = "," if separator in ", " else ",."
    values = {}
    for i, column in columns.items():
        mark = marks[i] or agreed
        for row, cell in enumerate(() if mark else column.cells):
            if any(sign in cell for sign in doubtful) and is_value(cell):
                raise TableError(
                    f"{column.cell(row)} may have a decimal mark or a thousands separator; "
                    "name the decimal mark with --decimal . or --decimal ,"
                )
        mark = mark or "."
        values[i] = numbers(column.cells, mark)
        _reject_strays(column, values[i], f"a number with the decimal mark {mark!r}")
    return values


def _read_dates(column: _Column, day_first: bool | None) -> np.ndarray:
    """Read dates in the order of day and month that fits more of them."""
    orders = (True, False) if day_first is None else (day_first,)
    readings = [dates(column.cells, order) for order in orders]
    best, other = (pick(readings, key=lambda days: np.isnan(days).sum()) for pick in (min, max))
    _reject_strays(column, best, "a valid date in the column's order of day and month")
    differ = np.abs(readings[0] - readings[-1]) > 0
    if other is best and differ.any():
        raise TableError(
            f"{column.cell(differ.argmax())} may have the day or the month first; "
            "pass --date-order dmy or --date-order mdy"
        )
    return best


def _date_note(column: _Column, days: np.ndarray) -> str:
    row = np.nanargmax(days)
    moment = np.datetime64(round(days[row] * 86400), "s")
    example = f"{column.cells[row]!r} is {np.datetime_as_string(moment, unit='auto')}"
    return f"read column {column.name!r} as dates, in days since 1970 ({example})"


def _reject_strays(column: _Column, values: np.ndarray, expected: str) -> None:
    for row in np.flatnonzero(np.isnan(values)):
        if not MISSING.fullmatch(column.cells[row]):
            raise TableError(f"{column.cell(row)} is not {expected}; correct it or write NA")


def _without_gaps(
    values: dict[int, np.ndarray], goal: int, columns: list[_Column]
) -> tuple[list[int], np.ndarray, list[str]]:
    """Choose inputs and rows, giving up the emptiest columns while gaps cost most of the rows."""
    usable = np.isfinite(values[goal])
    if not usable.any():
        raise TableError(f"the target {columns[goal].name!r} holds no finite number")
    gaps = {i: usable & ~np.isfinite(values[i]) for i in sorted(values) if i != goal}
    notes = []
    while 2 * (lost := np.any([*gaps.values()], axis=0)).sum() > usable.sum():
        worst = max(gaps, key=lambda i: gaps[i].sum())
        share = f"{gaps.pop(worst).sum()} of {usable.sum()} rows"
        notes.append(f"left out column {columns[worst].name!r}: missing in {share}")
    for i, rows in (*gaps.items(), (goal, ~usable)):
        if rows.any():
            lines = name_lines(columns[i].lines[rows])
            notes.append(f"left out {lines}: {columns[i].name!r} is missing or infinite")
    return list(gaps), usable & ~lost, notes
