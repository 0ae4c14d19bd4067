"""Tuning, as a pure function of the kept rows. Each stage must beat the one before it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._features.encoding import varies
from .._features.warp import Warp
from .._frames.cells import CATEGORY, NUMBER
from ..kernels._base import finest_scale
from . import outliers
from .dictionary import Problem, Trial, can_be_searched, choose_points, condition
from .fit import Fit, Prediction
from .kept import Kept, in_value_order, merged, repeats
from .kriging import Queries, tune_correction
from .link import Link, for_each_class
from .outliers import Fence
from .posterior import Posterior
from .scoring import Errors, calibration_of, errors_in, lead
from .search import EXACT_ROWS, Hypers, search_exactly, search_sparsely
from .settings import AUTO, Settings
from .tracker import MOST_SCORED

_LEAST_HELD_ROWS, _MOST_HELD_ROWS = 64, 2048
_HALF_LIVES_TUNED_ON, _HALF_LIVES_KEPT = 4, 12  # older rows say little, and then nothing
_SCREENINGS = 3
_SOME_LEAD, _CLEAR_LEAD = 0.9, 2.0  # that more freedom must earn. One great row gives a lead of 1
_LITTLE_SKILL = 0.5  # a share of the variance that is left unexplained


class Occasion(NamedTuple):
    ordered: bool = True  # whether the rows are a stream, and not a set
    half_life: float | None = None  # unless the settings give it, only where its search starts
    searches: bool = True  # if not, the hyperparameters come from the rows' moments
    old: tuple[Fit, Posterior] | None = None  # one that has seen more rows than are kept


class Tuned(NamedTuple):
    fit: Fit
    trial: Trial
    fence: Fence | None
    kept: Kept  # with equal rows merged, and the outliers judged again
    predict: Callable[[np.ndarray], Prediction]  # some of those, as if they were unseen
    slots: np.ndarray  # some that the search has not seen either, if there are enough
    prediction: Prediction  # of those
    exact: "Exact"
    arrivals: np.ndarray  # each kept row's number, before a set was shuffled

    def scored(self) -> np.ndarray:
        """For a tracker: the fair rows, and more, less the flattery of a search that saw them."""
        rows, others = self.kept.rows, np.setdiff1d(self.trial.unseen.slots, self.slots)
        fair = self.fit.scored(self.prediction, *rows.take(self.slots)[1:3])
        if not len(others := others[max(len(others) + len(fair) - MOST_SCORED, 0) :]):
            return fair
        more = self.fit.scored(self.predict(others), *rows.take(others)[1:3])
        own, true = (calibration_of(errors_in(each).scores) for each in (more, fair))
        np.split(more, 3, axis=1)[1][:] *= np.minimum(own / true, 1)
        return np.concatenate([more, fair])[np.argsort(np.r_[others, self.slots])]


class Exact(NamedTuple):
    """The outcome of the exact search."""

    problem: Problem
    hypers: Hypers
    trial: Trial
    held: np.ndarray  # which rows no search may see

    @property
    def unexplained(self) -> float:
        """The share of the targets' variance that is left in unseen rows."""
        rows, unseen = self.trial.rows, self.trial.unseen
        squares = np.mean((rows.targets - unseen.mean)[unseen.slots] ** 2, axis=1)
        return np.average(squares, weights=rows.weights[unseen.slots]) / self.problem.variance


def tune(settings: Settings, kept: Kept, occasion: Occasion) -> Tuned:
    rng = np.random.default_rng(settings.seed)
    kept, echoes, arrivals = _arranged(settings, kept, occasion, rng)
    cells = _completed(settings, kept, occasion)
    order = rng.permutation(cells.length)  # in which rows are held out, and then searched
    exact, fence = _screened(settings, kept.rows, cells, echoes, order, occasion)
    problem, hypers, trial, held = exact
    cells = cells._replace(valid=problem.rows.valid)
    searches = occasion.searches and can_be_searched(cells)

    is_crowded = searches and cells.valid.sum() > 3 * settings.capacity
    if settings.method == "sogp" and (held.any() or is_crowded):
        some = cells.valid & ~held & _are_recent(cells, hypers.half_life, _HALF_LIVES_TUNED_ON)
        points = choose_points(settings, problem, hypers)
        moved, points = search_sparsely(
            hypers, points, problem.rows.take(some), problem.plane[some], rng
        )
        points = points if len(points) == settings.capacity else None
        sparse = condition(settings, problem, moved, occasion.ordered, points)
        trial = _better(trial, sparse, held, _SOME_LEAD).costed(cells)
    if occasion.old is not None:
        trial = _better(trial, Trial.of(*occasion.old, cells), held)

    slots = _fair(trial, held)[-MOST_SCORED:]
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
    kept = kept.take(_are_recent(kept.rows, occasion.half_life, _HALF_LIVES_KEPT))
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


def _are_recent(rows: Rows, half_life: float | None, half_lives: float) -> np.ndarray:
    return rows.numbers[-1] - rows.numbers <= half_lives * max(half_life or np.inf, 256)


def _completed(settings: Settings, kept: Kept, occasion: Occasion) -> Rows:
    """Where a row lacks one of some shared targets, that target's own fit fills the gap."""
    rows = kept.rows._replace(targets=kept.rows.targets.copy())
    for y in rows.targets.T:
        if (gaps := np.isnan(y)).all():
            y[:] = 0
        elif gaps.any():
            own = Kept.of(rows._replace(targets=y).take(~gaps), kept.lots[~gaps])
            trial = tune(settings._replace(n_neighbors=0), own, occasion._replace(old=None)).trial
            X = trial.fit.features(rows.inputs[gaps])[0]
            y[gaps] = (trial.fit.baseline.offset + trial.means(X))[:, 0]
    return rows


def _screened(
    settings: Settings,
    raw: Rows,
    cells: Rows,
    echoes: np.ndarray,
    order: np.ndarray,
    occasion: Occasion,
) -> tuple[Exact, Fence | None]:
    """The exact search, without the outliers: guess which they are, search, and judge again."""
    if not settings.robust:
        return _exact(settings, cells, order, occasion), None
    low, high = outliers.input_bounds(raw.inputs, np.array(settings.inputs.kinds, str) != CATEGORY)
    inside = ~((raw.inputs < low) | (raw.inputs > high)).any(axis=1)
    raw = raw._replace(valid=inside | ~inside.any())
    y, places = cells.targets, np.column_stack([raw.inputs, raw.numbers])
    bad = outliers.judge(raw, Errors(y - np.median(y, axis=0), np.ones_like(y)), places, echoes)[0]
    for _ in range(_SCREENINGS):
        valid = raw.valid & ~bad
        exact = _exact(settings, cells._replace(valid=valid), order, occasion)
        errors = exact.trial.errors
        judged = np.column_stack([places, y - errors.residual])
        bad, reach, spread = outliers.judge(raw, errors, judged, echoes)
        squares, is_wrong = errors.scores.sum(axis=1), raw.valid & (bad == valid)
        if squares[is_wrong].sum() <= 0.1 * squares[valid & ~bad].sum():
            break
    if is_wrong.any():
        problem, hypers, _, held = exact
        problem = problem._replace(rows=problem.rows._replace(valid=raw.valid & ~bad))
        trial = condition(settings, problem, hypers, occasion.ordered)
        exact = Exact(problem, hypers, trial.costed(cells._replace(valid=valid)), held & ~bad)
    return exact, Fence(low, high, reach, spread)


def _exact(settings: Settings, cells: Rows, order: np.ndarray, occasion: Occasion) -> Exact:
    """The better of the searches on plain and on warped columns."""
    searches = occasion.searches and can_be_searched(cells)
    order = order[cells.valid[order]]
    recent = order[_are_recent(cells, occasion.half_life, _HALF_LIVES_TUNED_ON)[order]]
    order = recent if len(recent) >= 4 else order
    held, count = np.zeros(cells.length, bool), min(len(order) // 8, _MOST_HELD_ROWS)
    held[order[: count * (count >= _LEAST_HELD_ROWS)]] = searches
    sample, fades = order[~held[order]][:EXACT_ROWS], settings.given_half_life is None

    def searched(problem: Problem) -> Exact:
        width, families = problem.plane.shape[1], problem.families(settings, searches)
        centres = [Hypers.centred(family, width, occasion.half_life) for family in families]
        rows, plane = problem.rows.take(sample), problem.plane[sample]
        hypers = search_exactly(centres, rows, plane, fades) if searches else centres[0]
        return conditioned(problem, hypers)

    def conditioned(problem: Problem, hypers: Hypers) -> Exact:
        return Exact(problem, hypers, condition(settings, problem, hypers, occasion.ordered), held)

    def better(old: Exact, new: Exact, margin: float = 0.0) -> Exact:
        return old if _better(old.trial, new.trial, cells.valid, margin) is old.trial else new

    best = searched(Problem.of(settings, cells, None, searches))
    are_numbers = np.array(settings.inputs.kinds, str) == NUMBER
    if searches and settings.kernel is None and (warp := Warp.of(cells.inputs[order], are_numbers)):
        best = better(best, searched(Problem.of(settings, cells, warp, searches)))
    if searches and (noise := best.unexplained) > _LITTLE_SKILL:
        # Where noise has a long tail, the likelihood gains by fitting a spike to each large target.
        best = better(conditioned(best.problem, best.hypers.smoothed(noise)), best, _SOME_LEAD)
    trial = best.trial.costed(cells)
    if trial.fit.features(cells.inputs, cells.numbers)[1].any():  # rows with gaps count for less
        best = searched(best.problem.weighted_as(trial, cells))
        trial = best.trial
    return best._replace(trial=trial)


def _better(incumbent: Trial, challenger: Trial, held: np.ndarray, margin: float = 0.0) -> Trial:
    slots = _fair(incumbent, held)
    errors = (each.errors.take(slots) for each in (challenger, incumbent))
    return challenger if lead(*errors) > margin else incumbent


def _fair(trial: Trial, held: np.ndarray) -> np.ndarray:
    slots = trial.unseen.slots
    return slots[held[slots]] if held[slots].sum() >= _LEAST_HELD_ROWS else slots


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
    if not count or others < max(2 * count, _LEAST_HELD_ROWS):
        return fit

    def errors(fit: Fit) -> Errors:
        prediction = _unseen_predictions(settings, fit, trial, cells, slots)
        return errors_in(fit.scored(prediction, cells.targets[slots], cells.weights[slots]))

    width = rows.inputs.shape[1]
    scales = fit.metric.lengthscales if fit.metric else finest_scale(posterior.model.kernel, width)
    searched = np.setdiff1d(unseen.slots, slots) if len(slots) < len(unseen.slots) else slots
    correction, flat = tune_correction(
        Queries(rows, unseen, count), searched, scales, posterior.half_life, rng
    )
    full = fit._replace(correction=correction)
    if settings.n_neighbors != AUTO:
        return full
    if (gain := lead(own := errors(full), best := errors(fit))) > _SOME_LEAD:
        return full
    level = fit._replace(correction=flat)
    for candidate, theirs in [(level, errors(level)), (full, own)][: 1 + (gain > 0)]:
        if lead(theirs, best, intervals=True) > _CLEAR_LEAD:
            fit, best = candidate, theirs
    return fit


def _link(fit: Fit, cells: Rows, prediction: Prediction, searches: bool) -> Link:
    baseline = fit.baseline
    assert baseline.classes is not None
    link = Link.untuned(for_each_class(baseline.offset[None], len(baseline.classes))[0])
    if not searches:
        return link
    truth, weights = baseline.outputs(cells.targets), cells.weights / fit.usual_weight
    return link.tuned(prediction.mean, prediction.variance(), truth, weights)
