"""Forecasts from earlier cutoffs, beside what then happened."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..._base.parameters import warn
from ..._forecasting.clock import Clock
from ..._forecasting.series import Series, Task
from .future import rows_ahead
from .jobs import spread
from .names import among
from .results import Columnar, forecast_columns
from .state import Panel, Tables
from .times import places_of

_LEAST_ROWS = 3  # with a value, up to a cutoff


class Plan(NamedTuple):
    horizon: int
    windows: int
    step: int  # rows from one cutoff to the next
    levels: np.ndarray


class Window(NamedTuple):
    name: Hashable
    columns: Columnar
    clock: Clock  # this and the periods are those of the rows up to the cutoff
    periods: tuple[float, ...]


def backtest(panel: Panel, tables: Tables, plan: Plan, n_jobs: int | None) -> list[Window]:
    """By series, and then by cutoff. The panel's series are empty, and each window starts so."""
    cutoffs = {name: _cutoffs(table, plan) for name, table in tables.items()}
    jobs = [
        (panel.series[name], panel.task, table, cutoff, plan)
        for name, table in tables.items()
        for cutoff in cutoffs[name]
    ]
    needed = _LEAST_ROWS + plan.horizon + (plan.windows - 1) * plan.step
    need = f"{plan.windows} window(s) of {plan.horizon} step(s) need {needed:,} rows"
    if not jobs:
        longest = max(map(len, tables.values()))
        raise ValueError(f"{need}, but no series has over {longest:,}. Shorten the horizon.")
    if short := [name for name in tables if len(cutoffs[name]) < plan.windows]:
        warn(f"{need}, so the earliest were left out{among(short)}.")
    return spread(_window, jobs, n_jobs)


def _cutoffs(table: np.ndarray, plan: Plan) -> np.ndarray:
    """The last window ends at the series' last value."""
    known = table[~np.isnan(table[:, -1]), 0]
    if len(known) < _LEAST_ROWS:
        return np.zeros(0)
    times = np.unique(table[table[:, 0] <= known[-1], 0])
    places = np.arange(len(times) - plan.horizon - 1, -1, -plan.step)[: plan.windows]
    cutoffs = times[places[::-1]]
    return cutoffs[cutoffs >= known[_LEAST_ROWS - 1]]


def _window(empty: Series, task: Task, table: np.ndarray, cutoff: float, plan: Plan) -> Window:
    is_past = table[:, 0] <= cutoff
    one = empty.learn(task, table[is_past])
    later = table[~is_past]
    times, firsts, groups = np.unique(later[:, 0], return_index=True, return_inverse=True)
    if task.input_kinds or not one.clock.grid.is_regular:
        # The later rows are the future's table: only they have the inputs, or show the times.
        cells = later[firsts[rows_ahead(one, times, plan.horizon)], :-1]
    else:
        cells = one.clock.following(one.last, plan.horizon)[:, None]
    places = places_of(cells[:, 0], times, 0)
    actual = np.where(places >= 0, _means(later[:, -1], groups)[places], np.nan)
    columns = forecast_columns(one, cells, plan.levels)
    front = {"cutoff": np.full(len(cells), cutoff), "time": columns.pop("time"), "y": actual}
    return Window(one.name, front | columns, one.clock, one.fit.periods if one.fit else ())


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of the known values at each time, since a time may have several rows."""
    counts = np.bincount(groups, ~np.isnan(values))
    return np.bincount(groups, np.nan_to_num(values)) / np.where(counts, counts, np.nan)
