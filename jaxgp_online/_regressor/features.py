"""Reading the regressor's inputs and targets, with errors that name the row and column."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from sklearn.utils.validation import check_array, validate_data

_LARGEST = 1e100  # squares of sums of larger values overflow
_NUMBER_TYPES = (float, int, np.floating, np.integer)
_UNCHANGED = "The model is as it was before this call."


def read_inputs(estimator: Any, X: Any, *, reset: bool) -> np.ndarray:
    """`X` as floats. If `reset`, `estimator` notes its columns, and otherwise they are checked."""
    _refuse_dates(X)
    if isinstance(X, jax.core.Tracer):
        raise TypeError(
            "The regressor runs in Python. Under jit or grad, use `predict_function()`."
        )
    if type(X) is dict or (isinstance(X, list) and X and isinstance(X[0], Mapping)):
        raise TypeError(
            "X must be an array or a frame. For dicts, use `predict_one` and `learn_one`, or pass "
            "`pandas.DataFrame(X)`."
        )
    X = _unmasked(X)
    try:
        X = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    except ValueError as error:
        if "could not convert string" not in str(error):
            raise
        raise ValueError(f"X holds text ({error}). Encode categories as numbers first.") from None
    bad = ~(np.abs(X) < _LARGEST)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        names = getattr(estimator, "feature_names_in_", range(X.shape[1]))
        raise ValueError(
            f"X holds {_spelt(X[row, column])} at row {row}, column {_quoted(names[column])} "
            f"(counting from 0). Drop or impute that row. {_UNCHANGED}"
        )
    return X


def target_names(y: Any) -> tuple[str, ...] | None:
    """The names of several targets, from the columns of a frame."""
    return _if_named(getattr(y, "columns", ()))


def read_one_target(y: Any) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """One row's targets, with their names if `y` maps several names to numbers."""
    mapping = as_mapping(y)
    values = y if mapping is None else list(mapping.values())
    return read_targets([values], 1), _if_named(mapping or ())


def in_learnt_order(y: np.ndarray, given: Sequence | None, learnt: Sequence | None) -> np.ndarray:
    """Match targets by name where both sides have names, and otherwise by position."""
    if given is None or learnt is None:
        return y
    if sorted(given) != sorted(learnt):
        raise ValueError(
            f"y has the targets {list(given)}, but the model has {list(learnt)}. Give the same "
            f"ones, with NaN for any that is missing. {_UNCHANGED}"
        )
    return y[:, [given.index(name) for name in learnt]]


def _if_named(labels: Iterable[Any]) -> tuple[str, ...] | None:
    names = tuple(labels)
    named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names) > 1
    return tuple(map(str, names)) if named else None


def read_targets(y: Any, count: int) -> np.ndarray:
    """`y` as floats of shape (rows, outputs). NaN stands for a missing target."""
    if y is None:
        raise ValueError("OnlineGPRegressor requires y to be passed, but the target y is None.")
    y = _unmasked(y)
    try:
        y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
    except ValueError as error:
        raise ValueError(
            f"y must hold a number, or one per target, for each row: {error}"
        ) from None
    if len(y) != count:
        raise ValueError(f"X has {count} rows but y has {len(y)}. Give one target row for each.")
    y = y.reshape(count, -1)
    if (bad := np.abs(y) >= _LARGEST).any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"y holds {_spelt(y[row, column])} at row {row}, output {column} (counting from 0). "
            f"Use NaN for a missing target. {_UNCHANGED}"
        )
    return y


def read_one(x: Any, keys: Sequence[Any] | None, width: int | None) -> list[float]:
    """One row, from a mapping with these `keys` or a sequence of this `width`, where known."""
    if type(x) is np.ndarray:  # the common case, so it is tested first
        values = x.tolist() if x.ndim else [x.item()]
    elif (mapping := as_mapping(x)) is not None:
        values = _by_keys(mapping, keys, width)
    elif hasattr(x, "__array__"):
        return read_one(np.asarray(_unmasked(x)), keys, width)
    else:
        values = list(x) if np.iterable(x) and not isinstance(x, str) else [x]
    if not values or width not in (None, len(values)):
        raise ValueError(
            f"x has {len(values)} entries, but needs {width or 'at least 1'}. For many rows, use "
            "`partial_fit` or `predict`."
        )
    try:
        if math.hypot(*values) < _LARGEST:
            return values
    except (TypeError, OverflowError):
        pass
    column = next((i for i, value in enumerate(values) if not _is_usable(value)), None)
    if column is None:
        return values
    name = (keys or list(as_mapping(x) or range(len(values))))[column]
    raise ValueError(
        f"x holds {_spelt(values[column])} in column {_quoted(name)}, which must be a finite "
        f"number. Convert, impute or drop it. {_UNCHANGED}"
    )


def is_plain_target(y: Any) -> bool:
    return isinstance(y, _NUMBER_TYPES) and _is_usable(y)


def as_mapping(x: Any) -> Mapping | None:
    if type(x) is dict:
        return x
    # A copy, since a pandas row is no mapping, and a Counter would make up the keys that it lacks.
    return dict(x.items()) if hasattr(x, "items") else None


def _refuse_dates(X: Any) -> None:
    """They would become counts of their own unit, which may differ from one call to the next."""
    is_frame = hasattr(X, "columns") and hasattr(X, "dtypes")
    dtypes: Any = X.dtypes if is_frame else [getattr(X, "dtype", None)]
    for column, dtype in enumerate(dtypes):
        in_polars = hasattr(dtype, "is_temporal") and dtype.is_temporal()
        if in_polars or getattr(dtype, "kind", None) in ("M", "m"):
            raise TypeError(
                f"X holds {dtype} in column {column} (counting from 0). Convert it to numbers, "
                "such as seconds since 1970, and consider `half_life`."
            )


def _unmasked(values: Any) -> Any:
    """NumPy's conversions would drop a mask, and expose the values under it."""
    return np.ma.filled(values.astype(np.float64), np.nan) if np.ma.isMA(values) else values


def _by_keys(x: Mapping, keys: Sequence[Any] | None, width: int | None) -> list[Any]:
    if width is None:
        return list(x.values())
    wanted = range(width) if keys is None else keys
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
        f"{' and '.join(faults)}. Give every row the same inputs."
    )


def _is_usable(value: Any) -> bool:
    try:
        return math.fabs(value) < _LARGEST
    except (TypeError, OverflowError):
        return False


def _spelt(value: Any) -> str:
    if not isinstance(value, float):
        return repr(value)
    if math.isfinite(value):
        return f"{value:g} (too large)"
    return "NaN" if math.isnan(value) else f"{value:g}"


def _quoted(name: Any) -> str:
    return repr(str(name)) if isinstance(name, str) else str(name)
