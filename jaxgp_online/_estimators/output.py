"""One output of an estimator: its committed rows, those pending, and its tuning in progress."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from .._base.host import on_host
from .background import Job, attended, has_broken
from .fit import Fit
from .learner import Learner
from .predictor import Prediction, Predictor
from .schedule import commit, next_block, tune_now
from .settings import BACKGROUND, Settings


@dataclasses.dataclass(frozen=True, slots=True)
class Output:
    """Immutable apart from its cache, so a call that fails leaves the old one as it was.

    Targets that share a dictionary, and a classifier's classes, are one output.
    """

    learner: Learner
    pending: np.ndarray  # rows of cells, targets and a weight
    job: Job | None = None
    cache: dict[str, Predictor] = dataclasses.field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.learner.forgotten + self.learner.seen + len(self.pending)

    @property
    def fit(self) -> Fit:
        if self.learner.fit is None:
            raise AttributeError("An output has learnt nothing: it has had no finite target yet.")
        return self.learner.fit

    @property
    def has_news(self) -> bool:
        return self.job is not None and self.job.result.done()

    def predictor(self, settings: Settings) -> Predictor:
        if (predictor := self.cache.get("predictor")) is None:
            with on_host():
                predictor = self.cache["predictor"] = Predictor(self.learner, self.fit, settings)
        return predictor

    def predict(self, settings: Settings, cells: np.ndarray) -> Prediction:
        """For a matrix of cells, or one row of them. With nothing learnt, it is standard normal."""
        if self.learner.fit is None:
            width = self.pending.shape[1] - len(self.learner.lowest) - 1
            zeros = np.zeros((*cells.shape[:-1], width))
            return Prediction(zeros, zeros, zeros, zeros + 1, zeros)
        source = self.predictor(settings)
        return (source.predict if cells.ndim == 2 else source.predict_one)(self.pending, cells)

    def queued(self, rows: np.ndarray, retune: object) -> "Output | None":
        """With more rows pending, or `None` if there is more to do than that."""
        room = next_block(self.learner.seen, retune != BACKGROUND and bool(retune)) - len(
            self.pending
        )
        if len(rows) >= room or self.has_news:
            return None
        return Output(self.learner, np.concatenate([self.pending, rows]), self.job, self.cache)

    def learnt(
        self, settings: Settings, rows: np.ndarray, retune: object, on_block: Callable[..., object]
    ) -> "Output":
        if (waiting := self.queued(rows, retune)) is not None:
            return waiting
        table, learner, job = np.concatenate([self.pending, rows]), self.learner, self.job
        with on_host():
            if retune is True:
                learner, job = attended(learner, job, settings, may_start=False, wait=True)
            before, breaks = learner, []

            def watch(learner: Learner, size: int) -> None:
                breaks.append(has_broken(learner, settings))
                on_block(learner, size)

            learner, pending = commit(learner, settings, table, retune is True, watch)
            if retune == BACKGROUND and job is None and any(breaks[:-1]):
                job = Job.finished(before)
            if job and len(pending) < len(table):
                job = Job(job.result, (*job.backlog, table[: len(table) - len(pending)]))
            learner, job = attended(learner, job, settings, may_start=retune == BACKGROUND)
            on_block(learner, 0)
        return Output(learner, pending, job)

    @on_host()
    def tuned(self, settings: Settings) -> "Output":
        learner, _ = attended(self.learner, self.job, settings, may_start=False, wait=True)
        return Output(tune_now(learner, settings, self.pending), self.pending[:0])

    def widened(self, count: int) -> "Output":
        """A tuning in progress lacks the new columns, so it is dropped."""
        places = [len(self.learner.lowest)] * count
        return Output(self.learner.widened(count), np.insert(self.pending, places, math.nan, 1))
