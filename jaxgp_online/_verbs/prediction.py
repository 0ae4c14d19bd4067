"""The verbs that read a state: `predict` and `sample`."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.control import Output, compiled, is_eager, is_traced
from .._base.linalg import per_row
from .._base.rows import Data, pad
from .._methods import State, draws
from .._methods.uncertain import moments_over
from .checks import check_key, check_state, covariances_for, inputs_for
from .series import check_ahead, refuse_filter

_BLOCK_ROWS = 512
_PADDED_LENGTHS = (1, 8, 64, _BLOCK_ROWS)  # few, since each is compiled


def predict(
    state: State,
    X: Data,
    noise: bool = False,
    full_cov: bool = False,
    *,
    input_covariance: Data = None,
) -> tuple[Array, Array]:
    """The posterior mean and variance at the rows of `X`. Several outputs add a last axis to each.

    Args:
        state: what has been learnt.
        X: inputs of shape (rows, inputs).
        noise: describe a new target of weight 1, and not the function. For labels, the mean is then
            the probability of a 1.
        full_cov: give the whole covariance matrix in place of its diagonal.
        input_covariance: makes each input Gaussian, with its row of `X` as the mean, and gives the
            moments over that too. Its shape is (inputs, inputs), or (rows, inputs, inputs). They
            are exact for an RBF kernel with no mean or one of `means`, and otherwise come from
            sigma points.
    """
    check_state(state)
    check_ahead(state, X := inputs_for(state, X))
    if input_covariance is not None:
        refuse_filter(state.model, "`input_covariance`", "Average over some times yourself.")
        if full_cov:
            raise ValueError(
                "Uncertain inputs are predicted one by one. Leave out `full_cov=True`."
            )
        table = _with_covariances(X, covariances_for(state, input_covariance, X.shape[0]))
        return in_chunks(functools.partial(_uncertain, state, bool(noise)), table, state)
    if not full_cov:
        return in_chunks(functools.partial(_marginals, state, bool(noise)), X, state)
    if noise and not state.model.method.observation.uses_noise:
        raise ValueError(
            "Under this likelihood a target is not the function plus noise, so `full_cov` "
            "describes the function alone. Leave out `noise=True`, or `full_cov=True`."
        )
    if not is_eager(state, X):
        return _joint(state, bool(noise), X)
    mean, covariance = jax.device_get(_joint(state, bool(noise), _padded(X)))
    return jax.device_put((mean[: len(X)], covariance[: len(X), : len(X)]))


def sample(state: State, key: Array) -> Callable[[Data], Array]:
    """One draw from the posterior, as a differentiable function from X to f(X), without noise.

    The function is fixed: it gives the same value at an input on every call. It is a prior draw
    made of random features, corrected at the dictionary (Wilson et al., "Efficiently sampling
    functions from Gaussian process posteriors", 2020). It is also a pytree, so `jit` and `vmap`
    can take and return it.

    Example:
        f = gp.sample(state, jax.random.key(0))
        best = candidates[jnp.argmax(f(candidates))]
    """
    check_state(state)
    refuse_filter(state.model, "`sample`", "Draw from `predict(state, X, full_cov=True)`.")
    check_key(key, "To draw at X, call `sample(state, key)(X)`.")
    return jax.tree_util.Partial(call_draw, state, *_new_draw(state, key))


def call_draw(state: State, key: Array, weights: Array, X: Data) -> Array:
    check_state(state)
    evaluate = functools.partial(_draw_at, state, key, weights)
    return in_chunks(evaluate, inputs_for(state, X), state, key)


def _padded(X: Array) -> Array:
    whole_blocks = len(X) + -len(X) % _BLOCK_ROWS
    return pad(X, next((n for n in _PADDED_LENGTHS if n >= len(X)), whole_blocks))


def in_chunks(function: Callable[[Array], Output], X: Array, *context: object) -> Output:
    """`function(X)`, outside a trace through a few shapes, so that any length compiles little."""
    if not is_eager(X, context) or len(X) == 0:
        return function(X)
    parts = [function(_padded(X[i : i + _BLOCK_ROWS])) for i in range(0, len(X), _BLOCK_ROWS)]
    return jax.device_put(jax.tree.map(lambda *part: np.concatenate(part)[: len(X)], *parts))


def in_blocks(function: Callable[[Array], Output], X: Array) -> Output:
    """`function(X)`, a block of rows at a time where their number is known, to bound memory."""
    if not isinstance(X.shape[0], int) or len(X) <= _BLOCK_ROWS:
        return function(X)
    blocks = jnp.pad(X, ((0, -len(X) % _BLOCK_ROWS), (0, 0)), mode="edge")
    results = lax.map(function, blocks.reshape(-1, _BLOCK_ROWS, X.shape[1]))
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:])[: len(X)], results)


@functools.partial(compiled, static=(1,))
def _marginals(state: State, noise: bool, X: Array) -> tuple[Array, Array]:
    def block(X: Array) -> tuple[Array, Array]:
        forecast = state.model.method.predict(state, X)
        return _moments(state, forecast.mean, forecast.variance, noise)

    return in_blocks(block, X)


def _with_covariances(X: Array, covariances: Array) -> Array:
    """Each row's mean, stacked on its covariance."""
    xp = jnp if is_traced(X, covariances) else np
    return xp.concatenate([X[:, None], xp.broadcast_to(covariances, (*X.shape, X.shape[1]))], 1)


@functools.partial(compiled, static=(1,))
def _uncertain(state: State, noise: bool, table: Array) -> tuple[Array, Array]:
    return moments_over(state, noise, table[:, 0], table[:, 1:])


@functools.partial(compiled, static=(1,))
def _joint(state: State, noise: bool, X: Array) -> tuple[Array, Array]:
    method = state.model.method
    forecast = method.predict(state, X)
    covariance = method.whole_kernel._gram(X, X) - method.explained(state, forecast, forecast)
    mean, variance = _moments(state, forecast.mean, forecast.variance, noise)
    diagonal, symmetric = jnp.eye(X.shape[0], dtype=bool), (covariance + covariance.T) / 2
    diagonal, symmetric = (per_row(part, mean.ndim + 1) for part in (diagonal, symmetric))
    return mean, jnp.where(diagonal, variance[None], symmetric)


def _moments(state: State, mean: Array, variance: Array, noise: bool) -> tuple[Array, Array]:
    return jax.vmap(functools.partial(state.model.method.moments, noise=noise))(mean, variance)


_new_draw = compiled(draws.new_draw)


@compiled
def _draw_at(state: State, key: Array, weights: Array, X: Array) -> Array:
    return in_blocks(functools.partial(draws.draw_at, state, key, weights), X)
