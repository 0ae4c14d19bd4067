"""Moving SOGP's posterior without its rows: to another prior, into a pool, or to float32."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ..._base.linalg import (
    cholesky_with_jitter,
    complete,
    identity_like,
    per_row,
    restrict,
    squared_norms,
)
from ..contract import Method, pooled_points
from ..state import State
from .posterior import WeightPosterior, delete_weakest, observe, prior, prior_factor


def pool(model: Method, states: Sequence[State]) -> WeightPosterior:
    """This model's prior, times each state's site, moved to this model's mean and noise."""
    points = pooled_points(states)
    home = jnp.arange(len(points.mask))
    if len(states) > 1:  # a point that several dictionaries hold is kept once
        same = (points.inputs[:, None, :] == points.inputs[None, :, :]).all(-1)
        home = jnp.argmax(same & points.mask[None, :], axis=1)
        points = points._replace(mask=points.mask & (home == jnp.arange(len(home))))
    factor = prior_factor(model.own_gram(points), points.mask)
    designs, values = [], []
    for state, slots in zip(states, jnp.split(home, len(states)), strict=True):
        design, value = site(state._posterior)
        old, own, whitener = state.model.method, state._posterior.points, state._posterior.whitener
        value += design @ (whitener @ (old.mean_at(own) - model.mean_at(own)).T)
        weight = jnp.sqrt(old.unit_noise / model.unit_noise)
        span = whitener @ factor[slots]
        designs.append(weight * design @ span)
        values.append(weight * value)
        if len(states) > 1:
            designs.append(blind_spot(state._posterior, state.num_seen, span, factor))
            values.append(jnp.zeros_like(points.targets.T))
    start = prior(points, factor)
    return observe(start, jnp.concatenate(designs), jnp.concatenate(values))


def shrink(model: Method, posterior: WeightPosterior, now: Array) -> WeightPosterior:
    return lax.while_loop(lambda p: p.points.size > model.capacity, delete_weakest, posterior)


def repack(model: Method, posterior: WeightPosterior) -> WeightPosterior:
    points, source = posterior.points.packed(model.slots)
    whitener, root = (
        restrict(matrix[source][:, source], points.mask)
        for matrix in (posterior.whitener, posterior.root)
    )
    weights = jnp.where(per_row(points.mask, points.targets.ndim), posterior.weights.T[source], 0).T
    return WeightPosterior.of(points, weights, whitener, root)


def open_to_gradients(state: State, model: Method) -> State:
    """`state` under `model`, which differs from its own only in that it takes gradients."""
    points = state._posterior.points
    points = points._replace(columns=jnp.asarray(model.as_values(points.inputs)).T)
    return State(model, state.num_seen, state._posterior._replace(points=points))


def site(posterior: WeightPosterior) -> tuple[Array, Array]:
    """What the rows said, without the prior: values = design W (f - mean)(Z) + unit noise."""
    mask = posterior.points.mask
    whitener, root = complete(posterior.whitener, mask), complete(posterior.root, mask)
    # With V = U W^-1 the site's precision is V^-1 (I - V V') V^-T. The middle factor lies
    # between 0 and I, so the subtraction costs no more than rounding.
    remaining = _relative_root(posterior)
    learnt = complete(identity_like(root) - remaining @ remaining.T, mask)
    factor = cholesky_with_jitter(learnt, jnp.full_like(root[0], jnp.finfo(root).eps))
    solved = jnp.linalg.solve(root.T, jnp.column_stack([whitener.T, posterior.weights.T]))
    design = restrict(factor.T @ solved[:, : len(mask)], mask)
    scaled = solved[:, len(mask) :].reshape(posterior.weights.T.shape)
    return design, solve_triangular(factor, scaled, lower=True)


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
    projected = 1 - (points.mask & (points.numbers >= 0)).sum(dtype=dtype) / num_seen.astype(dtype)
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
