"""The verbs that learn from a stream: `init`, `step` and `update`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .._base.control import compiled, is_eager, is_traced
from .._base.parameters import whole_number
from .._base.rows import Data, Rows, as_matrix, numbers, require_available, working_dtype
from .._methods import Dictionary, Info, Layout, Model, State
from . import driver, replay, series
from .checks import cast_model, check_model, check_state, rows_for

_CHUNK_ROWS = 4096  # enough to hide a call's overhead

_start = compiled(lambda model, *arguments: model.start(*arguments), static=(1,))
_step = jax.jit(driver.one_step)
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
            the noise and the dictionary, so several cost little more than one.
    """
    check_model(model)
    model = series.for_filtering(model)
    dtype = jnp.dtype(jnp.result_type(float) if dtype is None else dtype)
    if dtype not in (jnp.float32, jnp.float64):
        raise ValueError(f"dtype must be float32 or float64, but got {dtype}.")
    require_available(dtype)
    if dictionary is not None:
        dictionary = _as_dictionary(dictionary, model.method.capacity, num_features).astype(dtype)
        num_features = dictionary.shape[1]
    if num_features is None:
        raise TypeError("`init` needs the number of inputs: `init(model, num_features)`.")
    outputs = () if num_outputs is None else (whole_number("num_outputs", num_outputs),)
    layout = Layout(whole_number("num_features", num_features), outputs, dtype)
    return _start(cast_model(model, layout), layout, dictionary)


def step(state: State, row: tuple[Data, ...]) -> tuple[State, Info]:
    """Predict the row `(x, y)` or `(x, y, weight)`, then learn it. This is a `lax.scan` body.

    Example:
        state, info = jax.lax.scan(gp.step, state, (X, y))
    """
    check_state(state)
    if not isinstance(row, tuple | list) or len(row) not in (2, 3):
        raise TypeError("`step` takes the row as a pair, `(x, y)`, or as `(x, y, weight)`.")
    x, y, count = numbers("x", row[0]), numbers("y", row[1]), state.num_outputs or 1
    weight = None if len(row) == 2 or row[2] is None else numbers("weight", row[2]).reshape(-1)
    if x.ndim > 1 or x.size != state.num_features or y.size != count:
        wanted = "a single y" if count == 1 else f"y of shape ({count},)"
        raise ValueError(
            f"`step` takes one row: x of shape ({state.num_features},) and {wanted}, but got "
            f"shapes {x.shape} and {y.shape}. For several rows, use `update`."
        )
    return _step(state, rows_for(state, x.reshape(1, -1), y.reshape(1, -1), weight).take(0))


def update(state: State, X: Data, y: Data, weights: Data = None) -> tuple[State, Info]:
    """Predict and then learn each row in turn: the result of scanning `step`, but faster.

    `X` has shape (rows, inputs), and `y` shape (rows,) or (rows, outputs). A row's noise variance
    is divided by its weight, and a weight of 0 skips it. A row that is not finite, or has a
    negative weight or an impossible target, is skipped and flagged in `info.status`.
    """
    check_state(state)
    rows = rows_for(state, X, y, weights)
    return stream(state, rows, in_place=state.model.method.works_in_place)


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


def start_on(model: Model, X: Data, y: Data, weights: Data) -> tuple[State, Rows]:
    """An empty state with the precision and the outputs of these rows, and the rows for it."""
    X, y = as_matrix(X), numbers("y", y)
    if len(X) == 0:
        raise ValueError("An objective needs at least one row, but X is empty.")
    num_outputs = y.shape[1] if y.ndim == 2 and y.shape[1] > 1 else None
    start = init(model, X.shape[1], working_dtype(X), num_outputs=num_outputs)
    series.check_rising(model, rows := rows_for(start, X, y, weights))
    return start, rows


def _as_dictionary(dictionary: Data, capacity: int, num_features: int | None) -> Array:
    if isinstance(dictionary, Dictionary):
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
    if not is_traced(points) and not np.isfinite(points).all():
        raise ValueError("dictionary holds NaN or infinity. Leave those points out.")
    return points
