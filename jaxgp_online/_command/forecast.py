"""`forecast`: the next steps of each series in a table, as CSV."""

import argparse
import csv
import sys
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxgp_online as gp
from jaxgp_online._command import console, roles
from jaxgp_online._command.console import CommandError, inert, note, printable
from jaxgp_online._command.options import spelling
from jaxgp_online._estimators.forecaster import OnlineGPForecaster, inputs_of, is_new, times_ahead
from jaxgp_online._frames.cells import CATEGORY, DATE, DURATION, NUMBER
from jaxgp_online._frames.containers import Typed
from jaxgp_online._frames.times import unpacked
from jaxgp_online._tables.notes import TableError
from jaxgp_online._tables.reader import Column, Reader, open_table

_MOST_PLOTTED = 6


class History(NamedTuple):
    """A table's columns by their roles, and the names of some."""

    arguments: dict[str, Any]  # of `fit`
    names: dict[str, str]


def run(options: argparse.Namespace) -> None:
    forecaster = _load(options.model)
    arguments, names = _history(options, forecaster)
    if options.model and options.model.exists() and arguments["time"] is not None:
        new = is_new(forecaster, arguments["time"], arguments["series"])
        if not new.all():
            note(f"skipped {np.sum(~new):,} row(s) that are no later than the model's latest")
        arguments = {role: _taken(column, new) for role, column in arguments.items()}
    if len(arguments["y"]):
        forecaster.partial_fit(**arguments)
    X = _future(options, forecaster, names) if inputs_of(forecaster) else None
    table = forecaster.forecast(options.horizon, X, options.quantiles)
    if options.plot:
        _plot(options, forecaster, X, names)
    if options.model:
        gp.save(options.model, forecaster)
    console.configure_stdout(encoding="utf-8")
    columns = [
        _spelt(column) if name in ("series", "time") else column.tolist()
        for name, column in table.items()
    ]
    csv.writer(sys.stdout, lineterminator="\n").writerows([table, *zip(*columns, strict=True)])


def _load(path: Path | None) -> OnlineGPForecaster:
    forecaster = gp.load(path) if path and path.exists() else OnlineGPForecaster()
    if not isinstance(forecaster, OnlineGPForecaster):
        raise CommandError(f"{path} holds no forecaster; give --model another path")
    return forecaster


def _history(options: argparse.Namespace, forecaster: OnlineGPForecaster) -> History:
    with open_table(options.file, spelling(options), note, every_row=True) as reader:
        reader.survey()
        given = {role: vars(options)[role] for role in ("time", "series", "target")}
        found = {r: roles.find(reader, name, f"--{r}") for r, name in given.items() if name}
        if len(set(found.values())) < len(found):
            raise TableError("--time, --series and --target must name different columns")
        found = _with_defaults(reader, found)
        roles.check_target(reader, found["target"], [NUMBER])
        others = [column for column in reader.columns if column not in found.values()]
        inputs = _input_kinds(options, forecaster, reader, others)
        by_role = {"target": NUMBER, "series": CATEGORY}
        kinds = {c: by_role.get(role, c.kind) for role, c in found.items()}
        lines, values = _whole(reader, kinds | inputs)
        # A blank line is a missing value only where rows are counted.
        keys = [role for role in ("time", "series") if role in found]
        gaps = {column: _gaps(values[column]) for column in values}
        used = ~np.all(list(gaps.values()), axis=0) if keys else np.ones(len(lines), bool)
        for role in keys:
            if (bad := gaps[found[role]] & used).any():
                raise TableError(f"line {lines[bad][0]} has no {role}; give it one, or remove it")
    cells = {role: values[column] for role, column in found.items()}
    arguments = {
        "y": cells["target"],
        "time": Typed(cells["time"], found["time"].kind) if "time" in found else None,
        "series": cells.get("series"),
        "X": {c.name: Typed(values[c], kind) for c, kind in inputs.items()} or None,
    }
    arguments = {role: _taken(column, used) for role, column in arguments.items()}
    if "time" in found and "series" not in found:
        _refuse_mixed(arguments["time"].values, others)
    return History(arguments, {role: column.name for role, column in found.items()})


def _with_defaults(reader: Reader, found: dict[str, Column]) -> dict[str, Column]:
    """The time is the first column of dates, or a lone one of numbers. The target is the last."""
    free = [column for column in reader.columns if column not in found.values()]
    dates = [column for column in free if column.kind in (DATE, DURATION)]
    if "time" not in found and dates:
        found["time"] = min(dates, key=lambda column: column.kind != DATE)
        free.remove(found["time"])
    if "target" not in found:
        if not free:
            raise TableError("no column of values is left; give the table one")
        found["target"] = [*free, *(column for column in free if column.kind == NUMBER)][-1]
        free.remove(found["target"])
        if any(column.kind == NUMBER for column in free[1:] + free[: len(dates)]):
            note(f"took column {found['target'].name!r} for the values; --target names another")
    if "time" not in found and len(free) == 1 and free[0].kind == NUMBER:
        note(f"took column {free[0].name!r} for the time")
        found["time"] = free[0]
    elif "time" not in found:
        note("found no column of times, so took each row for one step; --time names one")
    elif found["time"].kind not in (DATE, DURATION, NUMBER):
        raise TableError(f"{found['time'].name!r} holds no times; write them as 2024-01-31")
    return found


def _input_kinds(
    options: argparse.Namespace,
    forecaster: OnlineGPForecaster,
    reader: Reader,
    others: list[Column],
) -> dict[Column, str]:
    """The inputs are the model's, or else the other columns that the future has too."""
    if forecaster.__sklearn_is_fitted__():
        kinds = inputs_of(forecaster)
        if bool(kinds) != bool(options.future):
            has = f"the inputs {roles.listed(list(kinds))}; give" if kinds else "no inputs; drop"
            raise CommandError(f"the model has {has} --future")
        inputs = {column: kinds[name] for name, column in roles.match(reader, list(kinds)).items()}
    elif options.future:
        with open_table(options.future, spelling(options), lambda _: None) as future:
            shared = {column.name for column in future.every_column}
        inputs = {c: roles.input_kind(c, (), note) for c in others if c.name in shared}
        if not inputs:
            raise CommandError(f"{options.future} has no input column that {options.file} has")
    else:
        inputs = {}
    if unused := [repr(column.name) for column in others if column not in inputs]:
        note(f"left out {roles.listed(unused)}: an input needs its later values, in --future")
    return inputs


def _refuse_mixed(times: np.ndarray, others: Collection[Column]) -> None:
    names = [repr(c.name) for c in others if c.kind == CATEGORY]
    if names and len(np.unique(times)) < 0.6 * len(times):
        raise CommandError(
            f"most times repeat, as if the rows held several series; give --series the column that "
            f"names them ({roles.listed(names)}), or remove that column to pool the rows"
        )


def _future(options: argparse.Namespace, forecaster: OnlineGPForecaster, names: dict) -> dict:
    """Its rows go by the history's time and series columns where it has them, or else in order."""
    kinds, horizon = inputs_of(forecaster), options.horizon
    wanted = times_ahead(forecaster, horizon)
    with open_table(options.future, spelling(options), note, expected=list(kinds)) as reader:
        reader.survey()
        inputs, by_name = roles.match(reader, list(kinds)), {c.name: c for c in reader.columns}
        time, series = (by_name.get(names.get(role, "")) for role in ("time", "series"))
        read = {column: kinds[name] for name, column in inputs.items()}
        read |= {c: CATEGORY if c is series else c.kind for c in (time, series) if c}
        lines, values = _whole(reader, read)
        labels = values[series] if series else [None] * len(lines)
        rows: dict[tuple, int] = {}
        counts: dict[Any, int] = {}
        for row, label in enumerate(labels):
            counts[label] = counts.get(label, -1) + 1
            rows[label, _key(values[time][row], time.kind) if time else counts[label]] = row
        order = []
        for name, cells in wanted.items():
            for step, cell in enumerate(cells):
                key = name if series else None, _key(cell, time.kind) if time else step
                if key not in rows:
                    where = "" if name is None else f" of the series {name!r}"
                    raise TableError(
                        f"no row is for step {step + 1}{where}; add it, or lower --horizon"
                    )
                order.append(rows[key])
    return {name: Typed(values[column][order], kinds[name]) for name, column in inputs.items()}


def _key(cell: float, kind: str) -> float:
    """Decimal times are written with few digits."""
    return round(float(unpacked(np.array([cell]))[0][0] if kind == DATE else cell), 2)


def _whole(reader: Reader, kinds: Mapping[Column, str]) -> tuple[np.ndarray, dict]:
    batches = list(reader.batches(kinds))
    values = {column: np.concatenate([b.values[column] for b in batches]) for column in kinds}
    return np.concatenate([batch.lines for batch in batches]), values


def _gaps(values: np.ndarray) -> np.ndarray:
    return np.equal(values, None) if values.dtype == object else np.isnan(values)  # type: ignore[call-overload]


def _taken(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, dict):
        return {name: _taken(part, rows) for name, part in column.items()}
    if isinstance(column, Typed):
        return column._replace(values=column.values[rows])
    return None if column is None else column[rows]


def _spelt(column: np.ndarray) -> list:
    if column.dtype.kind == "M":
        unit: Any = next(u for u in ("D", "s", "us") if (column.astype(f"M8[{u}]") == column).all())
        return np.datetime_as_string(column, unit).tolist()
    if column.dtype.kind in "if":
        return [round(value, 10) for value in column.tolist()]
    return [v.isoformat() if isinstance(v, datetime) else inert(str(v)) for v in column.tolist()]


def _plot(options: argparse.Namespace, forecaster: OnlineGPForecaster, X: Any, names: dict) -> None:
    from matplotlib.figure import Figure  # only here, since it takes a while to load

    series = list(times_ahead(forecaster, 1))
    if len(series) > _MOST_PLOTTED:
        note(f"drew the first {_MOST_PLOTTED} of the {len(series):,} series")
    series = series[:_MOST_PLOTTED]
    figure = Figure(figsize=(9, 1 + 2.5 * len(series)), layout="constrained")
    for name, ax in zip(series, figure.subplots(len(series), squeeze=False).flat, strict=True):
        gp.plot.forecast(forecaster, options.horizon, X=X, series=name, ax=ax)
        ax.set_xlabel(printable(names.get("time", "step")), parse_math=False)
        ax.set_ylabel(printable(names["target"]), parse_math=False)
    figure.savefig(options.plot)
