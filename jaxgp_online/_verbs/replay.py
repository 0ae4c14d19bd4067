"""Derivatives of a stream. The driver's loops have no reverse mode, so a scan replays its turns."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.control import when
from .._base.rows import Rows
from .._methods import Info, State
from . import driver


@jax.custom_jvp
def run_traced(state: State, rows: Rows) -> tuple[State, Info]:
    """`driver.run` on all rows, in a form that `vmap` and `grad` can transform."""
    return driver.run_recorded(state, rows)[:2]


@run_traced.defjvp
def _run_jvp(primals: tuple, tangents: tuple) -> tuple:
    return jax.jvp(_replay, primals, tangents)


class _Turns(NamedTuple):
    start: Array
    count: Array
    alone: Array


def _remat(f):
    return jax.checkpoint(f, prevent_cse=False)


def _replay(state: State, rows: Rows) -> tuple[State, Info]:
    size, length = state.model.method.block_size, rows.length
    _, info, places = driver.run_recorded(*lax.stop_gradient((state, rows)))
    side = math.isqrt(length - 1) + 1
    edges = jnp.nonzero(places <= 0, size=side**2 + 1, fill_value=length)[0]
    turns = _Turns(edges[:-1], jnp.diff(edges), places[edges[:-1]] == driver.ALONE)
    offsets = jnp.arange(size, dtype=edges.dtype)
    blank = driver.blank_info(rows.take(offsets))[:3]

    def turn(state, item):
        block, is_step, is_block = item

        def step(carry):
            state, info = driver.one_step(carry[0], block.take(0))
            return state, tuple(b.at[0].set(a) for a, b in zip(info[:3], blank))

        def blocked(carry):
            state, info, _ = driver.one_block(carry[0], block, tested=True)
            return state, info[:3]

        return when(is_step, _remat(step), when(is_block, _remat(blocked), (state, blank)))

    def lap(carry, turns):
        def run(carry):
            state, log = carry
            used = offsets[None, :] < turns.count[:, None]
            index = turns.start[:, None] + jnp.where(used, offsets[None, :], 0)
            blocks = rows.take(index)
            blocks = blocks._replace(valid=blocks.valid & used)
            live = turns.count > 0
            state, scores = lax.scan(_remat(turn), state, (blocks, live & turns.alone, live & ~turns.alone))
            index = jnp.where(used, index, length)
            return state, tuple(a.at[index].add(b, mode="drop") for a, b in zip(log, scores))

        return when(turns.count[0] > 0, _remat(run), carry), None

    laps = jax.tree.map(lambda a: a.reshape(side, side), turns)
    (state, scores), _ = lax.scan(_remat(lap), (state, driver.blank_info(rows)[:3]), laps)
    return state, Info(*scores, *info[3:])
