"""`Adaptive`: learning hyperparameters inside the stream."""

import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from .._base.control import all_finite, leading, select, when
from .._base.parameters import positive, same_form, same_values, whole_number
from .._base.rows import Rows
from .._methods import POG, Info, Layout, Method, Model, State, layout_of, points_of, with_model
from .._methods.sogp import SOGP, resampling
from .loop import Optimizer, check_optimizer, like
from .proposal import BATCH_ROWS, FIRST_TUNING, Tuner, propose
from .reservoir import Reservoir
from .space import Names, gentle_on_weights, split

_RESERVOIR_ROWS = 2048  # a few batches' worth
_LONGEST_GAP = 4096  # so that a long stream still follows slow change


class Adaptive(Model):
    """An SOGP or POG that tunes its hyperparameters as it streams, in one pass and fixed memory.

    It keeps a uniform sample of 2,048 rows (the most recent ones, given a half-life). A tuning is
    a few optimiser steps on the marginal likelihood of batches of them, and then a `rebase`. If
    any of that is not finite, the last good values stay. `state.model.kernel` and
    `state.model.noise_variance` are the current values.

    Args:
        model: the method, with its starting values.
        learning_rate: Adam's rate, or an optax schedule. By default it falls from 0.3, and the
            first tunings also try lengthscales from 100 times shorter to 30 times longer.
        optimizer: an optax optimiser to use in place of Adam.
        every: a number of rows, or "admission" to tune whenever a row joins the dictionary. By
            default the gaps double from 64 rows to 4,096.
        fixed: names to hold, as for `fit`. By default periods are held, since a step of the size
            that suits the others throws a period out of phase.

    Example:
        model = gp.Adaptive(gp.SOGP(gp.kernels.RBF([1.0, 1.0]), 1.0, capacity=100))
    """

    model: SOGP | POG
    learning_rate: optax.ScalarOrSchedule | None = eqx.field(static=True)
    optimizer: Optimizer | None = eqx.field(static=True)
    every: int | str | None = eqx.field(static=True)
    fixed: tuple[str, ...] | None = eqx.field(static=True)
    kernel = property(lambda self: self.model.kernel)
    noise_variance = property(lambda self: self.model.noise_variance)
    half_life = property(lambda self: self.model.half_life)
    mean = property(lambda self: self.model.mean)
    likelihood = property(lambda self: self.model.likelihood)
    capacity = property(lambda self: self.model.capacity)

    def __init__(
        self,
        model: SOGP | POG,
        *,
        learning_rate: optax.ScalarOrSchedule | None = None,
        optimizer: Optimizer | None = None,
        every: int | str | None = None,
        fixed: Names | None = None,
    ) -> None:
        if not isinstance(model, SOGP | POG):
            raise TypeError(f"Adaptive wraps an SOGP or a POG, but got {type(model).__name__}.")
        if model.takes_gradients:
            raise ValueError("Adaptive takes no gradients. Tune with `fit(..., gradients=...)`.")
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
            split(model, self.fixed)

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed: its own, or those of the wrapped model."""
        own = {name: changes.pop(name) for name in self._arguments().keys() & changes.keys()}
        inner = own.pop("model", self.model)
        return super().replace(model=inner.replace(**changes) if changes else inner, **own)

    @property
    def method(self) -> Method:
        return self.model

    def start(self, layout: Layout, dictionary: Array | None) -> State:
        return self._driving(self.model.start(layout, dictionary))

    def step(self, state: State, row: Rows) -> tuple[State, Info]:
        new, info = self.model.step(state, row)
        learnt = new.num_seen != state.num_seen
        new = self._offered(new, row._replace(valid=learnt).take(None))
        admitted, offered = points_of(new).holds(state.num_seen), new._tuner.reservoir.offered
        due = admitted if self.every == "admission" else self._is_due(offered)
        return when(learnt & due, lambda state: state.model._tuned(state), new), info

    def step_block(self, state: State, rows: Rows, tested: bool) -> tuple[State, Info, Array]:
        offered = state._tuner.reservoir.offered
        index = jnp.arange(rows.length, dtype=offered.dtype)
        if self.every != "admission":
            rows = rows._replace(valid=leading(rows.valid & ~self._is_due(offered + index + 1)))
        state, info, count = self.model.step_block(state, rows, tested)
        return self._offered(state, rows._replace(valid=index < count)), info, count

    def rebase(self, state: State) -> State:
        moved, old = self._driving(self.model.rebase(state)), state._tuner
        if old is None or (state.model.half_life is None) != (self.half_life is None):
            return moved
        tuner = moved._tuner._replace(reservoir=old.reservoir, last=old.last)
        if same_form(state.model, self):
            tuner = select(same_values(state.model, self), old, tuner)
        return with_model(moved, self, tuner)

    def _driving(self, state: State) -> State:
        """A state of the wrapped method, with a tuner that has seen no row."""
        reservoir = Reservoir.empty(_RESERVOIR_ROWS, layout_of(state))
        centre = self._split()[0].kernel
        tuner = Tuner(reservoir, first_optimizer_state(self), centre, reservoir.offered)
        return with_model(state, self, tuner)

    def _offered(self, state: State, rows: Rows) -> State:
        reservoir = state._tuner.reservoir.offer(rows, recent=self.half_life is not None)
        return with_model(state, self, state._tuner._replace(reservoir=reservoir))

    def _is_due(self, count: Array) -> Array:
        if isinstance(self.every, int):
            return count % self.every == 0
        doubled = (count >= FIRST_TUNING) & (count & (count - 1) == 0)
        # A stream that is expected to drift is looked at once per batch of new rows.
        return doubled | (count % (_LONGEST_GAP if self.half_life is None else BATCH_ROWS) == 0)

    def _split(self) -> tuple[Method, Method]:
        return split(self.model, "period" if self.fixed is None else self.fixed, must_exist=False)

    def _optimizer(self) -> Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        rate = _falling_rate if self.learning_rate is None else self.learning_rate
        # A short memory, for few steps on noisy batches.
        return gentle_on_weights(optax.adam(rate, b1=0.7, b2=0.9))

    def _tuned(self, state: State) -> State:
        """After one tuning. Derivatives treat its change of the hyperparameters as a constant."""
        frozen, old, reservoir = lax.stop_gradient(state), state._tuner, state._tuner.reservoir
        # Only then does the posterior weigh all rows alike, as the reservoir does.
        projects = isinstance(self.model, SOGP) and self.model.cheap_updates
        projects &= self.half_life is None and self.likelihood is None
        proposal, tuner = propose(
            frozen.model.model,
            frozen.model._split()[1],
            self._optimizer(),
            frozen._tuner,
            functools.partial(resampling.left_out_density, frozen) if projects else None,
            restart=self.optimizer is None and self.learning_rate is None,
        )
        method = jax.tree.map(lambda a, b: b + (a - lax.stop_gradient(a)), self.model, proposal)

        def move(state: State) -> State:
            if projects:
                return resampling.rebase_with_sample(state, method, *reservoir)
            return method.merge([state])

        before, moved = with_model(state, self.model), ~same_values(frozen.model.model, proposal)
        after = when(all_finite(proposal) & moved, move, before)
        after, tuner = select(all_finite((proposal, after)), (after, tuner), (before, old))
        tuner = tuner._replace(reservoir=reservoir, last=reservoir.offered)
        return with_model(after, eqx.tree_at(lambda model: model.model, self, after.model), tuner)


def first_optimizer_state(model: Adaptive) -> optax.OptState:
    trained = model._split()[0]
    if model.optimizer is not None:
        check_optimizer(model.optimizer, trained)
    state = model._optimizer().init(trained)
    return like(state, state)


def _falling_rate(step: Array) -> Array:
    return jnp.maximum(0.3 / (1 + (step / 40) ** 2), 0.02)
