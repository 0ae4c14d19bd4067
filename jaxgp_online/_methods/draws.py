"""Posterior draws as functions: a prior draw of random features, corrected at the dictionary."""

import jax
import jax.numpy as jnp
from jax import Array

from .state import State, points_of

_NUM_FEATURES = 2048  # one draw's covariance is then within about 2% of the kernel


def new_draw(state: State, key: Array) -> tuple[Array, Array]:
    """What fixes a draw: the key of its prior part, and the weights of its correction."""
    prior_key, weight_key = jax.random.split(key)
    points = state._posterior.points
    at_slots = _prior_draw(state, prior_key, points.inputs, state.num_seen - points.numbers)
    at_slots = jnp.where(points.mask, at_slots, 0)
    return prior_key, state.model.method.draw_weights(state._posterior, at_slots, weight_key)


def draw_at(state: State, key: Array, weights: Array, X: Array) -> Array:
    cross = state.model.method.predict(state, X).cross
    return _prior_draw(state, key, X, jnp.zeros(1, state.num_seen.dtype)) + cross @ weights


def _prior_draw(state: State, key: Array, X: Array, ages: Array) -> Array:
    """A prior draw at `X`, as it was `ages` rows ago."""
    method, origin = state.model.method, points_of(state).anchor

    def term(key: Array) -> Array:
        feature_key, weight_key, drift_key = jax.random.split(key, 3)
        values = jax.vmap(lambda x: method.kernel._feature(feature_key, x, origin))(X)
        weights = jax.random.normal(weight_key, (2,), X.dtype)
        angle = method.drift_angle(drift_key, ages)
        return values * (weights[0] * jnp.cos(angle) + weights[1] * jnp.sin(angle))

    return jax.vmap(term)(jax.random.split(key, _NUM_FEATURES)).sum(0) / _NUM_FEATURES**0.5
