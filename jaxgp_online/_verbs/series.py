"""The verbs' side of `StateSpaceGP`: `smooth`, its path through `update`, and checks on time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.control import compiled, is_eager, is_traced
from .._base.linalg import per_row
from .._base.parameters import warn
from .._base.rows import Data, Rows, as_matrix, numbers, working_dtype
from .._methods import Info, Layout, Model, State, StateSpaceGP, Status, points_of
from .checks import cast_model, inputs_for, rows_for

_CHUNK_ROWS = (64, 4096)  # few, since each is compiled

_filter = compiled(lambda state, rows: state.model.filter(state, rows), threads=False)
_start = compiled(lambda model, layout: model.start(layout, None), static=(1,))


def smooth(
    model: StateSpaceGP, t: Data, y: Data, at: Data = None, *, weights: Data = None
) -> tuple[Array, Array]:
    """The function's posterior mean and variance given all the rows, in linear time.

    Args:
        model: a `StateSpaceGP`.
        t: the rows' times, in any order. If the model has a `space`, each is `(t, *place)`.
        y: their targets, of shape (rows,) or (rows, outputs). NaN marks a missing row.
        at: the times, or times and places, to describe, in any order. By default, `t`.
        weights: one per row, as for `update`.

    Example:
        mean, variance = gp.smooth(gp.StateSpaceGP(gp.kernels.Matern32()), t, y, at=grid)
    """
    if not isinstance(model, StateSpaceGP):
        raise TypeError(
            f"`smooth` takes a StateSpaceGP, but got {type(model).__name__}. A state's model is "
            "`state.model`, and the other methods' `predict` already uses all their rows."
        )
    t, y = as_matrix(t, "t"), numbers("y", y)
    outputs = y.shape[1:2] if y.shape[1:] != (1,) else ()
    layout = Layout(t.shape[1], outputs, jnp.dtype(working_dtype(t)))
    state = _start(cast_model(for_filtering(model), layout), layout)
    at = None if at is None else inputs_for(state, at)
    return _smooth(state.model, rows_for(state, t, y, weights), at)


@functools.partial(compiled, threads=False)
def _smooth(model: StateSpaceGP, rows: Rows, at: Array | None) -> tuple[Array, Array]:
    first = 0 if at is None else rows.length
    if at is not None:
        inputs = jnp.concatenate([rows.inputs, at])
        rows = rows.padded(len(inputs))._replace(inputs=inputs)
    if rows.length == 0:
        return rows.targets, rows.targets
    known = model.can_place(rows)
    stand_in = model.stand_in(jnp.nan_to_num(rows.inputs[known.argmax(), 0]))
    inputs = jnp.where(known[:, None], rows.inputs, stand_in[None])
    order = jnp.argsort(inputs[:, 0], stable=True)
    rows = rows._replace(inputs=inputs, valid=rows.valid & known)
    mean, variance = model.smooth(rows.take(order))

    def restored(values: Array) -> Array:
        values = jnp.zeros_like(mean).at[order].set(per_row(values, mean.ndim))
        return jnp.where(per_row(known, mean.ndim), values, jnp.nan)[first:]

    return restored(mean), restored(variance)


def for_filtering(model: Model) -> Model:
    is_known = isinstance(model, StateSpaceGP) and not is_traced(model)
    return model.method.sharpened() if is_known else model  # type: ignore[attr-defined]


def filtered(state: State, rows: Rows) -> tuple[State, Info]:
    if not is_eager(state, rows):
        return _filter(state, rows)
    logs = []
    for chunk in rows.chunks(_CHUNK_ROWS[rows.length > 8 * _CHUNK_ROWS[0]]):
        state, log = _filter(state, chunk)
        logs.append(log)
    info = jax.tree.map(lambda *parts: np.concatenate(parts)[: rows.length], *logs)
    if (late := np.flatnonzero(info.status == Status.OUT_OF_ORDER)).size:
        warn(
            f"{late.size:,} row(s), from row {late[0]} on, go back in time and were skipped. "
            "StateSpaceGP needs rising times: sort the rows, or use `smooth`."
        )
    return state, jax.device_put(info)


def check_rising(model: Model, rows: Rows) -> None:
    """An objective has no status in which to flag such rows."""
    if isinstance(model, StateSpaceGP) and not is_traced(rows):
        times = np.asarray(rows.inputs)[np.asarray(rows.valid), 0]
        if (falls := times[1:] < times[:-1]).any():
            raise ValueError(
                f"StateSpaceGP needs rising times, but {times[falls.argmax() + 1]} follows "
                f"{times[falls.argmax()]}. Sort the rows by time first."
            )


def check_ahead(state: State, X: Array) -> None:
    if isinstance(state.model, StateSpaceGP) and not is_traced(points := points_of(state), X):
        latest, times = np.asarray(points.columns)[0, 0], np.asarray(X)[:, 0]
        if np.asarray(points.mask)[0] and (early := times[times < latest]).size:
            raise ValueError(
                f"StateSpaceGP predicts from its latest time, {latest}, onwards, but got "
                f"{early[0]}. For earlier times, use `smooth(model, t, y, at=...)`."
            )


def refuse_filter(model: Model, what: str, remedy: str) -> None:
    if isinstance(model, StateSpaceGP):
        raise TypeError(f"{what} needs a dictionary, and StateSpaceGP has none. {remedy}")
