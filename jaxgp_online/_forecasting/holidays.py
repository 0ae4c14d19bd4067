"""Reading `holidays=`: a country's days, from the `holidays` package, or the user's own."""

import copy
import functools
import importlib
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np

from .._calendar.names import Event

MOST_NAMES = 256
_YEARS = range(1950, 2101)  # for which a country's days are looked up
_YEARS_AHEAD = 30  # for which a series keeps them


class Holidays(NamedTuple):
    country: str  # or "" for the user's own
    days: tuple[int, ...]  # from 1 January 1970, in order
    names: tuple[str, ...]  # of each

    @property
    def as_given(self) -> str | dict[date, str]:
        """What `read_holidays` would read these from."""
        dates = np.array(self.days, "M8[D]").tolist()
        return self.country or dict(zip(dates, self.names, strict=True))

    def events(self, first_day: int, last_day: int) -> list[Event]:
        """One for each name, for a series with rows on these days."""
        days, names = _as_arrays(self)
        is_near = (days > first_day - 31) & (days < last_day + 366 * _YEARS_AHEAD)
        return [
            Event("given", holiday=name, dates=days[is_near & (names == name)])
            for name in dict.fromkeys(names[is_near].tolist())
        ]


def read_holidays(holidays: Any) -> Holidays | None:
    if holidays is None:
        return None
    if isinstance(holidays, str):
        return _of_country(holidays)
    if hasattr(holidays, "get_list"):  # the package's own mapping, which fills a year when asked
        return _of_mapping(_filled(copy.copy(holidays)), "")
    if not (isinstance(holidays, Mapping) or hasattr(holidays, "to_dict")) or np.ndim(holidays) > 1:
        raise ValueError(
            'holidays must be a country\'s code, such as "DE", or a mapping from dates to names, '
            f'such as {{"2024-10-03": "Unity Day"}}; but it is a {type(holidays).__name__}.'
        )
    return _of_mapping(holidays, "")


@functools.lru_cache(8)
def _of_country(code: str) -> Holidays:
    try:
        package = importlib.import_module("holidays")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"holidays={code!r} needs the package `holidays`: run `pip install holidays`. Or give "
            "a mapping from dates to names."
        ) from error
    country, _, region = code.partition("-")
    try:
        known = package.country_holidays(country.upper(), region.upper() or None, language="en_US")
    except NotImplementedError:
        raise ValueError(
            f'No holidays are known for {code!r}. Give a country\'s ISO code, such as "DE", or '
            'one with a region, such as "DE-BY".'
        ) from None
    return _of_mapping(_filled(known), code)


def _filled(known: Any) -> dict[date, str]:
    for year in _YEARS:
        known.get(date(year, 1, 1))
    return {day: known.get_list(day)[0] for day in list(known)}


def _of_mapping(mapping: Any, country: str) -> Holidays:
    pairs = sorted((_day_of(day), str(name)) for day, name in mapping.items())
    count = len({name for _, name in pairs})
    if count > MOST_NAMES:
        raise ValueError(
            f"holidays has {count:,} names, but the limit is {MOST_NAMES}. Give a holiday the same "
            "name each year."
        )
    return Holidays(country, tuple(day for day, _ in pairs), tuple(name for _, name in pairs))


def _day_of(key: Any) -> int:
    try:
        day = datetime.fromisoformat(key) if isinstance(key, str) else key
    except ValueError:
        day = None
    day = day.date() if isinstance(day, datetime) else day
    if not isinstance(day, date | np.datetime64) or day != day:
        raise ValueError(
            f"holidays must map dates to names, but has the key {key!r}. Give each as a date, or "
            "write it as 2024-10-03."
        )
    return int(np.array(day, "M8[D]").astype(int))


@functools.lru_cache(8)
def _as_arrays(holidays: Holidays) -> tuple[np.ndarray, np.ndarray]:
    return np.array(holidays.days, int), np.array(holidays.names, str)
