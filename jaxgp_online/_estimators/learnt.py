"""All that a regressor has learnt, as one immutable value."""

from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .._base.validation import warn
from .._storage import pickles, upgrades
from .._storage.records import STATES, Record, build, describe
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
        outputs = tuple(Output.empty(inputs.width) for _ in range(targets.width))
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

        tables = (
            np.column_stack([X, column])[rows] for rows, column in zip(present.T, y.T, strict=True)
        )
        outputs = tuple(
            output.learnt(self.settings, table, retune, on_block)
            for output, table in zip(self.outputs, tables, strict=True)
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
    "Learner": Record.of(
        Learner, "fit reservoir monitor tuned_at lowest highest", spread="input_scale"
    ),
    "Fit": Record.of(Fit, "state offset"),
    "Monitor": Record.of(Monitor, "calibration error expected lost_blocks"),
}


def for_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, with what it has learnt as a versioned document."""
    if "_learnt" not in attributes:
        return attributes
    return attributes | {"_learnt": (upgrades.VERSION, describe(attributes["_learnt"], RECORDS))}


def from_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(attributes)
    if "_outputs" in attributes:
        attributes["_learnt"] = 1, pickles.learnt_from_1(attributes)
    if "_learnt" in attributes:
        version, document = attributes["_learnt"]
        attributes["_learnt"] = build(upgrades.upgrade(document, version), RECORDS)
    return attributes
