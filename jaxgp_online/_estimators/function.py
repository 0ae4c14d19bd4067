"""The regressor's predictions as a pure JAX function, in the caller's precision."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.tracing import compiled
from .._base.validation import Data, numbers, working_dtype
from .._methods.sogp import SOGP, transfer
from .._methods.state import State
from .._tuning.reservoir import in_order
from .._verbs.checks import unresolved_input
from .._verbs.prediction import predict
from .output import Output, on_host

# Ill-conditioned factors magnify float32's rounding. A larger nugget damps that, and costs bias.
_NUGGETS = (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
_CHECKED_ROWS = 256  # enough for a root mean square
# The root mean square error allowed is the larger of these shares. The second serves targets with
# next to no noise, whose deviation is finer than float32 can follow.
_SHARE_OF_DEVIATION = 0.1
_SHARE_OF_TARGET_SPREAD = 0.005

_damped = compiled(transfer.damped)


class _Snapshot(NamedTuple):
    float64: State
    float32: State | None  # None if float32 cannot reproduce the predictions
    offset: float
    calibration: float


def predictor(
    outputs: Sequence[Output], noise: bool, full_cov: bool = False
) -> Callable[[Data], tuple[Array, Array]]:
    if any(output.learner.fit is None for output in outputs):
        raise ValueError("An output has had no finite target yet. Learn a row for it first.")
    with on_host():
        snapshots = [_snapshot(output) for output in outputs]

    def predict_rows(X: Data) -> tuple[Array, Array]:
        X = numbers("X", X)
        width, wide = snapshots[0].float64.num_features, working_dtype(X) == np.float64
        single = X.ndim == 0 or (X.ndim == 1 and X.shape[0] == width)
        results = [
            _predict(snapshot, X.reshape(1, -1) if single else X, noise, full_cov, wide)
            for snapshot in snapshots
        ]
        moments = (
            results[0] if len(results) == 1 else jax.tree.map(lambda *m: jnp.stack(m, -1), *results)
        )
        return jax.tree.map(lambda moment: moment[0], moments) if single else moments

    return predict_rows


def _predict(
    snapshot: _Snapshot, X: Data, noise: bool, full_cov: bool, wide: bool
) -> tuple[Array, Array]:
    state = snapshot.float64 if wide else snapshot.float32
    if state is None:
        raise ValueError(
            "float32 cannot resolve this model's inputs and targets finely enough to reproduce its "
            "predictions. Call `jax.config.update('jax_enable_x64', True)` and pass float64 "
            "inputs, or subtract large offsets (the first timestamp, say) before learning."
        )
    mean, variance = predict(state, X, noise, full_cov)
    return mean + snapshot.offset, variance * snapshot.calibration


def _snapshot(output: Output) -> _Snapshot:
    state, learner = output.state(), output.learner
    X, y = in_order(learner.reservoir.kept())[:2]
    fades = state.model.half_life is not None
    checked = slice(-_CHECKED_ROWS, None) if fades else slice(0, None, 1 + len(y) // _CHECKED_ROWS)
    narrow = _best_float32(state, X[checked], output.fit.offset, y[checked].std())
    return _Snapshot(jax.device_get(state), narrow, output.fit.offset, learner.monitor.calibration)


def _best_float32(state: State, X: np.ndarray, offset: float, deviation: float) -> State | None:
    """The float32 form of `state` that predicts `X` most as it does, if any is near enough."""
    if unresolved_input(jax.device_get(state.model.kernel), X) is not None:
        return None
    mean, variance = jax.device_get(predict(state, X, noise=True))
    allowed = np.maximum(
        _SHARE_OF_DEVIATION**2 * variance, (_SHARE_OF_TARGET_SPREAD * deviation) ** 2
    )

    def error(narrow: State) -> float:
        rough_mean, rough_variance = jax.device_get(predict(narrow, X, noise=True))
        gaps = (rough_mean + np.float32(offset) - (mean + offset)) ** 2
        gaps += (np.sqrt(rough_variance) - np.sqrt(variance)) ** 2
        return float(np.nan_to_num(np.mean(gaps / allowed), nan=np.inf))

    damped = (
        [_damped(state, nugget) for nugget in _NUGGETS] if isinstance(state.model, SOGP) else []
    )
    best = min(map(_narrowed, [state, *damped]), key=error)
    return best if error(best) <= 1 else None


def _narrowed(state: State) -> State:
    narrower = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
    with np.errstate(over="ignore"):
        return jax.tree.map(
            lambda a: np.asarray(a, narrower.get(a.dtype, a.dtype)), jax.device_get(state)
        )
