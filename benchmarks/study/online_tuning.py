"""Section 6.3: tuning at each new dictionary element, against periodic and offline tuning."""

import itertools

import numpy as np
from matplotlib.figure import Figure

import jaxgp_online as gp

from . import results, sinc
from .sinc import LOW_ORDER, METHODS, PUBLISHED, ROWS

_PERIOD = 20
_EVERY = {"per element": "admission", f"every {_PERIOD} rows": _PERIOD, "default schedule": None}
_WINDOW = 20
_CASES = [
    *itertools.product(PUBLISHED, ("none", "per element", f"every {_PERIOD} rows", "offline")),
    ("SOGP default", "default schedule"),
    ("POG process", "default schedule"),
]


def run(seeds: int) -> results.Result:
    tasks = sinc.both_tasks(seeds)

    def outcome(name: str, when: str) -> sinc.Outcome:
        if when not in _EVERY:
            return sinc.runner(METHODS[name], LOW_ORDER)(tasks[_values(when)])
        return sinc.over_seeds(lambda task: _adapt(name, when, task))(tasks["random"])

    found = {case: outcome(*case) for case in _CASES}
    rows = [
        [
            *case,
            results.interval(result.error),
            results.interval(result.info.log_density[:, ROWS // 2 :].mean(1)),
            f"{np.median(result.values.noise_variance):.2f}",
        ]
        for case, result in found.items()
    ]
    headings = ["method", "tuning", "error", "log density, second half", "median noise variance"]
    return results.Result({"online": results.table(headings, rows)}, {"online": _figure(found)})


def _values(when: str) -> str:
    return "random" if when == "none" else "tuned"


def _adapt(name: str, when: str, task: sinc.Task) -> sinc.Outcome:
    model = gp.Adaptive(task.values.model(METHODS[name], LOW_ORDER), every=_EVERY[when])
    return sinc.stream(model, task)


def _figure(found: dict) -> Figure:
    figure, axes = results.panels(len(PUBLISHED), sharey=True)
    colours = {"none": "0.5", "offline": "k"} | dict(zip(_EVERY, ("C2", "C4", "C8"), strict=True))
    for (name, when), result in found.items():
        if name in PUBLISHED and when != "default schedule":
            ax = axes[PUBLISHED.index(name)]
            densities = result.info.log_density.reshape(-1, ROWS // _WINDOW, _WINDOW).mean(2)
            ends = range(_WINDOW, ROWS + 1, _WINDOW)
            results.band(ax, ends, densities, label=when, color=colours[when])
            ax.set(title=name, xlabel="rows seen")
    axes[0].set_ylabel(f"log density, last {_WINDOW} rows")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
