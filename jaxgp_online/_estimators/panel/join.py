"""A table of inputs, whose rows are found by the time and the series that it gives for each."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from ..._base.rows import Data
from ..._frames.cells import DATE, DURATION, NUMBER
from ..._frames.columns import Columns, read_inputs
from .columns import Frame, is_unnamed
from .names import Groups, known_as, of_series, parts_of, read_groups, spelling, values_of
from .state import UNCHANGED, Labels
from .times import TimeFormat, kind_of, read_times, spelt

MOST_INPUTS = 64
BY_POSITION = (
    "To match its rows by position, leave out its times and series: drop those columns, or for an "
    "index use `X.reset_index(drop=True)`."
)
_NO_ROWS = np.zeros(0, int)


class JoinError(ValueError):
    """Its arguments are the fault and the remedy, which the command words in its own way."""

    def __str__(self) -> str:
        return "{}. {}".format(*self.args)


class Wanted(NamedTuple):
    """What is known of the rows that need inputs."""

    labels: Labels
    names: Collection[Hashable]
    format: TimeFormat
    columns: Columns | None  # None until the first call has shown them


class InputTable(NamedTuple):
    cells: np.ndarray
    columns: Columns
    times: np.ndarray | None
    format: TimeFormat
    groups: Groups | None  # the rows for each wanted series, unless all series share all
    may_be_labels: bool = False  # whether the times may be no more than row labels

    def rows_of(self, name: Hashable) -> np.ndarray:
        return (
            np.arange(len(self.cells)) if self.groups is None else self.groups.get(name, _NO_ROWS)
        )

    def dated(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        """A series' times in order, each once, and the inputs at those."""
        assert self.times is not None
        rows = self.rows_of(name)
        rows = rows[np.argsort(self.times[rows], kind="stable")]
        times, cells = self.times[rows], self.cells[rows]
        repeats = np.flatnonzero(np.diff(times) == 0)
        if not len(repeats):
            return times, cells
        are_alike = np.isclose(cells[repeats], cells[repeats + 1], 0, 0, equal_nan=True).all(axis=1)
        if not are_alike.all():
            time = spelt(times[repeats[are_alike.argmin()]], self.format.kind, self.format.zone)
            raise JoinError(
                f"X repeats {time}{of_series(name)}, with other values",
                "Give it one row for each time and series, and the columns that name the series "
                f"under the names that `fit` had. {BY_POSITION} {UNCHANGED}",
            )
        return np.delete(times, repeats, 0), np.delete(cells, repeats, 0)


def read_input_table(X: Data, wanted: Wanted, count: int) -> InputTable:
    """With no `X`, it has `count` rows of no inputs."""
    learnt = wanted.columns
    if X is None:
        _check_presence(learnt, has_inputs=False)
        return InputTable(np.zeros((count, 0)), Columns.of(0, ()), None, wanted.format, None)
    frame = Frame.of(X)
    if frame is None and np.ndim(X) == 1:
        X = X.to_frame() if hasattr(X, "to_frame") else [[value] for value in X]
        frame = Frame.of(X)
    if frame is None:
        _check_presence(learnt, has_inputs=True)
        if learnt and np.shape(X)[1:] != (learnt.width,):
            raise ValueError(f"X must have {learnt.width} column(s), but has shape {np.shape(X)}.")
        return InputTable(*_read_cells(X, learnt), None, wanted.format, None)

    if not frame.length:
        raise JoinError("X has no rows", "Give it one for each series and step.")
    free = _free_columns(frame, learnt)
    time = _time_label(frame, free, wanted)
    free = {label: column for label, column in free.items() if label != time}
    keys = _key_labels(frame, free, wanted)
    times, format = None, wanted.format
    if time is not None:
        times, format = read_times(frame.all[time], wanted.format)
    groups = _groups(frame, keys, wanted.names) if keys else None

    inputs = _input_columns(frame, learnt, {time, *keys.values()} - {None})
    _check_presence(learnt, has_inputs=bool(inputs) or (times is None and groups is None))
    if inputs:
        cells, columns = _read_cells(inputs, learnt)
    else:
        cells, columns = np.zeros((frame.length, 0)), Columns.of(0, ())
    may_be_labels = is_unnamed(time) and format.kind == NUMBER
    return InputTable(cells, columns, times, format, groups, may_be_labels)


def _free_columns(frame: Frame, learnt: Columns | None) -> dict[Hashable, Data]:
    """The levels and columns that are known to be no inputs."""
    if learnt is None:
        return frame.levels
    if set(learnt.keys) <= frame.all.keys():
        return {label: column for label, column in frame.all.items() if label not in learnt.keys}
    # The inputs go by position, but none holds dates or has the name of a forecast's own column.
    return frame.levels | {
        label: column
        for label, column in frame.columns.items()
        if label in ("series", "time") or kind_of(column) == DATE
    }


def _time_label(frame: Frame, free: dict[Hashable, Data], wanted: Wanted) -> Hashable:
    """By the name that the time has had, or by that in a forecast, or by holding dates."""
    label, kind = wanted.labels.time, wanted.format.kind
    if kind not in (DATE, DURATION, NUMBER):
        return None
    if not is_unnamed(label) and label in frame.all:
        return label
    if "time" in free:
        return "time"
    if kind == NUMBER:
        # Numbers do not show that they are times, unless their place in an index does.
        numeric = [c for c in frame.levels if c in free and kind_of(free[c]) == NUMBER]
        numeric = [c for c in numeric if c not in wanted.labels.keys]
        if len(frame.levels) > 1:
            return numeric[-1] if numeric and is_unnamed(label) else None
        is_alike = label is None and numeric and not is_unnamed(numeric[0])
        return numeric[0] if is_alike or label in numeric else None
    found = [c for c in free if c not in wanted.labels.keys and kind_of(free[c]) == kind]
    found = [c for c in found if c in frame.levels] or found
    if len(found) > 1:
        name = "time" if is_unnamed(label) else label
        raise JoinError(f"X has times in {found}", f"Call the rows' own {name!r}.")
    return found[0] if found else None


def _key_labels(frame: Frame, free: dict[Hashable, Data], wanted: Wanted) -> dict[int, Hashable]:
    """The table's column for each key that it has, by that key's place in a name."""
    keys = wanted.labels.keys
    found = {i: key for i, key in enumerate(keys) if key is not None and key in frame.all}
    if len(keys) == 1 and not found and "series" in free:
        return {0: "series"}
    for place in (place for place in range(len(keys)) if place not in found):
        known = {spelling(parts_of(name)[place]) for name in wanted.names}
        others = [label for label in free if label not in found.values()]
        shares = {label: _share(frame, label, known) for label in others}
        if shares and max(shares.values()) >= 0.5:
            found[place] = max(shares, key=shares.__getitem__)
    return dict(sorted(found.items()))


def _share(frame: Frame, label: Hashable, known: set[Hashable]) -> float:
    """How far a column holds the known names and no others."""
    values = set(values_of(frame.all[label]))
    is_lone_level = is_unnamed(label) and len(frame.levels) == 1
    if is_lone_level and all(isinstance(value, int) for value in values):
        return 0.0  # row labels, which small whole names would match by chance
    spellings = set(map(spelling, values))
    shared = len(spellings & known)
    are_words = any(isinstance(value, str) for value in values)
    return shared / len(known if are_words else known | spellings)


def _groups(frame: Frame, keys: dict[int, Hashable], names: Collection[Hashable]) -> Groups:
    """A table that has only some of the keys serves every series that agrees in those."""
    groups = read_groups([frame.all[label] for label in keys.values()])
    parts = (tuple(parts_of(name)[place] for place in keys) for name in names)
    own = known_as((part if len(part) > 1 else part[0] for part in parts), groups)
    return {name: groups.get(key, _NO_ROWS) for name, key in zip(names, own, strict=True)}


def _input_columns(frame: Frame, learnt: Columns | None, keys: set[Hashable]) -> dict:
    """Other columns are ignored only beside keys. With none, they may be keys gone unnoticed."""
    if learnt and keys and set(learnt.keys) <= frame.all.keys():
        return {label: frame.all[label] for label in learnt.keys}
    inputs = {label: column for label, column in frame.columns.items() if label not in keys}
    if not (learnt and learnt.width) or inputs.keys() == set(learnt.keys):
        return inputs
    are_named = learnt.are_named and Columns.of(len(inputs), inputs).are_named
    if len(inputs) == learnt.width and not are_named:
        return dict(zip(learnt.keys, inputs.values(), strict=True))
    if lacking := [label for label in learnt.keys if label not in inputs]:
        fault = f"X lacks {lacking}, of the inputs {list(learnt.keys)}, and has {list(inputs)}"
        raise JoinError(fault, "Give it each input, with NaN where a value is not known.")
    extra = [label for label in inputs if label not in learnt.keys]
    raise JoinError(
        f"X has {extra} besides the inputs, and no time or series that the forecaster knows",
        "Call those columns as `fit` had them, or leave them out to match the rows by position.",
    )


def _read_cells(X: Data, learnt: Columns | None) -> tuple[np.ndarray, Columns]:
    cells, columns = read_inputs(None, X, learnt)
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


def _check_presence(learnt: Columns | None, has_inputs: bool) -> None:
    if learnt is None or has_inputs == bool(learnt.width):
        return
    if has_inputs:
        raise ValueError("The forecaster has learnt with no inputs. Leave out X, or `fit` it anew.")
    raise ValueError(
        f"The forecaster has learnt with the inputs {list(learnt.keys)}. Give X, with NaN where a "
        "value is not known, or `fit` it anew."
    )
