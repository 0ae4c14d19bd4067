"""SOGP on a block of rows, each predicted before it is learnt."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._base.control import leading
from ..._base.linalg import cholesky, identity_like, invert_small_lower, restrict, sound_pivots
from ..._base.rows import Rows
from ..contract import block_info
from ..state import Info
from .posterior import WeightPosterior
from .row import Candidate, SparseMethod


def learn_block(
    model: SparseMethod, old: WeightPosterior, rows: Rows
) -> tuple[WeightPosterior, Info, Array]:
    """A run of cheap updates as one block.

    Supposing that no row is admitted, the Cholesky factor of the block's covariance gives each
    row's prediction and scores in turn. The rows before the first admission are committed.
    """
    noise, (X, y, now, usable) = model.noise_variance, rows
    forecast = model.forecast(old, X, now)
    uncertain = forecast.uncertain
    covariance = uncertain @ uncertain.T
    unit = identity_like(covariance)
    earlier = jnp.tri(len(y), k=-1, dtype=y.dtype)
    if not model.cheap_updates:  # no row then informs the next
        covariance, earlier = covariance * unit, 0 * earlier
    covariance += noise * unit
    factor = cholesky(covariance)
    inverse, deviation = invert_small_lower(factor), jnp.diagonal(factor)
    surprise = inverse @ (y - forecast.mean)
    gains = uncertain @ old.root  # each row's, were it the first
    candidates = Candidate(
        forecast,
        surprise * deviation,
        deviation**2,
        (inverse * deviation[:, None]) @ gains,
        old.weights[None, :] + ((earlier * surprise[None, :]) @ inverse) @ gains,
    )
    admitted = jax.vmap(lambda row: model.admits(old, row))(candidates)
    variance = jnp.maximum(candidates.total, noise) + forecast.unexplained
    info = block_info(y, y - candidates.residual, variance, old.points.size, model.passed_over)
    sound = sound_pivots(factor, covariance) & jnp.isfinite(info.log_density)
    taken = leading(usable & sound & ~admitted & ~model.fades(now))

    new = old
    if model.cheap_updates:
        # Potter's update for a block. The barrier keeps a slow transpose out of the product.
        softened = invert_small_lower(factor + noise**0.5 * unit)
        inverse = restrict(inverse, taken)
        gains, uncertain = (jnp.where(taken[:, None], part, 0) for part in (gains, uncertain))
        shrink = lax.optimization_barrier(restrict(softened, taken).T) @ inverse
        new = old._replace(
            weights=old.weights + (jnp.where(taken, surprise, 0) @ inverse) @ gains,
            root=old.root - lax.optimization_barrier(uncertain.T) @ (shrink @ gains),
        )
    return new, info, taken
