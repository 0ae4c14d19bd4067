"""Time per row, peak memory and error on kin40k, beside other libraries and rival methods."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import common
from baselines.contenders import CONTENDERS
from baselines.measurement import measure
from baselines.task import Task

HEADER = ["contender", "rows", "µs per row", "test SMSE", "peak MB", "state MB", "start-up, s"]


def read_options() -> argparse.Namespace:
    parser = common.parser(__doc__, devices=True)
    add, names = parser.add_argument, [contender.name for contender in CONTENDERS]
    add("--budget", type=float, default=12, help="seconds of learning for each contender")
    add("--capacity", type=int, default=200)
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help="%(choices)s")
    add(
        "--figures", type=Path, help="a folder for the plots (default: docs/figures, in a full run)"
    )
    add("--cache", type=Path, help="a JSON file of raw results: read if it exists, else written")
    options = common.parse(parser, budget=0.1, capacity=common.TINY_CAPACITY)
    if not (options.budget > 0 and options.capacity > 0):
        parser.error("--budget and --capacity must be above 0.")
    if options.figures is None and options.only == names and not options.tiny:
        options.figures = common.HERE.parent / "docs" / "figures"
    return options


def run(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    # Several processes share one GPU, so none may reserve most of it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    common.configure(options)
    data = common.load(options, "kin40k").standardised()
    task = Task(data, options.capacity, options.device, options.precision)
    for contender in filter(lambda contender: contender.name in options.only, CONTENDERS):
        if missing := contender.missing():
            print(f"Skipping {contender.name}: it needs {missing}", file=sys.stderr)
        else:
            print(f"Running {contender.name}", file=sys.stderr)
            yield common.isolated(options, measure, contender, task)


def read_or_run(options: argparse.Namespace) -> list[dict[str, Any]]:
    if options.cache and options.cache.exists():
        cached = json.loads(options.cache.read_text())
        print(f"From {options.cache}, with {cached['settings']}. Delete it to measure again.\n")
        return [result for result in cached["results"] if result["name"] in options.only]
    results = list(run(options))
    if options.cache and results:
        settings = {n: getattr(options, n) for n in ("device", "precision", "capacity", "budget")}
        options.cache.parent.mkdir(parents=True, exist_ok=True)
        options.cache.write_text(json.dumps({"settings": settings, "results": results}))
    return results


def table_row(result: dict[str, Any]) -> list[Any]:
    last, state_bytes = result["marks"][-1], result["state_bytes"]
    cost = 1e6 * last["seconds"] / last["rows"]
    return [
        result["name"],
        f"{last['rows']:,}",
        cost if cost < 100 else f"{cost:,.0f}",
        last["smse"],
        f"{result['peak_megabytes']:,.0f}",
        "" if state_bytes is None else f"{state_bytes / 1e6:.2f}",
        f"{result['start_up']:.1f}",
    ]


def main() -> None:
    from baselines import figures  # here, or every contender's process would load matplotlib

    options = read_options()
    if not (results := read_or_run(options)):
        raise SystemExit("No contender has a result.")
    common.print_table(HEADER, map(table_row, results))
    if options.figures:
        figures.draw(results, options.figures)


if __name__ == "__main__":
    main()
