"""The regressor's public face: scikit-learn's calls and river's."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import ndtr
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from .._base.control import is_traced
from .._base.parameters import probability, whole_number
from .._base.rows import Data
from .._frames import columns
from .._frames.columns import Columns
from .._history.distribution import Located
from .._methods import Dictionary
from .._online import function
from .._online.model.model import Prediction
from .._online.settings import checked_retune
from .._online.stream.output import Output
from .._online.stream.state import EstimatorState
from ..kernels import Constant, Kernel
from ..kernels._base import ScaledKernel
from .base import OnlineEstimator, model_of, seed_of


class OnlineGPRegressor(MultiOutputMixin, RegressorMixin, OnlineEstimator):
    """Gaussian-process regression on raw rows, in one pass and fixed memory, that tunes itself.

    Columns may hold numbers, text, dates and gaps. It tunes on a bounded sample of the rows, each
    time the stream doubles and sooner if it changes, and corrects each prediction from the nearest
    of them. The result does not depend on how a stream is cut into calls. It computes in float64,
    whatever JAX's settings.

    Args:
        method: "sogp" or "pog", by which a tuning picks the dictionary's points.
        capacity: the most dictionary points, for each target.
        kernel: starting values. By default, an RBF under a learnt metric.
        half_life: "auto" forgets old rows of a stream once they hurt. Otherwise the number of
            rows over which old evidence fades by half, or `None` to forget nothing.
        retune: whether learning may pause to retune, or "background" to retune on a worker thread.
            It can be changed at any time; see `tune`.
        random_state: the seed for sampling the rows to keep.
        progress: show a progress bar in `fit` and `partial_fit`.
        robust: set gross outliers aside.
        shared: put several targets on one kernel and dictionary.
        n_neighbors: the kept rows that correct a prediction. "auto" is 32 where that clearly
            helps, and otherwise 0.
        reservoir_size: the rows kept, which set the memory.
        time: the column that is the time, by name or position; "rows" for the row count; or `None`.
            "auto" takes dates, else numbers that never fall, else on a stream the row count.

    Attributes:
        kernel_: the dictionary's kernel, in the units of your data.
        noise_variance_: the typical noise variance in the predictions, calibration included.
        calibration_: the factor by which recent errors have scaled every predictive variance.
        relevance_: each column's share in what moves the predictions, by name.
        model_order_: the number of dictionary points.
        n_samples_seen_: the number of rows learnt, outliers included.
        n_outliers_: the number of those that are set aside.
        time_, n_neighbors_, half_life_: the values in use.

    With several targets, each attribute but `relevance_` has one entry per target.

    Example:
        regressor = gp.OnlineGPRegressor().fit(X, y)
        mean, std = regressor.predict(X_test, return_std=True)
    """

    def __init__(
        self,
        method: str = "sogp",
        *,
        capacity: int = 200,
        kernel: Kernel | None = None,
        half_life: float | str | None = "auto",
        retune: bool | str = True,
        random_state: Any = 0,
        progress: bool = False,
        robust: bool = True,
        shared: bool = False,
        n_neighbors: int | str = "auto",
        reservoir_size: int = 16_384,
        time: Hashable = "auto",
    ) -> None:
        self.method = method
        self.capacity = capacity
        self.kernel = kernel
        self.half_life = half_life
        self.retune = retune
        self.random_state = random_state
        self.progress = progress
        self.robust = robust
        self.shared = shared
        self.n_neighbors = n_neighbors
        self.reservoir_size = reservoir_size
        self.time = time

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Forget everything, then learn these rows as a set. For a stream, use `partial_fit`.

        A row's noise variance is divided by its weight, whose common scale does not matter.
        """
        return self._fit(X, y, sample_weight)

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn a stream's next rows. After an error or an interrupt, nothing is changed."""
        return self._partial_fit(X, y, sample_weight)

    def predict(
        self, X: Data, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Any:
        """The mean, and if asked the deviation or covariance, which include the `noise`.

        With several targets, each result has a last axis for them.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        check_is_fitted(self)
        learnt = self._newest()
        mean: Any
        variance: Any
        if is_traced(X):
            mean, variance = function.predictor(learnt.outputs, learnt.inputs, noise, return_cov)(X)
        else:
            cells, _ = columns.read_inputs(self, X, learnt.inputs)
            if return_cov:
                results = [o.covariance(cells, noise) for o in learnt.outputs]
            else:
                parts = (output.predict(cells) for output in learnt.outputs)
                results = [(each.mean, each.variance(noise)) for each in parts]
            mean, variance = (_joined(parts, axis=-1) for parts in zip(*results, strict=True))
        return (mean, variance**0.5) if return_std else (mean, variance) if return_cov else mean

    def predict_quantiles(self, X: Data, levels: Data) -> np.ndarray:
        """The target's quantiles, of shape (rows, levels), and a last axis for several targets.

        They take their shape from the errors on unseen rows, so they follow skew, heavy tails,
        counts, bounds and a mass at zero. They never cross.
        """
        levels = probability("Each of levels", levels, axes=1).reshape(-1)
        parts = [each.quantiles(levels) for each in self._distributions(X)]
        return _joined([part[..., None] for part in parts], axis=-1)

    def predict_interval(self, X: Data, coverage: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """`(low, high)`, which the target falls below as often as above."""
        half = probability("coverage", coverage) / 2
        ends = self.predict_quantiles(X, [0.5 - half, 0.5 + half])
        return ends[:, 0], ends[:, 1]

    def anomaly_score(self, X: Data, y: Data) -> np.ndarray:
        """-log10 of each target's two-sided tail probability, or NaN where it is missing.

        On ordinary rows, a score over 2 comes once in 100, and over 3 once in 1,000.
        """
        parts = self._distributions(X)
        y, _ = columns.read_targets(y, len(parts[0].mean), self._learnt.targets)
        return _surprises(parts, y)

    def score_one(self, x: Data, y: Data) -> Any:
        """`anomaly_score` for one row. Before any learning, it is 0."""
        if "_learnt" not in vars(self):
            return 0.0
        learnt = self._newest()
        cells = np.array([columns.read_one(x, learnt.inputs)[0]], np.float64)
        y, _ = columns.read_targets(columns.as_one_row(y), 1, learnt.targets)
        scores = _surprises(learnt.distributions(cells), y)[0]
        return scores if scores.ndim else scores.item()

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R^2, averaged over the targets. Each is scored on the rows where it is not missing."""
        predicted = self.predict(X)
        y, _ = columns.read_targets(y, len(predicted), self._learnt.targets)
        weights = columns.read_weights(sample_weight, len(y))
        if not (present := ~np.isnan(y)).any(axis=0).all():
            raise ValueError("`score` needs a value of each target, but one is missing throughout.")
        parts = zip(y.T, predicted.reshape(y.shape).T, present.T, strict=True)
        return float(np.mean([r2_score(a[k], b[k], sample_weight=weights[k]) for a, b, k in parts]))

    def learn_one(self, x: Data, y: Data, w: float = 1.0) -> None:
        """Learn one row. `x` is a dict or a sequence, and `y` a number or one per target."""
        with self._lock:
            old = self._so_far()
            cells, inputs = columns.read_one(x, old and old.inputs)
            targets = old and inputs is old.inputs and columns.plain_targets(y, old.targets)
            if old and targets and columns.is_plain(w) and w > 0:
                row = np.array([[*cells, *targets, w]], float)
                self._learnt = old.with_row(row, checked_retune(self.retune))
            else:
                self._learn_row(old, cells, inputs, columns.as_one_row(y), w)

    def predict_one(self, x: Data, return_std: bool = False, *, noise: bool = True) -> Any:
        """Predict one row. Before any learning, the mean is 0 and the deviation 1."""
        learnt = self._newest() if "_learnt" in vars(self) else None
        cells = np.array([columns.read_one(x, learnt and learnt.inputs)[0]], np.float64)
        if learnt is None:
            return (0.0, 1.0) if return_std else 0.0
        results = [output.predict(cells) for output in learnt.outputs]
        if learnt.targets.width == 1:
            mean = results[0].mean.item()
            return (mean, math.sqrt(results[0].variance(noise).item())) if return_std else mean
        means = np.concatenate([each.mean[0] for each in results])
        if not return_std:
            return means
        return means, np.sqrt(np.concatenate([each.variance(noise)[0] for each in results]))

    def sample_y(
        self, X: Data, n_samples: int = 1, random_state: Any = 0, *, noise: bool = True
    ) -> np.ndarray:
        """Joint posterior draws, of shape (rows, n_samples) or (rows, targets, n_samples).

        They are correlated as `predict(X, return_cov=True, noise=noise)` says. With the noise,
        each row's draws follow its `predict_quantiles`; without, they are Gaussian.
        """
        check_is_fitted(self)
        learnt, count = self._newest(), whole_number("n_samples", n_samples)
        cells, _ = columns.read_inputs(self, X, learnt.inputs)
        rng = np.random.default_rng(seed_of(random_state))
        parts = [o.draws(cells, count, noise, rng) for o in learnt.outputs]
        draws = np.concatenate(parts, axis=1)
        for index, located in enumerate(learnt.distributions(cells) if noise else ()):
            deviation = located.deviation * located.distribution.spread
            scores = (draws[:, index] - located.mean[:, None]) / deviation[:, None]
            draws[:, index] = located.quantiles(ndtr(scores.clip(-8, 8)))
        return _joined([draws], axis=1)

    def predict_function(self, *, noise: bool = True) -> function.Function:
        """A pure JAX function from X to (mean, variance), in the units of your data.

        It is a snapshot of the model, for use under `jit`, `grad` and `jax.export`. It takes rows
        or a single point, with NaN for a gap, and computes in the caller's precision. float32
        raises an error unless true to a tenth of the deviation, or to 0.5% of the targets' spread.
        """
        check_is_fitted(self)
        learnt = self._newest()
        return function.predictor(learnt.outputs, learnt.inputs, noise)

    @property
    def kernel_(self) -> Any:
        def kernels(output: Output) -> np.ndarray:
            model = model_of(output)
            kernel, metric = model.features.dictionary.kernel, model.features.dictionary.metric
            kernel = kernel if metric is None else kernel.replace(lengthscale=metric.lengthscales)
            factors = model.features.dictionary.amplitude * model.targets.scale**2
            return np.fromiter((_scaled(kernel, factor) for factor in factors), object)

        return self._each(kernels, list)

    @property
    def noise_variance_(self) -> Any:
        def noise(output: Output) -> np.ndarray:
            model = model_of(output)
            typical = np.zeros_like(model.targets.offset)
            noise = model.local.noise * model.local.usual_scatter
            return noise * model.targets.restored(np, typical, typical, noise)[1]

        return self._each(noise) * self.calibration_

    @property
    def calibration_(self) -> Any:
        return self._each(lambda output: output.tracker.calibration if output.model else 1.0)

    @property
    def n_outliers_(self) -> Any:
        return self._each(lambda output: int(output.outliers))

    def _distributions(self, X: Data) -> list[Located]:
        check_is_fitted(self)
        learnt = self._newest()
        return learnt.distributions(columns.read_inputs(self, X, learnt.inputs)[0])

    def _explained(self, cells: np.ndarray, prediction: Prediction) -> tuple[np.ndarray, Any]:
        variance = prediction.variance()[:, 0] * self.calibration_
        return cells, (prediction.mean[:, 0], np.sqrt(variance))

    def _with_targets(
        self, old: EstimatorState | None, inputs: Columns, y: Data, weights: np.ndarray
    ) -> tuple[EstimatorState, np.ndarray]:
        y, targets = columns.read_targets(y, len(weights), old and old.targets)
        return self._ready(old, inputs, targets), y


def dictionary_of(regressor: OnlineGPRegressor) -> Dictionary:
    check_is_fitted(regressor)
    if (learnt := regressor._learnt).targets.width > 1:
        raise ValueError("This regressor has several targets. Plot each column of `predict`.")
    model = model_of(learnt.outputs[0])
    points, metric = model.features.dictionary.points, model.features.dictionary.metric
    X = points if metric is None else metric.undo(points)
    X = X if model.coding.warp is None else model.coding.warp.undo(X)
    count = len(X) if model.coding.clock.column is None else 0  # the time has no points
    # The points have moved, so they are no rows and have no targets.
    return Dictionary._make([X, np.zeros(len(X)), np.full(len(X), -1), np.arange(len(X)) < count])


def _surprises(parts: list[Located], y: np.ndarray) -> np.ndarray:
    pairs = zip(parts, y.T, strict=True)
    return _joined([located.surprise(each)[:, None] for located, each in pairs], -1)


def _scaled(kernel: Kernel, factor: float) -> Kernel:
    if math.isclose(factor, 1):
        return kernel
    if isinstance(kernel, ScaledKernel):
        return kernel.replace(variance=factor * kernel.variance)
    return Constant(factor) * kernel


def _joined(parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """The outputs' results along the targets' axis, which goes if there is one target."""
    joined = np.concatenate(parts, axis)
    return joined.squeeze(axis) if joined.shape[axis] == 1 else joined
