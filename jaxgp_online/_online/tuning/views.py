"""The first stage of a tuning: the exact search, on each view of the rows that may suit them."""

from typing import NamedTuple

import numpy as np

from ..._base.rows import Rows
from ..._features.warp import Warp
from ..._frames.cells import DATE, NUMBER
from ..model.additive import Lines
from ..model.inputs import series_keys
from ..model.model import Model
from ..model.posterior import Posterior
from ..model.targets import Logs
from ..settings import AUTO, ROWS, Settings
from .candidate import Candidate, prior_model
from .choice import CLEAR_LEAD, Judge, margin_of_freedom
from .events import events_of
from .exact import (
    EXACT_ROWS,
    Sample,
    adapted,
    climb,
    in_runs,
    refined,
    search_exactly,
    with_variances_climbed,
)
from .hyperparameters import Hyperparameters
from .points import HALF_LIVES_TUNED_ON, are_recent, choose_points, dictionary_on, most_points
from .propagation import with_calibrated_logits
from .relevance import with_relevance
from .timing import Serial, Time, moments_of
from .training import (
    TrainingSet,
    View,
    can_be_searched,
    deviation_of,
    leading_component,
    leading_direction,
)

_LITTLE_SKILL = 0.5  # a share of the variance that is left unexplained
_SERIAL_SCORE = 3.5  # in standard errors, at which the order of a stream is worth a search
_BEND_NATS = 4.0  # that a bend must gain in likelihood, since it is one more choice
_NATS_FOR_A_LEAD = 50.0
_LEAST_ROWS_FOR_AN_INPUT = 4


class Request(NamedTuple):
    """What a tuning is asked for."""

    is_stream: bool = True  # and not a set
    half_life: float | None = None  # unless the settings give it, only where its search starts
    searches: bool = True  # if not, the hyperparameters come from the rows' moments
    time: Time = None
    fuller: Model | None = None  # one that has learnt more rows than are kept
    is_timed: bool = False  # whether time has proved to matter
    start: tuple[View, Hyperparameters] | None = None  # from a search on the same rows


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
        # With few rows for each input, a search can fit any row that it sees.
        self.is_wide = len(order) < _LEAST_ROWS_FOR_AN_INPUT * cells.inputs.shape[1]
        has_many_classes = settings.classifies and len(np.unique(cells.targets)) > 2
        may_be_held = order if self.searches else order[:0]
        self.judge = Judge.holding_out(may_be_held, cells.length, has_many_classes or self.is_wide)
        self.moves_fade = settings.given_half_life is None
        self.searched = order[~self.judge.held[order]]

    def best(self) -> Candidate:
        if self.request.start is not None:
            return self._continued(*self.request.start)
        best = self._with_or_without_time()
        if not self.searches:
            return with_relevance(best)
        best = with_relevance(self._bent_if_better(best))
        if best.training.inputs.gap_variance.any():  # rows with gaps now count for less
            sample = self._sample(best.training, best.hypers.noise)
            hypers = refined(best.hypers, sample, self.moves_fade)
            best = with_relevance(self.conditioned(best.training, hypers))
        return self._smoothed_unless_worse(best)

    def _continued(self, view: View, hypers: Hyperparameters) -> Candidate:
        training = self._training(view)
        start = self._centres(training)[0].like(hypers)._replace(family=hypers.family)
        hypers = refined(start, self._sample(training), self.moves_fade)
        return with_relevance(self.conditioned(training, hypers))

    def conditioned(
        self,
        training: TrainingSet,
        hypers: Hyperparameters,
        points: np.ndarray | None = None,
        is_slight: bool = False,
    ) -> Candidate:
        """A dictionary that `is_slight` keeps its variance."""
        settings, X = self.settings, training.inputs.X
        if points is None:
            most = most_points(settings, X, hypers, self.request.is_stream)
            points = choose_points(settings, training, hypers, most)
        half_life = settings.given_half_life or hypers.half_life
        model = prior_model(training, hypers, dictionary_on(hypers, points, X), half_life)
        candidate = Candidate.of(model, training, hypers)
        if self.rescales_dictionary is not None:
            candidate = candidate.by_evidence(
                self.rescales_dictionary and not is_slight, drops=not settings.classifies
            )
        return with_calibrated_logits(candidate) if settings.classifies else candidate

    @property
    def rescales_dictionary(self) -> bool | None:
        """None if no variance is set by the evidence. A user's kernel keeps its own."""
        is_free = self.searches and self.request.half_life is None and not self.is_wide
        return self.settings.kernel is None if is_free else None

    def _with_or_without_time(self) -> Candidate:
        """A date is a time. A column that merely rises may be one by which a table was sorted."""
        settings, time = self.settings, self.request.time
        moments = moments_of(settings, self.cells, time)
        known = moments[self.cells.valid & ~np.isnan(moments)]
        if time is None or not len(known) or not np.ptp(known):
            return self._searched(self._training(View()))
        moments = np.nan_to_num(moments, nan=known.mean())
        is_date = isinstance(time, int) and settings.inputs.kinds[time] == DATE
        if is_date or settings.time != AUTO or self.request.is_timed:
            self.judge = self.judge._replace(times=None if time == ROWS else moments)
            return self._timed(self._training(View()), moments)
        plain = self._searched(self._training(View()))
        if not self.searches:
            return plain
        if time == ROWS:
            residuals = leading_component(plain.residuals)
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
        kinds, y = (
            np.array(self.settings.inputs.kinds, str),
            leading_component(plain.values),
        )
        are_numbers = np.isin(np.arange(plain.inputs.width), np.flatnonzero(kinds == NUMBER))
        deviation = deviation_of(plain.inputs.X) * are_numbers
        lines = Lines.of(plain.inputs.X, deviation)
        design = lines.at(np, plain.inputs)
        slopes = Posterior.of(design.T @ design, design.T @ y).weights
        residuals = y - design @ slopes
        serial = Serial.of(self.settings, plain.cells.inputs, moments[plain.places], residuals)
        view = View(self.request.time, serial.columns)
        return self._searched(self._training(self._with_events(view, plain, lines, slopes)))

    def _with_events(
        self, view: View, plain: TrainingSet, lines: Lines, slopes: np.ndarray
    ) -> View:
        """Outliers are searched too, since a rare event's rows look like those."""
        kinds = self.settings.inputs.kinds
        if not (isinstance(view.time, int) and kinds[view.time] == DATE and self.searches):
            return view
        cells = self.cells.take(~np.isnan(self.cells.inputs[:, view.time]))
        coding = plain.coding._replace(clock=plain.coding.clock._replace(column=view.time))
        inputs = coding.inputs(cells.inputs, cells.numbers)
        y = plain.targets.first_sites(cells.targets).values @ leading_direction(plain.values)
        series = series_keys(cells.inputs, view.series_columns)
        return view._replace(events=events_of(inputs, series, y - lines.at(np, inputs) @ slopes))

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
        if not settings.classifies and Logs.may_suit(cells.targets):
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
        # Under a long tail, squared errors are a toss-up, so a far likelier view may trail.
        return self.judge.better(plain, bent, -min((plain_loss - least) / _NATS_FOR_A_LEAD, 1.5))

    def _smoothed_unless_worse(self, fitted: Candidate) -> Candidate:
        """Where little is explained, the likelihood may have gained by fitting the noise.

        It may put a spike at each large target, or find a pattern among many inputs.
        """
        positions = fitted.training.positions(self.judge.places(fitted))
        squares = np.mean(fitted.rough_errors.residual[positions] ** 2, axis=1)
        noise = np.average(squares, weights=fitted.training.weights[positions])
        if noise <= _LITTLE_SKILL and not (self.is_wide or fitted.training.has_many_inputs):
            return fitted
        hypers = fitted.hypers.smoothed(min(noise, 1))
        if self.is_wide or fitted.training.has_many_inputs:  # the kernel's work passes to the lines
            hypers = with_variances_climbed(
                fitted.hypers.smoothed(1), self._sample(fitted.training)
            )
        smooth = self.conditioned(
            fitted.training, hypers, is_slight=fitted.training.has_many_inputs
        )
        is_worse = self.judge.better(smooth, fitted, margin_of_freedom(fitted)) is fitted
        return fitted if is_worse else with_relevance(smooth)

    def _centres(self, training: TrainingSet) -> list[Hyperparameters]:
        families = training.families(self.settings, self.searches)
        half_life = self.request.half_life
        return [Hyperparameters.centred(each, training, half_life) for each in families]

    def _sample(self, training: TrainingSet, noise: float = 1.0) -> Sample:
        positions = training.positions(self.searched)
        if training.timing is not None:
            positions = in_runs(training, positions, np.random.default_rng(self.settings.seed))
        return Sample.of(training, positions[:EXACT_ROWS], noise)
