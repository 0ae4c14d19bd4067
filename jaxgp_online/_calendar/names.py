"""The ways of naming a day, such as "25 December" and "last Monday of May".

Days are whole numbers, counted from 1 January 1970.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from dateutil.easter import easter

NEVER = -(10**7)  # stands for the day in a year that has none of that name
LAST = -1  # as an event's `number`
MONDAY, THURSDAY, FRIDAY, SATURDAY, SUNDAY = 0, 3, 4, 5, 6
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_ORDINALS = {1: "first", 2: "second", 3: "third", 4: "fourth", LAST: "last"}


class Event(NamedTuple):
    """The `length` days that start `shift` days after each day that the `rule` gives."""

    rule: str
    month: int = 0  # from 1, or 0 for every month
    number: int = 0  # of the day in its month, of the weekday in its month, or of the week
    weekday: int = MONDAY
    shift: int = 0
    length: int = 1
    holiday: str = ""  # the name of a given one
    dates: np.ndarray | None = None  # and its days

    @property
    def is_monthly(self) -> bool:
        return not self.month and self.rule in ("date", "working day", "weekday")

    def starts(self, years: range) -> np.ndarray:
        """Its first day, each time that it comes in these years, or else `NEVER`."""
        return _RULES[self.rule](self, years) + self.shift

    def covers(self, first_days: np.ndarray, last_days: np.ndarray) -> np.ndarray:
        """Which of these stretches of days hold any of its own."""
        starts = np.sort(self.starts(years_around(first_days)))
        begun = np.searchsorted(starts, last_days, "right")
        ended = np.searchsorted(starts + self.length, first_days, "right")
        return begun > ended

    def name(self, is_weekly: bool = False) -> str:
        name = self.holiday or self._day_name
        if is_weekly and self.length == 1:  # a shift then only says which day labels a week
            return name if self.rule == "week" else f"week of {name}"
        if self.shift:
            count = "day" if abs(self.shift) == 1 else f"{abs(self.shift)} days"
            side = "after" if self.shift > 0 else "before"
            name = f"{count} {side} {self._article}{name}"
        if self.length == 1:
            return name
        return f"{self.length} days from {'' if self.shift else self._article}{name}"

    @property
    def _article(self) -> str:
        return "the " if self.rule == "weekday" else ""

    @property
    def _day_name(self) -> str:
        month = _MONTHS.split()[self.month - 1] if self.month else "the month"
        ordinal = _ORDINALS.get(self.number)
        if self.rule == "date" and not self.month:
            is_end = self.number in (1, LAST)
            return f"{ordinal} day of {month}" if is_end else f"day {self.number} of {month}"
        return {
            "date": f"{self.number} {month}",
            "nearest weekday": f"weekday nearest a weekend's {self.number} {month}",
            "next Monday": f"Monday after a weekend's {self.number} {month}",
            "working day": f"{ordinal} working day of {month}",
            "weekday": f"{ordinal} {_WEEKDAYS.split()[self.weekday]} of {month}",
            "week": f"week {self.number}",
            "Easter": "Easter Sunday",
        }[self.rule]


def years_around(days: np.ndarray) -> range:
    """With a year to spare on each side, since an event may run over New Year."""
    ends = np.array([days.min(), days.max()], "M8[D]")
    first, last = ends.astype("M8[Y]").astype(int) + 1970
    return range(int(first) - 1, int(last) + 2)


def weekday_of(days: np.ndarray) -> np.ndarray:
    return (days + THURSDAY) % 7


def _month_ends(month: int, years: range) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last days."""
    months = np.arange(12 * (years.start - 1970), 12 * (years.stop - 1970) + 1)
    firsts = months.astype("M8[M]").astype("M8[D]").astype(int)
    chosen = slice(month - 1, None, 12) if month else slice(None)
    return firsts[:-1][chosen], firsts[1:][chosen] - 1


def _date(event: Event, years: range) -> np.ndarray:
    first, last = _month_ends(event.month, years)
    days = last if event.number == LAST else first + event.number - 1
    return np.where(days <= last, days, NEVER)


def _off_weekend(from_saturday: int) -> Callable[[Event, range], np.ndarray]:
    """The day off that stands in for a date, in the years when that is on a weekend."""

    def rule(event: Event, years: range) -> np.ndarray:
        days = _date(event, years)
        weekdays = weekday_of(days)
        moved = days + np.where(weekdays == SUNDAY, 1, from_saturday)
        return np.where(weekdays >= SATURDAY, moved, NEVER)

    return rule


def _working_day(event: Event, years: range) -> np.ndarray:
    first, last = _month_ends(event.month, years)
    days, roll = (last, "backward") if event.number == LAST else (first, "forward")
    return np.busday_offset(days.astype("M8[D]"), 0, roll).astype(int)  # type: ignore[call-overload]


def _weekday(event: Event, years: range) -> np.ndarray:
    first, last = _month_ends(event.month, years)
    if event.number == LAST:
        return last - (weekday_of(last) - event.weekday) % 7
    return first + (event.weekday - weekday_of(first)) % 7 + 7 * (event.number - 1)


def _week(event: Event, years: range) -> np.ndarray:
    """Its Monday. ISO's first week is the one that holds 4 January."""
    fourth = _month_ends(1, years)[0] + 3
    return fourth - weekday_of(fourth) + 7 * (event.number - 1)


def _easter(event: Event, years: range) -> np.ndarray:
    sundays = [easter(year) for year in years if 1 <= year <= 9999]
    return np.array(sundays, "M8[D]").astype(int)


def _given(event: Event, years: range) -> np.ndarray:
    assert event.dates is not None
    return event.dates


_RULES = {
    "date": _date,
    "nearest weekday": _off_weekend(-1),
    "next Monday": _off_weekend(2),
    "working day": _working_day,
    "weekday": _weekday,
    "week": _week,
    "Easter": _easter,
    "given": _given,
}
