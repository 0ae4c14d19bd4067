"""The regressor's quantiles, beside scikit-learn's boosting with one model for each level."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import common
import faults
import live
import numpy as np
import rivals

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
REAL = ["kin40k", "protein", "pol", "powerplant", "elevators", "concrete", "bike"]
# Each draws targets, given a smooth function of three inputs and the first of those.
MADE_UP: dict[str, Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]] = {
    "lognormal": lambda f, x, rng: rng.lognormal(f, 0.8),
    "Poisson": lambda f, x, rng: rng.poisson(np.exp(f + 0.5)) * 1.0,
    "90% zeros": lambda f, x, rng: (rng.random(len(f)) < 0.08 * np.exp(f)) * rng.gamma(2, 3 + f),
    "uneven noise": lambda f, x, rng: f + np.where(x > 0, 0.5, 0.05) * rng.normal(size=len(f)),
}


def table(options: argparse.Namespace, name: str) -> common.Split:
    rng = np.random.default_rng(options.seed)
    if name in MADE_UP:
        X = faults.rows(2 * (cut := common.sized(options, 5000, common.TINY_ROWS)), rng)[0]
        y = MADE_UP[name](faults.truth(X), X[:, 0], rng)
    elif name == "bike":
        X, y = live.real_streams(options)["bike"]
        order, cut = rng.permutation(len(y)), len(y) * 9 // 10
        X, y = X[order], y[order]
    else:
        return common.load(options, name)
    return common.Split(X[:cut], y[:cut], X[cut:], y[cut:])


def pinball(quantiles: np.ndarray, y: np.ndarray) -> float:
    errors = y[:, None] - quantiles
    return float(np.mean(np.maximum(LEVELS * errors, (LEVELS - 1) * errors)))


def boosted(data: common.Split) -> np.ndarray:
    models = (rivals.boosting(len(data.y)).set_params(loss="quantile", quantile=q) for q in LEVELS)
    return np.column_stack([model.fit(data.X, data.y).predict(data.X_test) for model in models])


def measure(options: argparse.Namespace, name: str) -> list[Any]:
    _, _, X, y = data = table(options, name)
    regressor = common.regressor(options).fit(data.X, data.y)
    quantiles, scores = regressor.predict_quantiles(X, LEVELS), regressor.anomaly_score(X, y)
    inside = (quantiles[:, 0] <= y) & (y <= quantiles[:, -1])
    parts = np.array_split(np.argsort(regressor.predict(X)), 3)
    parts = [X[:, 0] <= 0, X[:, 0] > 0] if name == "uneven noise" else parts
    # Where targets tie with a quantile, any share between "under" and "up to" is right.
    under, up_to = (np.mean(test(y[:, None], quantiles), 0) for test in (np.less, np.less_equal))
    calls = {
        "quantiles": lambda: regressor.predict_quantiles(X, LEVELS),
        "deviation": lambda: regressor.predict(X, return_std=True),
    }
    times = common.race(calls, 5)
    return [
        name,
        pinball(quantiles, y) / pinball(boosted(data), y),
        f"{np.abs(LEVELS.clip(under, up_to) - LEVELS).max():.3f}",
        "/".join(f"{100 * inside[part].mean():.0f}" for part in parts),
        "/".join(f"{1000 * np.mean(scores > least):.1f}" for least in (2, 3)),
        times["quantiles"] / times["deviation"],
    ]


def tripled_noise(options: argparse.Namespace) -> Iterator[list[Any]]:
    rng = np.random.default_rng(options.seed)
    for before in common.sized(options, (1000, 3000), (common.TINY_ROWS,)):
        X, y = faults.rows(before + 1000, rng)
        y[before:] += 2 * (y - faults.truth(X))[before:]
        regressor, inside = common.regressor(options).partial_fit(X[:before], y[:before]), []
        for rows in np.split(np.arange(before, len(y)), 100):
            low, high = regressor.predict_interval(X[rows], 0.9)
            inside.append((low <= y[rows]) & (y[rows] <= high))
            regressor.partial_fit(X[rows], y[rows])
        yield [before, f"{np.mean(inside[20:]):.1%}"]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--names", nargs="*", choices=[*REAL, *MADE_UP], default=[*REAL, *MADE_UP])
    parser.add_argument("--seed", type=int, default=0, help="of the made-up and shuffled rows")
    options = common.parse(parser, names=["kin40k", "Poisson"])
    common.configure(options)
    header = ["data", "pinball loss over boosting's", "worst level's miss", "90% coverage by part"]
    header += ["scores over 2 and 3, in 1,000", "time over `return_std`"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        common.print_table(header, (measure(options, name) for name in options.names))
        header = ["rows before the noise triples", "90% coverage of rows 200 to 1,000 after"]
        common.print_table(header, tripled_noise(options))


if __name__ == "__main__":
    main()
