"""A series as one GP sees it, plain or in logs, and the distributions that its forecasts give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv, ndtri

from .kalman import Belief, Block, System
from .prior import Prior

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_LARGEST_SCORE = 1e3  # an outlier beyond it would leak through the noise that hides it
_VAGUER = 2.0  # times the likelier view's width


class Past(NamedTuple):
    """A series' rows, oldest first."""

    times: np.ndarray  # in steps
    inputs: np.ndarray  # as features
    y: np.ndarray
    valid: np.ndarray  # unless it is an outlier

    def take(self, index: np.ndarray | slice) -> "Past":
        return Past(*(field[index] for field in self))


class Scale(NamedTuple):
    offset: float | None  # which is added before taking logs. None takes no logs
    centre: float = 0.0
    spread: float = 1.0

    def suited(self, y: np.ndarray, stretches: np.ndarray) -> "Scale":
        """Its spread is that within the stretches between shifts."""
        values = Scale(self.offset).standardised(y)
        means = np.bincount(stretches, values) / np.maximum(np.bincount(stretches), 1)
        size = np.abs(values).max() if self.offset is None else 1.0
        spreads = np.std(values - means[stretches]), np.std(values), 1e-3 * size, 1e-3
        centre = float(values.mean() if np.ptp(values) else values[0])
        return Scale(self.offset, centre, float(next(s for s in spreads if s > 1e-13 * size)))

    def supports(self, y: np.ndarray) -> np.ndarray:
        return y + (np.inf if self.offset is None else self.offset) > 0

    def standardised(self, y: np.ndarray) -> np.ndarray:
        values = y if self.offset is None else np.log(np.maximum(y + self.offset, 1e-300))
        return (values - self.centre) / self.spread

    def restored(self, z: np.ndarray) -> np.ndarray:
        values = self.centre + self.spread * z
        return values if self.offset is None else np.exp(np.minimum(values, 300)) - self.offset

    def log_stretch(self, y: np.ndarray) -> float:
        """What a loss on the standardised values lacks of one on `y`."""
        logs = 0 if self.offset is None else np.log(y + self.offset).sum()
        return float(logs + len(y) * np.log(self.spread))


class View(NamedTuple):
    scale: Scale
    prior: Prior
    belief: Belief
    weight: float = 1.0  # in the forecast

    def after(
        self, times: np.ndarray, inputs: np.ndarray, y: np.ndarray, valid: np.ndarray
    ) -> tuple["View", list[Block]]:
        z = self.scale.standardised(y)
        z = np.where(valid, z, z.clip(-_LARGEST_SCORE, _LARGEST_SCORE))
        features = self.prior.features(times, inputs)
        belief, blocks = System.of(self.prior).filter(self.belief, times, features, z, valid)
        return self._replace(belief=belief), blocks

    def restarted(self, time: float) -> "View":
        return self._replace(belief=Belief.empty(time, len(self.prior.parts())))

    def shifted(self, time: float, size: float) -> "View":
        prior = self.prior._replace(shifts=(*self.prior.shifts, (float(time), float(1 + size**2))))
        return self._replace(prior=prior, belief=self.belief.widened())

    def predict(self, times: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of standardised targets."""
        return System.of(self.prior).predict(self.belief, times, self.prior.features(times, inputs))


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

    def described(self, mean: np.ndarray, variance: np.ndarray, levels: np.ndarray) -> np.ndarray:
        mean = np.maximum(mean, 0.01 * self.usual)
        variance, chance = variance * mean / self.usual, -np.expm1(-self.rate * mean)
        chance = np.minimum(chance, mean) if self.is_whole else chance
        amount = mean / chance
        scatter = np.maximum((variance + mean**2) / chance - amount**2, 1e-3 * variance)
        within = np.maximum(1 - (1 - levels) / chance, 0)
        quantiles = gammaincinv(amount**2 / scatter, within) * scatter / amount
        quantiles = np.maximum(np.rint(quantiles), within > 0) if self.is_whole else quantiles
        return np.vstack([mean, np.sqrt(variance), quantiles])


def blended(views: tuple[View, ...], moments: list, levels: np.ndarray, floor: float) -> np.ndarray:
    """The mean, the deviation and the quantiles, where each quantile is the views' mean one.

    The less likely view loses its say as it grows far vaguer than the other, as logs do far ahead.
    """
    scores = np.vstack([np.outer([-1, 1, *_NODES], np.ones(levels.shape[1])), ndtri(levels)])
    shares = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
    parts = np.array(
        [v.scale.restored(m + s**0.5 * scores) for v, (m, s) in zip(views, moments, strict=True)]
    )
    widths = parts[:, 1] - parts[:, 0] + 1e-300
    weights = np.c_[[view.weight for view in views]] * np.minimum(_VAGUER * widths[0] / widths, 1)
    blend = np.einsum("vt,vst->st", weights / weights.sum(0), parts[:, 2:])
    nodes, quantiles = np.split(np.maximum(blend, floor), [len(_NODES)])
    mean = shares @ nodes
    return np.vstack([mean, np.sqrt(shares @ (nodes - mean) ** 2), quantiles])


def stopped(described: Callable, levels: np.ndarray, value: float, ages: np.ndarray) -> np.ndarray:
    """A mixture of `value` and the series as `described`, for a stop that may have ended by then.

    Half of all stops are for good, and the rest reach `ages` times their present age once in that
    many (Gott, "Implications of the Copernican principle for our future prospects", 1993).
    """
    ended = np.maximum(1 - 1 / ages, 1e-9) / 2
    (mean, deviation, *below), (_, _, *above) = (
        described(shares.clip(1e-12, 1 - 1e-12))
        for shares in (levels / ended, 1 - (1 - levels) / ended)
    )
    below, above = (
        np.where(levels < ended, below, np.inf),
        np.where(1 - levels < ended, above, -np.inf),
    )
    variance = ended * (deviation**2 + (1 - ended) * (mean - value) ** 2)
    quantiles = np.clip(value, above, below)
    return np.vstack([value + ended * (mean - value), np.sqrt(variance), quantiles])
