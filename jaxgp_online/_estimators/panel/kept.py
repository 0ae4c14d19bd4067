"""The rows that a series has kept, as the tables that it was given."""

import numpy as np

from ..._forecasting.series import Series


def kept_rows(one: Series) -> np.ndarray:
    """The time, the inputs and the value of each."""
    return one.kept.table.values[:, : one.kept.width + 1]


def complete_from(one: Series) -> int:
    """The place among the kept rows from which on none has been dropped."""
    if len(one.kept.lots) == one.seen:
        return 0
    numbers = one.kept.rows.numbers
    return int(np.argmax(numbers == np.arange(one.seen - len(numbers), one.seen)))


def complete_times(one: Series) -> np.ndarray:
    return kept_rows(one)[complete_from(one) :, 0]
