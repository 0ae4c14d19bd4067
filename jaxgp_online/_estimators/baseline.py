"""What is taken off the targets before the dictionary learns them: a level, a scale and a trend."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field, Rows
from .._features.encoding import Encoding, varies

MOST_CLASSES = 128
_CLASS_COLUMNS = (1, 16, MOST_CLASSES)  # few, since each is compiled
_LEAST_TREND_SHARE = 0.5  # of the variance; a weaker trend is no guide beyond the rows
_LEAST_SIGNAL_SHARE = 0.75  # of what is not noise; a function that bends more is easier without
_ROWS_PER_SLOPE = 4
_SLOPE_DOUBT = 0.5  # beyond the rows, as a share of each slope


class Trend(NamedTuple):
    slopes: np.ndarray  # of shape (features, outputs)
    origin: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def at(self, X: Field) -> Field:
        return (X - self.origin) @ self.slopes

    def doubt(self, X: Field) -> Field:
        """The variance of its error, which is 0 among the rows that it was fitted to."""
        beyond = X - X.clip(self.lowest, self.highest)
        return _SLOPE_DOUBT**2 * (beyond**2 @ self.slopes**2)


class Baseline(NamedTuple):
    """Targets are `offset + scale * (trend + f)`, with a column for each output.

    Labels are first made into indicators: of the second class if there are two, or else of each.
    """

    offset: np.ndarray
    scale: np.ndarray
    trend: Trend | None = None
    classes: np.ndarray | None = None  # their sorted cells

    @classmethod
    def of(cls, rows: Rows, are_labels: bool) -> "Baseline":
        classes = np.unique(rows.targets) if are_labels else None
        y = cls(np.zeros(1), np.ones(1), None, classes).scaled(rows.targets)
        offset = np.where(varies(y), np.average(y, axis=0, weights=rows.weights), y[0])
        # One kernel serves all of the outputs, so they need one scale.
        own_units = are_labels or y.shape[1] == 1
        scale = np.ones(len(offset)) if own_units else np.sqrt([*map(target_variance, y.T)])
        return cls(offset, scale, None, classes)

    def with_trend(self, encoding: Encoding, rows: Rows, noise: float) -> "Baseline":
        """With a plane through these rows of features, if it is most of what can be predicted."""
        X, y, live = rows.inputs, self.scaled(rows.targets), encoding.deviation > 0
        if not 0 < _ROWS_PER_SLOPE * (live.sum() + 1) <= len(y) or not live.any():
            return self
        centre, root = np.average(X, axis=0, weights=rows.weights), np.sqrt(rows.weights)[:, None]
        design, y = root * (X - centre)[:, live] / encoding.deviation[live], root * y
        variances, axes = np.linalg.eigh(design.T @ design)
        projections = axes.T @ (design.T @ y)
        ridges = rows.weights.sum() * np.logspace(-6, 0, 7)[:, None]
        shares = variances / (variances + ridges)
        explained = (1 + ridges / (variances + ridges)) / (variances + ridges) @ projections**2
        total = np.sum(y**2)
        errors = (total - explained.sum(1)) / (1 - (shares.sum(1) + 1) / len(y)) ** 2  # GCV
        predictable = total - noise * y.size
        if total - errors.min() <= max(
            _LEAST_TREND_SHARE * total, _LEAST_SIGNAL_SHARE * predictable
        ):
            return self
        slopes = np.zeros((X.shape[1], y.shape[1]))
        slopes[live] = axes @ (projections / (variances + ridges[errors.argmin()])[:, None])
        slopes[live] /= encoding.deviation[live, None]
        return self._replace(trend=Trend(slopes, centre, X.min(axis=0), X.max(axis=0)))

    def scaled(self, targets: np.ndarray) -> np.ndarray:
        y = targets.reshape(len(targets), targets[:1].size or len(self.offset))
        if self.classes is not None:
            marked = self.classes[-1:] if len(self.classes) <= 2 else self.classes
            width = next(width for width in _CLASS_COLUMNS if width >= len(marked))
            y = np.pad(y == marked, ((0, 0), (0, width - len(marked)))).astype(float)
        return (y - self.offset) / self.scale

    def removed(self, X: np.ndarray, targets: np.ndarray) -> np.ndarray:
        y = self.scaled(targets)
        return y if self.trend is None else y - self.trend.at(X)

    def restored(self, X: Field, f: Field) -> Field:
        return self.offset + self.scale * (f if self.trend is None else f + self.trend.at(X))


def target_variance(y: np.ndarray) -> float:
    """The mean variance, or for targets that are constant so far, a guess from their size."""
    if varies(y).any():
        return float(y.var(axis=0).mean())
    return float(np.mean(y[0] ** 2) or 1) / len(y) ** 2
