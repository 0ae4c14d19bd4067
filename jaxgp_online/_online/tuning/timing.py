"""Which column is the time, and which columns tell the series apart."""

from typing import NamedTuple

import numpy as np

from ..._base.rows import Rows
from ..._frames import times
from ..._frames.cells import CATEGORY, DATE, DURATION, NUMBER
from ..._history.kept import are_sorted
from ..model.inputs import series_keys
from ..settings import AUTO, ROWS, Settings

_LEAST_TIMES, _LEAST_RISES = 4, 7  # that a column shows, so that it did not rise by chance
_MOST_KEY_COLUMNS, _MOST_TRIED_COLUMNS = 3, 16
_SERIAL_LAGS = (1, 8, 64)  # the lengths of the runs whose means are compared

Time = int | str | None  # a column's position, ROWS, or None


def time_of(settings: Settings, rows: Rows, is_stream: bool, in_use: int | None) -> Time:
    """For rows in the order of their coming. A column that is `in_use` may have had late rows."""
    if settings.time != AUTO:
        return settings.given_time
    if settings.kernel is not None:  # it was written for all of the columns
        return None
    kinds, cells = np.array(settings.inputs.kinds, str), rows.inputs
    dates = [int(j) for j in np.flatnonzero(kinds == DATE) if _distinct(cells[:, j]) > 1]
    if in_use is not None and (kinds[in_use] == DATE or not dates):
        return in_use
    keys = [np.zeros(rows.length), *cells[:, kinds == CATEGORY].T[:_MOST_TRIED_COLUMNS]]
    if len(keys) > 2:
        keys.append(series_keys(cells, tuple(np.flatnonzero(kinds == CATEGORY).tolist())))
    columns = dates or np.flatnonzero(np.isin(kinds, [NUMBER, DURATION])).tolist()
    rising = _never_falling(cells, columns, keys)
    if rising or dates:
        return max(rising or dates, key=lambda column: _distinct(cells[:, column]))
    # Rows sorted by their target would look like a trend.
    return ROWS if is_stream and not are_sorted(rows.targets).any() else None


def moments_of(settings: Settings, rows: Rows, time: Time) -> np.ndarray:
    """Each row's time in its own units, or NaN."""
    if not isinstance(time, int):
        return rows.numbers.astype(float)
    cells = rows.inputs[:, time]
    return times.unpacked(cells)[0] if settings.inputs.kinds[time] == DATE else cells


class Serial(NamedTuple):
    """How far residuals follow each other in time, within the series that show that best."""

    columns: tuple[int, ...]  # that name the series
    score: float  # in standard errors, which independent residuals keep below about 3

    @classmethod
    def of(
        cls, settings: Settings, cells: np.ndarray, moments: np.ndarray, residuals: np.ndarray
    ) -> "Serial":
        """Columns are added for as long as a row's predecessor comes to say more of it."""
        order = np.argsort(moments, kind="stable")
        cells = cells[order]
        ranks = np.argsort(np.argsort(residuals[order]))  # which no outlier can sway
        centred = (ranks - ranks.mean()) / (ranks.std() or 1)

        def score(columns: tuple[int, ...]) -> float:
            keys = series_keys(cells, columns)
            order = np.argsort(keys, kind="stable")
            values, keys = centred[order], keys[order]
            follows = keys[1:] == keys[:-1]
            return float(values[1:] @ (values[:-1] * follows) / len(values) ** 0.5)

        kinds = np.array(settings.inputs.kinds, str)
        tried = np.flatnonzero(kinds == CATEGORY).tolist()[:_MOST_TRIED_COLUMNS]
        best = cls((), -np.inf)
        for _ in range(min(len(tried), _MOST_KEY_COLUMNS)):
            options = [(*best.columns, column) for column in tried if column not in best.columns]
            columns = max(options, key=score)
            if score(columns) <= best.score + 1:
                break
            best = cls(columns, score(columns))
        overall = max(_run_score(centred, length) for length in _SERIAL_LAGS)
        return cls(best.columns if best.score > 3 else (), max(best.score, overall))


def _run_score(values: np.ndarray, length: int) -> float:
    """The correlation of each value with the mean of the `length` before it, in standard errors."""
    sums = np.cumsum(np.r_[np.zeros(length + 1), values[:-1]])
    before = sums[length:] - sums[:-length]
    return float(values @ before / (len(values) * length) ** 0.5)


def _never_falling(cells: np.ndarray, columns: list[int], keys: list[np.ndarray]) -> list[int]:
    """Those of the `columns` that never fall among the rows that share one of the `keys`."""
    for key in keys:
        order = np.argsort(key, kind="stable")
        steps = np.diff(cells[:, columns][order], axis=0)[np.diff(key[order]) == 0]
        rises = (steps > 0).sum(axis=0)
        places = np.flatnonzero(~(steps < 0).any(axis=0) & (len(steps) >= _LEAST_RISES))
        found = [columns[j] for j in places if _is_no_chance(rises[j], cells[:, columns[j]])]
        if found:
            return found
    return []


def _is_no_chance(rises: int, cells: np.ndarray) -> bool:
    """A column with few values, such as some years, need only rise through them all."""
    count = _distinct(cells)
    return count >= _LEAST_TIMES and rises >= min(_LEAST_RISES, count - 1)


def _distinct(cells: np.ndarray) -> int:
    return len(np.unique(cells[~np.isnan(cells)]))
