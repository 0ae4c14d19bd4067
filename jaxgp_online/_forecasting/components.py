"""A series' values as a sum of its trend, seasons, cycle, inputs, events and the rest."""

import numpy as np

from .fit import Fit
from .kalman import System
from .views import Past


def components_of(fit: Fit, past: Past) -> dict[str, np.ndarray]:
    """They add up to the values, also where the seasons multiply."""
    past = past.where(past.valid & ~np.isnan(past.y))
    view, blocks = fit.views[0].refiltered(past)
    system, parts = System.of(view.prior), view.prior.parts()
    shares = system.smoothed(blocks, view.features(past))
    owners = np.repeat([name for name, _ in parts], [count for _, count in parts])
    # A level that forgets within a fraction of a season is no trend.
    is_brief = (owners == "trend") & (system.rates * max(fit.periods, default=4) > 4)
    names = list(dict.fromkeys(owners.tolist()))
    parts_of_z = shares @ ((owners[:, None] == names) & ~is_brief[:, None])
    totals = view.scale.restored(np.cumsum(parts_of_z, axis=1))
    if fit.calendar.events:
        names.append("events")
        effect = fit.calendar.effect_at(past.dates, len(past.y))
        totals = np.column_stack([totals, effect.applied(totals[:, -1])])
    columns = np.diff(np.column_stack([totals, past.y]), prepend=0).T
    return dict(zip([*names, "rest"], columns, strict=True))
