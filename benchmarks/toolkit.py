"""Beyond Gaussian noise and one output: labels, counts, outliers, weights and a neural kernel."""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import common
import equinox as eqx
import jax
import numpy as np

import jaxgp_online as gp

METHODS = (gp.SOGP, gp.POG)
# The kind of target, the likelihoods to try on it, and the constant added to f.
TARGETS = [
    ("noise", [None, gp.likelihoods.StudentT()], 0),
    ("10% outliers", [None, gp.likelihoods.StudentT()], 0),
    ("first is 1e9", [None, gp.likelihoods.StudentT()], 0),
    ("counts", [gp.likelihoods.Poisson()], 0),
    ("counts", [gp.likelihoods.Poisson()], 5),
    ("labels", [gp.likelihoods.Bernoulli()], 0),
]
SARCOS_OUTPUTS = 7


def predicted(model: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray, **how: bool) -> Any:
    """The mean at `X_test` after one pass over the stream."""
    state, _ = gp.update(gp.init(model, X.shape[1]), X, y)
    return np.asarray(gp.predict(state, X_test, **how)[0])


def timed_fit(model: Any, X: np.ndarray, y: np.ndarray, steps: int) -> tuple[Any, str]:
    """The trained model, and the seconds that took, with compilation."""
    start = time.perf_counter()
    trained, _ = jax.block_until_ready(gp.fit(model, X, y, steps=steps))
    return trained, f"{time.perf_counter() - start:.1f}"


def phoneme(options: argparse.Namespace) -> None:
    raw = common.load(options, "phoneme")
    X, y, X_test, y_test = raw.standardised()._replace(y=raw.y, y_test=raw.y_test)

    def log_loss(model: Any) -> float:
        chance = predicted(model, X, y, X_test, noise=True)
        return float(-np.log(np.where(y_test == 1, chance, 1 - chance)).mean())

    model = gp.SOGP(
        gp.kernels.RBF(np.ones(X.shape[1])),
        likelihood=gp.likelihoods.Bernoulli(),
        capacity=common.capacity(options, 200),
    )
    trained, seconds = timed_fit(model, X, y, options.phoneme_steps)
    common.print_table(
        ["data", "test log loss before", "test log loss after", "steps", "seconds"],
        [["phoneme", log_loss(model), log_loss(trained), options.phoneme_steps, seconds]],
    )


def neural(options: argparse.Namespace) -> None:
    X, y, X_test, y_test = common.load(options, "kin40k").standardised()
    first, inputs = common.sized(options, 2000, 100), X.shape[1]
    network = eqx.nn.MLP(inputs, 4, 32, 2, jax.nn.tanh, key=jax.random.key(options.seed))
    kernels = {
        "RBF": gp.kernels.RBF(np.ones(inputs)),
        "RBF on a network": gp.kernels.Transformed(gp.kernels.RBF(), network),
    }

    def row(name: str) -> list[Any]:
        model = gp.SOGP(kernels[name], 0.1, capacity=common.capacity(options, 50))
        trained, seconds = timed_fit(model, X[:first], y[:first], options.neural_steps)
        means = (predicted(trained, X[:rows], y[:rows], X_test) for rows in (first, len(y)))
        return [name, *(common.smse(mean, y_test) for mean in means), options.neural_steps, seconds]

    scores = [f"SMSE after {rows:,} rows" for rows in (first, len(y))]
    names = common.sized(options, list(kernels), ["RBF on a network"])  # each compiles a gradient
    common.print_table(["kernel", *scores, "steps", "seconds"], map(row, names))


def observed(kind: str, f: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if kind == "counts":
        return rng.poisson(np.exp(f)).astype(float)
    if kind == "labels":
        return (f + rng.normal(size=len(f)) > 0).astype(float)
    y = f + 0.1 * rng.normal(size=len(f))
    if kind == "10% outliers":
        return np.where(rng.random(len(f)) < 0.1, rng.uniform(-20, 20, len(f)), y)
    if kind == "first is 1e9":
        y[0] = 1e9
    return y


def likelihoods(options: argparse.Namespace) -> None:
    def error(model: Any, kind: str, offset: int, seed: int) -> float:
        rng = np.random.default_rng(seed)
        X, X_test = (rng.uniform(-3, 3, (n, 2)) for n in (common.sized(options, 3000, 270), 1000))
        f, f_test = (np.sin(x[:, 0]) * np.cos(x[:, 1]) + offset for x in (X, X_test))
        return float(np.mean((predicted(model, X, observed(kind, f, rng), X_test) - f_test) ** 2))

    def row(kind: str, likelihood: Any, offset: int) -> Iterator[Any]:
        yield f"{kind}, f + {offset}" if offset else kind
        yield "Gaussian" if likelihood is None else type(likelihood).__name__
        settings = {"capacity": common.capacity(options, 50), "likelihood": likelihood}
        for method in methods(options):
            model = method(gp.kernels.RBF([1.5, 1.5]), 0.01, **settings)
            errors = [error(model, kind, offset, s) for s in range(common.sized(options, 10, 1))]
            yield from (float(np.median(errors)), max(errors))

    print("Mean squared error of f = sin(x1) cos(x2), over the seeds.\n")
    scores = [f"{m.__name__} {score}" for m in methods(options) for score in ("median", "worst")]
    common.print_table(
        ["targets", "likelihood", *scores],
        (row(kind, each, offset) for kind, tried, offset in TARGETS for each in tried),
    )


def subsets(options: argparse.Namespace) -> None:
    """POG against the exact GP on as many rows, which in these streams come in random order."""
    noises = {f"noise of deviation {d}": d for d in (0.01, 0.1, 0.5, 1.0)}
    others = {"counts": gp.likelihoods.Poisson(), "labels": gp.likelihoods.Bernoulli()}

    def errors(kind: str, seed: int) -> Iterator[float]:
        rng = np.random.default_rng(seed)
        X, X_test = (rng.uniform(-3, 3, (n, 2)) for n in (common.sized(options, 3000, 270), 1000))
        f, f_test = (np.sin(x[:, 0]) * np.cos(x[:, 1]) for x in (X, X_test))
        deviation = noises.get(kind, 1.0)
        y = observed(kind, f, rng) if kind in others else rng.normal(f, deviation)
        settings = {"capacity": common.capacity(options, 50), "likelihood": others.get(kind)}
        for method in (gp.POG, gp.ExactGP, gp.SOGP):
            model = method(gp.kernels.RBF([1.5, 1.5]), deviation**2, **settings)
            rows = slice(model.capacity if method is gp.ExactGP else None)
            yield float(np.mean((predicted(model, X[rows], y[rows], X_test) - f_test) ** 2))

    def row(kind: str) -> list[Any]:
        table = np.array([list(errors(kind, s)) for s in range(common.sized(options, 10, 1))])
        return [kind, *np.median(table, axis=0).tolist(), int(np.sum(table[:, 0] > table[:, 1]))]

    print("Median over the seeds of the mean squared error of f = sin(x1) cos(x2).\n")
    common.print_table(
        ["targets", "POG", "random subset", "SOGP", "seeds where POG loses to the subset"],
        map(row, common.sized(options, noises | others, list(noises)[:1])),
    )


def gradients(options: argparse.Namespace) -> None:
    def ratio(capacity: int, seed: int) -> float:
        rng = np.random.default_rng(seed)
        X, waves = rng.uniform(-1, 1, (1100, 6)), rng.normal(size=(6, 4)) / 2
        y, slopes = np.sin(X @ waves).sum(axis=1), np.cos(X @ waves) @ waves.T
        start = gp.init(gp.SOGP(gp.kernels.RBF(2.0), 1e-4, capacity=capacity), 6)
        states = (gp.update(start, X[:100], y[:100], gradients=G)[0] for G in (slopes[:100], None))
        errors = [common.smse(gp.predict(state, X[100:])[0], y[100:]) for state in states]
        return errors[0] / errors[1]

    def row(capacity: int) -> list[Any]:
        ratios = [ratio(capacity, seed) for seed in range(common.sized(options, 10, 1))]
        return [capacity, float(np.median(ratios)), max(ratios)]

    print("SMSE after 100 rows of 6 inputs with gradients, over that without.\n")
    capacities = common.sized(options, [200, 700], [common.TINY_CAPACITY])
    common.print_table(["capacity", "median", "worst"], map(row, capacities))


def methods(options: argparse.Namespace) -> list[Any]:
    return [method for method in METHODS if method.__name__ in options.methods]


def kin40k_updates(options: argparse.Namespace, method: Any) -> dict[str, Callable[[], Any]]:
    X, y, *_ = common.load(options, "kin40k").standardised()
    model = common.kin40k_model(method, common.capacity(options, 200), X)
    rng = np.random.default_rng(0)

    def update(likelihood: Any, y: np.ndarray, **rows: np.ndarray) -> Callable[[], Any]:
        state = gp.init(model.replace(likelihood=likelihood), X.shape[1])
        return functools.partial(gp.update, state, X, y.astype(float), **rows)

    return {
        "Gaussian": update(None, y),
        "weights": update(None, y, weights=rng.uniform(0.5, 2, len(y))),
        "Student-t": update(gp.likelihoods.StudentT(), y),
        "Bernoulli": update(gp.likelihoods.Bernoulli(), y > 0),
        "Poisson": update(gp.likelihoods.Poisson(), rng.poisson(np.exp(y))),
    }


def sarcos_updates(options: argparse.Namespace, method: Any) -> dict[str, Callable[[], Any]]:
    table = np.loadtxt(common.data_file(options.data, "sarcos"), delimiter=",", skiprows=1)
    table = table[: common.sized(options, len(table), common.TINY_ROWS) * 9 // 10]
    X, Y = np.split((table - table.mean(0)) / table.std(0), [-SARCOS_OUTPUTS], axis=1)
    X = X[:, : common.sized(options, None, common.TINY_INPUTS)]
    # The lengthscale is about the distance between two standardised rows.
    kernel = gp.kernels.RBF(np.full(X.shape[1], np.sqrt(2 * X.shape[1])))
    model = method(kernel, 0.03, capacity=common.capacity(options, 200))
    one, several = (gp.init(model, X.shape[1], num_outputs=n) for n in (None, SARCOS_OUTPUTS))
    return {
        "1 output": functools.partial(gp.update, one, X, Y[:, 0]),
        f"{SARCOS_OUTPUTS} outputs": functools.partial(gp.update, several, X, Y),
    }


def speed(options: argparse.Namespace) -> None:
    def rows() -> Iterator[list[Any]]:
        for method in methods(options):
            for data, updates in {"kin40k": kin40k_updates, "sarcos": sarcos_updates}.items():
                calls = updates(options, method)
                # This first turn also compiles.
                lengths = {name: len(call()[1].status) for name, call in calls.items()}
                times = common.race(calls, options.repeats)
                plain = next(iter(times.values()))
                for name, seconds in times.items():
                    per_row = f"{1e6 * seconds / lengths[name]:.1f}"
                    yield [name, data, method.__name__, per_row, f"{seconds / plain:.2f}"]

    common.print_table(["update", "data", "method", "µs per row", "time over plain"], rows())


def main() -> None:
    parts = {
        part.__name__: part for part in (phoneme, neural, likelihoods, subsets, gradients, speed)
    }
    names = [method.__name__ for method in METHODS]
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--methods", nargs="+", choices=names, default=names, help="for likelihoods and speed"
    )
    parser.add_argument("--phoneme-steps", type=int, default=15)
    parser.add_argument("--neural-steps", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the network's first weights")
    parser.add_argument("--repeats", type=int, default=5)
    options = common.parse(parser, methods=["SOGP"], phoneme_steps=3, neural_steps=3, repeats=1)
    common.configure(options)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
