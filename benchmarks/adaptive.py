"""One pass of `Adaptive` from poor starting values, against the same model tuned offline."""

import functools
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
import optax
from study import sinc

import jaxgp_online as gp

DATA_SETS = ["powerplant", "elevators", "kin40k", "sinc"]
STARTS = {"10 times too long": 10.0, "5 times too short": 0.2}
HEADER = ["data", "start", "SMSE", "log density", "noise variance", "time over plain update"]


def tuned_offline(data: common.Split, capacity: int) -> Any:
    width = data.X.shape[1]
    model = gp.SOGP(gp.kernels.RBF(np.full(width, width**0.5)), 0.1, capacity=capacity)
    model, _ = gp.fit(model, data.X[:1000], data.y[:1000], gp.objectives.exact, optax.lbfgs(), 25)
    return gp.fit(
        model, data.X[:4096], data.y[:4096], gp.objectives.projected, optax.adam(0.05), 25
    )[0]


def compare(name: str, offline: Any, data: common.Split) -> Iterator[list[Any]]:
    models = {"tuned offline": offline}
    for start, factor in STARTS.items():
        kernel = gp.kernels.RBF(factor * offline.kernel.lengthscale, 1.0)
        models[start] = gp.Adaptive(offline.replace(kernel=kernel, noise_variance=1.0))
    starts = {key: gp.init(model, data.X.shape[1]) for key, model in models.items()}
    calls = {
        key: functools.partial(gp.update, state, data.X, data.y) for key, state in starts.items()
    }
    states = {key: call()[0] for key, call in calls.items()}
    times = common.race(calls, 3)
    for key, state in states.items():
        mean, variance = gp.predict(state, data.X_test, noise=True)
        scores = common.smse(mean, data.y_test), common.log_density(mean, variance, data.y_test)
        yield [
            name,
            key,
            *scores,
            float(state.model.noise_variance),
            times[key] / times["tuned offline"],
        ]


def sinc_split(seed: int) -> common.Split:
    """2,000 rows of the sinc task, and as many noisy ones to test on."""
    x, y = sinc.draw_rows(np.random.default_rng(seed), 4000)
    return common.Split(x[:2000, None], y[:2000], x[2000:, None], y[2000:])


def rows(options: Any) -> Iterator[list[Any]]:
    for name in options.names:
        if name == "sinc":
            data = sinc_split(0)
            model = gp.POG(gp.kernels.RBF(5.0), 1.0, capacity=options.pog_capacity)
            yield from compare("sinc, POG", gp.fit(model, data.X, data.y, steps=30)[0], data)
        else:
            data = common.load(options, name).standardised()
            yield from compare(name, tuned_offline(data, common.capacity(options, 200)), data)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--pog-capacity", type=int, default=51)
    parser.add_argument("--names", nargs="+", default=DATA_SETS, help="the data sets")
    options = common.parse(parser, names=DATA_SETS[:1])
    common.configure(options)
    common.print_table(HEADER, rows(options))


if __name__ == "__main__":
    main()
