"""The search for a prior's hyperparameters, on the exact likelihood of a few hundred rows."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from .._base.descent import descend
from .prior import Prior

_MOST_ROWS, _MOST_COSINES = 768, 2**23
_EVALUATIONS = 25
_STRIDE = 0.25  # of a spread, for L-BFGS's first step, which has length 1
_WIDEST = 9.0  # spreads from the centre


class Sample(NamedTuple):
    """Some rows. All that moves depends on the lag alone, so it is worked out once for each."""

    rows: np.ndarray
    lags: np.ndarray  # the distinct ones, from 0
    places: np.ndarray  # of each two rows' lag among them
    cosines: list[np.ndarray]  # of each season's harmonics, at those

    @classmethod
    def of(
        cls, prior: Prior, times: np.ndarray, lots: np.ndarray, most: int = _MOST_ROWS
    ) -> "Sample":
        """Half are the newest, which show short lags, and half are spread over the rest."""
        is_new = np.arange(len(times)) >= len(times) - most // 2
        rows = np.sort(np.argsort(np.where(is_new, -1, lots))[:most])
        apart = np.abs(times[rows, None] - times[rows]).round(10)
        lags, places = np.unique(apart, return_inverse=True)
        if len(lags) * sum(prior.harmonics) > _MOST_COSINES:
            return cls.of(prior, times, lots, len(rows) * 4 // 5)
        seasons = zip(prior.periods, prior.harmonics, strict=True)
        speeds = (2 * np.pi / period * np.arange(1, count + 1) for period, count in seasons)
        return cls(rows, lags, places, [np.cos(np.outer(each, lags)) for each in speeds])


def climb(prior: Prior, sample: Sample, features: np.ndarray, z: np.ndarray) -> tuple[Prior, float]:
    """The posterior mode that lies uphill of the prior's hyperparameters, and the loss there."""
    centre, spread = prior.beliefs

    def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
        vector = prior.vector + _STRIDE * move
        values = np.exp(centre + spread * vector.clip(-_WIDEST, _WIDEST))
        value, slope = negative_evidence(prior, values, sample, features, z)
        slope *= spread * (np.abs(vector) < _WIDEST)
        return value + vector @ vector / 2, _STRIDE * (slope + vector)

    value, move = descend(loss, np.zeros(len(centre)), _EVALUATIONS)
    return prior._replace(vector=(prior.vector + _STRIDE * move).clip(-_WIDEST, _WIDEST)), value


def negative_evidence(
    prior: Prior, values: np.ndarray, sample: Sample, features: np.ndarray, z: np.ndarray
) -> tuple[float, np.ndarray]:
    """Less its constant, and with its gradient by the logs of the hyperparameters."""
    noise, (*moving, fixed) = prior.terms(values)
    kernel, moves, cosines = np.zeros(len(sample.lags)), [], iter(sample.cosines)
    for term in moving:
        spans = np.minimum(term.rate * sample.lags, 60)  # subnormal numbers are slow
        decay = np.exp(-spans)
        if term.log_slopes is None:
            own = term.variances[0] * decay
            moves += [own * (1 + spans), own * spans**2] if term.order == 2 else [own, own * spans]
            kernel += moves[-2]
        else:
            shares = np.array([term.variances, term.variances * term.log_slopes])[:, ::2]
            own, smoother = shares @ next(cosines) * decay
            moves += [own, own * spans, smoother]
            kernel += own
    still = features[:, fixed.columns]
    matrix = kernel.take(sample.places).T  # in LAPACK's order, so that all below works in place
    matrix = blas.dsyrk(1, still * fixed.variances**0.5, 1, matrix, lower=True, overwrite_c=True)
    np.einsum("ii->i", matrix)[:] += noise
    factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError
    weights, volume = lapack.dpotrs(factor, z, lower=True)[0], np.log(factor.diagonal()).sum()
    # Every matrix that it meets is symmetric, so one triangle stands for both.
    inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    pull = blas.dsyr(-1, weights, lower=True, a=inverse, overwrite_a=True)
    np.einsum("ii->i", pull)[:] /= 2
    by_lag = np.bincount(sample.places.ravel(), pull.T.ravel())
    slopes = values[:3] * [pull.trace(), *(still[:, j] @ pull @ still[:, j] for j in (0, 2))]
    return weights @ z / 2 + volume, np.concatenate([slopes, np.array(moves) @ by_lag])
