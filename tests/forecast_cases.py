"""Made-up series with calendar events, whose truth is known."""

import numpy as np
import pandas as pd
from dateutil.easter import easter

WEEK = np.array([0, 2, 4, 6, 14, 22, -20.0])


def days_from(seed, years=5):
    """Each seed starts in another year, so that the days' names line up differently."""
    start = 2010 + seed
    return pd.date_range(f"{start}-01-01", f"{start + years}-12-31")


def black_friday(days):
    return (days.month == 11) & (days.day_of_week == 4) & (days.day >= 23) & (days.day <= 29)


def easter_sunday(days):
    return days.isin(pd.to_datetime([easter(year) for year in set(days.year)]))


def august(days):
    return (days.month == 8) & (days.day <= 21)


def from_first_monday_of_august(days):
    mondays = days - pd.to_timedelta(days.day_of_week, "D")
    return (mondays.month == 8) & (mondays.day <= 21)


# Each has its days, what it makes of the usual value, and the share of the noise that stays.
DAILY_EVENTS = {
    "Black Friday": (black_friday, lambda usual: usual + 200, 1),
    "Easter": (easter_sunday, lambda usual: usual + 80, 1),
    "14 February": (lambda days: (days.month == 2) & (days.day == 14), lambda usual: 2 * usual, 1),
    "first of the month": (lambda days: days.day == 1, lambda usual: usual + 40, 1),
    "25 December": (lambda days: (days.month == 12) & (days.day == 25), lambda usual: 0, 0),
    "August": (august, lambda usual: 0, 0),
    "August's Mondays": (from_first_monday_of_august, lambda usual: 8, 0.3),
}


def daily(names, seed):
    """Six years of values and truths, and the truth without those events."""
    days = days_from(seed)
    usual = 100 + 0.004 * np.arange(len(days)) + WEEK[days.day_of_week]
    usual += 6 * np.sin(2 * np.pi * days.day_of_year.to_numpy() / 365.25)
    truth, noise = usual, 3 * np.random.default_rng(seed).normal(size=len(days))
    for name in names:
        rule, effect, kept_noise = DAILY_EVENTS[name]
        truth = np.where(rule(days), effect(truth), truth)
        noise = np.where(rule(days), kept_noise * noise, noise)
    return pd.DataFrame({"y": truth + noise, "truth": truth, "usual": usual}, days)
