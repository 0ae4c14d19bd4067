"""`Rows`, in which inputs and targets travel, and the validator that makes them."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from .control import is_traced
from .linalg import per_row

# Outside a trace it is NumPy's, since JAX would compile something for each new length.
Field = Any
Data = Any  # whatever NumPy can read: an array, a frame, a series or nested lists


class Rows(NamedTuple):
    """Rows of a stream. Only the `valid` ones count: the others are padding or unusable."""

    inputs: Field
    targets: Field  # of shape (rows,) or (rows, outputs)
    weights: Field  # each divides its row's noise variance
    numbers: Field  # each row's place in its stream
    valid: Field

    @classmethod
    def of(cls, X: Field, y: Field, weights: Field = None) -> "Rows":
        """Rows that are valid where they are finite and have a positive weight."""
        xp = _namespace(X, y, weights)
        weights = xp.ones(X.shape[0], X.dtype) if weights is None else weights
        valid = xp.isfinite(X).all(axis=1) & xp.isfinite(y).all(axis=tuple(range(1, y.ndim)))
        valid &= xp.isfinite(weights) & (weights > 0)
        return cls(X, y, weights, xp.cumsum(valid, dtype=counter_dtype(X.dtype)) - 1, valid)

    @property
    def length(self) -> int:
        return self.valid.shape[0]

    def take(self, index: ArrayLike | slice | None) -> "Rows":
        return jax.tree.map(lambda field: field[index], self)

    def padded(self, length: int) -> "Rows":
        return jax.tree.map(lambda field: pad(field, length), self)

    def chunks(self, size: int) -> Iterator["Rows"]:
        """Pieces of one shape, so that batches of every length share one compilation."""
        starts = range(0, self.length, size)
        return (self.take(slice(start, start + size)).padded(size) for start in starts)

    def blocks(self, size: int) -> "Rows":
        """The same pieces, stacked for a scan."""
        count = (self.length + size - 1) // size
        padded = self.padded(count * size)
        return jax.tree.map(lambda field: field.reshape(count, size, *field.shape[1:]), padded)

    def filled(self, stand_in: Array | None = None) -> "Rows":
        """With finite values in the invalid rows. Masking results would leave NaN in a gradient."""
        if stand_in is None:
            stand_in = jnp.where(self.valid.any(), jnp.asarray(self.inputs)[self.valid.argmax()], 0)
        inputs = jnp.where(self.valid[:, None], self.inputs, stand_in[None, :])
        # 1 is a target that nearly every likelihood supports.
        targets = jnp.where(per_row(self.valid, self.targets.ndim), self.targets, 1)
        return Rows(inputs, targets, jnp.where(self.valid, self.weights, 1), *self[3:])


def pad(array: Field, length: int) -> Field:
    """`array`, with zeros added up to `length` rows."""
    xp = _namespace(array)
    zeros = xp.zeros((length - array.shape[0], *array.shape[1:]), array.dtype)
    return xp.concatenate([array, zeros])


def counter_dtype(dtype: DTypeLike) -> DTypeLike:
    return np.int64 if np.dtype(dtype) == np.float64 else np.int32


def _namespace(*arrays: Array) -> ModuleType:
    return jnp if any(isinstance(array, Array) for array in arrays) else np


def require_available(dtype: DTypeLike) -> None:
    if dtype == np.float64 and not jax.config.read("jax_enable_x64"):
        raise ValueError(
            "A float64 state needs JAX's 64-bit mode. Call `jax.config.update('jax_enable_x64', "
            "True)` at start-up, or work inside `with jax.enable_x64():`."
        )


def missing_as_nan(values: Data) -> Data:
    """`values`, with NaN for each way to write "missing". NumPy would lose or misread them."""
    if np.ma.isMA(values):
        return np.where(np.ma.getmaskarray(values), np.nan, missing_as_nan(values.data))
    array = np.asarray(values)
    if array.dtype.kind in "mM":
        return np.where(np.isnat(array), np.nan, array.astype(np.float64))
    if array.dtype.kind == "O" and (missing := _are_missing(array)).any():
        return np.where(missing, np.nan, array)
    return values


def is_missing(value: object) -> bool:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # those of pandas


_are_missing = np.vectorize(is_missing, otypes=[bool])


def numbers(name: str, values: Data) -> Array:
    """`values` as an array of real numbers, in its own precision."""
    if isinstance(values, jax.core.Tracer) or (not hasattr(values, "shape") and is_traced(values)):
        array: Data = jnp.asarray(values)
    else:
        try:
            array = np.asarray(values)
            if array.dtype.kind == "O" or np.ma.isMA(values):
                array = np.asarray(missing_as_nan(values * 1.0 if np.ma.isMA(values) else array))
                array = array.astype(np.float64) if array.dtype.kind == "O" else array
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biufV":
        raise TypeError(
            f"{name} must hold real numbers, but holds {array.dtype}. Convert it first."
        )
    return array


def as_matrix(X: Data, name: str = "X") -> Array:
    """`X` with one row per point. A vector is a single input."""
    X = numbers(name, X)
    if X.ndim not in (1, 2) or X.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (rows, inputs), but has shape {X.shape}.")
    return X[:, None] if X.ndim == 1 else X


def working_dtype(X: Array) -> DTypeLike:
    return np.float32 if X.dtype == np.float32 else jnp.result_type(float)


def shaped_inputs(X: Array, width: int) -> Array:
    if X.shape == (0,) or (X.ndim == 1 and width == 1):
        X = X.reshape(X.shape[0], width)
    if X.ndim != 2 or X.shape[1] != width:
        single = X.shape == (width,) or not X.ndim
        raise ValueError(
            f"X must have shape (rows, {width}), since the state was made for {width} input(s), "
            f"but has shape {X.shape}." + " For a single point, pass `[x]` or `x[None]`." * single
        )
    return X


def shaped_targets(y: Array, count: int, outputs: tuple[int, ...] = ()) -> Array:
    single = outputs in ((), (1,))
    if y.shape != (count, *outputs) and not (single and y.shape in ((count,), (count, 1))):
        wanted = "one target" if single else f"{outputs[0]} targets"
        raise ValueError(
            f"y must hold {wanted} for each of the {count} row(s) of X, but has shape {y.shape}. "
            "The number of targets is set by `init(model, num_features, num_outputs=...)`."
        )
    return y.reshape(count, *outputs)


def shaped_weights(weights: Array, count: int) -> Array:
    if weights.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"weights must hold one number for each of the {count} row(s) of X, but has shape "
            f"{weights.shape}. The outputs of a row share its weight."
        )
    return weights.reshape(count)


def cast(array: Array, dtype: DTypeLike) -> Array:
    with np.errstate(over="ignore"):  # what overflows is flagged as a non-finite row
        return array.astype(dtype)
