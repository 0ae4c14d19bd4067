"""The forecaster as river expects it."""

from collections.abc import Hashable
from datetime import date
from typing import Any, Self

import numpy as np
from river.time_series.base import Forecaster

from .forecaster import OnlineGPForecaster
from .panel.future import read_future
from .panel.results import forecasts_at
from .panel.times import COUNTED


def _forwarded(name: str) -> property:
    """An option that lives in the wrapped forecaster, so that setting it on either takes effect."""
    return property(
        lambda adapter: getattr(adapter.forecaster, name),
        lambda adapter, value: setattr(adapter.forecaster, name, value),
    )


class RiverForecaster(Forecaster):
    """`OnlineGPForecaster` as a river forecaster. The wrapped one is `forecaster`."""

    periods = _forwarded("periods")
    holidays = _forwarded("holidays")
    absent = _forwarded("absent")

    def __init__(
        self, periods: Any = "auto", *, holidays: Any = None, absent: str = "missing"
    ) -> None:
        self.forecaster = OnlineGPForecaster(periods, holidays=holidays, absent=absent)

    @classmethod
    def wrapping(cls, forecaster: OnlineGPForecaster) -> Self:
        adapter = cls()
        adapter.forecaster = forecaster
        return adapter

    def learn_one(self, y: float, x: dict | None = None) -> None:
        """A date in `x` is the row's time, and the other keys are inputs.

        With no date, each call is the next step.
        """
        inputs = dict(x or {})
        key = self._time_key(inputs)
        time = None if key is None else {key: [inputs.pop(key)]}
        self.forecaster.partial_fit([y], time, X=[inputs] if inputs else None)

    def forecast(self, horizon: int, xs: list[dict] | None = None) -> list:
        """The means, which like river's own are 0 before any row."""
        if not self.forecaster.__sklearn_is_fitted__():
            return [0.0] * horizon
        X = list(xs) if xs and any(xs) else None
        # river's `evaluate` asks for the steps after the next, so a skip is no cause for a warning.
        future = read_future(self.forecaster._panel, horizon, X)
        tables = forecasts_at(future, np.zeros(0))
        return [mean for table in tables for mean in table["mean"].tolist()]

    def _time_key(self, x: dict) -> Hashable:
        if self.forecaster.__sklearn_is_fitted__():
            panel = self.forecaster._panel
            if panel.task.time_kind == COUNTED:
                return None
            if panel.labels.time in x:
                return panel.labels.time
        return next((key for key in x if isinstance(x[key], date | np.datetime64)), None)
