"""`OnlineGPForecaster`: forecasts with intervals for one series or thousands."""

import importlib
import threading
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from .._base.blas import one_blas_thread
from .._base.parameters import one_of, warn, whole_number
from .._base.rows import Data
from .._forecasting.holidays import read_holidays
from .._forecasting.series import KEPT_ROWS, Task
from .._frames.cells import UNKNOWN
from .._frames.columns import Columns
from .._frames.zones import NO_ZONE
from .._storage import upgrades
from .._storage.records import Node, build, describe
from .panel import options
from .panel.arguments import Arguments
from .panel.backtest import Plan, Window, backtest
from .panel.future import Future, read_future
from .panel.results import Columnar, forecasts_at, stacked
from .panel.rows import read_rows
from .panel.state import RECORDS, Panel, Tables, build_panel, describe_panel
from .panel.times import shown
from .panel.updates import Tally, learn, with_holidays

OPTIONS = ("periods", "holidays", "absent", "n_jobs")
_LEVELS = (0.025, 0.5, 0.975)


class OnlineGPForecaster:
    """A Gaussian process on time that needs no settings, learns row by row, and retunes itself.

    Args:
        periods: "auto" finds them from the timestamps and the values. Or list them, in steps, such
            as `[7, 365.25]`, or as durations. An empty list means no seasons.
        holidays: a country's code, such as "DE", or a mapping from dates to names.
        absent: what a step with no row means: a "missing" value, or "zero".
        n_jobs: the cores over which joblib spreads the series; -1 is all of them.

    Example:
        forecaster = gp.OnlineGPForecaster().fit("sales", time="day", series="shop", data=table)
        future = pd.DataFrame(forecaster.forecast(12))
    """

    _panel: Panel

    def __init__(
        self,
        periods: Any = "auto",
        *,
        holidays: Any = None,
        absent: str = "missing",
        n_jobs: int | None = None,
    ) -> None:
        self.periods = periods
        self.holidays = holidays
        self.absent = absent
        self.n_jobs = n_jobs

    def fit(
        self, y: Data, time: Data = None, series: Data = None, X: Data = None, *, data: Data = None
    ) -> Self:
        """Forget everything, and learn these rows, which may come in any order.

        Args:
            y: the values, with NaN for a missing one.
            time: dates, durations or numbers. By default a pandas index, or the one column of
                dates in `data`, or else a step a row.
            series: for a long table of several series, the name of each row's, in one column or
                in several.
            X: inputs that will be known in advance, such as a price or a promotion.
            data: a table, whose columns and index levels the other arguments may then name.
        """
        with self._lock:
            self._learn(self._blank(), Arguments(y, time, series, X, data))
        return self

    def partial_fit(
        self, y: Data, time: Data = None, series: Data = None, X: Data = None, *, data: Data = None
    ) -> Self:
        """Learn more rows. One for a time that its series already has corrects the earlier one."""
        with self._lock:
            self._learn(self._so_far(), Arguments(y, time, series, X, data))
        return self

    def forecast(
        self, horizon: int, X: Data = None, quantiles: Sequence[float] = _LEVELS
    ) -> Columnar:
        """The next `horizon` steps of each series, as the columns of a table.

        They are "series" if there are several, or each key under its own name; "time", "mean",
        "std"; and "q0.5" and the like. `X` is joined by the time and series that it has, as columns
        or index levels. Without those, it has a row for each row of the result, or for each step.
        """
        levels = options.read_levels(quantiles)
        future = self._future(horizon, X)
        return stacked(future.panel, forecasts_at(future, levels))

    def sample(
        self, horizon: int, n_samples: int = 500, X: Data = None, random_state: Any = None
    ) -> np.ndarray:
        """Possible futures, of shape (series, steps, samples), in the order of `forecast`'s rows.

        Each step's samples follow its quantiles. A path keeps the correlation between steps, so
        sums over steps give the distribution of a total. The series are drawn independently.
        """
        panel, cells, _ = future = self._future(horizon, X)
        count = options.read_samples(n_samples, cells.shape[0] * cells.shape[1])
        generators = options.read_generator(random_state).spawn(len(cells))
        forecasts_at(future, np.zeros(0))  # for its warnings, which hold for paths too
        paths = np.empty((*cells.shape[:2], count))
        with one_blas_thread():
            for index, one in enumerate(panel.series.values()):
                paths[index] = one.sample(cells[index], count, generators[index])
        return paths

    def backtest(
        self,
        y: Data,
        time: Data = None,
        series: Data = None,
        X: Data = None,
        data: Data = None,
        horizon: int = 12,
        windows: int = 3,
        step: int | None = None,
        *,
        quantiles: Sequence[float] = _LEVELS,
    ) -> Columnar:
        """What `fit` and `forecast` would have said at earlier cutoffs. It learns nothing.

        The result has `forecast`'s columns, with "cutoff", the last time that was learnt, and "y",
        the true value. The rows are given as for `fit`.

        Args:
            horizon: the steps in each window. The last window ends at a series' last value.
            windows: the number of cutoffs in each series.
            step: the rows from one cutoff to the next. By default, the horizon.
            quantiles: as for `forecast`.
        """
        arguments = Arguments(y, time, series, X, data)
        panel, _, found = windows_of(self, arguments, horizon, windows, step, quantiles)
        return stacked(panel, [w.columns for w in found], [w.name for w in found])

    def components(self) -> Columnar:
        """The kept values as a sum: "trend", "period_12", "cycle", "inputs", "events", "rest"."""
        panel = self._fitted()
        with one_blas_thread():
            parts = [(one.kept.rows.inputs, one.components()) for one in panel.series.values()]
        table = stacked(panel, [{"time": cells[:, 0], **columns} for cells, columns in parts])
        table["rest"] = table.pop("rest")
        return table

    @property
    def events_(self) -> Columnar:
        """The calendar events that it has found: each one's "name", and its mean "effect"."""
        panel, tables = self._fitted(), []
        for one in panel.series.values():
            events = dict(one.events())
            effects = np.array(list(events.values()), float)
            tables.append({"name": np.array(list(events), object), "effect": effects})
        return stacked(panel, tables)

    @property
    def periods_(self) -> Any:
        """In steps, shortest first. For several series, a dict of those by name."""
        series = self._fitted().series
        found = {name: list(one.fit.periods if one.fit else ()) for name, one in series.items()}
        return found.get(None, found)

    def as_river(self) -> Any:
        """This forecaster as one of river's. They learn as one."""
        try:
            adapter = importlib.import_module(".river_forecaster", __package__)  # optional
        except ModuleNotFoundError as error:
            raise ImportError("`as_river` needs river: run `pip install river`.") from error
        return adapter.RiverForecaster.wrapping(self)

    # scikit-learn's base class has these methods, but it would take longer to load than most fits.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in OPTIONS}

    def set_params(self, **params: Any) -> Self:
        """They take effect when it next learns. `periods` and `absent` need a new `fit`."""
        if unknown := sorted(params.keys() - set(OPTIONS)):
            raise ValueError(f"Invalid parameter {unknown[0]!r}. The parameters are {OPTIONS}.")
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_panel" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    def __repr__(self) -> str:
        usual = OnlineGPForecaster().get_params()
        given = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if name == "periods" or repr(value) != repr(usual[name])
        ]
        return f"OnlineGPForecaster({', '.join(given)})"

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "_lock"}
        return fields | {"_panel": (describe_panel(fields.get("_panel")), upgrades.VERSION)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        OnlineGPForecaster.__init__(self)  # for the options that an older pickle lacks
        vars(self).update(fields)
        _restore(self, upgrades.upgrade(*vars(self).pop("_panel")))

    @property
    def _lock(self) -> "threading.RLock":
        return vars(self).get("_lock") or vars(self).setdefault("_lock", threading.RLock())

    def _blank(self) -> Panel:
        """A panel that has the options, and no series yet."""
        periods, holidays = options.read_periods(self.periods), read_holidays(self.holidays)
        absent = one_of("absent", self.absent, options.ABSENT)
        task = Task(UNKNOWN, NO_ZONE, (), periods, holidays)
        return Panel(task, "", Columns.of(0, ()), {}, absent=absent)

    def _so_far(self) -> Panel:
        """What it has learnt. Of the options, the holidays may change, as each year adds some."""
        if not self.__sklearn_is_fitted__():
            return self._blank()
        panel = self._panel
        first = {"periods": panel.task.periods, "absent": panel.absent}
        now = {"periods": options.read_periods(self.periods), "absent": self.absent}
        if changed := [name for name in first if first[name] != now[name]]:
            raise ValueError(
                f"{changed[0]} has changed since the first rows. Restore it, or `fit` anew."
            )
        return with_holidays(panel, self.holidays, options.read_jobs(self.n_jobs))

    def _fitted(self) -> Panel:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("This forecaster has learnt nothing yet. Call `fit` first.")
        return self._panel

    def _learn(self, panel: Panel, arguments: Arguments, skips_old: bool = False) -> Tally:
        n_jobs = options.read_jobs(self.n_jobs)
        self._panel, tally = learn(*read_rows(panel, arguments), n_jobs, skips_old)
        return tally

    def _future(self, horizon: int, X: Data) -> Future:
        future = read_future(self._fitted(), horizon, X)
        if future.skip:
            warn(future.skip)
        return future


def forecast_of(
    forecaster: OnlineGPForecaster, name: Hashable, horizon: int, X: Data, levels: Sequence[float]
) -> tuple[Hashable, Columnar]:
    """The name and the forecast of one series, which is the first if `name` is None.

    Its last column holds the name of each step's event, or an empty one.
    """
    panel, cells, _ = forecaster._future(horizon, X)
    names = list(panel.series)
    name = names[0] if name is None else name
    if name not in names:
        raise ValueError(f"No series is called {name!r}. Give a name such as {names[0]!r}.")
    alone = Future(panel._replace(series={name: panel.series[name]}), cells[[names.index(name)]])
    (table,) = forecasts_at(alone, np.array(levels))
    table["event"] = panel.series[name].events_at(table["time"])
    return name, table | {"time": shown(table["time"], panel.task.time_kind, panel.task.zone)}


def panel_of(forecaster: OnlineGPForecaster) -> Panel | None:
    return vars(forecaster).get("_panel")


def learn_export(forecaster: OnlineGPForecaster, arguments: Arguments) -> tuple[Panel, Tally]:
    """As `partial_fit`, for a file that may hold a history from before the kept rows."""
    tally = forecaster._learn(forecaster._so_far(), arguments, skips_old=True)
    return forecaster._panel, tally


def windows_of(
    forecaster: OnlineGPForecaster,
    arguments: Arguments,
    horizon: int,
    windows: int,
    step: int | None,
    quantiles: Sequence[float],
) -> tuple[Panel, Tables, list[Window]]:
    """A backtest's windows, with the rows that they were cut from."""
    windows, levels = whole_number("windows", windows), options.read_levels(quantiles)
    horizon, n_jobs = options.read_horizon(horizon, 1), options.read_jobs(forecaster.n_jobs)
    step = horizon if step is None else whole_number("step", step)
    panel, tables = read_rows(forecaster._blank(), arguments)
    return panel, tables, backtest(panel, tables, Plan(horizon, windows, step, levels), n_jobs)


def _restore(forecaster: OnlineGPForecaster, document: Node) -> None:
    if (panel := build_panel(document)) is not None:
        forecaster._panel = panel


def describe_forecaster(forecaster: OnlineGPForecaster) -> Node:
    blank = forecaster._blank()
    return {
        "type": "OnlineGPForecaster",
        "periods": blank.task.periods,
        "holidays": describe(blank.task.holidays, RECORDS),
        "absent": blank.absent,
        "n_jobs": options.read_jobs(forecaster.n_jobs),
        "learnt": describe_panel(panel_of(forecaster)),
    }


def build_forecaster(document: Node) -> OnlineGPForecaster:
    holidays = build(document["holidays"], RECORDS)
    forecaster = OnlineGPForecaster(
        options.given_periods(document["periods"]),
        holidays=holidays.as_given if holidays else None,
        absent=document["absent"],
        n_jobs=document["n_jobs"],
    )
    _restore(forecaster, document["learnt"])
    return forecaster


def past_of(forecaster: OnlineGPForecaster, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """The times and values of a series' newest rows."""
    rows = forecaster._panel.series[name].kept.take(slice(-KEPT_ROWS, None)).rows
    return shown(rows.inputs[:, 0].copy(), *forecaster._panel.task[:2]), rows.targets[:, 0]
