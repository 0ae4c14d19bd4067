"""From the last survey of a series to its fit: each view's state, and how wide intervals are."""

from typing import NamedTuple

import numpy as np

from .._history.kept import BLOCK_ROWS
from .._history.scoring import Errors
from .._history.tracker import MOST_SCORED, Tracker
from .departures import Survey
from .effects import LARGEST_EVENT, Calendar
from .episodes import Episodes
from .fit import Fit, scored_by
from .kalman import Block, System
from .laws import Bounds, Demand
from .spread import Profile, Tails
from .stills import is_plausible
from .views import Past, View
from .weighing import with_shifts

_LEAST_SHIFT_SCORE = 9.0  # squared, once the rows around it are clean
_SLOW_CYCLES = 4  # of the shortest season, that a slow part lasts
_RAW_ROWS = 2  # the newest, which say how the next few will start
_LATEST_BLOCKS = 8  # whose forecasts check the intervals


class _Learnt(NamedTuple):
    view: View
    errors: Errors  # of each row, given those before it
    far: Errors  # of the latest forecasts from the blocks' ends


def surveyed(view: View, past: Past) -> Survey:
    survey = Survey.of(view, past)
    return survey._replace(view=_profiled(survey.view, past, *_errors(survey.blocks)).view)


def finished(survey: Survey, others: list[View], calendar: Calendar, is_demand: bool) -> Fit:
    """The `others` are the less likely views."""
    past, view = survey.past, survey.view
    pairs = zip(view.prior.shifts, view.shift_sizes().scores, strict=True)
    shifts = tuple(time for (time, _), score in pairs if score > _LEAST_SHIFT_SCORE)
    if len(shifts) < len(view.prior.shifts):
        survey = surveyed(with_shifts(view, past, shifts, rescales=False), past)
    filtered = [(survey.view, survey.blocks)]
    filtered += [
        with_shifts(each, past, shifts, rescales=False).refiltered(past) for each in others
    ]
    learnt = [_learnt(view, past, blocks, is_demand) for view, blocks in filtered]

    telling, first = _telling(past, view.prior.periods), learnt[0]
    scored = scored_by([each.errors for each in learnt])[telling][-MOST_SCORED:]
    unbounded = np.outer([-np.inf, np.inf], np.ones(len(learnt)))
    tracker = Tracker.of(scored, first.errors.scores[telling, None], unbounded)
    tails = Tails.of(first.far, int(past.valid.sum()))

    usual, y = survey.usual, past.y[past.valid]
    are_events, calendar = calendar.covers(past), calendar.fitted(past, *usual)
    episodes = Episodes.of(past, ~past.valid & ~are_events, usual, _shift_sizes(survey))
    demand = Demand.of(y, usual[0][past.valid]) if is_demand and y.min() == 0 < y.max() else None
    bounds = Bounds.of(past.y[past.valid | are_events & is_plausible(past.y / LARGEST_EVENT, y)])
    views = tuple(each.view for each in learnt)
    return Fit(views, survey.fence(), tracker, demand, bounds, tails, calendar, episodes)


def _learnt(view: View, past: Past, blocks: list[Block], is_demand: bool) -> _Learnt:
    """In a long series, the state is a robust estimate, as Huber's is.

    A spell of odd weather is no departure, but it should not move the level or the seasons. So the
    rows are learnt again, each held to within a usual deviation of the slow parts.
    """
    learnt, prior = _profiled(view, past, *_errors(blocks)), view.prior
    if is_demand or not (prior.is_detailed and prior.periods):
        return learnt
    system, z = System.of(prior), view.z(past)
    is_slow = system.rates * prior.periods[0] * _SLOW_CYCLES < 1
    slow = system.smoothed(blocks, view.features(past)) @ is_slow
    reach = np.sqrt(learnt.view.profile.at(past.times))
    reach *= np.median((np.abs(z - slow) / reach)[past.valid]) / 0.6745
    reach[-_RAW_ROWS:] = np.inf
    mean, forecasts = system.refiltered(blocks, z.clip(slow - reach, slow + reach))
    near, far = _errors(blocks)
    later = slice(blocks[0].rows.stop, None)
    far.residual[later] = (z - forecasts)[later]
    return _profiled(view._replace(belief=view.belief._replace(mean=mean)), past, near, far)


def _errors(blocks: list[Block]) -> tuple[Errors, Errors]:
    """Near and far. Nothing comes before the first block, so there the near ones serve."""
    near = [block.errors for block in blocks]
    far = [near[0], *(block.far_errors for block in blocks[1:])]
    return Errors(*np.concatenate(near, axis=1)), Errors(*np.concatenate(far, axis=1))


def _profiled(view: View, past: Past, near: Errors, far: Errors) -> _Learnt:
    rows = _telling(past, view.prior.periods)
    squares = near.scores + 3 * far.scores  # most steps of a forecast are far ones
    profile = Profile.of(past.times[rows], squares[rows], view.prior.periods)
    factors = profile.at(past.times)
    near, far = (each._replace(variance=each.variance * factors) for each in (near, far))
    blocks = np.arange(len(rows)) // BLOCK_ROWS
    rows &= blocks >= blocks[rows].max() - _LATEST_BLOCKS
    far, origins = far.take(rows), len(set(blocks[rows]) - {0})
    profile = profile.with_far_factor(near.take(rows), far, origins)
    return _Learnt(view._replace(profile=profile), near, far)


def _telling(past: Past, periods: tuple[float, ...]) -> np.ndarray:
    """The first rows are predicted by the prior alone, and say nothing of the intervals."""
    counts = np.cumsum(past.valid)
    return past.valid & (counts > min(min(periods, default=0) + 2, counts[-1] // 2))


def _shift_sizes(survey: Survey) -> list[float]:
    """In the series' units, on the rows since each."""
    view, past, sizes = survey.view, survey.past, []
    for (time, _), size in zip(view.prior.shifts, view.shift_sizes().residual, strict=True):
        since = past.y[past.valid & (past.times >= time)]
        without = view.scale.restored(view.scale.standardised(since) - size)
        sizes.append(float(np.mean(since - without)))
    return sizes
