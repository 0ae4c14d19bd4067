"""The time zone of a column of dates. Every later timestamp is put on that zone's clock.

So an instant means the same however it is written. Text gives offsets and no zone's name. Such a
column keeps its first offset, until its offsets change as those of some real zone do.
"""

import contextlib
import functools
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from .._base.parameters import warn
from .._base.rows import Data
from . import text, times
from .cells import plain
from .containers import Typed, as_series

_QUARTER = 900  # seconds; clocks change at multiples of this
_YEARS_1_TO_9999 = (-6.2e10, 2.5e11)  # in seconds from 1970, as far as Python's dates reach
_CHECKED_INSTANTS = 24


class Zone(NamedTuple):
    name: str | None  # IANA's; "" for a fixed offset; None if the timestamps had no zone
    offset: float = 0.0  # if it is fixed, and then the first and last instants that have shown it
    first: float = 0.0
    last: float = 0.0

    def offsets(self, instants: np.ndarray) -> np.ndarray:
        if not self.name:
            return np.full(len(instants), self.offset)
        quarters, places = np.unique(instants // _QUARTER, return_inverse=True)
        return np.array([_offset(self.name, each * _QUARTER) for each in quarters])[places]

    def after(self, instants: np.ndarray, offsets: np.ndarray, name: str) -> "Zone":
        """What is known of it after more timestamps, unless they are another zone's."""
        if self.name != "":
            return self
        if (offsets == self.offset).all() and not name:
            first, last = min(self.first, instants.min()), max(self.last, instants.max())
            return self._replace(first=first, last=last)
        earlier = np.linspace(self.first, self.last, _CHECKED_INSTANTS)
        evidence = [(float(instant), self.offset) for instant in earlier]
        evidence += _around_changes(instants, offsets)
        for each in [name] if name else _zones_with(self.first, self.offset):
            if all(_offset(each, instant) == offset for instant, offset in evidence):
                return Zone(each)
        return self

    def applied(self, instants: np.ndarray, offsets: np.ndarray, name: str | None) -> np.ndarray:
        """The cells of timestamps that were written in the zone of that `name`."""
        if name is None:  # they are on this zone's clock already
            instants = instants - self.offsets(instants - self.offsets(instants))
        elif self.name is None and offsets.any():
            warn(
                "These timestamps have a zone, but those that the model has learnt had none, so "
                "they were taken for UTC. If they were local times, drop the zone from these."
            )
        return times.packed(
            instants, offsets if name and name == self.name else self.offsets(instants)
        )


def in_zone(cells: np.ndarray, column: Data, zone: Zone | None) -> tuple[np.ndarray, Zone | None]:
    """The `cells` of a `column` on the clock of the `zone` so far, and that zone now."""
    known = ~np.isnan(cells)
    if not known.any():
        return cells, zone
    instants, offsets = times.unpacked(cells[known])
    name = _zone_of(column, int(known.argmax()))
    name = "" if name is None and offsets.any() else name
    if zone is None:
        zone = Zone(name, float(offsets[0]), float(instants[0]), float(instants[0]))
    if name is not None:
        zone = zone.after(instants, offsets, name)
    cells = cells.copy()
    cells[known] = zone.applied(instants, offsets, name)
    return cells, zone


def zone_named(name: str) -> ZoneInfo | None:
    with contextlib.suppress(KeyError, ValueError, OSError):  # such as a fixed offset's
        return ZoneInfo(name) if name else None
    return None


def _zone_of(column: Data, row: int) -> str | None:
    """As `Zone.name`, by a column's type or by its value in one `row`."""
    if isinstance(column, Typed):
        return "" if column.has_offsets else None
    column = as_series(column)
    name = getattr(getattr(column, "dtype", None), "time_zone", None)
    if name is None:
        value = plain(column.iloc[row] if hasattr(column, "iloc") else column[row])
        if isinstance(value, str):
            value = text.moment(value.strip(), "dmy") or text.moment(value.strip(), "mdy")
        if getattr(value, "tzinfo", None) is None:
            return None
        name = getattr(value.tzinfo, "key", "")
    return name if zone_named(name) else ""


def _around_changes(instants: np.ndarray, offsets: np.ndarray) -> list[tuple[float, float]]:
    """The first and last of these, and some on either side of each change of offset."""
    order = np.argsort(instants)
    changes = np.flatnonzero(np.diff(offsets[order]))[-_CHECKED_INSTANTS:]
    some = order[np.r_[0, -1, changes, changes + 1]]
    return list(zip(instants[some], offsets[some], strict=True))


@functools.lru_cache(maxsize=64)
def _zones_with(instant: float, offset: float) -> list[str]:
    """Those whose later clocks most of the others share come first."""
    names = [name for name in sorted(available_timezones()) if _offset(name, instant) == offset]
    later = instant + np.arange(0, 3650, 30) * 86_400.0
    clocks = [tuple(_offset(name, each) for each in later) for name in names]
    return sorted(names, key=lambda name: -clocks.count(clocks[names.index(name)]))


def _offset(name: str, instant: float) -> float:
    """In seconds, to the quarter of an hour that a cell can hold."""
    instant = min(max(instant, _YEARS_1_TO_9999[0]), _YEARS_1_TO_9999[1])
    moment = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=instant)).astimezone(
        ZoneInfo(name)
    )
    return round((moment.utcoffset() or timedelta()).total_seconds() / _QUARTER) * _QUARTER
