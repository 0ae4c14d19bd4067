"""SOGP's cheap updates on many rows in no order, through sums that add across blocks."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from ..._base.control import when
from ..._base.linalg import squared_norms
from ..._base.rows import Rows
from ..state import State, advanced
from .posterior import observe_moments

_LATE_ROUNDING = 4e-8  # the error in a prediction that `absorb` may trade for speed


def moments(state: State, rows: Rows) -> tuple[Array, Array]:
    """What cheap updates on `rows` say, and how many they are.

    Multiplying the sums by U, in `absorb_moments`, is half the work of multiplying each row. But
    it squares the conditioning, so it is kept for dictionaries that can afford that.
    """
    model, posterior = state.model.method, state._posterior
    # Squares must not overflow either, or one row would spoil the sums of all.
    squares = (rows.inputs**2).sum(axis=1) + rows.targets**2 / model.noise_variance
    rows = rows._replace(valid=rows.valid & jnp.isfinite(squares))
    X, y, _, valid = rows.filled(posterior.points.anchor)

    def sums(columns: Array, weight: Array, whiten: bool) -> Array:
        cross = model.gram(posterior.points.inputs, columns.T)
        cross *= jnp.outer(posterior.points.mask.astype(weight.dtype), weight)
        residual = weight * y - posterior.weights @ cross
        design = posterior.root @ cross if whiten else cross
        return jnp.pad(design @ design.T, (0, 1)).at[:-1, -1].set(design @ residual)

    late, early = (functools.partial(sums, whiten=whiten) for whiten in (False, True))
    total = lax.cond(_whitens_late(state), late, early, X.T, valid.astype(y.dtype))
    return total, valid.sum(dtype=state.num_seen.dtype)


def absorb_moments(state: State, sums: Array, count: Array) -> State:
    root, sums = state._posterior.root, sums / state.model.noise_variance
    gram, projection = when(
        _whitens_late(state),
        lambda raw: (root @ raw[0] @ root.T, root @ raw[1]),
        (sums[:-1, :-1], sums[:-1, -1]),
    )
    return advanced(state, observe_moments(state._posterior, gram, projection), count)


def _whitens_late(state: State) -> Array:
    model, points, whitener = state.model.method, state._posterior.points, state._posterior.whitener
    trace = model.prior_variance(points.inputs).sum(where=points.mask)
    condition = trace * squared_norms(whitener, 0).sum()  # an upper bound, for K
    signal_to_noise = trace / points.size / model.noise_variance
    return jnp.finfo(trace.dtype).eps * condition * signal_to_noise < _LATE_ROUNDING
