"""Telling a series' outliers and level shifts from its ordinary shocks."""

import numpy as np
from scipy.special import betaln

from .._base.rows import Rows
from .._history import outliers
from .._history.outliers import Fence
from .._history.scoring import Errors
from .views import Past

SHIFT_ROWS = 3  # that a new level must last
_DEVIATIONS, _CHANCE = 5.0, 1e-3
_LARGEST_STEP = 3.0  # times the largest value; a sentinel lies beyond it, or has the other sign
_LEAST_MISS = 0.05  # of a standardised series, for a row to be worth leaving out
_MOST_COMPARED, _LARGEST_SEASON = 512, 1e3  # outliers; and spreads, beyond which lie sentinels


def gross_outliers(past: Past, periods: tuple) -> np.ndarray:
    """Those that would spoil a first fit."""
    errors = Errors(past.y - np.median(past.y), np.ones(len(past.y)))
    return _judged(past, past.y, errors, periods)[0]


def outliers_in(
    past: Past, errors: Errors, periods: tuple, amounts: np.ndarray | None
) -> tuple[np.ndarray, Fence]:
    """By the errors of a fit. Demand is judged by its `amounts`, as most errors are of zeros."""
    if amounts is not None:
        return _judged(past, amounts, errors, periods)
    found, fence = _judged(past, errors.residual, errors, periods)
    # A trend or a season can make the values' spread any size, so the errors' tail is the guide.
    sizes = np.sort(misses := np.abs(errors.residual))[int(0.88 * (len(found) - 1)) :]
    least = max(_DEVIATIONS * sizes[0] / 1.55, _LEAST_MISS)
    gaps = np.flatnonzero((sizes[1:] > 2.5 * sizes[:-1]) & (sizes[1:] > least))
    if len(gaps) and len(found) > 50:  # spikes to one side would be a tail, but for such a gap
        reach = 1.5 * sizes[gaps[0]]
        spikes = (misses > reach) & (errors.scores > 1)
        found |= _unexplained(past, spikes, errors.residual, periods, fence.spread[0])
        fence = fence._replace(reach=np.minimum(fence.reach, reach))
    return found & (misses > least), fence._replace(reach=np.maximum(fence.reach, least))


def shift_in(past: Past, steps: Errors, left_out: Errors) -> int | None:
    """The row at which the level most clearly steps, if that is no spike, and no common event."""
    count = np.cumsum(past.valid)
    may_step = past.valid & (count > SHIFT_ROWS) & (count < count[-1])
    scores = np.where(may_step & (np.diff(past.times, prepend=0) > 0), steps.scores, 0)
    row = int(scores.argmax())
    others = np.sort(np.delete(scores, slice(max(row - 2, 0), row + 3)))
    if len(others) < 10 or scores[row] < left_out.scores[past.valid][count[row] - 2 :][:2].max():
        return None
    # A shift swells the fitted noise, so the usual score may well be under 1.
    usual = max(others[int(0.97 * len(others)) - 1] / 2.17**2, others[-10] / 8, 0.8)
    return row if scores[row] > _DEVIATIONS**2 * usual else None


def idle_rows(y: np.ndarray) -> int:
    """How many leading rows hold one value, as before a launch, or 0 if that may be routine."""
    count = int(np.argmax(y != y[0]))
    return count if count >= max(SHIFT_ROWS, np.sum(y[count:] == y[0])) else 0


def has_launched(y: np.ndarray, idle: int) -> bool:
    """Whether chance would not give the `idle` rows, at their value's share of the later ones."""
    return np.sum(y[idle:] != y[0]) >= SHIFT_ROWS and _is_no_chance(idle, y[idle:] == y[0])


def still_rows(y: np.ndarray, valid: np.ndarray) -> int:
    """How many of the last rows repeat one value that a series could truly stop at."""
    count = int(np.argmax(y[::-1] != y[-1]))
    if count < SHIFT_ROWS or not len(usual := y[:-count][valid[:-count]]):
        return 0
    low, high = (_LARGEST_STEP * end(usual, initial=0) for end in (np.min, np.max))
    return count if low <= y[-1] <= high else 0


def has_stopped(y: np.ndarray, still: int) -> bool:
    """Whether neither routine nor chance would give the last `still` rows, by earlier repeats."""
    repeats = np.diff(y[:-still]) == 0
    edges = np.flatnonzero(np.r_[True, ~repeats, True])
    routine = np.diff(edges) * np.where(y[edges[:-1]] == y[-1], 2, 1)  # a closing may lengthen
    return still > routine.max() and _is_no_chance(still - 1, repeats)


def _is_no_chance(run: int, trials: np.ndarray) -> bool:
    hits, misses = 1 + trials.sum(), 1 + np.sum(~trials)
    return betaln(hits + run, misses) - betaln(hits, misses) < np.log(_CHANCE)


def _judged(
    past: Past, sizes: np.ndarray, errors: Errors, periods: tuple
) -> tuple[np.ndarray, Fence]:
    times, inputs, y, _ = past
    places = np.column_stack([times, *(times % period for period in periods), inputs])
    echoes, columns = np.diff(y, prepend=np.nan) == 0, Errors(*np.array(errors)[..., None])
    found, reach, spread = outliers.judge(Rows.of(inputs, sizes[:, None]), columns, places, echoes)
    fence = Fence(np.zeros(0), np.zeros(0), reach, spread)
    return _unexplained(past, found, errors.residual, periods, spread[0]), fence


def _unexplained(
    past: Past, found: np.ndarray, misses: np.ndarray, periods: tuple, spread: float
) -> np.ndarray:
    """What comes in most cycles is a season, and what mostly comes with an input is its effect.

    That holds however few cycles, or rows with the input, there are to show it.
    """
    is_plausible = np.abs(misses) < _LARGEST_SEASON * spread
    are_on = past.inputs != np.median(past.inputs, axis=0)
    are_causes = 2 * are_on[found].sum(axis=0) > are_on.sum(axis=0)
    found = found & ~(is_plausible & are_on[:, are_causes].any(axis=1))
    rows = np.flatnonzero(found)[-_MOST_COMPARED:]
    lags, misses = past.times[rows, None] - past.times[rows], misses[rows]
    are_alike = np.abs(misses[:, None] - misses) < np.abs(misses[:, None] + misses) / 2
    are_alike &= is_plausible[rows]
    for period in periods:
        counts = np.sum(are_alike & ((lags + 0.9) % period < 1.8), axis=1)
        found[rows[counts > max(np.ptp(past.times) / period / 2, 1)]] = False
    return found
