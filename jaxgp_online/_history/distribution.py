"""The whole distribution of a target, from the errors on rows that the fit had not seen.

A query borrows the standardised errors of the rows whose means and deviations rank nearest its own.
They are held as a rising function of a normal score, which goes on into tails that all rows share.
Where their targets as they are give a sharper law, as when a long tail makes the mean unsure, it
borrows those. A value that many rows take exactly, such as zero, keeps its probability.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from .._base.rows import Field

_MEAN_CELLS, _DEVIATION_CELLS = 32, 8
_DEVIATION_WEIGHT = 0.5
_NEAREST_ROWS = (96, 256)  # the fewest and the most
_EDGE = 1.9  # the normal score beyond which a cell has too few rows to tell
_SCORES = np.linspace(-_EDGE, _EDGE, 39)
_PRIOR_ROWS = 24  # with so many errors, a shape is half way from its prior to theirs
_SURE_ROWS = 64  # that it takes to believe in a bound, in whole numbers or in a shared value
_SHARED = 0.05
# Among rows with equal inputs, a left-out mean falls as the row's own target rises. Ranks are
# blurred by this share of a deviation, or they would pick rows by their errors.
_BLUR = 0.04
_LARGEST_LOG = 300.0
_SHARPER = 0.1  # in nats


class Distribution(NamedTuple):
    """For one output. Arguments have a first axis for the rows, and deviations are uncalibrated."""

    mean_edges: np.ndarray
    deviation_edges: np.ndarray
    knots: np.ndarray  # at each score: for each cell the standardised error, and then the target
    is_plain: np.ndarray  # which cells use the target
    ranges: np.ndarray  # of the means and deviations that those are known to hold for
    tails: np.ndarray  # below and above: the slope, and the rate at which that grows
    atoms: np.ndarray  # the shared values, in order
    masses: np.ndarray  # for each cell, the probability of those up to each, from none on
    bounds: tuple[float, float]
    reach: tuple[float, float]  # of the means that the bounds are known to hold for
    is_whole: bool
    spread: float  # the calibrated deviation over the uncalibrated
    in_logs: bool = False  # whether the errors and the knots are those of the target's log

    @classmethod
    def of(
        cls,
        mean: np.ndarray,
        variance: np.ndarray,
        y: np.ndarray,
        calibration: float,
        extent: np.ndarray,
        in_logs: bool = False,
    ) -> "Distribution":
        """From some rows' predictions and targets, and the lowest and highest target of all."""
        deviation, is_sure = np.sqrt(variance), len(y) >= _SURE_ROWS
        atoms, is_whole = _atoms(y), are_whole(y)
        centre, scale = _location(mean, deviation, in_logs)
        errors, is_free = (_mapped(y, mean, in_logs) - centre) / scale, ~np.isin(y, atoms)
        edges, cells = _cells(mean, deviation)
        pooled = _knots(errors[is_free], _SCORES * calibration**0.5)
        spread_out = y + is_whole * np.random.default_rng(0).uniform(-0.5, 0.5, len(y))
        spread_out = _mapped(spread_out, mean, in_logs)
        laws = (
            _laws(pooled, *(a[rows[is_free[rows]]] for a in (centre, scale, spread_out, errors)))
            for rows in cells
        )
        standard, plain, is_plain = map(np.array, zip(*laws, strict=True))
        knots = np.concatenate([standard, plain])
        ranges = np.array(
            [(a.min(initial=np.inf), a.max(initial=-np.inf)) for a in (mean, deviation)]
        )
        ranges += _BLUR * ranges[1, 0] * np.array([-1, 1]) if len(y) else 0
        shares = (y[cells][..., None] == atoms).sum(axis=1) / (cells.shape[1] + 0.5)
        masses = np.tile(np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0))), (2, 1))

        low, high = np.min(y, initial=extent[0]), np.max(y, initial=extent[1])
        bounds = _bounds(low, high, atoms) if is_sure and low < high else (-np.inf, np.inf)
        slack = 3 * (calibration * np.sum(variance) / max(len(y), 1)) ** 0.5
        reach = np.min(mean, initial=bounds[0]) - slack, np.max(mean, initial=bounds[1]) + slack
        new = cls(
            edges[0],
            edges[1],
            knots,
            is_plain,
            ranges,
            np.zeros((2, 2)),
            atoms,
            masses,
            bounds,
            reach,
            is_whole,
            calibration**0.5,
            in_logs,
        )
        cell, centre, scale = new._frame(mean, deviation)
        own, errors = knots[cell[is_free]], ((_mapped(y, mean, in_logs) - centre) / scale)[is_free]
        beyond = (errors[:, None] - own[:, [0, -1]]) / _half_widths(own) * [-1, 1]
        return new._replace(tails=np.array([_tail(side[side > 0]) for side in beyond.T]))

    def quantiles(
        self, mean: np.ndarray, deviation: np.ndarray, levels: np.ndarray, normal: Field = 0.0
    ) -> np.ndarray:
        """Of shape (rows, levels). The levels are the same for all rows, or have a row for each.

        `normal` is the share of each row's variance that the errors so far say nothing of.
        """
        (cell, centre, scale), result = self._frame(mean, deviation, normal), np.inf
        # Levels that all rows share are looked up once for each cell, if that is less work.
        by_cell = levels.ndim == 1 and len(mean) > len(self.knots) and not np.any(normal)
        knots = self.knots if by_cell else self._knots_at(cell, normal)
        masses = self.masses if by_cell else self.masses[cell]
        # The least value that reaches the level, with the help of the atoms up to it.
        for atom, mass in zip(np.r_[-np.inf, self.atoms], masses.T, strict=True):
            rest = ((levels - mass[:, None]) / (1 - masses[:, -1:])).clip(0, 1)
            errors = self._error_at(knots, ndtri(rest))
            values = centre[:, None] + scale[:, None] * (errors[cell] if by_cell else errors)
            values = np.exp(values.clip(max=_LARGEST_LOG)) if self.in_logs else values
            result = np.minimum(result, np.maximum(atom, values))
        # A trend that has carried the mean well past a bound has left the rows that showed it.
        low = np.where(mean < self.reach[0], -np.inf, self.bounds[0])
        high = np.where(mean > self.reach[1], np.inf, self.bounds[1])
        result = np.clip(result, low[:, None], high[:, None])
        return np.round(result) + 0 if self.is_whole else result

    def surprise(
        self, mean: np.ndarray, deviation: np.ndarray, y: np.ndarray, normal: Field = 0.0
    ) -> np.ndarray:
        """-log10 of twice the probability of the tail that reaches to `y`."""
        (cell, centre, scale), logs = self._frame(mean, deviation, normal), []
        knots, masses, rows = self._knots_at(cell, normal), self.masses[cell], np.arange(len(y))
        below, up_to = (masses[rows, np.searchsorted(self.atoms, y, s)] for s in ("left", "right"))
        for sign, mass in ((1, up_to), (-1, masses[:, -1] - below)):
            edge = _mapped(y + sign * self.is_whole / 2, mean, self.in_logs)
            score = self._score_of(knots, (edge - centre) / scale)
            with np.errstate(divide="ignore", invalid="ignore"):
                logs.append(
                    np.logaddexp(np.log(mass), np.log1p(-masses[:, -1]) + log_ndtr(sign * score))
                )
        return np.maximum(-(np.minimum(*logs) + np.log(2)) / np.log(10), 0)

    def _knots_at(self, cell: np.ndarray, normal: Field) -> np.ndarray:
        share = np.reshape(normal, (-1, 1)) * (cell < len(self.is_plain))[:, None]
        return (1 - share) * self.knots[cell] + share * self.spread * _SCORES

    def _frame(
        self, mean: np.ndarray, deviation: np.ndarray, normal: Field = 0.0
    ) -> tuple[np.ndarray, ...]:
        """Each query's row of knots, and the centre and scale that those are measured in."""
        cell = np.searchsorted(self.mean_edges, mean) * _DEVIATION_CELLS
        cell += np.searchsorted(self.deviation_edges, deviation)
        (low, high), widest = self.ranges[0], self.ranges[1, 1]
        is_plain = self.is_plain[cell] & (low <= mean) & (mean <= high) & (deviation <= widest)
        is_plain &= normal < 0.5
        centre, scale = _location(mean, deviation, self.in_logs)
        return (
            cell + is_plain * len(self.is_plain),
            centre * ~is_plain,
            np.where(is_plain, 1, scale),
        )

    def _error_at(self, knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
        place = (scores.clip(-_EDGE, _EDGE) + _EDGE) / (_SCORES[1] - _SCORES[0])
        first = np.minimum(place.astype(int), len(_SCORES) - 2)
        low, high = (np.take_along_axis(knots, first + step, axis=1) for step in (0, 1))
        side = (scores > 0).astype(int)
        (slope, growth), beyond = (
            np.moveaxis(self.tails[side], -1, 0),
            np.maximum(abs(scores) - _EDGE, 0),
        )
        width = np.take_along_axis(_half_widths(knots), side, axis=1)
        tail = np.copysign(width * slope * np.expm1(growth * beyond) / growth, scores)
        return low + (place - first) * (high - low) + tail

    def _score_of(self, knots: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The inverse of `_error_at`, for one error in each row."""
        inner = (
            ((errors[:, None] - knots[:, :-1]) / (np.diff(knots) + 1e-300)).clip(0, 1).sum(axis=1)
        )
        beyond = np.maximum(
            (errors[:, None] - knots[:, [0, -1]]) / _half_widths(knots) * [-1, 1], 0
        )
        slope, growth = self.tails.T
        tails = np.log1p(growth * beyond / slope) / growth
        return inner * (_SCORES[1] - _SCORES[0]) - _EDGE + tails[:, 1] - tails[:, 0]


class Located(NamedTuple):
    """The distribution at some rows."""

    distribution: Distribution
    mean: np.ndarray
    deviation: np.ndarray  # before calibration
    normal: Field = 0.0

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self.distribution.quantiles(self.mean, self.deviation, levels, self.normal)

    def surprise(self, y: np.ndarray) -> np.ndarray:
        return self.distribution.surprise(self.mean, self.deviation, y, self.normal)


def _location(
    mean: np.ndarray, deviation: np.ndarray, in_logs: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Of the target, or of its log if it is lognormal with this mean and deviation."""
    if not in_logs:
        return mean, deviation
    mean = np.maximum(mean, 1e-300)
    variance = np.log1p((deviation / mean) ** 2) + 1e-30
    return np.log(mean) - variance / 2, np.sqrt(variance)


def _mapped(y: np.ndarray, mean: np.ndarray, in_logs: bool) -> np.ndarray:
    """A target that has no log counts as a minute share of its mean."""
    return np.log(np.maximum(y, 1e-9 * mean + 1e-300)) if in_logs else y


def _cells(mean: np.ndarray, deviation: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The edges of a grid of ranks, and for each cell the rows nearest its centre."""
    edges, gaps, rng = [], [], np.random.default_rng(0)
    for values, count in ((mean, _MEAN_CELLS), (deviation, _DEVIATION_CELLS)):
        values = values + _BLUR * deviation * rng.normal(size=len(values))
        edges.append(np.quantile(values if len(values) else [0], np.arange(1, count) / count))
        ranks = (np.argsort(np.argsort(values)) + 0.5) / max(len(values), 1)
        gaps.append((ranks - (np.arange(count)[:, None] + 0.5) / count) ** 2)
    distances = np.concatenate(gaps[0][:, None] + _DEVIATION_WEIGHT**2 * gaps[1])
    if (count := np.clip(len(mean) // 6, *_NEAREST_ROWS)) >= len(mean):
        return edges, distances.argsort(axis=1)
    return edges, distances.argpartition(count, axis=1)[:, :count]


def bounds_of(y: np.ndarray) -> tuple[float, float]:
    """Those that a target with these values is taken to keep within."""
    low, high = float(y.min()), float(y.max())
    if low == high:
        return (0, np.inf) if low >= 0 else (-np.inf, 0)
    return _bounds(low, high, _atoms(y))


def are_whole(y: np.ndarray) -> bool:
    return len(y) >= _SURE_ROWS and not (y % 1).any()


def _atoms(y: np.ndarray) -> np.ndarray:
    """The values that many rows share."""
    values, counts = np.unique(y, return_counts=True)
    is_atom = (counts > _SHARED * len(y) + 1) & (len(y) >= _SURE_ROWS)
    is_atom[1:-1] &= (y % 1).any()  # rounding gives the counts in between their shares
    return values[is_atom]


def _bounds(low: float, high: float, atoms: np.ndarray) -> tuple[float, float]:
    """An extreme that rows pile up at is a bound. So is 0, or a share's 1, if none is past it."""
    lower = low if low in atoms else 0 if low >= 0 else -np.inf
    is_share = low >= 0 and 0.9 < high <= 1
    return lower, high if high in atoms else 0 if high <= 0 else 1 if is_share else np.inf


def _laws(
    prior: np.ndarray, mean: np.ndarray, deviation: np.ndarray, y: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """A cell's knots for its errors and for its targets, and whether the latter are sharper."""
    standard = _knots(errors, prior)
    if len(y) < _SURE_ROWS:
        return standard, standard, False
    plain = _knots(y, np.median(mean) + np.median(deviation) * prior)
    ratios = np.diff(plain[::2]) / np.diff(standard[::2])
    gain = np.log(deviation).mean() - np.average(
        np.log(ratios + 1e-300), weights=np.diff(ndtr(_SCORES[::2]))
    )
    return standard, plain, bool(gain > _SHARPER)


def _knots(errors: np.ndarray, prior: np.ndarray) -> np.ndarray:
    if not len(errors):
        return prior
    own = np.interp(
        ndtr(_SCORES), np.arange(1, len(errors) + 1) / (len(errors) + 1), np.sort(errors)
    )
    return own + (prior - own) / (1 + (len(errors) / _PRIOR_ROWS) ** 2)


def _half_widths(knots: np.ndarray) -> np.ndarray:
    """Below and above the median. A side that a bound squeezes may still have a tail."""
    halves = np.abs(knots[:, [0, -1]] - knots[:, [len(_SCORES) // 2]])
    return 0.8 * halves + 0.2 * halves[:, ::-1]


def _tail(beyond: np.ndarray) -> tuple[float, float]:
    """The likeliest slope and growth for errors so far beyond the last knot, in half widths."""
    logs, growth = np.meshgrid(np.linspace(-2, 3, 41), np.linspace(1e-3, 2.5, 26))
    slope = np.exp(logs) / _EDGE  # a Gaussian has a log of 0, and no growth
    stretch = np.log1p((growth / slope)[..., None] * beyond)
    losses = np.sum((_EDGE + stretch / growth[..., None]) ** 2 / 2 + stretch, axis=-1)
    best = np.argmin(losses + len(beyond) * logs + 2 * logs**2 + growth**2)
    return slope.flat[best], growth.flat[best]
