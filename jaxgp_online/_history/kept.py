"""The rows that an estimator keeps: a uniform sample of the stream, and its newest rows."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field, Rows
from .table import Table

BLOCK_ROWS, MOST_NEWEST = 128, 1024
_MOST_USUAL_REPEATS, _FEW_REPEATS = 4, 0.1
_SERIES_DEPTH, _SERIES_SHARE = 8, 0.75  # each series keeps so many rows, in this share of a sample
GOLDEN_RATIO = (5**0.5 - 1) / 2  # whose multiples are evenly spread, and in step with no cycle


class Kept(NamedTuple):
    """Each row draws a lot between 0 and 1, and the sample is those with the lowest."""

    table: Table  # oldest first: cells, targets, weight, number, 1 unless it is an outlier, lot
    width: int  # of the cells

    @classmethod
    def of(cls, rows: Rows, lots: np.ndarray) -> "Kept":
        return cls(Table(np.column_stack([*rows, lots])), rows.inputs.shape[1])

    @property
    def rows(self) -> Rows:
        table = self.table.values
        cells, targets = table[:, : self.width], table[:, self.width : -4]
        weights, numbers, valid = table[:, -4:-1].T
        return Rows(cells, targets, weights, numbers.astype(np.int64), valid > 0)

    @property
    def lots(self) -> np.ndarray:
        return self.table.values[:, -1]

    def extended(self, table: np.ndarray, numbers: np.ndarray, valid: Field, seed: int) -> "Kept":
        """With a table of cells, targets and a weight."""
        rows = np.empty((len(table), table.shape[1] + 3))
        rows[:, :-3], rows[:, -3], rows[:, -2] = table, numbers, valid
        rows[:, -1] = (numbers + seed) * GOLDEN_RATIO % 1
        return Kept(self.table.extended(rows), self.width)

    def repeated_by(self, table: np.ndarray) -> Field:
        """Which rows of such a table are the row before them again."""
        last = self.table.values[-1:, :-4]
        if len(table) == 1:
            return last.tobytes() == table[:, :-1].tobytes()
        return repeats(np.concatenate([last, table[:, :-1]]))[1:]

    def take(self, index: Field) -> "Kept":
        return Kept(Table(self.table.values[index]), self.width)

    def survivors(
        self, size: int, newest: int, fades: bool, times: Field = None, series: Field = None
    ) -> np.ndarray:
        """Which rows are among the `newest`, or in a sample of `size`.

        Rows are new by their `times`, or else by their coming. If they belong to `series`, the
        sample starts with the newest of each.
        """
        count = len(self.lots)
        from_newest = (np.arange(count) if times is None else np.argsort(times, kind="stable"))[
            ::-1
        ]
        ages = np.argsort(from_newest)
        keys = ages / count if fades else self.lots.copy()
        if series is not None:
            order = from_newest[np.argsort(series[from_newest], kind="stable")]
            depths = np.arange(count) - np.searchsorted(series[order], series[order])
            firsts = np.lexsort([ages[order], depths])[: int(_SERIES_SHARE * size)]
            is_shallow = depths[firsts] < _SERIES_DEPTH
            chosen = firsts[is_shallow]
            keys[order[chosen]] = -1
        keys[ages < newest] = -2
        return np.argsort(np.argsort(keys, kind="stable")) < size + newest

    def widened(self, count: int) -> "Kept":
        """With `count` more columns, which these rows lack."""
        table = np.insert(self.table.values, [self.width] * count, np.nan, axis=1)
        return Kept(Table(table), self.width + count)


def newest_count(size: int) -> int:
    return min(max(size // 8, BLOCK_ROWS), MOST_NEWEST)


def in_value_order(rows: Rows) -> np.ndarray:
    """An order that does not depend on the one that the rows came in."""
    return np.lexsort([rows.weights, *rows.targets.T, *rows.inputs.T])


def repeats(table: np.ndarray) -> np.ndarray:
    """Which rows are the row before them again, as a stuck sensor sends."""
    same = (table[1:] == table[:-1]) | (np.isnan(table[1:]) & np.isnan(table[:-1]))
    return np.r_[False, same.all(axis=1)]


def merged(rows: Rows) -> tuple[Rows, np.ndarray]:
    """Each run of equal rows as one, with their total weight, and which rows those are.

    They say the same of the function. But taken apart, they would also say that it has no noise.
    Rows stay apart where they repeat by nature: if another with their inputs disagrees, as labels
    do, or if most rows come many times, as in a table to look values up in. So do a few short runs,
    which may be readings that were taken again.
    """
    if not (repeated := repeats(np.column_stack(rows[:2]))).any():
        return rows, ~repeated
    some = rows.take(order := in_value_order(rows))
    places = np.cumsum(~repeats(some.inputs)) - 1
    repeated[order] &= (np.bincount(places, ~repeats(np.column_stack(some[:2]))) == 1)[places]
    runs = np.cumsum(~repeated) - 1
    lengths = np.bincount(runs)
    is_slight = lengths.max() <= _MOST_USUAL_REPEATS and repeated.mean() < _FEW_REPEATS
    if is_slight or np.median(lengths) > _MOST_USUAL_REPEATS:
        return rows, np.ones(rows.length, bool)
    weights = np.bincount(runs, rows.weights)
    return rows.take(~repeated)._replace(weights=weights), ~repeated


def are_sorted(columns: np.ndarray) -> np.ndarray:
    """Which columns vary, and either move one way only or never come back to a value."""

    def is_sorted(column: np.ndarray) -> bool:
        steps = np.sign(np.diff(column[~np.isnan(column)]))
        changes = np.count_nonzero(steps)
        is_grouped = 2 * changes < len(steps) and len(np.unique(column)) > changes
        return bool(changes and (abs(steps.sum()) > 0.95 * changes or is_grouped))

    return np.array([is_sorted(column) for column in columns.T], bool)
