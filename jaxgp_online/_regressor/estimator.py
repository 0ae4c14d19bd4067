"""The regressor's public face: scikit-learn's calls and river's."""

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state
from tqdm import tqdm

from .._parameters import same_form, same_values, whole_number
from .._stream import cast_model
from ..kernels import Kernel
from . import draws, features, pure
from .learner import Learner
from .output import Output
from .settings import Settings

_LOST = (
    "Recent rows keep falling outside the dictionary, which is full, and are predicted poorly. "
    "That happens when an input is time or the stream drifts. Set `half_life` (in rows), or "
    "shorten it, so that stale points give way."
)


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

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, then learn these rows in order. A NaN target is skipped."""
        draft = self._draft()
        X = features.read_inputs(draft, X, reset=True)
        y, names = features.read_targets(y, len(X)), features.target_names(y)
        if (empty := np.flatnonzero(np.isnan(y).all(axis=0))).size:
            raise ValueError(f"Output {empty[0]} of y is NaN in every row. Leave that output out.")
        return self._adopt(draft._started(X.shape[1], y.shape[1], names)._learnt(X, y, names))

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn more rows. After an error or an interrupt, the model is as it was before."""
        draft, fitted = self._draft(), self.__sklearn_is_fitted__()
        X = features.read_inputs(draft, X, reset=not fitted)
        y, names = features.read_targets(y, len(X)), features.target_names(y)
        if not fitted:
            draft._started(X.shape[1], y.shape[1], names)
        return self._adopt(draft._learnt(X, y, names))

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Any:
        """The mean, and if asked the deviation or covariance, which include the `noise`.

        With several targets, each result has a last axis for them.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        check_is_fitted(self)
        X = features.read_inputs(self, X, reset=False)
        with jax.enable_x64():
            results = [output.predict(X, noise, return_cov) for output in self._outputs]
        mean, variance = (_stacked(parts, axis=-1) for parts in zip(*results, strict=True))
        return (mean, np.sqrt(variance)) if return_std else (mean, variance) if return_cov else mean

    def learn_one(self, x: Any, y: Any) -> None:
        """Learn one row. `x` is a dict or a sequence, and `y` a number or one per target."""
        if not self.__sklearn_is_fitted__():
            return self._learn_first(x, y)
        values = features.read_one(x, self._keys, self.n_features_in_)
        self._check_settings_unchanged()
        if len(self._outputs) == 1 and features.is_plain_target(y):
            queued = self._outputs[0].queued(np.array([*values, y], np.float64))
            if queued is not None:
                self._outputs: tuple[Output, ...] = (queued,)
                return None
        X, (y, names) = np.array([values], np.float64), features.read_one_target(y)
        self._adopt(self._draft()._learnt(X, y, names, quiet=True))
        return None

    def predict_one(self, x: Any, return_std: bool = False, *, noise: bool = True) -> Any:
        """Predict one row. Before any learning, the mean is 0 and the deviation 1."""
        if not self.__sklearn_is_fitted__():
            features.read_one(x, None, None)
            return (0.0, 1.0) if return_std else 0.0
        point = np.array(features.read_one(x, self._keys, self.n_features_in_), np.float64)
        with jax.enable_x64():
            results = [output.predict_one(point, bool(noise)) for output in self._outputs]
        if len(results) == 1:
            mean, variance = results[0]
            return (mean, math.sqrt(variance)) if return_std else mean
        means, variances = np.transpose(results)
        return (means, np.sqrt(variances)) if return_std else means

    def tune(self) -> Self:
        """Retune now, whatever `retune` says. This takes seconds."""
        check_is_fitted(self)
        with jax.enable_x64():
            self._outputs = tuple(output.tuned(self._settings) for output in self._outputs)
        return self

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, *, noise: bool = True
    ) -> np.ndarray:
        """Joint posterior draws, of shape (rows, n_samples) or (rows, targets, n_samples).

        They follow `predict(X, return_cov=True, noise=noise)`.
        """
        check_is_fitted(self)
        X, count = features.read_inputs(self, X, reset=False), whole_number("n_samples", n_samples)
        rng = np.random.default_rng(_seed(random_state))
        with jax.enable_x64():
            return _stacked(
                [draws.draw(output, X, count, noise, rng) for output in self._outputs], axis=1
            )

    def predict_function(self, *, noise: bool = True) -> Callable[[Any], tuple[Any, Any]]:
        """A pure JAX function from X to (mean, variance), in the units of your data.

        It is a snapshot of the model, for use under `jit`, `grad` and `jax.export`. It takes rows
        or a single point, and computes in the caller's precision. float32 raises an error unless
        it is true to a tenth of the deviation, or to 0.5% of the targets' spread.
        """
        check_is_fitted(self)
        return pure.predictor(self._outputs, noise)

    def as_river(self) -> Any:
        """This regressor as a `river.base.Regressor`. The two share what they learn."""
        try:
            from .river_adapter import RiverRegressor
        except ModuleNotFoundError as error:
            raise ImportError("`as_river` needs river: run `pip install river`.") from error
        return RiverRegressor.wrapping(self)

    @property
    def kernel_(self) -> Any:
        return self._each(lambda output: output.model.kernel, list)

    @property
    def noise_variance_(self) -> Any:
        return self._each(lambda output: float(output.model.noise_variance)) * self.calibration_

    @property
    def calibration_(self) -> Any:
        return self._each(lambda output: output.learner.monitor.calibration)

    @property
    def model_order_(self) -> Any:
        with jax.enable_x64():
            return self._each(lambda output: int(output.state().size) if output.count else 0)

    @property
    def n_samples_seen_(self) -> Any:
        return self._each(lambda output: output.count)

    def __sklearn_is_fitted__(self) -> bool:
        return "_outputs" in self.__dict__

    def __copy__(self) -> Self:
        twin = self._draft()
        if self.__sklearn_is_fitted__():  # a shared cache would leak one's rows into the other
            twin._outputs = tuple(Output.of(each.learner, each.pending) for each in self._outputs)
        return twin

    def _each(self, read: Callable[[Output], Any], collect: Any = np.array) -> Any:
        check_is_fitted(self)
        values = [read(output) for output in self._outputs]
        return values[0] if len(values) == 1 else collect(values)

    def _started(self, num_features: int, num_outputs: int, target_names: Any) -> Self:
        options = self.method, self.capacity, self.kernel, self.half_life
        self._settings = Settings.checked(*options, _seed(self.random_state))
        if self.kernel is not None:
            with jax.enable_x64():
                cast_model(self._settings.model(self.kernel, 1.0), num_features, np.dtype(float))
        names = getattr(self, "feature_names_in_", None)
        self._keys = None if names is None else tuple(names)
        self._outputs = tuple(Output.of(Learner.empty(num_features)) for _ in range(num_outputs))
        self._target_names, self._warned = target_names, False
        return self

    def _learn_first(self, x: Any, y: Any) -> None:
        X = np.array([features.read_one(x, None, None)], np.float64)
        y, names = features.read_one_target(y)
        draft = self._draft()._started(X.shape[1], y.shape[1], names)
        draft.n_features_in_ = X.shape[1]
        if (mapping := features.as_mapping(x)) is not None:
            draft._keys = tuple(mapping)
            if all(isinstance(key, str) for key in mapping):
                draft.feature_names_in_ = np.array(draft._keys, dtype=object)
        self._adopt(draft._learnt(X, y, names, quiet=True))

    def _learnt(self, X: np.ndarray, y: np.ndarray, names: Any, *, quiet: bool = False) -> Self:
        """Learn checked rows. Call it on a draft, which `_adopt` then takes over in one step."""
        y = features.in_learnt_order(y, names, self._target_names)
        if y.shape[1] != len(self._outputs):
            raise ValueError(
                f"y has {y.shape[1]} output(s), but the model has {len(self._outputs)}. Use NaN "
                "for a missing target, or `fit` to start again."
            )
        self._check_settings_unchanged()
        present = ~np.isnan(y)
        bar = tqdm(total=int(present.sum()), unit="row") if self.progress and not quiet else None

        def on_block(learner: Learner, size: int) -> None:
            if bar is not None:
                bar.update(min(size, bar.total - bar.n))
            if learner.monitor.is_lost and not self._warned:
                self._warned = True
                warnings.warn(_LOST, stacklevel=7)

        tables = (
            np.column_stack([X[rows], column[rows]])
            for rows, column in zip(present.T, y.T, strict=True)
        )
        with jax.enable_x64(), contextlib.nullcontext() if bar is None else bar:
            self._outputs = tuple(
                output.learnt(self._settings, table, self.retune, on_block)
                for output, table in zip(self._outputs, tables, strict=True)
            )
            if bar is not None:
                bar.update(bar.total - bar.n)  # the pending rows
        return self

    def _check_settings_unchanged(self) -> None:
        used = self._settings
        changed = [
            n for n in ("method", "capacity", "half_life") if getattr(self, n) != getattr(used, n)
        ]
        if self.kernel is not used.kernel and not (
            same_form(self.kernel, used.kernel) and same_values(self.kernel, used.kernel)
        ):
            changed.append("kernel")
        if changed:
            raise ValueError(
                f"{changed[0]} has changed since learning began. Set it back to "
                f"{getattr(used, changed[0])!r}, or call `fit` to start again."
            )

    def _draft(self) -> Self:
        draft = object.__new__(type(self))
        draft.__dict__.update(self.__dict__)
        return draft

    def _adopt(self, draft: Self) -> Self:
        self.__dict__ = draft.__dict__
        return self


def _stacked(parts: Any, axis: int) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.stack(parts, axis=axis)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))
