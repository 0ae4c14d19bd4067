"""The events that a search tries, each with a cost: the log of the prior odds against it."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .names import LAST, NEVER, THURSDAY, Event

DAILY, WEEKLY, COARSE = "daily", "weekly", "coarse"  # how far apart the rows are
_MARGIN = 1.5  # so that a kind of name with no events seldom shows one
_MONTH_DAYS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_WEEKDAY_SHIFTS = (-3, -2, -1, 1, 2, 4)
_HOLIDAY_SHIFTS = (-3, -2, -1, 1, 2, 3)
_EASTER_SHIFTS = range(-50, 62)  # from Carnival to Corpus Christi
_TO_WEEK_END = 6  # for weeks that are labelled by their last day
# A few years cannot tell some names apart. The one that is kept in many places then wins.
_WELL_KNOWN = [
    Event("date", 1, 1),
    *(Event("date", 12, day) for day in (24, 25, 26, 31)),
    *(Event("Easter", shift=shift) for shift in (-2, 0, 1)),
    *(Event("weekday", 11, 4, THURSDAY, shift) for shift in (0, 1)),
]


class Candidates(NamedTuple):
    events: list[Event]
    starts: np.ndarray  # a row for each event, padded with `NEVER`
    costs: np.ndarray
    least_seen: int = 2  # the times that one must have come

    @classmethod
    def of(cls, priced: list[tuple[Event, float]], years: range) -> "Candidates":
        days_of: Callable = functools.cache(lambda event: event.starts(years))
        days = [
            event.starts(years) if event.holiday else days_of(event._replace(shift=0)) + event.shift
            for event, _ in priced
        ]
        starts = np.full((len(days), max(map(len, days))), NEVER)
        for row, own in zip(starts, days, strict=True):
            row[: len(own)] = own
        return cls([event for event, _ in priced], starts, np.array([cost for _, cost in priced]))

    def take(self, index: np.ndarray) -> "Candidates":
        events = [self.events[each] for each in index]
        return Candidates(events, self.starts[index], self.costs[index], self.least_seen)


@functools.lru_cache(8)
def yearly(years: range, pace: str) -> Candidates:
    if pace == COARSE:  # a season holds whatever stays in one month
        return Candidates.of(list(_kind([Event("Easter")], _MARGIN)), years)
    dates = [
        Event("date", month, day + 1)
        for month, count in enumerate(_MONTH_DAYS, 1)
        for day in range(count)
    ]
    weekdays = [
        Event("weekday", month, number, weekday)
        for month in range(1, 13)
        for number in (1, 2, 3, 4, LAST)
        for weekday in range(7)
    ]
    if pace == WEEKLY:
        priced = [
            *_kind([Event("week", number=week) for week in range(1, 53)]),
            *_kind(_shifted(_WELL_KNOWN, (0, _TO_WEEK_END)), _MARGIN),
            *_kind(dates),
            *_kind(_shifted([Event("Easter")], _EASTER_SHIFTS), _MARGIN),
        ]
        return Candidates.of(priced, years)
    rules = "nearest weekday", "next Monday"
    priced = [
        *_kind(_WELL_KNOWN, _MARGIN),
        *_kind(dates),
        *_kind(weekdays),
        *_kind(_shifted([Event("Easter")], _EASTER_SHIFTS), _MARGIN),
        *_kind(_shifted(weekdays, _WEEKDAY_SHIFTS)),
        *_kind([date._replace(rule=rule) for rule in rules for date in dates]),
    ]
    return Candidates.of(priced, years)


@functools.lru_cache(8)
def monthly(years: range) -> Candidates:
    ends = [Event(rule, 0, end) for rule in ("date", "working day") for end in (1, LAST)]
    dates = [Event("date", 0, day) for day in range(2, 31)]
    weekdays = [
        Event("weekday", 0, number, weekday) for number in (1, 2, 3, LAST) for weekday in range(7)
    ]
    priced = [*_kind(ends, 2 * _MARGIN), *_kind(dates, _MARGIN), *_kind(weekdays, _MARGIN)]
    return Candidates.of(priced, years)._replace(least_seen=3)


def given(holidays: list[Event], years: range, pace: str) -> Candidates:
    """A holiday is as likely to matter as not, so one sight of it may be enough."""
    priced = [(holiday, 0.0) for holiday in holidays]
    if pace == WEEKLY:
        priced += [(holiday, 0.1) for holiday in _shifted(holidays, (_TO_WEEK_END,))]
    if pace == DAILY:
        priced += _kind(_shifted(holidays, _HOLIDAY_SHIFTS))
    return Candidates.of(priced, years)._replace(least_seen=1)


def _kind(events: list[Event], extra: float = 0.0) -> Iterator[tuple[Event, float]]:
    cost = float(np.log(len(events))) + _MARGIN + extra
    return ((event, cost) for event in events)


def _shifted(events: list[Event], shifts: tuple[int, ...] | range) -> list[Event]:
    return [event._replace(shift=event.shift + shift) for shift in shifts for event in events]
