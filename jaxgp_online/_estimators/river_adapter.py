"""The regressor as river expects one."""

from typing import Any

from river import base

from ..kernels import Kernel
from .regressor import OnlineGPRegressor


def _forwarded(name: str) -> property:
    """An option that lives in the wrapped regressor, so that setting it on either takes effect."""
    return property(
        lambda adapter: getattr(adapter.regressor, name),
        lambda adapter, value: setattr(adapter.regressor, name, value),
    )


class RiverRegressor(base.Regressor):
    """`OnlineGPRegressor` as a river estimator. The wrapped one is `regressor`."""

    method = _forwarded("method")
    capacity = _forwarded("capacity")
    kernel = _forwarded("kernel")
    half_life = _forwarded("half_life")
    retune = _forwarded("retune")
    random_state = _forwarded("random_state")

    def __init__(
        self,
        method: str = "sogp",
        capacity: int = 200,
        kernel: Kernel | None = None,
        half_life: float | None = None,
        retune: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.regressor = OnlineGPRegressor(method, capacity=capacity, kernel=kernel)
        self.half_life, self.retune, self.random_state = half_life, retune, random_state

    @classmethod
    def wrapping(cls, regressor: OnlineGPRegressor) -> "RiverRegressor":
        adapter = cls()
        adapter.regressor = regressor
        return adapter

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"retune"}

    def learn_one(self, x: dict, y: Any) -> None:
        self.regressor.learn_one(x, y)

    def predict_one(self, x: dict) -> Any:
        return self.regressor.predict_one(x)
