"""Sums over rows in no order: a block at a time, and on each device that holds some."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from .._base.control import Output, is_traced
from .._base.rows import (
    Data,
    Field,
    Rows,
    numbers,
    pad,
    shaped_inputs,
    shaped_targets,
    shaped_weights,
)
from .._methods import Layout, State
from .checks import rows_for, warn_of_partial_targets
from .gradients import shaped_gradients, with_gradients


class Arrays(NamedTuple):
    """A caller's rows, in the arrays that they came in."""

    X: Field
    y: Field
    weights: Field = None
    gradients: Field = None

    def for_state(self, state: State) -> tuple[State, Rows]:
        return with_gradients(state, rows_for(state, self.X, self.y, self.weights), self.gradients)


def summed(function: Callable[[Rows], Output], rows: Rows, size: int) -> Output:
    """The sum of `function` over blocks of `size` rows. A gradient holds one block at a time."""
    if isinstance(rows.length, int) and rows.length <= size:
        return function(rows)

    def add(total: Output, block: Rows) -> tuple[Output, None]:
        return jax.tree.map(jnp.add, total, function(block)), None

    blocks = rows.blocks(size)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, blocks.take(0)))
    return lax.scan(jax.checkpoint(add), zeros, blocks)[0]


def row_sharding(X: Data) -> NamedSharding | None:
    """How the rows of `X` are spread over a mesh, if they are."""
    if not isinstance(X, jax.Array) or X.ndim == 0:
        return None
    sharding = jax.typeof(X).sharding if is_traced(X) else X.sharding
    if not isinstance(sharding, NamedSharding):
        return None
    mesh, axes = sharding.mesh, next(iter(sharding.spec), None)
    if is_traced(X) and set(mesh.axis_types) == {AxisType.Auto} and mesh.size > 1:
        axes = mesh.axis_names  # a trace hides the layout, and XLA's own plan gathers all the rows
    return NamedSharding(mesh, PartitionSpec(axes)) if axes else None


def checked_in_place(arrays: Arrays, layout: Layout) -> Arrays:
    """With their shapes checked. Those that lie on devices stay there."""

    def as_array(name: str) -> Field:
        given = getattr(arrays, name)
        return given if isinstance(given, Array | None) else numbers(name, given)

    X, y, weights, gradients = map(as_array, Arrays._fields)
    X = shaped_inputs(X, layout.num_features)
    y = shaped_targets(y, len(X), layout.outputs)
    warn_of_partial_targets(y)
    if weights is not None:
        weights = shaped_weights(weights, len(X))
    if gradients is not None:
        gradients = shaped_gradients(gradients, len(X), layout)
    return Arrays(X, y, weights, gradients)


def on_each_device(
    function: Callable[..., Output],
    shared: object,
    arrays: Arrays,
    sharding: NamedSharding,
    gives_rows: bool = False,
) -> Output:
    """`function(shared, own rows)`, which gives all devices one result, unless it `gives_rows`."""
    mesh, count, whole = sharding.mesh, len(arrays.X), PartitionSpec()
    if arrays.weights is None:
        arrays = arrays._replace(weights=jnp.ones(count, jnp.float32))
    if jax.typeof(arrays.X).sharding.spec[0]:
        arrays = jax.sharding.reshard(arrays, sharding)
    elif excess := -count % mesh.size:  # the padding has a weight of 0
        arrays = jax.tree.map(lambda array: pad(array, count + excess), arrays)
    given, taken = (whole, sharding.spec), sharding.spec if gives_rows else whole
    mapped = jax.shard_map(function, mesh=mesh, in_specs=given, out_specs=taken, check_vma=False)
    return mapped(shared, arrays)
