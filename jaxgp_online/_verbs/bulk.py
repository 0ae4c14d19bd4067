"""`absorb`: SOGP's cheap updates in large blocks, on one device or many."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from .._base.control import compiled, is_eager, is_traced
from .._base.parameters import cast_floats
from .._base.rows import Data, Rows, numbers, pad, shaped_inputs, shaped_targets, shaped_weights
from .._methods import State, layout_of, points_of, with_learnt, with_model
from .._methods.sogp import SOGP, bulk
from .checks import check_state, rows_for, warn_of_partial_targets
from .gradients import shaped_gradients, with_gradients
from .stream import stream

_COUNT_BASE = 4096

Sums = tuple[Array, Array]

_moments = compiled(bulk.moments, static=(2,))
_add = compiled(lambda first, second: jax.tree.map(jnp.add, first, second))
_apply = compiled(bulk.absorb_moments, static=(3,))


def absorb(
    state: State, X: Data, y: Data, weights: Data = None, *, gradients: Data = None
) -> State:
    """Learn rows by cheap updates alone: SOGP's bulk path, with no output per row.

    The dictionary stays as it is, so it must be filled first, by `update` or by
    `init(model, dictionary=Z)`. Rows that `update` would skip are not counted in `num_seen`.
    Unless the noise is Gaussian, each row depends on those before, and this is only as fast as
    `update`. `weights` and `gradients` are as for `update`.

    If the rows of `X` are sharded over a device mesh, each device sums over its own, and the sums
    are reduced once. Every process must pass the same state. Outside `jit`, each gets back an
    ordinary state of its own, so it can go on without the others.
    """
    check_state(state)
    _check_absorbing(state)
    if (sharding := _row_sharding(X)) is not None:
        return _absorb_sharded(state, X, y, weights, gradients, sharding)
    state, rows = with_gradients(state, rows_for(state, X, y, weights), gradients)
    weighted = weights is not None or gradients is not None
    if rows.length == 0:
        return state
    if (method := state.model.method).likelihood is not None:
        closed = method.replace(novelty_tol=1.0, cheap_updates=True)
        start = with_model(state, cast_floats(closed, state.dtype))
        return with_learnt(state, stream(start, rows)[0])
    if not is_eager(state, rows):
        return _apply(state, *_sums(state, rows, weighted), weighted)
    parts = (_moments(state, chunk, weighted) for chunk in rows.chunks(_block_rows()))
    return _apply(state, *functools.reduce(_add, parts), weighted)


def _check_absorbing(state: State) -> None:
    if not isinstance(method := state.model.method, SOGP):
        raise TypeError(
            f"Only SOGP has cheap updates to absorb rows with. For {type(method).__name__}, "
            "use `update`."
        )
    if state.model.half_life is not None:
        raise ValueError("`absorb` takes rows in no order, so it cannot fade them. Use `update`.")
    if not is_traced(mask := points_of(state).mask) and not np.asarray(mask).any():
        raise ValueError(
            "The dictionary is empty, so `absorb` would learn nothing. First `update` on some "
            "rows, or start from `init(model, dictionary=Z)`."
        )


def _block_rows() -> int:
    # On a CPU, the kernel values of a block stay in the cache.
    return 1024 if jax.default_backend() == "cpu" else 32_768


@functools.partial(compiled, static=(2,))
def _sums(state: State, rows: Rows, weighted: bool) -> Sums:
    moments, size = functools.partial(bulk.moments, state, weighted=weighted), _block_rows()
    if isinstance(rows.length, int) and rows.length <= size:
        return moments(rows)
    blocks = rows.blocks(size)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(moments, blocks.take(0)))
    add = jax.checkpoint(lambda sums, block: (_add(sums, moments(block)), None))
    return lax.scan(add, zeros, blocks)[0]


def _row_sharding(X: Data) -> NamedSharding | None:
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


def _absorb_sharded(
    state: State, X: Data, y: Data, weights: Data, gradients: Data, sharding: NamedSharding
) -> State:
    if state.model.method.likelihood is not None:
        raise ValueError(
            "Unless the noise is Gaussian, each row depends on those before it, so devices cannot "
            "share the rows. Pass unsharded rows, or learn shards apart and `merge` them."
        )
    X = shaped_inputs(X, state.num_features)
    y = shaped_targets(
        y if isinstance(y, Array) else numbers("y", y), len(X), points_of(state).outputs
    )
    if weights is not None:
        weights = weights if isinstance(weights, Array) else numbers("weights", weights)
        weights = shaped_weights(weights, len(X))
    if gradients is not None:
        gradients = gradients if isinstance(gradients, Array) else numbers("gradients", gradients)
        gradients = shaped_gradients(gradients, len(X), layout_of(state))
    warn_of_partial_targets(y)
    if not is_eager(state, parts := (X, y, weights, gradients)):
        return _absorb_on_mesh(state, parts, sharding)
    # Left on the mesh, the state would make every device repeat each later `update` and `predict`.
    learnt = _absorb_on_mesh(jax.device_get(state), parts, sharding)
    return jax.device_put(jax.device_get(learnt))


@functools.partial(jax.jit, static_argnums=2)
def _absorb_on_mesh(state: State, parts: tuple, sharding: NamedSharding) -> State:
    (X, y, weights, gradients), mesh, whole = parts, sharding.mesh, PartitionSpec()
    weighted = weights is not None or gradients is not None

    def on_device(state: State, parts: tuple) -> State:
        state, rows = with_gradients(state, rows_for(state, *parts[:3]), parts[3])
        sums = _sums(state, rows, weighted)
        return _apply(state, *_reduce(*sums, sharding.spec[0]), weighted)

    parts = X, y, jnp.ones(len(X), state.dtype) if weights is None else weights, gradients
    if jax.typeof(X).sharding.spec[0]:
        parts = jax.sharding.reshard(parts, sharding)
    elif excess := -len(X) % mesh.size:  # the padding has a weight of 0
        parts = jax.tree.map(lambda part: pad(part, len(X) + excess), parts)
    specs = whole, sharding.spec
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=whole, check_vma=False)
    return mapped(state, parts)


def _reduce(moments: Array, count: Array, axes: str | tuple[str, ...]) -> Sums:
    """Sum over devices in one message: the count rides as two digits that a float holds exactly."""
    digits = jnp.stack(jnp.divmod(count, _COUNT_BASE)).astype(moments.dtype)
    total = lax.psum(jnp.concatenate([moments.reshape(-1), digits]), axes)
    high, low = total[-2:].astype(count.dtype)
    return total[:-2].reshape(moments.shape), _COUNT_BASE * high + low
