"""`StateSpaceGP`: a row's time along a stream of sensors, and its likelihood beside tinygp's."""

import argparse
import functools
import importlib.util
from collections.abc import Iterator
from typing import Any

import common
import jax
import numpy as np

import jaxgp_online as gp

NOISE, PARTS = 0.1, 10


def readings(sites: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A travelling wave, with each sensor absent at a tenth of the times."""
    rng, times = np.random.default_rng(0), 0.1 * np.arange(2 * count // len(sites) + 1)
    X = np.column_stack([np.repeat(times, len(sites)), np.tile(sites, (len(times), 1))])
    X = X[rng.random(len(X)) > 0.1][:count]
    return X, np.sin(X[:, 0] + X[:, 1]) * np.cos(X[:, 2]) + NOISE**0.5 * rng.normal(size=count)


def sensors(options: argparse.Namespace) -> Iterator[list[Any]]:
    """Stretches from the start, the middle and the end of one stream take turns."""
    sites = np.random.default_rng(1).uniform(0, 5, (options.sensors, 2))
    X, y = readings(sites, options.rows)
    model = gp.StateSpaceGP(gp.kernels.Matern32(2.0), NOISE, space=gp.kernels.RBF(1.5), sites=sites)
    state, calls, covered, size = gp.init(model, 3), {}, {}, options.rows // PARTS
    for part in range(PARTS):
        rows = slice(part * size, (part + 1) * size)
        call = functools.partial(gp.update, state, X[rows], y[rows])
        state, info = call()
        if part in (0, PARTS // 2, PARTS - 1):
            label = f"{rows.start:,} to {rows.stop:,}"
            calls[label], covered[label] = call, common.coverage(*info[:2], y[rows])
    times = common.race(calls, options.repeats)
    for label, seconds in times.items():
        yield [label, 1e6 * seconds / size, seconds / next(iter(times.values())), covered[label]]


def likelihood(options: argparse.Namespace) -> Iterator[list[Any]]:
    import tinygp

    rng = np.random.default_rng(0)
    t = np.cumsum(rng.exponential(0.1, 10 * options.rows))
    data = jax.device_put((np.array([2, 1, 0.1]), t, np.sin(t) + 0.3 * rng.normal(size=len(t))))

    def ours(p: jax.Array, t: jax.Array, y: jax.Array) -> jax.Array:
        model = gp.StateSpaceGP(gp.kernels.Matern32(p[0], p[1]), p[2])
        return len(t) * gp.objectives.exact(model, t, y)

    def peer(p: jax.Array, t: jax.Array, y: jax.Array) -> jax.Array:
        kernel = p[1] * tinygp.kernels.quasisep.Matern32(p[0])
        return tinygp.GaussianProcess(kernel, t, diag=p[2], assume_sorted=True).log_probability(y)

    for name, wrap in ("likelihood", lambda f: f), ("with its gradient", jax.value_and_grad):
        calls = {f.__name__: functools.partial(jax.jit(wrap(f)), *data) for f in (ours, peer)}
        own, other = (float(jax.tree.leaves(call())[0]) for call in calls.values())
        times = common.race(calls, options.repeats)
        yield [name, f"{len(t):,}", times["ours"], times["ours"] / times["peer"], own / other - 1]


def main() -> None:
    parser = common.parser(__doc__, devices=True)
    parser.add_argument("--sensors", type=int, default=50)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = common.parse(parser, sensors=5, rows=4000, repeats=1)
    common.configure(options)
    common.print_table(["rows", "µs per row", "relative time", "95% coverage"], sensors(options))
    if importlib.util.find_spec("tinygp"):
        header = ["one series", "rows", "seconds", "time over tinygp's", "relative difference"]
        common.print_table(header, likelihood(options))


if __name__ == "__main__":
    main()
