"""The regressor's predictions as a pure JAX function, in the caller's precision."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.control import compiled, precise
from .._base.host import on_host
from .._base.rows import Data, Field, numbers, working_dtype
from .._frames.columns import in_learnt_order
from .._methods import State
from .._methods.sogp import SOGP, transfer
from .._verbs.checks import unresolved_input
from .._verbs.prediction import in_blocks, predict
from .fit import Fit, by_output, means
from .joint import joined
from .neighbours import Correction, Neighbourhoods, uncorrected
from .output import Output
from .predictor import in_target_units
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
    """An `Index` as a tree of arrays, with the dictionary's mean at each row."""

    table: Field
    origin: Field
    points: Field  # less the origin, which float32 needs
    fitted: Field
    targets: Field
    weights: Field
    now: Field


class _Snapshot(NamedTuple):
    fit: Fit  # without its encoding
    calibration: Field
    correction: Correction | None
    rows: _Rows | None


def predictor(
    outputs: Sequence[Output], settings: Settings, noise: bool, full_cov: bool = False
) -> Function:
    if any(output.learner.fit is None for output in outputs):
        raise ValueError("An output has had no finite target yet. Learn a row for it first.")
    if not all(output.fit.encoding.is_plain for output in outputs):
        raise ValueError(
            "A JAX function takes numbers, but this model has a column of text or dates, or one "
            "that it has no values for. Use `predict`, or learn from columns of numbers."
        )
    parts = [_function_of(output, settings, noise, full_cov) for output in outputs]
    width = outputs[0].fit.state.num_features

    def predict_rows(X: Data) -> tuple[Array, Array]:
        X = numbers("X", in_learnt_order(X, settings.inputs))
        single = X.ndim == 0 or X.shape == (width,)
        X = X.reshape(1, -1) if single else X[:, None] if X.ndim == 1 == width else X
        moments = jax.tree.map(lambda *m: jnp.concatenate(m, -1), *(part(X) for part in parts))
        moments = jax.tree.map(lambda m: m[..., 0] if m.shape[-1] == 1 else m, moments)
        return jax.tree.map(lambda moment: moment[0], moments) if single else moments

    return predict_rows


@on_host()
def _function_of(output: Output, settings: Settings, noise: bool, full_cov: bool) -> Function:
    source = output.predictor(settings)
    state, rows, count = jax.device_get(source.state(output.pending)), None, source.count
    if source.correction is not None:
        index, now = source.index, source.seen + len(output.pending)
        fitted, points = means(state, index.points[:, :-1]), index.points - index.origin
        kept = (
            fitted,
            index.targets.copy(),
            index.weights.copy(),
            np.asarray(now - index.origin[-1]),
        )
        table = np.zeros((len(index.origin) + 1, len(points)))
        table[[*index.used, -1]] = index.table
        rows = _Rows(table, index.origin[:-1], points, *kept)
    fit = output.fit._replace(state=state, encoding=None)  # type: ignore[arg-type]
    wide = _Snapshot(fit, np.asarray(source.calibration), source.correction, rows)
    X, y = (kept_rows := output.learner.kept.rows()).take(kept_rows.valid)[:2]
    checked = (
        slice(-_CHECKED_ROWS, None)
        if fit.half_life
        else slice(0, None, 1 + len(y) // _CHECKED_ROWS)
    )
    X = output.fit.encoding.features(X[checked])[0]
    narrow = _best_float32(wide, X, by_output(y[checked]).std(axis=0), count)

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
    mean, variance = map(by_output, predict(snapshot.fit.state, X))  # which checks X
    X = jnp.asarray(X, mean.dtype)
    with jax.numpy_rank_promotion("allow"):
        parts = _parts(snapshot, X, mean, variance, count)
        if not full_cov:
            return parts.mean, parts.variance(noise)
        matrix = predict(snapshot.fit.state, X, full_cov=True)[1]
        return parts.mean, joined(jnp, parts, noise, matrix, snapshot.correction, X)


def _unjitted_parts(
    snapshot: _Snapshot, X: Array, mean: Array, variance: Array, count: int
) -> Field:
    fit, calibration, correction, rows = snapshot
    if correction is None or rows is None:
        moments = uncorrected(mean, variance, fit.state.model.noise_variance)
        return in_target_units(fit, X, moments, 0 * mean, calibration)

    def corrected(packed: Array) -> Field:
        point, mean, variance = jnp.split(
            packed, [len(correction.rates), packed.shape[1] - 1], axis=1
        )
        query = jnp.column_stack([-2 * point * correction.rates, jnp.ones_like(variance)])
        slots = lax.top_k(-lax.stop_gradient(query) @ rows.table, count)[1]
        points = jnp.concatenate([point[:, None], rows.points[slots]], axis=1)
        fitted = jnp.concatenate([mean[:, None], rows.fitted[slots]], axis=1)
        near = Neighbourhoods(points, fitted, rows.targets[slots], rows.weights[slots], variance)
        return correction.apply(jnp, near)

    now = jnp.broadcast_to(rows.now, X.shape[:1])
    moments = in_blocks(corrected, jnp.column_stack([X - rows.origin, now, mean, variance[:, 0]]))
    return in_target_units(fit, X, moments, 0 * mean, calibration)


_parts = compiled(_unjitted_parts, static=(4,))


def _best_float32(
    wide: _Snapshot, X: np.ndarray, deviation: np.ndarray, count: int
) -> _Snapshot | None:
    """The float32 form of the snapshot that predicts `X` most as it does, if any is near enough."""
    state: State = wide.fit.state
    if unresolved_input(state.model.kernel, X) is not None:
        return None
    mean, variance = jax.device_get(_moments(wide, X, count, True))
    least = (_SHARE_OF_TARGET_SPREAD * deviation) ** 2
    allowed = np.maximum(_SHARE_OF_DEVIATION**2 * variance, least)

    def error(narrow: _Snapshot) -> float:
        rough_mean, rough_variance = jax.device_get(_moments(narrow, X, count, True))
        gaps = (rough_mean - mean) ** 2 + (np.sqrt(rough_variance) - np.sqrt(variance)) ** 2
        return float(np.nan_to_num(np.mean(gaps / allowed), nan=np.inf))

    nuggets = _NUGGETS if isinstance(state.model, SOGP) else ()
    states = [state, *(_damped(state, nugget) for nugget in nuggets)]
    best = min(
        (_narrowed(wide._replace(fit=wide.fit._replace(state=s))) for s in states), key=error
    )
    return best if error(best) <= 1 else None


def _narrowed(snapshot: _Snapshot) -> _Snapshot:
    narrower = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
    with np.errstate(over="ignore"):
        return jax.tree.map(
            lambda a: np.asarray(a).astype(narrower.get(a.dtype, a.dtype)), snapshot
        )
