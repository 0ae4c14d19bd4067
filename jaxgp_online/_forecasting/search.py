"""The search for a prior's hyperparameters, on the exact likelihood of a few hundred rows.

It takes Newton's steps, with the average information for the curvature (Gilmour, Thompson and
Cullis, 1995). That needs a third of the evaluations that L-BFGS does.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from .._base.host import give_up_if_ending
from .._history.kept import GOLDEN_RATIO
from .prior import Prior, Term

_MOST_ROWS, _MOST_COSINES = 640, 2**23
_LONGEST_RUN = 48
_MOST_STEPS, _MOST_HALVINGS = 16, 4
_LONGEST_STEP = 2.0  # in spreads
_LEAST_GAIN, _LEAST_ROW_GAIN = 0.1, 2.5e-4  # nats that a step must promise, and more for each row
_WIDEST = 9.0  # spreads from the centre


class Sample(NamedTuple):
    """Some rows. All that moves depends on the lag alone, so it is worked out once for each."""

    rows: np.ndarray
    lags: np.ndarray  # the distinct ones, from 0
    places: np.ndarray  # of each two rows' lag among them
    cosines: dict[tuple[float, int], np.ndarray]  # of so many harmonics of a period, at those

    @classmethod
    def of(
        cls, prior: Prior, times: np.ndarray, valid: np.ndarray, most: int = _MOST_ROWS
    ) -> "Sample":
        """Half are the newest, and half are short runs that are spread over the rest."""
        run = min(2 * min(prior.periods, default=0.5), _LONGEST_RUN)
        lots = np.where(valid, times // run * GOLDEN_RATIO % 1, np.inf)
        lots[np.flatnonzero(valid)[-most // 2 :]] = -1
        rows = np.sort(np.argsort(lots, kind="stable")[:most])
        lags, places = _distinct(np.abs(times[rows, None] - times[rows]))
        if len(lags) * sum(season.harmonics for season in prior.seasons) > _MOST_COSINES:
            return cls.of(prior, times, valid, len(rows) * 4 // 5)
        return cls(rows, lags, places, {})

    def cosines_of(self, term: Term) -> np.ndarray:
        """By Chebyshev's recurrence, which is much quicker than as many cosines."""
        key = term.period, len(term.variances) // 2
        if key not in self.cosines:
            first = np.cos(2 * np.pi / term.period * self.lags)
            self.cosines[key] = np.polynomial.chebyshev.chebvander(first, key[1]).T[1:]
        return self.cosines[key]

    def where(self, valid: np.ndarray) -> "Sample":
        """With only those of its rows that are `valid` among all."""
        kept = np.flatnonzero(valid[self.rows])
        return self._replace(rows=self.rows[kept], places=self.places[kept].take(kept, axis=1))


class Evidence:
    """The negative log likelihood of a sample's values, less its constant."""

    def __init__(self, prior: Prior, sample: Sample, features: np.ndarray, z: np.ndarray) -> None:
        self.prior, self.sample, self.features, self.z = prior, sample, features, z
        starts = np.arange(len(z) + 1) * len(z)
        entries = np.zeros(sample.places.size), sample.places.ravel(), starts
        self._by_lag = sparse.csr_array(entries, (len(z), len(sample.lags)))

    def loss(self, values: np.ndarray) -> float:
        """At these hyperparameters. It keeps what `derivatives` needs."""
        noise, (*moving, fixed) = self.prior.terms(values)
        kernel, moves = np.zeros(len(self.sample.lags)), []
        for term in moving:
            own = _moves(term, self.sample)
            kernel += own[0]
            moves += own
        still = self.features[:, fixed.columns]
        matrix = kernel.take(self.sample.places).T  # in LAPACK's order, to work in place
        scaled = still * fixed.variances**0.5
        matrix = blas.dsyrk(1, scaled, 1, matrix, lower=True, overwrite_c=True)
        np.einsum("ii->i", matrix)[:] += noise
        self._factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed:
            return np.inf
        self._weights = lapack.dpotrs(self._factor, self.z, lower=True)[0]
        self._moves, self._noise, self._line = np.array(moves), values[0], scaled[:, [0, 2]]
        return self._weights @ self.z / 2 + np.log(self._factor.diagonal()).sum()

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the average information, by the logs of the last hyperparameters."""
        weights, line = self._weights, self._line
        self._by_lag.data.reshape(len(weights), -1)[:] = weights
        pulls = [self._noise * weights, line * (weights @ line), self._by_lag @ self._moves.T]
        moved = np.column_stack(pulls)  # each derivative of the covariance, times the weights
        whitened = blas.dtrsm(1, self._factor, moved, lower=True)
        # Every matrix that it meets is symmetric, so one triangle stands for both.
        inverse = lapack.dpotri(self._factor, lower=True, overwrite_c=True)[0]
        np.einsum("ii->i", inverse)[:] /= 2
        by_lag = np.bincount(self.sample.places.ravel(), inverse.T.ravel(), len(self.sample.lags))
        traces = [[self._noise * inverse.trace()], np.sum(line * (inverse @ line), axis=0)]
        gradient = np.concatenate([*traces, self._moves @ by_lag]) - weights @ moved / 2
        return gradient, whitened.T @ whitened / 2


def climb(prior: Prior, sample: Sample, features: np.ndarray, z: np.ndarray) -> tuple[Prior, float]:
    """The posterior mode that lies uphill of the prior's hyperparameters, and the loss there."""
    centre, spread = prior.beliefs
    evidence = Evidence(prior, sample, features, z)

    def loss_at(vector: np.ndarray) -> float:
        give_up_if_ending()
        return evidence.loss(np.exp(centre + spread * vector)) + vector @ vector / 2

    vector = prior.vector.copy()
    if prior.is_detailed and not vector.any():  # the noise is at most what second differences show
        noise = np.median(np.diff(z, 2) ** 2) / 6 + 1e-12
        vector[0] = np.clip((np.log(noise) - centre[0]) / spread[0], -_WIDEST, 0)
    loss = loss_at(vector)
    if not np.isfinite(loss):
        vector, loss = 0 * vector, loss_at(0 * vector)
    least = _LEAST_GAIN + _LEAST_ROW_GAIN * len(z)
    for _ in range(_MOST_STEPS):
        gradient, information = evidence.derivatives()
        # The information lacks this part of the curvature, which matters far from the mode.
        information += np.diag(gradient.clip(0))
        gradient = spread * gradient + vector
        gradient[(np.abs(vector) >= _WIDEST) & (gradient * vector < 0)] = 0
        step, gain = _newton_step(gradient, information * spread * spread[:, None])
        if gain < least:
            break
        for _ in range(_MOST_HALVINGS):
            moved = (vector + step).clip(-_WIDEST, _WIDEST)
            if (new := loss_at(moved)) < loss:
                break
            step /= 3
        else:
            break
        vector, loss, gain = moved, new, loss - new
        if gain < least / 2:
            break
    return prior._replace(vector=vector), loss


def _newton_step(gradient: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, float]:
    """Damped until it is short enough to trust (Levenberg), and the gain that it promises."""
    curvatures, axes = np.linalg.eigh(information)
    slopes, damping = gradient @ axes, 1.0  # the prior's own curvature
    while np.abs(step := axes @ (-slopes / (curvatures.clip(0) + damping))).max() > _LONGEST_STEP:
        damping *= 1.5
    return step, float(-gradient @ step / 2)


def _moves(term: Term, sample: Sample) -> list[np.ndarray]:
    """Its kernel's derivatives by the logs of its hyperparameters. The first is the kernel."""
    lags = sample.lags
    spans = np.minimum(term.rate * lags, 60)  # subnormal numbers are slow
    decay = np.exp(-spans)
    if term.log_slopes is not None:
        shares = np.array([term.variances, term.variances * term.log_slopes])[:, ::2]
        own, smoother = shares @ sample.cosines_of(term) * decay
        return [own, own * spans, smoother]
    own = term.variances[0] * decay
    if term.period:
        angles = 2 * np.pi / term.period * lags
        wave = own * np.cos(angles)
        return [wave, wave * spans, own * np.sin(angles) * angles]
    return [own * (1 + spans), own * spans**2] if term.order == 2 else [own, own * spans]


def _distinct(apart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct lags, and the place of each entry among them. Whole ones need no sorting."""
    whole = np.rint(apart).astype(np.int64)
    if whole.max() > apart.size or np.abs(apart - whole).max() > 1e-9:
        return np.unique(apart.round(10), return_inverse=True)
    occurs = np.bincount(whole.ravel()) > 0
    return np.flatnonzero(occurs).astype(float), (np.cumsum(occurs) - 1)[whole]
