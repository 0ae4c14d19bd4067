"""`Adaptive`: learning hyperparameters inside the stream."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import DTypeLike

from . import _trainable
from ._control import all_finite, leading, select, when
from ._methods.pog import POG
from ._methods.sogp import SOGP
from ._parameters import Leaf, positive, same_form, same_values, whole_number
from ._state import Info, Model, Points, State
from ._training import check_optimizer, like
from ._tuner import BATCH_ROWS, FIRST_TUNING, Tuner, propose
from ._window import Window

_WINDOW_ROWS = 2048
_LONGEST_GAP = 4096


class _AdaptivePosterior(NamedTuple):
    inner: Any
    window: Window
    tuner: Tuner

    @property
    def points(self) -> Points:
        return self.inner.points


class Adaptive(Model):
    """An SOGP or POG that tunes its hyperparameters as it streams, in one pass and fixed memory.

    It keeps a uniform sample of 2,048 rows (the most recent ones, given a half-life). A tuning is
    a few optimiser steps on the marginal likelihood of batches of them, and then a `rebase`. If
    any of that is not finite, the last good values stay. `state.model.kernel` and
    `state.model.noise_variance` are the current values.

    Args:
        model: the method, with its starting values.
        learning_rate: Adam's rate, or an optax schedule. By default it falls from 0.3, and the
            first tunings also try lengthscales up to 30 times shorter and longer.
        optimizer: an optax optimiser to use in place of Adam.
        every: a number of rows, or "admission" to tune whenever a row joins the dictionary. By
            default the gaps double from 64 rows to 4,096.
        fixed: names to hold, as for `fit`. By default periods are held, since a step of the size
            that suits the others throws a period out of phase.

    Example:
        model = gp.Adaptive(gp.SOGP(gp.kernels.RBF([1.0, 1.0]), 1.0, capacity=100))
    """

    model: SOGP | POG
    learning_rate: Any = eqx.field(static=True)
    optimizer: Any = eqx.field(static=True)
    every: int | str | None = eqx.field(static=True)
    fixed: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        model: SOGP | POG,
        *,
        learning_rate: float | Callable[[Array], Any] | None = None,
        optimizer: optax.GradientTransformation | None = None,
        every: int | str | None = None,
        fixed: str | Iterable[str] | None = None,
    ) -> None:
        if not isinstance(model, SOGP | POG):
            raise TypeError(f"Adaptive wraps an SOGP or a POG, but got {type(model).__name__}.")
        if learning_rate is not None and optimizer is not None:
            raise ValueError("Give learning_rate or optimizer, not both: an optimiser has its own.")
        if isinstance(every, str) and every != "admission":
            raise ValueError(f"every must be a number of rows or 'admission', but got {every!r}.")
        if not (learning_rate is None or callable(learning_rate)):
            learning_rate = float(positive("learning_rate", learning_rate, or_zero=True))
        self.model = model
        self.learning_rate = learning_rate
        self.optimizer = None if optimizer is None else check_optimizer(optimizer)
        self.every = every if isinstance(every, str | None) else whole_number("every", every)
        self.fixed = None if fixed is None else (fixed,) if isinstance(fixed, str) else tuple(fixed)
        if self.fixed:
            _trainable.fixed_names(model, self.fixed)

    @property
    def kernel(self) -> Any:
        return self.model.kernel

    @property
    def noise_variance(self) -> Leaf:
        return self.model.noise_variance

    @property
    def half_life(self) -> Leaf:
        return self.model.half_life

    @property
    def capacity(self) -> int:
        return self.model.capacity

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed: its own, or those of the wrapped model."""
        own = {name: changes.pop(name) for name in self._arguments().keys() & changes.keys()}
        inner = own.pop("model", self.model)
        return super().replace(model=inner.replace(**changes) if changes else inner, **own)

    @property
    def _method(self) -> SOGP | POG:
        return self.model

    @property
    def _block_size(self) -> int:
        return self.model._block_size

    def _with_method(self, method: Any) -> "Adaptive":
        return eqx.tree_at(lambda adaptive: adaptive.model, self, method)

    def _unwrap(self, state: State) -> State:
        return State(self.model, state.num_seen, state._posterior.inner)

    def _rewrap(self, state: State, inner: State, **changes: Any) -> State:
        posterior = state._posterior._replace(inner=inner._posterior, **changes)
        return State(self._with_method(inner.model), inner.num_seen, posterior)

    def _start(
        self, num_features: int, dtype: DTypeLike, dictionary: Array | None
    ) -> _AdaptivePosterior:
        window = Window.empty(_WINDOW_ROWS, num_features, dtype)
        trained, _ = self._split()
        fresh = self._optimizer.init(trained)
        tuner = Tuner(like(fresh, fresh), trained.kernel, window.count)
        return _AdaptivePosterior(self.model._start(num_features, dtype, dictionary), window, tuner)

    def _rebase(self, state: State) -> State:
        inner = self.model._rebase(state)
        fresh = self._start(state._num_features, state._dtype, None)
        if isinstance(state.model, Adaptive) and state.model._forgets == self._forgets:
            _, window, tuner = state._posterior
            fresh = fresh._replace(window=window, tuner=fresh.tuner._replace(last=tuner.last))
            if same_form(state.model, self):
                fresh = fresh._replace(
                    tuner=select(same_values(state.model, self), tuner, fresh.tuner)
                )
        return State(self, inner.num_seen, fresh._replace(inner=inner._posterior))

    def _step(self, state: State, x: Array, y: Array) -> tuple[State, Info]:
        inner, info = self.model._step(self._unwrap(state), x, y)
        learnt = inner.num_seen != state.num_seen
        window = state._posterior.window.offer(x[None], y[None], learnt[None], recent=self._forgets)
        due = inner._kept_last_row if self.every == "admission" else self._is_due(window.count)
        return when(learnt & due, _tune, self._rewrap(state, inner, window=window)), info

    def _skim(self, state: State, X: Array, y: Array, usable: Array) -> tuple[State, Info, Array]:
        window = state._posterior.window
        index = jnp.arange(len(y), dtype=window.count.dtype)
        if self.every != "admission":
            usable = leading(usable & ~self._is_due(window.count + index + 1))
        inner, info, count = self.model._skim(self._unwrap(state), X, y, usable)
        window = window.offer(X, y, index < count, recent=self._forgets)
        return self._rewrap(state, inner, window=window), info, count

    @property
    def _forgets(self) -> bool:
        return self.model.half_life is not None

    @property
    def _is_automatic(self) -> bool:
        return self.optimizer is None and self.learning_rate is None

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        if self.optimizer is not None:
            return self.optimizer
        rate = _falling_rate if self.learning_rate is None else self.learning_rate
        return optax.adam(rate, b1=0.7, b2=0.9)

    def _split(self) -> tuple[Any, Any]:
        if self.fixed is None:
            return _trainable.split(self.model, _periods(self.model))
        return _trainable.split(self.model, _trainable.fixed_names(self.model, self.fixed))

    def _propose(self, posterior: _AdaptivePosterior) -> tuple[Any, Tuner]:
        options = {"recent": self._forgets, "restart": self._is_automatic}
        inner, window, tuner = posterior
        projected = inner if self.model._projects else None
        return propose(*self._split(), self._optimizer, tuner, window, projected, **options)

    def _is_due(self, count: Array) -> Array:
        if isinstance(self.every, int):
            return count % self.every == 0
        doubled = (count >= FIRST_TUNING) & (count & (count - 1) == 0)
        # A stream that is expected to drift is looked at once per batch of new rows.
        return doubled | (count % (BATCH_ROWS if self._forgets else _LONGEST_GAP) == 0)


def _falling_rate(step: Array) -> Array:
    return jnp.maximum(0.3 / (1 + (step / 40) ** 2), 0.02)


def _periods(method: Any) -> frozenset[str]:
    try:
        return _trainable.fixed_names(method, "period")
    except ValueError:
        return frozenset()


def _tune(state: State) -> State:
    """One tuning. Derivatives treat its change of the hyperparameters as a constant."""
    model, (_, window, old_tuner) = state.model, state._posterior
    frozen = lax.stop_gradient(state)
    proposal, tuner = frozen.model._propose(frozen._posterior)
    method = jax.tree.map(_tracking, model.model, proposal)
    old = model._unwrap(state)
    new = when(
        all_finite((proposal, tuner)) & ~same_values(frozen.model.model, proposal),
        lambda old: method._retune(old, window.points, window.count),
        old,
    )
    sound = all_finite((proposal, tuner, new))
    tuner = select(sound, tuner, old_tuner)._replace(last=window.count)
    return model._rewrap(state, select(sound, new, old), tuner=tuner)


def _tracking(source: Array, value: Array) -> Array:
    """`value`, with the derivative of `source`."""
    return value + (source - lax.stop_gradient(source))
