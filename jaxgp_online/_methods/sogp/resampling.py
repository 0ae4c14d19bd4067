"""What a uniform sample of SOGP's rows says about other hyperparameters."""

import jax
import jax.numpy as jnp
from jax import Array

from ..._base.control import when
from ..._base.linalg import nugget, per_row
from ..._base.rows import Rows
from ..contract import Method
from ..state import State
from . import bulk
from .posterior import prior_on

_LEAST_KEPT = 0.1  # of a row's residual, so that one of high leverage does not rule a batch


def left_out_density(state: State, model: Method, rows: Rows) -> Array:
    """The leave-one-out log density of `rows` under `model`, with f held at the dictionary.

    `state` has learnt all rows. So unlike a batch's own marginal likelihood, this does not favour
    the smoother functions that suit a few rows.
    """
    current, points = state.model.method, state._posterior.points
    values = current.predict(state, points.filled_inputs).mean - model.mean_at(points).T
    X, y, weights, _, valid = rows = rows.filled(points.anchor)
    leverage = (current.predict(state, X).uncertain ** 2).sum(axis=1) / current.noise_variance
    kept = jnp.maximum(1 - weights * leverage, _LEAST_KEPT)
    whitener = prior_on(model, points).whitener
    features = model.cross(points, X) @ whitener.T
    unexplained = jnp.maximum(model.prior_variance(X) - (features**2).sum(axis=1), 0)
    residual = y - model.prior_mean(X, points.outputs) - features @ (whitener @ values)
    left_out = rows._replace(targets=residual / per_row(kept, y.ndim), weights=weights * kept)
    return jax.vmap(model.score)(left_out, 0 * y, unexplained).log_density.sum(where=valid)


def rebase_with_sample(state: State, model: Method, sample: Rows, count: Array) -> State:
    """`model.rebase`, corrected by a `sample` of the last `count` rows that `state` has seen."""
    size = sample.valid.sum(dtype=count.dtype)

    def relearn(old: State) -> State:
        start = State(model, 0 * old.num_seen, prior_on(model, old._posterior.points))
        return bulk.absorb_moments(start, bulk.moments(start, sample, True)[0], old.num_seen, True)

    def carry_over(_: State) -> State:
        return _reproject(state, model.merge([state]), sample, count.astype(state.dtype) / size)

    complete = size == state.num_seen  # then there is no need to approximate
    unmoved = State(model, state.num_seen, state._posterior)
    return when(~complete, carry_over, when(complete, relearn, unmoved))


def _reproject(before: State, after: State, sample: Rows, multiplicity: Array) -> State:
    """`after`, which is `before` rebased, moved towards what projecting the rows afresh would give.

    A rebase leaves the rows projected through the old kernel. The sample estimates how much the
    new kernel changes the gradient of their likelihood, and one damped Newton step follows that.
    Being a difference, the estimate has no noise where the two kernels agree.
    """
    model, old, new = after.model, before._posterior, after._posterior
    points, previous = old.points, before.model.method
    X, y, weights, _, valid = sample.filled(points.anchor)
    precisions = per_row(jnp.where(valid, weights, 0), y.ndim) * multiplicity / model.noise_variance
    old_cross, new_cross = previous.cross(points, X), model.cross(points, X)
    gram = model.own_gram(points)
    gram += nugget(gram.dtype) * jnp.diag(jnp.diagonal(gram))

    def through_old(values: Array) -> Array:
        return ((old.whitener @ values).T @ old.whitener).T

    values = gram @ new.weights.T + (model.mean_at(points) - previous.mean_at(points)).T
    old_residual = y - previous.prior_mean(X, points.outputs) - old_cross @ through_old(values)
    new_residual = y - model.prior_mean(X, points.outputs) - new_cross @ new.weights.T
    old_pull, new_pull = ((precisions * residual).T for residual in (old_residual, new_residual))
    whitened = new.root @ ((new_pull @ new_cross).T - gram @ through_old((old_pull @ old_cross).T))
    step = whitened.T @ new.root
    slope, curvature = jnp.sum(whitened**2), jnp.sum(precisions * (new_cross @ step.T) ** 2)
    damping = slope / jnp.maximum(slope, curvature).clip(jnp.finfo(slope.dtype).tiny ** 0.25)
    return State(model, after.num_seen, new._replace(weights=new.weights + damping * step))
