"""One series on a stream: rows in blocks, a review after each, and a tuning when one is due."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._frames.zones import Zone
from .._history.kept import BLOCK_ROWS, Kept
from .._history.schedule import Schedule, rows_to_block_end
from .._history.scoring import Errors
from .._history.table import Table
from . import shocks
from .clock import Clock
from .inputs import Inputs
from .kalman import System
from .tuning import Fit, errors_of, scored_by, tune
from .views import Past, stopped

KEPT_ROWS = 8192  # the newest, and as many again sampled from all
_PUZZLING_RUNS = (8, 64)  # of outliers, at which a tuning judges them at once
_MOST_SHIFTS = 16  # between tunings, since each adds a state


class Task(NamedTuple):
    """What all the series of a forecaster share."""

    time_kind: str
    zone: Zone
    input_kinds: tuple[str, ...]
    periods: tuple[tuple[float, bool], ...] | None  # each with whether it is in seconds


class Series(NamedTuple):
    name: Hashable
    kept: Kept  # whose cells are the time and the inputs. Targets may be NaN
    clock: Clock
    seen: int = 0
    schedule: Schedule = Schedule()
    inputs: Inputs | None = None
    fit: Fit | None = None

    @classmethod
    def empty(cls, name: Hashable, width: int, clock: Clock) -> "Series":
        return cls(name, Kept(Table(np.zeros((0, width + 5))), width), clock)

    @property
    def last(self) -> np.ndarray:
        """The latest row's time, in an array."""
        return self.kept.table.values[-1:, 0].copy()

    @property
    def values(self) -> np.ndarray:
        """Those of the kept rows."""
        return self.kept.table.values[:, self.kept.width]

    @property
    def doubted(self) -> np.ndarray:
        """The places in `kept` of the latest values, if those are being left out as outliers."""
        rows = self.kept.take(slice(-BLOCK_ROWS, None)).rows
        known = np.flatnonzero(~np.isnan(rows.targets[:, 0]))
        after = known[known > np.max(known[rows.valid[known]], initial=-1)]
        return after + len(self.kept.lots) - rows.length

    @property
    def standstill(self) -> np.ndarray:
        """The places in `kept` of the latest values, if it has stopped at one.

        Either the run is too long for this series, or the fit found enough of it to be outliers.
        """
        if np.ptp(self.values[-2:]) > 0 or np.isnan(self.values).all():
            return np.zeros(0, int)
        places = np.flatnonzero(~np.isnan(self.values))
        y, valid = self.values[places], self.kept.rows.valid[places]
        is_stop = (still := shocks.still_rows(y, valid)) and (
            np.sum(~valid[-still:]) >= shocks.SHIFT_ROWS or shocks.has_stopped(y, still)
        )
        return places[-still:] if is_stop else places[:0]

    @property
    def _room(self) -> int:
        return rows_to_block_end(self.seen - self.schedule.start)

    def learn(self, task: Task, table: np.ndarray) -> "Series":
        """Rows of cells and a target, in order. A tuning that falls among them waits for all."""
        ends_block = len(table) >= self._room
        if not self.fit or (
            ends_block and self.schedule.tuning_is_due(self.seen + len(table), None)
        ):
            return self._keeping(table, True).tuned(task)
        while len(table):
            room = self._room
            self, count, is_outdated = self._advanced(table[:room])
            table = table[count:]
            if is_outdated:
                return self._keeping(table, True).tuned(task)
            if count == room:
                self = self._reviewed()
                self = self.tuned(task) if self.schedule.tuning_is_due(self.seen, None) else self
        if len(stop := self.standstill) and self.kept.take(stop).rows.valid.any():
            return self.tuned(task)
        return self

    def tuned(self, task: Task) -> "Series":
        self = self._thinned()
        rows, schedule = self.kept.rows, self.schedule.tuned(self.seen)
        times, known = rows.inputs[:, 0].copy(), ~np.isnan(rows.targets[:, 0])
        clock = self.clock
        if np.ptp(times):
            clock = Clock.of(times[-KEPT_ROWS:], task.time_kind, task.zone)
        inputs = Inputs.of(rows.inputs[known, 1:], task.input_kinds)
        self = self._replace(clock=clock, inputs=inputs, schedule=schedule)
        if not known.any():
            return self._replace(fit=None)
        # What came before a launch says nothing of the rest, which is tuned as a new stream is.
        places, y = np.flatnonzero(known), rows.targets[known, 0]
        if idle := shocks.idle_rows(y):
            self = self._replace(schedule=schedule._replace(start=int(rows.numbers[places[idle]])))
            known[places[:idle]] = not shocks.has_launched(y, idle)
        if len(stop := self.standstill) and known[: stop[0]].any():
            known[stop] = False
        past = self._past(rows).take(known)
        if task.periods is None:
            periods = clock.calendar(past.times[-1] - past.times[0] + 1)
        else:
            periods = _in_steps(task.periods, clock)
        fit, valid = tune(past, self.kept.lots[known], periods, task.periods is None)
        known[known] = valid
        return self._replace(fit=fit, kept=Kept.of(rows._replace(valid=known), self.kept.lots))

    def forecast(self, cells: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The mean, the deviation and the quantiles, at rows of a time and inputs."""
        if not (fit := self.fit):
            return np.full((2 + len(levels), len(cells)), np.nan)
        times, inputs = self._placed(cells)
        described = functools.partial(fit.described, times, inputs, self.seen - self.schedule.start)
        if not len(stop := self.standstill):
            return described(levels[:, None])
        since = self._past(self.kept.take(stop).rows)
        ages = (times - since.times[0] + 1) / (np.ptp(since.times) + 1)
        return stopped(described, levels[:, None], since.y[0], ages)

    def first_varies(self, inputs: np.ndarray) -> bool:
        """Whether these rows change an input that has had one value."""
        earlier = self.kept.table.values[:, 1 : self.kept.width]
        low, high = np.fmin.reduce(earlier), np.fmax.reduce(earlier)
        return bool(np.any((low == high) & (abs(inputs - low) > 0)))

    def components(self) -> dict[str, np.ndarray]:
        """Of the kept rows. They add up to the values, also where the seasons multiply."""
        past = self._past(self.kept.rows)
        if not self.fit:
            return {"trend": past.y, "rest": past.y}
        view, y = self.fit.views[0].restarted(past.times[0]), past.y
        valid, system = past.valid & ~np.isnan(y), System.of(view.prior)
        blocks = view.after(past.times, past.inputs, np.nan_to_num(y), valid)[1]
        features = view.prior.features(past.times, past.inputs)
        shares = system.smoothed(blocks, past.times, features, system.diagnose(blocks, valid)[0])
        names = ["trend", *(f"period_{period:g}" for period in self.fit.periods)]
        names += ["inputs"] * bool(past.inputs.size)
        # A level that forgets within a fraction of a season is no trend.
        parts = view.prior.parts()
        parts[(parts == 0) & (system.rates * max(self.fit.periods, default=4) > 4)] = -1
        totals = view.scale.restored(np.cumsum(shares @ (parts[:, None] == range(len(names))), 1))
        columns = np.diff(np.column_stack([totals, y]), prepend=0).T
        return dict(zip([*names, "rest"], columns, strict=True))

    def _placed(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.inputs and self.fit
        times = np.maximum(self.clock.positions(cells[:, 0].copy()), self.fit.views[0].belief.time)
        return times, self.inputs.features(cells[:, 1:])

    def _past(self, rows: Rows) -> Past:
        assert self.inputs
        times = self.clock.positions(rows.inputs[:, 0].copy())
        return Past(times, self.inputs.features(rows.inputs[:, 1:]), rows.targets[:, 0], rows.valid)

    def _keeping(self, table: np.ndarray, valid: np.ndarray | bool) -> "Series":
        numbers, weighted = self.seen + np.arange(len(table)), np.c_[table, np.ones(len(table))]
        kept = self.kept.extended(weighted, numbers, valid, 0)
        return self._replace(kept=kept, seen=self.seen + len(table))

    def _thinned(self) -> "Series":
        if len(self.kept.lots) < 2 * KEPT_ROWS + 4 * BLOCK_ROWS:
            return self
        return self._replace(kept=self.kept.take(self.kept.survivors(KEPT_ROWS, KEPT_ROWS, False)))

    def _advanced(self, table: np.ndarray) -> tuple["Series", int, bool]:
        """After the rows up to the first suspect; their number; and whether to tune at once."""
        assert self.fit
        known = np.flatnonzero(~np.isnan(table[:, -1]))
        if not len(known):
            return self._keeping(table, False), len(table), False
        fit, errors = self._filtered(self.fit, table[known])
        rows = Rows.of(table[known, :0], table[known, -1:])
        suspects = self.fit.fence.suspects(rows, Errors(*np.array(errors)[..., None]))
        if len(stop := self.standstill):
            suspects[0] |= table[known[0], -1] == self.values[stop[-1]]
        if not suspects.any():
            is_outdated = not self.fit.admits(table[known, -1])
            return self._keeping(table, True)._replace(fit=fit), len(table), is_outdated
        if first := int(known[suspects.argmax()]):
            before = known[known < first]
            fit = self._filtered(self.fit, table[before])[0] if len(before) else self.fit
            is_outdated = not self.fit.admits(table[before, -1])
            return self._keeping(table[:first], True)._replace(fit=fit), first, is_outdated
        self = self._keeping(table[:1], False)
        self = self._shifted() if len(self.doubted) >= shocks.SHIFT_ROWS else self
        return self, 1, len(self.doubted) in _PUZZLING_RUNS

    def _filtered(self, fit: Fit, table: np.ndarray) -> tuple[Fit, Errors]:
        rows = *self._placed(table[:, :-1]), table[:, -1], np.ones(len(table), bool)
        views, blocks = zip(*(view.after(*rows) for view in fit.views), strict=True)
        errors, tracker = list(map(errors_of, blocks)), fit.tracker
        tracker = tracker._replace(
            scored=tracker.scored.extended(scored_by(errors)),
            errors=tracker.errors.extended(errors[0].scores[:, None]),
        )
        return fit._replace(views=views, tracker=tracker), errors[0]

    def _shifted(self) -> "Series":
        """Outliers in a row that miss alike are a new level, unless they are one stuck value."""
        assert self.fit
        places, fit = self.doubted[-shocks.SHIFT_ROWS :], self.fit
        table = self.kept.table.values[places, :-4]
        (times, inputs), y = self._placed(table[:, :-1]), table[:, -1]
        misses = [v.scale.standardised(y) - v.predict(times, inputs)[0] for v in fit.views]
        size, is_full = misses[0].mean(), len(fit.views[0].prior.shifts) >= _MOST_SHIFTS
        if np.ptp(misses[0]) > abs(size) or not np.ptp(y) or is_full or not fit.admits(y):
            return self
        views = (
            v.shifted(times[0], miss.mean()) for v, miss in zip(fit.views, misses, strict=True)
        )
        rows = self.kept.rows
        rows.valid[places] = True
        return self._replace(
            fit=self._filtered(fit._replace(views=tuple(views)), table)[0],
            kept=Kept.of(rows, self.kept.lots),
            schedule=self.schedule._replace(is_stale=True),
        )

    def _reviewed(self) -> "Series":
        """At the end of a block: the intervals' width, events for the schedule, and room."""
        assert self.fit and self.inputs
        tracker, schedule = self.fit.tracker.reviewed(), self.schedule
        newest = self.kept.take(slice(-BLOCK_ROWS, None)).rows
        is_stale = self.inputs.unknown(newest.inputs[:, 1:]).any() and self.inputs.has_room
        if (count := tracker.rows_since_rise) is not None:
            tracker, is_stale = tracker.since(count), True
        schedule = schedule._replace(is_stale=schedule.is_stale or bool(is_stale))
        return self._replace(fit=self.fit._replace(tracker=tracker), schedule=schedule)._thinned()


def _in_steps(given: tuple[tuple[float, bool], ...], clock: Clock) -> tuple[float, ...]:
    periods = {clock.steps_in(size) if is_duration else size for size, is_duration in given}
    # Two rows may lie far apart by chance, so a short duration is no error.
    return tuple(sorted(round(period, 9) for period in periods if period >= 2))
