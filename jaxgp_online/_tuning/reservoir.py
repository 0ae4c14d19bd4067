"""The bounded sample of a stream's rows that tuning works on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.rows import Field, Rows
from .._methods import Layout


class Reservoir(NamedTuple):
    """Either the most recent rows, or a uniform sample of all of them (algorithm R)."""

    rows: Rows
    offered: Field

    @classmethod
    def empty(cls, size: int, layout: Layout) -> "Reservoir":
        num_features, outputs, dtype = layout
        none = Rows.of(np.zeros((0, num_features), dtype), np.zeros((0, *outputs), dtype))
        return cls(none.padded(size), np.zeros((), none.numbers.dtype))

    def offer(self, new: Rows, recent: bool, seed: Array | int = 0) -> "Reservoir":
        """Offer some rows, of which the valid ones come first."""
        size, dtype = self.rows.length, new.inputs.dtype
        numbers = self.offered + jnp.arange(new.length, dtype=self.offered.dtype)
        slots = numbers % size
        if not recent:
            lottery = jax.vmap(lambda n: jax.random.uniform(_key(seed, n), dtype=dtype))(numbers)
            drawn = jnp.minimum(lottery * (numbers + 1).astype(dtype), size).astype(numbers.dtype)
            slots = jnp.where(numbers < size, slots, drawn)
        slots = jnp.where(new.valid, slots, size)  # a slot past the end drops the row
        overwritten = jnp.triu(slots[:, None] == slots[None, :], k=1).any(axis=1)
        slots, new = jnp.where(overwritten, size, slots), new._replace(numbers=numbers)
        rows = jax.tree.map(
            lambda a, b: jnp.asarray(a).at[slots].set(b, mode="drop"), self.rows, new
        )
        return Reservoir(rows, self.offered + new.valid.sum(dtype=numbers.dtype))

    def batch(self, size: int, index: Array, recent: bool) -> Rows:
        """The newest rows, or else the random subset that `index` picks."""
        if recent:
            ages = jnp.arange(size, dtype=self.offered.dtype)
            return self.rows.take((self.offered - 1 - ages) % self.rows.length)
        key = jax.random.fold_in(_key(0, self.offered), index.astype(jnp.uint32))
        lottery = jax.random.uniform(key, self.rows.valid.shape, jnp.float32)
        return self.rows.take(jax.lax.top_k(jnp.where(self.rows.valid, lottery, -1), size)[1])


def _key(seed: Array | int, number: Array) -> Array:
    """Randomness that depends on a row's number, and so not on how the stream is cut."""
    return jax.random.fold_in(jax.random.key(seed), number.astype(jnp.uint32))
