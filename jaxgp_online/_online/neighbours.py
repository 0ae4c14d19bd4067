"""Kriging the dictionary's residuals at the nearest kept rows, in NumPy or in JAX."""

from types import ModuleType
from typing import NamedTuple

from .._base.rows import Field
from .metric import Metric


class Neighbourhoods(NamedTuple):
    """Each field has a first axis for the queries."""

    points: Field  # the query and then its neighbours, under the correction's metric
    fitted: Field  # the dictionary's means at those
    targets: Field  # of the neighbours alone
    weights: Field
    tilt: Field = 0.0  # how the plane moves at the points, if the query is a row that is left out


class Moments(NamedTuple):
    """A prediction for each row and output. The variance of the function is `near + far`."""

    mean: Field
    near: Field  # what the neighbours leave open
    far: Field  # what the dictionary does
    noise: Field  # for a row of weight 1


class Correction(NamedTuple):
    """Residuals are `levels` times a process with this kernel, which is 0 if only noise varies."""

    metric: Metric  # of the features and then the row number
    shapes: Field  # the variances of Matern 1/2, Matern 3/2 and RBF parts
    noise: Field
    trust: Field  # the weight of the dictionary's mean
    levels: Field
    prior_rows: Field  # how many neighbours the usual scatter counts as
    usual_variance: Field  # the dictionary's among the kept rows, which the kernel has taken over
    least_noise: Field = 0.0  # in a prediction, since rows that repeat may still disagree

    def points(self, xp: ModuleType, X: Field, numbers: Field) -> Field:
        return self.metric.apply(xp.concatenate([X, numbers[:, None]], axis=1))

    def gram(self, xp: ModuleType, points: Field) -> Field:
        distance, decay, bell = profiles(xp, points)
        rough, middling, smooth = self.shapes
        return (middling * distance + (rough + middling)) * decay + smooth * bell

    def apply(self, xp: ModuleType, near: Neighbourhoods, variance: Field) -> Moments:
        """`variance` is the dictionary's at the queries, as a column."""
        count, signal = near.weights.shape[-1], self.shapes.sum()
        gram, fitted = self.gram(xp, near.points), self.trust * near.fitted + near.tilt
        jitter, tiny = (1e-6, 1e-150) if gram.itemsize == 8 else (1e-4, 1e-18)
        noise = self.noise / near.weights + jitter * signal
        covariance = gram[:, 1:, 1:] + xp.eye(count, dtype=gram.dtype) * noise[..., None]
        sides = [gram[:, 1:, :1], (near.targets - fitted[:, 1:]) / self.levels]
        sides = xp.concatenate(sides, axis=-1)
        products = sides.mT @ xp.linalg.solve(covariance, sides)
        shift, misfit = products[:, 0, 1:], products.diagonal(0, 1, 2)[:, 1:]
        scatter = (self.prior_rows + abs(misfit)) * (self.levels**2 / (self.prior_rows + count))
        left = abs(signal - products[:, 0, :1])
        # Far from all rows, the dictionary's doubt stands.
        doubt = variance + tiny
        beyond = doubt * (doubt / (doubt + self.usual_variance)) ** 2
        is_flat = signal == 0  # then the rest of that doubt follows the scatter
        far = (left + is_flat) * beyond * (self.trust**2 / (signal + is_flat))
        far = far + (doubt - beyond) * scatter * (is_flat / self.levels**2)
        mean = fitted[:, 0] + self.levels * shift
        return Moments(mean, scatter * left, far, scatter * (self.noise + self.least_noise))


def profiles(xp: ModuleType, points: Field) -> tuple[Field, Field, Field]:
    """The distances r between some points, exp(-r) and exp(-r^2 / 4)."""
    offsets = points - points[..., -1:, :]
    products = offsets @ offsets.mT
    norms = products.diagonal(0, -2, -1)
    squared = abs(norms[..., :, None] + (norms[..., None, :] - 2 * products))
    distance = xp.sqrt(squared + 1e-12)
    return distance, xp.exp(-distance), xp.exp(-0.25 * squared)
