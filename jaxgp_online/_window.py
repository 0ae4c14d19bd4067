"""A bounded sample of a stream's rows, kept inside the compiled scan."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ._state import Points, counter_dtype


class Window(NamedTuple):
    """Either the most recent rows, or a uniform sample of all of them (a reservoir)."""

    points: Points
    count: Array  # type: ignore[assignment]  # the rows offered so far

    @classmethod
    def empty(cls, size: int, num_features: int, dtype: DTypeLike) -> "Window":
        return cls(Points.empty(size, num_features, dtype), jnp.zeros((), counter_dtype(dtype)))

    def offer(self, X: Array, y: Array, taken: Array, *, recent: bool) -> "Window":
        """Offer the leading rows that `taken` marks."""
        size, index = len(self.points.mask), jnp.arange(len(y), dtype=self.count.dtype)
        rows = self.count + index
        slots = rows % size
        if not recent:
            lottery = jax.vmap(lambda row: jax.random.uniform(_key(row), dtype=y.dtype))(rows)
            drawn = jnp.minimum(lottery * (rows + 1).astype(y.dtype), size).astype(rows.dtype)
            slots = jnp.where(rows < size, slots, drawn)
        slots = jnp.where(taken, slots, size)  # a slot past the end drops the row
        overwritten = jnp.triu(slots[:, None] == slots[None, :], k=1).any(axis=1)
        points = self.points.insert(jnp.where(overwritten, size, slots), X.T, y, rows)
        return Window(points, self.count + taken.sum(dtype=rows.dtype))

    def batch(self, size: int, seed: Array, *, recent: bool) -> Points:
        """The newest rows, or else a random subset that `seed` picks."""
        points = self.points
        if recent:
            chosen = (self.count - 1 - jnp.arange(size, dtype=self.count.dtype)) % len(points.mask)
        else:
            key = jax.random.fold_in(_key(self.count), seed.astype(jnp.uint32))
            lottery = jax.random.uniform(key, points.mask.shape, jnp.float32)
            chosen = jax.lax.top_k(jnp.where(points.mask, lottery, -1), size)[1]
        return Points(*(field[..., chosen] for field in points))


def _key(row: Array) -> Array:
    """Randomness that depends on the row number alone, and so not on how the stream is cut."""
    return jax.random.fold_in(jax.random.key(0), row.astype(jnp.uint32))
