"""The tuned path over many rows: blocks where rows are easy, single steps where they are not."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .._base.control import precise
from .._base.rows import Field, Rows
from .._methods import Info, State, points_of

_LULL_ROWS = 6  # about what a block costs, in single steps


@precise
def one_step(state: State, row: Rows) -> tuple[State, Info]:
    return state.model.step(state, row)


@precise
def run(state: State, rows: Rows, count: Field) -> tuple[State, Info]:
    """What scanning `one_step` over the first `count` rows gives. The rest must be invalid."""
    size, length = state.model.method.block_size, rows.length
    rows = rows.padded(length + size)
    filled = state.model.method.screened(rows).filled(jnp.zeros(state.num_features, state.dtype))

    def record(log: Info, info: Info, start: Array) -> Info:
        def write(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(
                whole, part.reshape(-1, *whole.shape[1:]), start, 0
            )

        return jax.tree.map(write, log, info)

    def step_block(carry: tuple) -> tuple:
        state, log, start, _ = carry
        block = jax.tree.map(lambda field: lax.dynamic_slice_in_dim(field, start, size), filled)
        numbers = state.num_seen + jnp.arange(size, dtype=state.num_seen.dtype)
        state, info, taken = state.model.step_block(state, block._replace(numbers=numbers))
        taken = taken.astype(start.dtype)
        return state, record(log, info, start), start + taken, taken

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
            return state, record(log, info, index), index + 1, left

        carry = state, log, start, jnp.where(hard, _LULL_ROWS, 1).astype(jnp.int32)
        return lax.while_loop(lambda carry: (carry[3] > 0) & (carry[2] < count), step, carry)[:3]

    carry = state, blank_info(rows), jnp.int32(0)
    state, log, _ = lax.while_loop(lambda carry: carry[2] < count, blocks_then_steps, carry)
    return state, Info(*(column[:length] for column in log))


def blank_info(rows: Rows) -> Info:
    moments, codes = jnp.zeros_like(rows.targets), jnp.zeros(rows.length, jnp.int32)
    return Info(moments, moments, jnp.zeros_like(rows.weights), codes, codes)


@custom_vmap
def _run_batchable(state: State, rows: Rows) -> tuple[State, Info]:
    return run(state, rows, rows.length)


@_run_batchable.def_vmap
def _run_streams(count: int, batched: list, *arguments: State | Rows) -> tuple:
    """Streams branch at different rows, so in lockstep each would pay for all of their branches.

    A CPU takes them one after another. An accelerator is better filled by the lockstep scan.
    """

    def lane(index: Array) -> tuple[State, Info]:
        picked = jax.tree.map(lambda a, b: a[index] if b else a, list(arguments), list(batched))
        return _run_batchable(*picked) if on_cpu else lax.scan(one_step, *picked)

    on_cpu, lanes = jax.default_backend() == "cpu", jnp.arange(count)
    results = lax.map(lane, lanes) if on_cpu else jax.vmap(lane)(lanes)
    return results, jax.tree.map(lambda _: True, results)


@jax.custom_jvp
def run_traced(state: State, rows: Rows) -> tuple[State, Info]:
    """`run` on all rows, in a form that `vmap` and `grad` can transform."""
    return _run_batchable(state, rows)


@run_traced.defjvp
def _run_jvp(primals: tuple, tangents: tuple) -> tuple:
    """A `while_loop` has no reverse mode, so derivatives come from the plain scan."""
    return jax.jvp(_checkpointed_scan, primals, tangents)


def _checkpointed_scan(state: State, rows: Rows) -> tuple[State, Info]:
    """`lax.scan` over rows, whose gradient keeps about 2 sqrt(rows) states."""

    def scan_block(state: State, block: Rows) -> tuple[State, Info]:
        return lax.scan(jax.checkpoint(one_step, prevent_cse=False), state, block)

    blocks = rows.blocks(math.isqrt(rows.length - 1) + 1)
    state, outputs = lax.scan(jax.checkpoint(scan_block, prevent_cse=False), state, blocks)
    return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: rows.length], outputs)
