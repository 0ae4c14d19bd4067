"""This checkout against an unpacked release: the time of `update` and of the regressor's `fit`."""

import argparse
import contextlib
import copy
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import common
import jax
import numpy as np

import jaxgp_online as gp

PARTS = ["update", "small", "whole", "rows"]
SMALL_ROWS, TIMED_ROWS = 200, 2000
HEADER = ["task", "turns", "release, s", "checkout, s", "ratio", "release SMSE", "checkout SMSE"]

RATIOS = ["error over the release's", "time over the release's"]

Timing = tuple[float, ...]  # seconds, the error, and any further figures
Tasks = Mapping[str, Callable[..., Timing]]
# From a task's name and arguments to this checkout's timing, and its RATIOS if there is a release.
Measure = Callable[..., tuple[Timing, list[float]]]


def time_update(options: argparse.Namespace, method: str) -> Timing:
    data = common.load(options, "kin40k").standardised()
    model = common.kin40k_model(getattr(gp, method), common.capacity(options, 200), data.X)
    start, states = jax.block_until_ready(gp.init(model, data.X.shape[1])), []

    def update() -> Any:
        states.append(gp.update(start, data.X, data.y)[0])
        return states

    return common.seconds(update), common.smse(gp.predict(states[0], data.X_test)[0], data.y_test)


def time_fit(options: argparse.Namespace, name: str, rows: int | None) -> Timing:
    data, regressor = common.load(options, name), common.regressor(options)
    jax.devices()  # starting JAX is no part of either side's time

    def fit() -> Any:
        regressor.fit(data.X[:rows], data.y[:rows]).predict(data.X_test)
        return jax.live_arrays()  # so that work still in flight is timed

    return common.seconds(fit), common.smse(regressor.predict(data.X_test), data.y_test)


def time_rows(options: argparse.Namespace) -> Timing:
    """The median `predict_one` plus `learn_one`, after half of kin40k."""
    data, times = common.load(options, "kin40k"), []
    start, regressor = len(data.y) // 2, _half_fitted(options)
    for x, y in zip(data.X[start:][:TIMED_ROWS], data.y[start:], strict=False):
        before = time.perf_counter()
        regressor.predict_one(x)
        regressor.learn_one(x, y)
        times.append(time.perf_counter() - before)
    return float(np.median(times)), common.smse(regressor.predict(data.X_test), data.y_test)


def _half_fitted(options: argparse.Namespace, cache: list = []) -> Any:  # noqa: B006 (once a worker)
    if not cache:
        X, y, *_ = common.load(options, "kin40k")
        cache.append(common.regressor(options).fit(X[: len(y) // 2], y[: len(y) // 2]))
    return copy.deepcopy(cache[0]).set_params(retune=False)


def serve() -> None:
    answer_tasks(read_options(), {"update": time_update, "fit": time_fit, "rows": time_rows})


def answer_tasks(options: argparse.Namespace, tasks: Tasks) -> None:
    """A worker: answer each line of JSON on the standard input with a timing."""
    answers = sys.stdout
    common.configure(options, announce=False)
    with contextlib.redirect_stdout(sys.stderr):
        for line in sys.stdin:
            task, *arguments = json.loads(line)
            timing = tasks[task](options, *arguments)
            print(json.dumps(timing), file=answers, flush=True)


class Side:
    """A process that runs `script.serve` on the package in `folder`. It starts when needed."""

    def __init__(self, folder: Path, script: str) -> None:
        self.folder = folder
        self.script = script
        self.process: subprocess.Popen[str] | None = None

    def time(self, task: Sequence[Any]) -> Timing:
        self.process = self.process or self.start()
        print(json.dumps(task), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"The worker for {self.folder} failed.")
        return tuple(json.loads(answer))

    def start(self) -> subprocess.Popen[str]:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (self.folder, common.HERE))),
            "JAX_ENABLE_COMPILATION_CACHE": "false",  # or a cold turn might not compile
        }
        # -P keeps the current folder, which may hold the other side's package, off the path.
        code = f"import {self.script}; {self.script}.serve()"
        command = [sys.executable, "-P", "-c", code, *sys.argv[1:]]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def close(self) -> None:
        if self.process is not None:
            self.process.communicate()
            self.process = None


@contextlib.contextmanager
def both_sides(options: argparse.Namespace, script: str) -> Iterator[list[Side]]:
    """The release's worker, and this checkout's."""
    with contextlib.ExitStack() as stack:
        folders = options.release, common.HERE.parent
        yield [stack.enter_context(contextlib.closing(Side(each, script))) for each in folders]


@contextlib.contextmanager
def measuring(options: argparse.Namespace, script: str, tasks: Tasks) -> Iterator[Measure]:
    """Runs a script's tasks: in this process, or on both sides if a release is given."""
    if options.release is None:
        yield lambda task, *arguments: (tasks[task](options, *arguments), [])
        return
    with both_sides(options, script) as sides:

        def measure(*task: Any) -> tuple[Timing, list[float]]:
            for _ in range(2 if options.warm else 1):
                old, new = (side.time(task) for side in sides)
            old_seconds, old_error, *_ = old
            seconds, error, *_ = new
            return new, [error / old_error, seconds / old_seconds]

        yield measure


def ratio_headings(options: argparse.Namespace) -> list[str]:
    return [] if options.release is None else RATIOS


def race(sides: list[Side], task: Sequence[Any], turns: int, *, cold: bool = False) -> list[Any]:
    """The medians of both sides, which take turns to go first."""
    timings: dict[Side, list[Timing]] = {side: [] for side in sides}
    for turn in range(turns):
        for side in reversed(sides) if turn % 2 else sides:
            if cold:
                side.close()
            timings[side].append(side.time(task))
    (old, old_error), (new, new_error) = (np.median(timings[side], axis=0) for side in sides)
    return [turns, old, new, f"{new / old:.2f}", old_error, new_error]


def rows(options: argparse.Namespace, sides: list[Side]) -> Iterator[list[Any]]:
    fits = {}
    if "small" in options.parts:
        fits[f"fit, {SMALL_ROWS} rows of kin40k"] = "fit", "kin40k", SMALL_ROWS
    if "whole" in options.parts:
        for name, _, count in (each.partition(":") for each in options.names):
            fits[f"fit, {count or 'all'} rows of {name}"] = (
                "fit",
                name,
                int(count) if count else None,
            )
    for label, task in fits.items():
        if options.cold_turns:
            yield [f"{label}, cold", *race(sides, task, options.cold_turns, cold=True)]
        elif options.warm_turns:
            race(sides, task, 1)  # it compiles, as the last cold turn would have
        if options.warm_turns:
            yield [f"{label}, warm", *race(sides, task, options.warm_turns)]
    if "rows" in options.parts:
        yield ["predict_one and learn_one", *race(sides, ["rows"], options.update_turns)]
    if "update" in options.parts:
        for method in ("SOGP", "POG"):
            race(sides, ["update", method], 1)
            yield [f"{method} update, warm", *race(sides, ["update", method], options.update_turns)]


def package_folder(text: str) -> Path:
    folder = Path(text).resolve()
    if not (folder / gp.__name__ / "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no {gp.__name__} package in it.")
    return folder


def add_option(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--release",
        type=package_folder,
        required=required,
        metavar="FOLDER",
        help="a release to compare with, unpacked by `git archive`",
    )


def read_options() -> argparse.Namespace:
    parser = common.parser(__doc__)
    add = parser.add_argument
    add_option(parser, required=True)
    parts = f"`update`; `fit` on {SMALL_ROWS} rows; `fit` on each of --names; single rows"
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help=parts)
    add("--names", nargs="+", default=["concrete", "pol"], help="NAME, or NAME:ROWS")
    add("--update-turns", type=int, default=9)
    add("--cold-turns", type=int, default=3, help="of `fit`, each in a new process; 0 for none")
    add("--warm-turns", type=int, default=3, help="of `fit`, once compiled; 0 for none")
    options = common.parse(parser, parts=PARTS[:2], update_turns=2, cold_turns=1, warm_turns=1)
    if options.update_turns < 1 or min(options.cold_turns, options.warm_turns) < 0:
        parser.error("--update-turns must be at least 1, and the other turns at least 0.")
    return options


def main() -> None:
    options = read_options()
    common.configure(options)
    with both_sides(options, "release") as sides:
        common.print_table(HEADER, rows(options, sides))


if __name__ == "__main__":
    main()
