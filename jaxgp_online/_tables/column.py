"""What one column holds, learnt a chunk at a time, and its cells as an array."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from . import cells as cell_text
from .cells import MISSING, TRUTHS, TableError, is_date, is_duration, is_value

_SAMPLE_CELLS = 500
_ENOUGH_VOTES = 100

_Way = TypeVar("_Way")


class Cells(NamedTuple):
    """A stretch of one column."""

    name: str
    texts: Sequence[str]
    lines: np.ndarray

    def describe(self, index: int) -> str:
        return f"line {self.lines[index]}, column {self.name!r}: {self.texts[index][:40]!r}"


class Convention(Generic[_Way]):
    """One of two ways to write a value, told by the cells that fit only one of them."""

    def __init__(
        self,
        given: _Way | None,
        possible: Callable[[str], Sequence[_Way]],
        is_doubtful: Callable[[str], bool],
    ) -> None:
        self._fixed, self._possible, self._is_doubtful = given, possible, is_doubtful
        self._votes: Counter[_Way] = Counter()
        self._matters = False
        self.doubt = ""  # The first cell that must not be read on a guess.

    @property
    def shown(self) -> _Way | None:
        if self._fixed is None and self._votes:
            return self._votes.most_common(1)[0][0]
        return self._fixed

    def add(self, cells: Cells) -> None:
        if self._fixed is not None or self._votes.total() >= _ENOUGH_VOTES:
            return
        for row, ways in enumerate(map(self._possible, cells.texts)):
            if not ways:
                continue
            self._matters = True
            if len(ways) == 1:
                self._votes.update(ways)
                if self._votes.total() >= _ENOUGH_VOTES:
                    return
            elif not self.doubt and self._is_doubtful(cells.texts[row]):
                self.doubt = cells.describe(row)

    def use(self, default: _Way) -> _Way:
        """The way to read by. Once a cell has depended on it, later cells cannot change it."""
        way = default if self.shown is None else self.shown
        if self._matters:
            self._fixed = way
        return way


class Column:
    def __init__(
        self, title: str, name: str, separator: str, decimal: str | None, day_first: bool | None
    ) -> None:
        self.title = title  # As the file gives it, so perhaps empty or the same as another's.
        self.name = name
        # Only files with other separators are likely to write a thousand as 1.000.
        self.mark = Convention(
            decimal, cell_text.possible_marks, lambda cell: "," in cell or separator not in ", "
        )
        self.order = Convention(day_first, cell_text.possible_orders, lambda _: True)
        self.is_blank = True
        self.text_example = ""
        self._present = self._values = self._dates = 0.0
        self.only_truths = self._only_durations = True
        self._next_counts = {0, 1}

    @property
    def kind(self) -> str:
        """What most of the cells hold, in the estimators' words."""
        if not self._present:
            return "unknown"
        if 2 * self._values < self._present:
            return "duration" if self._only_durations else "category"
        return "date" if 2 * self._dates > self._values else "number"

    @property
    def counts_rows(self) -> bool:
        """Whether this is the index that pandas or R writes."""
        return bool(self._next_counts)

    def add(self, texts: Sequence[str], lines: np.ndarray) -> None:
        """Take the next cells as evidence."""
        cells = Cells(self.name, texts, lines)
        self.mark.add(cells)
        self.order.add(cells)
        self.is_blank = self.is_blank and not any(texts)
        self._next_counts = {
            start + len(texts)
            for start in self._next_counts
            if all(text == str(i) for i, text in enumerate(texts, start))
        }
        present = [text for text in texts if text[-1:].isdigit() or not MISSING.fullmatch(text)]
        if not present:
            return
        self._only_durations = self._only_durations and all(map(is_duration, present))
        self.only_truths = self.only_truths and all(text.lower() in TRUTHS for text in present)
        sample = present[:: len(present) // _SAMPLE_CELLS + 1]
        values, weight = list(filter(is_value, sample)), len(present) / len(sample)
        self._present += weight * len(sample)
        self._values += weight * len(values)
        self._dates += weight * sum(map(is_date, values))
        if not self.text_example and len(values) < len(sample):
            example = next(text for text in sample if not is_value(text))
            self.text_example = f"{example[:40]!r} on line {lines[texts.index(example)]}"

    def doubt(self, kind: str, agreed_mark: str | None) -> str | None:
        """Why the cells so far cannot yet be read as `kind`, if they cannot."""
        if kind == "number" and self.mark.doubt and not (self.mark.shown or agreed_mark):
            return (
                f"{self.mark.doubt} may have a decimal mark or a thousands separator; "
                "name the decimal mark with --decimal . or --decimal ,"
            )
        if kind == "date" and self.order.doubt and self.order.shown is None:
            return (
                f"{self.order.doubt} may have the day or the month first; "
                "pass --date-order dmy or --date-order mdy"
            )
        return None

    def read(
        self, texts: Sequence[str], lines: np.ndarray, kind: str, agreed_mark: str | None
    ) -> np.ndarray:
        """The cells as `kind`, with NaN, NaT or None where one is missing or infinite."""
        if kind == "unknown":
            return np.full(len(texts), np.nan)
        if kind == "category":
            return cell_text.categories(texts)
        if kind == "number":
            mark = self.mark.use(agreed_mark or ".")
            values = cell_text.numbers(texts, mark)
            expected = f"a number with the decimal mark {mark!r}"
        elif kind == "date":
            values = cell_text.dates(texts, self.order.use(True))
            expected = "a valid date in the column's order of day and month"
        else:
            values, expected = cell_text.durations(texts), "a time such as 18:30"
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if not MISSING.fullmatch(texts[row]):
                cell = Cells(self.name, texts, lines).describe(row)
                raise TableError(
                    f"{cell} is not {expected}; correct it or write NA, or if this input holds "
                    "categories, learn it with --category"
                )
        return np.where(np.isinf(values), np.nan, values) if kind == "number" else values


def is_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return np.array([value is None for value in values], bool)
    return np.isnan(values)
