"""The second search: the dictionary's points and a full metric, on Titsias's bound (2009)."""

from typing import NamedTuple

import numpy as np

from ..._base.descent import adam
from ..._base.factors import inverse_factor, whitener_of
from ..._base.rows import Rows
from .hyperparameters import Hyperparameters

_BATCH_ROWS = 1536
# At its full weight, the penalty on what the dictionary cannot express lengthens the lengthscales
# and costs accuracy. Without it, the dictionary's positions overfit.
TRACE_WEIGHT = 0.1


class Slopes(NamedTuple):
    kernel: np.ndarray  # by the family's vector
    noise: float  # by the log of its variance
    points: np.ndarray


def sparse_slopes(
    hypers: Hyperparameters, points: np.ndarray, rows: Rows, lines: np.ndarray, share: float
) -> Slopes:
    """The gradients of the negative of the bound, for each row and output.

    The rows are a `share` of all, and stand for them. `lines` are further features.
    """
    family, vector, noise, size = hypers.family, hypers.logs.kernel, hypers.noise, len(points)
    roots, outputs = np.sqrt(rows.weights), rows.targets.shape[1]
    own, own_back = family.gram(vector, points, points)
    cross, cross_back = family.gram(vector, points, rows.inputs)
    prior, prior_back = family.diagonal(vector, rows.inputs)
    whitener, y = whitener_of(own), rows.targets * roots[:, None]
    features = np.concatenate([whitener @ cross, lines.T]) * roots
    products = features @ features.T
    root = inverse_factor(products / noise + np.diag(share + 1e-13 * products.diagonal() / noise))
    covariance = root.T @ root
    weights = root.T @ (root @ (features @ y)) / noise
    residual = y - features.T @ weights
    missed = prior @ rows.weights - products.diagonal()[:size].sum()
    misfit = np.sum(residual**2) / outputs + TRACE_WEIGHT * missed
    misfit += share * np.vdot(covariance, products)

    # The features' gradient is (pull features - weights residual') over `scale`.
    scale, pull, weights = noise * rows.length, share * covariance, weights / outputs
    pull[range(size), range(size)] -= TRACE_WEIGHT
    moments = (pull @ products - weights @ (features @ residual).T) / scale
    d_cross = whitener.T @ pull[:size] @ features - whitener.T @ weights[:size] @ residual.T
    d_own = whitener.T @ (moments + moments.T)[:size, :size] @ whitener / -4
    own_vector, own_points = own_back(d_own)
    cross_vector, cross_points = cross_back(d_cross * (roots / scale))
    d_vector = own_vector + cross_vector + prior_back(rows.weights * TRACE_WEIGHT / 2 / scale)
    d_noise = (1 - misfit / scale) / 2 * np.exp(hypers.logs.noise[0]) / noise
    return Slopes(d_vector, d_noise, 2 * own_points + cross_points)


def search_sparsely(
    start: Hyperparameters,
    points: np.ndarray,
    rows: Rows,
    lines: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Hyperparameters, np.ndarray]:
    """Move the kernel, the noise, the metric and the dictionary's points together."""
    family, vector = start.family.widened(start.logs.kernel)
    start, count = start._replace(family=family), len(vector)
    size = min(max(_BATCH_ROWS, 4 * len(points)), rows.length)

    def at(move: np.ndarray) -> tuple[Hyperparameters, np.ndarray]:
        hypers = start.with_logs(kernel=vector + move[:count], noise=start.logs.noise + move[count])
        return hypers, points + move[count + 1 :].reshape(points.shape)

    def slope(move: np.ndarray) -> np.ndarray:
        batch = rng.choice(rows.length, size, replace=False)
        slopes = sparse_slopes(*at(move), rows.take(batch), lines[batch], size / rows.length)
        of_prior = (vector + move[:count]) / family.spread**2 / rows.length
        return np.r_[slopes.kernel + of_prior, slopes.noise, slopes.points.ravel()]

    reach = np.minimum(family.lengthscales(vector, points.shape[1]), 1.5 * rows.inputs.std(axis=0))
    rates = 0.06 * np.r_[family.strides, 2, np.tile(reach, len(points))]
    return at(adam(slope, rates, int(np.clip(rows.length / 40, 20, 120))))
