"""`Rows`: how inputs and targets travel through the library."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

# Outside a trace it is NumPy's, since JAX would compile something for each new length.
Field = Any


class Rows(NamedTuple):
    """Rows of a stream. Only the `valid` ones count: the others are padding or unusable."""

    inputs: Field
    targets: Field
    numbers: Field  # each row's place in its stream
    valid: Field

    @classmethod
    def of(cls, X: Field, y: Field, first: int = 0) -> "Rows":
        """Rows that are valid where finite, and numbered from `first`."""
        xp = _namespace(X, y)
        valid = xp.isfinite(X).all(axis=1) & xp.isfinite(y)
        return cls(X, y, xp.cumsum(valid, dtype=counter_dtype(X.dtype)) + (first - 1), valid)

    @property
    def length(self) -> int:
        return self.valid.shape[0]

    def take(self, index: ArrayLike | slice | None) -> "Rows":
        return jax.tree.map(lambda field: field[index], self)

    def padded(self, length: int) -> "Rows":
        return jax.tree.map(lambda field: pad(field, length), self)

    def chunks(self, size: int) -> Iterator["Rows"]:
        """Pieces of one shape, so that batches of every length share one compilation."""
        starts = range(0, self.length, size)
        return (self.take(slice(start, start + size)).padded(size) for start in starts)

    def blocks(self, size: int) -> "Rows":
        """The same pieces, stacked for a scan."""
        count = (self.length + size - 1) // size
        padded = self.padded(count * size)
        return jax.tree.map(lambda field: field.reshape(count, size, *field.shape[1:]), padded)

    def filled(self, stand_in: Array | None = None) -> "Rows":
        """With finite values in the invalid rows. Masking results would leave NaN in a gradient."""
        if stand_in is None:
            stand_in = jnp.where(self.valid.any(), jnp.asarray(self.inputs)[self.valid.argmax()], 0)
        inputs = jnp.where(self.valid[:, None], self.inputs, stand_in[None, :])
        return self._replace(inputs=inputs, targets=jnp.where(self.valid, self.targets, 0))


def pad(array: Field, length: int) -> Field:
    """`array`, with zeros added up to `length` rows."""
    xp = _namespace(array)
    zeros = xp.zeros((length - array.shape[0], *array.shape[1:]), array.dtype)
    return xp.concatenate([array, zeros])


def counter_dtype(dtype: DTypeLike) -> DTypeLike:
    return np.int64 if np.dtype(dtype) == np.float64 else np.int32


def _namespace(*arrays: Array) -> ModuleType:
    return jnp if any(isinstance(array, Array) for array in arrays) else np
