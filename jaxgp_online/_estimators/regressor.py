"""The regressor's public face: scikit-learn's calls and river's."""

import importlib
import math
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, check_random_state

from .._base.control import is_traced
from .._base.parameters import whole_number
from .._base.rows import Data
from .._methods import Layout
from .._storage import pickles, upgrades
from .._storage.records import build, describe
from .._verbs.checks import cast_model
from ..kernels import RBF, Kernel
from . import columns, function
from .columns import Columns
from .learnt import RECORDS, Learnt
from .output import Output, on_host
from .settings import Settings


class OnlineGPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Gaussian-process regression on raw rows, in one pass and fixed memory, that tunes itself.

    It learns its hyperparameters from a bounded sample of the rows, each time the stream doubles
    and sooner if it changes, and calibrates its intervals on its own recent errors. The result does
    not depend on how the rows are cut into calls. It computes in float64, whatever JAX's settings.

    Args:
        method: "sogp" or "pog".
        capacity: the most dictionary points, for each output.
        kernel: starting values, in the units of your data. By default, an RBF with a lengthscale
            per input.
        half_life: the number of rows over which old evidence fades by half. Set it when an input
            is time or the stream drifts.
        retune: whether learning may pause to retune. It can be changed at any time; see `tune`.
        random_state: the seed for sampling the rows to tune on.
        progress: show a progress bar in `fit` and `partial_fit`.

    Attributes:
        kernel_: the learnt kernel, in the units of your data.
        noise_variance_: the noise variance in the predictions, calibration included.
        calibration_: the factor by which recent errors have scaled every predictive variance.
        model_order_: the number of dictionary points.
        n_samples_seen_: the number of rows learnt.

    With several targets, each attribute has one entry per target.

    Example:
        regressor = gp.OnlineGPRegressor().fit(X, y)
        mean, std = regressor.predict(X_test, return_std=True)
    """

    _learnt: Learnt

    def __init__(
        self,
        method: str = "sogp",
        *,
        capacity: int = 200,
        kernel: Kernel | None = None,
        half_life: float | None = None,
        retune: bool = True,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.method = method
        self.capacity = capacity
        self.kernel = kernel
        self.half_life = half_life
        self.retune = retune
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Data, y: Data) -> Self:
        """Forget everything, then learn these rows in order. A missing target is skipped."""
        with self._lock:
            X, inputs = columns.read_inputs(self, X, None)
            y, targets = columns.read_targets(y, len(X), None)
            if (empty := np.flatnonzero(np.isnan(y).all(axis=0))).size:
                raise ValueError(f"Output {empty[0]} of y is NaN in every row. Leave it out.")
            self._learnt = self._empty(inputs, targets).with_rows(X, y, self.retune, self.progress)
        return self

    def partial_fit(self, X: Data, y: Data) -> Self:
        """Learn more rows. After an error or an interrupt, the model is as it was before."""
        with self._lock:
            old = self._so_far()
            X, inputs = columns.read_inputs(self, X, old and old.inputs)
            y, targets = columns.read_targets(y, len(X), old and old.targets)
            old = old or self._empty(inputs, targets)
            self._learnt = old.with_rows(X, y, self.retune, self.progress)
        return self

    def predict(
        self, X: Data, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Any:
        """The mean, and if asked the deviation or covariance, which include the `noise`.

        With several targets, each result has a last axis for them.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        check_is_fitted(self)
        learnt = self._learnt
        if is_traced(X):
            mean, variance = function.predictor(learnt.outputs, noise, return_cov)(X)
        else:
            X, _ = columns.read_inputs(self, X, learnt.inputs)
            results = [output.predict(X, noise, return_cov) for output in learnt.outputs]
            mean, variance = (_stacked(parts, axis=-1) for parts in zip(*results, strict=True))
        return (mean, variance**0.5) if return_std else (mean, variance) if return_cov else mean

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R^2, averaged over the targets. Each is scored on the rows where it is not missing."""
        predicted = self.predict(X)
        y, _ = columns.read_targets(y, len(predicted), self._learnt.targets)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        if not (present := ~np.isnan(y)).any(axis=0).all():
            raise ValueError("`score` needs a value of each target, but one is missing throughout.")
        parts = zip(y.T, predicted.reshape(y.shape).T, present.T, strict=True)
        return float(np.mean([r2_score(a[k], b[k], sample_weight=weights[k]) for a, b, k in parts]))

    def learn_one(self, x: Data, y: Data) -> None:
        """Learn one row. `x` is a dict or a sequence, and `y` a number or one per target."""
        with self._lock:
            old = self._so_far()
            values, inputs = columns.read_one(x, old and old.inputs)
            if old and old.targets.width == 1 and columns.is_plain_target(y):
                output = old.outputs[0].queued(np.array([[*values, y]], np.float64))
                if output is not None:  # most rows just wait for their block
                    self._learnt = old._replace(outputs=(output,))
                    return
            y, targets = columns.read_one_target(y, old and old.targets)
            old = old or self._empty(inputs, targets)
            self._learnt = old.with_rows(np.array([values], np.float64), y, self.retune, False)

    def predict_one(self, x: Data, return_std: bool = False, *, noise: bool = True) -> Any:
        """Predict one row. Before any learning, the mean is 0 and the deviation 1."""
        learnt = vars(self).get("_learnt")
        point = np.array(columns.read_one(x, learnt and learnt.inputs)[0], np.float64)
        if learnt is None:
            return (0.0, 1.0) if return_std else 0.0
        results = [output.predict_one(point, bool(noise)) for output in learnt.outputs]
        if len(results) == 1:
            mean, variance = results[0]
            return (mean, math.sqrt(variance)) if return_std else mean
        means, variances = np.transpose(results)
        return (means, np.sqrt(variances)) if return_std else means

    def tune(self) -> Self:
        """Retune now, whatever `retune` says. This takes seconds, and other threads' rows wait."""
        check_is_fitted(self)
        with self._lock:
            old = self._learnt
            self._learnt = old._replace(outputs=tuple(o.tuned(old.settings) for o in old.outputs))
        return self

    def set_params(self, **params: Any) -> Self:
        """Change options. `kernel__lengthscale=2.0` and the like reach into the kernel."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("kernel__")}
        for key, value in nested.items():
            kernel = params.get("kernel", self.kernel) or RBF()
            params["kernel"] = _replaced(kernel, key.split("__")[1:], value)
        return super().set_params(**params)

    def sample_y(
        self, X: Data, n_samples: int = 1, random_state: Any = 0, *, noise: bool = True
    ) -> np.ndarray:
        """Joint posterior draws, of shape (rows, n_samples) or (rows, targets, n_samples).

        They follow `predict(X, return_cov=True, noise=noise)`.
        """
        check_is_fitted(self)
        learnt, count = self._learnt, whole_number("n_samples", n_samples)
        X, _ = columns.read_inputs(self, X, learnt.inputs)
        rng = np.random.default_rng(_seed(random_state))
        return _stacked([output.draw(X, count, noise, rng) for output in learnt.outputs], axis=1)

    def predict_function(self, *, noise: bool = True) -> function.Predictor:
        """A pure JAX function from X to (mean, variance), in the units of your data.

        It is a snapshot of the model, for use under `jit`, `grad` and `jax.export`. It takes rows
        or a single point, and computes in the caller's precision. float32 raises an error unless
        it is true to a tenth of the deviation, or to 0.5% of the targets' spread.
        """
        check_is_fitted(self)
        return function.predictor(self._learnt.outputs, noise)

    def as_river(self) -> Any:
        """This regressor as a `river.base.Regressor`. The two share what they learn."""
        try:
            adapter = importlib.import_module(".river_adapter", __package__)  # an optional plug-in
        except ModuleNotFoundError as error:
            raise ImportError("`as_river` needs river: run `pip install river`.") from error
        return adapter.RiverRegressor.wrapping(self)

    @property
    def kernel_(self) -> Any:
        return self._each(lambda output: output.fit.state.model.kernel, list)

    @property
    def noise_variance_(self) -> Any:
        return self._each(lambda o: float(o.fit.state.model.noise_variance)) * self.calibration_

    @property
    def calibration_(self) -> Any:
        return self._each(lambda output: output.learner.monitor.calibration)

    @property
    def model_order_(self) -> Any:
        return self._each(lambda output: int(output.dictionary.mask.sum()) if output.count else 0)

    @property
    def n_samples_seen_(self) -> Any:
        return self._each(lambda output: output.count)

    @property
    def n_features_in_(self) -> int:
        return self._learnt.inputs.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._learnt.inputs.are_named:
            raise AttributeError("The inputs that this regressor has learnt from had no names.")
        return np.array(self._learnt.inputs.labels, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "_learnt" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "_lock"}
        if "_learnt" in fields:
            fields["_learnt"] = describe(fields["_learnt"], RECORDS), upgrades.VERSION
        return fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        fields = vars(OnlineGPRegressor()) | fields  # an option added since gets its default
        if "_outputs" in fields:
            fields["_learnt"] = pickles.learnt_from_1(fields), 1
        if "_learnt" in fields:
            fields["_learnt"] = build(upgrades.upgrade(*fields["_learnt"]), RECORDS)
        self.__dict__.update(fields)

    @property
    def _lock(self) -> "threading.RLock":
        """Held while learning, so that threads take turns. Predicting needs none."""
        return self.__dict__.setdefault("_lock", threading.RLock())

    def _each(self, read: Callable[[Output], Any], collect: Callable = np.array) -> Any:
        check_is_fitted(self)
        values = [read(output) for output in self._learnt.outputs]
        return values[0] if len(values) == 1 else collect(values)

    def _so_far(self) -> Learnt | None:
        if (learnt := vars(self).get("_learnt")) is not None:
            learnt.settings.check_unchanged(self)
        return learnt

    @on_host()
    def _empty(self, inputs: Columns, targets: Columns) -> Learnt:
        options = self.method, self.capacity, self.kernel, self.half_life
        settings = Settings.checked(*options, _seed(self.random_state))
        if self.kernel is not None:
            cast_model(settings.model(self.kernel, 1.0), Layout(inputs.width, (), np.dtype(float)))
        return Learnt.empty(settings, inputs, targets)


def only_output(regressor: OnlineGPRegressor) -> Output:
    check_is_fitted(regressor)
    if len(outputs := regressor._learnt.outputs) > 1:
        raise ValueError("This regressor has several targets. Plot each column of `predict`.")
    return outputs[0]


def _replaced(kernel: Kernel, path: list[str], value: object) -> Kernel:
    name, *rest = path
    part = _replaced(getattr(kernel, name), rest, value) if rest else value
    return kernel.replace(**{name: part})


def _stacked(parts: list | tuple, axis: int) -> Data:
    return parts[0] if len(parts) == 1 else np.stack(parts, axis=axis)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))
