"""Rows as stretches of days, and how far each lies from what is usual around it."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field
from .catalogue import COARSE, DAILY, WEEKLY

LEAST_SPAN = 56  # days that rows must span, for a search with no holidays given
_MONTH_DAYS = 30.44
_LONGEST_STEP = 100  # days; a year holds every event
_NEIGHBOURS = 4  # on each side


class Dates(NamedTuple):
    """The first and the last day of each row."""

    first: np.ndarray
    last: np.ndarray
    step: float  # in days

    @classmethod
    def of(cls, days: np.ndarray, step: float) -> "Dates | None":
        """From each row's date. A month or a quarter is whole, whichever day labels it."""
        if step > _LONGEST_STEP:
            return None
        if step < 0.95 * _MONTH_DAYS:
            first = days.astype(int)
            return cls(first, first + max(round(step), 1) - 1, step)
        count = round(step / _MONTH_DAYS)
        months = days.astype("M8[M]").astype(int) // count * count
        ends = np.array([months, months + count], "M8[M]").astype("M8[D]").astype(int)
        return cls(ends[0], ends[1] - 1, step)

    @property
    def pace(self) -> str:
        return DAILY if self.step < 1.5 else WEEKLY if self.step < 7.5 else COARSE

    def take(self, index: np.ndarray | slice) -> "Dates":
        return Dates(self.first[index], self.last[index], self.step)


class Misses(NamedTuple):
    """One entry for each day, week or month that has rows."""

    dates: Dates
    usual: np.ndarray
    errors: np.ndarray  # in robust deviations

    @classmethod
    def of(
        cls, dates: Dates, y: np.ndarray, usual: np.ndarray, valid: Field = True
    ) -> "Misses | None":
        """The `valid` rows set the deviation. None if too few have errors."""
        is_known = np.isfinite(y - usual)
        valid = (is_known & valid)[is_known]
        dates, y, usual = dates.take(is_known), y[is_known], usual[is_known]
        _, rows, days = np.unique(dates.first, return_index=True, return_inverse=True)
        counts = np.bincount(days)
        errors = np.bincount(days, y - usual) / counts
        sizes = np.abs(errors[np.bincount(days, valid) > 0])
        if len(sizes) < 3 * _NEIGHBOURS or not errors.any():
            return None
        sizes = sizes if sizes.any() else np.abs(errors)
        deviation = max(np.quantile(sizes, [0.5, 0.7]) / [0.6745, 1.036])
        if not deviation:  # as in sparse counts
            deviation = np.median(sizes[sizes > 0]) * np.mean(sizes > 0) ** 0.5
        return cls(dates.take(rows), np.bincount(days, usual) / counts, errors / deviation)

    def rows_at(self, days: np.ndarray) -> np.ndarray:
        """The entry that holds each of these days, or -1."""
        rows = np.searchsorted(self.dates.first, days, "right") - 1
        return np.where(days <= self.dates.last[rows], rows, -1)


def usual_values(y: np.ndarray, groups: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """For rows in order of time, the median of the nearest other valid rows of their group.

    It stands in for a fit, which would bend towards the events that are still in its rows.
    """
    usual = np.full(len(y), np.nan)
    keys = np.unique(groups, return_inverse=True)[1] * len(y) + np.arange(len(y))
    known = np.sort(keys[valid])
    if not len(known):
        return usual
    steps = np.arange(_NEIGHBOURS)
    before = np.searchsorted(known, keys)[:, None] - 1 - steps
    after = np.searchsorted(known, keys, "right")[:, None] + steps
    places = np.hstack([before, after])
    others = known[places.clip(0, len(known) - 1)]
    exists = (places >= 0) & (places < len(known)) & (others // len(y) == keys[:, None] // len(y))
    values = np.sort(np.where(exists, y[others % len(y)], np.inf), axis=1)
    counts = exists.sum(axis=1)
    rows = np.flatnonzero(counts >= 2)
    counts = counts[rows]
    lower, upper = values[rows, (counts - 1) // 2], values[rows, counts // 2]
    usual[rows] = (lower + upper) / 2
    return usual
