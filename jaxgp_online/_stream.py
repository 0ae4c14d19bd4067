"""The verbs that learn from a stream: `init`, `step` and `update`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from . import _driver, _rows
from ._linalg import precise
from ._parameters import cast_floats, is_traced, whole_number
from ._state import Dictionary, Info, Model, State, counter_dtype

_CHUNK_ROWS = 4096

_step = jax.jit(_driver.one_step)
_run_traced = jax.jit(_driver.run_traced)


def init(
    model: Model,
    num_features: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    dictionary: Any = None,
) -> State:
    """The state of `model` before any row.

    Args:
        model: an `SOGP`, `POG`, `ExactGP` or `Adaptive`.
        num_features: the number of inputs. It may be left out if `dictionary` is given.
        dtype: float32 or float64; by default JAX's. Rows and hyperparameters are cast to it.
        dictionary: for SOGP, basis points to start from, one per row, or another state's
            `dictionary`. `update` may swap them out; `absorb` does not.
    """
    _rows.check_model(model)
    dtype = jnp.dtype(jnp.result_type(float) if dtype is None else dtype)
    if dtype not in (jnp.float32, jnp.float64):
        raise ValueError(f"dtype must be float32 or float64, but got {dtype}.")
    _rows.require_available(dtype)
    if dictionary is not None:
        dictionary = _as_dictionary(dictionary, model._method.capacity, num_features).astype(dtype)
        num_features = dictionary.shape[1]
    if num_features is None:
        raise TypeError("`init` needs the number of inputs: `init(model, num_features)`.")
    width = whole_number("num_features", num_features)
    model = cast_model(model, width, dtype)
    posterior = _start(model, dictionary, width, dtype)
    return State(model, jnp.zeros((), counter_dtype(dtype)), posterior)


def step(state: State, row: tuple[Any, Any]) -> tuple[State, Info]:
    """Predict the row `(x, y)`, then learn it. This is a `lax.scan` body.

    Example:
        state, info = jax.lax.scan(gp.step, state, (X, y))
    """
    _rows.check_state(state)
    return _step(state, _rows.as_row(state, row))


def update(state: State, X: Any, y: Any) -> tuple[State, Info]:
    """Predict and then learn each row in turn: the result of scanning `step`, but faster.

    `X` has shape (rows, inputs) and `y` shape (rows,). A non-finite row is skipped, and flagged
    in `info.status`.
    """
    _rows.check_state(state)
    X = _rows.as_inputs(state, X)
    y = _rows.as_targets(state, y, len(X))
    if len(y) == 0:
        nothing, no_codes = jnp.zeros(0, state._dtype), jnp.zeros(0, jnp.int32)
        return state, Info(nothing, nothing, nothing, no_codes, no_codes)
    if not _rows.is_eager(state, X, y):
        return _run_traced(state, X, y)
    if not jax.typeof(state.num_seen).sharding.mesh.empty:
        state = jax.device_get(state)  # or every device of the mesh would repeat the work
    # Chunks of one shape, so that batches of every length share one compilation.
    run_chunk, logs = _chunk_runner(state.model._works_in_place), []
    for start in range(0, len(y), _CHUNK_ROWS):
        chunk = [rows[start : start + _CHUNK_ROWS] for rows in (X, y)]
        padded = (_rows.pad(rows, _CHUNK_ROWS) for rows in chunk)
        state, log = run_chunk(state, *padded, np.int32(len(chunk[1])))
        logs.append(log)
    info = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(y)], *logs)
    return state, jax.device_put(info)


@functools.cache
def _chunk_runner(in_place: bool) -> Any:
    return jax.jit(_driver.run, compiler_options=_driver.compiler_options(in_place))


def cast_model(model: Model, num_features: int, dtype: Any) -> Any:
    """`model` in `dtype`, after checking that its kernel suits points with that many inputs."""
    model = cast_floats(model, dtype)
    point = jax.ShapeDtypeStruct((num_features,), dtype)
    value = jax.eval_shape(_evaluate, model._method.kernel, point)
    if value.shape != () or value.dtype != dtype:
        raise ValueError(
            f"On two {dtype} points a kernel must give one {dtype} number, but this one gives "
            f"{value.dtype} of shape {value.shape}. Sum over the inputs in its formula, and write "
            "constants as Python floats."
        )
    return model


def _evaluate(kernel: Any, point: Array) -> Array:
    return jnp.asarray(kernel(point, point))


@functools.partial(jax.jit, static_argnums=(2, 3))
@precise
def _start(model: Model, dictionary: Array | None, num_features: int, dtype: Any) -> Any:
    return model._start(num_features, dtype, dictionary)


def _as_dictionary(dictionary: Any, capacity: int, num_features: int | None) -> Any:
    if isinstance(dictionary, Dictionary):
        dictionary = dictionary.inputs[dictionary.mask]
    points = _rows.as_matrix(dictionary, "dictionary")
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
