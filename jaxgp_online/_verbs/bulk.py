"""`absorb`: SOGP's cheap updates in large blocks, on one device or many."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding

from .._base.control import compiled, is_eager, is_traced
from .._base.parameters import cast_floats
from .._base.rows import Data, Rows
from .._methods import State, layout_of, points_of, with_learnt, with_model
from .._methods.sogp import SOGP, bulk
from .checks import check_state
from .stream import stream
from .sums import Arrays, checked_in_place, on_each_device, row_sharding, summed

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
    arrays = Arrays(X, y, weights, gradients)
    if (sharding := row_sharding(X)) is not None:
        return _absorb_sharded(state, arrays, sharding)
    state, rows = arrays.for_state(state)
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
    return summed(functools.partial(bulk.moments, state, weighted=weighted), rows, _block_rows())


def _absorb_sharded(state: State, arrays: Arrays, sharding: NamedSharding) -> State:
    if state.model.method.likelihood is not None:
        raise ValueError(
            "Unless the noise is Gaussian, each row depends on those before it, so devices cannot "
            "share the rows. Pass unsharded rows, or learn shards apart and `merge` them."
        )
    arrays = checked_in_place(arrays, layout_of(state))
    if not is_eager(state, arrays):
        return _absorb_on_mesh(state, arrays, sharding)
    # Left on the mesh, the state would make every device repeat each later `update` and `predict`.
    learnt = _absorb_on_mesh(jax.device_get(state), arrays, sharding)
    return jax.device_put(jax.device_get(learnt))


@functools.partial(jax.jit, static_argnums=2)
def _absorb_on_mesh(state: State, arrays: Arrays, sharding: NamedSharding) -> State:
    weighted = arrays.weights is not None or arrays.gradients is not None

    def on_device(state: State, own: Arrays) -> State:
        state, rows = own.for_state(state)
        sums = _sums(state, rows, weighted)
        return _apply(state, *_reduce(*sums, sharding.spec[0]), weighted)

    return on_each_device(on_device, state, arrays, sharding)


def _reduce(moments: Array, count: Array, axes: str | tuple[str, ...]) -> Sums:
    """Sum over devices in one message: the count rides as two digits that a float holds exactly."""
    digits = jnp.stack(jnp.divmod(count, _COUNT_BASE)).astype(moments.dtype)
    total = lax.psum(jnp.concatenate([moments.reshape(-1), digits]), axes)
    high, low = total[-2:].astype(count.dtype)
    return total[:-2].reshape(moments.shape), _COUNT_BASE * high + low
