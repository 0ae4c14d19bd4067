"""Where a series stands now, and the courses that it may take from there."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .effects import Calendar
from .laws import Law, mixed
from .stills import LEAST_ROWS, is_plausible, runs_of
from .views import Past


class Present(NamedTuple):
    """What an outlook needs to know of a series' latest rows."""

    time: float  # of the last value
    seen: int  # rows since it began
    odd: Past  # the last rows, as far back as they are left out
    is_stop: bool  # whether those are one value that it may stay at

    @classmethod
    def of(cls, latest: Past, seen: int, calendar: Calendar, usual: np.ndarray) -> "Present":
        """The `latest` rows go back to an ordinary one. `usual` holds all ordinary values."""
        latest = latest.take(~np.isnan(latest.y))
        first = np.flatnonzero(np.r_[True, latest.valid])[-1]
        time, left_out = float(latest.times[-1]), latest.take(slice(first, None))
        odd = left_out.take(~calendar.covers(left_out))
        if 2 * len(odd.y) <= len(left_out.y):  # a closing may well run over by a few days
            return cls(time, seen, odd.take(slice(0)), False)
        still = odd.take(slice(runs_of(odd.y)[0][-1], None))
        is_stop = len(still.y) >= LEAST_ROWS and bool(is_plausible(still.y[-1], usual))
        return cls(time, seen, still if is_stop else odd, is_stop)


class Outlook(NamedTuple):
    """The future follows the open departure while that lasts. After it, each stretch is ordinary
    or is a new episode. A law that has no chance is None."""

    ordinary: Law
    departure: Law | None
    lasting: np.ndarray  # its chance at each time
    episode: Law | None
    recurring: np.ndarray  # its chance at each time, if the departure has ended
    episode_steps: float

    def described(self, levels: np.ndarray) -> np.ndarray:
        """The mean, the deviation and the quantiles, in rows."""
        ended = 1 - self.lasting
        chances = [ended * (1 - self.recurring), self.lasting, ended * self.recurring]
        laws = [self.ordinary, self.departure, self.episode]
        chances = [chance for chance, law in zip(chances, laws, strict=True) if law]
        law = mixed(chances, [law for law in laws if law])
        return np.vstack([law.mean, np.sqrt(law.variance), law.value_at(ndtri(levels)[:, None])])

    def paths(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """From a row of normal scores for each path."""
        values, (count, steps) = self.ordinary.value_at(scores), scores.shape
        if self.episode:
            offsets = rng.random((count, 1))
            stretches = (np.arange(steps) / self.episode_steps + offsets).astype(int)
            lots = np.take_along_axis(rng.random((count, stretches.max() + 1)), stretches, 1)
            values = np.where(lots < self.recurring, self.episode.value_at(scores), values)
        if self.departure:
            lasts = rng.random((count, 1)) < self.lasting
            values = np.where(lasts, self.departure.value_at(scores), values)
        return values
