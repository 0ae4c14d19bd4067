"""Finding the kept rows that say most about a time: the nearest, a few far ones, and seasons ago.

The far ones show slow changes, which the nearest alone would confuse with noise.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field

NONE = -1  # the slot of a neighbour that does not exist
# Places in order of time, from the query's own. -1 is the row before it, and 0 the row after.
_STEPS = np.array([-1, -2, -3, -4, -6, -8, -12, -16, -32, -64, -128, 0, 1, 2, 3, 7, 15])
_STEPS_ACROSS_SERIES = np.array([-1, -2, -3, -5, -8, -12, -20, -32, -50, 0, 1, 2, 4, 7, 11, 19])
# For each neighbour in a season: the cycles back, and its place from the row after that moment.
_CYCLES_BACK = np.array([1, 1, 1, 1, 2, 2, 3, -1, -1, -1])
_CYCLE_STEPS = np.array([-3, -2, -1, 0, -2, -1, -1, -2, -1, 0])


class Order(NamedTuple):
    """Rows sorted by series and then by time. Of equal ones, the newest is last."""

    keys: Field  # complex, since those sort in that way
    slots: Field

    @classmethod
    def of(cls, keys: np.ndarray) -> "Order":
        slots = np.argsort(keys, kind="stable")
        return cls(keys[slots], slots)

    def extended(self, keys: np.ndarray) -> "Order":
        new = Order.of(keys)
        places = np.searchsorted(self.keys, new.keys, "right")
        slots = np.insert(self.slots, places, len(self.slots) + new.slots)
        return Order(np.insert(self.keys, places, new.keys), slots)

    def around(
        self, keys: np.ndarray, own: np.ndarray | None, steps: np.ndarray, cycles: np.ndarray
    ) -> np.ndarray:
        """The slots at `steps` from each key and in its series. `own` are the queries' slots."""
        if own is None:
            here = np.searchsorted(self.keys, keys, "right")
            places = [here[:, None] + steps]
        else:
            ranks = np.empty_like(self.slots)
            ranks[self.slots] = np.arange(len(ranks))
            here = ranks[own]
            places = [here[:, None] + steps + (steps >= 0)]
        previous = self.keys[here - 1]
        lead = np.where((here > 0) & (previous.real == keys.real), keys.imag - previous.imag, 0)
        for cycle in cycles:
            back = _CYCLES_BACK + (lead // cycle)[:, None] * (_CYCLES_BACK > 0)
            moments = keys[:, None] - 1j * cycle * (back - 1e-6)
            places.append(np.searchsorted(self.keys, moments, "right") + _CYCLE_STEPS)
        every = np.concatenate(places, axis=1)
        inside = every.clip(0, len(self.slots) - 1)
        exists = (every == inside) & (self.keys.real[inside] == keys.real[:, None])
        return np.where(exists, self.slots[inside], NONE)


class Timeline(NamedTuple):
    overall: Order
    by_series: Order | None

    @classmethod
    def of(cls, times: np.ndarray, series: np.ndarray | None) -> "Timeline":
        return cls(Order.of(1j * times), None if series is None else Order.of(series + 1j * times))

    @property
    def latest(self) -> float:
        return self.overall.keys[-1].imag

    def extended(self, times: np.ndarray, series: np.ndarray) -> "Timeline":
        by_series = self.by_series and self.by_series.extended(series + 1j * times)
        return Timeline(self.overall.extended(1j * times), by_series)

    def around(
        self, times: np.ndarray, series: np.ndarray, cycles: np.ndarray, own: np.ndarray | None
    ) -> np.ndarray:
        """The slots of each query's neighbours. Some are `NONE`, and some may repeat."""
        if self.by_series is None:
            return self.overall.around(1j * times, own, _STEPS, cycles)
        within = self.by_series.around(series + 1j * times, own, _STEPS, cycles)
        across = self.overall.around(1j * times, own, _STEPS_ACROSS_SERIES, cycles[:0])
        return np.concatenate([within, across], axis=1)


def around_in_one_series(xp: ModuleType, ordered: Field, slots: Field, times: Field) -> Field:
    """As `Timeline.around`, for JAX. The rows have no series or seasons, and `ordered` times."""
    places = xp.searchsorted(ordered, times, side="right")[:, None] + _STEPS
    inside = places.clip(0, len(slots) - 1)
    return xp.where(places == inside, slots[inside], NONE)


def without_repeats(xp: ModuleType, slots: Field) -> Field:
    """Each row's distinct slots, from the highest, and then `NONE`."""
    slots = -xp.sort(-slots, axis=1)
    repeats = xp.where(slots[:, 1:] == slots[:, :-1], NONE, slots[:, 1:])
    return -xp.sort(-xp.concatenate([slots[:, :1], repeats], axis=1), axis=1)
