"""From the predicted indicators of the classes to their probabilities.

Each class gets a latent value, which is linear in what is known of its indicator. The Bernoulli
likelihood turns that into a probability, and is maximised on rows that were left out. This is
probabilistic least-squares classification (Rasmussen and Williams, 2006, section 6.5).
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import log_ndtr, ndtri, softmax

from .._base.rows import Field, pad
from .._tuning.search import descend
from ..likelihoods import Bernoulli

MOST_ROWS = 1024
_EVALUATIONS = 30
_START = np.array([1.0, 0, 0])  # which takes an indicator's mean at face value
_LARGEST_MARGIN = 8.0  # in deviations
_SLOPE_DEVIATION, _BIAS_DEVIATION = 1.0, 0.2


class Link(NamedTuple):
    slopes: np.ndarray
    biases: np.ndarray
    floors: np.ndarray  # for each class, the least mean that is taken at face value

    @classmethod
    def untuned(cls, shares: np.ndarray) -> "Link":
        return cls(_START, np.zeros(len(shares)), np.clip(shares / 4, 1e-6, 0.02))

    def evidence(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Of shape (rows, classes, 3), from a column for each indicator."""
        mean = for_each_class(mean, len(self.biases))
        deviation = np.sqrt(variance[:, : len(self.biases)].mean(axis=1, keepdims=True) + 1e-4)
        margin = np.clip((mean - 0.5) / deviation, -_LARGEST_MARGIN, _LARGEST_MARGIN)
        face_value = ndtri(mean.clip(self.floors, 1 - self.floors.min()))
        return np.stack([face_value, margin / 2, 2 * (mean - 0.5).clip(-1, 1)], axis=-1)

    def probabilities(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return softmax(log_ndtr(self.evidence(mean, variance) @ self.slopes + self.biases), axis=1)

    def tuned(
        self, mean: np.ndarray, variance: np.ndarray, indicators: np.ndarray, weights: np.ndarray
    ) -> "Link":
        count, width = len(self.biases), max(mean.shape[1], 2)
        evidence = np.pad(self.evidence(mean, variance), ((0, 0), (0, width - count), (0, 0)))
        truth = np.pad(for_each_class(indicators, count), ((0, 0), (0, width - count)))
        data = pad(evidence, MOST_ROWS), pad(truth * weights[:, None], MOST_ROWS)
        loss = Partial(_loss, *data, np.arange(width) < count)
        slopes, biases = _moved(np.asarray(descend(loss, np.zeros(3 + width), _EVALUATIONS)[1]))
        return Link(slopes, biases[:count], self.floors)


def for_each_class(indicators: np.ndarray, count: int) -> np.ndarray:
    if count > 2:
        return indicators[:, :count]
    return np.column_stack([1 - indicators, indicators])[:, -count:]


def _moved(vector: Field) -> tuple[Field, Field]:
    return _START + _SLOPE_DEVIATION * vector[:3], _BIAS_DEVIATION * vector[3:]


def _loss(evidence: Array, truth: Array, exists: Array, vector: Array, index: Array) -> Array:
    slopes, biases = _moved(vector)
    latent = evidence @ slopes + biases[None, :]
    logs = jax.nn.log_softmax(
        Bernoulli().log_prob(0 * latent + 1, latent, index) - 1e3 * ~exists[None, :]
    )
    return vector @ vector / 2 - (truth * logs).sum()
