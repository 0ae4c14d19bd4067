"""One output of the regressor: when it learns its rows, and when it retunes.

Rows are committed in blocks that end at fixed row counts, so nothing depends on how the caller
cut the stream. The rows since the last block are pending: `Output` holds them.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from .._base.blas import one_blas_thread
from .._base.control import compiled
from .._base.rows import Rows
from .._methods import Layout
from .._tuning.reservoir import Reservoir
from .._verbs.stream import stream
from . import retuning
from .monitor import Monitor
from .retuning import Fit
from .settings import Settings, target_variance, varies

RESERVOIR_ROWS = 16_384
_BLOCK_ROWS = 128
_EARLY_BLOCK_ENDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_RESCALED_ROWS = 256  # after which the moments of the rows have settled
_YOUNG_ROWS = 512  # up to which a tuning is cheap, and soon out of date
_LEAST_FADING_GAP = 1024  # so that a short half-life does not spend all of its time tuning
_BARELY_FADING = 20  # rows of half-life per dictionary point

_offer = compiled(Reservoir.offer, static=(2,), threads=False)


class Learner(NamedTuple):
    """Committed rows. Between calls its arrays are NumPy's."""

    fit: Fit | None
    reservoir: Reservoir
    monitor: Monitor
    tuned_at: int  # the rows seen at the last search, or 0
    input_scale: np.ndarray  # the inputs' deviations at the last tuning, or 0 where constant
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def empty(cls, num_features: int) -> "Learner":
        far = np.full(num_features, np.inf)
        reservoir = Reservoir.empty(RESERVOIR_ROWS, Layout(num_features, (), np.float64))
        return cls(None, reservoir, Monitor(), 0, np.zeros(num_features), far, -far)

    @property
    def seen(self) -> int:
        return int(self.reservoir.offered)

    @property
    def next_block(self) -> int:
        """The number of rows in the next block."""
        if (seen := self.seen) >= _EARLY_BLOCK_ENDS[-1]:
            return _BLOCK_ROWS - seen % _BLOCK_ROWS
        return next(end for end in _EARLY_BLOCK_ENDS if end > seen) - seen


def commit(
    learner: Learner, settings: Settings, table: np.ndarray, retune: bool, on_block: Callable
) -> Learner:
    """Learn the whole blocks among the rows of `table`, each of which has its target last."""
    while (size := learner.next_block) <= len(table):
        learner, table = _learn_block(learner, settings, table[:size]), table[size:]
        if learner.fit is not None and retune and _is_due(learner, settings):
            learner = _tuned(learner, learner.fit, settings)
        elif not learner.tuned_at and learner.seen <= _RESCALED_ROWS:
            learner = learner._replace(fit=retuning.rescale(settings, learner.reservoir.kept()))
        on_block(learner, size)
    return jax.device_get(learner)


def tune_now(learner: Learner, settings: Settings, table: np.ndarray) -> Learner:
    """Commit these rows, which fall short of a block, and retune."""
    if len(table):
        learner = _learn_block(learner, settings, table)
    if learner.fit is not None:
        learner = _tuned(learner, learner.fit, settings, thorough=True)
    return jax.device_get(learner)


def _learn_block(learner: Learner, settings: Settings, table: np.ndarray) -> Learner:
    block, fit, monitor = Rows.of(table[:, :-1], table[:, -1]), learner.fit, learner.monitor
    recent, X = settings.half_life is not None, block.inputs
    reservoir = _offer(learner.reservoir, block.padded(_BLOCK_ROWS), recent, settings.seed)
    if fit is not None:
        centred = retuning.less(block, fit.offset)
        state, info = stream(fit.state, centred)
        residual, variance = centred.targets - np.asarray(info.mean), np.asarray(info.variance)
        lost, age = _is_lost(learner, settings, X, residual), learner.seen - learner.tuned_at
        monitor = monitor.observed(residual, variance, age=age, lost=lost)
        fit = Fit(state, fit.offset)
    lowest, highest = np.minimum(learner.lowest, X.min(0)), np.maximum(learner.highest, X.max(0))
    return Learner(fit, reservoir, monitor, learner.tuned_at, learner.input_scale, lowest, highest)


def _is_lost(learner: Learner, settings: Settings, X: np.ndarray, residual: np.ndarray) -> bool:
    """Whether these rows lie beyond all earlier ones, and are predicted poorly."""
    if settings.half_life is not None and settings.half_life < _BARELY_FADING * settings.capacity:
        return False
    beyond = ((learner.lowest > X) | (learner.highest < X)).any(axis=1)
    if learner.seen <= settings.capacity or beyond.mean() < 0.5:
        return False
    chance = target_variance(learner.reservoir.kept().targets)
    return bool(np.mean(residual**2) > max(0.5 * chance, 2 * learner.monitor.expected))


def _is_due(learner: Learner, settings: Settings) -> bool:
    """Retune when the stream has doubled, and sooner if it is young or has changed."""
    gap = learner.seen - learner.tuned_at
    if gap >= learner.tuned_at / (3 if learner.seen <= _YOUNG_ROWS else 1):
        return True
    woken = ((learner.highest > learner.lowest) & (learner.input_scale == 0)).any()
    changed = learner.monitor.drifted or bool(woken)
    if settings.half_life is not None:
        usual = max(_LEAST_FADING_GAP, 5 * settings.half_life)
        return gap >= usual or (gap >= usual / 4 and changed)
    return gap >= learner.tuned_at / 5 and changed


def _tuned(learner: Learner, old: Fit, settings: Settings, *, thorough: bool = False) -> Learner:
    rows = learner.reservoir.kept()
    # With a half-life, the reservoir may have lost the rows in which a column varied.
    scale = np.where(varies(rows.inputs), rows.inputs.std(axis=0), learner.highest > learner.lowest)
    drifted = thorough or learner.monitor.drifted or bool((scale > 1.5 * learner.input_scale).any())
    novelty = 1.0 if thorough else 1 - learner.tuned_at / learner.seen
    with one_blas_thread():
        fit = retuning.retune(settings, old, learner.reservoir, novelty, drifted)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(fit))):
        fit = old
    monitor = learner.monitor.retuned(retuning.expected_error(settings, fit, rows))
    return learner._replace(fit=fit, monitor=monitor, tuned_at=learner.seen, input_scale=scale)
