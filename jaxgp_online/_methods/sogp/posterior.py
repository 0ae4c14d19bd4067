"""The Gaussian that SOGP maintains over the weights w of f = sum_i k(., z_i) w_i.

The prior is N(0, W'W), with W'W = K^-1, and the posterior is N(alpha, U'U). Csato and Opper's
C is U'U - W'W; storing that difference is what makes the textbook form diverge.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from ..._base.control import chosen
from ..._base.linalg import (
    Edited,
    Outer,
    cholesky,
    cholesky_with_jitter,
    complete,
    elimination,
    identity_like,
    invert_lower,
    nugget,
    outer,
    restrict,
    squared_norms,
    summed_squares,
    upper_factor,
)
from ..contract import Method
from ..state import Points


class WeightPosterior(NamedTuple):
    points: Points
    weights: Array  # alpha, with a row for each output if there are several
    whitener: Array  # W
    root: Array  # U
    # An upper bound on the weights' variances. Learning only lowers them, so it may go stale.
    variance_bound: Array

    @classmethod
    def of(cls, points: Points, weights: Array, whitener: Array, root: Array) -> "WeightPosterior":
        return cls(points, weights, whitener, root, squared_norms(root, 0))


def prior_factor(gram: Array, mask: Array) -> Array:
    """The Cholesky factor of the prior covariance of f at the dictionary."""
    diagonal = nugget(gram.dtype) * jnp.diagonal(gram) + jnp.finfo(gram.dtype).tiny ** 0.5
    return cholesky(complete(gram + jnp.diag(diagonal), mask))


def prior(points: Points, factor: Array) -> WeightPosterior:
    whitener = restrict(invert_lower(factor), points.mask)
    return WeightPosterior.of(points, jnp.zeros_like(points.targets), whitener, whitener)


def prior_on(method: Method, points: Points) -> WeightPosterior:
    return prior(points, prior_factor(method.own_gram(points), points.mask))


class Deletion(NamedTuple):
    """The KL-optimal way to drop a point: condition both Gaussians on its weight being zero."""

    slot: Array
    weights: Array  # after it
    whitener: Outer  # what it adds to W
    root: Outer  # and to U

    @classmethod
    def none(cls, weights: Array) -> "Deletion":
        zeros = jnp.zeros(weights.shape[-1], weights.dtype)
        return cls(jnp.int32(len(zeros)), weights, (zeros, zeros), (zeros, zeros))

    @classmethod
    def of_weakest(
        cls, weights: Array, variances: Array, among: Array, whitener: Edited, root: Edited
    ) -> "Deletion":
        slot = chosen(jnp.argmin(scores(weights, variances, among)).astype(jnp.int32))
        term, row = elimination(root, slot)
        weights = (weights - outer(weights[..., slot] / row[slot], row)).at[..., slot].set(0)
        return cls(slot, weights, elimination(whitener, slot)[0], term)


def delete_weakest(posterior: WeightPosterior) -> WeightPosterior:
    whitener, root = Edited(posterior.whitener), Edited(posterior.root)
    points, variances = posterior.points, squared_norms(posterior.root, 0)
    deletion = Deletion.of_weakest(posterior.weights, variances, points.mask, whitener, root)
    points = points.remove(deletion.slot)
    return WeightPosterior(
        points,
        deletion.weights,
        whitener.plus(*deletion.whitener).value(points.mask),
        root.plus(*deletion.root).value(points.mask),
        variances,
    )


def scores(weights: Array, variances: Array, mask: Array) -> Array:
    """What deleting each point would cost, given the weights' means and variances."""
    limits = jnp.finfo(variances.dtype)
    costs = summed_squares(weights) / jnp.maximum(variances, 0)
    return jnp.where(mask, jnp.fmin(costs, limits.max), jnp.inf)


def fade(posterior: WeightPosterior, drift: Array) -> WeightPosterior:
    """Move the function towards a fresh prior draw, to a correlation with its past of e^-drift."""
    mask, persistence = posterior.points.mask, jnp.exp(-drift)
    fresh = jnp.sqrt(-jnp.expm1(-2 * drift)) * posterior.whitener
    stacked = jnp.concatenate([complete(persistence * posterior.root, mask), fresh])
    root = restrict(upper_factor(stacked), mask)
    weights = persistence * posterior.weights
    return WeightPosterior.of(posterior.points, weights, posterior.whitener, root)


def observe(posterior: WeightPosterior, design: Array, values: Array) -> WeightPosterior:
    """Condition on values = design e + unit noise, where w = alpha + U'e."""
    slots, stacked = len(posterior.root), jnp.column_stack([design, values])
    unit = jnp.eye(slots, stacked.shape[1], dtype=design.dtype)
    upper = upper_factor(jnp.concatenate([stacked, unit]))
    shift = upper[:slots, slots:].reshape(slots, *values.shape[1:])
    return _condition(posterior, upper[:slots, :slots].T, shift)


def observe_moments(posterior: WeightPosterior, gram: Array, projection: Array) -> WeightPosterior:
    """`observe`, given only design' design and design' values."""
    rounding = jnp.finfo(gram.dtype).eps * 4 * jnp.diagonal(gram)
    factor = cholesky_with_jitter(gram + identity_like(gram), rounding)
    return _condition(posterior, factor, solve_triangular(factor, projection, lower=True))


def _condition(posterior: WeightPosterior, factor: Array, shift: Array) -> WeightPosterior:
    root = restrict(solve_triangular(factor, posterior.root, lower=True), posterior.points.mask)
    weights = posterior.weights + shift.T @ root
    return WeightPosterior.of(posterior.points, weights, posterior.whitener, root)
