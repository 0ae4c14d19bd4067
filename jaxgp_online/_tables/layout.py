"""Find the separator, the header and the columns of a table from its first rows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import chain, compress, islice, pairwise
from statistics import mode
from typing import NamedTuple

from .._frames.text import CATEGORY, DATE, NUMBER, UNIT, UNKNOWN, composed, kind_of
from .notes import TableError
from .rows import MOST_COLUMNS, Row, grouped, split, take

_SAMPLE_ROWS, _SAMPLE_LINES = 300, 1000


class Layout(NamedTuple):
    separator: str
    header: Row | None
    preamble: list[Row]  # Titles and the like, above the data.
    model: Row  # The header, or else the first row of data.
    width: int  # The cells that every row must have. Trailing separators may add more.
    wordless: list[bool]  # For each column, whether it holds numbers, dates, times or truths.
    has_values: bool  # Whether any holds numbers or dates.

    @property
    def names(self) -> list[str]:
        """Empty strings where the file gives none."""
        cells = self.model.cells[:MOST_COLUMNS]
        return [composed(" ".join(cell.split())) if self.header else "" for cell in cells]

    def fits(self, row: Row) -> bool:
        """Whether the row could be data, though perhaps with every number missing."""
        words = filter(_is_words, compress(row.cells, self.wordless))
        return len(row.cells) >= self.width and not any(words)

    def is_data(self, row: Row) -> bool:
        """Whether the row is surely no title, units or footnote."""
        if self.has_values:
            return any(map(is_value, row.cells))
        return any(row.cells) and self.fits(row)

    def is_remark(self, row: Row) -> bool:
        """Whether the row is a comment or the header again. Data may begin with #N/A or #ff0."""
        if _is_comment(row):
            return row.cells[0][1:2] in " " or not self.fits(row)
        return self.header is not None and row.cells == self.header.cells


def read_layout(lines: Iterator[str], expected: Collection[str]) -> tuple[Layout, Iterator[Row]]:
    """The layout, and the rows below the header. A row with the `expected` names is the header."""
    keys = set(map(name_key, expected)) if any(map(is_text, expected)) else set()
    head = take(lines, _SAMPLE_LINES, len)
    separator = _find_separator(head, keys)
    rows = split(chain(head, lines), separator)
    first = next(grouped(rows, _SAMPLE_LINES), [])
    sample = [row for row in first if any(row.cells)][:_SAMPLE_ROWS]
    if not sample:
        raise TableError(f"the file is empty, or its first {_SAMPLE_LINES:,} lines are blank")
    header, start = _find_header(sample, keys)
    last_line = header.line if header else sample[start].line - 1
    preamble = [row for row in sample[:start] if not (header and row.line == header.line)]
    body = [row for row in sample[start:] if not _is_comment(row)] or sample[start:]
    model = header or body[0]
    width = min(max(_filled_width(row.cells) for row in (model, *body)), len(model.cells))
    full = [cells[:width] for _, cells in body if len(cells) >= width]
    if body and not full and (body[0].cells[1:] or is_value(body[0].cells[0])):
        raise TableError(
            f"the header on line {model.line} has {width} names, but line {body[0].line} has "
            f"{len(body[0].cells)} cells; give each column one name, and quote any name that "
            "holds the separator"
        )
    below = [cells for cells in full if not (header and cells == header.cells[:width])]
    columns = list(zip(*below, strict=True))
    has_values = any(_mostly(is_value, column) for column in columns)
    wordless = [_mostly(_is_wordless, column) for column in columns]
    layout = Layout(separator, header, preamble, model, width, wordless, has_values)
    return layout, chain((row for row in first if row.line > last_line), rows)


def _filled_width(cells: list[str]) -> int:
    return max(compress(range(1, len(cells) + 1), cells))


def name_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return composed(" ".join(name.split())).casefold()


def is_value(cell: str) -> bool:
    return kind_of(cell) in (NUMBER, DATE)


def is_text(cell: str) -> bool:
    return kind_of(cell) not in (NUMBER, DATE, UNKNOWN)


def _is_wordless(cell: str) -> bool:
    return kind_of(cell) not in (CATEGORY, UNKNOWN)


def _is_words(cell: str) -> bool:
    return kind_of(cell) == CATEGORY


def _mostly(holds: Callable[[str], bool], cells: tuple[str, ...]) -> bool:
    return sum(map(holds, cells)) >= max(sum(map(_is_words, cells)), 1)


def _find_separator(lines: list[str], keys: set[str]) -> str:
    """The right one yields many values and little else, or in a table of text, even rows."""
    samples = {separator: _trial(lines, separator) for separator in "\t;|, "}
    evenness = {separator: _evenness(rows) for separator, rows in samples.items()}
    is_one_column = all(is_value(" ".join(cells)) for cells in samples[" "][1:])
    # The spaces are then within the text, or within values such as timestamps.
    if evenness[" "] < 1 and (max(evenness.values()) == 1 or is_one_column):
        del samples[" "]

    def rank(separator: str) -> tuple[bool, float, float]:
        rows = samples[separator]
        values = sum(sum(map(is_value, cells)) ** 2 / len(cells) for cells in rows if cells[1:])
        return any(_names_all(cells, keys) for cells in rows), values, evenness[separator]

    return max(samples, key=rank)


def _trial(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(TableError):
        filled = (row for row in split(lines, separator, strict=False) if any(row.cells))
        rows.extend(row.cells[: MOST_COLUMNS + 1] for row in islice(filled, _SAMPLE_ROWS))
    return rows


def _evenness(rows: list[list[str]]) -> float:
    """The largest share of the rows that have the same number of cells, and more than one."""
    widths = Counter(len(cells) for cells in rows if cells[1:])
    return max(widths.values()) / len(rows) if widths else 0.0


def _names_all(cells: list[str], keys: set[str]) -> bool:
    return bool(keys) and keys <= set(map(name_key, cells))


def _find_header(rows: list[Row], keys: set[str]) -> tuple[Row | None, int]:
    """The header, if there is one, and the index of the first row that may be data."""
    for i, row in enumerate(rows):
        if _names_all(row.cells, keys):
            return row, i + 1
    if len(rows) > 2 and _is_unlike(rows[0], rows[1:]):
        return rows[0], 1
    if any(any(map(is_value, row.cells)) for row in rows):
        return _header_above_values(rows)
    return _header_above_text(rows)


def _is_unlike(row: Row, below: list[Row]) -> bool:
    """Whether it has names such as `Jan-24` or `25%` above bare numbers, and no bare number."""

    def is_bare(cell: str) -> bool:
        return kind_of(cell) == NUMBER and not UNIT.search(cell)

    columns = zip(row.cells, *(cells for _, cells in below), strict=False)
    named = any(is_value(name) and all(map(is_bare, cells)) for name, *cells in columns)
    return named and len(row.cells) == len(below[0].cells) and not any(map(is_bare, row.cells))


def _header_above_text(rows: list[Row]) -> tuple[Row | None, int]:
    """The first full row, unless its cells come again below it, as categories do."""
    width = mode(len(row.cells) for row in reversed(rows))
    full = [i for i, row in enumerate(rows) if len(row.cells) == width]
    best = max(full, key=lambda i: (not _is_comment(rows[i]), sum(map(bool, rows[i].cells))))
    below = [rows[i].cells for i in full if i > best and rows[i].cells != rows[best].cells]
    again = sum(any(cells[k] == name for cells in below) for k, name in enumerate(rows[best].cells))
    return (None, full[0]) if 2 * again > width else (rows[best], best + 1)


def _header_above_values(rows: list[Row]) -> tuple[Row | None, int]:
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
