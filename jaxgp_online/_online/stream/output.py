"""One model with the rows that it keeps, and how it predicts."""

from typing import NamedTuple

import numpy as np

from ..._history.kept import Kept
from ..._history.outliers import Fence
from ..._history.schedule import Schedule
from ..._history.table import Table
from ..._history.tracker import Tracker
from ..model import joint
from ..model.model import Forecast, Model, Prediction
from ..model.neighbours import Neighbours, joined_forecasts
from ..tuning.timing import Time


class LastQuery:
    """The forecast of one row, which is usually the next to be learnt."""

    entry: tuple[Model, bytes, int, Forecast, Prediction] | None = None


class Output(NamedTuple):
    """Targets that share a model, and a classifier's classes, are one output."""

    kept: Kept
    counts: np.ndarray  # of the rows that had each target
    seen: int = 0
    model: Model | None = None  # the tracker and the neighbours are there whenever this is
    tracker: Tracker = None  # type: ignore[assignment]
    fence: Fence | None = None
    schedule: Schedule = Schedule()
    outliers: int = 0
    alarms: tuple[str, ...] = ()
    time: Time = None  # which the last tuning took, whether or not it proved to matter
    sites: Table | None = None  # of the kept rows, if they are labels: values, and a strength
    neighbours: Neighbours = None  # type: ignore[assignment]  # it and the next are not saved
    last_query: LastQuery = None  # type: ignore[assignment]

    @classmethod
    def empty(cls, width: int, targets: int) -> "Output":
        return cls(Kept(Table(np.zeros((0, width + targets + 4))), width), np.zeros(targets, int))

    @property
    def half_life(self) -> float | None:
        return None if self.model is None else self.model.half_life

    def indexed(self) -> "Output":
        """With the neighbours made anew from the kept rows."""
        if (model := self.model) is None:
            return self
        rows = self.kept.rows
        places = np.flatnonzero(rows.valid)[: None if model.local.has_neighbours else 1]
        rows = rows.take(places)
        inputs = model.coding.inputs(rows.inputs, rows.numbers)
        if self.sites is None:
            values, strengths = model.targets.first_sites(rows.targets)
        else:
            values, strengths = self.sites.values[places, :-1], self.sites.values[places, -1]
        precisions = model.precisions(rows.weights * strengths, inputs)
        neighbours = Neighbours.of(model.local, inputs, values, precisions)
        return self._replace(neighbours=neighbours, last_query=LastQuery())

    def part(self, index: int) -> "Output":
        """What it has learnt of one of its targets."""
        width, one = self.kept.width, slice(index, index + 1)
        table = self.kept.table.values[:, np.r_[:width, width + index, -4:0]]
        new = self._replace(kept=Kept(Table(table), width), counts=self.counts[one])
        if self.model is None:
            return new
        fence = self.fence and self.fence._replace(
            reach=self.fence.reach[:, one], spread=self.fence.spread[one]
        )
        model, tracker = self.model.part(index), self.tracker.part(index)
        return new._replace(model=model, tracker=tracker, fence=fence).indexed()

    def predict(self, cells: np.ndarray, calibrated: bool = True) -> Prediction:
        """With nothing learnt, it is standard normal."""
        if (model := self.model) is None:
            zeros = np.zeros((len(cells), len(self.counts)))
            return Prediction(zeros, zeros, zeros, zeros, zeros + 1, zeros)
        if len(cells) == 1:
            prediction = self.forecast_one(cells)[1]
        else:
            inputs = model.coding.inputs(cells, np.full(len(cells), self.seen))
            prediction = self.neighbours.predict(model, inputs)
        return prediction.calibrated(self.tracker.calibration) if calibrated else prediction

    def forecast_one(self, cells: np.ndarray) -> tuple[Forecast, Prediction]:
        """For a table of one row, before calibration."""
        model, key, last = self.model, cells.tobytes(), self.last_query.entry
        assert model is not None
        if last is not None and last[0] is model and last[1:3] == (key, self.seen):
            return last[3:]
        forecast = self.neighbours.forecast(
            model, model.coding.inputs(cells, np.array([self.seen]))
        )
        prediction = model.prediction(np, forecast, self.neighbours.latest)
        self.last_query.entry = model, key, self.seen, forecast, prediction
        return forecast, prediction

    def covariance(self, cells: np.ndarray, noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the covariance of shape (rows, rows, outputs)."""
        if self.model is None:
            prediction = self.predict(cells)
            return prediction.mean, np.eye(len(cells))[:, :, None] * prediction.variance()[0]
        forecast, prediction = self._forecast_all(self.model, cells)
        return prediction.mean, joint.covariance(np, self.model, forecast, prediction, noise)

    def draws(
        self, cells: np.ndarray, count: int, noise: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Of shape (rows, outputs, count)."""
        if self.model is None:
            return rng.standard_normal((len(cells), len(self.counts), count))
        return joint.draws(self.model, *self._forecast_all(self.model, cells), count, noise, rng)

    def _forecast_all(self, model: Model, cells: np.ndarray) -> tuple[Forecast, Prediction]:
        inputs = model.coding.inputs(cells, np.full(len(cells), self.seen))
        forecast = joined_forecasts(self.neighbours.forecasts(model, inputs))
        prediction = model.prediction(np, forecast, self.neighbours.latest)
        return forecast, prediction.calibrated(self.tracker.calibration)
