"""`fit`: learning hyperparameters from a batch of rows, with optax."""

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from tqdm import tqdm

from . import _rows, _trainable, objectives
from ._control import all_finite, select
from ._parameters import Values, is_traced, positive, whole_number
from ._state import Model, Points

Objective = Callable[[Any, Array, Array], Array]


class History(NamedTuple):
    """The objective at each step of `fit`, and the model that scored it.

    Each leaf of `model` has a leading axis of steps, as in `history.model.noise_variance`.
    """

    objective: Array
    model: Any


class _Problem(NamedTuple):
    frozen: Any
    X: Array
    y: Array
    floor: Array

    def model(self, free: Any) -> Any:
        return eqx.combine(_trainable.floor_added(free, self.floor), self.frozen)


class _Search(NamedTuple):
    free: Any
    optimizer_state: Any
    stride: Array  # scales the optimiser's steps, and halves at each failure
    best: Any
    best_loss: Array


def fit(
    model: Model,
    X: Any,
    y: Any,
    objective: Objective = objectives.prequential,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 100,
    fixed: str | Iterable[str] = (),
    noise_floor: Values | None = None,
    progress: bool = False,
) -> tuple[Any, History]:
    """Maximise `objective` over the kernel's hyperparameters and the noise variance.

    Returns the model with the best finite objective seen, and the history. After a step that is
    not finite, it goes back to the best values and takes shorter steps. It works under `jit` and
    `vmap`.

    Args:
        model: the starting values. For `Adaptive`, the wrapped model is fitted.
        X: inputs of shape (rows, inputs).
        y: targets of shape (rows,).
        objective: one of `objectives`, or any function of (model, X, y) to maximise.
        optimizer: any optax optimiser, `optax.lbfgs()` included. By default, Adam with a rate
            that falls from 0.2.
        steps: the number of optimiser steps.
        fixed: names to hold, such as "noise_variance", "period" or "kernel.left.variance".
        noise_floor: the least noise variance. By default, 1e-6 of the variance of `y` (1e-4 in
            float32).
        progress: show a progress bar, unless the call is being traced.

    Example:
        model, history = gp.fit(gp.POG(gp.kernels.RBF(), 0.1, capacity=50), X, y)
    """
    _rows.check_model(model)
    steps = whole_number("steps", steps)
    if not callable(objective):
        raise TypeError(
            f"objective must be a function, such as `objectives.exact`; got {objective!r}."
        )
    optimizer = _default_optimizer(steps) if optimizer is None else check_optimizer(optimizer)
    problem, free = _pose(model._method, X, y, fixed, noise_floor)
    search = _Search(
        free, optimizer.init(free), jnp.ones_like(problem.floor), free, problem.floor + jnp.inf
    )
    advance = functools.partial(_advance, objective, optimizer, problem)
    if _rows.is_eager(problem, search):
        search, history = _run_eagerly(advance, search, steps, progress)
    else:
        search, history = lax.scan(lambda search, _: advance(search), search, length=steps)
    return model._with_method(problem.model(search.best)), history


def check_optimizer(optimizer: Any) -> optax.GradientTransformation:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must be an optax optimiser, such as `optax.adam(0.1)`; got {optimizer!r}."
        )
    return optimizer


def descend(
    optimizer: Any, loss: Callable[[Any], Array], free: Any, state: Any, *, reuse: bool
) -> tuple:
    """One call of any optax optimiser: the loss at `free`, the updates and the next state.

    `reuse` says that `loss` is the same as in the last call.
    """
    if not reuse or any(optax.tree.get(state, name) is None for name in ("value", "grad")):
        value, gradient = jax.value_and_grad(loss)(free)
    else:  # a line search has evaluated this point already
        value, gradient = optax.value_and_grad_from_state(loss)(free, state=state)
    updates, new_state = optax.with_extra_args_support(optimizer).update(
        gradient, state, free, value=value, grad=gradient, value_fn=loss
    )
    return value, updates, like(new_state, state)


def like(tree: Any, template: Any) -> Any:
    """`tree` in the dtypes of `template`, which optimisers do not always keep."""
    return jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), tree, template)


@functools.cache
def _default_optimizer(steps: int) -> optax.GradientTransformation:
    # Gradients shrink by orders of magnitude from a poor start, so Adam gets a short memory.
    return optax.adam(optax.cosine_decay_schedule(0.2, steps, alpha=0.05), b1=0.8, b2=0.9)


def _pose(method: Any, X: Any, y: Any, fixed: Any, noise_floor: Any) -> tuple[_Problem, Any]:
    start, X, y = objectives._prepare(method, X, y)
    finite = Points.of_rows(X, y).mask
    if not is_traced(finite) and not finite.any():
        raise ValueError("`fit` needs a finite row, but every row holds NaN or infinity.")
    if noise_floor is None:
        floor = _trainable.default_noise_floor(y, finite)
    else:
        floor = jnp.asarray(positive("noise_floor", noise_floor, or_zero=True), start._dtype)
    method = start.model
    trained, frozen = _trainable.split(method, _trainable.fixed_names(method, fixed))
    if not jax.tree.leaves(trained):
        raise ValueError("Every hyperparameter is fixed, so there is nothing to fit.")
    problem = _Problem(frozen, jnp.asarray(X), jnp.asarray(y), floor)
    return problem, _trainable.floor_removed(trained, floor)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _advance(
    objective: Objective, optimizer: Any, problem: _Problem, search: _Search
) -> tuple[_Search, History]:
    def loss(free: Any) -> Array:
        value = -objective(problem.model(free), problem.X, problem.y)
        return jnp.where(jnp.isfinite(value), value, jnp.inf).astype(problem.floor.dtype)

    value, updates, state = descend(
        optimizer, loss, search.free, search.optimizer_state, reuse=True
    )
    improved = value < search.best_loss
    best = select(improved, search.free, search.best)
    best_loss = jnp.where(improved, value, search.best_loss)
    moved = optax.apply_updates(search.free, optax.tree.scale(search.stride, updates))
    # A shortened step lands where a line search has not been, so what it noted there is void.
    noted = optax.tree.get(state, "value")
    if noted is not None:
        state = optax.tree.set(state, value=jnp.where(search.stride < 1, jnp.inf, noted))
    onwards = _Search(moved, state, search.stride, best, best_loss)
    retreat = _Search(best, like(optimizer.init(best), state), search.stride / 2, best, best_loss)
    record = History(-value, problem.model(search.free))
    return select(all_finite((value, moved)), onwards, retreat), record


def _run_eagerly(
    advance: Any, search: _Search, steps: int, progress: bool
) -> tuple[_Search, History]:
    """A Python loop, which can be watched and interrupted."""
    search, records = like(search, search), []
    with tqdm(range(steps), desc="fit", disable=not progress) as bar:
        for _ in bar:
            search, record = advance(search)
            records.append(jax.device_get(record))
            bar.set_postfix(objective=f"{records[-1].objective:.4g}", refresh=False)
    if not np.isfinite(search.best_loss):
        warnings.warn(
            "The objective was never finite, so `fit` returns the starting values. Start from a "
            "larger noise variance, or standardise the data.",
            stacklevel=3,
        )
    return search, jax.device_put(jax.tree.map(lambda *steps: np.stack(steps), *records))
