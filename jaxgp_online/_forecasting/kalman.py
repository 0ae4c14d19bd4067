"""`StateSpaceGP`'s filter and smoother for a `Prior`, a block of rows at a time, as NumPy needs.

States 0 and 1 are the Matern32's chain, and each of the others decays on its own.
"""

from typing import NamedTuple

import numpy as np

from .._base.factors import inverse_factor
from .._history.kept import BLOCK_ROWS
from .._history.scoring import Errors
from .prior import Prior, Term

_IGNORED_NOISE = 1e10  # of a row that is predicted but not learnt


class Belief(NamedTuple):
    """The states at one time. Their covariance is the stationary one less `explained`."""

    time: float
    mean: np.ndarray
    explained: np.ndarray

    @classmethod
    def empty(cls, time: float, size: int) -> "Belief":
        return cls(time, np.zeros(size), np.zeros((size, size)))

    def widened(self) -> "Belief":
        """With one more state, of which nothing is known."""
        return Belief(self.time, np.append(self.mean, 0), np.pad(self.explained, (0, 1)))


class Block(NamedTuple):
    """What the filter found of some rows, as the smoother needs it."""

    rows: slice
    gap: float  # from the belief before them to the last of them
    ahead: np.ndarray  # how the rows rest on the states before them
    behind: np.ndarray  # their prior covariance with the states after them
    whitener: np.ndarray
    surprise: np.ndarray
    gain: np.ndarray  # of the states after them, for each surprise
    errors: Errors  # of each row, given those before it


class Diagnosis(NamedTuple):
    weights: np.ndarray  # the inverse covariance times the targets
    left_out: Errors  # of each row, given all the others
    steps: Errors  # the size of a lasting step at each row, were there one


class System(NamedTuple):
    noise: float
    terms: list[Term]
    rates: np.ndarray  # of each state
    variances: np.ndarray

    @classmethod
    def of(cls, prior: Prior) -> "System":
        noise, terms = prior.tuned_terms()
        rates = np.repeat([t.rate for t in terms], [len(t.variances) for t in terms])
        return cls(noise, terms, rates, np.concatenate([term.variances for term in terms]))

    def predict(self, belief: Belief, times: np.ndarray, features: np.ndarray) -> tuple:
        """The mean and variance of new targets, each on its own."""
        ahead = self._ahead(times - belief.time, features)
        variance = features**2 @ self.variances - ((ahead @ belief.explained) * ahead).sum(1)
        return ahead @ belief.mean, np.maximum(variance, 0) + self.noise

    def filter(
        self,
        belief: Belief,
        times: np.ndarray,
        features: np.ndarray,
        z: np.ndarray,
        valid: np.ndarray,
    ) -> tuple[Belief, list[Block]]:
        blocks = []
        for start in range(0, len(z), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            own, loads, gap = times[rows], features[rows], times[rows][-1] - belief.time
            ahead, lags = self._ahead(own - belief.time, loads), np.abs(own[:, None] - own)
            known, extra = ahead @ belief.explained, np.where(valid[rows], 0, _IGNORED_NOISE)
            covariance = sum(term.gram(loads, lags) for term in self.terms) - known @ ahead.T
            covariance.flat[:: len(own) + 1] += self.noise + extra
            whitener = inverse_factor(covariance)
            surprise = whitener @ (z[rows] - ahead @ belief.mean)
            behind = self._behind(own[-1] - own, loads)
            gain = whitener @ (behind - self._moved(gap, known.T).T)
            explained = self._moved(gap, self._moved(gap, belief.explained).T) + gain.T @ gain
            belief = Belief(own[-1], self._moved(gap, belief.mean) + surprise @ gain, explained)
            deviation = 1 / whitener.diagonal()
            errors = Errors(surprise * deviation, np.maximum(deviation**2 - extra, self.noise))
            blocks.append(Block(rows, gap, ahead, behind, whitener, surprise, gain, errors))
        return belief, blocks

    def diagnose(self, blocks: list[Block], valid: np.ndarray) -> Diagnosis:
        """One pass backwards (de Jong and Penzer, "Diagnosing shocks in time series", 1998)."""
        size, parts = len(self.rates), []
        slope, curvature = np.zeros(size), np.zeros((size, size))
        for block in reversed(blocks):
            whitener, gain = block.whitener, block.gain.T @ block.whitener
            weights = whitener.T @ block.surprise - slope @ gain
            precisions = (whitener**2).sum(0) + (gain * (curvature @ gain)).sum(0)
            # A step is in its own and the later rows of the block, and then in the constant.
            inside, after = (np.cumsum(a[:, ::-1], axis=1)[:, ::-1] for a in (whitener, -gain))
            after[self.terms[-1].columns.start + 1] += 1
            strength = (inside**2).sum(0) + (after * (curvature @ after)).sum(0)
            parts.append([weights, precisions, block.surprise @ inside + slope @ after, strength])
            if block.rows.start:
                passage = self._moved(block.gap, np.eye(size)) - gain @ block.ahead
                seen = whitener @ block.ahead
                slope = block.surprise @ seen + slope @ passage
                curvature = seen.T @ seen + passage.T @ curvature @ passage
        weights, precisions, pulls, strengths = np.concatenate(parts[::-1], axis=1)
        variances = np.maximum(1 / precisions - _IGNORED_NOISE * ~valid, self.noise)
        steps = Errors(pulls / (strengths := np.maximum(strengths, 1e-12)), 1 / strengths)
        return Diagnosis(weights, Errors(weights / precisions, variances), steps)

    def smoothed(
        self, blocks: list[Block], times: np.ndarray, features: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """What each state adds to the posterior mean of each row. State 1's is in state 0's."""
        shares, (earlier, later) = np.zeros_like(features), np.zeros((2, len(self.rates)))
        for block in blocks:
            own, loads = weights[block.rows], features[block.rows]
            lags = np.abs(times[block.rows, None] - times[block.rows])
            shares[block.rows] = block.ahead * earlier
            for term in self.terms:
                decay, part = term.decay(lags), loads[:, term.columns]
                shares[block.rows, term.columns] += part * term.variances * (decay * own @ part)
            earlier = self._moved(block.gap, earlier) + own @ block.behind
        for block in reversed(blocks):
            shares[block.rows] += block.behind * later
            later = later @ self._moved(block.gap, np.eye(len(later)))
            later += weights[block.rows] @ block.ahead
        return shares

    def _decays(self, lags: np.ndarray) -> np.ndarray:
        return np.exp(np.maximum(np.multiply.outer(lags, -self.rates), -60))

    def _ahead(self, lags: np.ndarray, features: np.ndarray) -> np.ndarray:
        loads = features * self._decays(lags)
        loads[:, 1] = loads[:, 0] * lags * self.rates[0]
        return loads

    def _behind(self, lags: np.ndarray, features: np.ndarray) -> np.ndarray:
        loads = features * self._decays(lags) * self.variances
        loads[:, 1] = loads[:, 0]
        loads[:, 0] *= 1 + lags * self.rates[0]
        return loads

    def _moved(self, gap: float, states: np.ndarray) -> np.ndarray:
        moved = (states.T * self._decays(np.asarray(gap))).T
        moved[0] += gap * self.rates[0] * moved[1]
        return moved
