"""Tuning each view of a series, and weighing them by their likelihood."""

import numpy as np

from .prior import Prior
from .search import Sample, climb
from .views import Past, Scale, View

# Growth seldom stays exponential, so the plain view keeps its half until logs lead by about this
# log likelihood a row. Logs, whose trend is the bolder, give way to a small lead in all.
_CLEAR_ROW_LEAD, _CLEAR_LEAD = 2.0, 12.0
_LEAST_WEIGHT = 0.05
_ROOT_OFFSET = 0.01  # of the mean; the root's slope is infinite at 0
_CYCLE_NATS = 5.0


def scales_for(y: np.ndarray, is_demand: bool) -> list[Scale]:
    """The plain one, and logs or, if there are zeros, square roots."""
    if is_demand or not 0 <= y.min() < y.max():
        return [Scale(None)]
    bent = Scale(0.0) if y.min() else Scale(_ROOT_OFFSET * float(y.mean()), is_root=True)
    return [Scale(None), bent]


def tuned_view(
    scale: Scale, prior: Prior, past: Past, sample: Sample, shifts: tuple[float, ...]
) -> tuple[View, float]:
    """From the `prior`'s hyperparameters on, with its loss on the series' own values."""
    view = with_shifts(View(scale, prior), past, shifts)
    some = past.take(sample.rows)
    prior, loss = climb(view.prior, sample, view.features(some), view.z(some))
    return view._replace(prior=prior), loss + view.scale.log_stretch(some.y)


def with_shifts(view: View, past: Past, shifts: tuple[float, ...], rescales: bool = True) -> View:
    ordinary, scale = past.take(past.valid), view.scale
    if rescales:
        scale = scale.suited(ordinary.y, np.searchsorted(shifts, ordinary.times, "right"))
    variance = 1 + float(np.ptp(scale.standardised(ordinary.y))) ** 2
    prior = view.prior._replace(shifts=tuple((time, variance) for time in shifts))
    return view._replace(scale=scale, prior=prior)


def tuned_views(
    scales: list[Scale], prior: Prior, past: Past, sample: Sample, shifts: tuple[float, ...]
) -> tuple[list[View], float]:
    """Those that are likely enough, the likelier first, and its loss."""
    tuned = []
    for scale in scales:
        tuned.append(tuned_view(scale, prior, past, sample, shifts))
        prior = tuned[-1][0].prior  # the next starts where this ended, which is near
    tuned.sort(key=lambda pair: pair[1])
    (best, least), (other, loss) = tuned[0], tuned[-1]
    clear = _CLEAR_LEAD if best.scale.offset is None else _CLEAR_ROW_LEAD * len(sample.rows)
    share = float(np.exp(-(((loss - least) / clear) ** 4)) / 2)
    if share < _LEAST_WEIGHT or len(tuned) == 1:
        return [best], least
    return [best._replace(weight=1 - share), other._replace(weight=share)], least


def prior_with_cycle(
    view: View, loss: float, rival: Prior, past: Past, sample: Sample
) -> Prior | None:
    """The `rival`, which has a cycle, once tuned, if it is clearly likelier than the `view`."""
    shifts = tuple(time for time, _ in view.prior.shifts)
    tuned, new_loss = tuned_view(view.scale, rival, past, sample, shifts)
    return tuned.prior if new_loss < loss - _CYCLE_NATS else None
