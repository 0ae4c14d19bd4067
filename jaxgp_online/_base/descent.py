"""The two optimisers of the searches that run in NumPy."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from .host import give_up_if_ending

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]  # a value and its gradient

_FLAT_NATS = 0.03  # a search that gains less in three steps has ended


def descend(loss: Loss, start: np.ndarray, evaluations: int) -> tuple[float, np.ndarray]:
    """The least of a negative log likelihood that L-BFGS finds, and where it lies."""
    first, least, best = np.inf, np.inf, start
    values: list[float] = []

    def finite(vector: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal first, least, best
        give_up_if_ending()
        try:
            with np.errstate(all="ignore"):
                value, slope = loss(vector)
        except np.linalg.LinAlgError:
            value, slope = np.nan, vector
        if not np.isfinite(value + slope.sum()):  # a wall, from which the line search backs off
            return min(first, 1e12) + 100, 0 * vector
        if np.isinf(first):
            first = value
        if value < least:  # After an abnormal stop, SciPy's own value is not that at its point.
            least, best = float(value), vector.copy()
        return value, slope

    def stop_if_flat(intermediate_result: dict) -> None:
        values.append(intermediate_result["fun"])
        if len(values) > 3 and values[-4] - values[-1] < _FLAT_NATS:
            raise StopIteration

    if evaluations:
        options = {"maxfun": evaluations, "maxls": 8}
        minimize(finite, start, jac=True, method="L-BFGS-B", callback=stop_if_flat, options=options)
    else:
        finite(start)
    return min(least, 1e12), best


def adam(slope: Callable[[np.ndarray], np.ndarray], rates: np.ndarray, steps: int) -> np.ndarray:
    """From 0, with a short memory and a rate that falls to nothing, to suit few steps."""
    move, first, second = np.zeros((3, len(rates)))
    for step in range(1, steps + 1):
        give_up_if_ending()
        try:
            with np.errstate(all="ignore"):
                gradient = np.nan_to_num(slope(move), posinf=0, neginf=0)
        except np.linalg.LinAlgError:
            return 0 * move
        first = 0.8 * first + 0.2 * gradient
        second = 0.95 * second + 0.05 * gradient**2
        schedule = min(1, step / 4) * min(1, 2 * (1 - (step - 1) / steps))
        unbiased = (1 - 0.95**step) ** 0.5 / (1 - 0.8**step)
        move = move - rates * schedule * unbiased * first / (np.sqrt(second) + 1e-10)
    return move
