"""Taking any container apart: a table into columns, and a column into plain values."""

import re
import sys
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from .._base.rows import Data
from . import times
from .text import CATEGORY, DATE, DURATION, NUMBER, UNKNOWN

STORED_INDEX = re.compile(r"__index_level_\d+__")  # Arrow's name for a level that has none


class Typed(NamedTuple):
    """A column: floats if its kind is a number or a time, and otherwise objects."""

    values: np.ndarray
    kind: str
    zone: str | None = None  # of timestamps from a file: its name, or "" if they only had offsets


def named_columns(table: Data, has_index: bool = False) -> dict[Hashable, Data] | None:
    """The columns of a frame, of a dict or of a list of dicts. None for anything else.

    Those in which Arrow has stored a pandas index are left out, unless it `has_index`.
    """
    if isinstance(table, list) and table and isinstance(table[0], Mapping):
        keys = dict.fromkeys(key for row in table for key in row)
        return {key: [row.get(key) for row in table] for key in keys}
    if isinstance(table, Mapping):
        return None if issparse(table) else dict(table)
    if not (hasattr(table, "collect_schema") or hasattr(table, "columns")):
        return None
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    elif frame is table and hasattr(table, "__arrow_c_stream__"):
        frame = nw.from_arrow(table, backend="pyarrow")
    if not isinstance(frame, nw.DataFrame):
        return None
    # A label such as a tuple or an interval is known by its text, which can be saved.
    named: dict[Hashable, Data] = {
        s.name if isinstance(s.name, Real) else str(s.name): s for s in frame.iter_columns()
    }
    return {
        label: column
        for label, column in named.items()
        if has_index or not STORED_INDEX.fullmatch(str(label))
    }


def as_series(column: Data) -> Data:
    """Narwhals' view of any frame library's column. Anything else stays as it is."""
    if isinstance(column, getattr(sys.modules.get("pyarrow"), "Array", ())):
        column = sys.modules["pyarrow"].chunked_array([column])
    if isinstance(column, np.ndarray | list | tuple):
        return column
    return nw.from_native(column, series_only=True, pass_through=True)


def typed(column: Data, as_category: bool = False) -> Typed:
    """With the kind that its dtype declares. Categories never pass through floats, which round."""
    if isinstance(column, Typed):
        return column
    column = as_series(column)
    dtype = getattr(column, "dtype", None)
    as_category = as_category or str(dtype).lower().startswith(("categor", "enum"))
    if isinstance(column, nw.Series):
        if isinstance(dtype, nw.Datetime) and dtype.time_zone and not as_category:
            clocks = column.dt.convert_time_zone("UTC"), column
            utc, local = (times.seconds(c.dt.replace_time_zone(None).to_numpy()) for c in clocks)
            return Typed(times.packed(utc, local - utc), DATE)
        is_exact = column.dtype.is_float() or not as_category
        column = column.to_numpy() if is_exact else column.to_list()
    if np.ma.isMA(column):
        column = [None if value is np.ma.masked else value for value in column]
    is_listed = isinstance(column, list | tuple) or (as_category and hasattr(column, "isna"))
    is_listed = is_listed and (as_category or not set(map(type, column)) <= {float, int})
    values = np.fromiter(column, object) if is_listed else np.asarray(column)
    if as_category or values.dtype.kind not in "biufmM":
        return Typed(values, CATEGORY if as_category else UNKNOWN)
    if values.dtype.kind == "M":
        return Typed(times.packed(times.seconds(values)), DATE)
    is_duration = values.dtype.kind == "m"
    return Typed(times.seconds(values), DURATION) if is_duration else Typed(values, NUMBER)
