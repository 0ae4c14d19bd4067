"""An estimator's options, checked."""

from collections.abc import Hashable
from numbers import Integral
from operator import eq
from typing import Any, NamedTuple

import equinox as eqx

from .._base.parameters import one_of, positive, whole_number
from .._frames.cells import CATEGORY
from .._frames.columns import Columns
from .._methods import POG, SOGP, Method
from ..kernels import RBF, Kernel
from .model.index import MOST_NEIGHBOURS

AUTO, BACKGROUND, ROWS = "auto", "background", "rows"
_METHODS = {"sogp": SOGP, "pog": POG}
_LEAST_RESERVOIR, _USUAL_NEIGHBOURS = 16, 32
_FIXED_OPTIONS = "method capacity kernel half_life robust shared n_neighbors reservoir_size time"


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
    time: Hashable = AUTO  # or a column's name or position, ROWS or None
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
        kernel = RBF() if settings.kernel is None else settings.kernel
        settings.model(kernel)  # checks the rest
        return settings

    def following(self, estimator: Any) -> "Settings":
        """Only `half_life` may have changed, between None and "auto"."""
        for name in _FIXED_OPTIONS.split():
            used, now = getattr(self, name), getattr(estimator, name, False)
            if now is used or (eqx.tree_equal if name == "kernel" else eq)(now, used):
                continue
            if name == "half_life" and [now, used] in ([None, AUTO], [AUTO, None]):
                return self._replace(half_life=now).following(estimator)
            raise ValueError(
                f"{name} has changed since learning began. Set it back to {used!r}, or call "
                "`fit` to start again."
            )
        return self

    @property
    def given_half_life(self) -> float | None:
        return None if self.half_life == AUTO else self.half_life

    @property
    def neighbour_count(self) -> int:
        return _USUAL_NEIGHBOURS if self.n_neighbors == AUTO else int(self.n_neighbors)

    @property
    def given_time(self) -> int | str | None:
        """The position of the column that `time` names, or ROWS, or None."""
        time, keys, kinds = self.time, list(self.inputs.keys), self.inputs.kinds
        if time is None or time == AUTO or (time == ROWS and time not in keys):
            return ROWS if time == ROWS else None
        is_position = isinstance(time, Integral) and -len(keys) <= int(time) < len(keys)
        if isinstance(time, bool) or not (time in keys or is_position):
            raise ValueError(
                f"time={time!r} is not a column of the inputs. Give one of {keys} or its position, "
                '"auto", "rows" for the row count, or None.'
            )
        column = keys.index(time) if time in keys else range(len(keys))[time]  # type: ignore[call-overload]
        if kinds[column] == CATEGORY:
            raise ValueError(
                f"time={time!r} names a column of categories, which have no order. Convert it to "
                "dates or numbers, or name another column."
            )
        return column

    def model(self, kernel: Kernel) -> Method:
        """The core's method with these options, which checks them."""
        options = {"capacity": self.capacity, "half_life": self.given_half_life}
        return _METHODS[self.method](kernel, 1.0, **options)


def checked_retune(retune: Any) -> Any:
    if isinstance(retune, str):
        return one_of("retune, unless it is True or False,", retune, [BACKGROUND])
    return bool(retune)
