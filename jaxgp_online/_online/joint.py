"""Covariances between predictions, and draws that follow them.

Each part of a prediction's variance keeps its size and is given a correlation: the dictionary's
part that of its posterior, and the neighbours' part that of their kernel.
"""

import functools
import operator
from types import ModuleType

import jax
import numpy as np

from .._base.host import on_host
from .._base.rows import Field
from .._methods import ExactGP, State
from .._verbs.prediction import predict, sample
from .._verbs.stream import init
from ..kernels import RBF, Matern12, Matern32
from .fit import Prediction
from .neighbours import Correction
from .output import Output
from .settings import Settings

_MOST_DENSE_DRAWS = 2000  # rows, for which a dense factor takes about a second


@on_host()
def covariance(
    output: Output, settings: Settings, cells: np.ndarray, noise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the covariance of shape (rows, rows, outputs)."""
    parts = output.predict(settings, cells)
    if (fit := output.fit) is None:
        return parts.mean, np.eye(len(cells))[:, :, None] * parts.own[0]
    X = fit.features(cells)[0]
    matrix = np.asarray(predict(output.posterior.state, fit.mapped(X), full_cov=True)[1])
    return parts.mean, joined(np, parts, noise, matrix, fit.correction, X)


def joined(
    xp: ModuleType,
    parts: Prediction,
    noise: bool,
    posterior: Field,
    correction: Correction | None,
    X: Field,
) -> Field:
    """The covariance, given the dictionary's `posterior` covariance at the features `X`."""
    total = _rescaled(xp, posterior if posterior.ndim == 2 else posterior[..., 0], parts.far)
    if correction is not None:
        points = correction.points(xp, X, 0 * X[:, 0])
        total += _rescaled(xp, correction.gram(xp, points), parts.near)
    return xp.where(xp.eye(len(X), dtype=bool)[:, :, None], parts.variance(noise)[None], total)


@on_host()
def draws(
    output: Output,
    settings: Settings,
    cells: np.ndarray,
    count: int,
    noise: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Of shape (rows, outputs, count): exact for few rows, and by random features for many."""
    if len(cells) <= _MOST_DENSE_DRAWS:
        mean, matrices = covariance(output, settings, cells, noise)
        variances, axes = np.linalg.eigh(matrices.transpose(2, 0, 1))
        errors = rng.standard_normal((*mean.T.shape, count))
        roots = axes * np.sqrt(np.maximum(variances, 0))[:, None, :]
        return mean[:, :, None] + (roots @ errors).transpose(1, 0, 2)
    parts = output.predict(settings, cells)
    shape = *parts.mean.shape, count
    total = np.sqrt(parts.own + noise * parts.noise)[:, :, None] * rng.standard_normal(shape)
    if (fit := output.fit) is None:
        return total
    X = fit.features(cells)[0]
    sources = [(output.posterior.state, fit.mapped(X), parts.far)]
    if fit.correction is not None and parts.near.any():
        points = fit.correction.points(np, X, 0 * X[:, 0])
        sources.append((_prior_of(fit.correction, shape[1]), points - points[0], parts.near))
    for state, points, variance in sources:
        mean, own = map(by_output, jax.device_get(predict(state, points)))
        keys = map(jax.random.key, rng.integers(2**31, size=count))
        drawn = np.stack([by_output(sample(state, key)(points)) - mean for key in keys], axis=-1)
        total += np.sqrt(variance / (own + 1e-300))[:, :, None] * drawn
    return parts.mean[:, :, None] + total


def by_output(values: Field) -> Field:
    """With a last axis for the outputs, also if there is one."""
    return values[:, None] if values.ndim == 1 else values


def _rescaled(xp: ModuleType, matrix: Field, variances: Field) -> Field:
    factors = xp.sqrt(variances / (matrix.diagonal()[:, None] + np.finfo(matrix.dtype).tiny))
    return ((matrix + matrix.T) / 2)[:, :, None] * (factors[:, None] * factors[None, :])


def _prior_of(correction: Correction, outputs: int) -> State:
    """The correction's kernel as the core knows it, on inputs that are scaled already."""
    rough, middling, smooth = correction.shapes + 1e-300
    parts = Matern12(1.0, rough), Matern32(3**0.5, middling), RBF(2**0.5, smooth)
    model = ExactGP(functools.reduce(operator.add, parts), capacity=1)
    return init(model, len(correction.metric.rates), num_outputs=outputs)
