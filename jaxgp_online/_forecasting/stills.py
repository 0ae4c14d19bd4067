"""Runs of one value, as before a launch, in a closing or after a stop.

They have no noise, which would spoil a fit, so they are judged before it: by how seldom this series
repeats itself.
"""

import numpy as np
from scipy.special import betaln

LEAST_ROWS = 3  # of a run, and of a new level
_CHANCE = 1e-3  # of finding one in a series that has none
_ROUTINE_SHARE = 0.75  # of a phase's rows, for a value to be routine there, as 0 is at night
_MOST_VALUES = 8
_LARGEST_STEP = 3.0  # times the largest value; a sentinel lies beyond it, or has the other sign


def still_rows(times: np.ndarray, y: np.ndarray, periods: tuple[float, ...]) -> np.ndarray:
    """Those in runs that neither chance nor a routine with one of these `periods` would give."""
    starts, ends = runs_of(y)
    found = np.zeros(len(y), bool)
    order = np.argsort(starts - ends, kind="stable")
    order = order[(ends - starts)[order] >= LEAST_ROWS]
    values = y[starts[order]]
    firsts = np.sort(np.unique(values, return_index=True)[1])
    for longest in order[firsts[:_MOST_VALUES]]:
        value, others = y[starts[longest]], np.ones(len(y), bool)
        others[starts[longest] : ends[longest]] = False
        rows = np.flatnonzero(~_is_routine(times, y == value, others, periods))
        found[rows] |= _is_improbable(y[rows], value)
    found = completed(found, y)
    return found & (np.sum(~found) >= LEAST_ROWS)


def completed(departed: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With the rest of each run of one value that has enough `departed` rows."""
    starts, ends = runs_of(y)
    counts = np.add.reduceat(departed.astype(int), starts)
    return departed | np.repeat(counts >= LEAST_ROWS, ends - starts)


def runs_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal values starts, and where the next does."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]][: len(values)])
    return starts, np.r_[starts[1:], len(values)][: len(starts)]


def is_plausible(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Whether a series with these `usual` values could truly move to each of the `values`."""
    low, high = _LARGEST_STEP * np.min(usual, initial=0), _LARGEST_STEP * np.max(usual, initial=0)
    return (low <= values) & (values <= high)


def _is_routine(
    times: np.ndarray, has_value: np.ndarray, others: np.ndarray, periods: tuple[float, ...]
) -> np.ndarray:
    is_routine = np.zeros(len(times), bool)
    for period in periods:
        phases = np.rint(times % period).astype(int) % round(period)
        share = np.bincount(phases, has_value & others) / np.bincount(phases, others).clip(1)
        is_routine |= has_value & (share[phases] >= _ROUTINE_SHARE)
    return is_routine


def _is_improbable(y: np.ndarray, value: float) -> np.ndarray:
    """For each row, whether it is in a run of `value` that the far shorter runs do not foretell."""
    starts, ends = runs_of(y)
    lengths, is_own = ends - starts, y[starts] == value
    nats = []
    for compared in (np.sort(lengths[is_own]), np.sort(lengths)):
        counts = np.searchsorted(compared, np.maximum(lengths / 2, lengths.clip(max=4)))
        repeats = np.r_[0, np.cumsum(compared - 1)][counts]
        surprise = betaln(repeats + 1, counts + 1) - betaln(repeats + lengths, counts + 1)
        nats.append((counts, surprise))
    (own_counts, own), (_, general) = nats
    # The value's own runs are the guide, if it has a few.
    surprise = np.where(own_counts >= LEAST_ROWS, own, general)
    least = np.log(max(is_own.sum(), 1) / _CHANCE)
    return np.repeat(is_own & (lengths >= LEAST_ROWS) & (surprise > least), lengths)
