"""Regret and time of a whole loop of Bayesian optimisation, beside `bayesian-optimization`."""

import argparse
import functools
import importlib.util
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import common
import jax
import jax.numpy as jnp
import numpy as np

import jaxgp_online as gp

FIRST_POINTS = 5  # random ones, which is the package's default

_HARTMANN_HEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
_HARTMANN_RATES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


class Problem(NamedTuple):
    """A function to maximise on the unit cube. It takes a point, and NumPy or `jax.numpy`."""

    function: Callable[[Any, Any], Any]
    width: int
    maximum: float


def branin(x: Any, xp: Any) -> Any:
    a, b = 15 * x[0] - 5, 15 * x[1]
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return -(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * xp.cos(a) + 10)


def hartmann(x: Any, xp: Any) -> Any:
    distances = (_HARTMANN_RATES * (x - _HARTMANN_CENTRES) ** 2).sum(axis=1)
    return _HARTMANN_HEIGHTS @ xp.exp(-distances)


PROBLEMS = {
    "Branin": Problem(branin, 2, -5 / (4 * np.pi)),
    "Hartmann-6": Problem(hartmann, 6, 3.32236801141551),
}


def model_for(width: int, capacity: int) -> gp.Adaptive:
    kernel = gp.kernels.Matern52(np.full(width, 0.5))
    return gp.Adaptive(gp.POG(kernel, 1e-4, capacity=capacity), every=1)


def in_turn(state: gp.State, X: Any) -> Any:
    """Expected improvement alone tends to stay on its first hill, so every other step explores."""
    improvement = gp.acquisitions.log_expected_improvement(state, X)
    bound = gp.acquisitions.upper_confidence_bound(state, X, deviations=5.0)
    return jnp.where(state.num_seen % 2 == 0, improvement, bound)


ACQUISITIONS = {
    "expected improvement": gp.acquisitions.log_expected_improvement,
    "in turn with the upper bound": in_turn,
}


def advance(
    state: gp.State, keys: Any, function: Callable[[Any], Any], acquisition: Any
) -> tuple[gp.State, Any]:
    """One evaluation for each key, in one scan. It also gives their values."""
    bounds = np.tile([0.0, 1.0], (state.num_features, 1))

    def step(state: gp.State, key: Any) -> tuple[gp.State, Any]:
        x = gp.suggest(state, key, bounds, acquisition)[0]
        value = function(x)
        return gp.step(state, (x, value))[0], value

    return jax.lax.scan(step, state, keys)


def best_of_ours(
    problem: Problem, acquisition: Any, capacity: int, evaluations: int, X: Any, key: Any
) -> Any:
    """The first points' values set the units, since the core expects standardised targets."""
    y = jax.vmap(lambda x: problem.function(x, jnp))(X)
    centre, unit = y.mean(), y.std()
    state = gp.init(model_for(problem.width, capacity), problem.width)
    state, _ = jax.lax.scan(gp.step, state, (X, (y - centre) / unit))
    keys = jax.random.split(key, evaluations - len(X))

    def standardised(x: Any) -> Any:
        return (problem.function(x, jnp) - centre) / unit

    _, values = advance(state, keys, standardised, acquisition)
    return jnp.maximum(y.max(), centre + unit * values.max())


def best_of_package(problem: Problem, evaluations: int, X: np.ndarray, seed: int) -> float:
    from bayes_opt import BayesianOptimization

    names = [f"x{i}" for i in range(problem.width)]

    def function(**point: float) -> float:
        return problem.function(np.array([point[name] for name in names]), np)

    bounds = dict.fromkeys(names, (0, 1))
    search = BayesianOptimization(function, bounds, random_state=seed, verbose=0)
    for x in X:
        search.probe(dict(zip(names, x, strict=True)))
    with warnings.catch_warnings(action="ignore"):
        search.maximize(init_points=0, n_iter=evaluations - len(X))
    return search.max["target"]


def compare(options: argparse.Namespace, name: str) -> Iterator[list[Any]]:
    """All start from the same points, and take turns seed by seed."""
    problem, evaluations = PROBLEMS[name], options.evaluations
    starts = np.random.default_rng(0).uniform(size=(options.seeds, FIRST_POINTS, problem.width))

    def ours(acquisition: Any) -> Callable[[Any, int], Any]:
        loop = functools.partial(best_of_ours, problem, acquisition, options.capacity, evaluations)
        program = jax.jit(loop).lower(starts[0], jax.random.key(0)).compile()
        return lambda X, seed: program(X, jax.random.key(seed))

    contenders = {label: ours(acquisition) for label, acquisition in ACQUISITIONS.items()}
    if not options.alone and importlib.util.find_spec("bayes_opt"):
        package = functools.partial(best_of_package, problem, evaluations)
        contenders["bayesian-optimization"] = package
    regrets, seconds = ({label: [] for label in contenders} for _ in range(2))
    for seed, X in enumerate(starts):
        for label, contender in contenders.items():
            began = time.perf_counter()
            regrets[label].append(problem.maximum - float(contender(X, seed)))
            seconds[label].append(time.perf_counter() - began)
    for label in contenders:
        quartiles = np.quantile(regrets[label], [0.5, 0.25, 0.75]).tolist()
        ratio = sum(seconds[label]) / sum(seconds["expected improvement"])
        yield [name, label, *quartiles, float(np.mean(seconds[label])), ratio]


def late_steps(options: argparse.Namespace) -> Iterator[list[Any]]:
    """One long run on a noisy Hartmann-6, whose steps from two moments then take turns."""
    problem, stretch = PROBLEMS["Hartmann-6"], common.sized(options, 100, 5)

    def noisy(x: Any) -> Any:
        return problem.function(x, jnp) + 0.01 * jnp.sin(1e6 * x.sum())

    acquisition = gp.acquisitions.log_expected_improvement
    run = jax.jit(functools.partial(advance, function=noisy, acquisition=acquisition))
    state, calls = gp.init(model_for(problem.width, options.capacity), problem.width), {}
    for index, keys in enumerate(jax.random.split(jax.random.key(0), (101, stretch))):
        if index in (10, 100):
            calls[f"{int(state.num_seen):,}"] = functools.partial(run, state, keys)
        state, _ = run(state, keys)
    times = common.race(calls, 5)
    for label, seconds in times.items():
        yield [label, 1e3 * seconds / stretch, seconds / next(iter(times.values()))]


def main() -> None:
    parser = common.parser(__doc__, devices=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--evaluations", type=int, default=100)
    parser.add_argument("--capacity", type=int, default=100)
    parts = [*PROBLEMS, "long"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--alone", action="store_true", help="leave out the package")
    options = common.parse(parser, seeds=1, evaluations=12, capacity=12, parts=["Branin", "long"])
    common.configure(options)
    if names := [name for name in options.parts if name in PROBLEMS]:
        regrets = ["median regret", "lower quartile", "upper quartile"]
        common.print_table(
            ["function", "optimiser", *regrets, "seconds a run", "relative time"],
            (row for name in names for row in compare(options, name)),
        )
    if "long" in options.parts:
        common.print_table(["evaluations", "ms a step", "relative time"], late_steps(options))


if __name__ == "__main__":
    main()
