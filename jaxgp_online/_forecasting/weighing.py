"""Tuning each view of a series, and weighing them by their likelihood."""

import numpy as np

from .cycles import cycle_in
from .growth import levelling_in
from .periods import is_usual
from .prior import Prior
from .search import Sample, climb
from .views import Past, Scale, View

# Growth seldom stays exponential, so in a short series the plain view keeps its half until logs
# lead by about this log likelihood a row. Otherwise a small lead in all is enough.
_CLEAR_ROW_LEAD, _CLEAR_LEAD = 2.0, 12.0
_LEAST_WEIGHT = 0.05
_LEAST_BENT_ROWS = 8  # fewer cannot tell the views apart
_ROOT_OFFSET = 0.01  # of the mean; the root's slope is infinite at 0
_CYCLE_NATS, _LEVELLING_NATS = 6.0, 3.0  # that each must gain


def scales_for(y: np.ndarray, is_demand: bool) -> list[Scale]:
    """The plain one, and logs or, if there are zeros, square roots."""
    if is_demand or len(y) < _LEAST_BENT_ROWS or not 0 <= y.min() < y.max():
        return [Scale(None)]
    bent = Scale(0.0) if y.min() else Scale(_ROOT_OFFSET * float(y.mean()), is_root=True)
    return [Scale(None), bent]


def tuned_view(
    scale: Scale, prior: Prior, past: Past, sample: Sample, shifts: tuple[float, ...]
) -> tuple[View, float]:
    """From the `prior`'s hyperparameters on, with its loss on the series' own values."""
    view = with_shifts(View(scale, prior), past, shifts)
    if prior.levelling:  # whose shape depends on the scale
        rows = past.take(past.valid)
        levelling = levelling_in(rows.times, view.z(rows))[0]
        view = view._replace(prior=view.prior._replace(levelling=levelling))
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
    is_bold = best.scale.offset is not None and not prior.is_detailed
    clear = _CLEAR_ROW_LEAD * len(sample.rows) if is_bold else _CLEAR_LEAD
    share = float(np.exp(-(((loss - least) / clear) ** 4)) / 2)
    if share < _LEAST_WEIGHT or len(tuned) == 1:
        return [best], least
    return [best._replace(weight=1 - share), other._replace(weight=share)], least


def better_prior(
    view: View, loss: float, past: Past, sample: Sample, known: tuple[float, ...]
) -> Prior | None:
    """One with a cycle, or whose growth levels off, if that is clearly likelier than the view's.

    A period that is not `known` may be the cycle, or have harmonics that mimic it.
    """
    prior, rows = view.prior, past.take(past.valid)
    shifts = tuple(time for time, _ in prior.shifts)
    rivals = []
    firm = tuple(period for period in prior.periods if period in known or is_usual(period))
    if period := cycle_in(rows.times, view.z(rows), firm):
        firm = tuple(each for each in firm if each in known or each < 2 * period)
        plain = prior if firm == prior.periods else Prior.of(rows.times, firm, prior.inputs)
        rivals.append((view.scale, plain.with_cycle(period), _CYCLE_NATS))
    levelling, is_clear = levelling_in(rows.times, rows.y / view.scale.spread)
    if is_clear:
        rivals.append((view.scale, prior._replace(levelling=levelling), _LEVELLING_NATS))
    best = None
    for scale, rival, cost in rivals:
        tuned, new = tuned_view(scale, rival, past, sample, shifts)
        if new + cost < loss:
            best, loss = tuned.prior, new + cost
    return best
