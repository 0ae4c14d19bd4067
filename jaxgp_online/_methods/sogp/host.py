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
    mean: float
    unexplained: float
    uncertain: float  # the rest of the function's variance
    projections: np.ndarray  # U k, with the mean last


class _Basis:
    """What cheap updates leave as it is."""

    def __init__(self, state: State) -> None:
        model, (points, _, self.whitener, _, variances) = state.model, state._posterior
        self.state, self.columns = state, points.columns
        self.variance, self.noise = float(model.kernel.variance), float(model.noise_variance)
        self.exponents = np.full(len(points.columns), -0.5) / model.kernel.lengthscale**2
        self.heights = self.variance * points.mask
        self.inverse_variances = 1 / np.where(points.mask, variances, 1)
        self.unused = np.where(points.mask, 0, np.inf)
        self.least_novelty = float(model.novelty_tol) * self.variance
        self.is_full = points.mask.sum() == model.capacity
        period = math.inf if model.half_life is None else model.fade_period(state.num_seen).item()
        self.rows_to_fade = period - 1 - int(state.num_seen) % period


class HostState(NamedTuple):
    basis: _Basis
    stacked: np.ndarray  # U, with the weights as a last row
    learnt: int = 0
    query: bytes = b""  # the last input predicted, which is usually the next one learnt
    last: HostForecast | None = None

    @staticmethod
    def suits(model: Method) -> bool:
        return type(model) is SOGP and type(model.kernel) is RBF and not model.kernel.active_dims

    @classmethod
    def of(cls, state: State) -> "HostState":
        state = jax.device_get(state)
        return cls(_Basis(state), np.vstack([state._posterior.root, state._posterior.weights]))

    def state(self) -> State:
        old = self.basis.state
        posterior = old._posterior._replace(root=self.stacked[:-1], weights=self.stacked[-1])
        return State(old.model, old.num_seen + self.learnt, posterior)

    def forecast(self, x: np.ndarray) -> HostForecast:
        if self.last is not None and x.tobytes() == self.query:
            return self.last
        basis = self.basis
        gaps = basis.columns - x[:, None]
        cross = np.exp(basis.exponents.dot(gaps * gaps)) * basis.heights
        explained, projections = basis.whitener.dot(cross), self.stacked.dot(cross)
        uncertain = projections[:-1]
        unexplained = max(basis.variance - explained.dot(explained), 0.0)
        mean = projections.item(-1)
        return HostForecast(mean, unexplained, uncertain.dot(uncertain), projections)

    def updated(self, x: np.ndarray, y: float) -> "HostState | None":
        """After a cheap update, or `None` if the row may call for more than that."""
        basis, forecast = self.basis, self.forecast(x)
        residual, total = y - forecast.mean, forecast.uncertain + basis.noise
        if self.learnt >= basis.rows_to_fade or self._may_admit(forecast, residual, total):
            return None
        gain = forecast.projections[:-1].dot(self.stacked[:-1])
        shrink = forecast.projections / (total + math.sqrt(total) * math.sqrt(basis.noise))
        shrink[-1] = -residual / total
        stacked = dgemm(-1.0, gain[:, None], shrink[None, :], 1.0, self.stacked.T).T
        return HostState(basis, stacked, self.learnt + 1)

    def _may_admit(self, forecast: HostForecast, residual: float, total: float) -> bool:
        basis, weights = self.basis, self.stacked[-1]
        novelty = forecast.unexplained + _NUGGET * basis.variance
        if novelty <= basis.least_novelty or not basis.is_full:
            return novelty > basis.least_novelty
        scores = weights * weights * basis.inverse_variances + basis.unused
        own_score = residual * residual / total * novelty / (total + novelty)
        return own_score > CAUTION * scores.item(scores.argmin())
