"""Marginal likelihoods of a batch of rows, as matrix algebra. Each is a sum over valid rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._base.control import precise
from .._base.linalg import cholesky, complete, identity_like, invert_lower, nugget, restrict
from .._base.rows import Rows, pad
from .contract import Method
from .sogp.posterior import prior_on
from .state import Points

_FILTERED_BLOCK_ROWS = 28  # few, since the rows of a block take turns


@jax.custom_jvp
def gaussian_log_density(covariance: Array, y: Array) -> Array:
    """log N(y | 0, covariance) over the columns of `y`, without the constant in 2 pi."""
    factor = cholesky(covariance)
    whitened = solve_triangular(factor, y, lower=True)
    return -0.5 * jnp.sum(whitened**2) - y.shape[1] * jnp.log(jnp.diagonal(factor)).sum()


@gaussian_log_density.defjvp
@precise
def _gaussian_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    """The closed form, which is several times cheaper than going back through the factor."""
    (covariance, y), (d_covariance, d_y) = primals, tangents
    inverse = invert_lower(cholesky(covariance))
    whitened = inverse @ y
    weights = whitened.T @ inverse
    transposed = jax.lax.optimization_barrier(inverse.T)
    sensitivity = 0.5 * (weights.T @ weights - y.shape[1] * (transposed @ transposed.T))
    value = -0.5 * jnp.sum(whitened**2) + y.shape[1] * jnp.log(jnp.diagonal(inverse)).sum()
    return value, jnp.sum(sensitivity * d_covariance) - jnp.sum(weights.T * d_y)


def exact(method: Method, rows: Rows) -> Array:
    """The exact GP's log marginal likelihood, faded by the rows' numbers given a half-life."""
    points = Points.of(rows)
    gram, mean = method.faded_gram(points), method.mean_at(points)
    if method.likelihood is not None:
        return _filtered(method, rows.filled(), mean.T, restrict(gram, points.mask))
    covariance = complete(gram + jnp.diag(method.noise_variance / points.site_weights), points.mask)
    centred = (points.targets - mean).T.reshape(rows.length, -1)
    constant = 0.5 * jnp.log(2 * jnp.pi) * centred.shape[1] * points.mask.sum(dtype=gram.dtype)
    return gaussian_log_density(covariance, centred) - constant


def _filtered(method: Method, rows: Rows, mean: Array, covariance: Array) -> Array:
    """With no closed form, the sum of each row's log density given the sites of those before it."""
    size = _FILTERED_BLOCK_ROWS
    blocks = jax.vmap(Rows.filled)(rows.blocks(size))
    length, zeros = blocks.valid.size, jnp.zeros(size, mean.dtype)

    def take(carry: tuple, item: tuple[Rows, Array]) -> tuple[tuple, Array]:
        (mean, covariance), (block, start) = carry, item
        own_mean, band = (lax.dynamic_slice_in_dim(a, start, size) for a in (mean, covariance))
        own = lax.dynamic_slice_in_dim(band, start, size, axis=1)
        turns = method.in_turn(block, own_mean, own, zeros, nugget(own.dtype) * jnp.diagonal(own))
        gains = turns.inverse @ band
        densities = jax.vmap(method.score)(block, turns.mean, turns.variance).log_density
        carry = mean + gains.T @ turns.surprise, covariance - gains.T @ gains
        return carry, densities.sum(where=block.valid)

    carry = pad(mean, length), pad(pad(covariance, length).T, length)
    return lax.scan(take, carry, (blocks, jnp.arange(0, length, size)))[1].sum()


def fitc(method: Method, basis: Rows, rows: Rows) -> Array:
    """The log marginal likelihood under the sparse GP on `basis`, by the Woodbury identity."""
    points = Points.of(basis)
    X, y, weights, _, valid = rows.filled(points.anchor)
    features = prior_on(method, points).whitener @ method.cross(points, X).T
    explained = jnp.ones(len(features), features.dtype) @ features**2
    variances = (
        jnp.maximum(method.prior_variance(X) - explained, 0) + method.noise_variance / weights
    )
    scale = jnp.where(valid, variances**-0.5, 0)
    targets = (y - method.prior_mean(X, points.outputs)).reshape(len(y), -1) * scale[:, None]
    scaled = features * scale[None, :]
    gram = _outer_gram(scaled)
    rounding = 4 * jnp.finfo(gram.dtype).eps * jnp.diag(jnp.diagonal(gram))
    factor = cholesky(gram + rounding + identity_like(gram))
    misfit = jnp.sum(targets**2) - jnp.sum(
        solve_triangular(factor, scaled @ targets, lower=True) ** 2
    )
    volume = (
        jnp.log(2 * jnp.pi * variances).sum(where=valid) + 2 * jnp.log(jnp.diagonal(factor)).sum()
    )
    return -0.5 * (misfit + targets.shape[1] * volume)


_outer_gram = jax.custom_jvp(lambda matrix: matrix @ matrix.T)


@_outer_gram.defjvp
@precise
def _outer_gram_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = tangents[0] @ primals[0].T  # symmetry saves the second product
    return _outer_gram(*primals), half + half.T
