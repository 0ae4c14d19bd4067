"""Values of any kind as floats: the form in which an estimator keeps its rows.

A date or a duration becomes seconds, and a category a hash of its name. So reading a value needs
no memory of earlier ones. A missing value is NaN.
"""

import datetime
import functools
import hashlib
import math
import re
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from .._base.rows import Data, is_missing

UNKNOWN, NUMBER, CATEGORY, DATE, DURATION = "unknown", "number", "category", "date", "duration"
LARGEST = 1e100  # squares of sums of larger values overflow

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class BadCell(ValueError):
    """Its arguments are the row, the value and the remedy."""


def read_column(column: Data, kind: str) -> tuple[np.ndarray, str]:
    """The cells of a column that has been of this `kind` so far, and its kind now."""
    values = np.asarray(column)
    if values.dtype.kind == "U" and isinstance(column, list | tuple):
        values = np.array(column, object)  # NumPy would spell NaN as text
    is_declared = str(getattr(column, "dtype", "")).lower().startswith(("categor", "enum"))
    if kind == CATEGORY or (is_declared and kind == UNKNOWN):
        cells, kind = np.array([code_of(value) for value in values], float), CATEGORY
    elif values.dtype.kind in "biuf" and kind in (UNKNOWN, NUMBER):
        cells = values.astype(float)
        kind = kind if np.isnan(cells).all() else NUMBER
    elif (own := {"M": DATE, "m": DURATION}.get(values.dtype.kind)) and kind in (UNKNOWN, own):
        cells, kind = _seconds(values), own
    else:
        cells, kind = _read_each(values, kind)
    if (large := np.abs(cells) >= LARGEST).any():
        row = int(large.argmax())
        raise BadCell(row, cells[row].item(), "Use NaN for a value that is missing.")
    return cells, kind


def code_of(value: Any) -> float:
    """A category's cell. 1, 1.0 and "1" are one category, since files and frames mix them up."""
    if is_missing(value) or value != value:
        return math.nan
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return _hashed(str(int(value) if is_whole else value))


@functools.lru_cache(maxsize=4096)
def _hashed(name: str) -> float:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest()
    return float(int.from_bytes(digest))


def _read_each(values: np.ndarray, kind: str) -> tuple[np.ndarray, str]:
    cells, kinds = zip(*map(_read_value, values), strict=True)
    found = set(kinds) - {UNKNOWN}
    if kind == UNKNOWN and CATEGORY in found:
        return read_column(values, CATEGORY)
    for row, each in enumerate(kinds):
        kind = each if kind == UNKNOWN else kind
        if each not in (kind, UNKNOWN):
            remedy = "Correct it, or mark it as missing. For categories, use a categorical dtype."
            raise BadCell(row, values[row], f"That column has held {kind}s. {remedy}")
    return np.array(cells, float), kind


def _read_value(value: Any) -> tuple[float, str]:
    if is_missing(value):
        return math.nan, UNKNOWN
    if isinstance(value, str | bytes):
        try:
            is_date = isinstance(value, str) and _ISO_DATE.match(value)
            value = datetime.datetime.fromisoformat(str(value)) if is_date else float(value)
        except ValueError:
            return (math.nan, CATEGORY) if value.strip() else (math.nan, UNKNOWN)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _seconds(np.array(value)).item(), DATE if value.dtype.kind == "M" else DURATION
    if isinstance(value, Real | Decimal | np.bool_) or getattr(value, "shape", None) == ():
        number = math.inf if isinstance(value, int) and value.bit_length() > 1000 else float(value)
        return number, UNKNOWN if math.isnan(number) else NUMBER
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value, datetime.UTC) - _EPOCH
    if isinstance(value, datetime.timedelta):
        return value.total_seconds(), DURATION
    value = value.to_timestamp() if hasattr(value, "to_timestamp") else value  # a pandas period
    if isinstance(value, datetime.date):
        if not isinstance(value, datetime.datetime):
            value = datetime.datetime.combine(value, datetime.time())
        return (value.replace(tzinfo=value.tzinfo or datetime.UTC) - _EPOCH).total_seconds(), DATE
    raise TypeError(
        f"X holds a {type(value).__name__}. Each cell of that argument must be a string, a number, "
        "a date or a duration."
    )


def _seconds(times: np.ndarray) -> np.ndarray:
    micro = times.astype(f"{times.dtype.kind}8[us]")
    return np.where(np.isnat(micro), np.nan, micro.astype(np.int64) / 1e6)
