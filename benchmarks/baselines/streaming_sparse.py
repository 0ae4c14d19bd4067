"""The streaming sparse GP of Bui, Nguyen and Turner (2017), by its collapsed variational bound.

The kernel is an RBF with fixed hyperparameters: divide the inputs by the lengthscales first. With
u = f(points) = factor @ v, the prior on v is N(0, I), and past rows stand in as the likelihood
exp(shift'v - v' precision v / 2). That is the paper's N(y_a; a, D_a) in whitened form, which needs
no difference of inverses.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.scipy.linalg import solve_triangular


class State(NamedTuple):
    variance: Array
    noise_variance: Array
    points: Array
    factor: Array
    precision: Array
    shift: Array


@jax.jit
def init(points: Array, variance: float, noise_variance: float) -> State:
    zeros = jnp.zeros(len(points), points.dtype)
    signal, noise = jnp.array([variance, noise_variance], points.dtype)
    return State(signal, noise, points, _factor(points, variance), jnp.diag(zeros), zeros)


def project(old: State, points: Array, X: Array, y: Array) -> State:
    """The best posterior on new `points`, given the old one and a batch of rows."""
    factor, deviation = _factor(points, old.variance), jnp.sqrt(old.noise_variance)
    whitener = solve_triangular(factor, jnp.eye(len(points), dtype=X.dtype), lower=True)
    features = whitener @ _gram(points, X, old.variance) / deviation
    between = solve_triangular(old.factor, _gram(old.points, points, old.variance), lower=True)
    carry = whitener @ between.T
    precision = carry @ old.precision @ carry.T + features @ features.T
    shift = carry @ old.shift + features @ y / deviation
    return State(old.variance, old.noise_variance, points, factor, precision, shift)


def bound(state: State) -> Array:
    """The bound of the projection that gave `state`, less the terms that its points leave alone."""
    root, whitened = _posterior(state)
    return (whitened @ whitened + jnp.trace(state.precision)) / 2 - jnp.log(jnp.diag(root)).sum()


@functools.partial(jax.jit, static_argnames="steps")
def update(state: State, X: Array, y: Array, *, steps: int) -> State:
    """Move the points by `steps` of L-BFGS on the bound, and learn the batch on them."""

    def loss(points: Array) -> Array:
        return -bound(project(state, points, X, y)) / len(y)

    optimizer, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def descend(_: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        points, memory = carry
        value, grad = value_and_grad(points, state=memory)
        move, memory = optimizer.update(grad, memory, points, value=value, grad=grad, value_fn=loss)
        return points + move, memory

    points, _ = jax.lax.fori_loop(0, steps, descend, (state.points, optimizer.init(state.points)))
    return project(state, points, X, y)


@jax.jit
def predict(state: State, X: Array) -> tuple[Array, Array]:
    """The mean and variance of the function."""
    root, whitened = _posterior(state)
    features = solve_triangular(state.factor, _gram(state.points, X, state.variance), lower=True)
    uncertain = solve_triangular(root, features, lower=True)
    return whitened @ uncertain, state.variance - (features**2 - uncertain**2).sum(0)


def _posterior(state: State) -> tuple[Array, Array]:
    root = jnp.linalg.cholesky(jnp.eye(len(state.shift), dtype=state.shift.dtype) + state.precision)
    return root, solve_triangular(root, state.shift, lower=True)


def _gram(A: Array, B: Array, variance: Array | float) -> Array:
    return variance * jnp.exp(A @ B.T - (A**2).sum(1)[:, None] / 2 - (B**2).sum(1)[None, :] / 2)


def _factor(points: Array, variance: Array | float) -> Array:
    nugget = variance * (1e-10 if points.dtype == jnp.float64 else 1e-4)
    identity = jnp.eye(len(points), dtype=points.dtype)
    return jnp.linalg.cholesky(_gram(points, points, variance) + nugget * identity)
