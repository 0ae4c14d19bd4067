"""Time per row of `update`, `absorb` and the gradient on kin40k, against textbook SOGP in C."""

import argparse
import functools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import common
import jax
import jax.numpy as jnp
import numpy as np

import jaxgp_online as gp

# The floating-point operations per row that each path cannot avoid, over capacity^2.
UPDATE_FLOPS, GRADIENT_FLOPS, ABSORB_FLOPS = {"SOGP": 8, "POG": 4}, {"SOGP": 24, "POG": 8}, 4
USUAL_CAPACITY = 200  # it also gets the paths that take long to compile


class Path(NamedTuple):
    call: Callable[[], Any]
    compile_time: float
    method: str
    flops: int
    precision: str


@functools.cache
def product_rate(size: int, precision: str, repeats: int) -> float:
    """Operations per second in a large matrix product, on all cores."""
    matrix = jnp.ones((size, size), precision)
    product = functools.partial(
        jax.jit(functools.partial(jnp.dot, precision="highest")), matrix, matrix
    )
    common.seconds(product)
    return 2 * len(matrix) ** 3 / min(common.seconds(product) for _ in range(repeats))


def direct(verb: Callable[..., Any], state: Any, X: np.ndarray, y: np.ndarray) -> tuple[Any, float]:
    """A call on all rows, and the time to compile it, which one row is enough to bring on."""
    return functools.partial(verb, state, X, y), common.seconds(lambda: verb(state, X[:1], y[:1]))


def jitted(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return functools.partial(program, *arguments), time.perf_counter() - start


def scan(state: Any, X: np.ndarray, y: np.ndarray) -> Any:
    return jax.lax.scan(gp.step, state, (X, y))


def paths(
    data: common.Split, method: str, capacity: int, options: argparse.Namespace
) -> Iterator[tuple[str, Path]]:
    X, y = (rows.astype(options.precision) for rows in data[:2])
    model = common.kin40k_model(getattr(gp, method), capacity, X)
    state = gp.init(model, X.shape[1])

    def path(timed: tuple[Any, float], flops: int, precision: str = options.precision) -> Path:
        return Path(*timed, method, flops, precision)

    yield "update", path(direct(gp.update, state, X, y), UPDATE_FLOPS[method])
    if options.tiny and method == "POG":  # the rest is the same code, and compiles for seconds
        return
    if options.precision != "float32":
        single = gp.init(model, X.shape[1], np.float32), X.astype(np.float32), y.astype(np.float32)
        yield "update in float32", path(direct(gp.update, *single), UPDATE_FLOPS[method], "float32")
    if options.all_paths or options.tiny or capacity == USUAL_CAPACITY:
        yield "update in a caller's jit", path(jitted(gp.update, state, X, y), UPDATE_FLOPS[method])
        gradient = jax.value_and_grad(gp.objectives.prequential)
        yield "value and gradient", path(jitted(gradient, model, X, y), GRADIENT_FLOPS[method])
    if method == "SOGP":
        warm = gp.update(state, X[:4000], y[:4000])[0]
        yield "absorb", path(direct(gp.absorb, warm, X, y), ABSORB_FLOPS)
        if options.all_paths:
            yield "scan of step", path(jitted(scan, state, X, y), UPDATE_FLOPS[method])


def measure(
    data: common.Split, capacity: int, options: argparse.Namespace, rate: Callable[[str], float]
) -> Iterator[list[Any]]:
    timed = {
        f"{method} {name}": path
        for method in UPDATE_FLOPS
        for name, path in paths(data, method, capacity, options)
    }
    calls = {"C": common.c_baseline(data.X, data.y, capacity)}
    times = common.race(calls | {name: path.call for name, path in timed.items()}, options.repeats)
    per_row = {name: seconds / len(data.y) for name, seconds in times.items()}
    yield [capacity, "C", 1e6 * per_row["C"], "1.00", "", "", ""]
    for name, path in timed.items():
        ratios = (f"{times[name] / times[other]:.2f}" for other in ("C", f"{path.method} update"))
        share = path.flops * capacity**2 / per_row[name] / rate(path.precision)
        yield [capacity, name, 1e6 * per_row[name], *ratios, f"{share:.0%}", path.compile_time]


def main() -> None:
    parser = common.parser(__doc__, devices=True)
    parser.add_argument("--capacity", type=int, nargs="+", default=[100, 200, 500])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument(
        "--all-paths",
        action="store_true",
        help="time jit(update) and the gradient at every capacity, and the scan too",
    )
    parser.add_argument(
        "--release", metavar="FOLDER", help="also time a first `fit` against this unpacked release"
    )
    options = common.parse(parser, capacity=[common.TINY_CAPACITY], repeats=1)
    common.configure(options)
    data = common.load(options, "kin40k").standardised()

    def rate(precision: str) -> float:
        return product_rate(common.sized(options, 2000, 200), precision, options.repeats)

    rates = (f"{rate(p) / 1e9:.0f} GFLOP/s in {p}" for p in sorted({options.precision, "float32"}))
    print(f"A large matrix product runs at {' and '.join(rates)}.\n")
    ratios = ["time over C", "time over update", "share of product rate"]
    common.print_table(
        ["capacity", "path", "µs per row", *ratios, "compile, s"],
        (row for capacity in options.capacity for row in measure(data, capacity, options, rate)),
    )
    if options.release:
        turns = ["--parts", "small", "--cold-turns", str(options.repeats), "--warm-turns", "0"]
        places = ["--release", options.release, "--data", options.data]
        subprocess.run([sys.executable, common.HERE / "release.py", *places, *turns], check=True)


if __name__ == "__main__":
    main()
