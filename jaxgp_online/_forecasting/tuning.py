"""From a series' kept rows to all that forecasting needs, as a pure function."""

from typing import NamedTuple

import numpy as np

from .._history.outliers import Fence
from .._history.scoring import Errors
from .._history.tracker import MOST_SCORED, Tracker
from . import shocks
from .kalman import Belief, Block, System
from .periods import with_found
from .prior import Prior
from .search import Sample, climb
from .views import Demand, Past, Scale, View, blended

_ROUNDS, _MOST_SHIFTS = 4, 8
_MATERIAL_SHARE = 0.1  # of the squared errors, for new verdicts on outliers to need a new search
_COMMON_ZEROS, _FORESEEN_SHARE = 0.03, 0.75
# Growth seldom stays exponential, so the plain view keeps its half until logs lead by about this
# log likelihood a row. Logs, whose trend is the bolder, give way to a small lead in all.
_CLEAR_ROW_LEAD, _CLEAR_LEAD = 2.0, 12.0
_LEAST_WEIGHT = 0.05
_FEW_ROWS = 64  # whose errors may widen the intervals, but not narrow them
_CANCELLED = 0.25  # of the variance, times a second view's weight: their errors partly cancel
_NO_BELIEF = Belief.empty(0.0, 0)


class Fit(NamedTuple):
    views: tuple[View, ...]  # the first judges rows
    fence: Fence  # in its standardised units
    tracker: Tracker  # whose outputs are the views
    demand: Demand | None
    floor: float

    @property
    def periods(self) -> tuple[float, ...]:
        return self.views[0].prior.periods

    def described(
        self, times: np.ndarray, inputs: np.ndarray, seen: int, levels: np.ndarray
    ) -> np.ndarray:
        """The mean, the deviation and the quantiles. `levels` has a column, or one for each row."""
        if self.demand:  # whose errors are too far from normal for the tracker's factor
            scale, (mean, variance) = self.views[0].scale, self.views[0].predict(times, inputs)
            return self.demand.described(scale.restored(mean), variance * scale.spread**2, levels)
        share, moments = 1 - _CANCELLED * (1 - self.views[0].weight), []
        for view, factor in zip(self.views, self.tracker.calibration, strict=True):
            mean, variance = view.predict(times, inputs)
            moments.append((mean, variance * max(share * factor, seen < _FEW_ROWS)))
        return blended(self.views, moments, levels, self.floor)

    def admits(self, y: np.ndarray) -> bool:
        """Whether it can describe these values. One that has seen no spread cannot."""
        if np.isinf(self.fence.spread[0]) and (y != self.views[0].scale.centre).any():
            return False
        return all(((y >= self.floor) & view.scale.supports(y)).all() for view in self.views)


def tune(past: Past, lots: np.ndarray, periods: tuple, finds: bool) -> tuple[Fit, np.ndarray]:
    """The fit, and which rows are not outliers. If it `finds` periods, it adds to those given."""
    times, inputs, y, _ = past = past._replace(valid=~shocks.gross_outliers(past, periods))
    calm = y.clip(y[past.valid].min(), y[past.valid].max())
    if finds:
        periods = with_found(times, np.log(calm) if calm.min() > 0 else calm, periods)
    is_demand = calm.min() == 0 < calm.max() and _has_chance_zeros(times, y, periods)
    prior = Prior.of(times, periods, inputs.shape[1])
    for _ in range(_ROUNDS):
        views = _searched(prior, past, lots, takes_logs=not is_demand)
        views[0], left_out = _with_shifts(views[0], past, _MOST_SHIFTS * (not is_demand))
        amounts = y / views[0].scale.spread if is_demand else None
        are_out, fence = shocks.outliers_in(past, left_out, periods, amounts)
        are_changed, past = are_out == past.valid, past._replace(valid=~are_out)
        has_shifted, prior = len(views[0].prior.shifts) > len(prior.shifts), views[0].prior
        if not has_shifted and left_out.scores[are_changed].sum() < _MATERIAL_SHARE * len(y):
            break
    # The last verdicts came after the last search, and the other view may not suit them.
    views = [views[0]._replace(weight=1.0)] if has_shifted else views
    past = past._replace(valid=past.valid & np.all([v.scale.supports(y) for v in views], axis=0))
    errors = []
    for index, view in enumerate(views):
        views[index], blocks = view.restarted(times[0]).after(*past)
        errors.append(errors_of(blocks))
    # The first rows are predicted by the prior alone, and say nothing of the intervals.
    telling = past.valid & (np.arange(len(y)) >= min(min(periods, default=0) + 2, len(y) // 2))
    scored = scored_by(errors)[telling][-MOST_SCORED:]
    unbounded = np.outer([-np.inf, np.inf], np.ones(len(views)))
    tracker, kept = Tracker.of(scored, errors[0].scores[telling, None], unbounded), y[past.valid]
    demand = None
    if is_demand and kept.min() == 0 < kept.max():
        demand = Demand.of(kept, (y - left_out.residual * views[0].scale.spread)[past.valid])
    has_floor = kept.min() == 0 or any(view.scale.offset is not None for view in views)
    return Fit(tuple(views), fence, tracker, demand, 0 if has_floor else -np.inf), past.valid


def errors_of(blocks: list[Block]) -> Errors:
    return Errors(*np.concatenate([block.errors for block in blocks], axis=1))


def scored_by(errors: list[Errors]) -> np.ndarray:
    """As a `Tracker` holds them."""
    residuals, variances = np.transpose(errors, (1, 2, 0))
    return np.hstack([0 * residuals, variances, residuals])


def _has_chance_zeros(times: np.ndarray, y: np.ndarray, periods: tuple) -> bool:
    """Those of a closed day, or before a launch, follow from the row a period or a step before."""
    are_zero = y == 0

    def is_foreseen(lag: float) -> bool:
        before = are_zero[np.searchsorted(times, times - lag - 0.5)]
        return np.sum(are_zero & before) > _FORESEEN_SHARE * are_zero.sum() and (
            np.sum(~are_zero & ~before) > _FORESEEN_SHARE * np.sum(~are_zero)
        )

    return are_zero.mean() > _COMMON_ZEROS and not any(map(is_foreseen, (1, *periods)))


def _searched(prior: Prior, past: Past, lots: np.ndarray, takes_logs: bool) -> list[View]:
    """The plain view and that in logs, as far as each is likely, and the likelier first."""
    whole = past.take(past.valid)
    sample = Sample.of(prior, whole.times, lots[past.valid])
    times, inputs, y, _ = whole.take(sample.rows)
    offsets: list[float | None] = [None]
    if takes_logs and 0 <= whole.y.min() < whole.y.max():
        offsets.append(0.0 if whole.y.min() else float(whole.y.mean()) / 10)
    views, losses = [], []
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
    clear = _CLEAR_LEAD if views[0].scale.offset is None else _CLEAR_ROW_LEAD * len(y)
    share = float(np.exp(-((np.ptp(losses) / clear) ** 4)) / 2)
    if share < _LEAST_WEIGHT or len(views) == 1:
        return views[:1]
    return [views[0]._replace(weight=1 - share), views[1]._replace(weight=share)]


def _with_shifts(view: View, past: Past, most: int) -> tuple[View, Errors]:
    """The view with any shifts that these rows show, and its left-out errors."""
    while True:
        view, blocks = view.restarted(past.times[0]).after(*past)
        _, left_out, steps = System.of(view.prior).diagnose(blocks, past.valid)
        if (
            len(view.prior.shifts) >= most
            or (row := shocks.shift_in(past, steps, left_out)) is None
        ):
            return view, left_out
        if past.valid[row:].sum() >= shocks.SHIFT_ROWS:
            view = view.shifted(past.times[row], steps.residual[row])
        else:  # too new to tell from outliers, which would vouch for each other
            past = past._replace(valid=past.valid & (np.arange(len(past.y)) < row))
