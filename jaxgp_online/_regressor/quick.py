"""SOGP's prediction and cheap update on one row, in NumPy, for the default kernel.

A compiled call hands its work to another thread, and waking that thread can take many times as
long as these few products. Any row that might change the dictionary is left to the core.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.linalg.blas import dgemm

from .._linalg import nugget
from .._methods.sogp import CAUTION, SOGP
from .._state import State
from ..kernels import RBF

_NUGGET = nugget(np.float64)


class Forecast(NamedTuple):
    mean: float
    unexplained: float
    spread: float  # the rest of the function's variance
    projections: np.ndarray  # U k, with the mean last


class _Basis(NamedTuple):
    """What cheap updates leave as it is."""

    state: State
    columns: np.ndarray
    exponents: np.ndarray
    heights: np.ndarray  # the kernel's variance, or 0 in unused slots
    whitener: np.ndarray
    inverse_spread: np.ndarray
    unused: np.ndarray  # infinite in unused slots, and 0 elsewhere
    variance: float
    noise: float
    least_novelty: float
    is_full: bool
    rows_to_fade: float


class Quick(NamedTuple):
    basis: _Basis
    law: np.ndarray  # U, with the weights as a last row
    learnt: int

    @staticmethod
    def suits(model: Any) -> bool:
        return type(model) is SOGP and type(model.kernel) is RBF and not model.kernel.active_dims

    @classmethod
    def of(cls, state: State) -> "Quick":
        state = jax.device_get(state)
        model, (points, weights, whitener, root, spread) = state.model, state._posterior
        variance, seen = float(model.kernel.variance), int(state.num_seen)
        period = math.inf if model.half_life is None else model._fade_period(state.num_seen).item()
        basis = _Basis(
            state,
            points.columns,
            np.broadcast_to(-0.5 / model.kernel.lengthscale**2, len(points.columns)).copy(),
            variance * points.mask,
            whitener,
            1 / np.where(points.mask, spread, 1),
            np.where(points.mask, 0, np.inf),
            variance,
            float(model.noise_variance),
            float(model.novelty_tol) * variance,
            points.mask.sum() == model.capacity,
            period - 1 - seen % period,
        )
        return cls(basis, np.vstack([root, weights]), 0)

    def state(self) -> State:
        old = self.basis.state
        posterior = old._posterior._replace(root=self.law[:-1], weights=self.law[-1])
        seen: Any = np.asarray(old.num_seen + self.learnt)
        return State(old.model, seen, posterior)

    def forecast(self, x: np.ndarray) -> Forecast:
        basis = self.basis
        gaps = basis.columns - x[:, None]
        cross = np.exp(basis.exponents.dot(gaps * gaps)) * basis.heights
        explained, projections = basis.whitener.dot(cross), self.law.dot(cross)
        uncertain = projections[:-1]
        unexplained = max(basis.variance - explained.dot(explained), 0.0)
        return Forecast(projections.item(-1), unexplained, uncertain.dot(uncertain), projections)

    def updated(self, forecast: Forecast, y: float) -> "Quick | None":
        """After a cheap update, or `None` if the row may call for more than that."""
        basis, residual = self.basis, y - forecast.mean
        total = forecast.spread + basis.noise
        if self.learnt >= basis.rows_to_fade or self._may_admit(forecast, residual, total):
            return None
        gain = forecast.projections[:-1].dot(self.law[:-1])
        shrink = forecast.projections / (total + math.sqrt(total) * math.sqrt(basis.noise))
        shrink[-1] = -residual / total
        law = dgemm(-1.0, gain[:, None], shrink[None, :], 1.0, self.law.T).T
        return Quick(basis, law, self.learnt + 1)

    def _may_admit(self, forecast: Forecast, residual: float, total: float) -> bool:
        basis, weights = self.basis, self.law[-1]
        novelty = forecast.unexplained + _NUGGET * basis.variance
        if novelty <= basis.least_novelty or not basis.is_full:
            return novelty > basis.least_novelty
        scores = weights * weights * basis.inverse_spread + basis.unused
        own_score = residual * residual / total * novelty / (total + novelty)
        return own_score > CAUTION * scores.item(scores.argmin())
