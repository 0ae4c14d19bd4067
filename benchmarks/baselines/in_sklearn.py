"""scikit-learn's exact GP, which learns a new row only by fitting all rows again."""

from collections.abc import Iterator

import common
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from .task import Step, Task


def refit(task: Task, every: int) -> Iterator[Step]:
    kernel = common.KIN40K_VARIANCE * kernels.RBF(common.kin40k_lengthscales(task.data.X))
    model = GaussianProcessRegressor(kernel, alpha=common.KIN40K_NOISE, optimizer=None)
    for rows, _, _ in task.batches(every):
        model.fit(task.data.X[:rows], task.data.y[:rows])
        yield Step(rows, task.on_test_rows(model.predict))
