"""A dictionary's predictions of its own rows, as they would be had it not seen them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.rows import Rows, pad
from .._methods.sogp.host import HostForecast
from .posterior import Posterior

_FOLD_ROWS, _GAP_ROWS = 16, 128  # in a series, the rows that follow one would give it away
_REPLAYED_FOLD_ROWS, _MOST_REPLAYED_FOLDS = 32, 32


class Unseen(NamedTuple):
    """Rows are left out a fold at a time. Each field but `slots` is for every row."""

    mean: np.ndarray
    variance: np.ndarray  # of the function
    slots: np.ndarray  # the rows that can serve as queries
    # For some of those, and further rows for each: the means of the dictionary that lacks it, and
    # stacked on them, how the plane moves without it.
    fitted: Callable[[np.ndarray, np.ndarray], np.ndarray]
    gap: int  # the rows, from a query on, that may not be its neighbours


def left_out(
    forecast: HostForecast, plane: np.ndarray, rows: Rows, noise: float, *, ordered: bool
) -> Unseen:
    """In closed form, from the forecast of a state that has learnt the valid rows.

    `plane` is the part of the last columns of `forecast.uncertain` that is the plane's.
    """
    size = min(_FOLD_ROWS, 1 + rows.length // 64) if ordered else 1
    scale = np.sqrt(rows.valid * rows.weights / noise)[:, None]

    def by_fold(values: np.ndarray) -> np.ndarray:
        extra = -len(values) % size
        values = pad(values, len(values) + extra) if extra else values
        return values.reshape(-1, size, values.shape[1])

    roots, scales = by_fold(forecast.uncertain), by_fold(scale)
    covariance = roots @ roots.mT
    remaining = np.linalg.inv((1 + 1e-7) * np.eye(size) - scales * covariance * scales.mT)
    gain = scales * remaining * scales.mT
    pulls = gain @ by_fold(np.where(rows.valid[:, None], rows.targets - forecast.mean, 0))
    variance = (covariance + covariance @ gain @ covariance).diagonal(0, 1, 2).ravel()
    mean = forecast.mean - np.concatenate(covariance @ pulls)[: rows.length]

    def fitted(queries: np.ndarray, slots: np.ndarray) -> np.ndarray:
        moves = roots[queries // size].mT @ pulls[queries // size]
        tilt = -plane[slots] @ moves[:, moves.shape[1] - plane.shape[1] :]
        return np.array([forecast.mean[slots] - forecast.uncertain[slots] @ moves - tilt, tilt])

    variance = forecast.unexplained + np.abs(variance[: rows.length])
    gap = min(_GAP_ROWS, 1 + rows.length // 16) if ordered else 1
    return Unseen(mean, variance, np.flatnonzero(rows.valid), fitted, gap)


def replayed(empty: Posterior, rows: Rows) -> tuple[Posterior, Unseen]:
    """By learning the rows in turn, for a state that fades or that keeps only some of them."""
    folds = min(_MOST_REPLAYED_FOLDS, rows.length // 2 // _REPLAYED_FOLD_ROWS)
    first = rows.length - folds * _REPLAYED_FOLD_ROWS
    posterior, *early = empty.learn(rows.take(slice(first)))
    posteriors, parts = [], [early]
    for start in range(first, rows.length, _REPLAYED_FOLD_ROWS):
        posteriors.append(posterior)
        posterior, *part = posterior.learn(rows.take(slice(start, start + _REPLAYED_FOLD_ROWS)))
        parts.append(part)
    mean, variance = map(np.concatenate, zip(*parts, strict=True))

    def fitted(queries: np.ndarray, slots: np.ndarray) -> np.ndarray:
        means = np.empty((*slots.shape, mean.shape[1]))
        for fold in np.unique(places := (queries - first) // _REPLAYED_FOLD_ROWS):
            X = rows.inputs[slots[places == fold].ravel()]
            means[places == fold] = posteriors[fold].means(X).reshape(-1, *means.shape[1:])
        return np.array([means, 0 * means])

    # The first rows met a state that knew nothing.
    slots = np.flatnonzero(rows.valid)
    late = slots[slots >= (first if folds else rows.length // 2)]
    return posterior, Unseen(mean, variance, late if len(late) else slots, fitted, rows.length)
