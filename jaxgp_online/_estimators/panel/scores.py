"""A backtest's error and coverage, beside those of the seasonal naive forecast.

That forecast repeats the latest season. MASE is a window's mean absolute error, over the mean error
that it makes within the rows up to the cutoff (Hyndman and Koehler, 2006).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .backtest import Window
from .state import Tables


class Score(NamedTuple):
    mase: float  # of the median, averaged over the windows whose past has a scale
    coverage: float  # the share of true values within the interval


def scores_of(windows: list[Window], tables: Tables, low: float, high: float) -> dict[str, Score]:
    """The windows have the quantiles at `low`, 0.5 and `high`."""
    levels = low, 0.5, high
    errors: dict[str, list] = {"forecaster": [], "seasonal naive": []}
    hits: dict[str, list] = {method: [] for method in errors}
    for window in windows:
        y = window.columns["y"]
        if not (known := ~np.isnan(y)).any():
            continue
        ours = np.array([window.columns[f"q{level!r}"] for level in levels])
        naive, scale = _seasonal_naive(window, tables[window.name], np.array(levels))
        for method, quantiles in zip(errors, (ours, naive), strict=True):
            lower, median, upper = quantiles[:, known]
            hits[method] += ((lower <= y[known]) & (y[known] <= upper)).tolist()
            if scale > 0:
                errors[method].append(np.abs(median - y[known]).mean() / scale)
    return {method: Score(_mean(errors[method]), _mean(hits[method])) for method in errors}


def _seasonal_naive(
    window: Window, table: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, float]:
    """Its quantiles, as of a random walk from season to season, and its mean error in the past."""
    past = table[(table[:, 0] <= window.columns["cutoff"][0]) & ~np.isnan(table[:, -1])]
    positions = window.clock.positions(np.r_[past[:, 0], window.columns["time"]])
    steps, ahead = np.split(np.rint(positions).astype(np.int64), [len(past)])
    y, season = past[:, -1], _season(window, steps)

    earlier = np.searchsorted(steps, steps - season)
    changes = (y - y[earlier])[steps[earlier] == steps - season]
    changes = changes if len(changes) else np.diff(y)
    # Each step repeats the latest value at its place in the season, or failing that the last.
    latest = dict(zip((steps % season).tolist(), range(len(y)), strict=True))
    sources = np.array([latest.get(place, -1) for place in (ahead % season).tolist()])
    seasons = np.maximum(np.ceil((ahead - steps[sources]) / season), 1)
    deviations = np.sqrt(seasons * np.mean(changes**2))
    return y[sources] + ndtri(levels)[:, None] * deviations, float(np.abs(changes).mean())


def _season(window: Window, steps: np.ndarray) -> int:
    """The calendar's shortest period, or else the shortest that was found, or else one step."""
    periods = window.clock.calendar(steps[-1] - steps[0] + 1) or window.periods
    return round(min(periods, default=1))


def _mean(values: list) -> float:
    return float(np.mean(values)) if values else np.nan
