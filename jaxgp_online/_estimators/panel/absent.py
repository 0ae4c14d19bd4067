"""Steps that have no row. An export of sales leaves out the days on which nothing was sold."""

from collections.abc import Hashable

import numpy as np

from ..._base.parameters import warn
from ..._forecasting.calendars.even import is_grid
from ..._forecasting.calendars.weekly import Weekly
from ..._forecasting.clock import Clock
from ..._forecasting.series import KEPT_ROWS, Series
from .join import InputTable
from .kept import complete_times
from .names import among
from .state import UNCHANGED, Panel, Tables
from .times import places_of

MOST_ZEROS = 50_000_000
_MANY_ABSENT, _LEAST_ABSENT = 0.1, 5  # as a share of the steps, and in all


def with_zeros(panel: Panel, tables: Tables, inputs: InputTable) -> tuple[Panel, Tables]:
    """With a zero at each absent step, from a series' first row to the latest value of any.

    The series share one calendar, since one that seldom sells cannot show its own.
    """
    longest = max(panel.series.values(), key=lambda one: one.seen)
    pooled = [complete_times(longest), *(table[:, 0] for table in tables.values())]
    if (clock := _shared_clock(panel, np.unique(np.concatenate(pooled)))) is None:
        return panel, tables
    has_changed = bool(longest.seen) and not clock.agrees_with(longest.clock, longest.last)

    empty = np.zeros((0, panel.inputs.width + 2))
    tables = {name: tables.get(name, empty) for name in panel.series}
    starts = {n: _start(panel.series[n], table, has_changed) for n, table in tables.items()}
    first, end = min(starts.values()), _latest_value(panel, tables)
    count = len(tables) * clock.steps_between(first, max(first, end))
    if count > MOST_ZEROS:
        raise ValueError(
            f'absent="zero" would make up to {count:,.0f} rows, but the limit is {MOST_ZEROS:,}. '
            f"Look for a mistyped time, or sum the rows by day or week. {UNCHANGED}"
        )
    steps = clock.between(first, end) if first < end else np.zeros(0)
    has_inputs = _can_look_up(inputs)
    filled, series = {}, dict(panel.series)
    for name, table in tables.items():
        one = series[name]
        given = np.union1d(table[:, 0], complete_times(one))
        times = steps[steps > starts[name]]
        times = times[places_of(times, given, clock.tolerance) < 0]
        zeros = np.full((len(times), table.shape[1]), np.nan)
        zeros[:, 0], zeros[:, -1] = times, 0
        if has_inputs:
            zeros[:, 1:-1] = _inputs_at(times, inputs, name)
        if len(table := np.vstack([table, zeros])):
            filled[name] = table[np.argsort(table[:, 0], kind="stable")]
        if not one.seen:
            series[name] = one._replace(clock=clock)
    return panel._replace(series=series), filled


def warn_of_absent_steps(series: list[Series]) -> None:
    """Whole values that are never zero, with many steps left out, may be such an export."""
    if names := [one.name for one in series if _seems_to_omit_zeros(one)]:
        warn(
            "Many steps have no row, and the values are whole and never zero. Those steps were "
            'read as missing. If nothing was sold or counted then, pass absent="zero" (`--absent '
            f"zero`). If the values are unknown, rows of NaN say so{among(names)}."
        )


def _seems_to_omit_zeros(one: Series) -> bool:
    values = one.values[~np.isnan(one.values)]
    if len(values) < _LEAST_ABSENT or values.min() <= 0 or (values % 1).any():
        return False
    times = np.unique(complete_times(one))
    if len(times) < 2 or not np.ptp(np.diff(times)):
        return False
    clock = one.clock
    if not is_grid(np.diff(times), clock.grid.step):  # it may be too sparse to show its step
        clock = Clock.of(times, clock.kind, clock.zone, is_sparse=True)
    if not clock.grid.is_regular:
        return False
    steps = clock.steps_between(times[0], times[-1]) + 1
    if isinstance(clock.grid, Weekly):
        steps *= clock.grid.are_open.mean()
    return steps - len(times) >= max(_LEAST_ABSENT, _MANY_ABSENT * steps)


def _shared_clock(panel: Panel, times: np.ndarray) -> Clock | None:
    if len(times) < 2:
        return None
    times = times[-KEPT_ROWS:]
    clock = Clock.of(times, panel.task.time_kind, panel.task.zone, is_sparse=True)
    if not (clock.grid.is_regular or is_grid(np.diff(times), clock.grid.step)):
        raise ValueError(
            'absent="zero" needs steps to fill, but the times keep to no calendar. Sum the rows '
            f"by hour, day or week first. {UNCHANGED}"
        )
    if isinstance(clock.grid, Weekly):  # a day that has stopped selling sells nothing
        all_open = np.ones_like(clock.grid.are_open)
        clock = clock._replace(grid=clock.grid._replace(are_open=all_open))
    return clock


def _start(one: Series, table: np.ndarray, has_changed: bool) -> float:
    """The time after which a series may lack steps. On a new calendar, its past may too."""
    first_new = table[0, 0] if len(table) else np.inf
    if not one.seen:
        return first_new
    kept = complete_times(one)
    start = min(first_new, kept[0] if has_changed else kept[-1])
    return start if len(kept) == one.seen else max(start, kept[0])


def _latest_value(panel: Panel, tables: Tables) -> float:
    """Rows that await their value, such as a plan's, do not show that their time has passed."""
    latest = -np.inf
    for name, table in tables.items():
        one = panel.series[name]
        for times, values in (table[:, 0], table[:, -1]), (one.kept.table.values[:, 0], one.values):
            latest = times[~np.isnan(values)].max(initial=latest)
    return float(latest)


def _can_look_up(inputs: InputTable) -> bool:
    """Whether the inputs say which time and series each row is for, or are for all series."""
    if inputs.times is None or inputs.may_be_labels:
        return False
    return inputs.groups is not None or len(np.unique(inputs.times)) == len(inputs.times)


def _inputs_at(times: np.ndarray, inputs: InputTable, name: Hashable) -> np.ndarray:
    assert inputs.times is not None
    cells = np.full((len(times), inputs.columns.width), np.nan)
    rows = inputs.rows_of(name)
    rows = rows[np.argsort(inputs.times[rows])]
    places = places_of(times, inputs.times[rows], 0)
    is_found = places >= 0
    sources = rows[places[is_found]]
    cells[is_found] = inputs.cells[sources]
    return cells
