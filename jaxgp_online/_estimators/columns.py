"""Reading an estimator's inputs and targets, with errors that name the row and column."""

import math
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from .._base.rows import Data, missing_as_nan

_LARGEST = 1e100  # squares of sums of larger values overflow
_UNCHANGED = "The model is as it was before this call."


class Columns(NamedTuple):
    """The inputs or the targets of some rows. Labels say which is which, where both have them."""

    width: int
    labels: tuple[Hashable, ...] | None = None

    @classmethod
    def of(cls, width: int, labels: Iterable[Hashable]) -> "Columns":
        labels = tuple(labels)
        return cls(width, labels if len(labels) == width else None)

    @property
    def are_named(self) -> bool:
        return self.labels is not None and all(isinstance(label, str) for label in self.labels)

    def places_in(self, given: "Columns") -> list[int] | None:
        """Where `given` has each of these labels, if it has the same ones."""
        places = {label: place for place, label in enumerate(given.labels or ())}
        matches = self.labels and places.keys() == set(self.labels) and len(places) == given.width
        return [places[label] for label in self.labels or ()] if matches else None

    def label(self, index: int) -> str:
        label = index if self.labels is None else self.labels[index]
        return repr(str(label)) if isinstance(label, str) else str(label)


def read_inputs(estimator: BaseEstimator, X: Data, learnt: Columns | None) -> tuple[Data, Columns]:
    """`X` as floats, in the order of the `learnt` columns, which are those of `estimator`."""
    _refuse_dates(X)
    if type(X) is dict or (isinstance(X, list) and X and isinstance(X[0], Mapping)):
        raise TypeError(
            "X must be an array or a frame. For dicts, use `predict_one` and `learn_one`, or pass "
            "`pandas.DataFrame(X)`."
        )
    checker = BaseEstimator() if learnt is None else estimator  # which notes new columns on it
    options = {"reset": learnt is None, "dtype": np.float64, "ensure_all_finite": False}
    try:
        values = validate_data(checker, missing_as_nan(X) if np.ma.isMA(X) else X, **options)
    except ValueError as error:
        if "could not convert string" not in str(error):
            raise
        raise ValueError(f"X holds text ({error}). Encode categories as numbers first.") from None
    given = _frame_columns(X, values.shape[1])
    if (bad := ~(np.abs(values) < _LARGEST)).any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"X holds {_spelt(values[row, column])} at row {row}, column {given.label(column)} "
            f"(counting from 0). Drop or impute that row. {_UNCHANGED}"
        )
    places = learnt and learnt.places_in(given)
    return values[:, places] if places and places != sorted(places) else values, given


def read_targets(y: Data, count: int, learnt: Columns | None) -> tuple[Data, Columns]:
    """`y` as floats of shape (rows, targets), in the `learnt` order. A missing one is NaN."""
    if y is None:
        raise ValueError("OnlineGPRegressor requires y to be passed, but the target y is None.")
    try:
        values = check_array(
            missing_as_nan(y), dtype=np.float64, ensure_2d=False, ensure_all_finite=False
        )
    except (TypeError, ValueError) as error:
        message = f"y must hold a number, or one per target, for each row: {error}"
        raise ValueError(message) from None
    if len(values) != count:
        raise ValueError(f"X has {count} rows but y has {len(values)}. Give a target row for each.")
    values = values.reshape(count, -1)
    return _aligned(values, _frame_columns(y, values.shape[1]), learnt)


def read_one_target(y: Data, learnt: Columns | None) -> tuple[Data, Columns]:
    mapping = _as_mapping(y)
    values, _ = read_targets([y if mapping is None else list(mapping.values())], 1, None)
    return _aligned(values, Columns.of(values.shape[1], mapping or ()), learnt)


def _aligned(y: np.ndarray, given: Columns, learnt: Columns | None) -> tuple[Data, Columns]:
    if (bad := np.abs(y) >= _LARGEST).any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"y holds {_spelt(y[row, column])} at row {row}, output {column} (counting from 0). "
            f"Use NaN for a missing target. {_UNCHANGED}"
        )
    if not len(set(given.labels or ())) == given.width > 1:
        given = Columns(given.width)
    if learnt is None:
        return y, given
    if places := learnt.places_in(given):
        return y[:, places], learnt
    if given.are_named and learnt.are_named:
        raise ValueError(
            f"y has the targets {list(given.labels or ())}, but the model has "
            f"{list(learnt.labels or ())}. Give the same ones, with NaN for any that is missing. "
            + _UNCHANGED
        )
    if given.width != learnt.width:
        raise ValueError(
            f"y has {given.width} output(s), but the model has {learnt.width}. Use NaN for a "
            "missing target, or `fit` to start again."
        )
    return y, learnt


def read_one(x: Data, learnt: Columns | None) -> tuple[list[float], Columns]:
    """One row, from a mapping or a sequence, in the order of the `learnt` columns."""
    mapping = None
    if type(x) is np.ndarray:  # the common case, so it is tested first
        values = x.tolist() if x.ndim else [x.item()]
    elif (mapping := _as_mapping(x)) is not None:
        values = _by_keys(mapping, learnt, is_ordered=not isinstance(x, Mapping))
    elif hasattr(x, "__array__"):
        return read_one(np.asarray(missing_as_nan(x) if np.ma.isMA(x) else x), learnt)
    else:
        values = list(x) if np.iterable(x) and not isinstance(x, str) else [x]
    columns = learnt or Columns.of(len(values), mapping or ())
    if not values or columns.width != len(values):
        raise ValueError(
            f"x has {len(values)} entries, but needs {columns.width or 'at least 1'}. For many "
            "rows, use `partial_fit` or `predict`."
        )
    if not all(map(_is_usable, values)):
        column = list(map(_is_usable, values)).index(False)
        raise ValueError(
            f"x holds {_spelt(values[column])} in column {columns.label(column)}, which must be a "
            f"finite number. Convert, impute or drop it. {_UNCHANGED}"
        )
    return values, columns


def is_plain_target(y: object) -> bool:
    return isinstance(y, float | int | np.floating | np.int64) and _is_usable(y)


def _frame_columns(frame: Data, width: int) -> Columns:
    labels = tuple(getattr(frame, "columns", ()))
    return Columns.of(width, labels if all(isinstance(a, str | Real) for a in labels) else ())


def _as_mapping(x: Data) -> Mapping | None:
    if type(x) is dict:
        return x
    # A copy, since a pandas row is no mapping, and a Counter would make up the keys that it lacks.
    return dict(x.items()) if hasattr(x, "items") else None


def _by_keys(x: Mapping, learnt: Columns | None, is_ordered: bool) -> list:
    if learnt is None:
        return list(x.values())
    if is_ordered:  # a frame's row is read as the frame is
        given = Columns.of(len(x), x)
        if not (learnt.places_in(given) or given.are_named or learnt.are_named):
            return list(x.values())
    wanted = learnt.labels or range(learnt.width)
    if len(x) == len(wanted):
        try:
            return [x[key] for key in wanted]
        except KeyError:
            pass
    missing, extra = (
        [key for key in wanted if key not in x],
        [key for key in x if key not in wanted],
    )
    faults = [f"lacks {missing}"] * bool(missing) + [f"has {extra} besides"] * bool(extra)
    raise ValueError(
        f"x must have the keys that the model has learnt from, {list(wanted)}, but it "
        f"{' and '.join(faults)}. Give every row the same inputs."
    )


def _refuse_dates(X: Data) -> None:
    """They would become counts of their own unit, which may differ from one call to the next."""
    is_frame = hasattr(X, "columns") and hasattr(X, "dtypes")
    for column, dtype in enumerate(X.dtypes if is_frame else [getattr(X, "dtype", None)]):
        in_polars = getattr(dtype, "is_temporal", bool)()
        if in_polars or getattr(dtype, "kind", None) in ("M", "m"):
            raise TypeError(
                f"X holds {dtype} in column {column} (counting from 0). Convert it to numbers, "
                "such as seconds since 1970, and consider `half_life`."
            )


def _is_usable(value: Any) -> bool:
    try:
        return math.fabs(value) < _LARGEST
    except (TypeError, OverflowError):
        return False


def _spelt(value: object) -> str:
    if not isinstance(value, float):
        return repr(value)
    if math.isfinite(value):
        return f"{value:g} (too large)"
    return "NaN" if math.isnan(value) else f"{value:g}"
