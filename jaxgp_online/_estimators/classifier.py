"""The classifier's public face: scikit-learn's calls and river's."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .._base.rows import Data
from .._frames import columns
from .._frames.columns import Columns
from .._online import limits
from .._online.model.labels import MOST_CLASSES, Labels
from .._online.model.model import Prediction
from .._online.stream.state import EstimatorState
from ..kernels import Kernel
from .base import OnlineEstimator
from .labels import as_array, cells_of, read_labels


class OnlineGPClassifier(ClassifierMixin, OnlineEstimator):
    """Gaussian-process classification on raw rows, in one pass and fixed memory, that tunes itself.

    It has the model of `OnlineGPRegressor`, under a logistic or softmax likelihood, and takes the
    same columns and options.
    Labels may be numbers, text or dates, and a class may first appear late.

    Attributes:
        classes_: the labels, sorted, in the order of the columns of `predict_proba`.

    Example:
        classifier = gp.OnlineGPClassifier().fit(X, labels)
        probabilities = classifier.predict_proba(X_test)
    """

    def __init__(
        self,
        method: str = "sogp",
        *,
        capacity: int = 200,
        kernel: Kernel | None = None,
        half_life: float | str | None = "auto",
        retune: bool | str = True,
        random_state: Any = 0,
        progress: bool = False,
        n_neighbors: int | str = "auto",
        reservoir_size: int = 16_384,
        time: Hashable = "auto",
    ) -> None:
        self.method = method
        self.capacity = capacity
        self.kernel = kernel
        self.half_life = half_life
        self.retune = retune
        self.random_state = random_state
        self.progress = progress
        self.n_neighbors = n_neighbors
        self.reservoir_size = reservoir_size
        self.time = time

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Forget everything, then learn these rows as a set. A missing label skips the row."""
        return self._fit(X, y, sample_weight)

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn more rows. `classes` may name labels that have yet to appear, but need not."""
        with self._lock:
            declared = [] if classes is None else read_labels(classes)
            _check_class_count({*cells_of(declared, Columns(1))})
            self._partial_fit(X, y, sample_weight)
            self._learnt = _with_classes(self._learnt, declared, np.zeros(len(declared)))
        return self

    def learn_one(self, x: Data, y: Hashable, w: float = 1.0) -> None:
        """Learn one row. `x` is a dict or a sequence."""
        with self._lock:
            old = self._so_far()
            cells, inputs = columns.read_one(x, old and old.inputs)
            self._learn_row(old, cells, inputs, np.fromiter([y], object), w)

    def predict_proba(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        learnt = self._newest()
        return probabilities_at(learnt, columns.read_inputs(self, X, learnt.inputs)[0])

    def predict(self, X: Data) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The accuracy, on the rows that have a label."""
        best = self.predict_proba(X).argmax(axis=1)
        cells = self._label_cells(y, len(best))
        weights = columns.read_weights(sample_weight, len(best)) * ~np.isnan(cells)
        if not weights.any():
            raise ValueError("`score` needs a row with a label and a positive weight.")
        return float(np.average(np.array([*_places(self._learnt)])[best] == cells, weights=weights))

    def predict_proba_one(self, x: Data) -> dict[Hashable, float]:
        """Each class's probability. Before any learning, there are no classes."""
        learnt = self._newest() if "_learnt" in vars(self) else None
        cells = np.array([columns.read_one(x, learnt and learnt.inputs)[0]], np.float64)
        if learnt is None or not learnt.classes:
            return {}
        return dict(zip(learnt.classes, probabilities_at(learnt, cells)[0].tolist(), strict=True))

    def predict_one(self, x: Data) -> Hashable:
        probabilities = self.predict_proba_one(x)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    @property
    def classes_(self) -> np.ndarray:
        return as_array(self._learnt.classes)

    def _label_cells(self, y: Data, count: int) -> np.ndarray:
        return cells_of(_one_column(y, count)[0], self._learnt.targets)

    def _explained(self, cells: np.ndarray, prediction: Prediction) -> tuple[np.ndarray, Any]:
        places = _places(self._learnt)
        labels = self.classes_[[places[cell] for cell in cells]]
        return labels, (self.classes_, _with_every_class(self._learnt, prediction))

    def _with_targets(
        self, old: EstimatorState | None, inputs: Columns, y: Data, weights: np.ndarray
    ) -> tuple[EstimatorState, np.ndarray]:
        labels, targets = _one_column(y, len(weights))
        new = self._ready(old, inputs, targets)
        cells = cells_of(labels, new.targets)
        counted = ~np.isnan(cells) & (weights > 0)
        labels = [label for label, counts in zip(labels, counted, strict=True) if counts]
        return _with_classes(new, labels, weights[counted]), cells[:, None]


def _one_column(y: Data, count: int) -> tuple[list, Columns]:
    parts, targets = columns.target_columns(y, count)
    if len(parts) > 1 or (targets.labels is None and np.asarray(y, object).ndim > 1):
        column_or_1d(np.empty((count, len(parts))), warn=True)  # in scikit-learn's words
    return read_labels(parts[0]), targets


def _places(learnt: EstimatorState) -> dict[float, int]:
    cells = cells_of(learnt.classes, learnt.targets).tolist()
    return {cell: place for place, cell in enumerate(cells)}


def _check_class_count(codes: set | dict) -> None:
    if len(codes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(codes):,} classes, but the limit is {MOST_CLASSES}. Merge the rare ones, "
            "or to predict a number, use `OnlineGPRegressor`. The model is as it was."
        )


def _with_classes(learnt: EstimatorState, labels: list, weights: np.ndarray) -> EstimatorState:
    known = dict(zip(_places(learnt), learnt.classes, strict=True))
    totals = dict(zip(known, learnt.class_weights.tolist(), strict=True))
    codes = cells_of(labels, learnt.targets).tolist()
    for code, label, weight in zip(codes, labels, weights.tolist(), strict=True):
        known.setdefault(code, label)
        totals[code] = totals.get(code, 0) + weight
    _check_class_count(known)
    if len(known) > max(len(learnt.classes), 2):
        limits.check_size(learnt.settings, learnt.inputs.width, 1, classes=len(known))
    try:
        order = sorted(known, key=known.__getitem__)  # type: ignore[arg-type]
    except TypeError:  # numbers beside text
        order = sorted(known, key=lambda code: str(known[code]))
    classes, weights = tuple(known[code] for code in order), np.array([totals[c] for c in order])
    return learnt._replace(classes=classes, class_weights=weights)


def probabilities_at(learnt: EstimatorState, cells: np.ndarray) -> np.ndarray:
    if not learnt.classes:
        raise ValueError("No row has had a label yet. Learn one first.")
    return _with_every_class(learnt, learnt.outputs[0].predict(cells))


def _with_every_class(learnt: EstimatorState, prediction: Prediction) -> np.ndarray:
    """A class that the last tuning did not know has its share of the rows everywhere."""
    model = learnt.outputs[0].model
    counts = learnt.class_weights / (model.usual_weight if model else 1)
    shares = (counts + 0.5 / len(counts)) / (counts.sum() + 0.5)
    result = np.tile(shares, (len(prediction.mean), 1))
    if model is None or not isinstance(model.targets, Labels):
        return result
    places = _places(learnt)
    known = [places[code] for code in model.targets.classes]
    doubt = 1 / (max(counts.sum(), 1) + 1)  # so that a few rows rule nothing out
    result[:, known] = (1 - doubt) * shares[known].sum() * prediction.mean + doubt * shares[known]
    return result
