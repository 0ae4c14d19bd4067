"""The regressor's predictions as a pure JAX function, in the caller's precision."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _rows
from .._linalg import inverse_root
from .._prediction import predict
from .._state import State
from . import reservoir
from .output import Output

# Ill-conditioned factors magnify float32's rounding. A larger nugget damps that, and costs bias.
_NUGGETS = (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
_CHECKED_ROWS = 256
# The root mean square error allowed is the larger of these shares. The second serves targets with
# next to no noise, whose deviation is finer than float32 can follow.
_SHARE_OF_DEVIATION = 0.1
_SHARE_OF_TARGET_SPREAD = 0.005


class _Snapshot(NamedTuple):
    float64: State
    float32: State | None  # None if float32 cannot reproduce the predictions
    offset: float
    calibration: float


def predictor(outputs: Sequence[Output], noise: bool) -> Callable[[Any], tuple[Array, Array]]:
    if any(output.learner.fit is None for output in outputs):
        raise ValueError("An output has had no finite target yet. Learn a row for it first.")
    with jax.enable_x64():
        snapshots = [_snapshot(output) for output in outputs]

    def predict_rows(X: Any) -> tuple[Array, Array]:
        X = _rows.numbers("X", X)
        width, wide = snapshots[0].float64._num_features, _rows.working_dtype(X) == np.float64
        single = X.ndim == 0 or (X.ndim == 1 and len(X) == width)
        results = [
            _predict(snapshot, X.reshape(1, -1) if single else X, noise, wide)
            for snapshot in snapshots
        ]
        moments = (
            results[0] if len(results) == 1 else jax.tree.map(lambda *m: jnp.stack(m, -1), *results)
        )
        return jax.tree.map(lambda moment: moment[0], moments) if single else moments

    return predict_rows


def _predict(snapshot: _Snapshot, X: Any, noise: bool, wide: bool) -> tuple[Array, Array]:
    state = snapshot.float64 if wide else snapshot.float32
    if state is None:
        raise ValueError(
            "float32 cannot resolve this model's inputs and targets finely enough to reproduce its "
            "predictions. Call `jax.config.update('jax_enable_x64', True)` and pass float64 "
            "inputs, or subtract large offsets (the first timestamp, say) before learning."
        )
    mean, variance = predict(state, X, noise)
    return mean + snapshot.offset, variance * snapshot.calibration


def _snapshot(output: Output) -> _Snapshot:
    state, learner = output.state(), output.learner
    X, y, _ = reservoir.filled(learner.reservoir).in_order()
    fades = state.model.half_life is not None
    checked = slice(-_CHECKED_ROWS, None) if fades else slice(0, None, 1 + len(y) // _CHECKED_ROWS)
    narrow = _best_float32(state, X[checked], output.offset, y[checked].std())
    return _Snapshot(jax.device_get(state), narrow, output.offset, learner.monitor.calibration)


def _best_float32(state: State, X: np.ndarray, offset: float, spread: float) -> State | None:
    """The float32 form of `state` that predicts `X` most as it does, if any is near enough."""
    if _rows.unresolved_input(jax.device_get(state.model.kernel), X) is not None:
        return None
    mean, variance = jax.device_get(predict(state, X, noise=True))
    allowed = np.maximum(_SHARE_OF_DEVIATION**2 * variance, (_SHARE_OF_TARGET_SPREAD * spread) ** 2)

    def error(narrow: State) -> float:
        rough_mean, rough_variance = jax.device_get(predict(narrow, X, noise=True))
        gaps = (rough_mean + np.float32(offset) - (mean + offset)) ** 2
        gaps += (np.sqrt(rough_variance) - np.sqrt(variance)) ** 2
        return float(np.nan_to_num(np.mean(gaps / allowed), nan=np.inf))

    damped = (
        [_damped(state, nugget) for nugget in _NUGGETS] if hasattr(state._posterior, "root") else []
    )
    best = min(map(_narrowed, [state, *damped]), key=error)
    return best if error(best) <= 1 else None


def _narrowed(state: State) -> State:
    narrower = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
    with np.errstate(over="ignore"):
        return jax.tree.map(
            lambda a: np.asarray(a, narrower.get(a.dtype, a.dtype)), jax.device_get(state)
        )


@jax.jit
def _damped(state: State, nugget: Array) -> State:
    """An SOGP state, projected onto its inputs as float32 rounds them, under a larger nugget."""
    old, model = state._posterior, state.model
    points = old.points._replace(columns=old.points.columns.astype(jnp.float32).astype(jnp.float64))
    gram = model._own_gram(points)
    whitener = inverse_root(gram + nugget * jnp.diag(jnp.diagonal(gram)), points.mask)
    projection = (whitener @ model._cross(old.points, points.inputs)).T @ whitener
    new = old._replace(
        points=points,
        weights=old.weights @ projection,
        whitener=whitener,
        root=old.root @ projection,
    )
    return State(model, state.num_seen, new)
