"""Marginal likelihoods of a batch of rows, as matrix algebra. Each is a sum over valid rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._base.control import precise
from .._base.linalg import (
    cholesky,
    complete,
    identity_like,
    invert_lower,
    nugget,
    restrict,
    squared_norms,
)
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


class SparseSums(NamedTuple):
    """All that a sparse GP's evidence needs of some rows. Each field adds across rows.

    A row's features are its kernel values at the dictionary, whitened. They and its targets are
    divided by the deviation of its noise.
    """

    gram: Array  # features' features
    projection: Array  # features' targets
    squares: Array  # targets' targets
    volume: Array  # the logs of 2 pi times the noise variances
    trace: Array  # the variances that the dictionary cannot express, over the noise variances
    num_rows: Array


def sparse_summer(method: Method, points: Points, fitc: bool) -> Callable[[Rows], SparseSums]:
    """A function that sums rows. With `fitc`, what the points cannot express joins the noise."""
    whitener = prior_on(method, points).whitener

    def sums(rows: Rows) -> SparseSums:
        X, y, weights, _, valid = rows.filled(points.anchor)
        features = whitener @ method.gram(points.filled_inputs, X)
        unexplained = jnp.maximum(method.prior_variance(X) - squared_norms(features, 0), 0)
        noise = method.noise_variance / weights + (unexplained if fitc else 0)
        scale = jnp.where(valid, noise**-0.5, 0)
        targets = (y - method.prior_mean(X, points.outputs)).reshape(len(y), -1) * scale[:, None]
        scaled = features * scale[None, :]
        return SparseSums(
            _outer_gram(scaled),
            scaled @ targets,
            jnp.sum(targets**2),
            jnp.log(2 * jnp.pi * noise).sum(where=valid),
            jnp.zeros((), X.dtype) if fitc else unexplained @ scale**2,
            method.counted(rows).sum(dtype=X.dtype),
        )

    return sums


def sparse(sums: SparseSums, trace_weight: Array | float) -> Array:
    """The sparse GP's log marginal likelihood by the Woodbury identity, less a weighted trace."""
    gram, outputs = sums.gram, sums.projection.shape[1]
    rounding = 4 * jnp.finfo(gram.dtype).eps * jnp.diag(jnp.diagonal(gram))
    factor = cholesky(gram + rounding + identity_like(gram))
    misfit = sums.squares - jnp.sum(solve_triangular(factor, sums.projection, lower=True) ** 2)
    volume = sums.volume + 2 * jnp.log(jnp.diagonal(factor)).sum()
    return -0.5 * (misfit + outputs * (volume + trace_weight * sums.trace))


_outer_gram = jax.custom_jvp(lambda matrix: matrix @ matrix.T)


@_outer_gram.defjvp
@precise
def _outer_gram_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = tangents[0] @ primals[0].T  # symmetry saves the second product
    return _outer_gram(*primals), half + half.T
