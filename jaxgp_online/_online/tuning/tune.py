"""Tuning, as a pure function of the kept rows. Each stage must beat the one before it.

1. `screening` and `views` set outliers aside, and search the exact likelihood of a sample.
2. `sparse` moves the dictionary's points and its metric, on all of the rows.
3. `nearby` tunes the detail of the local part.
4. `finishing` reads the intervals' widening off the winner's errors.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..._features.encoding import varies
from ..._frames.cells import CATEGORY
from ..._history.kept import Kept, are_sorted, in_value_order, merged, repeats
from ..._history.outliers import Fence
from ..._history.scoring import Errors, errors_in, typical_score
from ..._history.tracker import MOST_SCORED
from ..model.additive import Lines
from ..model.model import Model, Prediction
from ..settings import AUTO, Settings
from .candidate import Candidate
from .choice import CLEAR_LEAD, Judge, margin_of_freedom
from .exact import EXACT_ROWS
from .finishing import finished
from .hyperparameters import Hyperparameters
from .nearby import with_nearby_rows
from .points import HALF_LIVES_TUNED_ON, are_recent, choose_points, most_points
from .propagation import propagated, unflattered, with_calibrated_logits
from .relevance import with_relevance
from .screening import errors_of_all, screened_search
from .sparse import search_sparsely
from .training import TrainingSet, View
from .views import Request, ViewSearch

_HALF_LIVES_KEPT = 12  # older rows say nothing
_USED_SHARE, _CROWDED_SHARE = 0.1, 0.75  # of the capacity, in degrees of freedom


class Tuned(NamedTuple):
    """Places are those of `kept`."""

    candidate: Candidate
    fence: Fence | None
    kept: Kept  # with equal rows merged, and the outliers judged again
    errors: Errors  # on all of those rows, roughly
    places: np.ndarray  # some rows that the searches have not seen, if there are enough
    prediction: Prediction  # of those, as if they were new
    first_stage: tuple[TrainingSet, Hyperparameters]  # of the exact search
    request: Request
    arrivals: np.ndarray  # each kept row's number, before a set was shuffled

    @property
    def model(self) -> Model:
        return self.candidate.model

    def sites(self) -> np.ndarray:
        """Of the kept rows, if they are labels: the values, and then the strength."""
        training = self.candidate.training
        return np.column_stack(training.sites)[np.argsort(training.places)]

    def scored(self) -> np.ndarray:
        """For a tracker: the fair rows, and more, less the flattery of a search that saw them."""
        rows, candidate = self.kept.rows.take(self.places), self.candidate
        fair = self.model.scored(self.prediction, rows.targets, rows.weights)
        others = np.setdiff1d(candidate.training.places[candidate.judged], self.places)
        others = others[max(len(others) + len(fair) - MOST_SCORED, 0) :]
        if not len(others):
            return fair
        means, variances, targets = np.split(more := candidate.scored(others), 3, axis=1)
        flattery = typical_score(errors_in(more).scores) / typical_score(errors_in(fair).scores)
        more = np.column_stack([means, variances * np.minimum(flattery, 1), targets])
        return np.concatenate([more, fair])[np.argsort(np.r_[others, self.places])]


def tune(settings: Settings, kept: Kept, request: Request) -> Tuned:
    rng = np.random.default_rng(settings.seed)
    kept, repeated, arrivals = _arranged(settings, kept, request, rng)
    order = rng.permutation(len(arrivals))
    search, best, fence = screened_search(settings, kept.rows, repeated, order, request)
    cells, judge, first_stage = search.cells, search.judge, (best.training, best.hypers)
    if settings.classifies:
        best = _fitted_to_labels(search, best, rng)
    elif moved := _with_moved_points(search, best, rng):
        best = _winner(judge, best, moved)
        del moved  # A candidate holds two numbers for each row and feature.
    errors = errors_of_all(best, cells)

    if request.is_stream and _comes_in_time_order(best.training):
        best = dataclasses.replace(best, looks_ahead=True)
    if search.searches and not settings.classifies:
        best = with_nearby_rows(settings, best, judge, rng)
    if request.fuller is not None and best.training.timing is None and not settings.classifies:
        training = best.training.seen_by(request.fuller, cells)
        best = judge.better(best, Candidate.of(request.fuller, training, best.hypers, learns=False))
    best = finished(settings, best, judge)

    places = judge.places(best)
    prediction = best.predict(places)
    if search.searches and not judge.held.any():
        prediction = _unflattered(prediction, best.hypers)
    kept = Kept.of(kept.rows._replace(valid=cells.valid), kept.lots)
    return Tuned(best, fence, kept, errors, places, prediction, first_stage, request, arrivals)


def best_view(settings: Settings, kept: Kept, request: Request) -> View:
    """The choices of a tuning's first stage."""
    rng = np.random.default_rng(settings.seed)
    kept, repeated, arrivals = _arranged(settings, kept, request, rng)
    order = rng.permutation(len(arrivals))
    return screened_search(settings, kept.rows, repeated, order, request).candidate.training.view


def _arranged(
    settings: Settings, kept: Kept, request: Request, rng: np.random.Generator
) -> tuple[Kept, np.ndarray, np.ndarray]:
    """The rows that still count, in order; which repeat the target before; and their numbers."""
    kept = kept.take(are_recent(kept.rows.numbers, request.half_life, _HALF_LIVES_KEPT))
    repeated, is_ordered = repeats(kept.rows.targets), request.is_stream
    order = np.arange(len(repeated)) if is_ordered else in_value_order(kept.rows)
    rows, firsts = kept.rows.take(order), np.ones(len(order), bool)
    # Rows of categories alone repeat by nature. Merged, each would look like an identifier.
    if set(np.array(settings.inputs.kinds, str)[varies(rows.inputs)]) != {CATEGORY}:
        rows, firsts = merged(rows)
    order = order[firsts]
    if not is_ordered:
        shuffle = rng.permutation(rows.length)
        rows, order = rows.take(shuffle)._replace(numbers=np.arange(rows.length)), order[shuffle]
    arranged = Kept.of(rows._replace(valid=np.ones(rows.length, bool)), kept.lots[order])
    return arranged, repeated[order], kept.rows.numbers[order]


def _could_gain_by_moving(search: ViewSearch, candidate: Candidate) -> bool:
    """Beside parts in time, a dictionary that uses little of its freedom has room to spare."""
    settings = search.settings
    is_crowded = candidate.training.length > min(3 * settings.capacity, EXACT_ROWS - 1)
    if settings.method != "sogp" or not (search.searches and is_crowded):
        return False
    is_full = _freedom(candidate) >= _CROWDED_SHARE * settings.capacity
    return candidate.training.timing is None or is_full


def _freedom(candidate: Candidate) -> float:
    """The degrees of freedom that the dictionary takes."""
    root = candidate.model.features.dictionary_part(candidate.model.posterior.root)
    return float(root.shape[1] - np.sum(root**2))


def _with_moved_points(
    search: ViewSearch, start: Candidate, rng: np.random.Generator
) -> Candidate | None:
    """The sparse search knows the lines and the dictionary, and nothing of time."""
    if not _could_gain_by_moving(search, start):
        return None
    settings, training, hypers = search.settings, start.training, start.hypers
    rows, lines = training.rows(hypers.noise), np.zeros((training.length, 0))
    if training.blocks and isinstance(training.blocks[0], Lines):
        lines = training.blocks[0].at(np, training.inputs) * np.exp(hypers.logs.blocks[0] / 2)
    if training.timing is not None:  # so it gets only what the other parts leave
        features, residual = start.model.features, start.rough_errors.residual
        coefficients = features.coefficients(np, start.model.posterior.weights)
        own = features.dictionary_part(start.basis) @ features.dictionary_part(coefficients.T).T
        rows = rows._replace(targets=own + residual)
        hypers = hypers.with_logs(noise=np.log([np.mean(residual**2) + 1e-12]))
    some = ~search.judge.held[training.places]
    some &= are_recent(rows.numbers, hypers.half_life, HALF_LIVES_TUNED_ON)
    most = most_points(settings, rows.inputs, hypers, search.request.is_stream)
    points = choose_points(settings, training, start.hypers, most)
    moved, points = search_sparsely(hypers, points, rows.take(some), lines[some], rng)
    if training.timing is not None:
        moved = moved.with_logs(noise=start.hypers.logs.noise)
    # Unless the dictionary is full, the new metric may need more points.
    return search.conditioned(training, moved, points if len(points) == most else None)


def _fitted_to_labels(search: ViewSearch, first: Candidate, rng: np.random.Generator) -> Candidate:
    """From the `first` stage, whose sites are still fixed.

    Moved points fit the noise of labels, and leave neighbours little to learn from. So they are
    tried only where neighbours do not help.
    """
    settings, judge = search.settings, search.judge
    best = with_relevance(propagated(first, judge.held, search.rescales_dictionary))
    is_given = settings.n_neighbors not in (AUTO, 0)
    if search.searches and (is_given or best.training.timing is None):
        nearby = with_calibrated_logits(with_nearby_rows(settings, first, judge, rng))
        if judge.better(best, nearby, CLEAR_LEAD) is nearby:  # they cost the likelihood
            return nearby
        if is_given and (detail := nearby.model.local.detail):  # they stay, with no variance
            idle = best.model.local._replace(detail=detail._replace(shapes=np.zeros(3)))
            return best.with_local(idle)
    is_used = _freedom(best) >= _USED_SHARE * settings.capacity
    moved = _with_moved_points(search, first, rng) if is_used else None
    if moved is None or judge.better(first, moved) is first:
        return best
    moved = propagated(moved, judge.held, search.rescales_dictionary)
    return _winner(judge, best, unflattered(moved, judge.held))


def _winner(judge: Judge, incumbent: Candidate, challenger: Candidate) -> Candidate:
    wins = judge.better(incumbent, challenger, margin_of_freedom(challenger)) is challenger
    return with_relevance(challenger) if wins else incumbent


def _comes_in_time_order(training: TrainingSet) -> bool:
    times = training.inputs.times[np.argsort(training.places)]
    return training.timing is not None and bool(are_sorted(times[:, None])[0])


def _unflattered(prediction: Prediction, hypers: Hyperparameters) -> Prediction:
    """With the variances under which rows that the search has seen score as new ones would."""
    count = len(prediction.mean)
    freedom = min(len(hypers.logs.kernel) + 2, count / 2)
    return prediction.scaled((count - freedom) / (count + freedom))
