"""All that an estimator has learnt, as one immutable value."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .._base.parameters import warn
from .._features.categories import Categories
from .._features.encoding import Encoding
from .._frames.columns import Columns
from .._storage.records import STATES, Record
from . import limits
from .baseline import Baseline, Trend
from .fit import Fit
from .kept import Kept
from .learner import CHANGED, LOST, OUTLIER, Learner
from .link import Link
from .monitor import Monitor
from .neighbours import Correction
from .outliers import Fence
from .output import Output
from .settings import Settings

_WARNINGS = {
    OUTLIER: "A row holds a value far from all the others, such as a sensor's sentinel. It is set "
    "aside, as later ones will be without a word; `n_outliers_` counts them. If such values are "
    "real, set `robust=False`.",
    LOST: "Recent rows keep falling outside the dictionary, which is full, and it predicts them "
    'poorly. That happens when an input is time or the stream drifts. Set `half_life="auto"`, or '
    "a shorter half-life in rows, so that stale points give way.",
    CHANGED: "Recent rows keep contradicting what the model was sure of, so the stream has "
    'probably changed. Old rows still count as much as new ones: set `half_life="auto"` to forget '
    "them. If the table is merely sorted, shuffle it or ignore this.",
}


class Learnt(NamedTuple):
    """A call builds a new one and puts it in place at once, so no failure leaves half of one."""

    settings: Settings
    inputs: Columns
    targets: Columns
    outputs: tuple[Output, ...]
    warned: tuple[str, ...] = ()
    classes: tuple[Hashable, ...] = ()  # a classifier's labels
    class_weights: np.ndarray = np.zeros(0)

    @classmethod
    def empty(cls, settings: Settings, inputs: Columns, targets: Columns) -> "Learnt":
        limits.check_size(settings, inputs.width, targets.width)
        width = targets.width if settings.shared else 1
        learner = Learner.empty(settings.reservoir_size, inputs.width, (width,) * (width > 1))
        no_rows = np.zeros((0, inputs.width + width + 1))
        outputs = tuple(Output(learner, no_rows) for _ in range(targets.width // width))
        return cls(settings, inputs, targets, outputs)

    @property
    def task(self) -> Settings:
        return self.settings._replace(inputs=self.inputs)

    def with_rows(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, retune: Any, progress: bool
    ) -> "Learnt":
        parts, warned = np.split(y, len(self.outputs), axis=1), self.warned
        present = [~np.isnan(part).any(axis=1) & (weights > 0) for part in parts]
        bar = tqdm(total=int(np.sum(present)), unit="row") if progress else None

        def sound(alarms: Sequence[str]) -> None:
            nonlocal warned
            for alarm in alarms:
                if alarm not in warned:
                    warned += (alarm,) if alarm == OUTLIER else (LOST, CHANGED)  # one remedy
                    warn(_WARNINGS[alarm])

        def on_block(learner: Learner, size: int) -> None:
            if bar is not None:
                bar.update(min(size, bar.total - bar.n))
            sound(learner.alarms)

        outputs = tuple(
            output.learnt(self.task, np.column_stack([X, part, weights])[rows], retune, on_block)
            for output, part, rows in zip(self.outputs, parts, present, strict=True)
        )
        if bar is not None:
            bar.update(bar.total - bar.n)  # the pending rows
            bar.close()
        return self._replace(outputs=outputs, warned=warned)

    def grown(self, keys: Sequence[Hashable]) -> "Learnt":
        """With further columns, which the rows so far lack."""
        limits.check_size(self.settings, self.inputs.width + len(keys), self.targets.width)
        outputs = tuple(output.widened(len(keys)) for output in self.outputs)
        return self._replace(inputs=self.inputs.grown(keys), outputs=outputs)


RECORDS = STATES | {
    "Learnt": Record.of(Learnt, "settings inputs targets outputs warned classes class_weights"),
    "Settings": Record.of(
        Settings,
        "method capacity kernel half_life seed robust shared n_neighbors reservoir_size classifies",
    ),
    "Columns": Record.of(Columns, "width labels kinds has_grown"),
    "Output": Record.of(Output, "learner pending"),
    "Learner": Record.of(
        Learner,
        "fit kept monitor tuned_at input_scale lowest highest fence correction scores link "
        "forgotten outlier_count alarms",
    ),
    "Kept": Record.of(Kept, "sample newest outliers"),
    "Fit": Record.of(Fit, "state baseline encoding"),
    "Baseline": Record.of(Baseline, "offset scale trend classes"),
    "Trend": Record.of(Trend, "slopes origin lowest highest"),
    "Encoding": Record.of(
        Encoding, "kinds means deviation costs precision categories cycles until absent"
    ),
    "Categories": Record.of(Categories, "codes effects places"),
    "Monitor": Record.of(
        Monitor,
        "calibration error expected lost_blocks usual least surprising_blocks was_sure record",
    ),
    "Fence": Record.of(Fence, "low high reach run last"),
    "Correction": Record.of(
        Correction, "rates shapes noise trust levels prior_rows usual_variance least_noise"
    ),
    "Link": Record.of(Link, "slopes biases floors"),
}
