"""Observed gradients. Each entry is a row of its own, called a part, that observes a derivative.

Two further inputs tag a part: the input that it differentiates by (-1 for the function's value),
and whether it ends its row. Only the prior reads them, so parts take the path of any other rows.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.control import is_traced
from .._base.linalg import per_row
from .._base.rows import Field, Rows

TAGS = 2
DIRECTION, ENDS_ROW = -2, -1  # their columns
VALUE = -1


def tagged(X: Field, direction: Field = VALUE, ends_row: Field = True) -> Field:
    xp = jnp if is_traced(X, direction, ends_row) else np
    tags = (xp.broadcast_to(tag, X.shape[:1]).astype(X.dtype) for tag in (direction, ends_row))
    return xp.column_stack([X, *tags])


def parts_of(rows: Rows, gradients: Field, relative_weight: Field) -> Rows:
    """Each row's value, and then its derivative by each input in turn."""
    xp = jnp if is_traced(rows, gradients, relative_weight) else np
    count, width = rows.length, 1 + rows.inputs.shape[1]
    direction = np.tile(np.arange(VALUE, width - 1), count)
    targets = xp.concatenate([rows.targets[:, None], gradients], axis=1)
    inputs, weights = (xp.repeat(field, width, axis=0) for field in (rows.inputs, rows.weights))
    weights = xp.where(direction == VALUE, weights, weights * xp.asarray(relative_weight))
    parts = Rows.of(inputs, targets.reshape(count * width, *targets.shape[2:]), weights)
    valid = parts.valid.reshape(count, width)
    ends_row = valid & (xp.cumsum(valid, axis=1) == valid.sum(axis=1, keepdims=True))
    numbers = xp.repeat(xp.cumsum(valid.any(axis=1), dtype=parts.numbers.dtype) - 1, width)
    return parts._replace(inputs=tagged(inputs, direction, ends_row.reshape(-1)), numbers=numbers)


def observed(function: Callable[[Array], Array], parts: Array) -> Array:
    """What each part observes of a `function` that maps inputs to results, row for row."""
    X, direction = parts[:, :-TAGS], parts[:, DIRECTION]
    along = direction[:, None] == jnp.arange(X.shape[1], dtype=X.dtype)[None, :]
    value, slope = jax.jvp(function, (X,), (along.astype(X.dtype),))
    return jnp.where(per_row(direction == VALUE, value.ndim), value, slope)
