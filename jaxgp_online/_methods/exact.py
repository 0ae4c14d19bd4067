"""The exact GP, grown a row at a time."""

import jax.numpy as jnp
from jax import Array

from .._control import leading, when
from .._linalg import cholesky, complete, invert_lower, sound_pivots, squared_norms
from .._parameters import Values
from .._state import Info, Points, State, Status
from ..kernels import Kernel
from .base import Forecast, Method, block_info, code
from .subset import SubsetMethod, SubsetPosterior


class ExactGP(SubsetMethod):
    """The reference: the exact posterior of the first `capacity` rows.

    Later rows are predicted but not learnt, and get `Status.FULL`. Each row costs
    O(capacity^2), so choose a capacity near the number of rows.
    """

    def __init__(
        self, kernel: Kernel, noise_variance: Values = 0.1, *, capacity: int = 2000
    ) -> None:
        Method.__init__(self, kernel, noise_variance, capacity, None)

    @property
    def _slots(self) -> int:
        return self.capacity

    def _shrink(self, posterior: SubsetPosterior, now: Array) -> SubsetPosterior:
        return posterior  # packing keeps the first rows, as a single stream would

    def _learn(
        self,
        posterior: SubsetPosterior,
        forecast: Forecast,
        x: Array,
        y: Array,
        now: Array,
        valid: Array,
    ) -> tuple[SubsetPosterior, Array]:
        room = posterior.points.size < self.capacity
        posterior = when(valid & room, lambda p: self._append(p, forecast, x, y, now), posterior)
        return posterior, jnp.where(room, code(Status.ADDED), code(Status.FULL))

    def _skim(self, state: State, X: Array, y: Array, usable: Array) -> tuple[State, Info, Array]:
        """`_append` for a block: the Cholesky factor of its covariance orders the rows."""
        old, now = state._posterior, state.num_seen
        index = jnp.arange(len(y), dtype=jnp.int32)
        room = old.points.size + index < self.capacity
        forecast = self._forecast(old, X, now)
        noise = self._row_noise(forecast.prior)
        prior = self.kernel._gram(X, X) + jnp.diag(noise)
        covariance = complete(prior - forecast.explained @ forecast.explained.T, room & usable)
        factor = cholesky(covariance)
        inverse, deviation = invert_lower(factor), jnp.diagonal(factor)
        surprise = inverse @ (y - forecast.mean)

        latent = jnp.where(room, jnp.maximum(deviation**2 - noise, 0), forecast.variance)
        size = jnp.minimum(old.points.size + index + 1, self.capacity)
        status = jnp.where(room, code(Status.ADDED), code(Status.FULL))
        mean = jnp.where(room, y - surprise * deviation, forecast.mean)
        info = block_info(y, mean, latent + self.noise_variance, size, status)
        sound = ~room | sound_pivots(factor, prior)
        taken = leading(usable & sound & (room == room[0]) & jnp.isfinite(info.log_density))

        added = taken & room
        slots = jnp.where(added, old.points.size + index, self.capacity)  # the others are dropped
        borders = (-forecast.explained @ old.whitener).at[index, slots].set(1, mode="drop")
        borders = jnp.where(added[:, None], inverse @ borders, 0)

        def put(array: Array, values: Array) -> Array:
            return array.at[slots].set(values, mode="drop")

        points = Points(
            old.points.columns.at[:, slots].set(X.T, mode="drop"),
            put(old.points.targets, y),
            put(old.points.rows, now + index.astype(now.dtype)),
            put(old.points.mask, added),
        )
        new = SubsetPosterior(
            points,
            old.weights + jnp.where(added, surprise, 0) @ borders,
            put(old.whitener, borders),
            old.precision + squared_norms(borders, 0),
            put(old.noise, noise),
            old.edits,
        )
        count = taken.sum(dtype=now.dtype)
        return State(self, now + count, new), info, count
