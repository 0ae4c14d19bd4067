"""All that a tuning finds, and the outlook that it gives for later rows."""

from typing import NamedTuple

import numpy as np

from .._base.rows import Rows
from .._history.outliers import Fence
from .._history.scoring import Errors
from .._history.tracker import Tracker
from .effects import Calendar, Effect
from .episodes import Episodes
from .kalman import System
from .laws import Bounds, Demand, Law, blended
from .outlook import Outlook, Present
from .spread import Tails
from .views import Past, View

_FEW_ROWS = 64  # whose errors may widen the intervals, but not narrow them
_EVENT_DEVIATIONS = 4.0
_CANCELLED = 0.25  # of the variance, times a second view's weight: their errors partly cancel


class Fit(NamedTuple):
    views: tuple[View, ...]  # the first judges rows
    fence: Fence  # in its standardised units
    tracker: Tracker  # whose outputs are the views
    demand: Demand | None
    bounds: Bounds
    tails: Tails = Tails()
    calendar: Calendar = Calendar()
    episodes: Episodes = Episodes()

    @property
    def periods(self) -> tuple[float, ...]:
        return self.views[0].prior.periods

    def admits(self, y: np.ndarray) -> bool:
        """Whether it can describe these values. One that has seen no spread cannot."""
        if np.isinf(self.fence.spread[0]) and (y != self.views[0].scale.centre).any():
            return False
        return self.bounds.hold(y) and all(view.scale.supports(y).all() for view in self.views)

    def after(self, rows: Past) -> tuple["Fit", Errors]:
        """Once it has learnt these later rows, and its first view's errors on them."""
        views, errors = [], []
        for view in self.views:
            view, blocks = view.after(rows)
            views.append(view)
            errors.append(view.errors(rows, blocks))
        tracker = self.tracker.extended(scored_by(errors), errors[0].scores)
        return self._replace(views=tuple(views), tracker=tracker), errors[0]

    def suspects(self, errors: Errors) -> np.ndarray:
        """Which rows, with these errors, to leave out until a tuning has judged them."""
        variance = errors.variance * max(self.tracker.calibration[0], 1)
        rows = Rows.of(np.zeros((len(variance), 0)), errors.residual[:, None])
        return self.fence.suspects(rows, Errors(errors.residual[:, None], variance[:, None]))

    def misses_events(self, rows: Past, present: Present) -> bool:
        """Whether these rows, which are all in events, show that one has changed."""
        law = self._ordinary(self.views, rows, present)
        is_far = (rows.y - law.mean) ** 2 > _EVENT_DEVIATIONS**2 * law.variance + 1e-12
        return bool(is_far.any())

    def outlook(self, future: Past, present: Present) -> Outlook:
        leads, odd = np.maximum(future.times - present.time, 0), present.odd
        ordinary, departure, lasting = self._ordinary(self.views, future, present), None, 0 * leads
        prior = self.views[0].prior
        span = present.time - (prior.middle - prior.span / 2) + 1
        if len(odd.y):
            usual = self._ordinary(self.views, odd, present)
            size, age = np.mean(odd.y - usual.mean), np.ptp(odd.times) + 1
            lasting = self.episodes.chance_of_lasting(size, age, leads, age / span, present.is_stop)
            if present.is_stop:
                departure = Law.certain(np.full(len(leads), odd.y[-1]))
            elif lasting.any():
                effect = Effect.of(odd.y, usual.mean, np.sqrt(usual.variance), 1)
                departure = ordinary.under(effect, self.bounds)
        elif size := self.episodes.shift_size:
            age = present.time - self.views[0].prior.shifts[-1][0] + 1
            lasting = self.episodes.chance_of_lasting(size, age, leads, age / span, True)
            views = tuple(view.without_last_shift() for view in self.views)
            departure, ordinary = ordinary, self._ordinary(views, future, present)
        if not (recurrence := self.episodes.recurrence):
            return Outlook(ordinary, departure, lasting, None, 0 * leads, 1.0)
        # Episodes are measured from the level that the series is likely to be on.
        is_new_level = departure and not len(odd.y) and lasting[0] > 0.5
        base = departure if departure and is_new_level else ordinary
        episode = base.under(recurrence.effect, self.bounds)
        chance = recurrence.chance(leads)
        return Outlook(ordinary, departure, lasting, episode, chance, recurrence.duration)

    def scores(self, future: Past, count: int, rng: np.random.Generator) -> np.ndarray:
        """For each of so many paths, normal scores that go together as the GP's errors do."""
        view, normals = self.views[0], rng.standard_normal((len(future.times), count))
        system, features = System.of(view.prior), view.features(future)
        draws = system.drawn(view.belief, future.times, features, normals)
        return draws.T / np.sqrt(system.predict(view.belief, future.times, features)[1])

    def _ordinary(self, views: tuple[View, ...], rows: Past, present: Present) -> Law:
        """With the calendar's events."""
        if self.demand:  # whose errors are too far from normal for the tracker's factor
            scale, (mean, variance) = views[0].scale, views[0].predict(rows)
            law = self.demand.law(scale.restored(mean), variance * scale.spread**2)
        else:
            share, moments = 1 - _CANCELLED * (1 - views[0].weight), []
            for view, factor in zip(views, self.tracker.calibration, strict=True):
                mean, variance = view.predict(rows)
                moments.append((mean, variance * max(share * factor, present.seen < _FEW_ROWS)))
            law = blended(views, moments, self.tails, self.bounds)
        if not self.calendar.events:
            return law
        return law.under(self.calendar.effect_at(rows.dates, len(rows.y)), self.bounds)


def scored_by(errors: list[Errors]) -> np.ndarray:
    """The views' errors, as a `Tracker` holds them."""
    residuals, variances = np.transpose(errors, (1, 2, 0))
    return np.hstack([0 * residuals, variances, residuals])
