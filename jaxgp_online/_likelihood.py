"""Marginal likelihoods of a batch of rows, as matrix algebra. Each is a sum over `mask`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from ._linalg import cholesky, complete, identity_like, invert_lower, precise
from ._methods.weights import prior, prior_factor
from ._state import Points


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


def dense(method: Any, points: Points) -> Array:
    """The exact log marginal likelihood of `points`, faded by their rows given a half-life."""
    gram = method._faded_gram(points) + method.noise_variance * jnp.eye(
        len(points.mask), dtype=points.targets.dtype
    )
    targets = jnp.where(points.mask, points.targets, 0)
    constant = 0.5 * jnp.log(2 * jnp.pi) * points.mask.sum(dtype=targets.dtype)
    return gaussian_log_density(complete(gram, points.mask), targets) - constant


def sparse(method: Any, basis: Points, rows: Points) -> Array:
    """The log marginal likelihood of `rows` under the sparse GP (FITC) on `basis`."""
    features, unexplained = whitened_features(method, basis, rows)
    return low_rank_log_density(features, unexplained + method.noise_variance, rows)


def whitened_features(method: Any, basis: Points, rows: Points) -> tuple[Array, Array]:
    """A matrix F, basis by rows, with F'F the kernel projected on `basis`; and what that misses."""
    inputs = jnp.where(rows.mask[:, None], rows.inputs, basis.anchor[None, :])
    whitener = prior(basis, prior_factor(method._own_gram(basis), basis.mask)).whitener
    features = whitener @ method._cross(basis, inputs).T
    explained = jnp.ones(len(features), features.dtype) @ features**2
    return features, jnp.maximum(method.kernel._diagonal(inputs) - explained, 0)


def low_rank_log_density(features: Array, variances: Array, rows: Points) -> Array:
    """log N(targets | 0, features' features + diag(variances)), by the Woodbury identity."""
    scale = jnp.where(rows.mask, variances**-0.5, 0)
    scaled, targets = features * scale[None, :], jnp.where(rows.mask, rows.targets, 0) * scale
    gram = _outer_gram(scaled)
    rounding = 4 * jnp.finfo(gram.dtype).eps * jnp.diag(jnp.diagonal(gram))
    factor = cholesky(gram + rounding + identity_like(gram))
    projection = solve_triangular(factor, scaled @ targets, lower=True)
    diagonal = jnp.where(rows.mask, jnp.log(2 * jnp.pi * variances), 0).sum()
    misfit = targets @ targets - projection @ projection
    return -0.5 * (misfit + diagonal) - jnp.log(jnp.diagonal(factor)).sum()


@jax.custom_jvp
def _outer_gram(matrix: Array) -> Array:
    return matrix @ matrix.T


@_outer_gram.defjvp
@precise
def _outer_gram_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = tangents[0] @ primals[0].T  # symmetry saves the second product
    return _outer_gram(*primals), half + half.T
