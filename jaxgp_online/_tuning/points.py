"""A dictionary to train: where its points start, and how far a step moves them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.control import compiled
from .._base.linalg import nugget
from .._base.rows import Rows
from .._methods import Method
from .batches import spread_indices

_PIVOTED_ROWS = 2048
_STRIDE = 0.8  # a move of 1 covers this share of the distance between neighbouring points


class Basis(NamedTuple):
    """Maps the unitless moves that an optimiser makes to a dictionary."""

    start: Array
    reach: Array  # for each input

    def at(self, moves: Array | None) -> Array:
        return self.start if moves is None else self.start + moves * self.reach[None, :]


@compiled
def basis_from(points: Array, rows: Rows) -> Basis:
    """The spacing of the points is taken as that of a grid over the rows."""
    count, width = points.shape
    deviations = jnp.std(rows.filled().inputs, axis=0, where=rows.valid[:, None])
    return Basis(points, lax.stop_gradient(_STRIDE * count ** (-1 / width) * deviations))


@functools.partial(compiled, static=(2,))
def first_points(method: Method, rows: Rows, count: int) -> Array:
    """Rows drawn in turn, each by the share of its prior variance that those before leave.

    This is randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022). The points follow
    the rows' density, but do not bunch.
    """
    rows = rows.take(jnp.argsort(~rows.valid, stable=True)).filled()
    sample_key, key = jax.random.split(jax.random.key(0))
    size = min(max(_PIVOTED_ROWS, 2 * count), rows.length)
    # The valid rows now lead, so the sample is squeezed into them.
    share = rows.valid.sum(dtype=jnp.float32) / rows.length
    spread = spread_indices(rows.length, size, sample_key).astype(jnp.float32)
    X = rows.inputs[(share * spread).astype(jnp.int32)]
    kernel = lax.stop_gradient(method.kernel)
    prior = kernel._diagonal(X) + jnp.finfo(X).tiny ** 0.5
    least = nugget(X.dtype)

    def draw(carry: tuple, j: Array) -> tuple[tuple, Array]:
        factor, left, is_free = carry
        odds = jnp.where(is_free, jnp.maximum(left / prior, least), 0)
        i = jax.random.categorical(jax.random.fold_in(key, j), jnp.log(odds))
        column = kernel._gram(X[i][None], X)[0] - factor[:, i] @ factor
        column = jnp.where(left[i] > least * prior[i], column * lax.rsqrt(left[i]), 0)
        return (factor.at[j].set(column), left - column**2, is_free.at[i].set(False)), i

    start = jnp.zeros((count, size), X.dtype), prior, jnp.ones(size, bool)
    return X[lax.scan(draw, start, jnp.arange(count))[1]]
