"""What one output has learnt from its committed rows, and how it takes a block more."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field, Rows
from .._methods import Layout, State
from . import examples
from .baseline import target_variance
from .correcting import errors_of, neighbour_count
from .fit import Errors, Fit, by_output, streamed
from .index import Index
from .kept import Kept, merged, repeats
from .link import Link
from .monitor import Monitor, calibrated
from .neighbours import Correction, with_numbers
from .outliers import Fence
from .settings import AUTO, Settings

SCORED_ROWS, SCORES = 16, 768  # of each block, and in all, on which a correction is calibrated
OUTLIER, LOST, CHANGED = "outlier", "lost", "changed"
_BARELY_FADING = 20  # rows of half-life per dictionary point


class Learner(NamedTuple):
    """Between calls its arrays are NumPy's."""

    fit: Fit | None
    kept: Kept
    monitor: Monitor
    tuned_at: int  # the rows seen at the last search, or 0
    input_scale: np.ndarray  # the cells' deviations at the last tuning, or 0 where constant
    lowest: np.ndarray
    highest: np.ndarray
    fence: Fence | None = None
    correction: Correction | None = None
    scores: np.ndarray = np.zeros((0, 1))  # the correction's latest squared scores
    link: Link | None = None
    forgotten: int = 0  # the rows before the last restart
    outlier_count: int = 0
    alarms: tuple[str, ...] = ()

    @classmethod
    def empty(cls, size: int, width: int, outputs: tuple[int, ...]) -> "Learner":
        far, kept = np.full(width, np.inf), Kept.empty(size, Layout(width, outputs, np.float64))
        return cls(None, kept, Monitor(), 0, np.zeros(width), far, -far)

    @property
    def seen(self) -> int:
        return self.kept.seen

    @property
    def calibration(self) -> Field:
        if self.correction is None:
            return self.monitor.calibration
        scores = self.scores[~np.isnan(self.scores[:, 0])]
        return calibrated(scores, scores[-2 * SCORED_ROWS :]) if len(scores) else 1.0

    def rows_of(self, table: np.ndarray, start: int = 0) -> Rows:
        """Those that follow the committed ones by `start`. A table has cells, targets, weight."""
        width, numbers = len(self.lowest), self.seen + start + np.arange(len(table))
        targets = table[:, width:-1].reshape(-1, *self.kept.newest.rows.targets.shape[1:])
        return Rows(table[:, :width], targets, table[:, -1], numbers, numbers >= 0)

    def indexed(self, fit: Fit, correction: Correction) -> Index:
        rows = merged(self.kept.rows())[0]
        return Index(fit.prepared(rows.take(rows.valid)), correction.rates)

    def keeping(self, settings: Settings, rows: Rows) -> "Learner":
        """With these rows kept, and those that are not valid counted as outliers."""
        kept, cells = self.kept, rows.inputs[rows.valid]
        kept = kept._replace(outliers=np.r_[kept.outliers, rows.numbers[~rows.valid]])
        offered = rows._replace(valid=np.ones(rows.length, bool))
        return self._replace(
            kept=kept.extended(offered, settings.half_life is not None, settings.seed),
            lowest=np.fmin.reduce(np.vstack([self.lowest, cells])),
            highest=np.fmax.reduce(np.vstack([self.highest, cells])),
            outlier_count=self.outlier_count + int((~rows.valid).sum()),
        )

    def alarmed(self, alarm: str, condition: bool) -> "Learner":
        is_new = condition and alarm not in self.alarms
        return self._replace(alarms=(*self.alarms, alarm)) if is_new else self

    def widened(self, count: int) -> "Learner":
        far = np.full(count, np.inf)
        return self._replace(
            kept=self.kept.widened(count),
            input_scale=np.r_[self.input_scale, np.zeros(count)],
            lowest=np.r_[self.lowest, far],
            highest=np.r_[self.highest, -far],
        )


class Taken(NamedTuple):
    state: State
    fence: Fence | None
    rows: Rows  # prepared, with the outliers not valid
    errors: Errors


def take(fit: Fit, fence: Fence | None, calibration: Field, rows: Rows) -> Taken:
    """Learn rows of cells, but for those that the prediction just before them shows to be bad.

    An outlier spoils the predictions after it. So the rows are run again until the verdicts hold,
    which each run makes true of more of them.
    """
    data, after = fit.prepared(rows), fence
    if fence is not None:
        data = data._replace(valid=~np.logical_or(*fence.beyond(rows)))
    for _ in range(rows.length + 1):
        state, errors = streamed(fit.state, data)
        if fence is None:
            break
        after, judged = fence.screen(rows, errors, calibration)
        if (judged.valid == data.valid).all():
            break
        data = data._replace(valid=judged.valid)
    return Taken(state, after, data, errors)


def learn_block(old: Learner, settings: Settings, table: np.ndarray, scored: bool) -> Learner:
    """`scored` says whether this block may still be among those that calibrate the correction."""
    rows, fit = old.rows_of(table), old.fit
    if fit is None:
        return old.keeping(settings, rows)
    state, fence, data, errors = take(fit, old.fence, old.monitor.calibration, rows)
    rows, fresh = rows._replace(valid=data.valid), ~repeats(rows)
    if old.fence is not None:  # a sentinel that goes on is no change in the function
        fresh &= ~old.fence.stuck(rows)
    fades = (fit.half_life or np.inf) < _BARELY_FADING * settings.capacity
    forgets, age = fades or settings.half_life == AUTO, old.seen - old.tuned_at
    lost = not fades and _is_lost(old, settings, rows.take(data.valid), errors.take(data.valid))
    monitor = old.monitor.observed(errors, fresh, data.valid, age=age, lost=lost)
    new = old.keeping(settings, rows)
    new = new._replace(fit=fit._replace(state=state), fence=fence, monitor=monitor)
    if old.correction is not None:
        # Every block takes the same room, so the scores span the same rows however they were cut.
        scores = np.full((SCORED_ROWS, old.scores.shape[1]), np.nan)
        first = data.take(np.flatnonzero(data.valid & fresh)[:SCORED_ROWS])
        if scored and first.length and not settings.classifies:
            scores[: first.length] = _scores(old, fit, old.correction, settings, first)
        new = new._replace(scores=np.r_[old.scores, scores][-SCORES:])
    if fence is not None and not (monitor.surprising_blocks or fence.run):
        new = new.alarmed(OUTLIER, fence.alarms(rows, errors))
    new = new.alarmed(LOST, not forgets and monitor.is_lost)
    return new.alarmed(CHANGED, not forgets and monitor.has_changed and monitor.was_sure)


def _scores(
    learner: Learner, fit: Fit, correction: Correction, settings: Settings, rows: Rows
) -> np.ndarray:
    """The whole predictor's squared scores on these prepared rows, each before it is learnt."""
    index, places = learner.indexed(fit, correction), np.arange(rows.length)
    index.add(
        places, with_numbers(rows.inputs, rows.numbers), by_output(rows.targets), rows.weights
    )
    count = neighbour_count(settings)
    sample = examples.in_turn(index, index.committed + places, count, fit.state, rows)
    return errors_of(correction, sample).scores


def _is_lost(learner: Learner, settings: Settings, rows: Rows, errors: Errors) -> bool:
    """Whether these rows lie beyond all earlier ones, and are predicted poorly."""
    beyond = ((learner.lowest > rows.inputs) | (learner.highest < rows.inputs)).any(axis=1)
    if learner.fit is None or learner.seen <= settings.capacity or 2 * beyond.sum() <= rows.length:
        return False
    kept = learner.kept.rows()
    chance = target_variance(learner.fit.baseline.scaled(kept.targets[kept.valid]))
    return bool(np.mean(errors.residual**2) > max(0.5 * chance, 2 * learner.monitor.expected))
