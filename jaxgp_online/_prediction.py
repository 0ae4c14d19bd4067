"""The verbs that read a state: `predict` and `sample`."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import _rows
from ._linalg import precise
from ._state import State

_BLOCK_ROWS = 512
_PADDED_LENGTHS = (1, 8, 64, _BLOCK_ROWS)
_NUM_FEATURES = 2048


def predict(
    state: State, X: Any, noise: bool = False, full_cov: bool = False
) -> tuple[Array, Array]:
    """The posterior mean and variance at the rows of `X`.

    Args:
        state: what has been learnt.
        X: inputs of shape (rows, inputs).
        noise: add the observation noise, to describe a new target and not the function.
        full_cov: give the whole covariance matrix in place of its diagonal.
    """
    _rows.check_state(state)
    state, X = state.model._unwrap(state), _rows.as_inputs(state, X)
    count = len(X)
    if not _rows.is_eager(state, X) or count == 0:
        return (_joint if full_cov else _marginals)(state, X, bool(noise))
    if not full_cov:
        return _by_chunks(lambda chunk: _marginals(state, chunk, bool(noise)), X)
    mean, covariance = jax.device_get(_joint(state, _padded(X), bool(noise)))
    return jax.device_put((mean[:count], covariance[:count, :count]))


def sample(state: State, key: Array) -> Callable[[Any], Array]:
    """One draw from the posterior, as a differentiable function from X to f(X), without noise.

    The function is fixed: it gives the same value at an input on every call. It is a prior draw
    made of random features, corrected at the dictionary (Wilson et al., "Efficiently sampling
    functions from Gaussian process posteriors", 2020). It is also a pytree, so `jit` and `vmap`
    can take and return it.

    Example:
        f = gp.sample(state, jax.random.key(0))
        best = candidates[jnp.argmax(f(candidates))]
    """
    _rows.check_state(state)
    if not _is_key(key):
        raise TypeError(
            f"key must be a JAX key such as `jax.random.key(0)`, but got {reprlib.repr(key)}. "
            "To draw at X, call `sample(state, key)(X)`."
        )
    state = state.model._unwrap(state)
    return jax.tree_util.Partial(_call_draw, state, *_draw(state, key))


def _is_key(key: Any) -> bool:
    dtype = getattr(key, "dtype", np.dtype(object))
    return jnp.issubdtype(dtype, jax.dtypes.prng_key) or (dtype == np.uint32 and key.ndim > 0)


def _padded(X: np.ndarray) -> np.ndarray:
    """`X` at one of a few lengths, which bounds the number of compilations."""
    whole_blocks = len(X) + -len(X) % _BLOCK_ROWS
    return _rows.pad(X, next((n for n in _PADDED_LENGTHS if n >= len(X)), whole_blocks), 0)


def _by_chunks(function: Callable[[np.ndarray], Any], X: np.ndarray) -> Any:
    parts = [function(_padded(X[i : i + _BLOCK_ROWS])) for i in range(0, len(X), _BLOCK_ROWS)]
    return jax.device_put(jax.tree.map(lambda *part: np.concatenate(part)[: len(X)], *parts))


def _by_blocks(function: Callable[[Array], Any], X: Array) -> Any:
    """`function(X)`, a block of rows at a time, so that memory stays bounded."""
    if len(X) <= _BLOCK_ROWS:
        return function(X)
    blocks = jnp.pad(X, ((0, -len(X) % _BLOCK_ROWS), (0, 0)), mode="edge")
    results = lax.map(function, blocks.reshape(-1, _BLOCK_ROWS, X.shape[1]))
    return jax.tree.map(lambda result: result.reshape(-1)[: len(X)], results)


@functools.partial(jax.jit, static_argnums=2)
@precise
def _marginals(state: State, X: Array, noise: bool) -> tuple[Array, Array]:
    def block(X: Array) -> tuple[Array, Array]:
        forecast = state.model._forecast(state._posterior, X, state.num_seen)
        return forecast.mean, forecast.variance + (state.model.noise_variance if noise else 0)

    return _by_blocks(block, X)


@functools.partial(jax.jit, static_argnums=2)
@precise
def _joint(state: State, X: Array, noise: bool) -> tuple[Array, Array]:
    forecast = state.model._forecast(state._posterior, X, state.num_seen)
    explained, uncertain = forecast.explained, forecast.uncertain
    covariance = state.model.kernel._gram(X, X) - explained @ explained.T + uncertain @ uncertain.T
    variance = forecast.variance + (state.model.noise_variance if noise else 0)
    symmetric = (covariance + covariance.T) / 2
    return forecast.mean, jnp.where(jnp.eye(len(X), dtype=bool), jnp.diag(variance), symmetric)


def _prior_draw(state: State, key: Array, X: Array, ages: Array) -> Array:
    """A prior draw at `X`, as it was `ages` rows ago."""
    model, anchor = state.model, state._posterior.points.anchor

    def term(key: Array) -> Array:
        feature_key, weight_key, drift_key = jax.random.split(key, 3)
        values = jax.vmap(lambda x: model.kernel._feature(feature_key, x, anchor))(X)
        weights = jax.random.normal(weight_key, (2,), X.dtype)
        angle = model._drift_angle(drift_key, ages)
        return values * (weights[0] * jnp.cos(angle) + weights[1] * jnp.sin(angle))

    return jax.vmap(term)(jax.random.split(key, _NUM_FEATURES)).sum(0) / _NUM_FEATURES**0.5


@jax.jit
@precise
def _draw(state: State, key: Array) -> tuple[Array, Array]:
    prior_key, weight_key = jax.random.split(key)
    points = state._posterior.points
    at_slots = _prior_draw(state, prior_key, points.inputs, state.num_seen - points.rows)
    at_slots = jnp.where(points.mask, at_slots, 0)
    return prior_key, state.model._draw_weights(state._posterior, at_slots, weight_key)


@jax.jit
@precise
def _evaluate_draw(state: State, key: Array, weights: Array, X: Array) -> Array:
    def block(X: Array) -> Array:
        cross = state.model._forecast(state._posterior, X, state.num_seen).cross
        return _prior_draw(state, key, X, jnp.zeros(1, state.num_seen.dtype)) + cross @ weights

    return _by_blocks(block, X)


def _call_draw(state: State, key: Array, weights: Array, X: Any) -> Array:
    _rows.check_state(state)
    X = _rows.as_inputs(state, X)
    evaluate = functools.partial(_evaluate_draw, state, key, weights)
    return _by_chunks(evaluate, X) if len(X) and _rows.is_eager(state, key, X) else evaluate(X)
