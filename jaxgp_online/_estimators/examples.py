"""Kept rows as queries: each with other rows for neighbours, and a dictionary that lacks it."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._methods import State
from .cursors import advanced, cursor_at
from .fit import Forecasts, by_output
from .index import Index
from .neighbours import Neighbourhoods


class Examples(NamedTuple):
    near: Neighbourhoods
    targets: np.ndarray
    weights: np.ndarray  # of shape (rows, 1)

    @property
    def plain_residual(self) -> np.ndarray:
        return self.targets - self.near.fitted[:, 0]


def from_left_out(
    index: Index, chosen: np.ndarray, count: int, forecasts: Forecasts, noise: float, gap: int
) -> Examples:
    """The `chosen` rows of the index, each taken out of the state that gave the `forecasts`.

    None has a neighbour among the `gap` rows that follow it, which in a series would give it away.
    """
    slots = _with_neighbours(index, chosen, count, gap)
    roots = forecasts.uncertain
    covariance = np.array([roots[row] @ roots[row[0]] for row in slots])
    fitted = forecasts.mean[slots] - covariance[:, :, None] * forecasts.pull[chosen, None]
    variance = forecasts.errors.variance[chosen] - noise / index.weights[chosen, None]
    return _gathered(index, slots, fitted, np.maximum(variance, 0))


def in_turn(index: Index, chosen: np.ndarray, count: int, state: State, rows: Rows) -> Examples:
    """The `chosen` rows of the index, which are `rows`, each predicted before `state` learns it."""
    slots, cursor = _with_neighbours(index, chosen, count), cursor_at(state)
    fitted, variance = [], []
    for near, x, y, weight in zip(
        slots, rows.inputs, by_output(rows.targets), rows.weights, strict=True
    ):
        variance.append([cursor.moments(x)[1]])
        fitted.append(cursor.means_near(index.points[near, :-1]))
        cursor = advanced(cursor, x, y, weight)
    return _gathered(index, slots, np.array(fitted), np.array(variance))


def _with_neighbours(
    index: Index, chosen: np.ndarray, count: int, gap: int | None = None
) -> np.ndarray:
    return np.column_stack([chosen, index.nearest(index.points[chosen], count, chosen, gap)])


def _gathered(
    index: Index, slots: np.ndarray, fitted: np.ndarray, variance: np.ndarray
) -> Examples:
    own, others = slots[:, 0], slots[:, 1:]
    near = index.points[slots], fitted, index.targets[others], index.weights[others], variance
    return Examples(Neighbourhoods(*near), index.targets[own], index.weights[own, None])
