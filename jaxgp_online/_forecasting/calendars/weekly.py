"""Rows that skip the hours or days of the week on which a business is closed.

A *slot* is one step of the week, such as Tuesdays at nine. Slots that have hardly ever had a row do
not count as steps. Those that have lost their rows still count, so that the past keeps its pattern,
but they are not forecast.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from .even import DAY, WEEK, Even, is_common

_MOST_CELLS = 2_000_000  # of weeks by slots
_FULL = 0.7  # the share of its weeks in which an open slot has a row, unless rows are sparse
_STRAY = 0.12  # the same for a closed slot, relative to an open one
_WEEKS_TO_OPEN, _WEEKS_TO_CLOSE = 3, 4  # so that two holidays running close nothing
_CLEAR_ODDS = 4.0  # as a log, beyond what picking the slots costs
_LONGEST_PATTERN = 40  # rows
_SATURDAY = 2  # days after the Thursday on which 1970 began


class Weekly(NamedTuple):
    origin: float
    step: float  # between neighbouring slots
    cycle: float  # a week, or a few
    slots: np.ndarray  # in seconds from the start of a cycle
    are_open: np.ndarray  # whether each slot still has rows

    @property
    def is_regular(self) -> bool:
        return True

    @classmethod
    def of(cls, readings: np.ndarray, step: float) -> "Weekly | None":
        """None unless some slots are plainly closed."""
        if DAY % step or step < 60:
            return None
        origin = Even.of(readings, step).origin
        if (attendance := _Attendance.of(readings, origin, step)) is None:
            return None
        if attendance.usual_rate < _FULL and not is_common(step, np.diff(readings)):
            return None  # jitter, which looks like slots that are seldom used
        slots = step * np.arange(WEEK / step)
        have_opened = attendance.have_opened()
        unused = attendance.unused(origin + slots, have_opened)
        are_open = ~unused & (have_opened | ~attendance.have_closed())
        if are_open.all() or not are_open.any():
            return None
        return cls(origin, step, WEEK, slots[~unused], are_open[~unused])

    @classmethod
    def repeating(cls, readings: np.ndarray) -> "Weekly | None":
        """Gaps that repeat exactly over several weeks, as every second business day's do."""
        gaps = np.diff(readings)
        for count in range(2, min(_LONGEST_PATTERN, (len(gaps) - 1) // 2) + 1):
            if gaps[count] == gaps[0] and np.array_equal(gaps[count:], gaps[:-count]):
                cycle, slots = gaps[:count].sum(), readings[:count] - readings[0]
                if cycle % WEEK or cycle == WEEK:
                    return None
                origin, step = float(readings[0]), float(gaps.min())
                return cls(origin, step, float(cycle), slots, np.ones(count, bool))
        return None

    def steps_to(self, readings: np.ndarray) -> np.ndarray:
        """A row at a closed time lies between the steps on either side of it."""
        cycles, within = np.divmod(readings - self.origin, self.cycle)
        count = len(self.slots)
        slots = np.r_[self.slots[-1] - self.cycle, self.slots, self.slots[0] + self.cycle]
        return cycles * count + np.interp(within, slots, np.arange(-1, count + 1))

    def holds(self, readings: np.ndarray) -> np.ndarray:
        """Also at closed times, since a business may open for once."""
        offsets = readings - self.origin
        return (offsets % self.step == 0) | np.isin(offsets % self.cycle, self.slots)

    def after(self, last: float, count: int) -> np.ndarray:
        slots = self.slots[self.are_open]
        cycle, within = divmod(last + self.step / 2 - self.origin, self.cycle)
        cycles, places = np.divmod(np.searchsorted(slots, within) + np.arange(count), len(slots))
        return self.origin + (cycle + cycles) * self.cycle + slots[places]

    def steps_in(self, seconds: float) -> float:
        """Up to a day, that is of a day on which it opens."""
        days = self.cycle / DAY
        if seconds <= DAY:
            days = len(np.unique((self.origin + self.slots) % self.cycle // DAY))
        return len(self.slots) / days * seconds / DAY


class _Attendance(NamedTuple):
    """By week and slot, newest week first. Weeks with no row say nothing, and are left out."""

    had_row: np.ndarray
    had_chance: np.ndarray  # false before the first row and after the last

    @classmethod
    def of(cls, readings: np.ndarray, origin: float, step: float) -> "_Attendance | None":
        width = round(WEEK / step)
        steps = np.rint((readings - origin) / step).astype(np.int64)
        ages, slots = (steps[-1] - steps) // width, steps % width
        weeks, rows = np.unique(ages, return_inverse=True)
        if len(weeks) * width > _MOST_CELLS:
            return None
        had_row = np.zeros((len(weeks), width), bool)
        had_row[rows, slots] = True
        steps_back = weeks[:, None] * width + (steps[-1] - np.arange(width)) % width
        return cls(had_row, steps_back <= steps[-1] - steps[0])

    @property
    def usual_rate(self) -> float:
        """The share of its weeks in which the slot of a typical row has one."""
        rows, chances = self.had_row.sum(axis=0), self.had_chance.sum(axis=0)
        return float(np.average(rows / np.maximum(chances, 1), weights=rows))

    def have_opened(self) -> np.ndarray:
        return self.had_row[: _WEEKS_TO_OPEN + 1].sum(axis=0) >= _WEEKS_TO_OPEN

    def unused(self, starts: np.ndarray, have_opened: np.ndarray) -> np.ndarray:
        """The slots that are emptier than chance would leave them. `starts` has a time of each."""
        rows, chances = self.had_row.sum(axis=0), self.had_chance.sum(axis=0)
        rate = min(self.usual_rate, 0.99)
        are_once = (rows == 1) & (rate * chances >= _WEEKS_TO_CLOSE)
        are_rare = ((rows <= _STRAY * rate * chances) | are_once) & ~have_opened
        # An outage empties any slot once. Only nights and weekends need no second week to show.
        are_repeated = (chances >= 2) & (-np.log1p(-rate) * chances > _CLEAR_ODDS + 1)
        are_weekend = (starts // DAY - _SATURDAY) % 7 < 2
        daily_rows, daily_chances = rows.reshape(7, -1).sum(0), chances.reshape(7, -1).sum(0)
        are_night = np.tile((daily_rows == 0) & (daily_chances >= 2), 7)
        if len(starts) > 7 and rows[are_weekend].any():
            are_weekend[:] = False
        # Until the first weekend has come, a business that closes at night is taken to close then.
        are_shut = are_weekend & ((chances > 0) | are_night.any())
        unused = are_rare & (are_repeated | are_night | are_shut)

        apart = sum(_log_likelihood(rows[s].sum(), chances[s].sum()) for s in (unused, ~unused))
        odds = apart - _log_likelihood(rows.sum(), chances.sum())
        night = (are_night & unused)[: len(starts) // 7]
        cost = _cost_of_picking(night) + _cost_of_picking(unused & ~are_night & ~are_weekend)
        return unused & (odds > _CLEAR_ODDS + cost)

    def have_closed(self) -> np.ndarray:
        """The slots whose latest weeks, of any number, are far emptier than those before."""
        rows, chances = self.had_row.cumsum(axis=0), self.had_chance.cumsum(axis=0)
        before = _log_likelihood(rows[-1] - rows, chances[-1] - chances)
        odds = _log_likelihood(rows, chances) + before - _log_likelihood(rows[-1], chances[-1])
        are_empty = (chances >= _WEEKS_TO_CLOSE) & (rows <= _STRAY * chances)
        others_go_on = np.any(rows > _FULL * chances, axis=1, keepdims=True)
        are_clear = odds > _CLEAR_ODDS + np.log(rows.size)
        return np.any(are_empty & others_go_on & are_clear, axis=0)


def _cost_of_picking(are_picked: np.ndarray) -> float:
    """The log of the ways to pick so many slots, one by one or as runs."""
    edges = np.sum(are_picked != np.roll(are_picked, 1))
    return float(min(are_picked.sum(), edges) * np.log(len(are_picked)))


def _log_likelihood(rows: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Of so many rows in so many chances, at the rate that suits them best."""
    rate = rows / np.maximum(chances, 1)
    return xlogy(rows, rate) + xlogy(chances - rows, 1 - rate)
