"""A state of the core, called from Python by the quickest way for its model and the rows."""

import functools

import jax
import numpy as np
from jax import Array

from .._base.control import compiled
from .._base.host import on_host
from .._base.rows import Field, Rows, pad
from .._methods import Method, State, points_of
from .._methods.sogp.host import HostForecast, HostState
from .._verbs.stream import stream

_MOST_SINGLE_STEPS = 8  # more are quicker in one call
_LENGTHS = (1, 64, 512)  # of the rows in a compiled forecast


class Posterior:
    """Immutable. Targets and means have a column for each output."""

    def __init__(self, state: State | HostState) -> None:
        if isinstance(state, State):
            state = jax.tree.map(np.asarray, state)
            state = HostState.of(state) if HostState.suits(state.model) else state
        self._held = state

    @property
    def state(self) -> State:
        return self._held if isinstance(self._held, State) else self._held.state

    @property
    def model(self) -> Method:
        return self.state.model

    @property
    def noise(self) -> float:
        """The variance for a row of weight 1."""
        held = self._held
        return float(held.model.noise_variance) if isinstance(held, State) else held.basis.noise

    @property
    def half_life(self) -> float | None:
        return None if (rows := self.model.half_life) is None else float(rows)

    def forecast(self, X: np.ndarray) -> HostForecast:
        if isinstance(self._held, HostState):
            return self._held.forecast(X)
        size = next((length for length in _LENGTHS if length >= len(X)), _LENGTHS[-1])
        with on_host():
            chunks = (pad(X[start : start + size], size) for start in range(0, len(X), size))
            parts = jax.device_get([_forecast(self._held, chunk) for chunk in chunks])
        return HostForecast(*(np.concatenate(part)[: len(X)] for part in zip(*parts, strict=True)))

    def means(self, X: np.ndarray) -> np.ndarray:
        return self._held.means(X) if isinstance(self._held, HostState) else self.forecast(X).mean

    def learn(self, rows: Rows) -> tuple["Posterior", np.ndarray, np.ndarray]:
        """Predict each row, and learn it if it is valid. Also the means, and the variances of f."""
        if rows.length > _MOST_SINGLE_STEPS:
            return self._streamed(rows)
        posterior, means, variances = self, np.empty(rows.targets.shape), np.empty(rows.length)
        for i in range(rows.length):
            forecast = posterior.forecast(X := rows.inputs[i : i + 1])
            means[i], variances[i] = forecast.mean[0], forecast.variance[0]
            if rows.valid[i]:
                posterior = posterior.stepped(X, rows.targets[i : i + 1], rows.weights[i])
        return posterior, means, variances

    def stepped(self, X: np.ndarray, y: np.ndarray, weight: float) -> "Posterior":
        """After one row."""
        if isinstance(self._held, HostState):
            new = self._held.updated(X, y, weight)
            return Posterior(new) if new else self._streamed(Rows.of(X, y, np.array([weight])))[0]
        with on_host():
            return Posterior(_step(self._held, np.r_[X[0], y[0], weight]))

    def shaped(self, y: np.ndarray) -> np.ndarray:
        """Targets as the core takes them."""
        return y.reshape(len(y), *points_of(self.state).outputs)

    @on_host()
    def _streamed(self, rows: Rows) -> tuple["Posterior", np.ndarray, np.ndarray]:
        state, info = stream(self.state, rows._replace(targets=self.shaped(rows.targets)))
        mean, variance = (np.asarray(part).reshape(rows.length, -1) for part in info[:2])
        return Posterior(state), mean, np.maximum(variance[:, 0] - self.noise / rows.weights, 0)


@functools.partial(compiled, threads=False)
def _forecast(state: State, X: Field) -> tuple[Array, Array, Array]:
    forecast = state.model.predict(state, X)
    return forecast.mean.reshape(len(X), -1), forecast.unexplained, forecast.uncertain


@functools.partial(compiled, threads=False, in_place=True)
def _step(state: State, packed: Field) -> State:
    """Each array that goes in costs microseconds, so the row is packed."""
    x, y = packed[: state.num_features], packed[state.num_features : -1]
    row = Rows.of(x[None], y.reshape(1, *points_of(state).outputs), packed[-1:])
    return state.model.step(state, row.take(0))[0]
