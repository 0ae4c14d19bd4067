"""Searching without the outliers: guess which rows they are, search, and judge them again."""

from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from ..._base.rows import Rows
from ..._frames.cells import CATEGORY
from ..._history import outliers
from ..._history.outliers import Fence
from ..._history.scoring import Errors, errors_in
from ..settings import Settings
from .candidate import Candidate
from .relevance import with_relevance
from .views import Request, ViewSearch

_ROUNDS = 3
_DISTRUST = 3.0  # how many times more the model's own doubt counts, when a row is judged


class Screened(NamedTuple):
    search: ViewSearch  # whose cells say which rows are valid
    candidate: Candidate
    fence: Fence | None


def screened_search(
    settings: Settings, cells: Rows, repeated: np.ndarray, order: np.ndarray, request: Request
) -> Screened:
    """The `repeated` rows have the target of the row before, and so are no further evidence."""
    if not settings.robust:
        search = ViewSearch(settings, cells, order, request)
        return Screened(search, search.best(), None)
    are_ordered = np.array(settings.inputs.kinds, str) != CATEGORY
    low, high = outliers.input_bounds(cells.inputs, are_ordered)
    inside = ~((cells.inputs < low) | (cells.inputs > high)).any(axis=1)
    raw = cells._replace(valid=inside | ~inside.any())
    y, places = cells.targets, np.column_stack([raw.inputs, raw.numbers])
    from_median = Errors(y - np.median(y, axis=0), np.ones_like(y))
    bad = outliers.judge(raw, from_median, places, repeated)[0]
    for _ in range(_ROUNDS):
        valid = raw.valid & ~bad
        search = ViewSearch(settings, cells._replace(valid=valid), order, request)
        candidate = search.best()
        errors = errors_of_all(candidate, search.cells)
        with_means = np.column_stack([places, y - errors.residual])
        bad, reach, spread = outliers.judge(raw, errors, with_means, repeated)
        squares, is_misjudged = errors.scores.sum(axis=1), raw.valid & (bad == valid)
        if squares[is_misjudged].sum() <= 0.1 * squares[valid & ~bad].sum():
            break
    if is_misjudged.any():  # too few to search again for
        search.cells = cells._replace(valid=raw.valid & ~bad)
        candidate = with_relevance(
            search.conditioned(candidate.training.with_rows(search.cells), candidate.hypers)
        )
    return Screened(search, candidate, Fence(low, high, reach, spread))


def errors_of_all(candidate: Candidate, cells: Rows) -> Errors:
    """In the targets' units: for the valid rows as if left out, and for the others as they are."""
    targets, training = candidate.model.targets, candidate.training
    (mean, latent), total = candidate.cavities(), candidate.rough_errors.variance
    mean, factor = targets.restored(np, mean, latent[:, None], total - latent[:, None])
    # Where few rows make the prediction, one of those may be the fault.
    total = total + _DISTRUST * latent[:, None]
    valid = targets.scored(mean, factor * total, training.cells.targets)
    scored = np.empty((cells.length, valid.shape[1]))
    scored[training.places] = valid
    if not cells.valid.all():
        scored[~cells.valid] = candidate.scored_as_new(cells.take(~cells.valid))
    errors = errors_in(scored)
    return errors if targets.logs is None else _as_ratios(errors, cells.targets)


def _as_ratios(errors: Errors, targets: np.ndarray) -> Errors:
    """With variances under which half the prediction is as surprising as twice it."""
    ratios = np.maximum(targets / (targets - errors.residual), 1e-6)
    stretch = exprel(np.log(ratios))  # (ratio - 1) / log(ratio)
    return errors._replace(variance=errors.variance * stretch**2)
