"""Rerun the experiments of "Towards Scalable Gaussian Processes"."""

import argparse
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import jax
from study import (
    cheap_updates,
    epsilon,
    model_order,
    online_tuning,
    outliers,
    real_data,
    results,
    sweeps,
    tuning,
)

import jaxgp_online as gp

SEEDS = 50

ON_SINC: dict[str, Callable[[int], results.Result]] = {
    "5.1-outliers": outliers.run,
    "5.3-cheap-updates": cheap_updates.run,
    "5.4-sweeps": sweeps.run,
    **{
        f"5.5-{name}": functools.partial(tuning.run, objective=name)
        for name in gp.objectives.__all__
    },
    "5.6-order": model_order.run,
    "5.6-epsilon": epsilon.run,
    "6.3-online-tuning": online_tuning.run,
}
ON_FILES = {f"data-{name}": name for name in real_data.SPLITS}
EXPERIMENTS = [*ON_SINC, *ON_FILES]
SLOWEST = ["5.5-prequential", "6.3-online-tuning", "5.5-projected", "5.5-dictionary"]


def main() -> None:
    options = parse_options()
    names = dict.fromkeys([*SLOWEST, *EXPERIMENTS])  # slowest first, so that jobs end together
    names = [name for name in names if name.startswith(tuple(options.only or [""]))]
    began, context = time.perf_counter(), multiprocessing.get_context("spawn")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if jax.__version_info__ < (0, 11):  # most of the time is compilation, which this halves
        os.environ["XLA_FLAGS"] = (
            os.getenv("XLA_FLAGS", "") + " --xla_cpu_use_fusion_emitters=false"
        )
    with (
        tempfile.TemporaryDirectory() as cache,
        context.Pool(options.jobs, start_job, (context.Value("i"), cache)) as pool,
    ):
        for name, result in pool.imap_unordered(functools.partial(run, options=options), names):
            if result is None:
                continue
            if options.docs is not None:
                results.publish(result, options.docs)
            heading = f"## {name} (done after {time.perf_counter() - began:.0f} s)"
            print(heading, *result.tables.values(), sep="\n\n", end="\n\n", flush=True)


def start_job(started: Any, cache: str) -> None:
    """Keep to one core, as these scans are too small to gain from more, and share compilations."""
    if sys.platform == "linux":
        with started.get_lock():
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[started.value % len(cores)]])
            started.value += 1
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_compilation_cache_dir", cache)


def run(name: str, options: argparse.Namespace) -> tuple[str, results.Result | None]:
    if name in ON_SINC:
        return name, ON_SINC[name](options.seeds)
    if not (file := real_data.path(options.data, ON_FILES[name])).is_file():
        print(f"Skipped {name}: there is no {file}. Give its folder with --data.", flush=True)
        return name, None
    return name, real_data.run(options.data, ON_FILES[name])


def parse_options() -> argparse.Namespace:
    parser = common.parser(__doc__)
    add = parser.add_argument
    names = ", ".join(EXPERIMENTS)
    add("--only", nargs="+", metavar="EXPERIMENT", help=f"names, or their beginnings: {names}")
    add("--seeds", type=int, default=SEEDS, help="the number of sinc streams (default: 50)")
    add("--docs", type=Path, help="a folder for the whole tables and the figures")
    add("--jobs", type=int, default=2, help="experiments to run at once (default: 2)")
    options = common.parse(parser, only=["5.4"], seeds=2, jobs=1)
    if options.seeds < 2:
        parser.error("--seeds must be at least 2, to give intervals")
    for prefix in options.only or []:
        if not any(name.startswith(prefix) for name in EXPERIMENTS):
            parser.error(f"no experiment starts with {prefix!r}; choose from {names}")
    return options


if __name__ == "__main__":
    main()
