"""What a uniform sample of SOGP's rows says about other hyperparameters."""

import jax.numpy as jnp
from jax import Array

from ..._base.control import when
from ..._base.linalg import nugget
from ..._base.rows import Rows
from ..contract import Method, log_density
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
    values = current.predict(state, points.inputs).mean
    uncertain = current.predict(state, rows.inputs).uncertain
    kept = jnp.maximum(1 - (uncertain**2).sum(axis=1) / current.noise_variance, _LEAST_KEPT)
    whitener = prior_on(model, points).whitener
    features = model.cross(points, rows.inputs) @ whitener.T
    unexplained = jnp.maximum(model.prior_variance(rows.inputs) - (features**2).sum(axis=1), 0)
    residual = (rows.targets - features @ (whitener @ values)) / kept
    return log_density(residual, unexplained + model.noise_variance / kept).sum(where=rows.valid)


def rebase_with_sample(state: State, model: Method, sample: Rows, count: Array) -> State:
    """`model.rebase`, corrected by a `sample` of the last `count` rows that `state` has seen."""
    size = sample.valid.sum(dtype=count.dtype)

    def relearn(old: State) -> State:
        start = State(model, 0 * old.num_seen, prior_on(model, old._posterior.points))
        return bulk.absorb_moments(start, bulk.moments(start, sample)[0], old.num_seen)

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
    old_cross, new_cross = (m.cross(old.points, sample.inputs) for m in (before.model, model))
    gram, weight = model.own_gram(old.points), multiplicity / model.noise_variance
    gram += nugget(gram.dtype) * jnp.diag(jnp.diagonal(gram))

    def through_old(vector: Array) -> Array:
        return (old.whitener @ vector) @ old.whitener

    def masked(values: Array) -> Array:
        return jnp.where(sample.valid, values, 0)

    old_residual = masked(sample.targets - old_cross @ through_old(gram @ new.weights))
    new_residual = masked(sample.targets - new_cross @ new.weights)
    gradient = weight * (new_residual @ new_cross - gram @ through_old(old_residual @ old_cross))
    whitened = new.root @ gradient
    step = whitened @ new.root
    slope, curvature = whitened @ whitened, weight * jnp.sum(masked(new_cross @ step) ** 2)
    damping = slope / jnp.maximum(slope, curvature).clip(jnp.finfo(slope.dtype).tiny ** 0.25)
    return State(model, after.num_seen, new._replace(weights=new.weights + damping * step))
