"""The regressor with default settings, on raw rows in one pass, beside river and scikit-learn."""

import argparse
import time
import warnings
from collections.abc import Iterator
from typing import Any

import common
import jax
import numpy as np
import rivals
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

DATA_SETS = ["kin40k", "elevators", "powerplant", "protein", "naval"]
SKLEARN_ROWS = 500


def ours(options: argparse.Namespace, name: str, data: common.Split) -> Iterator[list[Any]]:
    if not options.tiny:
        jax.clear_caches()  # so that the time includes compilation
    start = time.perf_counter()
    mean, std = common.regressor(options).fit(data.X, data.y).predict(data.X_test, return_std=True)
    elapsed, covered = time.perf_counter() - start, common.coverage(mean, std**2, data.y_test)
    yield [name, common.smse(mean, data.y_test), f"{covered:.1%}", round(elapsed)]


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


def sorted_streams(
    options: argparse.Namespace, name: str, data: common.Split
) -> Iterator[list[Any]]:
    for column in range(data.X.shape[1]):
        order = np.argsort(data.X[:, column], kind="stable")
        regressor = common.regressor(options).fit(data.X[order], data.y[order])
        yield [name, column + 1, common.smse(regressor.predict(data.X_test), data.y_test)]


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


PARTS = {
    "ours": (ours, ["data", "SMSE", "95% coverage", "seconds"], DATA_SETS),
    "others": (others, ["data", *rivals.RIVER, f"scikit-learn GP, {SKLEARN_ROWS} rows"], DATA_SETS),
    "sorted": (sorted_streams, ["data", "sorted by input", "SMSE"], DATA_SETS[:3]),
}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=[*PARTS, "relevance"], default=["ours", "others"]
    )
    parser.add_argument("--names", nargs="+", help="the data sets")
    options = common.parse(parser, parts=[*PARTS, "relevance"], names=DATA_SETS[:1])
    common.configure(options)
    for part in options.parts:
        if part == "relevance":
            header = ["inputs with the shortest lengthscales", "squared error over the noise's"]
            common.print_table(header, [few_relevant_inputs(options)])
            continue
        measure, header, names = PARTS[part]
        sets = ((name, common.load(options, name)) for name in options.names or names)
        common.print_table(
            header, (row for name, data in sets for row in measure(options, name, data))
        )


if __name__ == "__main__":
    main()
