"""`OnlineGPForecaster`: forecasts with intervals for one series or thousands."""

import importlib
import threading
from collections.abc import Hashable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.blas import one_blas_thread
from .._base.parameters import warn, whole_number
from .._base.rows import Data
from .._forecasting import records
from .._forecasting.clock import Clock, shown
from .._forecasting.series import KEPT_ROWS, Series, Task
from .._frames.cells import UNKNOWN
from .._frames.columns import Columns
from .._storage import upgrades
from .._storage.records import Node, Record, build, describe
from . import series_rows
from .series_rows import COUNTED, UNCHANGED

MOST_HORIZON, MOST_FORECASTS = 100_000, 20_000_000  # for one series, and for all
_CHUNK_ROWS, _WILD_GROWTH = 4096, 10

Columnar = dict[str, np.ndarray]


class Panel(NamedTuple):
    """All that a forecaster has learnt, which a call replaces at once."""

    task: Task
    way: str  # of writing dates, once text has shown it
    inputs: Columns
    series: Any  # by name, or in a document a tuple. A lone one's name is None


_RECORDS = records.RECORDS | {"Panel": Record.of(Panel, "task way inputs series")}


class OnlineGPForecaster:
    """A Gaussian process on time that needs no settings, learns row by row, and retunes itself.

    Args:
        periods: "auto" finds them from the timestamps and the values. Or list them, in steps, such
            as `[7, 365.25]`, or as durations. An empty list means no seasons.

    Example:
        forecaster = gp.OnlineGPForecaster().fit(table["sales"], time=table["date"])
        future = pd.DataFrame(forecaster.forecast(12))
    """

    _panel: Panel

    def __init__(self, periods: Any = "auto") -> None:
        self.periods = periods

    def fit(self, y: Data, time: Data = None, series: Data = None, X: Data = None) -> Self:
        """Forget everything, and learn these rows, which may come in any order.

        Args:
            y: the values, with NaN for a missing one.
            time: dates, durations or numbers. By default a pandas index, or else a step a row.
            series: for a long table of several series, the name of each row's.
            X: inputs that will be known in advance, such as a price or a holiday.
        """
        with self._lock:
            self._panel = self._learn(None, y, time, series, X)
        return self

    def partial_fit(self, y: Data, time: Data = None, series: Data = None, X: Data = None) -> Self:
        """Learn more rows, none of which is older than the latest of its series."""
        with self._lock:
            self._panel = self._learn(vars(self).get("_panel"), y, time, series, X)
        return self

    def forecast(
        self, horizon: int, X: Data = None, quantiles: Sequence[float] = (0.025, 0.5, 0.975)
    ) -> Columnar:
        """The next `horizon` steps of each series, as the columns of a table.

        They are "series" if there are several, "time", "mean", "std", and "q0.5" and the like.
        `X` has a row for each row of that table, or one for each step that all series share. If
        its pandas index holds dates, its rows are looked up by those.
        """
        horizon, levels = _checked_horizon(self, horizon), _checked_levels(quantiles)
        panel = self._panel
        count = horizon * len(panel.series)
        inputs = series_rows.read_known_inputs(X, panel.inputs, count)[0]
        ahead = times_ahead(self, horizon)
        wanted = np.concatenate([*ahead.values()])
        inputs = series_rows.matched(inputs, X, wanted, panel.task, panel.way)
        if len(inputs) not in (horizon, count):
            raise ValueError(
                f"X has {len(inputs)} rows, but needs one for each of the {horizon} step(s)"
                + f", or {count}: those of each series in turn" * (count > horizon)
                + "."
            )
        inputs = inputs.reshape(len(inputs) // horizon, horizon, -1)
        names, tables = ["mean", "std", *(f"q{level!r}" for level in levels.tolist())], []
        with one_blas_thread():
            for index, one in enumerate(panel.series.values()):
                cells = np.column_stack([times := ahead[one.name], inputs[index % len(inputs)]])
                chunks = (cells[i : i + _CHUNK_ROWS] for i in range(0, horizon, _CHUNK_ROWS))
                values = np.hstack([one.forecast(chunk, levels) for chunk in chunks])
                tables.append({"time": times, **dict(zip(names, values, strict=True))})
        _warn_of_doubts(panel, inputs, tables)
        return _stacked(panel, tables)

    def components(self) -> Columnar:
        """The kept values as a sum: "trend", "period_12" and the like, "inputs" and "rest"."""
        _check_fitted(self)
        panel = self._panel
        with one_blas_thread():
            parts = [(one.kept.rows.inputs, one.components()) for one in panel.series.values()]
        table = _stacked(panel, [{"time": cells[:, 0], **columns} for cells, columns in parts])
        table["rest"] = table.pop("rest")
        return table

    @property
    def periods_(self) -> Any:
        """In steps, shortest first. For several series, a dict of those by name."""
        _check_fitted(self)
        series = self._panel.series
        found = {name: list(one.fit.periods if one.fit else ()) for name, one in series.items()}
        return found.get(None, found)

    def as_river(self) -> Any:
        """This forecaster as one of river's. They learn as one."""
        try:
            adapter = importlib.import_module(".river_forecaster", __package__)  # optional
        except ModuleNotFoundError as error:
            raise ImportError("`as_river` needs river: run `pip install river`.") from error
        return adapter.RiverForecaster.wrapping(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """For scikit-learn's `clone`. Its base class would take longer to load than most fits."""
        return {"periods": self.periods}

    def __repr__(self) -> str:
        return f"OnlineGPForecaster(periods={self.periods!r})"

    def __sklearn_is_fitted__(self) -> bool:
        return "_panel" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "_lock"}
        return fields | {"_panel": (_described(fields.get("_panel")), upgrades.VERSION)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        _restore(self, upgrades.upgrade(*vars(self).pop("_panel")))

    @property
    def _lock(self) -> "threading.RLock":
        return vars(self).get("_lock") or vars(self).setdefault("_lock", threading.RLock())

    def _learn(self, old: Panel | None, y: Data, time: Data, series: Data, X: Data) -> Panel:
        values, periods = series_rows.read_values(y), series_rows.read_periods(self.periods)
        kind, zone, way = (*old.task[:2], old.way) if old else (UNKNOWN, "", "")
        if time is None and kind != COUNTED:
            time = series_rows.own_times(y)
        if time is not None and kind == COUNTED:
            raise ValueError("The earlier rows had no time. Leave out `time`, or `fit` anew.")
        times = np.zeros(len(values))
        if time is not None:
            times, kind, way = series_rows.read_times(time, kind, way)
            zone = zone or series_rows.zone_of(time)
        inputs, columns = series_rows.read_known_inputs(X, old and old.inputs, len(values))
        task = Task(COUNTED if kind == UNKNOWN else kind, zone, columns.kinds, periods)
        inputs = inputs if time is None else series_rows.matched(inputs, X, times, task, way)
        groups: dict[Hashable, np.ndarray] = (
            {None: np.arange(len(values))} if series is None else series_rows.read_groups(series)
        )
        counts = {"time": len(times), "X": len(inputs), "series": sum(map(len, groups.values()))}
        for argument, count in counts.items():
            if count != len(values):
                raise ValueError(
                    f"y has {len(values)} rows but {argument} has {count}. Give one each."
                )
        known = dict(old.series) if old else {}
        if old and (None in known) != (series is None):
            remedy = "Leave out `series`" if None in known else "Name each row's in `series`"
            raise ValueError(f"Every call must name the series, or none. {remedy}, or `fit` anew.")
        if not old and len(values) > 1 and np.isnan(values).all():
            raise ValueError("Every value of y is missing. Give at least one.")
        if old and old.task.periods != periods:
            raise ValueError("periods has changed since the first rows. Restore it, or `fit` anew.")
        table, tables = np.column_stack([times, inputs, values]), {}
        for name, rows in groups.items():
            if name not in known:
                # A series of one row takes its step from the longest.
                longest = max(groups.values(), key=len) if len(rows) == 1 else rows
                model = next(iter(known.values()), None)
                clock = model.clock if model else Clock.of(times[longest], task.time_kind)
                known[name] = Series.empty(name, 1 + columns.width, clock)
            tables[name] = _in_order(known[name], task, table[rows], time is not None)
        with one_blas_thread():
            known |= {name: known[name].learn(task, rows) for name, rows in tables.items()}
        if (
            not old
            and series is None
            and len(np.unique(times)) * 2 <= len(times) > 8
            and time is not None
        ):
            warn(
                "Most times repeat. If these rows hold several series, name each row's in `series`."
            )
        return Panel(task, way, columns, known)


def _check_fitted(forecaster: OnlineGPForecaster) -> None:
    if not forecaster.__sklearn_is_fitted__():
        from sklearn.exceptions import NotFittedError

        raise NotFittedError("This forecaster has learnt nothing yet. Call `fit` first.")


def _in_order(one: Series, task: Task, table: np.ndarray, is_timed: bool) -> np.ndarray:
    if not is_timed:
        if not one.seen and task.time_kind != COUNTED:
            raise ValueError(f"The series {one.name!r} is new, so its rows need a `time`.")
        last = one.last if one.seen else np.array([-1.0])
        table[:, 0] = one.clock.following(last, len(table), task.zone)
        return table
    table = table[np.lexsort(table.T[::-1])]
    if one.seen and table[0, 0] < one.last[0]:
        early, latest = shown(np.r_[table[0, 0], one.last], *task[:2])
        where = "" if one.name is None else f" of the series {one.name!r}"
        raise ValueError(
            f"The time {early} is before the latest one{where}, {latest}. `partial_fit` only goes "
            f"forwards: leave out the older rows, or `fit` on all of them. {UNCHANGED}"
        )
    return table


def _checked_horizon(forecaster: OnlineGPForecaster, horizon: int) -> int:
    _check_fitted(forecaster)
    horizon = whole_number("horizon", horizon)
    most = min(MOST_HORIZON, MOST_FORECASTS // len(forecaster._panel.series))
    if horizon > most:
        raise ValueError(f"horizon is {horizon:,} steps, but the limit is {most:,}. Shorten it.")
    return horizon


def _checked_levels(quantiles: Sequence[float]) -> np.ndarray:
    levels = np.atleast_1d(quantiles)
    if levels.ndim > 1 or levels.dtype.kind != "f" or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles must lie between 0 and 1, as in [0.1, 0.9]; got {quantiles!r}."
        )
    return levels.astype(float)


def _warn_of_doubts(panel: Panel, inputs: np.ndarray, tables: list[Columnar]) -> None:
    doubts: dict[str, list[Hashable]] = {}
    for index, (one, table) in enumerate(zip(panel.series.values(), tables, strict=True)):
        cells, doubt = inputs[index % len(inputs)], None
        if not (one.fit and one.inputs):
            doubt = "There are no values yet, so the forecast is NaN"
        elif one.seen < 3:
            doubt = "Under three rows show neither a step nor a spread, so both are guesses"
        elif len(one.standstill):
            doubt = (
                "The latest values have stopped at one number. The median stays there, and the "
                "interval allows for a return. If a sensor is stuck, make those values NaN"
            )
        elif len(one.doubted):
            doubt = (
                "The latest value is left out as an outlier. Three that miss alike show a new "
                "level, unless they repeat what seems a sentinel"
            )
        elif one.inputs.unknown(cells).any() or np.isnan(cells[:, _numeric(one)]).any():
            doubt = "X has values that are missing or were never learnt; they count as the average"
        elif one.first_varies(cells):
            doubt = "X changes an input that has never varied, so its effect is unknown"
        elif np.abs(table["mean"]).max() > _WILD_GROWTH * np.nanmax(abs(one.values)) > 0:
            doubt = f"The forecast passes {_WILD_GROWTH} times the largest value, if a trend lasts"
        if doubt:
            doubts.setdefault(doubt, []).append(one.name)
    for doubt, names in doubts.items():
        where = f" ({len(names):,} series, such as {names[0]!r})" * (names[0] is not None)
        warn(f"{doubt}{where}.")


def _numeric(one: Series) -> np.ndarray:
    assert one.inputs
    return one.inputs.columns[np.isnan(one.inputs.codes)]


def _stacked(panel: Panel, tables: list[Columnar]) -> Columnar:
    """A column that a series lacks, such as another's period, is 0 in its rows."""
    counts = [len(table["time"]) for table in tables]
    whole = {
        name: np.concatenate(
            [t.get(name, np.zeros(n)) for t, n in zip(tables, counts, strict=True)]
        )
        for name in dict.fromkeys(name for table in tables for name in table)
    }
    whole["time"] = shown(whole["time"], *panel.task[:2])
    if None in panel.series:
        return whole
    are_alike = set(map(type, panel.series)) in ({int}, {float})
    return {
        "series": np.array(list(panel.series), None if are_alike else object).repeat(counts),
        **whole,
    }


def _described(panel: Panel | None) -> Node:
    return describe(panel and panel._replace(series=tuple(panel.series.values())), _RECORDS)


def _restore(forecaster: OnlineGPForecaster, document: Node) -> None:
    if (panel := build(document, _RECORDS)) is not None:
        forecaster._panel = panel._replace(series={one.name: one for one in panel.series})


def describe_forecaster(forecaster: OnlineGPForecaster) -> Node:
    periods, panel = series_rows.read_periods(forecaster.periods), vars(forecaster).get("_panel")
    return {"type": "OnlineGPForecaster", "periods": periods, "learnt": _described(panel)}


def build_forecaster(document: Node) -> OnlineGPForecaster:
    forecaster = OnlineGPForecaster()
    if document["periods"] is not None:
        forecaster.periods = [
            timedelta(seconds=size) if is_duration else size
            for size, is_duration in document["periods"]
        ]
    _restore(forecaster, document["learnt"])
    return forecaster


def past_of(forecaster: OnlineGPForecaster, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """The times and values of a series' newest rows."""
    rows = forecaster._panel.series[name].kept.take(slice(-KEPT_ROWS, None)).rows
    return shown(rows.inputs[:, 0].copy(), *forecaster._panel.task[:2]), rows.targets[:, 0]


def inputs_of(forecaster: OnlineGPForecaster) -> dict[Any, str]:
    columns = forecaster._panel.inputs
    return dict(zip(columns.keys, columns.kinds, strict=True))


def times_ahead(forecaster: OnlineGPForecaster, horizon: int) -> dict[Hashable, np.ndarray]:
    """As cells, for each series."""
    horizon, (task, *_, series) = _checked_horizon(forecaster, horizon), forecaster._panel
    return {name: one.clock.following(one.last, horizon, task.zone) for name, one in series.items()}


def is_new(forecaster: OnlineGPForecaster, time: Data, series: Data) -> np.ndarray:
    """Which rows are later than the latest of their series."""
    panel = vars(forecaster).get("_panel")
    times = series_rows.read_times(time, UNKNOWN, "")[0]
    latest = np.full(len(times), -np.inf)
    groups = {None: slice(None)} if series is None else series_rows.read_groups(series)
    for name, rows in groups.items():
        if panel and name in panel.series:
            latest[rows] = panel.series[name].last[0]
    return times > latest
