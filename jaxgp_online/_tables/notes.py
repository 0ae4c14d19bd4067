"""Telling the user what was left out, assumed or wrong."""

from collections.abc import Callable, Iterable

Note = Callable[[str], None]
_MOST_RUNS = 10


class TableError(ValueError):
    """A file cannot be read as a table. The message names the cause and the remedy."""


class Lines:
    """Rising line numbers in bounded memory, shown as "line 3" or "lines 3, 7-9 and 40 more"."""

    def __init__(self) -> None:
        self._runs: list[list[int]] = []
        self._more = 0

    def add(self, lines: Iterable[int]) -> None:
        for line in lines:
            if self._runs and line == self._runs[-1][1] + 1:
                self._runs[-1][1] = line
            elif len(self._runs) < _MOST_RUNS:
                self._runs.append([line, line])
            else:
                self._more += 1

    def __bool__(self) -> bool:
        return bool(self._runs)

    def __str__(self) -> str:
        spans = [f"{first}-{last}" if last > first else str(first) for first, last in self._runs]
        noun = "lines" if spans[1:] or "-" in spans[0] else "line"
        return f"{noun} {', '.join(spans)}" + (f" and {self._more:,} more" if self._more else "")
