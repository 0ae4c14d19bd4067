"""What a series' past departures say of the next: how long one lasts, and how often one comes."""

from typing import NamedTuple

import numpy as np

from .effects import Effect
from .stills import is_plausible, runs_of
from .views import Past

_SETTLED_SHARE = 0.22  # of a series' rows, from which a new level becomes its norm
_LIKE_SIZE = 2.0  # a ratio
_LEAST_RECURRING = 3


class Recurrence(NamedTuple):
    """Episodes of one size that come at no set times, as promotions do."""

    effect: Effect
    share: float  # of the time
    duration: float  # in steps

    def chance(self, leads: np.ndarray) -> np.ndarray:
        """That a new one has begun, and still goes on, so many steps ahead."""
        return self.share * np.minimum(leads / self.duration, 1)


class Episodes(NamedTuple):
    sizes: np.ndarray = np.zeros(0)  # of those that have ended, in the series' units
    durations: np.ndarray = np.zeros(0)  # in steps; infinite for a shift that is not the last
    recurrence: Recurrence | None = None
    shift_size: float = 0.0  # of the last shift, which may yet end

    @classmethod
    def of(
        cls,
        past: Past,
        departed: np.ndarray,
        usual: tuple[np.ndarray, np.ndarray],
        shift_sizes: list[float],
    ) -> "Episodes":
        """`usual` holds each row's median and deviation, had it been ordinary."""
        starts, ends = runs_of(departed)
        sizes = np.add.reduceat(past.y - usual[0], starts) / (ends - starts)
        levels = np.add.reduceat(past.y, starts) / (ends - starts)
        is_kept = departed[starts] & (starts > 0) & (ends < len(departed))
        is_kept &= is_plausible(levels / _LIKE_SIZE, past.y[past.valid])
        starts, ends, sizes = starts[is_kept], ends[is_kept], sizes[is_kept]
        durations = past.times[ends - 1] - past.times[starts] + 1
        recurrence = None
        # Lone rows are as likely to be faults as not, so they do not widen a forecast.
        are_alike = _are_alike(sizes[:, None], sizes) & (ends - starts > 1)
        if len(sizes) and (alike := are_alike[are_alike.sum(1).argmax()]).sum() >= _LEAST_RECURRING:
            rows = np.concatenate(list(map(np.arange, starts[alike], ends[alike])))
            effect = Effect.of(past.y[rows], usual[0][rows], usual[1][rows], alike.sum())
            duration = float(np.median(durations[alike]))
            share = min(alike.sum() * duration / (np.ptp(past.times) + 1), 0.45)
            recurrence = Recurrence(effect, float(share), duration)
        *lasting, last = shift_sizes or [0.0]
        durations = np.r_[durations, np.full(len(lasting), np.inf)]
        return cls(np.r_[sizes, lasting], durations, recurrence, last)

    def chance_of_lasting(
        self, size: float, age: float, leads: np.ndarray, share: float, is_level: bool
    ) -> np.ndarray:
        """That a departure which has had `age` steps, a `share` of all, goes on for `leads` more.

        Each earlier one of its size that reached that age has a vote, and the prior has one. By the
        prior, outliers end at once. Half of all young levels are for good, and the rest reach n
        times their age once in n (Gott, 1993).
        """
        durations = self.durations[_are_alike(self.sizes, size) & (self.durations > age - 0.5)]
        votes = np.sum(durations[:, None] > age + leads - 0.5, axis=0)
        passing = 0.5 / (1 + (share / _SETTLED_SHARE) ** 4)
        prior = (1 - passing * leads / (age + leads)) * is_level
        return (votes + prior) / (len(durations) + 1)


def _are_alike(first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
    larger = np.maximum(np.abs(first), np.abs(second))
    return np.abs(first - second) < larger * (1 - 1 / _LIKE_SIZE)
