"""Checking a forecaster's options, and those of its methods."""

import re
from collections.abc import Sequence
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from ..._base.parameters import whole_number
from ..._forecasting.calendars.even import DAY, HOUR, WEEK, YEAR
from ..._forecasting.periods import MOST_PERIODS
from ..._frames.cells import DURATION, UNKNOWN, read_column

MOST_HORIZON, MOST_FORECASTS = 100_000, 20_000_000  # for one series, and for all
MOST_DRAWS = 500_000_000  # which take 4 GB
ABSENT = ("missing", "zero")

# The short forms of pandas and polars, and the units that have no fixed length.
_SECONDS = {"ms": 1e-3, "s": 1, "S": 1, "T": 60, "h": HOUR, "H": HOUR, "d": DAY, "D": DAY}
_SECONDS |= {"w": WEEK, "W": WEEK, "mo": YEAR / 12, "month": YEAR / 12, "months": YEAR / 12}
_SECONDS |= {"y": YEAR, "Y": YEAR, "year": YEAR, "years": YEAR}
_SHORT_DURATION = re.compile(rf"(\d{{1,6}}(?:\.\d+)?)? ?({'|'.join(_SECONDS)})")

Periods = tuple[tuple[float, bool], ...] | None


def read_periods(periods: Any) -> Periods:
    """Each with whether it is in seconds, or None to find them."""
    if isinstance(periods, str) and periods == "auto":
        return None
    if isinstance(periods, str) or not np.iterable(periods):
        periods = [] if periods is None else [periods]
    read = tuple(map(_read_period, periods))
    if len(read) > 2 * MOST_PERIODS:
        raise ValueError(f"There are {len(read)} periods, but the limit is {2 * MOST_PERIODS}.")
    return read


def given_periods(periods: Periods) -> Any:
    """The inverse of `read_periods`."""
    if periods is None:
        return "auto"
    return [timedelta(seconds=size) if is_duration else size for size, is_duration in periods]


def read_jobs(n_jobs: Any) -> int | None:
    if n_jobs is None:
        return None
    if count := whole_number("n_jobs", n_jobs, least=-(2**16)):
        return count
    raise ValueError("n_jobs must not be 0. Give a number of cores, or -1 for all of them.")


def read_horizon(horizon: int, forecasts: int) -> int:
    """For that many `forecasts` at once."""
    horizon = whole_number("horizon", horizon)
    most = min(MOST_HORIZON, MOST_FORECASTS // forecasts)
    if horizon > most:
        raise ValueError(f"horizon is {horizon:,} steps, but the limit is {most:,}. Shorten it.")
    return horizon


def read_samples(n_samples: int, steps: int) -> int:
    """For that many `steps`, over all series."""
    count = whole_number("n_samples", n_samples)
    if count * steps > MOST_DRAWS:
        raise ValueError(
            f"{count:,} samples of {steps:,} steps are more than the limit of {MOST_DRAWS:,} "
            "values. Lower n_samples, and call `sample` several times."
        )
    return count


def read_generator(random_state: Any) -> np.random.Generator:
    """From a seed, or from either kind of NumPy's generators, which it advances."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(np.random.default_rng(random_state).integers(2**63))


def read_levels(quantiles: Sequence[float]) -> np.ndarray:
    levels = np.atleast_1d(quantiles)
    if levels.ndim > 1 or levels.dtype.kind != "f" or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles must lie between 0 and 1, as in [0.1, 0.9]; got {quantiles!r}."
        )
    return levels.astype(float)


def _read_period(period: Any) -> tuple[float, bool]:
    spelt = getattr(period, "freqstr", period)  # one of pandas' offsets
    if isinstance(spelt, str) and (match := _SHORT_DURATION.fullmatch(spelt.strip())):
        size, kind = float(match[1] or 1) * _SECONDS[match[2]], DURATION
    else:
        try:
            (size,), kind, _ = read_column([spelt], UNKNOWN)
        except (TypeError, ValueError):
            size, kind = np.nan, UNKNOWN
    is_steps = isinstance(period, Real) and not isinstance(period, np.timedelta64)
    if not ((is_steps and size >= 1) or (kind == DURATION and size > 0)):
        raise ValueError(
            'periods must be "auto", or list numbers of steps from 1, such as [7, 365.25], or '
            f'durations, such as timedelta(days=7) or "7D"; but it holds {period!r}.'
        )
    return float(size), not is_steps
