"""How the target moves with time.

All rows share one process, and each series has another of its own. Each process is a sum of the
`SHAPES`, with a variance for each:

    offset   a constant
    trend    a straight line
    bend     a slow change in the trend, which dies away far ahead (Matern 3/2)
    walk     a level that wanders (Brownian motion)
    rough    departures that pass (Matern 1/2)
    smooth   departures that come and go smoothly (Matern 3/2)
    drift    departures that pass, among rows with like inputs (an RBF times Matern 1/2)

Few neighbours cannot average out much noise. So as much of the shared process as its values at
some knots explain becomes features, which every row teaches. The local part holds the rest.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.factors import whitener_of
from ..._base.rows import Field
from .inputs import Inputs
from .metric import Metric, squared_distances

SHAPES = ("offset", "trend", "bend", "walk", "rough", "smooth", "drift")
_BEND_RATE = 3.0  # in a span
_PAST_KNOTS, _FUTURE_KNOTS = 40, 12


class Temporal(NamedTuple):
    shared: Field  # the variance of each shape
    own: Field  # the same for a series' own process, or None if the rows are one series
    timescales: Field  # in spans
    metric: Metric | None = None  # of the drift; with none, all inputs are alike
    cycles: Field = np.zeros(0)  # the seasons' lengths, in spans

    def gram(self, xp: ModuleType, inputs: Inputs) -> Field:
        """Among rows, which run along the last of the leading axes."""
        likeness = 1.0
        if self.metric is not None:
            likeness = xp.exp(-0.5 * squared_distances(self.metric.apply(inputs.X)))
        times, series = inputs.times, inputs.series
        parts = shapes(xp, times[..., :, None], times[..., None, :], self.timescales, likeness)
        total = _weighted(self.shared, parts)
        if self.own is None:
            return total
        return total + (series[..., :, None] == series[..., None, :]) * _weighted(self.own, parts)


class Level(NamedTuple):
    """The shared process as features, by Nystrom's method. The drift is left out."""

    variances: Field
    timescales: Field
    knots: Field
    whitener: Field

    @classmethod
    def of(cls, temporal: Temporal, times: np.ndarray) -> "Level":
        """The knots are densest around the present, and go on for one more span."""
        distinct = np.unique(times)
        ages = np.linspace(0, 1, _PAST_KNOTS) ** 1.5
        past = np.unique(np.quantile(distinct, 1 - ages, method="nearest"))
        future = np.linspace(0, 1, _FUTURE_KNOTS + 1)[1:] ** 2
        knots = np.r_[past, future]
        bare = cls(temporal.shared, temporal.timescales, knots, np.eye(len(knots)))
        return bare._replace(whitener=whitener_of(bare._cross(np, knots), 1e-7))

    def at(self, xp: ModuleType, inputs: Inputs) -> Field:
        return self._cross(xp, inputs.times) @ self.whitener.T

    @property
    def groups(self) -> np.ndarray:
        return np.zeros(len(self.knots))

    def _cross(self, xp: ModuleType, times: Field) -> Field:
        parts = shapes(xp, times[..., None], self.knots, self.timescales)
        return _weighted(self.variances, parts)


def shapes(
    xp: ModuleType, first: Field, second: Field, timescales: Field, likeness: Field = None
) -> list[Field]:
    """Each shape's kernel between two sets of times. The drift needs the inputs' `likeness`."""
    lag = abs(first - second)
    return slow_shapes(xp, first, second, lag) + passing_shapes(xp, lag, timescales, likeness)


def slow_shapes(xp: ModuleType, first: Field, second: Field, lag: Field) -> list[Field]:
    """Those that have no timescale to tune."""
    bend = lag * -_BEND_RATE
    walk = (abs(first) / 2 + abs(second) / 2) - 0.5 * lag  # pinned to 0 at the present
    return [1.0, first * second, (1 - bend) * xp.exp(bend), walk]


def passing_shapes(xp: ModuleType, lag: Field, timescales: Field, likeness: Field) -> list[Field]:
    smooth = lag * (-1 / timescales[1])
    parts = [_decay(xp, lag * (-1 / timescales[0])), (1 - smooth) * _decay(xp, smooth)]
    if likeness is None:
        return parts
    return [*parts, likeness * _decay(xp, lag * (-1 / timescales[2]))]


def _decay(xp: ModuleType, exponent: Field) -> Field:
    """Cut off before it is subnormal, since such numbers slow every later product."""
    return xp.exp(exponent.clip(-40, 0))


def _weighted(variances: Field, parts: list[Field]) -> Field:
    total = variances[0] + variances[1] * parts[1]
    for index in range(2, len(parts)):
        total += variances[index] * parts[index]
    return total
