"""`absorb`: SOGP's cheap updates in large blocks, on one device or many."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from . import _rows
from ._control import in_blocks
from ._linalg import precise
from ._methods.sogp import SOGP
from ._parameters import is_traced
from ._state import State

_CPU_BLOCK_ROWS = 1024
_ACCELERATOR_BLOCK_ROWS = 32_768
_COUNT_BASE = 4096


def absorb(state: State, X: Any, y: Any) -> State:
    """Learn rows by cheap updates alone: SOGP's bulk path, with no output per row.

    The dictionary stays as it is, so it must be filled first, by `update` or by
    `init(model, dictionary=Z)`. Non-finite rows are skipped, and not counted in `num_seen`.

    If the rows of `X` are sharded over a device mesh, each device sums over its own, and the sums
    are reduced once. Every process must pass the same state. Outside `jit`, each gets back an
    ordinary state of its own, so it can go on without the others.
    """
    _rows.check_state(state)
    inner = state.model._unwrap(state)
    _check_absorbing(inner)
    if (sharding := _row_sharding(X)) is not None:
        learnt = _absorb_sharded(inner, X, y, sharding)
    else:
        X = _rows.as_inputs(inner, X)
        y = _rows.as_targets(inner, y, len(X))
        if len(y) == 0:
            return state
        sums = _sum_chunks(inner, X, y) if _rows.is_eager(inner, X, y) else _sums(inner, X, y)
        learnt = _apply(inner, *sums)
    return state.model._rewrap(state, learnt)


def _check_absorbing(state: State) -> None:
    if not isinstance(state.model, SOGP):
        raise TypeError(
            f"Only SOGP has cheap updates to absorb rows with. For {type(state.model).__name__}, "
            "use `update`."
        )
    if state.model.half_life is not None:
        raise ValueError("`absorb` takes rows in no order, so it cannot fade them. Use `update`.")
    mask = state._posterior.points.mask
    if not is_traced(mask) and not np.any(np.asarray(mask)):
        raise ValueError(
            "The dictionary is empty, so `absorb` would learn nothing. First `update` on some "
            "rows, or start from `init(model, dictionary=Z)`."
        )


def _block_rows() -> int:
    return _CPU_BLOCK_ROWS if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK_ROWS


def _block_sums(state: State, X: Array, y: Array) -> tuple[Array, Array]:
    # Squares must not overflow either, or one row would spoil the sums of all.
    usable = jnp.isfinite((X**2).sum(axis=1) + y**2 / state.model.noise_variance)
    X = jnp.where(usable[:, None], X, state._posterior.points.anchor[None, :])
    moments = state.model._moments(state._posterior, X, jnp.where(usable, y, 0), usable)
    return moments, usable.sum(dtype=state.num_seen.dtype)


@jax.jit
@precise
def _add_block(state: State, sums: Any, X: Array, y: Array) -> tuple[Array, Array]:
    return jax.tree.map(jnp.add, sums, _block_sums(state, X, y))


@jax.jit
@precise
def _sums(state: State, X: Array, y: Array) -> tuple[Array, Array]:
    size = _block_rows()
    first = _block_sums(state, X[:size], y[:size])
    if len(y) <= size:
        return first
    add = jax.checkpoint(lambda sums, block: (_add_block(state, sums, *block), None))
    return lax.scan(add, first, (in_blocks(X[size:], size), in_blocks(y[size:], size)))[0]


def _sum_chunks(state: State, X: np.ndarray, y: np.ndarray) -> tuple[Array, Array]:
    """`_sums` through blocks of one shape, so that all lengths share one compilation."""
    size, width = _block_rows(), state.model._slots + 1
    sums = jnp.zeros((width, width), state._dtype), jnp.zeros_like(state.num_seen)
    for start in range(0, len(y), size):
        block = (_rows.pad(rows[start : start + size], size) for rows in (X, y))
        sums = _add_block(state, sums, *block)
    return sums


@jax.jit
@precise
def _apply(state: State, moments: Array, count: Array) -> State:
    posterior = state.model._absorb(state._posterior, moments)
    return State(state.model, state.num_seen + count, posterior)


def _row_sharding(X: Any) -> NamedSharding | None:
    """How the rows of `X` are spread over a mesh, if they are."""
    if not isinstance(X, jax.Array) or X.ndim == 0:
        return None
    sharding = jax.typeof(X).sharding if is_traced(X) else X.sharding
    if not isinstance(sharding, NamedSharding):
        return None
    mesh, axes = sharding.mesh, next(iter(sharding.spec), None)
    if is_traced(X) and set(mesh.axis_types) == {AxisType.Auto} and mesh.size > 1:
        axes = mesh.axis_names  # a trace hides the layout, and XLA's own plan gathers all the rows
    return NamedSharding(mesh, PartitionSpec(axes)) if axes else None


def _absorb_sharded(state: State, X: Any, y: Any, sharding: NamedSharding) -> State:
    X = X[:, None] if X.ndim == 1 and state._num_features == 1 else X
    X, y = _rows.as_sharded_rows(state, X, y)
    if not _rows.is_eager(state, X, y):
        return _absorb_on_mesh(state, X, y, sharding)
    # Left on the mesh, the state would make every device repeat each later `update` and `predict`.
    learnt = _absorb_on_mesh(jax.device_get(state), X, y, sharding)
    return jax.device_put(jax.device_get(learnt))


@functools.partial(jax.jit, static_argnums=3)
def _absorb_on_mesh(state: State, X: Array, y: Array, sharding: NamedSharding) -> State:
    def on_device(state: State, X: Array, y: Array) -> State:
        moments, count = _sums(state, X, y)
        return _apply(state, *_reduce(moments, count, sharding.spec[0]))

    X, y = X.astype(state._dtype), y.reshape(-1).astype(state._dtype)
    if jax.typeof(X).sharding.spec[0]:
        X, y = jax.sharding.reshard((X, y), sharding)
    elif excess := -len(y) % sharding.mesh.size:
        X = jnp.pad(X, ((0, excess), (0, 0)))
        y = jnp.pad(y, (0, excess), constant_values=jnp.nan)
    mesh, rows, whole = sharding.mesh, sharding.spec, PartitionSpec()
    specs = (whole, rows, rows)
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=whole, check_vma=False)
    return mapped(state, X, y)


def _reduce(moments: Array, count: Array, axes: Any) -> tuple[Array, Array]:
    """Sum over devices in one message: the count rides as two digits that a float holds exactly."""
    digits = jnp.stack(jnp.divmod(count, _COUNT_BASE)).astype(moments.dtype)
    total = lax.psum(jnp.concatenate([moments.reshape(-1), digits]), axes)
    high, low = total[-2:].astype(count.dtype)
    return total[:-2].reshape(moments.shape), _COUNT_BASE * high + low
