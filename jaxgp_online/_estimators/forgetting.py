"""`half_life="auto"`: fits that forget at several rates predict the newest rows, and one wins."""

import numpy as np

from .._base.rows import Rows
from .fit import Fit
from .kept import clocks
from .monitor import RECORDED_ROWS
from .retuning import ENDLESS, Occasion, Trial, refit, replayed_rows
from .settings import Settings

LEAST_ROWS = 512
_FIRST_CHOICES = (100.0, 900.0, 8100.0)
_SHORTEST, _LONGEST, _STEP = 30.0, 25_000.0, 3.0
_LEAST_ROOM, _ROWS_PER_POINT = 0.4, 10
_CLEAR_ERRORS = 2.5  # standard errors
_LARGEST_SHARE = 20.0  # of the typical squared error, so that a few rows do not decide


def choose_half_life(
    settings: Settings, rows: Rows, occasion: Occasion, record: np.ndarray
) -> float | None:
    """`record` holds the latest squared errors of the current fit."""
    if occasion.old is None or rows.valid.sum() < LEAST_ROWS:
        return None
    current, count = occasion.old.half_life, min(RECORDED_ROWS, rows.length // 2)
    judged = rows.numbers[-count:][rows.valid[-count:]]

    def squared_errors(half_life: float) -> np.ndarray:
        whole = occasion._replace(is_whole=True)
        trial = refit(settings._replace(half_life=half_life), replayed_rows(rows, half_life), whole)
        return _squared_errors(trial, judged)

    choices = _FIRST_CHOICES if current is None else (current / _STEP, current, current * _STEP)
    must_fade = cannot_follow(occasion.old, rows) or bool(current and clocks(rows.inputs).size)
    longest = max(_ROWS_PER_POINT * settings.capacity, _FIRST_CHOICES[0]) if must_fade else _LONGEST
    allowed = {min(max(h, _SHORTEST), longest) for h in choices}
    errors = {half_life: squared_errors(half_life) for half_life in sorted(allowed)}
    best = min(errors, key=lambda half_life: errors[half_life].mean())
    if must_fade:
        return best
    if current is None:  # forgetting must beat the live fit, and also one that is made as it was
        ages = rows.numbers[-1] - judged
        live = np.r_[record[::-1], np.full(ages.max() + 1, np.nan)][ages]
        live = live * np.mean(occasion.old.baseline.scale**2)
        helps = _is_better(errors[best], live) and _is_better(errors[best], squared_errors(ENDLESS))
        return best if helps else None
    is_needless = best >= current and squared_errors(ENDLESS).mean() < errors[best].mean()
    return None if is_needless else best


def cannot_follow(fit: Fit, rows: Rows) -> bool:
    """Whether an input is time, which needs new points without end, and few slots are free."""
    return bool(fit.room < _LEAST_ROOM and clocks(rows.inputs).size)


def _squared_errors(trial: Trial, numbers: np.ndarray) -> np.ndarray:
    residual = trial.errors.residual[np.isin(trial.rows.numbers, numbers)]
    squared = np.mean(residual**2, axis=1) * np.mean(trial.fit.baseline.scale**2)
    return np.nan_to_num(squared, nan=np.inf)


def _is_better(new: np.ndarray, old: np.ndarray) -> bool:
    known = ~np.isnan(old)
    if not known.any():
        return True
    most = _LARGEST_SHARE * old[known].mean()
    gains = (np.minimum(old, most) - np.minimum(new, most))[known]
    return bool(gains.mean() > _CLEAR_ERRORS * gains.std() / len(gains) ** 0.5)
