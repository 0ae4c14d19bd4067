"""From cells to the finite features that a kernel sees. Each tuning chooses the encoding anew."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._base.rows import Data, Rows
from .._frames import times
from .._frames.cells import CATEGORY, DATE, NUMBER, UNKNOWN
from .._frames.columns import read_inputs
from . import categories, gaps
from .categories import Categories

CYCLES = 86_400.0 * np.array([1, 7, 365.2425])  # the day, the week and the year, in seconds
_LEAST_CYCLES = 1.5  # in the rows, to tell a cycle from a trend
_MOST_IMPUTED_JOINTLY = 200  # features; the work for each pattern of gaps grows with their cube
_EXTRA_FEATURES = {CATEGORY: categories.FEATURES - 1, DATE: 2 * len(CYCLES)}


class Encoding(NamedTuple):
    """Feature j comes from column j. The further features of categories, dates and gaps follow."""

    kinds: tuple[str, ...]
    means: np.ndarray  # of each feature
    deviation: np.ndarray  # 0 where it is constant
    costs: np.ndarray  # the variance that each column's being missing adds to a prediction
    precision: np.ndarray | None = None  # of the standardised features, to fill gaps
    categories: tuple[Categories, ...] = ()
    cycles: tuple[np.ndarray, ...] = ()  # which of the cycles each date column can show
    until: int = 0  # the first row that it was not made from
    absent: np.ndarray | None = None  # what a gap means in a column that is otherwise constant
    flagged: tuple[int, ...] = ()  # the columns whose being missing is a feature
    whole: tuple[int, ...] = ()  # those that had too few gaps to tell

    @classmethod
    def of(
        cls, kinds: tuple[str, ...], rows: Rows, *, extras: bool = True, spare: bool = False
    ) -> "Encoding":
        """Suited to these rows, which have one target.

        Args:
            kinds: of the columns.
            rows: with cells as their inputs.
            extras: whether a column may have more than one feature.
            spare: round the number of features up, since each new number compiles.
        """
        blank = np.isnan(rows.inputs).all(axis=0)
        kinds = tuple(UNKNOWN if none else kind for none, kind in zip(blank, kinds, strict=True))
        absent = _absent_values(rows.inputs, kinds)
        may_flag = extras & np.isnan(absent) & ~np.isin(kinds, [CATEGORY, UNKNOWN])
        flagged, whole = gaps.telling(rows, may_flag, np.array(kinds, str) != CATEGORY)
        width = len(kinds) + extras * sum(_EXTRA_FEATURES.get(kind, 0) for kind in kinds)
        width += len(flagged)
        width = max(8, 2 ** (width - 1).bit_length()) if spare or not width else width
        of_kind = {kind: rows.inputs[:, np.array(kinds, str) == kind].T for kind in _EXTRA_FEATURES}
        bare = cls(
            kinds,
            np.zeros(width),
            np.zeros(width),
            np.zeros(len(kinds)),
            None,
            tuple(Categories.of(c, rows.targets, rows.numbers) for c in of_kind[CATEGORY]),
            tuple(map(_cycles_in, of_kind[DATE])),
            int(rows.numbers.max()) + 1,
            absent,
            flagged,
            whole,
        )
        X = bare._with_gaps(rows.inputs, rows.numbers)[0]
        centre = np.nanmean(X, axis=0)
        deviation = np.where(varies(X), np.nanstd(X, axis=0), 0)
        bare = bare._replace(means=np.where(deviation > 0, centre, np.nanmax(X, axis=0)))
        return bare._replace(deviation=deviation)._with_precision(X)

    @property
    def effects(self) -> np.ndarray:
        """How far each column moves the predictions, be the others ever so good a guide to it."""
        if self.precision is None:
            return self.costs
        is_plain = ~np.isin(self.kinds, list(_EXTRA_FEATURES))
        return self.costs * np.where(is_plain, self.precision.diagonal()[: len(self.costs)], 1)

    @property
    def is_plain(self) -> bool:
        """Whether a row with no gaps is its own features."""
        return self.kinds.count(NUMBER) == len(self.kinds) == len(self.means)

    def features(
        self, cells: np.ndarray, numbers: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features, and the variance that missing cells add. Kept rows give their `numbers`."""
        cells = cells[:, : len(self.kinds)]  # later columns wait for the next tuning
        if self.is_plain and not np.isnan(cells).any():
            return cells, np.zeros(len(cells))
        X, missing = self._with_gaps(cells, numbers)
        return self._filled(X), missing @ self.costs

    def blurred(self, cells: np.ndarray, column: int, rng: np.random.Generator) -> np.ndarray:
        """These rows, with one column drawn anew, as far as the rest allow."""
        cells, other = cells.copy(), rng.permutation(cells[:, column])
        if self.precision is None or self.kinds[column] in _EXTRA_FEATURES:
            cells[:, column] = other
        else:
            cells[:, column] += (other - cells[:, column]) / self.precision[column, column] ** 0.5
        return cells

    def refilled(self, X: np.ndarray, column: int) -> np.ndarray:
        """These features, with a column's own one filled in as if it had been missing."""
        return self._filled(np.where(np.arange(X.shape[1]) == column, np.nan, X))

    def features_of(self, column: int) -> list[int]:
        """The places of a column's features, but for one that flags its gaps."""
        counts = [_EXTRA_FEATURES.get(kind, 0) for kind in self.kinds]
        first = len(self.kinds) + sum(counts[:column])
        return [column, *range(first, first + counts[column])]

    def knows(self, column: int, cells: np.ndarray) -> np.ndarray:
        """Which cells of a column of categories are among those that it has features for."""
        if self.kinds[column : column + 1] != (CATEGORY,):
            return np.zeros(len(cells), bool)
        return np.isin(cells, self.categories[self.kinds[:column].count(CATEGORY)].codes)

    def commonest(self, column: int) -> np.ndarray:
        """The cells of a column's categories that have a place of their own."""
        if self.kinds[column : column + 1] != (CATEGORY,):
            return np.zeros(0)
        table = self.categories[self.kinds[:column].count(CATEGORY)]
        return table.codes[table.places.any(axis=0)]

    def is_outdated(self, cells: np.ndarray) -> bool:
        """Whether these rows have a column, a common category or common gaps that are new."""
        kinds = np.array(self.kinds + (UNKNOWN,) * (cells.shape[1] - len(self.kinds)), str)
        tables = zip(self.categories, cells[:, kinds == CATEGORY].T, strict=True)
        woken = not np.isnan(cells[:, kinds == UNKNOWN]).all()
        woken = woken or gaps.are_common(cells[:, list(self.whole)])
        return woken or any(table.lacks_a_common_one(column) for table, column in tables)

    def _with_gaps(self, cells: np.ndarray, numbers: np.ndarray | None) -> tuple[Data, Data]:
        seen_as = np.full(len(cells), -1) if numbers is None else numbers
        seen_as, missing = np.where(seen_as < self.until, seen_as, -1), np.isnan(cells)
        first, extras = cells.copy(), []
        if self.absent is not None:
            first = np.where(missing, self.absent, cells)
            missing = np.isnan(first)
        tables, cycles = iter(self.categories), iter(self.cycles)
        for index, kind in enumerate(self.kinds):
            if kind == UNKNOWN:
                first[:, index] = 0
            elif kind == CATEGORY:
                features, missing[:, index] = next(tables).features(cells[:, index], seen_as)
                first[:, index] = features[:, 0]
                extras.append(features[:, 1:])
            elif kind == DATE:
                first[:, index], ahead = times.unpacked(cells[:, index])
                extras.append(_phases(first[:, index] + ahead) * np.tile(next(cycles), 2))
        flags, spare = missing[:, list(self.flagged)], np.zeros((len(cells), len(self.means)))
        return np.column_stack([first, *extras, flags, spare])[:, : len(self.means)], missing

    def _standardised(self, X: np.ndarray) -> np.ndarray:
        return np.nan_to_num(X - self.means) / np.where(self.deviation, self.deviation, np.inf)

    def _with_precision(self, X: np.ndarray) -> "Encoding":
        if X.shape[1] > _MOST_IMPUTED_JOINTLY:
            return self
        Z, present = self._standardised(X), (~np.isnan(X)).astype(float)
        correlation = Z.T @ Z / (present.T @ present + X.shape[1])  # shrunk, given few rows
        np.fill_diagonal(correlation, 1)
        variances, axes = np.linalg.eigh(correlation)
        return self._replace(precision=axes / np.maximum(variances, 0.01) @ axes.T)

    def _filled(self, X: np.ndarray) -> np.ndarray:
        """With each gap at its mean given the row's other features, as if they were Gaussian."""
        holes, shift = np.isnan(X), np.zeros_like(X)
        if self.precision is not None:
            pull = self._standardised(X) @ self.precision
            counts = holes.sum(axis=1)
            for count in np.unique(counts[counts > 0]):
                alike = np.flatnonzero(counts == count)
                for rows in np.array_split(alike, 1 + len(alike) * count**2 // 2**20):
                    at = np.nonzero(holes[rows])[1].reshape(-1, count)
                    own = self.precision[at[:, :, None], at[:, None, :]]
                    solved = np.linalg.solve(own, pull[rows[:, None], at, None])
                    shift[rows[:, None], at] = -solved[..., 0]
        return np.where(holes, self.means + self.deviation * shift, X)


def as_features(X: Mapping, y: np.ndarray, *others: Mapping) -> list[np.ndarray]:
    """The columns `X`, whose target is `y`, and others like them, as an estimator's kernel sees."""
    cells, columns = read_inputs(None, X, None)
    numbers = np.arange(len(y))
    encoding = Encoding.of(columns.kinds, Rows(cells, y, np.ones(len(y)), numbers, numbers >= 0))
    later = (encoding.features(read_inputs(None, each, columns)[0]) for each in others)
    return [encoding.features(cells, numbers)[0], *(features for features, _ in later)]


def varies(values: np.ndarray) -> np.ndarray:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return high - low > 1e-14 * np.maximum(np.abs(low), np.abs(high))


def _absent_values(cells: np.ndarray, kinds: tuple[str, ...]) -> np.ndarray:
    """A column that is a tick or nothing, as in a sparse row, says all by being there."""
    is_tick = (np.array(kinds, str) == NUMBER) & np.isnan(cells).any(axis=0) & ~varies(cells)
    return np.where(is_tick, np.fmax.reduce(cells) == 0, np.nan)


def _phases(seconds: np.ndarray) -> np.ndarray:
    angles = 2 * np.pi * (seconds[:, None] % CYCLES / CYCLES)
    return np.round(np.column_stack([np.cos(angles), np.sin(angles)]), 12)


def _cycles_in(seconds: np.ndarray) -> np.ndarray:
    span = np.nanmax(seconds) - np.nanmin(seconds)
    return span >= _LEAST_CYCLES * CYCLES
