"""One search for the rows that depart from a series' ordinary course (indicator saturation).

Each departure is a box: the rows between two edges miss by one amount. A box of one row is an
outlier, a longer one an episode, and one with no end a shift. With s_i for the step at edge i, a
box is d = s_i - s_j, and under the fit's covariance K its squared score is

    (d' K^-1 z)^2 / (d' K^-1 d)

So the moments of some likely steps score every box between them. The best box is taken and
projected out, until none repays its cost.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from .._base.rows import Rows
from .._history import outliers
from .._history.outliers import Fence
from .._history.scoring import Errors
from .kalman import Block, Diagnosis, System
from .stills import LEAST_ROWS, completed
from .views import Past, View

# The squared scores that a box must reach. A longer one needs more, as there are more like it.
_OUTLIER, _SHIFT, _FOR_LENGTH = 25.0, 28.0, 4.0
_PARTIAL = 12.0  # a low first or last row is often a period that is not whole
_LEAST_SIZE = 0.03  # of a standardised series, for a row to be worth leaving out
_WANDERS = 3.0  # that a box of several rows must be as large as
_LEAST_SPREAD, _NEARBY_ROWS = 0.3, 49
_NEARBY_MEDIAN = 0.8  # above a normal's 0.67, as so few rows differ by chance
_LIKELY_EDGE, _MOST_EDGES, _MOST_SHIFTS = 3.0, 192, 12
_GROSS, _LARGEST_SEASON = 50.0, 1e3  # spreads
_BESIDE = 6
_MOST_COMPARED = 512


class Departures(NamedTuple):
    rows: np.ndarray  # which are in a box that ends, or may yet
    shifts: tuple[float, ...] = ()  # the times of the others


class Survey(NamedTuple):
    """A view that has learnt the ordinary rows, and what it says of every row."""

    view: View
    past: Past
    blocks: list[Block]
    diagnosis: Diagnosis

    @classmethod
    def of(cls, view: View, past: Past) -> "Survey":
        view, blocks = view.refiltered(past)
        return cls(view, past, blocks, System.of(view.prior).diagnose(blocks, past.valid))

    @property
    def usual(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's median and deviation given the others, in the series' units."""
        left_out, scale = self.diagnosis.left_out, self.view.scale
        mean = self.view.z(self.past) - left_out.residual
        return scale.restored(mean), scale.width(mean, left_out.variance) / 2

    def spreads(self) -> tuple[np.ndarray, float]:
        """How large scores usually are around each row, and how much larger those of steps are.

        The first is seldom 1: departures swell the fitted noise, and tails may be heavy.
        """
        valid, profile = self.past.valid, np.sqrt(self.view.profile.at(self.past.times))
        sizes = (np.sqrt(self.diagnosis.left_out.scores) / profile)[valid]
        overall = max(_spread(sizes), _LEAST_SPREAD)
        half = min(_NEARBY_ROWS, len(sizes) - 1) // 2
        centres = slice(half, len(sizes) - half)  # of the windows that are whole
        nearby = median_filter(sizes, 2 * half + 1)[centres] / _NEARBY_MEDIAN
        nearby = np.interp(np.arange(len(valid)), np.flatnonzero(valid)[centres], nearby)
        steps = _spread((np.sqrt(self.diagnosis.steps.scores) / profile)[valid])
        caution = 1 + 4 / len(sizes)
        return np.maximum(nearby, overall) * profile * caution, max(steps / overall, 1)

    @property
    def wander(self) -> float:
        """How far a long series strays from its forecast anyway. An episode must stand out."""
        if not self.view.prior.is_detailed:
            return 0.0
        misses = np.concatenate([block.far_errors.residual for block in self.blocks])
        return float(np.median(np.abs(misses[self.past.valid])) / 0.6745)

    def fence(self) -> Fence:
        """For the rows that a stream brings before the next search."""
        variances = np.concatenate([block.errors.variance for block in self.blocks])
        deviation = np.median(self.spreads()[0] * np.sqrt(variances))
        reach = max(_OUTLIER**0.5 * deviation, _LEAST_SIZE)
        spread = 1.0 if np.ptp(self.past.y[self.past.valid]) else np.inf
        return Fence(np.zeros(0), np.zeros(0), np.full((2, 1), reach), np.full(1, spread))


def first_guess(past: Past, periods: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray, float]:
    """Rows that would spoil a first fit, those so gross that no fit need judge them, and how far
    from the median such rows lie."""
    misses = past.y - np.median(past.y[past.valid])
    places = np.column_stack([past.times, *(past.times % period for period in periods)])
    places = np.column_stack([places, np.nan_to_num(past.inputs)])
    rows = Rows.of(past.inputs[:, :0], past.y[:, None])._replace(valid=past.valid)
    errors = Errors(misses[:, None], np.ones((len(misses), 1)))
    repeats = np.diff(past.y, prepend=np.nan) == 0
    found, reach, spread = outliers.judge(rows, errors, places, repeats)
    for end, beside in (0, past.y[1:_BESIDE]), (-1, past.y[-_BESIDE:-1]):
        if len(past.y) > _BESIDE and past.valid[end]:  # a fit would bend towards a partial period
            found[end] |= 0 < past.y[end] < beside.min() - np.ptp(beside)
    found = _unexplained(past, found, misses / spread[0], periods)
    return found, found & (np.abs(misses) > _GROSS * spread[0]), float(reach.max())


def departures_in(survey: Survey, eligible: np.ndarray, earlier: Departures) -> Departures:
    """Among the `eligible` rows, afresh. The survey, which is clear of the `earlier` ones, only
    says where their edges may lie."""
    view, past, rows = survey.view, survey.past, np.flatnonzero(eligible)
    spreads, step_factor = survey.spreads()
    edges = _likely_edges(survey, rows, earlier, spreads, step_factor)
    departed, shifts = np.zeros(len(eligible), bool), {}
    if len(edges) == 2:  # the ends
        return Departures(departed)
    raw, blocks = past.where(eligible), survey.blocks
    if earlier.shifts or (eligible != past.valid).any():
        view, blocks = view._replace(prior=view.prior._replace(shifts=())).refiltered(raw)
    steps = np.cumsum(eligible)[:, None] > edges
    moments = System.of(view.prior).moments(blocks, np.column_stack([steps, view.z(past)]))
    own = past.take(rows)
    for start, end, size in _boxes(moments, edges, own, spreads[rows], step_factor, survey.wander):
        is_level = end == len(rows) and end - start >= LEAST_ROWS and np.ptp(own.y[start:]) > 0
        if is_level:
            shifts[start] = size
        else:
            departed[rows[start:end]] = True
    # A shift that is soon turned back is an episode, whose depth has changed on the way.
    for start, end in itertools.pairwise(sorted(shifts)):
        if shifts[start] * shifts[end] < 0 and 3 * (end - start) < len(rows):
            departed[rows[start:end]] = True
            del shifts[start]
            shifts[end] = 0  # it stays, in case the level has not come back
    periods = view.prior.resolved_periods
    departed = _unexplained(past, departed, survey.diagnosis.left_out.residual, periods)
    departed = completed(departed, past.y) & eligible
    return Departures(departed, tuple(own.times[sorted(list(shifts)[:_MOST_SHIFTS])].tolist()))


def _likely_edges(
    survey: Survey, rows: np.ndarray, earlier: Departures, spreads: np.ndarray, step_factor: float
) -> np.ndarray:
    """As places among the `rows`, with both ends."""
    diagnosis = survey.diagnosis
    spikes = (np.sqrt(diagnosis.left_out.scores) / spreads)[rows]
    spikes *= (survey.past.valid | earlier.rows)[rows]
    steps = (np.sqrt(diagnosis.steps.scores) / spreads / step_factor * survey.past.valid)[rows]
    steps *= steps == maximum_filter1d(steps, 3)
    was_out = earlier.rows[rows]
    claims = np.maximum(np.r_[steps, 0], np.maximum(np.r_[spikes, 0], np.r_[0, spikes]) - 0.5)
    claims[1:-1] *= ~(was_out[1:] & was_out[:-1])  # a box needs only its outer edges
    claims[1:-1] += _LIKELY_EDGE * (was_out[1:] != was_out[:-1])
    claims[np.searchsorted(survey.past.times[rows], earlier.shifts)] = np.inf
    edges = np.argsort(-claims, kind="stable")[:_MOST_EDGES]
    edges = edges[claims[edges] >= _LIKELY_EDGE]
    return np.unique(np.r_[0, edges, len(rows)])


def _boxes(
    moments: np.ndarray,
    edges: np.ndarray,
    past: Past,
    spreads: np.ndarray,
    step_factor: float,
    wander: float,
) -> Iterator[tuple[int, int, float]]:
    """Each one's first row, the row after its last, and its size, from the clearest on."""
    count, (first, second) = len(past.y), np.triu_indices(len(edges), 1)
    starts, ends = edges[first], edges[second]
    lengths = ends - starts
    is_shift = (ends == count) & (lengths >= LEAST_ROWS)
    costs = np.where(is_shift, _SHIFT, _OUTLIER + _FOR_LENGTH * np.log(lengths))
    splits_a_time = past.times[starts] == past.times[starts - 1]
    costs[is_shift & ((starts < LEAST_ROWS) | splits_a_time)] = np.inf
    # A long box at the start is a shift, and so are the edges of one that holds most rows.
    costs[~is_shift & ((2 * lengths > count) | ((starts == 0) & (lengths >= LEAST_ROWS)))] = np.inf
    may_be_partial = (lengths == 1) & ((starts == 0) | (ends == count)) & (past.y[starts] >= 0)
    usual = np.maximum(spreads[starts], spreads[ends - 1]) * np.where(lengths > 1, step_factor, 1)
    least_sizes = np.maximum(_LEAST_SIZE, _WANDERS * wander * (lengths > 1))
    for _ in edges:
        pulls = moments[first, -1] - moments[second, -1]
        strengths = moments[first, first] + moments[second, second] - 2 * moments[first, second]
        strengths = np.maximum(strengths, 1e-9 * moments.diagonal()[:-1].max() + 1e-300)
        gains = pulls**2 / strengths / usual**2
        gains -= np.where(may_be_partial & (pulls < 0), _PARTIAL, costs)
        gains[np.abs(pulls) < least_sizes * strengths] = -np.inf
        best = gains.argmax()
        if gains[best] <= 0:
            return
        yield int(starts[best]), int(ends[best]), pulls[best] / strengths[best]
        column = moments[first[best]] - moments[second[best]]
        moments = moments - np.outer(column, column / strengths[best])


def _unexplained(
    past: Past, found: np.ndarray, misses: np.ndarray, periods: tuple[float, ...]
) -> np.ndarray:
    """What comes in most cycles is a season, and what mostly comes with an input is its effect.

    That holds however few cycles, or rows with the input, there are to show it.
    """
    if not found.any():
        return found
    is_plausible = np.abs(misses) < _LARGEST_SEASON
    inputs = np.nan_to_num(past.inputs, posinf=0, neginf=0)
    are_on = inputs != np.median(inputs, axis=0)
    are_causes = 2 * are_on[found].sum(axis=0) > are_on.sum(axis=0)
    found = found & ~(is_plausible & are_on[:, are_causes].any(axis=1))
    rows = np.flatnonzero(found)[-_MOST_COMPARED:]
    lags, misses = past.times[rows, None] - past.times[rows], misses[rows]
    are_alike = np.abs(misses[:, None] - misses) < np.abs(misses[:, None] + misses) / 2
    are_alike &= is_plausible[rows]
    for period in periods:
        counts = np.sum(are_alike & ((lags + 0.7) % period < 1.4), axis=1)
        cycles = float(np.ptp(past.times)) / period
        is_seasonal = counts > max(cycles / 2, 1)
        found[rows[is_seasonal]] = False
    return found


def _spread(sizes: np.ndarray) -> float:
    """The deviation of a normal with the same upper fifth."""
    return float(np.sort(sizes)[int(0.8 * (len(sizes) - 1) + 0.5)] / 1.28)
