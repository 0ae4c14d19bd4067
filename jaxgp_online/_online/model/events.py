"""Calendar events as features: an indicator of each, and one more for when it is on a weekend."""

import functools
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field
from ..._calendar.names import SATURDAY, Event, weekday_of
from .inputs import Inputs

DAY = 86_400.0
_TABLE_DAYS = 1024
_LONGEST_DAYS = 2**21  # from 1970; there are no events further off


class Events(NamedTuple):
    events: tuple[Event, ...]
    width: int  # the days that a row stands for
    places: Field  # of each feature's event
    needs_weekend: Field
    scales: Field

    @classmethod
    def of(cls, events: list[Event], sizes: np.ndarray, width: int) -> "Events":
        kinds = [False, True] if width == 1 else [False]
        places = np.arange(len(events)).repeat(len(kinds))
        needs_weekend = np.resize(kinds, len(places))
        return cls(tuple(events), width, places, needs_weekend, sizes[places] / (1 + needs_weekend))

    def at(self, xp: ModuleType, inputs: Inputs) -> Field:
        days = days_of(inputs)
        tables, rows = np.divmod(days, _TABLE_DAYS)
        are_on = np.zeros((*days.shape, len(self.events)), bool)
        for table in set(tables.ravel().tolist()):
            is_own = tables == table
            are_on[is_own] = _table(self.events, self.width, table)[rows[is_own]]  # type: ignore[arg-type]
        is_weekend = weekday_of(days)[..., None] >= SATURDAY
        return (are_on[..., self.places] & (is_weekend | ~self.needs_weekend)) * self.scales

    @property
    def groups(self) -> np.ndarray:
        return self.places

    def rescaled(self, factors: np.ndarray) -> "Events":
        features = self.places, self.needs_weekend, self.scales * factors
        places, needs_weekend, scales = (field[factors > 0] for field in features)
        return Events(self.events, self.width, places, needs_weekend, scales)


def days_of(inputs: Inputs) -> np.ndarray:
    return (inputs.wall_clock // DAY).clip(-_LONGEST_DAYS // 3, _LONGEST_DAYS).astype(int)


@functools.lru_cache(64)
def _table(events: tuple[Event, ...], width: int, index: int) -> np.ndarray:
    """Working out an event's days takes longer than a row may, so they are looked up."""
    days = index * _TABLE_DAYS + np.arange(_TABLE_DAYS)
    return np.transpose([event.covers(days, days + width - 1) for event in events])
