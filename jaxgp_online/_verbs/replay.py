"""Derivatives of a stream. The driver's loops have no reverse mode, so a scan replays its turns."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.control import recomputed, when
from .._base.rows import Rows
from .._base.surrogate import one_by_one, with_surrogate
from .._methods import Info, State
from . import driver

_FEW_ROWS = 1500  # up to here, blocks save a whole `fit` less time than they take to compile
_FEW_ENTRIES = 2**22  # in a matrix for each row: so few that a gradient may keep them all

Scores = tuple[Array, ...]  # the fields of `Info` that have derivatives


class _Turns(NamedTuple):
    """The driver's calls of `one_step` and `one_block` that took any rows, and then empty ones."""

    start: Array
    taken: Array
    alone: Array

    @classmethod
    def of(cls, places: Array, most: int) -> "_Turns":
        edges = jnp.nonzero(places <= 0, size=most + 1, fill_value=len(places))[0]
        return cls(edges[:-1], jnp.diff(edges), places[edges[:-1]] == driver.ALONE)


def run_traced(state: State, rows: Rows) -> tuple[State, Info]:
    """`driver.run` on all rows, in a form that `vmap` and `grad` can transform."""
    surrogate = _scan if rows.length <= _FEW_ROWS else _replay
    over_lanes = one_by_one if jax.default_backend() == "cpu" else jax.vmap
    run = with_surrogate(lambda *both: driver.run_recorded(*both)[:2], surrogate, over_lanes)
    return run(state, rows)


def _scan(state: State, rows: Rows) -> tuple[State, Info]:
    """Row by row. A gradient keeps a state for each, or else about 2 sqrt(rows) states."""
    scan = functools.partial(lax.scan, recomputed(driver.one_step))
    if rows.length * state.model.method.slots**2 <= _FEW_ENTRIES:
        return scan(state, rows)
    state, info = lax.scan(recomputed(scan), state, rows.blocks(_root(rows.length)))
    return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: rows.length], info)


def _root(count: int) -> int:
    return math.isqrt(count - 1) + 1


def _replay(state: State, rows: Rows) -> tuple[State, Info]:
    """There are at most as many turns as rows: sqrt(rows) laps of as many turns each.

    A gradient keeps the state before each lap, and before each turn of one lap. Most laps are
    empty, and skipped.
    """
    _, info, places = driver.run_recorded(*lax.stop_gradient((state, rows)))
    side = _root(rows.length)
    laps = jax.tree.map(lambda field: field.reshape(side, side), _Turns.of(places, side**2))

    def lap_if_any(carry: tuple, turns: _Turns) -> tuple[tuple, None]:
        lap = recomputed(functools.partial(_lap, rows, turns))
        return when(turns.taken[0] > 0, lap, carry), None

    start = state, driver.blank_info(rows)[:3]
    (state, scores), _ = lax.scan(recomputed(lap_if_any), start, laps)
    return state, Info(*scores, *info[3:])


def _lap(rows: Rows, turns: _Turns, carry: tuple) -> tuple[State, Scores]:
    """Replay `turns`, and enter their scores in the whole stream's log."""
    state, log = carry
    offsets = jnp.arange(state.model.method.block_size, dtype=turns.start.dtype)[None, :]
    used = offsets < turns.taken[:, None]
    # A turn's first row stands in for those that it left, which could put NaN in a gradient.
    index = turns.start[:, None] + jnp.where(used, offsets, 0)
    blocks = rows.take(index)
    blocks = blocks._replace(valid=blocks.valid & used)
    kinds = used[:, 0] & turns.alone, used[:, 0] & ~turns.alone
    state, scores = lax.scan(recomputed(_turn), state, (blocks, *kinds))
    index = jnp.where(used, index, rows.length)
    return state, jax.tree.map(lambda a, b: a.at[index].add(b, mode="drop"), log, scores)


def _turn(state: State, turn: tuple[Rows, Array, Array]) -> tuple[State, Scores]:
    rows, is_step, is_block = turn
    blank: Scores = driver.blank_info(rows)[:3]

    def step(carry: tuple) -> tuple[State, Scores]:
        state, info = driver.one_step(carry[0], rows.take(0))
        return state, jax.tree.map(lambda a, b: a.at[0].set(b), blank, info[:3])

    def block(carry: tuple) -> tuple[State, Scores]:
        state, info, _ = driver.one_block(carry[0], rows, tested=True)
        return state, info[:3]

    return when(is_step, recomputed(step), when(is_block, recomputed(block), (state, blank)))
