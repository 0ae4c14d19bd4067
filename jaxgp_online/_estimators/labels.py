"""A classifier's labels: kept as they were given, and known by a cell."""

import datetime
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from .._base.rows import Data
from .._frames.columns import Columns
from .._frames.containers import typed


def read_labels(column: Data) -> list:
    labels = list(map(_in_python, typed(column, as_category=True).values))
    floats = np.array([label for label in labels if isinstance(label, float)])
    if np.isinf(floats).any() or len(np.unique(floats[floats % 1 > 0])) > max(len(labels) / 2, 2):
        raise ValueError(
            "Unknown label type: y is continuous or infinite, so it holds no classes. To predict "
            "a number, use `OnlineGPRegressor`."
        )
    return labels


def cells_of(labels: Iterable[Hashable], targets: Columns) -> np.ndarray:
    return targets.reading.labels(labels)


def as_array(labels: Sequence[Hashable]) -> np.ndarray:
    """Of NumPy's own type where that loses nothing."""
    if len(kinds := set(map(type, labels))) == 1 and kinds <= {bool, int, float, str}:
        return np.array(labels)
    if labels and all(isinstance(label, datetime.timedelta) for label in labels):
        return np.array(labels, "m8[us]")
    if labels and all(isinstance(t, datetime.datetime) and not t.tzinfo for t in labels):
        return np.array(labels, "M8[us]")
    return np.fromiter(labels, object)


def _in_python(label: Hashable) -> Hashable:
    if isinstance(label, np.datetime64 | np.timedelta64):  # In nanoseconds they would be integers.
        label = label.astype(f"{label.dtype.kind}8[us]")
    return label.item() if isinstance(label, np.generic) else label
