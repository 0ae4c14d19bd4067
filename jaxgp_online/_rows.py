"""Checking the caller's rows and states, and bringing rows to the state's precision."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._parameters import is_traced
from ._state import Model, State

# NumPy where the values are known, since JAX would compile something for every new length.
Rows = Any


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            "Expected a model such as `SOGP(kernel, noise_variance)`, but got "
            f"{type(model).__name__}. A state's model is `state.model`."
        )


def check_state(state: Any) -> None:
    if hasattr(state, "partial_fit"):
        raise TypeError(
            "Expected a state, but got a regressor. It has its own methods: `partial_fit`, "
            "`predict`, `sample_y` and `predict_function`. To plot it, draw `predict` on a grid."
        )
    if not isinstance(state, State):
        raise TypeError(
            f"Expected a state, but got {type(state).__name__}. Make one with `init(model, "
            "num_features)`, and note that `step` and `update` return (state, info)."
        )
    if jnp.ndim(state.num_seen):
        raise ValueError(
            f"This is a batch of states, of shape {jnp.shape(state.num_seen)}. Use `jax.vmap`, or "
            "pick one with `jax.tree.map(lambda leaf: leaf[i], states)`."
        )
    require_available(state._dtype)


def require_available(dtype: Any) -> None:
    if dtype == np.float64 and not jax.config.read("jax_enable_x64"):
        raise ValueError(
            "A float64 state needs JAX's 64-bit mode. Call `jax.config.update('jax_enable_x64', "
            "True)` at start-up, or work inside `with jax.enable_x64():`."
        )


def numbers(name: str, values: Any) -> Rows:
    """`values` as an array of real numbers, in its own precision."""
    if not hasattr(values, "shape") and is_traced(values):
        values = jnp.asarray(values)
    if isinstance(values, jax.core.Tracer):
        array: Rows = values
    else:
        try:
            array = np.ma.filled(values * 1.0, np.nan) if np.ma.isMA(values) else np.asarray(values)
            array = array.astype(np.float64) if array.dtype.kind == "O" else array
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biufV":
        raise TypeError(
            f"{name} must hold real numbers, but holds {array.dtype}. Convert it first."
        )
    return array


def as_matrix(X: Any, name: str = "X") -> Rows:
    """`X` with one row per point. A vector is a single input."""
    X = numbers(name, X)
    if X.ndim not in (1, 2) or X.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (rows, inputs), but has shape {X.shape}.")
    return X[:, None] if X.ndim == 1 else X


def working_dtype(X: Rows) -> Any:
    return np.float32 if X.dtype == np.float32 else jnp.result_type(float)


def as_inputs(state: State, X: Any) -> Rows:
    X, width = numbers("X", X), state._num_features
    if X.shape == (0,) or (X.ndim == 1 and width == 1):
        X = X.reshape(len(X), width)
    if X.ndim != 2 or X.shape[1] != width:
        hint = (
            " For a single point, pass `[x]` or `x[None]`."
            if X.shape == (width,) or not X.ndim
            else ""
        )
        raise ValueError(
            f"X must have shape (rows, {width}), since the state was made for {width} "
            f"input(s), but has shape {X.shape}.{hint}"
        )
    if state._dtype == np.float32 and not is_traced(X):
        _warn_of_lost_digits(state, X)
    return _cast(X, state._dtype)


def as_targets(state: State, y: Any, count: int) -> Rows:
    y = numbers("y", y)
    if y.shape not in {(count,), (count, 1)}:
        raise ValueError(
            f"y must hold one target for each of the {count} row(s) of X, but has shape {y.shape}. "
            "For several targets, keep a state for each, or use `OnlineGPRegressor`."
        )
    return _cast(y.reshape(count), state._dtype)


def as_sharded_rows(state: State, X: Any, y: Any) -> tuple[Rows, Rows]:
    """Check rows that are spread over devices, leaving them where they are."""
    y = y if isinstance(y, jax.Array) else numbers("y", y)
    if X.shape != (len(X), state._num_features) or y.shape not in {(len(X),), (len(X), 1)}:
        raise ValueError(
            f"X must have shape (rows, {state._num_features}) and y shape (rows,), but they have "
            f"shapes {X.shape} and {y.shape}."
        )
    return X, y


def as_row(state: State, row: Any) -> tuple[Rows, Rows]:
    if not isinstance(row, tuple | list) or len(row) != 2:
        raise TypeError("`step` takes the row as a pair: `step(state, (x, y))`.")
    x, y = numbers("x", row[0]), numbers("y", row[1])
    if x.ndim > 1 or x.size != state._num_features or y.size != 1:
        raise ValueError(
            f"`step` takes one row: x of shape ({state._num_features},) and a single y, but got "
            f"shapes {x.shape} and {y.shape}. For several rows, use `update`."
        )
    return as_inputs(state, x.reshape(1, -1))[0], _cast(y.reshape(()), state._dtype)


def pad(rows: np.ndarray, length: int, fill: float = np.nan) -> np.ndarray:
    padded = np.full((length, *rows.shape[1:]), fill, rows.dtype)
    padded[: len(rows)] = rows
    return padded


@jax.jit
def _probe() -> int:
    return 0


def is_eager(*trees: Any) -> bool:
    """Whether a compiled call on `trees` gives values, as opposed to being part of a trace."""
    return not is_traced(trees, _probe())


def _cast(array: Rows, dtype: Any) -> Rows:
    with np.errstate(over="ignore"):  # what overflows is flagged as a non-finite row
        return array.astype(dtype)


def unresolved_input(kernel: Any, X: np.ndarray) -> int | None:
    """The first column, if any, whose steps in float32 are too coarse for `kernel` or its range."""
    X = X[np.isfinite(X).all(axis=1)].astype(np.float64)
    if not len(X):
        return None
    resolution, extent = np.abs(X).max(axis=0) * np.finfo(np.float32).eps, np.ptp(X, axis=0)
    coarse = (resolution > 1) & (extent > 0) & (resolution > 1e-3 * extent)
    if not is_traced(kernel):
        finest = jax.tree.map(np.asarray, kernel)._finest_scale(X.shape[1])
        coarse |= resolution > 1e-2 * finest
    return int(np.argmax(coarse)) if coarse.any() else None


def _warn_of_lost_digits(state: State, X: np.ndarray) -> None:
    if X.size == 0 or not (np.abs(X) > 100).any():
        return
    if (column := unresolved_input(state.model._method.kernel, X)) is not None:
        warnings.warn(
            f"Input {column} is too large for float32 to tell nearby values apart. Subtract an "
            "offset (the first timestamp, say), or use float64 through `jax_enable_x64`.",
            stacklevel=4,
        )
