"""The quickest ways to predict and learn one row from Python."""

import functools
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.control import compiled
from .._base.rows import Field, Rows
from .._methods import State, points_of
from .._methods.sogp.host import HostState
from .._verbs.stream import stream
from .fit import means


class Cursor(Protocol):
    """A state that takes one prepared row at a time. Means and targets have an entry per output."""

    def state(self) -> State: ...

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean and variance of the function."""

    def means_near(self, X: np.ndarray) -> np.ndarray:
        """The means at rows that lie near the first."""

    def updated(self, x: np.ndarray, y: np.ndarray, weight: float) -> "Cursor | None":
        """After one more row, or `None` if it leaves that row to the core."""


def cursor_at(state: State) -> Cursor:
    return HostState.of(state) if HostState.suits(state.model) else _Compiled(state)


def advanced(cursor: Cursor, x: np.ndarray, y: np.ndarray, weight: float) -> Cursor:
    if (new := cursor.updated(x, y, weight)) is not None:
        return new
    row = Rows.of(x[None], y if len(y) == 1 else y[None], np.array([weight]))
    return cursor_at(stream(cursor.state(), row)[0])


class _Compiled:
    def __init__(self, state: State) -> None:
        self._state = state

    def state(self) -> State:
        return self._state

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        packed = np.asarray(_moments(self._state, x))
        return packed[:-1], packed.item(-1)

    def means_near(self, X: np.ndarray) -> np.ndarray:
        return means(self._state, X)

    def updated(self, x: np.ndarray, y: np.ndarray, weight: float) -> Cursor:
        return _Compiled(_step(self._state, np.concatenate([x, y, [weight]])))


# Each array that goes in or out costs microseconds, so they are packed.


@functools.partial(compiled, threads=False)
def _moments(state: State, x: Field) -> Array:
    forecast = state.model.predict(state, x[None])
    return jnp.concatenate([forecast.mean.ravel(), forecast.variance])


@functools.partial(compiled, threads=False, in_place=True)
def _step(state: State, packed: Field) -> State:
    x, y = packed[: state.num_features], packed[state.num_features : -1]
    row = Rows.of(x[None], y.reshape(1, *points_of(state).outputs), packed[-1:])
    return state.model.step(state, row.take(0))[0]
