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
_DAY = 86_400
_STRETCH = 128 * _DAY  # whose changes of clock are looked up together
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
        stretches = np.unique(instants // _STRETCH).tolist()
        changes = [change for each in stretches for change in _changes(self.name, each)]
        starts, offsets = np.reshape(changes, (-1, 2)).T
        return offsets[np.searchsorted(starts, instants, "right") - 1]

    def instants(self, local: np.ndarray) -> np.ndarray:
        """Of readings of its clock. One that is skipped or repeated has the earlier offset."""
        before, after = self.offsets(local - _DAY), self.offsets(local + _DAY)
        has_changed = (self.offsets(local - before) != before) & (
            self.offsets(local - after) == after
        )
        return local - np.where(has_changed, after, before)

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

    def placed(self, instants: np.ndarray, offsets: np.ndarray, name: str | None) -> np.ndarray:
        """The instants meant by timestamps that were written in the zone of that `name`."""
        if name is None:  # they are on this zone's clock already
            return self.instants(instants)
        if self.name is None and offsets.any():
            warn(
                "These timestamps have a zone, but those that the model has learnt had none, so "
                "they were taken for UTC. If they were local times, drop the zone from these."
            )
        return instants

    def applied(self, instants: np.ndarray, offsets: np.ndarray, name: str | None) -> np.ndarray:
        """The cells of timestamps that were written in the zone of that `name`."""
        instants = self.placed(instants, offsets, name)
        return times.packed(
            instants, offsets if name and name == self.name else self.offsets(instants)
        )


NO_ZONE = Zone(None)


def in_zone(cells: np.ndarray, column: Data, zone: Zone | None) -> tuple[np.ndarray, Zone | None]:
    """The `cells` of a `column` on the clock of the `zone` so far, and that zone now."""
    known = ~np.isnan(cells)
    if not known.any():
        return cells, zone
    instants, offsets = times.unpacked(cells[known])
    name = zone_of(column, int(known.argmax()), offsets)
    zone = zone_after(zone, instants, offsets, name)
    cells = cells.copy()
    cells[known] = zone.applied(instants, offsets, name)
    return cells, zone


def zone_after(
    zone: Zone | None, instants: np.ndarray, offsets: np.ndarray, name: str | None
) -> Zone:
    """A column's zone, once it has had these timestamps too. It is None before the first."""
    if zone is None:
        first = instants.argmin()
        start = float(instants[first])
        zone = Zone("", float(offsets[first]), start, start) if name == "" else Zone(name)
    return zone if name is None else zone.after(instants, offsets, name)


def zone_named(name: str) -> ZoneInfo | None:
    with contextlib.suppress(KeyError, ValueError, OSError):  # such as a fixed offset's
        return ZoneInfo(name) if name else None
    return None


def zone_of(column: Data, row: int, offsets: np.ndarray) -> str | None:
    """As `Zone.name`, by a column's type or by its value in one `row`."""
    name = column.zone if isinstance(column, Typed) else _declared_zone(as_series(column), row)
    if name is None:
        return "" if offsets.any() else None
    return name if zone_named(name) else ""


def _declared_zone(column: Data, row: int) -> str | None:
    if zone_named(name := getattr(getattr(column, "dtype", None), "time_zone", None) or ""):
        return name
    value = plain(column.iloc[row] if hasattr(column, "iloc") else column[row])
    if isinstance(value, str):
        value = text.moment(value.strip(), "dmy") or text.moment(value.strip(), "mdy")
    if (zone := getattr(value, "tzinfo", None)) is None:
        return None
    # The standard library, pytz and dateutil each keep the name in another place.
    names = (getattr(zone, place, None) for place in ("key", "zone", "_filename"))
    return next((name for name in names if isinstance(name, str)), "").rpartition("zoneinfo/")[2]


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


@functools.lru_cache(maxsize=4096)
def _changes(name: str, stretch: float) -> list[tuple[float, float]]:
    """The instants in a stretch of time at which each offset starts, with that offset."""
    start = int(stretch * _STRETCH)
    changes = [(float(start), _offset(name, start))]
    for day in range(start, start + _STRETCH, _DAY):
        if (offset := _offset(name, day + _DAY)) != changes[-1][1]:
            quarters = range(day, day + _DAY + 1, _QUARTER)
            changes.append((next(q for q in quarters if _offset(name, q) == offset), offset))
    return changes


def _offset(name: str, instant: float) -> float:
    """In seconds, to the quarter of an hour that a cell can hold."""
    instant = min(max(instant, _YEARS_1_TO_9999[0]), _YEARS_1_TO_9999[1])
    moment = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=instant)).astimezone(
        ZoneInfo(name)
    )
    return round((moment.utcoffset() or timedelta()).total_seconds() / _QUARTER) * _QUARTER
