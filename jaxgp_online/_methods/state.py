"""The state with its dictionary, and the report on each row."""

import enum
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from .._base.linalg import per_row
from .._base.rows import Rows, counter_dtype
from .gradients import DIRECTION, TAGS, VALUE


class Status(enum.IntEnum):
    """What became of a row, as found in `info.status`."""

    ADDED = 0  # it joined the dictionary, and nothing left
    CHEAP_UPDATE = 1  # SOGP learnt it without changing the dictionary
    SWAPPED = 2  # SOGP admitted it in place of the weakest point
    DROPPED = 3  # SOGP did not admit it, and cheap updates are off
    PRUNED = 4  # POG learnt it, then removed points (perhaps this one) within `epsilon`
    FORCED = 5  # POG learnt it, and `capacity` forced a removal that `epsilon` did not allow
    FULL = 6  # ExactGP is full and skipped it
    NON_FINITE = 7  # skipped for NaN, overflow, a negative weight or an impossible target
    ZERO_WEIGHT = 8  # it was skipped, as its weight asked
    OUT_OF_ORDER = 9  # StateSpaceGP skipped it, since its time is before the latest row's


class Info(NamedTuple):
    """Per row: the prediction made before learning it, and what learning it did.

    `mean` and `variance` describe the target. A skipped row has a `log_density` of 0, so sums
    ignore it; its `mean` and `variance` are NaN only if its input is not finite.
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


class GradientDictionary(NamedTuple):
    """The `Dictionary` of a state that takes gradients, where a point may stand for a derivative.

    `directions` holds the input that it differentiates by, or -1 for a value.
    """

    inputs: Array
    targets: Array
    rows: Array
    mask: Array
    directions: Array


class Layout(NamedTuple):
    """The form of the rows that a state takes."""

    num_features: int
    outputs: tuple[int, ...]  # the shape of one row's targets
    dtype: DTypeLike


class Site(NamedTuple):
    """The Gaussian row that stands in for a row. With Gaussian noise, it is the row itself."""

    target: Array
    weight: Array


class Points(NamedTuple):
    """The dictionary as the methods hold it: in slots, each reused where it lies."""

    columns: Array  # the inputs, transposed so that kernels vectorise along the slots
    targets: Array  # of shape (slots,) or (outputs, slots)
    weights: Array
    site_targets: Array
    site_weights: Array
    numbers: Array  # of the rows in their stream
    mask: Array

    @classmethod
    def empty(cls, slots: int, layout: Layout) -> "Points":
        num_features, outputs, dtype = layout
        columns, targets = (jnp.zeros((*n, slots), dtype) for n in ((num_features,), outputs))
        numbers = jnp.full(slots, -1, counter_dtype(dtype))
        ones = jnp.ones(slots, dtype)
        return cls(columns, targets, ones, targets, ones, numbers, numbers >= 0)

    @classmethod
    def of(cls, rows: Rows) -> "Points":
        X, y, weights, numbers, valid = rows.filled()
        y = jnp.where(per_row(valid, y.ndim), y, 0)
        return cls(X.T, y.T, weights, y.T, weights, numbers, valid)

    @property
    def rows(self) -> Rows:
        return Rows(self.inputs, self.targets.T, self.weights, self.numbers, self.mask)

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of one row's targets."""
        return self.targets.shape[self.mask.ndim - 1 : -1]

    @property
    def filled_inputs(self) -> Array:
        """With a point of the dictionary in the unused slots."""
        return jnp.where(self.mask[:, None], self.inputs, self.anchor[None, :])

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

    def insert(self, slots: Array, rows: Rows, sites: Site) -> "Points":
        """Fill one slot with a row, or several. A slot past the end is ignored."""
        X, y, weights, numbers, _ = rows
        new = X.T, y.T, weights, sites.target.T, sites.weight, numbers, True
        pairs = zip(self, new, strict=True)
        return Points(*(field.at[..., slots].set(value, mode="drop") for field, value in pairs))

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

        def ordered(field: Array, padding: int) -> Array:
            field = field.mT if field.ndim > mask.ndim else field
            taken = jnp.take_along_axis(field, per_row(order, field.ndim), mask.ndim - 1)
            return jnp.where(per_row(mask, field.ndim), taken, padding)

        inputs, targets = ordered(self.columns, 0), ordered(self.targets, 0)
        return Dictionary(inputs, targets, ordered(self.numbers, -1), mask)


class State(eqx.Module):
    """A model and all that it has learnt, as a tree of arrays of fixed shapes.

    `num_seen` counts the rows given so far, apart from those skipped.
    """

    model: Any
    num_seen: Array
    _posterior: Any  # the method's own, with an attribute `points`
    _tuner: Any = None  # what `Adaptive` keeps; the methods carry it along unread

    @property
    def size(self) -> Array:
        """The model order: the number of points in the dictionary."""
        return self._posterior.points.size

    @property
    def dictionary(self) -> Any:
        """A `Dictionary`, or a `GradientDictionary`."""
        parts, *rest = kept = self._posterior.points.oldest_first(self.model.capacity)
        if not self.model.method.takes_gradients:
            return kept
        directions = jnp.where(kept.mask, parts[..., DIRECTION], VALUE).astype(jnp.int32)
        return GradientDictionary._make([parts[..., :-TAGS], *rest, directions])

    @property
    def dtype(self) -> DTypeLike:
        return self._posterior.points.columns.dtype

    @property
    def num_features(self) -> int:
        return self._posterior.points.columns.shape[-2] - TAGS * self.model.method.takes_gradients

    @property
    def num_outputs(self) -> int | None:
        return next(iter(self._posterior.points.outputs), None)

    def __repr__(self) -> str:
        try:
            return f"State({self.model!r}, size={self.size}, num_seen={self.num_seen})"
        except (AttributeError, TypeError):  # a tree of this shape whose leaves are not arrays
            return eqx.tree_pformat(self)


def advanced(state: State, posterior: object, count: Array) -> State:
    """`state` after `count` more rows, which left it with `posterior`."""
    num_seen = state.num_seen + count.astype(state.num_seen.dtype)
    return State(state.model, num_seen, posterior, state._tuner)


def with_model(state: State, model: object, tuner: object = None) -> State:
    """What `state` has learnt, under a `model` whose hyperparameters are the same."""
    return State(model, state.num_seen, state._posterior, tuner)


def with_learnt(state: State, source: State) -> State:
    """`state`, with the posterior and the row count of `source`."""
    return State(state.model, source.num_seen, source._posterior, state._tuner)


def layout_of(state: State) -> Layout:
    return Layout(state.num_features, points_of(state).outputs, state.dtype)


def points_of(state: State) -> Points:
    """The dictionary in its slots, which is all of a posterior that other layers may see."""
    return state._posterior.points
