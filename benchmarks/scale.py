"""Many streams at once, and very long streams: time per row and peak memory."""

import copy
import functools
import resource
import sys
import time
from collections.abc import Iterator
from typing import Any

import common
import jax
import numpy as np

import jaxgp_online as gp

BATCH_ROWS = 12_000


def simulate(rng: np.random.Generator, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    X = rng.uniform(-3, 3, (*shape, 2))
    return X, np.sin(2 * X[..., 0]) * np.cos(2 * X[..., 1]) + 0.1 * rng.normal(size=shape)


def model(method: Any, capacity: int) -> Any:
    return method(gp.kernels.RBF([0.7, 0.7]), 0.01, capacity=capacity)


def fleet(options: Any, streams: int, rows: int) -> Iterator[list[Any]]:
    """The same streams under `vmap`, and one after another in separate calls."""
    X, y = jax.device_put(simulate(np.random.default_rng(0), streams, rows))
    some = list(zip(X[:200], y[:200], strict=True))
    for method in common.sized(options, [gp.SOGP, gp.POG], [gp.POG]):
        state = gp.init(model(method, common.capacity(options, 32)), 2)
        states = jax.tree.map(lambda leaf: jax.numpy.stack([leaf] * streams), state)

        def alone(update: Any, state: Any = state) -> None:
            for stream in some:
                jax.block_until_ready(update(state, *stream))

        calls = {
            "vmap": functools.partial(jax.jit(jax.vmap(gp.update)), states, X, y),
            "alone": functools.partial(alone, gp.update),
            "alone in jit": functools.partial(alone, jax.jit(gp.update)),
        }
        common.race(calls, 1)
        times = common.race(calls, 3)
        together = times.pop("vmap") / (streams * rows)
        apart = min(times.values()) / (len(some) * rows)
        yield [method.__name__, rows, 1e6 * together, 1e6 * apart, f"{together / apart:.2f}"]


class Stream:
    """A state or a regressor that is fed simulated batches, and the time that they have taken."""

    def __init__(self, start: Any) -> None:
        self.state, self.rng = copy.copy(start), np.random.default_rng(0)
        self.rows, self.seconds = 0, 0.0

    def advance_to(self, rows: int) -> None:
        while self.rows < rows:
            X, y = simulate(self.rng, min(BATCH_ROWS, rows - self.rows))
            began = time.perf_counter()
            if isinstance(self.state, gp.State):
                self.state, _ = jax.block_until_ready(gp.update(self.state, X, y))
            else:
                self.state.partial_fit(X, y)
            self.seconds += time.perf_counter() - began
            self.rows += len(y)


def peak_megabytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))


def long_stream(options: Any, name: str, rows: int) -> list[Any]:
    """Time per row and peak memory over `rows`, and ten times as many. Run in a new process."""
    common.configure(options, announce=False)
    capacity = common.capacity(options, 200 if name == "Adaptive" else 100)
    method = model(gp.POG if name == "POG" else gp.SOGP, capacity)
    start = gp.init(gp.Adaptive(method) if name == "Adaptive" else method, 2)
    if name == "regressor":
        start = common.regressor(options, n_neighbors=32)
    Stream(start).advance_to(rows)
    peaks, short, long = [peak_megabytes()], Stream(start), Stream(start)
    turns = max(rows // BATCH_ROWS, 1)
    for turn in range(1, turns + 1):  # so that a noisy machine treats both alike
        short.advance_to(rows * turn // turns)
        long.advance_to(10 * rows * turn // turns)
    peaks.append(peak_megabytes())
    figures = [
        [f"{stream.rows:,}", 1e6 * stream.seconds / stream.rows, peak]
        for stream, peak in zip((short, long), peaks, strict=True)
    ]
    return [name, *figures[0], *figures[1]]


def main() -> None:
    parser = common.parser(__doc__, devices=True)
    parser.add_argument("--only", choices=["fleet", "SOGP", "POG", "Adaptive", "regressor"])
    options = common.parse(parser)
    common.configure(options)
    # First, since a new process inherits this one's peak memory.
    if options.only != "fleet":
        cases = [("SOGP", 10**6), ("POG", 10**6), ("Adaptive", 36_000), ("regressor", 10**5)]
        rows = (
            common.isolated(
                options, long_stream, name, common.sized(options, length, common.TINY_ROWS)
            )
            for name, length in cases
            if options.only in (None, name)
        )
        common.print_table(["method", *["rows", "µs per row", "peak MB"] * 2], rows)
    if options.only in (None, "fleet"):
        streams = common.sized(options, 1000, 4)
        header = [
            "method",
            "rows per stream",
            f"µs per row, {streams:,} vmapped",
            "one alone",
            "ratio",
        ]
        common.print_table(header, fleet(options, streams, 500))


if __name__ == "__main__":
    main()
