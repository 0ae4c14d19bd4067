"""Which of a series' rows are not ordinary, and why: before any fit, and after each."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from .._calendar.catalogue import COARSE
from .._calendar.days import LEAST_SPAN, Misses, usual_values
from .._calendar.names import Event
from .._calendar.search import events_in
from .departures import Departures, Survey, departures_in, first_guess
from .effects import Calendar, pooled
from .periods import with_found
from .stills import still_rows
from .views import Past

_LEAST_CYCLES = 1.25  # of a calendar's period, in the ordinary rows
_WEEKS_IN_YEAR = 50  # about
_DISTURBED_ROWS = 5  # around a departure that a fit has learnt


class Brief(NamedTuple):
    """What is known of a series before its values are."""

    periods: tuple[float, ...]
    finds_periods: bool  # besides those
    holidays: list[Event]
    week: float  # in steps, if the rows have dates

    def routines(self, periods: tuple[float, ...]) -> tuple[float, ...]:
        """The periods in which a closing is a season. In a year of days, it is an event."""
        longest = _WEEKS_IN_YEAR * self.week if self.week >= 1 else np.inf
        return tuple(period for period in periods if period < longest)

    def allows_events(self, past: Past) -> bool:
        return bool(past.dates and (self.holidays or np.ptp(past.dates.first) >= LEAST_SPAN))


class Findings(NamedTuple):
    settled: np.ndarray  # the rows that no fit need judge: gross outliers, and runs of one value
    calendar: Calendar
    departures: Departures

    def eligible(self, past: Past) -> np.ndarray:
        """The rows that are ordinary, unless they depart."""
        return ~self.settled & ~self.calendar.covers(past)

    def applied(self, past: Past) -> Past:
        return past.where(self.eligible(past) & ~self.departures.rows)

    def with_departures(self, survey: Survey) -> "Findings":
        eligible = self.eligible(survey.past)
        is_supported = survey.view.scale.supports(survey.past.y)
        found = departures_in(survey, eligible & is_supported, self.departures)
        return self._replace(departures=found._replace(rows=found.rows | eligible & ~is_supported))

    def with_confirmed_events(self, survey: Survey) -> "Findings":
        return self._replace(calendar=self.calendar.fitted(survey.past, *survey.usual))

    def with_more_events(self, survey: Survey, brief: Brief) -> "Findings":
        """From a fit's errors, which show what the medians of nearby weeks could not."""
        past, departed = survey.past, self.departures.rows
        if not (past.dates and past.dates.step >= 1 and brief.allows_events(past)):
            return self
        is_disturbed = maximum_filter1d(departed & past.valid, _DISTURBED_ROWS) & ~departed
        usual = np.where(self.calendar.covers(past) | is_disturbed, np.nan, survey.usual[0])
        events = _events(past, usual, brief)
        return self._replace(calendar=self.calendar.with_events(events))


def first_findings(past: Past, brief: Brief) -> tuple[Findings, tuple[float, ...], float]:
    """With the periods, and how far from the median a gross outlier lies."""
    doubted, gross, reach = first_guess(past, brief.periods)
    periods = _periods(past, past.valid, ~doubted, brief)
    stills = still_rows(past.times, past.y, brief.routines(periods))
    if stills.any():
        doubted, gross, reach = first_guess(past.where(~stills), periods)
    calendar = _first_events(past.where(~stills & ~gross), brief)
    findings = Findings(stills | gross, calendar, Departures(doubted))
    eligible = findings.eligible(past)
    if not (eligible & ~doubted).any():
        return Findings(gross, Calendar(), Departures(doubted)), periods, reach
    if (eligible != ~gross).any():
        periods = _periods(past, eligible, ~doubted, brief)
    return findings, periods, reach


def _periods(past: Past, rows: np.ndarray, calm: np.ndarray, brief: Brief) -> tuple[float, ...]:
    """From these `rows`, whose values are held within those of the `calm` ones."""
    if not brief.finds_periods:
        return brief.periods
    times, y = past.times[rows], past.y[rows].clip(past.y[calm].min(), past.y[calm].max())
    known = tuple(each for each in brief.periods if _LEAST_CYCLES * each <= np.ptp(times) + 1)
    return with_found(times, np.log(y) if y.min() > 0 else y, known)


def _first_events(past: Past, brief: Brief) -> Calendar:
    if not (past.dates and brief.allows_events(past)):
        return Calendar()
    events = pooled(brief.holidays, past.dates) if brief.holidays and brief.week >= 2 else []
    if past.dates.pace != COARSE:
        phases = np.rint(past.times % brief.week) % round(brief.week)
        events += _events(past, usual_values(past.y, phases, past.valid), brief)
    return Calendar().with_events(events)


def _events(past: Past, usual: np.ndarray, brief: Brief) -> list[Event]:
    assert past.dates
    misses = Misses.of(past.dates, past.y, usual, past.valid)
    return events_in(misses, brief.holidays) if misses else []
