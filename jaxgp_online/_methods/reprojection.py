"""Correcting the mean of a rebased SOGP posterior with a sample of the rows."""

import jax.numpy as jnp
from jax import Array

from .._linalg import nugget
from .._state import Points
from .weights import WeightPosterior


def reproject(
    old: WeightPosterior,
    new: WeightPosterior,
    old_cross: Array,
    new_cross: Array,
    new_gram: Array,
    sample: Points,
    weight: Array,
) -> WeightPosterior:
    """`new`, which is `old` rebased, moved towards what projecting the rows afresh would give.

    A rebase leaves the rows projected through the old kernel. The sample estimates how much the
    new kernel changes the gradient of their likelihood, and one damped Newton step follows that.
    Being a difference, the estimate has no noise where the two kernels agree.

    `weight` is the number of rows that each sampled one stands for, over the noise variance.
    """
    gram = new_gram + nugget(new_gram.dtype) * jnp.diag(jnp.diagonal(new_gram))

    def through_old(vector: Array) -> Array:
        return (old.whitener @ vector) @ old.whitener

    def masked(values: Array) -> Array:
        return jnp.where(sample.mask, values, 0)

    old_residual = masked(sample.targets - old_cross @ through_old(gram @ new.weights))
    new_residual = masked(sample.targets - new_cross @ new.weights)
    gradient = weight * (new_residual @ new_cross - gram @ through_old(old_residual @ old_cross))
    whitened = new.root @ gradient
    step = whitened @ new.root
    slope, curvature = whitened @ whitened, weight * jnp.sum(masked(new_cross @ step) ** 2)
    damping = slope / jnp.maximum(
        jnp.maximum(slope, curvature), jnp.finfo(slope.dtype).tiny ** 0.25
    )
    return new._replace(weights=new.weights + damping * step)
