"""The exact GP on a subset of the rows, which POG and ExactGP both maintain.

With A = K + diag(noise) and y the kept sites less the prior mean, the posterior holds W with
W'W = A^-1, and A^-1 y.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._base.linalg import applied_to_rows, by_precision, inverse_root, outer, squared_norms
from .._base.rows import Rows
from .contract import Forecast, Method, pooled_points
from .state import Layout, Points, Site, State


class ExactPosterior(NamedTuple):
    points: Points
    weights: Array  # A^-1 y
    whitener: Array  # W
    precision: Array  # the diagonal of A^-1
    noise: Array  # each slot's noise variance
    edits: Array  # removals since W was last factored afresh


class SubsetMethod(Method):
    def prior(self, layout: Layout, dictionary: Array | None) -> ExactPosterior:
        if dictionary is not None:
            raise ValueError(
                f"Only SOGP can start from a dictionary: {type(self).__name__} keeps observed "
                "rows. Call `init(model, num_features)` and stream them with `update`."
            )
        zeros, points = jnp.zeros(self.slots, layout.dtype), Points.empty(self.slots, layout)
        return ExactPosterior(points, points.targets, jnp.diag(zeros), zeros, zeros, jnp.int32(0))

    def project(self, posterior: ExactPosterior, X: Array, cross: Array, now: Array) -> Forecast:
        if self.half_life is not None:
            cross *= self.persistence(now.reshape(-1, 1) - posterior.points.numbers[None, :])
        explained = applied_to_rows(posterior.whitener, cross)
        prior = self.prior_variance(X)
        mean = self.prior_mean(X, posterior.points.outputs) + cross @ posterior.weights.T
        return Forecast(mean, prior, cross, explained, cross[:, :0])

    def _least_noise(self, prior: Array) -> Array:
        """What rounding in the kernel's values amounts to."""
        return by_precision(prior.dtype, float64=1e-12, float32=1e-4) * prior

    def _row_noise(self, prior: Array, weight: Array) -> Array:
        return jnp.maximum(self.unit_noise / weight, self._least_noise(prior))

    def append(
        self, posterior: ExactPosterior, forecast: Forecast, row: Rows, site: Site
    ) -> ExactPosterior:
        slot, noise = posterior.points.free_slot, self._row_noise(forecast.prior, site.weight)
        deviation = jnp.sqrt(forecast.variance + noise)
        border = (-forecast.explained @ posterior.whitener).at[slot].set(1) / deviation
        return ExactPosterior(
            posterior.points.insert(slot, row, site),
            posterior.weights + outer((site.target - forecast.mean) / deviation, border),
            posterior.whitener.at[slot].set(border),
            posterior.precision + border**2,
            posterior.noise.at[slot].set(noise),
            posterior.edits,
        )

    def _factor(self, points: Points) -> ExactPosterior:
        """The posterior of the kept rows, from scratch."""
        gram = self.faded_gram(points)
        noise = self._row_noise(jnp.diagonal(gram), points.site_weights)
        whitener = inverse_root(gram + jnp.diag(noise), points.mask)
        weights = (whitener @ (points.site_targets - self.mean_at(points)).T).T @ whitener
        precision = squared_norms(whitener, 0)
        return ExactPosterior(points, weights, whitener, precision, noise, jnp.int32(0))

    def pool(self, states: Sequence[State]) -> ExactPosterior:
        return self._factor(pooled_points(states))

    def repack(self, posterior: ExactPosterior) -> ExactPosterior:
        return self._factor(posterior.points.packed(self.slots)[0])

    def drift_angle(self, key: Array, ages: Array) -> Array:
        if self.half_life is None:
            return super().drift_angle(key, ages)
        return jax.random.cauchy(key, (), self.half_life.dtype) * self.drift(ages)

    def draw_weights(self, posterior: ExactPosterior, prior_draw: Array, key: Array) -> Array:
        errors = jax.random.normal(key, prior_draw.shape, prior_draw.dtype)
        observed = prior_draw + jnp.sqrt(posterior.noise) * errors
        return posterior.weights - (posterior.whitener @ observed) @ posterior.whitener
