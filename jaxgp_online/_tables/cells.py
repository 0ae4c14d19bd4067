"""Turn the cells of a table's column into numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from itertools import islice
from math import isnan

import numpy as np


class TableError(ValueError):
    """A file cannot be read as a table. The message names the cause and the remedy."""


MISSING = re.compile(
    r"|[-\u2013\u2014?.]+|<?na>?|n/a|n\.a\.|nat|null|none|missing|[+-]?(nan|inf|infinity|∞)"
    r"|#(n/a|div/0!|value!|ref!|num!|null!|name\?)",
    re.IGNORECASE,
)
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


def is_date(cell: str) -> bool:
    return not (isnan(_days(cell, True)) and isnan(_days(cell, False)))


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a date under any convention."""
    return bool(_marks(cell)) or is_date(cell)


def is_text(cell: str) -> bool:
    return not (MISSING.fullmatch(cell) or is_value(cell))


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The mark that most cells call for, or None if every number fits both."""
    fits = (_marks(cell) for cell in cells if "." in cell or "," in cell)
    votes = Counter(islice((marks for marks in fits if len(marks) == 1), 100))
    return votes.most_common(1)[0][0] if votes else None


def numbers(cells: Sequence[str], mark: str) -> np.ndarray:
    """The cells as numbers, with NaN for any that is not one."""
    if mark == "." and "_" not in "".join(cells):  # Python reads 2024_01 as 202401.
        with suppress(ValueError):
            return np.array(cells, dtype=np.float64)
    return np.array([_number(cell, mark) for cell in cells])


def dates(cells: Sequence[str], day_first: bool) -> np.ndarray:
    """The cells as days since 1970, with NaN for any that is not a date."""
    return np.array([_days(cell, day_first) for cell in cells])


def _plain_sign(cell: str) -> str:
    if cell.startswith("(") and cell.endswith(")"):
        return "-" + cell[1:-1]
    return "-" + cell[:-1] if cell.endswith("-") else cell.replace("\u2212", "-")


def _marks(cell: str) -> str:
    return "".join(mark for mark in ".," if _NUMBER[mark].fullmatch(_plain_sign(cell)))


def _number(cell: str, mark: str) -> float:
    cell = _plain_sign(cell)
    if not _NUMBER[mark].fullmatch(cell):
        return np.nan
    return float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))


def _days(cell: str, day_first: bool) -> float:
    match = _DATE.fullmatch(cell)
    if not match or not (day := _day(match["day"], day_first)):
        return np.nan
    hour = int(match["hour"] or 0)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].upper() == "PM")
    zone = (match["zone"] or "Z").upper().replace("UTC", "Z")
    try:
        clock = time.fromisoformat(f"{hour:02}{match['rest'] or ''}{zone}")
    except ValueError:
        return np.nan
    return datetime.combine(day, clock).timestamp() / 86400


@lru_cache(maxsize=4096)
def _day(text: str, day_first: bool) -> datetime | None:
    text = re.sub(r"[-/., ]+", " ", text)
    order = "%d %m" if day_first else "%m %d"
    month = "%B" if re.search(r"[^\d ]{4}", text) else "%b"
    for form in (*_DAY_FORMATS, f"{order} %Y", f"{order} %y"):
        with suppress(ValueError):
            return datetime.strptime(text, form.replace("%b", month))
    return None
