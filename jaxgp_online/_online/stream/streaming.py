"""An output on a stream: rows in blocks, a review after each, and a tuning when one is due."""

from collections.abc import Callable

import numpy as np

from ..._base.blas import one_blas_thread
from ..._history.kept import BLOCK_ROWS, newest_count
from ..._history.outliers import SENTINEL, ZEROS
from ..._history.schedule import UNTUNED_ROWS, Schedule, rows_to_block_end
from ..._history.table import Table
from ..._history.tracker import Tracker
from ..model.inputs import series_keys
from ..model.model import Model
from ..settings import AUTO, Settings
from ..tuning.timing import Time, time_of
from ..tuning.tune import Tuned, tune
from ..tuning.views import Request
from . import drift, learning
from .output import Output

CHANGED = "changed"
_LEAST_JUDGED_ROWS = 128  # before a verdict on an outlier is worth a warning


def learn(
    output: Output,
    settings: Settings,
    table: np.ndarray,
    retune: bool,
    on_rows: Callable[[int], object],
) -> Output:
    while len(table):
        output, count = learn_block(output, settings, table)
        table = table[count:]
        if is_due(output, retune):
            output = retuned(output, settings) if retune else rescaled(output, settings)
        on_rows(count)
    return output


@one_blas_thread()
def learn_block(output: Output, settings: Settings, table: np.ndarray) -> tuple[Output, int]:
    """The leading rows, up to the end of the block, and their number."""
    room, before = rows_to_block_end(output.seen), output.seen
    output = learning.learn(output, settings, table[:room])
    count = output.seen - before
    return (_reviewed(output, settings) if count == room else output), count


def is_due(output: Output, retune: bool) -> bool:
    schedule, seen = output.schedule, output.seen
    if retune and schedule.is_urgent:
        return True
    if output.model is None or rows_to_block_end(seen - 1) > 1:
        return output.model is None and seen > 0
    if not retune:
        return seen <= UNTUNED_ROWS and schedule.tuned_at == 0
    return schedule.tuning_is_due(
        seen, output.half_life, _is_eager(output)
    ) or schedule.restart_is_due(seen)


@one_blas_thread()
def rescaled(output: Output, settings: Settings) -> Output:
    time = _time(output, settings)
    request = Request(half_life=settings.given_half_life, searches=False, time=time)
    return adopted(output, settings, tune(settings, output.kept, request))


@one_blas_thread()
def retuned(output: Output, settings: Settings, *, forced: bool = False) -> Output:
    """Tuned on the rows that help to predict the newest, if that is due or `forced`."""
    schedule, seen, challenger = output.schedule, output.seen, None
    half_life = output.half_life if output.model else settings.given_half_life
    margin, time = drift.margin_for(output.kept, schedule.streamed_from), _time(output, settings)
    if settings.half_life is None:  # it still looks for a change, until it has warned of one
        half_life, margin = None, np.inf if CHANGED in output.alarms else margin
    elif settings.half_life != AUTO:
        margin = np.inf
    if (start := schedule.rise) is not None and schedule.restart_is_due(seen):
        schedule, record = schedule.restart_tried(seen), output.tracker.errors.values
        is_timed = not _is_eager(output)
        challenger = drift.restarted(settings, output.kept, time, start, record, margin, is_timed)
    if not (forced or challenger or schedule.tuning_is_due(seen, half_life, _is_eager(output))):
        return output._replace(schedule=schedule)

    fuller = None if half_life else _fuller(output)
    is_proved = not _is_eager(output) and time == output.time and schedule.tuned_at >= UNTUNED_ROWS
    request = Request(half_life=half_life, time=time, fuller=fuller, is_timed=is_proved)
    best = tune(settings, output.kept, request)
    schedule = schedule.tuned(seen)
    if start is not None and challenger and drift.replaces(challenger, best, margin):
        schedule = Schedule(start, start, seen) if settings.half_life == AUTO else schedule
    else:
        may_fade = not half_life and seen > schedule.streamed_from
        challenger = drift.faded(settings, output.kept, best, margin) if may_fade else None
    if challenger and settings.half_life is None:
        output, challenger = alarmed(output, (CHANGED,)), None
    return adopted(output._replace(schedule=schedule), settings, challenger or best)


def adopted(output: Output, settings: Settings, tuned: Tuned) -> Output:
    model, fence, kept, residual = tuned.model, tuned.fence, tuned.kept, tuned.errors.residual
    rows, before = kept.rows, output.kept.rows
    y = rows.targets[rows.valid]
    if output.model is None:
        errors = np.mean(residual[rows.valid] ** 2, axis=1, keepdims=True)
    else:
        errors = output.tracker.errors.values
    scored = np.zeros((0, 3)) if settings.classifies else tuned.scored()  # labels have no intervals
    extent = np.array([y.min(axis=0), y.max(axis=0)])
    tracker = Tracker.of(scored, errors, extent, in_logs=model.targets.logs is not None)
    # The first rows after a change were set aside, and then forgotten.
    judged = before.valid[before.numbers >= rows.numbers[0] - 2 * drift.UNSURE_ROWS]
    outliers = max(output.outliers - int(np.sum(~judged)), 0) + int(np.sum(~rows.valid))
    # Rows that have proved honest are worth no warning, if it is not given yet.
    alarms = tuple(each for each in output.alarms if outliers or each not in (SENTINEL, ZEROS))
    new = output._replace(kept=kept, model=model, tracker=tracker, time=tuned.request.time)
    sites = Table(tuned.sites()) if settings.classifies else None
    new = new._replace(sites=sites, fence=fence, outliers=outliers, alarms=alarms).indexed()
    is_sure = rows.length >= _LEAST_JUDGED_ROWS or output.seen == output.schedule.streamed_from
    return alarmed(new, fence.alarms(rows, residual)) if fence and is_sure else new


def _is_eager(output: Output) -> bool:
    """A model with time in its prior keeps up between tunings, so it needs fewer."""
    return output.model is None or output.model.local.temporal is None


def _time(output: Output, settings: Settings) -> Time:
    in_use = None if output.model is None else output.model.coding.clock.column
    is_stream = output.seen > output.schedule.streamed_from or output.schedule.streamed_from == 0
    return time_of(settings, output.kept.rows, is_stream, in_use)


def _fuller(output: Output) -> Model | None:
    """The current model, if it has learnt rows that are no longer kept and could still serve.

    One that has a level in time could not, since its knots run out.
    """
    model, count = output.model, len(output.kept.lots)
    if model is None or output.seen - output.schedule.start <= 1.25 * count:
        return None
    is_current = not (model.half_life or model.local.temporal or _is_outdated(output, count))
    return model if is_current else None


def _reviewed(output: Output, settings: Settings) -> Output:
    """At the end of a block: the intervals' width, events for the schedule, and room to keep."""
    if (model := output.model) is None:
        return output
    tracker, schedule, seen = output.tracker.reviewed(), output.schedule, output.seen
    if (count := tracker.rows_since_rise) is not None:
        schedule = schedule._replace(rise=max(seen - count, schedule.start), rise_tried_at=0)
        tracker = tracker.since(count)
    newest = output.kept.take(slice(-2 * BLOCK_ROWS, None)).rows
    if output.fence and not output.fence.run and not newest.valid[-BLOCK_ROWS:].all():
        # Outliers that have doubled in number may now show a pattern.
        numbers = (rows := output.kept.rows).numbers[~rows.valid]
        is_stale = np.sum(numbers >= schedule.tuned_at) >= max(len(numbers) / 2, 2)
        schedule = schedule._replace(is_stale=schedule.is_stale or bool(is_stale))
        if schedule.rise is None and seen >= _LEAST_JUDGED_ROWS:
            residual = newest.targets - np.median(newest.targets, axis=0)
            output = alarmed(output, output.fence.alarms(newest, residual))
    is_outdated = schedule.is_outdated or _is_outdated(output, 2 * BLOCK_ROWS)
    output = output._replace(tracker=tracker, schedule=schedule._replace(is_outdated=is_outdated))
    kept, size = output.kept, settings.reservoir_size
    if len(kept.lots) < size + 2 * newest_count(size):
        return output
    columns = model.coding.series_columns
    series = series_keys(kept.rows.inputs, columns) if columns else None
    survivors = kept.survivors(size, newest_count(size), model.half_life is not None, None, series)
    sites = output.sites and Table(output.sites.values[survivors])
    return output._replace(kept=kept.take(survivors), sites=sites).indexed()


def _is_outdated(output: Output, count: int) -> bool:
    """Whether the newest `count` rows have a column, a category or a target new to the model."""
    assert output.model is not None
    rows = output.kept.take(slice(-count, None)).rows
    rows = rows.take(rows.valid) if rows.valid.any() else rows
    model = output.model
    return model.targets.excludes(rows.targets) or model.coding.encoding.is_outdated(rows.inputs)


def alarmed(output: Output, alarms: tuple[str, ...]) -> Output:
    return output._replace(alarms=tuple(dict.fromkeys(output.alarms + alarms)))
