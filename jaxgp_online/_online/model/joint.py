"""Covariances between predictions, and draws that follow them.

The part that comes from w is exact. The local part, and what the dictionary leaves unexplained,
keep their variances and take their correlations from their own kernels.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field
from .inputs import Inputs
from .model import Forecast, Model, Prediction

_MOST_ANCHORS = 1500  # rows whose draws are exact; a dense factor of these takes about a second


class _Part(NamedTuple):
    variance: Field  # with a column for each output
    gram: Field  # in any units


def covariance(
    xp: ModuleType, model: Model, forecast: Forecast, prediction: Prediction, noise: bool
) -> Field:
    """Of shape (rows, rows, outputs)."""
    total = 0
    for variance, gram in _parts(xp, model, forecast, prediction):
        factors = xp.sqrt(variance / (abs(gram.diagonal())[:, None] + np.finfo(gram.dtype).tiny))
        total = total + ((gram + gram.T) / 2)[:, :, None] * (factors[:, None] * factors[None, :])
    is_own = xp.eye(len(prediction.mean), dtype=bool)[:, :, None]
    return xp.where(is_own, prediction.variance(noise)[None], total)


def draws(
    model: Model,
    forecast: Forecast,
    prediction: Prediction,
    count: int,
    noise: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Of shape (rows, outputs, count).

    Among many rows, the kernels' parts are drawn at some anchors. Each other row is drawn given
    those, so that memory grows with the rows and not with their square.
    """
    rows, outputs = prediction.mean.shape

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, outputs * count))

    def spread(variance: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.sqrt(variance)[:, :, None] * scores.reshape(rows, outputs, count)

    roots = forecast.features @ model.posterior.root.T
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) + 1e-300
    total = prediction.mean[:, :, None] + spread(prediction.doubt, roots @ normal(roots.shape[1]))
    total += spread(prediction.gaps + noise * prediction.noise, normal(rows))

    anchors = np.sort(rng.permutation(rows)[:_MOST_ANCHORS])
    others = np.setdiff1d(np.arange(rows), anchors)
    for variance, gram_of in ((prediction.unexplained, _unexplained), (prediction.local, _local)):
        if not variance.any():
            continue
        scores = np.empty((rows, outputs * count))
        values, axes = np.linalg.eigh(
            _correlations(gram_of(np, model, forecast.inputs.take(anchors)))
        )
        axes, deviations = axes[:, values > 1e-10], np.sqrt(values[values > 1e-10])
        shocks = normal(len(deviations))
        scores[anchors] = axes * deviations @ shocks
        for start in range(0, len(others), _MOST_ANCHORS):
            some = others[start : start + _MOST_ANCHORS]
            both = _correlations(gram_of(np, model, forecast.inputs.take(np.r_[anchors, some])))
            loadings = both[len(anchors) :, : len(anchors)] @ (axes / deviations)
            rest = np.sqrt(np.maximum(1 - np.vecdot(loadings, loadings), 0))
            scores[some] = loadings @ shocks + rest[:, None] * normal(len(some))
        total += spread(variance, scores)
    return total


def _parts(xp: ModuleType, model: Model, forecast: Forecast, prediction: Prediction) -> list[_Part]:
    roots = forecast.features @ model.posterior.root.T
    parts = [
        _Part(prediction.doubt, roots @ roots.T),
        _Part(prediction.unexplained, _unexplained(xp, model, forecast.inputs)),
    ]
    if model.local.has_neighbours:
        parts.append(_Part(prediction.local, _local(xp, model, forecast.inputs)))
    return parts


def _unexplained(xp: ModuleType, model: Model, inputs: Inputs) -> Field:
    dictionary = model.features.dictionary
    prior = dictionary.gram(xp, inputs.X, inputs.X)
    features = dictionary.cross(xp, inputs.X) @ dictionary.whitener.T
    # At the points the difference is all rounding, so a little of the prior keeps it positive.
    return (1 + 1e-6) * prior - features @ features.T + 1e-11 * xp.diag(prior.diagonal())


def _local(xp: ModuleType, model: Model, inputs: Inputs) -> Field:
    level = model.features.level_part(model.features.basis(xp, inputs))
    return model.local.gram(xp, inputs, level)


def _correlations(gram: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.abs(gram.diagonal())) + 1e-150
    return gram / deviations / deviations[:, None]
