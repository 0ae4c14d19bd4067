"""The kept rows as the model sees them, and which of them each query is conditioned on."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..._history.table import Table
from .index import Index
from .inputs import Inputs
from .local import Local
from .model import Forecast, Model, Neighbourhoods, Prediction
from .timeline import NONE, Timeline, without_repeats

_USUAL_COUNT = 32  # of a query's neighbours


class Neighbours(NamedTuple):
    """A row's slot is its place in these tables. With no local part, they stay empty."""

    inputs: Table
    values: Table  # the standardised targets, and then the precision
    search: Index | None
    timeline: Timeline | None

    @classmethod
    def of(
        cls, local: Local, inputs: Inputs, targets: np.ndarray, precisions: np.ndarray
    ) -> "Neighbours":
        index, timeline = None, None
        if local.detail is not None:
            index = Index.of(local.detail.points(np, inputs))
        if local.temporal is not None:
            series = None if local.temporal.own is None else inputs.series
            timeline = Timeline.of(inputs.times, series)
        used = slice(None if local.has_neighbours else 0)
        values = np.column_stack([targets, precisions])
        return cls(Table(inputs.table[used].copy()), Table(values[used].copy()), index, timeline)

    @property
    def length(self) -> int:
        return len(self.values.values)

    @property
    def latest(self) -> float:
        """The time of the latest row, if time matters."""
        return -np.inf if self.timeline is None else self.timeline.latest

    def extended(
        self, local: Local, inputs: Inputs, targets: np.ndarray, precisions: np.ndarray
    ) -> "Neighbours":
        if not local.has_neighbours:
            return self
        return Neighbours(
            self.inputs.extended(inputs.table),
            self.values.extended(np.concatenate([targets, precisions[:, None]], axis=1)),
            self.search and local.detail and self.search.extended(local.detail.points(np, inputs)),
            self.timeline and self.timeline.extended(inputs.times, inputs.series),
        )

    def near(
        self, local: Local, queries: Inputs, own: np.ndarray | None = None, earlier: bool = False
    ) -> np.ndarray:
        """The slots of each query's neighbours, with `NONE` where it has fewer than the others.

        Queries that are kept rows give their `own` slots, and may ask for `earlier` slots only.
        """
        parts = [np.zeros((len(queries.table), 0), int)]
        if self.search is not None and local.detail is not None:
            points = local.detail.points(np, queries)
            stops = None if own is None else np.where(earlier, self.length, own + 1)
            parts.append(self.search.nearest(points, local.detail.nearest, own, stops))
        if self.timeline is not None and local.temporal is not None:
            cycles = local.temporal.cycles
            parts.append(self.timeline.around(queries.times, queries.series, cycles, own))
        slots = np.concatenate(parts, axis=1)
        if own is not None:
            is_barred = slots >= own[:, None] if earlier else slots == own[:, None]
            slots = np.where(is_barred, NONE, slots)
        if self.timeline is None:
            return slots
        slots = without_repeats(np, slots)
        return slots[:, : max((slots > NONE).sum(axis=1).max(), 1)]

    def neighbourhoods(
        self, model: Model, queries: Inputs, slots: np.ndarray, basis: np.ndarray | None = None
    ) -> Neighbourhoods:
        """Given the `basis` of every kept row, that of the neighbours is only looked up."""
        rows = self.inputs.values.take(slots, axis=0)
        inputs = Inputs(np.concatenate([queries.table[:, None], rows], axis=1), queries.width)
        values = self.values.values.take(slots, axis=0)
        if basis is not None:
            own = model.features.basis(np, queries)
            basis = np.concatenate([own[:, None], basis.take(slots, axis=0)], axis=1)
        weights = values[..., -1] * (slots > NONE)
        return model.neighbourhoods(np, inputs, values[..., :-1], weights, basis)

    def forecast(self, model: Model, queries: Inputs, basis: np.ndarray | None = None) -> Forecast:
        slots = self.near(model.local, queries)
        return model.forecast(np, self.neighbourhoods(model, queries, slots, basis))

    def forecasts(self, model: Model, queries: Inputs) -> Iterator[Forecast]:
        """Of many queries, a batch at a time."""
        count, basis = len(queries.table), None
        # For enough queries, it is less work to evaluate each kept row once.
        if model.local.has_neighbours and self.length < _USUAL_COUNT * count:
            basis = basis_of(model, Inputs(self.inputs.values, queries.width))
        for some in batches(count, model.local):
            yield self.forecast(model, queries.take(some), basis)

    def predict(self, model: Model, queries: Inputs) -> Prediction:
        """Before calibration."""
        forecasts = self.forecasts(model, queries)
        return joined([model.prediction(np, each, self.latest) for each in forecasts])


def basis_of(model: Model, inputs: Inputs) -> np.ndarray:
    parts = map(inputs.take, batches(len(inputs.table)))
    return np.concatenate([model.features.basis(np, part) for part in parts])


def batches(count: int, local: Local | None = None) -> list[slice]:
    """Of rows whose work stays in the cache. They are smaller if rows have neighbours."""
    size = 32 if local is not None and local.has_neighbours else 512
    return [slice(start, start + size) for start in range(0, count, size)]


def joined(parts: list[Prediction]) -> Prediction:
    return Prediction(*map(np.concatenate, zip(*parts, strict=True)))


def joined_forecasts(parts: Iterable[Forecast]) -> Forecast:
    *arrays, inputs = zip(*parts, strict=True)
    table = np.concatenate([each.table for each in inputs])
    return Forecast._make([*map(np.concatenate, arrays), Inputs(table, inputs[0].width)])
