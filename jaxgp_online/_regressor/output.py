"""One output of the regressor: its committed rows, those pending, and predictions from both."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._driver import compiler_options, one_step
from .._prediction import predict
from .._state import State
from .._stream import update
from .learner import Learner, commit, tune_now
from .quick import Forecast, Quick
from .settings import Settings

_MOST_SINGLE_STEPS = 8


class _QuickEntry(NamedTuple):
    applied: int
    quick: Quick
    query: bytes = b""  # the last input predicted, which is usually the next one learnt
    forecast: Forecast | None = None


class Tip:
    """A cache of the committed state, advanced by the first `applied` pending rows.

    It holds a state's leaves, since JAX takes plain tuples faster than modules.
    """

    def __init__(self) -> None:
        self.entry: tuple[int, Any, tuple, tuple] | None = None
        self.quick: _QuickEntry | None = None

    def __reduce__(self) -> tuple:
        return Tip, ()  # JAX arrays would come back from a pickle as float32


class Output(NamedTuple):
    """Immutable apart from its cache, so a call that fails leaves the old one as it was.

    Methods that compute must be called with JAX's 64-bit mode on.
    """

    learner: Learner
    pending: tuple[np.ndarray, ...]  # rows, each with its target last
    tip: Tip

    @classmethod
    def of(cls, learner: Learner, pending: Any = ()) -> "Output":
        return cls(learner, tuple(pending), Tip())

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.learner.count + len(self.pending)

    def queued(self, row: np.ndarray) -> "Output | None":
        """With one more row pending, or `None` if that row would complete a block."""
        if len(self.pending) + 1 >= self.learner.next_block:
            return None
        return Output(self.learner, (*self.pending, row), self.tip)

    def learnt(
        self, settings: Settings, rows: np.ndarray, retune: bool, on_block: Callable[..., Any]
    ) -> "Output":
        if len(self.pending) + len(rows) < self.learner.next_block:
            return Output(self.learner, (*self.pending, *rows.copy()), self.tip)
        rows = np.vstack([*self.pending, rows])
        X, y = rows[:, :-1], rows[:, -1]
        learner, taken = commit(self.learner, settings, X, y, retune=retune, on_block=on_block)
        return Output.of(learner, rows[taken:].copy())

    def tuned(self, settings: Settings) -> "Output":
        rows = np.reshape(self.pending, (-1, len(self.learner.spread) + 1))
        return Output.of(tune_now(self.learner, settings, rows[:, :-1], rows[:, -1]))

    @property
    def offset(self) -> float:
        return 0.0 if self.learner.fit is None else self.learner.fit.offset

    @property
    def model(self) -> Any:
        if self.learner.fit is None:
            raise AttributeError(
                "An output has had no finite target yet, so nothing is learnt for it."
            )
        return self.learner.fit.state.model

    def state(self) -> State:
        """The state after every row so far."""
        applied, structure, model, rest = self._entry()
        state = structure.tree.unflatten((*model, *rest))
        if applied < len(self.pending):
            rows = np.array(self.pending[applied:])
            state, _ = update(state, rows[:, :-1], rows[:, -1] - self.offset)
            self.tip.entry = len(self.pending), structure, model, _leaves(state)[1]
        return state

    def predict(self, X: np.ndarray, noise: bool, full_cov: bool) -> tuple[np.ndarray, np.ndarray]:
        if self.learner.fit is None:
            return np.zeros(len(X)), np.eye(len(X)) if full_cov else np.ones(len(X))
        mean, variance = jax.device_get(predict(self.state(), X, noise, full_cov))
        return mean + self.offset, variance * self.learner.monitor.calibration

    def predict_one(self, x: np.ndarray, noise: bool) -> tuple[float, float]:
        if self.learner.fit is None:
            return 0.0, 1.0
        is_quick = self.tip.quick is not None or Quick.suits(self.model)
        mean, variance = (self._in_numpy if is_quick else self._in_one_call)(x, noise)
        return mean + self.offset, variance * self.learner.monitor.calibration

    def _in_numpy(self, x: np.ndarray, noise: bool) -> tuple[float, float]:
        entry = self.tip.quick
        if entry is None or not 0 <= len(self.pending) - entry.applied <= _MOST_SINGLE_STEPS:
            entry = _QuickEntry(len(self.pending), Quick.of(self._newest_state()))
        _, quick, query, forecast = entry
        for row in self.pending[entry.applied :]:
            if forecast is None or row[:-1].tobytes() != query:
                forecast = quick.forecast(row[:-1])
            target = row.item(-1) - self.offset
            quick = quick.updated(forecast, target) or Quick.of(
                update(quick.state(), row[None, :-1], [target])[0]
            )
            forecast = None
        forecast = quick.forecast(x)
        self.tip.quick = _QuickEntry(len(self.pending), quick, x.tobytes(), forecast)
        variance = forecast.unexplained + forecast.spread + noise * quick.basis.noise
        return forecast.mean, float(variance)

    def _newest_state(self) -> State:
        assert self.learner.fit is not None
        return self.state() if self.pending else self.learner.fit.state

    def _in_one_call(self, x: np.ndarray, noise: bool) -> tuple[float, float]:
        """Learn the pending row, if any, and predict at `x`, in a single compiled call."""
        if len(self.pending) - self._entry()[0] > _MOST_SINGLE_STEPS:
            self.state()
        applied, structure, model, rest = self._entry()
        for row in self.pending[applied:] or [np.full(len(x) + 1, np.nan)]:  # NaN rows are skipped
            packed = np.concatenate([x, row])
            packed[-1] -= self.offset
            rest, moments = structure.learn_and_predict(model, rest, packed)
        self.tip.entry = len(self.pending), structure, model, rest
        mean, *variances = np.asarray(moments).tolist()
        return mean, variances[noise]

    def _entry(self) -> tuple[int, Any, tuple, tuple]:
        entry = self.tip.entry
        if entry is None or entry[0] > len(self.pending):
            assert self.learner.fit is not None
            state = jax.device_put(self.learner.fit.state)
            structure = _structure(jax.tree.structure(state), state.model._works_in_place)
            entry = self.tip.entry = (0, structure, *_leaves(state))
        return entry


class _Structure(NamedTuple):
    tree: Any
    learn_and_predict: Callable[[tuple, tuple, np.ndarray], tuple[tuple, Array]]


def _leaves(state: State) -> tuple[tuple, tuple]:
    """The leaves of a state: the model's, which come first, and the rest."""
    leaves, count = jax.tree.leaves(state), len(jax.tree.leaves(state.model))
    return tuple(leaves[:count]), tuple(leaves[count:])


@functools.lru_cache(maxsize=64)
def _structure(tree: Any, in_place: bool) -> _Structure:
    def learn_and_predict(model: tuple, rest: tuple, packed: Array) -> tuple[tuple, Array]:
        query, row = jnp.split(packed[:-1], 2)
        state, _ = one_step(tree.unflatten((*model, *rest)), (row, packed[-1]))
        mean, variance = predict(state, query[None])
        return _leaves(state)[1], jnp.concatenate(
            [mean, variance, variance + state.model.noise_variance]
        )

    return _Structure(tree, jax.jit(learn_and_predict, compiler_options=compiler_options(in_place)))
