"""An estimator's options, checked, and the models that they suggest for some rows."""

from operator import eq
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from .._base.parameters import cast_floats, one_of, positive, whole_number
from .._base.rows import Rows
from .._features.encoding import varies
from .._frames.columns import Columns
from .._methods import POG, SOGP, Method
from .._tuning.search import Space, space_around
from ..kernels import RBF, Kernel
from ..kernels._units import centred, in_units_of
from .baseline import target_variance
from .index import MOST_NEIGHBOURS

AUTO, BACKGROUND = "auto", "background"
LEAST_NOVELTY = 1e-9
_METHODS = {"sogp": SOGP, "pog": POG}
_NOISE_SHARE = 0.1  # of the targets' variance, before any tuning
_LEAST_RESERVOIR = 16
_FIXED_OPTIONS = "method capacity kernel half_life robust shared n_neighbors reservoir_size"


class Settings(NamedTuple):
    """What stays as it is from one `fit` to the next. `inputs` is lent to it for each call."""

    method: str
    capacity: int
    kernel: Kernel | None
    half_life: Any  # rows, None or "auto"
    seed: int
    robust: bool = True
    shared: bool = False
    n_neighbors: Any = AUTO
    reservoir_size: int = 16_384
    classifies: bool = False
    inputs: Columns = Columns(0)

    @classmethod
    def checked(cls, estimator: Any, seed: int, classifies: bool) -> "Settings":
        given: dict[str, Any] = {
            name: getattr(estimator, name, False) for name in _FIXED_OPTIONS.split()
        }
        one_of("method", given["method"], tuple(_METHODS))
        given["capacity"] = whole_number("capacity", given["capacity"])
        size = whole_number("reservoir_size", given["reservoir_size"], least=_LEAST_RESERVOIR)
        given["reservoir_size"] = size
        if isinstance(given["half_life"], str):
            one_of("half_life, unless it is a number of rows,", given["half_life"], [AUTO])
        elif given["half_life"] is not None:
            given["half_life"] = float(positive("half_life", given["half_life"]))
        if isinstance(count := given["n_neighbors"], str):
            one_of("n_neighbors, unless it is a number,", count, [AUTO])
        elif whole_number("n_neighbors", count, least=0) > min(MOST_NEIGHBOURS, size // 4):
            raise ValueError(
                f"n_neighbors must be at most {MOST_NEIGHBOURS}, and a quarter of reservoir_size, "
                f"but got {count}. A prediction costs its cube, and 32 usually serve."
            )
        for name in ("robust", "shared"):
            if given[name] not in (True, False):
                raise TypeError(f"{name} must be True or False, but got {given[name]!r}.")
        settings = cls(**given, seed=seed, classifies=classifies)
        settings.model(
            RBF() if settings.kernel is None else settings.kernel, 1.0
        )  # checks the rest
        return settings

    def check_unchanged(self, estimator: Any) -> None:
        for name in _FIXED_OPTIONS.split():
            used, now = getattr(self, name), getattr(estimator, name, False)
            if now is not used and not (eqx.tree_equal if name == "kernel" else eq)(now, used):
                raise ValueError(
                    f"{name} has changed since learning began. Set it back to {used!r}, or call "
                    "`fit` to start again."
                )

    def model(self, kernel: Kernel, noise_variance: float) -> Method:
        options: dict[str, Any] = {"novelty_tol": LEAST_NOVELTY} if self.method == "sogp" else {}
        options["half_life"] = None if self.half_life == AUTO else self.half_life
        model = _METHODS[self.method](kernel, noise_variance, capacity=self.capacity, **options)
        return jax.device_get(cast_floats(jax.device_get(model), np.float64))

    def starting_model(self, rows: Rows) -> Method:
        """The user's kernel, or else an RBF on the scale of the rows."""
        variance = target_variance(rows.targets)
        if self.kernel is None:
            kernel: Kernel = RBF(_deviations(rows) * rows.inputs.shape[1] ** 0.5, variance)
        else:
            kernel = centred(self.kernel, rows.inputs.mean(axis=0))
        return self.model(kernel, _NOISE_SHARE * variance * np.median(rows.weights))

    def spaces(self, rows: Rows) -> list[Space]:
        """Where to search. A user's kernel may have been written for other units than the rows'."""
        start, variance = self.starting_model(rows), target_variance(rows.targets)
        kernels = [start.kernel]
        if self.kernel is not None:
            units = _deviations(rows), variance
            kernels = [in_units_of(start.kernel, *units, lengthscales=b) for b in (False, True)]
        models = (self.model(kernel, start.noise_variance) for kernel in kernels)
        return [space_around(model, variance * np.median(rows.weights)) for model in models]


def checked_retune(retune: Any) -> Any:
    if isinstance(retune, str):
        return one_of("retune, unless it is True or False,", retune, [BACKGROUND])
    return bool(retune)


def _deviations(rows: Rows) -> np.ndarray:
    return np.where(varies(rows.inputs), rows.inputs.std(axis=0), 1.0)
