"""Tuning, as a pure function of the kept rows. Each stage must beat the one before it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._features.encoding import varies
from .._frames.cells import CATEGORY
from .._history.kept import Kept, in_value_order, merged, repeats
from .._history.outliers import Fence
from .._history.scoring import Errors, errors_in, lead, typical_score
from .._history.tracker import MOST_SCORED
from ..kernels._base import finest_scale
from .dictionary import Trial, can_be_searched, choose_points, condition, most_points
from .fit import Fit, Prediction
from .kriging import Queries, tune_correction
from .link import Link, for_each_class
from .screening import (
    HALF_LIVES_TUNED_ON,
    LEAST_HELD_ROWS,
    SOME_LEAD,
    Exact,
    Occasion,
    are_recent,
    better_of,
    fair_slots,
    screened_search,
)
from .search import search_sparsely
from .settings import AUTO, Settings

_HALF_LIVES_KEPT = 12  # older rows say nothing
# Neighbours make the mean rough, so their gain must be sure, or else a large share of the error.
_CLEAR_LEAD, _LARGE_GAIN = 2.0, 0.12


class Tuned(NamedTuple):
    fit: Fit
    trial: Trial
    fence: Fence | None
    kept: Kept  # with equal rows merged, and the outliers judged again
    predict: Callable[[np.ndarray], Prediction]  # some of those, as if they were unseen
    slots: np.ndarray  # some that the search has not seen either, if there are enough
    prediction: Prediction  # of those
    exact: Exact
    arrivals: np.ndarray  # each kept row's number, before a set was shuffled

    def scored(self) -> np.ndarray:
        """For a tracker: the fair rows, and more, less the flattery of a search that saw them."""
        rows, others = self.kept.rows, np.setdiff1d(self.trial.unseen.slots, self.slots)
        fair = self.fit.scored(self.prediction, *rows.take(self.slots)[1:3])
        if not len(others := others[max(len(others) + len(fair) - MOST_SCORED, 0) :]):
            return fair
        more = self.fit.scored(self.predict(others), *rows.take(others)[1:3])
        own, true = (typical_score(errors_in(each).scores) for each in (more, fair))
        np.split(more, 3, axis=1)[1][:] *= np.minimum(own / true, 1)
        return np.concatenate([more, fair])[np.argsort(np.r_[others, self.slots])]


def tune(settings: Settings, kept: Kept, occasion: Occasion) -> Tuned:
    rng = np.random.default_rng(settings.seed)
    kept, echoes, arrivals = _arranged(settings, kept, occasion, rng)
    cells = kept.rows
    order = rng.permutation(cells.length)  # in which rows are held out, and then searched
    exact, fence = screened_search(settings, cells, echoes, order, occasion)
    problem, hypers, trial, held = exact
    cells = cells._replace(valid=problem.rows.valid)
    searches = occasion.searches and can_be_searched(cells)

    is_crowded = searches and cells.valid.sum() > 3 * settings.capacity
    if settings.method == "sogp" and (held.any() or is_crowded):
        some = cells.valid & ~held & are_recent(cells, hypers.half_life, HALF_LIVES_TUNED_ON)
        most = most_points(settings, problem, hypers, occasion.ordered)
        points = choose_points(settings, problem, hypers, most)
        moved, points = search_sparsely(
            hypers, points, problem.rows.take(some), problem.plane[some], rng
        )
        is_full = len(points) == most  # or else the new metric may need more points
        sparse = condition(settings, problem, moved, occasion.ordered, points if is_full else None)
        trial = better_of(trial, sparse, held, SOME_LEAD).costed(cells)
    if occasion.old is not None:
        trial = better_of(trial, Trial.of(*occasion.old, cells), held)

    slots = fair_slots(trial, held)[-MOST_SCORED:]
    fit = _corrected(settings, trial, cells, slots, rng) if searches else trial.fit
    predict = functools.partial(_unseen_predictions, settings, fit, trial, cells)
    prediction = predict(slots)
    if searches and not held.any():  # the search has seen these rows, and so flatters them
        freedom = min(len(hypers.vector) + 2, len(slots) / 2)
        factor = (len(slots) + freedom) / (len(slots) - freedom)
        prediction = Prediction(prediction.mean, *(part / factor for part in prediction[1:]))
    if settings.classifies:
        some = trial.unseen.slots[-MOST_SCORED:]  # a rare class needs more rows than are held out
        fit = fit._replace(link=_link(fit, cells.take(some), predict(some), searches))
    kept = Kept.of(kept.rows._replace(valid=cells.valid), kept.lots)
    return Tuned(fit, trial, fence, kept, predict, slots, prediction, exact, arrivals)


def _arranged(
    settings: Settings, kept: Kept, occasion: Occasion, rng: np.random.Generator
) -> tuple[Kept, np.ndarray, np.ndarray]:
    """The rows that still count, in the order to learn them in; which are echoes; their numbers."""
    kept = kept.take(are_recent(kept.rows, occasion.half_life, _HALF_LIVES_KEPT))
    echoes = repeats(kept.rows.targets)
    order = np.arange(len(echoes)) if occasion.ordered else in_value_order(kept.rows)
    rows, firsts = kept.rows.take(order), np.ones(len(order), bool)
    # Rows of categories alone repeat by nature. Merged, each would look like an identifier.
    if set(np.array(settings.inputs.kinds, str)[varies(rows.inputs)]) != {CATEGORY}:
        rows, firsts = merged(rows)
    order = order[firsts]
    if not occasion.ordered:
        shuffle = rng.permutation(rows.length)
        rows, order = rows.take(shuffle)._replace(numbers=np.arange(rows.length)), order[shuffle]
    arranged = Kept.of(rows._replace(valid=np.ones(rows.length, bool)), kept.lots[order])
    return arranged, echoes[order], kept.rows.numbers[order]


def _unseen_predictions(
    settings: Settings, fit: Fit, trial: Trial, cells: Rows, slots: np.ndarray
) -> Prediction:
    unseen, near = trial.unseen, None
    if fit.correction is not None:
        queries = Queries(trial.rows, unseen, settings.neighbour_count)
        near = queries.neighbourhoods(fit.correction, slots)[0]
    dictionary = unseen.mean[slots], unseen.variance[slots], trial.posterior.noise
    X, extra = fit.features(cells.inputs[slots], cells.numbers[slots])
    return fit.predict(np, X, extra, dictionary, near, 1.0)


def _corrected(
    settings: Settings, trial: Trial, cells: Rows, slots: np.ndarray, rng: np.random.Generator
) -> Fit:
    """With neighbours that correct the mean, or only the noise, if that is clearly better."""
    (fit, posterior, rows, unseen), count = trial, settings.neighbour_count
    others = max(rows.valid[: unseen.slots[0]].sum(), rows.valid.sum() - unseen.gap)
    if not count or others < max(2 * count, LEAST_HELD_ROWS):
        return fit

    def errors(fit: Fit) -> Errors:
        prediction = _unseen_predictions(settings, fit, trial, cells, slots)
        return errors_in(fit.scored(prediction, cells.targets[slots], cells.weights[slots]))

    width = rows.inputs.shape[1]
    scales = fit.metric.lengthscales if fit.metric else finest_scale(posterior.model.kernel, width)
    searched = np.setdiff1d(unseen.slots, slots) if len(slots) < len(unseen.slots) else slots
    correction, *flats = tune_correction(
        Queries(rows, unseen, count), searched, scales, posterior.half_life, rng
    )
    full = fit._replace(correction=correction)
    if settings.n_neighbors != AUTO:
        return full
    gain = lead(own := errors(full), best := errors(fit))
    is_large = np.mean(own.residual**2 / np.mean(best.residual**2, axis=0)) < 1 - _LARGE_GAIN
    if gain > (SOME_LEAD if is_large else _CLEAR_LEAD):
        return full
    rivals = [best]
    for candidate in [fit._replace(correction=flat) for flat in flats]:
        rivals.append(theirs := errors(candidate))
        if lead(theirs, best, intervals=True) > _CLEAR_LEAD:
            fit, best = candidate, theirs
    # A few large errors blur a test of means. A test of densities sees past them.
    is_best = gain > 0 and min(lead(own, each, intervals=True) for each in rivals) > _CLEAR_LEAD
    return full if is_best else fit


def _link(fit: Fit, cells: Rows, prediction: Prediction, searches: bool) -> Link:
    baseline = fit.baseline
    assert baseline.classes is not None
    link = Link.untuned(for_each_class(baseline.offset[None], len(baseline.classes))[0])
    if not searches:
        return link
    truth, weights = baseline.outputs(cells.targets), cells.weights / fit.usual_weight
    return link.tuned(prediction.mean, prediction.variance(), truth, weights)
