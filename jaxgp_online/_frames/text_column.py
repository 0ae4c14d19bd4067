"""A column of text, a stretch at a time: what it holds, how it is written, and its values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from . import text, times
from .text import CATEGORY, DATE, DURATION, NUMBER, TRUTH, UNKNOWN

Places = Sequence[int] | np.ndarray  # of cells: their lines or their rows
NEARLY_ALL = 0.9  # of a column's cells, so that the rest are slips
_SAMPLE_CELLS = 500
_WIDEST_SHORT_YEARS = 90 * 365.25 * 86_400  # more means that the cut between centuries is inside
_FULL_YEAR = re.compile(r"[^:]*\d{4}")
# For each kind that has two ways: those, its reader, and the cells for which they may differ.
_WAYS: dict[str, tuple[tuple[str, str], Callable[[str, str], Any], re.Pattern]] = {
    NUMBER: ((".", ","), text.number, re.compile(r"[^.,:]*[.,]")),
    DATE: (("dmy", "mdy"), text.moment, re.compile(r"\d\d?[-/.]\d\d?[-/.]")),
}
DOUBTS = {
    NUMBER: "may have a decimal mark or a thousands separator",
    DATE: "may have the day or the month first",
}


class BadCell(ValueError):
    """Its arguments are the place, the value and what is wrong, with any remedy."""


class TextColumn:
    """`ways` holds the decimal mark and the order of dates, by kind, once given or shown."""

    def __init__(
        self, ways: dict[str, str], points_may_group: bool = False, last_year: int | None = None
    ) -> None:
        self.ways, self._points_may_group, self._last_year = ways, points_may_group, last_year
        self.doubts: dict[str, tuple[int, str]] = {}  # the first cell that fits both ways
        self.counts: dict[str, float] = Counter()  # type: ignore[assignment]
        self.zone: str | None = None  # of its timestamps: a name, or "" once one has an offset
        self._dependent: set[str] = set()
        self._currencies: set[str] = set()
        self._earliest, self._latest = np.inf, -np.inf

    @property
    def kind(self) -> str:
        """What most of the cells hold."""
        if len(self.counts) < 2:
            return next(iter(self.counts), UNKNOWN)
        if 2 * (self.counts[NUMBER] + self.counts[DATE]) < (total := sum(self.counts.values())):
            return DURATION if self.counts[DURATION] >= NEARLY_ALL * total else CATEGORY
        return DATE if self.counts[DATE] > self.counts[NUMBER] else NUMBER

    def add(self, texts: Sequence[str], places: Places) -> None:
        """Take the next cells as evidence."""
        present = [cell for cell in texts if cell[-1:].isdigit() or text.kind_of(cell) != UNKNOWN]
        sample = present[:: len(present) // _SAMPLE_CELLS + 1]
        for kind, count in Counter(map(text.kind_of, sample)).items():
            self.counts[kind] += count * len(present) / len(sample)
        for kind in _WAYS.keys() & self.counts.keys() - self.ways.keys():
            self._find_way(kind, texts, places)

    def _find_way(self, kind: str, texts: Sequence[str], places: Places) -> None:
        ways, read, may_differ = _WAYS[kind]
        doubtful = []
        for cell in filter(may_differ.match, dict.fromkeys(texts)):
            first, second = readings = read(cell, ways[0]), read(cell, ways[1])
            if first == second:
                continue
            if first is None or second is None:
                self.ways[kind] = ways[first is None]
                return
            self._dependent.add(kind)
            doubtful.append(readings)
            if kind not in self.doubts and (kind == DATE or "," in cell or self._points_may_group):
                self.doubts[kind] = places[texts.index(cell)], cell
        if kind == DATE and len(doubtful) > 12:  # years of months, and not each January's 12 days
            for way, moments in zip(ways, zip(*doubtful, strict=True), strict=True):
                if all(moment.day == 1 for moment in moments):
                    self.ways[kind] = way

    def is_in_doubt(self, kind: str, usual: str | None) -> bool:
        return kind in self.doubts and not (kind in self.ways or usual)

    def read(
        self, texts: Sequence[str], places: Places, kind: str, usual: str | None
    ) -> np.ndarray:
        """Floats with NaN, or text with None. The `usual` way serves if the cells show none."""
        if kind == UNKNOWN:
            return np.full(len(texts), np.nan)
        if kind == CATEGORY:
            names = {cell: text.category(cell) for cell in set(texts)}
            return np.array([names[cell] for cell in texts], object)
        way = self.ways.get(kind) or usual or ("dmy" if kind == DATE else ".")
        if kind in self._dependent:  # Later cells cannot change how these were read.
            self.ways[kind] = way
        if kind == DURATION:
            values, wanted = np.array(list(map(text.duration, texts)), float), "a time like 18:30"
        elif kind == DATE:
            values, wanted = self._dates(texts, places, way), "a valid date in the column's order"
        else:
            values = self._numbers(texts, places, way)
            wanted = f"a number with the decimal mark {way!r}"
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if not text.MISSING.fullmatch(texts[row]):
                raise BadCell(places[row], texts[row], f"is not {wanted}")
        return np.where(np.isinf(values), np.nan, values)

    def _numbers(self, texts: Sequence[str], places: Places, mark: str) -> np.ndarray:
        joined = "".join(texts)
        if mark == "." and "_" not in joined:  # Python reads 2024_01 as 202401.
            with suppress(ValueError):
                return np.array([cell or "nan" for cell in texts], float)
        for sign in dict.fromkeys(text.CURRENCY.findall(joined)):
            if self._currencies - {sign}:
                row = next(row for row, cell in enumerate(texts) if sign in cell)
                raise BadCell(places[row], texts[row], "is not in the column's first currency")
            self._currencies.add(sign)
        return np.array([text.number(cell, mark) for cell in texts], float)

    def _dates(self, texts: Sequence[str], places: Places, order: str) -> np.ndarray:
        last_year = self._last_year or text.LAST_YEAR
        moments = [text.moment(cell, order, last_year) for cell in texts]
        if self.zone is None and any(moment and moment.tzinfo for moment in moments):
            self.zone = ""
        values = times.of_moments(moments)
        for row, cell in enumerate(() if self._last_year else texts):
            if not cell[:4].isdigit() and not _FULL_YEAR.match(cell):
                self._earliest = min(self._earliest, values[row])
                self._latest = max(self._latest, values[row])
                if self._latest - self._earliest > _WIDEST_SHORT_YEARS:
                    raise BadCell(places[row], cell, "needs a four-digit year to tell its century")
        return values


def as_input(kind: str) -> str:
    return NUMBER if kind == TRUTH else kind
