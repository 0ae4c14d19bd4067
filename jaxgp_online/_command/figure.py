"""The command's picture: the fits where there is one input, else the learning curves."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxgp_online import plot
from jaxgp_online._base.text import printable
from jaxgp_online._command.comparison import Run
from jaxgp_online._command.problem import Problem, Scale

_COLOURS = {"POG": "C1", "SOGP": "C0"}


def draw(problem: Problem, runs: list[Run]) -> Figure:
    runs = [run for run in runs if run.method in _COLOURS]
    with mpl.rc_context({"text.parse_math": False}):  # column names may hold dollar signs
        return (_fits if problem.X.shape[1] == 1 else _learning_curves)(problem, runs)


def _fits(problem: Problem, runs: list[Run]) -> Figure:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    figure.suptitle(printable(problem.name))
    axes = figure.subplots(2, 2, sharex=True, sharey=True)
    x = np.r_[problem.X, problem.X_test]
    limits = x.min() - 0.05, x.max() + 0.05
    for ax, run in zip(axes.flat, runs, strict=True):
        colour = _COLOURS[run.method]
        plot.posterior(run.state, problem.X, problem.y, limits=limits, ax=ax, color=colour)
        ax.scatter(problem.X_test, problem.y_test, s=14, c="k", marker="x", lw=0.8, label="test")
        ax.set_title(f"{_label(run)}: MAE {run.scores.mae:.3g}")
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
        _label_in_units(ax, problem)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _label_in_units(ax: Axes, problem: Problem) -> None:
    """States are in standard units, so secondary axes carry the file's."""
    scale = Scale(*(part[0] for part in problem.input_scale))
    below = ax.secondary_xaxis("bottom", (scale.restore, scale.standardise))
    below.set_xlabel(printable(problem.input_names[0]))
    scale = problem.target_scale
    beside = ax.secondary_yaxis("left", (scale.restore, scale.standardise))
    beside.set_ylabel(printable(problem.target_name))


def _learning_curves(problem: Problem, runs: list[Run]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(printable(f"{problem.name}: {problem.target_name}"))
    errors, orders = figure.subplots(1, 2)
    restore = problem.target_scale.restore
    for run in runs:
        line = "-" if run.tuned else ":"
        style: dict[str, Any] = {
            "label": _label(run),
            "color": _COLOURS[run.method],
            "linestyle": line,
        }
        info = run.info._replace(mean=restore(run.info.mean))
        plot.error(info, restore(problem.y), ax=errors, **style)
        plot.order(info, ax=orders, **style)
    errors.set_yscale("log")
    orders.legend()
    return figure


def _label(run: Run) -> str:
    return f"{run.method}, {'tuned' if run.tuned else 'untuned'}"
