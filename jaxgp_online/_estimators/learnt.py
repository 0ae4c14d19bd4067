"""All that a regressor has learnt, as one immutable value."""

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from .._base.parameters import warn
from .._storage.records import STATES, Record
from .columns import Columns
from .learner import Fit, Learner
from .monitor import Monitor
from .output import Output
from .settings import Settings

_LOST = (
    "Recent rows keep falling outside the dictionary, which is full, and are predicted poorly. "
    "That happens when an input is time or the stream drifts. Set `half_life` (in rows), or "
    "shorten it, so that stale points give way."
)


class Learnt(NamedTuple):
    """A call builds a new one and puts it in place at once, so no failure leaves half of one."""

    settings: Settings
    inputs: Columns
    targets: Columns
    outputs: tuple[Output, ...]
    warned: bool = False

    @classmethod
    def empty(cls, settings: Settings, inputs: Columns, targets: Columns) -> "Learnt":
        learner, no_rows = Learner.empty(inputs.width), np.zeros((0, inputs.width + 1))
        outputs = tuple(Output(learner, no_rows) for _ in range(targets.width))
        return cls(settings, inputs, targets, outputs)

    def with_rows(self, X: np.ndarray, y: np.ndarray, retune: bool, progress: bool) -> "Learnt":
        present, warned = ~np.isnan(y), self.warned
        bar = tqdm(total=int(present.sum()), unit="row") if progress else None

        def on_block(learner: Learner, size: int) -> None:
            nonlocal warned
            if bar is not None:
                bar.update(min(size, bar.total - bar.n))
            if learner.monitor.is_lost and not warned:
                warned = True
                warn(_LOST)

        outputs = tuple(
            output.learnt(self.settings, np.column_stack([X, column])[rows], retune, on_block)
            for output, column, rows in zip(self.outputs, y.T, present.T, strict=True)
        )
        if bar is not None:
            bar.update(bar.total - bar.n)  # the pending rows
            bar.close()
        return self._replace(outputs=outputs, warned=warned)


RECORDS = STATES | {
    "Learnt": Record.of(Learnt, "settings inputs targets outputs warned"),
    "Settings": Record.of(Settings, "method capacity kernel half_life seed"),
    "Columns": Record.of(Columns, "width labels"),
    "Output": Record.of(Output, "learner pending"),
    "Learner": Record.of(Learner, "fit reservoir monitor tuned_at input_scale lowest highest"),
    "Fit": Record.of(Fit, "state offset"),
    "Monitor": Record.of(Monitor, "calibration error expected lost_blocks"),
}
