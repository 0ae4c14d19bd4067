"""Hand a column to an estimator so that it sees the kind that the reader found."""

from typing import Any

import numpy as np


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
    return _Categorical(values) if values.dtype == object else values
