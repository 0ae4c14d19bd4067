"""What a tuning chooses, and how a prediction is put together from it, in NumPy or in JAX."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from .._base.rows import Field, Rows
from .._features.encoding import Encoding
from .._features.warp import Warp
from .baseline import Baseline
from .link import Link
from .metric import Metric
from .neighbours import Correction, Moments, Neighbourhoods


class Prediction(NamedTuple):
    """In the targets' units, with a column for each output."""

    mean: Field
    near: Field  # the parts of the function's variance: the neighbours' and the dictionary's,
    far: Field
    own: Field  # and what missing cells and the trend add to each row alone
    noise: Field

    def variance(self, noise: bool = True) -> Field:
        latent = self.near + self.far + self.own
        return latent + self.noise if noise else latent


class Fit(NamedTuple):
    """Cells are warped and encoded as features. The dictionary sees those under the metric."""

    baseline: Baseline
    encoding: Encoding
    warp: Warp | None = None
    metric: Metric | None = None
    correction: Correction | None = None
    link: Link | None = None
    usual_weight: float = 1.0  # of the row that an interval is for
    gap_floor: float = 1.0  # the least calibration of a gap's cost, which a good fit does not lower

    def features(self, cells: np.ndarray, numbers: Field = None) -> tuple[np.ndarray, np.ndarray]:
        """Also the variance that missing cells add. Kept rows give their `numbers`."""
        return self.encoding.features(self.warped(np, cells), numbers)

    def warped(self, xp: ModuleType, cells: Field) -> Field:
        return cells if self.warp is None else self.warp.apply(xp, cells)

    def unwarped(self, X: np.ndarray) -> np.ndarray:
        return X if self.warp is None else self.warp.undo(X)

    def mapped(self, X: Field) -> Field:
        return X if self.metric is None else self.metric.apply(X)

    def prepared(self, rows: Rows, noise: float) -> Rows:
        """With features for cells, and targets less the baseline. A gap counts as more noise."""
        X, extra = self.features(rows.inputs, rows.numbers)
        weights = 1 / (1 / rows.weights + extra / noise)
        return Rows(X, self.baseline.removed(X, rows.targets), weights, rows.numbers, rows.valid)

    def predict(
        self,
        xp: ModuleType,
        X: Field,
        extra: Field,
        dictionary: tuple[Field, Field, Field],
        near: Neighbourhoods | None,
        calibration: Field,
    ) -> Prediction:
        """From the `dictionary`'s means, variances and noise at the features `X`."""
        (mean, variance, noise), baseline = dictionary, self.baseline
        own = extra[:, None] / calibration * xp.maximum(calibration, self.gap_floor)
        if self.correction is None or near is None:
            zeros = 0 * mean
            moments = Moments(mean, zeros, zeros + variance[:, None], zeros + noise)
        else:
            moments = self.correction.apply(xp, near, variance[:, None])
        own = own if baseline.trend is None else own + baseline.trend.doubt(X)
        factor = calibration * baseline.scale**2
        parts = moments.near, moments.far, own, moments.noise / self.usual_weight
        return Prediction(baseline.restored(X, moments.mean), *(factor * part for part in parts))

    def scored(
        self, prediction: Prediction, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Columns of the means, of the variances for rows of these weights, and of the outputs."""
        variance = (
            prediction.variance(False) + prediction.noise * self.usual_weight / weights[:, None]
        )
        return np.concatenate([prediction.mean, variance, self.baseline.outputs(targets)], axis=1)
