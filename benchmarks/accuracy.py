"""The regressor with default settings, on raw rows, beside boosting and river."""

import argparse
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
import rivals
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.neighbors import KNeighborsRegressor

DATA_SETS = ["kin40k", "elevators", "powerplant", "protein", "naval", "pol", "airfoil", "concrete"]
SKLEARN_ROWS, KEPT_ROWS = 500, 16_384


def ours(options: argparse.Namespace, name: str, data: common.Split) -> Iterator[list[Any]]:
    """The regressor's time includes whatever this process has not compiled yet."""
    regressor, boosting = common.regressor(options), rivals.boosting(len(data.y))
    times = [
        common.seconds(lambda m=model: m.fit(data.X, data.y)) for model in (regressor, boosting)
    ]
    mean, std = regressor.predict(data.X_test, return_std=True)
    covered = common.coverage(mean, std**2, data.y_test)
    surprisal = -common.log_density(mean, std**2, data.y_test) - np.log(data.y.std())
    errors = (common.smse(each, data.y_test) for each in (mean, boosting.predict(data.X_test)))
    yield [name, *errors, f"{covered:.1%}", f"{surprisal:.2f}", *(f"{t:.1f}" for t in times)]


def other_ways(options: argparse.Namespace, name: str, data: common.Split) -> Iterator[list[Any]]:
    def error(regressor: Any) -> float:
        return common.smse(regressor.predict(data.X_test), data.y_test)

    streamed, order = common.regressor(options), np.argsort(data.X[:, 0])
    for start in range(0, len(data.y), 500):
        streamed.partial_fit(data.X[start : start + 500], data.y[start : start + 500])
    pairs = (data.X, data.y), (data.X[order], data.y[order])
    plain, by_input = (error(common.regressor(options).fit(*pair)) for pair in pairs)
    yield [name, error(streamed) / plain, by_input / plain]


def wide_ranges(options: argparse.Namespace) -> list[Any]:
    """1,000 rows of four inputs exp(3 z), whose target is the tanh of the first z."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(3000, 4))
    X, y = np.exp(3 * Z), np.tanh(Z[:, 0]) + 0.1 * rng.normal(size=3000)
    models = common.regressor(options), rivals.boosting(1000)
    return [float(np.std(m.fit(X[:1000], y[:1000]).predict(X[1000:]) - y[1000:])) for m in models]


def more_rows(options: argparse.Namespace, name: str, data: common.Split) -> Iterator[list[Any]]:
    regressor = common.regressor(options, reservoir_size=65_536).fit(data.X, data.y)
    yield [name, common.smse(regressor.predict(data.X_test), data.y_test)]


def batches(options: argparse.Namespace, name: str, data: common.Split) -> Iterator[list[Any]]:
    X, y, X_test, _ = data.standardised()
    regressor = common.regressor(options, n_neighbors=32).fit(X[:KEPT_ROWS], y[:KEPT_ROWS])
    models = {
        "ours": regressor,
        "theirs": KNeighborsRegressor(32).fit(X[:KEPT_ROWS], y[:KEPT_ROWS]),
    }
    times = common.race({k: functools.partial(m.predict, X_test) for k, m in models.items()}, 7)
    yield [name, 1e6 * times["ours"] / len(X_test), times["ours"] / times["theirs"]]


def uneven_noise(options: argparse.Namespace) -> list[Any]:
    """Two inputs. The noise's deviation is 0.02 where the first is negative, and 0.5 elsewhere."""
    rng, count = np.random.default_rng(0), common.sized(options, 4000, common.TINY_ROWS)
    X = rng.uniform(-2, 2, (count + 4000, 2))
    y = np.sin(X[:, 0]) * np.cos(X[:, 1]) + np.where(X[:, 0] < 0, 0.02, 0.5) * rng.normal(
        size=len(X)
    )
    mean, std = common.regressor(options).fit(X[:count], y[:count]).predict(X[count:], True)
    halves = X[count:, 0] < 0, X[count:, 0] >= 0
    return [f"{common.coverage(mean[k], std[k] ** 2, y[count:][k]):.1%}" for k in halves]


def others(_: argparse.Namespace, name: str, data: common.Split) -> Iterator[list[Any]]:
    errors = [common.smse(rivals.held_out(rival, *data[:3]), data.y_test) for rival in rivals.RIVER]
    data = data.standardised()
    width = data.X.shape[1]
    kernel = kernels.ConstantKernel() * kernels.RBF(
        np.full(width, width**0.5)
    ) + kernels.WhiteKernel(0.1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        exact = GaussianProcessRegressor(kernel).fit(data.X[:SKLEARN_ROWS], data.y[:SKLEARN_ROWS])
    yield [name, *errors, common.smse(exact.predict(data.X_test), data.y_test)]


def few_relevant_inputs(options: argparse.Namespace) -> list[Any]:
    """8,000 rows of 32 standard normal inputs, of which the 4th, 12th and 28th matter."""
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(10_000, 32)), 0.1 * rng.normal(size=10_000)
    y = np.sin(2 * X[:, 3]) + X[:, 11] * np.tanh(X[:, 27]) + noise
    X = common.sized(options, X, X[:, [3, 11]])
    stream, test = slice(common.sized(options, 8000, common.TINY_ROWS)), slice(8000, None)
    regressor = common.regressor(options).fit(X[stream], y[stream])
    error = np.mean((regressor.predict(X[test]) - y[test]) ** 2) / np.mean(noise[test] ** 2)
    return [sorted((np.argsort(regressor.kernel_.lengthscale)[:3] + 1).tolist()), float(error)]


OURS = ["data", "SMSE", "boosting's", "95% coverage", "NLPD", "seconds", "boosting's seconds"]
PARTS = {
    "ours": (ours, OURS, DATA_SETS),
    "others": (
        others,
        ["data", *rivals.RIVER, f"scikit-learn GP, {SKLEARN_ROWS} rows"],
        DATA_SETS[:5],
    ),
    "ways": (
        other_ways,
        ["data", "error of partial_fit over fit's", "of fit on sorted rows"],
        DATA_SETS,
    ),
    "reservoir": (more_rows, ["data", "SMSE with reservoir_size=65536"], DATA_SETS[:1]),
    "batches": (batches, ["data", "µs per prediction", "over 32 nearest's"], DATA_SETS[:3:2]),
}
MADE_UP = {
    "relevance": (
        few_relevant_inputs,
        ["inputs with the shortest lengthscales", "squared error over the noise's"],
    ),
    "ranges": (wide_ranges, ["RMSE", "boosting's"]),
    "noise": (uneven_noise, ["coverage where quiet", "where loud"]),
}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=[*PARTS, *MADE_UP], default=["ours", "others"]
    )
    parser.add_argument("--names", nargs="+", help="the data sets")
    options = common.parse(parser, parts=[*PARTS, *MADE_UP], names=DATA_SETS[:1])
    common.configure(options)
    for part in options.parts:
        if part in MADE_UP:
            common.print_table(MADE_UP[part][1], [MADE_UP[part][0](options)])
            continue
        measure, header, names = PARTS[part]
        sets = ((name, common.load(options, name)) for name in options.names or names)
        common.print_table(
            header, (row for name, data in sets for row in measure(options, name, data))
        )


if __name__ == "__main__":
    main()
