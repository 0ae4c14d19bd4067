"""Hand a column to an estimator so that it sees the kind that the reader found."""

from typing import Any

import numpy as np

from jaxgp_online._tables.column import is_missing


class _Categorical:
    """Text with a categorical dtype. An estimator takes plain text such as "3" for a number."""

    dtype = "category"

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype, copy=copy)


def declared(values: np.ndarray) -> Any:
    if is_missing(values).all():  # NaN would make it a column of numbers for good.
        return np.full(len(values), None)
    return _Categorical(values) if values.dtype == object else values
