"""Dates in the codes that planners use: 2023Q4 and 2023-W52, or 20234 and 202352."""

import re
from contextlib import suppress
from datetime import date

import numpy as np

from ..._base.parameters import warn

_YEAR_FIRST = re.compile(r"(?P<year>\d{4})[-/ ]?(?P<unit>[HQMW])(?P<count>\d\d?)", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(?P<unit>[HQMW])(?P<count>\d\d?)[-/ ](?P<year>\d{4})", re.IGNORECASE)
_RANGE = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")  # as pandas writes a week
_MONTHS = {"H": 6, "Q": 3, "M": 1}

# After the year come fields of so many digits, each from its least to its most.
_MONTH, _DAY, _HOUR, _MINUTE = (2, 1, 12), (2, 1, 31), (2, 0, 24), (2, 0, 59)
_CODES = {
    "quarters": [(1, 1, 4)],
    "months or weeks": [(2, 1, 53)],
    "days of the year": [(3, 1, 366)],
    "days": [_MONTH, _DAY],
    "hours": [_MONTH, _DAY, _HOUR],
    "minutes": [_MONTH, _DAY, _HOUR, _MINUTE],
    "seconds": [_MONTH, _DAY, _HOUR, _MINUTE, _MINUTE],
}
_FIRST_YEAR, _LAST_YEAR = 1800, 2199


def period_start(value: object) -> object:
    """The first day of a period that text names. Any other value stays as it is."""
    if not isinstance(value, str):
        return value
    if match := _RANGE.fullmatch(text := value.strip()):
        return match[1]
    if match := _YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text):
        year, unit, count = int(match["year"]), match["unit"].upper(), int(match["count"])
        with suppress(ValueError):
            if unit == "W":
                return date.fromisocalendar(year, count, 1)
            return date(year, 1 + _MONTHS[unit] * (count - 1), 1)
    return value


def check_not_codes(times: np.ndarray) -> None:
    """Distinct numbers in order. They are refused if they jump as a year or a month ends."""
    if not len(times) or (times % 1).any():
        return
    for units, fields in _CODES.items():
        if not _fit(times, fields):
            continue
        larger, last = np.divmod(times, 10 ** fields[-1][0])
        seem = f"Times such as {times[-1]:.0f} seem to be dates without separators ({units})"
        remedy = (
            "Write them as 2024-01-31, 2024-01, 2024Q1 or 2024-W05. If they are plain numbers, "
            "subtract the first from them all."
        )
        if not np.ptp(larger):
            warn(f"{seem}, but that is ambiguous, so they go on as plain numbers. {remedy}")
        elif np.ptp(last) or len(times) < 3:
            raise ValueError(f"{seem}, which are ambiguous, and uneven as numbers. {remedy}")


def _fit(times: np.ndarray, fields: list[tuple[int, int, int]]) -> bool:
    for digits, least, most in reversed(fields):
        times, field = np.divmod(times, 10**digits)
        if field.min() < least or field.max() > most:
            return False
    return bool(times[0] >= _FIRST_YEAR and times[-1] <= _LAST_YEAR)
