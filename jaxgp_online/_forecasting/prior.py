"""The forecaster's kernel: a bending line, wandering levels, drifting seasons, inputs and shifts.

Its times are in steps, and its targets have a variance of about 1. The hyperparameters have fixed
priors, which decide what a short series leaves open (after Corani, Benavoli and Zaffalon, 2021).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ive

_HARMONICS, _NESTED_HARMONICS = 32, 84  # the second gives each day of a week 12
_NOISE_FLOOR = 1e-7
_UNITS_IN_SPAN, _LONG_ROWS = 25, 400
# The centre and the spread of each log. Lengths are in units, and a season's in its own cycles.
_NOISE, _SLOPE, _BEND = (-2.5, 1.5), (-1.5, 1.0), (-6.0, 2.0)
_SMOOTH, _ROUGH = ((-1.5, 1.0), (1.5, 1.0)), ((-1.5, 1.0), (0.0, 1.0))
_SEASON = ((-1.5, 1.5), (3.5, 1.0), (-0.3, 0.7))  # its variance, its length and its smoothness


class Term(NamedTuple):
    """Features whose weights are independent Matern processes of one rate, or fixed at rate 0."""

    columns: slice  # of the features and of the states
    variances: np.ndarray
    rate: float
    order: int = 1  # 2 for Matern32, whose second state has no feature
    log_slopes: np.ndarray | None = None  # of a season's variances, by the log of its smoothness

    def decay(self, lags: np.ndarray) -> np.ndarray:
        spans = np.minimum(self.rate * lags, 60)  # subnormal numbers are slow
        return np.exp(-spans) * (1 + spans) if self.order == 2 else np.exp(-spans)

    def gram(self, features: np.ndarray, lags: np.ndarray) -> np.ndarray:
        own = features[:, self.columns]
        return (own * self.variances) @ own.T * (self.decay(lags) if self.rate else 1)


class Prior(NamedTuple):
    """The features are those of the levels, the seasons, the line, the inputs and the shifts."""

    periods: tuple[float, ...]
    middle: float  # of the rows that it was made for
    span: float
    levels: int  # a smooth one, a rough one, and in a long series a brief one too
    inputs: int
    shifts: tuple[tuple[float, float], ...] = ()  # the time of each, and its variance
    vector: np.ndarray = np.zeros(0)  # the hyperparameters, in spreads from their centres

    @classmethod
    def of(cls, times: np.ndarray, periods: tuple[float, ...], inputs: int) -> "Prior":
        span, levels = float(times[-1] - times[0] + 1), 2 + (len(times) > _LONG_ROWS)
        vector = np.zeros(3 + 2 * levels + 3 * len(periods))
        return cls(periods, float(times[0] + span / 2), span, levels, inputs, (), vector)

    @property
    def harmonics(self) -> list[int]:
        return [harmonics_of(period, self.periods) for period in self.periods]

    @property
    def beliefs(self) -> np.ndarray:
        """The centre and the spread of each hyperparameter's log."""
        unit = max(min(self.periods, default=4.0), self.span / _UNITS_IN_SPAN)
        unit = min(unit, max(self.span / 2, 12))
        levels = np.array([_SMOOTH, _ROUGH, _ROUGH])[: self.levels]
        levels[:, 1, 0] += np.log([unit, unit, unit**0.5 / 2])[: self.levels]
        seasons = np.tile(_SEASON, (len(self.periods), 1, 1))
        seasons[:, 1, 0] += np.log(self.periods)
        seasons[:, 2, 0] -= np.log(np.maximum(np.array(self.harmonics) / _HARMONICS, 1)) * 2
        return np.vstack([_NOISE, _SLOPE, _BEND, *levels, *seasons]).T

    def features(self, times: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        ones = np.ones((len(times), 1))
        seasons = (waves(times, *each) for each in zip(self.periods, self.harmonics, strict=True))
        slope = (times[:, None] - self.middle) * (3.5 / max(self.span, 8))
        bend = (slope**2 - 1) * min(self.span / _LONG_ROWS, 1)  # in few rows, it is chance
        steps = times[:, None] >= np.array([time for time, _ in self.shifts])
        levels = [ones, 0 * ones, *[ones] * (self.levels - 1)]
        return np.concatenate([*levels, *seasons, slope, ones, bend, inputs, steps], axis=1)

    def terms(self, values: np.ndarray) -> tuple[float, list[Term]]:
        """The noise variance and the terms, given the hyperparameters in natural units."""
        rest: Iterator[float] = iter(values.tolist())
        noise, slope, bend = next(rest) + _NOISE_FLOOR, next(rest), next(rest)
        terms = [Term(slice(0, 2), np.full(2, next(rest)), 3**0.5 / next(rest), 2)]
        for start in range(2, self.levels + 1):
            terms.append(Term(slice(start, start + 1), np.array([next(rest)]), 1 / next(rest)))
        for count in self.harmonics:
            variance, rate, sharpness = next(rest), 1 / next(rest), next(rest) ** -2
            shares = ive(np.arange(count + 1), sharpness) + 1e-300
            log_slopes = 2 * (np.arange(1, count + 1) + sharpness * (1 - shares[:-1] / shares[1:]))
            columns = slice(start := terms[-1].columns.stop, start + 2 * count)
            variances = (2 * variance * shares[1:]).repeat(2)
            terms.append(Term(columns, variances, rate, 1, log_slopes.repeat(2)))
        fixed = np.array([slope, 1, bend, *[1.0] * self.inputs, *(size for _, size in self.shifts)])
        return noise, [*terms, Term(slice(terms[-1].columns.stop, None), fixed, 0.0)]

    def tuned_terms(self) -> tuple[float, list[Term]]:
        centre, spread = self.beliefs
        return self.terms(np.exp(centre + spread * self.vector))

    def parts(self) -> np.ndarray:
        """For each state, its component: the trend is 0, each period follows, then the inputs."""
        last, sizes = len(self.periods) + 1, [2 * count for count in self.harmonics]
        sizes = [self.levels + 1, *sizes, 3, self.inputs, len(self.shifts)]
        return np.repeat([*range(last), 0, last, 0], sizes)


def harmonics_of(period: float, periods: tuple[float, ...]) -> int:
    is_nested = any(1.5 < period / other < 12 for other in periods)
    return int(min(period / 2 + 1e-9, _NESTED_HARMONICS if is_nested else _HARMONICS))


def waves(times: np.ndarray, period: float, count: int) -> np.ndarray:
    """The cosine and the sine of each harmonic."""
    angles = np.outer(times % period, np.arange(1, count + 1) * (2 * np.pi / period))
    return np.exp(1j * angles).view(float)
