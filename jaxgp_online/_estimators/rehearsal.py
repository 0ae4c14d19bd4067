"""Compiling ahead: a scratch output learns made-up rows, of the shapes that the real one has."""

from collections.abc import Sequence

import numpy as np

from .._base.host import on_host
from .._frames.cells import CATEGORY, UNKNOWN
from .._verbs.bulk import absorb
from .._verbs.transfer import rebase
from . import schedule
from .baseline import MOST_CLASSES
from .correcting import neighbour_count
from .fit import streamed
from .kept import BLOCK_ROWS
from .learner import Learner
from .output import Output
from .settings import AUTO, Settings

# One for each length that the exact search is compiled for, and one for the sparse search.
_STAGES = (32, 2 * BLOCK_ROWS, 4 * BLOCK_ROWS, 6 * BLOCK_ROWS)
_BATCHES = (1, 8, 64, 512)


@on_host()
def rehearse(real: Sequence[Output], settings: Settings) -> None:
    learner, rng = real[0].learner, np.random.default_rng(0)
    width, outputs = len(learner.lowest), learner.kept.newest.rows.targets.shape[1:]
    classes = None if learner.fit is None else learner.fit.baseline.classes
    table = _made_up(settings, outputs, 0 if classes is None else len(classes), rng)
    count = neighbour_count(settings)
    for half_life in (None, 900.0) if settings.half_life == AUTO else (settings.half_life,):
        fixed = settings._replace(half_life=half_life, n_neighbors=count)
        scratch = Learner.empty(settings.reservoir_size, width, outputs)
        for end in _STAGES:
            scratch = scratch.keeping(fixed, scratch.rows_of(table[scratch.seen : end]))
            skipped = 0 if end == _STAGES[-1] else len(table) ** 2  # the correction has one shape
            scratch = schedule.tuned(scratch, fixed, thorough=True, rows_to_come=skipped)
        output = Output(scratch, table[:0])
        _exercise(output, fixed, table[_STAGES[-1] :], width)
        state, rows = output.fit.state, output.fit.prepared(scratch.rows_of(table[:2]))
        if settings.method == "sogp" and half_life is None:  # rows may come to have weights
            for weights in (None, rows.weights):
                absorb(state, rows.inputs, rows.targets, weights)
        else:  # a stream that outgrows its reservoir is moved
            rebase(state, state.model)
    for output in real:
        if output.learner.fit is not None:
            output.predictor(settings)


def _exercise(output: Output, settings: Settings, table: np.ndarray, width: int) -> None:
    predictor = output.predictor(settings)
    for count in range(3):
        predictor.predict_one(table[:count], table[0, :width])
    for count in _BATCHES:
        predictor.predict(table[: BLOCK_ROWS // 2], np.resize(table[:, :width], (count, width)))
    streamed(output.fit.state, output.fit.prepared(output.learner.rows_of(table[:1])))


def _made_up(
    settings: Settings, outputs: tuple[int, ...], classes: int, rng: np.random.Generator
) -> np.ndarray:
    kinds, count = np.array(settings.inputs.kinds, str), _STAGES[-1] + BLOCK_ROWS
    cells = rng.normal(size=(count, len(kinds)))
    signal = np.sin(cells[:, :1].sum(axis=1, keepdims=True))
    targets = signal + rng.normal(size=(count, *(outputs or (1,))))
    if settings.classifies:
        targets = np.arange(count) % np.clip(classes, 2, MOST_CLASSES)
    cells[:, kinds == CATEGORY] = np.sign(cells[:, kinds == CATEGORY]) + 1
    cells[:, kinds == UNKNOWN] = np.nan
    return np.column_stack([cells, targets, np.ones(count)])
