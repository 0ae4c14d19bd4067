"""The Gaussian over the features' weights. It is held as a square root, which stays positive."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemm

from ..._base.factors import inverse_factor
from ..._base.rows import Field

_FADES_IN_A_HALF_LIFE = 10
_FADE_PERIODS = (4, 32)  # the fewest and the most rows between two fades, which are costly


class Posterior(NamedTuple):
    """All outputs share the covariance, which is root' root."""

    weights: Field  # their means, of shape (features, outputs)
    root: Field

    @classmethod
    def standard(cls, features: int, outputs: int) -> "Posterior":
        return cls(np.zeros((features, outputs)), np.eye(features))

    @classmethod
    def of(cls, gram: np.ndarray, projection: np.ndarray) -> "Posterior":
        """From the prior, given F'F and F'y for rows y = F w + unit noise."""
        root = inverse_factor(gram + np.diag(1 + 1e-14 * gram.diagonal()))
        return cls(root.T @ (root @ projection), root)

    def observed(self, features: np.ndarray, targets: np.ndarray, noise: float) -> "Posterior":
        """After one row, by Potter's update."""
        spread = self.root.dot(features)
        total = spread.dot(spread) + noise
        gain = spread.dot(self.root)
        shrink = spread / (total + math.sqrt(total) * math.sqrt(noise))
        root = dgemm(-1.0, gain[:, None], shrink[None, :], 1.0, self.root.T).T
        residual = targets - features.dot(self.weights)
        return Posterior(self.weights + gain[:, None] * (residual / total), root)

    def observed_in_turn(
        self, features: np.ndarray, targets: np.ndarray, noise: np.ndarray
    ) -> tuple["Posterior", np.ndarray, np.ndarray]:
        """After some rows. Also, just before each, the weights' means and its variance from them.

        A Cholesky factor of the rows' covariance gives what Potter's updates would, in one step.
        """
        deviations = np.sqrt(noise)[:, None]
        spread = features @ self.root.T / deviations
        # The triangle of a QR is that factor, without squaring the rows' spread.
        stacked = np.concatenate([spread.T, np.eye(len(noise))])
        factor = np.transpose(np.linalg.qr(stacked, mode="r"))
        factor *= np.sign(factor.diagonal())
        residuals = (targets - features @ self.weights) / deviations
        surprises = np.linalg.solve(factor, residuals)
        gains = np.linalg.solve(factor, spread) @ self.root
        steps = np.cumsum(gains[:, :, None] * surprises[:, None], axis=0)
        weights = self.weights + np.concatenate([0 * steps[:1], steps])
        shrink = np.linalg.solve(factor + np.eye(len(noise)), spread)  # Andrews's form
        doubt = np.maximum(factor.diagonal() ** 2 - 1, 0) * noise
        return Posterior(weights[-1].copy(), self.root - shrink.T @ gains), weights[:-1], doubt

    def absorbed(self, design: np.ndarray, targets: np.ndarray) -> "Posterior":
        """After many rows, targets = design w + unit noise."""
        spread = design @ self.root.T
        step = Posterior.of(spread.T @ spread, spread.T @ (targets - design @ self.weights))
        return Posterior(self.weights + self.root.T @ step.weights, step.root @ self.root)

    def faded(self, start: int, half_lives: float) -> "Posterior":
        """With the weights from `start` on moved towards a fresh draw from the prior."""
        persistence = np.ones(len(self.root))
        persistence[start:] = 0.5 ** (half_lives / 2)
        root = self.root * persistence
        covariance = root.T @ root
        covariance += np.diag(1 - persistence**2 + 1e-13 * covariance.diagonal() + 1e-300)
        return Posterior(self.weights * persistence[:, None], np.linalg.cholesky(covariance).T)


def fade_period(half_life: float) -> int:
    return int(np.clip(half_life / _FADES_IN_A_HALF_LIFE, *_FADE_PERIODS))
