"""Section 5.5: the report's four-row table, under each objective."""

import itertools
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxgp_online as gp

from . import results, sinc
from .sinc import HIGH_ORDER, LOW_ORDER, METHODS, PUBLISHED

_SOGP, *_POGS = PUBLISHED
_ORDERS = {"low": LOW_ORDER, "high": HIGH_ORDER}
# Table 1 of the report: SOGP, then POG.
_REPORTED = {
    "none": "0.8424, 0.6216",
    "SOGP only": "0.2250, 0.6216",
    "low": "0.2250, 0.39",
    "high": "0.2231, 0.1559",
}


def run(seeds: int, objective: str) -> results.Result:
    def tune(order: int, name: str) -> sinc.Task:
        if objective == "exact":  # it depends on neither the method nor the order
            return sinc.tuned_tasks(seeds)
        return sinc.fitted(seeds, METHODS[name], order, objective)

    random = sinc.both_tasks(seeds)["random"]
    tuned = {case: tune(*case) for case in itertools.product((HIGH_ORDER, LOW_ORDER), PUBLISHED)}
    untuned = {name: _error(name, LOW_ORDER, random) for name in METHODS}
    sogps = [_error(name, LOW_ORDER, tuned[LOW_ORDER, _SOGP]) for name in METHODS if "SOGP" in name]
    pogs = [untuned[name] for name in _POGS]
    rows = [
        ["none", _REPORTED["none"], *untuned.values(), "", ""],
        ["SOGP only", _REPORTED["SOGP only"], *sogps, *pogs, "", ""],
        *(_both_tuned(level, tuned) for level in _ORDERS),
    ]
    own = [f"{name}, own values" for name in _POGS]
    noises = [
        [order, *(_quartiles(tuned[order, name].values.noise_variance) for name in PUBLISHED)]
        for order in _ORDERS.values()
    ]
    tables = [
        results.table(["tuning", "report: SOGP, POG", *METHODS, *own], rows),
        results.table(["learnt noise variance at capacity", *PUBLISHED], noises),
    ]
    figures = {"fits": _figure(random, tuned)} if objective == "dictionary" else {}
    return results.Result({f"tuning_{objective}": "\n\n".join(tables)}, figures)


def _both_tuned(level: str, tuned: dict) -> list[str]:
    order = _ORDERS[level]
    borrowed = [_error(name, order, tuned[order, _SOGP]) for name in METHODS]
    own = [_error(name, order, tuned[order, name]) for name in _POGS]
    return [f"both, capacity {order}", _REPORTED[level], *borrowed, *own]


def _error(name: str, order: int, task: sinc.Task) -> str:
    return results.interval(sinc.runner(METHODS[name], order)(task).error)


def _quartiles(samples: Any) -> str:
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.quantile(samples, [0.25, 0.5, 0.75]))


def _figure(random: sinc.Task, tuned: dict) -> Figure:
    """Fits before and after tuning, on the seed where tuned POG has its median error."""
    errors = sinc.runner(METHODS[_POGS[0]], LOW_ORDER)(tuned[LOW_ORDER, _POGS[0]]).error
    seed = np.argsort(errors)[len(errors) // 2]
    figure, axes = results.panels(len(PUBLISHED), 2, sharex=True, sharey=True)
    grid = np.linspace(-20, 20, 200)
    for name, column in zip(PUBLISHED, axes.T, strict=True):
        tasks = {"random": random, "tuned": tuned[LOW_ORDER, name]}
        for ax, (kind, task) in zip(column, tasks.items(), strict=True):
            x, y, values = jax.tree.map(lambda leaf: leaf[seed], task)
            state, _ = gp.update(gp.init(values.model(METHODS[name], LOW_ORDER), 1), x, y)
            gp.plot.posterior(state, x, y, ax=ax, color=results.COLOURS[name])
            ax.plot(grid, sinc.truth(grid), "k--", lw=1, label="truth")
            ax.set_title(f"{name}, {kind} values")
            ax.label_outer()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
