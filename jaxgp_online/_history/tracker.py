"""What the latest errors say: how wide the intervals should be, and when errors last jumped."""

import dataclasses
from typing import NamedTuple

import numpy as np

from .distribution import Distribution
from .scoring import calibration_of, errors_in
from .table import Table

MOST_SCORED = 4096
_CALIBRATION_ROWS, _LEAST_ROWS = 1536, 16
_USUAL_ROWS, _LATEST_ROWS = 512, 1536


@dataclasses.dataclass(frozen=True)
class Shape:
    """What the distributions are made from. It stays the same from one review to the next."""

    rows: int  # the first so many of the scored ones
    extent: np.ndarray  # the lowest and the highest kept targets at the last tuning
    in_logs: bool = False  # whether the targets are modelled so
    cache: dict[int, Distribution] = dataclasses.field(default_factory=dict)


class Tracker(NamedTuple):
    calibration: np.ndarray  # multiplies each output's variances
    scored: Table  # of some rows before they were learnt: the means, variances and targets
    errors: Table  # the squared error on each row, or NaN where that says nothing
    shape: Shape

    @classmethod
    def of(
        cls, scored: np.ndarray, errors: np.ndarray, extent: np.ndarray, in_logs: bool = False
    ) -> "Tracker":
        """At a tuning. The latest errors become the usual ones."""
        calibration = calibration_of(errors_in(scored).scores)
        tables = Table(scored), Table(errors[-_USUAL_ROWS:])
        return cls(calibration, *tables, Shape(0, extent, in_logs)).reviewed()

    def extended(self, scored: np.ndarray, squared_errors: np.ndarray) -> "Tracker":
        tables = self.scored.extended(scored), self.errors.extended(squared_errors[:, None])
        return Tracker(self.calibration, *tables, self.shape)

    def reviewed(self) -> "Tracker":
        """After a block. The intervals follow the scores since they last changed."""
        scored, errors, calibration = self.scored.values, self.errors.values, self.calibration
        if len(scored) >= _LEAST_ROWS:
            scores = errors_in(scored[-_CALIBRATION_ROWS:]).scores
            count = rows_since_jump(np.mean(scores / calibration, axis=1), either_way=True)
            scored = scored[-(count or MOST_SCORED) :]
            calibration = calibration_of(scores[-(count or 0) :])
        # The usual errors stay, so that a rise shows however slow it is.
        errors = np.delete(errors, slice(_USUAL_ROWS, -_LATEST_ROWS), axis=0)
        shape = Shape(len(scored), self.shape.extent, self.shape.in_logs)
        return Tracker(calibration, Table(scored.copy()), Table(errors), shape)

    def distribution(self, output: int) -> Distribution:
        rows, extent, cache = self.shape.rows, self.shape.extent[:, output], self.shape.cache
        if output not in cache:
            some = self.scored.values[:rows, output :: len(self.calibration)]
            mean, variance, y = some.T
            cache[output] = Distribution.of(
                mean, variance, y, self.calibration[output], extent, self.shape.in_logs
            )
        return cache[output]

    def part(self, index: int) -> "Tracker":
        """For one of the outputs."""
        one, scored = slice(index, index + 1), self.scored.values[:, index :: len(self.calibration)]
        shape = Shape(self.shape.rows, self.shape.extent[:, one], self.shape.in_logs)
        return Tracker(self.calibration[one], Table(scored), Table(self.errors.values[:0]), shape)

    def since(self, count: int) -> "Tracker":
        """With the errors of the last `count` rows as the usual ones."""
        return self._replace(errors=Table(self.errors.values[-count:].copy()))

    @property
    def rows_since_rise(self) -> int | None:
        count = rows_since_jump(self.errors.values[:, 0], either_way=False)
        return count and min(count, _LATEST_ROWS)


def rows_since_jump(squares: np.ndarray, *, either_way: bool) -> int | None:
    """How many of these follow the likeliest step in their size, if it is clear and large."""
    known = np.flatnonzero(np.isfinite(squares))
    if len(known) < 4 * _LEAST_ROWS:
        return None
    floor = max(np.median(squares[known]) / 4, 1e-12 * squares[known].max(), 1e-300)
    logs = np.log(squares[known] + floor)
    before = np.arange(2 * _LEAST_ROWS, len(logs) - _LEAST_ROWS + 1)
    balance = before * (len(logs) - before) / len(logs)
    steps = np.cumsum(logs.mean() - logs)[before - 1] / balance
    steps = np.abs(steps) if either_way else steps
    best = np.argmax(steps * balance**0.5)
    is_clear = steps[best] * balance[best] ** 0.5 > 4.5 * logs.std() and steps[best] > 0.45
    return int(len(squares) - known[before[best]]) if is_clear else None
