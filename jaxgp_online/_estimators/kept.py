"""The rows that an estimator keeps: a sample of the stream, and its newest rows."""

from typing import NamedTuple

import jax
import numpy as np

from .._base.rows import Rows
from .._methods import Layout
from .._tuning.reservoir import Reservoir, in_order

BLOCK_ROWS = 128
MOST_NEWEST = 1024


class Kept(NamedTuple):
    """Rows pass from `newest` to `sample` a ring at a time, since each offer copies the sample."""

    sample: Reservoir
    newest: Reservoir
    outliers: np.ndarray  # the numbers of those that were set aside

    @classmethod
    def empty(cls, size: int, layout: Layout) -> "Kept":
        ring = np.clip(size // 8 // BLOCK_ROWS * BLOCK_ROWS, BLOCK_ROWS, MOST_NEWEST)
        return cls(Reservoir.empty(size, layout), Reservoir.empty(ring, layout), np.zeros(0, int))

    @property
    def seen(self) -> int:
        return int(self.newest.offered)

    @property
    def size(self) -> int:
        return self.sample.rows.length + self.newest.rows.length

    def extended(self, rows: Rows, recent: bool, seed: int) -> "Kept":
        sample, newest, outliers = self
        while rows.length:
            room = newest.rows.length - int(newest.offered) % newest.rows.length
            newest = newest.offer(rows.take(slice(room)), recent=True)
            if rows.length >= room:
                ring = newest.kept()
                sample = sample.offer(ring.take(ring.numbers >= sample.offered), recent, seed)
                if len(outliers):
                    alive = np.isin(outliers, sample.rows.numbers) | (outliers >= ring.numbers[0])
                    outliers = outliers[alive]
            rows = rows.take(slice(room, None))
        return Kept(sample, newest, outliers)

    def rows(self) -> Rows:
        """All of them, oldest first. The outliers are not `valid`."""
        sample, newest = self.sample.kept(), self.newest.kept()
        older = sample.take(sample.numbers < newest.numbers.min(initial=self.seen))
        rows = in_order(jax.tree.map(lambda *parts: np.concatenate(parts), older, newest))
        return rows._replace(valid=~np.isin(rows.numbers, self.outliers))

    def widened(self, count: int) -> "Kept":
        """With `count` more columns, which these rows lack."""

        def widen(old: Reservoir) -> Reservoir:
            inputs = np.pad(old.rows.inputs, ((0, 0), (0, count)), constant_values=np.nan)
            return old._replace(rows=old.rows._replace(inputs=inputs))

        return Kept(widen(self.sample), widen(self.newest), self.outliers)


def repeats(rows: Rows) -> np.ndarray:
    """Which rows are the row before them again, as a stuck sensor sends."""
    table = np.column_stack([rows.inputs, rows.targets])
    same = (table[1:] == table[:-1]) | (np.isnan(table[1:]) & np.isnan(table[:-1]))
    return np.r_[False, same.all(axis=1)]


def merged(rows: Rows) -> tuple[Rows, np.ndarray]:
    """Each run of equal rows as one, with their total weight, and where each row went.

    They say the same of the function. But taken apart, they would also say that it has no noise.
    """
    starts = ~repeats(rows)
    if starts.all():
        return rows, np.arange(rows.length)
    places = np.cumsum(starts) - 1
    return rows.take(starts)._replace(weights=np.bincount(places, rows.weights)), places


def clocks(inputs: np.ndarray) -> np.ndarray:
    """The columns that move one way from row to row, as time does."""
    directions = np.nan_to_num(np.sign(np.diff(inputs, axis=0))).mean(axis=0)
    return np.flatnonzero(np.abs(directions) > 0.9)
