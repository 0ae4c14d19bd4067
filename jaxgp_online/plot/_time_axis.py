"""What the pictures of a forecast and of a backtest share."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from .._base.text import drawable


def on_axis(values: np.ndarray) -> np.ndarray:
    """Matplotlib cannot place durations, so they become seconds."""
    return values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values


def label_series(ax: Axes, name: Hashable) -> None:
    ax.set(xlabel="time", ylabel="value")
    if name is not None:
        ax.set_title(drawable(name))
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, locator.tz))
