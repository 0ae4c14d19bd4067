"""Posterior draws as functions: a prior draw of random features, corrected at the dictionary."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from .state import State, points_of

_NUM_FEATURES = 2048  # one draw's covariance is then within about 2% of the kernel


def new_draw(state: State, key: Array) -> tuple[Array, Array]:
    """For each output, the key of a draw's prior part and the weights of its correction."""
    method, posterior, points = state.model.method, state._posterior, points_of(state)

    def one_output(key: Array, weights: Array) -> tuple[Array, Array]:
        prior_key, weight_key = jax.random.split(key)
        ages = state.num_seen - points.numbers
        draw = functools.partial(_prior_draw, state, prior_key, ages=ages)
        at_slots = jnp.where(points.mask, method.observed(draw, points.filled_inputs), 0)
        own = posterior._replace(weights=weights)
        return prior_key, method.draw_weights(own, at_slots, weight_key)

    if not points.outputs:
        return one_output(key, posterior.weights)
    return jax.vmap(one_output)(jax.random.split(key, points.outputs), posterior.weights)


def draw_at(state: State, key: Array, weights: Array, X: Array) -> Array:
    method, outputs = state.model.method, points_of(state).outputs

    def prior_draw(key: Array) -> Array:
        return _prior_draw(state, key, X, jnp.zeros(1, state.num_seen.dtype))

    prior = lax.map(prior_draw, key).T if outputs else prior_draw(key)
    prior += method.prior_mean(method.as_values(X), outputs)
    return prior + method.predict(state, X).cross @ weights.T


def _prior_draw(state: State, key: Array, X: Array, ages: Array) -> Array:
    """A prior draw at `X`, as it was `ages` rows ago."""
    method, origin = state.model.method, points_of(state).anchor[: state.num_features]

    def term(key: Array) -> Array:
        feature_key, weight_key, drift_key = jax.random.split(key, 3)
        values = jax.vmap(lambda x: method.kernel._feature(feature_key, x, origin))(X)
        weights = jax.random.normal(weight_key, (2,), X.dtype)
        angle = method.drift_angle(drift_key, ages)
        return values * (weights[0] * jnp.cos(angle) + weights[1] * jnp.sin(angle))

    return jax.vmap(term)(jax.random.split(key, _NUM_FEATURES)).sum(0) / _NUM_FEATURES**0.5
