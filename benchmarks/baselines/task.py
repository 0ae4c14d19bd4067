"""What a contender is given, and what it gives back.

A contender is a generator function of a `Task`. It yields a `Step` after each piece of work, and
the time between yields is what gets measured.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import common
import numpy as np

BATCH_ROWS = 1000
_TEST_BATCH_ROWS = 500


class Step(NamedTuple):
    rows: int
    test_mean: Callable[[], np.ndarray]
    state_bytes: int | None = None


class Task(NamedTuple):
    data: common.Split
    capacity: int
    device: str
    precision: str

    def batches(self, size: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each batch's inputs and targets, after the number of rows up to its end."""
        X, y = self.data[:2]
        for start in range(0, len(y), size):
            yield min(start + size, len(y)), X[start : start + size], y[start : start + size]

    def scaled(self) -> "Task":
        """The same task, with inputs in units of the lengthscales."""
        X, X_test = (rows / common.kin40k_lengthscales(rows) for rows in self.data[::2])
        return self._replace(data=self.data._replace(X=X, X_test=X_test))

    def on_test_rows(self, mean: Callable[[np.ndarray], Any]) -> Callable[[], np.ndarray]:
        """A call that predicts the test set in pieces, so that it adds little to peak memory."""
        X, size = self.data.X_test, _TEST_BATCH_ROWS
        return lambda: np.concatenate([mean(X[i : i + size]) for i in range(0, len(X), size)])
