"""Between a series' times, as cells, and the steps that its GP counts in.

Dates go by the local clock, since routines do. Months count as equal. Hours or days of the week on
which a series is always closed do not count at all.
"""

from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np

from .._frames import times
from .._frames.cells import DATE, DURATION
from .._frames.zones import zone_named
from .periods import YEAR_DAYS

_HOUR, _DAY = 3600.0, 86_400.0
_WEEK, _YEAR = 7 * _DAY, YEAR_DAYS * _DAY
_ROUND_SECONDS = np.array([1, 60, 300, 600, 900, 1800, _HOUR, _DAY, _WEEK])
_STEPS_IN_YEAR = np.array([1, 2, 4, 12, YEAR_DAYS / 7, YEAR_DAYS])  # of decimal years
_LEAST_CYCLES = 1.25
_MONTH = np.timedelta64(1, "M")
_EPOCH = datetime(1970, 1, 1)


class Clock(NamedTuple):
    kind: str
    origin: float
    step: float  # in seconds, or in the numbers' own unit
    year: float = 0.0  # in that unit, if it is known
    day_of_month: int = 0  # if the rows are whole months apart; 31 is the last day
    slots: np.ndarray = np.zeros(0)  # the steps of a week that are open, unless all are
    shuns_weekends: bool = False  # if so, a month's first or last day gives way to a weekday

    @classmethod
    def of(cls, cells: np.ndarray, kind: str) -> "Clock":
        local = np.unique(_local(cells) if kind == DATE else cells)
        gaps = np.diff(local)
        if kind not in (DATE, DURATION):
            step = _usual(gaps) if len(gaps) else 1.0
            are_years = step < 0.6 and local[0] > 1000 and local[-1] < 3000
            rounded = _nearest(step, 1 / _STEPS_IN_YEAR) if are_years else None
            return cls(kind, float(local[0]), rounded or step, float(bool(rounded)))
        if kind == DATE and len(gaps) and gaps.min() > 24 * _DAY:
            months, days, left = _in_months(local)
            # Business months start and end up to 3 days off.
            if min(np.ptp(days), left.max()) <= 3 and not (gaps == 4 * _WEEK).all():
                day = 31 if left.max() <= 3 and np.ptp(days) else int(np.median(days))
                day = 31 if not left.any() else day
                count = max(round(_usual(np.diff(months))), 1)
                shuns = bool(np.ptp(days) and left.any() and np.is_busday(_days(local)).all())
                day = 1 if shuns and days.max() <= 4 else day
                clock = cls(kind, float(months[0]), count * _YEAR / 12, _YEAR, day)
                return clock._replace(shuns_weekends=shuns)
        step = _usual(gaps) if len(gaps) else _DAY
        step = _nearest(step, _ROUND_SECONDS) or step
        clock = cls(kind, float(local[0]), step, _YEAR)
        return clock._replace(slots=_open_slots(local - local[0], step))

    def positions(self, cells: np.ndarray) -> np.ndarray:
        """They never fall: the hour that a local clock repeats counts as an instant."""
        if self.day_of_month:
            return (_in_months(_local(cells))[0] - self.origin) / self._months
        steps = ((_local(cells) if self.kind == DATE else cells) - self.origin) / self.step
        if count := len(self.slots):
            weeks, within = np.divmod(steps, length := _WEEK / self.step)
            steps = weeks * count + np.interp(within, np.r_[self.slots, length], range(count + 1))
        return np.maximum.accumulate(steps)

    def following(self, last: np.ndarray, count: int, zone: str) -> np.ndarray:
        """The cells of the `count` steps after `last`, which holds one."""
        steps = np.arange(1, count + 1)
        if self.kind == DATE:
            (instant,), (ahead,) = times.unpacked(last)
        start = _local(last)[0] if self.kind == DATE else last[0]
        local = start + steps * self.step
        if self.day_of_month:
            months = (_in_months(_local(last))[0] + steps * self._months).astype("M8[M]")
            first, after = (times.seconds(each) for each in (months, months + _MONTH))
            local = np.minimum(first + (self.day_of_month - 1) * _DAY, after - _DAY) + start % _DAY
            if self.shuns_weekends:
                days = np.busday_offset(
                    _days(local), 0, "backward" if self.day_of_month > 15 else "forward"
                )
                local = times.seconds(days) + start % _DAY
        elif len(self.slots):
            weeks, slot = np.divmod(int(self.positions(last)[0]) + steps, len(self.slots))
            local = self.origin + weeks * _WEEK + self.slots[slot] * self.step
        if self.kind != DATE:
            return local
        if not (place := zone_named(zone)):
            return times.packed(local - ahead, float(ahead))
        if self.step <= _HOUR and not len(self.slots):
            moments = [datetime.fromtimestamp(instant + k * self.step, place) for k in steps]
        else:
            moments = [(_EPOCH + timedelta(seconds=s)).replace(tzinfo=place) for s in local]
        return times.of_moments(moments)

    def steps_in(self, seconds: float) -> float:
        if self.kind not in (DATE, DURATION) and not self.year:
            raise ValueError(
                "periods holds a duration, but the rows have no timestamps. Give `time`, or give "
                "the periods in steps, such as [7, 365.25]."
            )
        steps = seconds / self.step * (self.year / _YEAR)
        if self.day_of_month:
            return round(steps * self._months) / self._months
        if len(self.slots) and seconds <= _DAY:
            days = len(np.unique((self.origin + self.slots * self.step) % _WEEK // _DAY))
            return len(self.slots) / days * seconds / _DAY
        return steps * (len(self.slots) * self.step / _WEEK or 1)

    def calendar(self, span: float) -> tuple[float, ...]:
        """The day, the week and the year in steps, as far as rows over `span` steps show them."""
        if not self.year:
            return ()
        cycles = (_DAY, _WEEK, _YEAR) if self.kind in (DATE, DURATION) else (_YEAR,)
        steps = (round(self.steps_in(cycle), 9) for cycle in cycles)
        return tuple(period for period in steps if 2 <= period <= span / _LEAST_CYCLES)

    def days(self, cells: np.ndarray) -> np.ndarray | None:
        """Each time's local date, or None unless the times are dates."""
        return _days(_local(cells)) if self.kind == DATE else None

    @property
    def step_days(self) -> float:
        """The usual length of a step. It is 1 if the times have no known unit."""
        if self.kind in (DATE, DURATION):
            return self.step / _DAY
        return self.step / self.year * YEAR_DAYS if self.year else 1.0

    @property
    def _months(self) -> int:
        return round(self.step * 12 / _YEAR)


def shown(cells: np.ndarray, kind: str, zone: str) -> np.ndarray:
    """Times for the user: numbers, NumPy's own times, or datetimes if they have a zone."""
    if kind not in (DATE, DURATION):
        return cells.astype(np.int64) if np.all((cells % 1 == 0) & (abs(cells) < 2**53)) else cells
    if kind == DURATION:
        return np.rint(cells * 1e6).astype("m8[us]")
    instants, ahead = times.unpacked(cells)
    if not (zone or ahead.any()):
        return np.rint(instants * 1e6).astype("M8[us]")
    places = (zone_named(zone) or timezone(timedelta(seconds=int(offset))) for offset in ahead)
    return np.array(list(map(datetime.fromtimestamp, instants, places)), object)


def _local(cells: np.ndarray) -> np.ndarray:
    return np.add(*times.unpacked(cells))


def _days(local: np.ndarray) -> np.ndarray:
    return (local // _DAY).astype("M8[D]")


def _in_months(local: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each time's month since 1970, its day of the month, and the days that follow it there."""
    days = _days(local)
    months = days.astype("M8[M]")
    return (
        months.astype(int),
        (days - months).astype(int) + 1,
        (months + _MONTH - days).astype(int) - 1,
    )


def _usual(gaps: np.ndarray) -> float:
    """The step of a grid with holes and jitter, or else the mean of the usual gaps."""
    short = np.sort(gaps)[len(gaps) // 10]
    near = gaps[np.abs(gaps - short) <= 0.25 * short]
    step = near.mean() if np.ptp(near) > 1e-6 * short else short
    if np.mean(np.abs(gaps / step - np.rint(gaps / step)) < 0.15) > 0.8:
        return float(f"{step:.12g}")
    return float(gaps[gaps <= 5 * np.median(gaps)].mean())


def _nearest(step: float, options: np.ndarray) -> float | None:
    best = options[np.abs(options / step - 1).argmin()]
    return float(best) if abs(best / step - 1) < 0.03 else None


def _open_slots(offsets: np.ndarray, step: float) -> np.ndarray:
    """Some slots are closed if chance would not leave them empty, week after week."""
    weeks, length = (offsets[-1] + step) / _WEEK, _WEEK / step
    if _DAY % step or step < 60 or weeks < 1.5 or (offsets % step).any():
        return np.zeros(0)
    slots = np.unique(offsets % _WEEK) / step
    missing = 1 - min(len(offsets) / (len(slots) * weeks), 0.99)
    is_clear = missing < 0.3 and missing ** (weeks * (length - len(slots))) < 1e-4
    return slots if is_clear else np.zeros(0)
