"""The first stage of a tuning: the exact search, on the rows that are no outliers."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._features.warp import Warp
from .._frames.cells import CATEGORY, NUMBER
from .._history import outliers
from .._history.outliers import Fence
from .._history.scoring import Errors, lead
from .dictionary import Problem, Trial, can_be_searched, condition
from .fit import Fit
from .posterior import Posterior
from .search import EXACT_ROWS, Hypers, search_exactly
from .settings import Settings

LEAST_HELD_ROWS, _MOST_HELD_ROWS = 64, 2048
HALF_LIVES_TUNED_ON = 4  # older rows say little
_SCREENINGS = 3
SOME_LEAD = 0.9  # that more freedom must earn. One great row gives a lead of 1
_LITTLE_SKILL = 0.5  # a share of the variance that is left unexplained


class Occasion(NamedTuple):
    ordered: bool = True  # whether the rows are a stream, and not a set
    half_life: float | None = None  # unless the settings give it, only where its search starts
    searches: bool = True  # if not, the hyperparameters come from the rows' moments
    old: tuple[Fit, Posterior] | None = None  # one that has seen more rows than are kept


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


def screened_search(
    settings: Settings,
    cells: Rows,
    echoes: np.ndarray,
    order: np.ndarray,
    occasion: Occasion,
) -> tuple[Exact, Fence | None]:
    """The exact search, without the outliers: guess which they are, search, and judge again."""
    if not settings.robust:
        return _exact(settings, cells, order, occasion), None
    low, high = outliers.input_bounds(
        cells.inputs, np.array(settings.inputs.kinds, str) != CATEGORY
    )
    inside = ~((cells.inputs < low) | (cells.inputs > high)).any(axis=1)
    raw = cells._replace(valid=inside | ~inside.any())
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
    recent = order[are_recent(cells, occasion.half_life, HALF_LIVES_TUNED_ON)[order]]
    order = recent if len(recent) >= 4 else order
    held, count = np.zeros(cells.length, bool), min(len(order) // 8, _MOST_HELD_ROWS)
    held[order[: count * (count >= LEAST_HELD_ROWS)]] = searches
    sample, fades = order[~held[order]][:EXACT_ROWS], settings.given_half_life is None

    def searched(problem: Problem) -> Exact:
        width, families = problem.plane.shape[1], problem.families(settings)
        centres = [Hypers.centred(family, width, occasion.half_life) for family in families]
        rows, plane = problem.rows.take(sample), problem.plane[sample]
        hypers = search_exactly(centres, rows, plane, fades) if searches else centres[0]
        return conditioned(problem, hypers)

    def conditioned(problem: Problem, hypers: Hypers) -> Exact:
        return Exact(problem, hypers, condition(settings, problem, hypers, occasion.ordered), held)

    def better(old: Exact, new: Exact, margin: float = 0.0) -> Exact:
        return old if better_of(old.trial, new.trial, cells.valid, margin) is old.trial else new

    best = searched(Problem.of(settings, cells, None, searches))
    are_numbers = np.array(settings.inputs.kinds, str) == NUMBER
    if searches and settings.kernel is None and (warp := Warp.of(cells.inputs[order], are_numbers)):
        best = better(best, searched(Problem.of(settings, cells, warp, searches)))
    if searches and (noise := best.unexplained) > _LITTLE_SKILL:
        # Where noise has a long tail, the likelihood gains by fitting a spike to each large target.
        best = better(conditioned(best.problem, best.hypers.smoothed(noise)), best, SOME_LEAD)
    trial = best.trial.costed(cells)
    if trial.fit.features(cells.inputs, cells.numbers)[1].any():  # rows with gaps count for less
        best = searched(best.problem.weighted_as(trial, cells))
        trial = best.trial
    return best._replace(trial=trial)


def better_of(incumbent: Trial, challenger: Trial, held: np.ndarray, margin: float = 0.0) -> Trial:
    slots = fair_slots(incumbent, held)
    errors = (each.errors.take(slots) for each in (challenger, incumbent))
    return challenger if lead(*errors) > margin else incumbent


def fair_slots(trial: Trial, held: np.ndarray) -> np.ndarray:
    slots = trial.unseen.slots
    return slots[held[slots]] if held[slots].sum() >= LEAST_HELD_ROWS else slots


def are_recent(rows: Rows, half_life: float | None, half_lives: float) -> np.ndarray:
    return rows.numbers[-1] - rows.numbers <= half_lives * max(half_life or np.inf, 256)
