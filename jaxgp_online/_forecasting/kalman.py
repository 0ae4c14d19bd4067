"""`StateSpaceGP`'s filter and smoother for a `Prior`, a block of rows at a time, as NumPy needs.

States 0 and 1 are the Matern32's chain, and each of the others decays on its own.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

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
    far_errors: Errors  # and given those before the block
    decays: list[np.ndarray]  # of each term, among the rows


class Diagnosis(NamedTuple):
    left_out: Errors  # of each row, given all the others
    steps: Errors  # the size of a lasting step at each row, were there one


class _Decays(NamedTuple):
    """How far the states fade among the rows of a block, from before it, and until its end."""

    offsets: np.ndarray  # of the rows' times, from the belief's
    within: list[np.ndarray]  # for each term
    ahead: np.ndarray
    behind: np.ndarray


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
        lags = np.maximum(times - belief.time, 0)
        ahead = self._ahead(lags, features, self._decays(lags))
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
        """The belief after these rows, of which only the `valid` ones are learnt."""
        blocks, offsets, decays = [], np.zeros(0), None
        for start in range(0, len(z), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            own = np.r_[belief.time, times[rows]] - belief.time
            if not np.array_equal(own, offsets):  # evenly spaced blocks share their decays
                offsets, decays = own, self._block_decays(own[1:])
            assert decays
            belief, block = self._step(belief, decays, rows, features[rows], z[rows], valid[rows])
            belief = belief._replace(time=times[rows][-1])
            blocks.append(block)
        return belief, blocks

    def moments(self, blocks: list[Block], columns: np.ndarray) -> np.ndarray:
        """C' K^-1 C, for `columns` C with an entry for each row, and the rows' covariance K."""
        states = np.zeros((len(self.rates), columns.shape[1]))
        total = np.zeros((columns.shape[1], columns.shape[1]))
        for block in blocks:
            surprises = block.whitener @ (columns[block.rows] - block.ahead @ states)
            states = self._moved(block.gap, states) + block.gain.T @ surprises
            total += surprises.T @ surprises
        return total

    def drawn(
        self, belief: Belief, times: np.ndarray, features: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        """Joint draws of new targets, less their mean, from a row of `normals` for each time."""
        blocks = self.filter(belief, times, features, 0 * times, np.ones(len(times), bool))[1]
        states, draws = np.zeros((len(self.rates), normals.shape[1])), []
        for block in blocks:
            surprises = normals[block.rows]
            fresh = solve_triangular(block.whitener, surprises, lower=True, check_finite=False)
            draws.append(block.ahead @ states + fresh)
            states = self._moved(block.gap, states) + block.gain.T @ surprises
        return np.concatenate(draws)

    def diagnose(self, blocks: list[Block], valid: np.ndarray) -> Diagnosis:
        """One pass backwards (de Jong and Penzer, "Diagnosing shocks in time series", 1998)."""
        size, constant, parts = len(self.rates), self.terms[-1].columns.start + 1, []
        slope, curvature = np.zeros(size), np.zeros((size, size))
        for block in reversed(blocks):
            whitener, gain = block.whitener, block.gain.T @ block.whitener
            weights = whitener.T @ block.surprise - slope @ gain
            bent = curvature @ gain
            precision = whitener.T @ whitener + gain.T @ bent  # this block of K^-1

            # A step is in its own and the later rows of the block, and then in the constant.
            pulls = _from_each_on(weights) + slope[constant]
            inside = _from_each_on(2 * np.triu(precision).sum(axis=1) - precision.diagonal())
            strengths = inside - 2 * _from_each_on(bent[constant]) + curvature[constant, constant]
            parts.append([weights, precision.diagonal(), pulls, strengths])

            if block.rows.start:
                slope = self._moved_back(block.gap, slope) + weights @ block.ahead
                half = block.ahead.T @ precision / 2 - self._moved_back(block.gap, bent)
                half = half @ block.ahead
                moved = self._moved_back(block.gap, self._moved_back(block.gap, curvature).T)
                curvature = moved + half + half.T
        weights, precisions, pulls, strengths = np.concatenate(parts[::-1], axis=1)
        variances = np.maximum(1 / precisions - _IGNORED_NOISE * ~valid, self.noise)
        steps = Errors(pulls / (strengths := np.maximum(strengths, 1e-12)), 1 / strengths)
        return Diagnosis(Errors(weights / precisions, variances), steps)

    def weights(self, blocks: list[Block]) -> np.ndarray:
        """K^-1 z, which is much less work than a whole diagnosis."""
        slope, parts = np.zeros(len(self.rates)), []
        for block in reversed(blocks):
            parts.append((block.surprise - block.gain @ slope) @ block.whitener)
            slope = self._moved_back(block.gap, slope) + parts[-1] @ block.ahead
        return np.concatenate(parts[::-1])

    def refiltered(self, blocks: list[Block], z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Had these rows had other values: the states' mean, and each block's forecasts."""
        mean, forecasts = np.zeros(len(self.rates)), []
        for block in blocks:
            forecasts.append(block.ahead @ mean)
            surprise = block.whitener @ (z[block.rows] - forecasts[-1])
            mean = self._moved(block.gap, mean) + surprise @ block.gain
        return mean, np.concatenate(forecasts)

    def smoothed(self, blocks: list[Block], features: np.ndarray) -> np.ndarray:
        """What each state adds to the posterior mean of each row. State 1's is in state 0's."""
        weights = self.weights(blocks)
        shares, (earlier, later) = np.zeros_like(features), np.zeros((2, len(self.rates)))
        for block in blocks:
            own, loads = weights[block.rows], features[block.rows]
            shares[block.rows] = block.ahead * earlier
            for term, decay in zip(self.terms, block.decays, strict=True):
                part = loads[:, term.columns]
                shares[block.rows, term.columns] += (
                    part * term.variances * (decay @ (own[:, None] * part))
                )
            earlier = self._moved(block.gap, earlier) + own @ block.behind
        for block in reversed(blocks):
            shares[block.rows] += block.behind * later
            later = self._moved_back(block.gap, later)
            later += weights[block.rows] @ block.ahead
        return shares

    def _block_decays(self, offsets: np.ndarray) -> "_Decays":
        lags = np.abs(offsets[:, None] - offsets)
        within = [term.decay(lags) for term in self.terms]
        before = offsets[-1] - offsets
        return _Decays(offsets, within, self._decays(offsets), self._decays(before))

    def _step(
        self,
        belief: Belief,
        decays: "_Decays",
        rows: slice,
        features: np.ndarray,
        z: np.ndarray,
        valid: np.ndarray,
    ) -> tuple[Belief, Block]:
        gap = decays.offsets[-1]
        ahead = self._ahead(decays.offsets, features, decays.ahead)
        behind = self._behind(gap - decays.offsets, features, decays.behind)

        # Predict the rows.
        known = ahead @ belief.explained
        covariance = -known @ ahead.T
        for term, decay in zip(self.terms, decays.within, strict=True):
            covariance += term.gram(features, decay)
        far_errors = Errors(z - ahead @ belief.mean, covariance.diagonal().clip(0) + self.noise)

        # Condition on them.
        extra = np.where(valid, 0, _IGNORED_NOISE)
        covariance.flat[:: len(z) + 1] += self.noise + extra
        whitener = inverse_factor(covariance)
        surprise = whitener @ far_errors.residual
        gain = whitener @ (behind - self._moved(gap, known.T).T)
        mean = self._moved(gap, belief.mean) + surprise @ gain
        explained = self._moved(gap, self._moved(gap, belief.explained).T) + gain.T @ gain

        deviation = 1 / whitener.diagonal()
        errors = Errors(surprise * deviation, np.maximum(deviation**2 - extra, self.noise))
        found = whitener, surprise, gain, errors, far_errors
        block = Block(rows, gap, ahead, behind, *found, decays.within)
        return Belief(belief.time + gap, mean, explained), block

    def _decays(self, lags: np.ndarray) -> np.ndarray:
        return np.exp(np.maximum(np.multiply.outer(lags, -self.rates), -60))

    def _ahead(self, lags: np.ndarray, features: np.ndarray, decays: np.ndarray) -> np.ndarray:
        loads = features * decays
        loads[:, 1] = loads[:, 0] * lags * self.rates[0]
        return loads

    def _behind(self, lags: np.ndarray, features: np.ndarray, decays: np.ndarray) -> np.ndarray:
        loads = features * decays * self.variances
        loads[:, 1] = loads[:, 0]
        loads[:, 0] *= 1 + lags * self.rates[0]
        return loads

    def _moved(self, gap: float, states: np.ndarray) -> np.ndarray:
        moved = (states.T * self._decays(np.asarray(gap))).T
        moved[0] += gap * self.rates[0] * moved[1]
        return moved

    def _moved_back(self, gap: float, slope: np.ndarray) -> np.ndarray:
        """By the transpose of that move."""
        moved = (slope.T * self._decays(np.asarray(gap))).T
        moved[1] += gap * self.rates[0] * moved[0]
        return moved


def _from_each_on(values: np.ndarray) -> np.ndarray:
    """The sum of each entry and those after it."""
    return np.cumsum(values[::-1])[::-1]
