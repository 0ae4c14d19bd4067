"""`fit`: learning hyperparameters from a batch of rows, with optax."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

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
from .._methods import SOGP, GradientDictionary, Method, Model, State, layout_of
from .._verbs.checks import check_model
from .._verbs.gradients import taking_gradients, with_gradients
from .._verbs.stream import as_dictionary, start_for, start_on
from .._verbs.sums import Arrays, checked_in_place, row_sharding
from .batches import batch_of, gathered_sample
from .loop import Optimizer, Parameters, Search, check_optimizer, minimise
from .points import Basis, basis_from, first_points
from .space import Names, Space, default_noise_floor, gentle_on_weights, shifted, split

Objective = Callable[..., Array]
_HALF_LIFE_REACHES = 5.0, 1.0, 0.2  # in logs, of ever finer grids
_SAMPLED_ROWS = 4096  # of sharded ones, to find the noise floor and the first points


class History(NamedTuple):
    """The objective at each step of `fit`, and the model that scored it.

    Each leaf of `model` has a leading axis of steps, as in `history.model.noise_variance`.
    `dictionary` holds the points that go with the model that `fit` returned, if it had any.
    """

    objective: Array
    model: Any
    dictionary: Any = None


class _Task(NamedTuple):
    """What stays the same from step to step."""

    objective: Objective
    space: Space
    basis: Basis | None
    arrays: Arrays

    def unpacked(self, free: Parameters) -> tuple[Method, Array | None]:
        """The model and the dictionary. If that is trained, `free` is a pair."""
        method, moves = free if isinstance(free, tuple) else (free, None)
        return self.space.model(method), None if self.basis is None else self.basis.at(moves)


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
    batch_size: int | None = None,
    train_dictionary: bool = False,
    dictionary: Data = None,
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
        batch_size: give each step a fresh random batch of so many rows. Their scores cannot be
            compared, so the last model with a finite one is returned.
        train_dictionary: also move SOGP's points, which come back as `history.dictionary`. The
            objective gets them as `dictionary=`. With `variational` or `projected`, the rows may
            be sharded over devices, as for `absorb`.
        dictionary: the points to hold, or to start from. By default, `capacity` of the rows.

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
    has_points = train_dictionary or dictionary is not None
    if has_points:
        _check_takes_points(model.method, objective)
    if batch_size is not None:
        batch_size = _checked_batch_size(batch_size, model.method)
    model = model if gradients is None else taking_gradients(model)
    given = Arrays(X, y, weights, gradients)
    start, rows, arrays = _prepared(model.method, given, dictionary, has_points)
    trained, held = split(start.model, fixed, half_life=train_half_life)
    if not (jax.tree.leaves(trained) or train_dictionary):
        raise ValueError("Every hyperparameter is fixed, so there is nothing to fit.")
    if noise_floor is None:
        floor = default_noise_floor(start.model, rows)
    else:
        floor = jnp.asarray(positive("noise_floor", noise_floor, or_zero=True), start.dtype)
    basis = _basis(start, rows, dictionary) if has_points else None
    task = _Task(Partial(objective), Space(held, floor), basis, arrays)
    free: Parameters = task.space.free(start.model)
    if basis is not None and train_dictionary:
        free = free, np.zeros(basis.start.shape, start.dtype)
    optimizer = _adam(steps) if optimizer is None else check_optimizer(optimizer, free)
    in_batches = batch_size is not None and batch_size < len(arrays.X)
    takes_fraction = in_batches and "batch_fraction" in inspect.signature(objective).parameters
    loss = Partial(_loss_on_batches(batch_size, takes_fraction) if in_batches else _loss, task)

    with tqdm(total=steps, desc="fit", disable=not (progress and is_eager(loss))) as bar:

        def show(_: Search, value: Array) -> None:
            bar.set_postfix(objective=f"{-value:.4g}", refresh=False)
            bar.update()

        search = Search.at(free, optimizer.init(free))
        search, (losses, visited) = minimise(
            optimizer, loss, search, steps, stochastic=in_batches, watch=show
        )
    if not is_traced(search) and not np.isfinite(np.asarray(search.best_loss)):
        warn(
            "The objective was never finite, so `fit` returns the starting values. Start from a "
            "larger noise variance, or standardise the data."
        )
    best = _last_finite(losses, visited) if in_batches else search.best
    for reach in () if trained.half_life is None else _HALF_LIFE_REACHES:
        best = _with_best_half_life(loss, best, reach)
    if not is_traced(best):  # or they would stay on the mesh of any sharded rows
        best = jax.device_get(best)
    best, history = _results(task._replace(arrays=Arrays(None, None)), best, losses, visited)
    return jax.tree.unflatten(jax.tree.structure(model), jax.tree.leaves(best)), history


def _check_takes_points(method: Method, objective: Objective) -> None:
    if not isinstance(method, SOGP):
        raise TypeError(
            f"Only SOGP has points that can be given or trained, and {type(method).__name__} does "
            "not. Use `SOGP(kernel, noise_variance, capacity=...)`."
        )
    parameters = inspect.signature(objective).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not (takes_any or "dictionary" in parameters):
        raise TypeError(
            "This objective takes no `dictionary=`, so it cannot score a dictionary's points. Use "
            "`objectives.variational`."
        )


def _checked_batch_size(batch_size: int, method: Method) -> int:
    if method.half_life is not None:
        raise ValueError(
            "A batch skips rows, so it would misjudge a half_life. Leave out `batch_size`, and "
            "pass fewer rows that follow each other."
        )
    return whole_number("batch_size", batch_size)


def _prepared(
    method: Method, given: Arrays, dictionary: Data, may_shard: bool
) -> tuple[State, Rows, Arrays]:
    """The starting state, the rows that settle defaults, and the arrays to train on.

    Sharded rows stay where they are, and a sample of them settles the defaults.
    """
    sample, sharding = given, row_sharding(given.X) if may_shard else None
    if sharding is not None:
        given = checked_in_place(given, layout_of(start_for(method, given.X, given.y)))
        sample = gathered_sample(given, max(_SAMPLED_ROWS, 2 * method.capacity), sharding)
    start, rows = start_on(method, sample.X, sample.y, sample.weights, dictionary)
    _check_rows(start.model, with_gradients(start, rows, sample.gradients)[1])
    if sharding is not None:
        return start, rows, given
    weights, gradients = None if given.weights is None else rows.weights, given.gradients
    if gradients is not None:
        gradients = numbers("gradients", gradients).astype(start.dtype)
    return start, rows, jax.device_put(Arrays(rows.inputs, rows.targets, weights, gradients))


def _basis(start: State, rows: Rows, dictionary: Data) -> Basis:
    if isinstance(dictionary, GradientDictionary):
        raise TypeError(
            "`fit` takes plain points, and not those that stand for derivatives. Pass "
            "`dictionary.inputs[dictionary.mask & (dictionary.directions < 0)]`."
        )
    if dictionary is not None:
        points = as_dictionary(dictionary, start.model.capacity, start.num_features)
        return basis_from(points.astype(start.dtype), rows)
    usable = rows.length if is_traced(rows) else int(rows.valid.sum())
    return basis_from(first_points(start.model, rows, min(start.model.capacity, usable)), rows)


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


def _loss(task: _Task, free: Parameters, step: Array, **options: float) -> Array:
    model, dictionary = task.unpacked(free)
    X, y, weights, gradients = task.arrays
    given = {"weights": weights, "gradients": gradients, "dictionary": dictionary} | options
    return -task.objective(model, X, y, **{k: v for k, v in given.items() if v is not None})


@functools.cache  # the loop compiles anew for each function object
def _loss_on_batches(
    size: int, takes_fraction: bool
) -> Callable[[_Task, Parameters, Array], Array]:
    def loss(task: _Task, free: Parameters, step: Array) -> Array:
        batch, options = batch_of(task.arrays, size, step), {}
        if takes_fraction:
            options["batch_fraction"] = len(batch.X) / len(task.arrays.X)
        return _loss(task._replace(arrays=batch), free, step, **options)

    return loss


@compiled
def _last_finite(losses: Array, visited: Parameters) -> Parameters:
    last = jnp.where(jnp.isfinite(losses), jnp.arange(len(losses)), 0).max()
    return jax.tree.map(lambda leaf: leaf[last], visited)


@compiled
def _with_best_half_life(loss: Partial, free: Parameters, reach: float) -> Parameters:
    """It also decides when SOGP fades and which points stay, and a gradient sees neither."""
    shifts = reach * jnp.linspace(-1, 1, 33, dtype=jax.tree.leaves(free)[0].dtype)
    losses = jax.lax.map(lambda shift: loss(shifted(free, "half_life", shift), 0), shifts)
    best = jnp.argmin(jnp.where(jnp.isfinite(losses), losses, jnp.inf))
    return shifted(free, "half_life", jnp.where(jnp.isfinite(losses[best]), shifts[best], 0))


@compiled
def _results(
    task: _Task, best: Parameters, losses: Array, visited: Parameters
) -> tuple[Method, History]:
    model, dictionary = task.unpacked(best)
    models = jax.vmap(lambda free: task.unpacked(free)[0], axis_size=len(losses))(visited)
    return model, History(-losses, models, dictionary)


@functools.cache  # the loop compiles anew for each optimiser object
def _adam(steps: int) -> Optimizer:
    # Gradients shrink by orders of magnitude from a poor start, so Adam gets a short memory.
    rate = optax.cosine_decay_schedule(0.2, steps, alpha=0.05)
    return gentle_on_weights(optax.adam(rate, b1=0.8, b2=0.9))
