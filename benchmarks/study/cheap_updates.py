"""Section 5.3: SOGP with and without cheap updates."""

import numpy as np
from matplotlib.figure import Figure

import jaxgp_online as gp

from . import results, sinc
from .sinc import LOW_ORDER, METHODS, ROWS

_CASES = {
    "SOGP published": sinc.runner(METHODS["SOGP published"], LOW_ORDER),
    "SOGP published, no cheap updates": sinc.runner(
        METHODS["SOGP published"], LOW_ORDER, cheap_updates=False
    ),
    "SOGP default": sinc.runner(METHODS["SOGP default"], LOW_ORDER),
    "SOGP default, no cheap updates": sinc.runner(
        METHODS["SOGP default"], LOW_ORDER, cheap_updates=False
    ),
    "POG process": sinc.runner(METHODS["POG process"], LOW_ORDER),
    "POG newest": sinc.runner(METHODS["POG newest"], LOW_ORDER),
    "exact GP": sinc.runner(gp.ExactGP, ROWS),
}


def run(seeds: int) -> results.Result:
    tasks = sinc.both_tasks(seeds)
    found = {
        name: {kind: runner(task) for kind, task in tasks.items()}
        for name, runner in _CASES.items()
    }
    rows = [
        [name, *(cell for outcome in by_kind.values() for cell in _cells(name, outcome))]
        for name, by_kind in found.items()
    ]
    headings = [f"{what}, {kind} values" for kind in tasks for what in ("error", "rows used")]
    table = results.table(["method", *headings], rows)
    return results.Result({"cheap_updates": table}, {"cheap_updates": _figure(found)})


def _cells(name: str, outcome: sinc.Outcome) -> list[str]:
    """The error, and the number of rows on which the final posterior rests."""
    used = outcome.kept if "POG" in name else outcome.info.status != gp.Status.DROPPED
    return [results.interval(outcome.error), f"{used.sum(1).mean():.0f}"]


def _figure(found: dict) -> Figure:
    figure, axes = results.panels(2, sharex=True, sharey=True)
    for ax, kind in zip(axes, ("random", "tuned"), strict=True):
        errors = np.stack([by_kind[kind].error for by_kind in found.values()], axis=1)
        colours = [results.COLOURS.get(name.split(",")[0], "0.6") for name in _CASES]
        ax.barh(list(_CASES), errors.mean(0), xerr=results.reach(errors), color=colours)
        ax.set(title=f"{kind} values", xlabel="mean absolute error")
    axes[0].invert_yaxis()
    return figure
