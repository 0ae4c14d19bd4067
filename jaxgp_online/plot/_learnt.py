"""Pictures of what an estimator has learnt."""

from collections.abc import Hashable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from scipy.special import ndtri

from .._base.parameters import probability
from .._base.rows import Data
from .._base.text import drawable


def effect(
    estimator: Any,
    column: Hashable,
    *,
    limits: tuple[Any, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The prediction as one column varies, averaged over the other columns of some kept rows.

    Args:
        estimator: a regressor or a classifier. Each target or class gets a curve.
        column: its name, or its number from 0 if the columns have no names.
        limits: the range of a column of numbers or times. By default, that of the kept rows.
        level: the probability inside the band, which is the function's at a typical row.
        ax: the axes to draw on.
    """
    from .._estimators.effects import effect_of  # only here, since it imports scikit-learn

    half = probability("level", level) / 2
    kind, x, mean, deviation, curves, is_warped = effect_of(_checked(estimator), column, limits)
    ax, reach, is_labels = ax or plt.gca(), ndtri(0.5 + half) * deviation, _classifies(estimator)
    names = [*map(drawable, curves)] or [f"target {i}" for i in range(mean.shape[1])]
    shown = [1] if is_labels and len(names) == 2 else range(len(names))
    if kind == "category":
        order = np.argsort(mean[:, shown[0]])
        ax.set_xticks(range(len(x)), [drawable(x[i])[:30] for i in order])
        ax.tick_params("x", labelrotation=60 * (sum(map(len, x)) > 30))
        x, mean, reach = np.arange(len(x)), mean[order], reach[order]
        ax.set_xlim(-0.5, len(x) - 0.5)
    elif kind == "date":
        x = np.rint(1e3 * x).astype("M8[ms]")
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif is_warped and x[0] > 0:
        ax.set_xscale("log")
    for i in shown:
        own: dict[str, Any] = {"label": names[i]} | style
        if kind == "category":
            ax.errorbar(x, mean[:, i], reach[:, i], fmt="o", capsize=3, **own)
        else:
            colour = ax.plot(x, mean[:, i], **own)[0].get_color()
            ends = mean[:, i] - reach[:, i], mean[:, i] + reach[:, i]
            ax.fill_between(x, *ends, color=colour, alpha=0.2, lw=0)
    what = names[shown[0]] if len(shown) == 1 and curves else "target"
    what = f"probability of {what if len(shown) == 1 else 'each class'}" if is_labels else what
    ax.set(xlabel=drawable(column) + " (seconds)" * (kind == "duration"), ylabel=what)
    if len(shown) > 1:
        ax.legend()
    return ax


def calibration(estimator: Any, X: Data, y: Data, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Promised against real coverage, on rows that the estimator has not learnt.

    For a classifier, the classes' probabilities against how often they came true.
    """
    from .._estimators import reliability

    measure = reliability.of_classes if _classifies(_checked(estimator)) else reliability.of_targets
    return promised_against_real(measure(estimator, X, y), ax, **style)


def promised_against_real(curves: Any, ax: Axes | None, **style: Any) -> Axes:
    ax = ax or plt.gca()
    for name, (promised, real) in curves.lines.items():
        own: dict[str, Any] = {"marker": "o", "label": drawable(name)} | style
        ax.plot(promised, real, **own)
    ax.plot([0, 1], [0, 1], color="0.6", lw=0.8, zorder=0)
    ax.set(xlabel=f"promised {curves.of}", ylabel=f"real {curves.of}")
    if len(curves.lines) > 1:
        ax.legend()
    return ax


def _checked(estimator: Any) -> Any:
    from .._estimators.base import OnlineEstimator

    if not isinstance(estimator, OnlineEstimator):
        raise TypeError(
            f"Expected an OnlineGPRegressor or an OnlineGPClassifier, but got "
            f"{type(estimator).__name__}. Take it out of its pipeline or its river wrapper."
        )
    return estimator


def _classifies(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba")
