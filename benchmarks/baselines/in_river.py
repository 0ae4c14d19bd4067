"""One of river's regressors."""

from collections.abc import Iterator

import rivals

from .task import Step, Task


def regressor(task: Task, name: str) -> Iterator[Step]:
    model = rivals.scaled(name)
    test_mean = task.on_test_rows(lambda X: [model.predict_one(x) for x in rivals.as_dicts(X)])
    for rows, X, y in task.batches(1):
        (x,) = rivals.as_dicts(X)
        if rows > 1:
            model.predict_one(x)
        model.learn_one(x, y.item())
        yield Step(rows, test_mean)
