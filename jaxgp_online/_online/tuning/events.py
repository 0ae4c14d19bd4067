"""The calendar events that a table's target follows, from the search that the forecaster uses."""

import numpy as np

from ..._calendar.catalogue import COARSE, DAILY
from ..._calendar.days import LEAST_SPAN, Dates, Misses, usual_values
from ..._calendar.names import weekday_of
from ..._calendar.search import events_in
from ..model.events import DAY, Events, days_of
from ..model.inputs import Inputs

_LARGEST_SIZE = 30.0  # in the targets' deviations


def events_of(inputs: Inputs, series: np.ndarray, residuals: np.ndarray) -> Events | None:
    """From what the lines leave of the standardised targets, outliers included."""
    days, places = np.unique(days_of(inputs), return_inverse=True)
    if days[-1] - days[0] < LEAST_SPAN:
        return None
    dates = Dates.of(days.astype("M8[D]"), float(np.quantile(np.diff(days), 0.25)))
    if dates is None or dates.pace == COARSE:
        return None
    # A day's mean must not depend on which series and hours happen to have rows.
    residuals = residuals.clip(-_LARGEST_SIZE, _LARGEST_SIZE)
    for keys in series, inputs.wall_clock % DAY // 3600:
        groups = np.unique(keys, return_inverse=True)[1]
        residuals = residuals - _means(groups, residuals)[groups]
    means = _means(places, residuals)
    weekdays = weekday_of(days) * (dates.pace == DAILY)
    usual = usual_values(means, weekdays, np.ones(len(days), bool))
    misses = Misses.of(dates, means, usual)
    if not misses or not (events := events_in(misses, [])):
        return None
    squares = np.nan_to_num(means - usual) ** 2
    sizes = np.sqrt([squares[event.covers(dates.first, dates.last)].mean() for event in events])
    return Events.of(events, sizes, int(dates.last[0] - dates.first[0]) + 1)


def _means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(groups, values) / np.bincount(groups)
