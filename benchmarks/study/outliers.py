"""Sections 5.1 and 5.2: does a dictionary favour outliers, and does that do harm?"""

import itertools

import numpy as np
from matplotlib.figure import Figure

from . import results, sinc
from .sinc import HIGH_ORDER, LOW_ORDER, METHODS

_OUTLIER = 2.0  # noise deviations
_EDGES = np.array([0, 0.5, 1, 1.5, 2, np.inf])


def run(seeds: int) -> results.Result:
    tasks = sinc.both_tasks(seeds)
    noise = np.abs(tasks["random"].noise)

    def outcomes(order: int, name: str) -> dict[str, sinc.Outcome]:
        return {kind: sinc.runner(METHODS[name], order)(task) for kind, task in tasks.items()}

    found = {case: outcomes(*case) for case in itertools.product((LOW_ORDER, HIGH_ORDER), METHODS)}
    rows = [
        [name, order, *_cells(by_kind["random"], noise), *_cells(by_kind["tuned"], noise)]
        for (order, name), by_kind in found.items()
    ]
    headings = [f"{what}, {kind} values" for kind in tasks for what in ("outlier ratio", "error")]
    table = results.table(["method", "capacity", *headings], rows)
    return results.Result({"outliers": table}, {"outliers": _figure(found, noise)})


def _cells(outcome: sinc.Outcome, noise: np.ndarray) -> list[str]:
    """How many times likelier an outlier is to be kept than another row; and the error."""
    far = noise > _OUTLIER
    rates = ((outcome.kept & rows).sum(1) / rows.sum(1).mean() for rows in (far, ~far))
    return [results.ratio_interval(*rates), results.interval(outcome.error)]


def _figure(found: dict, noise: np.ndarray) -> Figure:
    figure, axes = results.panels(2, sharey=True)
    bins = np.digitize(noise, _EDGES)[..., None] == np.arange(1, len(_EDGES))
    labels = [f"{low:g} to {high:g}" for low, high in itertools.pairwise(_EDGES[:-1])]
    for (order, name), by_kind in found.items():
        ax = axes[int(order == HIGH_ORDER)]
        kept, total = (bins & by_kind["tuned"].kept[..., None]).sum(1), bins.sum(1)
        share = kept.sum(0) / total.sum(0)
        by_seed = share + (kept - share * total) / total.mean(0)  # the delta method
        style = {"label": name, "color": results.COLOURS[name], "marker": "."}
        results.band(ax, [*labels, f"over {_OUTLIER:g}"], by_seed, **style)
        ax.set(title=f"capacity {order}, tuned values", xlabel="size of the row's noise")
    axes[0].set_ylabel("share of rows kept")
    axes[0].legend()
    return figure
