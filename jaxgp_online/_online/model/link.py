"""From the predicted indicators of the classes to their probabilities.

Each class gets a latent value, which is linear in what is known of its indicator. The Bernoulli
likelihood turns that into a probability, and is maximised on rows that were left out. This is
probabilistic least-squares classification (Rasmussen and Williams, 2006, section 6.5).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, log_softmax, ndtri, softmax

from ..._base.descent import descend

_START = np.array([1.0, 0, 0])  # which takes an indicator's mean at face value
_LARGEST_MARGIN = 8.0  # in deviations
_SLOPE_DEVIATION, _BIAS_DEVIATION = 1.0, 0.3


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
        evidence = self.evidence(mean, variance)
        truth = for_each_class(indicators, len(self.biases)) * weights[:, None]
        spread = np.r_[np.full(3, _SLOPE_DEVIATION), np.full(len(self.biases), _BIAS_DEVIATION)]

        def at(scores: np.ndarray) -> "Link":
            return Link(_START + (scores * spread)[:3], (scores * spread)[3:], self.floors)

        def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
            link = at(scores)
            latent = evidence @ link.slopes + link.biases
            logs = log_softmax(own := log_ndtr(latent), axis=1)
            slope = np.exp(logs) * weights[:, None] - truth
            slope *= np.exp(-(latent**2) / 2 - own) / (2 * np.pi) ** 0.5
            slopes = np.r_[np.tensordot(slope, evidence, 2), slope.sum(axis=0)]
            return scores @ scores / 2 - np.vdot(truth, logs), scores + slopes * spread

        return at(descend(loss, np.zeros(len(spread)), 60)[1])


def for_each_class(indicators: np.ndarray, count: int) -> np.ndarray:
    if count > 2:
        return indicators[:, :count]
    return np.column_stack([1 - indicators, indicators])[:, -count:]
