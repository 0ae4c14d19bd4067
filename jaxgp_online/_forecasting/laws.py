"""The distributions of future values, each as a rising function of a normal score.

Quantiles and sample paths both go through that function, so they agree.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv, log_ndtr, ndtr, ndtri_exp

from .._history.distribution import are_whole, bounds_of
from .effects import Effect
from .spread import Tails
from .views import View

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_VAGUER = 2.0  # times the likelier view's width
_FURTHER = 1.25  # of those widths, from its median
_FAR_SCORE = 8.0  # beyond which a bound cuts nothing off
_GRID = np.linspace(-6, 6, 193)  # of scores, on which laws are mixed

Moments = tuple[np.ndarray, np.ndarray]  # means and variances


class Bounds(NamedTuple):
    """A bound that values have reached gathers what would pass it. Any other rules that out."""

    low: float = -np.inf
    high: float = np.inf
    is_reached: tuple[bool, bool] = (True, True)
    is_whole: bool = False  # whether the values are counts

    @classmethod
    def of(cls, y: np.ndarray) -> "Bounds":
        low, high = bounds_of(y)
        return cls(low, high, (bool(y.min() == low), bool(y.max() == high)), are_whole(y))

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return np.rint(values) if self.is_whole else values

    def hold(self, y: np.ndarray) -> bool:
        return bool(((y >= self.low) & (y <= self.high) & (y == self.rounded(y))).all())


class Law(NamedTuple):
    """It has an entry for each time."""

    mean: np.ndarray
    variance: np.ndarray
    value_at: Callable[[np.ndarray], np.ndarray]  # of scores, in rows

    @classmethod
    def of(cls, value_at: Callable[[np.ndarray], np.ndarray]) -> "Law":
        """With its moments, by quadrature."""
        shares, values = _NODE_WEIGHTS / _NODE_WEIGHTS.sum(), value_at(_NODES[:, None])
        mean = shares @ values
        return cls(mean, shares @ (values - mean) ** 2, value_at)

    @classmethod
    def certain(cls, values: np.ndarray) -> "Law":
        return cls(values, 0 * values, lambda scores: values + 0 * scores)

    def under(self, effect: Effect, bounds: Bounds) -> "Law":
        intercept, slope, variance = effect
        median = self.value_at(np.zeros((1, 1)))[0]
        own = slope**2 * self.variance
        total = np.sqrt(own + variance)
        share = own / (own + variance + 1e-300)  # of the deviation, that keeps this law's shape
        stretch = share * total / np.sqrt(self.variance + 1e-300)
        is_same = (intercept == 0) & (slope == 1) & (variance == 0)

        def value_at(scores: np.ndarray) -> np.ndarray:
            values = self.value_at(scores)
            errors = stretch * (values - median) + (1 - share) * total * scores
            moved = (intercept + slope * median + errors).clip(bounds.low, bounds.high)
            return np.where(is_same, values, moved)

        mean = intercept + slope * median + stretch * (self.mean - median)
        return Law(mean.clip(bounds.low, bounds.high), own + variance, value_at)


def blended(views: tuple[View, ...], moments: list[Moments], tails: Tails, bounds: Bounds) -> Law:
    """Each quantile is the views' mean one.

    The less likely view loses its say as it grows far vaguer than the other, as logs do far ahead.
    It also does where the other all but rules its median out.
    """
    pairs = list(zip(views, moments, strict=True))
    widths = np.array([view.scale.width(mean, variance) for view, (mean, variance) in pairs])
    weights = np.minimum(_VAGUER * widths[0] / widths, 1)
    medians = np.array([view.scale.restored(mean) for view, (mean, _) in pairs])
    weights /= 1 + (np.abs(medians - medians[0]) / (_FURTHER * widths[0])).clip(max=1e3) ** 4
    weights *= np.array([[view.weight] for view in views])
    weights /= weights.sum(axis=0)

    def blend(errors: np.ndarray) -> np.ndarray:
        parts = [_within(bounds, view, mean, variance, errors) for view, (mean, variance) in pairs]
        return np.einsum("vt,vst->st", weights, parts).clip(bounds.low, bounds.high)

    # In logs, Student's tails would make the mean infinite, so the moments are a normal's.
    normal = Law.of(lambda scores: blend(tails.width * scores))
    return normal._replace(value_at=lambda scores: blend(tails.at(scores)))


def mixed(chances: list[np.ndarray], laws: list[Law]) -> Law:
    if len(laws) == 1:
        return laws[0]
    pairs = list(zip(chances, laws, strict=True))
    mean = np.sum([chance * law.mean for chance, law in pairs], axis=0)
    squares = [chance * (law.variance + (law.mean - mean) ** 2) for chance, law in pairs]
    masses = np.diff(ndtr(np.r_[-np.inf, (_GRID[1:] + _GRID[:-1]) / 2, np.inf]))[:, None]
    values = np.concatenate([law.value_at(_GRID[:, None]) for law in laws])
    order = np.argsort(values, axis=0, kind="stable")
    values = np.take_along_axis(values, order, 0)
    masses = np.take_along_axis(np.concatenate([chance * masses for chance in chances]), order, 0)
    levels = np.cumsum(masses, axis=0) - masses / 2

    def value_at(scores: np.ndarray) -> np.ndarray:
        wanted = np.broadcast_to(ndtr(scores), (len(scores), len(mean)))
        return np.transpose(list(map(np.interp, wanted.T, levels.T, values.T)))

    return Law(mean, np.sum(squares, axis=0), value_at)


class Demand(NamedTuple):
    """A series with zeros and nothing below: a chance of any demand, and then a gamma's amount."""

    rate: float  # the chance of none is exp(-rate * mean)
    usual: float  # the mean at which the GP's variance holds. It grows with the mean
    is_whole: bool

    @classmethod
    def of(cls, y: np.ndarray, means: np.ndarray) -> "Demand":
        means, share = np.maximum(means / y.mean(), 0.01), np.mean(y == 0)
        log_rate = brentq(lambda log: np.exp(-np.exp(log) * means).mean() - share, -30, 30)
        return cls(float(np.exp(log_rate) / y.mean()), float(y.mean()), bool((y % 1 == 0).all()))

    def law(self, mean: np.ndarray, variance: np.ndarray) -> Law:
        mean = np.maximum(mean, 0.01 * self.usual)
        variance = variance * mean / self.usual
        chance = -np.expm1(-self.rate * mean)
        chance = np.minimum(chance, mean) if self.is_whole else chance
        amount = mean / chance
        scatter = np.maximum((variance + mean**2) / chance - amount**2, 1e-3 * variance)

        def value_at(scores: np.ndarray) -> np.ndarray:
            within = np.maximum(1 - ndtr(-scores) / chance, 0)
            values = gammaincinv(amount**2 / scatter, within) * scatter / amount
            return np.maximum(np.rint(values), within > 0) if self.is_whole else values

        return Law(mean, variance, value_at)


def _within(
    bounds: Bounds, view: View, mean: np.ndarray, variance: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """A view's values at these `errors`, given that they lie within the unreached bounds."""
    deviation = np.sqrt(variance)
    for sign, bound, is_reached in zip((1, -1), bounds[:2], bounds.is_reached, strict=True):
        if is_reached or not np.isfinite(bound) or not view.scale.supports(np.array(bound)):
            continue
        room = sign * (mean - view.scale.standardised(np.array(bound))) / deviation
        if room.min() < _FAR_SCORE:
            errors = -sign * ndtri_exp(log_ndtr(room) + log_ndtr(-sign * errors))
    return view.scale.restored(mean + deviation * errors)
