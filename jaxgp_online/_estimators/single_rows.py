"""The quickest ways to learn a row or two and then predict one, from Python."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.control import compiled
from .._base.rows import Field, Rows
from .._methods.sogp.host import HostForecast, HostState
from .._methods.state import State
from .._verbs.prediction import predict
from .._verbs.stream import stream

Row = tuple[np.ndarray, float]


class _InNumPy(NamedTuple):
    host: HostState
    query: bytes = b""  # the last input predicted, which is usually the next one learnt
    forecast: HostForecast | None = None

    def state(self) -> State:
        return self.host.state()

    def learn_and_predict(
        self, rows: list[Row], query: np.ndarray, noise: bool
    ) -> tuple["Cursor", float, float]:
        host, forecast = self.host, self.forecast
        for x, y in rows:
            if forecast is None or x.tobytes() != self.query:
                forecast = host.forecast(x)
            host = host.updated(forecast, y) or HostState.of(
                stream(host.state(), Rows.of(x[None], np.array([y])))[0]
            )
            forecast = None
        forecast = host.forecast(query)
        variance = forecast.unexplained + forecast.uncertain + noise * host.basis.noise
        return _InNumPy(host, query.tobytes(), forecast), forecast.mean, float(variance)


class _InOneCall(NamedTuple):
    current: State

    def state(self) -> State:
        return self.current

    def learn_and_predict(
        self, rows: list[Row], query: np.ndarray, noise: bool
    ) -> tuple["Cursor", float, float]:
        state, step = self.current, _step_and_predict[self.current.model.works_in_place]
        for x, y in rows or [(query, np.nan)]:  # a missing target teaches nothing
            state, moments = step(state, np.concatenate([query, x, [y]]))
        mean, *variances = np.asarray(moments).tolist()
        return _InOneCall(state), mean, variances[noise]


Cursor = _InNumPy | _InOneCall


def cursor_at(state: State) -> Cursor:
    return _InNumPy(HostState.of(state)) if HostState.suits(state.model) else _InOneCall(state)


def _step(state: State, packed: Field) -> tuple[State, Array]:
    """Each array that goes in or out costs microseconds, so they are packed."""
    query, x = packed[:-1].reshape(2, 1, -1)
    state, _ = state.model.step(state, Rows.of(x, packed[-1:]).take(0))
    mean, variance = predict(state, query)
    return state, jnp.concatenate([mean, variance, variance + state.model.noise_variance])


_step_and_predict = {flag: compiled(_step, threads=False, in_place=flag) for flag in (False, True)}
