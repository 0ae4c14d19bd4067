"""When a learner commits its rows, and when it retunes.

Rows are committed in blocks that end at fixed row counts, so nothing depends on how the caller
cut the stream. Work is skipped only if a later step of the same call is sure to replace it.
"""

from collections.abc import Callable

import jax
import numpy as np

from .._base.blas import one_blas_thread
from .._base.rows import Rows
from .._features.encoding import varies
from . import forgetting, link
from .baseline import target_variance
from .correcting import tune_correction
from .fit import by_output
from .kept import BLOCK_ROWS, merged
from .learner import OUTLIER, SCORED_ROWS, SCORES, Learner, learn_block
from .monitor import Monitor, calibrated
from .retuning import EXACT_ROWS, UNORDERED_ROWS, Occasion, Trial, replayed_rows
from .screening import screened_refit
from .settings import AUTO, Settings

_UNTUNED_ENDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)  # of the first blocks
_TUNED_ENDS = (*range(1, UNORDERED_ROWS + 1), 96)
_RESCALED_ROWS = 256  # after which the moments of the rows have settled
_LEAST_FADING_GAP = 1024  # so that a short half-life does not spend all of its time tuning
_PATIENT_BLOCKS = 6  # before a stream that is still lost is tuned again
_LEAST_FAIR_ROWS = 96  # to calibrate on them alone
_UNFAIR_WEIGHT = 0.25  # in a link, of rows that the search saw; a rare class needs them
_CREEP_RATIO = 1.25  # of the recent error, at which "auto" looks for slow drift
# Of the targets' variance. Errors in labels come in lumps, so they must be larger to surprise.
_LEAST_SURPRISE, _LEAST_LABEL_SURPRISE = 1e-6, 0.25


def next_block(seen: int, retune: bool) -> int:
    """The number of rows in the block that follows `seen`."""
    ends = _TUNED_ENDS if retune else _UNTUNED_ENDS
    if seen >= ends[-1]:
        return BLOCK_ROWS - seen % BLOCK_ROWS
    return next(end for end in ends if end > seen) - seen


def commit(
    learner: Learner, settings: Settings, table: np.ndarray, retune: bool, on_block: Callable
) -> tuple[Learner, np.ndarray]:
    """Learn the whole blocks among the rows of `table`, and give back the other rows."""
    young = BLOCK_ROWS if settings.half_life == AUTO else EXACT_ROWS
    while (size := next_block(learner.seen, retune)) <= len(table):
        if retune and learner.seen + size <= young:
            # A young stream is tuned afresh after each block, so only the last of them matters.
            room = min(len(table), young - learner.seen)
            while size + (more := next_block(learner.seen + size, retune)) <= room:
                size += more
            learner = learner.keeping(settings, learner.rows_of(table[:size]))
            learner = tuned(learner, settings, afresh=True, rows_to_come=len(table) - size)
        else:
            scored = len(table) < (SCORES // SCORED_ROWS + 1) * BLOCK_ROWS
            learner = learn_block(learner, settings, table[:size], scored)
            if retune:
                learner = retuned_if_due(learner, settings, len(table) - size)
            elif not learner.tuned_at and learner.seen <= _RESCALED_ROWS:
                learner = tuned(learner, settings, afresh=True, searches=False)
        table = table[size:]
        on_block(learner, size)
    return jax.device_get(learner), table.copy()


def tune_now(learner: Learner, settings: Settings, table: np.ndarray) -> Learner:
    """Commit these rows, which fall short of a block, and retune."""
    if len(table):
        learner = learn_block(learner, settings, table, scored=False)
    return jax.device_get(tuned(learner, settings, thorough=True)) if learner.seen else learner


def is_due(learner: Learner, settings: Settings) -> bool:
    """Retune when the stream has doubled, and sooner if it is young or has changed."""
    gap, monitor, fit = learner.seen - learner.tuned_at, learner.monitor, learner.fit
    if settings.half_life == AUTO and monitor.surprising_blocks == 1:
        return False  # the next block tells whether to restart
    if (
        fit is None
        or gap >= _longest_gap(learner)
        or (settings.half_life == AUTO and monitor.is_lost)
    ):
        return gap > 0
    if monitor.has_changed and (settings.half_life == AUTO or monitor.was_sure):
        return settings.half_life is not None or gap >= learner.tuned_at / 16
    if settings.half_life == AUTO and gap >= max(_LEAST_FADING_GAP, learner.tuned_at / 16):
        recent = monitor.record[~np.isnan(monitor.record)]
        if recent.sum() > _CREEP_RATIO * monitor.expected * len(recent):
            return True
    if gap >= learner.tuned_at / 16 and _has_news(learner):
        return True
    return monitor.drifted and gap >= _longest_gap(learner) / 5


def retuned_if_due(learner: Learner, settings: Settings, rows_to_come: int = 0) -> Learner:
    if (
        settings.half_life == AUTO and learner.monitor.is_lost
    ):  # time goes on, so a restart would not last
        tuned_anew = tuned(learner, settings, thorough=True, rows_to_come=rows_to_come)
        return tuned_anew._replace(
            monitor=tuned_anew.monitor._replace(lost_blocks=-_PATIENT_BLOCKS)
        )
    if settings.half_life == AUTO and learner.monitor.has_changed:
        if (fresh := _restarted(learner, settings)) is not None:
            return fresh
        if not learner.monitor.was_sure:  # a burst of noise, or rows from a hard region
            return learner._replace(
                monitor=learner.monitor._replace(usual=None, surprising_blocks=0)
            )
    return (
        tuned(learner, settings, rows_to_come=rows_to_come)
        if is_due(learner, settings)
        else learner
    )


def tuned(
    learner: Learner,
    settings: Settings,
    *,
    afresh: bool = False,
    searches: bool = True,
    thorough: bool = False,
    rows_to_come: int = 0,
) -> Learner:
    """Retune on the kept rows.

    Args:
        learner: whose rows are all committed.
        settings: its options.
        afresh: from the rows alone.
        searches: if false, the hyperparameters come from the rows' moments.
        thorough: try as hard as after a change.
        rows_to_come: in this call. If they will bring another tuning, this one is left unfinished.
    """
    kept, seen = learner.kept.rows(), learner.seen
    scale = _input_scale(kept.take(kept.valid), learner)
    drifted = thorough or learner.monitor.drifted or bool((scale > 1.5 * learner.input_scale).any())
    novelty = 1.0 if thorough else 1 - learner.tuned_at / seen
    old = None if afresh else learner.fit
    occasion = Occasion(old, learner.kept.size, kept.length == seen, novelty, drifted, searches)
    with one_blas_thread():
        fading = settings
        if settings.half_life == AUTO:
            record = learner.monitor.record
            half_life = forgetting.choose_half_life(settings, merged(kept)[0], occasion, record)
            fading = settings._replace(half_life=half_life)
            if old and half_life != old.half_life:  # what the old state knows has the wrong weights
                occasion = occasion._replace(is_whole=True, drifted=True)
        rows = replayed_rows(kept, fading.half_life)
        trial, rows, fence, alarms = screened_refit(fading, rows, occasion)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trial.fit.state)):
            occasion = occasion._replace(old=None, searches=False)
            trial, rows, fence, alarms = screened_refit(fading, rows, occasion)
        new = _with_outliers(learner, rows)._replace(fit=trial.fit, fence=fence)
        new = new.alarmed(OUTLIER, alarms and not learner.monitor.surprising_blocks)
        trusted = rows.take(rows.valid)
        if afresh:
            new = new._replace(
                lowest=np.fmin.reduce(trusted.inputs), highest=np.fmax.reduce(trusted.inputs)
            )
        if searches:
            monitor = _restarted_monitor(Monitor() if afresh else learner.monitor, trial, settings)
            new = new._replace(
                monitor=monitor, tuned_at=seen, input_scale=_input_scale(trusted, new)
            )
        new = new._replace(correction=None, scores=new.scores[:0], link=None)
        # "auto" may put a tuning off for two blocks, to see whether the stream has broken.
        gap = _longest_gap(new) + 2 * BLOCK_ROWS * (settings.half_life == AUTO)
        is_last = rows_to_come < gap + -(seen + gap) % BLOCK_ROWS or not gap
        return _finished(new, settings, trial, searches) if is_last else new


def _longest_gap(learner: Learner) -> int:
    if learner.tuned_at < EXACT_ROWS:
        return learner.tuned_at // 3
    if learner.tuned_at < 4 * EXACT_ROWS:  # half way, too, while tunings are cheap
        return 2 ** (learner.tuned_at.bit_length() - 2)
    half_life = learner.fit and learner.fit.half_life
    return min(learner.tuned_at, int(max(_LEAST_FADING_GAP, 5 * (half_life or learner.tuned_at))))


def _has_news(learner: Learner) -> bool:
    """Whether a column has woken, or there is a new class or a new common category."""
    if (
        learner.fit is None
        or ((learner.highest > learner.lowest) & (learner.input_scale == 0)).any()
    ):
        return True
    newest, (_, baseline, encoding) = learner.kept.newest.kept(), learner.fit
    newest = newest.take(newest.numbers >= learner.tuned_at)
    new_class = baseline.classes is not None and not np.isin(newest.targets, baseline.classes).all()
    return new_class or encoding.is_outdated(newest.inputs)


def _input_scale(rows: Rows, learner: Learner) -> np.ndarray:
    # With a half-life, the kept rows may have lost those in which a column varied.
    scale, live = 1.0 * (learner.highest > learner.lowest), rows.length and varies(rows.inputs)
    if np.any(live):
        scale[live] = np.nanstd(rows.inputs[:, live], axis=0)
    return scale


def _with_outliers(learner: Learner, rows: Rows) -> Learner:
    """With the new verdicts on these rows in place of the old."""
    old = learner.kept.outliers
    outliers = np.r_[old[~np.isin(old, rows.numbers)], rows.numbers[~rows.valid]]
    count = learner.outlier_count + len(outliers) - len(old)
    return learner._replace(kept=learner.kept._replace(outliers=outliers), outlier_count=count)


def _restarted_monitor(monitor: Monitor, trial: Trial, settings: Settings) -> Monitor:
    errors, valid = trial.errors.take(trial.is_fair), trial.rows.valid
    latest = trial.errors.scores[valid][-BLOCK_ROWS:]
    # Few rows say little, so they share the vote with as many that the model is right about.
    share = len(errors.residual) / (len(errors.residual) + 16)
    calibration = np.maximum(calibrated(errors.scores, latest), 1e-3) ** share
    if valid.sum() <= UNORDERED_ROWS:
        calibration = np.ones_like(calibration)
    variance = target_variance(by_output(trial.rows.targets[valid]))
    least = variance * (_LEAST_LABEL_SURPRISE if settings.classifies else _LEAST_SURPRISE)
    return monitor.retuned(errors, calibration, least)


def _finished(learner: Learner, settings: Settings, trial: Trial, searches: bool) -> Learner:
    """With what only predictions need: the correction, and a classifier's link."""
    rows, is_fair = trial.rows.take(trial.rows.valid), trial.is_fair[trial.rows.valid]
    if corrected := searches and tune_correction(settings, trial):
        correction, chosen, errors, variance = corrected
    else:
        correction, chosen = None, np.argsort(is_fair, kind="stable")[-link.MOST_ROWS :]
        errors = trial.errors.take(trial.rows.valid).take(chosen)
        variance = errors.variance + trial.fit.noise * (1 - 1 / rows.weights[chosen, None])
    counts = _telling(is_fair[chosen], errors.scores)
    if correction is not None:
        is_new = np.arange(len(chosen)) >= len(chosen) - 2 * SCORED_ROWS  # they show a change
        learner = learner._replace(correction=correction, scores=errors.scores[counts | is_new])
    if (classes := trial.fit.baseline.classes) is None:
        return learner
    offset = trial.fit.baseline.offset
    new = link.Link.untuned(link.for_each_class(offset[None], len(classes))[0])
    if searches and len(classes) > 1 and rows.length > UNORDERED_ROWS:
        indicators = by_output(rows.targets)[chosen] + offset
        mean, weights = indicators - errors.residual, rows.weights[chosen]
        weights = weights / weights.mean() * np.where(counts, 1, _UNFAIR_WEIGHT)
        new = new.tuned(mean, variance, indicators, weights)
    return learner._replace(link=new)


def _telling(is_fair: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The rows to calibrate on. A few fair ones are joined by the rest, unless those flatter."""
    count = is_fair.sum()
    flatter = count and scores[is_fair].mean() > scores.mean() * (1 + (2 / count) ** 0.5)
    return is_fair | (count < _LEAST_FAIR_ROWS and not flatter)


def _restarted(learner: Learner, settings: Settings) -> Learner | None:
    """One that knows only the last block, if that predicts it far better."""
    rows = learner.kept.rows().take(slice(-BLOCK_ROWS, None))
    size, outputs = settings.reservoir_size, rows.targets.shape[1:]
    began = learner.seen - (learner.monitor.surprising_blocks + 1) * BLOCK_ROWS  # at the earliest
    fresh = Learner.empty(size, rows.inputs.shape[1], outputs)._replace(
        forgotten=learner.forgotten + learner.seen - rows.length,
        outlier_count=learner.outlier_count - int((learner.kept.outliers >= began).sum()),
        alarms=learner.alarms,
    )
    table = np.column_stack([rows.inputs, rows.targets, rows.weights])
    fresh = tuned(fresh.keeping(settings, fresh.rows_of(table)), settings, afresh=True)

    def in_target_units(each: Learner, error: float) -> float:
        return error * np.mean(each.fit.baseline.scale**2) if each.fit else np.inf

    recent = np.nan_to_num(learner.monitor.record[-BLOCK_ROWS:], nan=np.inf)
    old_error = np.mean(np.minimum(recent, 1e100))
    is_better = (
        in_target_units(fresh, fresh.monitor.expected) < in_target_units(learner, old_error) / 2
    )
    return fresh if is_better else None
