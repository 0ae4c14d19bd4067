"""`Adaptive`: learning hyperparameters inside the stream."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import DTypeLike

from . import _likelihood, _trainable
from ._control import all_finite, leading, select, when
from ._methods.pog import POG
from ._methods.sogp import SOGP
from ._parameters import Leaf, positive, same_form, same_values, whole_number
from ._state import Info, Model, Points, State
from ._training import check_optimizer, descend, like
from ._window import Window

_WINDOW_ROWS = 2048
_BATCH_ROWS = 256
_FIRST_TUNING = 64
_LONGEST_GAP = 4096
_MOST_STEPS = 12
_ROWS_PER_STEP = 6
_PRIOR_DEVIATION = 2.0  # of each log hyperparameter of the kernel
_STRETCHES = (1 / 30, 1 / 10, 1 / 3, 1, 3, 10, 30)


class _Tuner(NamedTuple):
    optimizer_state: Any
    centre: Any  # of the prior on the kernel
    last: Array  # the window's count at the last tuning


class _AdaptivePosterior(NamedTuple):
    inner: Any
    window: Window
    tuner: _Tuner

    @property
    def points(self) -> Points:
        return self.inner.points


class Adaptive(Model):
    """An SOGP or POG that tunes its hyperparameters as it streams, in one pass and fixed memory.

    It keeps a uniform sample of 2,048 rows (the most recent ones, given a half-life). A tuning is
    a few optimiser steps on the exact marginal likelihood of batches of 256 of them, and then a
    `rebase`. If any of that is not finite, the last good values stay. `state.model.kernel` and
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
    def capacity(self) -> int:  # type: ignore[override]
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
        tuner = _Tuner(like(fresh, fresh), trained.kernel, window.count)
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

    def _is_due(self, count: Array) -> Array:
        if self.every is not None:
            return count % self.every == 0
        doubled = (count >= _FIRST_TUNING) & (count & (count - 1) == 0)
        # A stream that is expected to drift is looked at once per batch of new rows.
        return doubled | (count % (_BATCH_ROWS if self._forgets else _LONGEST_GAP) == 0)


def _falling_rate(step: Array) -> Array:
    return jnp.maximum(0.3 / (1 + (step / 32) ** 2), 0.01)


def _periods(method: Any) -> frozenset[str]:
    try:
        return _trainable.fixed_names(method, "period")
    except ValueError:
        return frozenset()


def _tune(state: State) -> State:
    """One tuning. Derivatives treat its change of the hyperparameters as a constant."""
    model, (_, window, old_tuner) = state.model, state._posterior
    frozen = lax.stop_gradient(state)
    proposal, tuner = _propose(frozen.model, frozen._posterior.window, frozen._posterior.tuner)
    method = jax.tree.map(_tracking, model.model, proposal)
    old = model._unwrap(state)
    # While the window still holds every row, there is no need to approximate.
    complete = (window.count == state.num_seen) & (window.count <= _WINDOW_ROWS)
    new = when(
        all_finite((proposal, tuner)) & ~same_values(frozen.model.model, proposal),
        lambda old: method._retune(old, window.points, complete),
        old,
    )
    sound = all_finite((proposal, tuner, new))
    tuner = select(sound, tuner, old_tuner)._replace(last=window.count)
    return model._rewrap(state, select(sound, new, old), tuner=tuner)


def _tracking(source: Array, value: Array) -> Array:
    """`value`, with the derivative of `source`."""
    return value + (source - lax.stop_gradient(source))


def _propose(model: Adaptive, window: Window, tuner: _Tuner) -> tuple[Any, _Tuner]:
    trained, held = model._split()
    floor = _trainable.default_noise_floor(window.points.targets, window.points.mask)

    def batch(seed: Array) -> Points:
        return window.batch(_BATCH_ROWS, seed, recent=model._forgets)

    if model._is_automatic:
        early = (tuner.last < _BATCH_ROWS) & (window.count >= _FIRST_TUNING)
        early &= lax.clz(window.count) < lax.clz(tuner.last)  # once per doubling
        trained, centre = when(
            early, lambda pair: _restart(*pair, held, batch(tuner.last)), (trained, tuner.centre)
        )
        tuner = tuner._replace(centre=centre)

    def optimise(index: Array, carry: tuple) -> tuple:
        (free, optimizer_state), rows = carry, batch(index)

        def loss(free: Any) -> Array:
            method = eqx.combine(_trainable.floor_added(free, floor), held)
            gaps = optax.tree.sub(free.kernel, tuner.centre)
            penalty = optax.tree.norm(gaps, squared=True) / (2 * _PRIOR_DEVIATION**2)
            return (penalty - _likelihood.dense(method, rows)) / rows.mask.sum(dtype=floor.dtype)

        _, updates, next_state = descend(model._optimizer, loss, free, optimizer_state, reuse=False)
        return optax.apply_updates(free, updates), next_state

    steps = jnp.clip((window.count - tuner.last) // _ROWS_PER_STEP, 1, _MOST_STEPS)
    start = _trainable.floor_removed(trained, floor)
    free, optimizer_state = lax.fori_loop(0, steps, optimise, (start, tuner.optimizer_state))
    trained = select(same_values(free, start), trained, _trainable.floor_added(free, floor))
    return eqx.combine(trained, held), tuner._replace(optimizer_state=optimizer_state)


def _restart(trained: Any, centre: Any, held: Any, rows: Points) -> tuple[Any, Any]:
    """The best of the current values and some stretches of the starting ones.

    From lengthscales that are far off, gradients lead to "all is noise".
    """
    log_scale = jnp.log(jnp.mean(rows.targets**2, where=rows.mask))

    def variant(log_stretch: Array, log_noise_share: Array) -> Any:
        kernel = _shift(centre, "lengthscale", log_stretch)
        prior = eqx.combine(kernel, held.kernel)._diagonal(rows.inputs)
        excess = jnp.log(jnp.mean(prior, where=rows.mask)) - log_scale
        kernel = _shift(kernel, "variance", -excess)
        noisy = jax.tree.map(lambda _: log_scale + log_noise_share, trained)
        return eqx.tree_at(lambda method: method.kernel, noisy, kernel)

    grid = jnp.meshgrid(jnp.array(_STRETCHES), jnp.array([0.02, 0.2]))
    variants = jax.vmap(variant)(
        *(jnp.log(axis).reshape(-1).astype(log_scale.dtype) for axis in grid)
    )
    options = jax.tree.map(
        lambda now, other: jnp.concatenate([now[None], other]), trained, variants
    )
    scores = lax.map(lambda option: _likelihood.dense(eqx.combine(option, held), rows), options)
    best = jnp.argmax(jnp.where(jnp.isfinite(scores), scores, -jnp.inf))
    chosen = jax.tree.map(lambda leaf: leaf[best], options)
    return chosen, select(best == 0, centre, chosen.kernel)


def _shift(kernel: Any, name: str, amount: Array) -> Any:
    """Add `amount` to the log of every hyperparameter called `name`."""
    wanted = jax.tree_util.GetAttrKey(f"log_{name}")
    return jax.tree.map_with_path(lambda path, leaf: leaf + amount * (path[-1] == wanted), kernel)
