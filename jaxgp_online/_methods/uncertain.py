"""The mean and variance of a prediction over a Gaussian input."""

import functools
import itertools
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from .. import means
from .._base.control import recomputed
from .._base.linalg import cholesky, identity_like, restrict
from ..kernels import RBF
from .contract import Method
from .state import State, points_of

_MOST_GRID_POINTS, _MOST_NODES = 256, 24

Moments = tuple[Array, Array]


def moments_over(state: State, noise: bool, X: Array, covariances: Array) -> Moments:
    """Those of f, or with `noise` of a target, at inputs whose means are `X`."""
    method = state.model.method
    is_affine = type(method.mean) in (type(None), means.Constant, means.Linear)
    if type(method.kernel) is RBF and is_affine and (method.observation.uses_noise or not noise):
        one_row = functools.partial(_exactly, method, state, *_forms(method, state))
    else:
        one_row = functools.partial(_by_sigma_points, method, state)
    # Each row takes a matrix of the dictionary's size.
    return lax.map(recomputed(lambda row: one_row(noise, *row)), (X, covariances))


def _by_sigma_points(
    method: Method, state: State, noise: bool, x: Array, covariance: Array
) -> Moments:
    offsets, weights = (jnp.asarray(part, x.dtype) for part in _sigma_points(len(x)))
    forecast = method.predict(state, x[None] + offsets @ _root(covariance).T)
    moments = jax.vmap(functools.partial(method.moments, noise=noise))
    mean, variance = moments(forecast.mean, forecast.variance)
    overall = weights @ mean
    # Weights of both signs would turn Student-t's infinite variance into NaN.
    spread = jnp.maximum(weights @ (variance + (mean - overall[None]) ** 2), 0)
    return overall, jnp.where(jnp.isinf(variance[0]), variance[0], spread)


def _sigma_points(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights for a standard normal, exact to the fifth degree at least.

    The third is too few: where the mean is flat, its variance comes from fourth moments.
    """
    nodes = min(int(_MOST_GRID_POINTS ** (1 / inputs)), _MOST_NODES)
    if nodes >= 3:
        places, shares = np.polynomial.hermite_e.hermegauss(nodes)
        grid = np.array(list(itertools.product(range(nodes), repeat=inputs)))
        return places[grid], (shares / shares.sum())[grid].prod(axis=1)
    # The centre, and on one sphere the axes and the diagonals between each two of them.
    axes, (first, second), square = np.eye(inputs), np.triu_indices(inputs, 1), inputs + 2
    diagonals = np.vstack([axes[first] + axes[second], axes[first] - axes[second]]) / 2**0.5
    half = square**0.5 * np.vstack([axes, diagonals])
    shares = np.r_[np.full(inputs, 2 - inputs / 2), np.ones(len(diagonals))] / square**2
    return np.vstack([np.zeros(inputs), half, -half]), np.r_[2 / square, shares, shares]


def _root(covariance: Array) -> Array:
    """A Cholesky factor that also exists, with its derivative, where some inputs are known."""
    limits, variances = jnp.finfo(covariance.dtype), jnp.diagonal(covariance)
    jitter = limits.eps * (4 * len(variances) * variances + limits.eps * variances.max())
    return cholesky(covariance + jnp.diag(lax.stop_gradient(jitter) + limits.tiny**0.5))


def _forms(method: Method, state: State) -> tuple[Array, Array]:
    """A forecast's mean is linear in the kernel values, and its variance quadratic."""
    slots, posterior = points_of(state).filled_inputs, state._posterior
    unit = method.project(posterior, slots, jnp.eye(len(slots), dtype=state.dtype), state.num_seen)
    quadratic = unit.uncertain @ unit.uncertain.T - unit.explained @ unit.explained.T
    return unit.cross @ posterior.weights.T, quadratic


def _exactly(
    method: Method,
    state: State,
    weights: Array,
    quadratic: Array,
    noise: bool,
    x: Array,
    covariance: Array,
) -> Moments:
    """The forecast from the kernel values' means, plus what their covariance adds.

    Their second moments would be shorter, but K^-1 would magnify the rounding in those.
    """
    kernel, points = cast(RBF, method.kernel), points_of(state)
    rates = 1 / kernel._per_input("lengthscale", kernel._active(x))
    pulled = kernel._active(covariance) * rates[None, :]
    scaled = kernel._active(pulled.T) * rates[None, :]
    once, twice = (cholesky(identity_like(scaled) + n * scaled) for n in (1, 2))
    single, double = (cho_solve((factor, True), scaled) for factor in (once, twice))
    volume, double_volume = (jnp.log(jnp.diagonal(factor)).sum() for factor in (once, twice))

    def gaps(Z: Array) -> Array:
        return kernel._active(Z - x[None]) * rates[None, :]

    def half_form(matrix: Array, Z: Array) -> Array:
        return ((gaps(Z) @ matrix) * gaps(Z)).sum(axis=1) / 2

    def log_mean(Z: Array) -> Array:
        return kernel.log_variance - volume + half_form(single - identity_like(single), Z)

    def between(A: Array, B: Array) -> Array:
        own = half_form(double - single, A)[:, None] + half_form(double - single, B)[None, :]
        excess = own + gaps(A) @ double @ gaps(B).T + 2 * volume - double_volume
        shift = lax.stop_gradient(jnp.maximum(excess, 0))  # or far points would give 0 times inf
        size = jnp.exp(log_mean(A)[:, None] + log_mean(B)[None, :] + shift)
        return size * (jnp.expm1(excess - shift) - jnp.expm1(-shift))

    def with_input(Z: Array) -> Array:
        return jnp.exp(log_mean(Z))[:, None] * (gaps(Z) - gaps(Z) @ single) @ pulled.T

    slots, now = points.filled_inputs, state.num_seen
    cross = jnp.where(points.mask, method.observed(lambda Z: jnp.exp(log_mean(Z)), slots), 0)
    spread = restrict(method.observed_pairs(between, slots, slots), points.mask)
    centre = method.project(state._posterior, method.as_values(x[None]), cross[None], now)
    slopes = jax.jacfwd(lambda x: method.mean_of(x, points.outputs))(x).T
    tied = jnp.where(points.mask[:, None], method.observed(with_input, slots), 0)
    of_mean = (weights * (spread @ weights + 2 * tied @ slopes)).sum(axis=0)
    of_mean += (slopes * (covariance @ slopes)).sum(axis=0)
    variance = jnp.maximum(centre.variance[0] + jnp.sum(spread * quadratic) + of_mean, 0)
    return method.moments(centre.mean[0], variance, noise)
