"""A retuning that outliers do not reach: guess which they are, tune without them, and check."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._features.encoding import varies
from .._frames.cells import CATEGORY
from ..kernels._base import finest_scale
from .fit import Errors, Fit, by_output
from .kept import merged
from .outliers import Fence, judge
from .retuning import Occasion, Trial, refit
from .settings import Settings

_LENIENCE = 3.0  # towards the rows that an untuned fit misses
_NEGLIGIBLE_SHARE = 0.1  # of the squared error, in rows that were judged wrongly


class Screened(NamedTuple):
    trial: Trial
    rows: Rows  # of cells, with the outliers not valid
    fence: Fence | None = None
    alarms: bool = False


def screened_refit(settings: Settings, kept: Rows, occasion: Occasion) -> Screened:
    rows, places = merged(kept)
    if not settings.robust:
        return Screened(refit(settings, rows, occasion), kept)
    ordered, y = np.array(settings.inputs.kinds, str) != CATEGORY, by_output(rows.targets)
    # Before there is a fit, the median stands in. Later, the rows have been judged as they came.
    guess = Errors((y - np.median(y, axis=0)) * (occasion.old is None), np.ones((len(y), 1)))
    _, valid = judge(rows, ordered, np.ones(y.shape[1]), guess, _ranks(rows.inputs))
    if occasion.old is not None and (valid & rows.valid).any():
        valid &= rows.valid
    trial = refit(settings, rows._replace(valid=valid), occasion)
    features = trial.rows.inputs / lengthscales(trial.fit)
    scale = trial.fit.baseline.scale / (1 if occasion.searches else _LENIENCE)
    fence, checked = judge(rows, ordered, scale, trial.errors, features)
    squared = (trial.errors.residual**2).sum(axis=1)
    if squared[checked != valid].sum() > _NEGLIGIBLE_SHARE * squared[checked & valid].sum():
        valid = checked
        trial = refit(settings, rows._replace(valid=valid), occasion._replace(drifted=True))
    alarms = fence.alarms(rows._replace(valid=valid), trial.errors)
    return Screened(trial, kept._replace(valid=valid[places]), fence, alarms)


def lengthscales(fit: Fit) -> np.ndarray:
    """For each feature, within reason. That of a constant one is infinite."""
    deviation = np.where(fit.encoding.deviation, fit.encoding.deviation, np.inf)
    scale = finest_scale(fit.state.model.kernel, len(deviation))
    scale = np.where(np.isfinite(scale), scale, deviation * len(deviation) ** 0.5)
    return np.clip(scale, deviation / 20, 50 * deviation)


def _ranks(cells: np.ndarray) -> np.ndarray:
    """Places that gross inputs do not distort."""
    return cells[:, varies(cells)].argsort(axis=0).argsort(axis=0)
