"""The rows that a tuning learns from, in the coordinates of one view of them."""

from typing import NamedTuple

import numpy as np

from ..._base.host import on_host
from ..._base.rows import Rows
from ..._features.encoding import CYCLES, Encoding, varies
from ..._features.warp import Warp
from ..._frames.cells import CATEGORY, DATE, NUMBER
from ...kernels._radial import Radial
from ...kernels._units import centred, in_units_of
from ..model.additive import MOST_STEPS, Block, Curves, Effects, Lines, Seasons
from ..model.events import Events
from ..model.inputs import Clock, Coding, Inputs
from ..model.labels import Labels, Sites
from ..model.metric import MOST_MIXED
from ..model.model import Model
from ..model.targets import TargetScale
from ..settings import Settings
from .families import Family, GivenKernel, MetricRBF
from .timing import Time, moments_of

_LEAST_CYCLES = 0.99  # in the rows, for a season to have features


class View(NamedTuple):
    """The choices that no gradient can make."""

    time: Time = None
    series_columns: tuple[int, ...] = ()
    warp: Warp | None = None
    in_logs: bool = False
    events: Events | None = None


class Timing(NamedTuple):
    """In spans."""

    step: float  # the usual gap between a series' rows
    cycles: np.ndarray  # the lengths of the seasons that the rows can show


class TrainingSet(NamedTuple):
    """It holds the valid rows only, and in order of time if the view has one."""

    view: View
    cells: Rows
    places: np.ndarray  # of its rows among the kept ones
    coding: Coding
    targets: TargetScale | Labels
    inputs: Inputs
    sites: Sites
    usual_weight: float
    blocks: tuple[Block, ...]  # the additive features, before their variances are known
    dormant: Curves | None  # for the columns that are constant so far
    timing: Timing | None

    @classmethod
    def of(cls, settings: Settings, kept: Rows, view: View, searches: bool) -> "TrainingSet":
        places = np.flatnonzero(kept.valid)
        if view.time is not None:
            places = places[
                np.argsort(moments_of(settings, kept, view.time)[places], kind="stable")
            ]
        cells = kept.take(places)
        targets = Labels.of(cells) if settings.classifies else TargetScale.of(cells, view.in_logs)
        sites = targets.first_sites(cells.targets)
        coding = _coding(settings, cells, sites.values, view)
        inputs = coding.inputs(cells.inputs, cells.numbers)
        # One row that stands for a long run of equal ones is not typical.
        usual = np.minimum(cells.weights, np.quantile(cells.weights, 0.99, method="lower")).mean()
        timing = None if view.time is None else _timing(coding, inputs)
        blocks = _blocks(settings, coding, inputs, timing) if searches else ()
        if blocks and view.events:
            blocks = (*blocks, view.events)
        dormant = _dormant(settings, coding, inputs) if blocks else None
        return cls(
            view, cells, places, coding, targets, inputs, sites, usual, blocks, dormant, timing
        )

    @property
    def length(self) -> int:
        return len(self.values)

    @property
    def values(self) -> np.ndarray:
        return self.sites.values

    @property
    def weights(self) -> np.ndarray:
        return self.cells.weights * self.sites.strengths

    @property
    def has_many_inputs(self) -> bool:
        """So many that their lengthscales can fit the noise in a sample."""
        return self.inputs.width > MOST_MIXED

    def positions(self, places: np.ndarray) -> np.ndarray:
        """In this set, of the kept rows in these `places`."""
        order = np.argsort(self.places)
        return order[np.searchsorted(self.places[order], places)]

    def rows(self, noise: float) -> Rows:
        """As the searches take them. A gap counts as more noise."""
        weights = 1 / (self.usual_weight / self.weights + self.inputs.gap_variance / noise)
        return Rows(self.inputs.X, self.values, weights, self.arrivals, self.cells.valid)

    @property
    def arrivals(self) -> np.ndarray:
        """The row numbers by which evidence fades."""
        return np.sort(self.cells.numbers)

    def with_rows(self, kept: Rows) -> "TrainingSet":
        """In the same coordinates, but of the valid ones of these rows."""
        places = np.flatnonzero(kept.valid)
        inputs = self.coding.inputs(kept.inputs[places], kept.numbers[places])
        order = np.argsort(inputs.times, kind="stable") if self.timing else slice(None)
        cells = kept.take(places[order])
        sites = self.targets.first_sites(cells.targets)
        return self._replace(
            cells=cells, places=places[order], inputs=inputs.take(order), sites=sites
        )

    def seen_by(self, model: Model, kept: Rows) -> "TrainingSet":
        """These rows in the coordinates of another `model`, which has no time either."""
        coordinates = self._replace(coding=model.coding, targets=model.targets)
        return coordinates._replace(usual_weight=model.usual_weight).with_rows(kept)

    def with_gap_costs(self, costs: np.ndarray) -> "TrainingSet":
        coding = self.coding._replace(encoding=self.coding.encoding._replace(costs=costs))
        inputs = coding.inputs(self.cells.inputs, self.cells.numbers)
        return self._replace(coding=coding, inputs=inputs)

    def families(self, settings: Settings, searches: bool) -> list[Family]:
        """Where to search. A user's kernel may have been written for other units than the rows'."""
        means, deviation = self.inputs.X.mean(axis=0), deviation_of(self.inputs.X)
        deviation = np.where(deviation, deviation, 1.0)
        if settings.kernel is None:
            return [MetricRBF(means, deviation * len(deviation) ** 0.5)]
        variance = self.targets.kernel_unit
        with on_host():
            kernels = [centred(settings.kernel, means)]
            if searches:
                units = kernels[0], deviation, variance
                kernels = [in_units_of(*units, lengthscales=each) for each in (False, True)]
        return [GivenKernel(kernel, variance) for kernel in kernels]


def deviation_of(X: np.ndarray) -> np.ndarray:
    """0 for a constant column."""
    return np.where(varies(X), X.std(axis=0), 0)


def can_be_searched(rows: Rows) -> bool:
    """It takes a row for each of level, size, lengthscale and noise."""
    return rows.valid.sum() >= 4 and bool(varies(rows.targets[rows.valid]).any())


def leading_component(values: np.ndarray) -> np.ndarray:
    """Several targets as one, along the direction in which they vary most."""
    return values @ leading_direction(values)


def leading_direction(values: np.ndarray) -> np.ndarray:
    direction = np.linalg.eigh(values.T @ values)[1][:, -1]
    return direction * np.copysign(1, direction[0])


def _coding(settings: Settings, cells: Rows, values: np.ndarray, view: View) -> Coding:
    warped = cells.inputs if view.warp is None else view.warp.apply(np, cells.inputs)
    rows = cells._replace(inputs=warped, targets=leading_component(values))
    is_default = settings.kernel is None  # a user's kernel names the columns
    spare = settings.inputs.has_grown and is_default
    encoding = Encoding.of(settings.inputs.kinds, rows, extras=is_default, spare=spare)
    moments = moments_of(settings, cells, view.time)
    first, last = np.nanmin(moments), np.nanmax(moments)
    clock = Clock(view.time if isinstance(view.time, int) else None, last, last - first or 1.0)
    return Coding(encoding, view.warp, clock, view.series_columns)


def _timing(coding: Coding, inputs: Inputs) -> Timing:
    order = np.lexsort([inputs.times, inputs.series])
    gaps = np.diff(inputs.times[order])[np.diff(inputs.series[order]) == 0]
    step = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
    column, span = coding.clock.column, coding.clock.span
    if column is None or coding.encoding.kinds[column] != DATE:
        return Timing(step, np.zeros(0))
    spacings = np.diff(np.unique(inputs.times))
    finest = np.quantile(spacings, 0.25) if len(spacings) else 1.0
    shown = span * (1 + finest) > _LEAST_CYCLES * CYCLES
    return Timing(step, CYCLES[shown & (1.9 * finest * span < CYCLES)] / span)


def _dormant(settings: Settings, coding: Coding, inputs: Inputs) -> Curves | None:
    kinds, X = np.array(coding.encoding.kinds, str), inputs.X
    columns = np.flatnonzero((kinds == NUMBER) & ~varies(X[:, : len(kinds)]))
    columns = columns[columns != coding.clock.column][:MOST_STEPS]
    is_wanted = len(columns) and settings.kernel is None
    return Curves.dormant(X[0, columns], columns) if is_wanted else None


def _blocks(
    settings: Settings, coding: Coding, inputs: Inputs, timing: Timing | None
) -> tuple[Block, ...]:
    kernel, deviation, kinds = settings.kernel, deviation_of(inputs.X), coding.encoding.kinds
    blocks: list[Block] = []
    if kernel is None:
        effects = Effects.of(inputs.categories)
        # A category's encoding comes from other rows' targets. Beside its effect, a line in that
        # encoding would give each row's own target away.
        for column in np.unique(effects.columns):
            deviation[coding.encoding.features_of(coding.category_columns[column])] = 0
        curved = [j for j, kind in enumerate(kinds) if kind != CATEGORY and deviation[j]]
        blocks += [Lines.of(inputs.X, deviation), Curves.of(inputs.X, curved), effects]
    elif isinstance(kernel, Radial) and kernel.active_dims is None:
        blocks.append(Lines.of(inputs.X, deviation))
    if timing is not None and len(timing.cycles):
        step = np.quantile(np.diff(np.unique(inputs.times)), 0.25)
        blocks.append(Seasons.of(timing.cycles * coding.clock.span, step * coding.clock.span))
    return tuple(block for block in blocks if len(block.groups))
