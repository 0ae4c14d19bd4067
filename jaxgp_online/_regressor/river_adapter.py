"""The regressor as river expects one."""

from typing import Any

from river import base

from .estimator import OnlineGPRegressor


class RiverRegressor(base.Regressor):
    """`OnlineGPRegressor` as a river estimator. The wrapped one is `regressor`."""

    def __init__(
        self,
        method: str = "sogp",
        capacity: int = 200,
        kernel: Any = None,
        half_life: float | None = None,
        retune: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.capacity = capacity
        self.kernel = kernel
        self.half_life = half_life
        self.retune = retune
        self.random_state = random_state
        self.regressor = OnlineGPRegressor(**vars(self))

    @classmethod
    def wrapping(cls, regressor: OnlineGPRegressor) -> "RiverRegressor":
        options = regressor.get_params(deep=False)
        del options["progress"]
        adapter = cls(**options)
        adapter.regressor = regressor
        return adapter

    def learn_one(self, x: dict, y: Any) -> None:
        self.regressor.learn_one(x, y)

    def predict_one(self, x: dict) -> Any:
        return self.regressor.predict_one(x)
