"""Choosing the dictionary's points among the rows."""

import numpy as np

from ..._base.factors import whitener_of
from ..._base.host import on_host
from ..._base.rows import Rows
from ..._history.kept import are_sorted
from ..._methods import POG, points_of
from ..._verbs.stream import init, stream
from ..model.dictionary import Dictionary
from ..settings import Settings
from .hyperparameters import Hyperparameters
from .training import TrainingSet, leading_component

_PIVOTED_ROWS = 2048
_NOVELTY = (1e-9, 1e-3)  # the least and the most share of the prior's variance that earns a point
_END_POINTS = 4  # that an input needs, beside one for each lengthscale that it spans


def dictionary_on(hypers: Hyperparameters, points: np.ndarray, X: np.ndarray) -> Dictionary:
    """With these `points`, for rows like `X`."""
    metric, kernel, amplitude = hypers.family.build(hypers.logs.kernel)
    whitener = amplitude * whitener_of(hypers.family.gram(hypers.logs.kernel, points, points)[0])
    mapped = points if metric is None else metric.apply(points)
    return Dictionary(kernel, metric, amplitude, mapped, whitener, _least_novelty(hypers, X))


def most_points(settings: Settings, X: np.ndarray, hypers: Hyperparameters, is_stream: bool) -> int:
    """A stream that moves along an input must have room to go as far again.

    Unless they fade, points that many rows have taught do not give way to new ones.
    """
    if not is_stream or hypers.half_life or not (moving := are_sorted(X)).any():
        return settings.capacity
    spans = np.ptp(X, axis=0) / hypers.family.lengthscales(hypers.logs.kernel, X.shape[1])
    span = spans[moving].max()
    return round(settings.capacity * (_END_POINTS + span) / (_END_POINTS + 2 * span))


def choose_points(
    settings: Settings, training: TrainingSet, hypers: Hyperparameters, most: int
) -> np.ndarray:
    rng = np.random.default_rng(settings.seed)
    rows = training.rows(hypers.noise)
    if hypers.half_life:
        rows = rows.take(are_recent(rows.numbers, hypers.half_life, HALF_LIVES_TUNED_ON))
    if settings.method == "pog":
        return _kept_by_pog(rows, hypers, most)
    X = rng.permutation(rows.inputs)[: max(_PIVOTED_ROWS, 2 * settings.capacity)]
    return X[_pivots(hypers, X, most, rng)]


HALF_LIVES_TUNED_ON = 4  # older rows say little


def are_recent(numbers: np.ndarray, half_life: float | None, half_lives: float) -> np.ndarray:
    return numbers.max() - numbers <= half_lives * max(half_life or np.inf, 256)


def _least_novelty(hypers: Hyperparameters, X: np.ndarray) -> float:
    """Detail far below the noise would only use up the dictionary."""
    prior = hypers.family.diagonal(hypers.logs.kernel, X[:256])[0].mean() + 1e-300
    return float(np.clip(_NOVELTY[1] * hypers.scatter / prior, *_NOVELTY))


def _pivots(hypers: Hyperparameters, X: np.ndarray, most: int, rng: np.random.Generator) -> list:
    """Rows for a dictionary, each drawn by the share of its variance that is still unexplained."""
    gram, least = hypers.family.gram(hypers.logs.kernel, X, X)[0], _least_novelty(hypers, X)
    prior = gram.diagonal() + 1e-300
    left, factor, chosen = prior.copy(), np.zeros((min(most, len(X)), len(X))), []
    for j in range(len(factor)):
        odds = np.cumsum(np.where(left > least * prior, left / prior, 0))
        if not odds[-1]:
            break
        chosen.append(i := np.searchsorted(odds, rng.random() * odds[-1], "right"))
        factor[j] = (gram[i] - factor[:j, i] @ factor[:j]) / np.sqrt(left[i])
        left -= factor[j] ** 2
        left[i] = 0
    return chosen


@on_host()
def _kept_by_pog(rows: Rows, hypers: Hyperparameters, most: int) -> np.ndarray:
    metric, kernel, amplitude = hypers.family.build(hypers.logs.kernel)
    model = POG(kernel, hypers.noise / amplitude, capacity=most, half_life=hypers.half_life)
    X = rows.inputs if metric is None else metric.apply(rows.inputs)
    y = leading_component(rows.targets) / amplitude**0.5
    points = points_of(stream(init(model, X.shape[1]), Rows.of(X, y, rows.weights))[0])
    return rows.inputs[np.asarray(points.numbers)[np.asarray(points.mask)]]
