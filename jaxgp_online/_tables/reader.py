"""Read a table in chunks, in memory that does not grow with the file."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO, NamedTuple

import numpy as np

from .body import Body
from .cells import TableError, is_value
from .column import Column
from .layout import read_layout
from .notes import Note
from .rows import grouped
from .text import read_lines

_CHUNK_ROWS = 4096
_HELD_IN_MEMORY = 1 << 21

_Chunk = tuple[np.ndarray, list[tuple[str, ...]]]  # The rows' lines, and each column's cells.


class Spelling(NamedTuple):
    """What the user has said about how the file is written. None leaves it to the file."""

    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None


class Batch(NamedTuple):
    lines: np.ndarray
    values: dict[Column, np.ndarray]


class Reader:
    """A cell's meaning may depend on later ones, so chunks wait in `held` until it is known."""

    def __init__(
        self,
        lines: Iterator[str],
        held: IO[bytes],
        spelling: Spelling,
        note: Note,
        expected: Collection[str],
        every_row: bool,
    ) -> None:
        layout, rows = read_layout(lines, expected)
        if layout.header is None:
            note(f"found no header, so read line {layout.model.line} as data")
        elif any(map(is_value, layout.header.cells)):
            note(f"read line {layout.header.line} as the header, though it holds numbers")
        self.has_header = layout.header is not None
        self.rows = 0  # Read so far.
        self.every_column = [
            Column(title, name, layout.separator, spelling.decimal, spelling.day_first)
            for title, name in zip(layout.names, _distinct(layout.names), strict=True)
        ]
        self._width, self._held = layout.width, held
        self._groups = grouped(Body(layout, every_row, note).rows(rows), _CHUNK_ROWS)

    @property
    def columns(self) -> list[Column]:
        """Without those that only trailing separators have made."""
        filled = [i for i, column in enumerate(self.every_column, 1) if not column.is_blank]
        return self.every_column[: max([self._width, *filled])]

    def survey(self, progress: Callable[[int], object] = lambda rows: None) -> None:
        """Read to the end, after which the columns know their kinds and `batches` can repeat."""
        for chunk in self._chunks():
            pickle.dump(chunk, self._held)
            progress(len(chunk[0]))
        if not self.rows:
            raise TableError("found no rows of data; expected one observation on each line")

    def batches(self, kinds: Mapping[Column, str]) -> Iterator[Batch]:
        """The given columns of every row, each read as its kind."""
        for chunk in self._chunks():
            pickle.dump(chunk, self._held)
            if not self._doubt(kinds):
                yield from self._held_batches(kinds)
                self._held.seek(0)
                self._held.truncate()
        if doubt := self._doubt(kinds):
            raise TableError(doubt)
        yield from self._held_batches(kinds)

    def _chunks(self) -> Iterator[_Chunk]:
        for group in self._groups:
            lines = np.array([row.line for row in group])
            cells = list(zip(*(row.cells for row in group), strict=True))
            for column, texts in zip(self.every_column, cells, strict=True):
                column.add(texts, lines)
            self.rows += len(lines)
            yield lines, cells

    def _held_batches(self, kinds: Mapping[Column, str]) -> Iterator[Batch]:
        mark, end = self._agreed_mark(kinds), self._held.seek(0, 2)
        self._held.seek(0)
        while self._held.tell() < end:
            lines, cells = pickle.load(self._held)
            texts = dict(zip(self.every_column, cells, strict=True))
            yield Batch(lines, {c: c.read(texts[c], lines, k, mark) for c, k in kinds.items()})

    def _agreed_mark(self, kinds: Mapping[Column, str]) -> str | None:
        """The decimal mark of the columns that show one, which serves those that do not."""
        shown = {c.mark.shown for c in self.every_column if kinds.get(c, c.kind) == "number"} - {
            None
        }
        return shown.pop() if len(shown) == 1 else None

    def _doubt(self, kinds: Mapping[Column, str]) -> str | None:
        mark = self._agreed_mark(kinds)
        return next(filter(None, (c.doubt(kind, mark) for c, kind in kinds.items())), None)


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
        with (
            closing(read_lines(path, spelling.encoding, note)) as lines,
            tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY) as held,
        ):
            yield Reader(lines, held, spelling, note, expected, every_row)
    except TableError as error:
        name = "standard input" if path == "-" else path
        raise TableError(f"{name}: {error}") from error.__cause__


def _distinct(titles: list[str]) -> list[str]:
    """A name for each column. A repeated one gains `.1`, `.2` and so on, as in pandas."""
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for i, title in enumerate(titles, 1):
        name = stem = title or f"column {i}"
        while name in names:
            copies[stem] += 1
            name = f"{stem}.{copies[stem]}"
        names[name] = None
    return list(names)
