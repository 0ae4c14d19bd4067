"""What an estimator promised, beside what came true."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.rows import Data
from .._frames import columns
from .._history.distribution import Located
from .labels import cells_of

_COVERAGES = np.r_[np.arange(1, 10) / 10, 0.95, 0.99]
_BINS = 10


class Curves(NamedTuple):
    of: str
    lines: dict[Hashable, tuple[np.ndarray, np.ndarray]]  # promised, and real


def of_targets(regressor: Any, X: Data, y: Data) -> Curves:
    parts, targets = regressor._distributions(X), regressor._learnt.targets
    return _coverage(parts, columns.read_targets(y, len(parts[0].mean), targets)[0].T, targets.keys)


def of_record(regressor: Any) -> Curves:
    """On the rows that its tracker scored, each before it was learnt or as if left out."""
    parts, targets = [], []
    for tracker in (output.tracker for output in regressor._learnt.outputs if output.model):
        means, variances, own = np.split(tracker.scored.values.T, 3)
        moments = enumerate(zip(means, np.sqrt(variances), strict=True))
        parts += [Located(tracker.distribution(i), *each) for i, each in moments]
        targets += list(own)
    return _coverage(parts, targets, regressor._learnt.targets.keys)


def of_classes(classifier: Any, X: Data, y: Data) -> Curves:
    chances = classifier.predict_proba(X)
    cells = classifier._label_cells(y, len(chances))
    truth = cells[:, None] == cells_of(classifier._learnt.classes, classifier._learnt.targets)
    return of_chances(chances[~np.isnan(cells)], truth[~np.isnan(cells)])


def of_chances(chances: np.ndarray, truth: np.ndarray) -> Curves:
    bins = np.minimum(chances * _BINS, _BINS - 1).astype(int).ravel()
    counts, *sums = (np.bincount(bins, each) for each in (None, chances.ravel(), truth.ravel()))
    promised, real = (each[counts > 0] / counts[counts > 0] for each in sums)
    return Curves("share", {"all classes": (promised, real)})


def _coverage(parts: list[Located], targets: Any, names: Sequence[Hashable]) -> Curves:
    lines = {}
    for located, y, name in zip(parts, targets, names, strict=False):
        if (known := ~np.isnan(y)).any():
            low, high = (located.quantiles(0.5 + s * _COVERAGES / 2).T for s in (-1, 1))
            lines[name] = _COVERAGES, ((low <= y) & (y <= high))[:, known].mean(axis=1)
    return Curves("coverage", lines)
