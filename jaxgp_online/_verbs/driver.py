"""The tuned path over many rows: blocks where rows are easy, single steps where they are not."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.control import precise
from .._base.rows import Field, Rows
from .._methods import Info, State, points_of

_LULL_ROWS = 6  # about what a block costs, in single steps
_AFTER_FULL_BLOCK = -1  # in place of a number of steps that are due


@precise
def one_step(state: State, row: Rows) -> tuple[State, Info]:
    return state.model.step(state, row)


@precise
def one_block(state: State, rows: Rows, tested: bool = False) -> tuple[State, Info, Array]:
    state, info, taken = state.model.step_block(state, rows, tested)
    return state, info, taken.astype(jnp.int32)


def due_after_block(due: Array, taken: Array, size: int) -> Array:
    """The steps to take next. While admissions come thick and fast, they wait for a lull."""
    is_busy = (due != _AFTER_FULL_BLOCK) & (taken < _LULL_ROWS)
    steps = jnp.where(taken == size, _AFTER_FULL_BLOCK, jnp.where(is_busy, _LULL_ROWS, 1))
    return steps.astype(due.dtype)


def due_after_step(due: Array, before: State, after: State) -> Array:
    was_kept = points_of(after).holds(before.num_seen)
    return jnp.where((due > 1) & was_kept, _LULL_ROWS, due - 1)


def most_turns(length: int) -> int:
    """Of steps and blocks. A block that takes no row follows a full one, or precedes a lull."""
    return length + length // _LULL_ROWS + 1


def window(rows: Rows, start: Array, size: int) -> Rows:
    return jax.tree.map(lambda field: lax.dynamic_slice_in_dim(field, start, size), rows)


def run(state: State, rows: Rows, count: Field = None) -> tuple[State, Info]:
    """What scanning `one_step` over the first `count` rows gives. The rest must be invalid."""
    size, length = state.model.method.block_size, rows.length
    rows, count = rows.padded(length + size), length if count is None else count
    filled = state.model.method.screened(rows).filled(jnp.zeros(rows.inputs.shape[1], state.dtype))

    def record(log: Info, info: Info, start: Array) -> Info:
        def write(whole: Array, part: Array) -> Array:
            part = part.reshape(-1, *whole.shape[1:])
            return lax.dynamic_update_slice_in_dim(whole, part, start, 0)

        return jax.tree.map(write, log, info)

    def block(carry: tuple) -> tuple:
        state, log, start, due = carry
        state, info, taken = one_block(state, window(filled, start, size))
        return state, record(log, info, start), start + taken, due_after_block(due, taken, size)

    def step(carry: tuple) -> tuple:
        before, log, start, due = carry
        state, info = one_step(before, rows.take(start))
        return state, record(log, info, start), start + 1, due_after_step(due, before, state)

    def blocks_then_steps(carry: tuple) -> tuple:
        carry = lax.while_loop(lambda carry: (carry[3] <= 0) & (carry[2] < count), block, carry)
        return lax.while_loop(lambda carry: (carry[3] > 0) & (carry[2] < count), step, carry)

    carry = state, blank_info(rows), jnp.int32(0), jnp.int32(0)
    state, log, *_ = lax.while_loop(lambda carry: carry[2] < count, blocks_then_steps, carry)
    return state, jax.tree.map(lambda column: column[:length], log)


def blank_info(rows: Rows) -> Info:
    moments, codes = jnp.zeros_like(rows.targets), jnp.zeros(rows.length, jnp.int32)
    return Info(moments, moments, jnp.zeros_like(rows.weights), codes, codes)
