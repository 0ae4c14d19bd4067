"""Rows that are a fixed step apart, give or take holes and jitter."""

from typing import NamedTuple

import numpy as np

HOUR, DAY = 3600.0, 86_400.0
WEEK, YEAR = 7 * DAY, 365.25 * DAY
MICROSECOND = 1e-6

_NEARLY_ALL, _MOST, _SOME = 0.9, 0.7, 0.1  # shares of the gaps
_LATEST_ROWS = 5  # which vote on where the steps fall, so that one odd row cannot move them


class Even(NamedTuple):
    origin: float
    step: float
    is_regular: bool = False  # if not, the step is only an average

    @classmethod
    def of(cls, readings: np.ndarray, step: float) -> "Even":
        """Its origin is the step nearest to the first reading."""
        first = float(readings[0])
        if len(readings) < 2 or np.mean(are_multiples(np.diff(readings), step)) < _MOST:
            return cls(first, step)
        latest = readings[::-1][:_LATEST_ROWS]
        votes = are_multiples(latest[:, None] - latest, step).sum(axis=1)
        chosen = float(latest[votes.argmax()])
        if are_multiples(np.array(chosen - first), step):
            return cls(first, step, True)
        return cls(chosen - step * round((chosen - first) / step), step, True)

    def steps_to(self, readings: np.ndarray) -> np.ndarray:
        return (readings - self.origin) / self.step

    def holds(self, readings: np.ndarray) -> np.ndarray:
        return are_multiples(readings - self.origin, self.step)

    def after(self, last: float, count: int) -> np.ndarray:
        steps = np.arange(1, count + 1)
        if not self.is_regular:
            return last + steps * self.step
        return self.origin + (round((last - self.origin) / self.step) + steps) * self.step

    def steps_in(self, seconds: float) -> float:
        return seconds / self.step


def are_multiples(lengths: np.ndarray, step: float) -> np.ndarray:
    """To within the rounding of a timestamp, or of a much shorter step."""
    left = lengths - step * np.rint(lengths / step)
    return np.abs(left) <= min(0.6 * MICROSECOND, step / 100)


def common_step(gaps: np.ndarray, tick: float) -> float | None:
    """The longest step of which nearly all gaps are multiples, if they are whole ticks."""
    ticks = np.rint(gaps / tick)
    if ticks.min() < 1 or ticks.max() > 2**62:
        return None
    lengths, counts = np.unique(ticks.astype(np.int64), return_counts=True)
    commonest_first = lengths[np.argsort(-counts, kind="stable")]
    divisors = np.unique(np.gcd.accumulate(commonest_first))[::-1]
    longest = next(d for d in divisors if counts[lengths % d == 0].sum() >= _NEARLY_ALL * len(gaps))
    return float(longest / round(1 / tick))


def is_common(step: float, gaps: np.ndarray) -> bool:
    """Whether rows are often one such step apart."""
    return bool(np.mean(np.abs(gaps - step) < step / 10) >= _SOME)


def usual_step(gaps: np.ndarray) -> float:
    """The step of a grid with holes and jitter, or else the mean of the usual gaps."""
    short = np.sort(gaps)[len(gaps) // 10]
    near = gaps[np.abs(gaps - short) <= 0.25 * short]
    step = near.mean() if np.ptp(near) > 1e-6 * short else short
    if is_grid(gaps, step):
        return float(f"{step:.12g}")
    return float(gaps[gaps <= 5 * np.median(gaps)].mean())


def is_grid(gaps: np.ndarray, step: float) -> bool:
    """Whether the gaps are near to whole numbers of steps."""
    steps = gaps / step
    return bool(np.mean(np.abs(steps - np.rint(steps)) < 0.15) > 0.8)


def nearest_of(options: np.ndarray, step: float) -> float | None:
    """The option within 3% of `step`, if there is one."""
    best = options[np.abs(options / step - 1).argmin()]
    return float(best) if abs(best / step - 1) < 0.03 else None
