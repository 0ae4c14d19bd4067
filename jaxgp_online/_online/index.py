"""Finding the nearest kept rows, by brute force: it needs no upkeep as rows come and go."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field
from .._history.table import Table

MOST_NEIGHBOURS = 128
_TIE_BREAK = 1e-12  # of equally near rows, every call must choose the same: the newest
_DISTANCES = 2**19  # at a time, to stay in the cache


class Index(NamedTuple):
    """A row's product with (query, 1) is its squared distance, less the query's own square."""

    exact: Table
    rough: Table  # the same in float32 and by columns, which finds the candidates sooner

    @classmethod
    def of(cls, points: np.ndarray) -> "Index":
        entries = _entries(points, 0)
        return cls(Table(entries), Table(np.asfortranarray(entries.clip(-1e30, 1e30), np.float32)))

    def extended(self, points: np.ndarray) -> "Index":
        entries = _entries(points, len(self.exact.values))
        return Index(self.exact.extended(entries), self.rough.extended(np.minimum(entries, 1e30)))

    def nearest(self, points: Field, count: int, starts: Field = None, gap: int = 0) -> np.ndarray:
        """The slots of `count` rows for each point, but not the `gap` from each of the `starts`."""
        exact, rough, parts = self.exact.values, self.rough.values.T, []
        size, queries = len(exact), np.ones((len(points), len(rough)))
        queries[:, :-1] = np.minimum(np.maximum(points, -1e7), 1e7)  # as far as any kernel sees
        for first in range(0, len(points), step := max(_DISTANCES // size, 8)):
            some = queries[first : first + step]
            distances = some.astype(np.float32).dot(rough)
            for row, start in enumerate(() if starts is None else starts[first : first + step]):
                distances[row, start : start + gap] = np.inf
            bound = _bound(distances, count)
            bound += 1e-5 * (abs(bound) + 2 * np.vecdot(some, some))  # more than float32 loses
            if len(points) == 1:
                slots = (distances[0] <= bound[0]).nonzero()[0]
                return slots[exact.take(slots, 0).dot(some[0]).argsort()[None, :count]]
            rows, slots = np.divmod((distances <= bound[:, None]).ravel().nonzero()[0], size)
            ranked = slots[np.lexsort((np.vecdot(exact.take(slots, 0), some.take(rows, 0)), rows))]
            parts.append(
                ranked[np.searchsorted(rows, np.arange(len(some)))[:, None] + np.arange(count)]
            )
        return np.concatenate(parts)


def _entries(points: np.ndarray, first: int) -> np.ndarray:
    squares = np.vecdot(points, points) - _TIE_BREAK * np.arange(first, first + len(points))
    return np.concatenate([-2 * points, squares[:, None]], axis=1)


def _bound(distances: np.ndarray, count: int) -> np.ndarray:
    """A distance that at least `count` rows are within, and few more. It spares a selection."""
    (rows, size), groups = distances.shape, min(distances.shape[1], 4 * MOST_NEIGHBOURS)
    least = np.minimum.reduce(distances[:, size % groups :].reshape(rows, -1, groups), 1)
    least.partition(count - 1)
    return least[:, count - 1]
