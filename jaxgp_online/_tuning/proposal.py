"""The optimiser steps of `Adaptive`: new hyperparameters from its reservoir."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.tree_util import Partial

from .._base.control import select, when
from .._base.parameters import same_values
from .._base.rows import Rows
from .._methods import Method, evidence
from ..kernels import Kernel
from .loop import Optimizer, Search, minimise
from .reservoir import Reservoir
from .space import Space, best_start, default_noise_floor

FIRST_TUNING = 64  # fewer rows cannot tell signal from noise
# These keep a pass within about five times a plain `update` at capacity 200.
BATCH_ROWS, _MOST_STEPS = 256, 10
_SPARSE_BATCH_ROWS, _MOST_SPARSE_STEPS = 768, 5
_ROWS_PER_STEP = 6

Score = Callable[[Method, Rows], Array]


class Tuner(NamedTuple):
    """What `Adaptive` keeps beside the posterior."""

    reservoir: Reservoir
    optimizer_state: optax.OptState
    centre: Kernel  # of the prior
    last: Array  # the rows offered at the last tuning


def propose(
    method: Method,
    held: Method,
    optimizer: Optimizer,
    tuner: Tuner,
    late_score: Score | None,
    restart: bool,
) -> tuple[Method, Tuner]:
    """The method after a few steps, in proportion to the rows since the last tuning.

    The steps climb the exact marginal likelihood at first, and later `late_score` if it is given.
    """
    reservoir, count, recent = tuner.reservoir, tuner.reservoir.offered, held.half_life is not None
    space = Space(held, default_noise_floor(method, reservoir.rows), tuner.centre)
    # A batch costs the cube of its rows, so a small model, whose rows are cheap, gets few.
    size = max(2 * held.capacity, 16 * reservoir.rows.inputs.shape[1], FIRST_TUNING)
    size = BATCH_ROWS if recent else min(size, BATCH_ROWS)

    def start_afresh(_: tuple) -> tuple[Method, Space]:
        best, is_new = best_start(space, method, reservoir.batch(size, tuner.last, recent))
        return best, space._replace(centre=select(is_new, space.trained(best).kernel, space.centre))

    if restart:
        doubled = (lax.clz(count) < lax.clz(tuner.last)) & (count >= FIRST_TUNING)
        early = doubled & (tuner.last < max(size, 2 * FIRST_TUNING))
        method, space = when(early, start_afresh, (method, space))

    def climb(score: Score, size: int, steps: Array, search: Search) -> Search:
        def loss(free: Method, index: Array) -> Array:
            method, rows = space.model(free), reservoir.batch(size, index, recent)
            total = space.penalty(method) - score(method, rows)
            return total / rows.valid.sum(dtype=total.dtype)

        return minimise(optimizer, Partial(loss), search, steps, stochastic=True)[0]

    start = space.free(method)
    steps = jnp.clip((count - tuner.last) // _ROWS_PER_STEP, 1, _MOST_STEPS)
    late = (count > max(2 * BATCH_ROWS, 2 * held.capacity)) & (late_score is not None)
    search = Search.at(start, tuner.optimizer_state)
    search = climb(evidence.exact, size, jnp.where(late, 0, steps), search)
    if late_score is not None:
        steps = jnp.where(late, jnp.minimum(steps, _MOST_SPARSE_STEPS), 0)
        search = climb(late_score, _SPARSE_BATCH_ROWS, steps, search)
    method = select(same_values(search.parameters, start), method, space.model(search.parameters))
    return method, Tuner(reservoir, search.optimizer_state, space.centre, count)
