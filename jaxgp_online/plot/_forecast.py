"""The picture of a forecast."""

from collections.abc import Hashable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._base.rows import Data
from .._base.text import drawable
from ._time_axis import label_series, on_axis

_LEAST_PAST, _PAST_HORIZONS = 120, 5


def forecast(
    forecaster: Any,
    horizon: int,
    *,
    X: Data = None,
    series: Hashable = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The latest values of a series, and the median and band of its next `horizon` steps.

    Calendar events among those steps are marked, and each is named once.

    Args:
        forecaster: an `OnlineGPForecaster`.
        horizon: the number of steps.
        X: the inputs at those, as for `forecast`.
        series: which to draw, if it has several. By default, the first.
        level: the probability inside the band.
        ax: the axes to draw on.
    """
    from .._estimators.forecaster import OnlineGPForecaster, forecast_of, past_of

    if not isinstance(forecaster, OnlineGPForecaster):
        raise TypeError(f"Expected an OnlineGPForecaster, but got {type(forecaster).__name__}.")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but got {level!r}.")
    levels = (1 - level) / 2, 0.5, (1 + level) / 2
    series, table = forecast_of(forecaster, series, horizon, X, levels)
    times, _, _, low, median, high, events = table.values()
    past = (a[-max(_LEAST_PAST, _PAST_HORIZONS * horizon) :] for a in past_of(forecaster, series))
    ax = ax or plt.gca()
    ax.plot(*map(on_axis, past), color="0.35", lw=1, label="data")
    style = {"label": "median", "marker": "." if horizon == 1 else None} | style
    colour = ax.plot(times := on_axis(times), median, **style)[0].get_color()
    ax.fill_between(times, low, high, color=colour, alpha=0.2, label=f"{100 * level:g}% band")
    _mark_events(ax, times, median, events)
    label_series(ax, series)
    return ax


def _mark_events(ax: Axes, times: np.ndarray, median: np.ndarray, events: np.ndarray) -> None:
    rows = np.flatnonzero(events != "")
    if not len(rows):
        return
    ax.scatter(times[rows], median[rows], s=12, color="C3", zorder=3, label="event")
    for row in rows[np.unique(events[rows], return_index=True)[1]]:
        place, axes = (times[row], 0.98), ("data", "axes fraction")
        layout: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "top", "fontsize": "x-small"}
        ax.annotate(drawable(events[row]), place, xycoords=axes, color="C3", **layout)
