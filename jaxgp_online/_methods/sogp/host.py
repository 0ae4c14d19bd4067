"""SOGP's prediction and cheap update on one row, in NumPy, for the default kernel.

A compiled call hands its work to another thread, and waking that thread can take many times as
long as these few products. Any row that might change the dictionary is left to the core.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg.blas import dgemm

from ..._base.linalg import nugget
from ...kernels import RBF
from ..contract import Method
from ..state import State
from . import SOGP
from .row import CAUTION

_NUGGET = nugget(np.float64)


class HostForecast(NamedTuple):
    mean: np.ndarray  # for each output
    unexplained: float
    uncertain: float  # the rest of the function's variance
    projections: np.ndarray  # U k, with the means last


class _Basis:
    """What cheap updates leave as it is."""

    def __init__(self, state: State) -> None:
        model, (points, _, self.whitener, _, variances) = state.model, state._posterior
        self.state, self.columns, self.slots = state, points.columns, len(points.mask)
        self.variance, self.noise = float(model.kernel.variance), float(model.noise_variance)
        self.exponents = np.full(len(points.columns), -0.5) / model.kernel.lengthscale**2
        self.heights = self.variance * points.mask
        self.inverse_variances = 1 / np.where(points.mask, variances, 1)
        self.unused = np.where(points.mask, 0, np.inf)
        self.least_novelty = float(model.novelty_tol) * self.variance
        self.is_full = points.mask.sum() == model.capacity
        period = math.inf if model.half_life is None else model.fade_period(state.num_seen).item()
        self.rows_to_fade = period - 1 - int(state.num_seen) % period


class HostState:
    """It never changes, but notes its last forecast, whose row is usually the next one learnt."""

    __slots__ = ("_last", "basis", "learnt", "stacked")

    def __init__(self, basis: _Basis, stacked: np.ndarray, learnt: int = 0) -> None:
        self.basis, self.learnt = basis, learnt
        self.stacked = stacked  # U, with each output's weights as a further row
        self._last: tuple[bytes, HostForecast] | None = None

    @staticmethod
    def suits(model: Method) -> bool:
        return type(model) is SOGP and type(model.kernel) is RBF and not model.kernel.active_dims

    @classmethod
    def of(cls, state: State) -> "HostState":
        state = jax.tree.map(np.asarray, state)
        return cls(_Basis(state), np.vstack([state._posterior.root, state._posterior.weights]))

    def state(self) -> State:
        old, (root, weights) = self.basis.state, np.split(self.stacked, [self.basis.slots])
        weights = weights.reshape(old._posterior.weights.shape)
        posterior = old._posterior._replace(root=root, weights=weights)
        return State(old.model, old.num_seen + self.learnt, posterior)

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        forecast = self._forecast(x)
        return forecast.mean, forecast.unexplained + forecast.uncertain

    def means_near(self, X: np.ndarray) -> np.ndarray:
        """Measured from the first row, the squares can be expanded without losing digits."""
        basis = self.basis
        gaps, offsets = basis.columns - X[0, :, None], X - X[0]
        pulls = offsets * basis.exponents
        exponents = (-2 * pulls).dot(gaps)
        exponents += basis.exponents.dot(gaps * gaps)
        exponents += np.vecdot(pulls, offsets)[:, None]
        np.minimum(exponents, 0, out=exponents)
        return np.exp(exponents, out=exponents).dot((self.stacked[basis.slots :] * basis.heights).T)

    def updated(self, x: np.ndarray, y: np.ndarray, weight: float) -> "HostState | None":
        """After a cheap update, or `None` if the row may call for more than that."""
        basis, forecast, noise = self.basis, self._forecast(x), self.basis.noise / weight
        residual, total = y - forecast.mean, forecast.uncertain + noise
        if self.learnt >= basis.rows_to_fade or self._may_admit(forecast, residual, total):
            return None
        gain = forecast.projections[: basis.slots].dot(self.stacked[: basis.slots])
        shrink = forecast.projections / (total + math.sqrt(total) * math.sqrt(noise))
        shrink[basis.slots :] = residual / -total
        stacked = dgemm(-1.0, gain[:, None], shrink[None, :], 1.0, self.stacked.T).T
        return HostState(basis, stacked, self.learnt + 1)

    def _forecast(self, x: np.ndarray) -> HostForecast:
        if (last := self._last) is not None and x.tobytes() == last[0]:
            return last[1]
        basis = self.basis
        gaps = basis.columns - x[:, None]
        cross = np.exp(basis.exponents.dot(gaps * gaps)) * basis.heights
        explained, projections = basis.whitener.dot(cross), self.stacked.dot(cross)
        uncertain, mean = projections[: basis.slots], projections[basis.slots :]
        unexplained = max(basis.variance - explained.dot(explained), 0.0)
        forecast = HostForecast(mean, unexplained, uncertain.dot(uncertain), projections)
        self._last = x.tobytes(), forecast
        return forecast

    def _may_admit(self, forecast: HostForecast, residual: np.ndarray, total: float) -> bool:
        basis, weights = self.basis, self.stacked[self.basis.slots :]
        novelty = forecast.unexplained + _NUGGET * basis.variance
        if novelty <= basis.least_novelty or not basis.is_full:
            return novelty > basis.least_novelty
        scores = np.vecdot(weights.T, weights.T) * basis.inverse_variances + basis.unused
        own_score = residual.dot(residual) / total * novelty / (total + novelty)
        return own_score > CAUTION * scores.item(scores.argmin())
