"""Streams with the faults that sensors have. The benchmark and the tests both run them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxgp_online as gp

ROWS, CAPACITY, NOISE = 4000, 50, 0.1
Stream = tuple[np.ndarray, np.ndarray]


def truth(X: np.ndarray) -> np.ndarray:
    return np.sin(X[:, 0]) + 0.5 * np.cos(1.5 * X[:, 1]) + 0.3 * X[:, 2]


def rows(count: int, rng: np.random.Generator, width: int = 3) -> Stream:
    X = rng.uniform(-2, 2, (count, width))
    return X, truth(X) + NOISE * rng.normal(size=count)


class Outcome(NamedTuple):
    rmse: float  # against the noise-free function
    coverage: float
    warnings: list[str]
    regressor: Any


def fitted(X: Any, y: np.ndarray, call: str = "fit", **options: Any) -> tuple[Any, list[str]]:
    regressor = gp.OnlineGPRegressor(**{"capacity": CAPACITY} | options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        getattr(regressor, call)(X, y)
    return regressor, [str(warning.message) for warning in caught]


def streamed(X: Any, y: np.ndarray, **options: Any) -> Any:
    return fitted(X, y, "partial_fit", **options)[0]


def outcome(X: np.ndarray, y: np.ndarray, unit: float = 1.0, **options: Any) -> Outcome:
    regressor, messages = fitted(unit * X, y, **options)
    X, y = rows(2000, np.random.default_rng(99), X.shape[1])
    mean, std = regressor.predict(unit * X, return_std=True)
    covered = np.mean(np.abs(mean - y) <= 1.96 * std)
    return Outcome(float(np.sqrt(np.mean((mean - truth(X)) ** 2))), covered, messages, regressor)


@functools.cache
def clean(seed: int, count: int = ROWS, call: str = "fit") -> Outcome:
    return outcome(*rows(count, np.random.default_rng(seed)), call=call)


class Fault(NamedTuple):
    """It spoils clean rows in place. At most one of the bounds is set."""

    spoil: Callable[[np.ndarray, np.ndarray, np.random.Generator], object] = lambda *_: None
    times_clean: float | None = None
    most_rmse: float | None = None
    least_coverage: float | None = None
    count: int = ROWS
    width: int = 3
    options: dict[str, Any] = {}  # noqa: RUF012 (never changed)

    def run(self, seed: int, call: str = "fit") -> Outcome:
        rng = np.random.default_rng(seed)
        X, y = rows(self.count, rng, self.width)
        self.spoil(X, y, rng)
        return outcome(X, y, **{"call": call} | self.options)

    def judge(self, seed: int, result: Outcome, call: str = "fit") -> tuple[str, float, bool]:
        """What is asked, what was measured, and whether it holds."""
        if self.least_coverage:
            asked = f"coverage at least {self.least_coverage}"
            return asked, result.coverage, result.coverage >= self.least_coverage
        if self.most_rmse:
            return f"RMSE at most {self.most_rmse}", result.rmse, result.rmse <= self.most_rmse
        ratio, most = result.rmse / clean(seed, self.count, call).rmse, self.times_clean or 0
        return f"RMSE over clean at most {most}", ratio, ratio <= most


def _target(row: int | slice, value: float) -> Callable:
    return lambda X, y, rng: y.__setitem__(row, value)


def _replaced(share: float, draw: Callable[[np.random.Generator, int], Any]) -> Callable:
    return lambda X, y, rng: np.copyto(y, draw(rng, len(y)), where=rng.random(len(y)) < share)


def _stuck(X: np.ndarray, y: np.ndarray, _: object) -> None:
    X[2000:], y[2000:] = X[2000], y[2000]


def _cauchy(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> None:
    y[:] = truth(X) + NOISE * rng.standard_cauchy(len(y))


_UNIT_KERNEL = gp.kernels.RBF([1.0, 1.0, 1.0])
FAULTS = {
    "-9999 at row 10": Fault(_target(10, -9999), 1.5),
    "-9999 at row 3,000": Fault(_target(3000, -9999), 1.5),
    "1e9 at row 10": Fault(_target(10, 1e9), 1.5),
    "1e9 at row 3,000": Fault(_target(3000, 1e9), 1.5),
    "-9999 for 200 rows": Fault(_target(slice(2500, 2700), -9999), 1.5),
    "2% at 99": Fault(_replaced(0.02, lambda rng, n: 99), 2),
    "1% at ±100": Fault(_replaced(0.01, lambda rng, n: rng.choice([-100, 100], n)), 2),
    "10% uniform on ±20": Fault(_replaced(0.1, lambda rng, n: rng.uniform(-20, 20, n)), 2),
    "Cauchy noise": Fault(_cauchy, most_rmse=0.04),
    "one 15 in 300 rows": Fault(_target(150, 15), 1.5, count=300),
    "an input of 1e9": Fault(lambda X, y, rng: X.__setitem__((10, 0), 1e9), 1.5),
    "one row 2,000 times": Fault(_stuck, least_coverage=0.9),
    "0 for 4,200 rows, then live": Fault(
        _target(slice(4200), 0), least_coverage=0.8, count=4600, options={"call": "partial_fit"}
    ),
    "unit kernel, inputs times 1,000": Fault(
        times_clean=1.5, options={"kernel": _UNIT_KERNEL, "unit": 1e3}
    ),
    "unit kernel, inputs times 1e-5": Fault(
        times_clean=1.5, options={"kernel": _UNIT_KERNEL, "unit": 1e-5}
    ),
    "3 of 500 inputs matter": Fault(least_coverage=0.9, count=2048, width=500),
}


def seasonal_rmse(month: float, seed: int) -> float:
    """A trend and a yearly cycle, learnt for ten years and forecast for two."""
    t = np.arange(144.0)
    f = 0.05 * t + 2 * np.sin(2 * np.pi * t / 12)
    y, X = f + 0.2 * np.random.default_rng(seed).normal(size=len(t)), month * t[:, None]
    kernel = gp.kernels.Linear() + gp.kernels.Periodic(period=12 * month)
    regressor, _ = fitted(X[:120], y[:120], kernel=kernel)
    return float(np.sqrt(np.mean((regressor.predict(X[120:]) - f[120:]) ** 2)))


# Each takes inputs and their clean targets to those after the break.
BREAKS: dict[str, Callable[[np.ndarray, np.ndarray], Stream]] = {
    "flip": lambda X, y: (X, -y),
    "jump of 1": lambda X, y: (X, y + 1),
    "jump of 1,000": lambda X, y: (X, y + 1000),
    "inputs times 10": lambda X, y: (10 * X, y),
    "inputs times 0.01": lambda X, y: (X / 100, y),
    "target times 100": lambda X, y: (X, 100 * y),
    "target times 0.01": lambda X, y: (X, y / 100),
}


def after_break(name: str, seed: int, before: int = 3000) -> float:
    """The RMSE 1,500 rows after a break, over that of a regressor that began there."""
    rng = np.random.default_rng(seed)
    (X, y), new = rows(before, rng), BREAKS[name](*rows(1500, rng))
    points = rows(1000, rng)[0]
    points, f = BREAKS[name](points, truth(points))
    auto = streamed(np.r_[X, new[0]], np.r_[y, new[1]])
    errors = [_rms(each.predict(points) - f) for each in (auto, streamed(*new))]
    return float(errors[0] / errors[1])


# Each gives targets for the function's values, and their mean.
TAILS: dict[str, Callable[[np.ndarray, np.random.Generator], Stream]] = {
    "skewed": lambda f, rng: (np.exp(f + rng.normal(size=len(f))), np.exp(f + 0.5)),
    "zero-heavy": lambda f, rng: (
        (rng.random(len(f)) < 0.1) * rng.exponential(3 + f),
        0.1 * (3 + f),
    ),
    "spiky": lambda f, rng: (
        f + NOISE * rng.normal(size=len(f)) + (rng.random(len(f)) < 0.03) * rng.gamma(9, 1, len(f)),
        f + 0.27,
    ),
}


def cost_of_robustness(name: str, seed: int, call: str = "fit") -> float:
    """The RMSE against the mean, over that with `robust=False`."""
    rng = np.random.default_rng(seed)
    X = rows(ROWS + 1000, rng)[0]
    y, mean = TAILS[name](truth(X), rng)
    fits = (fitted(X[:ROWS], y[:ROWS], call, robust=robust)[0] for robust in (True, False))
    errors = [_rms(each.predict(X[ROWS:]) - mean[ROWS:]) for each in fits]
    return float(errors[0] / errors[1])


def _turning(X: np.ndarray, t: np.ndarray) -> Stream:
    return X, truth(X + np.outer(t / 2000, [1, 0, 0]))


# Each takes inputs and row numbers to the inputs and the function's values.
DRIFTS: dict[str, Callable[[np.ndarray, np.ndarray], Stream]] = {
    "slow drift": _turning,
    "a rise of 2 in 4,000 rows": lambda X, t: (X, truth(X) + t / 2000),
    "sin(t)": lambda X, t: (0.05 * t[:, None], np.sin(0.05 * t)),
}


def tracking_rmse(name: str, half_life: Any, seed: int, count: int = ROWS) -> float:
    """One step ahead and against the function, on every fourth row of the second half."""
    rng = np.random.default_rng(seed)
    X, f = DRIFTS[name](rows(count, rng)[0], np.arange(count))
    y, errors = f + NOISE * rng.normal(size=count), []
    regressor = streamed(X[: count // 2], y[: count // 2], half_life=half_life)
    with warnings.catch_warnings(action="ignore"):
        for row in range(count // 2, count, 4):
            errors.append(regressor.predict_one(X[row]) - f[row])
            regressor.partial_fit(X[row : row + 4], y[row : row + 4])
    return float(_rms(errors))


def _by_first_input(X: np.ndarray, y: np.ndarray, _: object) -> Stream:
    order = np.argsort(X[:, 0])
    return X[order], y[order]


def _seasonal(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Stream:
    X[:, 0] = 2 * np.sin(2 * np.pi * np.arange(len(y)) / 700)
    return X, truth(X) + NOISE * rng.normal(size=len(y))


# Each changes clean rows, but not the function that is their mean.
STEADY: dict[str, Callable[[np.ndarray, np.ndarray, np.random.Generator], Stream]] = {
    "shuffled": lambda X, y, rng: (X, y),
    "sorted": _by_first_input,
    "sorted by the target": lambda X, y, rng: (X[np.argsort(y)], np.sort(y)),
    "skewed": lambda X, y, rng: (X, truth(X) + rng.lognormal(size=len(y)) - np.exp(0.5)),
    "seasonal": _seasonal,
    "growing noise": lambda X, y, rng: (X, y + rng.normal(size=len(y)) * np.linspace(0, 1, len(y))),
}


def cost_of_watching(name: str, seed: int, count: int = ROWS) -> float:
    """The RMSE on a steady stream, over that with `half_life=None`."""
    rng = np.random.default_rng(seed)
    stream, points = STEADY[name](*rows(count, rng), rng), rows(1000, rng)[0]
    fits = (streamed(*stream, half_life=each) for each in ("auto", None))
    errors = [_rms(each.predict(points) - truth(points)) for each in fits]
    return errors[0] / errors[1]


def _rms(errors: Any) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))
