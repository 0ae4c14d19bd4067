"""From a series' kept rows to all that forecasting needs, as a pure function."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._online import outliers
from .._online.outliers import Fence
from .._online.scoring import Errors
from .._online.tracker import MOST_SCORED, Tracker
from .kalman import Belief, Block, System
from .periods import with_found
from .prior import Prior
from .search import Sample, climb
from .views import Demand, Scale, View

SHIFT_ROWS = 3  # that a new level must last
_ROUNDS = 3
_MOST_SHIFTS, _SHIFT_DEVIATIONS = 8, 5.0
_MOST_COMPARED, _LARGEST_SEASON = 512, 1e3  # outliers; and spreads, beyond which lie sentinels
_COMMON_ZEROS = 0.03
# The likelier view is no better a guide to the trend, so the two count alike until one leads by
# about this log likelihood a row.
_CLEAR_LEAD = 2.0
_LEAST_WEIGHT = 0.05
_NO_BELIEF = Belief.empty(0.0, 0)


class Past(NamedTuple):
    """A series' rows, oldest first."""

    times: np.ndarray  # in steps
    inputs: np.ndarray  # as features
    y: np.ndarray
    valid: np.ndarray  # unless it is an outlier

    def take(self, index: np.ndarray | slice) -> "Past":
        return Past(*(field[index] for field in self))


class Fit(NamedTuple):
    views: tuple[View, ...]  # the first judges rows
    fence: Fence  # in its standardised units
    tracker: Tracker  # whose outputs are the views
    demand: Demand | None
    floor: float

    @property
    def periods(self) -> tuple[float, ...]:
        return self.views[0].prior.periods

    def admits(self, y: np.ndarray) -> bool:
        """Whether it can describe these values. One that has seen no spread cannot."""
        if np.isinf(self.fence.spread[0]) and (y != self.views[0].scale.centre).any():
            return False
        return all(((y >= self.floor) & view.scale.supports(y)).all() for view in self.views)


def tune(past: Past, lots: np.ndarray, periods: tuple, finds: bool) -> tuple[Fit, np.ndarray]:
    """The fit, and which rows are not outliers. If it `finds` periods, it adds to those given."""
    times, inputs, y, _ = past
    centred = Errors(y - np.median(y), np.ones(len(y)))
    valid = _judged(past, y, centred, periods)[0]
    is_demand = y[valid].min() == 0 < y[valid].max() and np.mean(y == 0) > _COMMON_ZEROS
    if finds:
        calm = y.clip(y[valid].min(), y[valid].max())
        periods = with_found(times, np.log(calm) if calm.min() > 0 else calm, periods)
    prior = Prior.of(times, periods, inputs.shape[1])
    views = [View(Scale(None), prior, _NO_BELIEF)]
    for attempt in range(_ROUNDS):
        past = past._replace(valid=valid)
        views = _searched(views, past, lots, takes_logs=not is_demand)
        first, valid, fence, blocks, left_out = _examined(views[0], past, is_demand)
        is_settled = first.prior.shifts == views[0].prior.shifts and (valid == past.valid).all()
        if is_settled or attempt == _ROUNDS - 1:
            break
        views[0] = first
    if not is_settled:
        views[0], blocks = views[0].restarted(times[0]).after(*past)
    else:
        views[0] = first
    errors = [errors_of(blocks)]
    for index, view in enumerate(views[1:], 1):
        views[index], blocks = view.restarted(times[0]).after(*past)
        errors.append(errors_of(blocks))
    # The first rows are predicted by the prior alone, and say nothing of the intervals.
    telling = past.valid & (np.arange(len(y)) >= min(min(periods, default=0) + 2, len(y) // 2))
    scored = scored_by(errors)[telling][-MOST_SCORED:]
    tracker, kept = Tracker.of(scored, errors[0].scores[telling, None]), y[past.valid]
    demand = None
    if is_demand and kept.min() == 0 < kept.max():
        demand = Demand.of(kept, (y - left_out * views[0].scale.spread)[past.valid])
    has_floor = kept.min() == 0 or any(view.scale.offset is not None for view in views)
    return Fit(tuple(views), fence, tracker, demand, 0 if has_floor else -np.inf), past.valid


def errors_of(blocks: list[Block]) -> Errors:
    return Errors(*np.concatenate([block.errors for block in blocks], axis=1))


def scored_by(errors: list[Errors]) -> np.ndarray:
    """As a `Tracker` holds them."""
    residuals, variances = np.transpose(errors, (1, 2, 0))
    return np.hstack([0 * residuals, variances, residuals])


def _searched(old: list[View], past: Past, lots: np.ndarray, takes_logs: bool) -> list[View]:
    """The plain view and that in logs, as far as each is likely, and the likelier first."""
    whole = past.take(past.valid)
    sample = Sample.of(old[0].prior, whole.times, lots[past.valid])
    times, inputs, y, _ = whole.take(sample.rows)
    offsets: list[float | None] = [None]
    if takes_logs and 0 <= whole.y.min() < whole.y.max():
        offsets.append(0.0 if whole.y.min() else float(whole.y.mean()) / 10)
    prior, views, losses = old[0].prior, [], []
    moments = sorted(time for time, _ in prior.shifts)
    stretches = np.searchsorted(moments, whole.times, "right")
    for offset in offsets:
        scale = Scale(offset).suited(whole.y, stretches)
        size = 1 + float(np.ptp(scale.standardised(whole.y))) ** 2
        prior = prior._replace(shifts=tuple((time, size) for time in moments))
        # Each starts where the last ended, which is near.
        prior, loss = climb(prior, sample, prior.features(times, inputs), scale.standardised(y))
        views.append(View(scale, prior, _NO_BELIEF))
        losses.append(loss + scale.log_stretch(y))
    views = [views[index] for index in np.argsort(losses)]
    share = float(np.exp(-((np.ptp(losses) / len(y) / _CLEAR_LEAD) ** 4)) / 2)
    if share < _LEAST_WEIGHT or len(views) == 1:
        return views[:1]
    return [views[0]._replace(weight=1 - share), views[1]._replace(weight=share)]


def _examined(view: View, past: Past, is_demand: bool) -> tuple:
    """The view after these rows, with any shifts that they show, and the verdict on each row."""
    for _ in range(_MOST_SHIFTS + 1):
        view, blocks = view.restarted(past.times[0]).after(*past)
        _, left_out, steps = System.of(view.prior).diagnose(blocks, past.valid)
        row = None if is_demand else _shift_in(steps, left_out, past)
        if row is None or len(view.prior.shifts) >= _MOST_SHIFTS:
            break
        view = view.shifted(past.times[row], steps.residual[row])
    # A demand is judged by the size of the others, since most of its errors are those of zeros.
    sizes = past.y / view.scale.spread if is_demand else left_out.residual
    valid, fence = _judged(past, sizes, left_out, view.prior.periods)
    return view, valid, fence, blocks, left_out.residual


def _shift_in(steps: Errors, left_out: Errors, past: Past) -> int | None:
    """The row at which the level most clearly steps, if that is no spike, and no common event."""
    count = np.cumsum(past.valid)
    may_step = past.valid & (count > SHIFT_ROWS) & (count <= count[-1] - SHIFT_ROWS + 1)
    scores = np.where(may_step & (np.diff(past.times, prepend=0) > 0), steps.scores, 0)
    row = int(scores.argmax())
    others = np.delete(scores, slice(max(row - 2, 0), row + 3))
    if len(others) < 8 or scores[row] < left_out.scores[past.valid][count[row] - 2 :][:2].max():
        return None
    usual = np.sort(others)[int(0.97 * len(others)) - 1] / 2.17**2
    return row if scores[row] > _SHIFT_DEVIATIONS**2 * max(usual, 0.8) else None


def _judged(past: Past, sizes: np.ndarray, errors: Errors, periods: tuple) -> tuple[np.ndarray, Fence]:
    times, inputs, y, _ = past
    everyone = np.ones(len(y), bool)
    rows = Rows(inputs, sizes[:, None], everyone * 1.0, np.arange(len(y)), everyone)
    places = np.column_stack([times, *(times % period for period in periods), inputs])
    echoes, columns = np.diff(y, prepend=np.nan) == 0, Errors(*np.array(errors)[..., None])
    are_out, reach, spread = outliers.judge(rows, columns, places, echoes)
    # What comes again a period later is a season, however few cycles there are to show it.
    found = np.flatnonzero(are_out)[-_MOST_COMPARED:]
    lags, misses = np.abs(times[found, None] - times[found]), errors.residual[found]
    are_alike = np.abs(misses[:, None] - misses) < np.abs(misses[:, None] + misses) / 2
    are_alike &= np.abs(errors.residual[found]) < _LARGEST_SEASON * spread
    for period in periods:
        are_out[found[(are_alike & (np.abs(lags - period) < 0.75)).any(axis=1)]] = False
    return ~are_out, Fence(np.zeros(0), np.zeros(0), reach, spread)
