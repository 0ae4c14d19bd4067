"""From a call's arguments to each series' rows: the time, the inputs and the value, in order."""

import numpy as np

from ..._base.parameters import warn
from ..._forecasting.clock import Clock
from ..._forecasting.series import Series
from ..._frames.cells import DATE
from . import absent
from .arguments import Arguments, Roles, roles_of
from .columns import read_values
from .join import BY_POSITION, InputTable, JoinError, Wanted, read_input_table
from .names import Groups, known_as, of_series, read_groups
from .results import check_key_labels
from .state import UNCHANGED, Labels, Panel, Tables
from .times import COUNTED, TimeFormat, places_of, read_times, spelt

_FEW_ROWS = 8


def read_rows(panel: Panel, arguments: Arguments) -> tuple[Panel, Tables]:
    """The rows by series, and the panel with an empty series for each new name.

    A panel with no series has learnt nothing, and takes its columns from these rows.
    """
    old = panel if panel.series else None
    roles = roles_of(arguments, old)
    values = read_values(roles.y)
    if not old and len(values) > 1 and np.isnan(values).all():
        raise ValueError("Every value of y is missing. Give at least one.")
    groups = _read_groups(roles, old, len(values))
    times, format = None, TimeFormat(panel.task.time_kind, panel.task.zone, panel.way)
    if roles.time is not None:
        times, format = read_times(roles.time, format)
        _check_count("time", len(times), len(values))
    elif not old:
        format = TimeFormat(COUNTED)
    if panel.task.holidays and format.kind != DATE:
        raise ValueError("holidays needs rows that have dates. Give those as `time`, or drop it.")

    labels = _merged(roles.labels, panel.labels) if old else roles.labels
    wanted = Wanted(labels, groups, format, old and old.inputs)
    inputs = read_input_table(roles.X, wanted, len(values))
    task = panel.task._replace(time_kind=format.kind, input_kinds=inputs.columns.kinds)
    panel = panel._replace(task=task, way=format.way, inputs=inputs.columns, labels=labels)
    panel = _with_new_series(panel.in_zone(format.zone), groups, times)

    cells = _inputs_by_row(inputs, groups, times, len(values))
    if times is None:
        times = _following_times(panel, groups, len(values))
    elif not old and any(len(r) > _FEW_ROWS and _mostly_repeat(times[r]) for r in groups.values()):
        warn(
            "Most times repeat, so the forecast is of one row at a time, and not of their total. "
            "If these rows hold several series, give `series` every column that tells them apart."
        )
    table = np.column_stack([times, cells, values])
    tables = {name: _in_order(table[rows]) for name, rows in groups.items()}
    if panel.absent == "zero" and format.kind != COUNTED:
        return absent.with_zeros(panel, tables, inputs)
    return panel, tables


def _read_groups(roles: Roles, old: Panel | None, count: int) -> Groups:
    keys, labels = roles.keys, roles.labels.keys
    if old and len(keys) != len(old.labels.keys):
        if keys and old.labels.keys:
            raise ValueError(
                f"The series have been named by {len(old.labels.keys)} column(s), but `series` has "
                f"{len(keys)}. Give the same ones, or `fit` anew."
            )
        remedy = "Leave out `series`" if keys else "Name each row's in `series`"
        raise ValueError(f"Every call must name the series, or none. {remedy}, or `fit` anew.")
    if not keys:
        return {None: np.arange(count)}
    check_key_labels(labels)
    if old and set(labels) == set(old.labels.keys):
        keys = [keys[labels.index(label)] for label in old.labels.keys]
    groups = read_groups(keys)
    _check_count("series", sum(map(len, groups.values())), count)
    renamed: Groups = {}
    for name, rows in zip(
        known_as(groups, old.series if old else ()), groups.values(), strict=True
    ):
        renamed[name] = np.sort(np.r_[renamed[name], rows]) if name in renamed else rows
    return renamed


def _merged(new: Labels, old: Labels) -> Labels:
    """The first names stay, but a column that had none takes one."""
    keys = new.keys if old.keys == (None,) else old.keys
    return Labels(new.time if old.time is None else old.time, keys)


def _with_new_series(panel: Panel, groups: Groups, times: np.ndarray | None) -> Panel:
    if not (new := [name for name in groups if name not in panel.series]):
        return panel
    if times is None and panel.task.time_kind != COUNTED:
        raise ValueError(f"The series {new[0]!r} is new, so its rows need a `time`.")
    # A series finds its own calendar from its second row on. Until then it borrows one.
    longest = max(groups.values(), key=len)
    if panel.series:
        clock = max(panel.series.values(), key=lambda one: one.seen).clock
    else:
        some = np.zeros(1) if times is None else times[longest]
        clock = Clock.of(some, panel.task.time_kind, panel.task.zone)
    empty = {name: Series.empty(name, 1 + panel.inputs.width, clock) for name in new}
    return panel._replace(series=panel.series | empty)


def _following_times(panel: Panel, groups: Groups, count: int) -> np.ndarray:
    """For rows that were given none, each of which is its series' next step."""
    times = np.empty(count)
    for name, rows in groups.items():
        one = panel.series[name]
        times[rows] = one.clock.following(one.last, len(rows)) if one.seen else range(len(rows))
    return times


def _inputs_by_row(
    inputs: InputTable, groups: Groups, times: np.ndarray | None, count: int
) -> np.ndarray:
    if times is None or inputs.times is None or _are_aligned(inputs, groups, times):
        return _inputs_in_turn(inputs, groups, count)
    cells = np.empty((count, inputs.columns.width))
    for name, rows in groups.items():
        own_times, own_cells = inputs.dated(name)
        places = places_of(times[rows], own_times, 0)
        if places.min() < 0 and inputs.may_be_labels:
            return _inputs_in_turn(inputs, groups, count)
        if places.min() < 0:
            time = spelt(times[rows][places < 0].min(), inputs.format.kind, inputs.format.zone)
            remedy = f"Give X a row for each time. {BY_POSITION} {UNCHANGED}"
            raise JoinError(f"X lacks {time}{of_series(name)}", remedy)
        cells[rows] = own_cells[places]
    return cells


def _are_aligned(inputs: InputTable, groups: Groups, times: np.ndarray) -> bool:
    """Whether each row of inputs is for the row of values in its place, even if times repeat."""
    assert inputs.times is not None
    if not np.array_equal(inputs.times, times):
        return False
    own = inputs.groups
    return own is None or all(np.isin(rows, own[name]).all() for name, rows in groups.items())


def _inputs_in_turn(inputs: InputTable, groups: Groups, count: int) -> np.ndarray:
    """Each series' rows go with its rows of inputs, or else all rows with all, in their order."""
    _check_count("X", len(inputs.cells), count)
    own = inputs.groups
    if own is None or all(np.isin(rows, own[name]).all() for name, rows in groups.items()):
        return inputs.cells
    cells = np.empty_like(inputs.cells)
    for name, rows in groups.items():
        _check_count(f"X, for the series {name!r},", len(own[name]), len(rows))
        cells[rows] = inputs.cells[own[name]]
    return cells


def _in_order(table: np.ndarray) -> np.ndarray:
    """Rows of one time are sorted by value, so that the order they came in does not matter."""
    return table if len(table) == 1 else table[np.lexsort(table.T[::-1])]


def _mostly_repeat(times: np.ndarray) -> bool:
    return 2 * len(np.unique(times)) <= len(times)


def _check_count(argument: str, count: int, wanted: int) -> None:
    if count != wanted:
        raise ValueError(f"y has {wanted} rows but {argument} has {count}. Give one each.")
