"""The two searches for hyperparameters: exact on a few rows, and sparse on many.

The rows are features in random order. Their targets have a column for each output, a mean of 0
and a variance of 1, and their weights are about 1.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._base.descent import adam, descend
from .._base.factors import inverse_factor, whitener_of
from .._base.rows import Rows
from .families import Family

EXACT_ROWS = 512
_STAGES = ((256, 30), (EXACT_ROWS, 15))  # rows, and evaluations of the exact likelihood on them
_STRETCHES = np.log([1 / 100, 1 / 30, 1 / 10, 1 / 3, 3, 10])  # a gradient bridges a factor of 3
_NOISE_FLOOR, _LEVEL_SPREAD = 1e-8, 3.0
_BATCH_ROWS = 1536
# At its full weight, the penalty on what the dictionary cannot express lengthens the lengthscales
# and costs accuracy. Without it, the dictionary's positions overfit.
TRACE_WEIGHT = 0.1

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Hypers(NamedTuple):
    """The prior is the family's kernel, fading with the rows between two points, plus a plane."""

    family: Family
    vector: np.ndarray  # the family's
    levels: np.ndarray  # the logs of the noise's variance, of the slopes', and of the fade's rate
    loss: float = np.inf

    @classmethod
    def centred(cls, family: Family, width: int, half_life: float | None = None) -> "Hypers":
        rate = -np.inf if half_life is None else np.log(np.log(2) / 2 / half_life)
        levels = np.array([np.log(0.1), -np.log(max(width, 1)) - 1, rate])
        return cls(family, np.zeros(len(family.spread)), levels)

    @property
    def noise(self) -> float:
        return np.exp(self.levels[0]) + _NOISE_FLOOR

    @property
    def half_life(self) -> float | None:
        rate = np.exp(self.levels[2].clip(-20, -3))
        return float(np.log(2) / 2 / rate) if np.isfinite(self.levels[2]) else None

    def smoothed(self, noise: float) -> "Hypers":
        """Back at the centre, with this share of the targets' variance taken for noise."""
        vector = np.log(max(1 - noise, 0.015)) * self.family.growth - sum(self.family.stretches) / 3
        return Hypers(self.family, vector, np.r_[np.log(noise), self.levels[1:]])

    def moved(self, move: np.ndarray) -> "Hypers":
        return self._replace(vector=self.vector + move[:-3], levels=self.levels + move[-3:])


def exact_loss(
    hypers: Hypers, rows: Rows, plane: np.ndarray, with_gradient: bool = True
) -> tuple[float, np.ndarray]:
    """The negative log marginal likelihood, less its constant, and its gradient or else zeros."""
    y, (noise, slopes, rate) = rows.targets, np.exp(hypers.levels)
    gram, pull_back = hypers.family.gram(hypers.vector, rows.inputs, rows.inputs)
    if rate:
        ages = rate * np.abs(rows.numbers[:, None] - rows.numbers)
        gram = gram * (fade := np.exp(-ages))
    covariance = slopes * plane @ plane.T
    covariance += gram
    covariance.flat[:: len(y) + 1] += hypers.noise / rows.weights + 1e-10 * covariance.diagonal()
    whitener = inverse_factor(covariance)
    weights = whitener.T @ (whitened := whitener @ y)
    value = np.sum(whitened**2) / 2 - y.shape[1] * np.log(whitener.diagonal()).sum()
    if not with_gradient:
        return value, np.zeros(len(hypers.vector) + 3)
    slope = np.matmul(whitener.T, whitener, out=covariance)
    slope *= y.shape[1] / 2
    slope -= (weights / 2).dot(weights.T)
    d_levels = [
        noise * slope.diagonal() @ (1 / rows.weights),
        slopes * np.vdot(plane, slope @ plane),
    ]
    d_levels.append(-np.vdot(slope, gram * ages) if rate else 0)
    return value, np.r_[pull_back(slope * fade if rate else slope)[0], d_levels]


def climb(start: Hypers, rows: Rows, plane: np.ndarray, evaluations: int, fades: bool) -> Hypers:
    """Up the exact likelihood, under a weak prior. The fade's rate moves too if it `fades`."""
    centre = Hypers.centred(start.family, plane.shape[1]).levels
    offset = np.r_[start.vector, start.levels[:2] - centre[:2], 0]
    spread = np.r_[start.family.spread, _LEVEL_SPREAD, _LEVEL_SPREAD, np.inf]

    def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = exact_loss(start.moved(move), rows, plane, evaluations > 0)
        slope[-1] *= fades
        scores = (offset + move) / spread
        return value + scores @ scores / 2, slope + scores / spread

    value, move = descend(loss, np.zeros(len(offset)), evaluations)
    return start.moved(move)._replace(loss=value)


def search_exactly(
    centres: Sequence[Hypers], rows: Rows, plane: np.ndarray, fades: bool = False
) -> Hypers:
    """The best of several climbs. From far off, a gradient leads to "all is noise"."""

    def best_of(starts: list[Hypers], count: int, evaluations: int) -> Hypers:
        data = rows.take(slice(count)), plane[:count], evaluations, fades
        return min((climb(each, *data) for each in starts), key=lambda each: each.loss)

    starts: list[Hypers] = []
    few, evaluations = _STAGES[0]
    for centre in centres:
        family = centre.family
        size = np.log(family.diagonal(centre.vector, rows.inputs[:few])[0].mean() + 1e-300)
        moves = [*(log * sum(family.stretches) for log in _STRETCHES), *family.detunings]
        moves = [move - size * family.growth for move in moves]
        starts += [centre, *(centre.moved(np.r_[move, 0, 0, 0]) for move in moves)]
    likeliest = best_of(starts, few, 0)
    starts = [*centres, *([likeliest] if likeliest.vector.any() else [])]
    best = best_of(starts, few, evaluations)
    # A local optimum is most often too smooth, so each part of the kernel tries to be rougher.
    rougher = [best.moved(np.r_[-part, -0.4, 0, 0]) for part in best.family.stretches]
    ends = [best, *(best_of([each], few, evaluations // 2) for each in rougher)]
    best = min(ends, key=lambda each: each.loss)
    return best_of([best], *_STAGES[1]) if rows.length > few else best


def pivots(
    hypers: Hypers, X: np.ndarray, most: int, least: float, rng: np.random.Generator
) -> list:
    """Rows for a dictionary, each drawn by the share of its variance that is still unexplained."""
    gram = hypers.family.gram(hypers.vector, X, X)[0]
    prior, factor, chosen = gram.diagonal() + 1e-300, np.zeros((min(most, len(X)), len(X))), []
    left = prior.copy()
    for j in range(len(factor)):
        if not (odds := np.cumsum(np.where(left > least * prior, left / prior, 0)))[-1]:
            break
        chosen.append(i := np.searchsorted(odds, rng.random() * odds[-1], "right"))
        factor[j] = (gram[i] - factor[:j, i] @ factor[:j]) / np.sqrt(left[i])
        left -= factor[j] ** 2
        left[i] = 0
    return chosen


def sparse_slopes(
    hypers: Hypers, points: np.ndarray, rows: Rows, plane: np.ndarray, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients, for each row and output, of the negative of Titsias's bound (2009).

    The rows are a `share` of all, and stand for them. The first is for `Hypers.moved`.
    """
    (family, vector, levels, _), noise, size = hypers, hypers.noise, len(points)
    roots, outputs = np.sqrt(rows.weights), rows.targets.shape[1]
    own, own_back = family.gram(vector, points, points)
    cross, cross_back = family.gram(vector, points, rows.inputs)
    prior, prior_back = family.diagonal(vector, rows.inputs)
    whitener, y = whitener_of(own), rows.targets * roots[:, None]
    features = np.concatenate([whitener @ cross, plane.T * np.exp(levels[1] / 2)]) * roots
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
    first, second = own_back(d_own), cross_back(d_cross * (roots / scale))
    d_vector = first[0] + second[0] + prior_back(rows.weights * TRACE_WEIGHT / 2 / scale)
    d_noise = (1 - misfit / scale) / 2 * np.exp(levels[0]) / noise
    return np.r_[d_vector, d_noise, moments.diagonal()[size:].sum() / 2, 0], 2 * first[1] + second[
        1
    ]


def search_sparsely(
    start: Hypers, points: np.ndarray, rows: Rows, plane: np.ndarray, rng: np.random.Generator
) -> tuple[Hypers, np.ndarray]:
    """Move the hyperparameters, the metric and the dictionary's points together."""
    family, vector = start.family.widened(start.vector)
    start, count = start._replace(family=family, vector=vector), len(vector) + 3
    size = min(max(_BATCH_ROWS, 4 * len(points)), rows.length)

    def at(move: np.ndarray) -> tuple[Hypers, np.ndarray]:
        return start.moved(move[:count]), points + move[count:].reshape(points.shape)

    def slope(move: np.ndarray) -> np.ndarray:
        batch, share = rng.choice(rows.length, size, replace=False), size / rows.length
        d_hypers, d_points = sparse_slopes(*at(move), rows.take(batch), plane[batch], share)
        d_hypers[:-3] += (vector + move[: count - 3]) / family.spread**2 / rows.length
        return np.r_[d_hypers, d_points.ravel()]

    reach = np.minimum(family.lengthscales(vector, points.shape[1]), 1.5 * rows.inputs.std(axis=0))
    rates = 0.06 * np.r_[family.strides, 2, 2, 0, np.tile(reach, len(points))]
    return at(adam(slope, rates, int(np.clip(rows.length / 40, 20, 120))))
