"""What the predictions made before each row say about a fit: its calibration, and drift."""

from typing import NamedTuple

import numpy as np

_CALIBRATION_ROWS = (384, 1536)  # its least and greatest memory
_LARGEST_SQUARED_SCORE = 12.0  # so that a few outliers do not widen every interval
_ERROR_ROWS = 128  # the memory of the recent error
_DRIFT_RATIO = 2.0  # which chance alone does not reach over that many rows
_LEAST_CHECKED_ROWS, _BLOCKS_TO_WARN = 32, 2  # so that one odd block gives no warning


class Monitor(NamedTuple):
    """Running figures, updated once per block of rows."""

    calibration: float = 1.0  # multiplies the model's predictive variances
    error: float = 0.0  # the recent mean squared error
    expected: float = 0.0  # the mean squared error on the reservoir, at the last tuning
    lost_blocks: int = 0  # blocks in a row whose rows the dictionary could not reach

    def observed(
        self, residual: np.ndarray, variance: np.ndarray, *, age: int, lost: bool
    ) -> "Monitor":
        """After a block of rows, predicted by a fit that was tuned `age` rows ago."""
        # A fit that has lasted can be judged on more rows, which steadies its intervals.
        count, memory = len(residual), np.clip(0 if self.drifted else age / 4, *_CALIBRATION_ROWS)
        squared_score = np.minimum(
            residual**2 / (self.calibration * variance), _LARGEST_SQUARED_SCORE
        )
        pull = count / (count + memory) * (squared_score.mean() - 1)
        error = self.error + count / (count + _ERROR_ROWS) * (np.mean(residual**2) - self.error)
        lost_blocks = self.lost_blocks + 1 if lost and count >= _LEAST_CHECKED_ROWS else 0
        calibration = np.clip(self.calibration * (1 + pull), 1e-3, 1e3)
        return Monitor(float(calibration), float(error), self.expected, lost_blocks)

    def retuned(self, expected: float) -> "Monitor":
        # A calibration that made up for drift does not suit the fit that has caught up.
        calibration = 1.0 if self.drifted else self.calibration
        return Monitor(calibration, expected, expected, self.lost_blocks)

    @property
    def drifted(self) -> bool:
        return self.error > _DRIFT_RATIO * self.expected

    @property
    def is_lost(self) -> bool:
        return self.lost_blocks >= _BLOCKS_TO_WARN
