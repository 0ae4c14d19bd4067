"""A first guess at a cycle whose length wanders, as the sunspots' does."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from .periods import remainder

_LEAST_CYCLES, _LEAST_PERIOD = 4, 4
_TROUGH, _PEAK = -0.25, 0.15  # of the autocorrelation, half a cycle and a whole one away


def cycle_in(times: np.ndarray, values: np.ndarray, periods: tuple[float, ...]) -> float:
    """The period at which what the seasons leave swings back, or 0. The likelihood judges it."""
    if (left := remainder(times, values, periods)) is None:
        return 0.0
    steps = np.rint(times - times[0]).astype(int)
    longest = (steps[-1] + 1) // _LEAST_CYCLES
    if longest <= _LEAST_PERIOD or steps[-1] > 4 * len(steps):
        return 0.0
    size = next_fast_len(2 * steps[-1] + 2)
    covariances = irfft(np.abs(rfft(np.bincount(steps, left), size)) ** 2, size)
    correlations = covariances[: longest + 1] / covariances[0]
    trough = int(correlations[: longest // 2 + 1].argmin())
    if correlations[trough] > _TROUGH or 2 * trough < _LEAST_PERIOD:
        return 0.0
    start = int(1.5 * trough)
    peak = start + int(correlations[start : int(2.5 * trough) + 1].argmax())
    return (peak + 2 * trough) / 2 if correlations[peak] > _PEAK else 0.0
