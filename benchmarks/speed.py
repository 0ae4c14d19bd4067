"""Time per row of `update` and `absorb` on kin40k, against textbook SOGP in tuned C."""

import functools
from collections.abc import Iterator
from typing import Any

import common
import jax
import jax.numpy as jnp

import jaxgp_online as gp

# The floating-point operations per row that each path cannot avoid, over capacity^2.
FLOPS = {"SOGP update": 8, "POG update": 4, "SOGP absorb": 4}


def product_rate(size: int, repeats: int) -> float:
    """Operations per second in a large matrix product, on all cores."""
    matrix = jnp.ones((size, size))
    product = functools.partial(
        jax.jit(functools.partial(jnp.dot, precision="highest")), matrix, matrix
    )
    common.seconds(product)
    return 2 * len(matrix) ** 3 / min(common.seconds(product) for _ in range(repeats))


def measure(data: common.Split, capacity: int, options: Any, peak: float) -> Iterator[list[Any]]:
    X, y = (rows.astype(options.precision) for rows in data[:2])
    sogp, pog = (
        gp.init(common.kin40k_model(method, capacity, X), X.shape[1])
        for method in (gp.SOGP, gp.POG)
    )
    paths = {
        "SOGP update": functools.partial(gp.update, sogp),
        "POG update": functools.partial(gp.update, pog),
    }
    compile_times = {name: common.seconds(lambda p=p: p(X[:1], y[:1])) for name, p in paths.items()}
    paths["SOGP absorb"] = absorb = functools.partial(
        gp.absorb, gp.update(sogp, X[:4000], y[:4000])[0]
    )
    compile_times["SOGP absorb"] = common.seconds(lambda: absorb(X[:1], y[:1]))
    if options.all_paths:
        paths["SOGP update, in a caller's jit"] = functools.partial(jax.jit(gp.update), sogp)
        paths["SOGP scan of step"] = lambda X, y: jax.lax.scan(gp.step, sogp, (X, y))
        for name in paths.keys() - compile_times.keys():
            common.seconds(lambda name=name: paths[name](X, y))

    calls = {name: functools.partial(path, X, y) for name, path in paths.items()}
    times = common.race(
        {"C": common.c_baseline(data.X, data.y, capacity), **calls}, options.repeats
    )
    for name, time in times.items():
        share = FLOPS.get(name, 0) * capacity**2 * len(y) / time / peak
        extras = [f"{share:.0%}", compile_times[name]] if name in FLOPS else ["", ""]
        yield [capacity, name, 1e6 * time / len(y), f"{time / times['C']:.2f}", *extras]


def main() -> None:
    parser = common.parser(__doc__, devices=True)
    parser.add_argument("--capacity", type=int, nargs="+", default=[100, 200, 500])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--all-paths", action="store_true", help="also time jit(update) and the scan"
    )
    options = common.parse(parser, capacity=[common.TINY_CAPACITY], repeats=1)
    common.configure(options)
    data = common.load(options, "kin40k").standardised()
    peak = product_rate(common.sized(options, 2000, 200), options.repeats)
    print(f"A large matrix product runs at {peak / 1e9:.0f} GFLOP/s.\n")
    common.print_table(
        ["capacity", "path", "µs per row", "time over C", "share of product rate", "compile, s"],
        (row for capacity in options.capacity for row in measure(data, capacity, options, peak)),
    )


if __name__ == "__main__":
    main()
