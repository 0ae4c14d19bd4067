"""One series on a stream: rows in blocks, a review after each, and a tuning when one is due."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._calendar.days import Dates
from .._frames.zones import Zone
from .._history.kept import BLOCK_ROWS, Kept
from .._history.schedule import Schedule, rows_to_block_end
from .._history.table import Table
from . import stills
from .clock import Clock
from .components import components_of
from .effects import Calendar
from .findings import Brief
from .fit import Fit
from .holidays import Holidays
from .inputs import Inputs
from .outlook import Present
from .tuning import tune
from .views import Past

KEPT_ROWS = 8192  # the newest, and as many again sampled from all
_PUZZLING_RUNS = (stills.LEAST_ROWS, 8, 64)  # of suspects, which a tuning then judges at once
_WEEK_SECONDS = 7 * 86_400
_WILD_GROWTH, _FAR_RANGES = 10, 20


class Task(NamedTuple):
    """What all the series of a forecaster share."""

    time_kind: str
    zone: Zone
    input_kinds: tuple[str, ...]
    periods: tuple[tuple[float, bool], ...] | None  # each with whether it is in seconds
    holidays: Holidays | None = None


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
    def _event_names(self) -> list[str]:
        is_weekly = 6 < self.clock.step_days < 8
        return [event.name(is_weekly) for event in self.fit.calendar.events] if self.fit else []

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
        return self.tuned(task) if self._has_just_stopped() else self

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
        past = self._past(rows._replace(valid=known)).take(known)
        fit, valid = tune(past, self._brief(task, past))
        # What came before a launch says nothing of the rest, which is tuned as a new stream is.
        idle = stills.runs_of(past.y)[1][0]
        if stills.LEAST_ROWS <= idle < len(valid):
            schedule = schedule._replace(start=int(rows.numbers[known][idle]))
        known[known] = valid
        kept = Kept.of(rows._replace(valid=known), self.kept.lots)
        return self._replace(fit=fit, kept=kept, schedule=schedule)

    def forecast(self, cells: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The mean, the deviation and the quantiles, at rows of a time and inputs."""
        if not self.fit:
            return np.full((2 + len(levels), len(cells)), np.nan)
        described = self.fit.outlook(self._later(cells), self._present()).described(levels)
        described[2:] = self.fit.bounds.rounded(described[2:])
        return described

    def sample(self, cells: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """So many joint paths through such rows, in columns."""
        if not self.fit:
            return np.full((len(cells), count), np.nan)
        future = self._later(cells)
        scores = self.fit.scores(future, count, rng)
        paths = self.fit.outlook(future, self._present()).paths(scores, rng)
        return self.fit.bounds.rounded(paths.T)

    def events(self) -> list[tuple[str, float]]:
        """Each one's name and mean effect, from the largest on."""
        pairs = zip(self._event_names, self.fit.calendar.sizes if self.fit else (), strict=True)
        return sorted(pairs, key=lambda pair: -abs(pair[1]))

    def events_at(self, times: np.ndarray) -> np.ndarray:
        """The name of the event at each of these cells, or an empty one."""
        calendar = self.fit.calendar if self.fit else Calendar()
        return np.array([*self._event_names, ""])[calendar.owners(self._dates(times), len(times))]

    def components(self) -> dict[str, np.ndarray]:
        """Of the kept rows."""
        past = self._past(self.kept.rows)
        return components_of(self.fit, past) if self.fit else {"trend": past.y, "rest": past.y}

    def doubt(self, inputs: np.ndarray, means: np.ndarray) -> str | None:
        """What the user should hear of a forecast with these inputs and means."""
        if not (self.fit and self.inputs):
            return "There are no values yet, so the forecast is NaN"
        if self.seen < 3:
            return "Under three rows show neither a step nor a spread, so both are guesses"
        present = self._present()
        if present.is_stop:
            return (
                "The latest values have stopped at one number. The interval allows both for that "
                "to last and for a return. If a sensor is stuck, make those values NaN"
            )
        if len(present.odd.y):
            return (
                "The latest value is left out as an outlier. If three in a row are off by about "
                "the same amount, and are no sentinel such as -9999, they count as a new level"
            )
        if self.inputs.unknown(inputs).any() or np.isnan(self.inputs.features(inputs)).any():
            return (
                "X has values that are missing, or were never learnt, such as a new category or "
                "a number in other units. They count as the average, and widen the interval"
            )
        if self._are_new(inputs):
            return (
                "X changes an input that has never varied, or varied far less, so its effect is "
                "unknown"
            )
        if np.abs(means).max() > _WILD_GROWTH * np.nanmax(np.abs(self.values)) > 0:
            return f"The forecast passes {_WILD_GROWTH} times the largest value, if a trend lasts"
        return None

    def _are_new(self, inputs: np.ndarray) -> bool:
        earlier = self.kept.table.values[:, 1 : self.kept.width]
        low, high = np.fmin.reduce(earlier), np.fmax.reduce(earlier)
        return bool(np.any(abs(inputs - low) > _FAR_RANGES * (high - low)))

    def _brief(self, task: Task, past: Past) -> Brief:
        if task.periods is None:
            periods = self.clock.calendar(past.times[-1] - past.times[0] + 1)
        else:
            periods = _in_steps(task.periods, self.clock)
        if not past.dates:
            return Brief(periods, task.periods is None, [], 0.0)
        days = past.dates.first[0], past.dates.last[-1]
        holidays = task.holidays.events(*days) if task.holidays else []
        return Brief(periods, task.periods is None, holidays, self.clock.steps_in(_WEEK_SECONDS))

    def _present(self) -> Present:
        assert self.fit
        valid, count = self.kept.table.values[:, -2] > 0, 1
        while not valid[-count:].any() and count < len(valid):
            count *= 8
        latest = self._past(self.kept.take(slice(-count, None)).rows)
        usual = self.values[valid] if count > 1 else np.zeros(0)
        return Present.of(latest, self.seen - self.schedule.start, self.fit.calendar, usual)

    def _has_just_stopped(self) -> bool:
        """Whether the last rows, some of which it has learnt, now prove to be a stop."""
        last = self.kept.take(slice(-stills.LEAST_ROWS, None)).rows
        if not self.fit or not last.valid.any() or np.ptp(last.targets) != 0:
            return False
        past = self._past(self.kept.rows).take(~np.isnan(self.values))
        found = stills.still_rows(past.times, past.y, self.fit.periods)
        return bool(found[-1] or stills.completed(~past.valid, past.y)[-stills.LEAST_ROWS :].all())

    def _past(self, rows: Rows) -> Past:
        assert self.inputs
        cells = rows.inputs[:, 0].copy()
        inputs, dates = self.inputs.features(rows.inputs[:, 1:]), self._dates(cells)
        return Past(self.clock.positions(cells), inputs, rows.targets[:, 0], rows.valid, dates)

    def _dates(self, times: np.ndarray) -> Dates | None:
        days = self.clock.days(times)
        return None if days is None else Dates.of(days, self.clock.step_days)

    def _later(self, cells: np.ndarray, y: np.ndarray | None = None) -> Past:
        """Rows that come after those that it has learnt."""
        assert self.fit
        rows = self._past(Rows.of(cells, (np.zeros(len(cells)) if y is None else y)[:, None]))
        return rows._replace(times=np.maximum(rows.times, self.fit.views[0].belief.time))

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
        rows = self._later(table[:, :-1], table[:, -1])
        present, is_known = self._present(), ~np.isnan(rows.y)
        are_events = is_known & self.fit.calendar.covers(rows)
        rows = rows.where(is_known & ~are_events)
        is_rested = (self.seen + len(table) - self.schedule.tuned_at) * self.clock.step_days >= 1
        events = rows.take(are_events & is_rested)
        if len(events.y) and self.fit.misses_events(events, present):
            return self._keeping(table, True), len(table), True
        if not rows.valid.any():
            return self._keeping(table, False), len(table), False
        before = self.fit
        fit, errors = before.after(rows.take(rows.valid))
        suspects = np.zeros(len(table), bool)
        suspects[rows.valid] = self.fit.suspects(errors)
        if present.is_stop:
            suspects[rows.valid.argmax()] |= rows.y[rows.valid][0] == present.odd.y[-1]
        count = int(suspects.argmax()) if suspects.any() else len(table)
        if not count:
            schedule = self.schedule._replace(is_stale=True)
            self = self._keeping(table[:1], False)._replace(schedule=schedule)
            return self, 1, len(self._present().odd.y) in _PUZZLING_RUNS
        if count < len(table):
            rows = rows.take(slice(count))
            fit = before.after(rows.take(rows.valid))[0] if rows.valid.any() else before
        is_outdated = not before.admits(rows.y[rows.valid])
        return self._keeping(table[:count], rows.valid)._replace(fit=fit), count, is_outdated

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
