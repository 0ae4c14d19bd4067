"""The last stage: what is read off the chosen candidate's errors."""

import dataclasses

import numpy as np

from ..._history.scoring import calibration_of, typical_score
from ..settings import Settings
from .candidate import Candidate
from .choice import Judge

_FAMILIAR = 0.99  # the share of the kept rows whose like may not displace a point
_FURTHER_LOG_VARIANCE = 0.1  # beyond what the rows have shown, that may still raise a mean


def finished(settings: Settings, candidate: Candidate, judge: Judge) -> Candidate:
    places = judge.places(candidate)
    if candidate.model.targets.logs is not None:
        candidate = _with_calibrated_logs(candidate, places)
    if candidate.training.timing is not None and not settings.classifies:
        candidate = _with_widening(candidate, judge, places)
    if candidate.model.features.dictionary.size >= settings.capacity:
        candidate = _with_settled_dictionary(candidate)
    return candidate


def _with_calibrated_logs(candidate: Candidate, places: np.ndarray) -> Candidate:
    """The mean of a target depends on the variance of its log."""
    targets, training = candidate.model.targets, candidate.training
    assert targets.logs is not None
    in_logs = candidate.with_model(targets=targets._replace(logs=None)).predict(places)
    logs = targets.logs.apply(training.cells.targets[training.positions(places)])
    factor = typical_score((logs - in_logs.mean) ** 2 / in_logs.variance())
    most = np.quantile(factor * in_logs.variance(), 0.95, axis=0) + _FURTHER_LOG_VARIANCE
    calibrated = targets.logs._replace(calibration=factor, most_variance=most)
    return candidate.with_model(targets=targets._replace(logs=calibrated))


def _with_widening(candidate: Candidate, judge: Judge, places: np.ndarray) -> Candidate:
    timing, backtest = candidate.training.timing, judge.backtest(candidate)
    if timing is None or backtest is None:
        return candidate
    near = candidate.predict(places)
    noise_share = float(np.quantile(near.noise / near.variance(), 0.1))
    calibration = calibration_of(candidate.errors(places).scores)
    backtest = backtest._replace(leads=backtest.leads / candidate.model.coding.clock.span)
    return candidate.with_model(widening=backtest.widening(calibration, timing.step, noise_share))


def _with_settled_dictionary(candidate: Candidate) -> Candidate:
    """A swap knows nothing of earlier rows, so among them it undoes what was chosen for all."""
    features = candidate.model.features
    familiar = np.quantile(candidate.unexplained(as_share=True), _FAMILIAR)
    halfway = max(familiar, 0) ** 0.5  # in logs, from there to a wholly new input
    least_novelty = max(features.dictionary.least_novelty, halfway)
    dictionary = dataclasses.replace(features.dictionary, least_novelty=least_novelty)
    return candidate.with_model(features=features._replace(dictionary=dictionary))
