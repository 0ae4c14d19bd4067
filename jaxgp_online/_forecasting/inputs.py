"""Inputs that are known in advance, as the features of a linear effect."""

from typing import NamedTuple

import numpy as np

from .._frames.cells import CATEGORY

_MOST_CATEGORIES = 32  # of one column; the rarer ones have no effect


class Inputs(NamedTuple):
    """A number is one feature, and each common category another. A missing number is the usual."""

    columns: np.ndarray  # of each feature
    codes: np.ndarray  # of its category, or NaN
    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, kinds: tuple[str, ...]) -> "Inputs":
        features = []
        for index, (column, kind) in enumerate(zip(cells.T, kinds, strict=True)):
            known = column[~np.isnan(column)]
            if kind == CATEGORY:
                codes, counts = np.unique(known, return_counts=True)
                for j in np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]:
                    share = counts[j] / len(column)
                    features.append([index, codes[j], share, (share * (1 - share)) ** 0.5 or 1])
            elif len(known):
                # One that has not varied yet may still, by a share of its size.
                scale = known.std() if np.ptp(known) else abs(known[0]) / 10 or 0.1
                features.append([index, np.nan, known.mean(), scale])
        columns, *rest = np.reshape(features, (-1, 4)).T
        return cls(columns.astype(int), *rest)

    @property
    def has_room(self) -> bool:
        """For another category in each column."""
        return bool(np.bincount(self.columns, minlength=1).max() < _MOST_CATEGORIES)

    def features(self, cells: np.ndarray) -> np.ndarray:
        own = cells[:, self.columns]
        values = np.where(np.isnan(self.codes), own, own == self.codes)
        return np.nan_to_num((values - self.centres) / self.scales)

    def unknown(self, cells: np.ndarray) -> np.ndarray:
        """Which cells hold a value that has no feature."""
        matches = np.isnan(self.codes) | (cells[:, self.columns] == self.codes)
        return ~np.isnan(cells) & ~(matches @ (self.columns[:, None] == np.arange(cells.shape[1])))
