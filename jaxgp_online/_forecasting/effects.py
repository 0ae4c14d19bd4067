"""What an event or an episode does to a series: y = intercept + slope * usual + an error.

So it may add an amount, scale the day with its hours, or close it, whatever the weekday.
"""

from typing import NamedTuple

import numpy as np

from .._base.rows import Field
from .._calendar.days import Dates
from .._calendar.names import Event
from .stills import LEAST_ROWS, is_plausible
from .views import Past

LARGEST_EVENT = 30  # times the largest step that a level may take
OTHER_HOLIDAYS, UNSEEN_HOLIDAYS = "other holidays", "holidays not seen yet"
_VARIATION = 0.2  # of an effect from one time to the next, until its rows show otherwise
_LEAST_GAIN = 9.0  # in squared scores, for an event to be kept


class Effect(NamedTuple):
    intercept: Field = 0.0
    slope: Field = 1.0
    variance: Field = 0.0  # beyond that of the usual value

    @classmethod
    def of(cls, y: np.ndarray, usual: np.ndarray, deviations: np.ndarray, times: int) -> "Effect":
        """From rows of so many separate `times`, with their usual values and deviations."""
        level, usual_level = y.mean(), usual.mean()
        size = level - usual_level
        # Until rows show otherwise, a fall is a share of the day, and a rise is half that.
        ratio = level / usual_level if usual.min() >= 0 < usual_level and level >= 0 else 1.0
        guess = min(ratio, (1 + ratio) / 2)
        guess_variance = (_VARIATION * min(abs(size), np.sqrt(np.mean(y**2)))) ** 2
        centred, slope = usual - usual_level, guess
        weight = times / len(y)  # the rows of one time err alike
        for _ in range(3):
            squares = (y - level - slope * centred) ** 2
            scatter = (weight * squares.sum() + guess_variance) / times
            doubt = scatter / (abs(ratio - 1) / 2 + 0.1) ** 2 + 1e-300
            slope = (weight * centred @ y + doubt * guess) / (weight * centred @ centred + doubt)
            slope = max(float(slope), 0.0)
        scatter *= (times + 2) / times  # an event is found because its few rows agree
        variance = max(scatter - slope**2 * np.mean(deviations**2), 0) + scatter / times
        return cls(float(level - slope * usual_level), slope, float(variance))

    def applied(self, usual: np.ndarray) -> np.ndarray:
        return self.intercept + self.slope * usual

    def after(self, first: "Effect") -> "Effect":
        variance = self.variance + self.slope**2 * first.variance
        return Effect(self.applied(first.intercept), self.slope * first.slope, variance)


class Calendar(NamedTuple):
    """A series' events. A row belongs to the first that covers it, and the rarest comes first.

    But a monthly event, such as a payday, still has its effect under a yearly one.
    """

    events: tuple[Event, ...] = ()
    effects: tuple[Effect, ...] = ()
    sizes: tuple[float, ...] = ()  # the mean change that each has made

    def with_events(self, events: list[Event]) -> "Calendar":
        """Their effects are unknown until it is `fitted`."""

        def commonness(event: Event) -> tuple[bool, bool, bool, int]:
            pools = event.holiday == UNSEEN_HOLIDAYS, event.holiday == OTHER_HOLIDAYS
            return event.is_monthly, *pools, event.length

        return Calendar(tuple(sorted([*self.events, *events], key=commonness)))

    def owners(self, dates: Dates | None, count: int) -> np.ndarray:
        """Each row's event, or -1."""
        owners = np.full(count, -1)
        for index, event in reversed(list(enumerate(self.events if count else ()))):
            assert dates
            owners[event.covers(dates.first, dates.last)] = index
        return owners

    def covers(self, past: Past) -> np.ndarray:
        return self.owners(past.dates, len(past.y)) >= 0

    def fitted(self, past: Past, usual: np.ndarray, deviations: np.ndarray) -> "Calendar":
        """Without the events that explain too little, or have lapsed.

        The GP that gave the `usual` values has not learnt their rows.
        """
        if not (past.dates and self.events):
            return self
        are_monthly = np.array([event.is_monthly for event in self.events])
        owners = self.owners(past.dates, len(past.y))
        monthly = self._fitted(are_monthly, owners, past, usual, deviations)
        usual = monthly.effect_at(past.dates, len(usual)).applied(usual)
        yearly = self._fitted(~are_monthly, owners, past, usual, deviations)
        events, effects = yearly.events + monthly.events, yearly.effects + monthly.effects
        return Calendar(events, effects, yearly.sizes + monthly.sizes)

    def effect_at(self, dates: Dates | None, count: int) -> Effect:
        """With an entry for each of these rows."""
        total, split = Effect(), sum(not event.is_monthly for event in self.events)
        for some in slice(split, None), slice(split):
            owners = Calendar(self.events[some]).owners(dates, count)
            total = Effect(*np.array([*self.effects[some], Effect()])[owners].T).after(total)
        return total

    def _fitted(
        self,
        chosen: np.ndarray,
        owners: np.ndarray,
        past: Past,
        usual: np.ndarray,
        deviations: np.ndarray,
    ) -> "Calendar":
        assert past.dates
        dates, is_sound = past.dates, is_plausible(past.y / LARGEST_EVENT, past.y[past.valid])
        events: list[Event] = []
        effects, sizes = [], []
        for index in np.flatnonzero(chosen):
            event, rows = self.events[index], (owners == index) & is_sound
            if event.holiday == UNSEEN_HOLIDAYS:
                rows = event.covers(dates.first, dates.last) & is_sound
            own = past.y[rows], usual[rows], deviations[rows]
            if rows.any() and (effect := _confirmed(event, dates.first[rows], *own)):
                events.append(event)
                effects.append(effect)
                sizes.append(float(np.mean(own[0] - own[1])))
        return Calendar(tuple(events), tuple(effects), tuple(sizes))


def pooled(holidays: list[Event], dates: Dates) -> list[Event]:
    """One event for the holidays that have been seen but show no clear effect of their own, and
    one for those not seen yet. The second learns from the days of all that have been."""
    seen, unseen = [np.zeros(0, int)], []
    for holiday in holidays:
        days = holiday.starts(range(0))
        if holiday.covers(dates.first, dates.last).any():
            seen.append(days)
        else:
            unseen.append(days)
    days = np.unique(np.concatenate(seen))
    events = [Event("given", holiday=OTHER_HOLIDAYS, dates=days)]
    if unseen:
        days = np.concatenate([days[days <= dates.last[-1]], *unseen])
        events.append(Event("given", holiday=UNSEEN_HOLIDAYS, dates=np.unique(days)))
    return events


def _confirmed(
    event: Event, days: np.ndarray, y: np.ndarray, usual: np.ndarray, deviations: np.ndarray
) -> Effect | None:
    places = np.unique(days, return_inverse=True)[1]
    times = max(len(set(days)) // max(event.length // 7, 1), 1)  # a week's days err alike
    effect = Effect.of(y, usual, deviations, times)
    gains = ((y - usual) ** 2 - (y - effect.applied(usual)) ** 2) / deviations**2
    gains = np.bincount(places, gains) / np.bincount(places)
    is_pool = event.holiday in (OTHER_HOLIDAYS, UNSEEN_HOLIDAYS)
    has_lapsed = (
        not is_pool and len(gains) > LEAST_ROWS and gains[-LEAST_ROWS:].max() < -_LEAST_GAIN
    )
    return effect if gains.sum() > _LEAST_GAIN and not has_lapsed else None
