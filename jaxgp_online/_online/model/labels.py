"""Labels, under the logistic likelihood for two classes and the softmax for more.

The model's outputs are then logits. Each row stands in the model as a Gaussian *site*: a value and
a strength, chosen so that the posterior moves as the label would move it (expectation propagation).
All classes share a row's strength, and so they share one covariance.

A label that the model foresaw has a weak site, and a few weak neighbours say next to nothing. So
where the nearest rows decide the label, the sites stay fixed at the standardised indicators of the
classes, and the likelihood sets only the map to logits. Every search starts from those too.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field, Rows

MOST_CLASSES = 128
_LEAST_CURVATURE = 1e-6
_LARGEST_SURPRISE = 7.0  # in deviations; a more surprising label takes a shorter step
_LEAST_SQUARED_ERROR = 0.25  # or a run of easy rows would look like a change in the errors
_UNKNOWN_CHANCE = 1e-3  # of a class that the model lacks, when errors are recorded


class Sites(NamedTuple):
    values: np.ndarray  # with a column for each output
    strengths: np.ndarray  # which multiply the rows' weights


class Indicators(NamedTuple):
    shares: Field  # of the rows, for each output
    deviation: Field


class Labels(NamedTuple):
    """The logits are offset + scale * f: of the second class if there are two, or else of each."""

    classes: np.ndarray  # their sorted cells
    offset: Field
    scale: Field  # the same for each output
    moderation: Field = np.pi / 8  # how strongly doubt draws the logits towards 0
    indicators: Indicators | None = None  # if the sites are fixed

    @property
    def logs(self) -> None:
        return None

    @property
    def kernel_unit(self) -> float:
        return 1.0

    @property
    def spread(self) -> np.ndarray:
        return np.ones(1)

    @classmethod
    def of(cls, rows: Rows) -> "Labels":
        classes = np.unique(rows.targets)
        shares = np.average(rows.targets == classes, axis=0, weights=rows.weights)
        logs = np.log(shares)
        offset = logs if len(classes) > 2 else logs[-1:] - logs[0]
        shares = shares if len(classes) > 2 else shares[-1:]
        indicators = Indicators(shares, np.sqrt(np.mean(shares * (1 - shares))) or 1.0)
        return cls(classes, offset, np.ones(len(offset)), indicators=indicators)

    def first_sites(self, targets: np.ndarray) -> Sites:
        """While the sites are fixed. A class that the model lacks teaches it nothing."""
        assert self.indicators is not None
        marks = targets == self.classes
        values = (self._of_outputs(marks) - self.indicators.shares) / self.indicators.deviation
        return Sites(values, np.where(marks.any(axis=1), 1, _LEAST_CURVATURE))

    def sites(self, targets: np.ndarray, mean: Field, variance: Field, noise: float) -> Sites:
        """Given what the other rows say of f at each row, and the variance at a strength of 1."""
        if self.indicators is not None:
            return self.first_sites(targets)
        logits, moderation = self.moderated(mean, variance)
        chances, indicators = self.chances(logits), targets == self.classes
        slope = self._of_outputs(indicators - chances) * indicators.any(axis=1, keepdims=True)
        curvature = np.max(chances * (1 - chances), axis=1)
        if len(self.classes) > 2:  # a bound on the largest eigenvalue of the softmax's Hessian
            curvature = np.minimum(2 * curvature, chances.max(axis=1))
        curvature = np.maximum(curvature, np.max(slope**2, axis=1) / _LARGEST_SURPRISE**2)
        curvature = np.where(indicators.any(axis=1), curvature, 0) + _LEAST_CURVATURE
        rate = self.scale[0] * moderation
        gain = rate**2 * curvature
        precision = gain / np.maximum(1 - gain * variance, 0.2)
        return Sites(mean + slope / (rate * curvature)[:, None], noise * precision)

    def moderated(self, mean: Field, variance: Field) -> tuple[np.ndarray, np.ndarray]:
        """The logits, drawn towards 0 by their own doubt (MacKay, 1992), and the factor on them."""
        moderation = (1 + self.moderation * self.scale[0] ** 2 * variance) ** -0.5
        return moderation[:, None] * (self.offset + self.scale * mean), moderation

    def chances(self, logits: np.ndarray) -> np.ndarray:
        """With a column for each class."""
        if len(self.classes) <= 2:
            logits = np.concatenate([0 * logits, logits], axis=1)[:, -len(self.classes) :]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def restored(
        self, xp: ModuleType, mean: Field, variance: Field, noise: Field
    ) -> tuple[Field, Field]:
        """The classes' probabilities, and a factor that leaves variances as they are."""
        return self.chances(self.moderated(mean, self.doubt(variance, noise))[0]), 1.0

    def doubt(self, variance: Field, noise: Field) -> np.ndarray:
        """That moderates the logits. The noise of fixed sites is small where neighbours agree."""
        return (variance if self.indicators is None else variance + noise).mean(axis=1)

    def scored(self, chances: np.ndarray, variance: Field, targets: np.ndarray) -> np.ndarray:
        """As for a number whose squared error rises as twice the log loss does."""
        indicators = targets == self.classes
        own = np.where(indicators.any(axis=1), np.vecdot(chances, indicators), _UNKNOWN_CHANCE)
        deviances = np.sqrt(_LEAST_SQUARED_ERROR - 2 * np.log(own.clip(1e-12, 1)))
        return np.column_stack([0 * own, 1 + 0 * own, deviances])

    def excludes(self, targets: np.ndarray) -> bool:
        return not np.isin(targets, self.classes).all()

    def log_stretches(self, values: np.ndarray) -> np.ndarray:
        return 0 * values

    def _of_outputs(self, by_class: np.ndarray) -> np.ndarray:
        return 1.0 * (by_class if len(self.classes) > 2 else by_class[:, -1:])
