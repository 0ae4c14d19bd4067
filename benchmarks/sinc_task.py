"""The default `fit` on the report's sinc task, from random starting values."""

import itertools
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
from study import sinc

import jaxgp_online as gp

CASES = list(itertools.product((gp.POG, gp.SOGP), (sinc.LOW_ORDER, sinc.HIGH_ORDER)))


def outcome(method: Any, order: int, objective: Any, seed: int) -> list[float]:
    """The error with no tuning, the error after `fit`, and the learnt noise variance."""
    rng = np.random.default_rng(seed)
    x, y = sinc.draw_rows(rng)
    start = sinc.Values(*10 ** rng.uniform(-1, 1, 3)).model(method, order)
    tuned, _ = gp.fit(start, x, y, objective)
    means = [gp.predict(gp.update(gp.init(m, 1), x, y)[0], sinc.GRID)[0] for m in (start, tuned)]
    errors = np.abs(np.array(means) - sinc.truth(sinc.GRID)).mean(axis=1)
    return [*errors, float(tuned.noise_variance)]


def rows(options: Any) -> Iterator[list[Any]]:
    for name in options.objectives:
        for method, order in CASES[: options.cases]:
            objective, seeds = getattr(gp.objectives, name), range(options.seeds)
            before, after, noise = np.transpose(
                [outcome(method, order, objective, s) for s in seeds]
            )
            error = f"{after.mean():.3f} ± {after.std(ddof=1) / len(after) ** 0.5:.3f}"
            yield [name, method.__name__, order, before.mean(), error, np.median(noise)]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--objectives", nargs="+", default=["prequential", "dictionary"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--cases", type=int, default=len(CASES), help="run only the first few")
    options = common.parse(parser, objectives=["prequential"], seeds=2, cases=1)
    common.configure(options)
    header = ["objective", "method", "order", "untuned error", "error ± s.e.", "median noise"]
    common.print_table(header, rows(options))


if __name__ == "__main__":
    main()
