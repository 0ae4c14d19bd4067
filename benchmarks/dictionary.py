"""SOGP on a dictionary that `fit` trains, beside the regressor's dictionary and GPyTorch's."""

import argparse
import importlib.util
import time
from collections.abc import Iterator
from typing import Any

import common
import jax
import numpy as np

import jaxgp_online as gp

BATCH_ROWS = 1024


def trained(data: common.Split, capacity: int, **options: Any) -> tuple[gp.SOGP, Any]:
    kernel = gp.kernels.Projected(gp.kernels.RBF(), np.eye(data.X.shape[1]))
    start = gp.SOGP(kernel, 0.1, capacity=capacity)
    options |= {"batch_size": BATCH_ROWS, "train_dictionary": True}
    return jax.block_until_ready(
        gp.fit(start, data.X, data.y, gp.objectives.variational, **options)
    )


def measure(options: argparse.Namespace, name: str) -> Iterator[list[Any]]:
    raw, capacity = common.load(options, name), common.capacity(options, options.capacity)
    data = common.Split(*(part.astype(options.precision) for part in raw.standardised()))
    regressor = gp.OnlineGPRegressor(capacity=capacity, n_neighbors=0)
    model, history = trained(data, capacity)  # which also compiles
    calls = {"ours": lambda: trained(data, capacity), "regressor": lambda: regressor.fit(*raw[:2])}
    times = common.race(calls, options.repeats)
    mean, deviation = regressor.predict(raw.X_test, return_std=True)
    yardstick = common.smse(mean, raw.y_test)

    def row(label: str, y: np.ndarray, mean: Any, variance: Any, seconds: float) -> list[Any]:
        error, covered = common.smse(mean, y), common.coverage(mean, variance, y)
        return [
            name,
            label,
            error,
            error / yardstick,
            covered,
            seconds,
            seconds / times["regressor"],
        ]

    yield row("regressor, n_neighbors=0", raw.y_test, mean, deviation**2, times["regressor"])
    start = gp.init(model, dictionary=history.dictionary)
    states = {"absorb": gp.absorb(start, *data[:2]), "update": gp.update(start, *data[:2])[0]}
    for verb, state in states.items():
        moments = gp.predict(state, data.X_test, noise=True)
        yield row(f"fit, then {verb}", data.y_test, *moments, times["ours"])
    if importlib.util.find_spec("gpytorch") and not options.alone:
        from baselines import in_gpytorch

        began = time.perf_counter()
        predict = in_gpytorch.trained_sparse(
            data, capacity, BATCH_ROWS, options.steps, options.device
        )
        seconds = time.perf_counter() - began
        yield row("GPyTorch SGPR", data.y_test, *predict(), seconds)


def main() -> None:
    parser = common.parser(__doc__, devices=True)
    parser.add_argument("--sets", nargs="+", default=["kin40k", "pol", "elevators"])
    parser.add_argument("--capacity", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=300, help="GPyTorch's; `fit` takes 100")
    parser.add_argument("--alone", action="store_true", help="leave out GPyTorch")
    options = common.parse(parser, sets=["kin40k"], repeats=1, steps=5)
    common.configure(options)
    errors = ["test SMSE", "over the regressor's", "95% coverage"]
    common.print_table(
        ["data", "model", *errors, "training, s", "time over the regressor's"],
        (row for name in options.sets for row in measure(options, name)),
    )


if __name__ == "__main__":
    main()
