"""Training objectives. Each is a mean log density per row, to be maximised.

All take `(model, X, y)`, are differentiable with the discrete choices held fixed, and ignore
non-finite rows. They compute in float32 if `X` is float32, and otherwise in JAX's precision.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import _likelihood, _rows
from ._linalg import precise
from ._methods.base import MAX_CAPACITY
from ._state import Model, Points, State, Status
from ._stream import init, update

__all__ = ["dictionary", "exact", "prequential", "projected"]


def prequential(model: Model, X: Any, y: Any) -> Array:
    """The mean log density of each row, as predicted before it is learnt.

    This is the bounded model's own marginal likelihood, and the exact one if nothing is pruned.
    Its gradient goes back through the whole scan.
    """
    return _prequential(*_prepare(model, X, y))


def dictionary(model: Model, X: Any, y: Any) -> Array:
    """The exact marginal likelihood of the rows that end up in the dictionary.

    Both methods favour surprising rows, so this overstates the noise.
    """
    return _dictionary(*_prepare(model, X, y))


def projected(model: Model, X: Any, y: Any) -> Array:
    """The marginal likelihood of all rows under the sparse GP (FITC) on the final dictionary.

    Its gradient is all matrix products, so it suits thousands of rows.
    """
    start, X, y = _prepare(model, X, y)
    if start.model._method.half_life is not None:
        raise ValueError(
            "`projected` treats all rows as equally fresh, so it does not suit a half_life. "
            "Use `objectives.prequential`."
        )
    return _projected(start, X, y)


def exact(model: Model, X: Any, y: Any) -> Array:
    """The exact GP's marginal likelihood of all rows. It ignores capacity, and costs O(rows^3)."""
    start, X, y = _prepare(model, X, y)
    if len(y) > MAX_CAPACITY:
        raise ValueError(
            f"`exact` factors a dense matrix, so it takes at most {MAX_CAPACITY} rows, but got "
            f"{len(y)}. Pass fewer, or use `objectives.projected`."
        )
    return _exact(start.model._method, X, y)


def _prepare(model: Model, X: Any, y: Any) -> tuple[State, Array, Array]:
    X = _rows.as_matrix(X)
    if len(X) == 0:
        raise ValueError("An objective needs at least one row, but X is empty.")
    start = init(model, X.shape[1], _rows.working_dtype(X))
    return start, _rows.as_inputs(start, X), _rows.as_targets(start, y, len(X))


def _mean(total: Array, mask: Array) -> Array:
    return total / jnp.maximum(mask.sum(dtype=total.dtype), 1)


def _final_dictionary(start: State, X: Array, y: Array) -> Points:
    """The kept points, chosen without derivatives but then read from `X` and `y`."""
    state, info = update(*lax.stop_gradient((start, X, y)))
    points = state._posterior.points
    counted = jnp.nonzero(info.status != int(Status.NON_FINITE), size=len(y))[0]
    source = counted[jnp.where(points.mask, points.rows, 0)]
    rows = Points.of_rows(X, y)
    return points._replace(columns=rows.columns[:, source], targets=rows.targets[source])


@jax.jit
def _prequential(start: State, X: Array, y: Array) -> Array:
    _, info = update(start, X, y)
    # A finite row that the model could not score must count against it, not drop out.
    finite = Points.of_rows(X, y).mask
    failed = finite & (info.status == int(Status.NON_FINITE))
    return _mean(jnp.where(failed, -jnp.inf, info.log_density).sum(), finite)


@jax.jit
@precise
def _dictionary(start: State, X: Array, y: Array) -> Array:
    points = _final_dictionary(start, X, y)
    mean = _mean(_likelihood.dense(start.model._method, points), points.mask)
    failed = Points.of_rows(X, y).mask.any() & ~points.mask.any()
    return jnp.where(failed, -jnp.inf, mean)


@jax.jit
@precise
def _projected(start: State, X: Array, y: Array) -> Array:
    basis, rows = _final_dictionary(start, X, y), Points.of_rows(X, y)
    return _mean(_likelihood.sparse(start.model._method, basis, rows), rows.mask)


@jax.jit
@precise
def _exact(method: Model, X: Array, y: Array) -> Array:
    rows = Points.of_rows(X, y)
    return _mean(_likelihood.dense(method, rows), rows.mask)
