"""The tables that `forecast` reads: the past, and the inputs' later values."""

import argparse
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jaxgp_online._command import roles
from jaxgp_online._command.console import CommandError, note
from jaxgp_online._command.options import spelling
from jaxgp_online._estimators.panel.arguments import Arguments
from jaxgp_online._estimators.panel.state import Panel
from jaxgp_online._estimators.panel.times import COUNTED, kind_of
from jaxgp_online._frames.cells import CATEGORY, DATE, DURATION, NUMBER
from jaxgp_online._frames.containers import Typed
from jaxgp_online._tables.layout import name_key
from jaxgp_online._tables.notes import TableError
from jaxgp_online._tables.reader import Column, Reader, open_table

_MIXED_SHARE = 0.6  # of the times that are distinct, under which the rows seem to be several series


class Past(NamedTuple):
    """A table's columns by their roles, and the titles of two."""

    arguments: Arguments
    time: str | None
    target: str


def read_past(options: argparse.Namespace, learnt: Panel | None) -> Past:
    planned = _planned_titles(options)
    with open_table(options.file, spelling(options), note, every_row=True) as reader:
        reader.survey()
        time, keys, target = _named_columns(reader, options, learnt)
        is_counted = learnt is not None and learnt.task.time_kind == COUNTED
        free = [column for column in reader.columns if column not in (time, target, *keys)]
        time, target = _with_defaults(free, time, target, planned, is_counted)
        roles.check_target(reader, target, [NUMBER])
        others = [column for column in reader.columns if column not in (time, target, *keys)]
        inputs = _input_kinds(planned, learnt, reader, others)
        columns = _read(reader, time, keys, inputs | {target: NUMBER})
    if time and not keys:
        _refuse_mixed(columns[time].values, others)
    names = list(learnt.inputs.keys) if learnt else [column.name for column in inputs]
    arguments = Arguments(
        columns[target],
        {time.name: columns[time]} if time else None,
        {key.name: columns[key] for key in keys} or None,
        dict(zip(names, (columns[column] for column in inputs), strict=True)) or None,
    )
    return Past(arguments, time.name if time else None, target.name)


def read_later(options: argparse.Namespace, past: Past, learnt: Panel) -> dict:
    """The future's inputs, with the times and keys that it has, under the forecaster's names."""
    kinds: dict = dict(zip(learnt.inputs.keys, learnt.inputs.kinds, strict=True))
    with open_table(options.future, spelling(options), note, expected=list(kinds)) as reader:
        reader.survey()
        inputs = roles.match(reader, list(kinds))
        free = [column for column in reader.columns if column not in inputs.values()]
        time = _later_time(free, past.time, learnt.task.time_kind)
        keys = _later_keys(free, list(past.arguments.series or ()), learnt)
        if not (inputs or time):
            raise TableError(f"it has no input column that {options.file} has, and no times")
        roles.note_unused(reader, {*inputs.values(), *keys.values(), *filter(None, [time])}, note)
        columns = _read(reader, time, keys.values(), {inputs[name]: kinds[name] for name in inputs})
    if not (time or keys):  # its rows are the steps in order, and may run past the horizon
        count = options.horizon * len(learnt.series)
        for column, read in columns.items():
            if len(read.values) != count:
                columns[column] = read._replace(values=read.values[: options.horizon])
    named = inputs | keys | ({learnt.labels.time: time} if time else {})
    return {name: columns[column] for name, column in named.items()}


def _planned_titles(options: argparse.Namespace) -> set[str] | None:
    """Those of the future's columns, in any case or spacing. None if there is no future."""
    if not options.future:
        return None
    with open_table(options.future, spelling(options), lambda _: None) as future:
        return {name_key(column.name) for column in future.every_column}


def _named_columns(
    reader: Reader, options: argparse.Namespace, learnt: Panel | None
) -> tuple[Column | None, list[Column], Column | None]:
    """The time, the keys and the target, as far as the options or the model name them."""
    time = roles.find(reader, options.time, "--time") if options.time else None
    keys = [roles.find(reader, name, "--series") for name in options.series]
    target = roles.find(reader, options.target, "--target") if options.target else None
    named = [column for column in (time, target, *keys) if column]
    if len(set(named)) < len(named):
        raise TableError("--time, --series and --target must name different columns")
    if learnt:
        free = [column for column in reader.columns if column not in named]
        time = time or _called(free, learnt.labels.time)
        keys = keys or list(filter(None, (_called(free, key) for key in learnt.labels.keys)))
        if len(keys) != (count := len(learnt.labels.keys)):
            remedy = "give --series for each" if count else "drop --series"
            raise TableError(f"the model's series are named by {count} column(s); {remedy}")
    return time, keys, target


def _with_defaults(
    free: list[Column],
    time: Column | None,
    target: Column | None,
    planned: set[str] | None,
    is_counted: bool,
) -> tuple[Column | None, Column]:
    """The time is the first column of dates, or a lone one of numbers.

    The target is the last column of numbers, and if possible one that the future lacks.
    """
    dates = [column for column in free if _holds_times(column)]
    if not (time or is_counted) and dates:
        time = min(dates, key=lambda column: column.kind == DURATION)
        free.remove(time)
    if not target:
        if not free:
            raise TableError("no column of values is left; give the table one")
        numbers = [column for column in free if column.kind == NUMBER]
        unplanned = [c for c in numbers if name_key(c.name) not in (planned or ())]
        *others, target = unplanned or numbers or free[-1:]
        free.remove(target)
        if others and (time or len(free) > 1):
            note(f"took column {target.name!r} for the values; --target names another")
    if not (time or is_counted) and len(free) == 1 and free[0].kind == NUMBER:
        time = free[0]
        note(f"took column {time.name!r} for the time")
    elif not time:
        note("found no column of times, so took each row for one step; --time names one")
    elif not (time.kind == NUMBER or _holds_times(time)):
        raise TableError(f"{time.name!r} holds no times; write them as 2024-01-31")
    return time, target


def _holds_times(column: Column) -> bool:
    """To a table's reader, periods such as 2024Q1 are categories."""
    if column.kind == CATEGORY:
        return kind_of([column.first_text]) == DATE
    return column.kind in (DATE, DURATION)


def _input_kinds(
    planned: set[str] | None, learnt: Panel | None, reader: Reader, others: list[Column]
) -> dict[Column, str]:
    """The inputs are the model's, or else the other columns that the future has too."""
    inputs = {}
    if learnt:
        names: list = list(learnt.inputs.keys)
        if names and planned is None:
            raise CommandError(f"the model has the inputs {roles.listed(names)}; give --future")
        inputs = dict(zip(roles.match(reader, names).values(), learnt.inputs.kinds, strict=True))
    elif planned:
        chosen = [c for c in others if name_key(c.name) in planned]
        chosen = [column for column in chosen if not roles.is_index(reader, column)]
        inputs = {column: roles.input_kind(column, (), note) for column in chosen}
    if unused := [repr(column.name) for column in others if column not in inputs]:
        reason = "the model has no such input"
        if not learnt:
            reason = "an input needs its later values, in --future"
        note(f"left out {roles.listed(unused)}: {reason}")
    return inputs


def _refuse_mixed(times: np.ndarray, others: Collection[Column]) -> None:
    names = [repr(c.name) for c in others if c.kind == CATEGORY]
    if names and len(set(times.tolist())) < _MIXED_SHARE * len(times):
        raise CommandError(
            f"most times repeat, as if the rows held several series; give --series the column that "
            f"names them ({roles.listed(names)}), or remove that column to pool the rows"
        )


def _later_time(free: list[Column], title: str | None, kind: str) -> Column | None:
    """It has the past's title, or a forecast's, or is the one column of dates."""
    if title is None:
        return None
    dates = [column for column in free if _holds_times(column) and kind != NUMBER]
    return _called(free, title) or _called(free, "time") or (dates[0] if dates else None)


def _later_keys(free: list[Column], titles: list[str], learnt: Panel) -> dict:
    """By the forecaster's names for them. A lone one may be called as in a forecast."""
    found = [_called(free, title) for title in titles]
    labels = learnt.labels.keys
    if len(titles) == 1:
        found = [found[0] or _called(free, "series")]
    elif set(titles) == set(labels):  # the options may list them in another order than the model
        labels = tuple(titles)
    return {label: column for label, column in zip(labels, found, strict=True) if column}


def _called(columns: list[Column], name: object) -> Column | None:
    return next(iter(roles.called(columns, name)), None) if isinstance(name, str) else None


def _read(
    reader: Reader, time: Column | None, keys: Collection[Column], others: Mapping[Column, str]
) -> dict[Column, Typed]:
    """Each column whole. A blank line is a missing value only where rows are counted."""
    placing = dict.fromkeys(keys, CATEGORY) | ({time: time.kind} if time else {})
    kinds = placing | dict(others)
    batches = list(reader.batches(kinds))
    if not batches:
        raise TableError("found no rows of data")
    lines = np.concatenate([batch.lines for batch in batches])
    values = {column: np.concatenate([b.values[column] for b in batches]) for column in kinds}
    gaps = {column: _gaps(values[column]) for column in kinds}
    used = ~np.all(list(gaps.values()), axis=0) if placing else np.ones(len(lines), bool)
    for column in placing:
        if (bad := gaps[column] & used).any():
            role = "time" if column is time else "series"
            raise TableError(f"line {lines[bad][0]} has no {role}; give it one, or remove it")
    return {c: Typed(values[c][used], kind, c.zone) for c, kind in kinds.items()}


def _gaps(values: np.ndarray) -> np.ndarray:
    return np.equal(values, None) if values.dtype == object else np.isnan(values)  # type: ignore[call-overload]
