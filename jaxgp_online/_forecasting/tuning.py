"""From a series' kept rows to all that forecasting needs, as a pure function.

The GP learns the ordinary rows alone. Those that would spoil a fit are set apart before it. Then
fits and searches for departures take turns, until the search changes little.
"""

import numpy as np

from .findings import Brief, first_findings
from .finishing import finished, surveyed
from .fit import Fit
from .prior import Prior
from .search import Sample
from .views import Past, View
from .weighing import better_prior, scales_for, tuned_views, with_shifts

_TURNS = 4
_EAGER_TURNS = 2  # in which events are sought, and any change is worth another turn
_MATERIAL_SHARE = 0.1  # of the squared errors, for new departures to need new hyperparameters
_COMMON_ZEROS, _FORESEEN_SHARE = 0.03, 0.75


def tune(past: Past, brief: Brief) -> tuple[Fit, np.ndarray]:
    """The fit, and which rows it has learnt."""
    findings, periods, reach = first_findings(past, brief)
    past = findings.applied(past)
    is_demand = _has_chance_zeros(past, periods)
    prior = Prior.of(past.times[np.argmax(past.valid) :], periods, past.inputs.shape[1])
    sample = Sample.of(prior, past.times, past.valid)
    views = _views(prior, past, sample, (), brief, is_demand)
    survey, is_material = surveyed(views[0], past), True
    for turn in range(_TURNS):
        revised = findings.with_confirmed_events(survey)
        if not is_demand:  # whose sales would all be departures from its zeros
            revised = revised.with_departures(survey)
        if turn < _EAGER_TURNS:
            revised = revised.with_more_events(survey, brief)
        shifts, new = revised.departures.shifts, revised.applied(past)
        has_shifted, changed = shifts != findings.departures.shifts, new.valid != past.valid
        if not (has_shifted or changed.any()) or not new.valid[sample.rows].any():
            break
        was_material = is_material
        scores = survey.diagnosis.left_out.scores[changed].sum()
        is_material = has_shifted or scores > _MATERIAL_SHARE * len(past.y)
        is_material |= not all(view.scale.supports(new.y[new.valid]).all() for view in views)
        if turn >= _EAGER_TURNS and not was_material:
            break
        findings, past = revised, new
        if is_material:
            views = _views(views[0].prior, past, sample, shifts, brief, is_demand)
        survey = surveyed(with_shifts(views[0], past, shifts, rescales=False), past)
    fit = finished(survey, views[1:], findings.calendar, is_demand)
    if is_demand:  # whose errors say little of how large a sale may be
        reach /= views[0].scale.spread
        fit = fit._replace(fence=fit.fence._replace(reach=np.full((2, 1), reach)))
    return fit, past.valid


def _views(
    prior: Prior, past: Past, sample: Sample, shifts: tuple, brief: Brief, is_demand: bool
) -> list[View]:
    scales, sample = scales_for(past.y[past.valid], is_demand), sample.where(past.valid)
    views, loss = tuned_views(scales, prior, past, sample, shifts)
    if prior.cycle or prior.levelling:
        return views
    better = better_prior(views[0], loss, past, sample, brief.periods)
    return tuned_views(scales, better, past, sample, shifts)[0] if better else views


def _has_chance_zeros(past: Past, periods: tuple[float, ...]) -> bool:
    """Those of a closed day follow from the row a period or a step before."""
    times, y = past.times[past.valid], past.y[past.valid]
    are_zero = y == 0

    def is_foreseen(lag: float) -> bool:
        before = are_zero[np.searchsorted(times, times - lag - 0.5)]
        return np.sum(are_zero & before) > _FORESEEN_SHARE * are_zero.sum() and (
            np.sum(~are_zero & ~before) > _FORESEEN_SHARE * np.sum(~are_zero)
        )

    are_common = y.min() == 0 < y.max() and are_zero.mean() > _COMMON_ZEROS
    return bool(are_common) and not any(map(is_foreseen, (1, *periods)))
