"""The quickest ways to learn a row or two and then predict one, from Python."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.control import compiled
from .._base.rows import Field, Rows
from .._methods import State
from .._methods.sogp.host import HostState
from .._verbs.prediction import predict
from .._verbs.stream import stream

Cursor = State | HostState


def cursor_at(state: State) -> Cursor:
    return HostState.of(state) if HostState.suits(state.model) else state


def state_of(cursor: Cursor) -> State:
    return cursor.state() if isinstance(cursor, HostState) else cursor


def learn_and_predict(
    cursor: Cursor, rows: list[tuple[np.ndarray, float]], query: np.ndarray, noise: bool
) -> tuple[Cursor, float, float]:
    if isinstance(cursor, State):
        for x, y in rows or [(query, np.nan)]:  # a missing target teaches nothing
            cursor, moments = _step(cursor, np.concatenate([query, x, [y]]))
        mean, *variances = np.asarray(moments).tolist()
        return cursor, mean, variances[noise]
    for x, y in rows:
        cheap = cursor.updated(x, y)
        cursor = cheap or HostState.of(stream(cursor.state(), Rows.of(x[None], np.array([y])))[0])
    forecast = cursor.forecast(query)
    variance = forecast.unexplained + forecast.uncertain + noise * cursor.basis.noise
    return HostState(*cursor[:3], query.tobytes(), forecast), forecast.mean, float(variance)


@functools.partial(compiled, threads=False, in_place=True)
def _step(state: State, packed: Field) -> tuple[State, Array]:
    """Each array that goes in or out costs microseconds, so they are packed."""
    query, x = packed[:-1].reshape(2, 1, -1)
    state, _ = state.model.step(state, Rows.of(x, packed[-1:]).take(0))
    mean, variance = predict(state, query)
    return state, jnp.concatenate([mean, variance, variance + state.model.noise_variance])
