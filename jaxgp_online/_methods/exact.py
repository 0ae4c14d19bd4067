"""The exact GP, grown a row at a time."""

import jax.numpy as jnp
from jax import Array

from .._base.control import leading, when
from .._base.linalg import cholesky, complete, invert_lower, sound_pivots, squared_norms
from .._base.parameters import Values
from .._base.rows import Rows
from ..kernels import Kernel
from .contract import Forecast, Method, block_info, code
from .state import Info, Status
from .subset import ExactPosterior, SubsetMethod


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
    def slots(self) -> int:
        return self.capacity

    def shrink(self, posterior: ExactPosterior, now: Array) -> ExactPosterior:
        return posterior  # packing keeps the first rows, as a single stream would

    def learn(
        self, posterior: ExactPosterior, forecast: Forecast, row: Rows
    ) -> tuple[ExactPosterior, Array]:
        room = posterior.points.size < self.capacity
        posterior = when(row.valid & room, lambda p: self._append(p, forecast, row), posterior)
        return posterior, jnp.where(room, code(Status.ADDED), code(Status.FULL))

    def learn_block(self, old: ExactPosterior, rows: Rows) -> tuple[ExactPosterior, Info, Array]:
        """`_append` for a block: the Cholesky factor of its covariance orders the rows."""
        X, y, now, usable = rows
        index = jnp.arange(len(y), dtype=jnp.int32)
        room = old.points.size + index < self.capacity
        forecast = self.forecast(old, X, now)
        noise = self._row_noise(forecast.prior)
        prior = self.gram(X, X) + jnp.diag(noise)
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

        new = ExactPosterior(
            old.points.insert(slots, rows),
            old.weights + jnp.where(added, surprise, 0) @ borders,
            old.whitener.at[slots].set(borders, mode="drop"),
            old.precision + squared_norms(borders, 0),
            old.noise.at[slots].set(noise, mode="drop"),
            old.edits,
        )
        return new, info, taken
