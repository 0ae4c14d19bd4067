"""The linear map under which a kernel measures distance."""

from typing import NamedTuple

import numpy as np

from ..._base.rows import Field

MOST_MIXED = 64  # features; a matrix for more has too many entries to learn


class Metric(NamedTuple):
    origin: Field
    rates: Field  # inverse lengthscales
    mixing: Field = None  # a square matrix, or None for the identity

    @classmethod
    def of(cls, origin: np.ndarray, units: np.ndarray, vector: np.ndarray) -> "Metric":
        """From the logs of its lengthscales in `units`, and then any changes to the identity."""
        logs, changes = vector[: len(units)], vector[len(units) :]
        mixing = np.eye(len(units)) + changes.reshape(len(units), -1) if len(changes) else None
        return cls(origin, np.exp(-logs) / units, mixing)

    def apply(self, X: Field) -> Field:
        scaled = (X - self.origin) * self.rates
        return scaled if self.mixing is None else scaled @ self.mixing

    def undo(self, U: np.ndarray) -> np.ndarray:
        scaled = U if self.mixing is None else U @ np.linalg.pinv(self.mixing)
        return self.origin + scaled / self.rates

    def pull_back(self, X: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of the vector in `of` and of the rows `X`, given that of `apply(X)`."""
        scaled = (X - self.origin) * self.rates
        changes = np.zeros(0) if self.mixing is None else (scaled.T @ slope).ravel()
        slope = slope if self.mixing is None else slope @ self.mixing.T
        return np.r_[-np.einsum("ij,ij->j", scaled, slope), changes], slope * self.rates

    @property
    def lengthscales(self) -> np.ndarray:
        """How far each feature must move, alone, to cover a distance of 1."""
        stretch = 1 if self.mixing is None else np.linalg.norm(self.mixing, axis=1)
        return 1 / (self.rates * stretch)


def unmixed(width: int) -> np.ndarray:
    """The changes to the identity that a search starts from."""
    return np.zeros(width**2 if 1 < width <= MOST_MIXED else 0)


def squared_distances(points: Field) -> Field:
    """Among points, which run along the last axis but one."""
    offsets = points - points[..., :1, :]
    products = offsets @ offsets.mT
    norms = products.diagonal(0, -2, -1)
    return abs(norms[..., :, None] + (norms[..., None, :] - 2 * products))
