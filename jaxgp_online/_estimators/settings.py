"""The regressor's options, checked, and the model that they suggest for some rows."""

from operator import eq
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from .._base.parameters import cast_floats, one_of, positive, whole_number
from .._base.rows import Rows
from .._methods import POG, SOGP, Method
from .._tuning.search import Space, space_around
from ..kernels import RBF, Kernel
from ..kernels._trend import centred

_METHODS = {"sogp": SOGP, "pog": POG}
_NOISE_SHARE = 0.1  # of the targets' variance, before any tuning
LEAST_NOVELTY = 1e-9


class Settings(NamedTuple):
    """What stays as it is from one `fit` to the next."""

    method: str
    capacity: int
    kernel: Kernel | None
    half_life: float | None
    seed: int

    @classmethod
    def checked(
        cls, method: str, capacity: int, kernel: Kernel | None, half_life: float | None, seed: int
    ) -> "Settings":
        if half_life is not None:
            half_life = float(positive("half_life", half_life))
        method = one_of("method", method, tuple(_METHODS))
        settings = cls(method, whole_number("capacity", capacity), kernel, half_life, seed)
        settings.model(RBF() if kernel is None else kernel, 1.0)  # the model checks the rest
        return settings

    def check_unchanged(self, estimator: Any) -> None:
        for name in ("method", "capacity", "half_life", "kernel"):
            used, now = getattr(self, name), getattr(estimator, name)
            if now is not used and not (eqx.tree_equal if name == "kernel" else eq)(now, used):
                raise ValueError(
                    f"{name} has changed since learning began. Set it back to {used!r}, or call "
                    "`fit` to start again."
                )

    def model(self, kernel: Kernel, noise_variance: float) -> Method:
        options: dict[str, Any] = {"novelty_tol": LEAST_NOVELTY} if self.method == "sogp" else {}
        options |= {"capacity": self.capacity, "half_life": self.half_life}
        return _METHODS[self.method](kernel, noise_variance, **options)

    def space(self, rows: Rows) -> Space:
        return space_around(self.starting_model(rows), target_variance(rows.targets))

    def starting_model(self, rows: Rows) -> Method:
        """The user's kernel, or else an RBF on the scale of the rows."""
        variance = target_variance(rows.targets)
        if self.kernel is None:
            deviations = np.where(varies(rows.inputs), rows.inputs.std(axis=0), 1.0)
            kernel: Kernel = RBF(deviations * len(deviations) ** 0.5, variance)
        else:
            kernel = centred(self.kernel, rows.inputs.mean(axis=0))
        return jax.device_get(cast_floats(self.model(kernel, _NOISE_SHARE * variance), np.float64))


def target_variance(y: np.ndarray) -> float:
    """The variance, or for targets that are constant so far, a guess from their size."""
    return float(y.var() if varies(y) else (y[0] / len(y)) ** 2 or 1 / len(y) ** 2)


def varies(values: np.ndarray) -> np.ndarray:
    return np.ptp(values, axis=0) > 1e-14 * np.abs(values).max(axis=0)
