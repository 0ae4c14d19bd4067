"""The picture of a backtest, which the command draws."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes

from .._estimators.panel.results import Columnar
from .._estimators.panel.state import Panel
from .._estimators.panel.times import shown
from ._time_axis import label_series, on_axis

_LEAST_PAST = 60  # rows before the first cutoff


def backtest(
    panel: Panel,
    name: Hashable,
    rows: np.ndarray,
    windows: list[Columnar],
    levels: tuple[float, float],
    ax: Axes,
) -> None:
    """A series' values, with a line at each cutoff, and the median and band that follow it."""

    def placed(times: np.ndarray) -> np.ndarray:
        return on_axis(shown(times, panel.task.time_kind, panel.task.zone))

    first = np.searchsorted(rows[:, 0], windows[0]["cutoff"][0])
    rows = rows[max(first - max(_LEAST_PAST, len(rows) - first), 0) :]
    ax.plot(placed(rows[:, 0]), rows[:, -1], color="0.35", lw=1, label="data")
    for window in windows:
        times = placed(window["time"])
        low, high = (window[f"q{level!r}"] for level in levels)
        ax.plot(times, window["q0.5"], color="C0", marker="." if len(times) == 1 else None)
        ax.fill_between(times, low, high, color="C0", alpha=0.2, lw=0)
        ax.axvline(placed(window["cutoff"][:1])[0], color="0.6", lw=0.8, ls=":")
    label_series(ax, name)
