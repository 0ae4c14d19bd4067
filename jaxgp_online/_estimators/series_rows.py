"""Reading a forecaster's arguments, with errors that name the row."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np

from .._base.rows import Data, is_missing
from .._forecasting.clock import shown
from .._forecasting.periods import MOST_PERIODS
from .._forecasting.series import Task
from .._frames.cells import CATEGORY, DATE, DURATION, NUMBER, UNKNOWN, plain, read_column
from .._frames.columns import Columns, read_inputs
from .._frames.containers import Typed, named_columns
from .._frames.text_column import BadCell

COUNTED = "counted"  # the kind of time of rows that were given none
MOST_INPUTS = 64
UNCHANGED = "The forecaster is as it was before this call."


def read_values(y: Data) -> np.ndarray:
    cells, kind, _ = _read("y", _single("y", y), NUMBER)
    if kind != NUMBER or not len(cells):
        raise ValueError("y must hold a number for each row, and at least one row.")
    return cells


def read_times(time: Data, kind: str, way: str) -> tuple[np.ndarray, str, str]:
    """Their cells, and the kind and the way of writing that they show."""
    column = time.to_series() if hasattr(time, "to_series") else _single("time", time)
    cells, kind, way = _read("time", column, kind, way)
    if kind == CATEGORY:
        raise ValueError(
            "time must hold dates, durations or numbers, but holds other text or categories. "
            "Write dates as 2024-01-31 or 2024-01, or convert them first."
        )
    if (is_gap := np.isnan(cells)).any():
        raise ValueError(
            f"The time of row {is_gap.argmax()} (counting from 0) is missing. Give it one, or "
            f"leave the row out; only values may be missing. {UNCHANGED}"
        )
    if kind == NUMBER and _spell_dates(np.unique(cells)):
        raise ValueError(
            f"Times such as {cells[0]:.0f} seem to be dates without separators, which are unevenly "
            "spaced as numbers. Convert them to dates, or write them as 2024-01-31 or 2024-01."
        )
    return cells, kind, way


def own_times(y: Data) -> Data:
    """A pandas index that holds times. Row labels that filtering or sorting has left do not."""
    if callable(index := getattr(y, "index", None)) or index is None:
        return None
    if index.nlevels > 1:
        raise ValueError("y has a MultiIndex. Pass its levels as `time` and `series`.")
    if index.dtype.kind in "iu":
        is_run = type(index).__name__ != "RangeIndex" and (np.diff(index) == 1).all()
        return index if index.name is not None or (is_run and len(index) > 1) else None
    is_text = len(index) and isinstance(index[0], str)
    return None if is_text and _kind_of(index) == CATEGORY else index


def zone_of(time: Data) -> str:
    dtype = getattr(time, "dtype", None)
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    if zone is None and isinstance(time, list | tuple | np.ndarray) and np.ndim(time[:1]) == 1:
        zone = getattr(time[0], "tzinfo", None)
    return str(zone or "")


def read_groups(series: Data) -> dict[Hashable, np.ndarray]:
    """The rows of each series, in the order of their first rows."""
    column, groups = _single("series", series), {}  # type: ignore[var-annotated]
    for row, name in enumerate(column.to_list() if hasattr(column, "to_list") else column):
        groups.setdefault(name, []).append(row)
    for name, rows in groups.items():
        if is_missing(name) or name != name:
            raise ValueError(f"The series of row {rows[0]} is missing. Name it. {UNCHANGED}")
    names = (name.item() if isinstance(name, np.number) else plain(name) for name in groups)
    pairs = zip(names, groups.values(), strict=True)
    return {n if type(n) in (int, float, bool) else str(n): np.array(rows) for n, rows in pairs}


def read_known_inputs(X: Data, columns: Columns | None, count: int) -> tuple[np.ndarray, Columns]:
    """The cells of `X`, which has the `columns` of the first call, or `count` rows of none."""
    if columns is not None and (X is None) != (columns.width == 0):
        had = f"the inputs {list(columns.keys)}" if columns.width else "no inputs"
        remedy = "Give X, with NaN where a value is not known" if X is None else "Leave out X"
        raise ValueError(f"The forecaster has learnt with {had}. {remedy}, or `fit` it anew.")
    if X is None:
        return np.zeros((count, 0)), Columns.of(0, ())
    if named_columns(X) is None and np.ndim(X) == 1:
        X = X.to_frame() if hasattr(X, "to_frame") else [[value] for value in X]
    if columns and named_columns(X) is None and np.shape(X)[1:] != (columns.width,):
        raise ValueError(f"X must have {columns.width} column(s), but has shape {np.shape(X)}.")
    cells, columns = read_inputs(None, X, columns)
    if columns.width > MOST_INPUTS:
        raise ValueError(
            f"X has {columns.width:,} columns, but the limit is {MOST_INPUTS}. Select some."
        )
    if DATE in columns.kinds:
        name = columns.keys[columns.kinds.index(DATE)]
        raise ValueError(
            f"The input {name!r} holds dates. If they date X's rows, make them its index, with "
            f"`X.set_index({name!r})`; or else leave them out, or turn them into numbers."
        )
    return cells, columns


def matched(cells: np.ndarray, X: Data, times: np.ndarray, task: Task, way: str) -> np.ndarray:
    """The `cells` of `X` at each of these times, if a pandas index dates its rows."""
    index = getattr(X, "index", None)
    if task.time_kind != DATE or getattr(index, "nlevels", 0) != 1 or _kind_of(index) != DATE:
        return cells
    own = read_times(index, DATE, way)[0]
    if np.array_equal(own, times):
        return cells
    order = np.argsort(own)
    places = order[np.searchsorted(own, times, sorter=order).clip(max=len(own) - 1)]
    if (is_lacking := own[places] != times).any() or not np.diff(own[order]).all():
        first = shown(times[is_lacking][:1], DATE, task.zone)
        fault = (
            f"lacks {first[0]}" if len(first) else "repeats dates, in another order than the rows"
        )
        raise ValueError(
            f"X's index {fault}. Give X a row for each time, or to match its rows by position, "
            f"pass `X.reset_index(drop=True)`. {UNCHANGED}"
        )
    return cells[places]


def read_periods(periods: Any) -> tuple[tuple[float, bool], ...] | None:
    """Each with whether it is in seconds, or None to find them."""
    if isinstance(periods, str) and periods == "auto":
        return None
    is_list = np.iterable(periods) and not isinstance(periods, str)
    read = []
    for period in periods if is_list else [periods] * (periods is not None):
        is_steps = isinstance(period, Real) and not isinstance(period, np.timedelta64)
        try:
            (size,), kind, _ = read_column([period], UNKNOWN)
        except (TypeError, ValueError):
            size, kind = np.nan, UNKNOWN
        if not ((is_steps and size >= 1) or (kind == DURATION and size > 0)):
            raise ValueError(
                'periods must be "auto", or list numbers of steps from 1, such as [7, 365.25], or '
                f'durations, such as timedelta(days=7) or "7 days"; but it holds {period!r}.'
            )
        read.append((float(size), not is_steps))
    if len(read) > 2 * MOST_PERIODS:
        raise ValueError(f"There are {len(read)} periods, but the limit is {2 * MOST_PERIODS}.")
    return tuple(read)


def _kind_of(index: Data) -> str:
    return _read("time", index[:99].to_series(), UNKNOWN)[1]


def _single(name: str, values: Data) -> Data:
    if isinstance(values, Typed):
        return values
    if (named := named_columns(values)) is not None and len(named) == 1:
        return next(iter(named.values()))
    values = list(values) if isinstance(values, range) else values
    shape = getattr(values, "shape", None) or np.shape(values)
    if (len(shape) > 1 and shape[1:] != (1,)) or named:
        raise ValueError(
            f"{name} must be one column, but has shape {shape}. For several series, stack them in "
            "one long column, and name each row's in `series`."
        )
    return np.ravel(values) if len(shape) != 1 else values


def _read(name: str, column: Data, kind: str, way: str = "") -> tuple[np.ndarray, str, str]:
    try:
        return read_column(column, kind, way)
    except BadCell as error:
        row, value, fault = error.args
        remedy = "use NaN for a missing value" if name == "y" else "convert the column first"
        held = f" The times have been {kind}s." * (name != "y" and kind in (DATE, NUMBER, DURATION))
        raise ValueError(
            f"{name} holds {str(value)!r} at row {row} (counting from 0), which {fault}.{held} "
            f"Correct it, or {remedy}. {UNCHANGED}"
        ) from None


def _spell_dates(times: np.ndarray) -> bool:
    """Whether they are all like 202401 or 20240131, and run past the end of a year or month."""
    months = times // 100 if times[0] > 1e7 else times
    are_dates = (months > 180_000) & (months < 220_000) & (abs(months % 100 - 6.5) < 6)
    return bool(np.ptp(times // 100) and (are_dates & (abs(times % 100 - 16) < 16)).all())
