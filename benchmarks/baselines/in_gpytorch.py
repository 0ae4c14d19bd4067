"""GPyTorch's exact GP, updated by `get_fantasy_model`, and its batch sparse GP."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import common
import gpytorch
import numpy as np
import torch

from .task import Step, Task

_LEARNING_RATE = 0.1


class _Model(gpytorch.models.ExactGP):
    """By default kin40k's values, on inducing `points` if there are any. Only those can train."""

    def __init__(
        self,
        X: torch.Tensor,
        y: torch.Tensor,
        points: torch.Tensor | None,
        lengthscales: np.ndarray = common.KIN40K_LENGTHSCALES,
        variance: float = common.KIN40K_VARIANCE,
        noise: float = common.KIN40K_NOISE,
    ) -> None:
        super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RBFKernel(ard_num_dims=X.shape[1])
        )
        self.to(X).requires_grad_(False)
        self.kernel.base_kernel.lengthscale = X.new_tensor(lengthscales[: X.shape[1]])
        self.kernel.outputscale = X.new_tensor(variance)
        self.likelihood.noise = X.new_tensor(noise)
        if points is not None:
            self.kernel = gpytorch.kernels.InducingPointKernel(self.kernel, points, self.likelihood)

    def forward(self, X: torch.Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(X.new_zeros(len(X)), self.kernel(X))


def fantasy(task: Task) -> Iterator[Step]:
    model = None
    for rows, X, y in task.batches(1):
        X, y = _tensor(task, X), _tensor(task, y)
        model = _Model(X, y, None).eval() if model is None else _predict_and_learn(model, X, y)
        yield _step(task, rows, model)


def sparse(task: Task, optimise: bool) -> Iterator[Step]:
    """One fit to all rows. With `optimise`, Adam goes on moving the points until it is stopped."""
    X, y = (_tensor(task, rows) for rows in task.data[:2])
    model = _Model(X, y, X[: task.capacity].clone())
    if not optimise:
        _mean(task, model, task.data.X[:1])  # the first prediction does the solve
        yield _step(task, len(y), model)
        return
    bound = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam([model.kernel.inducing_points], _LEARNING_RATE)
    while True:
        optimizer.zero_grad()
        (-bound(model.train()(X), y)).backward()
        optimizer.step()
        yield _step(task, len(y), model)


def trained_sparse(
    data: common.Split, capacity: int, batch_rows: int, steps: int, device: str
) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    """Adam on batches trains the points, a lengthscale for each input, the variance and the noise.

    It returns a call that gives the model all the rows, and predicts the test targets.
    """
    X, y, X_test = (torch.tensor(a, device="cuda" if device == "gpu" else "cpu") for a in data[:3])
    model = _Model(X, y, X[:capacity].clone(), np.full(X.shape[1], X.shape[1] ** 0.5), 1.0, 0.1)
    bound = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model.requires_grad_())
    optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE)
    schedule, rng = (
        torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps),
        np.random.default_rng(0),
    )
    for _ in range(steps):
        batch = rng.choice(len(y), min(batch_rows, len(y)), replace=False)
        model.set_train_data(X[batch], y[batch], strict=False)
        optimizer.zero_grad()
        (-bound(model(X[batch]), y[batch])).backward()
        optimizer.step()
        schedule.step()

    @_predicting()
    def predict() -> tuple[np.ndarray, np.ndarray]:
        model.set_train_data(X, y, strict=False)
        laws = [model.likelihood(model.eval()(rows)) for rows in X_test.split(500)]
        moments = (torch.cat([getattr(law, name) for law in laws]) for name in ("mean", "variance"))
        mean, variance = (each.cpu().numpy() for each in moments)
        return mean, variance

    return predict


@contextlib.contextmanager
def _predicting() -> Iterator[None]:
    """Cached Cholesky factors, and Titsias's predictions without FITC's diagonal."""
    with (
        torch.no_grad(),
        gpytorch.settings.fast_pred_var(),
        gpytorch.settings.max_cholesky_size(2**31),
        gpytorch.settings.sgpr_diagonal_correction(False),
        gpytorch.settings.debug(False),
    ):
        yield


@_predicting()
def _predict_and_learn(model: _Model, X: torch.Tensor, y: torch.Tensor) -> _Model:
    model(X).variance.item()
    return model.get_fantasy_model(X, y)


@_predicting()
def _mean(task: Task, model: _Model, X: np.ndarray) -> np.ndarray:
    return model.eval()(_tensor(task, X)).mean.cpu().numpy()


def _tensor(task: Task, rows: np.ndarray) -> torch.Tensor:
    device = "cuda" if task.device == "gpu" else "cpu"
    return torch.tensor(rows, dtype=getattr(torch, task.precision), device=device)


def _step(task: Task, rows: int, model: _Model) -> Step:
    if task.device == "gpu":
        torch.cuda.synchronize()
    return Step(rows, task.on_test_rows(functools.partial(_mean, task, model)))
