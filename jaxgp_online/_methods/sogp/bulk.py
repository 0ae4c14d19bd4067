"""SOGP's cheap updates on many rows in no order, through sums that add across blocks."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from ..._base.control import when
from ..._base.linalg import per_row, squared_norms
from ..._base.rows import Rows
from ..state import State, advanced
from .posterior import observe_moments

_LATE_ROUNDING = 4e-8  # the error in a prediction that `absorb` may trade for speed


def moments(state: State, rows: Rows, weighted: bool) -> tuple[Array, Array]:
    """What cheap updates on `rows` say, and how many they are. The noise must be Gaussian.

    Multiplying the sums by U, in `absorb_moments`, is half the work of multiplying each row. But
    it squares the conditioning, so it is kept for dictionaries and noise that can afford that.
    """
    model, posterior, points = state.model.method, state._posterior, state._posterior.points
    # Squares must not overflow either, or one row would spoil the sums of all.
    squares = (rows.targets**2).reshape(rows.length, -1).sum(axis=1) / model.noise_variance
    finite = jnp.isfinite((rows.inputs**2).sum(axis=1) + rows.weights * squares)
    X, y, weights, _, valid = rows._replace(valid=rows.valid & finite).filled(points.anchor)
    centred = y - model.prior_mean(X, points.outputs)
    valid &= jnp.isfinite(centred).reshape(rows.length, -1).all(axis=1)
    centred = jnp.where(per_row(valid, y.ndim), centred, 0)

    def sums(columns: Array, scale: Array, whiten: bool) -> Array:
        cross = model.gram(points.inputs, columns.T)
        cross *= jnp.outer(points.mask.astype(scale.dtype), scale)
        residual = per_row(scale, y.ndim) * centred - (posterior.weights @ cross).T
        design = posterior.root @ cross if whiten else cross
        return jnp.column_stack([design @ design.T, design @ residual])

    late, early = (functools.partial(sums, whiten=whiten) for whiten in (False, True))
    scale = jnp.where(valid, jnp.sqrt(weights), 0)
    total = (
        early(X.T, scale) if weighted else lax.cond(_whitens_late(state), late, early, X.T, scale)
    )
    return total, model.counted(rows._replace(valid=valid)).sum(dtype=state.num_seen.dtype)


def absorb_moments(state: State, sums: Array, count: Array, weighted: bool) -> State:
    root, sums = state._posterior.root, sums / state.model.noise_variance
    raw = sums[:, : len(root)], sums[:, len(root) :].reshape(state._posterior.weights.T.shape)
    if not weighted:
        raw = when(_whitens_late(state), lambda raw: (root @ raw[0] @ root.T, root @ raw[1]), raw)
    return advanced(state, observe_moments(state._posterior, *raw), count)


def _whitens_late(state: State) -> Array:
    model, points, whitener = state.model.method, state._posterior.points, state._posterior.whitener
    trace = model.prior_variance(points.inputs).sum(where=points.mask)
    condition = trace * squared_norms(whitener, 0).sum()  # an upper bound, for K
    signal_to_noise = trace / points.size / model.noise_variance
    return jnp.finfo(trace.dtype).eps * condition * signal_to_noise < _LATE_ROUNDING
