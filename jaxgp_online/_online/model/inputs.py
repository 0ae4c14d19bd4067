"""From a row's cells to what the model sees of it: numbers, categories, a series and a time."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field
from ..._features.encoding import Encoding
from ..._features.warp import Warp
from ..._frames import times
from ..._frames.cells import CATEGORY, DATE

_TRAILING = 4  # the columns that follow the categories


class Inputs(NamedTuple):
    """One table, so that rows are gathered in one step. It may have any leading axes."""

    table: Field
    width: int  # of X

    @property
    def X(self) -> Field:
        return self.table[..., : self.width]

    @property
    def categories(self) -> Field:
        """The cells of the columns of categories."""
        return self.table[..., self.width : -_TRAILING]

    @property
    def series(self) -> Field:
        """A key that the rows of one series share."""
        return self.table[..., -4]

    @property
    def times(self) -> Field:
        return self.table[..., -3]

    @property
    def wall_clock(self) -> Field:
        """In seconds, if the time is a date. Routines follow it, and not UTC."""
        return self.table[..., -2]

    @property
    def gap_variance(self) -> Field:
        """What the missing cells add to the target's variance."""
        return self.table[..., -1]

    def take(self, index: Field) -> "Inputs":
        return Inputs(self.table[index], self.width)


class Clock(NamedTuple):
    """Times count in spans of the rows that were tuned on, from the last of those."""

    column: int | None = None  # None for the row count
    origin: float = 0.0
    span: float = 1.0


class Coding(NamedTuple):
    """Cells are warped and then encoded. The time and the series are taken out of X."""

    encoding: Encoding
    warp: Warp | None = None
    clock: Clock = Clock()
    series_columns: tuple[int, ...] = ()  # the columns of categories that name a row's series

    def inputs(self, cells: np.ndarray, numbers: Field) -> Inputs:
        """For the rows with these `numbers` in their stream."""
        cells = self.warped(np, cells)
        return self.assembled(cells, numbers, *self.encoding.features(cells, numbers))

    def warped(self, xp: ModuleType, cells: Field) -> Field:
        return cells if self.warp is None else self.warp.apply(xp, cells)

    def assembled(
        self, cells: np.ndarray, numbers: Field, X: np.ndarray, gap_variance: np.ndarray
    ) -> Inputs:
        """From the cells and their encoding."""
        kinds, column, width = self.encoding.kinds, self.clock.column, X.shape[1]
        table = np.zeros((len(X), width + kinds.count(CATEGORY) + _TRAILING))
        inputs = Inputs(table, width)
        inputs.X[:] = X
        inputs.gap_variance[:] = gap_variance
        moments = numbers if column is None else X[:, column]
        inputs.times[:] = (moments - self.clock.origin) / self.clock.span
        if CATEGORY in kinds:
            inputs.categories[:] = cells[:, self.category_columns]
            inputs.series[:] = series_keys(cells, self.series_columns)
            inputs.X[:, self.series_columns] = 0
        if column is not None:
            if kinds[column] == DATE:
                inputs.wall_clock[:] = moments + times.unpacked(cells[:, column])[1]
            inputs.X[:, column] = 0
        return inputs

    @property
    def category_columns(self) -> list[int]:
        return [index for index, kind in enumerate(self.encoding.kinds) if kind == CATEGORY]


def series_keys(cells: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
    """One number for each combination of the categories in these columns."""
    keys = np.zeros(len(cells))
    for column in columns:
        # Cells are hashes of 48 bits, so this stays exact. A missing one counts as 0.
        keys = (3 * keys + np.fmax(cells[:, column], 0)) % 2**48
    return keys
