"""The first search for hyperparameters: up the exact likelihood of a few hundred rows."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from ..._base.descent import descend
from ..._base.factors import inverse_factor
from ..._base.rows import Rows
from ..model.inputs import Inputs
from ..model.temporal import passing_shapes, slow_shapes
from .hyperparameters import Hyperparameters, Logs
from .training import TrainingSet

FIRST_ROWS, EXACT_ROWS = 256, 512
_FIRST_EVALUATIONS, _LAST_EVALUATIONS = 30, 15  # of the likelihood on those
_STRETCHES = np.log([1 / 100, 1 / 30, 1 / 10, 1 / 3, 3, 10])  # a gradient bridges a factor of 3
# The lengths of runs, and their odds. Short ones cover more of the past; long ones show seasons.
_RUN_ROWS, _RUN_ODDS = (1, 2, 6, 12, 36), np.array([12, 4, 4, 1, 1]) / 22


@dataclasses.dataclass(frozen=True)
class Sample:
    """Rows whose targets have a mean of 0 and a variance of 1, and whose weights are about 1."""

    rows: Rows
    blocks: tuple[np.ndarray, ...] = ()  # each additive block's features
    inputs: Inputs | None = None  # if time counts

    @classmethod
    def of(cls, training: TrainingSet, positions: np.ndarray, noise: float = 1.0) -> "Sample":
        """The `noise` sets how much less a row with gaps counts."""
        inputs = training.inputs.take(positions)
        blocks = tuple(block.at(np, inputs) for block in training.blocks)
        return cls(training.rows(noise).take(positions), blocks, training.timing and inputs)

    @functools.cached_property
    def first(self) -> "Sample":
        """The rows that a search explores on."""
        some = slice(FIRST_ROWS)
        blocks = tuple(block[some] for block in self.blocks)
        return Sample(self.rows.take(some), blocks, self.inputs and self.inputs.take(some))

    @functools.cached_property
    def fixed(self) -> np.ndarray:
        """The Gram matrices that only have a variance, as rows: the blocks', then the shapes'."""
        grams, count = [block @ block.T for block in self.blocks], self.rows.length
        if self.inputs is not None:
            times = self.inputs.times
            slow = slow_shapes(np, times[:, None], times, self.lags)
            grams += [np.broadcast_to(each, (count, count)) for each in slow]
        return np.reshape(grams, (len(grams), count**2))

    @functools.cached_property
    def lags(self) -> np.ndarray:
        assert self.inputs is not None
        return np.abs(self.inputs.times[:, None] - self.inputs.times)

    @functools.cached_property
    def pairs(self) -> np.ndarray:
        """Where in a flat matrix two rows share a series. Few do, so only those are visited."""
        assert self.inputs is not None
        return np.flatnonzero(self.inputs.series[:, None] == self.inputs.series)


def in_runs(training: TrainingSet, allowed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The `allowed` positions, as runs of rows that follow each other in a series.

    A uniform sample would show no short lag. The runs come in random order.
    """
    ordered = allowed[np.lexsort([allowed, training.inputs.series[allowed]])]
    ends = np.cumsum(rng.choice(_RUN_ROWS, len(ordered), p=_RUN_ODDS))
    runs = np.split(ordered[::-1], ends[ends < len(ordered)])
    return np.concatenate([runs[index] for index in rng.permutation(len(runs))])


def exact_loss(
    hypers: Hyperparameters, sample: Sample, with_gradient: bool = True
) -> tuple[float, Logs | None]:
    """The negative log marginal likelihood, less its constant, and its gradient."""
    rows, logs = sample.rows, hypers.logs
    kernel, pull_back = hypers.family.gram(logs.kernel, rows.inputs, rows.inputs)
    variances, count = np.exp(np.r_[logs.blocks, logs.shared[:-3]]), len(logs.blocks)
    fading = (variances[:count] @ sample.fixed[:count]).reshape(kernel.shape)
    fading += kernel
    covariance, persistence, ages = fading, None, None
    if len(logs.fade):
        ages = np.exp(logs.fade[0]) * np.abs(rows.numbers[:, None] - rows.numbers)
        persistence = np.exp(-np.minimum(ages, 40))
        covariance = fading * persistence
    if len(logs.shared):
        covariance += (variances[count:] @ sample.fixed[count:]).reshape(kernel.shape)
    temporal = _TemporalTerms(hypers, sample, kernel) if len(logs.shared) else None
    if temporal is not None:
        temporal.add_to(covariance)
    noise = hypers.noise / rows.weights + 1e-10 * covariance.diagonal()
    covariance.flat[:: rows.length + 1] += noise

    whitener, outputs = inverse_factor(covariance), rows.targets.shape[1]
    whitened = whitener @ rows.targets
    value = np.sum(whitened**2) / 2 - outputs * np.log(whitener.diagonal()).sum()
    if not with_gradient:
        return value, None

    weights = whitener.T @ whitened
    slope = np.matmul(whitener.T, whitener, out=covariance)  # of the loss, by the covariance
    slope *= outputs / 2
    slope -= (weights / 2).dot(weights.T)
    by_kernel = slope if persistence is None else slope * persistence
    gradient = Logs(
        kernel=logs.kernel,
        noise=np.exp(logs.noise) * (slope.diagonal() @ (1 / rows.weights)),
        fade=np.array([] if ages is None else [-np.vdot(by_kernel, fading * ages)]),
        blocks=variances[:count] * (sample.fixed[:count] @ by_kernel.ravel()),
        shared=variances[count:] * (sample.fixed[count:] @ slope.ravel()),
    )
    if temporal is None:
        return value, gradient._replace(kernel=pull_back(by_kernel)[0])
    gradient, through_drift = temporal.pull_back(slope, gradient)
    # The drift takes the kernel's shape, but not its variance.
    rescaling = hypers.family.growth * np.vdot(through_drift, kernel)
    return value, gradient._replace(kernel=pull_back(by_kernel + through_drift)[0] - rescaling)


class _TemporalTerms:
    """The rest of `Temporal`'s covariance: the shapes that pass, and each series' own process."""

    def __init__(self, hypers: Hyperparameters, sample: Sample, kernel: np.ndarray) -> None:
        self.sample, self.timescales = sample, np.exp(hypers.logs.timescales)
        self.shared, self.own = np.exp(hypers.logs.shared[-3:]), np.exp(hypers.logs.own)
        rough, smooth, self.drift_in_time = passing_shapes(np, sample.lags, self.timescales, 1.0)
        self.likeness_rate = hypers.family.has_metric / kernel[0, 0]
        likeness = kernel * self.likeness_rate if hypers.family.has_metric else 1.0
        self.parts = rough, smooth, likeness * self.drift_in_time
        if len(self.own):
            every = *sample.fixed[len(sample.blocks) :], *self.parts
            self.own_parts = np.array([part.take(sample.pairs) for part in every])

    def add_to(self, covariance: np.ndarray) -> None:
        for variance, part in zip(self.shared, self.parts, strict=True):
            covariance += variance * part
        if len(self.own):
            covariance.ravel()[self.sample.pairs] += self.own @ self.own_parts

    def pull_back(self, slope: np.ndarray, gradient: Logs) -> tuple[Logs, np.ndarray]:
        """The `gradient` with this part's entries, and the slope by the kernel's Gram matrix."""
        lags, pairs = self.sample.lags, self.sample.pairs
        by_parts = [variance * slope for variance in self.shared]
        passing = [np.vdot(*pair) for pair in zip(by_parts, self.parts, strict=True)]
        own = self.own
        if len(own):
            own = own * (self.own_parts @ slope.take(pairs))
            for by_part, variance in zip(by_parts, self.own[-3:], strict=True):
                by_part.ravel()[pairs] += variance * slope.take(pairs)
        smooth_lags = lags * (smoothly := lags / self.timescales[1]) / (1 + smoothly)
        triples = zip(by_parts, self.parts, (lags, smooth_lags, lags), strict=True)
        timescales = [
            np.vdot(by_part, part * lag) for by_part, part, lag in triples
        ] / self.timescales
        through_drift = by_parts[2] * self.drift_in_time * self.likeness_rate
        shared = np.r_[gradient.shared, passing]
        return gradient._replace(shared=shared, own=own, timescales=timescales), through_drift


def climb(
    start: Hyperparameters,
    sample: Sample,
    evaluations: int,
    moves_fade: bool = False,
    moves_kernel: bool = True,
) -> Hyperparameters:
    """Up the exact likelihood, under the hyperparameters' weak prior."""
    offset, spread = start.logs.flat - start.centre.flat, start.spread.flat
    ones = Logs(*map(np.ones_like, start.logs))
    is_free = ones._replace(kernel=moves_kernel * ones.kernel, fade=moves_fade * ones.fade).flat

    def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
        moved = start._replace(logs=start.logs.moved(move))
        value, gradient = exact_loss(moved, sample, evaluations > 0)
        scores = (offset + move) / spread
        slope = scores / spread + (0 if gradient is None else gradient.flat)
        return value + scores @ scores / 2, slope * is_free

    value, move = descend(loss, np.zeros(len(offset)), evaluations)
    return start._replace(logs=start.logs.moved(move), loss=value)


def search_exactly(
    centres: Sequence[Hyperparameters], sample: Sample, moves_fade: bool = False
) -> Hyperparameters:
    return refined(explored(centres, sample, moves_fade), sample, moves_fade)


def explored(
    centres: Sequence[Hyperparameters], sample: Sample, moves_fade: bool
) -> Hyperparameters:
    """The best of several climbs on few rows. From far off, a gradient leads to "all is noise"."""
    few, evaluations = sample.first, _FIRST_EVALUATIONS

    def best_of(starts: Sequence[Hyperparameters], evaluations: int) -> Hyperparameters:
        return min((climb(each, few, evaluations, moves_fade) for each in starts), key=_loss)

    if sample.inputs is not None:  # Here the kernel is one part of many, so one climb must do.
        return best_of(centres, evaluations * 3 // 2)
    starts: list[Hyperparameters] = []
    for centre in centres:
        family, vector = centre.family, centre.logs.kernel
        size = np.log(family.diagonal(vector, few.rows.inputs)[0].mean() + 1e-300)
        moves = [*(log * sum(family.stretches) for log in _STRETCHES), *family.detunings]
        vectors = (vector + move - size * family.growth for move in moves)
        starts += [centre, *(centre.with_logs(kernel=each) for each in vectors)]
    likeliest = best_of(starts, 0)
    best = best_of([*centres, *([likeliest] if likeliest.logs.kernel.any() else [])], evaluations)
    # A local optimum is most often too smooth, so restart from a shorter lengthscale for each term.
    kernel, noise = best.logs[:2]
    rougher = [
        best.with_logs(kernel=kernel - each, noise=noise - 0.4) for each in best.family.stretches
    ]
    return min([best, *(best_of([each], evaluations // 2) for each in rougher)], key=_loss)


def adapted(start: Hyperparameters, sample: Sample, moves_fade: bool) -> Hyperparameters:
    """As `explored`, from what suited another view of the same rows."""
    return climb(start, sample.first, _FIRST_EVALUATIONS * 2 // 3, moves_fade)


def refined(start: Hyperparameters, sample: Sample, moves_fade: bool) -> Hyperparameters:
    """On the whole sample."""
    if sample.rows.length <= FIRST_ROWS:
        return start
    return climb(start, sample, _LAST_EVALUATIONS, moves_fade)


def with_variances_climbed(start: Hyperparameters, sample: Sample) -> Hyperparameters:
    """From their prior's centre, while the kernel stays as it is."""
    start = start.with_logs(blocks=start.centre.blocks)
    return climb(start, sample.first, _LAST_EVALUATIONS, moves_kernel=False)


def _loss(hypers: Hyperparameters) -> float:
    return hypers.loss
