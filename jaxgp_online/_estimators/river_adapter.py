"""The estimators as river expects them."""

from collections.abc import Hashable
from typing import Any, Self

from river import base

from ..kernels import Kernel
from .base import with_keys_of
from .classifier import OnlineGPClassifier
from .regressor import OnlineGPRegressor


def _forwarded(name: str) -> property:
    """An option that lives in the wrapped estimator, so that setting it on either takes effect."""
    return property(
        lambda adapter: getattr(adapter._wrapped, name),
        lambda adapter, value: setattr(adapter._wrapped, name, value),
    )


class _Adapter:
    _attribute: str  # which holds the wrapped estimator

    method = _forwarded("method")
    capacity = _forwarded("capacity")
    kernel = _forwarded("kernel")
    half_life = _forwarded("half_life")
    retune = _forwarded("retune")
    random_state = _forwarded("random_state")
    n_neighbors = _forwarded("n_neighbors")
    reservoir_size = _forwarded("reservoir_size")
    progress = _forwarded("progress")
    time = _forwarded("time")

    @property
    def _wrapped(self) -> Any:
        return getattr(self, self._attribute)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"retune"}

    def learn_one(self, x: dict, y: Any, w: float = 1.0) -> None:
        """A key that is absent is a missing value, and a new one becomes a column."""
        estimator = self._wrapped
        with estimator._lock:
            before = vars(estimator).get("_learnt")
            try:
                estimator.learn_one(with_keys_of(estimator, x, grow=True), y, w)
            except BaseException:
                if before is not None:
                    estimator._learnt = before
                raise

    def _known(self, x: dict) -> Any:
        return with_keys_of(self._wrapped, x, grow=False)


class RiverRegressor(_Adapter, base.Regressor):
    """`OnlineGPRegressor` as a river estimator. The wrapped one is `regressor`."""

    _attribute = "regressor"
    robust = _forwarded("robust")
    shared = _forwarded("shared")

    def __init__(
        self,
        method: str = "sogp",
        capacity: int = 200,
        kernel: Kernel | None = None,
        half_life: float | str | None = "auto",
        retune: bool | str = True,
        random_state: Any = 0,
        robust: bool = True,
        shared: bool = False,
        n_neighbors: int | str = "auto",
        reservoir_size: int = 16_384,
        progress: bool = False,
        time: Hashable = "auto",
    ) -> None:
        self.regressor = OnlineGPRegressor(
            method, capacity=capacity, kernel=kernel, progress=progress, time=time
        )
        self.half_life, self.retune, self.random_state = half_life, retune, random_state
        self.robust, self.shared = robust, shared
        self.n_neighbors, self.reservoir_size = n_neighbors, reservoir_size

    @classmethod
    def wrapping(cls, regressor: OnlineGPRegressor) -> Self:
        adapter = cls()
        adapter.regressor = regressor
        return adapter

    def predict_one(self, x: dict) -> Any:
        return self.regressor.predict_one(self._known(x))

    def score_one(self, x: dict, y: Any) -> Any:
        return self.regressor.score_one(self._known(x), y)


class RiverClassifier(_Adapter, base.Classifier):
    """`OnlineGPClassifier` as a river estimator. The wrapped one is `classifier`."""

    _attribute = "classifier"

    def __init__(
        self,
        method: str = "sogp",
        capacity: int = 200,
        kernel: Kernel | None = None,
        half_life: float | str | None = "auto",
        retune: bool | str = True,
        random_state: Any = 0,
        n_neighbors: int | str = "auto",
        reservoir_size: int = 16_384,
        progress: bool = False,
        time: Hashable = "auto",
    ) -> None:
        self.classifier = OnlineGPClassifier(
            method, capacity=capacity, kernel=kernel, progress=progress, time=time
        )
        self.half_life, self.retune, self.random_state = half_life, retune, random_state
        self.n_neighbors, self.reservoir_size = n_neighbors, reservoir_size

    @classmethod
    def wrapping(cls, classifier: OnlineGPClassifier) -> Self:
        adapter = cls()
        adapter.classifier = classifier
        return adapter

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: dict, **_: Any) -> dict[Any, float]:
        return self.classifier.predict_proba_one(self._known(x))
