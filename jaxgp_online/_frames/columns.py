"""Reading an estimator's inputs and targets, with errors that name the row and column."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from .._base.rows import Data, missing_as_nan
from . import times
from .cells import CATEGORY, DATE, LARGEST, NUMBER, UNKNOWN, Reading, plain
from .containers import Typed, named_columns, typed
from .text_column import BadCell
from .zones import Zone, in_zone

_PLAIN: Any = float | int | np.floating | np.int64
_UNCHANGED = "The model is as it was before this call."
_MOST_NAMES, _MOST_NEW_NAMES = 128, 32

Names = tuple[tuple[float, str], ...]  # cells, with their text


class Columns(NamedTuple):
    """The inputs or the targets of some rows. Labels say which is which, where both have them."""

    width: int
    labels: tuple[Hashable, ...] | None = None
    kinds: tuple[str, ...] = ()  # of inputs
    has_grown: bool = False
    ways: tuple[tuple[int, str], ...] = ()  # the decimal marks and date orders that text has shown
    reading: Reading = Reading()
    names: tuple[tuple[int, Names], ...] = ()  # of each column's latest common categories
    zones: tuple[tuple[int, Zone], ...] = ()  # of the columns of dates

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

    def grown(self, keys: Sequence[Hashable]) -> "Columns":
        labels, kinds = (*self.keys, *keys), self.kinds + (UNKNOWN,) * len(keys)
        return self._replace(width=len(kinds), labels=labels, kinds=kinds, has_grown=True)


def read_inputs(estimator: Any, X: Data, learnt: Columns | None) -> tuple[Data, Columns]:
    """The cells of `X`, in the order of the `learnt` columns, which are those of `estimator`."""
    # scikit-learn takes seconds to load, which a forecast from the shell can do without.
    from sklearn.base import BaseEstimator
    from sklearn.utils.validation import validate_data

    checker = BaseEstimator() if learnt is None or estimator is None else estimator
    if (named := named_columns(X)) is None:
        values = _as_array(X)
        options = {"reset": learnt is None, "dtype": None, "ensure_all_finite": False}
        checked = validate_data(checker, values, **options)
        parts = list((values if np.ma.isMA(values) else checked).T)
        return _read(parts, learnt or Columns.of(len(parts), ()), "X")
    if learnt and any(key not in named for key in learnt.keys):
        # An older model may have taken a stored index for an input.
        stored = named_columns(X, has_index=True) or {}
        named |= {key: stored[key] for key in learnt.keys if key in stored}
    lengths = set(map(length_of, named.values()))
    if len(lengths) != 1 or not lengths.pop():
        raise ValueError(
            "X must hold columns of one length, and at least one row. For a single row, use "
            "`predict_one` and `learn_one`."
        )
    given, is_frame = Columns.of(len(named), named), not isinstance(X, Mapping | list)
    if is_frame and learnt and given.are_named != learnt.are_named:
        validate_data(checker, X, reset=False, skip_check_array=True)  # warns of the names
    return _read(_by_keys(named, learnt, is_frame, "X"), learnt or given, "X")


def read_one(x: Data, learnt: Columns | None) -> tuple[list[float], Columns]:
    """The cells of one row, from a mapping or a sequence, in the order of the `learnt` columns."""
    mapping = None
    if type(x) is np.ndarray:  # the common case, so it is tested first
        values = x.tolist() if x.ndim and x.dtype.kind in "biuf" else list(np.atleast_1d(x))
    elif (mapping := _as_mapping(x)) is not None:
        values = _by_keys(mapping, learnt, not isinstance(x, Mapping), "x")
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
    cells, columns = _read([v if length_of(v) == 1 else [v] for v in values], columns, "x")
    return cells[0].tolist(), columns


def read_targets(y: Data, count: int, learnt: Columns | None) -> tuple[Data, Columns]:
    """`y` as floats of shape (rows, targets), in the `learnt` order. Times become seconds."""
    parts, given = target_columns(y, count)
    if learnt and given.labels and set(given.labels) == set(learnt.labels or ()):
        parts = [parts[given.labels.index(label)] for label in learnt.keys]
    elif learnt and given.are_named and learnt.are_named and given.width > 1 < learnt.width:
        raise ValueError(
            f"y has the targets {list(given.keys)}, but the model has {list(learnt.keys)}. Give "
            f"the same ones, with NaN for any that is missing. {_UNCHANGED}"
        )
    elif learnt and given.width != learnt.width:
        raise ValueError(
            f"y has {given.width} output(s), but the model has {learnt.width}. Use NaN for a "
            "missing target, or `fit` to start again."
        )
    parts = [(learnt or given).reading.targets(part) for part in parts]
    cells, found = _read(parts, Columns.of(given.width, ()), "y")
    if CATEGORY in found.kinds:  # Numbers may be stored so. If not, this names the cell.
        kinds = tuple(NUMBER if kind == CATEGORY else kind for kind in found.kinds)
        cells, found = _read(parts, found._replace(kinds=kinds), "y")
    for index in (index for index, kind in enumerate(found.kinds) if kind == DATE):
        cells[:, index] = times.unpacked(cells[:, index])[0]
    return cells, learnt or given


def target_columns(y: Data, count: int) -> tuple[list, Columns]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if (named := named_columns(y)) is not None:
        parts = list(named.values())
    elif np.ndim(values := _as_array(y)) == 1 and not np.iscomplexobj(values):
        parts = [values]
    else:
        from sklearn.utils.validation import check_array

        checked = check_array(values, dtype=None, ensure_all_finite=False, ensure_2d=False)
        parts = list((values if np.ma.isMA(values) else checked).T)
    for part in parts:
        _check_length("y", part, count)
    return parts, Columns.of(len(parts), named or ())


def as_one_row(y: Data) -> Data:
    """One row's targets, as `read_targets` takes them."""
    if (mapping := _as_mapping(y)) is None:
        return [y]
    return {key: value if length_of(value) == 1 else [value] for key, value in mapping.items()}


def plain_targets(y: Data, learnt: Columns) -> list[float] | None:
    """One row's targets, if they are in order and need no more reading."""
    is_vector = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf"
    values = y.tolist() if is_vector else [y]
    return values if len(values) == learnt.width and all(map(is_plain, values)) else None


def read_weights(weights: Data, count: int) -> np.ndarray:
    values: np.ndarray = np.asarray(1.0 if weights is None else weights, np.float64)
    values = np.full(count, values) if values.ndim == 0 else values
    if values.ndim > 1:
        raise ValueError(f"sample_weight must hold a number per row, but has shape {values.shape}.")
    _check_length("sample_weight", values, count)
    if (bad := ~((values >= 0) & (values < LARGEST))).any():
        raise ValueError(
            f"The weight of row {bad.argmax()} is {_spelt(values[bad][0])}. A weight must be "
            f"finite and not negative; 0 skips the row. {_UNCHANGED}"
        )
    return values


def is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN) and -LARGEST < value < LARGEST


def in_learnt_order(X: Data, learnt: Columns) -> Data:
    """The cells of a frame, or of a row with the learnt labels. Anything else stays as it is."""
    if hasattr(X, "columns") and (named := named_columns(X)):
        return _read(_by_keys(named, learnt, True, "X"), learnt, "X")[0]
    return np.array(read_one(X, learnt)[0]) if learnt.are_named and hasattr(X, "items") else X


def _read(parts: list, columns: Columns, name: str) -> tuple[np.ndarray, Columns]:
    cells = np.empty((length_of(parts[0]) if parts else 1, len(parts)))
    kinds, ways, names = list(columns.kinds), dict(columns.ways), dict(columns.names)
    zones: dict[int, Zone | None] = dict(columns.zones)
    for index, (part, kind) in enumerate(zip(parts, columns.kinds, strict=True)):
        if kind == NUMBER and type(part) is list and len(part) == 1 and is_plain(part[0]):
            cells[0, index] = part[0]  # most of a stream's single rows
            continue
        try:
            read = columns.reading.inputs(part, kind, ways.get(index, ""))
        except BadCell as error:
            raise ValueError(_complaint(name, columns, index, *error.args)) from None
        cells[:, index], kinds[index], ways[index] = read
        if kinds[index] == CATEGORY:
            names[index] = _with_names(names.get(index, ()), part, cells[:, index])
        elif kinds[index] == DATE and name != "y":
            cells[:, index], zones[index] = in_zone(cells[:, index], part, zones.get(index))
    shown = tuple((index, way) for index, way in ways.items() if way)
    known = tuple((index, zone) for index, zone in zones.items() if zone)
    return cells, columns._replace(
        kinds=tuple(kinds), ways=shown, names=tuple(names.items()), zones=known
    )


def _with_names(names: Names, column: Data, cells: np.ndarray) -> Names:
    """With those of the commonest of these cells. Pictures need them, and learning does not."""
    codes, rows, counts = np.unique(cells, return_index=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_NEW_NAMES]
    known = dict(names)
    if not (new := [i for i in common if codes[i] not in known and not np.isnan(codes[i])]):
        return names
    values = typed(column, as_category=True).values
    return (*names, *((codes[i].item(), str(plain(values[rows[i]]))) for i in new))[-_MOST_NAMES:]


def _complaint(name: str, columns: Columns, index: int, row: int, value: Any, fault: str) -> str:
    place = {"X": f"at row {row}, column", "x": "in column", "y": f"at row {row}, output"}[name]
    counting = "" if name == "x" and columns.are_named else " (counting from 0)"
    held = f" That column has held {columns.kinds[index]}s." * (columns.kinds[index] != UNKNOWN)
    words = "labels, use `OnlineGPClassifier`" if name == "y" else "categories, use that dtype"
    return (
        f"{name} holds {_spelt(value)} {place} {_spelt(columns.keys[index])}{counting}, which "
        f"{fault}.{held * (name != 'y')} Correct it, convert the column from text, or use NaN for "
        f"a missing value. For {words}. {_UNCHANGED}"
    )


def _check_length(name: str, values: Data, count: int) -> None:
    if (length := length_of(values)) != count:
        raise ValueError(f"X has {count} rows but {name} has {length}. Give one for each row.")


def length_of(column: Data) -> int:
    """0 for what is no column."""
    shape = getattr(column := column.values if type(column) is Typed else column, "shape", None)
    if shape is not None:
        return shape[0] if len(shape) == 1 else 0
    is_column = isinstance(column, Sized) and not isinstance(column, str | bytes | Mapping | set)
    return len(column) if is_column else 0


def _as_array(values: Data) -> Data:
    """NumPy would turn a list's NaN into text, or round its large codes."""
    if not isinstance(values, list | tuple):
        return values if hasattr(values, "shape") or hasattr(values, "type") else np.asarray(values)
    array = np.asarray(values)
    is_lossy = array.dtype.kind in "US" or (array.dtype.kind == "f" and (abs(array) > 2**53).any())
    return np.array(values, object) if is_lossy else array


def _as_mapping(x: Data) -> Mapping | None:
    if type(x) is dict:
        return x
    if not hasattr(x, "columns"):
        # A copy, since a pandas row is no mapping, and a Counter would make up absent keys.
        return dict(x.items()) if hasattr(x, "items") else None
    if len(x) != 1:
        raise ValueError(
            f"This takes one row, but got a frame of {len(x)}. For many rows, use "
            "`partial_fit` or `predict`."
        )
    return named_columns(x)


def _by_keys(x: Mapping, learnt: Columns | None, is_ordered: bool, name: str) -> list:
    if learnt is None:
        return list(x.values())
    wanted = learnt.keys
    if len(x) == len(wanted):
        try:
            return [x[key] for key in wanted]
        except KeyError:
            if is_ordered and not (Columns.of(len(x), x).are_named and learnt.are_named):
                return list(x.values())
    missing = [key for key in wanted if key not in x]
    extra = [key for key in x if key not in wanted]
    faults = [f"lacks {missing}"] * bool(missing) + [f"has {extra} besides"] * bool(extra)
    raise ValueError(
        f"{name} must have the columns that the model has learnt from, {list(wanted)}, but it "
        f"{' and '.join(faults)}. Give None for a missing value, or use `as_river()`, whose "
        "inputs may come and go."
    )


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}".replace("nan", "NaN")
    return repr(str(value)) if isinstance(value, str) else str(value)
