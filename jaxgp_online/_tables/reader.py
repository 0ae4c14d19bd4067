"""Read a table in chunks, in memory that does not grow with the file."""

import io
import pickle
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._frames.text import DATE, NUMBER, composed
from .._frames.text_column import DOUBTS, BadCell, Places, TextColumn
from .body import Body
from .layout import is_text, is_value, read_layout
from .notes import Note, TableError
from .parquet import read_parquet
from .rows import grouped
from .text import HEAD, PIPED_HEAD, read_lines

_CHUNK_ROWS = 4096
_HELD_IN_MEMORY = 1 << 21
_OPTIONS = {NUMBER: "--decimal . or --decimal ,", DATE: "--date-order dmy or --date-order mdy"}


class Spelling(NamedTuple):
    """What is known of how the file is written. None leaves it to the file."""

    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    last_year: int | None = None  # that two digits can mean


class Column(TextColumn):
    def __init__(self, title: str, name: str, spelling: Spelling, points_may_group: bool) -> None:
        ways = {NUMBER: spelling.decimal, DATE: spelling.date_order}
        super().__init__({k: w for k, w in ways.items() if w}, points_may_group, spelling.last_year)
        self.title, self.name = title, name  # The file's title may be empty, or not its alone.
        self.is_blank, self.is_whole, self.is_categorical, self.text_example = True, True, False, ""
        self.first_text = ""  # of the cells that hold no number, date or gap

    def add(self, texts: Sequence[str], places: Places) -> None:
        super().add(texts, places)
        self.is_blank = self.is_blank and not any(texts)
        self.is_whole = self.is_whole and all(map(str.isdecimal, texts))
        if not self.text_example and self.counts.keys() - {NUMBER, DATE}:
            row = list(map(is_text, texts)).index(True)
            self.first_text = texts[row]
            self.text_example = f"{texts[row][:40]!r} on line {places[row]}"

    def fault(self, line: int, cell: str, problem: str) -> TableError:
        return TableError(f"line {line}, column {self.name!r}: {cell[:40]!r} {problem}")


class Batch(NamedTuple):
    lines: np.ndarray
    values: dict[Column, np.ndarray]
    kinds: Mapping[Column, str]
    texts: Mapping[Column, Sequence[str]] | None = None  # as they were written


class Reader:
    """A cell's meaning may depend on later ones, so chunks wait in `held` until it is known."""

    def __init__(self, columns: list[Column], width: int, chunks: Iterator, held: IO) -> None:
        self.every_column, self._width, self._source, self._held = columns, width, chunks, held
        self.has_header = any(column.title for column in columns)
        self.rows = 0  # Read so far.

    @property
    def columns(self) -> list[Column]:
        """Without those that only trailing separators have made."""
        filled = [i for i, column in enumerate(self.every_column, 1) if not column.is_blank]
        return self.every_column[: max([self._width, *filled])]

    def survey(self, progress: Callable[[int], object] = lambda rows: None) -> None:
        """Read to the end, after which the columns know their kinds and `batches` can repeat."""
        for count in self._holding():
            progress(count)
        if not self.rows:
            raise TableError("found no rows of data; expected one observation on each line")

    def batches(self, kinds: Mapping[Column, str]) -> Iterator[Batch]:
        """The given columns of every row, each read as its kind."""
        for _ in self._holding():
            if not self._in_doubt(kinds):
                yield from self._held_batches(kinds)
                self._held.seek(0)
                self._held.truncate()
        for column in self._in_doubt(kinds):
            kind = kinds[column]
            raise column.fault(*column.doubts[kind], f"{DOUBTS[kind]}; pass {_OPTIONS[kind]}")
        yield from self._held_batches(kinds)

    def _holding(self) -> Iterator[int]:
        for lines, cells in self._source:
            for column, texts in zip(self.every_column, cells, strict=True):
                column.add(texts, lines)
            pickle.dump((lines, cells), self._held)
            self.rows += len(lines)
            yield len(lines)

    def _held_batches(self, kinds: Mapping[Column, str]) -> Iterator[Batch]:
        usual, end = self._usual_ways(kinds), self._held.seek(0, 2)
        self._held.seek(0)
        while self._held.tell() < end:
            lines, cells = pickle.load(self._held)
            texts, values = dict(zip(self.every_column, cells, strict=True)), {}
            for column, kind in kinds.items():
                try:
                    values[column] = column.read(texts[column], lines, kind, usual.get(kind))
                except BadCell as error:
                    remedy = "correct it or write NA, or for categories learn with --category"
                    line, cell, problem = error.args
                    raise column.fault(line, cell, f"{problem}; {remedy}") from None
            yield Batch(lines, values, kinds, texts)

    def _usual_ways(self, kinds: Mapping[Column, str]) -> dict[str, str | None]:
        """The decimal mark of the columns that show one, which serves those that do not."""
        numeric = (c for c in self.every_column if kinds.get(c, c.kind) == NUMBER)
        shown = {column.ways.get(NUMBER) for column in numeric} - {None}
        return {NUMBER: shown.pop()} if len(shown) == 1 else {}

    def _in_doubt(self, kinds: Mapping[Column, str]) -> list[Column]:
        usual = self._usual_ways(kinds)
        return [c for c, kind in kinds.items() if c.is_in_doubt(kind, usual.get(kind))]


@contextmanager
def open_table(
    path: str,
    spelling: Spelling,
    note: Note,
    *,
    expected: Collection[str] = (),
    every_row: bool = False,
) -> Iterator[Reader]:
    """A reader of the file, or for "-" of standard input. Errors within gain the file's name."""
    try:
        with _open(path) as file, tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY) as held:
            if file.peek().startswith(b"PAR1\x15"):
                yield Reader(*_parquet(path, spelling), held)
                return
            layout, rows = read_layout(read_lines(file, spelling.encoding, note), expected)
            if layout.header is None:
                note(f"found no header, so read line {layout.model.line} as data")
            elif any(map(is_value, layout.header.cells)):
                note(f"read line {layout.header.line} as the header, though it holds numbers")
            groups = grouped(Body(layout, every_row, note).rows(rows), _CHUNK_ROWS)
            parts = (zip(*group, strict=True) for group in groups)
            chunks = ((np.array(lines), list(zip(*cells, strict=True))) for lines, cells in parts)
            # Only files with other separators are likely to write a thousand as 1.000.
            columns = _columns(layout.names, spelling, layout.separator not in ", ")
            yield Reader(columns, layout.width, chunks, held)
    except TableError as error:
        name = "standard input" if path == "-" else path
        raise TableError(f"{name}: {error}") from error.__cause__


def _open(path: str) -> io.BufferedReader:
    try:
        if path == "-":
            return io.BufferedReader(sys.stdin.buffer, PIPED_HEAD)  # type: ignore[arg-type]
        return io.BufferedReader(io.FileIO(path), HEAD)
    except OSError as error:
        raise TableError(f"{error.strerror}; give the path of a readable file") from error


def _parquet(path: str, spelling: Spelling) -> tuple[list[Column], int, Iterator]:
    """Its lines are its rows, counted from 1."""
    schema = next(chunks := read_parquet(path))
    columns = _columns([composed(" ".join(name.split())) for name in schema], spelling, False)
    for column, dtype in zip(columns, schema.values(), strict=True):
        column.is_categorical = dtype in (nw.Categorical, nw.Enum)
        if dtype.is_numeric():
            column.ways[NUMBER] = "."
        column.zone = getattr(dtype, "time_zone", None)

    def numbered(done: int = 0) -> Iterator:
        for cells in chunks:
            yield np.arange(done + 1, (done := done + len(cells[0])) + 1), cells

    return columns, len(columns), numbered()


def _columns(titles: list[str], spelling: Spelling, points_may_group: bool) -> list[Column]:
    """A repeated name gains `.1`, `.2` and so on, as in pandas."""
    columns: dict[str, Column] = {}
    copies: dict[str, int] = {}
    for i, title in enumerate(titles, 1):
        name = stem = title or f"column {i}"
        while name in columns:
            copies[stem] = copies.get(stem, 0) + 1
            name = f"{stem}.{copies[stem]}"
        columns[name] = Column(title, name, spelling, points_may_group)
    return list(columns.values())
