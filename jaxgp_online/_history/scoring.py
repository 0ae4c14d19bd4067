"""Judging predictions of rows that a fit has not seen: one loss, and one paired test."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field

DEGREES = 4.0
_LARGEST_SQUARED_SCORE = 12.0  # so that a few rows do not widen every interval


class Errors(NamedTuple):
    """Both have a column for each output. The variance includes the noise."""

    residual: np.ndarray
    variance: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        return self.residual**2 / self.variance

    def take(self, index: Field) -> "Errors":
        return Errors(self.residual[index], self.variance[index])

    def scaled(self, factor: Field) -> "Errors":
        return Errors(self.residual * factor, self.variance * factor**2)


def errors_in(scored: np.ndarray, calibration: Field = 1.0) -> Errors:
    """From columns of means, of variances and of targets."""
    count = scored.shape[1] // 3
    return Errors(scored[:, -count:] - scored[:, :count], calibration * scored[:, count:-count])


def student_loss(squared: Field, variance: Field) -> Field:
    """It is the squared error up to a few deviations, but no row can ruin a sum of it."""
    return (np.log(variance) + (DEGREES + 1) * np.log1p(squared / variance / DEGREES)) / 2


def lead(challenger: Errors, incumbent: Errors, *, intervals: bool = False) -> float:
    """By how many standard errors the challenger's means, or its `intervals`, are better.

    Means must also lead in plain squares, or the median of a skewed target would beat its mean.
    """
    new, old = challenger.residual**2, incumbent.residual**2
    if intervals:
        variances = [e.variance * calibration_of(e.scores) for e in (challenger, incumbent)]
    else:
        variances = [np.mean(new + old, axis=0) + 1e-300] * 2
    gains = [student_loss(old, variances[1]) - student_loss(new, variances[0])]
    gains += [] if intervals else [(old - new) / variances[0]]
    totals = np.sum(gains, axis=2)
    scores = totals.mean(axis=1) * len(new) ** 0.5 / (totals.std(axis=1) + 1e-12)
    return float(np.nan_to_num(scores.min(), nan=-np.inf))


def typical_score(scores: np.ndarray) -> np.ndarray:
    """For each output, the mean of these squared scores, with the largest cut down."""
    scores = np.vstack([scores, np.ones(scores.shape[1])])  # a few rows prove little
    factor = scores.mean(axis=0)
    for _ in range(12):
        factor = np.minimum(scores, _LARGEST_SQUARED_SCORE * factor).mean(axis=0)
    return factor


def calibration_of(scores: np.ndarray) -> np.ndarray:
    """For each output, the factor on the variances that suits these squared scores.

    Where they are far from normal, the right variance may still cover too few, or all.
    """
    padded = np.vstack([scores, np.ones(scores.shape[1])])
    levels = np.minimum(np.array([0.945, 0.955]) + 0.22 / len(padded) ** 0.5, 1)  # less sure if few
    least, most = np.quantile(padded, levels, axis=0) / 1.96**2
    return np.maximum(typical_score(scores).clip(least, most), 1e-3)
