"""Compiling ahead, by tuning on made-up rows and predicting them."""

import numpy as np

from ..._history.kept import Kept
from ..settings import Settings
from ..tuning.tune import tune
from ..tuning.views import Request
from .output import Output

_ROWS = 128


def rehearse(output: Output, settings: Settings) -> None:
    """The rows are the kept ones again, so their features have the same shapes."""
    if settings.kernel is None and settings.method == "sogp":  # which compiles nothing
        return
    rng, kept = np.random.default_rng(0), output.kept.rows
    distinct = np.unique(kept.targets[:, 0], return_index=True)[1]
    rows = kept.take(np.resize(distinct[:_ROWS], _ROWS))
    cells = np.where(np.isnan(rows.inputs), np.fmax.reduce(kept.inputs), rows.inputs)
    y = rows.targets if settings.classifies else rng.normal(size=rows.targets.shape)
    made_up = Kept.of(rows._replace(inputs=cells, targets=y, numbers=np.arange(_ROWS)), y[:, 0])
    for half_life in [None, 100.0] if settings.given_half_life is None else [settings.half_life]:
        candidate = tune(settings, made_up, Request(half_life=half_life)).candidate
        for count in (1, 64, _ROWS):
            candidate.model.features.dictionary.cross(
                np, np.resize(candidate.training.inputs.X, (count, candidate.training.inputs.width))
            )
