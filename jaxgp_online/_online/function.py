"""The regressor's predictions as a pure JAX function, in the caller's precision."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.control import compiled, precise
from .._base.factors import whitener_of
from .._base.host import on_host
from .._base.rows import Data, Field, numbers, shaped_inputs, working_dtype
from .._features.traced import TracedEncoding
from .._frames.cells import NUMBER
from .._frames.columns import Columns, in_learnt_order
from .._verbs.prediction import in_blocks
from .model import joint
from .model.inputs import Inputs
from .model.model import Forecast, Model, Prediction
from .model.posterior import Posterior
from .model.timeline import NONE, around_in_one_series, without_repeats
from .stream.output import Output

# Ill-conditioned factors magnify float32's rounding. A larger nugget damps that, and costs bias.
_NUGGETS = (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
_CHECKED_ROWS = 256  # enough for a root mean square
# The root mean square error allowed is the larger of these shares. The second serves targets with
# next to no noise, whose deviation is finer than float32 can follow.
_SHARE_OF_DEVIATION = 0.1
_SHARE_OF_TARGET_SPREAD = 0.005

Function = Callable[[Data], tuple[Array, Array]]


class _Snapshot(NamedTuple):
    """An output as a tree of arrays."""

    model: Model  # whose encoding is a `TracedEncoding`
    calibration: Field
    now: Field  # the time of the next row, if that is the row count
    inputs: Field  # the next two are the tables of `Neighbours`
    values: Field
    index: Field  # or None
    timeline: tuple[Field, Field] | None  # the rows' times in order, and their slots

    @classmethod
    def of(cls, output: Output) -> "_Snapshot":
        model, (inputs, values, index, timeline) = output.model, output.neighbours
        assert model is not None
        encoding, clock = TracedEncoding.of(model.coding.encoding), model.coding.clock
        return cls(
            model._replace(coding=model.coding._replace(encoding=encoding)),  # type: ignore[arg-type]
            output.tracker.calibration,
            np.float64((output.seen - clock.origin) / clock.span),
            inputs.values,
            values.values,
            None if index is None else index.exact.values.T,
            None if timeline is None else (timeline.overall.keys.imag, timeline.overall.slots),
        )


def predictor(
    outputs: Sequence[Output], columns: Columns, noise: bool, full_cov: bool = False
) -> Function:
    if any(output.model is None for output in outputs):
        raise ValueError("An output has had no finite target yet. Learn a row for it first.")
    numeric = (NUMBER,) * (width := columns.width)
    if not all(each.model and each.model.coding.encoding.kinds == numeric for each in outputs):
        raise ValueError(
            "A JAX function takes numbers, but this model has a column of text or dates, or one "
            "that it has no values for. Use `predict`, or learn from columns of numbers."
        )
    parts = [_function_of(output, noise, full_cov) for output in outputs]

    def predict_rows(X: Data) -> tuple[Array, Array]:
        X = numbers("X", in_learnt_order(X, columns))
        single = X.ndim == 0 or X.shape == (width,)
        X = shaped_inputs(X.reshape(1, -1) if single else X, width)
        moments = jax.tree.map(lambda *m: jnp.concatenate(m, -1), *(part(X) for part in parts))
        moments = jax.tree.map(lambda m: m[..., 0] if m.shape[-1] == 1 else m, moments)
        return jax.tree.map(lambda moment: moment[0], moments) if single else moments

    return predict_rows


@on_host()
def _function_of(output: Output, noise: bool, full_cov: bool) -> Function:
    wide, rows = _Snapshot.of(output), output.kept.rows
    detail = wide.model.local.detail
    count = 0 if detail is None else min(detail.nearest, output.neighbours.length)
    X, y = rows.take(rows.valid)[:2]
    step = 1 if output.half_life else 1 + len(y) // _CHECKED_ROWS
    narrow = _best_float32(wide, X[::-step][:_CHECKED_ROWS], np.nanstd(y, axis=0), count)

    def predict_output(X: Array) -> tuple[Array, Array]:
        if (snapshot := wide if working_dtype(X) == np.float64 else narrow) is None:
            raise ValueError(
                "float32 cannot resolve this model's inputs and targets finely enough to reproduce "
                "its predictions. Call `jax.config.update('jax_enable_x64', True)` and pass "
                "float64 inputs, or subtract large offsets (the first timestamp, say) first."
            )
        return _moments(snapshot, X, count, noise, full_cov)

    return predict_output


def _traced_moments(
    snapshot: _Snapshot, X: Array, count: int, noise: bool, full_cov: bool
) -> tuple[Array, Array]:
    def marginals(X: Array) -> tuple[Array, Array]:
        prediction = _predicted(snapshot, X, count)[1]
        return prediction.mean, prediction.variance(noise)

    with jax.numpy_rank_promotion("allow"):
        if not full_cov:
            return in_blocks(marginals, X)
        forecast, prediction = _predicted(snapshot, X, count)
        return prediction.mean, joint.covariance(jnp, snapshot.model, forecast, prediction, noise)


_compiled_moments = compiled(_traced_moments, static=(2, 3, 4))


@precise
def _moments(
    snapshot: _Snapshot, X: Field, count: int, noise: bool, full_cov: bool = False
) -> tuple[Array, Array]:
    return _compiled_moments(snapshot, jnp.asarray(X, snapshot.now.dtype), count, noise, full_cov)


def _predicted(snapshot: _Snapshot, cells: Array, count: int) -> tuple[Forecast, Prediction]:
    model, queries = snapshot.model, _inputs(snapshot, cells)
    slots = _near(snapshot, Inputs(lax.stop_gradient(queries.table), queries.width), count)
    table = jnp.concatenate([queries.table[:, None], snapshot.inputs[slots]], axis=1)
    values = snapshot.values[slots]
    weights = values[..., -1] * (slots > NONE)
    near = model.neighbourhoods(jnp, Inputs(table, queries.width), values[..., :-1], weights)
    forecast = model.forecast(jnp, near)
    latest = snapshot.now if snapshot.timeline is None else snapshot.timeline[0][-1]
    return forecast, model.prediction(jnp, forecast, latest).calibrated(snapshot.calibration)


def _inputs(snapshot: _Snapshot, cells: Array) -> Inputs:
    """As `Coding.inputs`, for columns of numbers."""
    coding = snapshot.model.coding
    missing: Field = jnp.isnan(cells)
    warped = coding.warped(jnp, jnp.where(missing, 0, cells))
    features, gap_variance = coding.encoding.features(warped, missing)
    X = jnp.asarray(features)
    zeros, (column, origin, span) = jnp.zeros_like(gap_variance), coding.clock
    times = zeros + snapshot.now
    if column is not None:
        X, times = X.at[:, column].set(0), (X[:, column] - origin) / span
    return Inputs(jnp.column_stack([X, zeros, times, zeros, gap_variance]), X.shape[1])


def _near(snapshot: _Snapshot, queries: Inputs, count: int) -> Array:
    """As `Neighbours.near`."""
    detail, parts = snapshot.model.local.detail, [jnp.zeros((queries.table.shape[0], 0), jnp.int32)]
    if detail is not None:
        points = jnp.column_stack([detail.points(jnp, queries), jnp.ones_like(queries.times)])
        parts.append(lax.top_k(-points @ snapshot.index, count)[1])
    if snapshot.timeline is None:
        return jnp.concatenate(parts, axis=1)
    parts.append(around_in_one_series(jnp, *snapshot.timeline, queries.times))
    return without_repeats(jnp, jnp.concatenate(parts, axis=1))


def _best_float32(
    wide: _Snapshot, X: np.ndarray, deviation: np.ndarray, count: int
) -> _Snapshot | None:
    """The float32 form of the snapshot that predicts `X` most as it does, if any is near enough."""
    mean, variance = jax.device_get(_moments(wide, X, count, True))
    least = (_SHARE_OF_TARGET_SPREAD * deviation) ** 2
    allowed = np.maximum(_SHARE_OF_DEVIATION**2 * variance, least)

    def error(narrow: _Snapshot) -> float:
        rough_mean, rough_variance = jax.device_get(_moments(narrow, X, count, True))
        gaps = (rough_mean - mean) ** 2 + (np.sqrt(rough_variance) - np.sqrt(variance)) ** 2
        return float(np.nan_to_num(np.mean(gaps / allowed), nan=np.inf))

    models = [wide.model, *(_damped(wide.model, nugget) for nugget in _NUGGETS)]
    best = min((_narrowed(wide._replace(model=each)) for each in models), key=error)
    return best if error(best) <= 1 else None


def _damped(model: Model, nugget: float) -> Model:
    """Projected onto the dictionary's points as float32 rounds them, under a larger nugget."""
    old = dataclasses.replace(model.features.dictionary, metric=None)
    points = old.points.astype(np.float32).astype(np.float64)
    whitener = whitener_of(old.gram(np, points, points), nugget)
    start = len(model.posterior.root) - old.size
    projection = np.eye(start + old.size)
    projection[start:, start:] = whitener @ old.cross(np, points) @ old.whitener.T
    posterior = Posterior(projection @ model.posterior.weights, model.posterior.root @ projection.T)
    new = dataclasses.replace(
        model.features.dictionary, points=points, whitener=old.amplitude * whitener
    )
    return model._replace(features=model.features._replace(dictionary=new), posterior=posterior)


def _narrowed(snapshot: _Snapshot) -> _Snapshot:
    narrower = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
    with np.errstate(over="ignore"):
        arrays = jax.tree.map(np.asarray, snapshot)
        return jax.tree.map(lambda a: a.astype(narrower.get(a.dtype, a.dtype)), arrays)
