"""Checking a verb's arguments against each other."""

import reprlib
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.control import is_traced
from .._base.host import refuse_if_forked
from .._base.parameters import cast_floats, warn
from .._base.rows import (
    Data,
    Rows,
    cast,
    numbers,
    require_available,
    shaped_inputs,
    shaped_targets,
    shaped_weights,
)
from .._methods import ExactGP, Layout, Model, State, StateSpaceGP, layout_of
from ..kernels._base import Kernel, finest_scale
from ..likelihoods import StudentT

_evaluate_mean = jax.jit(lambda mean, point: jnp.asarray(mean(point)))
SomeModel = TypeVar("SomeModel", bound=Model)
_evaluate = jax.jit(lambda kernel, point: jnp.asarray(kernel(point, point)))


def check_model(model: object) -> None:
    refuse_if_forked()
    if not isinstance(model, Model):
        raise TypeError(
            "Expected a model such as `SOGP(kernel, noise_variance)`, but got "
            f"{type(model).__name__}. A state's model is `state.model`."
        )


def check_state(state: object) -> None:
    refuse_if_forked()
    if hasattr(state, "partial_fit"):
        raise TypeError(
            "Expected a state, but got a regressor. It has its own methods: `partial_fit`, "
            "`predict`, `sample_y` and `predict_function`."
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
    require_available(state.dtype)


def check_key(key: Array, advice: str) -> None:
    dtype = getattr(key, "dtype", np.dtype(object))
    if not (jnp.issubdtype(dtype, jax.dtypes.prng_key) or (dtype == np.uint32 and key.ndim > 0)):
        raise TypeError(
            f"key must be a JAX key such as `jax.random.key(0)`, but got {reprlib.repr(key)}. "
            + advice
        )


def check_room(model: Model, count_skipped: Callable[[], int], *source: object) -> None:
    """Refuse rows that a full `ExactGP` has skipped, unless a trace hides their `source`."""
    if isinstance(model, ExactGP) and not is_traced(source) and (count := count_skipped()):
        raise ValueError(
            f"ExactGP holds at most capacity={model.capacity} rows, so {count:,} would be lost. "
            "Nothing has changed. Make room with `rebase(state, state.model.replace(capacity=...))`"
            ", or use SOGP or POG, which take any number of rows."
        )


def cast_model(model: SomeModel, layout: Layout) -> SomeModel:
    """`model` in the layout's precision, after checking that its parts suit such rows."""
    num_features, outputs, dtype = layout
    if isinstance(model, StateSpaceGP):
        model.check_width(num_features)
    model = cast_floats(model, dtype)
    point, likelihood = jax.ShapeDtypeStruct((num_features,), dtype), model.method.likelihood
    value = jax.eval_shape(_evaluate, model.method.whole_kernel, point)
    if value.shape != () or value.dtype != dtype:
        raise ValueError(
            f"On two {dtype} points a kernel must give one {dtype} number, but this one gives "
            f"{value.dtype} of shape {value.shape}. Sum over the inputs in its formula, and write "
            "constants as Python floats."
        )
    if model.method.mean is not None:
        shape = jax.eval_shape(_evaluate_mean, model.method.mean, point).shape
        if shape not in ((), (1,), outputs):
            raise ValueError(
                f"On one point the mean must give one number, or one per output, but it gives "
                f"shape {shape}. For several outputs, pass `num_outputs` to `init`."
            )
    if outputs and not isinstance(likelihood, StudentT | None):
        raise ValueError(
            f"Outputs share their matrices, so they must share each row's noise, but "
            f"{type(likelihood).__name__} gives each target its own. Keep a state for each output, "
            "with `jax.vmap(gp.update, in_axes=(None, None, 1))` at first."
        )
    return model


def inputs_for(state: State, X: Data) -> Array:
    X = shaped_inputs(numbers("X", X), state.num_features)
    if is_traced(X):
        return cast(X, state.dtype)
    kernel = state.model.method.whole_kernel
    kernel._check_inputs(np.asarray(X))
    if state.dtype == np.float32 and (np.abs(X) > 100).any():
        column = unresolved_input(kernel, np.asarray(X))
        if column is not None:
            warn(
                f"Input {column} is too large for float32 to tell nearby values apart. Subtract an "
                "offset (the first timestamp, say), or use float64 through `jax_enable_x64`."
            )
    return cast(X, state.dtype)


def rows_for(state: State, X: Data, y: Data, weights: Data = None) -> Rows:
    X, (_, outputs, dtype) = inputs_for(state, X), layout_of(state)
    y = shaped_targets(numbers("y", y), X.shape[0], outputs)
    if weights is not None:
        weights = cast(shaped_weights(numbers("weights", weights), X.shape[0]), dtype)
    warn_of_partial_targets(y)
    return Rows.of(X, cast(y, dtype), weights)


def warn_of_partial_targets(y: Array) -> None:
    if y.ndim == 1 or is_traced(y):
        return
    known = abs(y) < np.inf
    if not is_traced(known) and (count := (known.any(axis=1) & ~known.all(axis=1)).sum()):
        warn(
            f"{count} row(s) lack some of their targets, and are skipped whole, since the outputs "
            "of a state share its matrices. To learn the other targets, keep a state for each "
            "output: `jax.vmap(gp.update, in_axes=(None, None, 1))(gp.init(model, inputs), X, y)`."
        )


def covariances_for(state: State, given: Data, count: int) -> Array:
    """The covariance of `count` uncertain inputs: one for all, or one each."""
    given, width = cast(numbers("input_covariance", given), state.dtype), state.num_features
    if width == 1 and given.ndim < 2:
        given = given.reshape(*given.shape, 1, 1)
    if given.shape not in ((width, width), (count, width, width)):
        raise ValueError(
            f"input_covariance must have shape {(width, width)}, or {(count, width, width)} for "
            f"one per row, but has shape {given.shape}. For variances, pass `np.diag(variances)`."
        )
    if is_traced(given):
        return (given + given.mT) / 2
    slack = np.finfo(np.float32).eps ** 0.5 * np.abs(given).max(axis=(-2, -1), keepdims=True)
    is_symmetric = np.isfinite(given).all() and (np.abs(given - given.mT) <= slack).all()
    if not is_symmetric or (np.linalg.eigvalsh(given) < -1e-2 * slack[..., 0]).any():
        raise ValueError(
            "input_covariance must be finite, symmetric and positive semi-definite. If you hold a "
            "square root L, pass `L @ L.T`."
        )
    return (given + given.mT) / 2


def unresolved_input(kernel: Kernel, X: np.ndarray) -> int | None:
    """The first column, if any, whose steps in float32 are too coarse for `kernel` or its range."""
    X = X[np.isfinite(X).all(axis=1)].astype(np.float64)
    if not len(X):
        return None
    resolution, extent = np.abs(X).max(axis=0) * np.finfo(np.float32).eps, np.ptp(X, axis=0)
    coarse = (resolution > 1) & (extent > 0) & (resolution > 1e-3 * extent)
    if not is_traced(kernel):
        coarse |= resolution > 1e-2 * finest_scale(kernel, X.shape[1])
    return int(np.argmax(coarse)) if coarse.any() else None
