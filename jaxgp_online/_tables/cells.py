"""What a cell's text means: a number, a date, a duration, a category or nothing."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache

import numpy as np


class TableError(ValueError):
    """A file cannot be read as a table. The message names the cause and the remedy."""


_NO_CATEGORY = re.compile(
    r"|\?|<?na>?|n/a|n\.a\.|nan|null|#(n/a|div/0!|value!|ref!|num!|null!|name\?)", re.IGNORECASE
)
# These say that a number is missing, but among categories `none` and `-` are two more.
MISSING = re.compile(
    _NO_CATEGORY.pattern + r"|[-\u2013\u2014?.]+|nat|none|missing|[+-]?(nan|inf|infinity|∞)",
    re.IGNORECASE,
)
TRUTHS = {"false": False, "true": True}
# By decimal mark. The other mark, a space or an apostrophe may group thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d?\d?([{other} '\u2019\xa0\u202f]\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_DATE = re.compile(
    r"(?P<day>\d{4}[-/]\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|\d\d?[/.]\d\d?[/.]\d\d|\d\d?[- ][a-z]{3,9}[- ]\d\d(\d\d)?|[a-z]{3,9} (\d\d?,? )?\d{4})"
    r"((T|,? +)(?P<hour>\d\d?)(?P<rest>:[\d:.,]+)"
    r"\s?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|[+-][\d:]+)?)?",
    re.IGNORECASE,
)
_DAY_FORMATS = ("%Y %m %d", "%Y %m", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y")
_DAY_AND_MONTH = re.compile(r"\d\d?[-/.]\d\d?[-/.]")
_DURATION = re.compile(
    r"((?P<days>-?\d{1,5}) days?,? \+?)?(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)"
    r"(:(?P<seconds>[0-5]\d([.,]\d+)?))?\s?(?P<half>[AP]M)?",
    re.IGNORECASE,
)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def is_date(cell: str) -> bool:
    return _moment(cell, True) is not None or _moment(cell, False) is not None


def is_duration(cell: str) -> bool:
    return bool(_DURATION.fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a date under any convention."""
    return bool(_marks(cell)) or is_date(cell)


def is_text(cell: str) -> bool:
    return not (MISSING.fullmatch(cell) or is_value(cell))


def possible_marks(cell: str) -> Sequence[str]:
    """The decimal marks under which the cell is a number, or none if the mark does not matter."""
    return _marks(cell) if "." in cell or "," in cell else ()


def possible_orders(cell: str) -> Sequence[bool]:
    """The values of `day_first` under which the cell is a date, or none if it does not matter."""
    if not _DAY_AND_MONTH.match(cell):
        return ()
    readings = {order: _moment(cell, order) for order in (True, False)}
    valid = [order for order, moment in readings.items() if moment is not None]
    return valid if readings[True] != readings[False] else ()


def numbers(cells: Sequence[str], mark: str) -> np.ndarray:
    """The cells as numbers, with NaN for any that is not one."""
    if mark == "." and "_" not in "".join(cells):  # Python reads 2024_01 as 202401.
        with suppress(ValueError):
            return np.array(cells, dtype=np.float64)
    return np.array([_number(cell, mark) for cell in cells])


def dates(cells: Sequence[str], day_first: bool) -> np.ndarray:
    """The cells as moments in UTC, with NaT for any that is not a date."""
    return np.array([_moment(cell, day_first) for cell in cells], "datetime64[us]")


def durations(cells: Sequence[str]) -> np.ndarray:
    """The cells as spans of time, with NaT for any that is not one or a time of day."""
    return np.array(list(map(_duration, cells)), "timedelta64[us]")


def categories(cells: Sequence[str]) -> np.ndarray:
    """The cells as text, with None for any that is missing."""
    texts = {cell: None if _NO_CATEGORY.fullmatch(cell) else composed(cell) for cell in set(cells)}
    return np.array([texts[cell] for cell in cells], object)


def composed(text: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def name_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return composed(" ".join(name.split())).casefold()


def _plain_sign(cell: str) -> str:
    if cell.startswith("(") and cell.endswith(")"):
        return "-" + cell[1:-1]
    return "-" + cell[:-1] if cell.endswith("-") else cell.replace("\u2212", "-")


def _marks(cell: str) -> str:
    cell = _plain_sign(cell)
    return "".join(mark for mark in ".," if _NUMBER[mark].fullmatch(cell))


def _number(cell: str, mark: str) -> float:
    cell = _plain_sign(cell)
    if not _NUMBER[mark].fullmatch(cell):
        return float(TRUTHS.get(cell.lower(), np.nan))
    return float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))


def _hour(text: str | None, half: str | None) -> int:
    hour = int(text or 0)
    return hour % 12 + 12 * (half.upper() == "PM") if half else hour


def _duration(cell: str) -> timedelta | None:
    if not (match := _DURATION.fullmatch(cell)):
        return None
    return timedelta(
        days=int(match["days"] or 0),
        hours=_hour(match["hours"], match["half"]),
        minutes=int(match["minutes"]),
        seconds=float((match["seconds"] or "0").replace(",", ".")),
    )


def _moment(cell: str, day_first: bool) -> int | None:
    """Microseconds since 1970."""
    match = _DATE.fullmatch(cell)
    if not match or not (day := _day(match["day"], day_first)):
        return None
    hour = _hour(match["hour"], match["half"])
    zone = (match["zone"] or "Z").upper().replace("UTC", "Z")
    try:
        clock = time.fromisoformat(f"{hour:02}{match['rest'] or ''}{zone}")
    except ValueError:
        return None
    return (datetime.combine(day, clock) - _EPOCH) // _MICROSECOND


@lru_cache(maxsize=4096)
def _day(text: str, day_first: bool) -> datetime | None:
    text = re.sub(r"[-/., ]+", " ", text)
    order = "%d %m" if day_first else "%m %d"
    month = "%B" if re.search(r"[^\d ]{4}", text) else "%b"
    for form in (*_DAY_FORMATS, f"{order} %Y", f"{order} %y"):
        with suppress(ValueError):
            return datetime.strptime(text, form.replace("%b", month))
    return None
