"""A timestamp as one float: seconds since 1970 in UTC, with its zone's offset in the last bits.

A trend needs the instant, and a routine needs the local clock. If the last bit is set, the seven
before it count quarters of an hour. That leaves 61 µs of precision, against 0.5 µs with no offset.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

_QUARTER, _MIDDLE = 900, 64


def seconds(times: np.ndarray) -> np.ndarray:
    """NumPy's timestamps or durations, in any unit."""
    micro = times.astype(f"{times.dtype.kind}8[us]")
    return np.where(np.isnat(micro), np.nan, micro.astype(np.int64) / 1e6)


def of_moments(moments: Sequence[datetime | None]) -> np.ndarray:
    utc = [m.replace(tzinfo=m.tzinfo or UTC).timestamp() if m else np.nan for m in moments]
    ahead = [((m and m.utcoffset()) or timedelta()).total_seconds() for m in moments]
    return packed(np.array(utc), np.array(ahead))


def packed(utc: np.ndarray, ahead: np.ndarray | float = 0.0) -> np.ndarray:
    quarters = np.rint(np.nan_to_num(ahead) / _QUARTER).astype(np.int64).clip(-63, 63)
    bits = utc.view(np.int64)
    return np.where(quarters, bits & ~255 | 2 * (quarters + _MIDDLE) + 1, bits & ~1).view(float)


def unpacked(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The instants, and the seconds by which their clocks are ahead of UTC."""
    bits = cells.view(np.int64)
    ahead = (bits & 1) * (((bits & 255) >> 1) - _MIDDLE) * _QUARTER
    return np.where(bits & 1, bits & ~255, bits).view(float), ahead
