"""The exact GP, grown a row at a time."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from .._base.control import when
from .._base.linalg import restrict, sound_pivots, squared_norms
from .._base.parameters import Values
from .._base.rows import Rows
from ..kernels import Kernel
from ..likelihoods import Likelihood
from .contract import Block, Forecast, Method, code
from .observation import Mean
from .state import Site, State, Status
from .subset import ExactPosterior, SubsetMethod


class ExactGP(SubsetMethod):
    """The reference: the exact posterior of at most `capacity` rows.

    A further row is an error. Inside a trace, where nothing can be raised, it is predicted but
    skipped, and gets `Status.FULL`. Each row costs O(capacity^2), so choose a capacity near the
    number of rows.
    """

    def __init__(
        self,
        kernel: Kernel,
        noise_variance: Values = 0.1,
        *,
        capacity: int = 2000,
        mean: Mean | None = None,
        likelihood: Likelihood | None = None,
    ) -> None:
        Method.__init__(self, capacity, kernel, noise_variance, None, mean, likelihood)

    @property
    def slots(self) -> int:
        return self.capacity

    @property
    def works_in_place(self) -> bool:
        return False

    def shrink(self, posterior: ExactPosterior, now: Array) -> ExactPosterior:
        return posterior  # packing keeps the first rows, as a single stream would

    def merge(self, states: Sequence[State]) -> State:
        merged = super().merge(states)
        if len(states) == 1:
            return merged
        return State(self, merged.size.astype(merged.num_seen.dtype), merged._posterior)

    def learn(
        self, posterior: ExactPosterior, forecast: Forecast, row: Rows, site: Site
    ) -> tuple[ExactPosterior, Array]:
        room = posterior.points.size < self.capacity
        posterior = when(row.valid & room, lambda p: self.append(p, forecast, row, site), posterior)
        return posterior, jnp.where(room, code(Status.ADDED), code(Status.FULL))

    def learn_block(self, old: ExactPosterior, rows: Rows) -> Block:
        """`append` for a block: the Cholesky factor of its covariance orders the rows."""
        index = jnp.arange(rows.length, dtype=jnp.int32)
        room = old.points.size + index < self.capacity
        forecast = self.forecast(old, rows.inputs, rows.numbers)
        prior = self.gram(rows.inputs, rows.inputs)
        joint = restrict(prior - forecast.explained @ forecast.explained.T, room & rows.valid)
        apart = jnp.where(room & rows.valid, 0, forecast.variance)  # such rows inform no other
        turns = self.in_turn(rows, forecast.mean, joint, apart, self._least_noise(forecast.prior))

        size = jnp.minimum(old.points.size + index + 1, self.capacity)
        status = jnp.where(room, code(Status.ADDED), code(Status.FULL))
        info = self.block_info(rows, turns.mean, turns.variance + apart, size, status)
        sound = (~room | sound_pivots(turns.factor, forecast.prior)) & turns.are_finite(info)

        def commit(taken: Array) -> ExactPosterior:
            added = taken & room
            slots = jnp.where(added, old.points.size + index, self.capacity)  # the rest are dropped
            borders = (-forecast.explained @ old.whitener).at[index, slots].set(1, mode="drop")
            borders = jnp.where(added[:, None], restrict(turns.inverse, added) @ borders, 0)
            return ExactPosterior(
                old.points.insert(slots, rows, turns.sites),
                old.weights + turns.surprise_of(added).T @ borders,
                old.whitener.at[slots].set(borders, mode="drop"),
                old.precision + squared_norms(borders, 0),
                old.noise.at[slots].set(turns.noise, mode="drop"),
                old.edits,
            )

        return Block(info, sound & (room == room[0]), commit)
