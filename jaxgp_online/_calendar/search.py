"""Finding the events whose days miss alike, with no list of them.

Each candidate's Bayes factor sets "these days share an effect" against "they miss as other days
do". The best is taken if it repays its cost, its days are explained, and the search goes on.
"""

import numpy as np

from . import catalogue
from .catalogue import DAILY, Candidates
from .days import Misses
from .names import Event, years_around
from .ranges import ranges_in

MOST_EVENTS = 64
_DEGREES = 4.0  # of the Student's t that errors follow
_VARIATION = 0.25  # of an effect, from one time to the next
_SKIPPED = 0.1  # the chance that an event has no effect, one time
_SHORTLIST_NATS, _PASSES = 4.0, 3
_LIKE_SIZE = 1.5  # a ratio of errors


def events_in(misses: Misses, holidays: list[Event]) -> list[Event]:
    """Those that last several days, and then the others from the clearest on."""
    dates = misses.dates
    years, span = years_around(dates.first), dates.last[-1] - dates.first[0]
    found: list[Event] = []
    lists = []
    if holidays:
        lists.append(catalogue.given(holidays, years, dates.pace))
    if dates.pace == DAILY:
        lists.append(catalogue.monthly(years))
    if span > 365:
        lists.append(catalogue.yearly(years, dates.pace))
        found, misses = ranges_in(misses, lists[-1])
    for _ in range(_PASSES):
        count = len(found)
        shortlists = [_shortlist(each, misses) for each in lists]
        while len(found) < MOST_EVENTS and (best := _best(shortlists, misses)):
            event, misses = best
            found.append(event)
        if len(found) == count:
            break
    return found


def _shortlist(candidates: Candidates, misses: Misses) -> Candidates:
    nats = _evidence(candidates, misses, _chance_density(misses.errors))[0]
    return candidates.take(np.flatnonzero(nats > -_SHORTLIST_NATS))


def _best(lists: list[Candidates], misses: Misses) -> tuple[Event, Misses] | None:
    """The best event that repays its cost, and the errors that it leaves."""
    most, best, chance = 0.0, None, _chance_density(misses.errors)
    for candidates in (each for each in lists if each.events):
        nats, rows, effects = _evidence(candidates, misses, chance)
        index = nats.argmax()
        if nats[index] > most:
            most, best = nats[index], (candidates.events[index], rows[index], effects[index])
    if best is None:
        return None
    event, rows, effects = best
    rows, effects, errors = rows[rows >= 0], effects[rows >= 0], misses.errors.copy()
    errors[rows] = (errors[rows] - effects) / _spread(effects)
    return event, misses._replace(errors=errors)


def _evidence(
    candidates: Candidates, misses: Misses, chance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each candidate's log odds, its rows (or -1), and its effect on each of those."""
    rows = misses.rows_at(candidates.starts)
    is_seen = rows >= 0
    counts = is_seen.sum(axis=1)
    errors, chance = misses.errors[rows], chance[rows]
    most, best = np.full(len(rows), -np.inf), np.zeros(rows.shape)
    for shape in _shapes(misses.usual):
        loads = shape[rows] * is_seen
        effects = _fitted(errors, loads, loads)
        weights = 1 / (_DEGREES + ((errors - effects) / _spread(effects)) ** 2)
        effects = _fitted(errors, loads, loads * weights)
        spreads = _spread(effects)
        ratios = _student((errors - effects) / spreads) / spreads / chance
        gains = np.log(_SKIPPED + (1 - _SKIPPED) * ratios) * is_seen
        size = np.abs(effects).max(axis=1)
        # What it costs to name the effect as closely as these rows do.
        freedom = np.log(2 * np.sqrt(counts.clip(1)) * size.clip(2) / _spread(size))
        nats = gains.sum(axis=1) - freedom
        if candidates.least_seen > 1:  # one odd day must not carry the others
            nats -= np.maximum(2 * gains.max(axis=1) - gains.sum(axis=1), 0)
        best[nats > most] = effects[nats > most]
        most = np.maximum(most, nats)
    return np.where(counts < candidates.least_seen, -np.inf, most - candidates.costs), rows, best


def _shapes(usual: np.ndarray) -> list[np.ndarray]:
    """An event may add an amount, or scale the day, or make it like the quietest days."""
    shapes = [np.ones(len(usual)), usual, usual - np.quantile(usual, 0.1)]
    return [shape / np.abs(shape).max() for shape in shapes if shape.any()]


def _fitted(errors: np.ndarray, loads: np.ndarray, weights: np.ndarray) -> np.ndarray:
    slopes = np.vecdot(weights, errors) / (np.vecdot(weights, loads) + 1e-300)
    return slopes[:, None] * loads


def _chance_density(errors: np.ndarray) -> np.ndarray:
    """Of each error on an ordinary day. Where large errors are common, they prove little."""
    ordered = np.sort(errors)
    ends = np.sort([errors / _LIKE_SIZE, errors * _LIKE_SIZE], axis=0)
    alike = np.searchsorted(ordered, ends[1], "right") - np.searchsorted(ordered, ends[0])
    observed = (alike - 1).clip(0.25) / len(errors) / np.maximum(ends[1] - ends[0], 1)
    return np.maximum(_student(errors), observed * (np.abs(errors) > 2))


def _spread(effects: np.ndarray) -> np.ndarray:
    return np.sqrt(1 + (_VARIATION * effects) ** 2)


def _student(errors: np.ndarray) -> np.ndarray:
    inverse = 1 / (1 + errors**2 / _DEGREES)
    return 0.375 * inverse**2 * np.sqrt(inverse)
