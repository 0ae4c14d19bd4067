"""The regressor's predictions as a pure JAX function, in the caller's precision."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.control import compiled, precise
from .._base.host import on_host
from .._base.rows import Data, Field, numbers, shaped_inputs, working_dtype
from .._features.traced import TracedEncoding
from .._frames.cells import NUMBER
from .._frames.columns import in_learnt_order
from .._methods import State
from .._methods.sogp import SOGP, transfer
from .._verbs.prediction import in_blocks, predict
from .fit import Fit, Prediction
from .joint import by_output, joined
from .neighbours import Neighbourhoods
from .output import Output
from .settings import Settings

# Ill-conditioned factors magnify float32's rounding. A larger nugget damps that, and costs bias.
_NUGGETS = (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
_CHECKED_ROWS = 256  # enough for a root mean square
# The root mean square error allowed is the larger of these shares. The second serves targets with
# next to no noise, whose deviation is finer than float32 can follow.
_SHARE_OF_DEVIATION = 0.1
_SHARE_OF_TARGET_SPREAD = 0.005

Function = Callable[[Data], tuple[Array, Array]]
_damped = compiled(transfer.damped)


class _Rows(NamedTuple):
    """The neighbours as a tree of arrays, with the dictionary's mean at each."""

    index: Field
    points: Field
    fitted: Field
    targets: Field
    weights: Field
    now: Field


class _Snapshot(NamedTuple):
    fit: Fit  # without its encoding
    encoding: TracedEncoding
    state: State
    calibration: Field
    rows: _Rows | None


def predictor(
    outputs: Sequence[Output], settings: Settings, noise: bool, full_cov: bool = False
) -> Function:
    if any(output.fit is None for output in outputs):
        raise ValueError("An output has had no finite target yet. Learn a row for it first.")
    numeric = (NUMBER,) * (width := settings.inputs.width)
    if not all(output.fit and output.fit.encoding.kinds == numeric for output in outputs):
        raise ValueError(
            "A JAX function takes numbers, but this model has a column of text or dates, or one "
            "that it has no values for. Use `predict`, or learn from columns of numbers."
        )
    parts = [_function_of(output, settings, noise, full_cov) for output in outputs]

    def predict_rows(X: Data) -> tuple[Array, Array]:
        X = numbers("X", in_learnt_order(X, settings.inputs))
        single = X.ndim == 0 or X.shape == (width,)
        X = shaped_inputs(X.reshape(1, -1) if single else X, width)
        moments = jax.tree.map(lambda *m: jnp.concatenate(m, -1), *(part(X) for part in parts))
        moments = jax.tree.map(lambda m: m[..., 0] if m.shape[-1] == 1 else m, moments)
        return jax.tree.map(lambda moment: moment[0], moments) if single else moments

    return predict_rows


@on_host()
def _function_of(output: Output, settings: Settings, noise: bool, full_cov: bool) -> Function:
    fit, state, rows, count = output.fit, output.posterior.state, None, settings.neighbour_count
    assert fit is not None
    if output.neighbours is not None:
        (index, table), fitted, width = (
            output.neighbours,
            output.neighbours_means(),
            state.num_features,
        )
        points, _, y, weights = np.split(table.values, [width + 1, 2 * width + 1, -1], axis=1)
        y = np.where(np.isnan(y), fitted, y)
        rows = _Rows(
            index.exact.values.T, points, fitted, y, weights[:, 0], np.float64(output.seen)
        )
    bare = fit._replace(encoding=None)  # type: ignore[arg-type]
    wide = _Snapshot(bare, TracedEncoding.of(fit.encoding), state, output.tracker.calibration, rows)
    X, y = (kept := output.kept.rows).take(kept.valid)[:2]
    step = 1 if output.posterior.half_life else 1 + len(y) // _CHECKED_ROWS
    X = X[::-step][:_CHECKED_ROWS]
    narrow = _best_float32(wide, X, np.nanstd(y, axis=0), count)

    def predict_output(X: Array) -> tuple[Array, Array]:
        if (snapshot := wide if working_dtype(X) == np.float64 else narrow) is None:
            raise ValueError(
                "float32 cannot resolve this model's inputs and targets finely enough to reproduce "
                "its predictions. Call `jax.config.update('jax_enable_x64', True)` and pass "
                "float64 inputs, or subtract large offsets (the first timestamp, say) first."
            )
        return _moments(snapshot, X, count, noise, full_cov)

    return predict_output


@precise
def _moments(
    snapshot: _Snapshot, X: Field, count: int, noise: bool, full_cov: bool = False
) -> tuple[Array, Array]:
    X = jnp.asarray(X, snapshot.state.dtype)
    with jax.numpy_rank_promotion("allow"):
        parts = _parts(snapshot, X, count)
        if not full_cov:
            return parts.mean, parts.variance(noise)
        fit = snapshot.fit
        X = _features(snapshot, X)[0]
        matrix = predict(snapshot.state, fit.mapped(X), full_cov=True)[1]
        return parts.mean, joined(jnp, parts, noise, matrix, fit.correction, X)


def _features(snapshot: _Snapshot, X: Array) -> tuple[Array, Array]:
    missing = jnp.isnan(X)
    return snapshot.encoding.features(snapshot.fit.warped(jnp, jnp.where(missing, 0, X)), missing)


def _unjitted_parts(snapshot: _Snapshot, X: Array, count: int) -> Prediction:
    fit, _, state, calibration, rows = snapshot

    def some(cells: Array) -> Prediction:
        X, extra = _features(snapshot, cells)
        mean, variance = map(by_output, predict(state, fit.mapped(X)))
        near, zeros = None, jnp.zeros_like(X[:, 0])
        if fit.correction is not None and rows is not None:
            point = fit.correction.points(jnp, X, zeros + rows.now)
            query = lax.stop_gradient(jnp.column_stack([point, zeros + 1]))
            slots = lax.top_k(-query @ rows.index, count)[1]
            points = jnp.concatenate([point[:, None], rows.points[slots]], axis=1)
            fitted = jnp.concatenate([mean[:, None], rows.fitted[slots]], axis=1)
            near = Neighbourhoods(points, fitted, rows.targets[slots], rows.weights[slots])
        dictionary = mean, variance[:, 0], state.model.noise_variance
        return fit.predict(jnp, X, extra, dictionary, near, calibration)

    return in_blocks(some, X)


_parts = compiled(_unjitted_parts, static=(2,))


def _best_float32(
    wide: _Snapshot, X: np.ndarray, deviation: np.ndarray, count: int
) -> _Snapshot | None:
    """The float32 form of the snapshot that predicts `X` most as it does, if any is near enough."""
    state = wide.state
    mean, variance = jax.device_get(_moments(wide, X, count, True))
    least = (_SHARE_OF_TARGET_SPREAD * deviation) ** 2
    allowed = np.maximum(_SHARE_OF_DEVIATION**2 * variance, least)

    def error(narrow: _Snapshot) -> float:
        rough_mean, rough_variance = jax.device_get(_moments(narrow, X, count, True))
        gaps = (rough_mean - mean) ** 2 + (np.sqrt(rough_variance) - np.sqrt(variance)) ** 2
        return float(np.nan_to_num(np.mean(gaps / allowed), nan=np.inf))

    nuggets = _NUGGETS if isinstance(state.model, SOGP) else ()
    states = [state, *(_damped(state, nugget) for nugget in nuggets)]
    best = min((_narrowed(wide._replace(state=s)) for s in states), key=error)
    return best if error(best) <= 1 else None


def _narrowed(snapshot: _Snapshot) -> _Snapshot:
    narrower = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
    with np.errstate(over="ignore"):
        arrays = jax.tree.map(np.asarray, snapshot)
        return jax.tree.map(lambda a: a.astype(narrower.get(a.dtype, a.dtype)), arrays)
