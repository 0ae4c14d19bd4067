"""The features that each follow one column: lines, curves, effects and seasons.

Each block gives features whose weights are standard normal under the prior. A new block has a
total variance of about 1 on the rows that it was made for, and a tuning then rescales it. Features
with the same entry in `groups` are rescaled together.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field
from .events import Events
from .inputs import Inputs

MOST_LINES = 1024  # more columns than this get lines along their principal axes
MOST_STEPS, MOST_EFFECTS = 320, 384  # in all columns together
_STEPS_IN_A_CURVE = (3, 8)  # the fewest and the most
_MOST_HARMONICS = 12
_DORMANT_VARIANCE = 0.5


class Lines(NamedTuple):
    origin: Field
    directions: Field  # of shape (columns of X, lines)

    @classmethod
    def of(cls, X: np.ndarray, deviation: np.ndarray) -> "Lines":
        origin, moving = X.mean(axis=0), np.flatnonzero(deviation)
        if len(moving) <= MOST_LINES:
            axes = np.eye(len(moving))
        else:
            standardised = (X[:MOST_LINES] - origin)[:, moving] / deviation[moving]
            axes = np.linalg.svd(standardised, full_matrices=False)[2].T
        directions = np.zeros((X.shape[1], axes.shape[1]))
        directions[moving] = axes / (deviation[moving, None] * len(moving) ** 0.5)
        return cls(origin, directions)

    def at(self, xp: ModuleType, inputs: Inputs) -> Field:
        return (inputs.X - self.origin) @ self.directions

    @property
    def groups(self) -> np.ndarray:
        return np.arange(self.directions.shape[1])

    def rescaled(self, factors: np.ndarray) -> "Lines":
        return Lines(self.origin, (self.directions * factors)[:, factors > 0])


class Curves(NamedTuple):
    """A curve is a sum of smooth steps at its column's quantiles, so it is level beyond them."""

    columns: Field
    knots: Field
    rates: Field
    centres: Field
    scales: Field

    @classmethod
    def of(cls, X: np.ndarray, columns: list[int]) -> "Curves":
        count = min(MOST_STEPS // max(len(columns), 1), _STEPS_IN_A_CURVE[1])
        steps: list[Field] = [np.zeros((3, 0))]
        for column in columns if count >= _STEPS_IN_A_CURVE[0] else ():
            edges = _edges(X[:, column], count)
            if len(edges) > 2:  # two values need no more than a line
                widths = np.diff(edges)
                steps.append([np.full(len(widths), column), edges[:-1] + widths / 2, 0.8 / widths])
        table = np.concatenate(steps, axis=1)
        places, knots, rates = table[0].astype(int), table[1], table[2]
        values = np.tanh((X[:, places] - knots) * rates)
        scale = (values.var(axis=0).sum() + 1e-300) ** -0.5
        return cls(places, knots, rates, values.mean(axis=0), np.full(len(places), scale))

    @classmethod
    def dormant(cls, values: np.ndarray, columns: np.ndarray) -> "Curves":
        """For `columns` that have had only these `values`. A change in one may have any effect."""
        scales = np.full(len(columns), (_DORMANT_VARIANCE / len(columns)) ** 0.5)
        return cls(columns, values, 4 / np.where(values, abs(values), 1), 0 * values, scales)

    def at(self, xp: ModuleType, inputs: Inputs) -> Field:
        steps = xp.tanh((inputs.X[..., self.columns] - self.knots) * self.rates)
        return (steps - self.centres) * self.scales

    @property
    def groups(self) -> np.ndarray:
        return self.columns

    def rescaled(self, factors: np.ndarray) -> "Curves":
        scaled = self._replace(scales=self.scales * factors)
        return Curves(*(field[factors > 0] for field in scaled))


class Effects(NamedTuple):
    """An indicator of each category, and of a missing one, in as many columns as have room."""

    columns: Field  # among the columns of categories
    codes: Field
    scales: Field

    @classmethod
    def of(cls, categories: np.ndarray) -> "Effects":
        found: list[Field] = [np.zeros((2, 0))]
        tables = [np.unique(np.fmax(cells, 0), return_counts=True) for cells in categories.T]
        room = MOST_EFFECTS
        for column in np.argsort([len(codes) for codes, _ in tables], kind="stable"):
            codes, counts = tables[column]
            codes = codes[(counts > 1) & (counts < len(categories))]
            if len(codes) <= room:
                found.append([np.full(len(codes), column), codes])
                room -= len(codes)
        columns, codes = np.concatenate(found, axis=1)
        scale = max(len(np.unique(columns)), 1) ** -0.5
        return cls(columns.astype(int), codes, np.full(len(codes), scale))

    def at(self, xp: ModuleType, inputs: Inputs) -> Field:
        return (xp.fmax(inputs.categories, 0)[..., self.columns] == self.codes) * self.scales

    @property
    def groups(self) -> np.ndarray:
        return self.columns

    def rescaled(self, factors: np.ndarray) -> "Effects":
        scaled = self._replace(scales=self.scales * factors)
        return Effects(*(field[factors > 0] for field in scaled))


class Seasons(NamedTuple):
    """The harmonics of the day, the week and the year, on the wall clock."""

    periods: Field  # in seconds
    phases: Field  # 0 for a cosine, and a quarter turn for a sine
    scales: Field

    @classmethod
    def of(cls, cycles: np.ndarray, step: float) -> "Seasons":
        """For `cycles` of these lengths, and rows that are a `step` apart, in seconds."""
        found: list[Field] = [np.zeros((2, 0))]
        for cycle in cycles:
            orders = np.arange(1, min(round(cycle / step) // 2, _MOST_HARMONICS) + 1)
            found.append([cycle / orders, 1 / orders])
        periods, scales = np.repeat(np.concatenate(found, axis=1), 2, axis=1)
        phases = np.resize([0, np.pi / 2], len(periods))
        return cls(periods, phases, scales / np.sqrt(np.sum(scales**2) / 2 + 1e-300))

    def at(self, xp: ModuleType, inputs: Inputs) -> Field:
        turns = inputs.wall_clock[..., None] / self.periods
        return xp.cos(2 * np.pi * (turns - xp.floor(turns)) - self.phases) * self.scales

    @property
    def groups(self) -> np.ndarray:
        return self.periods

    def rescaled(self, factors: np.ndarray) -> "Seasons":
        scaled = self._replace(scales=self.scales * factors)
        return Seasons(*(field[factors > 0] for field in scaled))


class Constant(NamedTuple):
    scales: Field = np.ones(1)

    def at(self, xp: ModuleType, inputs: Inputs) -> Field:
        return 0 * inputs.times[..., None] + self.scales

    @property
    def groups(self) -> np.ndarray:
        return np.zeros(1)

    def rescaled(self, factors: np.ndarray) -> "Constant":
        return Constant((self.scales * factors)[factors > 0])


Block = Lines | Curves | Effects | Seasons | Events | Constant


def _edges(values: np.ndarray, count: int) -> np.ndarray:
    """Of `count` steps. A value that many rows share takes up one step, and leaves the rest."""
    distinct, sizes = np.unique(values, return_counts=True)
    shares = np.cumsum(np.minimum(sizes, len(values) / count))
    places = np.searchsorted(shares, np.linspace(0.005, 0.995, count + 1) * shares[-1])
    return np.unique(distinct[places])
