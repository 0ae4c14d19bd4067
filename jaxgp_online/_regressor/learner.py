"""One output of the regressor: when it learns its rows, and when it retunes.

Rows are committed in blocks that end at fixed row counts, so nothing depends on how the caller
cut the stream. The rows since the last block are pending: predictions include them, through `Tip`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from .._stream import update
from . import reservoir, retuning
from .monitor import Monitor
from .reservoir import Sample
from .retuning import Fit
from .settings import Settings, input_spread, target_variance, varies

BLOCK_ROWS = 128
_EARLY_BLOCK_ENDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_RESCALED_ROWS = 256
_YOUNG_ROWS = 512
_LEAST_FADING_GAP = 1024
_BARELY_FADING = 20  # rows of half-life per dictionary point

_thread_pools = functools.cache(ThreadpoolController)


class Learner(NamedTuple):
    """Committed rows. Its arrays are NumPy's, and are never changed once another can see them."""

    fit: Fit | None
    reservoir: Sample
    monitor: Monitor
    count: int  # type: ignore[assignment]
    tuned_at: int  # the count at the last search, or 0
    spread: np.ndarray  # of the inputs at the last tuning, or 0 where constant
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def empty(cls, num_features: int) -> "Learner":
        far = np.full(num_features, np.inf)
        return cls(
            None, reservoir.empty(num_features), Monitor(), 0, 0, np.zeros(num_features), far, -far
        )

    @property
    def next_block(self) -> int:
        """The number of rows in the next block."""
        if self.count >= _EARLY_BLOCK_ENDS[-1]:
            return BLOCK_ROWS - self.count % BLOCK_ROWS
        return next(end for end in _EARLY_BLOCK_ENDS if end > self.count) - self.count


def commit(
    learner: Learner,
    settings: Settings,
    X: np.ndarray,
    y: np.ndarray,
    *,
    retune: bool,
    on_block: Callable[[Learner, int], Any],
) -> tuple[Learner, int]:
    """Learn the whole blocks among these rows. Returns the number of rows that they took."""
    learner, taken = _with_own_reservoir(learner), 0
    while (size := learner.next_block) <= len(y) - taken:
        learner = _learn_block(learner, settings, X[taken : taken + size], y[taken : taken + size])
        if learner.fit is not None and retune and _is_due(learner, settings):
            learner = _tuned(learner, settings)
        elif not learner.tuned_at and learner.count <= _RESCALED_ROWS:
            fit = retuning.rescale(settings, reservoir.filled(learner.reservoir))
            learner = learner._replace(fit=fit)
        taken += size
        on_block(learner, size)
    return _on_host(learner), taken


def tune_now(learner: Learner, settings: Settings, X: np.ndarray, y: np.ndarray) -> Learner:
    """Commit these rows, which fall short of a block, and retune."""
    if len(y):
        learner = _learn_block(_with_own_reservoir(learner), settings, X, y)
    return learner if learner.fit is None else _on_host(_tuned(learner, settings, thorough=True))


def _on_host(learner: Learner) -> Learner:
    fit = learner.fit
    return (
        learner if fit is None else learner._replace(fit=Fit(jax.device_get(fit.state), fit.offset))
    )


def _with_own_reservoir(learner: Learner) -> Learner:
    return learner._replace(reservoir=Sample(*(array.copy() for array in learner.reservoir)))


def _learn_block(learner: Learner, settings: Settings, X: np.ndarray, y: np.ndarray) -> Learner:
    block = Sample(X, y, learner.count + np.arange(len(y)))
    reservoir.add(
        learner.reservoir, block, recent=settings.half_life is not None, seed=settings.seed
    )
    fit, monitor = learner.fit, learner.monitor
    if fit is not None:
        state, info = update(fit.state, X, y - fit.offset)
        residual, variance = y - fit.offset - np.asarray(info.mean), np.asarray(info.variance)
        lost = _is_lost(learner, settings, X, residual)
        age = learner.count - learner.tuned_at
        monitor = monitor.observed(residual, variance, age=age, lost=lost)
        fit = Fit(state, fit.offset)
    return learner._replace(
        fit=fit,
        monitor=monitor,
        count=learner.count + len(y),
        lowest=np.minimum(learner.lowest, X.min(axis=0)),
        highest=np.maximum(learner.highest, X.max(axis=0)),
    )


def _is_lost(learner: Learner, settings: Settings, X: np.ndarray, residual: np.ndarray) -> bool:
    """Whether these rows lie beyond all earlier ones, and are predicted poorly."""
    if settings.half_life is not None and settings.half_life < _BARELY_FADING * settings.capacity:
        return False
    beyond = ((learner.lowest > X) | (learner.highest < X)).any(axis=1)
    if learner.count <= settings.capacity or beyond.mean() < 0.5:
        return False
    chance = target_variance(reservoir.filled(learner.reservoir).y)
    return bool(np.mean(residual**2) > max(0.5 * chance, 2 * learner.monitor.expected))


def _is_due(learner: Learner, settings: Settings) -> bool:
    """Retune when the stream has doubled, and sooner if it is young or has changed."""
    gap = learner.count - learner.tuned_at
    if gap >= learner.tuned_at / (3 if learner.count <= _YOUNG_ROWS else 1):
        return True
    if settings.half_life is not None:
        usual = max(_LEAST_FADING_GAP, 5 * settings.half_life)
        return gap >= usual or (gap >= usual / 4 and _has_changed(learner))
    return gap >= learner.tuned_at / 5 and _has_changed(learner)


def _has_changed(learner: Learner) -> bool:
    woken = (learner.spread == 0) & varies(np.stack([learner.lowest, learner.highest]))
    return learner.monitor.drifted or bool(woken.any())


def _tuned(learner: Learner, settings: Settings, *, thorough: bool = False) -> Learner:
    assert learner.fit is not None
    sample = reservoir.filled(learner.reservoir)
    spread = np.where(varies(sample.X), input_spread(sample.X), 0)
    # With a half-life, the reservoir may have lost the rows in which a column varied.
    spread = np.where(
        varies(np.stack([learner.lowest, learner.highest])) & (spread == 0), 1, spread
    )
    drifted = thorough or learner.monitor.drifted or bool((spread > 1.5 * learner.spread).any())
    novelty = 1.0 if thorough else 1 - learner.tuned_at / learner.count
    with _thread_pools().limit(limits=1, user_api="blas"):  # or its threads fight XLA's
        fit = retuning.retune(settings, learner.fit, sample, learner.count, novelty, drifted)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(fit))):
        fit = learner.fit
    monitor = learner.monitor.retuned(retuning.expected_error(settings, fit, sample))
    return learner._replace(fit=fit, monitor=monitor, tuned_at=learner.count, spread=spread)
