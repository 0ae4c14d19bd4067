"""All that an estimator has learnt, as one immutable value."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..._base.parameters import warn
from ..._frames.columns import Columns
from ..._history.distribution import Located
from ..._history.outliers import SENTINEL, ZEROS
from ..._history.schedule import rows_to_block_end
from .. import limits
from ..settings import BACKGROUND, Settings
from ..tuning.tune import Tuned
from . import background, learning, streaming
from .background import Job
from .output import Output
from .sets import ORDERED, learn_set
from .streaming import CHANGED

_WARNINGS = {
    SENTINEL: "A row holds a value far from all the others, such as a sensor's sentinel. It is set "
    "aside, as later ones will be without a word; `n_outliers_` counts them. If such values are "
    "real, set `robust=False`.",
    ZEROS: "Some targets are exactly 0, far from all the others and at no particular inputs, as "
    "when a sensor drops out. They are set aside, and `n_outliers_` counts them. If they are real, "
    "set `robust=False`.",
    ORDERED: "The targets change with the order of the rows, in a way that no input explains. "
    "These rows are taken as a set, so the model is an average over time. To follow the change, "
    "give them to a new model's `partial_fit`, set a `half_life` in rows, or add a time column. "
    "An index is no column, and dates in a rare format count as text until you convert them.",
    CHANGED: "The stream has changed: its newest rows are predicted better without the old ones. "
    'But `half_life=None` forgets nothing. To follow it, call `set_params(half_life="auto")`.',
}

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]  # cells, targets and weights


class EstimatorState(NamedTuple):
    """A call builds a new one and puts it in place at once, so no failure leaves half of one."""

    settings: Settings
    inputs: Columns
    targets: Columns
    outputs: tuple[Output, ...]
    warned: tuple[str, ...] = ()
    classes: tuple[Hashable, ...] = ()  # a classifier's labels
    class_weights: np.ndarray = np.zeros(0)
    jobs: tuple[Job | None, ...] = ()  # for each output, if any has one. They are not saved.

    @classmethod
    def empty(cls, settings: Settings, inputs: Columns, targets: Columns) -> "EstimatorState":
        limits.check_size(settings, inputs.width, targets.width)
        width = targets.width if settings.shared else 1
        outputs = tuple(Output.empty(inputs.width, width) for _ in range(targets.width // width))
        return cls(settings, inputs, targets, outputs)

    @property
    def task(self) -> Settings:
        return Settings(*self.settings[:-1], self.inputs)

    def ready_for(self, y: np.ndarray, weights: np.ndarray) -> "EstimatorState":
        """Shared targets have one variance, so they go apart once a row has only some of them."""
        if len(self.outputs) == self.targets.width:
            return self
        gaps = np.isnan(y[weights > 0])
        if (gaps.any(axis=1) == gaps.all(axis=1)).all():
            return self
        limits.check_size(self.settings._replace(shared=False), self.inputs.width, y.shape[1])
        return self._replace(outputs=tuple(map(self.outputs[0].part, range(y.shape[1]))), jobs=())

    def with_set(
        self, batches: Callable[[], Iterable[Batch]], searches: bool, rows_shown: int | None
    ) -> tuple["EstimatorState", list[Tuned]]:
        """From empty. The `batches` are read more than once, and one at a time."""

        def tables(index: int) -> Iterator[np.ndarray]:
            return (self._table(index, *batch) for batch in batches())

        with _progress(rows_shown and rows_shown * len(self.outputs)) as on_rows:
            results = [
                learn_set(output, self.task, functools.partial(tables, i), searches, on_rows)
                for i, output in enumerate(self.outputs)
            ]
        outputs, tunings = zip(*results, strict=True)
        return self._with(outputs, ()), list(tunings)

    def with_row(self, row: np.ndarray, retune: Any) -> "EstimatorState":
        """For a table of one row with no gap in its targets. Most such rows take the short way."""
        (first, *others), is_short = self.outputs, not any(self.jobs)
        if is_short and not others and rows_to_block_end(first.seen) > 1:
            output = learning.learn(first, self.settings, row)
            if not (retune and output.schedule.is_urgent):
                return self._replace(outputs=(output,))
        width = self.inputs.width
        return self.with_rows((row[:, :width], row[:, width:-1], row[:, -1]), retune)

    def with_rows(self, batch: Batch, retune: Any, progress: bool = False) -> "EstimatorState":
        tables, task = [self._table(i, *batch) for i in range(len(self.outputs))], self.task
        outputs, jobs = [], []
        with _progress(sum(map(len, tables)) if progress else None) as on_rows:
            for output, job, table in zip(self.outputs, self._every_job, tables, strict=True):
                output, job = background.attended(output, job, task, wait=retune is True)
                if retune == BACKGROUND:
                    output, job = background.learn(output, job, task, table, on_rows)
                else:
                    output = streaming.learn(output, task, table, retune, on_rows)
                    job = job and job.behind(table)
                outputs.append(output)
                jobs.append(job)
        return self._with(outputs, jobs)

    def tuned(self) -> "EstimatorState":
        pairs, task = zip(self.outputs, self._every_job, strict=True), self.task
        outputs = (background.attended(*pair, task, wait=True)[0] for pair in pairs)
        return self._with(
            [streaming.retuned(o, task, forced=True) if o.seen else o for o in outputs], ()
        )

    @property
    def has_news(self) -> bool:
        return any(job and job.result.done() for job in self.jobs)

    def with_news(self) -> "EstimatorState":
        pairs = zip(self.outputs, self._every_job, strict=True)
        return self._with(*zip(*(background.attended(*p, self.task) for p in pairs), strict=True))

    def distributions(self, cells: np.ndarray) -> list[Located]:
        """For each target."""
        located = []
        for output in self.outputs:
            if output.model is None:
                raise ValueError("A target has had no value yet. Learn a row for it first.")
            prediction, widening = output.predict(cells, calibrated=False), output.model.widening
            normal = widening.normal_share(prediction) if widening else 0 * prediction.mean
            columns = zip(
                prediction.mean.T, np.sqrt(prediction.variance()).T, normal.T, strict=True
            )
            located += [
                Located(output.tracker.distribution(i), *each) for i, each in enumerate(columns)
            ]
        return located

    def grown(self, keys: Sequence[Hashable]) -> "EstimatorState":
        """With further columns, which the rows so far lack, and so does a tuning in progress."""
        limits.check_size(self.settings, self.inputs.width + len(keys), self.targets.width)
        outputs = tuple(each._replace(kept=each.kept.widened(len(keys))) for each in self.outputs)
        return self._replace(inputs=self.inputs.grown(keys), outputs=outputs, jobs=())

    def common_categories(self, column: int) -> np.ndarray:
        encodings = (output.model.coding.encoding for output in self.outputs if output.model)
        return np.concatenate([np.zeros(0), *(each.commonest(column) for each in encodings)])

    def for_saving(self) -> "EstimatorState":
        """Without the names of rare categories, which may be those of people."""
        names = tuple(
            (column, tuple(pair for pair in pairs if pair[0] in self.common_categories(column)))
            for column, pairs in self.inputs.names
        )
        return self._replace(inputs=self.inputs._replace(names=names))

    def restored(self) -> "EstimatorState":
        """As it comes out of a file."""
        return self._replace(outputs=tuple(output.indexed() for output in self.outputs))

    @property
    def _every_job(self) -> tuple[Job | None, ...]:
        return self.jobs or (None,) * len(self.outputs)

    def _table(self, index: int, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The rows that have anything to teach one output."""
        y = y if len(self.outputs) == 1 else y[:, index : index + 1]
        table = np.concatenate([X, y, weights[:, None]], axis=1)
        return table[np.logical_or.reduce(y == y, axis=1) & (weights > 0)]

    def _with(self, outputs: Sequence[Output], jobs: Sequence[Job | None]) -> "EstimatorState":
        warned = self.warned
        for alarm in (alarm for output in outputs for alarm in output.alarms):
            if alarm not in warned:
                warned += (alarm,)
                warn(_WARNINGS[alarm])
        return EstimatorState(
            *self[:3], tuple(outputs), warned, self.classes, self.class_weights, tuple(jobs)
        )


@contextlib.contextmanager
def _progress(total: int | None) -> Iterator[Callable[[int], object]]:
    if total is None:
        yield int
        return
    with tqdm(total=total, unit="row") as bar:
        yield bar.update
        bar.update(total - bar.n)
