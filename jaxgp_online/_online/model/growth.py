"""Between tunings, a novel row may earn a point in the dictionary, by SOGP's cautious rule."""

import dataclasses

import numpy as np

from ..._base.linalg import nugget
from ..._base.rows import Field
from ..._methods.sogp.row import CAUTION, FIRMNESS, SETTLED_ROWS
from .dictionary import Dictionary
from .model import Forecast, Model
from .posterior import Posterior


def are_novel(model: Model, forecast: Forecast, capacity: int) -> Field:
    """Beside a level in time, which takes up what it misses, a full dictionary stays as it is."""
    dictionary = model.features.dictionary
    if dictionary.size >= capacity and model.local.temporal and not model.half_life:
        return np.zeros(len(forecast.mean), bool)
    return forecast.unexplained > dictionary.least_novelty * dictionary.prior(np, forecast.inputs.X)


def with_point(
    model: Model, forecast: Forecast, residual: np.ndarray, noise: float, capacity: int
) -> Model:
    """With a point at the one row of the `forecast`, if there is room or it beats the weakest."""
    X, novelty, doubt = forecast.inputs.X, forecast.unexplained.item(), forecast.doubt.item()
    dictionary = model.features.dictionary
    if dictionary.size < capacity:
        return _added(model, X, 1.0)
    # Earlier rows near the new point say that its weight is small, though they never saw it.
    nearness = 1 - novelty / np.sum(dictionary.prior(np, X))
    rows_near = nearness**2 * noise / max(doubt, 1e-10 * noise)
    freedom = 1 / (1 + FIRMNESS * max(rows_near - SETTLED_ROWS, 0) * novelty / noise)
    total, free = doubt + noise, freedom * novelty
    gain = np.sum(residual**2) / total * free / (total + free)
    costs = _removal_costs(dictionary, model.posterior)
    if gain <= CAUTION * costs.min():
        return model
    return _removed(_added(model, X, freedom), int(costs.argmin()))


def _added(model: Model, X: np.ndarray, freedom: float) -> Model:
    """The new feature is the part of the point's kernel that the others cannot express."""
    old, (weights, root) = model.features.dictionary, model.posterior
    known = old.whitener @ old.cross(np, X)[0]
    prior = np.sum(old.prior(np, X))
    novelty = max(prior - known @ known, 0) + nugget(np.float64) * prior
    whitener = np.pad(old.whitener, (0, 1))
    whitener[-1] = np.r_[-known @ old.whitener, old.amplitude] / np.sqrt(novelty)
    root = np.pad(root, (0, 1))
    root[-1, -1] = np.sqrt(freedom)
    points = np.concatenate([old.points, old.mapped(X)])
    return _edited(model, points, whitener, Posterior(np.pad(weights, ((0, 1), (0, 0))), root))


def _removed(model: Model, point: int) -> Model:
    """Condition on the point's coefficient being 0, turn that direction last, and drop it."""
    old = model.features.dictionary
    others = len(model.posterior.root) - old.size
    direction = np.r_[np.zeros(others), old.whitener[:, point]]
    spread = model.posterior.root @ direction
    weights, root = model.posterior.observed(direction, np.zeros(1), 0.0)
    root = _turned(_turned(root, spread).T, direction).T
    whitener = np.delete(_turned(old.whitener, direction[others:]), point, axis=1)
    posterior = Posterior(_turned(weights, direction), np.ascontiguousarray(root))
    return _edited(model, np.delete(old.points, point, axis=0), whitener, posterior)


def _turned(matrix: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Its rows in a basis of all that is perpendicular to `direction`, by one reflection."""
    normal = direction / np.linalg.norm(direction)
    normal[-1] += np.copysign(1, normal[-1])
    return (matrix - np.outer(normal, normal @ matrix) * (2 / (normal @ normal)))[:-1]


def _removal_costs(dictionary: Dictionary, posterior: Posterior) -> np.ndarray:
    coefficients = dictionary.whitener.T @ posterior.weights[-dictionary.size :]
    spread = posterior.root[:, -dictionary.size :] @ dictionary.whitener
    return np.sum(coefficients**2, axis=1) / (np.sum(spread**2, axis=0) + 1e-300)


def _edited(model: Model, points: np.ndarray, whitener: np.ndarray, posterior: Posterior) -> Model:
    dictionary = dataclasses.replace(model.features.dictionary, points=points, whitener=whitener)
    features = model.features._replace(dictionary=dictionary)
    return model._replace(features=features, posterior=posterior)
