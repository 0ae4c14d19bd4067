"""The regressor on bad values, on honest tails, and on streams that change."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import common
import faults


def bad_values(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name in options.faults or faults.FAULTS:
        fault = faults.FAULTS[name]
        results = [fault.run(seed, options.call) for seed in options.seeds]
        asked, values, held = zip(
            *map(functools.partial(fault.judge, call=options.call), options.seeds, results),
            strict=True,
        )
        counts = [(len(each.warnings), each.regressor.n_outliers_) for each in results]
        yield [name, asked[0], _listed(values), all(held), *map(_listed, zip(*counts, strict=True))]


def units(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name, month in (("months", 1.0), ("seconds", 2_629_746.0)):
        yield [name, _listed(faults.seasonal_rmse(month, seed) for seed in options.seeds)]


def tails(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name in faults.TAILS:
        yield [
            name,
            _listed(faults.cost_of_robustness(name, seed, options.call) for seed in options.seeds),
        ]


def breaks(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name in faults.BREAKS:
        yield [name, _listed(faults.after_break(name, seed) for seed in options.seeds)]


def steady(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name in faults.STEADY:
        yield [name, _listed(faults.cost_of_watching(name, seed) for seed in options.seeds)]


def drift(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name in faults.DRIFTS:
        yield [
            name,
            *(faults.tracking_rmse(name, each, options.seeds[0]) for each in ("auto", None)),
        ]


def _listed(values: Any) -> str:
    return ", ".join(f"{value:.3g}" for value in values)


PARTS = {
    "faults": (bad_values, ["fault", "asked", "measured", "holds", "warnings", "outliers"]),
    "units": (units, ["Linear + Periodic, time in", "forecast RMSE"]),
    "tails": (tails, ["honest tail", "RMSE over that with robust=False"]),
    "breaks": (breaks, ["break", "RMSE 1,500 rows on, over a new regressor's"]),
    "steady": (steady, ["steady stream", "RMSE over that with half_life=None"]),
    "drift": (drift, ["stream", "one-step RMSE", "with half_life=None"]),
}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--faults", nargs="+", choices=faults.FAULTS, metavar="NAME")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--call", choices=["fit", "partial_fit"], default="fit", help="for faults and tails"
    )
    options = common.parse(parser, parts=["faults"], faults=["one 15 in 300 rows"], seeds=[0])
    common.configure(options)
    for measure, header in map(PARTS.__getitem__, options.parts):
        common.print_table(header, measure(options))


if __name__ == "__main__":
    main()
