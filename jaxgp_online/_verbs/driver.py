"""The tuned path over many rows: blocks where rows are easy, single steps where they are not."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .._base.control import precise
from .._base.rows import Field, Rows
from .._methods import Info, State, points_of

_LULL_ROWS = 6  # about what a block costs, in single steps
ALONE = -1  # the place of a row that no block took


@precise
def one_step(state: State, row: Rows) -> tuple[State, Info]:
    return state.model.step(state, row)


@precise
def one_block(state: State, rows: Rows, tested: bool = False) -> tuple[State, Info, Array]:
    return state.model.step_block(state, rows, tested)


def run(state: State, rows: Rows, count: Field) -> tuple[State, Info]:
    """What scanning `one_step` over the first `count` rows gives. The rest must be invalid."""
    return _run(state, rows, count)[:2]


def _run(state: State, rows: Rows, count: Field) -> tuple[State, Info, Array]:
    size, length = state.model.method.block_size, rows.length
    rows = rows.padded(length + size)
    filled = state.model.method.screened(rows).filled(jnp.zeros(rows.inputs.shape[1], state.dtype))

    def record(log: tuple, info: Info, places: Array, start: Array) -> tuple:
        def write(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(
                whole, part.reshape(-1, *whole.shape[1:]), start, 0
            )

        return jax.tree.map(write, log, (info, places))

    def step_block(carry: tuple) -> tuple:
        state, log, start, _ = carry
        block = jax.tree.map(lambda field: lax.dynamic_slice_in_dim(field, start, size), filled)
        state, info, taken = one_block(state, block)
        taken, places = taken.astype(start.dtype), jnp.arange(size, dtype=start.dtype)
        return state, record(log, info, places, start), start + taken, taken

    def took_all(carry: tuple) -> Array:
        return (carry[3] == size) & (carry[2] < count)

    def blocks_then_steps(carry: tuple) -> tuple:
        state, log, start, _ = lax.while_loop(took_all, step_block, (*carry, jnp.int32(size)))
        # While admissions come thick and fast, blocks are mostly wasted: wait for a lull.
        hard = (start - carry[2]) < _LULL_ROWS

        def step(carry: tuple) -> tuple:
            state, log, index, left = carry
            state, info = one_step(state, rows.take(index))
            admitted = points_of(state).holds(state.num_seen - 1)
            left = jnp.where(hard & admitted, _LULL_ROWS, left - 1)
            return state, record(log, info, jnp.int32(ALONE), index), index + 1, left

        carry = state, log, start, jnp.where(hard, _LULL_ROWS, 1).astype(jnp.int32)
        return lax.while_loop(lambda carry: (carry[3] > 0) & (carry[2] < count), step, carry)[:3]

    carry = state, (blank_info(rows), jnp.zeros(rows.length, jnp.int32)), jnp.int32(0)
    state, log, _ = lax.while_loop(lambda carry: carry[2] < count, blocks_then_steps, carry)
    info, places = jax.tree.map(lambda column: column[:length], log)
    return state, info, places


def blank_info(rows: Rows) -> Info:
    moments, codes = jnp.zeros_like(rows.targets), jnp.zeros(rows.length, jnp.int32)
    return Info(moments, moments, jnp.zeros_like(rows.weights), codes, codes)


@custom_vmap
def run_recorded(state: State, rows: Rows) -> tuple[State, Info, Array]:
    """`run` on all rows, which also gives each row's place in the block that took it."""
    return _run(state, rows, rows.length)


@run_recorded.def_vmap
def _run_streams(count: int, batched: list, *arguments: State | Rows) -> tuple:
    """Streams branch at different rows, so in lockstep each would pay for all of their branches.

    A CPU takes them one after another. An accelerator is better filled by the lockstep scan.
    """

    def lane(index: Array) -> tuple[State, Info, Array]:
        picked = jax.tree.map(lambda a, b: a[index] if b else a, list(arguments), list(batched))
        if on_cpu:
            return run_recorded(*picked)
        return *lax.scan(one_step, *picked), jnp.full(picked[1].length, ALONE, jnp.int32)

    on_cpu, lanes = jax.default_backend() == "cpu", jnp.arange(count)
    results = lax.map(lane, lanes) if on_cpu else jax.vmap(lane)(lanes)
    return results, jax.tree.map(lambda _: True, results)
