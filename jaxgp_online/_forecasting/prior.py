"""The forecaster's model of an ordinary row, plain or in logs:

    z(t) = line(t) + levels(t) + seasons(t) + cycle(t) + inputs(t) . w + shifts(t) + noise

Each part is a GP in time. The line may bend, or level off. The levels are Matern processes. A
season is a sum of harmonics whose weights drift, and the cycle is one such wave.

Times are in steps, and z has a variance of about 1. The hyperparameters have fixed priors, which
decide what a short series leaves open (after Corani, Benavoli and Zaffalon, 2021).
"""

import functools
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
_PASSING = ((-3.0, 1.5), (0.5, 1.0), (-0.3, 0.7))  # the same, for a season's passing part
_PASSING_HARMONICS = 6
_CYCLE = ((-1.0, 1.5), (0.5, 1.0), (0.0, 0.1))  # its variance, its length and its period


class Term(NamedTuple):
    """Features whose weights are independent Matern processes of one rate, or fixed at rate 0."""

    columns: slice  # of the features and of the states
    variances: np.ndarray
    rate: float
    order: int = 1  # 2 for Matern32, whose second state has no feature
    log_slopes: np.ndarray | None = None  # of a season's variances, by the log of its smoothness
    period: float = 0.0  # of a season or a cycle

    def decay(self, lags: np.ndarray) -> np.ndarray:
        spans = np.minimum(self.rate * lags, 60)  # subnormal numbers are slow
        return np.exp(-spans) * (1 + spans) if self.order == 2 else np.exp(-spans)

    def gram(self, features: np.ndarray, decay: np.ndarray | float) -> np.ndarray:
        own = features[:, self.columns]
        return (own * self.variances) @ own.T * decay


class Season(NamedTuple):
    period: float
    harmonics: int
    beliefs: np.ndarray  # as `Prior`'s, in rows
    inner: float = 0.0  # a shorter period that it holds a few of, as a week holds days

    def shares(self, smoothness: float, is_detailed: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each harmonic's share of the variance, and its log's slope by the log of `smoothness`.

        They are the periodic kernel's, or if it `is_detailed`, they fall only as a power.
        """
        orders = np.arange(1, self.harmonics + 1)
        if not is_detailed:
            sharpness = smoothness**-2
            bessel = ive(np.arange(self.harmonics + 1), sharpness) + 1e-300
            return 2 * bessel[1:], 2 * (orders + sharpness * (1 - bessel[:-1] / bessel[1:]))
        squares, power = (orders * smoothness) ** 2, 1.0 if self.inner else 1.5
        shares, slopes = (1 + squares) ** -power, -2 * power * squares / (1 + squares)
        if self.inner:  # a day's shape changes slowly through the week
            shares *= np.cos(np.pi * orders * self.inner / self.period) ** 4 + 0.06
        shares /= shares.sum()
        return shares, slopes - shares @ slopes


class Prior(NamedTuple):
    """The features are those of the levels, seasons, cycle, line, inputs and shifts, in order."""

    periods: tuple[float, ...]
    middle: float  # of the rows that it was made for
    span: float
    levels: int  # a smooth one, a rough one, and in a long series a brief one too
    inputs: int
    shifts: tuple[tuple[float, float], ...] = ()  # the time of each, and its variance
    vector: np.ndarray = np.zeros(0)  # the hyperparameters, in spreads from their centres
    cycle: float = 0.0  # the first guess at its period, or 0 if there is none
    is_detailed: bool = False  # many rows show sharp seasons, and passing changes in the shortest
    levelling: tuple[float, float] | None = None  # the centre and width of a tanh, for the line

    @classmethod
    def of(cls, times: np.ndarray, periods: tuple[float, ...], inputs: int) -> "Prior":
        span, is_long = float(times[-1] - times[0] + 1), len(times) > _LONG_ROWS
        middle = float(times[0] + span / 2)
        prior = cls(periods, middle, span, 2 + is_long, inputs, is_detailed=is_long)
        return prior._replace(vector=np.zeros(prior.beliefs.shape[1]))

    def with_cycle(self, period: float) -> "Prior":
        return self._replace(cycle=period, vector=np.r_[self.vector, np.zeros(len(_CYCLE))])

    @property
    def cycle_period(self) -> float:
        return self.cycle and self.cycle * float(np.exp(_CYCLE[-1][1] * self.vector[-1]))

    @property
    def seasons(self) -> tuple[Season, ...]:
        return _seasons(self.periods, self.is_detailed)

    @property
    def resolved_periods(self) -> tuple[float, ...]:
        """Those whose harmonics can draw any pattern."""
        return tuple(p for p in self.periods if p < 2 * harmonics_of(p, self.periods) + 2)

    @property
    def beliefs(self) -> np.ndarray:
        """The centre and the spread of each hyperparameter's log."""
        unit = max(min(self.periods, default=4.0), self.span / _UNITS_IN_SPAN)
        unit = min(unit, max(self.span / 2, 12))
        levels = np.array([_SMOOTH, _ROUGH, _ROUGH])[: self.levels]
        levels[:, 1, 0] += np.log([unit, unit, unit**0.5 / 2])[: self.levels]
        seasons = (season.beliefs for season in self.seasons)
        cycle = np.array(_CYCLE)
        cycle[1:, 0] += np.log(self.cycle or 1)
        return np.vstack([_NOISE, _SLOPE, _BEND, *levels, *seasons, *[cycle] * bool(self.cycle)]).T

    def features(self, times: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        ones = np.ones((len(times), 1))
        seasons = [waves(times, season.period, season.harmonics) for season in self.seasons]
        if self.cycle:
            seasons.append(waves(times, self.cycle_period, 1))
        slope = (times[:, None] - self.middle) * (3.5 / max(self.span, 8))
        bend = (slope**2 - 1) * min(self.span / _LONG_ROWS, 1)  # in few rows, it is chance
        if self.levelling:
            centre, width = self.levelling
            slope, bend = 2 * np.tanh((times[:, None] - centre) / width), 0 * bend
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
        for season in self.seasons:
            variance, rate = next(rest), 1 / next(rest)
            shares, log_slopes = season.shares(next(rest), self.is_detailed)
            columns = slice(start := terms[-1].columns.stop, start + 2 * season.harmonics)
            variances = (variance * shares).repeat(2)
            terms.append(Term(columns, variances, rate, 1, log_slopes.repeat(2), season.period))
        if self.cycle:
            variance, rate, period = next(rest), 1 / next(rest), next(rest)
            columns = slice(start := terms[-1].columns.stop, start + 2)
            terms.append(Term(columns, np.full(2, variance), rate, period=period))
        fixed = np.array([slope, 1, bend, *[1.0] * self.inputs, *(size for _, size in self.shifts)])
        return noise, [*terms, Term(slice(terms[-1].columns.stop, None), fixed, 0.0)]

    def tuned_terms(self) -> tuple[float, list[Term]]:
        centre, spread = self.beliefs
        return self.terms(np.exp(centre + spread * self.vector))

    def parts(self) -> list[tuple[str, int]]:
        """The states in order, as runs of so many that belong to one component."""
        seasons = [(f"period_{each.period:g}", 2 * each.harmonics) for each in self.seasons]
        return [
            ("trend", self.levels + 1),
            *seasons,
            ("cycle", 2 * bool(self.cycle)),
            ("trend", 3),
            ("inputs", self.inputs),
            ("trend", len(self.shifts)),
        ]

    @property
    def size(self) -> int:
        return sum(count for _, count in self.parts())

    @property
    def input_states(self) -> slice:
        end = self.size - len(self.shifts)
        return slice(end - self.inputs, end)


@functools.lru_cache(256)
def _seasons(periods: tuple[float, ...], is_detailed: bool) -> tuple[Season, ...]:
    seasons = []
    for period in periods:
        count, beliefs = harmonics_of(period, periods), np.array(_SEASON)
        beliefs[1, 0] += np.log(period)
        beliefs[2, 0] -= 2 * np.log(max(count / _HARMONICS, 1))
        seasons.append(Season(period, count, beliefs, _inner(period, periods)))
    if is_detailed and periods:
        beliefs = np.array(_PASSING)
        beliefs[1, 0] += np.log(periods[0])
        seasons.append(Season(periods[0], min(seasons[0].harmonics, _PASSING_HARMONICS), beliefs))
    return tuple(seasons)


def _inner(period: float, periods: tuple[float, ...]) -> float:
    return max((other for other in periods if 1.5 < period / other < 12), default=0.0)


def harmonics_of(period: float, periods: tuple[float, ...]) -> int:
    is_nested = bool(_inner(period, periods))
    return int(min(period / 2 + 1e-9, _NESTED_HARMONICS if is_nested else _HARMONICS))


def waves(times: np.ndarray, period: float, count: int) -> np.ndarray:
    """The cosine and the sine of each harmonic."""
    turns = np.exp(2j * np.pi / period * (times % period))
    return np.cumprod(np.broadcast_to(turns[:, None], (len(times), count)), axis=1).view(float)
