"""The dictionary: as the methods hold it, and as users see it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from .._base.rows import Rows, counter_dtype


class Dictionary(NamedTuple):
    """The kept points, oldest first, padded to `capacity`. `mask` marks the real ones.

    `rows` counts as `num_seen` does, from 0. It is -1 for padding and for points given to `init`.
    """

    inputs: Array
    targets: Array
    rows: Array
    mask: Array


class Points(NamedTuple):
    """The dictionary as the methods hold it: in slots, each reused where it lies."""

    columns: Array  # the inputs, transposed so that kernels vectorise along the slots
    targets: Array
    numbers: Array  # of the rows in their stream
    mask: Array

    @classmethod
    def empty(cls, slots: int, num_features: int, dtype: DTypeLike) -> "Points":
        columns, numbers = (
            jnp.zeros((num_features, slots), dtype),
            jnp.full(slots, -1, counter_dtype(dtype)),
        )
        return cls(columns, jnp.zeros(slots, dtype), numbers, jnp.zeros(slots, bool))

    @classmethod
    def of(cls, rows: Rows) -> "Points":
        rows = rows.filled()
        return cls(rows.inputs.T, rows.targets, rows.numbers, rows.valid)

    @property
    def inputs(self) -> Array:
        return self.columns.T

    @property
    def size(self) -> Array:
        return self.mask.sum(-1, dtype=jnp.int32)

    @property
    def free_slot(self) -> Array:
        return jnp.argmin(self.mask)

    @property
    def anchor(self) -> Array:
        """Some point of the dictionary."""
        return self.columns[:, jnp.argmax(self.mask)]

    def holds(self, number: Array) -> Array:
        return (self.mask & (self.numbers == number)).any()

    def insert(self, slots: Array, rows: Rows) -> "Points":
        """Fill one slot with a row, or several. A slot past the end is ignored."""
        values = zip(self, (rows.inputs.T, rows.targets, rows.numbers, True), strict=True)
        return Points(*(field.at[..., slots].set(value, mode="drop") for field, value in values))

    def remove(self, slot: Array) -> "Points":
        return self._replace(mask=self.mask.at[slot].set(False))

    def packed(self, slots: int) -> tuple["Points", Array]:
        """The oldest points in `slots` slots, and the slot that each came from."""
        order = jnp.lexsort((self.numbers, ~self.mask))[:slots]
        source = jnp.pad(order, (0, slots - len(order)))
        moved = Points(*(field[..., source] for field in self))
        return moved._replace(mask=moved.mask & (jnp.arange(slots) < len(order))), source

    def oldest_first(self, count: int) -> Dictionary:
        """Works along the last axis, so also on a batch of states."""
        order = jnp.lexsort((self.numbers, ~self.mask))[..., :count]
        mask = jnp.take_along_axis(self.mask, order, -1)
        inputs = jnp.take_along_axis(self.columns, order[..., None, :], -1).mT
        return Dictionary(
            jnp.where(mask[..., None], inputs, 0),
            jnp.where(mask, jnp.take_along_axis(self.targets, order, -1), 0),
            jnp.where(mask, jnp.take_along_axis(self.numbers, order, -1), -1),
            mask,
        )
