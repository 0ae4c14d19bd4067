"""Find the separator, the header and the data rows of a delimited text file."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress, groupby, islice, pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from .cells import TableError, is_text, is_value

_SAMPLE_ROWS = 300
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    names: list[str]  # Empty strings where the file gives none.
    rows: list[Row]  # Each has a cell for every name.
    notes: list[str]


def read_layout(path: Path) -> Layout:
    text = _read_text(path)
    separator = max("\t;|, ", key=lambda candidate: _separator_score(text, candidate))
    rows = list(_split(text, separator, strict=True))
    header, start = _find_header(rows[:_SAMPLE_ROWS])
    body = _without_remarks(rows[start:], header)
    notes = [] if header else [f"found no header, so read line {body[0].line} as data"]
    if header and any(map(is_value, header.cells)):
        notes.append(f"read line {header.line} as the header, though it holds numbers")
    used = {row.line for row in (header, *body) if row}
    if skipped := [row for row in rows if row.line not in used]:
        lines, first = name_lines(row.line for row in skipped), separator.join(skipped[0].cells)
        notes.append(f"left out {lines}: not data ({first[:40]!r})")
    names, body = _rectangle(header, body)
    return Layout(separator, names, body, notes)


def name_lines(lines: Iterable[int]) -> str:
    """For example "line 3" or "lines 3, 7-9", cut short after ten ranges."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(lines), lambda p: p[1] - p[0])]
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:10]]
    more = f" and {sum(map(len, runs[10:]))} more" if runs[10:] else ""
    return ("lines " if runs[1:] or runs[0][1:] else "line ") + ", ".join(spans) + more


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TableError("the gzip data is truncated or damaged; copy the file again") from error
    except OSError as error:
        raise TableError(f"{error.strerror}; give the path of a readable file") from error
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    if re.search(r"[\x00-\x08]", text):
        raise TableError("this is a binary file (a workbook or archive?); save it as UTF-8 CSV")
    if not text.strip():
        raise TableError("the file is empty")
    return text


def _split(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    """The rows that are not blank, each with the line that it starts on."""
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            if any(cells := list(map(str.strip, record))):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"line {line}: {error}; check the quotation marks there") from error


def _separator_score(text: str, separator: str) -> float:
    """The right separator yields many values and little else."""
    score = 0.0
    with suppress(TableError):
        for _, cells in islice(_split(text, separator, strict=False), _SAMPLE_ROWS):
            score += sum(map(is_value, cells)) ** 2 / len(cells) if cells[1:] else 0
    return score


def _find_header(rows: list[Row]) -> tuple[Row | None, int]:
    """The header, if there is one, and the index of the first row that may be data."""
    first = _first_clean_row(rows)
    width = len(rows[first].cells)
    above = [i for i in range(first) if not _is_comment(rows[i])]

    def rank(i: int) -> tuple[int, bool, int]:
        # Titles stand above blank lines. The first of equals wins, as units stand below names.
        line, cells = rows[i]
        return sum(map(is_text, cells[:width])), len(cells) == width, line - i

    if labelled := [i for i in above if _is_labels(rows[i].cells, width)]:
        best = max(labelled, key=rank)
        return rows[best], best + 1
    if first and _is_comment(row := rows[first - 1]):  # As numpy.savetxt writes a header.
        names = [row.cells[0].lstrip("# ") or "#", *row.cells[1:]]
        if len(names) == width or (names[0] == "#" and len(names) == width + 1):
            return Row(row.line, names[-width:]), first
    if _is_numbering(rows[first].cells):
        return rows[first], first + 1
    return None, next((i for i in above if any(map(is_value, rows[i].cells[:2]))), first)


def _first_clean_row(rows: list[Row]) -> int:
    """The index of the first full row that has no text where the other rows have values."""
    filled = [row.cells for row in rows if any(map(is_value, row.cells))]
    if not filled:
        raise TableError("found no rows of numbers; expected one observation on each line")
    width = mode(map(len, reversed(filled)))
    columns = zip(*(cells for cells in filled if len(cells) == width), strict=True)
    numeric = [sum(map(is_value, column)) > sum(map(is_text, column)) for column in columns]
    for i, row in enumerate(rows):
        cells = list(compress(row.cells, numeric)) if len(row.cells) == width else []
        if any(map(is_value, cells)) and not any(map(is_text, cells)) and not _is_comment(row):
            return i
    return len(rows) - 1


def _is_labels(cells: list[str], width: int) -> bool:
    """Whether a row above the data names columns, rather than being a title or faulty data."""
    texts, values = sum(map(is_text, cells)), sum(map(is_value, cells))
    return (texts > values and (texts > 1 or width <= 2)) or _is_numbering(cells)


def _is_numbering(cells: list[str]) -> bool:
    """Whether the cells label columns by counting: 0, 1, 2, or 2023, 2024, or 400, 402, 404."""
    values = list(filter(is_value, cells))
    if len(values) < 2 or not all(map(str.isdecimal, values)):
        return False
    start, steps = int(values[0]), {int(b) - int(a) for a, b in pairwise(values)}
    if any(map(is_text, cells)):
        return len(steps) == 1 and min(steps) > 0 and (len(values) > 2 or 1900 < start < 2100)
    return steps == {1} and start == 0 and len(values) > 2


def _is_comment(row: Row) -> bool:
    """A row with values may begin with #N/A or #12, so it needs a space after the #."""
    start = row.cells[0]
    return start.startswith("#") and (start[1:2] in " " or not any(map(is_value, row.cells)))


def _without_remarks(rows: list[Row], header: Row | None) -> list[Row]:
    """Drop comments, repeated headers, units below the header, footnotes and a totals row."""
    rows = [r for r in rows if not (_is_comment(r) or (header and r.cells == header.cells))]
    for end in (0, -1):
        while rows and not any(map(is_value, rows[end].cells)):
            rows.pop(end)
    if rows and any(map(_SUMMARY.fullmatch, rows[-1].cells[:2])):
        rows.pop()
    if not rows:
        raise TableError("found no rows of numbers below the header")
    return rows


def _rectangle(header: Row | None, rows: list[Row]) -> tuple[list[str], list[Row]]:
    """Check that the rows are equally long, and cut off what trailing separators add."""
    model = header or rows[0]
    width = len(model.cells)
    while not any(any(row.cells[width - 1 : width]) for row in (model, *rows)):
        width -= 1
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise TableError(
                f"line {line} has {len(cells)} cells, but line {model.line} has {width}; give "
                "every line the same columns, and quote any cell that holds the separator"
            )
    names = [" ".join(name.split()) for name in header.cells[:width]] if header else [""] * width
    return names, [Row(line, cells[:width]) for line, cells in rows]
