"""Learning a stream's rows between two tunings: predict each one, judge it, and then learn it.

Most rows are ordinary, and the searches and kernels of many are worked out together. A row that
may be an outlier, or may earn a point in the dictionary, goes alone, as does a label, whose site
depends on the rows just before it. The result is the same.
"""

from typing import NamedTuple

import numpy as np

from ..._base.rows import Rows
from ..._history.outliers import Fence, agreeing, share_a_place
from ..._history.scoring import Errors, errors_in
from ..model.growth import are_novel, with_point
from ..model.labels import Sites
from ..model.model import Model
from ..model.neighbours import Neighbours
from ..model.posterior import fade_period
from ..settings import Settings
from .output import Output

_MOST_TOGETHER = 64
_STARTLING = 5.0  # deviations


class _Outcome(NamedTuple):
    """Of some leading rows, of which all are valid or the only one is not."""

    model: Model
    neighbours: Neighbours
    fence: Fence | None
    scored: np.ndarray  # how each was predicted, as `Model.scored` gives it
    is_valid: bool = True
    is_stuck: bool = False
    sites: Sites | None = None  # of a row that went alone


def learn(output: Output, settings: Settings, table: np.ndarray) -> Output:
    """From a table of cells, targets and a weight. It stops at a row that makes a tuning urgent."""
    if output.model is None:
        return _keeping(output, settings, table, True)
    size, was_urgent = _MOST_TOGETHER, output.schedule.is_urgent
    while len(table) and output.schedule.is_urgent == was_urgent:
        some = table[: min(size, _rows_to_fade(output))]
        outcome = None
        if len(some) > 1 and not settings.classifies:
            outcome = _together(output, settings, _as_rows(output, some))
        outcome = outcome or _alone(output, settings, _as_rows(output, some[:1]))
        count = len(outcome.scored)
        output, table = _after(output, settings, table[:count], outcome), table[count:]
        size = min(2 * count if outcome.is_valid else 1, _MOST_TOGETHER)
    return output


def _as_rows(output: Output, table: np.ndarray) -> Rows:
    width, numbers = output.kept.width, np.arange(output.seen, output.seen + len(table))
    return Rows(table[:, :width], table[:, width:-1], table[:, -1], numbers, numbers >= 0)


def _rows_to_fade(output: Output) -> int:
    if output.half_life is None:
        return _MOST_TOGETHER
    period = fade_period(output.half_life)
    return period - output.seen % period


def _alone(output: Output, settings: Settings, row: Rows) -> _Outcome:
    model, neighbours, fence = output.model, output.neighbours, output.fence
    assert model is not None
    forecast, prediction = output.forecast_one(row.inputs)
    scored = model.scored(prediction, row.targets, row.weights)
    if fence is not None and not fence.is_ordinary(row.inputs, row.targets - prediction.mean):
        fence, valid, stuck = fence.screen(row, errors_in(scored, output.tracker.calibration))
        if not valid[0]:
            return _Outcome(model, neighbours, fence, scored, False, stuck[0])
    values, strengths = sites = model.sites(forecast, row.targets)
    precisions = model.precisions(row.weights * strengths, forecast.inputs)
    noise = model.error_variance(forecast, precisions).item()
    if are_novel(model, forecast, settings.capacity)[0]:
        model = with_point(model, forecast, values - forecast.mean, noise, settings.capacity)
        forecast = neighbours.forecast(model, forecast.inputs)
    target = model.differenced(forecast, values)[0]
    posterior = model.posterior.observed(forecast.features[0], target, noise)
    neighbours = neighbours.extended(model.local, forecast.inputs, values, precisions)
    return _Outcome(model._replace(posterior=posterior), neighbours, fence, scored, sites=sites)


def _together(output: Output, settings: Settings, rows: Rows) -> _Outcome | None:
    """The leading ordinary rows, if there are any."""
    model, fence, old = output.model, output.fence, output.neighbours
    assert model is not None
    inputs = model.coding.inputs(rows.inputs, rows.numbers)
    latest = np.r_[old.latest, inputs.times[:-1]]
    # A late row would have other neighbours among these than it has alone.
    count = _leading((inputs.times >= latest) | (old.timeline is None))
    if count < 2 or (fence is not None and fence.run):
        return None
    rows = Rows(*(field[:count] for field in rows))
    inputs, latest = inputs.take(slice(count)), latest[:count]
    values = model.targets.first_sites(rows.targets).values
    precisions = model.precisions(rows.weights, inputs)
    neighbours = old.extended(model.local, inputs, values, precisions)
    slots = neighbours.near(model.local, inputs, old.length + np.arange(count), earlier=True)
    near = neighbours.neighbourhoods(model, inputs, slots)
    forecast = model.forecast(np, near)
    differenced = (
        forecast.features,
        model.differenced(forecast, values),
        model.error_variance(forecast, precisions),
    )
    posterior, weights, doubt = model.posterior.observed_in_turn(*differenced)
    forecast = model.forecast(np, near, weights)._replace(doubt=doubt)
    scored = model.scored(model.prediction(np, forecast, latest), rows.targets, rows.weights)
    is_ordinary = ~are_novel(model, forecast, settings.capacity)
    errors = errors_in(scored, output.tracker.calibration)
    is_ordinary &= ~_are_startling(model, rows, errors)
    if fence is not None:
        is_ordinary &= ~fence.suspects(rows, errors)
    ordinary = _leading(is_ordinary)
    if not ordinary:
        return None
    if ordinary < count:
        some = slice(ordinary)
        posterior = model.posterior.observed_in_turn(*(part[some] for part in differenced))[0]
        neighbours = old.extended(model.local, inputs.take(some), values[some], precisions[some])
    return _Outcome(model._replace(posterior=posterior), neighbours, fence, scored[:ordinary])


def _leading(flags: np.ndarray) -> int:
    return len(flags) if flags.all() else int(flags.argmin())


def _after(output: Output, settings: Settings, table: np.ndarray, outcome: _Outcome) -> Output:
    model, tracker, scored = outcome.model, output.tracker, outcome.scored
    # A stuck sensor's rows say nothing of how large errors are.
    is_news = ~(output.kept.repeated_by(table) | np.full(len(table), outcome.is_stuck))
    residual = errors_in(scored).residual
    squares = np.where(is_news, np.vecdot(residual, residual) / residual.shape[1], np.nan)
    counted = is_news & (outcome.is_valid and not settings.classifies)
    if model.half_life is not None and len(table) == _rows_to_fade(output):
        half_lives = fade_period(model.half_life) / model.half_life
        posterior = model.posterior.faded(model.features.level_size, half_lives)
        model = model._replace(posterior=posterior)
    sites, schedule = output.sites, output.schedule
    if len(table) == 1 and not settings.classifies and _refutes(output, table, outcome):
        schedule = schedule._replace(is_urgent=True)
    if sites is not None and outcome.sites is not None:
        sites = sites.extended(np.column_stack(outcome.sites))
    return _keeping(output, settings, table, outcome.is_valid)._replace(
        sites=sites,
        schedule=schedule,
        model=model,
        neighbours=outcome.neighbours,
        fence=outcome.fence,
        tracker=tracker.extended(scored[counted], squares),
        outliers=output.outliers + (not outcome.is_valid),
    )


def _are_startling(model: Model, rows: Rows, errors: Errors) -> np.ndarray:
    """Whether rows are far off, by their deviations and by the targets', or have no log."""
    is_far = errors.residual**2 > _STARTLING**2 * np.maximum(
        errors.variance, model.targets.spread**2
    )
    return (is_far | ((rows.targets <= 0) & (model.targets.logs is not None))).any(axis=1)


def _refutes(output: Output, table: np.ndarray, outcome: _Outcome) -> bool:
    """Whether a row that went alone shows that the model cannot wait for its next tuning."""
    model, row = outcome.model, _as_rows(output, table)
    errors = errors_in(outcome.scored, output.tracker.calibration)
    if outcome.is_valid and not _are_startling(model, row, errors)[0]:
        return False
    if outcome.is_valid and model.targets.excludes(row.targets):
        return True
    kept, worst = output.kept.rows, errors.scores[0].argmax()
    values = np.r_[kept.targets[:, worst], row.targets[0, worst]]
    group = agreeing(values, values[-1], errors.residual[0, worst], model.targets.spread[worst])
    return share_a_place(np.concatenate([kept.inputs, row.inputs]), group)


def _keeping(output: Output, settings: Settings, table: np.ndarray, is_valid: bool) -> Output:
    numbers = np.arange(output.seen, output.seen + len(table))
    kept = output.kept.extended(table, numbers, is_valid, settings.seed)
    return Output(kept, output.counts + len(table), output.seen + len(table), *output[3:])
