"""How older models read their columns. What they learnt holds only if they go on doing so."""

from collections.abc import Hashable, Iterable

import narwhals.stable.v2 as nw
import numpy as np

from ..._base.rows import Data, missing_as_nan
from ..._frames import times
from ..._frames.cells import CATEGORY, Reading, codes
from ..._frames.containers import typed
from ..._frames.zones import Zone


class LiteralReading(Reading):
    """Up to version 2, categories were hashed as spelt, and times as targets were their ticks."""

    last_year = 2068

    def inputs(self, column: Data, kind: str, way: str = "") -> tuple[np.ndarray, str, str]:
        if kind == CATEGORY and isinstance(column, nw.Series) and column.implementation.is_pandas():
            column = np.asarray(column.to_native())  # whose dates are spelt in NumPy's way
        cells, found, way = super().inputs(column, kind, way)
        if found == CATEGORY:
            cells = codes(typed(column, kind == CATEGORY).values)
        return cells, found, way

    def targets(self, column: Data) -> Data:
        return missing_as_nan(column) if np.asarray(column).dtype.kind in "mM" else column

    def labels(self, labels: Iterable[Hashable]) -> np.ndarray:
        return codes(labels)


class OwnClocks(Zone):
    """In version 3, each timestamp kept its own clock. This is for rows that fit no one zone."""

    def applied(self, instants: np.ndarray, offsets: np.ndarray, name: str | None) -> np.ndarray:
        return times.packed(instants, offsets)
