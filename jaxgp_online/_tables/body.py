"""Tell a table's rows of data from the remarks among them."""

import re
from collections.abc import Iterable, Iterator

from .layout import Layout
from .notes import Lines, Note, TableError
from .rows import Row

_LONGEST_FOOTER = 1000
_SUMMARY = re.compile(r"(?P<total>(grand )?totals?:?)|(sum|mean|average):?", re.IGNORECASE)


class Body:
    """The rows of data, each with a cell for every name.

    Comments, repeated headers, units below the header, footnotes and a totals row are left out.
    With `every_row`, empty rows amid the data are kept, so that a result for each row lines up
    with the file.
    """

    def __init__(self, layout: Layout, every_row: bool, note: Note) -> None:
        self._layout, self._every_row, self._note = layout, every_row, note
        self._columns = len(layout.names)
        self._skipped, self._first_skipped = Lines(), ""
        self._words: set[tuple[int, str]] = set()

    def rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        self._skip(self._layout.preamble)
        yield from map(self._squared, self._without_footer(self._without_remarks(rows)))
        if self._skipped:
            self._note(f"left out {self._skipped}: not data ({self._first_skipped[:40]!r})")

    def _without_remarks(self, rows: Iterator[Row]) -> Iterator[Row]:
        layout, begun = self._layout, False
        for row in rows:
            if not any(row.cells):
                if self._every_row and layout.fits(row):
                    yield row
            elif layout.is_remark(row) or not (begun or layout.is_data(row) or layout.fits(row)):
                self._skip([row])
            else:
                begun = begun or layout.is_data(row)
                yield row

    def _without_footer(self, rows: Iterator[Row]) -> Iterator[Row]:
        """A doubtful row waits, and is data if data follows it."""
        waiting: list[Row] = []
        footer = None  # Where it starts among those that wait, if the file ends here.
        for row in rows:
            is_data = self._layout.is_data(row)
            if is_data or len(waiting) == _LONGEST_FOOTER:
                yield from waiting
                waiting, footer = [], None
            if footer is None and (
                self._is_summary(row) or not (is_data or self._layout.fits(row))
            ):
                footer = len(waiting)
            waiting.append(row)
        while waiting and not any(waiting[-1].cells):
            waiting.pop()
        yield from waiting[:footer]
        self._skip([] if footer is None else waiting[footer:])

    def _is_summary(self, row: Row) -> bool:
        for i, cell in enumerate(row.cells[:2]):
            if match := _SUMMARY.fullmatch(cell):
                # `average` is a category if it has come before.
                is_category = not match["total"] and (self._every_row or (i, cell) in self._words)
                self._words.add((i, cell))
                return not (is_category and self._layout.fits(row))
        return False

    def _skip(self, rows: Iterable[Row]) -> None:
        for line, cells in rows:
            self._first_skipped = self._first_skipped or self._layout.separator.join(cells)
            self._skipped.add([line])

    def _squared(self, row: Row) -> Row:
        (line, cells), layout = row, self._layout
        if len(cells) == self._columns:
            return row
        if len(cells) < layout.width or any(cells[self._columns :]):
            raise TableError(
                f"line {line} has {len(cells)} cells, but line {layout.model.line} has "
                f"{layout.width}; give every line the same columns, and quote any cell that holds "
                "the separator"
            )
        return Row(line, (cells + [""] * self._columns)[: self._columns])
