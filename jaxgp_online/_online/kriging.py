"""Tuning the neighbours' correction, on rows that the dictionary has not seen."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._history.kept import are_sorted
from .._history.scoring import DEGREES, calibration_of, student_loss
from .index import Index
from .metric import Metric, unmixed
from .neighbours import Correction, Neighbourhoods, profiles
from .search import adam
from .unseen import Unseen

_BATCH_ROWS, _STEPS = (48, 128), (16, 48)  # the fewest and the most
_PRIOR_ROWS = 4.0
_DENSITY_WEIGHT = 0.25  # beside the log of the root mean squared error


class Queries(NamedTuple):
    """The kept rows, each as a query whose neighbours are other rows."""

    rows: Rows  # of features
    unseen: Unseen
    neighbours: int

    def neighbourhoods(
        self, correction: Correction, queries: np.ndarray
    ) -> tuple[Neighbourhoods, np.ndarray]:
        """Also the slots of each query and its neighbours."""
        rows, valid = self.rows, np.flatnonzero(self.rows.valid)
        points = correction.points(np, rows.inputs, rows.numbers)
        starts, index = np.searchsorted(valid, queries), Index.of(points[valid])
        others = valid[index.nearest(points[queries], self.neighbours, starts, self.unseen.gap)]
        slots = np.column_stack([queries, others])
        parts = np.array_split(np.arange(len(queries)), 1 + len(queries) // 256)
        fitted, tilt = np.hstack([self.unseen.fitted(queries[i], slots[i]) for i in parts])
        near = points[slots], fitted, rows.targets[others], rows.weights[others], tilt
        return Neighbourhoods(*near), slots


def local_loss(
    correction: Correction,
    near: Neighbourhoods,
    y: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    """A loss on the targets `y` of queries that each stand for `counts` rows, and its gradients.

    Those are of the points, and then of the logs of the shapes and of the noise, and the trust.
    """
    (rough, middling, smooth), count = correction.shapes, near.weights.shape[1]
    distance, decay, bell = profiles(np, near.points)
    parts = rough * decay, middling * (1 + distance) * decay, smooth * bell
    gram, diagonal = parts[0] + parts[1] + parts[2], np.arange(count + 1)
    noise = correction.noise / np.column_stack([weights, near.weights])
    gram[:, diagonal, diagonal] += noise + 1e-6 * correction.shapes.sum()
    fitted = near.fitted / correction.levels
    residuals = (np.concatenate([y[:, None], near.targets], 1) - near.tilt) / correction.levels
    residuals -= correction.trust * fitted
    solved = np.linalg.solve(gram[:, 1:, 1:], np.concatenate([gram[:, :, :1], residuals], 2)[:, 1:])
    solved = np.pad(solved, ((0, 0), (1, 0), (0, 0)))
    contrast, pulls = np.eye(count + 1, 1) - solved[..., :1], solved[..., 1:]
    errors, left = (contrast * residuals).sum(1), (contrast * gram[:, :, :1]).sum(1)
    scatter = (_PRIOR_ROWS + (pulls * residuals).sum(1)) / (_PRIOR_ROWS + count)
    shares, votes = (a[:, None] / a.sum() / y.shape[1] for a in (counts * weights, counts))
    votes = _DENSITY_WEIGHT * votes
    total = np.sum(shares * errors**2) + 1e-300
    variance = left * scatter + 0.1 * total
    value = np.log(total) / 2 + np.sum(votes * student_loss(errors**2, variance))

    damping = votes * (DEGREES + 1) / (DEGREES * variance + errors**2)
    d_variance = (votes - damping * errors**2) / variance / 2
    d_errors = errors * (damping + shares * (1 / total + 0.2 * d_variance.sum()))
    d_misfit = (d_variance * left / (_PRIOR_ROWS + count))[:, None]
    towards = (d_variance * scatter).sum(1)[:, None, None] * contrast - pulls @ d_errors[..., None]
    d_gram = (
        np.concatenate([towards, -pulls * d_misfit], 2) @ np.concatenate([contrast, pulls], 2).mT
    )
    d_residuals = contrast * d_errors[:, None] + 2 * pulls * d_misfit
    d_squared = (d_gram + d_gram.mT) * ((parts[0] / distance + middling * decay) + parts[2] / 2)
    d_squared[distance < 2e-6] = 0  # rows that coincide stay together under any metric
    offsets = near.points - near.points[:, :1]
    d_points = d_squared @ offsets - d_squared.sum(2, keepdims=True) * offsets
    d_rest = [np.vdot(d_gram, part) for part in parts]
    d_rest += [np.vdot(d_gram.diagonal(0, 1, 2), noise), -np.vdot(d_residuals, fitted)]
    return value, d_points, np.array(d_rest)


def tune_correction(
    queries: Queries,
    slots: np.ndarray,
    lengthscales: np.ndarray,
    half_life: float | None,
    rng: np.random.Generator,
) -> list[Correction]:
    """On the rows in these `slots`, from the dictionary's `lengthscales`.

    The others leave the mean alone, and only follow the scatter: of the same neighbours, or of
    those nearest in all inputs alike, since the noise may depend on one that the mean ignores.
    """
    rows, unseen, count = queries
    table = np.column_stack([rows.inputs, rows.numbers])
    deviation = np.where((spread := rows.inputs[rows.valid].std(axis=0)) > 0, spread, 1.0)
    squares = np.mean((rows.targets - unseen.mean)[unseen.slots] ** 2, axis=0)
    levels, unit = np.sqrt(squares + 1e-6 * squares.mean() + 1e-300), np.median(rows.weights)
    usual = np.median(unseen.variance[unseen.slots]) + 1e-300
    width = table.shape[1]
    # The rows that the dictionary misses most have most to teach, so they are drawn more often.
    odds = 1 + np.minimum(np.mean(((rows.targets - unseen.mean) / levels) ** 2, axis=1), 30) / 2

    def at(units: np.ndarray, move: np.ndarray) -> Correction:
        metric, (*shapes, noise) = Metric.of(table[-1], units, move[:-5]), np.exp(move[-5:-1])
        shapes, noise = 0.2 * np.array(shapes), 0.4 * unit * noise
        return Correction(metric, shapes, noise, 1 + move[-1], levels, _PRIOR_ROWS, usual)

    def loss(correction: Correction, batch: np.ndarray) -> tuple[float, np.ndarray]:
        near, slots = queries.neighbourhoods(correction, batch)
        value, d_points, d_rest = local_loss(
            correction, near, *rows.take(batch)[1:3], 1 / odds[batch]
        )
        offsets = np.concatenate(table[slots] - table[batch, None])
        metric = correction.metric._replace(origin=0)
        return value, np.r_[metric.pull_back(offsets, np.concatenate(d_points))[0], d_rest]

    def draw(size: int) -> np.ndarray:
        return rng.choice(slots, size, p=odds[slots] / odds[slots].sum())

    def in_reach(units: np.ndarray) -> np.ndarray:
        """Lengthscales far longer than a neighbourhood would give no gradient."""
        points = queries.neighbourhoods(at(units, origin), first)[0].points
        radius = np.median(np.linalg.norm(points[:, -1] - points[:, 0], axis=1))
        return np.r_[units[:-1] * min(radius or 1, 1), units[-1]]

    changes, first = unmixed(width), draw(256)
    span = rows.numbers[-1] - rows.numbers[0]
    origin = np.zeros(width + len(changes) + 5)
    units = np.clip(lengthscales, deviation / 20, 50 * deviation) / 3
    starts = [in_reach(np.r_[units, min(3 * half_life, span / 4) if half_life else np.inf])]
    if (clocks := np.r_[are_sorted(rows.inputs), False]).any():  # the latest rows may say most
        starts.append(np.where(clocks, np.r_[deviation, 1] * 3 * count / rows.length, starts[0]))
        starts.sort(key=lambda units: loss(at(units, origin), first)[0])
    mixes = np.outer(*[np.arange(width) < width - 1] * 2).ravel()[: len(changes)]
    rates = np.r_[np.full(width, 0.2), mixes * 0.05 / width**0.5, np.full(4, 0.25), 0.05]

    def slope(move: np.ndarray) -> np.ndarray:
        return loss(at(starts[0], move), draw(np.clip(len(slots) // 40, *_BATCH_ROWS)))[1]

    move = adam(slope, rates, int(np.clip(len(slots) / 20, *_STEPS)))
    if half_life:  # neighbours fade no more slowly than the dictionary
        move[width - 1] = min(move[width - 1], np.log(3 * half_life / starts[0][-1]))
    full = at(starts[0], move)._replace(least_noise=1e-4 * unit)
    flat = full._replace(shapes=np.zeros(3), noise=unit, trust=1.0)
    some = rng.permutation(slots)[:512]
    even = flat._replace(metric=Metric(table[-1], np.r_[1 / deviation, flat.metric.rates[-1]]))
    near, near_in_all = (queries.neighbourhoods(each, some)[0] for each in (full, even))
    pairs = (full, near), (flat, near), (even, near_in_all)
    return [_steadied(*pair, unseen.variance[some, None], rows.take(some)) for pair in pairs]


def _steadied(
    correction: Correction, near: Neighbourhoods, variance: np.ndarray, rows: Rows
) -> Correction:
    """With as much faith in the usual scatter, beside that of the neighbours, as suits `rows`."""
    extremes = np.array([0, 1e9])[:, None, None]  # both from one solve
    moments = correction._replace(prior_rows=extremes).apply(np, near, variance)
    squares, count = (rows.targets - moments.mean) ** 2, near.weights.shape[1]
    own, usual = moments.near + moments.far + moments.noise / rows.weights[:, None]

    def loss(prior_rows: float) -> float:
        total = (count * own + prior_rows * usual) / (count + prior_rows)
        return student_loss(squares, total * calibration_of(squares / total)).mean()

    return correction._replace(prior_rows=min(4.0 ** np.arange(-3, 4), key=loss))
