"""Random batches of the rows that `fit` was given."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding

from .._verbs.sums import Arrays, on_each_device, row_sharding


def batch_of(arrays: Arrays, size: int, step: Array) -> Arrays:
    """About `size` rows, which depend only on `step`. Each device draws from its own."""
    if (sharding := row_sharding(arrays.X)) is None:
        return _drawn(arrays, size, _key(step))
    draw = functools.partial(_drawn_on_device, size=size, axes=sharding.spec[0])
    return on_each_device(draw, step, arrays, sharding, gives_rows=True)


@functools.partial(jax.jit, static_argnums=(1, 2))
def gathered_sample(arrays: Arrays, size: int, sharding: NamedSharding) -> Arrays:
    """A batch of sharded rows, of which every device gets the whole."""

    def gather(step: Array, own: Arrays) -> Arrays:
        axes = sharding.spec[0]
        return lax.all_gather(_drawn_on_device(step, own, size, axes), axes, tiled=True)

    return on_each_device(gather, 0, arrays, sharding)


def spread_indices(count: int, size: int, key: Array) -> Array:
    """One row from each of `size` equal stretches: no row twice, in order, and with no sort."""
    size = min(size, count)
    edges = np.arange(size + 1) * count // size
    return jax.random.randint(key, (size,), edges[:-1], edges[1:], jnp.int32)


def _drawn(arrays: Arrays, size: int, key: Array) -> Arrays:
    indices = spread_indices(len(arrays.X), size, key)
    return jax.tree.map(lambda array: jnp.asarray(array)[indices], arrays)


def _drawn_on_device(step: Array, own: Arrays, size: int, axes: str | tuple[str, ...]) -> Arrays:
    key = jax.random.fold_in(_key(step), lax.axis_index(axes))
    return _drawn(own, max(size // lax.axis_size(axes), 1), key)


def _key(step: Array) -> Array:
    return jax.random.fold_in(jax.random.key(0), step)
