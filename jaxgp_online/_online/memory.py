"""Has the function changed? It has if the old rows hurt the prediction of the newest ones.

The challengers are a tuning on the rows since errors rose, and one under which old rows fade.
"""

import numpy as np

from .._history.kept import Kept, are_sorted, repeats
from .._history.schedule import LEAST_ROWS
from .._history.scoring import Errors, lead
from .screening import Occasion
from .search import Hypers, climb
from .settings import Settings
from .tuning import Tuned, tune

_JUDGED_ROWS, _SEARCHED_ROWS = 1024, 384
UNSURE_ROWS = 16  # after the estimated moment of a change
_LEAST_FADING_ROWS = 192
_CLEAR_LEAD, _CLEAR_NATS = 3.0, 5.0
# The factor by which forgetting must cut the squared error. Where the rows come in the order of an
# input, they may be a sorted table, whose old rows are not wrong but only elsewhere.
_MARGIN, _SORTED_MARGIN = 1.02, 10.0
_NEGLIGIBLE_SHARE = 0.05  # of the incumbent's error on all of its rows


def margin_for(kept: Kept, since: int) -> float:
    """From the rows numbered `since` on. An order that the targets decide is no time at all."""
    rows = (every := kept.rows).take(every.numbers >= since)
    if are_sorted(rows.targets).any():
        return np.inf
    return _SORTED_MARGIN if are_sorted(rows.inputs).any() else _MARGIN


def restarted(
    settings: Settings, kept: Kept, start: int, record: np.ndarray, margin: float
) -> Tuned | None:
    """A tuning on the rows from number `start` on, if it is worth judging against one on all.

    It must predict the newest rows better than they were as they came, by the `record` of their
    squared errors, and clearly better than it predicts the rows before `start`.
    """
    rows = kept.rows
    is_live = rows.valid | ~repeats(rows.targets)  # a stuck sensor is no new function
    recent = kept.take(is_live & (rows.numbers >= start + UNSURE_ROWS))
    if len(recent.lots) < LEAST_ROWS - UNSURE_ROWS or np.isinf(margin):
        return None
    trial = (challenger := tune(settings, recent, Occasion())).trial
    own = trial.errors.take(trial.unseen.slots[-_JUDGED_ROWS:])
    record, old = record[-len(own.residual) :], rows.take(rows.valid & (rows.numbers < start))
    if not old.length or margin * np.mean(own.residual**2) > np.nanmean(np.append(record, 0)):
        return None
    old = old.take(np.linspace(0, old.length - 1, len(own.residual)).astype(int))
    X, (baseline, *_) = trial.fit.features(old.inputs)[0], trial.fit
    misses = baseline.outputs(old.targets) - baseline.offset - baseline.scale * trial.means(X)
    is_contradicted = lead(own, own._replace(residual=misses)) > _CLEAR_LEAD
    return challenger if is_contradicted else None


def faded(settings: Settings, kept: Kept, incumbent: Tuned, margin: float) -> Tuned | None:
    """A tuning with a half-life, if the likelihood speaks for one and it outdoes the incumbent."""
    if len(kept.lots) < _LEAST_FADING_ROWS or np.isinf(margin):
        return None
    half_life, gain = _likeliest_fade(settings, incumbent)
    if gain < _CLEAR_NATS * margin:
        return None
    challenger = tune(settings, kept, Occasion(half_life=half_life))
    return challenger if outdoes(challenger, incumbent, margin) else None


def _likeliest_fade(settings: Settings, tuned: Tuned) -> tuple[float | None, float]:
    """A half-life, and what it adds to the exact likelihood of some rows of every age."""
    problem, hypers = tuned.exact[:2]
    rows, rng = problem.rows._replace(numbers=tuned.arrivals), np.random.default_rng(settings.seed)
    ages = rows.numbers.max() - rows.numbers
    lots = np.where(rows.valid, rng.random(rows.length) * (ages + 64), np.inf)
    some = np.argsort(lots)[: min(_SEARCHED_ROWS, rows.valid.sum())]

    def climbed(half_life: float | None, evaluations: int, start: Hypers = hypers) -> Hypers:
        levels = np.r_[start.levels[:2], Hypers.centred(start.family, 1, half_life).levels[2]]
        start = start._replace(levels=levels)
        return climb(start, rows.take(some), problem.plane[some], evaluations, True)

    starts = (climbed(ages.max() * 4.0**power, 0) for power in range(-2, 6))
    if (best := min(starts, key=lambda each: each.loss)).loss > climbed(None, 0).loss - 1:
        return None, 0.0
    best = climbed(best.half_life, 20)
    # A climb that has merely gone further is no evidence, so its end is also tried with no fade.
    steady = min(climbed(None, 15).loss, climbed(None, 0, best).loss)
    return best.half_life, (steady - best.loss) / rows.targets.shape[1]


def outdoes(challenger: Tuned, incumbent: Tuned, margin: float) -> bool:
    """On the newest rows, which each predicts as if it had not seen them."""
    own, theirs = (
        np.arange(each.trial.unseen.slots[0], len(each.arrivals))
        for each in (challenger, incumbent)
    )
    _, *places = np.intersect1d(challenger.arrivals[own], incumbent.arrivals[theirs], True, True)
    own, theirs = own[places[0]], theirs[places[1]]
    counts = np.flatnonzero(challenger.kept.rows.valid[own] | incumbent.kept.rows.valid[theirs])
    if len(counts := counts[-_JUDGED_ROWS:]) < UNSURE_ROWS:
        return False

    def squares(tuned: Tuned, slots: np.ndarray) -> np.ndarray:
        baseline = tuned.fit.baseline
        errors = baseline.outputs(tuned.kept.rows.targets[slots]) - tuned.predict(slots).mean
        scale = incumbent.fit.baseline.scale if baseline.classes is None else 1
        return np.sum((errors / scale) ** 2, axis=1, keepdims=True)

    floor = _NEGLIGIBLE_SHARE * squares(incumbent, incumbent.slots[-_JUDGED_ROWS:]).mean()
    new, old = squares(challenger, own[counts]) + floor, squares(incumbent, theirs[counts]) + floor
    return lead(Errors(np.sqrt(margin * new), new), Errors(np.sqrt(old), old)) > _CLEAR_LEAD
