"""Learning a call's rows, which may be new, late, corrected, or the same as before."""

from typing import Any, NamedTuple

import numpy as np

from ..._forecasting.clock import Clock
from ..._forecasting.holidays import read_holidays
from ..._forecasting.series import KEPT_ROWS, Series, Task
from .absent import warn_of_absent_steps
from .jobs import spread
from .kept import complete_from, kept_rows
from .names import of_series
from .state import UNCHANGED, Panel, Tables
from .times import spelt


class Tally(NamedTuple):
    """What became of the rows that were no later than the latest of their series."""

    repeated: int = 0
    revised: int = 0
    too_old: int = 0
    first_too_old: str = ""  # in words


def learn(
    panel: Panel, tables: Tables, n_jobs: int | None, skips_old: bool = False
) -> tuple[Panel, Tally]:
    """Rows older than the kept ones are an error, unless it `skips_old` ones."""
    jobs, tally = {}, Tally()
    for name, table in tables.items():
        one = panel.series[name]
        revises = _goes_back(one, table)
        if revises:
            table, tally = _news(one, table, tally)
        if len(table):
            jobs[name] = one, panel.task, table, revises and table[0, 0] <= one.last[0]
    if tally.too_old and not skips_old:
        raise ValueError(
            f"The time {tally.first_too_old}. Leave out the {tally.too_old:,} row(s) that are so "
            f"old, or `fit` on all the rows. {UNCHANGED}"
        )
    learnt = dict(zip(jobs, spread(updated, list(jobs.values()), n_jobs), strict=True))
    if panel.absent == "missing":
        # A stream is looked at each time that it has doubled.
        before = {name: panel.series[name].seen.bit_length() for name in learnt}
        warn_of_absent_steps(
            [one for n, one in learnt.items() if one.seen.bit_length() > before[n]]
        )
    return panel._replace(series=panel.series | learnt), tally


def with_holidays(panel: Panel, given: Any, n_jobs: int | None) -> Panel:
    """If these are not the holidays that it has learnt with, every series is tuned again."""
    known = panel.task.holidays
    if known and isinstance(given, str) and given == known.country:
        return panel
    if (holidays := read_holidays(given)) == known:
        return panel
    task = panel.task._replace(holidays=holidays)
    series = spread(Series.tuned, [(one, task) for one in panel.series.values()], n_jobs)
    return panel._replace(task=task, series=dict(zip(panel.series, series, strict=True)))


def updated(one: Series, task: Task, table: np.ndarray, revises: bool) -> Series:
    if not one.seen:
        return one.learn(task, table)
    if revises:
        return _revised(one, task, table)
    expected = one.clock.following(one.last, len(table))
    one = one.learn(task, table)
    if np.array_equal(table[:, 0], expected) or not _calendar_has_changed(one):
        return one
    return one.tuned(task)


def _goes_back(one: Series, table: np.ndarray) -> bool:
    """Where a series has several rows at a time, more may come for the latest and correct none."""
    if not one.seen or table[0, 0] != one.last[0]:
        return bool(one.seen and table[0, 0] < one.last[0])
    kept = kept_rows(one)
    latest = kept[kept[:, 0] == one.last[0]]
    is_resent = np.isin(latest[:, -1], table[table[:, 0] == one.last[0], -1]).all()
    return bool(is_resent or np.diff(kept[:, 0]).all())


def _news(one: Series, table: np.ndarray, tally: Tally) -> tuple[np.ndarray, Tally]:
    """The rows that change something. A blank never wipes out a value that is known."""
    kept, times = kept_rows(one), table[:, 0]
    kept = kept[np.isin(kept[:, 0], times)]
    is_past = times <= one.last[0]
    has_value = np.isin(times, times[~np.isnan(table[:, -1])])
    is_blank = ~has_value & np.isin(times, kept[:, 0])
    is_repeated = is_past & (is_blank | ~np.isin(times, _differing_times(kept, table[is_past])))

    oldest = kept_rows(one)[start, 0] if (start := complete_from(one)) else -np.inf
    is_too_old = ~is_repeated & (times <= oldest)
    is_repeated |= is_too_old & ~has_value
    is_too_old &= has_value
    first_too_old = tally.first_too_old
    if is_too_old.any() and not first_too_old:
        time, limit = (
            spelt(t, one.clock.kind, one.clock.zone) for t in (times[is_too_old][0], oldest)
        )
        first_too_old = (
            f"{time}{of_series(one.name)} is too old to learn, since the rows are kept only after "
            f"{limit}"
        )
    is_news = ~is_repeated & ~is_too_old
    return table[is_news], Tally(
        tally.repeated + int(is_repeated.sum()),
        tally.revised + int(np.sum(is_news & is_past)),
        tally.too_old + int(is_too_old.sum()),
        first_too_old,
    )


def _differing_times(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The times at which two tables do not have the same rows."""
    both = np.nan_to_num(np.vstack([first, second]), nan=np.inf)  # NaN would not equal itself
    distinct, places = np.unique(both, axis=0, return_inverse=True)
    signs = np.repeat([1, -1], [len(first), len(second)])
    return distinct[np.bincount(places.ravel(), signs) != 0, 0]


def _revised(one: Series, task: Task, table: np.ndarray) -> Series:
    """Learnt anew from its kept rows, in which these take the place of any at their times."""
    start = complete_from(one)
    recent = kept_rows(one)[start:]
    merged = np.vstack([recent[~np.isin(recent[:, 0], table[:, 0])], table])
    merged = merged[np.argsort(merged[:, 0], kind="stable")]
    blank = Series.empty(one.name, one.kept.width, one.clock)
    older = blank._replace(kept=one.kept.take(slice(start)), seen=one.seen - len(recent))
    return older.learn(task, merged)


def _calendar_has_changed(one: Series) -> bool:
    """A shop that starts to open at weekends should not have to wait for the next tuning."""
    if not one.clock.grid.is_regular:
        return False
    clock = Clock.of(kept_rows(one)[-KEPT_ROWS:, 0], one.clock.kind, one.clock.zone)
    return clock.grid.is_regular and not clock.agrees_with(one.clock, one.last)
