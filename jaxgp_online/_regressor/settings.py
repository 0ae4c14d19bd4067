"""The regressor's options, checked, and the model that they suggest for some rows."""

from typing import Any, NamedTuple

import jax
import numpy as np

from .._methods.pog import POG
from .._methods.sogp import SOGP
from .._parameters import one_of, positive, whole_number
from ..kernels import RBF, Kernel, Linear
from .reservoir import Sample

_METHODS = {"sogp": SOGP, "pog": POG}
_NOISE_SHARE = 0.1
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
        cls, method: Any, capacity: Any, kernel: Any, half_life: Any, seed: int
    ) -> "Settings":
        if half_life is not None:
            half_life = float(positive("half_life", half_life))
        method = one_of("method", method, tuple(_METHODS))
        settings = cls(method, whole_number("capacity", capacity), kernel, half_life, seed)
        settings.model(RBF() if kernel is None else kernel, 1.0)  # the model checks the rest
        return settings

    def model(self, kernel: Kernel, noise_variance: float) -> Any:
        options: dict[str, Any] = {"novelty_tol": LEAST_NOVELTY} if self.method == "sogp" else {}
        options |= {"capacity": self.capacity, "half_life": self.half_life}
        return _METHODS[self.method](kernel, noise_variance, **options)

    def starting_model(self, sample: Sample) -> Any:
        """The user's kernel, or else an RBF on the scale of the rows."""
        variance = target_variance(sample.y)
        if self.kernel is None:
            kernel: Kernel = RBF(input_spread(sample.X) * sample.X.shape[1] ** 0.5, variance)
        else:
            kernel = _centred(self.kernel, sample.X.mean(axis=0))
        return jax.tree.map(_as_numpy, self.model(kernel, _NOISE_SHARE * variance))


def input_spread(X: np.ndarray) -> np.ndarray:
    """Each column's deviation, or 1 for a column that is constant so far."""
    return np.where(varies(X), X.std(axis=0), 1.0)


def target_variance(y: np.ndarray) -> float:
    """The variance, or for targets that are constant so far, a guess from their size."""
    return float(y.var() if varies(y) else (y[0] / len(y)) ** 2 or 1 / len(y) ** 2)


def varies(values: np.ndarray) -> Any:
    return np.ptp(values, axis=0) > 1e-14 * np.abs(values).max(axis=0)


def _as_numpy(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _centred(kernel: Any, centre: np.ndarray) -> Any:
    """Targets are centred, so a `Linear` with no origin passes through the mean input."""
    active = np.asarray(kernel._active(centre))
    if type(kernel) is Linear and kernel.origin is None:
        return kernel.replace(origin=active)
    if hasattr(kernel, "_grams"):
        return kernel.replace(
            left=_centred(kernel.left, active), right=_centred(kernel.right, active)
        )
    return kernel
