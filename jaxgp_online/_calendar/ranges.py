"""Events that last for days or months, such as a summer shutdown or a winter closing.

Their days are no separate evidence. What counts is that a run of large errors starts and ends at
about the same time each year.
"""

from typing import NamedTuple

import numpy as np

from .catalogue import COARSE, Candidates
from .days import Misses
from .names import Event

_YEAR = 365.25
_LARGE = 3.0  # deviations
_LEAST_DAYS, _MOST_DAYS = 8, 330
_BRIDGED_DAYS = 3  # a weekend may look as it always does
_SLACK_DAYS, _SLACK_SHARE = 7, 0.2
_LEAST_NATS, _SKIPPED_NATS = 3.0, 2.3


class Runs(NamedTuple):
    """Of large errors with one sign."""

    first: np.ndarray  # days
    last: np.ndarray
    signs: np.ndarray


def ranges_in(misses: Misses, candidates: Candidates) -> tuple[list[Event], Misses]:
    """The events, each from a day among the `candidates`, and the errors that they leave."""
    found: list[Event] = []
    if misses.dates.pace == COARSE:
        return found, misses
    runs = _runs(misses)
    is_open = np.ones(len(runs.first), bool)
    for index in np.argsort(runs.first - runs.last, kind="stable"):
        group = _recurring(runs, index, misses) & is_open
        if is_open[index] and group.sum() > 1:
            is_open &= ~group
            event, misses = _named(Runs(*(field[group] for field in runs)), misses, candidates)
            found.append(event)
    return found, misses


def _runs(misses: Misses) -> Runs:
    rows = np.flatnonzero(np.abs(misses.errors) > _LARGE)
    first, last = misses.dates.first[rows], misses.dates.last[rows]
    signs = np.sign(misses.errors[rows])
    breaks = (first[1:] - last[:-1] > _BRIDGED_DAYS + 1) | (signs[1:] != signs[:-1])
    starts = np.flatnonzero(np.r_[True, breaks][: len(rows)])
    ends = np.r_[starts[1:], len(rows)][: len(starts)] - 1
    lengths = last[ends] - first[starts] + 1
    is_kept = (lengths >= _LEAST_DAYS) & (lengths <= _MOST_DAYS)
    return Runs(first[starts[is_kept]], last[ends[is_kept]], signs[starts[is_kept]])


def _recurring(runs: Runs, index: int, misses: Misses) -> np.ndarray:
    """The runs that are this one in other years, if chance would not line them up so."""
    begin, end = misses.dates.first[0], misses.dates.last[-1]
    first, last = runs.first[index], runs.last[index]
    years = np.rint((runs.first + runs.last - first - last) / 2 / _YEAR)
    # Where the rows begin or end in a run, its true edge may lie anywhere beyond.
    are_cut = np.array([runs.first <= begin + _BRIDGED_DAYS, runs.last >= end - _BRIDGED_DAYS])
    outwards = np.array([first + years * _YEAR - runs.first, runs.last - last - years * _YEAR])
    gaps = np.maximum(outwards * ~are_cut[:, [index]], -outwards * ~are_cut)
    slack = max(_SLACK_DAYS, _SLACK_SHARE * (last - first))
    shares_an_edge = (~are_cut & ~are_cut[:, [index]]).any(axis=0)
    group = (gaps.max(axis=0) <= slack) & (runs.signs == runs.signs[index]) & shares_an_edge
    middles = (first + last) // 2 + np.rint(np.arange(-200, 200) * _YEAR).astype(int)
    chances = np.count_nonzero(misses.rows_at(middles) >= 0)
    yearly = max(np.sum(runs.signs == runs.signs[index]) / max(chances, 1), 1)
    luck = yearly * 2 * (gaps.max(axis=0)[group & (years != 0)] + 2) / _YEAR
    skipped = max(chances - group.sum(), 0)
    nats = -np.log(luck).sum() - np.log(yearly) - _SKIPPED_NATS * skipped
    return group & (nats > _LEAST_NATS)


def _named(runs: Runs, misses: Misses, candidates: Candidates) -> tuple[Event, Misses]:
    """The first day and the length that explain most of the errors."""
    dates, errors = misses.dates, misses.errors
    inside = ((dates.first[:, None] >= runs.first) & (dates.first[:, None] <= runs.last)).any(1)
    design = np.column_stack([np.ones(len(errors)), misses.usual / np.abs(misses.usual).max()])
    effects = design @ np.linalg.lstsq(design[inside], errors[inside], rcond=1e-2)[0]
    largest = np.abs(effects[inside]).max()
    errors_within = errors.clip(-largest, largest)
    gains = errors_within**2 - (errors_within - effects) ** 2
    variance = 1 + float((errors - effects)[inside].var())
    totals = np.r_[0, np.cumsum(gains)] / variance / 2
    step = round(max(dates.step, 1))
    usual_length = int(np.max(runs.last - runs.first)) + 1
    slack = int(max(_SLACK_DAYS, _SLACK_SHARE * usual_length)) // step * step
    before = totals[np.searchsorted(dates.last, candidates.starts)]
    best = -np.inf, 0, 0
    # Among equals the longest wins, which takes in a weekend that looks as it always does.
    for length in range(usual_length + slack, max(usual_length - 2 * slack, step), -step):
        days = length - step + 1  # which touch that many rows
        after = totals[np.searchsorted(dates.first, candidates.starts + days)]
        nats = (after - before).sum(axis=1) - candidates.costs
        best = max(best, (nats.max(), days, int(nats.argmax())))
    event = candidates.events[best[2]]._replace(length=best[1])
    is_covered = event.covers(dates.first, dates.last)
    left = (errors - effects) / variance**0.5
    return event, misses._replace(errors=np.where(is_covered, left, errors))
