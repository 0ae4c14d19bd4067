"""Recursive Bayesian regression on random Fourier features, in square-root form.

The features approximate an RBF kernel: divide the inputs by the lengthscales first. The weights
have the prior N(0, I) and the posterior N(weights, root' root).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

_BLOCK_ROWS = 40


class State(NamedTuple):
    variance: Array
    noise_variance: Array
    frequencies: Array
    weights: Array
    root: Array


@functools.partial(jax.jit, static_argnums=(1, 2))
def init(key: Array, num_inputs: int, pairs: int, variance: float, noise_variance: float) -> State:
    """The prior on `pairs` frequencies, each of which gives a sine and a cosine."""
    frequencies = jax.random.normal(key, (num_inputs, pairs))
    signal, noise = jnp.array([variance, noise_variance], frequencies.dtype)
    return State(signal, noise, frequencies, jnp.zeros(2 * pairs), jnp.eye(2 * pairs))


def most_pairs(numbers: int, num_inputs: int) -> int:
    """The most frequencies whose state holds no more than that many numbers."""
    pairs = int(numbers**0.5) // 2
    while 4 * pairs**2 + (num_inputs + 2) * pairs + 2 > numbers:
        pairs -= 1
    return pairs


def features(state: State, X: Array) -> Array:
    angles = X @ state.frequencies
    scale = jnp.sqrt(state.variance / state.frequencies.shape[1])
    return scale * jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=1)


@jax.jit
def update(state: State, X: Array, y: Array) -> tuple[State, tuple[Array, Array]]:
    """Predict and then learn each row. The predictions' variances include the noise."""
    spare = -len(y) % _BLOCK_ROWS  # rows of zero features teach nothing
    rows = jnp.pad(features(state, X), ((0, spare), (0, 0)))
    blocks = rows.reshape(-1, _BLOCK_ROWS, rows.shape[1])
    targets = jnp.pad(y, (0, spare)).reshape(-1, _BLOCK_ROWS)
    state, (mean, variance) = jax.lax.scan(_learn_block, state, (blocks, targets))
    return state, (mean.ravel()[: len(y)], variance.ravel()[: len(y)])


@jax.jit
def predict(state: State, X: Array) -> tuple[Array, Array]:
    """The mean and variance of the function."""
    rows = features(state, X)
    return rows @ state.weights, ((rows @ state.root.T) ** 2).sum(1)


def _learn_block(state: State, block: tuple[Array, Array]) -> tuple[State, tuple[Array, Array]]:
    """The rank-one updates of a block, done at once: the same result, from matrix products."""
    rows, y = block
    spread, identity = rows @ state.root.T, jnp.eye(len(y), dtype=y.dtype)
    factor = jnp.linalg.cholesky(spread @ spread.T + state.noise_variance * identity)
    innovations = solve_triangular(factor, y - rows @ state.weights, lower=True)
    gain = solve_triangular(factor, spread, lower=True) @ state.root
    shifted = factor + jnp.sqrt(state.noise_variance) * identity
    root = state.root - solve_triangular(shifted, spread, lower=True).T @ gain
    deviation = jnp.diag(factor)
    learnt = state._replace(weights=state.weights + innovations @ gain, root=root)
    return learnt, (y - deviation * innovations, deviation**2)
