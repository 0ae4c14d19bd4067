"""Pictures of a posterior, a stream and a fit."""

import functools
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._base.parameters import probability, whole_number
from .._base.rows import Data, numbers, shaped_inputs, shaped_targets
from .._methods import Info, Status
from .._tuning.fit import History
from .._verbs.checks import check_state
from .._verbs.prediction import predict

_GRID_POINTS = 400


def posterior(
    state: Any,
    X: Data = None,
    y: Data = None,
    *,
    limits: tuple[float, float] | None = None,
    level: float = 0.95,
    noise: bool = False,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The posterior mean and band over one input, with the data and the dictionary.

    Args:
        state: a state, or a regressor with one target.
        X: inputs to show as dots, with `y`.
        y: their targets.
        limits: the range of inputs. By default, that of the data and the dictionary.
        level: the probability inside the band.
        noise: make the band describe a new target, and not the function.
        ax: the axes to draw on.

    Example:
        gp.plot.posterior(state, X, y).legend()
    """
    moments: Callable
    if hasattr(state, "partial_fit"):
        from .._estimators.regressor import dictionary_of

        moments = functools.partial(_regressor_moments, state)
        kept, width = dictionary_of(state), state.n_features_in_
    else:
        check_state(state)
        moments, kept, width = (
            functools.partial(predict, state),
            state.dictionary,
            state.num_features,
        )
        if state.num_outputs:
            raise ValueError("`posterior` draws one output. Plot each column of `predict`.")
    if width != 1:
        raise ValueError(
            f"`posterior` draws one input, but this state has {width}. "
            "Use `plot.error`, or plot `predict` along a slice."
        )
    level = float(probability("level", level))
    x, y = _data(X, y)
    inputs, targets, rows, mask = map(np.asarray, kept[:4])
    # Points that are derivatives, or no rows, have no target, so they sit on the mean.
    has_target = (rows >= 0) & (np.asarray(getattr(kept, "directions", -1)) < 0)
    kept_x, kept_y = inputs[mask, 0], np.where(has_target, targets, moments(inputs)[0])[mask]
    grid = np.linspace(*(_span(np.r_[x, kept_x]) if limits is None else limits), _GRID_POINTS)
    mean, variance = map(np.asarray, moments(grid[:, None], noise))
    reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variance)

    ax = ax or plt.gca()
    colour = ax.plot(grid, mean, **{"label": "mean", **style})[0].get_color()
    band = f"{100 * level:g}% band" + ("" if noise else ", without noise")
    ax.fill_between(grid, mean - reach, mean + reach, color=colour, alpha=0.2, lw=0, label=band)
    if len(x):
        ax.scatter(x, y, s=8, color="0.55", lw=0, label="data")
    ax.scatter(kept_x, kept_y, s=36, facecolors="none", edgecolors=colour, label="dictionary")
    ax.set(xlabel="input", ylabel="target", xlim=(grid[0], grid[-1]))
    return ax


def error(
    info: Info, y: Data, *, window: int | None = None, ax: Axes | None = None, **style: Any
) -> Axes:
    """The root mean squared error of each row's prediction before it was learnt.

    Args:
        info: from `update`, or from scanning `step`.
        y: the targets of those rows.
        window: the number of latest rows in the mean. By default, a tenth of the stream.
        ax: the axes to draw on.
    """
    status, y = _column(info, "status"), np.asarray(numbers("y", y), float)
    if y.shape[:1] != status.shape or y.size != np.size(info.mean):
        raise ValueError(f"info covers {len(status)} rows, but y has shape {y.shape}.")
    rows = np.flatnonzero(status < Status.NON_FINITE)
    window = max(len(rows) // 10, 1) if window is None else whole_number("window", window)
    squares = np.mean((y - np.reshape(info.mean, y.shape)).reshape(len(y), -1)[rows] ** 2, axis=1)
    ax = _line(ax, rows + 1, np.sqrt(_moving_mean(squares, window)), "rows seen", style)
    ax.set_ylabel(f"prequential RMSE, last {window} rows")
    return ax


def order(info: Info, ax: Axes | None = None, **style: Any) -> Axes:
    """The model order after each row."""
    size = _column(info, "size")
    ax = _line(ax, np.arange(len(size)) + 1, size, "rows seen", {"drawstyle": "steps-post"} | style)
    ax.set_ylabel("model order")
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def history(history: History, ax: Axes | None = None, **style: Any) -> Axes:
    """The objective at each step of `fit`. A step that was not finite leaves a gap."""
    if not isinstance(history, History):
        raise TypeError(
            f"Expected a history, but got {type(history).__name__}. `fit` returns (model, history)."
        )
    values = _single_run(history.objective)
    ax = _line(ax, np.arange(len(values)), np.ma.masked_invalid(values), "step", style)
    ax.set_ylabel("objective (mean log density)")
    return ax


def _line(ax: Axes | None, counts: Data, values: Data, xlabel: str, style: dict[str, Any]) -> Axes:
    ax = ax or plt.gca()
    ax.plot(counts, values, **style)
    ax.set_xlabel(xlabel)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return ax


def _data(X: Data, y: Data) -> tuple[Data, Data]:
    if (X is None) != (y is None):
        raise TypeError("To show the data, give both X and y.")
    if X is None:
        return np.empty(0), np.empty(0)
    X = shaped_inputs(numbers("X", X), 1)
    return X[:, 0], shaped_targets(numbers("y", y), len(X))


def _span(x: np.ndarray) -> tuple[float, float]:
    x = x[np.isfinite(x)]
    low, high = (float(x.min()), float(x.max())) if len(x) else (0.0, 0.0)
    margin = 0.03 * (high - low) or 1.0
    return low - margin, high + margin


def _column(info: Info, name: str) -> np.ndarray:
    if not isinstance(info, Info):
        raise TypeError(
            f"Expected an info, but got {type(info).__name__}. `update` returns (state, info)."
        )
    return _single_run(getattr(info, name))


def _single_run(values: Data) -> np.ndarray:
    if np.ndim(values) > 1:
        raise ValueError(
            f"This is a batch of runs, of shape {np.shape(values)}. "
            "Pick one with `jax.tree.map(lambda leaf: leaf[i], batch)`."
        )
    return np.atleast_1d(values)


def _moving_mean(values: np.ndarray, window: int) -> np.ndarray:
    # Summed from the end, so that large early errors do not swamp small late ones.
    tails = np.r_[np.cumsum(values[::-1])[::-1], 0]
    ends = np.arange(len(values)) + 1
    starts = np.maximum(ends - window, 0)
    return (tails[starts] - tails[ends]) / (ends - starts)


def _regressor_moments(regressor: Any, X: np.ndarray, noise: bool = False) -> tuple:
    names = getattr(regressor, "feature_names_in_", None)
    mean, std = regressor.predict(X if names is None else {names[0]: X[:, 0]}, True, noise=noise)
    return mean, std**2
