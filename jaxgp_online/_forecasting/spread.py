"""What past errors say of an interval, beyond its usual width: its tails, and its hour."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field
from .._history.scoring import Errors

_LEAST_CYCLES, _MOST_PHASES = 8, 48
_DOUBTED_ORIGINS = 2  # so many forecasts count for half
_HINDSIGHT = 1.15  # the fit has seen the rows that check it, so later errors are larger
_NEAR_STEPS = 6
_LARGEST_SQUARE = 9.0  # times the phase's usual one
_LEAST_VARIANCE = 1e-3
_LONG_ROWS = 256  # from which errors show the weight of their tails
_DEGREES = (2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0, 12.0, 20.0, np.inf)
_WIDE, _NARROW = 1.96, 1.28  # the normal scores of central 95% and 80% intervals


class Profile(NamedTuple):
    """Factors on the GP's variance: one for each phase of the seasons, such as each hour of the
    day, and one for forecasts that are more than a few steps ahead."""

    periods: tuple[float, ...] = ()
    factors: tuple[np.ndarray, ...] = ()
    far_factor: float = 1.0

    @classmethod
    def of(cls, times: np.ndarray, squares: np.ndarray, periods: tuple[float, ...]) -> "Profile":
        """From squared scores. Phases differ only as far as chance would not make them."""
        profile = cls()
        for period in periods:
            if len(times) < _LEAST_CYCLES * period:
                break
            count = round(period) if period <= 7 * _MOST_PHASES else _MOST_PHASES
            factors = _shrunk(_phases(times, period, count), count, squares / profile.at(times))
            if factors is not None:
                profile = cls((*profile.periods, period), (*profile.factors, factors))
        return profile

    def with_far_factor(self, near: Errors, far: Errors, origins: int) -> "Profile":
        """From errors one step ahead, and those of longer forecasts from so many `origins`."""
        if not origins or len(near.residual) < _LONG_ROWS:
            return self
        near_score, far_score = (np.quantile(each.scores, 0.95) + 1e-12 for each in (near, far))
        trust = origins / (origins + _DOUBTED_ORIGINS)
        factor = np.clip(far_score / near_score, 0.1, 10) ** trust
        return self._replace(far_factor=float(_HINDSIGHT * factor))

    def ahead(self, times: np.ndarray, leads: np.ndarray) -> np.ndarray:
        return self.at(times) * self.far_factor ** np.clip((leads - 1) / _NEAR_STEPS, 0, 1)

    def at(self, times: np.ndarray) -> np.ndarray:
        total = np.ones(len(times))
        for period, factors in zip(self.periods, self.factors, strict=True):
            total *= factors[_phases(times, period, len(factors))]
        return total


class Tail(NamedTuple):
    """On one side of the median, errors follow Student's t, times a factor."""

    degrees: float = np.inf
    factor: float = 1.0

    @classmethod
    def through(cls, narrow: float, wide: float) -> "Tail":
        """The one whose 80% and 95% intervals end nearest these."""
        options = [cls(degrees) for degrees in _DEGREES]
        best = min(options, key=lambda tail: abs(tail.at(_NARROW) / tail.at(_WIDE) - narrow / wide))
        return best._replace(
            factor=float(np.sqrt(narrow * wide / best.at([_NARROW, _WIDE]).prod()))
        )

    def at(self, scores: Field) -> np.ndarray:
        """The sizes that are as rare as these normal scores', by Peizer and Pratt's formula."""
        if np.isinf(self.degrees):
            return self.factor * np.abs(scores)
        rate = (self.degrees - 5 / 6) / (self.degrees - 2 / 3 + 0.1 / self.degrees) ** 2
        exponent = np.minimum(rate * np.square(scores), 600)
        return self.factor * np.sqrt(self.degrees * np.expm1(exponent))


class Tails(NamedTuple):
    below: Tail = Tail()
    above: Tail = Tail()

    @classmethod
    def of(cls, errors: Errors, rows: int) -> "Tails":
        """Few `rows` leave the spread in doubt. Many show the shape, by their `errors`.

        That shape has a normal's 95% interval on average, since the width is set apart.
        """
        scores = errors.residual / np.sqrt(errors.variance)
        is_long = len(scores) >= _LONG_ROWS
        both = np.quantile(np.abs(scores), [0.8, 0.95]) if is_long else np.zeros(2)
        if not both[0]:
            tail = Tail(max(rows - 1.0, 2.5), ((rows + 1) / max(rows - 1, 1)) ** 0.5)
            return cls(tail, tail)
        trust = len(scores) / (len(scores) + _LONG_ROWS)
        sides = [np.quantile(sign * scores, [0.9, 0.975]).clip(both / 4) for sign in (-1, 1)]
        ends = np.array(sides) ** trust * both ** (1 - trust) * _WIDE / both[1]
        return cls(Tail.through(*ends[0]), Tail.through(*ends[1]))

    def at(self, scores: np.ndarray) -> np.ndarray:
        return np.where(scores < 0, -self.below.at(scores), self.above.at(scores))

    @property
    def width(self) -> float:
        """The deviation of the normal whose 95% interval is as wide."""
        return float(self.below.at(_WIDE) + self.above.at(_WIDE)) / (2 * _WIDE)


def _phases(times: np.ndarray, period: float, count: int) -> np.ndarray:
    return np.rint(times * (count / period)).astype(int) % count


def _shrunk(phases: np.ndarray, count: int, squares: np.ndarray) -> np.ndarray | None:
    """Each phase's mean square, drawn towards the others' (James and Stein), if they differ."""
    sizes = np.bincount(phases, minlength=count).clip(1)
    usual = np.bincount(phases, np.sqrt(squares), count) / sizes
    squares = np.minimum(squares, _LARGEST_SQUARE * usual[phases] ** 2)
    if not squares.any():
        return None
    means = np.bincount(phases, squares, count) / sizes / squares.mean()
    means = np.where(np.bincount(phases, minlength=count) > 1, means.clip(_LEAST_VARIANCE), 1)
    logs = np.log(means) - np.log(means).mean()
    ratios = squares / squares.mean()
    if np.sum(logs**2 * (sizes - 1)) / np.var(ratios).clip(2, 8) < count + 5 * np.sqrt(2 * count):
        return None
    chance = max(np.var(ratios / means[phases]), 2) / (sizes - 1).clip(1)
    between = max(np.mean(logs**2 - chance), 0)
    factors = np.exp(logs * between / (between + chance))
    return factors / np.mean(factors[phases])
