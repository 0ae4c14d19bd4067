"""What one dictionary has learnt, how it predicts, and how it learns more rows."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._history.kept import BLOCK_ROWS, Kept
from .._history.outliers import Fence
from .._history.schedule import Schedule
from .._history.scoring import Errors
from .._history.table import Table
from .._history.tracker import Tracker
from .._methods.state import one_output
from .baseline import Baseline
from .fit import Fit, Prediction
from .index import Index
from .neighbours import Neighbourhoods
from .posterior import Posterior
from .settings import Settings

_SCORED_ROWS = 16  # of each block, where a prediction costs a search for neighbours
_PREDICTED_ROWS = 128  # at a time, to stay in the cache


class Neighbours(NamedTuple):
    """The valid kept rows, as the correction and the dictionary see them."""

    search: Index
    table: Table  # the correction's point, the dictionary's input, the targets and the weight

    @classmethod
    def of(cls, entries: np.ndarray, width: int) -> "Neighbours":
        return cls(Index.of(entries[:, :width]), Table(entries))

    def extended(self, entries: np.ndarray, width: int) -> "Neighbours":
        return Neighbours(self.search.extended(entries[:, :width]), self.table.extended(entries))


class Output(NamedTuple):
    """Targets that share a dictionary, and a classifier's classes, are one output.

    It takes rows as a table of cells, targets and a weight.
    """

    kept: Kept
    counts: np.ndarray  # of the rows that had each target
    seen: int = 0
    fit: Fit | None = None  # the next three are there whenever this is
    posterior: Posterior = None  # type: ignore[assignment]
    tracker: Tracker = None  # type: ignore[assignment]
    fence: Fence | None = None
    schedule: Schedule = Schedule()
    outliers: int = 0
    alarms: tuple[str, ...] = ()
    neighbours: Neighbours | None = None  # made from the rest, and so not saved
    pending: np.ndarray | None = None  # rows that an older file held apart

    @classmethod
    def empty(cls, width: int, targets: int) -> "Output":
        return cls(Kept(Table(np.zeros((0, width + targets + 4))), width), np.zeros(targets, int))

    def indexed(self) -> "Output":
        if self.fit is None or self.fit.correction is None:
            return self._replace(neighbours=None)
        rows = self.fit.prepared((every := self.kept.rows).take(every.valid), self.posterior.noise)
        entries = _entries(self.fit, rows.inputs, rows.numbers, rows.targets, rows.weights)
        return self._replace(neighbours=Neighbours.of(entries, rows.inputs.shape[1] + 1))

    def part(self, index: int) -> "Output":
        """What it has learnt of one of its targets."""
        width, one = self.kept.width, slice(index, index + 1)
        table = self.kept.table.values[:, np.r_[:width, width + index, -4:0]]
        new = self._replace(kept=Kept(Table(table), width), counts=self.counts[one])
        if self.fit is None:
            return new
        (offset, scale, trend, _), local = self.fit.baseline, self.fit.correction
        baseline = Baseline(
            offset[one], scale[one], trend and trend._replace(slopes=trend.slopes[:, one])
        )
        local = local and local._replace(levels=local.levels[one])
        fence = self.fence and self.fence._replace(
            reach=self.fence.reach[:, one], spread=self.fence.spread[one]
        )
        return new._replace(
            fit=self.fit._replace(baseline=baseline, correction=local),
            posterior=Posterior(one_output(self.posterior.state, index)),
            tracker=self.tracker.part(index),
            fence=fence,
        ).indexed()

    def predict(self, settings: Settings, cells: np.ndarray, calibrated: bool = True) -> Prediction:
        """With nothing learnt, it is standard normal."""
        if (fit := self.fit) is None:
            zeros = np.zeros((len(cells), len(self.counts)))
            return Prediction(zeros, zeros, zeros, zeros + 1, zeros)
        calibration = self.tracker.calibration if calibrated else 1.0
        count, posterior, means = settings.neighbour_count, self.posterior, None

        def some(cells: np.ndarray) -> Prediction:
            X, extra = fit.features(cells)
            forecast, near = posterior.forecast(fit.mapped(X)), None
            if self.neighbours is not None:
                near = self._neighbourhoods(X, forecast.mean, count, means)
            dictionary = forecast.mean, forecast.variance, posterior.noise
            return fit.predict(np, X, extra, dictionary, near, calibration)

        if len(cells) <= _PREDICTED_ROWS:
            return some(cells)
        if self.neighbours and len(cells) * count > len(self.neighbours.table.values):
            means = self.neighbours_means()
        starts = range(0, len(cells), _PREDICTED_ROWS)
        parts = [some(cells[start : start + _PREDICTED_ROWS]) for start in starts]
        return Prediction(*map(np.concatenate, zip(*parts, strict=True)))

    def neighbours_means(self) -> np.ndarray:
        assert self.neighbours is not None
        table, width = self.neighbours.table.values, self.posterior.state.num_features
        chunks = np.array_split(table[:, width + 1 : 2 * width + 1], 1 + len(table) // 1024)
        return np.concatenate([self.posterior.means(chunk) for chunk in chunks])

    def _neighbourhoods(
        self, X: np.ndarray, mean: np.ndarray, count: int, means: np.ndarray | None
    ) -> Neighbourhoods:
        assert self.fit and self.fit.correction and self.neighbours
        width, (index, table) = X.shape[1], self.neighbours
        points = self.fit.correction.points(np, X, np.full(len(X), float(self.seen)))
        rows = table.values.take(slots := index.nearest(points, count), axis=0)
        if means is None:
            inputs = rows[..., width + 1 : 2 * width + 1].reshape(-1, width)
            fitted = self.posterior.means(inputs).reshape(len(X), count, -1)
        else:
            fitted = means.take(slots, axis=0)
        return Neighbourhoods(
            np.concatenate([points[:, None], rows[..., : width + 1]], axis=1),
            np.concatenate([mean[:, None], fitted], axis=1),
            rows[..., 2 * width + 1 : -1],
            rows[..., -1],
        )

    def learn(self, settings: Settings, table: np.ndarray) -> "Output":
        """Rows within one block. One that is to be scored with its neighbours goes alone."""
        output, is_scored = self, self.neighbours is not None and not settings.classifies
        while len(table):
            alone = is_scored and output.seen % BLOCK_ROWS < _SCORED_ROWS
            count = 1 if alone else len(table)
            output, table = output._learn(settings, table[:count], alone), table[count:]
        return output

    def _learn(self, settings: Settings, table: np.ndarray, is_scored: bool) -> "Output":
        (kept, counts, seen, fit, posterior, tracker), width = self[:6], self.kept.width
        cells, targets, weights = table[:, :width], table[:, width:-1], table[:, -1]
        numbers, valid = np.arange(seen, seen + len(table)), np.ones(len(table), bool)
        fence, outliers, neighbours = self.fence, self.outliers, self.neighbours
        if fit is not None:
            X, extra = fit.features(cells)
            y, precisions = (
                fit.baseline.removed(X, targets),
                1 / (1 / weights + extra / posterior.noise),
            )
            data = Rows(fit.mapped(X), y, precisions, numbers, valid)
            step = self._screened(Rows(cells, targets, weights, numbers, valid), data)
            if is_scored:
                prediction = self.predict(settings, cells, calibrated=False)
            elif is_scored := neighbours is None and not settings.classifies:
                dictionary = step.mean, step.variance, posterior.noise
                prediction = fit.predict(np, X, extra, dictionary, None, 1.0)
            posterior, fence, valid, scored = step.posterior, step.fence, step.valid, tracker.scored
            outliers += len(valid) - int(np.count_nonzero(valid))
            is_news = ~(step.stuck | kept.repeated_by(table))
            if is_scored:
                scored = scored.extended(fit.scored(prediction, targets, weights)[valid & is_news])
            errors = np.vecdot(step.residual, step.residual) / y.shape[1]
            errors = tracker.errors.extended(np.where(is_news, errors, np.nan)[:, None])
            tracker = Tracker(tracker.calibration, scored, errors, tracker.shape)
            if neighbours is not None:
                entries = _entries(fit, X, numbers, y, precisions)[valid]
                neighbours = neighbours.extended(entries, X.shape[1] + 1)
        kept = kept.extended(table, numbers, valid, settings.seed)
        learnt = kept, counts + len(table), seen + len(table), fit, posterior, tracker, fence
        return Output(*learnt, self.schedule, outliers, self.alarms, neighbours)

    def _screened(self, rows: Rows, data: Rows) -> "_Step":
        """Learn the prepared `data`, but for the `rows` that their predictions show to be bad.

        An outlier spoils the predictions after it. So the rows are run again until the verdicts
        hold, which each run makes true of more of them.
        """
        assert self.fit is not None
        old, fence, scale, stuck = self.posterior, self.fence, self.fit.baseline.scale, ~rows.valid
        if rows.length == 1:
            mean = (forecast := old.forecast(data.inputs)).mean
            residual = (data.targets - mean) * scale
            if fence is None or fence.is_ordinary(rows.inputs, residual):
                new = old.stepped(data.inputs, data.targets, data.weights.item())
                return _Step(new, fence, mean, forecast.variance, residual, rows.valid, stuck)
        valid = rows.valid if fence is None else ~fence.beyond(rows.inputs)
        for _ in range(rows.length + 1):
            new, mean, variance = old.learn(data := data._replace(valid=valid))
            total = (variance + old.noise / data.weights)[:, None] * self.tracker.calibration
            errors = Errors(data.targets - mean, total).scaled(scale)
            if self.fence is not None:
                fence, valid, stuck = self.fence.screen(rows, errors)
            if (valid == data.valid).all():
                break
        return _Step(new, fence, mean, variance, errors.residual, valid, stuck)


class _Step(NamedTuple):
    """After some rows, and how the dictionary predicted each just before."""

    posterior: Posterior
    fence: Fence | None
    mean: np.ndarray
    variance: np.ndarray
    residual: np.ndarray  # in the targets' units
    valid: np.ndarray
    stuck: np.ndarray


def _entries(
    fit: Fit, X: np.ndarray, numbers: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    assert fit.correction is not None
    parts = fit.correction.points(np, X, numbers), fit.mapped(X), y, weights[:, None]
    return np.concatenate(parts, axis=1)
