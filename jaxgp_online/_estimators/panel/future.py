"""The times to forecast for each series, and its inputs at those."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..._base.rows import Data
from ..._forecasting.calendars.weekly import Weekly
from ..._forecasting.series import Series
from .join import BY_POSITION, InputTable, JoinError, Wanted, read_input_table
from .kept import complete_times
from .names import of_series
from .options import read_horizon
from .state import Panel
from .times import TimeFormat, places_of, spelt

_SPARE_STEPS = 16  # beyond twice the horizon, among which a future with holes may have its rows
_LEAST_ROWS = 8  # that show a series to keep strictly to its calendar


class Future(NamedTuple):
    panel: Panel  # with what the future has shown of its zone
    cells: np.ndarray  # by series and step: the time, and then the inputs
    skip: str = ""  # a warning, if it leaves out a step of a series that has never done so


def read_future(panel: Panel, horizon: int, X: Data) -> Future:
    horizon = read_horizon(horizon, len(panel.series))
    format = TimeFormat(panel.task.time_kind, panel.task.zone, panel.way)
    table = read_input_table(X, Wanted(panel.labels, panel.series, format, panel.inputs), horizon)
    panel = panel.in_zone(table.format.zone)
    cells = np.empty((len(panel.series), horizon, 1 + panel.inputs.width))
    for index, one in enumerate(panel.series.values()):
        cells[index, :, 0] = one.clock.following(one.last, horizon)
    if table.times is None or (
        table.may_be_labels and not np.isin(cells[..., 0], table.times).all()
    ):
        cells[..., 1:] = _in_turn(table, list(panel.series), horizon)
        return Future(panel, cells)

    skip = ""
    shared = table.dated(None) if table.groups is None else None
    for index, one in enumerate(panel.series.values()):
        times, inputs = shared or table.dated(one.name)
        steps, rows = cells[index, :, 0], rows_ahead(one, times, horizon)
        lacking = np.flatnonzero(places_of(steps, times, one.clock.tolerance) < 0)
        if len(lacking):
            time = spelt(steps[lacking[0]], one.clock.kind, one.clock.zone)
            fault = f"X lacks {time}{of_series(one.name)}: no row is for step {lacking[0] + 1}"
            _check_named_times(one, times[rows], horizon, fault)
            if not skip and _has_every_step(one):
                skip = f"{fault}. The forecast is for the times that X has."
        cells[index] = np.column_stack([times[rows], inputs[rows]])
    return Future(panel, cells, skip)


def rows_ahead(one: Series, times: np.ndarray, horizon: int) -> np.ndarray:
    """Which of these distinct times, in order, to forecast. There may be too few.

    They are the first that are steps of the series' calendar. If that leaves too few, they are the
    first of all that follow its latest row.
    """
    clock = one.clock
    count = 2 * horizon + _SPARE_STEPS if clock.grid.is_regular else horizon
    rows = places_of(clock.following(one.last, count), times, clock.tolerance)
    if len(rows := rows[rows >= 0]) >= horizon:
        return rows[:horizon]
    return np.flatnonzero(times > one.last[0])[:horizon]


def _check_named_times(one: Series, times: np.ndarray, horizon: int, fault: str) -> None:
    """Month ends for a series of month starts would be read a month late, so they are refused."""
    if len(times) < horizon:
        fault += f", and it has {len(times)} later row(s) for a horizon of {horizon}"
        raise JoinError(fault, f"Add the rows, or shorten the horizon. {BY_POSITION}")
    past = complete_times(one)
    is_strict = one.clock.grid.is_regular and len(past) >= _LEAST_ROWS
    are_steps = one.clock.holds(times)
    if is_strict and are_steps.mean() < 0.5 and one.clock.holds(past).mean() > 0.99:
        time = spelt(times[~are_steps][0], one.clock.kind, one.clock.zone)
        fault += f", and its times, such as {time}, fall between the series' steps"
        raise JoinError(fault, f"Date its rows as the earlier ones were. {BY_POSITION}")


def _has_every_step(one: Series) -> bool:
    """A series that has closed before may well close again, so that is no cause for a warning."""
    if not one.clock.grid.is_regular or isinstance(one.clock.grid, Weekly):
        return False
    past = np.unique(complete_times(one))
    return len(past) > one.clock.steps_between(past[0], past[-1]) + 0.5


def _in_turn(table: InputTable, names: list[Hashable], horizon: int) -> np.ndarray:
    """The inputs of a table that has no times, whose rows are the steps in order."""
    if table.groups is not None:
        for name in names:
            if (count := len(table.groups[name])) < horizon:
                fault = (
                    f"X has {count} row(s){of_series(name)}, for {horizon} step(s), and no times"
                )
                raise JoinError(fault, "Give it one for each step, or a column of times.")
        return table.cells[np.array([table.groups[name][:horizon] for name in names])]
    count = len(table.cells)
    if count not in (horizon, horizon * len(names)):
        fault = f"X has {count} rows, but needs one for each of the {horizon} step(s)"
        if len(names) > 1:
            fault += f", or {horizon * len(names)}: those of each series in turn"
        raise JoinError(fault, "Or give it the columns of times and series that `fit` had.")
    return table.cells.reshape(count // horizon, horizon, table.columns.width)
