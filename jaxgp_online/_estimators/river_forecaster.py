"""The forecaster as river expects it."""

from typing import Any, Self

from river.time_series.base import Forecaster

from .forecaster import OnlineGPForecaster


class RiverForecaster(Forecaster):
    """`OnlineGPForecaster` as a river forecaster. The wrapped one is `forecaster`."""

    periods = property(lambda self: self.forecaster.periods)

    def __init__(self, periods: Any = "auto") -> None:
        self.forecaster = OnlineGPForecaster(periods)

    @classmethod
    def wrapping(cls, forecaster: OnlineGPForecaster) -> Self:
        adapter = cls()
        adapter.forecaster = forecaster
        return adapter

    def learn_one(self, y: float, x: dict | None = None) -> None:
        """Each call is the next step. The keys of the first `x` are the inputs."""
        self.forecaster.partial_fit([y], X=[x] if x else None)

    def forecast(self, horizon: int, xs: list[dict] | None = None) -> list:
        """The means, which like river's own are 0 before any row."""
        if not self.forecaster.__sklearn_is_fitted__():
            return [0.0] * horizon
        X = list(xs) if xs and any(xs) else None
        return self.forecaster.forecast(horizon, X, ())["mean"].tolist()
