"""What one column does: the prediction as it varies, averaged over some of the kept rows."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._frames import times
from .._frames.cells import CATEGORY, DATE, UNKNOWN, read_column
from .base import OnlineEstimator, model_of
from .classifier import probabilities_at

_ROWS, _POINTS, _DATE_POINTS = 48, 80, 240
_DAY = 86_400.0


class Effect(NamedTuple):
    kind: str
    values: Any  # numbers, seconds on the column's own clock, or the names of categories
    mean: np.ndarray  # of shape (values, curves)
    deviation: np.ndarray  # of the function at a typical row, or for classes among the rows
    curves: list[Hashable]  # the targets or the classes
    is_warped: bool


def effect_of(estimator: OnlineEstimator, column: Hashable, limits: Any = None) -> Effect:
    check_is_fitted(estimator)
    learnt = estimator._newest()
    if column not in (keys := list(learnt.inputs.keys)):
        raise ValueError(f"There is no column {column!r}. The model's are {keys}.")
    index, model, kept = (
        keys.index(column),
        model_of(learnt.outputs[0]),
        learnt.outputs[0].kept.rows,
    )
    cells, kind = kept.inputs[kept.valid], learnt.inputs.kinds[index]
    if kind == UNKNOWN or not len(own := cells[~np.isnan(cells[:, index]), index]):
        raise ValueError(f"Column {column!r} has had no value yet, so it has no effect.")
    rows = cells[np.random.default_rng(0).integers(len(cells), size=_ROWS)]
    values: Any
    if kind == CATEGORY:
        codes = np.intersect1d(learnt.common_categories(index), own)
        if not len(codes):
            raise ValueError(f"No category of {column!r} is common enough to have an effect.")
        names = dict(dict(learnt.inputs.names).get(index, ()))
        values, grid = [names.get(code, "(name not kept)") for code in codes], codes[:, None]
    else:
        ends = None if limits is None else read_column(list(limits), kind)[0]
        values, grid = _dates(own, ends) if kind == DATE else _numbers(own, ends)
    table = np.repeat(rows[None], len(grid), axis=0)
    table[..., index], shape = grid, (len(grid), _ROWS, -1)
    table = table.reshape(-1, rows.shape[1])
    if is_classifier(estimator):
        chances, curves = probabilities_at(learnt, table).reshape(shape), list(learnt.classes)
        mean, deviation = chances.mean(axis=1), chances.std(axis=1) / _ROWS**0.5
    else:
        parts = [output.predict(table) for output in learnt.outputs]
        mean = np.column_stack([part.mean for part in parts]).reshape(shape).mean(axis=1)
        latent = np.column_stack([part.variance(False) - part.gaps for part in parts]).reshape(
            shape
        )
        deviation, curves = np.sqrt(np.median(latent, axis=1)), list(learnt.targets.labels or ())
    is_warped = model.coding.warp is not None and index in model.coding.warp.columns
    return Effect(kind, values, mean, deviation, curves, is_warped)


def _numbers(own: np.ndarray, ends: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if ends is not None:
        values = np.linspace(ends[0], ends[1], _POINTS)
    elif len(values := np.unique(own)) > _POINTS:
        values = np.unique(np.quantile(own, np.linspace(0.002, 0.998, _POINTS)))
    return values, values[:, None]


def _dates(own: np.ndarray, ends: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each point is the mean over its step. Steps too long for a day's routine are whole days."""
    utc, ahead = times.unpacked(own)
    first, last = (utc.min(), utc.max()) if ends is None else times.unpacked(ends)[0]
    step = (last - first) / _DATE_POINTS or 1.0
    step = np.ceil(step / _DAY) * _DAY if step > _DAY / 8 else step
    starts, order = np.arange(first, last + step / 2, step), np.argsort(utc)
    # Dates with no time of day stay so.
    unit = _DAY if not ((utc + ahead) % _DAY).any() else 1e-3
    grid = starts[:, None] + np.arange(_ROWS) * step / _ROWS // unit * unit
    ahead = ahead[order][np.searchsorted(utc[order], starts).clip(max=len(utc) - 1)]
    return grid.mean(axis=1) + ahead, times.packed(grid, ahead[:, None])
