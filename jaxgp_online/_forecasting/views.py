"""A series as one GP sees it: plain, in logs or in square roots."""

from typing import NamedTuple

import numpy as np

from .._calendar.days import Dates
from .._history.scoring import Errors
from .kalman import Belief, Block, System
from .prior import Prior
from .spread import Profile

_LARGEST_SCORE = 1e3  # an outlier beyond it would leak through the noise that hides it
_NO_KNEE = 300.0
_KNEE_FACTOR = 30  # times the largest value
_VAGUE_VARIANCE = 4.0  # of an input's effect, at which it counts as unknown


class Past(NamedTuple):
    """A series' rows, oldest first. Those to be forecast have no values."""

    times: np.ndarray  # in steps
    inputs: np.ndarray  # as features; NaN if missing, and infinite if far beyond those learnt
    y: np.ndarray
    valid: np.ndarray  # whether it is an ordinary row, which the GP learns
    dates: Dates | None = None

    def take(self, index: np.ndarray | slice) -> "Past":
        dates = self.dates and self.dates.take(index)
        return Past(self.times[index], self.inputs[index], self.y[index], self.valid[index], dates)

    def where(self, valid: np.ndarray) -> "Past":
        return self._replace(valid=valid)


class Scale(NamedTuple):
    """z = (g(y + offset) - centre) / spread, where g is the log or the square root."""

    offset: float | None  # None for the plain values
    centre: float = 0.0
    spread: float = 1.0
    is_root: bool = False
    knee: float = _NO_KNEE  # the log past which a value grows along a line, so that it stays sane

    def suited(self, y: np.ndarray, stretches: np.ndarray) -> "Scale":
        """Its spread is that within the stretches between shifts."""
        values = self._bent(y)
        means = np.bincount(stretches, values) / np.maximum(np.bincount(stretches), 1)
        size = np.abs(values).max() if self.offset is None or self.is_root else 1.0
        spreads = np.std(values - means[stretches]), np.std(values), 1e-3 * size, 1e-3
        centre = float(values.mean() if np.ptp(values) else values[0])
        spread = float(next(each for each in spreads if each > 1e-13 * size))
        knee = np.log(_KNEE_FACTOR * np.abs(y).max() + 1e-300)
        return self._replace(centre=centre, spread=spread, knee=float(knee))

    def supports(self, y: np.ndarray) -> np.ndarray:
        return y + (np.inf if self.offset is None else self.offset) > 0

    def standardised(self, y: np.ndarray) -> np.ndarray:
        return (self._bent(y) - self.centre) / self.spread

    def restored(self, z: np.ndarray) -> np.ndarray:
        values = self.centre + self.spread * z
        if self.offset is None:
            return values
        if self.is_root:
            return np.maximum(values, 0) ** 2 - self.offset
        beyond = np.maximum(values - self.knee, 0)
        return np.exp(values - beyond) * (1 + beyond) - self.offset

    def width(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """From a deviation below to one above, as it would be with no knee."""
        scale, deviation = self._replace(knee=_NO_KNEE), np.sqrt(variance)
        return scale.restored(mean + deviation) - scale.restored(mean - deviation) + 1e-300

    def log_stretch(self, y: np.ndarray) -> float:
        """What a loss on the standardised values lacks of one on `y`."""
        slopes = 2 * self._bent(y) if self.is_root else y + (self.offset or 0)
        logs = 0 if self.offset is None else np.log(slopes).sum()
        return float(logs + len(y) * np.log(self.spread))

    def _bent(self, y: np.ndarray) -> np.ndarray:
        if self.offset is None:
            return y
        return (np.sqrt if self.is_root else np.log)(np.maximum(y + self.offset, 1e-300))


class View(NamedTuple):
    scale: Scale
    prior: Prior
    belief: Belief = Belief.empty(0.0, 0)
    weight: float = 1.0  # in the forecast
    profile: Profile = Profile()

    def features(self, rows: Past) -> np.ndarray:
        """An input that is missing, or beyond belief, counts as its average."""
        return self.prior.features(rows.times, np.where(np.isfinite(rows.inputs), rows.inputs, 0))

    def z(self, rows: Past) -> np.ndarray:
        z = np.nan_to_num(self.scale.standardised(rows.y))
        return np.where(rows.valid, z, z.clip(-_LARGEST_SCORE, _LARGEST_SCORE))

    def after(self, rows: Past) -> tuple["View", list[Block]]:
        arguments = rows.times, self.features(rows), self.z(rows), rows.valid
        belief, blocks = System.of(self.prior).filter(self.belief, *arguments)
        return self._replace(belief=belief), blocks

    def refiltered(self, rows: Past) -> tuple["View", list[Block]]:
        """After these rows alone."""
        return self._replace(belief=Belief.empty(rows.times[0], self.prior.size)).after(rows)

    def errors(self, rows: Past, blocks: list[Block]) -> Errors:
        """Of each row, given those before it."""
        residual, variance = np.concatenate([block.errors for block in blocks], axis=1)
        return Errors(residual, variance * self.profile.at(rows.times))

    def predict(self, rows: Past) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances of the standardised values."""
        system, states = System.of(self.prior), self.prior.input_states
        weights, inputs = self.belief.mean[states], np.nan_to_num(rows.inputs, posinf=0)
        covariance = np.diag(system.variances[states]) - self.belief.explained[states, states]
        # An effect that the rows cannot tell from 0 must not be carried far.
        doubts = np.vecdot(inputs @ covariance, inputs)
        is_vague = (doubts > _VAGUE_VARIANCE) & ((inputs @ weights) ** 2 < 9 * doubts)
        is_vague = is_vague[:, None] & (inputs**2 * covariance.diagonal() > _VAGUE_VARIANCE)
        features = self.prior.features(rows.times, inputs * ~is_vague)
        mean, variance = system.predict(self.belief, rows.times, features)
        is_unknown = (is_vague | np.isinf(rows.inputs)).any(axis=1)
        missing = np.isnan(rows.inputs) @ weights**2 + is_unknown
        factors = self.profile.ahead(rows.times, rows.times - self.belief.time)
        return mean, factors * variance + missing

    def shift_sizes(self) -> Errors:
        """Of the standardised values, with their doubt."""
        states = slice(self.prior.input_states.stop, None)
        variances = np.array([variance for _, variance in self.prior.shifts])
        doubts = variances - self.belief.explained.diagonal()[states]
        return Errors(self.belief.mean[states], np.maximum(doubts, 1e-300))

    def without_last_shift(self) -> "View":
        """For rows that come after it has ended."""
        *earlier, (_, variance) = self.prior.shifts
        return self._replace(prior=self.prior._replace(shifts=(*earlier, (np.inf, variance))))
