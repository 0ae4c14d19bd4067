"""Training objectives. Each is a mean log density per row, to be maximised.

All take `(model, X, y, weights=None, *, gradients=None)`, are differentiable with the discrete
choices held fixed, and ignore the rows that `update` skips. With several outputs or with gradients,
a density is the row's joint one. They compute in float32 if `X` is float32, and otherwise in JAX's
precision. Those that take a `dictionary` are differentiable in its points too.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.sharding import NamedSharding

from ._base.control import compiled
from ._base.parameters import Leaf, Values, cast_floats, positive
from ._base.rows import Data, Rows
from ._methods import (
    MAX_CAPACITY,
    Method,
    Model,
    Points,
    State,
    StateSpaceGP,
    Status,
    evidence,
    layout_of,
    points_of,
)
from ._verbs.checks import check_model
from ._verbs.gradients import with_gradients
from ._verbs.series import refuse_filter
from ._verbs.stream import start_for, start_on, stream
from ._verbs.sums import Arrays, checked_in_place, on_each_device, row_sharding, summed

__all__ = ["dictionary", "exact", "prequential", "projected", "variational"]

_BLOCK_ROWS = 4096  # whose kernel values at the dictionary are held at once


def prequential(
    model: Model,
    X: Data,
    y: Data,
    weights: Data = None,
    *,
    gradients: Data = None,
    dictionary: Data = None,
) -> Array:
    """The mean log density of each row, as predicted before it is learnt.

    This is the bounded model's own marginal likelihood, and the exact one if nothing is pruned.
    Its gradient goes back through the whole scan. SOGP starts from `dictionary`, if one is given.
    """
    return _prequential(*with_gradients(*start_on(model, X, y, weights, dictionary), gradients))


def dictionary(
    model: Model, X: Data, y: Data, weights: Data = None, *, gradients: Data = None
) -> Array:
    """The exact marginal likelihood of the rows that end up in the dictionary.

    Both methods favour surprising rows, so this overstates the noise.
    """
    return _dictionary(*with_gradients(*start_on(model, X, y, weights), gradients))


def projected(
    model: Model,
    X: Data,
    y: Data,
    weights: Data = None,
    *,
    gradients: Data = None,
    dictionary: Data = None,
) -> Array:
    """The marginal likelihood of all rows under the sparse GP (FITC) on a dictionary.

    That is `dictionary`, or else the one that the model ends with on these rows. The gradient is
    all matrix products, so it suits thousands of rows.
    """
    arrays = Arrays(X, y, weights, gradients)
    return _sparse("projected", model, arrays, dictionary, _Bound(None, 1.0))


def variational(
    model: Model,
    X: Data,
    y: Data,
    weights: Data = None,
    *,
    gradients: Data = None,
    dictionary: Data = None,
    trace_weight: Values = 0.1,
    batch_fraction: Values = 1.0,
) -> Array:
    """Titsias's lower bound on the marginal likelihood, with a weight on its trace.

    With Q the kernel's matrix K projected onto the dictionary, the bound is

        log N(y | 0, Q + noise) - trace_weight * trace(K - Q) / (2 noise)

    Args:
        model: the hyperparameters. Its noise must be Gaussian.
        X: inputs. Given a `dictionary`, the rows may be sharded over devices, as for `absorb`.
        y: targets.
        weights: one per row, as for `update`.
        gradients: as for `update`.
        dictionary: points for SOGP. By default, those that the model ends with on these rows.
        trace_weight: at 1 this is a true bound, but it lengthens the lengthscales and overstates
            the noise. At 0, trained points overfit.
        batch_fraction: the share of all the rows that these are. Each then stands for several.

    Example:
        model, history = gp.fit(model, X, y, gp.objectives.variational, train_dictionary=True)

    Reference: Titsias, "Variational learning of inducing variables in sparse Gaussian processes",
    2009.
    """
    bound = _Bound(
        positive("trace_weight", trace_weight, or_zero=True),
        positive("batch_fraction", batch_fraction),
    )
    return _sparse("variational", model, Arrays(X, y, weights, gradients), dictionary, bound)


def exact(model: Model, X: Data, y: Data, weights: Data = None, *, gradients: Data = None) -> Array:
    """The exact GP's marginal likelihood of all rows. It ignores capacity, and costs O(rows^3).

    With a likelihood there is no closed form, and this is `prequential` with nothing pruned.
    """
    start, rows = with_gradients(*start_on(model, X, y, weights), gradients)
    if isinstance(model, StateSpaceGP):  # its filter is exact, in linear time
        return _prequential(start, rows)
    if rows.length > MAX_CAPACITY:
        raise ValueError(
            f"`exact` factors a dense matrix, so it takes at most {MAX_CAPACITY} rows, but got "
            f"{rows.length}. Pass fewer, or use `objectives.projected`."
        )
    return _exact(start.model.method, rows)


def _mean(method: Method, total: Array, rows: Rows) -> Array:
    counts = rows.valid
    if method.takes_gradients:  # a row's parts share its number
        counts = jnp.diff(jnp.sort(jnp.where(rows.valid, rows.numbers, -1)), prepend=-1) > 0
    return total / jnp.maximum(counts.sum(dtype=total.dtype), 1)


def _final_dictionary(start: State, rows: Rows) -> Rows:
    """The kept points, chosen without derivatives but then read from `rows`."""
    refuse_filter(start.model, "This objective", "The default one is exact for it.")
    state, info = stream(*lax.stop_gradient((start, rows)))
    kept, learnt = state.dictionary, rows._replace(valid=info.status < int(Status.NON_FINITE))
    counted = jnp.nonzero(start.model.method.counted(learnt), size=rows.length)[0]
    index = counted[jnp.where(kept.mask, kept.rows, 0)]
    if start.model.method.takes_gradients:  # from a row's last part to the one that was kept
        index += 1 + kept.directions.astype(index.dtype) - index % (1 + start.num_features)
    return rows.take(index)._replace(numbers=kept.rows, valid=kept.mask)


@compiled
def _prequential(start: State, rows: Rows) -> Array:
    rows = start.model.method.screened(rows)
    _, info = stream(start, rows)
    # A finite row that the model could not score must count against it, not drop out.
    failed = rows.valid & (info.status >= int(Status.NON_FINITE))
    return _mean(start.model.method, jnp.where(failed, -jnp.inf, info.log_density).sum(), rows)


@compiled
def _dictionary(start: State, rows: Rows) -> Array:
    kept = _final_dictionary(start, rows)
    failed = rows.valid.any() & ~kept.valid.any()
    return jnp.where(failed, -jnp.inf, _exact(start.model.method, kept))


@compiled
def _exact(method: Method, rows: Rows) -> Array:
    rows = method.screened(rows)
    return _mean(method, evidence.exact(method, rows), rows)


class _Bound(NamedTuple):
    trace_weight: Leaf  # None for FITC, which has no trace
    batch_fraction: Leaf


def _sparse(name: str, model: Model, arrays: Arrays, dictionary: Data, bound: _Bound) -> Array:
    check_model(model)
    if model.method.half_life is not None:
        raise ValueError(
            f"`{name}` treats all rows as equally fresh, so it does not suit a half_life. "
            "Use `objectives.prequential`."
        )
    if model.method.likelihood is not None:
        raise ValueError(
            f"`{name}` is a closed form for Gaussian noise. With a likelihood, use "
            "`objectives.prequential`."
        )
    if dictionary is not None and (sharding := row_sharding(arrays.X)) is not None:
        start = start_for(model, arrays.X, arrays.y, dictionary)
        return _sparse_on_mesh(start, checked_in_place(arrays, layout_of(start)), bound, sharding)
    start, rows = with_gradients(*start_on(model, *arrays[:3], dictionary), arrays.gradients)
    return _sparse_on_rows(start, rows, bound, dictionary is None, None)


@functools.partial(compiled, static=(3, 4))
def _sparse_on_rows(
    start: State, rows: Rows, bound: _Bound, chooses_points: bool, axes: str | tuple | None
) -> Array:
    """On a mesh, `rows` are one device's, and `axes` name the others."""
    points = Points.of(_final_dictionary(start, rows)) if chooses_points else points_of(start)
    trace_weight, batch_fraction = cast_floats(bound, start.dtype)
    summer = evidence.sparse_summer(start.model.method, points, fitc=trace_weight is None)
    sums = summed(summer, rows, _BLOCK_ROWS)
    if axes is not None:
        message, unravel = ravel_pytree(sums)
        sums = unravel(lax.psum(message, axes))
    sums = jax.tree.map(lambda total: total / batch_fraction, sums)
    total = evidence.sparse(sums, 0 if trace_weight is None else trace_weight)
    return total / jnp.maximum(sums.num_rows, 1)


@functools.partial(jax.jit, static_argnums=3)
def _sparse_on_mesh(start: State, arrays: Arrays, bound: _Bound, sharding: NamedSharding) -> Array:
    def on_device(shared: tuple[State, _Bound], own: Arrays) -> Array:
        start, bound = shared
        return _sparse_on_rows(*own.for_state(start), bound, False, sharding.spec[0])

    return on_each_device(on_device, (start, bound), arrays, sharding)
