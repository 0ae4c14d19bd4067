"""The local part: what the features cannot hold, and how a row's neighbours reveal it."""

from types import ModuleType
from typing import NamedTuple

from ..._base.rows import Field
from .inputs import Inputs
from .metric import Metric, squared_distances
from .temporal import Temporal

_BULK_COUNT = 12


class Detail(NamedTuple):
    """Fine structure in the inputs. With no variance, it only says which rows are near."""

    metric: Metric  # of X and then the time
    shapes: Field  # the variances of Matern 1/2, Matern 3/2 and RBF parts
    nearest: int  # how many rows a row is conditioned on

    def points(self, xp: ModuleType, inputs: Inputs) -> Field:
        return self.metric.apply(xp.concatenate([inputs.X, inputs.times[..., None]], axis=-1))

    def gram(self, xp: ModuleType, inputs: Inputs) -> Field:
        distance, decay, bell = profiles(xp, self.points(xp, inputs))
        rough, middling, smooth = self.shapes
        return (middling * distance + (rough + middling)) * decay + smooth * bell


class Kriging(NamedTuple):
    """What its neighbours say of the local part at each query."""

    weights: Field  # b, of shape (queries, neighbours)
    variance: Field  # that they leave, without the noise
    misfit: Field  # the sum of their squared standardised residuals, for each output


class Local(NamedTuple):
    noise: Field  # the variance for a row of the usual weight
    temporal: Temporal | None = None
    detail: Detail | None = None
    temporal_share: Field = 1.0  # what is left of that part, once the detail has explained some
    # The noise and the local part may be larger in some places than in others. Their size at a
    # query is estimated from its neighbours, and from `prior_rows` rows of the usual size.
    usual_scatter: Field = 1.0  # for each output
    prior_rows: Field = 1e9

    @property
    def has_neighbours(self) -> bool:
        return self.temporal is not None or self.detail is not None

    @property
    def is_correlated(self) -> bool:
        """Whether neighbours move the mean."""
        return self.temporal is not None or bool(self.detail and self.detail.shapes.any())

    def gram(self, xp: ModuleType, inputs: Inputs, level: Field) -> Field:
        """Among rows, less what their features for the shared `level` already hold."""
        total = 0.0 if self.detail is None else self.detail.gram(xp, inputs)
        if self.temporal is None:
            return total
        return total + self.temporal_share * (self.temporal.gram(xp, inputs) - level @ level.mT)

    def krige(self, xp: ModuleType, gram: Field, weights: Field, residuals: Field) -> Kriging:
        """Each query comes first in its `gram`. A neighbour of weight 0 is absent."""
        # Rounding in the kernel's values must stay below the noise.
        jitter = (1e-6 if gram.itemsize == 8 else 1e-4) * self._steady_variance
        roots = xp.sqrt(weights / (self.noise + jitter * weights))[..., None]
        covariance = roots * gram[:, 1:, 1:] * roots.mT
        covariance = covariance + xp.eye(weights.shape[1], dtype=gram.dtype)
        sides = roots * xp.concatenate([gram[:, 1:, :1], residuals], axis=-1)
        solved = xp.linalg.solve(covariance, sides)
        products = (sides * solved).sum(axis=1)
        variance = abs(gram[:, 0, 0] - products[:, 0])
        return Kriging(roots[..., 0] * solved[..., 0], variance, abs(products[:, 1:]))

    def for_bulk(self) -> "Local":
        """For learning many rows at once. w gains little from more than a few neighbours in x."""
        if self.detail is None or not self.detail.shapes.any():
            return self._replace(detail=None)
        nearest = min(self.detail.nearest, _BULK_COUNT)
        return self._replace(detail=self.detail._replace(nearest=nearest))

    def at_usual_scatter(self) -> "Local":
        """The same kriging, with variances at the size that the rows have shown."""
        assert self.detail is not None
        size = self.usual_scatter.mean()
        detail = self.detail._replace(shapes=size * self.detail.shapes)
        scatter = self.usual_scatter / size
        return self._replace(
            noise=size * self.noise,
            detail=detail,
            temporal_share=size * self.temporal_share,
            usual_scatter=scatter,
        )

    def scatter(self, misfit: Field, count: Field) -> Field:
        """The factor on the variances, from the `misfit` of `count` neighbours."""
        return (self.prior_rows * self.usual_scatter + misfit) / (self.prior_rows + count)

    @property
    def _steady_variance(self) -> Field:
        detail = 0.0 if self.detail is None else self.detail.shapes.sum()
        return detail if self.temporal is None else detail + 1e-3 * self.temporal.shared.sum()


def profiles(xp: ModuleType, points: Field) -> tuple[Field, Field, Field]:
    """The distances r between some points, exp(-r) and exp(-r^2 / 4)."""
    squared = squared_distances(points)
    distance = xp.sqrt(squared + 1e-12)
    return distance, xp.exp(-distance), xp.exp(-0.25 * squared)
