"""A model that has learnt a training set, and how it would predict rows had it not seen them."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._base.rows import Rows
from ..._history.scoring import Errors, errors_in
from ..model.additive import Constant, Effects
from ..model.dictionary import Dictionary
from ..model.features import Features
from ..model.labels import Labels, Sites
from ..model.local import Local
from ..model.model import Forecast, Model, Prediction
from ..model.neighbours import Neighbours, basis_of, batches, joined
from ..model.posterior import Posterior, fade_period
from ..model.targets import TargetScale
from ..model.temporal import Level
from ..model.timeline import NONE
from .evidence import factors_by_evidence, without_lone_rows
from .hyperparameters import Hyperparameters
from .training import TrainingSet

_FINELY_FADED_ROWS = 1024  # the newest; before them, rows are learnt in ever longer stretches


def prior_model(
    training: TrainingSet, hypers: Hyperparameters, dictionary: Dictionary, half_life: float | None
) -> Model:
    """The model that has learnt nothing yet."""
    deviations = np.exp(hypers.logs.blocks / 2)
    pairs = zip(training.blocks, deviations, strict=True)
    blocks = tuple(block.rescaled(np.full(len(block.groups), each)) for block, each in pairs)
    level: Level | Constant | None = None
    local = Local(hypers.noise)
    if training.timing is not None:
        temporal = hypers.temporal(training.timing.cycles)
        level = Level.of(temporal, training.inputs.times)
        local = local._replace(temporal=temporal)
    elif blocks:
        level = Constant()
    if training.dormant is not None:
        blocks = (*blocks, training.dormant)
    features = Features(level, blocks, dictionary)
    posterior = Posterior.standard(features.size, training.values.shape[1])
    parts = training.coding, training.targets, features, local, posterior
    return Model(*parts, usual_weight=training.usual_weight, half_life=half_life)


class LeftOut(NamedTuple):
    """What the other rows say of some rows."""

    weights: np.ndarray  # the mean of w for each, of shape (rows, features, outputs)
    doubt: np.ndarray  # the variance that comes from w
    residual: np.ndarray  # standardised
    variance: np.ndarray  # of that


@dataclasses.dataclass(frozen=True)
class Candidate:
    """Its rows are differenced: `difference` is D^-1/2 (I - B), which makes them independent.

    Positions are those of the training set.
    """

    model: Model
    training: TrainingSet
    hypers: Hyperparameters
    neighbours: Neighbours
    basis: np.ndarray
    difference: sparse.csr_array
    design: np.ndarray  # `difference` times the features
    # Whether a row is predicted from the earlier ones alone, as in a stream.
    looks_ahead: bool = False
    history: "_History | None" = None  # if it fades

    @classmethod
    def of(
        cls,
        model: Model,
        training: TrainingSet,
        hypers: Hyperparameters,
        *,
        learns: bool = True,
        basis: np.ndarray | None = None,
    ) -> "Candidate":
        """Unless it `learns` them anew, the `model` has learnt these rows, and perhaps others."""
        inputs, values = training.inputs, training.values
        precisions = model.precisions(training.weights, inputs)
        neighbours = Neighbours.of(model.local, inputs, values, precisions)
        basis = basis_of(model, inputs) if basis is None else basis
        difference = _difference(model, training, neighbours, basis, precisions)
        design = model.features.whitened(np, difference @ basis)
        new = cls(model, training, hypers, neighbours, basis, difference, design)
        if not learns:
            return new
        if model.half_life is not None:
            return new._faded()
        gram, projection = design.T @ design, design.T @ new.targets
        new = new.with_model(posterior=Posterior.of(gram, projection))
        new.memo["moments"] = gram, projection
        return new

    def by_evidence(
        self, rescales_dictionary: bool, *, drops: bool = True, rounds: int = 5
    ) -> "Candidate":
        """With each group of features at the variance that the rows support."""
        features, (gram, projection) = self.model.features, self.memo["moments"]
        factors = factors_by_evidence(
            features, gram, projection, rescales_dictionary, drops, rounds
        )
        if drops and any(isinstance(block, Effects) for block in features.blocks):
            moments = without_lone_rows(self.design, self.targets, gram, projection, factors)
            factors = factors_by_evidence(features, *moments, rescales_dictionary, drops, rounds)
        kept, features = factors > 0, features.rescaled(factors)
        gram = (gram * factors * factors[:, None])[np.ix_(kept, kept)]
        posterior = Posterior.of(gram, (projection * factors[:, None])[kept])
        design = self.design.compress(kept, axis=1) * factors[kept]
        factors[len(factors) - features.dictionary.size :] = 1  # its whitener holds its factor
        basis = self.basis.compress(kept, axis=1) * factors[kept]
        model = self.model._replace(features=features, posterior=posterior)
        return dataclasses.replace(self, model=model, basis=basis, design=design)

    def with_sites(self, labels: Labels, sites: Sites) -> "Candidate":
        training = self.training._replace(targets=labels, sites=sites)
        model = self.model._replace(targets=labels)
        return Candidate.of(model, training, self.hypers, basis=self.basis)

    def with_model(self, **changes: object) -> "Candidate":
        return dataclasses.replace(self, model=self.model._replace(**changes))  # type: ignore[arg-type]

    def standardised(self) -> "Candidate":
        """It predicts the standardised values themselves."""
        outputs = self.training.values.shape[1]
        return self.with_model(targets=TargetScale(np.zeros(outputs), np.ones(outputs)))

    def on(self, training: TrainingSet) -> "Candidate":
        """With the same rows, whose gaps have other costs."""
        return dataclasses.replace(self, training=training).with_local(self.model.local)

    def with_local(self, local: Local) -> "Candidate":
        """With other neighbours for its predictions. It does not learn anything anew."""
        inputs, values = self.training.inputs, self.training.values
        model = self.model._replace(local=local)
        precisions = model.precisions(self.training.weights, inputs)
        neighbours = Neighbours.of(local, inputs, values, precisions)
        return dataclasses.replace(self, model=model, neighbours=neighbours)

    @functools.cached_property
    def targets(self) -> np.ndarray:
        """Differenced."""
        return self.difference @ self.training.values

    @property
    def judged(self) -> np.ndarray:
        """The positions that can be left out fairly. Early rows had too few before them."""
        count = self.training.length
        first = max(count - _FINELY_FADED_ROWS, count // 2) if self.history else 0
        return np.arange(max(first, count // 4) if self.looks_ahead else first, count)

    def left_out(self, positions: np.ndarray, with_weights: bool = True) -> LeftOut:
        """In closed form. Leaving a row out is the same as making its target a free parameter."""
        if self.history is not None:
            return self.history.before(positions)
        posterior, mentions = self.model.posterior, self._mentions[positions]
        spread = mentions @ self.design @ posterior.root.T
        precision = (mentions * mentions).sum(axis=1)
        remaining = np.maximum(precision - np.vecdot(spread, spread), 1e-7 * precision)
        residual = mentions @ self.residuals / remaining[:, None]
        weights = posterior.weights
        if with_weights:
            weights = weights - (spread @ posterior.root)[:, :, None] * residual[:, None]
        return LeftOut(weights, 1 / remaining - 1 / precision, residual, 1 / remaining)

    def near(self, positions: np.ndarray) -> np.ndarray:
        """The positions of these rows' neighbours, among the others."""
        queries = self.training.inputs.take(positions)
        earlier = self.looks_ahead or self.history is not None
        return self.neighbours.near(self.model.local, queries, positions, earlier)

    def forecast(self, positions: np.ndarray) -> Forecast:
        left_out = self.left_out(positions)
        queries, slots = self.training.inputs.take(positions), self.near(positions)
        near = self.neighbours.neighbourhoods(self.model, queries, slots, self.basis)
        return self.model.forecast(np, near, left_out.weights)._replace(doubt=left_out.doubt)

    def predict(self, places: np.ndarray) -> Prediction:
        """The kept rows in these `places`, as if each were new."""
        positions = self.training.positions(places)
        parts = (positions[some] for some in batches(len(places), self.model.local))
        return joined([self.model.prediction(np, self.forecast(each), np.inf) for each in parts])

    def scored(self, places: np.ndarray) -> np.ndarray:
        cells = self.training.cells.take(self.training.positions(places))
        return self.model.scored(self.predict(places), cells.targets, cells.weights)

    def unexplained(self, as_share: bool = False) -> np.ndarray:
        """At the newest rows, the kernel's variance outside the dictionary's span."""
        some, features = self.judged[-4096:], self.model.features
        X = self.training.inputs.X[some]
        variance = features.unexplained(np, X, self.basis[some])
        return variance / (features.dictionary.prior(np, X) + 1e-300) if as_share else variance

    def scored_as_new(self, cells: Rows) -> np.ndarray:
        """Rows that it has not learnt."""
        inputs = self.model.coding.inputs(cells.inputs, cells.numbers)
        return self.model.scored(
            self.neighbours.predict(self.model, inputs), cells.targets, cells.weights
        )

    def errors(self, places: np.ndarray) -> Errors:
        """In the targets' units. They are kept, since a candidate is compared more than once."""
        key = places.tobytes()
        if key not in self.memo:
            self.memo[key] = errors_in(self.scored(places))
        return self.memo[key]

    @functools.cached_property
    def rough_errors(self) -> Errors:
        """Of every position, standardised. They come from the algebra alone, so they are quick."""
        positions = np.arange(self.training.length)
        parts = (self.left_out(positions[some], False)[2:] for some in batches(len(positions)))
        residual, variance = map(np.concatenate, zip(*parts, strict=True))
        return Errors(residual, variance[:, None])

    def cavities(self) -> tuple[np.ndarray, np.ndarray]:
        """At every position, the mean and variance of the function given the other rows."""
        errors, training = self.rough_errors, self.training
        noise = self.model.local.noise / self.model.precisions(training.weights, training.inputs)
        mean, variance = training.values - errors.residual, errors.variance[:, 0] - noise
        return mean, np.maximum(variance, 0)

    @functools.cached_property
    def memo(self) -> dict:
        """What has been worked out about it, for those who compare it."""
        return {}

    @functools.cached_property
    def _mentions(self) -> sparse.csr_array:
        """For each row, its coefficient in each differenced row that is to do without it."""
        if self.looks_ahead:
            return sparse.diags_array(self.difference.diagonal()).tocsr()
        return self.difference.T.tocsr()

    @functools.cached_property
    def residuals(self) -> np.ndarray:
        """Of the differenced rows."""
        return self.targets - self.design @ self.model.posterior.weights

    def _faded(self) -> "Candidate":
        """By learning the rows in stretches, with a fade after each."""
        model, numbers, count = self.model, self.training.arrivals, self.training.length
        assert model.half_life is not None
        ends, period = [count], fade_period(model.half_life)
        while ends[-1] > 0:
            older = count - ends[-1] - _FINELY_FADED_ROWS
            ends.append(max(ends[-1] - period - max(older, 0) // 8, 0))
        starts = np.array(ends[:0:-1])
        posterior = Posterior.standard(*model.posterior.weights.shape)
        weights, doubts, residuals = [], [], []
        for start, stop in zip(starts, ends[-2::-1], strict=True):
            design, targets = self.design[start:stop], self.targets[start:stop]
            age = numbers[stop - 1] - numbers[max(int(start) - 1, 0)]
            posterior = posterior.faded(model.features.level_size, age / model.half_life)
            weights.append(posterior.weights)
            doubts.append(np.sum((design @ posterior.root.T) ** 2, axis=1))
            residuals.append(targets - design @ posterior.weights)
            posterior = posterior.absorbed(design, targets)
        parts = np.array(weights), np.concatenate(doubts), np.concatenate(residuals)
        history = _History(starts, self.difference.diagonal(), *parts)
        return dataclasses.replace(self.with_model(posterior=posterior), history=history)


class _History(NamedTuple):
    """What a fading posterior said of each stretch of differenced rows, before it learnt them."""

    starts: np.ndarray
    scales: np.ndarray  # D^-1/2
    weights: np.ndarray
    doubts: np.ndarray
    residuals: np.ndarray

    def before(self, positions: np.ndarray) -> LeftOut:
        weights = self.weights[np.searchsorted(self.starts, positions, "right") - 1]
        scales = self.scales[positions]
        doubt, residual = self.doubts[positions] / scales**2, self.residuals[positions]
        return LeftOut(weights, doubt, residual / scales[:, None], doubt + 1 / scales**2)


def _difference(
    model: Model,
    training: TrainingSet,
    neighbours: Neighbours,
    basis: np.ndarray,
    precisions: np.ndarray,
) -> sparse.csr_array:
    """Each row is conditioned on its neighbours among the rows before it."""
    local, count = model.local.for_bulk(), training.length
    if not local.is_correlated:
        return sparse.diags_array(np.sqrt(precisions / local.noise)).tocsr()
    level, entries = np.ascontiguousarray(model.features.level_part(basis)), []
    for some in batches(count, local):
        own = np.arange(count)[some]
        near = neighbours.near(local, training.inputs.take(some), own, earlier=True)
        slots = np.column_stack([own, near])
        gram = local.gram(np, training.inputs.take(slots), level[slots])
        weights = precisions[near] * (near > NONE)
        kriging = local.krige(np, gram, weights, np.zeros((*near.shape, 0)))
        scale = (kriging.variance + local.noise / precisions[own]) ** -0.5
        values = np.column_stack([scale, -scale[:, None] * kriging.weights])
        rows, places = np.nonzero(slots > NONE)
        entries.append((values[rows, places], own[rows], slots[rows, places]))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (rows, columns)), (count, count))
