"""Finding the nearest kept rows, by brute force: it needs no upkeep as rows come and go."""

from typing import NamedTuple

import numpy as np

from ..._base.rows import Field
from ..._history.table import Table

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

    def nearest(
        self, points: Field, count: int, starts: Field = None, stops: Field = None
    ) -> np.ndarray:
        """The slots of `count` rows for each point, from the nearest.

        The slots from each point's `starts` up to its `stops` come only when no other is left.
        """
        exact, rough, parts = self.exact.values, self.rough.values.T, []
        count = min(count, len(exact))
        queries = np.ones((len(points), len(rough)))
        queries[:, :-1] = np.minimum(np.maximum(points, -1e7), 1e7)  # as far as any kernel sees
        step = max(_DISTANCES // len(exact), 8)
        for first in range(0, len(points), step):
            some, size = slice(first, first + step), len(exact)
            if starts is not None and stops[some].min() >= size:
                size = max(starts[some].max(), count)  # no point wants a later row
            distances = queries[some].astype(np.float32).dot(rough[:, :size])
            if starts is not None:
                for row, barred in enumerate(map(slice, starts[some], stops[some])):
                    distances[row, barred] = np.inf
            parts.append(_nearest(distances, exact, queries[some], count))
        return np.concatenate(parts)


def _nearest(rough: np.ndarray, exact: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """The `rough` distances find the candidates, and the `exact` entries rank them."""
    bound = _bound(rough, count)
    bound += 1e-5 * (abs(bound) + 2 * np.vecdot(queries, queries))  # more than float32 loses
    candidates = (rough <= bound[:, None]).ravel().nonzero()[0]
    rows, slots = np.divmod(candidates, rough.shape[1])
    distances = np.vecdot(exact.take(slots, 0), queries.take(rows, 0))
    distances[rough.take(candidates) == np.inf] = np.inf
    if len(queries) == 1:
        return slots[distances.argsort()[None, :count]]
    ranked = slots[np.lexsort((distances, rows))]
    return ranked[np.searchsorted(rows, np.arange(len(queries)))[:, None] + np.arange(count)]


def _entries(points: np.ndarray, first: int) -> np.ndarray:
    squares = np.vecdot(points, points) - _TIE_BREAK * np.arange(first, first + len(points))
    return np.concatenate([-2 * points, squares[:, None]], axis=1)


def _bound(distances: np.ndarray, count: int) -> np.ndarray:
    """A distance that at least `count` rows are within, and few more. It spares a selection."""
    (rows, size), groups = distances.shape, min(distances.shape[1], 4 * MOST_NEIGHBOURS)
    least = np.minimum.reduce(distances[:, size % groups :].reshape(rows, -1, groups), 1)
    least.partition(count - 1)
    return least[:, count - 1]
