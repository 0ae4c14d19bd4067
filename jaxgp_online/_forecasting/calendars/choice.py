"""Which calendar a series' times follow."""

import numpy as np

from .even import (
    DAY,
    HOUR,
    MICROSECOND,
    WEEK,
    YEAR,
    Even,
    common_step,
    is_common,
    nearest_of,
    usual_step,
)
from .monthly import Monthly
from .weekly import Weekly

Calendar = Even | Weekly | Monthly

_ROUND_SECONDS = np.array([1, 60, 300, 600, 900, 1800, HOUR, DAY, WEEK])
_PARTS_OF_A_YEAR = np.array([1, 1 / 2, 1 / 4, 1 / 12, WEEK / YEAR, DAY / YEAR])
_FEW_GAPS = 8
_SPARSEST = 100  # steps from a row to the next. Beyond that, the step is only the clock's precision


def calendar_of_seconds(readings: np.ndarray, are_dates: bool, is_sparse: bool) -> Calendar:
    """For distinct readings in order. If it `is_sparse`, most steps may have no row."""
    gaps = np.diff(readings)
    if not len(gaps):
        return Even.of(readings, DAY)
    if are_dates and (monthly := Monthly.of(readings)):
        return monthly
    unit = common_step(gaps, MICROSECOND)
    if unit and is_sparse and unit % DAY == 0 and unit % WEEK and len(gaps) < _FEW_GAPS:
        unit = DAY  # a few gaps share a divisor by chance
    elif unit and np.ptp(gaps) < MICROSECOND:
        return Even.of(readings, unit)
    if repeating := Weekly.repeating(readings):
        return repeating
    step = _step(gaps, unit, is_sparse)
    if step != unit:
        step = nearest_of(_ROUND_SECONDS, step) or _in_units(step, unit)
    if step < WEEK:
        # Mondays, Wednesdays and Fridays are slots of a day, though no two are a day apart.
        for slot in dict.fromkeys([unit or step, step]):
            if weekly := Weekly.of(readings, slot):
                return weekly
    return Even.of(readings, step)


def calendar_of_numbers(readings: np.ndarray, is_sparse: bool) -> tuple[Even, bool]:
    """The calendar, and whether the numbers are years with decimals."""
    gaps = np.diff(readings)
    if not len(gaps):
        return Even.of(readings, 1.0), False
    if not (readings % 1).any():
        unit = common_step(gaps, 1)
        return Even.of(readings, _in_units(_step(gaps, unit, is_sparse), unit)), False
    step = usual_step(gaps)
    are_years = step < 0.6 and readings[0] > 1000 and readings[-1] < 3000
    part = nearest_of(_PARTS_OF_A_YEAR, step) if are_years else None
    return Even(float(readings[0]), part or step), part is not None


def _step(gaps: np.ndarray, unit: float | None, is_sparse: bool) -> float:
    """The `unit` divides the gaps. It is the step if some gaps are that short, or none need be."""
    if unit and is_sparse and (unit % DAY == 0 or np.median(gaps) <= _SPARSEST * unit):
        return unit
    return unit if unit and is_common(unit, gaps) else usual_step(gaps)


def _in_units(step: float, unit: float | None) -> float:
    """So that uneven dates are followed by dates, and not by times of day."""
    return max(round(step / unit), 1) * unit if unit else step
