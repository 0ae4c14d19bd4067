"""Has the function changed? It has if the old rows hurt the prediction of the newest ones.

The challengers are a tuning on the rows since errors rose, and one under which old rows fade.
"""

import numpy as np

from .kept import Kept, are_sorted, repeats
from .scoring import Errors, lead
from .search import Hypers, climb
from .settings import Settings
from .tuning import Occasion, Tuned, tune

LEAST_ROWS = 96  # for a challenger to be tuned on
_JUDGED_ROWS, _SEARCHED_ROWS = 512, 384
_UNSURE_ROWS = 16  # after the estimated moment of a change
_CLEAR_LEAD, _CLEAR_NATS = 3.0, 5.0
# The factor by which forgetting must cut the squared error. Where the rows come in the order of an
# input, they may be a sorted table, whose old rows are not wrong but only elsewhere.
_MARGIN, _SORTED_MARGIN = 1.05, 10.0
_NEGLIGIBLE_SHARE = 0.05  # of the incumbent's error on all of its rows


def margin_for(kept: Kept, since: int) -> float:
    """From the rows numbered `since` on. An order that the targets decide is no time at all."""
    rows = (every := kept.rows).take(every.numbers >= since)
    if are_sorted(rows.targets).any():
        return np.inf
    return _SORTED_MARGIN if are_sorted(rows.inputs).any() else _MARGIN


def restarted(settings: Settings, kept: Kept, start: int) -> Tuned | None:
    """A tuning on the rows from number `start` on, apart from those of a stuck sensor."""
    rows = kept.rows
    is_live = rows.valid | ~repeats(rows.targets)
    recent = kept.take(is_live & (rows.numbers >= start + _UNSURE_ROWS))
    if len(recent.lots) < LEAST_ROWS - _UNSURE_ROWS:
        return None
    return tune(settings, recent, Occasion())


def faded(settings: Settings, incumbent: Tuned) -> Tuned | None:
    """A tuning with a half-life, if the exact likelihood of some rows speaks for one."""
    problem, hypers = incumbent.exact[:2]
    rows, rng = problem.rows, np.random.default_rng(settings.seed)
    ages = rows.numbers[-1] - rows.numbers
    lots = np.where(rows.valid, rng.random(rows.length) * (ages + 64), np.inf)  # rows of every age
    some = np.argsort(lots)[: min(_SEARCHED_ROWS, rows.valid.sum())]

    def climbed(half_life: float | None, evaluations: int) -> Hypers:
        levels = np.r_[hypers.levels[:2], Hypers.centred(hypers.family, 1, half_life).levels[2]]
        start = hypers._replace(levels=levels)
        return climb(start, rows.take(some), problem.plane[some], evaluations, True)

    starts = (climbed(ages[0] * 4.0**power, 0) for power in range(-2, 6))
    best = min(starts, key=lambda each: each.loss)
    if best.loss > climbed(None, 0).loss - 1:
        return None
    if (best := climbed(best.half_life, 20)).loss > climbed(None, 15).loss - _CLEAR_NATS:
        return None
    return tune(settings, incumbent.kept, Occasion(half_life=best.half_life))


def outdoes_record(challenger: Tuned, record: np.ndarray, margin: float) -> bool:
    """Whether it is worth judging, by the squared errors that the newest rows had as they came."""
    trial = challenger.trial
    own = trial.errors.residual[trial.unseen.slots][-_JUDGED_ROWS:]
    record = record[-len(own) :]
    return bool(np.isfinite(record).any() and margin * np.mean(own**2) < np.nanmean(record))


def outdoes(challenger: Tuned, incumbent: Tuned, margin: float) -> bool:
    """On the newest rows, which each predicts as if it had not seen them."""
    numbers = challenger.kept.rows.numbers[challenger.trial.unseen.slots]
    theirs = incumbent.kept.rows.numbers[incumbent.trial.unseen.slots[0] :]
    if len(numbers := np.intersect1d(numbers, theirs)[-_JUDGED_ROWS:]) < _UNSURE_ROWS:
        return False

    def squares(tuned: Tuned, slots: np.ndarray) -> np.ndarray:
        baseline = tuned.fit.baseline
        errors = baseline.outputs(tuned.kept.rows.targets[slots]) - tuned.predict(slots).mean
        scale = incumbent.fit.baseline.scale if baseline.classes is None else 1
        return np.nansum((errors / scale) ** 2, axis=1, keepdims=True)

    floor = _NEGLIGIBLE_SHARE * squares(incumbent, incumbent.slots[-_JUDGED_ROWS:]).mean()
    new, old = (
        squares(each, np.searchsorted(each.kept.rows.numbers, numbers)) + floor
        for each in (challenger, incumbent)
    )
    return lead(Errors(np.sqrt(margin * new), new), Errors(np.sqrt(old), old)) > _CLEAR_LEAD
