"""Finding the nearest kept rows, by brute force: it needs no upkeep as rows come and go."""

import numpy as np

from .._base.rows import Field, Rows, pad
from .fit import by_output
from .kept import BLOCK_ROWS
from .neighbours import with_numbers

MOST_NEIGHBOURS = 128
# Of equally near rows, every call must choose the same: the newest.
_TIE_BREAK = 1e-12
_DISTANCES = 2**18  # at a time, to stay in the cache


class Index:
    """Prepared rows, with room for a block of pending ones.

    Pending rows are written in place. Every writer writes the same, so no lock is needed.
    """

    def __init__(self, rows: Rows, rates: np.ndarray) -> None:
        self.rates, self.committed = rates, rows.length
        size = rows.length + BLOCK_ROWS + -rows.length % MOST_NEIGHBOURS
        self.points = pad(with_numbers(rows.inputs, rows.numbers), size)
        self.targets, self.weights = pad(by_output(rows.targets), size), pad(rows.weights, size)
        self.origin = self.points[rows.length - 1].copy()  # near the next rows, if an input is time
        self.used = np.flatnonzero(rates)
        # Its product with (-2 query, 1) gives the squared distances, less the query's own square.
        self.table = np.zeros((len(self.used) + 1, size))
        self.table[-1] = np.inf
        self._enter(slice(rows.length), np.arange(rows.length))

    def add(self, place: Field, points: Field, targets: Field, weights: Field) -> None:
        """Fill the slot of the pending row at `place`, or of several."""
        slots = self.committed + place
        self.points[slots], self.targets[slots], self.weights[slots] = points, targets, weights
        self._enter(slots, slots)

    def scaled(self, points: Field) -> Field:
        return ((points - self.origin) * self.rates)[..., self.used]

    def nearest_to(self, point: np.ndarray, count: int) -> np.ndarray:
        distances = np.append(-2 * self.scaled(point), 1).dot(self.table)
        found = (distances <= _bound(distances, count)).nonzero()[0]
        return found[distances[found].argsort(kind="stable")[:count]]

    def nearest(
        self, points: np.ndarray, count: int, before: Field = None, gap: int | None = None
    ) -> np.ndarray:
        """The slots of `count` rows for each point.

        They are from those `before` a slot each if that is given, and from `gap` slots on from it.
        """
        queries = np.column_stack([-2 * self.scaled(points), np.ones(len(points))])
        size, parts = self.table.shape[1], []
        for start in range(0, len(points), step := max(_DISTANCES // size, 8)):
            distances = queries[start : start + step] @ self.table
            for row, end in enumerate(() if before is None else before[start : start + step]):
                distances[row, end : end + (gap or size)] = np.inf
            found = np.flatnonzero(distances <= _bound(distances, count)[:, None])
            ranked = found[np.lexsort((distances.ravel()[found], found // size))]
            firsts = np.searchsorted(found, np.arange(len(distances)) * size)
            parts.append(ranked[firsts[:, None] + np.arange(count)] % size)
        return np.concatenate(parts)

    def _enter(self, slots: Field, ranks: Field) -> None:
        Z = self.scaled(self.points[slots])
        self.table[:-1, slots] = Z.T
        self.table[-1, slots] = np.vecdot(Z, Z) - _TIE_BREAK * ranks


def _bound(distances: np.ndarray, count: int) -> np.ndarray:
    """A distance that at least `count` rows are within, and few more. It spares a selection."""
    least = np.minimum.reduce(distances.reshape(*distances.shape[:-1], -1, MOST_NEIGHBOURS), -2)
    least.partition(count - 1)
    return least[..., count - 1]
