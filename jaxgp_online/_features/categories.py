"""A column of categories as three features, however many categories it has."""

from typing import NamedTuple

import numpy as np

FEATURES = 3
_FOLDS, _UNFOLDED_ROWS = 5, 32
_MOST_PLACED, _LEAST_PLACED_ROWS = 16, 8
_LEAST_NEW_ROWS = 16  # of a category that is worth a retuning


class Categories(NamedTuple):
    """The first feature is a category's effect on the target, shrunk as far as it is in doubt.

    The other two place the common categories on a circle, so that a kernel can tell apart those of
    equal effect. A category that was seen once, such as an identifier, is 0 in all three.
    """

    codes: np.ndarray  # sorted, with -1 for a missing value
    effects: np.ndarray  # from all rows but each fold's, and last from all rows
    places: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, targets: np.ndarray, numbers: np.ndarray) -> "Categories":
        codes, index, counts = np.unique(_coded(cells), return_inverse=True, return_counts=True)
        centred = (targets - targets.mean()) / (targets.std() or 1)
        sums, sizes = np.zeros((2, _FOLDS + 1, len(codes)))
        np.add.at(sums, (numbers % _FOLDS, index), centred)
        np.add.at(sizes, (numbers % _FOLDS, index), 1)
        # The mean product of two targets of one category is the variance of the effects.
        products = sums.sum(0) ** 2 - np.bincount(index, centred**2)
        repeats = np.maximum(counts - 1, 0)
        between = np.clip((products / counts).sum() / max(repeats.sum(), 1), 0.01, 0.9)
        effects = (sums.sum(0) - sums) / (sizes.sum(0) - sizes + (1 - between) / between)
        # A large category's effect owes little to any one row, and folds would only add noise.
        effects[:, counts >= _UNFOLDED_ROWS] = effects[-1, counts >= _UNFOLDED_ROWS]
        common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_PLACED])
        common = common[counts[common] >= max(_LEAST_PLACED_ROWS, len(cells) / 200)]
        places, angles = np.zeros((2, len(codes))), np.linspace(0, 2 * np.pi, len(common), False)
        places[:, common] = np.round([np.cos(angles), np.sin(angles)], 12)
        return cls(codes[counts > 1], effects[:, counts > 1], places[:, counts > 1])

    def features(self, cells: np.ndarray, seen_as: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features, and which cells say nothing.

        `seen_as` is the number of a row that went into the effects, or -1. Such a row gets the
        effects of the other folds, or its features would give its own target away.
        """
        known, features = np.isin(_coded(cells), self.codes), np.zeros((len(cells), FEATURES))
        index = np.searchsorted(self.codes, _coded(cells[known]))
        features[known, 0] = self.effects[np.where(seen_as < 0, -1, seen_as % _FOLDS)[known], index]
        features[known, 1:] = self.places[:, index].T
        return features, ~known | np.isnan(cells)

    def lacks_a_common_one(self, cells: np.ndarray) -> bool:
        codes, counts = np.unique(_coded(cells), return_counts=True)
        return not np.isin(codes[counts >= _LEAST_NEW_ROWS], self.codes).all()


def _coded(cells: np.ndarray) -> np.ndarray:
    return np.nan_to_num(cells, nan=-1)
