"""A long stretch of rows, filtered as many short ones side by side.

With few states, a step's time is all overhead, which lanes share. A first pass finds what each lane
does to a state that is known exactly. Chaining those gives each lane's true start (Särkkä and
García-Fernández, "Temporal parallelization of Bayesian smoothers", 2021).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._base.rows import Rows
from .kalman import Belief, Moves

LANES = 128
Scan = Callable[[Belief, Moves, Rows], tuple[Belief, tuple]]


def in_lanes(scan: Scan, belief: Belief, moves: Moves, rows: Rows) -> tuple[Belief, tuple]:
    """What `scan` gives, for Gaussian noise, no prior mean, and a multiple of `LANES` rows."""
    (size, outputs), length = belief.mean.shape, rows.length
    moves, rows = jax.tree.map(lambda a: a.reshape(LANES, -1, *a.shape[1:]), (moves, rows))
    # Further outputs, whose targets are 0, follow how a lane's mean depends on its start.
    identity = jnp.eye(size, dtype=belief.mean.dtype)
    exact = Belief(jnp.concatenate([jnp.zeros_like(belief.mean), identity], axis=1), 0 * identity)
    targets = jnp.pad(rows.targets.reshape(LANES, -1, outputs), ((0, 0), (0, 0), (0, size)))
    ends, (_, _, seen) = jax.vmap(scan, (None, 0, 0))(exact, moves, rows._replace(targets=targets))
    slopes = seen.residual[..., outputs:] * seen.precision[..., None]
    products = (slopes[..., None] * seen.residual[..., None, :]).sum(1)

    def cross(start: Belief, lane: tuple[Belief, Array]) -> tuple[Belief, Belief]:
        (end, added), products = lane
        curvature, passage = products[:, outputs:], end[:, outputs:]
        covariance = jnp.linalg.solve(identity + start.covariance @ curvature, start.covariance)
        mean = start.mean - covariance @ (products[:, :outputs] + curvature @ start.mean)
        covariance = passage @ covariance @ passage.T + added
        return Belief(end[:, :outputs] + passage @ mean, (covariance + covariance.T) / 2), start

    belief, starts = lax.scan(cross, belief, (ends, products))
    results = jax.vmap(scan)(starts, moves, rows)[1]
    return belief, jax.tree.map(lambda a: a.reshape(length, *a.shape[2:]), results)
