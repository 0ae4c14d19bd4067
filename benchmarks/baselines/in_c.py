"""The contender written in C."""

from collections.abc import Iterator

import common
import numpy as np

from .task import Step, Task


def textbook_sogp(task: Task) -> Iterator[Step]:
    X, y, X_test, y_test = task.data

    def test_mean() -> np.ndarray:
        """It gives only one-step predictions, so it streams again and on through the test rows."""
        return common.c_baseline(np.r_[X, X_test], np.r_[y, y_test], task.capacity)()[len(y) :]

    common.c_baseline(X, y, task.capacity)()
    yield Step(len(y), test_mean)
