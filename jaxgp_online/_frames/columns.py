"""Reading an estimator's inputs and targets, with errors that name the row and column."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from .._base.rows import Data, missing_as_nan
from .cells import LARGEST, NUMBER, UNKNOWN, BadCell, read_column

_PLAIN: Any = float | int | np.floating | np.int64
_UNCHANGED = "The model is as it was before this call."


class Columns(NamedTuple):
    """The inputs or the targets of some rows. Labels say which is which, where both have them."""

    width: int
    labels: tuple[Hashable, ...] | None = None
    kinds: tuple[str, ...] = ()  # of inputs; see `cells`
    has_grown: bool = False

    @classmethod
    def of(cls, width: int, labels: Iterable[Hashable]) -> "Columns":
        labels = tuple(labels)
        return cls(width, labels if len(labels) == width else None, (UNKNOWN,) * width)

    @property
    def are_named(self) -> bool:
        return self.labels is not None and all(isinstance(label, str) for label in self.labels)

    @property
    def keys(self) -> Sequence[Hashable]:
        return self.labels or range(self.width)

    def places_in(self, given: "Columns") -> list[int] | None:
        """Where `given` has each of these labels, if it has the same ones."""
        places = {label: place for place, label in enumerate(given.labels or ())}
        matches = self.labels and places.keys() == set(self.labels) and len(places) == given.width
        return [places[label] for label in self.labels or ()] if matches else None

    def label(self, index: int) -> str:
        label = self.keys[index]
        return repr(str(label)) if isinstance(label, str) else str(label)

    def grown(self, keys: Sequence[Hashable]) -> "Columns":
        kinds = self.kinds + (UNKNOWN,) * len(keys)
        return Columns(len(kinds), (*self.keys, *keys), kinds, True)


def read_inputs(estimator: BaseEstimator, X: Data, learnt: Columns | None) -> tuple[Data, Columns]:
    """The cells of `X`, in the order of the `learnt` columns, which are those of `estimator`."""
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        keys = dict.fromkeys(key for row in X for key in row)
        X = {key: [row.get(key) for row in X] for key in keys}
    if isinstance(X, Mapping) and not issparse(X):
        shapes = {np.shape(part) for part in X.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or not shape[0]:
            raise ValueError(
                "A dict of inputs must hold columns of one length, and at least one row. For a "
                "single row, use `predict_one` and `learn_one`."
            )
        return _read(_by_keys(X, learnt, False), learnt or Columns.of(len(X), X))
    checker = BaseEstimator() if learnt is None else estimator  # which notes new columns on it
    if hasattr(X, "columns") and hasattr(X, "dtypes") and min(X.shape):
        validate_data(checker, X, reset=learnt is None, skip_check_array=True)
        parts = X.get_columns() if hasattr(X, "get_columns") else [part for _, part in X.items()]
    else:
        values = missing_as_nan(X) if np.ma.isMA(X) else X
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
            values = np.array(X, object)
        options = {"reset": learnt is None, "dtype": None, "ensure_all_finite": False}
        parts = list(validate_data(checker, values, **options).T)
    given = _frame_columns(X, len(parts))
    places = learnt and learnt.places_in(given)
    return _read([parts[place] for place in places] if places else parts, learnt or given)


def _read(parts: list, columns: Columns, name: str = "X") -> tuple[np.ndarray, Columns]:
    cells, kinds = np.empty((len(parts[0]) if parts else 1, len(parts))), list(columns.kinds)
    for index, part in enumerate(parts):
        try:
            cells[:, index], kinds[index] = read_column(part, kinds[index])
        except BadCell as error:
            row, value, remedy = error.args
            place = f"at row {row}, column" if name == "X" else "in column"
            counting = "" if name != "X" and columns.are_named else " (counting from 0)"
            raise ValueError(
                f"{name} holds {_spelt(value)} {place} {columns.label(index)}{counting}. "
                f"{remedy} {_UNCHANGED}"
            ) from None
    return cells, columns._replace(kinds=tuple(kinds))


def read_one(x: Data, learnt: Columns | None) -> tuple[list[float], Columns]:
    """The cells of one row, from a mapping or a sequence, in the order of the `learnt` columns."""
    mapping = None
    if type(x) is np.ndarray:  # the common case, so it is tested first
        values = x.tolist() if x.ndim and x.dtype.kind in "biuf" else list(np.atleast_1d(x))
    elif (mapping := _as_mapping(x)) is not None:
        values = _by_keys(mapping, learnt, is_ordered=not isinstance(x, Mapping))
    elif hasattr(x, "__array__"):
        return read_one(np.asarray(missing_as_nan(x) if np.ma.isMA(x) else x), learnt)
    else:
        values = list(x) if np.iterable(x) and not isinstance(x, str) else [x]
    columns = learnt or Columns.of(len(values), mapping or ())
    if columns.width != len(values) or not (values or learnt or mapping == {}):
        raise ValueError(
            f"x has {len(values)} entries, but needs {columns.width or 'at least 1'}. For many "
            "rows, use `partial_fit` or `predict`."
        )
    if columns.kinds.count(NUMBER) == columns.width and all(map(is_plain, values)):
        return values, columns
    cells, columns = _read([np.fromiter([value], object) for value in values], columns, "x")
    return cells[0].tolist(), columns


def read_targets(y: Data, count: int, learnt: Columns | None) -> tuple[Data, Columns]:
    """`y` as floats of shape (rows, targets), in the `learnt` order. A missing one is NaN."""
    y, labels = unlabelled(y)
    try:
        values = check_array(
            missing_as_nan(y), dtype=np.float64, ensure_2d=False, ensure_all_finite=False
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"y must hold a number, or one per target, for each row: {error}. For labels, use "
            "`OnlineGPClassifier`."
        ) from None
    check_length("y", values, count)
    values = values.reshape(count, -1)
    return _aligned(values, Columns.of(values.shape[1], labels), learnt)


def unlabelled(y: Data) -> tuple[Data, tuple[Hashable, ...]]:
    """Targets in a form that NumPy reads, and their labels if they have any."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, Mapping):
        return np.column_stack(list(y.values())), tuple(y)
    return y, _labels_of(y)


def as_one_row(y: Data) -> Data:
    """One row's targets, as `read_targets` takes them."""
    mapping = _as_mapping(y)
    if mapping is None:
        return [y]
    return {key: np.fromiter([value], object) for key, value in mapping.items()}


def plain_targets(y: Data, learnt: Columns) -> list[float] | None:
    """One row's targets, if they are in order and need no more reading."""
    values = y.tolist() if type(y) is np.ndarray and y.ndim == 1 else [y]
    return values if len(values) == learnt.width and all(map(is_plain, values)) else None


def read_weights(weights: Data, count: int) -> np.ndarray:
    if weights is None:
        return np.ones(count)
    values = np.asarray(weights, np.float64)
    values = np.full(count, values) if values.ndim == 0 else values
    if values.ndim > 1:
        raise ValueError(f"sample_weight must hold a number per row, but has shape {values.shape}.")
    check_length("sample_weight", values, count)
    if (bad := ~((values >= 0) & (values < LARGEST))).any():
        raise ValueError(
            f"The weight of row {bad.argmax()} is {_spelt(values[bad][0])}. A weight must be "
            f"finite and not negative; 0 skips the row. {_UNCHANGED}"
        )
    return values


def check_length(name: str, values: np.ndarray, count: int) -> None:
    if len(values) != count:
        raise ValueError(f"X has {count} rows but {name} has {len(values)}. Give one for each row.")


def is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN) and -LARGEST < value < LARGEST


def _aligned(y: np.ndarray, given: Columns, learnt: Columns | None) -> tuple[Data, Columns]:
    if (bad := np.abs(y) >= LARGEST).any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"y holds {_spelt(y[row, column])} at row {row}, output {column} (counting from 0). "
            f"Use NaN for a missing target. {_UNCHANGED}"
        )
    if len(set(given.labels or ())) != given.width:
        given = given._replace(labels=None)
    if learnt is None:
        return y, given
    if places := learnt.places_in(given):
        return y[:, places], learnt
    if given.are_named and learnt.are_named and given.width > 1 < learnt.width:
        raise ValueError(
            f"y has the targets {list(given.keys)}, but the model has {list(learnt.keys)}. Give "
            f"the same ones, with NaN for any that is missing. {_UNCHANGED}"
        )
    if given.width != learnt.width:
        raise ValueError(
            f"y has {given.width} output(s), but the model has {learnt.width}. Use NaN for a "
            "missing target, or `fit` to start again."
        )
    return y, learnt


def in_learnt_order(X: Data, learnt: Columns) -> Data:
    """A frame or a row with the learnt labels, in their order. Anything else stays as it is."""
    if hasattr(X, "columns"):
        places = learnt.places_in(given := _frame_columns(X, X.shape[1]))
        if not places and given.are_named and learnt.are_named:
            raise ValueError(
                f"X must have the columns {list(learnt.keys)}, not {list(given.keys)}."
            )
        return np.asarray(X)[:, places] if places else X
    return np.array(read_one(X, learnt)[0]) if learnt.are_named and hasattr(X, "items") else X


def _labels_of(frame: Data) -> tuple[Hashable, ...]:
    labels = tuple(getattr(frame, "columns", ()))
    return labels if all(isinstance(label, str | Real) for label in labels) else ()


def _frame_columns(frame: Data, width: int) -> Columns:
    return Columns.of(width, _labels_of(frame))


def _as_mapping(x: Data) -> Mapping | None:
    if type(x) is dict:
        return x
    if hasattr(x, "columns"):
        if len(x) != 1:
            raise ValueError(
                f"This takes one row, but got a frame of {len(x)}. For many rows, use "
                "`partial_fit` or `predict`."
            )
        return {label: next(iter(x[label])) for label in x.columns}
    # A copy, since a pandas row is no mapping, and a Counter would make up the keys that it lacks.
    return dict(x.items()) if hasattr(x, "items") else None


def _by_keys(x: Mapping, learnt: Columns | None, is_ordered: bool) -> list:
    if learnt is None:
        return list(x.values())
    if is_ordered:  # a frame's row is read as the frame is
        given = Columns.of(len(x), x)
        if not (learnt.places_in(given) or given.are_named or learnt.are_named):
            return list(x.values())
    wanted = learnt.keys
    if len(x) == len(wanted):
        try:
            return [x[key] for key in wanted]
        except KeyError:
            pass
    missing = [key for key in wanted if key not in x]
    extra = [key for key in x if key not in wanted]
    faults = [f"lacks {missing}"] * bool(missing) + [f"has {extra} besides"] * bool(extra)
    raise ValueError(
        f"x must have the keys that the model has learnt from, {list(wanted)}, but it "
        f"{' and '.join(faults)}. Give None for a missing value, or use `as_river()`, whose "
        "inputs may come and go."
    )


def _spelt(value: Any) -> str:
    if not isinstance(value, float):
        return repr(str(value) if isinstance(value, np.generic) else value)
    if math.isfinite(value):
        return f"{value:g}" + " (too large)" * bool(abs(value) >= LARGEST)
    return "NaN" if math.isnan(value) else f"{value:g}"
