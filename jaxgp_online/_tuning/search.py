"""Tuning with no settings, outside a trace: for the estimators and the command.

The rows are in NumPy and all valid, and their targets are centred.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from .._base.control import compiled
from .._base.rows import Field, Rows
from .._methods import Method, State, evidence, points_of
from .._methods.sogp.variational import start_on, variational_bound
from ..kernels._base import finest_scale
from .loop import Search, minimise
from .quasi_newton import QUASI_NEWTON, has_converged
from .space import Names, Space, best_start, map_named, names_of, shifted, split

_PADDED_LENGTHS = (64, 256, 512, 1024)  # few, since each is compiled
_SCREENING_ROWS = 256  # enough to rank starts, at an eighth of the cost of 512
_EVALUATIONS = 20  # of the exact likelihood, in one climb; most end sooner
_NOISE_FLOOR = 1e-7  # of the targets' variance: a thousand nuggets
_PERIOD_STRIDE = 0.005  # an error in a period builds up with every cycle
# A position affects fewer rows than a hyperparameter does, so it is given a longer stride.
_POSITION_STRIDE = 1.5
_SPARSE_STRIDE = 0.1  # its start is good already, and its many rows make the optimum narrow


class _Chart(NamedTuple):
    """Coordinates around a start, in which a step of 1 matters about equally along each."""

    space: Space
    method: Method
    basis: Any = None  # `Points`, if they move too
    reach: Field = None  # of a move of the basis, along each input

    def origin(self) -> tuple[Method, Array | None]:
        return self.space.free(self.method), self.basis and self.basis.columns

    def at(self, vector: Array) -> "_Chart":
        free, columns = origin = self.origin()
        steps, moves = ravel_pytree(origin)[1](vector * (_SPARSE_STRIDE if self.basis else 1))
        steps = map_named(lambda name, s: s * _PERIOD_STRIDE if name == "period" else s, steps)
        basis = self.basis and self.basis._replace(columns=columns + self.reach[:, None] * moves)
        return self._replace(method=self.space.model(optax.tree.add(free, steps)), basis=basis)


def space_around(centre: Method, target_variance: float, fixed: Names = ()) -> Space:
    trained, held = split(centre, fixed)
    floor = np.float64(_NOISE_FLOOR * target_variance)
    return Space(held, floor, trained.kernel, centre.log_noise_variance)


def nearest_space(spaces: Sequence[Space], method: Method) -> Space:
    """The one whose prior finds `method` likeliest."""
    return min(spaces, key=lambda s: float(_penalty(s, method))) if spaces[1:] else spaces[0]


def tune_exactly(
    spaces: Space | Sequence[Space],
    current: Method,
    rows: Rows,
    *,
    restarts: bool = True,
    roughly: bool = False,
) -> Method:
    """The exact GP's optimum, from `current` and from `restarts`. Shuffle the rows.

    To find it `roughly` is enough if it only starts another search.
    """
    evaluations = _EVALUATIONS // 2 if roughly else _EVALUATIONS
    spaces = [spaces] if isinstance(spaces, Space) else spaces
    rows = rows.padded(next(length for length in _PADDED_LENGTHS if length >= rows.length))
    few = rows.take(slice(_SCREENING_ROWS))
    starts = [_Chart(nearest_space(spaces, current), current)]
    if not restarts:
        return _climb(starts, rows, evaluations)[1].method
    for space in spaces:
        start = _Chart(space, _best_start(space, current, few)[0])
        starts.append(_climb([start], few, evaluations)[1])
    loss, best = _climb(starts, rows, evaluations)
    space = best.space
    # A local optimum is most often too smooth, so each part of the kernel tries to be rougher.
    for part in names_of(current, "lengthscale"):
        rougher = shifted(shifted(best.method, part, -np.log(3)), "noise_variance", -np.log(1.5))
        new_loss, new = _climb([_Chart(space, rougher)], rows, evaluations)
        loss, best = (new_loss, new) if new_loss < loss else (loss, best)
    return best.method


def tune_sparsely(space: Space, starts: list[State], rows: Rows, evaluations: int) -> State:
    """An empty state with a dictionary, from the best start, on the bound of padded `rows`."""
    deviation, charts = np.std(rows.inputs[rows.valid], axis=0), []
    for state in jax.device_get(starts):
        reach = np.minimum(finest_scale(state.model.kernel, len(deviation)), 3 * deviation)
        charts.append(_Chart(space, state.model, points_of(state), _POSITION_STRIDE * reach))
    _, best = _climb(charts, rows, evaluations)
    return empty_on(best.method, best.basis)


def _climb(starts: list[_Chart], rows: Rows, evaluations: int) -> tuple[float, _Chart]:
    """The least loss found from the best of `starts`, and where."""
    if len(starts) > 1:
        starts = [min(starts, key=lambda start: _climb([start], rows, 1)[0])]
    chart, rows = jax.device_put((starts[0], rows))
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(jax.eval_shape(_Chart.origin, chart)))
    loss, vector = descend(Partial(_loss, chart, rows), np.zeros(size), evaluations)
    return loss, jax.device_get(_at(chart, vector))


def descend(loss: Partial, vector: Field, evaluations: int) -> tuple[float, Array]:
    """The least of `loss(vector, step)`, which is a negative log likelihood, and where it lies."""
    search, _ = minimise(QUASI_NEWTON, loss, _begin(vector), evaluations, watch=has_converged)
    return float(search.best_loss), search.best


def _loss(chart: _Chart, rows: Rows, vector: Array, _: Array) -> Array:
    method = chart.at(vector).method
    if chart.basis is None:
        return chart.space.penalty(method) - evidence.exact(method, rows)
    return chart.space.penalty(method) - variational_bound(lambda v: chart.at(v)[1:3], vector, rows)


@compiled
def _begin(vector: Array) -> Search:
    return Search.at(vector, QUASI_NEWTON.init(vector))


_at, _best_start = compiled(_Chart.at), compiled(best_start, threads=False)
_penalty, empty_on = compiled(Space.penalty), compiled(start_on)
