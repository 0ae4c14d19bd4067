"""Telling bad values from honest tails, and from change.

A row is a suspect if it misses its prediction by far more than the noise, and by more than the
targets' own spread. Faults strike at random, so suspects that show a pattern are honest: they
gather along an input or in time, they agree at a place of their own, or they are many different
values on one side, which it would bias the mean to leave out. Beyond an honest tail, an outlier
must lie across a wide gap.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from .._base.rows import Field, Rows
from .scoring import Errors

SENTINEL, ZEROS = "sentinel", "zeros"
_DEVIATIONS, _SPREADS = 5.0, 3.0  # of the noise and of the targets, that a suspect misses by
_COMMON_SHARE = 0.01
_GROSS = 50.0  # spreads
_TAIL_GAP, _PILE_GAP = 8.0, 2.0  # ratios; a value that recurs exactly is a sentinel sooner
_RUN_ROWS = 8  # which a tenth of the rows being bad does not give by chance
_REAL_ZEROS = 0.1  # a share of the rows that is no sensor's dropping out
_LARGEST_GROUP = 8  # of suspects that share a place; more would gather along some column
_ISOLATION = 1.5  # how much further than its own rows the others must lie
_LARGEST_REAL_MISS = 1e5  # spreads
_CHANCE = 1e-3  # of seeing a pattern where there is none


class Fence(NamedTuple):
    """What the last tuning found to be ordinary, for judging the rows that follow it."""

    low: np.ndarray  # for each column of cells
    high: np.ndarray
    reach: np.ndarray  # the least residual of a suspect, below and above, for each output
    spread: np.ndarray  # of each output
    run: int = 0  # the suspects in a row, up to now
    last: float = np.nan  # the latest target

    def is_ordinary(self, cells: np.ndarray, residual: np.ndarray) -> bool:
        """A quick test that no row is a suspect, or ends a run of them."""
        cells = cells[:, : len(self.low)]
        outside = np.count_nonzero(cells < self.low) or np.count_nonzero(cells > self.high)
        return not (self.run or outside or np.count_nonzero(abs(residual) > self.reach.min(0)))

    def beyond(self, cells: np.ndarray) -> Field:
        cells = cells[:, : len(self.low)]
        return ((cells < self.low) | (cells > self.high)).any(axis=1)

    def suspects(self, rows: Rows, errors: Errors) -> np.ndarray:
        far = (errors.residual < -self.reach[0]) | (errors.residual > self.reach[1])
        return self.beyond(rows.inputs) | (far & (errors.scores > _DEVIATIONS**2)).any(axis=1)

    def screen(self, rows: Rows, errors: Errors) -> tuple["Fence", np.ndarray, np.ndarray]:
        """Which new rows are valid, and which stuck. A run of other suspects is a change."""
        suspects, index, first = (
            self.suspects(rows, errors),
            np.arange(rows.length),
            rows.targets[:, 0],
        )
        run = index - np.maximum.accumulate(np.where(suspects, -1 - self.run, index))
        stuck = (run > 1) & (first == np.r_[self.last, first[:-1]])
        fence = self._replace(run=int(run[-1]), last=float(first[-1]))
        return fence, ~suspects | ((run >= _RUN_ROWS) & ~stuck), stuck

    def alarms(self, rows: Rows, residual: np.ndarray) -> tuple[str, ...]:
        """What the user should hear of the rows that are not valid."""
        bad, sizes = rows.take(~rows.valid), np.abs(residual[~rows.valid]) / self.spread
        values, counts = np.unique(bad.targets[sizes > _DEVIATIONS], return_counts=True)
        recurring = values[counts > 1]
        is_gross = (sizes[bad.targets != 0] > _GROSS).any() or self.beyond(bad.inputs).any()
        return (SENTINEL,) * bool(is_gross or recurring.any()) + (ZEROS,) * (0 in recurring)


def input_bounds(cells: np.ndarray, are_ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Beyond these lie the one or two values, if any, that a wide gap parts from a column."""
    low, high = np.full((2, cells.shape[1]), [[-np.inf], [np.inf]])
    for j in np.flatnonzero(are_ordered):
        values = cells[~np.isnan(cells[:, j]), j]
        centre = np.median(values) if len(values) else 0.0
        distances = np.sort(np.abs(values[values != centre] - centre))
        if len(distances) >= 8:
            start = max(distances[int(0.9 * (len(distances) - 1))], *np.unique(distances)[-3:][:1])
            gap = _GROSS * _caution(len(distances))
            reach = _across_gap(distances, start, gap, gap)
            low[j], high[j] = centre - reach, centre + reach
    return low, high


def judge(
    rows: Rows, errors: Errors, places: np.ndarray, echoes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows are outliers by their targets, and a fence's `reach` and `spread`.

    Args:
        rows: of cells. Only the valid ones are judged.
        errors: of a fit, or of a constant.
        places: columns along which honest suspects may gather.
        echoes: which rows repeat the target of the row before, and so are no further evidence.
    """
    outliers, spreads = np.zeros(rows.length, bool), np.full(rows.targets.shape[1], np.inf)
    reach, caution = np.array([spreads, spreads]), _caution(rows.length)
    for output, values in enumerate(rows.targets.T):
        known = rows.valid
        residual = np.where(known, errors.residual[:, output], 0)
        scores = residual / np.sqrt(errors.variance[:, output])
        if known.sum() < 8 or not scores.any() or not np.ptp(values[known]):
            continue
        spread = spreads[output] = _spread(values[known] - np.median(values[known]))
        scores /= _spread(scores) * caution
        # Where faults are common, the smaller misses are likely to be faults too.
        are_common = np.mean(np.abs(residual) > _SPREADS * spread) > _COMMON_SHARE
        is_first = np.zeros(rows.length, bool)
        is_first[np.unique(values, return_index=True)[1]] = True
        for side, sign in enumerate((-1, 1)):
            sizes, least = sign * residual, spread * caution * (1 if are_common else _SPREADS)
            suspects = (sign * scores > _DEVIATIONS) & (sizes > least)
            evidence = suspects & ~echoes & (is_first | (sizes < _GROSS * spread))
            if _gather(evidence, places):
                least = _across_gap(sizes, np.median(sizes[evidence]), _TAIL_GAP, _TAIL_GAP)
            elif (tail := _lopsided(np.where(is_first, sign * scores, 0))).any():
                piles = np.isin(values, values[~is_first]) & suspects
                gaps = np.where(piles, _PILE_GAP, _TAIL_GAP)
                least = max(least, _across_gap(sizes, np.median(sizes[tail]), gaps, _TAIL_GAP))
            if np.mean(zeros := suspects & (values == 0)) > _REAL_ZEROS:
                least = max(least, _PILE_GAP * sizes[zeros].max())
            reach[side, output] = least
            suspects &= sizes > least
            outliers |= suspects & ~_confirmed(rows.inputs, values, residual, suspects, spread)
    return outliers, reach, spreads


def share_a_place(cells: np.ndarray, group: np.ndarray) -> bool:
    """Whether these rows have a value or a neighbourhood that no other row has.

    Faults strike at random, so rows that do, and whose targets agree, are no faults.
    """
    if not 2 <= group.sum() <= min(_LARGEST_GROUP, len(group) / 4):
        return False
    own, others = cells[group], cells[~group]
    if ((own == own[0]).all(axis=0) & ~(others == own[0]).any(axis=0)).any():
        return True
    gaps = np.nan_to_num(cells - own[0])
    squares = np.sum(gaps**2 / (gaps.var(axis=0) + 1e-300), axis=1)
    return bool(_ISOLATION**2 * squares[group].max() < squares[~group].min())


def agreeing(values: np.ndarray, value: float, miss: float, spread: float) -> np.ndarray:
    """The `values` that bear out one that missed its prediction by so much.

    None bears out a value such as -9999 or 1e9, which a logger may well write twice.
    """
    is_code = abs(value) >= 99 and not np.log10(abs(value) + 1) % 1
    is_plausible = not is_code and abs(miss) < _LARGEST_REAL_MISS * spread
    return (np.abs(values - value) < abs(miss) / 4) & is_plausible


def _confirmed(
    cells: np.ndarray, values: np.ndarray, residual: np.ndarray, suspects: np.ndarray, spread: float
) -> np.ndarray:
    confirmed = np.zeros(len(values), bool)
    for row in np.flatnonzero(suspects)[: 2 * _LARGEST_GROUP]:
        group = agreeing(values, values[row], residual[row], spread)
        confirmed |= group & share_a_place(cells, group)
    return confirmed


def _caution(rows: int) -> float:
    """Few rows show no pattern, so their outliers must be plainer."""
    return 1 + (48 / rows) ** 2


def _spread(centred: np.ndarray) -> float:
    """A deviation that neither outliers nor a pile of equal values can move."""
    return float(np.median(np.abs(centred[centred != 0])) / 0.6745)


def _across_gap(sizes: np.ndarray, start: float, gaps: Field, last_gap: float) -> float:
    """A size inside the first gap above `start`: where the next is `gaps` times the one before."""
    order = np.flatnonzero(sizes > start)
    order = order[np.argsort(sizes[order])]
    bounds = np.r_[start, sizes[order]] * np.r_[np.broadcast_to(gaps, sizes.shape)[order], last_gap]
    is_gap = np.r_[sizes[order], np.inf] > bounds
    return float(bounds[is_gap.argmax()])


def _lopsided(scores: np.ndarray) -> np.ndarray:
    """The upper tail, from the highest level at which it is clearly heavier than the lower."""
    for level in (_DEVIATIONS, 3, 2):
        above, below = np.sum(scores > level), np.sum(scores < -level)
        if above > 2 * below and bdtrc(above - 1, above + below, 0.5) < 4 * _CHANCE:
            return scores > level
    return np.zeros(len(scores), bool)


def _gather(suspects: np.ndarray, places: np.ndarray) -> bool:
    """Whether half of the suspects lie in a stretch of some column that chance would not give."""
    if (count := int(suspects.sum())) < 2:
        return False
    half, shares = max(count // 2, min(count, 3) - 1), []
    for column in np.nan_to_num(places.T, nan=np.inf):
        own, every = np.sort(column[suspects]), np.sort(column)
        inside = np.searchsorted(every, own[half:], "right") - np.searchsorted(every, own[:-half])
        shares.append(inside.min() / len(every))
    return bool(len(shares) * count * bdtrc(half - 1, count - 1, min(shares)) < 4 * _CHANCE)
