"""From a series' kept rows to all that forecasting needs, as a pure function.

The GP learns the ordinary rows alone. Those that would spoil a fit are set apart before it. Then
fits and searches for departures take turns, until the search changes little.
"""

from typing import NamedTuple

import numpy as np

from .._calendar.catalogue import COARSE
from .._calendar.days import LEAST_SPAN, Misses, usual_values
from .._calendar.names import Event
from .._calendar.search import events_in
from .departures import Departures, Survey, departures_in, first_guess
from .effects import Calendar, pooled
from .finishing import finished, surveyed
from .fit import Fit
from .periods import with_found
from .prior import Prior
from .search import Sample
from .stills import still_rows
from .views import Past
from .weighing import better_prior, scales_for, tuned_views, with_shifts

_ROUNDS = 4
_MATERIAL_SHARE = 0.1  # of the squared errors, for new departures to need a new search
_COMMON_ZEROS, _FORESEEN_SHARE = 0.03, 0.75


class Brief(NamedTuple):
    """What is known of a series before its values are."""

    periods: tuple[float, ...]
    finds_periods: bool  # besides those
    holidays: list[Event]
    week: float  # in steps, if the rows have dates

    def routines(self, periods: tuple[float, ...]) -> tuple[float, ...]:
        """The periods in which a closing is a season. One in a year of days is an event."""
        return tuple(each for each in periods if self.week < 1 or each < 50 * self.week)


class Findings(NamedTuple):
    """Why rows are not ordinary."""

    settled: np.ndarray  # those that no fit need judge: gross outliers, and runs of one value
    calendar: Calendar
    departures: Departures

    def are_events(self, past: Past) -> np.ndarray:
        return self.calendar.owners(past.dates, len(past.y)) >= 0

    def eligible(self, past: Past) -> np.ndarray:
        return ~self.settled & ~self.are_events(past)

    def applied(self, past: Past) -> Past:
        return past.where(self.eligible(past) & ~self.departures.rows)


def tune(past: Past, brief: Brief) -> tuple[Fit, np.ndarray]:
    """The fit, and which rows it has learnt."""
    findings, periods, reach = _first_findings(past, brief)
    past = findings.applied(past)
    is_demand = _has_chance_zeros(past, periods)
    prior = Prior.of(past.times[np.argmax(past.valid) :], periods, past.inputs.shape[1])
    sample = Sample.of(prior, past.times, past.valid)
    is_material = True
    for turn in range(_ROUNDS + 1):
        shifts = findings.departures.shifts
        if is_material:
            scales = scales_for(past.y[past.valid], is_demand)
            some = sample.where(past.valid)
            views, loss = tuned_views(scales, prior, past, some, shifts)
            is_plain = not (prior.cycle or prior.levelling)
            if is_plain and (better := better_prior(views[0], loss, past, some, brief.periods)):
                views = tuned_views(scales, better, past, some, shifts)[0]
            prior = views[0].prior
        survey = surveyed(with_shifts(views[0], past, shifts, rescales=False), past)
        if turn == _ROUNDS:
            break
        revised = _revised(findings, survey, brief, is_demand, seeks_events=turn <= 1)
        supported = np.all([view.scale.supports(past.y) for view in views], axis=0)
        changed = revised.applied(past).valid != past.valid
        has_shifted = revised.departures.shifts != shifts
        if not (has_shifted or changed.any()) or (turn > 1 and not is_material):
            break
        findings, past = revised, revised.applied(past)
        scores = survey.diagnosis.left_out.scores[changed].sum()
        is_material = has_shifted or scores > _MATERIAL_SHARE * len(past.y)
        is_material |= bool((past.valid & ~supported).any())
    fit = finished(survey, views[1:], findings.calendar, is_demand)
    if is_demand:  # whose errors say little of how large a sale may be
        reach /= views[0].scale.spread
        fit = fit._replace(fence=fit.fence._replace(reach=np.full((2, 1), reach)))
    return fit, past.valid


def _first_findings(past: Past, brief: Brief) -> tuple[Findings, tuple[float, ...], float]:
    """With the periods, and how far from the median a gross outlier lies."""
    suspects = first_guess(past, brief.periods)
    periods = _periods(past, past.valid, ~suspects[0], brief)
    stills = still_rows(past.times, past.y, brief.routines(periods))
    doubted, gross, reach = first_guess(past.where(~stills), periods) if stills.any() else suspects
    findings = Findings(stills | gross, Calendar(), Departures(doubted))
    if past.dates and _may_have_events(past, brief):
        events = [pooled(brief.holidays)] if brief.holidays and brief.week >= 2 else []
        if past.dates.pace != COARSE:
            phases = np.rint(past.times % brief.week) % round(brief.week)
            usual = usual_values(past.y, phases, ~findings.settled)
            events += _events(past.where(~findings.settled), usual, brief)
        findings = findings._replace(calendar=Calendar().with_events(events, past.dates))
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
    known = tuple(period for period in brief.periods if 1.25 * period <= np.ptp(times) + 1)
    return with_found(times, np.log(y) if y.min() > 0 else y, known)


def _may_have_events(past: Past, brief: Brief) -> bool:
    return bool(past.dates and (brief.holidays or np.ptp(past.dates.first) >= LEAST_SPAN))


def _events(past: Past, usual: np.ndarray, brief: Brief) -> list[Event]:
    assert past.dates
    misses = Misses.of(past.dates, past.y, usual, past.valid)
    return events_in(misses, brief.holidays) if misses else []


def _revised(
    findings: Findings, survey: Survey, brief: Brief, is_demand: bool, seeks_events: bool
) -> Findings:
    past, calendar = survey.past, findings.calendar
    if past.dates and _may_have_events(past, brief):
        usual, deviations = survey.usual
        calendar = calendar.fitted(past.dates, past.y, usual, deviations)
        findings = findings._replace(calendar=calendar)
    if not is_demand:  # whose sales would all be departures from its zeros
        eligible = findings.eligible(past) & survey.view.scale.supports(past.y)
        departures = departures_in(survey, eligible, findings.departures)
        departures = departures._replace(rows=departures.rows | findings.eligible(past) & ~eligible)
        findings = findings._replace(departures=departures)
    if past.dates and _may_have_events(past, brief) and seeks_events and past.dates.step >= 1:
        # Beside a departure that is still in the fit, every row seems to miss.
        is_near = (
            np.convolve(findings.departures.rows & past.valid, np.ones(5), "same")[: len(usual)] > 0
        )
        is_clear = ~findings.are_events(past) & ~(is_near & ~findings.departures.rows)
        events = _events(past, np.where(is_clear, usual, np.nan), brief)
        findings = findings._replace(calendar=calendar.with_events(events, past.dates))
    return findings


def _has_chance_zeros(past: Past, periods: tuple[float, ...]) -> bool:
    """Those of a closed day follow from the row a period or a step before."""
    times, y = past.times[past.valid], past.y[past.valid]
    are_zero = y == 0

    def is_foreseen(lag: float) -> bool:
        before = are_zero[np.searchsorted(times, times - lag - 0.5)]
        return np.sum(are_zero & before) > _FORESEEN_SHARE * are_zero.sum() and (
            np.sum(~are_zero & ~before) > _FORESEEN_SHARE * np.sum(~are_zero)
        )

    are_common = y.min() == 0 < y.max() and are_zero.mean() > _COMMON_ZEROS
    return bool(are_common) and not any(map(is_foreseen, (1, *periods)))
