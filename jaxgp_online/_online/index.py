"""Finding the nearest kept rows, by brute force: it needs no upkeep as rows come and go."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field
from .table import Table

MOST_NEIGHBOURS = 128
_TIE_BREAK = 1e-12  # of equally near rows, every call must choose the same: the newest
_DISTANCES = 2**18  # at a time, to stay in the cache


class Index(NamedTuple):
    # By columns: -2 points, and their squares. Its product with (query, 1) ranks the distances.
    table: Table

    @classmethod
    def of(cls, points: np.ndarray) -> "Index":
        return cls(Table(np.asfortranarray(_entries(points, 0))))

    def extended(self, points: np.ndarray) -> "Index":
        return Index(self.table.extended(_entries(points, len(self.table.values))))

    def nearest(self, points: Field, count: int, starts: Field = None, gap: int = 0) -> np.ndarray:
        """The slots of `count` rows for each point, but not the `gap` from each of the `starts`."""
        table, parts = self.table.values.T, []
        size, queries = table.shape[1], np.ones((len(points), len(table)))
        queries[:, :-1] = points
        if len(points) == 1 and starts is None:
            distances = queries[0].dot(table)
            found = (distances <= _bound(distances, count)).nonzero()[0]
            return found[distances[found].argsort(kind="stable")[None, :count]]
        for first in range(0, len(points), step := max(_DISTANCES // size, 8)):
            distances = queries[first : first + step] @ table
            for row, start in enumerate(() if starts is None else starts[first : first + step]):
                distances[row, start : start + gap] = np.inf
            found = np.flatnonzero(distances <= _bound(distances, count)[:, None])
            ranked = found[np.lexsort((distances.ravel()[found], found // size))]
            firsts = np.searchsorted(found, np.arange(len(distances)) * size)
            parts.append(ranked[firsts[:, None] + np.arange(count)] % size)
        return np.concatenate(parts)


def _entries(points: np.ndarray, first: int) -> np.ndarray:
    squares = np.vecdot(points, points) - _TIE_BREAK * np.arange(first, first + len(points))
    return np.concatenate([-2 * points, squares[:, None]], axis=1)


def _bound(distances: np.ndarray, count: int) -> np.ndarray:
    """A distance that at least `count` rows are within, and few more. It spares a selection."""
    *rows, size = distances.shape
    groups = min(size, 2 * MOST_NEIGHBOURS)
    least = np.minimum.reduce(distances[..., size % groups :].reshape(*rows, -1, groups), -2)
    least.partition(count - 1)
    return least[..., count - 1]
