"""The first stage of a tuning: the exact search, on each view of the rows that may suit them."""

from typing import NamedTuple

import numpy as np

from ..._base.rows import Rows
from ..._features.warp import Warp
from ..._frames.cells import DATE, NUMBER
from ..model.additive import Lines
from ..model.model import Model
from ..model.posterior import Posterior
from ..settings import AUTO, ROWS, Settings
from .candidate import Candidate, prior_model
from .choice import CLEAR_LEAD, SOME_LEAD, Judge
from .exact import EXACT_ROWS, Sample, adapted, climb, in_runs, refined, search_exactly
from .hyperparameters import Hyperparameters
from .points import HALF_LIVES_TUNED_ON, are_recent, choose_points, dictionary_on, most_points
from .relevance import with_relevance
from .timing import Serial, Time, moments_of
from .training import TrainingSet, View, can_be_searched, deviation_of, leading_component

_LITTLE_SKILL = 0.5  # a share of the variance that is left unexplained
_SERIAL_SCORE = 3.5  # in standard errors, at which the order of a stream is worth a search
_BEND_NATS = 4.0  # that a bend must gain in likelihood, since it is one more choice
_NATS_FOR_A_LEAD = 50.0
_LEAST_LOG_RANGE = 1.5  # a ratio of targets, below which their log is nearly a straight line


class Request(NamedTuple):
    """What a tuning is asked for."""

    is_stream: bool = True  # and not a set
    half_life: float | None = None  # unless the settings give it, only where its search starts
    searches: bool = True  # if not, the hyperparameters come from the rows' moments
    time: Time = None
    fuller: Model | None = None  # one that has learnt more rows than are kept


class ViewSearch:
    """On the valid ones of some kept rows, which are searched and held out in a random `order`."""

    def __init__(
        self, settings: Settings, cells: Rows, order: np.ndarray, request: Request
    ) -> None:
        self.settings, self.cells, self.request = settings, cells, request
        self.searches = request.searches and can_be_searched(cells)
        order = order[cells.valid[order]]
        recent = order[are_recent(cells.numbers, request.half_life, HALF_LIVES_TUNED_ON)[order]]
        order = recent if len(recent) >= 4 else order
        self.judge = Judge.holding_out(order if self.searches else order[:0], cells.length)
        self.moves_fade = settings.given_half_life is None
        self.searched = order[~self.judge.held[order]]

    def best(self) -> Candidate:
        best = self._with_or_without_time()
        if not self.searches:
            return with_relevance(best)
        best = self._bent_if_better(best)
        noise = np.average(
            np.mean(best.rough_errors.residual**2, axis=1), weights=best.training.cells.weights
        )
        if noise > _LITTLE_SKILL:
            # Where noise has a long tail, the likelihood gains by fitting a spike to each target.
            smooth = self.conditioned(best.training, best.hypers.smoothed(noise))
            best = self.judge.better(smooth, best, SOME_LEAD)
        best = with_relevance(best)
        if not best.training.inputs.gap_variance.any():
            return best
        sample = self._sample(best.training, best.hypers.noise)  # rows with gaps now count for less
        hypers = refined(adapted(best.hypers, sample, self.moves_fade), sample, self.moves_fade)
        return with_relevance(self.conditioned(best.training, hypers))

    def conditioned(
        self, training: TrainingSet, hypers: Hyperparameters, points: np.ndarray | None = None
    ) -> Candidate:
        settings, X = self.settings, training.inputs.X
        if points is None:
            most = most_points(settings, X, hypers, self.request.is_stream)
            points = choose_points(settings, training, hypers, most)
        half_life = settings.given_half_life or hypers.half_life
        model = prior_model(training, hypers, dictionary_on(hypers, points, X), half_life)
        candidate = Candidate.of(model, training, hypers)
        if self.searches and half_life is None:
            return candidate.by_evidence(rescales_dictionary=settings.kernel is None)
        return candidate

    def _with_or_without_time(self) -> Candidate:
        """A date is a time. A column that merely rises may be one by which a table was sorted."""
        settings, time = self.settings, self.request.time
        moments = moments_of(settings, self.cells, time)
        known = moments[self.cells.valid & ~np.isnan(moments)]
        if time is None or not len(known) or not np.ptp(known):
            return self._searched(self._training(View()))
        moments = np.nan_to_num(moments, nan=known.mean())
        is_date = isinstance(time, int) and settings.inputs.kinds[time] == DATE
        if is_date or settings.time != AUTO:
            self.judge = self.judge._replace(times=None if time == ROWS else moments)
            return self._timed(self._training(View()), moments)
        plain = self._searched(self._training(View()))
        if not self.searches:
            return plain
        if time == ROWS:
            residuals = leading_component(plain.rough_errors.residual)
            cells, places = plain.training.cells.inputs, plain.training.places
            if Serial.of(settings, cells, moments[places], residuals).score < _SERIAL_SCORE:
                return plain
            return self.judge.better(plain, self._timed(plain.training, moments), CLEAR_LEAD)
        with_later_rows = self.judge._replace(times=moments)
        best = with_later_rows.better(plain, self._timed(plain.training, moments), CLEAR_LEAD)
        self.judge = self.judge if best is plain else with_later_rows
        return best

    def _timed(self, plain: TrainingSet, moments: np.ndarray) -> Candidate:
        """The series are told from what the lines leave of the targets."""
        kinds, y = np.array(self.settings.inputs.kinds, str), leading_component(plain.values)
        are_numbers = np.isin(np.arange(plain.inputs.width), np.flatnonzero(kinds == NUMBER))
        deviation = deviation_of(plain.inputs.X) * are_numbers
        lines = Lines.of(plain.inputs.X, deviation).at(np, plain.inputs)
        residuals = y - lines @ Posterior.of(lines.T @ lines, lines.T @ y).weights
        serial = Serial.of(self.settings, plain.cells.inputs, moments[plain.places], residuals)
        return self._searched(self._training(View(self.request.time, serial.columns)))

    def _bent(self, view: View) -> list[View]:
        """With skewed columns evened out, and in logs. A user's kernel is for the rows' units."""
        settings, cells = self.settings, self.cells.take(self.cells.valid)
        if settings.kernel is not None:
            return []
        are_numbers = np.array(settings.inputs.kinds, str) == NUMBER
        if isinstance(view.time, int):
            are_numbers[view.time] = False
        warp = Warp.of(cells.inputs, are_numbers)
        views = [view._replace(warp=warp)] if warp else []
        low, high = cells.targets.min(axis=0), cells.targets.max(axis=0)
        if not settings.classifies and ((low > 0) & (high > _LEAST_LOG_RANGE * low)).all():
            warp = Warp.of(cells.inputs, are_numbers, logs=True)
            views.append(view._replace(warp=warp, in_logs=True))
        return views

    def _training(self, view: View) -> TrainingSet:
        return TrainingSet.of(self.settings, self.cells, view, self.searches)

    def _searched(self, training: TrainingSet) -> Candidate:
        centres = self._centres(training)
        if not self.searches:
            return self.conditioned(training, centres[0])
        sample = self._sample(training)
        return self.conditioned(training, search_exactly(centres, sample, self.moves_fade))

    def _bent_if_better(self, plain: Candidate) -> Candidate:
        """The likeliest of the views that bend the columns or the target competes."""

        def loss(hypers: Hyperparameters, training: TrainingSet, sample: Sample) -> float:
            """Of the targets themselves, so each scale's stretch counts."""
            return hypers.loss + training.targets.log_stretches(sample.first.rows.targets).sum()

        sample = self._sample(plain.training)
        plain_loss = loss(climb(plain.hypers, sample.first, 0), plain.training, sample)
        best, least = None, plain_loss - _BEND_NATS
        for training in map(self._training, self._bent(plain.training.view)):
            sample, start = self._sample(training), self._centres(training)[0].like(plain.hypers)
            hypers = adapted(start, sample, self.moves_fade)
            if loss(hypers, training, sample) < least:
                best, least = (hypers, training, sample), loss(hypers, training, sample)
        if best is None:
            return plain
        hypers, training, sample = best
        bent = self.conditioned(training, refined(hypers, sample, self.moves_fade))
        # Under a long tail, squared errors are a toss-up. So a far likelier view may trail a little.
        return self.judge.better(plain, bent, -min((plain_loss - least) / _NATS_FOR_A_LEAD, 1.5))

    def _centres(self, training: TrainingSet) -> list[Hyperparameters]:
        families = training.families(self.settings, self.searches)
        half_life = self.request.half_life
        return [Hyperparameters.centred(each, training, half_life) for each in families]

    def _sample(self, training: TrainingSet, noise: float = 1.0) -> Sample:
        positions = training.positions(self.searched)
        if training.timing is not None:
            positions = in_runs(training, positions, np.random.default_rng(self.settings.seed))
        return Sample.of(training, positions[:EXACT_ROWS], noise)
