"""The two plots of the results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .contenders import CONTENDERS

_COLOURS = "#0b3d91 #7b3fa0 #1f8fe0 #17becf k #d62728 #8c564b #ff7f0e #c9a100 #c9a100"
_COLOURS += " #8fce6f #1b7a1b 0.4 0.7"
_MARKERS = "ooooXssD^v^vP*"
_STYLES: dict[str, dict[str, Any]] = {
    contender.name: {"color": colour, "marker": marker, "label": contender.name}
    for contender, colour, marker in zip(CONTENDERS, _COLOURS.split(), _MARKERS, strict=True)
}


def draw(results: Sequence[dict[str, Any]], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, plot in ("error", _error_against_time), ("time", _time_along_stream):
        figure = Figure((8.5, 4), layout="constrained")
        ax = figure.subplots()
        ax.set(xscale="log", yscale="log")
        plot(ax, results)
        ax.grid(alpha=0.25)
        figure.legend(loc="outside right center", fontsize="small", frameon=False)
        figure.savefig(folder / f"peers_{name}.png", dpi=90)


def _error_against_time(ax: Axes, results: Sequence[dict[str, Any]]) -> None:
    for result in results:
        scored = [(m["seconds"], m["smse"]) for m in result["marks"] if m["smse"] is not None]
        ax.plot(*np.transpose(scored), markevery=[-1], **_STYLES[result["name"]])
    ax.set(xlabel="total learning time, s", ylabel="test SMSE")
    ax.set_xlim(left=0.01)


def _time_along_stream(ax: Axes, results: Sequence[dict[str, Any]]) -> None:
    for result in filter(lambda result: result["streams"], results):
        rows, seconds = np.transpose([(m["rows"], m["seconds"]) for m in result["marks"]])
        cost = 1e6 * np.diff(seconds, prepend=0) / np.diff(rows, prepend=0)
        ax.plot(rows, cost, markevery=[-1], **_STYLES[result["name"]])
    ax.set(xlabel="rows seen", ylabel="µs per row")
    ax.set_xlim(left=10)
