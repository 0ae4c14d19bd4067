"""Correcting the dictionary's prediction by kriging its residuals on the nearest kept rows.

This is the full-scale approximation of Gyger, Furrer and Sigrist (2025), on a stream. How far the
neighbours scatter about their own fit gives each place its own variance.

The formulas take NumPy's arrays, for quick answers, or JAX's, for tuning and for derivatives.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from .._base.linalg import by_precision
from .._base.rows import Field


class Neighbourhoods(NamedTuple):
    """Queries with their neighbours. The first axis is the query's, and may be left out."""

    points: Field  # (1 + neighbours, features + 1): the query's first, and the row numbers last
    fitted: Field  # (1 + neighbours, outputs): the dictionary's mean at those
    targets: Field  # (neighbours, outputs)
    weights: Field  # (neighbours,)
    variance: Field  # (1,): the dictionary's, at the query


class Moments(NamedTuple):
    """A prediction for each output. The variance of the function is `near + far`."""

    mean: Field
    near: Field  # what the neighbours leave open
    far: Field  # what the dictionary does
    noise: Field

    def variance(self, weights: Field = 1.0) -> Field:
        return self.near + self.far + self.noise / weights


class Correction(NamedTuple):
    """Residuals are `levels` times a process with this kernel, which is 0 if only noise varies."""

    rates: Field  # inverse lengthscales, for the features and then the row number
    shapes: Field  # the variances of Matern 1/2, Matern 3/2 and RBF parts
    noise: Field
    trust: Field  # the weight of the dictionary's mean
    levels: Field
    prior_rows: Field  # how many neighbours the usual scatter counts as
    usual_variance: Field  # the dictionary's among the kept rows, which the kernel has taken over
    least_noise: Field = 0.0  # in a prediction, since rows that repeat may still disagree

    def gram(self, xp: ModuleType, points: Field) -> Field:
        Z = (points - points[..., -1:, :]) * self.rates
        products = Z @ Z.mT
        norms = products.diagonal(0, -2, -1)
        squared = abs(norms[..., :, None] + (norms[..., None, :] - 2 * products))
        distance = xp.sqrt(squared + 1e-12)
        rough, middling, smooth = self.shapes
        matern = (middling * distance + (rough + middling)) * xp.exp(-distance)
        return matern + smooth * xp.exp(-0.25 * squared)

    def apply(self, xp: ModuleType, near: Neighbourhoods) -> Moments:
        count, signal = near.weights.shape[-1], self.shapes.sum()
        gram, fitted = self.gram(xp, near.points), self.trust * near.fitted
        jitter = by_precision(gram.dtype, float64=1e-6, float32=1e-4) * signal
        noise = xp.eye(count, dtype=gram.dtype) * (self.noise / near.weights + jitter)[..., None]
        sides = [gram[..., 1:, :1], (near.targets - fitted[..., 1:, :]) / self.levels]
        sides = xp.concatenate(sides, axis=-1)
        products = sides.mT @ xp.linalg.solve(gram[..., 1:, 1:] + noise, sides)
        shift, misfit = products[..., 0, 1:], products.diagonal(0, -2, -1)[..., 1:]
        scatter = self.levels**2 * (self.prior_rows + abs(misfit)) / (self.prior_rows + count)
        left = abs(signal - products[..., 0, :1])
        # Far from all rows, the dictionary's doubt stands.
        doubt = near.variance + by_precision(gram.dtype, float64=1e-150, float32=1e-18)
        beyond = doubt * (doubt / (doubt + self.usual_variance)) ** 2
        is_flat = signal == 0  # then the rest of that doubt follows the scatter
        share = (left + is_flat) / (signal + is_flat)
        far = self.trust**2 * share * beyond + is_flat * (doubt - beyond) * scatter / self.levels**2
        mean = fitted[..., 0, :] + self.levels * shift
        return Moments(mean, scatter * left, far, scatter * (self.noise + self.least_noise))


def uncorrected(mean: Field, variance: Field, noise: Field) -> Moments:
    zeros = 0 * mean
    return Moments(mean, zeros, zeros + variance, zeros + noise)


def with_numbers(X: np.ndarray, numbers: Field) -> np.ndarray:
    return np.column_stack([X, np.broadcast_to(numbers, len(X))])
