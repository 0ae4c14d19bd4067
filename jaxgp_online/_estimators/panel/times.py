"""Reading a column of times as exact instants, and showing them to the user again."""

import datetime as dt
from collections.abc import Sequence
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ..._base.rows import Data, is_missing
from ..._frames import times as stamps
from ..._frames.cells import CATEGORY, DATE, DURATION, NUMBER, UNKNOWN, read_column
from ..._frames.containers import Typed, as_series, typed
from ..._frames.text_column import BadCell
from ..._frames.zones import NO_ZONE, Zone, zone_after, zone_named, zone_of
from .columns import bad_cell, single
from .date_codes import check_not_codes, period_start
from .state import UNCHANGED

COUNTED = "counted"  # the kind of time of rows that were given none
_SAMPLE_ROWS = 99
_EPOCH = dt.datetime.fromtimestamp(0, dt.UTC)


class TimeFormat(NamedTuple):
    """What the times so far have shown."""

    kind: str = UNKNOWN
    zone: Zone = NO_ZONE
    way: str = ""  # of writing dates


class ZonedTimes(np.ndarray):
    """An array of datetimes. polars finds the type of a sequence's objects, but not an array's."""


Sequence.register(ZonedTimes)


def read_times(time: Data, before: TimeFormat) -> tuple[np.ndarray, TimeFormat]:
    column = single("time", time)
    cells, kind, way = _cells(column, before)
    if kind == CATEGORY:
        raise ValueError(
            "time must hold dates, durations or numbers, but holds other text or categories. "
            "Write dates as 2024-01-31, 2024-01, 2024Q1 or 2024-W05, or convert them first."
        )
    if (is_gap := np.isnan(cells)).any():
        raise ValueError(
            f"The time of row {is_gap.argmax()} (counting from 0) is missing. Give it one, or "
            f"leave the row out; only values may be missing. {UNCHANGED}"
        )
    is_first = before.kind == UNKNOWN
    if kind == NUMBER and is_first:
        check_not_codes(np.unique(cells))
    if kind != DATE or not len(cells):
        return cells, TimeFormat(kind, before.zone, way)
    instants, offsets = _unpacked(cells, column)
    name = zone_of(column, 0, offsets)
    if name == "" and not offsets.any() and isinstance(typed(column).values[0], dt.datetime):
        name = "UTC"  # which the standard library has as an offset, and not as a zone
    zone = zone_after(None if is_first else before.zone, instants, offsets, name)
    return np.round(zone.placed(instants, offsets, name), 6), TimeFormat(kind, zone, way)


def kind_of(column: Data) -> str:
    """What a column's first rows hold, if they are read as times."""
    if isinstance(column, Typed):
        head = column._replace(values=column.values[:_SAMPLE_ROWS])
    else:
        head = single("time", column)[:_SAMPLE_ROWS]
    try:
        return _cells(head, TimeFormat(way="dmy"))[1]
    except (TypeError, ValueError):
        try:
            return _cells(head, TimeFormat(way="mdy"))[1]
        except (TypeError, ValueError):
            return UNKNOWN


def shown(cells: np.ndarray, kind: str, zone: Zone) -> np.ndarray:
    """Times for the user: numbers, NumPy's own times, or datetimes if they have a zone."""
    if kind not in (DATE, DURATION):
        are_whole = np.all((cells % 1 == 0) & (abs(cells) < 2**53))
        return cells.astype(np.int64) if are_whole else cells
    if kind == DURATION or zone == NO_ZONE:
        microseconds = np.rint(cells * 1e6).astype(np.int64)
        return microseconds.astype("m8[us]" if kind == DURATION else "M8[us]")
    place = zone_named(zone.name or "") or dt.timezone(dt.timedelta(seconds=zone.offset))
    distinct, places = np.unique(cells, return_inverse=True)
    try:
        moments = [(_EPOCH + dt.timedelta(seconds=s)).astimezone(place) for s in distinct.tolist()]
    except OverflowError:
        raise ValueError("Times with a zone end in the year 9999. Shorten the horizon.") from None
    return np.array(moments, object)[places].view(ZonedTimes)


def spelt(time: float, kind: str, zone: Zone) -> str:
    """One time, for a message."""
    text = str(shown(np.array([time]), kind, zone)[0])
    return text.removesuffix(".000000").removesuffix("T00:00:00")


def places_of(wanted: np.ndarray, times: np.ndarray, tolerance: float) -> np.ndarray:
    """Where each wanted time first is among `times`, which are in order, or -1."""
    if not len(times):
        return np.full(len(wanted), -1)
    places = np.searchsorted(times, wanted - tolerance).clip(max=len(times) - 1)
    return np.where(np.abs(times[places] - wanted) <= tolerance, places, -1)


def _cells(column: Data, before: TimeFormat) -> tuple[np.ndarray, str, str]:
    """Text and objects are slow to read, and a long table repeats them, so each is read once."""
    values = typed(column)
    places = None
    if values.kind in (UNKNOWN, CATEGORY):
        # The two passes of a repeated hour are equal as datetimes, but for their fold.
        seen: dict[tuple, int] = {}
        keys = ((value, getattr(value, "fold", 0)) for value in values.values.tolist())
        places = np.array([seen.setdefault(key, len(seen)) for key in keys], int)
        moments = [v for v, _ in seen if isinstance(v, dt.datetime) and not is_missing(v)]
        if len({moment.tzinfo is None for moment in moments}) > 1:
            raise ValueError("Some times have a zone and others have none. Give each its zone.")
        distinct = (period_start(value) for value, _ in seen)
        values = Typed(np.fromiter(distinct, object), UNKNOWN)
    try:
        cells, kind, way = read_column(values, before.kind, before.way)
    except BadCell as error:
        row, value, fault = error.args
        row = row if places is None else int(np.argmax(places == row))
        raise bad_cell("time", row, value, fault, before.kind) from None
    return cells if places is None else cells[places], kind, way


def _unpacked(cells: np.ndarray, column: Data) -> tuple[np.ndarray, np.ndarray]:
    """The instants and their offsets. A cell with an offset has lost its last microseconds."""
    instants, offsets = stamps.unpacked(cells)
    if not offsets.any():
        return instants, offsets
    column = as_series(column)
    if isinstance(getattr(column, "dtype", None), nw.Datetime):
        utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return stamps.seconds(utc.to_numpy()), offsets
    values = typed(column).values
    if all(isinstance(value, dt.datetime) for value in values):
        return np.floor(instants) + [value.microsecond / 1e6 for value in values], offsets
    # Text is right to a tenth of a millisecond, which is more than the 61 µs that may be lost.
    return np.round(instants + 3e-5, 4), offsets
