"""An output on a stream: rows in blocks, a review after each, and a tuning when one is due."""

from collections.abc import Callable

import numpy as np

from .._base.blas import one_blas_thread
from .._history.kept import BLOCK_ROWS, newest_count
from .._history.outliers import SENTINEL, ZEROS
from .._history.schedule import UNTUNED_ROWS, Schedule, rows_to_block_end
from .._history.tracker import Tracker
from . import memory
from .output import Output
from .screening import Occasion
from .settings import AUTO, Settings
from .tuning import Tuned, tune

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


def learn_block(output: Output, settings: Settings, table: np.ndarray) -> tuple[Output, int]:
    """The leading rows, up to the end of the block, and their number."""
    room = rows_to_block_end(output.seen)
    output = output.learn(settings, table[:room])
    return (_reviewed(output, settings), room) if len(table) >= room else (output, len(table))


def is_due(output: Output, retune: bool) -> bool:
    schedule, seen = output.schedule, output.seen
    if output.fit is None or rows_to_block_end(seen - 1) > 1:
        return output.fit is None and seen > 0
    if not retune:
        return seen <= UNTUNED_ROWS and schedule.tuned_at == 0
    return schedule.tuning_is_due(seen, output.posterior.half_life) or schedule.restart_is_due(seen)


@one_blas_thread()
def rescaled(output: Output, settings: Settings) -> Output:
    occasion = Occasion(half_life=settings.given_half_life, searches=False)
    return adopted(output, settings, tune(settings, output.kept, occasion))


@one_blas_thread()
def retuned(output: Output, settings: Settings, *, forced: bool = False) -> Output:
    """Tuned on the rows that help to predict the newest, if that is due or `forced`."""
    schedule, seen, challenger = output.schedule, output.seen, None
    half_life = output.posterior.half_life if output.fit else settings.given_half_life
    margin = memory.margin_for(output.kept, schedule.streamed_from)
    if settings.half_life is None:  # it still looks for a change, until it has warned of one
        half_life, margin = None, np.inf if CHANGED in output.alarms else margin
    elif settings.half_life != AUTO:
        margin = np.inf
    if (start := schedule.rise) is not None and schedule.restart_is_due(seen):
        schedule, record = schedule.restart_tried(seen), output.tracker.errors.values
        challenger = memory.restarted(settings, output.kept, start, record, margin)
    if not (forced or challenger or schedule.tuning_is_due(seen, half_life)):
        return output._replace(schedule=schedule)

    occasion = Occasion(half_life=half_life, old=None if half_life else _fuller(output, settings))
    best, schedule = tune(settings, output.kept, occasion), schedule.tuned(seen)
    if start is not None and challenger and memory.outdoes(challenger, best, margin):
        schedule = Schedule(start, start, seen) if settings.half_life == AUTO else schedule
    else:
        may_fade = not half_life and seen > schedule.streamed_from
        challenger = memory.faded(settings, output.kept, best, margin) if may_fade else None
    if challenger and settings.half_life is None:
        output, challenger = alarmed(output, (CHANGED,)), None
    return adopted(output._replace(schedule=schedule), settings, challenger or best)


def adopted(output: Output, settings: Settings, tuned: Tuned) -> Output:
    fit, trial, fence, kept = tuned[:4]
    rows, before = kept.rows, output.kept.rows
    y = fit.baseline.outputs(rows.targets[rows.valid])
    if output.fit is None:
        errors = np.mean(trial.errors.residual[rows.valid] ** 2, axis=1, keepdims=True)
    else:
        errors = output.tracker.errors.values
    extent = np.array([y.min(axis=0), y.max(axis=0)])
    # A classifier's link was tuned on the variances as they are.
    scored = np.zeros((0, 3 * y.shape[1])) if settings.classifies else tuned.scored()
    tracker = Tracker.of(scored, errors, extent)
    # The first rows after a change were set aside, and then forgotten.
    judged = before.valid[before.numbers >= rows.numbers[0] - 2 * memory.UNSURE_ROWS]
    outliers = max(output.outliers - int(np.sum(~judged)), 0) + int(np.sum(~rows.valid))
    new = output._replace(kept=kept, fit=fit, posterior=trial.posterior, tracker=tracker)
    # Rows that have proved honest are worth no warning, if it is not given yet.
    alarms = tuple(each for each in output.alarms if outliers or each not in (SENTINEL, ZEROS))
    new = new._replace(fence=fence, outliers=outliers, alarms=alarms).indexed()
    is_sure = rows.length >= _LEAST_JUDGED_ROWS or output.seen == output.schedule.streamed_from
    return alarmed(new, fence.alarms(rows, trial.errors.residual)) if fence and is_sure else new


def _fuller(output: Output, settings: Settings) -> tuple | None:
    """The current fit, if it has learnt rows that are no longer kept and could still serve."""
    has_lost_rows = output.seen - output.schedule.start > 1.25 * len(output.kept.lots)
    if not (output.fit and has_lost_rows and settings.method == "sogp"):
        return None
    is_current = not (output.posterior.half_life or _is_outdated(output, len(output.kept.lots)))
    return (output.fit, output.posterior) if is_current else None


def _reviewed(output: Output, settings: Settings) -> Output:
    """At the end of a block: the intervals' width, events for the schedule, and room to keep."""
    if output.fit is None:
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
    size, spare = settings.reservoir_size, newest_count(settings.reservoir_size)
    if len(output.kept.lots) < size + 2 * spare:
        return output
    survivors = output.kept.survivors(size, spare, output.posterior.half_life is not None)
    return output._replace(kept=output.kept.take(survivors)).indexed()


def _is_outdated(output: Output, count: int) -> bool:
    """Whether the newest `count` rows have a column, a category or a class that the fit lacks."""
    assert output.fit is not None
    rows, (baseline, encoding) = output.kept.take(slice(-count, None)).rows, output.fit[:2]
    rows = rows.take(rows.valid) if rows.valid.any() else rows
    if baseline.classes is not None and not np.isin(rows.targets, baseline.classes).all():
        return True
    return encoding.is_outdated(rows.inputs)


def alarmed(output: Output, alarms: tuple[str, ...]) -> Output:
    return output._replace(alarms=tuple(dict.fromkeys(output.alarms + alarms)))
