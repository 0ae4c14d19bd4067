"""The optimiser steps of `Adaptive`: new hyperparameters from a window of rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from . import _likelihood, _trainable
from ._control import select, when
from ._methods.base import log_density
from ._parameters import same_values
from ._state import Points
from ._training import descend
from ._window import Window

FIRST_TUNING = 64
BATCH_ROWS = 256
_MOST_STEPS = 10
_SPARSE_BATCH_ROWS = 768
_MOST_SPARSE_STEPS = 5
_ROWS_PER_STEP = 6
_PRIOR_DEVIATION = 2.0  # of each log hyperparameter of the kernel
_STRETCHES = (1 / 30, 1 / 10, 1 / 3, 1, 3, 10, 30)
_NOISE_SHARES = (0.02, 0.2)


class Tuner(NamedTuple):
    optimizer_state: Any
    centre: Any  # of the prior on the kernel
    last: Array  # the window's count at the last tuning


def propose(
    trained: Any,
    held: Any,
    optimizer: optax.GradientTransformation,
    tuner: Tuner,
    window: Window,
    posterior: Any,
    *,
    recent: bool,
    restart: bool,
) -> tuple[Any, Tuner]:
    """The method after a few steps, in proportion to the rows since the last tuning.

    The steps climb the exact marginal likelihood at first. Given an SOGP `posterior`, they
    later climb its predictive density, which allows for what its dictionary cannot express.
    """
    floor = _trainable.default_noise_floor(window.points.targets, window.points.mask)
    batch = functools.partial(window.batch, recent=recent)
    size = BATCH_ROWS if recent else _exact_batch_rows(held.capacity, len(window.points.columns))
    centre = tuner.centre
    if restart:
        doubled = lax.clz(window.count) < lax.clz(tuner.last)
        early = (
            doubled & (tuner.last < max(size, 2 * FIRST_TUNING)) & (window.count >= FIRST_TUNING)
        )
        trained, centre = when(
            early,
            lambda now: _restart(*now, held, batch(size, tuner.last)),
            (trained, centre),
        )

    def climb(likelihood: Callable[[Any, Points], Array], size: int, steps: Any, carry: Any) -> Any:
        def step(index: Array, carry: tuple) -> tuple:
            (free, state), rows = carry, batch(size, index)

            def loss(free: Any) -> Array:
                method = eqx.combine(_trainable.floor_added(free, floor), held)
                squares = optax.tree.norm(optax.tree.sub(free.kernel, centre), squared=True)
                penalty = squares / (2 * _PRIOR_DEVIATION**2)
                return (penalty - likelihood(method, rows)) / rows.mask.sum(dtype=floor.dtype)

            _, updates, state = descend(optimizer, loss, free, state, reuse=False)
            return optax.apply_updates(free, updates), state

        return lax.fori_loop(0, steps, step, carry)

    start = _trainable.floor_removed(trained, floor)
    steps = jnp.clip((window.count - tuner.last) // _ROWS_PER_STEP, 1, _MOST_STEPS)
    late = (window.count > max(2 * BATCH_ROWS, 2 * held.capacity)) & (posterior is not None)
    carry = start, tuner.optimizer_state
    carry = climb(_likelihood.dense, size, jnp.where(late, 0, steps), carry)
    if posterior is not None:
        steps = jnp.where(late, jnp.minimum(steps, _MOST_SPARSE_STEPS), 0)
        sparse = functools.partial(_predictive, eqx.combine(trained, held), posterior)
        carry = climb(sparse, _SPARSE_BATCH_ROWS, steps, carry)
    free, optimizer_state = carry
    trained = select(same_values(free, start), trained, _trainable.floor_added(free, floor))
    return eqx.combine(trained, held), Tuner(optimizer_state, centre, window.count)


def _exact_batch_rows(capacity: int, num_features: int) -> int:
    """A batch costs the cube of its rows, so a small model, whose rows are cheap, gets few."""
    return min(max(2 * capacity, 16 * num_features, FIRST_TUNING), BATCH_ROWS)


def _predictive(current: Any, posterior: Any, method: Any, rows: Points) -> Array:
    """The leave-one-out log density of `rows` under `method`, with f held at the dictionary.

    `posterior` has learnt all rows under `current`. So unlike a batch's own marginal likelihood,
    this does not favour the smoother functions that suit a few rows.
    """
    points, now = posterior.points, rows.rows[0]
    values = current._forecast(posterior, points.inputs, now).mean
    uncertain = current._forecast(posterior, rows.inputs, now).uncertain
    kept = jnp.maximum(1 - (uncertain**2).sum(axis=1) / current.noise_variance, 0.1)
    whitener = method._prior(points).whitener
    features = method._cross(points, rows.inputs) @ whitener.T
    unexplained = jnp.maximum(method.kernel._diagonal(rows.inputs) - (features**2).sum(axis=1), 0)
    residual = (rows.targets - features @ (whitener @ values)) / kept
    return log_density(residual, unexplained + method.noise_variance / kept).sum(where=rows.mask)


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

    grid = jnp.meshgrid(jnp.array(_STRETCHES), jnp.array(_NOISE_SHARES))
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
