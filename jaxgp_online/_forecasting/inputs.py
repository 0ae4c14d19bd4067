"""Inputs that are known in advance, as the features of a linear effect."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field
from .._frames.cells import CATEGORY
from .._history.outliers import input_bounds

_MOST_CATEGORIES = 32  # of one column; the rarer ones have no effect


class Inputs(NamedTuple):
    """A number is one feature, and each common category another."""

    columns: np.ndarray  # of each feature
    codes: np.ndarray  # of its category, or NaN
    centres: np.ndarray
    scales: np.ndarray
    low: Field = -np.inf  # for each column, the bounds beyond which a number is not believed
    high: Field = np.inf

    @classmethod
    def of(cls, cells: np.ndarray, kinds: tuple[str, ...]) -> "Inputs":
        low, high = input_bounds(cells, np.array([kind != CATEGORY for kind in kinds], bool))
        features = []
        for index, (column, kind) in enumerate(zip(cells.T, kinds, strict=True)):
            known = column[(column >= low[index]) & (column <= high[index])]
            if kind == CATEGORY:
                codes, counts = np.unique(known, return_counts=True)
                for j in np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]:
                    share = counts[j] / len(column)
                    features.append([index, codes[j], share, (share * (1 - share)) ** 0.5 or 1])
            elif len(known):
                # One that has not varied yet may still, by a share of its size.
                scale = known.std() if np.ptp(known) else abs(known[0]) / 10 or 0.1
                features.append([index, np.nan, known.mean(), scale])
        columns, codes, centres, scales = np.reshape(features, (-1, 4)).T
        return cls(columns.astype(int), codes, centres, scales, low, high)

    @property
    def has_room(self) -> bool:
        """For another category in each column."""
        return bool(np.bincount(self.columns, minlength=1).max() < _MOST_CATEGORIES)

    def features(self, cells: np.ndarray) -> np.ndarray:
        """NaN where a value is missing or never learnt, and infinite where it is not believed."""
        own, is_number = cells[:, self.columns], np.isnan(self.codes)
        values = (np.where(is_number, own, own == self.codes) - self.centres) / self.scales
        # Where a column's categories have left rows over, such as blank ones, "none" is learnt.
        shares = np.bincount(self.columns, self.centres, cells.shape[1])
        is_lacking = ~self._matches(cells) & (shares > 1 - 1e-9)
        values[is_lacking[:, self.columns] & ~is_number] = np.nan
        values[self._beyond(cells)[:, self.columns]] = np.inf
        return values

    def unknown(self, cells: np.ndarray) -> np.ndarray:
        """Which cells hold a value that has no feature, or is not believed."""
        return ~np.isnan(cells) & ~self._matches(cells) | self._beyond(cells)

    def _matches(self, cells: np.ndarray) -> np.ndarray:
        matches = np.isnan(self.codes) | (cells[:, self.columns] == self.codes)
        return matches @ (self.columns[:, None] == np.arange(cells.shape[1]))

    def _beyond(self, cells: np.ndarray) -> np.ndarray:
        return (cells < self.low) | (cells > self.high)
