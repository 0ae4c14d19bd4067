"""The verbs that learn from a stream: `init`, `step` and `update`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .._base.control import compiled, is_eager, is_traced
from .._base.parameters import whole_number
from .._base.rows import Data, Rows, as_matrix, numbers, require_available, working_dtype
from .._methods import Dictionary, GradientDictionary, Info, Layout, Model, State, Status
from .._methods.gradients import tagged
from . import driver, replay, series
from .checks import cast_model, check_model, check_room, check_state, rows_for
from .gradients import info_by_row, taking_gradients, with_gradients

_CHUNK_ROWS = 4096  # enough to hide a call's overhead

_start = compiled(lambda model, *arguments: model.start(*arguments), static=(1,))
_step = compiled(driver.one_step, threads=False)
_run_traced = jax.jit(replay.run_traced)
_run_chunk = {flag: compiled(driver.run, threads=False, in_place=flag) for flag in (False, True)}


def init(
    model: Model,
    num_features: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    dictionary: Data = None,
    num_outputs: int | None = None,
) -> State:
    """The state of `model` before any row.

    Args:
        model: an `SOGP`, `POG`, `ExactGP`, `StateSpaceGP` or `Adaptive`.
        num_features: the number of inputs. It may be left out if `dictionary` is given.
        dtype: float32 or float64; by default JAX's. Rows and hyperparameters are cast to it.
        dictionary: for SOGP, basis points to start from, one per row, or another state's
            `dictionary`. `update` may swap them out; `absorb` does not.
        num_outputs: if given, targets have shape (rows, num_outputs). The outputs share the kernel,
            the noise and the dictionary, so several cost little more than one. But a row that
            lacks some of its targets is then skipped, with a warning. For it to teach the others,
            leave this out and keep a state for each output, by `jax.vmap(update, (None, None, 1))`.
    """
    check_model(model)
    model = series.for_filtering(model)
    dtype = jnp.dtype(jnp.result_type(float) if dtype is None else dtype)
    if dtype not in (jnp.float32, jnp.float64):
        raise ValueError(f"dtype must be float32 or float64, but got {dtype}.")
    require_available(dtype)
    if dictionary is not None:
        points = as_dictionary(dictionary, model.method.capacity, num_features).astype(dtype)
        num_features = points.shape[1]
        if not is_traced(points):
            model.method.whole_kernel._check_inputs(np.asarray(points))
        if isinstance(dictionary, GradientDictionary):
            model = taking_gradients(model)
            dictionary = tagged(points, dictionary.directions[dictionary.mask])
        else:
            dictionary = model.method.as_values(points)
    if num_features is None:
        raise TypeError("`init` needs the number of inputs: `init(model, num_features)`.")
    outputs = () if num_outputs is None else (whole_number("num_outputs", num_outputs),)
    layout = Layout(whole_number("num_features", num_features), outputs, dtype)
    return _start(cast_model(model, layout), layout, dictionary)


def step(state: State, row: tuple[Data, ...]) -> tuple[State, Info]:
    """Predict the row `(x, y)`, then learn it. This is a `lax.scan` body.

    A third item is the row's weight, or `None`, and a fourth its gradient, as for `update`.

    Example:
        state, info = jax.lax.scan(gp.step, state, (X, y))
    """
    check_state(state)
    if not isinstance(row, tuple | list) or len(row) not in (2, 3, 4):
        raise TypeError("`step` takes the row as a pair, `(x, y)`, or `(x, y, weight, gradient)`.")
    x, y, count = numbers("x", row[0]), numbers("y", row[1]), state.num_outputs or 1
    weight, gradient = (*row[2:], None, None)[:2]
    weight = None if weight is None else numbers("weight", weight).reshape(-1)
    if x.ndim > 1 or x.size != state.num_features or y.size != count:
        wanted = "a single y" if count == 1 else f"y of shape ({count},)"
        raise ValueError(
            f"`step` takes one row: x of shape ({state.num_features},) and {wanted}, but got "
            f"shapes {x.shape} and {y.shape}. For several rows, use `update`."
        )
    rows = rows_for(state, x.reshape(1, -1), y.reshape(1, -1), weight)
    if gradient is None:
        return _if_all_fit(*_step(state, with_gradients(state, rows, None)[1].take(0)))
    return _step_parts(*with_gradients(state, rows, numbers("gradient", gradient)[None]))


@jax.jit
def _step_parts(state: State, parts: Rows) -> tuple[State, Info]:
    state, info = jax.lax.scan(driver.one_step, state, parts)
    return state, Info(*(field[0] for field in info_by_row(info, parts, 1)))


def update(
    state: State, X: Data, y: Data, weights: Data = None, *, gradients: Data = None
) -> tuple[State, Info]:
    """Predict and then learn each row in turn: the result of scanning `step`, but faster.

    `X` has shape (rows, inputs), and `y` shape (rows,) or (rows, outputs). A row's noise variance
    is divided by its weight, and a weight of 0 skips it. A row that is not finite, or has a
    negative weight or an impossible target, is skipped and flagged in `info.status`.

    SOGP also learns `gradients`, of shape (rows, inputs) or (rows, inputs, outputs), with NaN where
    an entry or a target was not measured. They add a `gradient_noise_variance` to the state's
    model, so give it one from the start if the state is the carry of a `scan`.
    """
    check_state(state)
    rows = rows_for(state, X, y, weights)
    state, parts = with_gradients(state, rows, gradients)
    state, info = stream(state, parts, in_place=state.model.method.works_in_place)
    return _if_all_fit(state, info_by_row(info, parts, rows.length))


def _if_all_fit(state: State, info: Info) -> tuple[State, Info]:
    check_room(state.model, lambda: int(np.sum(np.asarray(info.status) == Status.FULL)), info)
    return state, info


def stream(state: State, rows: Rows, in_place: bool = False) -> tuple[State, Info]:
    """`update`, on checked rows. Unless `in_place`, it compiles sooner and swaps more slowly."""
    if rows.length == 0:
        return state, driver.blank_info(rows)
    if isinstance(state.model, series.StateSpaceGP):
        return series.filtered(state, rows)
    if not is_eager(state, rows):
        return _run_traced(state, rows)
    if not jax.typeof(state.num_seen).sharding.mesh.empty:
        state = jax.device_get(state)  # or every device of the mesh would repeat the work
    run, logs = _run_chunk[in_place], []
    for index, chunk in enumerate(rows.chunks(_CHUNK_ROWS)):
        count = min(rows.length - index * _CHUNK_ROWS, _CHUNK_ROWS)
        state, log = run(state, chunk, np.int32(count))
        logs.append(log)
    info = jax.tree.map(lambda *parts: np.concatenate(parts)[: rows.length], *logs)
    return state, jax.device_put(info)


def start_for(model: Model, X: Array, y: Data, dictionary: Data = None) -> State:
    """The state before these rows, with their precision and their outputs. It reads no value."""
    if len(X) == 0:
        raise ValueError("An objective needs at least one row, but X is empty.")
    shape = np.shape(y)
    num_outputs = shape[1] if len(shape) == 2 and shape[1] > 1 else None
    width = X.shape[1] if X.ndim > 1 else 1
    return init(model, width, working_dtype(X), dictionary=dictionary, num_outputs=num_outputs)


def start_on(
    model: Model, X: Data, y: Data, weights: Data, dictionary: Data = None
) -> tuple[State, Rows]:
    """`start_for` these rows, and the rows as that state takes them."""
    X, y = as_matrix(X), numbers("y", y)
    start = start_for(model, X, y, dictionary)
    series.check_rising(model, rows := rows_for(start, X, y, weights))
    return start, rows


def as_dictionary(dictionary: Data, capacity: int, num_features: int | None) -> Array:
    if isinstance(dictionary, Dictionary | GradientDictionary):
        dictionary = dictionary.inputs[dictionary.mask]
    points = as_matrix(dictionary, "dictionary")
    if not 1 <= len(points) <= capacity:
        raise ValueError(
            f"dictionary has {len(points)} points, but must have from 1 to capacity={capacity}."
        )
    if num_features not in (None, points.shape[1]):
        raise ValueError(
            f"dictionary has {points.shape[1]} inputs, but num_features={num_features}."
        )
    if not is_traced(points) and not np.isfinite(np.asarray(points)).all():
        raise ValueError("dictionary holds NaN or infinity. Leave those points out.")
    return points
