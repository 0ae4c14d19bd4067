"""Telling bad values from honest tails, and from change.

A value is gross if a wide gap parts it from the rest of its column. A row is a suspect if it is
gross, or misses its prediction by far more than both the noise and the targets' own spread.
Suspects are set aside unless they show a pattern, which chance faults do not: they lie near each
other, come in a crowd, or lie on one side, where leaving them out would bias the mean.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._base.rows import Field, Rows
from .fit import Errors, by_output

_GAP, _SENTINEL_GAP = 50.0, 4.0  # ratios of distances from the median
_MOST_GROSS_TARGETS, _MOST_GROSS_INPUTS = 0.3, 0.1  # shares of the rows
_DEVIATIONS, _SPREADS = 5.0, 2.0  # of the noise and of the targets, that a suspect misses by
_ALARMING = 3.0  # times the latter
_QUANTILE, _NORMAL_QUANTILE = 0.8, 1.28  # high, so that a pile of equal values leaves a spread
_LEAST_ROWS = 24  # to judge residuals by
_RUN_ROWS = 8  # which a tenth of the rows being bad does not give by chance
_CROWD_ROWS, _CROWD_SHARE = 64, 0.2
_COMMON_SHARE = 0.02
_ONE_SIDED = 3.2  # standard errors
_SAMPLED_SUSPECTS = 128


class Fence(NamedTuple):
    """What the last tuning found to be ordinary, for judging the rows that follow it."""

    low: np.ndarray  # for each column of cells, and then of targets
    high: np.ndarray
    reach: np.ndarray  # the least residual of a suspect, for each output
    run: int = 0  # the suspects in a row, up to now
    last: float = 0.0  # the latest target

    def beyond(self, rows: Rows) -> tuple[Field, Field]:
        """Which rows have a gross input, and which a gross target."""
        width = len(self.low) - len(self.reach)
        table = np.column_stack([rows.inputs[:, :width], rows.targets])
        beyond = (table < self.low) | (table > self.high)
        return beyond[:, :width].any(axis=1), beyond[:, width:].any(axis=1)

    def is_ordinary(self, row: np.ndarray, residual: np.ndarray) -> bool:
        """A quick test that a row of cells and targets is no suspect, and ends no run of them."""
        if self.run or len(row) != len(self.low):
            return False
        outside = np.count_nonzero(row < self.low) or np.count_nonzero(row > self.high)
        return not (outside or np.count_nonzero(abs(residual) > self.reach))

    def stuck(self, rows: Rows) -> np.ndarray:
        """Which rows repeat the gross target of the row before."""
        first = by_output(rows.targets)[:, 0]
        return self.beyond(rows)[1] & (first == np.r_[self.last, first[:-1]])

    def screen(self, rows: Rows, errors: Errors, calibration: np.ndarray) -> tuple["Fence", Rows]:
        """Mark the outliers among some new rows. A run of suspects is a change, unless stuck."""
        inputs, targets = self.beyond(rows)
        missed = (np.abs(errors.residual) > self.reach) & (
            errors.scores > _DEVIATIONS**2 * calibration
        )
        suspects, index = inputs | targets | missed.any(axis=1), np.arange(rows.length)
        run = index - np.maximum.accumulate(np.where(suspects, -1 - self.run, index))
        valid = ~suspects | ((run >= _RUN_ROWS) & ~self.stuck(rows))
        last = float(by_output(rows.targets)[-1, 0])
        return self._replace(run=int(run[-1]), last=last), rows._replace(valid=valid)

    def alarms(self, rows: Rows, errors: Errors) -> bool:
        """Whether a row that was set aside is so far off that the user should hear of it."""
        far = (np.abs(errors.residual) > _ALARMING * self.reach).any(axis=1)
        return bool((~rows.valid & (far | np.logical_or(*self.beyond(rows)))).any())


def judge(
    rows: Rows, ordered: np.ndarray, scale: np.ndarray, errors: Errors, places: np.ndarray
) -> tuple[Fence, np.ndarray]:
    """A fence, and which rows to trust.

    Args:
        rows: of cells, oldest first.
        ordered: which columns of cells are not categories.
        scale: of the targets, in which `errors` are measured.
        errors: of a fit, or of a constant.
        places: the rows' features, in lengthscales.
    """
    y, open_ = by_output(rows.targets), (-np.inf, np.inf)
    columns = zip(rows.inputs.T, ordered, strict=True)
    bounds = [_bounds(c, _MOST_GROSS_INPUTS) if use else open_ for c, use in columns]
    bounds += [_bounds(column, _MOST_GROSS_TARGETS) for column in y.T]
    low, high = np.transpose(bounds)
    fence = Fence(low, high, np.full(y.shape[1], np.inf))
    inputs, targets = fence.beyond(rows)
    if _lie_together(targets & ~inputs, places):
        fence.low[-y.shape[1] :], fence.high[-y.shape[1] :] = open_
        targets[:] = False
    moving = np.r_[False, (y[1:] != y[:-1]).any(axis=1)]
    gross = (inputs & ~_crowded(inputs)) | (targets & ~_crowded(targets & moving))
    bad = gross.copy()
    for output in range(y.shape[1] if (~gross).sum() >= _LEAST_ROWS else 0):
        residual, values = errors.residual[:, output], y[~gross, output]
        scores = residual / np.sqrt(errors.variance[:, 0])
        spread = _spread(values - np.median(values)) / scale[output]
        if not (spread and (noise := _spread(scores[~gross]))):
            continue
        scores, reach = np.where(gross, 0, scores / noise), _SPREADS * spread
        suspects = (np.abs(scores) > _DEVIATIONS) & (np.abs(residual) > reach)
        if _one_sided(scores) or _persist(scores) or _lie_together(suspects, places):
            # The tail is honest, so an outlier must lie well beyond it.
            tail = np.sort(np.abs(residual[~gross]))[-3 - len(values) // 1000]
            reach = max(reach, _DEVIATIONS * tail)
            suspects &= np.abs(residual) > reach
        elif suspects.mean() > _COMMON_SHARE:  # then smaller ones are likely to be faults too
            reach /= 4
            suspects = (np.abs(scores) > _DEVIATIONS) & (np.abs(residual) > reach)
        fence.reach[output] = reach
        bad |= suspects & ~_crowded(suspects)
    return fence, ~bad


def _spread(centred: np.ndarray) -> float:
    return float(np.quantile(np.abs(centred), _QUANTILE) / _NORMAL_QUANTILE)


def _bounds(column: np.ndarray, most_share: float) -> tuple[float, float]:
    values = column[~np.isnan(column)]
    centre = np.median(values) if len(values) else 0.0
    values = values[values != centre]
    if len(values) < 4:
        return -np.inf, np.inf
    values = values[np.argsort(np.abs(values - centre))]
    distances, inner = np.abs(values - centre), len(values) - 1 - int(most_share * len(values) + 1)
    ratios = distances[inner + 1 :] / distances[inner:-1] / (1 + 16 / len(values))
    # One value again and again is a sentinel at a narrower gap. But zeros are often real.
    alike = np.arange(inner + 1, len(values)) == np.argmax(values == values[-1])
    is_sentinel = most_share == _MOST_GROSS_TARGETS and values[-1] == values[-2] != 0
    gaps = np.where(alike & is_sentinel, _SENTINEL_GAP, _GAP)
    first = np.argmax(ratios > gaps) if (ratios > gaps).any() else None
    reach = _GAP * distances[-1] if first is None else gaps[first] * distances[inner + first]
    return centre - reach * (1 + 16 / len(values)), centre + reach * (1 + 16 / len(values))


def _one_sided(scores: np.ndarray) -> bool:
    # A huge target drags the fit past its neighbours, whose small misses lie on the other side.
    tails = (np.sign(scores[np.abs(scores) > least]) for least in (3, _DEVIATIONS))
    return any(signs.sum() ** 2 > _ONE_SIDED**2 * len(signs) for signs in tails)


def _persist(scores: np.ndarray) -> bool:
    """Whether a miss foretells the next. Then it is the fit that strays, and not the rows."""
    return bool(np.mean(np.sign(scores[1:] * scores[:-1])) > 0.5)


def _crowded(suspects: np.ndarray) -> np.ndarray:
    """Where suspects are far denser in the stream than they are on the whole."""
    counts = np.convolve(suspects, np.ones(_CROWD_ROWS))
    dense = counts > _CROWD_ROWS * (_CROWD_SHARE + 2 * suspects.mean())
    return np.convolve(dense, np.ones(_CROWD_ROWS), "valid") > 0


def _lie_together(suspects: np.ndarray, places: np.ndarray) -> bool:
    """Whether a suspect's nearest row is another far more often than chance would have it."""
    some = np.flatnonzero(suspects)[:: 1 + suspects.sum() // _SAMPLED_SUSPECTS]
    if len(some) < 3:
        return False
    distances = cdist(places[some], places)
    # Rows that came just before or after may share a passing fault.
    distances[np.abs(some[:, None] - np.arange(len(places))) < _RUN_ROWS] = np.inf
    hits = suspects[distances.argmin(axis=1)]
    return bool(hits.sum() > 2 + len(hits) * (_CROWD_SHARE + 2 * suspects.mean()))
