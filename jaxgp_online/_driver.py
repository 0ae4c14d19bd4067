"""The tuned path over many rows: blocks where rows are easy, single steps where they are not."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ._control import checkpointed_scan
from ._linalg import precise
from ._state import Info, State

_LULL_ROWS = 6


def compiler_options(in_place: bool) -> dict[str, Any]:
    """Options for the outermost `jit` around these loops; an inner one takes none."""
    # XLA would split each pass over a matrix across CPU threads, which cost more to wake.
    options: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if not in_place and jax.__version_info__ < (0, 11):
        # The older emitters compile faster, but do not vectorise a pass that works in place.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


@precise
def one_step(state: State, row: tuple[Array, Array]) -> tuple[State, Info]:
    return state.model._step(state, *row)


@precise
def run(state: State, X: Array, y: Array, count: Any) -> tuple[State, Info]:
    """What scanning `one_step` over the first `count` rows gives. Later info is meaningless."""
    size, length = state.model._block_size, len(y)
    X, y = jnp.pad(X, ((0, size), (0, 0))), jnp.pad(y, (0, size))
    usable = jnp.isfinite(X).all(axis=1) & jnp.isfinite(y) & (jnp.arange(length + size) < count)
    clean = jnp.where(usable[:, None], X, 0), jnp.where(usable, y, 0), usable

    def record(log: Info, info: Info, start: Array) -> Info:
        pairs = zip(log, info, strict=True)
        return Info(*(lax.dynamic_update_slice(a, b.reshape(-1), [start]) for a, b in pairs))

    def skim(carry: tuple) -> tuple:
        state, log, start, _ = carry
        block = (lax.dynamic_slice_in_dim(rows, start, size) for rows in clean)
        state, info, taken = state.model._skim(state, *block)
        taken = taken.astype(start.dtype)
        return state, record(log, info, start), start + taken, taken

    def skim_then_step(carry: tuple) -> tuple:
        state, log, start, _ = lax.while_loop(
            lambda carry: (carry[3] == size) & (carry[2] < count), skim, (*carry, jnp.int32(size))
        )
        # While admissions come thick and fast, blocks are mostly wasted: wait for a lull.
        hard = (start - carry[2]) < _LULL_ROWS

        def step(carry: tuple) -> tuple:
            state, log, index, left = carry
            state, info = one_step(state, (X[index], y[index]))
            left = jnp.where(hard & state._kept_last_row, _LULL_ROWS, left - 1)
            return state, record(log, info, index), index + 1, left

        carry = state, log, start, jnp.where(hard, _LULL_ROWS, 1).astype(jnp.int32)
        return lax.while_loop(lambda carry: (carry[3] > 0) & (carry[2] < count), step, carry)[:3]

    blank, codes = jnp.zeros_like(y), jnp.zeros(y.shape, jnp.int32)
    carry = state, Info(blank, blank, blank, codes, codes), jnp.int32(0)
    state, log, _ = lax.while_loop(lambda carry: carry[2] < count, skim_then_step, carry)
    return state, Info(*(column[:length] for column in log))


def _run_all(state: State, X: Array, y: Array) -> tuple[State, Info]:
    return run(state, X, y, len(y))


_run_batchable = custom_vmap(_run_all)


@_run_batchable.def_vmap
def _run_streams(count: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
    """Streams branch at different rows, so in lockstep each would pay for all of their branches.

    A CPU takes them one after another. An accelerator is better filled by the lockstep scan.
    """

    def lane(index: Array) -> tuple[State, Info]:
        picked = jax.tree.map(lambda a, b: a[index] if b else a, list(arguments), list(batched))
        state, X, y = picked
        return _run_batchable(state, X, y) if on_cpu else lax.scan(one_step, state, (X, y))

    on_cpu, lanes = jax.default_backend() == "cpu", jnp.arange(count)
    results = lax.map(lane, lanes) if on_cpu else jax.vmap(lane)(lanes)
    return results, jax.tree.map(lambda _: True, results)


@jax.custom_jvp
def run_traced(state: State, X: Array, y: Array) -> tuple[State, Info]:
    """`run` on all rows, in a form that `vmap` and `grad` can transform."""
    return _run_batchable(state, X, y)


@run_traced.defjvp
def _run_jvp(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """A `while_loop` has no reverse mode, so derivatives come from the plain scan."""
    return jax.jvp(lambda *arguments: checkpointed_scan(one_step, *arguments), primals, tangents)
