"""An objective on which hyperparameters and a dictionary's positions can move together.

It is Titsias's bound on the marginal likelihood ("Variational learning of inducing variables in
sparse Gaussian processes", 2009), whose optimal posterior is the one that SOGP's cheap updates
reach.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ..._base.control import Carry
from ..._base.linalg import cholesky, identity_like, nugget, restrict
from ..._base.rows import Rows
from ..contract import Method
from ..state import Points, State
from .posterior import prior_on

BLOCK_ROWS = 128  # XLA wakes threads for longer products, which gains nothing at this size
# At its full weight, the penalty on what the dictionary cannot express lengthens the lengthscales
# and costs accuracy. Without it, the dictionary's positions overfit.
_PENALTY_WEIGHT = 0.15


def variational_bound(
    build: Callable[[Array], tuple[Method, Points]], vector: Array, data: Rows
) -> Array:
    """The bound for the method and basis that `build` makes of `vector`. Valid rows come first.

    It is for a zero mean and Gaussian noise.

    The rows enter through sums alone, so one pass adds them up and a second carries the gradient
    back, in three matrix products per block, where automatic differentiation takes five.
    """
    live, vector, rows = vector, lax.stop_gradient(vector), Points.of(data)
    # Scaled by the roots of their weights, the rows all have the same noise.
    roots = jnp.sqrt(rows.weights * rows.mask)
    rows = rows._replace(targets=jnp.atleast_2d(rows.targets) * roots[None, :], weights=roots)

    def kernel_values(vector: Array, some: Points) -> tuple[Array, Array]:
        method, basis = build(vector)
        cross = method.gram(basis.inputs, some.inputs)
        trace = method.prior_variance(some.inputs) @ some.weights**2
        return cross * jnp.outer(basis.mask * 1.0, some.weights), trace

    def own_gram(vector: Array) -> Array:
        method, basis = build(vector)
        gram = restrict(method.own_gram(basis), basis.mask)
        return gram + nugget(gram.dtype) * jnp.diag(jnp.diagonal(gram))

    def add_sums(some: Points, sums: tuple) -> tuple:
        cross, trace = kernel_values(vector, some)
        features = whitener @ cross
        return jax.tree.map(
            jnp.add, sums, (features @ features.T, features @ some.targets.T, trace)
        )

    def bound(vector: Array, sums: tuple) -> Array:
        # Zero, but with the derivative of a whitener. The bound does not care which one.
        change = own_gram(vector) - lax.stop_gradient(own_gram(vector))
        change = -0.5 * whitener @ change @ whitener.T
        half = change @ lax.stop_gradient(sums[0])
        gram, projection = sums[0] + half + half.T, sums[1] + change @ sums[1]
        return _bound(gram, projection, sums[2], build(vector)[0].noise_variance, rows)

    def add_gradient(some: Points, gradient: Array) -> Array:
        (cross, _), pull_back = jax.vjp(lambda vector: kernel_values(vector, some), vector)
        d_cross = quadratic @ cross + linear @ some.targets
        return gradient + pull_back((d_cross, d_trace))[0]

    whitener = prior_on(*build(vector)).whitener
    zeros = jnp.zeros_like(whitener), jnp.zeros((len(whitener), len(rows.targets))), jnp.zeros(())
    sums = _fold_blocks(rows, add_sums, zeros)
    value, (gradient, d_sums) = jax.value_and_grad(bound, (0, 1))(vector, sums)
    d_gram, d_projection, d_trace = d_sums
    quadratic, linear = whitener.T @ (d_gram + d_gram.T) @ whitener, whitener.T @ d_projection
    return value + _fold_blocks(rows, add_gradient, gradient) @ (live - vector)


def start_on(method: Method, basis: Points) -> State:
    """The state before any row, on this basis. Unlike `init`, it has one shape for any size."""
    zeros, ones = jnp.zeros_like(basis.targets), jnp.ones_like(basis.weights)
    points = Points(basis.columns, zeros, ones, zeros, ones, 0 * basis.numbers - 1, basis.mask)
    return State(method, jnp.zeros((), basis.numbers.dtype), prior_on(method, points))


def _fold_blocks(rows: Points, add: Callable[[Points, Carry], Carry], total: Carry) -> Carry:
    def block(index: Array | int) -> Points:
        start = index * BLOCK_ROWS
        return Points(*(lax.dynamic_slice_in_dim(part, start, BLOCK_ROWS, -1) for part in rows))

    def body(index: Array, carry: tuple) -> tuple:
        # Each block is cut a turn ahead: fused with the cutting, a kernel does not vectorise.
        return block(index + 1), add(*carry)

    return lax.fori_loop(0, -(-rows.mask.sum() // BLOCK_ROWS), body, (block(0), total))[1]


def _bound(gram: Array, projection: Array, trace: Array, noise: Array, rows: Points) -> Array:
    factor = cholesky(gram / noise + identity_like(gram))
    fitted = solve_triangular(factor, projection / noise, lower=True)
    misfit = jnp.sum(rows.targets**2) / noise - jnp.sum(fitted**2)
    volume = rows.mask.sum() * jnp.log(2 * jnp.pi * noise) + 2 * jnp.log(jnp.diagonal(factor)).sum()
    unexplained = jnp.maximum(trace - jnp.trace(gram), 0)
    return -0.5 * (misfit + len(rows.targets) * (volume + _PENALTY_WEIGHT * unexplained / noise))
