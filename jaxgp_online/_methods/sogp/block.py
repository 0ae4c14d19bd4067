"""SOGP on a block of rows, each predicted before it is learnt."""

import jax
import jax.numpy as jnp
from jax import Array

from ..._base.linalg import identity_like, invert_small_lower, restrict, sound_pivots, transposed
from ..._base.rows import Rows
from ..contract import Block
from .posterior import WeightPosterior
from .row import Candidate, SparseMethod


def learn_block(model: SparseMethod, old: WeightPosterior, rows: Rows) -> Block:
    """A run of cheap updates as one block.

    Supposing that no row is admitted, the Cholesky factor of the block's covariance gives each
    row's prediction and scores in turn. The rows before the first admission are committed.
    """
    forecast = model.forecast(old, rows.inputs, rows.numbers)
    uncertain, zeros = forecast.uncertain, jnp.zeros_like(forecast.prior)
    covariance = restrict(uncertain @ transposed(uncertain), rows.valid)
    earlier = jnp.tri(rows.length, k=-1, dtype=zeros.dtype)
    if not model.cheap_updates:  # no row then informs the next
        covariance, earlier = covariance * identity_like(covariance), 0 * earlier
    turns = model.in_turn(rows, forecast.mean, covariance, forecast.unexplained, zeros)
    inverse, deviation = turns.inverse, jnp.diagonal(turns.factor)
    gains = uncertain @ old.root  # each row's, were it the first
    learnt_before = jnp.einsum("ts,s...->t...s", earlier, turns.surprise) @ inverse
    candidates = Candidate(
        forecast,
        turns.sites.target - turns.mean,
        turns.variance,
        turns.noise,
        (inverse * deviation[:, None]) @ gains,
        old.weights[None] + learnt_before @ gains,
        rows.numbers,
    )
    admitted = jax.vmap(lambda row: model.admits(old, row))(candidates)
    variance = turns.variance + forecast.unexplained
    info = model.block_info(rows, turns.mean, variance, old.points.size, model.passed_over)
    sound = sound_pivots(turns.factor, jnp.diagonal(covariance)) & turns.are_finite(info)

    def commit(taken: Array) -> WeightPosterior:
        """Potter's update for a block."""
        if not model.cheap_updates:
            return old
        softened = invert_small_lower(turns.factor + jnp.diag(jnp.sqrt(turns.noise)))
        whiten = restrict(inverse, taken)
        gained, moved = (jnp.where(taken[:, None], part, 0) for part in (gains, uncertain))
        shrink = transposed(restrict(softened, taken)) @ whiten
        return old._replace(
            weights=old.weights + (turns.surprise_of(taken).T @ whiten) @ gained,
            root=old.root - transposed(moved) @ (shrink @ gained),
        )

    return Block(info, sound & ~admitted & ~model.fades(rows), commit)
