"""Rows that fall on set days of the month: the first, the last business day, the third Friday."""

import functools
from typing import NamedTuple

import numpy as np

from .even import DAY, YEAR, common_step

_EVERY_DAY, _BUSINESS_DAYS = "1111111", "1111100"
_LAST = 31
_LATEST_ROWS = 48  # from which the calendar is found
_MOST_ANCHORS, _SHORTEST_MEAN_GAP = 3, 9  # as for the 1st, the 11th and the 21st
_SLACK = 3  # days by which a holiday may move a row
_NEARLY_ALL, _MOST = 0.9, 0.7


class Anchor(NamedTuple):
    """A day of the month. The third Friday is the 15th, moved forward to a Friday."""

    day: int  # at most the month's last; if it is negative, that many days before the last
    weekdays: str = _EVERY_DAY  # on which it may fall, from Monday
    roll: str = "forward"  # or "backward", to reach one of those
    later: int = 0  # by so many more of them

    def days(self, months: np.ndarray) -> np.ndarray:
        """Months and days are both counted from 1970."""
        first, last = _first_days(months), _first_days(months + 1) - 1
        days = last + self.day if self.day < 0 else np.minimum(first + self.day - 1, last)
        if self.weekdays == _EVERY_DAY:
            return days
        rolled = np.busday_offset(days.astype("M8[D]"), self.later, self.roll, self.weekdays)  # type: ignore[call-overload]
        return rolled.astype(np.int64)


def _candidates() -> list[Anchor]:
    """The commonest come first, and win a tie."""
    days = [_LAST, *range(1, _LAST)]
    anchors = [Anchor(day) for day in (*days, -1, -2)]
    anchors += [Anchor(_LAST, _BUSINESS_DAYS, "backward"), Anchor(1, _BUSINESS_DAYS)]
    for weekday in range(7):
        only = "0" * weekday + "1" + "0" * (6 - weekday)
        anchors += [Anchor(_LAST, only, "backward")]
        anchors += [Anchor(day, only) for day in (1, 8, 15, 22, -3)]
    anchors += [Anchor(d, _BUSINESS_DAYS, roll) for roll in ("backward", "forward") for d in days]
    return anchors + [Anchor(1, _BUSINESS_DAYS, later=count) for count in range(1, 10)]


_CANDIDATES = _candidates()
_ARE_PLAIN = np.array([anchor.weekdays == _EVERY_DAY for anchor in _CANDIDATES])


class Monthly(NamedTuple):
    origin: int  # a month that has a step, counted from 1970
    months: int  # from one such month to the next
    anchors: tuple[Anchor, ...]
    time_of_day: float

    @property
    def is_regular(self) -> bool:
        return True

    @classmethod
    def of(cls, readings: np.ndarray) -> "Monthly | None":
        """None unless the latest rows keep to some days of the month."""
        latest = readings[-_LATEST_ROWS:]
        if len(latest) < 2 or np.diff(latest).mean() < _SHORTEST_MEAN_GAP * DAY:
            return None
        if not (found := _search(tuple(_days(latest).tolist()))):
            return None
        last_month, months, anchors = found
        elapsed = last_month - int(_months(_days(readings[:1]))[0])
        time_of_day = float(np.sort(latest[-3:] % DAY)[1])
        return cls(last_month - elapsed // months * months, months, anchors, time_of_day)

    @property
    def step(self) -> float:
        return YEAR / 12 * self.months / len(self.anchors)

    def steps_to(self, readings: np.ndarray) -> np.ndarray:
        """That of the nearest step. Months count as equal."""
        days = _days(readings)
        periods = (_months(days) - self.origin) // self.months
        count = len(self.anchors)
        steps = np.arange((periods.min() - 1) * count, (periods.max() + 2) * count)
        return np.rint(np.interp(days, self._days_at(steps), steps))

    def holds(self, readings: np.ndarray) -> np.ndarray:
        return self._at(self.steps_to(readings).astype(np.int64)) == readings

    def after(self, last: float, count: int) -> np.ndarray:
        return self._at(int(self.steps_to(np.array([last]))[0]) + np.arange(1, count + 1))

    def steps_in(self, seconds: float) -> float:
        return round(seconds / self.step * self.months) / self.months

    def _at(self, steps: np.ndarray) -> np.ndarray:
        return self._days_at(steps) * DAY + self.time_of_day

    def _days_at(self, steps: np.ndarray) -> np.ndarray:
        periods, places = np.divmod(steps, len(self.anchors))
        months = self.origin + periods * self.months
        return np.choose(places, [anchor.days(months) for anchor in self.anchors])


@functools.lru_cache(maxsize=256)  # the series of one table mostly share their dates
def _search(dates: tuple[int, ...]) -> tuple[int, int, tuple[Anchor, ...]] | None:
    """The last row's month, the months in a step, and the anchors."""
    days = np.array(dates)
    months = _months(days)
    for anchor in Anchor(_LAST), Anchor(int(days[-1] - _first_days(months[-1]) + 1)):
        if np.array_equal(anchor.days(months), days):
            return _one_a_month(anchor, months)
    if np.gcd.reduce(np.diff(days)) > _SHORTEST_MEAN_GAP:
        return None  # such as every fourth Friday, which looks like a month's second for a while

    # A day can be moved into the month before or after its own.
    nearby = months + np.array([[0], [-1], [1]])
    misses = np.abs([anchor.days(nearby) - days for anchor in _CANDIDATES])
    nearest = misses.min(axis=1)
    are_hits = nearest == 0
    costs = (np.minimum(nearest, _SLACK) + 2 * ~are_hits) @ np.arange(1, len(days) + 1)
    are_shown = _ARE_PLAIN | ((are_hits.mean(axis=1) >= _MOST) & (len(days) > 2))
    best = int(np.where(are_shown, costs, np.inf).argmin())
    if np.mean(nearest[best] <= _SLACK) >= _NEARLY_ALL:
        own_months = np.choose(misses[best].argmin(axis=0), nearby)
        if np.mean(np.diff(own_months) > 0) >= _NEARLY_ALL:
            return _one_a_month(_CANDIDATES[best], own_months)
    anchors = _several_a_month(are_hits, len(np.unique(months)), months[-1:])
    return (int(months[-1]), 1, anchors) if anchors else None


def _one_a_month(anchor: Anchor, months: np.ndarray) -> tuple[int, int, tuple[Anchor, ...]]:
    gaps = np.diff(np.unique(months))
    return int(months[-1]), int(len(gaps) and common_step(gaps, 1)) or 1, (anchor,)  # type: ignore[arg-type]


def _several_a_month(are_hits: np.ndarray, months: int, some_month: np.ndarray) -> tuple:
    """Anchors that between them hit nearly all rows, each of them in most months."""
    anchors: list[Anchor] = []
    are_left = np.ones(are_hits.shape[1], bool)
    while len(anchors) < _MOST_ANCHORS:
        counts = are_hits[:, are_left].sum(axis=1)
        best = np.argmax(counts * np.where(_ARE_PLAIN, 1, _NEARLY_ALL))
        if counts[best] < max(2, _MOST * (months - 1)):
            break
        anchors.append(_CANDIDATES[best])
        are_left &= ~are_hits[best]
    if len(anchors) < 2 or np.mean(~are_left) < _NEARLY_ALL:
        return ()
    return tuple(sorted(anchors, key=lambda anchor: anchor.days(some_month)[0]))


def _days(readings: np.ndarray) -> np.ndarray:
    return (readings // DAY).astype(np.int64)


def _months(days: np.ndarray) -> np.ndarray:
    return days.astype("M8[D]").astype("M8[M]").astype(np.int64)


def _first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)
