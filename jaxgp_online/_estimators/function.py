"""The regressor's predictions as a pure JAX function, in the caller's precision."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.control import compiled
from .._base.rows import Data, numbers, working_dtype
from .._methods import State
from .._methods.sogp import SOGP, transfer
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

Predictor = Callable[[Data], tuple[Array, Array]]
_damped = compiled(transfer.damped)


def predictor(outputs: Sequence[Output], noise: bool, full_cov: bool = False) -> Predictor:
    if any(output.learner.fit is None for output in outputs):
        raise ValueError("An output has had no finite target yet. Learn a row for it first.")
    parts, width = (
        [_snapshot(o, noise, full_cov) for o in outputs],
        outputs[0].fit.state.num_features,
    )

    def predict_rows(X: Data) -> tuple[Array, Array]:
        X = numbers("X", X)
        single = X.ndim == 0 or X.shape == (width,)
        results = [part(X.reshape(1, -1) if single else X) for part in parts]
        moments = jax.tree.map(lambda *m: jnp.stack(m, -1) if m[1:] else m[0], *results)
        return jax.tree.map(lambda moment: moment[0], moments) if single else moments

    return predict_rows


@on_host()
def _snapshot(output: Output, noise: bool, full_cov: bool) -> Predictor:
    wide, offset = jax.device_get(output.state()), output.fit.offset
    X, y = in_order(output.learner.reservoir.kept())[:2]
    fades, calibration = wide.model.half_life is not None, output.learner.monitor.calibration
    checked = slice(-_CHECKED_ROWS, None) if fades else slice(0, None, 1 + len(y) // _CHECKED_ROWS)
    narrow = _best_float32(wide, X[checked], offset, y[checked].std())

    def predict_output(X: Array) -> tuple[Array, Array]:
        if (state := wide if working_dtype(X) == np.float64 else narrow) is None:
            raise ValueError(
                "float32 cannot resolve this model's inputs and targets finely enough to reproduce "
                "its predictions. Call `jax.config.update('jax_enable_x64', True)` and pass "
                "float64 inputs, or subtract large offsets (the first timestamp, say) first."
            )
        mean, variance = predict(state, X, noise, full_cov)
        return mean + offset, variance * calibration

    return predict_output


def _best_float32(state: State, X: np.ndarray, offset: float, deviation: float) -> State | None:
    """The float32 form of `state` that predicts `X` most as it does, if any is near enough."""
    if unresolved_input(state.model.kernel, X) is not None:
        return None
    mean, variance = jax.device_get(predict(state, X, noise=True))
    least = (_SHARE_OF_TARGET_SPREAD * deviation) ** 2
    allowed = np.maximum(_SHARE_OF_DEVIATION**2 * variance, least)

    def error(narrow: State) -> float:
        rough_mean, rough_variance = jax.device_get(predict(narrow, X, noise=True))
        gaps = (rough_mean + np.float32(offset) - (mean + offset)) ** 2
        gaps += (np.sqrt(rough_variance) - np.sqrt(variance)) ** 2
        return float(np.nan_to_num(np.mean(gaps / allowed), nan=np.inf))

    nuggets = _NUGGETS if isinstance(state.model, SOGP) else ()
    best = min(map(_narrowed, [state, *(_damped(state, n) for n in nuggets)]), key=error)
    return best if error(best) <= 1 else None


def _narrowed(state: State) -> State:
    narrower = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
    with np.errstate(over="ignore"):
        return jax.tree.map(lambda a: np.asarray(a).astype(narrower.get(a.dtype, a.dtype)), state)
