"""Compiling ahead, by tuning on made-up rows and learning them."""

import numpy as np

from .._history.kept import Kept
from .output import Output
from .screening import Occasion
from .settings import Settings
from .tuning import tune


def rehearse(output: Output, settings: Settings) -> None:
    """The rows are the kept ones again, so their features have the same shapes."""
    rng, kept = np.random.default_rng(0), output.kept.rows
    rows = kept.take(np.resize(np.unique(kept.targets[:, 0], return_index=True)[1][:128], 128))
    cells = np.where(np.isnan(rows.inputs), np.fmax.reduce(kept.inputs), rows.inputs)
    y = rows.targets if settings.classifies else rng.normal(size=rows.targets.shape)
    made_up = Kept.of(rows._replace(inputs=cells, targets=y, numbers=np.arange(128)), y[:, 0])
    for half_life in [None, 100.0] if settings.given_half_life is None else [settings.half_life]:
        trial = tune(settings, made_up, Occasion(half_life=half_life)).trial
        data = trial.rows._replace(inputs=trial.fit.mapped(trial.rows.inputs))
        for count in (1, 64, 128):
            trial.posterior.learn(data.take(slice(count)))[0].forecast(data.inputs[:count])
