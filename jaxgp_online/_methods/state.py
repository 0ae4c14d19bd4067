"""What the verbs take and return: the state and the per-row report."""

import enum
from typing import Any, NamedTuple

import equinox as eqx
from jax import Array
from jax.typing import DTypeLike

from .._base.control import all_finite
from .points import Dictionary, Points


class Status(enum.IntEnum):
    """What became of a row, as found in `info.status`."""

    ADDED = 0  # it joined the dictionary, and nothing left
    CHEAP_UPDATE = 1  # SOGP learnt it without changing the dictionary
    SWAPPED = 2  # SOGP admitted it in place of the weakest point
    DROPPED = 3  # SOGP did not admit it, and cheap updates are off
    PRUNED = 4  # POG learnt it, then removed points (perhaps this one) within `epsilon`
    FORCED = 5  # POG learnt it, and `capacity` forced a removal that `epsilon` did not allow
    FULL = 6  # ExactGP is full and skipped it
    NON_FINITE = 7  # it holds NaN or infinity, or values that overflow, and was skipped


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


class State(eqx.Module):
    """A model and all that it has learnt, as a tree of arrays of fixed shapes.

    `num_seen` counts the rows given so far, apart from those skipped as non-finite.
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
    def dictionary(self) -> Dictionary:
        return self._posterior.points.oldest_first(self.model.capacity)

    @property
    def dtype(self) -> DTypeLike:
        return self._posterior.points.columns.dtype

    @property
    def num_features(self) -> int:
        return self._posterior.points.columns.shape[-2]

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


def is_sound(state: State) -> Array:
    return all_finite(state._posterior)


def points_of(state: State) -> Points:
    """The dictionary in its slots, which is all of a posterior that other layers may see."""
    return state._posterior.points
