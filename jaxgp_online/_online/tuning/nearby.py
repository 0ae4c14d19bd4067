"""The stage that decides whether neighbours in x correct the mean, only the noise, or nothing."""

import dataclasses

import numpy as np

from ..._history.scoring import calibration_of, lead, student_loss
from ..model.neighbours import batches, joined_forecasts
from ..model.timeline import NONE
from ..settings import AUTO, Settings
from .candidate import Candidate
from .choice import CLEAR_LEAD, LEAST_HELD_ROWS, SOME_LEAD, Judge
from .detail import DetailProbe, DetailSearch

_PROMISING_GAIN, _LARGE_GAIN = 0.08, 0.12  # shares of the squared error
_STEADIED_ROWS = 512
_PRIOR_ROWS = 4.0 ** np.arange(-3, 6)  # that are tried


def with_nearby_rows(
    settings: Settings, plain: Candidate, judge: Judge, rng: np.random.Generator
) -> Candidate:
    count, training = settings.neighbour_count, plain.training
    is_optional = settings.n_neighbors == AUTO
    if plain.model.local.has_neighbours:
        plain = _steadied(plain, rng)
    if not count or training.length <= max(2 * count, LEAST_HELD_ROWS):
        return plain
    places = judge.places(plain)
    searched = np.setdiff1d(plain.judged, training.positions(places))
    searched = searched if len(searched) else plain.judged

    start = None
    if training.timing is not None:  # then the search is slow, and seldom needed
        start, gain = DetailProbe(plain, searched, max(count // 2, 1)).probed(rng)
        if is_optional and gain < _PROMISING_GAIN:
            return plain
    search = DetailSearch(plain, searched, count)
    local = search.tuned(rng, start)
    taken_over = plain.with_model(usual_unexplained=np.median(plain.unexplained()) + 1e-300)
    full = _steadied(taken_over.with_local(local), rng)
    if settings.classifies:
        return _learnt_anew(full)  # It is judged once the likelihood is fitted.
    if not is_optional or _corrects_clearly(full, plain, places):
        return _learnt_anew(full)
    if training.timing is not None:  # its neighbours in time show the scatter already
        return plain

    flats = [_steadied(taken_over.with_local(each), rng) for each in search.for_scatter_only(local)]

    def is_sharper(challenger: Candidate, incumbent: Candidate) -> bool:
        return (
            lead(challenger.errors(places), incumbent.errors(places), intervals=True) > CLEAR_LEAD
        )

    # A few large errors blur a test of means. A test of densities sees past them.
    is_ahead = lead(full.errors(places), plain.errors(places)) > 0
    if is_ahead and all(is_sharper(full, each) for each in (plain, *flats)):
        return _learnt_anew(full)
    best = plain
    for flat in flats:
        best = flat if is_sharper(flat, best) else best
    return best


def _corrects_clearly(full: Candidate, plain: Candidate, places: np.ndarray) -> bool:
    """Neighbours make the mean rough, so their gain must be sure, or a large share of the error."""
    new, old = full.errors(places), plain.errors(places)
    left = np.mean(new.residual**2 / np.mean(old.residual**2 + 1e-300, axis=0))
    return lead(new, old) > (SOME_LEAD if left < 1 - _LARGE_GAIN else CLEAR_LEAD)


def _learnt_anew(candidate: Candidate) -> Candidate:
    """With w learnt from rows that are differenced under its new local part."""
    model = candidate.model._replace(local=candidate.model.local.at_usual_scatter())
    new = Candidate.of(model, candidate.training, candidate.hypers, basis=candidate.basis)
    return dataclasses.replace(new, looks_ahead=candidate.looks_ahead)


def _steadied(candidate: Candidate, rng: np.random.Generator) -> Candidate:
    """With as much faith in the usual scatter, beside that of the neighbours, as suits the rows."""
    model, training = candidate.model, candidate.training
    positions = rng.permutation(candidate.judged)[:_STEADIED_ROWS]
    unsteady = candidate.with_model(local=model.local._replace(prior_rows=1e-9))
    parts = (positions[some] for some in batches(len(positions), model.local))
    forecast = joined_forecasts(map(unsteady.forecast, parts))
    count = np.mean(np.sum(candidate.near(positions[:64]) > NONE, axis=1))
    precisions = model.precisions(training.weights[positions], forecast.inputs)
    variance = model.error_variance(forecast, precisions)[:, None]
    squares = (training.values[positions] - forecast.mean) ** 2
    usual = forecast.scatter.mean(axis=0) + 1e-12

    def loss(prior_rows: float) -> float:
        scatter = (count * forecast.scatter + prior_rows * usual) / (count + prior_rows)
        total = variance * scatter + forecast.doubt[:, None]
        return student_loss(squares, total * calibration_of(squares / total)).mean()

    local = model.local._replace(prior_rows=min(_PRIOR_ROWS, key=loss), usual_scatter=usual)
    return candidate.with_model(local=local)
