"""A column's values as floats, called cells: the form in which an estimator keeps its rows.

A time becomes seconds, a category a hash of its name, and a missing value NaN.
"""

import dataclasses
import datetime
import enum
import functools
import hashlib
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from .._base.rows import Data, is_missing
from . import text
from .containers import typed
from .text import CATEGORY, DATE, DURATION, NUMBER, TRUTHS, UNKNOWN
from .text_column import DOUBTS, NEARLY_ALL, BadCell, TextColumn, as_input

__all__ = ["CATEGORY", "DATE", "DURATION", "NUMBER", "UNKNOWN"]
LARGEST = 1e100  # squares of sums of larger values overflow
_WHOLE = re.compile(r"(-?\d+)[.,]00?")  # 1.000 may be a thousand
_LARGE = re.compile(r"-?\d(\.\d+)?e\+\d\d")  # as Python writes a float from 1e16 on
_MOST_CODES = 16


def read_column(column: Data, kind: str, way: str = "") -> tuple[np.ndarray, str, str]:
    """The cells of a column that has had this `kind` and `way` of writing, and those two now."""
    values, own, _ = typed(column, kind == CATEGORY)
    if own == UNKNOWN:
        cells, own, way = _read_objects(values, kind, way)
    elif own != CATEGORY:
        cells = values.astype(float)
    elif kind not in (UNKNOWN, CATEGORY):  # such as numbers that were stored as categories
        return read_column(list(values), kind, way)
    if own == CATEGORY:
        return codes(map(name_of, values)), CATEGORY, way
    if (is_gap := np.isnan(cells)).all():
        return cells, kind, way
    if kind not in (UNKNOWN, own):
        raise BadCell(row := is_gap.argmin(), values[row], f"is a {own}")
    if (is_large := np.abs(cells) >= LARGEST).any():
        raise BadCell(row := is_large.argmax(), cells[row], "is too large")
    return cells, own, way


@dataclasses.dataclass(frozen=True)
class Reading:
    """How an estimator reads values. It must go on reading them as it did when it learnt them."""

    last_year: ClassVar[int | None] = None  # that two digits can mean, if not the usual one

    def inputs(self, column: Data, kind: str, way: str = "") -> tuple[np.ndarray, str, str]:
        return read_column(column, kind, way)

    def targets(self, column: Data) -> Data:
        """The column, ready for `read_column`."""
        return column

    def labels(self, labels: Iterable[Hashable]) -> np.ndarray:
        """An enum's member is known by its value, which is all that a file holds of it."""
        return codes(map(plain, labels))


def codes(names: Any) -> np.ndarray:
    return np.array([code_of(name) for name in names], float)


def code_of(name: Any) -> float:
    """A category's or a label's cell: a hash of its text, in which 1.0 is 1."""
    if is_missing(name) or name != name:
        return math.nan
    is_whole = isinstance(name, float | np.floating) and float(name).is_integer()
    return _hashed(str(int(name) if is_whole else name))


def name_of(value: Any) -> Any:
    """One name for a category, however a file or a frame has spelt it."""
    value = plain(value)
    return _name_of_text(str(value)) if isinstance(value, str | bool | Decimal) else value


def plain(value: Any) -> Any:
    """A value in one form, whichever library's type it has. A missing one is None."""
    if type(value) is str or isinstance(value, np.floating):
        return value
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, enum.Enum) or getattr(value, "shape", None) == ():
        value = value.value if isinstance(value, enum.Enum) else value.item()
    value = value.to_timestamp() if hasattr(value, "to_timestamp") else value  # a pandas period
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, datetime.time):
        return value.replace(tzinfo=None)
    if isinstance(value, datetime.datetime) and not value.tzinfo:
        return value.date() if value.time() == datetime.time() else value
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


@functools.lru_cache(maxsize=4096)
def _name_of_text(cell: str) -> Any:
    cell = cell.strip()
    if cell.lower() in TRUTHS:
        return int(TRUTHS[cell.lower()])
    if whole := _WHOLE.fullmatch(cell):
        return whole[1]
    return float(cell) if _LARGE.fullmatch(cell) else text.category(cell)


@functools.lru_cache(maxsize=4096)
def _hashed(name: str) -> float:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest()
    return float(int.from_bytes(digest))


def _read_objects(values: np.ndarray, kind: str, way: str) -> tuple[np.ndarray, str, str]:
    """Numbers stay as they are. All else is read as a file would have it."""
    cells, rows, texts, numbers = np.full(len(values), np.nan), [], [], []
    for row, value in enumerate(map(plain, values)):
        if isinstance(value, str | datetime.date | datetime.timedelta | datetime.time):
            rows.append(row)
            texts.append(str(value).strip())
        elif isinstance(value, float | Real | Decimal):
            cells[row] = math.inf if isinstance(value, int) and abs(value) > 1e300 else value
            numbers += [row] * bool(value == value)
        elif value is not None:
            raise TypeError(
                f"Row {row} holds a {type(value).__name__}. Each cell of that argument must be a "
                "string, a number, a date or a duration."
            )
    if not texts:
        return cells, NUMBER, way
    kind = _kind_of(texts, values[numbers]) if kind == UNKNOWN else kind
    if kind == CATEGORY:
        return cells, kind, way
    if numbers and kind != NUMBER:
        raise BadCell(numbers[0], values[numbers[0]], f"is not a {kind}")
    (column := TextColumn({})).add(texts, rows)
    if column.is_in_doubt(kind, way):
        raise BadCell(*column.doubts[kind], DOUBTS[kind])
    cells[rows] = column.read(texts, rows, kind, way)
    return cells, kind, way or column.ways.get(kind, "")


def _kind_of(texts: list[str], numbers: np.ndarray) -> str:
    """Values mixed with words are categories, unless the words are so few as to be slips."""
    counts = Counter(map(as_input, map(text.kind_of, texts))) + Counter({NUMBER: len(numbers)})
    del counts[UNKNOWN]
    kind = max(counts, key=counts.__getitem__, default=UNKNOWN)
    are_codes = kind == NUMBER and len({*texts, *numbers}) <= _MOST_CODES
    return kind if counts[kind] >= (1 if are_codes else NEARLY_ALL) * counts.total() else CATEGORY
