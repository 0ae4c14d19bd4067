"""Training objectives. Each is a mean log density per row, to be maximised.

All take `(model, X, y, weights=None, *, gradients=None)`, are differentiable with the discrete
choices held fixed, and ignore the rows that `update` skips. With several outputs or with gradients,
a density is the row's joint one. They compute in float32 if `X` is float32, and otherwise in JAX's
precision.
"""

import jax.numpy as jnp
from jax import Array, lax

from ._base.control import compiled
from ._base.rows import Data, Rows
from ._methods import MAX_CAPACITY, Method, Model, State, StateSpaceGP, Status, evidence
from ._verbs.gradients import with_gradients
from ._verbs.series import refuse_filter
from ._verbs.stream import start_on, stream

__all__ = ["dictionary", "exact", "prequential", "projected"]


def prequential(
    model: Model, X: Data, y: Data, weights: Data = None, *, gradients: Data = None
) -> Array:
    """The mean log density of each row, as predicted before it is learnt.

    This is the bounded model's own marginal likelihood, and the exact one if nothing is pruned.
    Its gradient goes back through the whole scan.
    """
    return _prequential(*with_gradients(*start_on(model, X, y, weights), gradients))


def dictionary(
    model: Model, X: Data, y: Data, weights: Data = None, *, gradients: Data = None
) -> Array:
    """The exact marginal likelihood of the rows that end up in the dictionary.

    Both methods favour surprising rows, so this overstates the noise.
    """
    return _dictionary(*with_gradients(*start_on(model, X, y, weights), gradients))


def projected(
    model: Model, X: Data, y: Data, weights: Data = None, *, gradients: Data = None
) -> Array:
    """The marginal likelihood of all rows under the sparse GP (FITC) on the final dictionary.

    Its gradient is all matrix products, so it suits thousands of rows.
    """
    start, rows = with_gradients(*start_on(model, X, y, weights), gradients)
    if start.model.method.half_life is not None:
        raise ValueError(
            "`projected` treats all rows as equally fresh, so it does not suit a half_life. "
            "Use `objectives.prequential`."
        )
    if start.model.method.likelihood is not None:
        raise ValueError(
            "`projected` is a closed form for Gaussian noise. With a likelihood, use "
            "`objectives.prequential`."
        )
    return _projected(start, rows)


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
def _projected(start: State, rows: Rows) -> Array:
    method = start.model.method
    return _mean(method, evidence.fitc(method, _final_dictionary(start, rows), rows), rows)


@compiled
def _exact(method: Method, rows: Rows) -> Array:
    rows = method.screened(rows)
    return _mean(method, evidence.exact(method, rows), rows)
