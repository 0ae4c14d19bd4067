"""An output from rows in no order: tune on a sample, and then absorb the rest."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..._base.blas import one_blas_thread
from ..._base.rows import Rows
from ..._history.kept import Kept, in_value_order, newest_count
from ..._history.schedule import Schedule
from ..._history.scoring import errors_in
from ..._history.table import Table
from ..model.inputs import series_keys
from ..model.neighbours import joined_forecasts
from ..settings import ROWS, Settings
from ..tuning.timing import moments_of, time_of
from ..tuning.training import View
from ..tuning.tune import Tuned, best_view, tune
from ..tuning.views import Request
from .drift import faded, margin_for
from .output import Output
from .streaming import adopted, alarmed

ORDERED = "ordered"
_PLAINLY = 2.0  # the further factor on the error, at which the order of a set is worth a warning
_ABSORBED_ROWS = 4096

Tables = Callable[[], Iterable[np.ndarray]]  # it gives the same tables each time


@one_blas_thread()
def learn_set(
    empty: Output,
    settings: Settings,
    tables: Tables,
    searches: bool,
    on_rows: Callable[[int], object],
) -> tuple[Output, Tuned]:
    """A half-life gives rows an age, so under one their order counts and the newest are kept."""
    half_life = settings.given_half_life
    kept, seen = _sample(empty, settings, tables, View())
    is_stream = half_life is not None or settings.given_time == ROWS
    time = time_of(settings, kept.rows, False, None)
    request = Request(is_stream, half_life, searches, time)
    if time is not None and len(kept.lots) < seen:
        view = best_view(settings, kept, request)
        if view.time is not None:  # then the latest rows matter most, and a sample lacks them
            kept = _sample(empty, settings, tables, view)[0]
    tuned = tune(settings, kept, request)
    schedule = Schedule(streamed_from=seen, tuned_at=seen * searches)
    output = adopted(Output(kept, empty.counts + seen, seen, schedule=schedule), settings, tuned)
    is_timeless = not is_stream and tuned.model.local.temporal is None
    if searches and is_timeless and faded(settings, kept, tuned, _PLAINLY * margin_for(kept, 0)):
        output = alarmed(output, (ORDERED,))
    on_rows(len(kept.lots))
    if len(kept.lots) < seen and half_life is None:
        for part in _with_lots(empty, settings, tables):
            rest = np.flatnonzero(~np.isin(part.rows.numbers, kept.rows.numbers))
            rest = rest[np.argsort(part.lots[rest])]
            for start in range(0, len(rest), _ABSORBED_ROWS):
                rows = part.take(rest[start : start + _ABSORBED_ROWS]).rows
                output = _absorbed(output, rows, is_stream)
                on_rows(rows.length)
    return output, tuned


def _sample(empty: Output, settings: Settings, tables: Tables, view: View) -> tuple[Kept, int]:
    """The rows to keep, and the number of all."""
    kept, seen, size = empty.kept, 0, settings.reservoir_size
    newest = 0 if view.time is None else newest_count(size)
    size += newest_count(size) - newest
    for part in _with_lots(empty, settings, tables):
        seen += len(part.lots)
        kept = Kept(Table(np.concatenate([kept.table.values, part.table.values])), kept.width)
        times = np.nan_to_num(moments_of(settings, kept.rows, view.time), nan=-np.inf)
        series = series_keys(kept.rows.inputs, view.series_columns) if view.series_columns else None
        fades = settings.given_half_life is not None
        kept = kept.take(kept.survivors(size, newest, fades, times, series))
    return kept, seen


def _with_lots(empty: Output, settings: Settings, tables: Tables) -> Iterator[Kept]:
    """A row's lot follows from its place in the order of the values, and not of their coming."""
    seen = 0
    for table in filter(len, tables()):
        part = empty.kept.extended(table, seen + np.arange(len(table)), True, settings.seed)
        lots = np.random.default_rng([settings.seed, seen]).random(len(table))
        part.lots[in_value_order(part.rows)] = lots
        seen += len(table)
        yield part


def _absorbed(output: Output, rows: Rows, is_stream: bool) -> Output:
    """Each row is conditioned on kept rows, and none on it."""
    model, neighbours, fence = output.model, output.neighbours, output.fence
    assert model is not None
    model = model._replace(local=model.local.for_bulk())
    inputs = model.coding.inputs(rows.inputs, rows.numbers + (0 if is_stream else output.seen))
    forecast = joined_forecasts(neighbours.forecasts(model, inputs))
    if fence is not None:
        scored = model.scored(model.prediction(np, forecast, np.inf), rows.targets, rows.weights)
        errors = errors_in(scored)
        rows = rows._replace(valid=~fence.suspects(rows, errors))
        output = alarmed(output, fence.alarms(rows, errors.residual))
    values, strengths = model.sites(forecast, rows.targets)
    targets = model.differenced(forecast, values)
    precisions = model.precisions(rows.weights * strengths, inputs)
    roots = model.error_variance(forecast, precisions)[:, None] ** -0.5
    design, targets = (roots * forecast.features)[rows.valid], (roots * targets)[rows.valid]
    assert output.model is not None
    model = output.model._replace(posterior=model.posterior.absorbed(design, targets))
    return output._replace(model=model, outliers=output.outliers + int(np.sum(~rows.valid)))
