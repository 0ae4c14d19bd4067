"""The exact GP on a subset of the rows, which POG and ExactGP both maintain.

With A = K + noise I on the kept rows, the posterior holds W with W'W = A^-1, and A^-1 y.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from .._linalg import applied_to_rows, by_precision, inverse_root, squared_norms
from .._state import Points, State
from .base import Forecast, Method, pooled_points


class SubsetPosterior(NamedTuple):
    points: Points
    weights: Array  # A^-1 y
    whitener: Array  # W
    precision: Array  # the diagonal of A^-1
    noise: Array  # each slot's noise variance
    edits: Array  # removals since W was last factored afresh


class SubsetMethod(Method):
    def _start(
        self, num_features: int, dtype: DTypeLike, dictionary: Array | None
    ) -> SubsetPosterior:
        if dictionary is not None:
            raise ValueError(
                f"Only SOGP can start from a dictionary: {type(self).__name__} keeps observed "
                "rows. Call `init(model, num_features)` and stream them with `update`."
            )
        zeros = jnp.zeros(self._slots, dtype)
        points = Points.empty(self._slots, num_features, dtype)
        return SubsetPosterior(points, zeros, jnp.diag(zeros), zeros, zeros, jnp.int32(0))

    def _forecast(self, posterior: SubsetPosterior, X: Array, now: Array) -> Forecast:
        cross = self._faded_cross(posterior.points, X, now)
        explained = applied_to_rows(posterior.whitener, cross)
        prior = self.kernel._diagonal(X)
        return Forecast(cross @ posterior.weights, prior, cross, explained, cross[:, :0])

    def _faded_cross(self, points: Points, X: Array, now: Array) -> Array:
        cross = self._cross(points, X)
        if self.half_life is None:
            return cross
        return cross * self._persistence(now.reshape(-1, 1) - points.rows[None, :])

    def _row_noise(self, prior: Array) -> Array:
        """The noise variance, raised to what rounding in the kernel's values amounts to."""
        least = by_precision(prior.dtype, float64=1e-12, float32=1e-4)
        return jnp.maximum(self.noise_variance, least * prior)

    def _append(
        self, posterior: SubsetPosterior, forecast: Forecast, x: Array, y: Array, now: Array
    ) -> SubsetPosterior:
        slot, noise = posterior.points.free_slot, self._row_noise(forecast.prior)
        deviation = jnp.sqrt(forecast.variance + noise)
        border = (-forecast.explained @ posterior.whitener).at[slot].set(1) / deviation
        return SubsetPosterior(
            posterior.points.insert(slot, x, y, now),
            posterior.weights + border * (y - forecast.mean) / deviation,
            posterior.whitener.at[slot].set(border),
            posterior.precision + border**2,
            posterior.noise.at[slot].set(noise),
            posterior.edits,
        )

    def _factor(self, points: Points) -> SubsetPosterior:
        """The posterior of the kept rows, from scratch."""
        gram = self._faded_gram(points)
        noise = self._row_noise(jnp.diagonal(gram))
        whitener = inverse_root(gram + jnp.diag(noise), points.mask)
        weights = (whitener @ points.targets) @ whitener
        precision = squared_norms(whitener, 0)
        return SubsetPosterior(points, weights, whitener, precision, noise, jnp.int32(0))

    def _pool(self, states: Sequence[State]) -> SubsetPosterior:
        return self._factor(pooled_points(states))

    def _repack(self, posterior: SubsetPosterior) -> SubsetPosterior:
        return self._factor(posterior.points.packed(self._slots)[0])

    def _drift_angle(self, key: Array, ages: Array) -> Array:
        if self.half_life is None:
            return super()._drift_angle(key, ages)
        rate = -jnp.log(self._persistence(self.half_life)) / self.half_life
        return jax.random.cauchy(key, (), rate.dtype) * rate * ages.astype(rate.dtype)

    def _draw_weights(self, posterior: SubsetPosterior, prior_draw: Array, key: Array) -> Array:
        errors = jax.random.normal(key, prior_draw.shape, prior_draw.dtype)
        observed = prior_draw + jnp.sqrt(posterior.noise) * errors
        return posterior.weights - (posterior.whitener @ observed) @ posterior.whitener
