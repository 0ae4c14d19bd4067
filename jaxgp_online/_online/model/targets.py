"""From targets to the standardised values that the model learns, and back."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field, Rows
from ..._features.encoding import varies
from .labels import Sites

_LEAST_LOG_RANGE = 1.5  # a ratio of targets, below which their log is nearly a straight line
_MOST_ZEROS = 0.05  # of the rows


class Logs(NamedTuple):
    """For a positive target that is modelled in logs. Each array has an entry for each output."""

    floor: Field  # which stands in for a target that is not positive
    knee: Field  # the log past which the target grows along a line, so that it stays finite
    calibration: Field = 1.0  # of the log's variance
    most_variance: Field = np.inf  # of the log, that may raise the mean
    has_zeros: Field = False

    @classmethod
    def of(cls, y: np.ndarray) -> "Logs":
        """The target may grow by the factor that it has spanned, or tenfold, before the knee."""
        low, high = _positive_range(y)
        knee = np.log(high) + np.log(np.maximum(high / low, 10))
        return cls(low / 2, knee, has_zeros=(y == 0).any(axis=0))

    @staticmethod
    def may_suit(y: np.ndarray) -> bool:
        """Counts may have a few zeros. Many would pile up at the floor, and flatter the fit."""
        low, high = _positive_range(y)
        has_few_zeros = np.mean(y == 0, axis=0) <= _MOST_ZEROS
        return bool((y >= 0).all() and np.all(has_few_zeros & (high > _LEAST_LOG_RANGE * low)))

    def apply(self, y: np.ndarray) -> np.ndarray:
        ratio = np.where(y > 0, y, self.floor) / np.exp(self.knee)
        return self.knee + np.where(ratio > 1, ratio - 1, np.log(ratio))

    def moments(self, xp: ModuleType, mean: Field, variance: Field) -> tuple[Field, Field]:
        """The target's mean, and the factor from the log's variance to the target's.

        Far from the rows, doubt alone would send a lognormal mean to infinity. So only as much
        variance counts as the rows themselves have shown.
        """
        counted = xp.minimum(self.calibration * variance, self.most_variance) + 1e-12
        exponent = mean + counted / 2
        slope = xp.exp(xp.minimum(exponent, self.knee))
        target = slope * (1 + xp.maximum(exponent - self.knee, 0))
        return target, target**2 * xp.expm1(counted) / counted


class TargetScale(NamedTuple):
    """The model learns (g(y) - offset) / scale, with a column for each output."""

    offset: Field
    scale: Field
    logs: Logs | None = None

    @classmethod
    def of(cls, rows: Rows, in_logs: bool = False) -> "TargetScale":
        logs = Logs.of(rows.targets) if in_logs else None
        y = rows.targets if logs is None else logs.apply(rows.targets)
        offset = np.where(varies(y), np.average(y, axis=0, weights=rows.weights), y[0])
        return cls(offset, np.sqrt([_variance(column) for column in y.T]), logs)

    @property
    def kernel_unit(self) -> float:
        """The variance that 1 stands for, in the units that a user's kernel is written in."""
        return self.scale[0] ** 2 if len(self.scale) == 1 else 1.0

    @property
    def spread(self) -> np.ndarray:
        """About the deviation of the targets themselves."""
        return self.scale * (1 if self.logs is None else np.exp(self.offset))

    def first_sites(self, targets: np.ndarray) -> Sites:
        """A number's site is its standardised value, whatever the model says of it."""
        y = targets if self.logs is None else self.logs.apply(targets)
        return Sites((y - self.offset) / self.scale, np.ones(len(y)))

    def sites(self, targets: np.ndarray, mean: Field, variance: Field, noise: float) -> Sites:
        return self.first_sites(targets)

    def restored(
        self, xp: ModuleType, mean: Field, variance: Field, noise: Field
    ) -> tuple[Field, Field]:
        """The mean in the targets' units, and the factor that takes variances to those."""
        mean, factor = self.offset + self.scale * mean, self.scale**2
        if self.logs is None:
            return mean, factor
        mean, stretch = self.logs.moments(xp, mean, factor * (variance + noise))
        return mean, factor * stretch

    def scored(self, mean: np.ndarray, variance: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.concatenate([mean, variance, targets], axis=1)

    def log_stretches(self, values: np.ndarray) -> np.ndarray:
        """The log of the target's slope, at these standardised values."""
        in_logs = self.logs is not None
        return np.log(self.scale) + in_logs * (self.offset + self.scale * values)

    def excludes(self, targets: np.ndarray) -> bool:
        """Whether any of these has no place on this scale."""
        if self.logs is None:
            return False
        return bool(np.where(self.logs.has_zeros, targets < 0, targets <= 0).any())

    def part(self, index: int) -> "TargetScale":
        """For one of the outputs."""
        one, shape = slice(index, index + 1), self.offset.shape
        logs = self.logs and Logs(*(np.broadcast_to(field, shape)[one] for field in self.logs))
        return TargetScale(self.offset[one], self.scale[one], logs)


def _positive_range(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.min(y, axis=0, where=y > 0, initial=np.inf), y.max(axis=0)


def _variance(y: np.ndarray) -> float:
    """The variance, or for targets that are constant so far, a guess from their size."""
    if varies(y):
        return float(y.var())
    return float(y[0] ** 2 or 1) / len(y) ** 2
