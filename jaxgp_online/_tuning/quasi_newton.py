"""L-BFGS as an optax optimiser that spends one evaluation a step.

`optax.lbfgs` searches each line in an inner loop. That compiles the loss twice, and leaves the
number of evaluations unknown. Here a line search goes on over as many steps as it needs.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._base.control import select
from .loop import Search

_DIRECTIONS = optax.scale_by_lbfgs(memory_size=15)
_DECREASE, _CURVATURE = 1e-4, 0.9  # the usual constants of Wolfe's conditions
_NEGLIGIBLE_GAIN = 0.03  # in a log likelihood


class Line(NamedTuple):
    """The last point that lowered the loss enough, and the move to try from it."""

    origin: Array
    height: Array
    slope: Array
    move: Array
    memory: optax.ScaleByLBFGSState


def _init(vector: Array) -> Line:
    zeros = jnp.zeros_like(vector)
    return Line(vector, jnp.array(jnp.inf, vector.dtype), zeros, zeros, _DIRECTIONS.init(vector))


def _update(
    gradient: Array, line: Line, vector: Array, *, value: Array, **_: object
) -> tuple[Array, Line]:
    expected = line.slope @ (vector - line.origin)
    # The least of the parabola through both heights.
    share = jnp.clip(expected / (2 * (expected + line.height - value)), 0.1, 0.5)
    shorter = line._replace(move=share * line.move)
    longer = Line(vector, value, gradient, 3 * line.move, line.memory)
    direction, memory = _DIRECTIONS.update(gradient, line.memory, vector)
    turned = Line(vector, value, gradient, -direction, memory)
    travelled = vector - line.memory.params
    flatter = gradient @ travelled >= _CURVATURE * line.memory.updates @ travelled
    onwards = select(flatter | (line.memory.count == 0), turned, longer)
    line = select(value <= line.height + _DECREASE * expected, onwards, shorter)
    return line.origin + line.move - vector, line


def has_converged(search: Search, _: Array) -> bool:
    line = search.optimizer_state
    return 0 < -np.dot(line.slope, line.move) < _NEGLIGIBLE_GAIN


QUASI_NEWTON = optax.GradientTransformationExtraArgs(_init, _update)
