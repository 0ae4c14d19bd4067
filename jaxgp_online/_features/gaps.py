"""Which columns say something about the target by being missing."""

import numpy as np

from .._base.rows import Rows

_LEAST_ROWS = 3  # with and without a gap
_LEAST_NEW_ROWS = 16  # with a gap, to be worth a retuning
_LEAST_SCORE = 2.5  # standard errors; a needless feature costs little
_MOST_FLAGGED, _MOST_REGRESSORS = 32, 100


def telling(
    rows: Rows, allowed: np.ndarray, ordered: np.ndarray
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the `allowed` columns: those whose gaps tell, and those with too few gaps to judge."""
    missing = np.isnan(rows.inputs)
    counts = missing.sum(axis=0)
    whole = tuple(np.flatnonzero(allowed & (counts < _LEAST_ROWS)).tolist())
    tried = np.flatnonzero(allowed & (np.minimum(counts, len(missing) - counts) >= _LEAST_ROWS))
    if not tried.size:
        return (), whole
    # Columns that are missing together need one feature.
    patterns = np.packbits(missing[:, tried], 0)
    firsts = np.unique(patterns, axis=1, return_index=True)[1]
    tried = np.sort(tried[firsts])
    X = _standardised(rows.inputs[:, ordered][:, :_MOST_REGRESSORS])
    y, flags = _standardised(rows.targets[:, None]), _standardised(missing[:, tried] * 1.0)
    # What the other inputs explain would hide a gap's effect.
    design = np.column_stack([X, X**2 - np.mean(X**2, axis=0)])
    ridge = design.T @ design + np.eye(design.shape[1]) * design.shape[1]
    rest = _standardised(y - design @ np.linalg.solve(ridge, design.T @ y))
    # A gap may shift the target, or change how it depends on another input.
    shifts, slopes = flags.T @ rest, (flags * rest).T @ X
    spread = np.sqrt((flags**2 * rest**2).T @ X**2) + 1e-12
    chance = np.sqrt(2 * np.log(X.shape[1]))  # the largest of so many slopes
    scores = np.maximum(
        np.abs(shifts[:, 0]) / len(y) ** 0.5, np.abs(slopes / spread).max(axis=1) - chance / 2
    )
    best = np.argsort(-scores, kind="stable")[:_MOST_FLAGGED]
    best = best[scores[best] > _LEAST_SCORE]
    return tuple(np.sort(tried[best]).tolist()), whole


def are_common(cells: np.ndarray) -> bool:
    return bool((np.isnan(cells).sum(axis=0) >= _LEAST_NEW_ROWS).any())


def _standardised(X: np.ndarray) -> np.ndarray:
    """With gaps at the mean."""
    present = np.maximum((~np.isnan(X)).sum(axis=0), 1)
    centred = np.nan_to_num(X - np.nansum(X, axis=0) / present)
    return centred / (np.sqrt(np.mean(centred**2, axis=0)) + 1e-300)
