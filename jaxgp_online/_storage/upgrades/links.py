"""Before version 4, a probit link made probabilities of the predicted indicators of the classes.

The indicators are today's fixed sites. The link gives way to the logits that mimic it best.
"""

import numpy as np
from scipy.special import log_ndtr, log_softmax, ndtri, softmax

from ..._base.descent import descend
from ..records import Node

_PROBES, _PROBE_SCATTER = 2048, 0.05
_LARGEST_MARGIN = 8.0


def labels_from(baseline: Node, link: Node, variance: float) -> Node:
    """For indicators that are predicted with about this `variance`."""
    classes, shares = baseline["classes"], baseline["offset"]
    outputs, rng = len(shares), np.random.default_rng(0)
    # The probes run from the classes' shares to certainty of one class.
    certain = np.eye(max(len(classes), 2))[rng.integers(max(len(classes), 2), size=_PROBES)]
    departures = rng.random((_PROBES, 1)) ** 0.5 * (certain[:, -outputs:] - shares)
    departures += _PROBE_SCATTER * rng.normal(size=departures.shape)
    old = _probabilities(link, shares + departures, variance)

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.zeros(old.shape)
        logits[:, -outputs:] = vector[1:] + vector[0] * departures
        logs = log_softmax(logits, axis=1)
        slopes = (np.exp(logs) - old)[:, -outputs:]
        return -np.vdot(old, logs), np.r_[np.vdot(slopes, departures), slopes.sum(axis=0)]

    vector = descend(loss, np.r_[4.0, np.zeros(outputs)], 100)[1]
    return {
        "type": "Labels",
        "classes": classes,
        "offset": vector[1:],
        "scale": np.full(outputs, vector[0]),
        "moderation": 0.0,
        "indicators": {"type": "Indicators", "shares": shares, "deviation": 1.0},
    }


def _probabilities(link: Node, means: np.ndarray, variance: float) -> np.ndarray:
    biases, floors = link["biases"], link["floors"]
    if len(biases) <= 2:
        means = np.column_stack([1 - means, means])[:, -len(biases) :]
    margin = np.clip((means - 0.5) / (variance + 1e-4) ** 0.5, -_LARGEST_MARGIN, _LARGEST_MARGIN)
    face_value = ndtri(means.clip(floors, 1 - floors.min()))
    evidence = np.stack([face_value, margin / 2, 2 * (means - 0.5).clip(-1, 1)], axis=-1)
    return softmax(log_ndtr(evidence @ link["slopes"] + biases), axis=1)
