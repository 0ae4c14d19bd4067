"""`forecast`: the next steps of each series in a table, or a backtest's scores, as CSV."""

import argparse
import csv
import sys
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from typing import Any

import numpy as np

import jaxgp_online as gp
from jaxgp_online._command import console
from jaxgp_online._command.console import CommandError, inert, note, printable
from jaxgp_online._command.forecast_tables import Past, read_later, read_past
from jaxgp_online._command.options import check_plot_is_apart
from jaxgp_online._estimators.forecaster import (
    OnlineGPForecaster,
    learn_export,
    panel_of,
    windows_of,
)
from jaxgp_online._estimators.panel.join import JoinError
from jaxgp_online._estimators.panel.scores import scores_of
from jaxgp_online._estimators.panel.updates import Tally
from jaxgp_online._forecasting.holidays import read_holidays

_MOST_PLOTTED = 6


def run(options: argparse.Namespace) -> None:
    check_plot_is_apart(options, options.file, *filter(None, [options.future, options.model]))
    if options.backtest and options.model:
        raise CommandError("--backtest learns each window anew, and saves nothing; drop --model")
    forecaster = _forecaster(options)
    past = read_past(options, panel_of(forecaster))
    if options.backtest:
        _backtest(options, forecaster, past)
    else:
        _forecast(options, forecaster, past)


def _forecaster(options: argparse.Namespace) -> OnlineGPForecaster:
    """A saved model keeps its options, unless they are given."""
    given = {"holidays": options.holidays, "absent": options.absent, "n_jobs": options.jobs}
    forecaster = OnlineGPForecaster()
    if options.model and options.model.exists():
        forecaster = gp.load(options.model)
        if not isinstance(forecaster, OnlineGPForecaster):
            raise CommandError(f"{options.model} holds no forecaster; give --model another path")
        if options.absent not in (None, forecaster.absent):
            raise CommandError(
                f"{options.model} was not made with --absent {options.absent}; drop that option, "
                "or give --model another path"
            )
    try:
        read_holidays(options.holidays)  # before a long file is read
    except ImportError:
        raise CommandError("--holidays needs a package; run `pip install holidays`") from None
    return forecaster.set_params(**{name: value for name, value in given.items() if value})


def _forecast(options: argparse.Namespace, forecaster: OnlineGPForecaster, past: Past) -> None:
    panel, tally = learn_export(forecaster, past.arguments)
    _report(tally)
    X = read_later(options, past, panel) if options.future else None
    try:
        table = forecaster.forecast(options.horizon, X, options.quantiles)
    except JoinError as error:
        raise CommandError(
            f"{options.future}{error.args[0].removeprefix('X')}; give it one row for each series "
            f"and step, with the columns of {options.file}, or change --horizon"
        ) from None

    def draw(name: Hashable, ax: Any) -> None:
        gp.plot.forecast(forecaster, options.horizon, X=X, series=name, ax=ax)

    if options.plot:
        _plot(options, past, list(panel.series), draw)
    if options.model:
        gp.save(options.model, forecaster)
    columns = list(table.values())
    labelled = list(table).index("mean")  # the keys and the time come before it
    cells = [*map(_spelt, columns[:labelled]), *(column.tolist() for column in columns[labelled:])]
    _write([list(map(inert, table)), *zip(*cells, strict=True)])


def _backtest(options: argparse.Namespace, forecaster: OnlineGPForecaster, past: Past) -> None:
    low, high = min(options.quantiles), max(options.quantiles)
    if low == high:
        raise CommandError("--backtest scores an interval; give --quantiles two levels")
    panel, tables, windows = windows_of(
        forecaster, past.arguments, options.horizon, options.backtest, None, (low, 0.5, high)
    )
    scores = scores_of(windows, tables, low, high)

    def draw(name: Hashable, ax: Any) -> None:
        from jaxgp_online.plot._backtest import backtest

        own = [window.columns for window in windows if window.name == name]
        backtest(panel, name, tables[name], own, (low, high), ax)

    if options.plot:
        _plot(options, past, list(dict.fromkeys(window.name for window in windows)), draw)
    header = "method", "MASE", f"coverage of {100 * (high - low):.4g}%"
    _write([header, *((name, *(f"{x:.3f}" for x in row)) for name, row in scores.items())])


def _report(tally: Tally) -> None:
    if tally.repeated:
        note(f"skipped {tally.repeated:,} row(s) that the model has already")
    if tally.revised:
        note(f"learnt {tally.revised:,} late or corrected row(s)")
    if tally.too_old:
        console.tell(
            f"warning: skipped {tally.too_old:,} old row(s): {tally.first_too_old}. If any is late "
            "or corrected, start a new model"
        )


def _write(rows: Sequence[Sequence]) -> None:
    console.configure_stdout(encoding="utf-8")
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


def _spelt(column: np.ndarray) -> list:
    if column.dtype.kind == "M":
        unit: Any = next(u for u in ("D", "s", "us") if (column.astype(f"M8[{u}]") == column).all())
        return np.datetime_as_string(column, unit).tolist()
    if column.dtype.kind in "if":
        return [round(value, 10) for value in column.tolist()]
    return [v.isoformat() if isinstance(v, datetime) else inert(str(v)) for v in column.tolist()]


def _plot(
    options: argparse.Namespace, past: Past, names: list, draw: Callable[[Hashable, Any], None]
) -> None:
    from matplotlib.figure import Figure  # only here, since it takes a while to load

    if len(names) > _MOST_PLOTTED:
        note(f"drew the first {_MOST_PLOTTED} of the {len(names):,} series")
    names = names[:_MOST_PLOTTED]
    figure = Figure(figsize=(9, 1 + 2.5 * len(names)), layout="constrained")
    for name, ax in zip(names, figure.subplots(len(names), squeeze=False).flat, strict=True):
        draw(name, ax)
        ax.set_xlabel(printable(past.time or "step"), parse_math=False)
        ax.set_ylabel(printable(past.target), parse_math=False)
    figure.savefig(options.plot)
