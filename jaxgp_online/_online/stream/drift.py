"""Has the function changed? It has if the old rows hurt the prediction of the newest ones.

The challengers are a tuning on the rows since errors rose, and one under which old rows fade.
"""

import dataclasses

import numpy as np

from ..._history.kept import Kept, are_sorted, repeats
from ..._history.schedule import LEAST_ROWS
from ..._history.scoring import Errors, errors_in, lead
from ..settings import ROWS, Settings
from ..tuning.exact import Sample, climb
from ..tuning.hyperparameters import Hyperparameters
from ..tuning.timing import Time
from ..tuning.tune import Tuned, tune
from ..tuning.views import Request

_JUDGED_ROWS, _SEARCHED_ROWS = 1024, 384
UNSURE_ROWS = 16  # after the estimated moment of a change
_LEAST_FADING_ROWS = 192
_DECISIVE_LEAD = 3.0  # in standard errors; what is forgotten cannot be learnt again
_DECISIVE_NATS = 5.0
# The factor by which forgetting must cut the squared error. Where the rows come in the order of an
# input, they may be a sorted table, whose old rows are not wrong but only elsewhere.
_MARGIN, _SORTED_MARGIN = 1.02, 10.0
_SETTLED_MARGIN = 0.85
_NEGLIGIBLE_SHARE = 0.05  # of the incumbent's error on all of its rows


def margin_for(kept: Kept, since: int) -> float:
    """From the rows numbered `since` on.

    Rows sorted by their target look like drift, so they are not tested for it.
    """
    rows = kept.take(kept.rows.numbers >= since).rows
    if are_sorted(rows.targets).any():
        return np.inf
    return _SORTED_MARGIN if are_sorted(rows.inputs).any() else _MARGIN


def restarted(
    settings: Settings,
    kept: Kept,
    time: Time,
    start: int,
    record: np.ndarray,
    margin: float,
    is_timed: bool,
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
    # A level in the row count follows a change already, so only rows that need none can beat it.
    challenger = tune(settings, recent, Request(time=None if is_timed and time == ROWS else time))
    challenger = challenger._replace(request=challenger.request._replace(time=time))
    margin = _margin_of_restart(challenger, is_timed, margin)
    own = challenger.candidate.errors(_newest_places(challenger))
    record, old = record[-len(own.residual) :], rows.take(rows.valid & (rows.numbers < start))
    if not old.length or margin * np.mean(own.residual**2) > np.nanmean(np.append(record, 0)):
        return None
    old = old.take(np.linspace(0, old.length - 1, len(own.residual)).astype(int))
    misses = errors_in(challenger.candidate.scored_as_new(old)).residual
    is_contradicted = lead(own, own._replace(residual=misses)) > _DECISIVE_LEAD
    return challenger if is_contradicted else None


def replaces(restart: Tuned, incumbent: Tuned, margin: float) -> bool:
    is_timed = incumbent.model.local.temporal is not None
    return outdoes(restart, incumbent, _margin_of_restart(restart, is_timed, margin))


def _margin_of_restart(restart: Tuned, is_timed: bool, margin: float) -> float:
    """One step ahead, a level that wanders hides a break well. But it never settles after one.

    So if the rows since then need no such level, they need only be predicted about as well.
    """
    has_settled = is_timed and restart.model.local.temporal is None
    return _SETTLED_MARGIN if has_settled and margin == _MARGIN else margin


def faded(settings: Settings, kept: Kept, incumbent: Tuned, margin: float) -> Tuned | None:
    """A tuning with a half-life, if the likelihood speaks for one and it outdoes the incumbent."""
    if (
        len(kept.lots) < _LEAST_FADING_ROWS
        or np.isinf(margin)
        or not incumbent.first_stage[1].may_fade
    ):
        return None
    hypers, gain = _likeliest_fade(settings, incumbent)
    if gain < _DECISIVE_NATS * margin:
        return None
    start = incumbent.first_stage[0].view, hypers
    request = Request(half_life=hypers.half_life, time=incumbent.request.time, start=start)
    challenger = tune(settings, kept, request)
    return challenger if outdoes(challenger, incumbent, margin) else None


def _likeliest_fade(settings: Settings, tuned: Tuned) -> tuple[Hyperparameters, float]:
    """Those with a half-life, and what that adds to the likelihood of rows of every age."""
    training, hypers = tuned.first_stage
    numbers, rng = tuned.arrivals[training.places], np.random.default_rng(settings.seed)
    ages = numbers.max() - numbers
    some = np.argsort(rng.random(len(ages)) * (ages + 64))[:_SEARCHED_ROWS]
    sample = Sample.of(training, some, hypers.noise)
    sample = dataclasses.replace(sample, rows=sample.rows._replace(numbers=numbers[some]))
    if len(hypers.logs.shared):  # A fade and the local part's drift are rival accounts of change.
        hypers = hypers.without_drift()

    def climbed(start: Hyperparameters, half_life: float | None, steps: int) -> Hyperparameters:
        return climb(start.fading(half_life), sample, steps, moves_fade=True)

    starts = (climbed(hypers, ages.max() * 4.0**power, 0) for power in range(-2, 6))
    best = min(starts, key=lambda each: each.loss)
    if best.loss > climbed(hypers, None, 0).loss - 1:
        return hypers, 0.0
    best = climbed(hypers, best.half_life, 20)
    # A climb that has merely gone further is no evidence, so its end is also tried with no fade.
    steady = min(climbed(hypers, None, 15).loss, climbed(best, None, 0).loss)
    return best, (steady - best.loss) / training.values.shape[1]


def outdoes(challenger: Tuned, incumbent: Tuned, margin: float) -> bool:
    """On the newest rows, which each predicts as if it had not seen them."""
    numbers = challenger.arrivals[_newest_places(challenger)]
    numbers = numbers[np.isin(numbers, incumbent.arrivals)]
    if len(numbers) < UNSURE_ROWS:
        return False
    valid = incumbent.errors.residual[incumbent.kept.rows.valid]
    scale = valid.std(axis=0) + 1e-300  # so that each target counts alike

    def squares(residual: np.ndarray) -> np.ndarray:
        return np.sum((residual / scale) ** 2, axis=1, keepdims=True)

    floor = (
        _NEGLIGIBLE_SHARE * squares(incumbent.candidate.errors(incumbent.places).residual).mean()
    )
    new, old = (squares(_residuals(each, numbers)) + floor for each in (challenger, incumbent))
    return lead(Errors(np.sqrt(margin * new), new), Errors(np.sqrt(old), old)) > _DECISIVE_LEAD


def _newest_places(tuned: Tuned) -> np.ndarray:
    candidate = tuned.candidate
    return np.sort(candidate.training.places[candidate.judged])[-_JUDGED_ROWS:]


def _residuals(tuned: Tuned, numbers: np.ndarray) -> np.ndarray:
    """Of the kept rows with these numbers. Those that it took for outliers are new to it."""
    places = np.flatnonzero(np.isin(tuned.arrivals, numbers))
    residuals, is_valid = tuned.errors.residual[places], tuned.kept.rows.valid[places]
    if is_valid.any():
        residuals[is_valid] = tuned.candidate.errors(places[is_valid]).residual
    return residuals
