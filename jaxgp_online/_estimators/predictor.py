"""Predictions from a learner and the rows that are pending after it."""

from typing import NamedTuple

import jax
import numpy as np

from .._base.host import on_host
from .._base.rows import Field
from .._methods import Dictionary, State
from .._verbs.prediction import predict
from .correcting import neighbour_count
from .cursors import Cursor, advanced, cursor_at
from .fit import Fit, by_output, means
from .learner import Learner, take
from .neighbours import Moments, Neighbourhoods, uncorrected, with_numbers
from .outliers import Fence
from .settings import Settings

_MOST_SINGLE_STEPS = 8  # more are quicker in one `update`
_KRIGED_ROWS, _SEARCHED_ROWS = 64, 16_384  # at a time, for the cache and for memory


class Prediction(NamedTuple):
    """In the targets' units, with a column for each output."""

    mean: Field
    near: Field  # the parts of the function's variance: the neighbours' and the dictionary's,
    far: Field
    own: Field  # and what missing cells and the trend add to each row alone
    noise: Field

    def variance(self, noise: bool) -> Field:
        latent = self.near + self.far + self.own
        return latent + self.noise if noise else latent


def in_target_units(
    fit: Fit, X: Field, moments: Moments, extra: Field, calibration: Field
) -> Prediction:
    baseline = fit.baseline
    factor = calibration * baseline.scale**2
    own = extra if baseline.trend is None else extra + baseline.trend.doubt(X)
    variances = (factor * part for part in (moments.near, moments.far, own, moments.noise))
    return Prediction(baseline.restored(X, moments.mean), *variances)


class _Tip(NamedTuple):
    """The committed state, advanced by the first so many pending rows."""

    applied: int
    cursor: Cursor
    fence: Fence | None
    outliers: int = 0


class Predictor:
    """It follows the pending rows as they grow. Threads may share it: it only caches."""

    def __init__(self, learner: Learner, fit: Fit, settings: Settings) -> None:
        self.learner, self.fit, self.correction = learner, fit, learner.correction
        self.noise, self.count, self.seen = fit.noise, neighbour_count(settings), learner.seen
        # A classifier's link was tuned on the variances as they are.
        self.calibration = 1.0 if settings.classifies else learner.calibration
        if self.correction is not None:
            self.index = learner.indexed(fit, self.correction)
        self._width, self._is_plain = len(learner.lowest), fit.encoding.is_plain
        self._is_plain &= self._width == len(fit.encoding.kinds)
        self._start = self._tip = _Tip(0, cursor_at(fit.state), learner.fence)

    @on_host()
    def state(self, pending: np.ndarray) -> State:
        return self._caught_up(pending, 0).cursor.state()

    @on_host()
    def outlier_count(self, pending: np.ndarray) -> int:
        return self.learner.outlier_count + self._caught_up(pending, 0).outliers

    def dictionary(self, pending: np.ndarray) -> Dictionary:
        with on_host():
            kept = jax.device_get(self.state(pending).dictionary)
        targets = self.fit.baseline.restored(kept.inputs, by_output(kept.targets))
        return kept._replace(targets=targets.reshape(kept.targets.shape))

    @on_host()
    def predict(self, pending: np.ndarray, cells: np.ndarray) -> Prediction:
        state, (X, extra) = self.state(pending), self.fit.encoding.features(cells)
        mean, variance = map(by_output, jax.device_get(predict(state, X)))
        if self.correction is None:
            moments = uncorrected(mean, variance, self.noise)
        else:
            points = with_numbers(X, self.seen + len(pending))
            parts = [
                self._corrected(
                    state, *(a[start : start + _SEARCHED_ROWS] for a in (points, mean, variance))
                )
                for start in range(0, len(X), _SEARCHED_ROWS)
            ]
            moments = Moments(*map(np.concatenate, zip(*parts, strict=True)))
        return in_target_units(self.fit, X, moments, extra[:, None], self.calibration)

    def predict_one(self, pending: np.ndarray, cells: np.ndarray) -> Prediction:
        with on_host():
            cursor = self._caught_up(pending, _MOST_SINGLE_STEPS).cursor
            x, extra = self._features(cells)
            mean, variance = cursor.moments(x)
            if self.correction is None:
                moments = Moments(mean, 0.0, variance, self.noise)
            else:
                index, point = self.index, np.append(x, self.seen + len(pending))
                slots = index.nearest_to(point, self.count)
                points = np.concatenate([point[None], index.points.take(slots, 0)])
                fitted = cursor.means_near(points[:, :-1])
                rest = index.targets.take(slots, 0), index.weights.take(slots), variance
                moments = self.correction.apply(np, Neighbourhoods(points, fitted, *rest))
        return in_target_units(self.fit, x, moments, extra, self.calibration)

    def _features(self, cells: np.ndarray) -> tuple[np.ndarray, float]:
        if self._is_plain and (total := cells.dot(cells)) == total:
            return cells, 0.0
        X, extra = self.fit.encoding.features(cells[None])
        return X[0], extra.item()

    def _corrected(self, state: State, points: Field, mean: Field, variance: Field) -> Moments:
        index, correction = self.index, self.correction
        assert correction is not None
        slots, fitted = index.nearest(points, self.count), np.zeros_like(index.targets)
        needed = np.flatnonzero(np.bincount(slots.ravel()))
        fitted[needed] = means(state, index.points[needed, :-1])
        parts = []
        for start in range(0, len(points), _KRIGED_ROWS):
            near, some = slots[start : start + _KRIGED_ROWS], slice(start, start + _KRIGED_ROWS)
            with_query = [
                np.concatenate([own[some, None], others.take(near, 0)], axis=1)
                for own, others in ((points, index.points), (mean, fitted))
            ]
            rest = index.targets.take(near, 0), index.weights.take(near), variance[some, :1]
            parts.append(correction.apply(np, Neighbourhoods._make([*with_query, *rest])))
        return Moments(*map(np.concatenate, zip(*parts, strict=True)))

    def _caught_up(self, pending: np.ndarray, most_single: int) -> _Tip:
        tip = self._tip
        if tip.applied > len(pending):  # another thread has gone ahead
            tip = self._start
        while 0 < len(pending) - tip.applied <= most_single:
            if (moved := self._after_ordinary_row(tip, pending[tip.applied])) is None:
                break
            tip = moved
        if tip.applied < len(pending):
            rows = self.learner.rows_of(pending[tip.applied :], tip.applied)
            fit, calibration = (
                self.fit._replace(state=tip.cursor.state()),
                self.learner.monitor.calibration,
            )
            state, fence, data, _ = take(fit, tip.fence, calibration, rows)
            if self.correction is not None:
                good = data.take(data.valid)
                points = with_numbers(good.inputs, good.numbers)
                self.index.add(
                    good.numbers - self.seen, points, by_output(good.targets), good.weights
                )
            outliers = tip.outliers + int((~data.valid).sum())
            tip = _Tip(len(pending), cursor_at(state), fence, outliers)
        self._tip = tip
        return tip

    def _after_ordinary_row(self, tip: _Tip, row: np.ndarray) -> _Tip | None:
        """`take` for one row that is no suspect, or else `None`."""
        x, extra = self._features(row[: self._width])
        y = self.fit.baseline.removed(x, row[None, self._width : -1])[0]
        if tip.fence and not tip.fence.is_ordinary(row[:-1], y - tip.cursor.moments(x)[0]):
            return None
        weight = row.item(-1) / (1 + row.item(-1) * extra / self.noise)
        if self.correction is not None:
            self.index.add(tip.applied, np.append(x, self.seen + tip.applied), y, weight)
        return _Tip(tip.applied + 1, advanced(tip.cursor, x, y, weight), tip.fence, tip.outliers)
