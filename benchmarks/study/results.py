"""Intervals, tables and figures, and their place in the docs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

COLOURS = {"SOGP published": "C0", "SOGP default": "C9", "POG process": "C1", "POG newest": "C3"}


class Result(NamedTuple):
    """Markdown tables and figures, each under its name in the docs."""

    tables: dict[str, str]
    figures: dict[str, Figure]


def reach(samples: Any) -> Any:
    """Half the width of the 95% Student interval for a mean over the first axis."""
    return stats.sem(samples) * stats.t.ppf(0.975, len(samples) - 1)


def interval(samples: Any, digits: int = 3) -> str:
    return f"{np.mean(samples):.{digits}f} ± {reach(samples):.{digits}f}"


def ratio_interval(tops: np.ndarray, bottoms: np.ndarray) -> str:
    """The ratio of two means over seeds, with its interval by the delta method."""
    ratio = tops.mean() / bottoms.mean()
    return interval(ratio + (tops - ratio * bottoms) / bottoms.mean(), 2)


def table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def panels(columns: int, rows: int = 1, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(min(4.6 * columns, 10.5), 0.4 + 2.9 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **sharing)


def band(ax: Axes, x: Any, samples: Any, **style: Any) -> None:
    """A mean over seeds (the first axis) with its interval."""
    mean, half = np.mean(samples, axis=0), reach(samples)
    colour = ax.plot(x, mean, **style)[0].get_color()
    ax.fill_between(x, mean - half, mean + half, color=colour, alpha=0.2, lw=0)


def publish(result: Result, docs: Path) -> None:
    """Save the figures, and put each table between its markers in study.md (or at the end)."""
    (docs / "figures").mkdir(parents=True, exist_ok=True)
    for name, figure in result.figures.items():
        figure.savefig(docs / "figures" / f"study_{name}.png", dpi=80, metadata={"Software": None})
    page = docs / "study.md"
    text = page.read_text(encoding="utf-8") if page.exists() else ""
    for name, markdown in result.tables.items():
        begin, end = f"<!-- table {name} -->", f"<!-- end {name} -->"
        block = f"{begin}\n\n{markdown}\n\n{end}"
        old = re.search(f"{re.escape(begin)}.*?{re.escape(end)}", text, re.DOTALL)
        text = text.replace(old[0], block) if old else f"{text}\n{block}\n"
    page.write_text(text, encoding="utf-8")
