"""Tuning the local part's detail, by how well neighbours predict rows that were left out."""

from typing import NamedTuple

import numpy as np

from ..._base.descent import adam
from ..._base.rows import Field
from ..._history.scoring import DEGREES, student_loss
from ...kernels._base import finest_scale
from ..model.inputs import Inputs
from ..model.local import Detail, Local, profiles
from ..model.metric import Metric, unmixed
from ..model.timeline import NONE
from .candidate import Candidate
from .training import deviation_of

_BATCH_ROWS, _STEPS = (48, 128), (16, 48)  # the fewest and the most
_PRIOR_ROWS = 4.0
_LOGS = 5  # in the vector, after the metric
_DENSITY_WEIGHT = 0.25  # beside the log of the root mean squared error
_PROBED_ROWS = 512
_LENGTHSCALE_IN_TIME = 0.25  # in spans, where its search starts


class Residuals(NamedTuple):
    """Of some queries and their neighbours, from the features alone. A query comes first."""

    points: np.ndarray  # under the detail's metric
    values: np.ndarray  # with a last axis for the outputs, each of which has a variance of about 1
    precisions: np.ndarray
    others: Field  # the covariance of the rest of the local part


class Loss(NamedTuple):
    value: float
    errors: np.ndarray  # of the queries
    by_points: np.ndarray  # the gradients
    by_logs: np.ndarray  # of the shapes, of the noise, and of a factor on the others


def detail_loss(shapes: np.ndarray, noise: float, residuals: Residuals, counts: np.ndarray) -> Loss:
    """A loss on queries that each stand for `counts` rows.

    It is the log of the root mean squared error, with some weight on the density as well.
    """
    points, values, precisions, others = residuals
    count, outputs = points.shape[1] - 1, values.shape[2]
    distance, decay, bell = profiles(np, points)
    parts = shapes[0] * decay, shapes[1] * (1 + distance) * decay, shapes[2] * bell
    gram, diagonal = parts[0] + parts[1] + parts[2] + others, np.arange(count + 1)
    noises = noise / np.maximum(precisions, 1e-12)
    gram[:, diagonal, diagonal] += noises + 1e-6 * shapes.sum()
    solved = np.linalg.solve(gram[:, 1:, 1:], np.concatenate([gram[:, :, :1], values], 2)[:, 1:])
    solved = np.pad(solved, ((0, 0), (1, 0), (0, 0)))
    contrast, pulls = np.eye(count + 1, 1) - solved[..., :1], solved[..., 1:]
    errors, left = (contrast * values).sum(1), (contrast * gram[:, :, :1]).sum(1)
    rows = _PRIOR_ROWS + (precisions[:, 1:] > 0).sum(axis=1, keepdims=True)
    scatter = (_PRIOR_ROWS + (pulls * values).sum(1)) / rows
    shares = (counts * precisions[:, 0])[:, None] / (counts @ precisions[:, 0]) / outputs
    votes = _DENSITY_WEIGHT * counts[:, None] / counts.sum() / outputs
    total = np.sum(shares * errors**2) + 1e-300
    variance = left * scatter + 0.1 * total
    value = np.log(total) / 2 + np.sum(votes * student_loss(errors**2, variance))

    damping = votes * (DEGREES + 1) / (DEGREES * variance + errors**2)
    d_variance = (votes - damping * errors**2) / variance / 2
    d_errors = errors * (damping + shares * (1 / total + 0.2 * d_variance.sum()))
    d_misfit = (d_variance * left / rows)[:, None]
    towards = (d_variance * scatter).sum(1)[:, None, None] * contrast - pulls @ d_errors[..., None]
    d_gram = np.concatenate([towards, -pulls * d_misfit], 2)
    d_gram = d_gram @ np.concatenate([contrast, pulls], 2).mT
    d_squared = (d_gram + d_gram.mT) * ((parts[0] / distance + shapes[1] * decay) + parts[2] / 2)
    d_squared[distance < 2e-6] = 0  # rows that coincide stay together under any metric
    offsets = points - points[:, :1]
    d_points = d_squared @ offsets - d_squared.sum(2, keepdims=True) * offsets
    d_logs = [*(np.vdot(d_gram, part) for part in parts), np.vdot(d_gram.diagonal(0, 1, 2), noises)]
    return Loss(value, errors, d_points, np.r_[d_logs, np.sum(d_gram * others)])


class DetailSearch:
    """Its vector holds the metric's, and then the logs that `Loss.by_logs` is for."""

    def __init__(self, candidate: Candidate, positions: np.ndarray, count: int) -> None:
        """It learns from the rows at these `positions`, each with `count` neighbours."""
        self.candidate, self.positions, self.count = candidate, positions, count
        inputs, residual = candidate.training.inputs, self._errors()[positions]
        self.table = np.column_stack([inputs.X, inputs.times])
        squares = np.mean(residual**2, axis=0)
        self.squares = squares + 1e-6 * squares.mean() + 1e-300
        # The rows that the features miss most have most to teach, so they are drawn more often.
        self.odds = 1 + np.minimum(np.mean(residual**2 / self.squares, axis=1), 30) / 2
        self.deviation = np.where((spread := deviation_of(self.table)) > 0, spread, 1.0)

    def tuned(self, rng: np.random.Generator, start: Metric | None = None) -> Local:
        width, model = self.table.shape[1], self.candidate.model
        units = self._starting_units(rng) if start is None else start.lengthscales
        mixes = np.outer(*[np.isfinite(units)] * 2).ravel()[: len(unmixed(width))]
        rates = np.r_[np.full(width, 0.2), mixes * 0.05 / width**0.5, np.full(_LOGS, 0.25)]
        steps, size = self._effort()

        def slope(move: np.ndarray) -> np.ndarray:
            return self._slope(self._local(units, move), self._draw(size, rng))

        move = adam(slope, rates, steps)
        if model.half_life and model.coding.clock.column is None:
            # Neighbours fade as the features do. What else passes is for the level in time.
            move[width - 1] = np.log(3 * model.half_life / model.coding.clock.span / units[-1])
        return self._local(units, move)

    def for_scatter_only(self, tuned: Local) -> list[Local]:
        """Neighbours that leave the mean alone, and only show where the noise is large.

        They are those of the `tuned` detail, or those nearest in all inputs alike, since the noise
        may depend on one that the mean ignores.
        """
        assert tuned.detail is not None
        metric, local = tuned.detail.metric, self.candidate.model.local
        even = Metric(metric.origin, np.r_[1 / self.deviation[:-1], metric.rates[-1]])
        details = (Detail(each, np.zeros(3), self.count) for each in (metric, even))
        return [local._replace(detail=detail) for detail in details]

    def _effort(self) -> tuple[int, int]:
        """The steps, and the rows in each. Neighbours in time make a row four times the work."""
        steps = int(np.clip(len(self.positions) / 20, *_STEPS))
        most = _BATCH_ROWS[self.candidate.model.local.temporal is None]
        return steps, int(np.clip(len(self.positions) // 40, _BATCH_ROWS[0], most))

    def _errors(self) -> np.ndarray:
        return self.candidate.rough_errors.residual

    def _local(self, units: np.ndarray, move: np.ndarray) -> Local:
        local, size = self.candidate.model.local, self.squares.mean()
        metric = Metric.of(self.table[-1], units, move[:-_LOGS])
        *shapes, noise, share = np.exp(move[-_LOGS:])
        detail = Detail(metric, 0.2 * size * np.array(shapes), self.count)
        start = 0.4 * size if local.temporal is None else min(local.noise, 0.4 * size)
        noise = start * noise + 1e-4 * size
        return local._replace(
            noise=noise, detail=detail, temporal_share=share, usual_scatter=self.squares / size
        )

    def _starting_units(self, rng: np.random.Generator) -> np.ndarray:
        """From the dictionary's lengthscales. Far longer than a neighbourhood, none would move."""
        model, width = self.candidate.model, self.table.shape[1]
        metric, kernel = model.features.dictionary.metric, model.features.dictionary.kernel
        scales = metric.lengthscales if metric else finest_scale(kernel, width - 1)
        in_time = np.inf if model.local.temporal is None else _LENGTHSCALE_IN_TIME
        if model.half_life and model.coding.clock.column is None:
            in_time = min(3 * model.half_life / model.coding.clock.span, 0.25)
        deviation = self.deviation[:-1]
        # Beside parts in time the dictionary may be slight, and then its lengthscales say little.
        shortest, longest = (1 / 20, 50) if model.local.temporal is None else (1, 4)
        rates = np.clip(deviation / scales, 1 / longest, 1 / shortest)
        # The dictionary may ignore a column whose line or curve does the work.
        shares = np.zeros(width - 1)
        shares[: len(model.relevance)] = model.relevance / (model.relevance.sum() + 1e-300)
        rates = np.sqrt(rates**2 + shares * (rates @ rates))
        units = np.r_[deviation / rates / 3, in_time]
        start = self._local(units, np.zeros(width + _LOGS))._replace(temporal=None)
        positions = self.positions[self._draw(256, rng)]
        farthest = self.candidate.with_local(start).near(positions)[:, -1]
        offsets = (self.table[farthest] - self.table[positions]) / units
        radius = np.median(np.linalg.norm(offsets, axis=1))
        return np.r_[units[:-1] * min(radius or 1, 1), in_time]

    def _draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self.positions), size, p=self.odds / self.odds.sum())

    def _slope(self, local: Local, drawn: np.ndarray) -> np.ndarray:
        assert local.detail is not None
        positions, size = self.positions[drawn], self.squares.mean()
        slots, residuals = self._residuals(local, positions)
        shapes, noise = local.detail.shapes / size, local.noise / size
        loss = detail_loss(shapes, noise, residuals, 1 / self.odds[drawn])
        offsets = np.concatenate(self.table[slots] - self.table[positions, None])
        metric = local.detail.metric._replace(origin=0)
        return np.r_[metric.pull_back(offsets, np.concatenate(loss.by_points))[0], loss.by_logs]

    def _residuals(self, local: Local, positions: np.ndarray) -> tuple[np.ndarray, Residuals]:
        """Also the positions of the rows that they are of."""
        assert local.detail is not None
        model, training = self.candidate.model, self.candidate.training
        slots = np.column_stack([positions, self.candidate.with_local(local).near(positions)])
        inputs = training.inputs.take(slots)
        values, others = self._unexplained(inputs, slots)
        precisions = model.precisions(training.weights[slots], inputs) * (slots > NONE)
        parts = (
            values / np.sqrt(self.squares),
            precisions,
            local.temporal_share * others / self.squares.mean(),
        )
        return slots, Residuals(local.detail.points(np, inputs), *parts)

    def _unexplained(self, inputs: Inputs, slots: np.ndarray) -> tuple[np.ndarray, Field]:
        """What the features leave of these rows, and the covariance of the local part in time."""
        candidate, features = self.candidate, self.candidate.model.features
        basis, weights = candidate.basis[slots], candidate.left_out(slots[:, 0]).weights
        values = candidate.training.values[slots] - basis @ features.coefficients(np, weights)
        return values, candidate.model.local.gram(np, inputs, features.level_part(basis))


class DetailProbe(DetailSearch):
    """A quick search on the differenced rows' residuals, which a right model leaves independent."""

    def probed(self, rng: np.random.Generator) -> tuple[Metric, float]:
        """A metric, and the share of their squares that neighbours under it explain."""
        local, size = self.tuned(rng), self.squares.mean()
        assert local.detail is not None
        drawn = self._draw(_PROBED_ROWS, rng)
        counts, residuals = 1 / self.odds[drawn], self._residuals(local, self.positions[drawn])[1]
        errors = detail_loss(
            local.detail.shapes / size, local.noise / size, residuals, counts
        ).errors
        return local.detail.metric, 1 - np.sum(counts @ errors**2) / (
            np.sum(counts @ residuals.values[:, 0] ** 2) + 1e-300
        )

    def _effort(self) -> tuple[int, int]:
        return _STEPS[0], _BATCH_ROWS[0]

    def _errors(self) -> np.ndarray:
        return self.candidate.residuals / self.candidate.difference.diagonal()[:, None]

    def _local(self, units: np.ndarray, move: np.ndarray) -> Local:
        noise = 0.4 * self.squares.mean() * np.exp(move[-2])
        return super()._local(units, move)._replace(noise=noise, temporal=None)

    def _unexplained(self, inputs: Inputs, slots: np.ndarray) -> tuple[np.ndarray, Field]:
        return self._errors()[slots], 0.0
