"""Which column plays which part in a call, whether it is given, named, or left to an index."""

from collections.abc import Hashable
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ..._base.parameters import warn
from ..._base.rows import Data
from ..._frames.cells import CATEGORY, DATE, DURATION, NUMBER, UNKNOWN
from ..._frames.columns import length_of
from ..._frames.containers import named_columns, typed
from .columns import Frame, is_unnamed, label_of, levels_of, single
from .state import Labels, Panel
from .times import COUNTED, kind_of

_YEARS = (1600, 2200)
_MOST_LISTED = 30

Named = dict[Hashable, Data]


class Arguments(NamedTuple):
    """Those of `fit`."""

    y: Data
    time: Data = None
    series: Data = None
    X: Data = None
    data: Data = None


class Roles(NamedTuple):
    y: Data
    time: Data  # or None
    keys: list[Data]
    X: Data
    labels: Labels


def roles_of(arguments: Arguments, old: Panel | None) -> Roles:
    y, time, series, X, data = arguments
    frame = _index_of(y) if data is None else Frame.of(data)
    if frame is None:
        raise TypeError(f"data must be a table with named columns, but got {type(data).__name__}.")
    if old and data is not None:
        time, series, X = _as_before(arguments, frame, old)

    target = _named("y", y, frame)
    inputs = _named("X", X, frame) if data is not None else None
    if target and inputs and (both := target.keys() & inputs.keys()):
        raise ValueError(f"{both.pop()!r} is both y and an input, but it is not known in advance.")
    keys = {} if series is None else _named("series", series, frame)
    if keys is None:
        keys = _given_keys(series)
    times = {} if time is None else _named("time", time, frame)
    if times is None:
        times = {label_of(time): single("time", time)}

    kind = old.task.time_kind if old else UNKNOWN
    if times and kind == COUNTED:
        raise ValueError("The earlier rows had no time. Leave out `time`, or `fit` anew.")
    if not times and kind != COUNTED:
        taken = {*keys, *(target or ()), *(inputs or ())}
        times = _own_time(frame, taken, old)
    if series is None and times.keys() & frame.levels.keys():
        keys = _own_keys(frame, times, old)

    time_label = next(iter(times), None)
    return Roles(
        y if target is None else single("y", target),
        single("time", times) if times else None,
        list(keys.values()),
        X if inputs is None else inputs or None,
        Labels(time_label, _key_labels(keys)),
    )


def _index_of(y: Data) -> Frame:
    frame = Frame.of(y)
    return Frame({}, frame.levels if frame else levels_of(y))


def _as_before(arguments: Arguments, frame: Frame, old: Panel) -> tuple[Data, Data, Data]:
    """A later table's time, keys and inputs need not be named again."""
    _, time, series, X, _ = arguments
    has = frame.all.keys()
    if time is None and not is_unnamed(old.labels.time) and old.labels.time in has:
        time = old.labels.time
    if series is None and old.labels.keys and has >= set(old.labels.keys):
        series = list(old.labels.keys)
    if X is None and old.inputs.labels and has >= set(old.inputs.labels):
        X = list(old.inputs.labels)
    return time, series, X


def _named(argument: str, value: Data, frame: Frame) -> Named | None:
    """The columns that `value` names. None if it is itself the data."""
    columns = frame.all
    is_list = isinstance(value, list | tuple) and argument in ("series", "X")
    labels = list(value) if is_list else [value]
    if not all(isinstance(label, str | Integral) for label in labels):
        return None
    if all(label in columns for label in labels) and len(set(labels)) == len(labels):
        return {label: columns[label] for label in labels}
    if not frame.columns or (is_list and len(labels) == frame.length):
        return None
    absent = next((label for label in labels if label not in columns), None)
    if absent is None:
        raise ValueError(f"{argument} names a column twice: {labels}.")
    listed = [label for label in columns if not is_unnamed(label)][:_MOST_LISTED]
    raise ValueError(f"{argument} names {absent!r}, but the columns of data are {listed}.")


def _given_keys(series: Data) -> Named:
    """One column, or several: in a table, a list, a MultiIndex, or a tuple for each row."""
    if getattr(series, "nlevels", 1) > 1:
        series = series.to_frame(index=False)
    if (named := named_columns(series)) is not None:
        return named
    columns = [series]
    if isinstance(series, list | tuple) and series:
        if isinstance(series[0], tuple):
            columns = [list(column) for column in zip(*series, strict=True)]
        elif length_of(series[0]) > 1:
            columns = list(series)
    labels = [label_of(column) for column in columns]
    if len(set(labels)) < len(labels):
        labels = [f"level_{place}" for place in range(len(labels))]
    return dict(zip(labels, columns, strict=True))


def _own_time(frame: Frame, taken: set[Hashable], old: Panel | None) -> Named:
    """An index level that holds times, or else a table's one column of dates."""
    levels = {label: level for label, level in frame.levels.items() if label not in taken}
    if len(frame.levels) > 1 and levels:
        return _time_level(levels)
    kinds = {label: kind_of(level) for label, level in levels.items()}
    if levels and set(kinds.values()) <= {DATE, DURATION}:
        return levels
    dated = [c for c in frame.columns if c not in taken and kind_of(frame.columns[c]) == DATE]
    if len(dated) > 1:
        raise ValueError(f"data has dates in {dated}. Name the rows' own in `time`.")
    if dated:
        return {dated[0]: frame.columns[dated[0]]}
    for label, level in levels.items():
        if kinds[label] == UNKNOWN or (kinds[label] == NUMBER and _counts_time(label, level, old)):
            return levels
    return {}


def _time_level(levels: Named) -> Named:
    """That of dates, or else the one of numbers among levels of names."""
    kinds = {label: kind_of(level) for label, level in levels.items()}
    dated = [label for label, kind in kinds.items() if kind in (DATE, DURATION)]
    found = dated or [label for label, kind in kinds.items() if kind != CATEGORY]
    if len(found) != 1:
        raise ValueError(
            "The rows have a MultiIndex, and which level is the time is not clear. Give its levels "
            "as `time` and `series`."
        )
    return {found[0]: levels[found[0]]}


def _counts_time(label: Hashable, level: Data, old: Panel | None) -> bool:
    """Whether an index of numbers holds times, and not row labels that filtering has left."""
    if not is_unnamed(label):
        return True
    values = typed(single("time", level)).values
    if values.dtype.kind not in "iu":
        return True
    if (old and old.task.time_kind != NUMBER) or not len(values):
        return False
    gaps = np.diff(values.astype(np.int64))
    if _YEARS[0] <= values.min() and values.max() <= _YEARS[1]:
        if (gaps <= 0).any():
            warn(
                "The index may hold years or row labels, and is out of order, so each row was "
                "taken for one step. If it holds years, give it as `time`."
            )
        return bool((gaps > 0).all())
    is_run = len(values) > 1 and (gaps == 1).all()
    if not is_run or not hasattr(level, "nlevels") or type(level).__name__ == "RangeIndex":
        return False
    if old and values[0] <= max(one.last[0] for one in old.series.values()):
        raise ValueError(
            f"The index goes back to {values[0]}, and may hold times or row labels. To correct "
            "earlier rows, give it as `time`. For the next steps, use `reset_index(drop=True)`."
        )
    return True


def _own_keys(frame: Frame, times: Named, old: Panel | None) -> Named:
    """The levels of an index beside its time."""
    if old and not old.labels.keys:
        return {}
    return {label: level for label, level in frame.levels.items() if label not in times}


def _key_labels(keys: Named) -> tuple[Hashable, ...]:
    """Several keys each need a name in the result, which they get as in pandas."""
    if len(keys) == 1:
        return tuple(None if is_unnamed(label) else label for label in keys)
    return tuple(f"level_{i}" if is_unnamed(label) else label for i, label in enumerate(keys))
