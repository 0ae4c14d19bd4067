"""A dictionary's state, with the coordinates in which it learns."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from .._base.control import compiled
from .._base.rows import Field, Rows, pad
from .._features.encoding import Encoding
from .._methods import State, points_of
from .._verbs.stream import stream
from .baseline import Baseline

_CHUNK_ROWS = 512
_MOST_LEVERAGE = 1 - 1e-6


class Errors(NamedTuple):
    """How some rows were predicted by a state that had not learnt them."""

    residual: np.ndarray  # of shape (rows, outputs)
    variance: np.ndarray  # of shape (rows, 1), with the noise

    @property
    def scores(self) -> np.ndarray:
        return self.residual**2 / self.variance

    def take(self, index: np.ndarray | slice) -> "Errors":
        return Errors(self.residual[index], self.variance[index])


class Fit(NamedTuple):
    state: State
    baseline: Baseline
    encoding: Encoding

    @property
    def noise(self) -> float:
        return float(np.exp(np.asarray(self.state.model.log_noise_variance)))

    @property
    def half_life(self) -> float | None:
        rows = self.state.model.half_life
        return None if rows is None else float(rows)

    @property
    def room(self) -> float:
        """The share of the dictionary that is free."""
        return 1 - np.asarray(points_of(self.state).mask).sum() / self.state.model.capacity

    def prepared(self, rows: Rows) -> Rows:
        return prepared(rows, self.baseline, self.encoding, self.noise)


def prepared(rows: Rows, baseline: Baseline, encoding: Encoding, noise: float) -> Rows:
    """Rows of cells as a state learns them. A missing input counts as more noise."""
    X, extra = encoding.features(rows.inputs, rows.numbers)
    y, weights = baseline.removed(X, rows.targets), rows.weights
    weights = weights / (1 + weights * extra / noise) if extra.any() else weights
    return Rows(X, y[:, 0] if y.shape[1] == 1 else y, weights, rows.numbers, rows.valid)


def by_output(values: Field) -> Field:
    """With a last axis for the outputs, also if there is one."""
    return values[:, None] if values.ndim == 1 else values


def streamed(state: State, rows: Rows) -> tuple[State, Errors]:
    """Predict each prepared row, and then learn it if it is valid."""
    state, info = stream(state, rows)
    mean, variance = by_output(np.asarray(info.mean)), by_output(np.asarray(info.variance))
    return state, Errors(by_output(rows.targets) - mean, variance[:, :1])


class Forecasts(NamedTuple):
    """A state's predictions at prepared rows, of which it has learnt the valid ones."""

    mean: np.ndarray
    uncertain: np.ndarray  # a root of the covariance that rows can change
    pull: np.ndarray  # each row has moved the mean by its covariance with that row, times this
    errors: Errors  # were each row left out


def left_out(state: State, rows: Rows) -> Forecasts:
    """Exact for SOGP, given its dictionary. POG has left out the rows that it does not keep."""
    mean, unexplained, uncertain = _in_chunks(_forecast, state, rows.inputs)
    noise = (np.exp(np.asarray(state.model.log_noise_variance)) / rows.weights)[:, None]
    own = np.einsum("ij,ij->i", uncertain, uncertain)[:, None]
    learnt = rows.valid[:, None]
    remaining = 1 - learnt * np.minimum(own / noise, _MOST_LEVERAGE)
    residual = (by_output(rows.targets) - by_output(mean)) / remaining
    errors = Errors(residual, unexplained[:, None] + own / remaining + noise)
    return Forecasts(by_output(mean), uncertain, learnt * residual / noise, errors)


def means(state: State, X: np.ndarray) -> np.ndarray:
    return by_output(_in_chunks(_mean, state, X))


def _in_chunks(function: Field, state: State, X: np.ndarray) -> Field:
    state, starts = jax.device_put(state), range(0, len(X), _CHUNK_ROWS)
    parts = [function(state, pad(X[start : start + _CHUNK_ROWS], _CHUNK_ROWS)) for start in starts]
    return jax.tree.map(lambda *part: np.concatenate(part)[: len(X)], *parts)


@compiled
def _forecast(state: State, X: Field) -> tuple[Array, Array, Array]:
    forecast = state.model.predict(state, X)
    return forecast.mean, forecast.unexplained, forecast.uncertain


_mean = compiled(lambda state, X: state.model.predict(state, X).mean)
