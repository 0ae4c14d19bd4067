"""Section 5.4: one sweep over the rows against several."""

from typing import Any

import jax
from jax import lax
from matplotlib.figure import Figure

import jaxgp_online as gp

from . import results, sinc
from .sinc import LOW_ORDER, METHODS

_SWEEPS = 8
_TABULATED = (1, 2, _SWEEPS)


def run(seeds: int) -> results.Result:
    tasks = sinc.both_tasks(seeds)

    def outcomes(name: str) -> dict[str, sinc.Outcome]:
        sweep = sinc.over_seeds(lambda task: _sweep(name, task))
        return {kind: sweep(task) for kind, task in tasks.items()}

    found = {name: outcomes(name) for name in METHODS}
    rows = [
        [name, count, *(results.interval(part[:, count - 1]) for part in _measures(by_kind))]
        for name, by_kind in found.items()
        for count in _TABULATED
    ]
    headings = ["error, random values", "error, tuned values", "deviation", "95% coverage"]
    table = results.table(["method", "sweeps", *headings], rows)
    return results.Result({"sweeps": table}, {"sweeps": _figure(found)})


def _sweep(name: str, task: sinc.Task) -> sinc.Outcome:
    """The outcome after each sweep."""

    def once(state: gp.State, _: None) -> tuple[gp.State, sinc.Outcome]:
        state, info = lax.scan(gp.step, state, (task.x[:, None], task.y))
        return state, sinc.assess(state, jax.tree.map(lambda column: column[-1], info))

    start = gp.init(task.values.model(METHODS[name], LOW_ORDER), 1)
    return lax.scan(once, start, length=_SWEEPS)[1]


def _measures(by_kind: dict[str, sinc.Outcome]) -> list[Any]:
    tuned = by_kind["tuned"]
    return [by_kind["random"].error, tuned.error, tuned.deviation, tuned.coverage]


def _figure(found: dict) -> Figure:
    figure, axes = results.panels(3)
    titles = "mean absolute error", "posterior deviation", "coverage of the 95% band"
    for name, by_kind in found.items():
        for ax, title, samples in zip(axes, titles, _measures(by_kind)[1:], strict=True):
            results.band(ax, range(1, _SWEEPS + 1), samples, label=name, c=results.COLOURS[name])
            ax.set(title=title, xlabel="sweeps, with tuned values")
    for ax in axes:
        ax.set_ylim(bottom=0)
    axes[2].legend(loc="lower left", fontsize="small")
    return figure
