"""Scaled squared distances between two sets of points."""

import jax
import jax.numpy as jnp
from jax import Array

from .._base.control import precise

_MOST_UNROLLED = 32  # inputs; more take too long to compile


def squared_distances(A: Array, B: Array, rates: Array) -> Array:
    """sum_d (rates_d (A_id - B_jd))^2, subtracting first so that timestamps keep their digits."""
    many_rows_and_inputs = 1 not in (A.shape[0], B.shape[0]) and len(rates) > 2
    if many_rows_and_inputs and A.dtype == B.dtype == rates.dtype == jnp.float64:
        return _with_matrix_derivative(A, B, rates)
    return _directly(A, B, rates)


def _directly(A: Array, B: Array, rates: Array) -> Array:
    if len(rates) > _MOST_UNROLLED:
        return jnp.sum(((A[:, None, :] - B[None, :, :]) * rates[None, None, :]) ** 2, axis=-1)
    # Unrolled, XLA fuses the sum with what follows and vectorises it along B.
    terms = [((A[:, d, None] - B.T[None, d]) * rates[d]) ** 2 for d in range(len(rates))]
    return sum(terms[1:], terms[0])


_with_matrix_derivative = jax.custom_jvp(_directly)


@_with_matrix_derivative.defjvp
@precise
def _matrix_derivative(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    """Expand the square, so that a gradient costs matrix products and not a pass per input.

    Centring bounds the cancellation, which float64 can then afford. The centre comes from B, the
    dictionary, since a row of A may be missing or a stand-in.
    """

    def scaled(A: Array, B: Array, rates: Array) -> tuple[Array, Array]:
        centre = jax.lax.stop_gradient(B[:1])
        return (A - centre) * rates[None, :], (B - centre) * rates[None, :]

    (a, b), (da, db) = jax.jvp(scaled, primals, tangents)
    own = (a * da).sum(1)[:, None] + (b * db).sum(1)[None, :]
    return _with_matrix_derivative(*primals), 2 * (own - a @ db.T - da @ b.T)
