"""What the verbs take and return: the model interface, the state and the per-row report."""

import abc
import enum
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ._parameters import Parameterised


class Status(enum.IntEnum):
    """What became of a row, as found in `info.status`."""

    ADDED = 0
    """It joined the dictionary, and nothing left."""
    CHEAP_UPDATE = 1
    """SOGP learnt it without changing the dictionary."""
    SWAPPED = 2
    """SOGP admitted it in place of the weakest point."""
    DROPPED = 3
    """SOGP did not admit it, and cheap updates are off."""
    PRUNED = 4
    """POG learnt it, then removed points (perhaps this one) within `epsilon`."""
    FORCED = 5
    """POG learnt it, and `capacity` forced a removal that `epsilon` did not allow."""
    FULL = 6
    """ExactGP is full and skipped it."""
    NON_FINITE = 7
    """It holds NaN or infinity, or values so large that they overflow, and was skipped."""


class Info(NamedTuple):
    """Per row: the prediction made before learning it, and what learning it did.

    `variance` includes the noise. A non-finite row has a `log_density` of 0, so sums ignore it;
    its `mean` and `variance` are NaN only if its input is not finite.
    """

    mean: Array
    variance: Array
    log_density: Array
    size: Array
    status: Array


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
    rows: Array
    mask: Array

    @classmethod
    def empty(cls, slots: int, num_features: int, dtype: DTypeLike) -> "Points":
        return cls(
            jnp.zeros((num_features, slots), dtype),
            jnp.zeros(slots, dtype),
            jnp.full(slots, -1, counter_dtype(dtype)),
            jnp.zeros(slots, bool),
        )

    @classmethod
    def of_rows(cls, X: Array, y: Array) -> "Points":
        """A batch of rows, with the non-finite ones masked."""
        mask = jnp.isfinite(X).all(axis=1) & jnp.isfinite(y)
        rows = jnp.cumsum(mask, dtype=counter_dtype(X.dtype)) - 1
        return cls(jnp.where(mask[None, :], X.T, 0), jnp.where(mask, y, 0), rows, mask)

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

    def insert(self, slot: Array, x: Array, y: Array, row: Array) -> "Points":
        """Fill a slot, or several given `x` as columns. A slot past the end is ignored."""
        values = zip(self, (x, y, row, True), strict=True)
        return Points(*(field.at[..., slot].set(value, mode="drop") for field, value in values))

    def remove(self, slot: Array) -> "Points":
        return self._replace(mask=self.mask.at[slot].set(False))

    def packed(self, slots: int) -> tuple["Points", Array]:
        """The oldest points in `slots` slots, and the slot that each came from."""
        order = jnp.lexsort((self.rows, ~self.mask))[:slots]
        source = jnp.pad(order, (0, slots - len(order)))
        moved = Points(*(field[..., source] for field in self))
        return moved._replace(mask=moved.mask & (jnp.arange(slots) < len(order))), source

    def oldest_first(self, count: int) -> Dictionary:
        """Works along the last axis, so also on a batch of states."""
        order = jnp.lexsort((self.rows, ~self.mask))[..., :count]
        mask = jnp.take_along_axis(self.mask, order, -1)
        inputs = jnp.take_along_axis(self.columns, order[..., None, :], -1).mT
        return Dictionary(
            jnp.where(mask[..., None], inputs, 0),
            jnp.where(mask, jnp.take_along_axis(self.targets, order, -1), 0),
            jnp.where(mask, jnp.take_along_axis(self.rows, order, -1), -1),
            mask,
        )


def counter_dtype(dtype: DTypeLike) -> DTypeLike:
    return jnp.int64 if jnp.dtype(dtype) == jnp.float64 else jnp.int32


class Model(Parameterised):
    """What the verbs need from a model. They know none of its algebra."""

    @abc.abstractmethod
    def _start(self, num_features: int, dtype: DTypeLike, dictionary: Array | None) -> Any:
        """The posterior before any row: a tree of arrays with an attribute `points`."""

    @abc.abstractmethod
    def _step(self, state: "State", x: Array, y: Array) -> tuple["State", Info]:
        """Predict one row, then learn it."""

    @abc.abstractmethod
    def _skim(
        self, state: "State", X: Array, y: Array, usable: Array
    ) -> tuple["State", Info, Array]:
        """Learn, all at once, the leading rows of a block that are easy, as `_step` would.

        It stops before the first row that is not `usable` or that needs `_step`. Returns the
        number of rows taken; the info of the others is meaningless.
        """

    @abc.abstractmethod
    def _rebase(self, state: "State") -> "State":
        """`state`, moved to this model."""

    @property
    def _works_in_place(self) -> bool:
        """Whether passes that rewrite a large matrix in place take much of its time."""
        return False

    @property
    @abc.abstractmethod
    def _block_size(self) -> int:
        """The number of rows that `_skim` is best given."""

    @property
    @abc.abstractmethod
    def _method(self) -> Any:
        """The SOGP, POG or ExactGP that does the work: the model itself unless it is a wrapper."""

    def _with_method(self, method: Any) -> Any:
        return method

    def _unwrap(self, state: "State") -> "State":
        """The state of `_method`."""
        return state

    def _rewrap(self, state: "State", inner: "State") -> "State":
        """`state`, with the state of its `_method` replaced."""
        return inner


class State(eqx.Module):
    """A model and all that it has learnt, as a tree of arrays of fixed shapes.

    `num_seen` counts the rows given so far, apart from those skipped as non-finite.
    """

    model: Any
    num_seen: Array
    _posterior: Any

    @property
    def size(self) -> Array:
        """The model order: the number of points in the dictionary."""
        return self._posterior.points.size

    @property
    def dictionary(self) -> Dictionary:
        return self._posterior.points.oldest_first(self.model.capacity)

    @property
    def _kept_last_row(self) -> Array:
        points = self._posterior.points
        return (points.mask & (points.rows == self.num_seen - 1)).any()

    @property
    def _dtype(self) -> Any:
        return self._posterior.points.columns.dtype

    @property
    def _num_features(self) -> int:
        return self._posterior.points.columns.shape[-2]

    def __repr__(self) -> str:
        try:
            return f"State({self.model!r}, size={self.size}, num_seen={self.num_seen})"
        except (AttributeError, TypeError):  # a tree of this shape whose leaves are not arrays
            return eqx.tree_pformat(self)
