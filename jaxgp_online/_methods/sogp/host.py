"""SOGP in NumPy, where a compiled call would cost more than the work.

Compiling takes longer than a whole small fit, and waking JAX's thread many times as long as one
row's products. Any row that might change the dictionary is left to the core.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemm

from ..._base.linalg import nugget
from ..._base.rows import Field, pad
from ...kernels import RBF
from ..contract import Method
from ..state import Points, State
from . import SOGP
from .posterior import WeightPosterior
from .row import CAUTION, FIRMNESS, SETTLED_ROWS

_NUGGET = nugget(np.float64)


def unit_rbf(A: np.ndarray, B: np.ndarray, log_variance: float) -> np.ndarray:
    """The Gram matrix of points that are measured in lengthscales, from somewhere near them."""
    left = np.column_stack([A, log_variance - np.vecdot(A, A) / 2, np.ones(len(A))])
    exponents = left @ np.column_stack([B, np.ones(len(B)), np.vecdot(B, B) / -2]).T
    return np.exp(exponents.clip(log_variance - 200, log_variance, out=exponents), out=exponents)


def state_on(
    model: Method, inputs: np.ndarray, weights: np.ndarray, *roots: np.ndarray, count: int
) -> State:
    """The state with this dictionary, and these weights of shape (points, outputs), W and U."""
    slots, ones = model.slots, np.ones(model.slots)
    whitener, root = (pad(pad(matrix.T, slots).T, slots) for matrix in roots)
    weights = pad(weights, slots).T.copy() if weights.shape[1] > 1 else pad(weights[:, 0], slots)
    columns, zeros, mask = pad(inputs, slots).T.copy(), 0 * weights, np.arange(slots) < len(inputs)
    points = Points._make([columns, zeros, ones, zeros, ones, np.full(slots, -1), mask])
    posterior = WeightPosterior(points, weights, whitener, root, (root**2).sum(axis=0))
    return State(model, _counted(count), posterior)


def _counted(rows: Field) -> Field:
    return np.asarray(rows, np.int64)


class HostForecast(NamedTuple):
    mean: np.ndarray  # of shape (rows, outputs)
    unexplained: np.ndarray
    uncertain: np.ndarray  # a root of the rest of the function's covariance

    @property
    def variance(self) -> np.ndarray:
        return self.unexplained + np.vecdot(self.uncertain, self.uncertain)


class _Basis:
    """What cheap updates leave as it is."""

    def __init__(self, state: State) -> None:
        model, (points, _, self.whitener, _, variances) = state.model, state._posterior
        self.state, self.slots = state, len(points.mask)
        self.variance, self.noise = float(model.kernel.variance), float(model.noise_variance)
        self.origin = points.inputs[points.mask.argmax()]
        self.rates = np.ones(len(self.origin)) / model.kernel.lengthscale
        scaled = (points.inputs - self.origin) * self.rates * points.mask[:, None]
        self.columns, self.heights = scaled.T.copy(), self.variance * points.mask
        self.offsets = np.vecdot(scaled, scaled) / -2
        self.inverse_variances = 1 / np.where(points.mask, variances, 1)
        self.unused = np.where(points.mask, 0, np.inf)
        self.least_novelty = float(model.novelty_tol) * self.variance
        self.is_full = points.mask.sum() == model.capacity
        period = math.inf if model.half_life is None else model.fade_period(state.num_seen).item()
        self.rows_to_fade = period - 1 - int(state.num_seen) % period

    def correlations(self, X: np.ndarray) -> np.ndarray:
        scaled = (X - self.origin) * self.rates
        exponents = scaled.dot(self.columns)
        exponents += self.offsets
        exponents -= 0.5 * np.vecdot(scaled, scaled)[:, None]
        return np.exp(exponents, out=exponents)


class HostState:
    """It never changes, but notes its forecast of one row, which is usually the next learnt."""

    def __init__(self, basis: _Basis, stacked: np.ndarray, learnt: int = 0) -> None:
        self.basis, self.learnt = basis, learnt
        self.stacked = stacked  # U, with each output's weights as a further row
        self._last: tuple[bytes, HostForecast] | None = None

    @staticmethod
    def suits(model: Method) -> bool:
        is_default = type(model) is SOGP and model.admission == "cautious"
        return is_default and type(model.kernel) is RBF and not model.kernel.active_dims

    @classmethod
    def of(cls, state: State) -> "HostState":
        """`state` must hold NumPy's arrays."""
        return cls(_Basis(state), np.vstack([state._posterior.root, state._posterior.weights]))

    @functools.cached_property
    def state(self) -> State:
        old, (root, weights) = self.basis.state, np.split(self.stacked, [self.basis.slots])
        weights = weights.reshape(old._posterior.weights.shape)
        posterior = old._posterior._replace(root=root, weights=weights)
        return State(old.model, _counted(old.num_seen + self.learnt), posterior)

    def means(self, X: np.ndarray) -> np.ndarray:
        basis = self.basis
        return basis.correlations(X).dot((self.stacked[basis.slots :] * basis.heights).T)

    def forecast(self, X: np.ndarray) -> HostForecast:
        if (last := self._last) is not None and len(X) == 1 and X.tobytes() == last[0]:
            return last[1]
        basis = self.basis
        cross = basis.correlations(X) * basis.heights
        explained, projections = cross.dot(basis.whitener.T), cross.dot(self.stacked.T)
        unexplained = np.maximum(basis.variance - np.vecdot(explained, explained), 0.0)
        mean, uncertain = projections[:, basis.slots :], projections[:, : basis.slots]
        forecast = HostForecast(mean, unexplained, uncertain)
        if len(X) == 1:
            self._last = X.tobytes(), forecast
        return forecast

    def updated(self, X: np.ndarray, y: np.ndarray, weight: float) -> "HostState | None":
        """After a cheap update on one row, or `None` if the row may call for more than that."""
        basis, forecast, noise = self.basis, self.forecast(X), self.basis.noise / weight
        residual, uncertain = (y - forecast.mean)[0], forecast.uncertain[0]
        total = uncertain.dot(uncertain) + noise
        if self.learnt >= basis.rows_to_fade or self._may_admit(forecast, residual, total, noise):
            return None
        gain = uncertain.dot(self.stacked[: basis.slots])
        shrink = uncertain / (total + math.sqrt(total) * math.sqrt(noise))
        shrink = np.concatenate([shrink, residual / -total])
        stacked = dgemm(-1.0, gain[:, None], shrink[None, :], 1.0, self.stacked.T).T
        return HostState(basis, stacked, self.learnt + 1)

    def _may_admit(
        self, forecast: HostForecast, residual: np.ndarray, total: float, noise: float
    ) -> bool:
        basis, weights = self.basis, self.stacked[self.basis.slots :]
        novelty = forecast.unexplained.item() + _NUGGET * basis.variance
        if novelty <= basis.least_novelty or not basis.is_full:
            return novelty > basis.least_novelty
        scores = np.vecdot(weights.T, weights.T) * basis.inverse_variances + basis.unused
        nearness = 1 - forecast.unexplained.item() / basis.variance
        rows_near = nearness**2 * noise / max(total - noise, _NUGGET * noise)
        free = novelty / (1 + FIRMNESS * max(rows_near - SETTLED_ROWS, 0) * novelty / noise)
        own_score = residual.dot(residual) / total * free / (total + free)
        return own_score > CAUTION * scores.item(scores.argmin())
