"""What is taken off the targets before the dictionary learns them: a level, a scale and a plane."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field, Rows
from .._features.encoding import varies

MOST_CLASSES = 128
_SLOPE_DOUBT = 0.5  # beyond the rows, as a share of each slope


class Trend(NamedTuple):
    slopes: np.ndarray  # of shape (features, outputs)
    origin: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def at(self, X: Field) -> Field:
        return (X - self.origin).dot(self.slopes)

    def doubt(self, X: Field) -> Field:
        """The variance of its error, which is 0 among the rows that it was fitted to."""
        beyond = X - X.clip(self.lowest, self.highest)
        return (beyond * beyond).dot((_SLOPE_DOUBT * self.slopes) ** 2)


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
        y = rows.targets if classes is None else _indicators(rows.targets, classes)
        offset = np.where(varies(y), np.average(y, axis=0, weights=rows.weights), y[0])
        # One kernel serves all of the outputs, so they need one scale.
        own_units = are_labels or y.shape[1] == 1
        scale = np.ones(len(offset)) if own_units else np.sqrt([*map(target_variance, y.T)])
        return cls(offset, scale, None, classes)

    def outputs(self, targets: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return targets
        marked = _indicators(targets, self.classes)
        return np.pad(marked, ((0, 0), (0, len(self.offset) - marked.shape[1])))

    def removed(self, X: np.ndarray, targets: np.ndarray) -> np.ndarray:
        y = (self.outputs(targets) - self.offset) / self.scale
        return y if self.trend is None else y - self.trend.at(X)

    def restored(self, X: Field, f: Field) -> Field:
        return self.offset + self.scale * (f if self.trend is None else f + self.trend.at(X))


def target_variance(y: np.ndarray) -> float:
    """The mean variance, or for targets that are constant so far, a guess from their size."""
    if varies(y).any():
        return float(y.var(axis=0).mean())
    return float(np.mean(y[0] ** 2) or 1) / len(y) ** 2


def _indicators(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return (labels == (classes[-1:] if len(classes) <= 2 else classes)).astype(float)
