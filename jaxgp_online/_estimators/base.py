"""What the regressor and the classifier share: learning, tuning, locking and pickling."""

import importlib
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state

from .._base.host import on_host
from .._base.rows import Data
from .._frames import columns
from .._frames.cells import CATEGORY, Reading
from .._frames.columns import Columns
from .._methods import Layout
from .._online.model.model import Model, Prediction
from .._online.records import RECORDS
from .._online.settings import Settings, checked_retune
from .._online.stream.output import Output
from .._online.stream.rehearsal import rehearse
from .._online.stream.state import Batch, EstimatorState
from .._online.tuning.tune import Tuned
from .._storage import pickles, upgrades
from .._storage.records import build, describe
from .._verbs.checks import cast_model
from ..kernels import RBF, Kernel

_SET_ROWS = 2**17  # that `fit` puts in order at a time, so that it copies no more


class OnlineEstimator(BaseEstimator):
    """A subclass supplies its options, `_with_rows`, and its own ways to predict."""

    kernel: Kernel | None
    retune: Any
    random_state: Any
    progress: bool
    time: Hashable
    _learnt: EstimatorState

    def tune(self) -> Self:
        """Retune now, whatever `retune` says. This takes seconds, and other threads' rows wait."""
        check_is_fitted(self)
        with self._lock:
            self._learnt = self._following(self._learnt).tuned()
        return self

    def warm_up(self) -> Self:
        """Compile all that learning, tuning and predicting will need. It learns nothing."""
        check_is_fitted(self, msg="`warm_up` needs to know the columns. Learn one row first.")
        for output in (learnt := self._learnt).outputs:
            if output.seen:
                rehearse(output, learnt.task)
        return self

    def set_params(self, **params: Any) -> Self:
        """Change options. `kernel__lengthscale=2.0` and the like reach into the kernel."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("kernel__")}
        for key, value in nested.items():
            kernel = params.get("kernel", self.kernel) or RBF()
            params["kernel"] = _replaced(kernel, key.split("__")[1:], value)
        return super().set_params(**params)

    def as_river(self) -> Any:
        """This estimator as one of river's, whose inputs may come and go. They learn as one."""
        try:
            adapter = importlib.import_module(".river_adapter", __package__)  # an optional plug-in
        except ModuleNotFoundError as error:
            raise ImportError("`as_river` needs river: run `pip install river`.") from error
        kind = adapter.RiverClassifier if is_classifier(self) else adapter.RiverRegressor
        return kind.wrapping(self)

    @property
    def relevance_(self) -> dict[Hashable, float]:
        """For each column, most relevant first, its share in what moves the predictions."""
        check_is_fitted(self)
        learnt, total = self._learnt, np.zeros(self._learnt.inputs.width)
        for output in learnt.outputs:
            effects = model_of(output).relevance
            total[: len(effects)] += effects / (effects.sum() or 1) / len(learnt.outputs)
        order = np.argsort(-total, kind="stable").tolist()
        return {learnt.inputs.keys[i]: float(total[i]) for i in order}

    @property
    def half_life_(self) -> Any:
        return self._each(lambda output: output.half_life, list)

    @property
    def n_neighbors_(self) -> Any:
        def count(output: Output) -> int:
            detail = output.model and output.model.local.detail
            return detail.nearest if detail else 0

        return self._each(count)

    @property
    def time_(self) -> Hashable:
        check_is_fitted(self)
        learnt = self._newest()
        times = (output.time for output in learnt.outputs if output.time is not None)
        time = next(times, None)
        return learnt.inputs.keys[time] if isinstance(time, int) else time

    @property
    def model_order_(self) -> Any:
        return self._each(lambda o: o.model.features.dictionary.size if o.model else 0)

    @property
    def n_samples_seen_(self) -> Any:
        return self._each(lambda output: output.counts)

    @property
    def n_features_in_(self) -> int:
        return self._learnt.inputs.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._learnt.inputs.are_named:
            raise AttributeError("The inputs that this estimator has learnt from had no names.")
        return np.array(self._learnt.inputs.labels, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "_learnt" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "_lock"}
        if "_learnt" in fields:
            fields["_learnt"] = describe(fields["_learnt"].for_saving(), RECORDS), upgrades.VERSION
        return fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        public = next(c for c in type(self).__mro__ if OnlineEstimator in c.__bases__)
        fields = vars(public()) | fields  # an option added since gets its default
        if "_outputs" in fields:
            fields["_learnt"] = pickles.learnt_from_1(fields), 1
        if "_learnt" in fields:
            fields["_learnt"] = build(upgrades.upgrade(*fields["_learnt"]), RECORDS).restored()
        self.__dict__.update(fields)

    @property
    def _lock(self) -> "threading.RLock":
        """Held while learning, so that threads take turns. Predicting needs none."""
        return self.__dict__.get("_lock") or self.__dict__.setdefault("_lock", threading.RLock())

    def _with_targets(
        self, old: EstimatorState | None, inputs: Columns, y: Data, weights: np.ndarray
    ) -> tuple[EstimatorState, np.ndarray]:
        """What is learnt so far, made ready for these targets, and their cells."""
        raise NotImplementedError

    def _explained(self, cells: np.ndarray, prediction: Prediction) -> tuple[np.ndarray, Any]:
        """Targets for these cells of the first, and what a user would get for this prediction."""
        raise NotImplementedError

    def _read(
        self, old: EstimatorState | None, X: Data, y: Data, weights: Data
    ) -> tuple[EstimatorState, Batch]:
        cells, inputs = columns.read_inputs(self, X, old and old.inputs)
        weights = columns.read_weights(weights, len(cells))
        new, y = self._with_targets(old, inputs, y, weights)
        return new.ready_for(y, weights), (cells, y, weights)

    def _fit(self, X: Data, y: Data, sample_weight: Data) -> Self:
        new, batch = self._read(None, X, y, sample_weight)
        if not (counted := batch[2] > 0).any():
            raise ValueError("Every sample_weight is zero. Give some rows a positive weight.")
        if (empty := np.flatnonzero(np.isnan(batch[1][counted]).all(axis=0))).size:
            raise ValueError(f"Output {empty[0]} of y is NaN in every row. Leave it out.")
        starts = range(0, len(counted), _SET_ROWS)
        parts: list = [tuple(part[i : i + _SET_ROWS] for part in batch) for i in starts]
        self._learn_set(new, lambda: parts, len(counted))
        return self

    def _learn_set(
        self, empty: EstimatorState, batches: Callable[[], Iterable[Batch]], rows: int
    ) -> list[Tuned]:
        searches = bool(checked_retune(self.retune))
        with self._lock:
            self._learnt, tunings = empty.with_set(
                batches, searches, rows if self.progress else None
            )
        return tunings

    def _partial_fit(self, X: Data, y: Data, sample_weight: Data) -> Self:
        with self._lock:
            new, batch = self._read(self._so_far(), X, y, sample_weight)
            self._learnt = new.with_rows(batch, checked_retune(self.retune), self.progress)
        return self

    def _learn_row(
        self, old: EstimatorState | None, cells: list, inputs: Columns, y: Data, w: float
    ) -> None:
        weights = columns.read_weights(w, 1)
        new, y = self._with_targets(old, inputs, y, weights)
        batch = np.array([cells], float), y, weights
        self._learnt = new.ready_for(y, weights).with_rows(batch, checked_retune(self.retune))

    def _so_far(self) -> EstimatorState | None:
        return (learnt := vars(self).get("_learnt")) and self._following(learnt)

    def _following(self, learnt: EstimatorState) -> EstimatorState:
        settings = learnt.settings.following(self)
        return learnt if settings is learnt.settings else learnt._replace(settings=settings)

    def _newest(self) -> EstimatorState:
        """What is learnt, with any tuning that has ended swapped in, unless that means waiting."""
        if (learnt := self._learnt).has_news and self._lock.acquire(blocking=False):
            try:
                self._learnt = learnt = self._learnt.with_news()
            finally:
                self._lock.release()
        return learnt

    def _ready(
        self, old: EstimatorState | None, inputs: Columns, targets: Columns
    ) -> EstimatorState:
        if old is not None:
            return old._replace(inputs=inputs)
        settings = Settings.checked(self, seed_of(self.random_state), is_classifier(self))
        new = EstimatorState.empty(settings, inputs, targets)
        if self.kernel is not None:
            with on_host():
                layout = Layout(inputs.width, (), np.dtype(float))
                cast_model(settings.model(self.kernel), layout)
        return new

    def _each(self, read: Callable[[Output], Any], collect: Callable = np.array) -> Any:
        """For each target. A vector from an output holds a value for each that shares it."""
        check_is_fitted(self)
        learnt = self._newest()
        values: list[Any] = []
        for value in map(read, learnt.outputs):
            count = learnt.targets.width // len(learnt.outputs)
            values += value.tolist()[:count] if np.ndim(value) else [value] * count
        return values[0] if len(values) == 1 else collect(values)


def model_of(output: Output) -> Model:
    if output.model is None:
        raise AttributeError("An output has learnt nothing: it has had no finite target yet.")
    return output.model


def fit_in_batches(
    estimator: OnlineEstimator, batches: Callable[[], Iterable[tuple[Data, Data]]]
) -> tuple[np.ndarray, Any]:
    """`fit` for one target, on more rows than memory holds. The `batches` are read three times.

    Gives the targets of some rows, and how it would predict them had it not seen them.
    """
    empty: Any = None
    for X, y in batches():  # to find the kinds of the columns, and the classes
        empty = estimator._read(empty, X, y, None)[0]
    (tuned,) = estimator._learn_set(
        empty, lambda: (estimator._read(empty, *b, None)[1] for b in batches()), 0
    )
    return estimator._explained(tuned.kept.rows.targets[tuned.places, 0], tuned.prediction)


def with_keys_of(estimator: OnlineEstimator, x: Mapping, *, grow: bool) -> Mapping:
    """`x` with the estimator's keys, which first `grow` to include its own, if asked."""
    learnt = vars(estimator).get("_learnt")
    if learnt is None:
        return x
    if grow and (new := [key for key in x if key not in learnt.inputs.keys]):
        if estimator.kernel is not None:
            raise ValueError(
                f"x has the new key(s) {new}, but the kernel that was given fixes the inputs. "
                "Leave out `kernel`, or give the first row every key, with None for a value."
            )
        estimator._learnt = learnt = learnt.grown(sorted(new, key=repr))
    return {key: x.get(key) for key in learnt.inputs.keys}


def input_kinds(estimator: OnlineEstimator) -> dict[Hashable, str]:
    inputs = estimator._learnt.inputs
    return dict(zip(inputs.keys, inputs.kinds, strict=True))


def are_new(estimator: OnlineEstimator, key: Hashable, categories: Data) -> np.ndarray:
    """Which of a column's categories count as missing, though they are not."""
    inputs, outputs = estimator._learnt.inputs, estimator._learnt.outputs
    cells = inputs.reading.inputs(categories, CATEGORY)[0]
    codings = (output.model.coding for output in outputs if output.model)
    known = [coding.encoding.knows(inputs.keys.index(key), cells) for coding in codings]
    return ~np.any([np.isnan(cells), *known], axis=0)


def reading_of(estimator: OnlineEstimator) -> Reading:
    return estimator._learnt.inputs.reading


def target_names(estimator: OnlineEstimator) -> tuple[Hashable, ...] | None:
    return estimator._learnt.targets.labels


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))


def _replaced(kernel: Kernel, path: list[str], value: object) -> Kernel:
    name, *rest = path
    part = _replaced(getattr(kernel, name), rest, value) if rest else value
    return kernel.replace(**{name: part})
