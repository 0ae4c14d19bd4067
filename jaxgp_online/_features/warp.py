"""Evening out the columns that span orders of magnitude."""

from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .._base.rows import Field

_LEVELS = (np.arange(500) + 0.5) / 500
_KNEES = (0.01, 0.1, 0.5, 0.9)  # quantiles of the distance from a centre
_LEAST_SKEW = 0.1  # of the variance that a normal column lacks; a uniform one has half of this


class Warp(NamedTuple):
    """An arcsinh of some columns: straight up to a knee, a logarithm beyond, and of slope 1 at
    the median, so that lengthscales keep their units."""

    columns: np.ndarray
    centres: np.ndarray
    knees: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, are_numbers: np.ndarray, logs: bool = False) -> "Warp | None":
        """The one that makes each column most nearly normal, if any is far from that.

        With `logs`, a positive column gets its log, to suit a target in logs.
        """
        columns = {int(j): cells[:, j] for j in np.flatnonzero(are_numbers)}
        bends = {j: (logs and _log_bend(each)) or _best_bend(each) for j, each in columns.items()}
        found = {column: bend for column, bend in bends.items() if bend}
        return cls(np.array([*found]), *np.transpose([*found.values()])) if found else None

    def apply(self, xp: ModuleType, cells: Field) -> Field:
        bent = self.slopes * xp.arcsinh((cells[:, self.columns] - self.centres) / self.knees)
        if xp is not np:
            return cells.at[:, self.columns].set(bent)
        cells = cells.copy()
        cells[:, self.columns] = bent
        return cells

    def undo(self, features: np.ndarray) -> np.ndarray:
        cells, bent = features.copy(), features[:, self.columns]
        cells[:, self.columns] = self.centres + self.knees * np.sinh(bent / self.slopes)
        return cells


def _log_bend(column: np.ndarray) -> tuple[float, float, float] | None:
    known = column[~np.isnan(column)]
    if not len(known) or known.min() <= 0:
        return None
    return 0.0, known.min() / 4, float(np.median(known))


def _best_bend(column: np.ndarray) -> tuple[float, float, float] | None:
    ordered = np.sort(column[~np.isnan(column)])
    if len(ordered) < 8 or ordered[0] == ordered[-1]:
        return None
    values = np.r_[ordered[0], ordered[(_LEVELS * len(ordered)).astype(int)], ordered[-1]]
    groups = np.unique(values, return_inverse=True)[1]
    normal = ndtri((np.arange(len(values)) + 0.5) / len(values))
    normal = (np.bincount(groups, normal) / np.bincount(groups))[groups]  # ties share a score

    def skew(values: np.ndarray) -> float:
        return 1 - np.corrcoef(values / np.abs(values).max(), normal)[0, 1] ** 2

    if (plain := skew(values)) < _LEAST_SKEW:
        return None
    median, bends = np.median(values), []
    for centre in (median, values[0], values[-1]):
        distances = np.abs(values - centre)
        bends += [(centre, knee) for knee in np.quantile(distances[distances > 0], _KNEES)]
    skews = [skew(np.arcsinh((values - centre) / knee)) for centre, knee in bends]
    centre, knee = bends[np.argmin(skews)]
    slope = float(np.hypot(median - centre, knee))
    return (float(centre), knee, slope) if min(skews) < plain / 2 else None
