"""The Gaussian law that SOGP maintains over the weights w of f = sum_i k(., z_i) w_i.

The prior is N(0, W'W), with W'W = K^-1, and the posterior is N(alpha, U'U). Csato and Opper's
C is U'U - W'W; storing that difference is what makes the textbook form diverge.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._control import all_finite
from .._linalg import (
    Edited,
    Outer,
    cholesky,
    complete,
    elimination,
    identity_like,
    invert_lower,
    nugget,
    restrict,
    squared_norms,
    upper_factor,
)
from .._state import Points


class WeightPosterior(NamedTuple):
    points: Points
    weights: Array  # alpha
    whitener: Array  # W
    root: Array  # U
    # An upper bound on the weights' variances. Learning only lowers them, so it may go stale.
    spread: Array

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


class Deletion(NamedTuple):
    """The KL-optimal way to drop a point: condition both laws on its weight being zero."""

    slot: Array
    weights: Array  # after it
    whitener: Outer  # what it adds to W
    root: Outer  # and to U

    @classmethod
    def none(cls, weights: Array) -> "Deletion":
        zeros = jnp.zeros_like(weights)
        return cls(jnp.int32(len(weights)), weights, (zeros, zeros), (zeros, zeros))

    @classmethod
    def of_weakest(
        cls, weights: Array, spread: Array, among: Array, whitener: Edited, root: Edited
    ) -> "Deletion":
        slot = jnp.argmin(scores(weights, spread, among)).astype(jnp.int32)
        term, row = elimination(root, slot)
        weights = (weights - row * (weights[slot] / row[slot])).at[slot].set(0)
        return cls(slot, weights, elimination(whitener, slot)[0], term)


def delete_weakest(posterior: WeightPosterior) -> WeightPosterior:
    whitener, root = Edited(posterior.whitener), Edited(posterior.root)
    points, spread = posterior.points, squared_norms(posterior.root, 0)
    deletion = Deletion.of_weakest(posterior.weights, spread, points.mask, whitener, root)
    points = points.remove(deletion.slot)
    return WeightPosterior(
        points,
        deletion.weights,
        whitener.plus(*deletion.whitener).value(points.mask),
        root.plus(*deletion.root).value(points.mask),
        spread,
    )


def scores(weights: Array, spread: Array, mask: Array) -> Array:
    """What deleting each point would cost, given the weights' means and variances."""
    limits = jnp.finfo(spread.dtype)
    return jnp.where(mask, jnp.fmin(weights**2 / jnp.maximum(spread, 0), limits.max), jnp.inf)


def fade(posterior: WeightPosterior, persistence: Array) -> WeightPosterior:
    """Let the function drift towards a fresh prior draw, to this correlation with its past."""
    mask = posterior.points.mask
    fresh = jnp.sqrt(1 - persistence**2) * posterior.whitener
    stacked = jnp.concatenate([complete(persistence * posterior.root, mask), fresh])
    root = restrict(upper_factor(stacked), mask)
    weights = persistence * posterior.weights
    return WeightPosterior.of(posterior.points, weights, posterior.whitener, root)


def observe(posterior: WeightPosterior, design: Array, values: Array) -> WeightPosterior:
    """Condition on values = design e + unit noise, where w = alpha + U'e."""
    slots = len(posterior.weights)
    unit = jnp.eye(slots, slots + 1, dtype=design.dtype)
    upper = upper_factor(jnp.concatenate([jnp.column_stack([design, values]), unit]))
    return _condition(posterior, upper[:slots, :slots].T, upper[:slots, slots])


def observe_moments(posterior: WeightPosterior, gram: Array, projection: Array) -> WeightPosterior:
    """`observe`, given only design' design and design' values."""
    rounding = jnp.finfo(gram.dtype).eps * 4 * jnp.diagonal(gram)
    factor = _cholesky_with_jitter(gram + identity_like(gram), rounding)
    return _condition(posterior, factor, solve_triangular(factor, projection, lower=True))


def _condition(posterior: WeightPosterior, factor: Array, shift: Array) -> WeightPosterior:
    root = restrict(solve_triangular(factor, posterior.root, lower=True), posterior.points.mask)
    weights = posterior.weights + shift @ root
    return WeightPosterior.of(posterior.points, weights, posterior.whitener, root)


def site(posterior: WeightPosterior) -> tuple[Array, Array]:
    """What the rows said, without the prior: values = design W f(Z) + unit noise."""
    mask = posterior.points.mask
    whitener, root = complete(posterior.whitener, mask), complete(posterior.root, mask)
    # With V = U W^-1 the site's precision is V^-1 (I - V V') V^-T. The middle factor lies
    # between 0 and I, so the subtraction costs no more than rounding.
    remaining = _relative_root(posterior)
    learnt = complete(identity_like(root) - remaining @ remaining.T, mask)
    factor = _cholesky_with_jitter(learnt, jnp.full_like(posterior.weights, jnp.finfo(root).eps))
    solved = jnp.linalg.solve(root.T, jnp.column_stack([whitener.T, posterior.weights]))
    design = restrict(factor.T @ solved[:, :-1], mask)
    return design, solve_triangular(factor, solved[:, -1], lower=True)


def blind_spot(posterior: WeightPosterior, num_seen: Array, span: Array, factor: Array) -> Array:
    """A design, with values of zero, for what a site overlooks in a pool of dictionaries.

    A site sees f only at its own dictionary. So other points' basis functions can swing freely
    among its rows, and a pool of sites overfits by letting them. This holds those swings down
    about as firmly as the rows pinned the dictionary's own least-known directions. It is zero if
    no row was projected, or if the pool holds no other point nearby.

    Args:
        posterior: one of the pooled posteriors.
        num_seen: the number of rows that it learnt.
        span: the map from the pool's whitened weights to its own.
        factor: the pool's `prior_factor`.
    """
    points, dtype = posterior.points, factor.dtype
    size = points.size.astype(dtype)
    remaining = jnp.sum(restrict(_relative_root(posterior), points.mask) ** 2)
    projected = 1 - (points.mask & (points.rows >= 0)).sum(dtype=dtype) / num_seen.astype(dtype)
    # A dictionary with room to spare has expressed all of its rows.
    overflowed = (points.size == len(points.mask) - 1) & (projected > 0)
    precision = jnp.where(overflowed, projected * jnp.maximum(size / remaining - 1, 0), 0)
    nearness = squared_norms(factor @ span.T, 1) / squared_norms(factor, 1)
    nearby = solve_triangular(factor, nearness[:, None] * factor, lower=True).T
    return jnp.sqrt(precision) * (nearby - span.T @ (span @ nearby))


def _relative_root(posterior: WeightPosterior) -> Array:
    """U W^-1: the root of the posterior covariance in coordinates where the prior's is I."""
    mask = posterior.points.mask
    whitener, root = complete(posterior.whitener, mask), complete(posterior.root, mask)
    return jnp.linalg.solve(whitener.T, root.T).T


def _cholesky_with_jitter(matrix: Array, jitter: Array) -> Array:
    """Factor a matrix that rounding may have left indefinite, raising `jitter` until it works."""
    frozen, jitter = lax.stop_gradient((matrix, jitter))

    def fails(scale: Array) -> Array:
        return ~all_finite(cholesky(frozen + jnp.diag(scale * jitter))) & (scale < 1e14)

    scale = lax.while_loop(fails, lambda scale: 8 * scale, jnp.ones((), matrix.dtype))
    return cholesky(matrix + jnp.diag(scale * jitter))
