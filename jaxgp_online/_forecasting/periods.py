"""Finding periods in the values: each candidate's harmonics against the spectrum around them."""

from typing import Any

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.special import logsumexp

from .prior import harmonics_of, waves

YEAR_DAYS = 365.25
MOST_PERIODS = 4
# The log of the prior odds of the periods that calendars give.
_USUAL = {4: 0.5, 12: 1.0, 7: -1.0, 24: -1.0, 5: -3.0, YEAR_DAYS / 7: -1.0, YEAR_DAYS: -1.0}
_USUAL |= dict.fromkeys((48, 96, 144, 288, 1440, 168, 336, 672, 1008, 2016, YEAR_DAYS / 12), -2.0)
_MOST_STEPS = 8192  # older rows are a sample, whose pattern would show as periods
_OVERSAMPLING, _TEETH = 16, 14
_GAINS = np.array([3.0, 10, 30, 300, 1e4])  # of a harmonic that is there, over the background
_LEAST_GAIN = 0.05  # in many rows, a season that changes through the year shows faint side peaks
_LEAST_DAY, _WEEK = 12, 7


def with_found(times: np.ndarray, values: np.ndarray, known: tuple[float, ...]) -> tuple:
    """The `known` periods, and those that the values show besides, shortest first."""
    recent = times > times[-1] - _MOST_STEPS
    times, values, found = times[recent] - times[recent][0], values[recent], list(known)
    for _ in range(MOST_PERIODS + 2 if len(times) >= 8 and times[-1] >= 7 else 0):
        new = [p for p in _likeliest(times, values, tuple(found), not found) if p not in found]
        if not new or len(found) >= MOST_PERIODS:
            break
        if found and not is_usual(new[-1]) and _gain(times, values, found, new) < _LEAST_GAIN:
            break
        # A period's harmonics include those of its divisors, but they cannot draw a week's days.
        found = [p for p in found if p in known or not _covers(new[-1], p)] + new
    return tuple(sorted(found))


def is_usual(period: float) -> bool:
    """Whether some calendar gives it."""
    return period in _USUAL


def remainder(times: np.ndarray, values: np.ndarray, periods: tuple) -> np.ndarray | None:
    """The standardised values less a parabola and these seasons, or None if they leave nothing."""
    seasons = [waves(times, period, harmonics_of(period, periods)) for period in periods]
    parabola = np.vander((times - times[0]) / (np.ptp(times) + 1) - 0.5, 3)
    design = np.column_stack([parabola, *seasons])
    ridge = 1e-9 * len(times) * np.eye(design.shape[1])
    z = (values - values.mean()) / (values.std() or 1)
    z -= design @ np.linalg.solve(design.T @ design + ridge, z @ design)
    return None if z @ z < 1e-8 * len(z) or len(z) < design.shape[1] + 4 else z


def _gain(times: np.ndarray, values: np.ndarray, found: list[float], new: list[float]) -> float:
    """The share of the squared changes from row to row that the `new` periods explain."""
    before, after = (remainder(times, values, tuple(each)) for each in (found, found + new))
    if before is None or after is None:
        return 1.0
    return float(1 - np.var(np.diff(after)) / np.var(np.diff(before)))


def _covers(long: float, short: float) -> bool:
    count = round(long / short)
    most = _LEAST_DAY if short < _LEAST_DAY else _WEEK - 1
    return 2 <= count <= most and abs(long / short - count) < 0.02


def _likeliest(times: np.ndarray, values: np.ndarray, found: tuple, is_first: bool) -> list[float]:
    span = int(times[-1] + 0.5) + 1
    if (spectrum := _evidence(times, values, found, span)) is None:
        return []
    evidence, ratios, size = spectrum
    usual = [period for period in _USUAL if 2 * period <= span + 1]
    whole, cycles = np.arange(2, span // 3 + 1), np.arange(3 * size // span, size // 2, 2)
    periods = np.concatenate([usual, whole, size / cycles])
    # Only a short series gets the benefit of the doubt, and only for its first period.
    doubt = 2 * np.log(np.clip(span / 120, 1, 6)) + 5 * (not is_first)
    odds: Any = [_USUAL[period] - doubt for period in usual]
    odds = np.r_[odds, -2 * np.log(whole) - 3, np.full(len(cycles), -np.log(4 * span) - 6)]
    odds[len(usual) :] -= 3 * (not is_first)

    def scores(periods: np.ndarray) -> np.ndarray:
        total = np.zeros(len(periods))
        for order in range(1, _TEETH + 1):
            fits = np.flatnonzero(periods >= 2 * order)
            factors = evidence[np.rint(size * order / periods[fits]).astype(int)]
            chance = 0.95 if order == 1 else 0.8 / order**0.5
            total[fits] += np.logaddexp(np.log1p(-chance), np.log(chance) + factors)
        return total

    if (totals := scores(periods) + odds).max() <= 0:
        return []
    best = _refined(float(periods[totals.argmax()]), ratios, size, span)
    day = best / _WEEK
    has_days = day >= _LEAST_DAY and day in _USUAL and day not in found
    return [day, best] if has_days and scores(np.array([day]))[0] > 0 else [best]


def _refined(period: float, ratios: np.ndarray, size: int, span: int) -> float:
    """A round period gives way if the peaks plainly lie beside its harmonics."""
    nearby = span / (span / period + np.linspace(-1, 1, 2 * _OVERSAMPLING + 1)).clip(1, span / 2)
    options = np.r_[period, np.rint(nearby), nearby]
    orders = np.arange(1, min(period / 2, 4) + 0.5)[:, None]
    heights = ratios[np.rint(size * orders / options).astype(int).clip(0, size // 2)].sum(0)
    if heights.max() < max(heights[0] + 10, 1.1 * heights[0]):
        return period
    whole = 1 + heights[1 : 1 + len(nearby)].argmax()
    return float(options[whole if heights[whole] > 0.97 * heights.max() else heights.argmax()])


def _evidence(
    times: np.ndarray, values: np.ndarray, found: tuple, span: int
) -> tuple[np.ndarray, np.ndarray, int] | None:
    """On a fine grid: a wave's log Bayes factor, its power over the background, and the size."""
    if (z := remainder(times, values, found)) is None:
        return None
    counts = [harmonics_of(period, found) for period in found]
    # Taking off what each row owes to the one before flattens the spectrum, so it leaks less.
    memory = np.clip(z[1:] @ z[:-1] / (z @ z), 0, 0.98)
    z[1:] -= memory * z[:-1]
    size = 2 * next_fast_len(_OVERSAMPLING * span // 2)
    power = np.abs(rfft(np.bincount(np.rint(times).astype(int), z), size)) ** 2
    bins = np.arange(len(power)) * (span / size)
    is_free = bins >= 0.5
    for period, count in zip(found, counts, strict=True):
        order = np.rint(bins * period / span).clip(1, count)
        # A season that drifts has broad peaks.
        is_free &= np.abs(bins - order * span / period) > min(
            1 + span / period / 12, span / period / 3
        )
    if not is_free.any():
        return None
    background, degrees = _background(bins, power, is_free)
    coarse = power / (background + 1e-6 * power.mean())
    # The background is itself in doubt, which gives each ratio a tail of the F kind.
    likelihoods = -(degrees + 1) * np.log1p(coarse / degrees / np.r_[1, _GAINS][:, None])
    ratios = logsumexp(likelihoods[1:] - np.log(_GAINS * len(_GAINS))[:, None], 0) - likelihoods[0]
    return np.where(is_free, ratios, np.minimum(ratios, 0)), coarse * is_free, size


def _background(bins: np.ndarray, power: np.ndarray, is_free: np.ndarray) -> tuple:
    """The usual power around each frequency, and about how many independent values gave it."""
    centres = np.geomspace(1, bins[-1], 2 + int(3 * np.log(bins[-1])))
    bins, power, everywhere = bins[is_free][::4], power[is_free][::4], bins
    reach = 6 + centres / 4
    starts = np.searchsorted(bins, centres - reach).clip(0, len(bins) - 1)
    ends = np.maximum(np.searchsorted(bins, centres + reach), starts + 1)
    medians = [np.sort(power[a:b])[(b - a) // 2] for a, b in zip(starts, ends, strict=True)]
    levels = np.interp(everywhere, centres, np.log(np.array(medians) / np.log(2) + 1e-300))
    return np.exp(levels), np.interp(everywhere, centres, (ends - starts) * 2 / _OVERSAMPLING + 1)
