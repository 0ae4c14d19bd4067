"""Derivatives of a stream. The driver's loops have no reverse mode, so scans take its turns."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.control import chosen, recomputed, when
from .._base.rows import Rows
from .._base.surrogate import anchored, one_by_one, with_surrogate
from .._methods import Info, State, points_of
from . import driver

_FEW_ROWS = 1500  # up to here, blocks save a whole `fit` less time than they take to compile
_FEW_ENTRIES = 2**22  # in a matrix for each row: so few that a gradient may keep them all

Place = tuple[State, Array, Array]  # the state, the next row, and the steps due before a block


def run_traced(state: State, rows: Rows) -> tuple[State, Info]:
    """`driver.run` on all rows, in a form that `vmap` and `grad` can transform.

    Streams branch at different rows, so in lockstep each pays for all of their branches. A CPU
    takes them one after another. An accelerator is better filled by the lockstep scan.
    """
    surrogate = _by_rows if rows.length <= _FEW_ROWS else _by_turns
    if jax.default_backend() == "cpu":
        return with_surrogate(driver.run, surrogate, one_by_one)(state, rows)
    return with_surrogate(driver.run, surrogate, None)(state, rows)


def _by_rows(state: State, rows: Rows) -> tuple[State, Info]:
    """A gradient keeps a state for each row, or else about 2 sqrt(rows) states."""
    scan = functools.partial(lax.scan, recomputed(driver.one_step))
    if rows.length * state.model.method.slots**2 <= _FEW_ENTRIES:
        return scan(state, rows)
    state, info = lax.scan(recomputed(scan), state, rows.blocks(_root(rows.length)))
    return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: rows.length], info)


def _root(count: int) -> int:
    return math.isqrt(count - 1) + 1


def _by_turns(state: State, rows: Rows) -> tuple[State, Info]:
    """Laps of turns, each a step or a block. Most laps come after the last row, and are skipped.

    A gradient keeps the state before each lap, and before each turn of one lap.
    """
    length, log = rows.length, driver.blank_info(rows)
    side = _root(driver.most_turns(length))
    rows = rows.padded(length + side * state.model.method.block_size)

    def lap(carry: tuple[Place, Info]) -> tuple[Place, Info]:
        (state, start, due), log = carry
        near = driver.window(rows, start, rows.length - length)
        turn = recomputed(lambda place, _: _turn(near, length - start, place))
        place = state, jnp.zeros_like(start), due
        (state, taken, due), (info, index) = lax.scan(turn, place, length=side)
        index = jnp.where(index < 0, length, start + index)
        log = jax.tree.map(lambda a, b: a.at[index].add(b, mode="drop"), log, info)
        return (state, start + taken, due), log

    def lap_if_any(carry: tuple[Place, Info], _: None) -> tuple[tuple[Place, Info], None]:
        return when(carry[0][1] < length, recomputed(lap), carry), None

    carry = (state, jnp.int32(0), jnp.int32(0)), log
    (state, _, _), log = lax.scan(recomputed(lap_if_any), carry, length=side)[0]
    return state, log


def _turn(rows: Rows, count: Array, place: Place) -> tuple[Place, tuple[Info, Array]]:
    """The next place, and a block's worth of info with the rows that it describes, or -1."""
    (state, start, due), size = place, place[0].model.method.block_size
    rows, offsets = driver.window(rows, start, size), jnp.arange(size, dtype=start.dtype)

    def step(before: State, rows: Rows) -> tuple[State, Info, Array, Array]:
        state, info = driver.one_step(before, rows.take(0))
        info = jax.tree.map(lambda field: jnp.broadcast_to(field, (size, *field.shape)), info)
        return state, info, jnp.ones_like(start), driver.due_after_step(due, before, state)

    def block(state: State, rows: Rows) -> tuple[State, Info, Array, Array]:
        rows, stand_in = state.model.method.screened(rows), points_of(state).anchor
        *values, taken = driver.one_block(*lax.stop_gradient((state, rows.filled(stand_in))))
        # The rows that it left could put NaN in a gradient, so one comes from the others alone.
        tested = rows._replace(valid=offsets < taken).filled(stand_in)
        state, info = anchored(tuple(values), driver.one_block(state, tested, tested=True)[:2])
        return state, info, taken, driver.due_after_block(due, taken, size)

    alone = chosen((due > 0) | (start >= count))  # past the end, a step on padding does nothing
    state, info, taken, due = lax.cond(alone, recomputed(step), recomputed(block), state, rows)
    taken = chosen(taken)
    return (state, start + taken, due), (info, jnp.where(offsets < taken, start + offsets, -1))
