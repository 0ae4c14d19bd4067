"""`fit`: learning hyperparameters from a batch of rows, with optax."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial
from tqdm import tqdm

from .. import objectives
from .._base.control import compiled, is_eager, is_traced
from .._base.parameters import Values, positive, warn, whole_number
from .._base.rows import Data, Rows, numbers
from .._methods import Method, Model
from .._verbs.checks import check_model
from .._verbs.gradients import taking_gradients, with_gradients
from .._verbs.stream import start_on
from .loop import Optimizer, Search, check_optimizer, minimise
from .space import Names, Space, default_noise_floor, gentle_on_networks, split

Objective = Callable[..., Array]
_HALF_LIFE_REACHES = 5.0, 1.0, 0.2  # in logs, of ever finer grids


class History(NamedTuple):
    """The objective at each step of `fit`, and the model that scored it.

    Each leaf of `model` has a leading axis of steps, as in `history.model.noise_variance`.
    """

    objective: Array
    model: Any


def fit(
    model: Model,
    X: Data,
    y: Data,
    objective: Objective = objectives.prequential,
    optimizer: Optimizer | None = None,
    steps: int = 100,
    fixed: Names = (),
    noise_floor: Values | None = None,
    progress: bool = False,
    *,
    weights: Data = None,
    gradients: Data = None,
    train_half_life: bool = False,
) -> tuple[Any, History]:
    """Maximise `objective` over the arrays of the kernel and the mean, and the noise variance.

    Returns the model with the best finite objective seen, and the history. After a step that is
    not finite, it goes back to the best values and takes shorter steps. It works under `jit` and
    `vmap`.

    Args:
        model: the starting values. For `Adaptive`, the wrapped model is fitted.
        X: inputs of shape (rows, inputs).
        y: targets of shape (rows,) or (rows, outputs).
        objective: one of `objectives`, or any function of (model, X, y) to maximise.
        optimizer: an optax optimiser, `optax.lbfgs()` included. By default, Adam with a rate
            that falls from 0.2, or from 0.02 for a network's weights.
        steps: the number of optimiser steps.
        fixed: names to hold, such as "noise_variance", "period" or "kernel.left.variance".
        noise_floor: the least noise variance. By default, 1e-6 of the variance of `y` (1e-4 in
            float32).
        progress: show a progress bar, unless the call is being traced.
        weights: one per row, as for `update`. `objective` then gets them as `weights=`.
        gradients: as for `update`, and passed on in the same way. Their noise is trained too.
        train_half_life: also train the model's `half_life`, which suits the default objective.
            After the last step, about a hundred values around it are tried too.

    Example:
        model, history = gp.fit(gp.POG(gp.kernels.RBF(), 0.1, capacity=50), X, y)
    """
    check_model(model)
    steps = whole_number("steps", steps)
    if not callable(objective):
        raise TypeError(
            f"objective must be a function, such as `objectives.exact`; got {objective!r}."
        )
    if train_half_life and model.method.half_life is None:
        raise ValueError(
            "`train_half_life` needs a value to start from: give the model a half_life."
        )
    model = model if gradients is None else taking_gradients(model)
    start, rows = start_on(model.method, X, y, weights)
    _check_rows(start.model, with_gradients(start, rows, gradients)[1])
    trained, held = split(start.model, fixed, half_life=train_half_life)
    if not jax.tree.leaves(trained):
        raise ValueError("Every hyperparameter is fixed, so there is nothing to fit.")
    optimizer = _adam(steps) if optimizer is None else check_optimizer(optimizer, trained)
    if noise_floor is None:
        floor = default_noise_floor(start.model, rows)
    else:
        floor = jnp.asarray(positive("noise_floor", noise_floor, or_zero=True), start.dtype)
    space = Space(held, floor)
    free = space.free(start.model)
    data, options = (rows.inputs, rows.targets), {}
    if weights is not None:
        options["weights"] = rows.weights
    if gradients is not None:
        options["gradients"] = numbers("gradients", gradients).astype(start.dtype)
    loss = Partial(_loss, Partial(objective), space, *jax.device_put((data, options)))
    with tqdm(total=steps, desc="fit", disable=not (progress and is_eager(loss))) as bar:

        def show(_: Search, value: Array) -> None:
            bar.set_postfix(objective=f"{-value:.4g}", refresh=False)
            bar.update()

        search = Search.at(free, optimizer.init(free))
        search, (losses, visited) = minimise(optimizer, loss, search, steps, watch=show)
    if not is_traced(search) and not np.isfinite(np.asarray(search.best_loss)):
        warn(
            "The objective was never finite, so `fit` returns the starting values. Start from a "
            "larger noise variance, or standardise the data."
        )
    best = search.best
    for reach in () if trained.half_life is None else _HALF_LIFE_REACHES:
        best = _with_best_half_life(loss, best, reach)
    best, history = _results(space, best, losses, visited)
    return jax.tree.unflatten(jax.tree.structure(model), jax.tree.leaves(best)), history


def _check_rows(method: Method, rows: Rows) -> None:
    """`fit` has no status in which to flag them."""
    if is_traced(usable := method.screened(rows).valid):
        return
    if not rows.valid.any():
        raise ValueError("`fit` needs a finite row with a positive weight, but has none.")
    if (impossible := np.flatnonzero(rows.valid & ~np.asarray(usable))).size:
        warn(
            f"`fit` skips {impossible.size} row(s) whose targets the likelihood cannot give, such "
            f"as {rows.targets[impossible[0]]} in row {impossible[0]}. Labels must be 0 or 1, and "
            "counts whole numbers from 0."
        )


def _loss(
    objective: Objective, space: Space, data: tuple, options: dict, free: Method, _: Array
) -> Array:
    return -objective(space.model(free), *data, **options)


@compiled
def _with_best_half_life(loss: Partial, free: Method, reach: float) -> Method:
    """It also decides when SOGP fades and which points stay, and a gradient sees neither."""

    def at(log_half_life: Array) -> Method:
        return eqx.tree_at(lambda method: method.half_life, free, log_half_life)

    options = free.half_life + reach * jnp.linspace(-1, 1, 33, dtype=free.half_life.dtype)
    losses = jax.lax.map(lambda option: loss(at(option), 0), options)
    best = jnp.argmin(jnp.where(jnp.isfinite(losses), losses, jnp.inf))
    return at(jnp.where(jnp.isfinite(losses[best]), options[best], free.half_life))


@compiled
def _results(space: Space, best: Method, losses: Array, visited: Method) -> tuple[Method, History]:
    return space.model(best), History(-losses, jax.vmap(space.model)(visited))


@functools.cache  # the loop compiles anew for each optimiser object
def _adam(steps: int) -> Optimizer:
    # Gradients shrink by orders of magnitude from a poor start, so Adam gets a short memory.
    rate = optax.cosine_decay_schedule(0.2, steps, alpha=0.05)
    return gentle_on_networks(optax.adam(rate, b1=0.8, b2=0.9))
