"""Fitting a candidate to its labels' likelihood: the map to logits, and then the sites.

The leave-out algebra gives each row's cavity, which is what the other rows say of it. Expectation
propagation makes every row's site from its cavity, and learns the sites, a few times over.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..._base.descent import descend
from ..._history.tracker import MOST_SCORED
from ..model.labels import Labels, Sites
from .candidate import Candidate

_ROUNDS, _SETTLING_ROUNDS = 5, 2  # in the last few, the features' variances stay as they are
_DAMPING = 0.3  # the share of its old site that a row keeps
_LOG_SPREAD, _OFFSET_SPREAD = 1.0, 2.0  # of the priors on one change to the map
_ABSENT = 1e-4  # the strength of a row that is held out


class Cavities(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray

    def take(self, positions: np.ndarray) -> "Cavities":
        return Cavities(self.mean[positions], self.variance[positions])


def with_calibrated_logits(candidate: Candidate) -> Candidate:
    """For a candidate whose sites are fixed."""
    labels, positions = _labels_of(candidate), candidate.judged[-MOST_SCORED:]
    labels = _calibrated(labels, candidate, positions, _predicted(candidate, positions))
    return _with_labels(candidate, labels)


def unflattered(candidate: Candidate, held: np.ndarray) -> Candidate:
    """A search that saw most rows flatters their cavities. So the `held` rows set the scale anew.

    They are too few to show a rare class's share, so all rows then set the offsets.
    """
    labels, positions = _labels_of(candidate), candidate.judged[-MOST_SCORED:]
    places = candidate.training.places[candidate.judged]
    fair = candidate.judged[held[places]]
    if len(fair):
        labels = _calibrated(labels, candidate, fair, _predicted(candidate, fair))
        labels = _calibrated(labels, candidate, positions, _predicted(candidate, positions), False)
    return _with_labels(candidate, labels)


def propagated(start: Candidate, held: np.ndarray, rescales_dictionary: bool | None) -> Candidate:
    """If `rescales_dictionary` is None, no variance is set by the evidence.

    Many classes share one curvature, which is too large for most of them, so their cavities
    flatter. Then the `held` rows stay out until the last round, and they alone set the map.
    """
    labels, targets = _labels_of(start), start.training.cells.targets
    is_absent = held[start.training.places] & (len(labels.classes) > 2)
    judged = (
        start.judged[is_absent[start.judged]] if is_absent[start.judged].any() else start.judged
    )
    candidate, cavities = start, Cavities(*start.cavities())
    labels = labels._replace(
        scale=np.ones_like(labels.scale), moderation=np.pi / 8, indicators=None
    )
    labels = labels._replace(offset=Labels.of(start.training.cells).offset)
    for done in range(_ROUNDS):
        labels = _calibrated(labels, candidate, judged, cavities.take(judged))
        sites = labels.sites(targets, *cavities, candidate.model.local.noise)
        sites = _blended(candidate.training.sites, sites) if done else sites
        if done < _ROUNDS - 1:
            sites = sites._replace(strengths=np.where(is_absent, _ABSENT, 1) * sites.strengths)
        candidate = candidate.with_sites(labels, sites)
        left = _ROUNDS - 1 - done
        if left >= _SETTLING_ROUNDS and rescales_dictionary is not None:
            drops = left == _SETTLING_ROUNDS
            candidate = candidate.by_evidence(rescales_dictionary, drops=drops, rounds=2)
        cavities = Cavities(*candidate.cavities())
    return _with_labels(candidate, _calibrated(labels, candidate, judged, cavities.take(judged)))


def _predicted(candidate: Candidate, positions: np.ndarray) -> Cavities:
    """As a prediction would have them, which with neighbours the algebra alone does not."""
    prediction = candidate.standardised().predict(candidate.training.places[positions])
    doubt = _labels_of(candidate).doubt(prediction.variance(noise=False), prediction.noise)
    return Cavities(prediction.mean, doubt)


def _labels_of(candidate: Candidate) -> Labels:
    assert isinstance(candidate.model.targets, Labels)
    return candidate.model.targets


def _with_labels(candidate: Candidate, labels: Labels) -> Candidate:
    training = candidate.training._replace(targets=labels)
    return dataclasses.replace(candidate.with_model(targets=labels), training=training)


def _blended(old: Sites, new: Sites) -> Sites:
    """Rows that move together overshoot, if each takes a whole step."""
    kept, taken = _DAMPING * old.strengths, (1 - _DAMPING) * new.strengths
    values = kept[:, None] * old.values + taken[:, None] * new.values
    return Sites(values / (kept + taken)[:, None], kept + taken)


def _calibrated(
    labels: Labels,
    candidate: Candidate,
    positions: np.ndarray,
    cavities: Cavities,
    rescales: bool = True,
) -> Labels:
    """With the map under which the `cavities` of these rows have the least log loss.

    It moves the logs of the scale and, if the sites are fixed, of the moderation; and the offsets.
    """
    cells = candidate.training.cells.take(positions)
    marks, weights = (
        cells.targets == labels.classes,
        cells.weights / candidate.training.usual_weight,
    )
    outputs = len(labels.offset)
    spread = np.r_[_LOG_SPREAD, 2 * _LOG_SPREAD, np.full(outputs, _OFFSET_SPREAD / outputs**0.5)]
    units = (1 / spread**2 + weights.sum() / 8 / outputs) ** -0.5  # about a standard error
    units[1] *= 3 * (labels.indicators is not None)
    units[:2] *= rescales

    def at(move: np.ndarray) -> Labels:
        return labels._replace(
            scale=labels.scale * np.exp(move[0]),
            moderation=labels.moderation * np.exp(move[1]),
            offset=labels.offset + move[2:],
        )

    def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
        move = scores * units
        moved = at(move)
        logits, factor = moved.moderated(*cavities)
        chances = moved.chances(logits)
        value = -weights @ np.log(np.vecdot(chances, marks) + 1e-300)
        by_logits = (weights[:, None] * (chances - marks))[:, -outputs:]
        by_moderation = -np.vdot(by_logits, (1 - factor**2)[:, None] * logits) / 2
        by_scale = np.vdot(by_logits, factor[:, None] * moved.scale * cavities.mean)
        slope = np.r_[by_scale + 2 * by_moderation, by_moderation, factor @ by_logits]
        return value + np.sum((move / spread) ** 2) / 2, (slope + move / spread**2) * units

    return at(descend(loss, np.zeros(len(units)), 30)[1] * units)
