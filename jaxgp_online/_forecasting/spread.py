"""What past errors say of an interval, beyond its usual width: its tails, and its hour."""

from typing import NamedTuple

import numpy as np

from .._history.kept import BLOCK_ROWS
from .._history.scoring import Errors

_LEAST_CYCLES, _MOST_PHASES = 8, 48
_LATEST_ROWS = 1536
_LARGEST_SQUARE = 9.0  # times the phase's usual one
_LEAST_VARIANCE = 1e-3
_LONG_ROWS = 256  # from which errors show the weight of their tails
_DEGREES = np.array([3.0, 3.5, 4, 5, 6, 8, 12, 20, 50])
_WIDE, _NARROW = 1.96, 1.04  # the normal scores of central 95% and 70% intervals


class Profile(NamedTuple):
    """Factors on the GP's variance: one for each phase of the seasons, such as each hour of the
    day, and one on what it adds beyond a step ahead."""

    periods: tuple[float, ...] = ()
    factors: tuple[np.ndarray, ...] = ()
    near_variance: float = 0.0
    far_factor: float = 1.0

    @classmethod
    def of(
        cls, times: np.ndarray, near: Errors, far: Errors, periods: tuple[float, ...]
    ) -> "Profile":
        """From the errors one step ahead, and those from up to a block before."""
        profile, squares = cls(), near.scores + far.scores
        for period in periods:
            if len(times) < _LEAST_CYCLES * period:
                break
            count = round(period) if period <= 7 * _MOST_PHASES else _MOST_PHASES
            factors = _shrunk(_phases(times, period, count), count, squares / profile.at(times))
            if factors is not None:
                profile = cls((*profile.periods, period), (*profile.factors, factors))
        if len(times) < _LONG_ROWS:
            return profile
        # The latest rows count, and each block of them is about one piece of evidence.
        latest = slice(-_LATEST_ROWS, None)
        scores = np.array([near.scores, far.scores])[:, latest] / profile.at(times[latest])
        near_score, far_score = np.quantile(scores, [0.7, 0.8, 0.9], axis=1).mean(axis=0) + 1e-12
        blocks = scores.shape[1] / BLOCK_ROWS
        factor = np.clip(far_score / near_score, 0.1, 10) ** (blocks / (blocks + 2))
        near_variance = float(np.median(near.variance))
        return profile._replace(near_variance=near_variance, far_factor=float(factor))

    def applied(self, times: np.ndarray, variances: np.ndarray) -> np.ndarray:
        beyond = np.maximum(variances - self.near_variance, 0)
        return (variances + (self.far_factor - 1) * beyond) * self.at(times)

    def at(self, times: np.ndarray) -> np.ndarray:
        total = np.ones(len(times))
        for period, factors in zip(self.periods, self.factors, strict=True):
            total *= factors[_phases(times, period, len(factors))]
        return total


class Tails(NamedTuple):
    """Errors follow Student's t, times a factor."""

    degrees: float = np.inf
    factor: float = 1.0

    @classmethod
    def of(cls, scores: np.ndarray, rows: int) -> "Tails":
        """Few `rows` leave the spread in doubt. Many show the shape, by their errors' `scores`."""
        if len(scores) < _LONG_ROWS:
            return cls(max(rows - 1.0, 2.5), ((rows + 1) / max(rows - 1, 1)) ** 0.5)
        narrow, wide = np.quantile(np.abs(scores), [0.7, 0.95])
        options = [cls(degrees) for degrees in _DEGREES.tolist()]
        ratios = np.array([each.at(_NARROW) / each.at(_WIDE) for each in options])
        best = options[np.abs(ratios - narrow / (wide + 1e-300)).argmin()]
        return best._replace(factor=float(_WIDE / best.at(_WIDE)))  # the 95% interval is set apart

    def at(self, scores: np.ndarray | float) -> np.ndarray:
        """The errors that are as rare as these normal scores, by Peizer and Pratt's formula."""
        if np.isinf(self.degrees):
            return np.asarray(scores)
        rate = (self.degrees - 5 / 6) / (self.degrees - 2 / 3 + 0.1 / self.degrees) ** 2
        sizes = np.sqrt(self.degrees * np.expm1(np.minimum(rate * np.square(scores), 600)))
        return self.factor * np.copysign(sizes, scores)

    @property
    def width(self) -> float:
        """The deviation of the normal that has its 95% interval."""
        return float(self.at(_WIDE)) / _WIDE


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
