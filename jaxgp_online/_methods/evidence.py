"""Marginal likelihoods of a batch of rows, as matrix algebra. Each is a sum over valid rows."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from .._base.control import precise
from .._base.linalg import cholesky, complete, identity_like, invert_lower
from .._base.rows import Rows
from .contract import Method
from .sogp.posterior import prior_on
from .state import Points


@jax.custom_jvp
def gaussian_log_density(covariance: Array, y: Array) -> Array:
    """log N(y | 0, covariance), without the constant in 2 pi."""
    factor = cholesky(covariance)
    whitened = solve_triangular(factor, y, lower=True)
    return -0.5 * (whitened @ whitened) - jnp.log(jnp.diagonal(factor)).sum()


@gaussian_log_density.defjvp
@precise
def _gaussian_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    """The closed form, which is several times cheaper than going back through the factor."""
    (covariance, y), (d_covariance, d_y) = primals, tangents
    inverse = invert_lower(cholesky(covariance))
    whitened = inverse @ y
    weights = whitened @ inverse
    transposed = jax.lax.optimization_barrier(inverse.T)
    sensitivity = 0.5 * (jnp.outer(weights, weights) - transposed @ transposed.T)
    value = -0.5 * (whitened @ whitened) + jnp.log(jnp.diagonal(inverse)).sum()
    return value, jnp.sum(sensitivity * d_covariance) - weights @ d_y


def exact(method: Method, rows: Rows) -> Array:
    """The exact log marginal likelihood, faded by the rows' numbers given a half-life."""
    points = Points.of(rows)
    gram = method.faded_gram(points)
    covariance = complete(gram + method.noise_variance * identity_like(gram), points.mask)
    constant = 0.5 * jnp.log(2 * jnp.pi) * points.mask.sum(dtype=gram.dtype)
    return gaussian_log_density(covariance, points.targets) - constant


def fitc(method: Method, basis: Rows, rows: Rows) -> Array:
    """The log marginal likelihood under the sparse GP on `basis`, by the Woodbury identity."""
    points = Points.of(basis)
    X, y, _, valid = rows.filled(points.anchor)
    features = prior_on(method, points).whitener @ method.cross(points, X).T
    explained = jnp.ones(len(features), features.dtype) @ features**2
    variances = jnp.maximum(method.prior_variance(X) - explained, 0) + method.noise_variance
    scale = jnp.where(valid, variances**-0.5, 0)
    scaled, targets = features * scale[None, :], y * scale
    gram = _outer_gram(scaled)
    rounding = 4 * jnp.finfo(gram.dtype).eps * jnp.diag(jnp.diagonal(gram))
    factor = cholesky(gram + rounding + identity_like(gram))
    projection = solve_triangular(factor, scaled @ targets, lower=True)
    diagonal = jnp.where(valid, jnp.log(2 * jnp.pi * variances), 0).sum()
    misfit = targets @ targets - projection @ projection
    return -0.5 * (misfit + diagonal) - jnp.log(jnp.diagonal(factor)).sum()


_outer_gram = jax.custom_jvp(lambda matrix: matrix @ matrix.T)


@_outer_gram.defjvp
@precise
def _outer_gram_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = tangents[0] @ primals[0].T  # symmetry saves the second product
    return _outer_gram(*primals), half + half.T
