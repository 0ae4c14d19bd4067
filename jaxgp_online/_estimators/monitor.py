"""What the predictions made before each row say about a fit: its calibration, and change."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field
from .fit import Errors

_CALIBRATION_ROWS = (384, 1536)  # its least and greatest memory
_LARGEST_SQUARED_SCORE = 12.0  # so that a few outliers do not widen every interval
_ERROR_ROWS = 128  # the memory of the recent error
_DRIFT_RATIO = 2.0  # which chance alone does not reach over that many rows
_LEAST_CHECKED_ROWS, _BLOCKS_TO_WARN = 32, 2  # so that one odd block gives no warning
# Outliers do not reach the upper quartile, but a change to part of the function does.
_QUARTILE, _NORMAL_QUARTILE, _SURPRISE = 0.75, 1.32, 4.0
RECORDED_ROWS = 1024


class Monitor(NamedTuple):
    """Running figures, updated once per block of rows."""

    calibration: Field = 1.0  # multiplies the model's predictive variances, for each output
    error: float = 0.0  # the recent mean squared error
    expected: float = 0.0  # the mean squared error on the kept rows, at the last tuning
    lost_blocks: int = 0  # blocks in a row whose rows the dictionary could not reach
    usual: np.ndarray | None = None  # the upper quartiles of the squared errors and scores
    least: float = 0.0  # a squared error that is never a surprise
    surprising_blocks: int = 0  # in a row
    was_sure: bool = False  # of the rows in one of those
    record: np.ndarray = np.zeros(0)  # the latest squared errors, or NaN where a row did not count

    def observed(
        self, errors: Errors, fresh: np.ndarray, valid: np.ndarray, *, age: int, lost: bool
    ) -> "Monitor":
        """After a block, predicted by a fit that was tuned `age` rows ago.

        Only `fresh` rows say anything, and of those, only `valid` ones count in the averages.
        """
        squared = np.where(fresh & valid, np.mean(errors.residual**2, axis=1), np.nan)
        lost_blocks = self.lost_blocks + 1 if lost and len(squared) >= _LEAST_CHECKED_ROWS else 0
        record = np.r_[self.record, squared][-RECORDED_ROWS:]
        new = self._replace(record=record, lost_blocks=lost_blocks)._judged(errors.take(fresh))
        if not (count := int((fresh & valid).sum())):
            return new
        # A fit that has lasted can be judged on more rows, which steadies its intervals.
        memory = np.clip(0 if self.drifted else age / 4, *_CALIBRATION_ROWS)
        scores = errors.take(fresh & valid).scores
        relative = np.minimum(scores / self.calibration, _LARGEST_SQUARED_SCORE).mean(axis=0)
        calibration = np.maximum(
            self.calibration * (1 + count / (count + memory) * (relative - 1)), 1e-3
        )
        if count >= _LEAST_CHECKED_ROWS:
            calibration = _caught_up(calibration, scores)
        error = self.error + count / (count + _ERROR_ROWS) * (np.nanmean(squared) - self.error)
        return new._replace(calibration=calibration, error=float(error))

    def retuned(self, errors: Errors, calibration: Field, least: float) -> "Monitor":
        expected = float(np.mean(errors.residual**2))
        new = self._replace(calibration=calibration, error=expected, expected=expected, least=least)
        if 0 < self.surprising_blocks < _BLOCKS_TO_WARN:  # the next block will tell
            return new
        return new._replace(usual=_quartiles(errors), surprising_blocks=0, was_sure=False)

    def _judged(self, errors: Errors) -> "Monitor":
        if len(errors.residual) < _LEAST_CHECKED_ROWS:
            return self
        now = _quartiles(errors)
        usual = now if self.usual is None else self.usual
        large, unforeseen = now > _SURPRISE * np.maximum(usual, [self.least, _NORMAL_QUARTILE])
        if large and self.surprising_blocks < 2 * _BLOCKS_TO_WARN:
            was_sure = bool(self.was_sure or unforeseen)
            return self._replace(surprising_blocks=self.surprising_blocks + 1, was_sure=was_sure)
        return self._replace(usual=usual + (now - usual) / 8, surprising_blocks=0, was_sure=False)

    @property
    def drifted(self) -> bool:
        return self.error > _DRIFT_RATIO * self.expected

    @property
    def has_changed(self) -> bool:
        return self.surprising_blocks >= _BLOCKS_TO_WARN

    @property
    def is_lost(self) -> bool:
        return self.lost_blocks >= _BLOCKS_TO_WARN


def calibrated(scores: np.ndarray, latest: np.ndarray | None = None) -> np.ndarray:
    """For each output, the factor on the variances that suits these squared scores."""
    factor = np.maximum(scores.mean(axis=0), 1e-3)
    for _ in range(12):
        factor = np.maximum(np.minimum(scores, _LARGEST_SQUARED_SCORE * factor).mean(axis=0), 1e-3)
    # Where the scores are far from normal, the right variance may still cover too few.
    factor = np.maximum(factor, np.quantile(scores, 0.95, axis=0) / 1.96**2)
    if latest is None or len(latest) < _LEAST_CHECKED_ROWS:
        return factor
    return _caught_up(factor, latest)


def _caught_up(calibration: Field, latest: np.ndarray) -> np.ndarray:
    """Intervals that have just become far too narrow must widen at once."""
    failing = np.quantile(latest, _QUARTILE, axis=0) > _SURPRISE * _NORMAL_QUARTILE * calibration
    return np.where(failing, calibrated(latest), calibration) if failing.any() else calibration


def _quartiles(errors: Errors) -> np.ndarray:
    sizes = [np.mean(errors.residual**2, axis=1), errors.scores.mean(axis=1)]
    return np.quantile(sizes, _QUARTILE, axis=1)
