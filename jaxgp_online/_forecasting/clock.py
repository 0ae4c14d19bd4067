"""Between a series' times and the steps that its GP counts in.

A time is a number. For a date that is an exact instant, in seconds since 1970 in UTC. The clock
holds what else there is to know: the zone, and the calendar that the rows follow there.
"""

from typing import NamedTuple

import numpy as np

from .._frames.cells import DATE, DURATION
from .._frames.zones import NO_ZONE, Zone
from .calendars.choice import Calendar, calendar_of_numbers, calendar_of_seconds
from .calendars.even import DAY, HOUR, MICROSECOND, WEEK, YEAR, Even
from .calendars.monthly import Monthly

_LEAST_CYCLES = 1.25
_COMPARED_STEPS = 32
_JITTER = 0.15  # of a step


class Clock(NamedTuple):
    kind: str
    grid: Calendar
    year: float = 0.0  # in the times' own unit, if that is known
    zone: Zone = NO_ZONE
    is_elapsed: bool = False  # whether steps keep their length when the local clock changes

    @classmethod
    def of(
        cls, cells: np.ndarray, kind: str, zone: Zone = NO_ZONE, is_sparse: bool = False
    ) -> "Clock":
        """If it `is_sparse`, most steps may have no row, so the step is as short as times allow."""
        times = np.unique(cells)
        if kind not in (DATE, DURATION):
            even, are_years = calendar_of_numbers(times, is_sparse)
            return cls(kind, even, float(are_years))
        offsets = zone.offsets(times)
        grid = calendar_of_seconds(np.unique(times + offsets), kind == DATE, is_sparse)
        local = cls(kind, grid, YEAR, zone)
        # Unless the rows show otherwise, hours are elapsed time and days go by the local clock.
        counts_hours = isinstance(grid, Even) and grid.step % DAY != 0
        if zone == NO_ZONE or not (counts_hours or np.ptp(offsets)):
            return local
        elapsed = cls(kind, calendar_of_seconds(times, True, is_sparse), YEAR, zone, True)
        lead = int(elapsed.holds(times).sum()) - int(local.holds(times).sum())
        return elapsed if lead > 0 or (lead == 0 and counts_hours) else local

    def positions(self, cells: np.ndarray) -> np.ndarray:
        """Times in order, as steps. They never fall: a repeated hour counts as an instant."""
        if not len(cells):
            return np.zeros(0)
        readings = self._readings(cells)
        if self.is_elapsed and self.grid.step <= HOUR:
            # A routine follows the local clock, and these steps are short enough to follow it too.
            start = self.zone.offsets(np.array([self.grid.origin]))
            readings = cells + self.zone.offsets(cells) - start
        return np.maximum.accumulate(self.grid.steps_to(readings))

    def following(self, last: np.ndarray, count: int) -> np.ndarray:
        """The times of the `count` steps after `last`, which holds one."""
        start = float(self._readings(last)[0])
        if self.is_elapsed or self.zone == NO_ZONE:
            times = self.grid.after(start, count)
        else:
            # Steps in an hour that the clock skips fall on those of the next, so take some more.
            spare = 0 if self.grid.step > HOUR else int(HOUR / self.grid.step) + count // 100 + 1
            times = np.unique(self.zone.instants(self.grid.after(start, count + spare)))[:count]
        return np.round(times, 6) if self.kind in (DATE, DURATION) else times

    def between(self, first: float, last: float) -> np.ndarray:
        """The times of the steps after `first`, up to `last`."""
        times = self.following(np.array([first]), int(self.steps_between(first, last)) + 2)
        return times[times <= last + self.tolerance]

    def steps_between(self, first: float, last: float) -> float:
        return float(np.ptp(self.grid.steps_to(self._readings(np.array([first, last])))))

    def holds(self, cells: np.ndarray) -> np.ndarray:
        """Which times lie on the calendar."""
        return self.grid.holds(self._readings(cells))

    def agrees_with(self, other: "Clock", last: np.ndarray) -> bool:
        """Whether both have the same steps after `last`, for as long as a pattern can last."""
        count = max(_COMPARED_STEPS, len(getattr(self.grid, "slots", ())))
        return np.array_equal(self.following(last, count), other.following(last, count))

    def days(self, cells: np.ndarray) -> np.ndarray | None:
        """Each time's local date, or None unless the times are dates."""
        if self.kind != DATE:
            return None
        return ((cells + self.zone.offsets(cells)) // DAY).astype(np.int64).astype("M8[D]")

    @property
    def step_days(self) -> float:
        """The usual length of a step. It is 1 if the times have no known unit."""
        return self.grid.step * (YEAR / self.year) / DAY if self.year else 1.0

    @property
    def tolerance(self) -> float:
        """How far a time may lie from a step, and still be that step."""
        if self.grid.is_regular:
            return min(MICROSECOND / 2, self.grid.step / 100)
        return _JITTER * self.grid.step

    def steps_in(self, seconds: float) -> float:
        if not self.year:
            raise ValueError(
                "periods holds a duration, but the rows have no timestamps. Give `time`, or give "
                "the periods in steps, such as [7, 365.25]."
            )
        return self.grid.steps_in(seconds * (self.year / YEAR))

    def calendar(self, span: float) -> tuple[float, ...]:
        """The day, the week and the year in steps, as far as rows over `span` steps show them."""
        if not self.year:
            return ()
        cycles = [DAY, WEEK, YEAR] if self.kind in (DATE, DURATION) else [YEAR]
        if isinstance(self.grid, Monthly):
            cycles = [YEAR / 12, YEAR]  # a month may have several steps
        steps = (round(self.steps_in(cycle), 9) for cycle in cycles)
        return tuple(period for period in steps if 2 <= period <= span / _LEAST_CYCLES)

    def _readings(self, cells: np.ndarray) -> np.ndarray:
        """The times as the calendar has them."""
        return cells if self.is_elapsed else cells + self.zone.offsets(cells)
