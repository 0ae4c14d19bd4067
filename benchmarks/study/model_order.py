"""Section 5.6: error against the model order."""

import itertools

import numpy as np
from matplotlib.figure import Figure

import jaxgp_online as gp

from . import results, sinc
from .sinc import HIGH_ORDER, LOW_ORDER, METHODS, ROWS

_CAPACITIES = (6, 10, LOW_ORDER, 30, HIGH_ORDER, 100)


def run(seeds: int) -> results.Result:
    task = sinc.tuned_tasks(seeds)
    found = {
        (name, capacity): sinc.runner(METHODS[name], capacity)(task)
        for name, capacity in itertools.product(METHODS, _CAPACITIES)
    }
    rows = [
        [
            capacity,
            *(results.interval(found[name, capacity].error) for name in METHODS),
            results.interval(
                found["POG process", capacity].error - found["SOGP published", capacity].error
            ),
            f"{found['SOGP published', capacity].info.size[:, -1].mean():.0f}",
        ]
        for capacity in _CAPACITIES
    ]
    headings = ["capacity", *METHODS, "POG process minus SOGP published", "SOGP's order"]
    figure = _figure(found, sinc.runner(gp.ExactGP, ROWS)(task).error.mean())
    return results.Result({"order": results.table(headings, rows)}, {"order": figure})


def _figure(found: dict, exact: float) -> Figure:
    figure, ax = results.panels(1)
    for name in METHODS:
        errors = np.stack([found[name, capacity].error for capacity in _CAPACITIES], axis=1)
        results.band(ax, _CAPACITIES, errors, label=name, c=results.COLOURS[name], marker=".")
    ax.axhline(exact, color="k", ls=":", label="exact GP")
    ax.set(xlabel="capacity", ylabel="mean absolute error", ylim=(0, None))
    ax.set_xscale("log")
    ax.set_xticks(_CAPACITIES, map(str, _CAPACITIES))
    ax.minorticks_off()
    ax.legend(fontsize="small")
    return figure
