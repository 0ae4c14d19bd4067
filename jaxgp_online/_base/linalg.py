"""Square-root linear algebra on fixed-size matrices whose unused rows and columns are zero."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import DTypeLike

from .control import all_finite, precise

Outer = tuple[Array, Array]  # the two vectors of an outer product
BLOCK_ROWS = 32  # the width of XLA's widest product kernel on a CPU


def by_precision(dtype: DTypeLike, *, float64: float, float32: float) -> float:
    return float64 if jnp.dtype(dtype) == jnp.float64 else float32


def nugget(dtype: DTypeLike) -> float:
    """What a noise-free Gram matrix gets on its diagonal, relative to that diagonal."""
    return by_precision(dtype, float64=1e-10, float32=1e-4)


def identity_like(matrix: Array) -> Array:
    return jnp.eye(len(matrix), dtype=matrix.dtype)


def outer(left: Array, right: Array) -> Array:
    """The outer product, where either side may be a scalar: one output, and not several."""
    return per_row(left, left.ndim + right.ndim) * right[(None,) * left.ndim]


def per_row(values: Array, ndim: int) -> Array:
    """`values`, with axes added to broadcast over the outputs of an array of `ndim` axes."""
    return values[(..., *(None,) * (ndim - values.ndim))]


def summed_squares(weights: Array) -> Array:
    """Per slot, over the outputs if there are several."""
    return weights**2 if weights.ndim == 1 else (weights**2).sum(axis=0)


def restrict(matrix: Array, mask: Array) -> Array:
    """Zero the unused rows and columns."""
    return jnp.where(mask[:, None] & mask[None, :], matrix, 0)


def complete(matrix: Array, mask: Array) -> Array:
    """Put the identity in the unused rows and columns, so that the matrix can be factored."""
    return jnp.where(mask[:, None] & mask[None, :], matrix, identity_like(matrix))


def cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def cholesky_with_jitter(matrix: Array, jitter: Array) -> Array:
    """Factor a matrix that rounding may have left indefinite, raising `jitter` until it works."""
    frozen, jitter = lax.stop_gradient((matrix, jitter))

    def fails(scale: Array) -> Array:
        return ~all_finite(cholesky(frozen + jnp.diag(scale * jitter))) & (scale < 1e14)

    scale = lax.while_loop(fails, lambda scale: 8 * scale, jnp.ones((), matrix.dtype))
    return cholesky(matrix + jnp.diag(scale * jitter))


@jax.custom_jvp
def upper_factor(matrix: Array) -> Array:
    """The R of a QR decomposition."""
    return jnp.linalg.qr(matrix, mode="r")


@upper_factor.defjvp
@precise
def _upper_factor_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """JAX's own rule is traced later, outside the caller's `precise`."""
    return jax.jvp(upper_factor.fun, primals, tangents)


def invert_lower(factor: Array) -> Array:
    return solve_triangular(factor, identity_like(factor), lower=True)


def invert_small_lower(factor: Array) -> Array:
    """`invert_lower` for a block's factor, in strips that OpenBLAS solves on one thread.

    From 1,024 entries it wakes more: slower on an idle machine, and far slower on a busy one.
    """
    size = len(factor)
    if size**2 < 1024:
        return invert_lower(factor)
    strips = np.eye(size, dtype=factor.dtype).reshape(size, 2, -1).swapaxes(0, 1)
    # Given one factor for both strips, JAX would join them again.
    solved = solve_triangular(jnp.broadcast_to(factor, (2, size, size)), strips, lower=True)
    return solved.swapaxes(0, 1).reshape(size, size)


def inverse_root(matrix: Array, mask: Array) -> Array:
    """W such that W'W is the inverse of the used part of `matrix`."""
    return restrict(invert_lower(cholesky(complete(matrix, mask))), mask)


def squared_norms(matrix: Array, axis: int) -> Array:
    """Sums of squares along an axis, as a product: XLA's CPU reductions are slower."""
    ones = jnp.ones(matrix.shape[axis], matrix.dtype)
    return ones @ (matrix * matrix) if axis == 0 else (matrix * matrix) @ ones


def transposed(matrix: Array) -> Array:
    """A transpose that XLA may not fold into a product, whose slow path that would choose."""
    return lax.optimization_barrier(lax.optimization_barrier(matrix).T)


def applied_to_rows(matrix: Array, rows: Array) -> Array:
    """rows @ matrix.T. XLA repacks the right factor, so that should be the small one."""
    count = rows.shape[0]
    if count == 1:
        return (matrix @ rows[0])[None]
    if isinstance(count, int) and 2 * count < len(matrix) and count <= BLOCK_ROWS:
        return _applied_to_few(matrix, rows)
    return rows @ matrix.T


_applied_to_few = jax.custom_jvp(lambda matrix, rows: transposed(matrix @ transposed(rows)))
# These transpose to products that leave the large matrix as it lies.
_applied_to_few.defjvps(
    precise(lambda tangent, _, matrix, rows: transposed(tangent @ transposed(rows))),
    precise(lambda tangent, _, matrix, rows: tangent @ matrix.T),
)


class Edited(NamedTuple):
    """A matrix plus outer products that are not added yet, so that all of them cost one pass."""

    base: Array
    terms: tuple[Outer, ...] = ()

    def plus(self, left: Array, right: Array) -> "Edited":
        return Edited(self.base, (*self.terms, (left, right)))

    def row(self, index: Array) -> Array:
        return sum((left[index] * right for left, right in self.terms), self.base[index])

    def column(self, index: Array) -> Array:
        return sum((left * right[index] for left, right in self.terms), self.base[:, index])

    def premultiplied(self, vector: Array) -> Array:
        return sum(((vector @ left) * right for left, right in self.terms), vector @ self.base)

    def value(self, mask: Array) -> Array:
        # Unlike `jnp.outer`, this has products for a gradient, and not XLA's slow reductions.
        outers = (jnp.tensordot(left, right, axes=0) for left, right in self.terms)
        return restrict(sum(outers, self.base), mask)


def elimination(root: Edited, slot: Array) -> tuple[Outer, Array]:
    """Condition the Gaussian with covariance root'root on its variable `slot` being zero.

    A Householder reflection gathers column `slot` into row `slot`. Returns the outer product that
    it adds, and that row. The new root is what is left without that row and column.
    """
    column = root.column(slot)
    length = jnp.copysign(jnp.linalg.norm(column), column[slot])
    mirror = column + jnp.where(jnp.arange(len(column), dtype=slot.dtype) == slot, length, 0)
    row = root.premultiplied(column) / -length
    return (mirror, (row - root.row(slot)) / mirror[slot]), row


def sound_pivots(factor: Array, diagonal: Array) -> Array:
    """Which pivots of a Cholesky factor kept most of the digits of `diagonal`."""
    least = by_precision(factor.dtype, float64=1e-6, float32=1e-3)
    return jnp.diagonal(factor) ** 2 >= least * diagonal
