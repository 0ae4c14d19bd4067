"""The POG paper's three splits, at its model orders."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import optax
from common import Split
from scipy import stats

import jaxgp_online as gp

from . import results, sinc

SPLITS = {"boston": (51, 83), "abalone": (1044, 394), "kin40k": (200, 392)}  # test rows, order
_TUNING_ROWS = 1000
_BATCH_ROWS = 1024
_SUBSETS = 10
_METHODS = sinc.METHODS | {
    "POG newest": functools.partial(gp.POG, distance="newest", budget="each", max_removals=1)
}


def path(folder: Path, name: str) -> Path:
    return folder / f"pog_{name}.csv.gz"


def run(folder: Path, name: str) -> results.Result:
    test_rows, order = SPLITS[name]
    split = _load(path(folder, name), test_rows)
    values, rows = _tune(split), np.arange(len(split.y))
    subsets = [np.random.default_rng(seed).permutation(rows)[:order] for seed in range(_SUBSETS)]

    def empty(method: Any, capacity: int) -> gp.State:
        return gp.init(values.model(method, capacity), split.X.shape[1])

    cases = {label: (empty(method, order), [rows]) for label, method in _METHODS.items()}
    plain = values.model(gp.SOGP, order)
    metric = np.diag(1 / plain.kernel.lengthscale)
    full = plain.replace(kernel=gp.kernels.Projected(plain.kernel.replace(lengthscale=1.0), metric))
    cases["SOGP, trained points"] = _trained(split, plain), [rows]
    cases["the same, with a full metric"] = _trained(split, full), [rows]
    cases["random subset"] = empty(gp.ExactGP, order), subsets
    cases["exact GP"] = empty(gp.ExactGP, len(rows)), [rows]
    lines = [[label, *_cells(split, *case)] for label, case in cases.items()]
    return results.Result({name: results.table([name, "order", "SMSE", "log density"], lines)}, {})


def _load(file: Path, test_rows: int) -> Split:
    """Inputs and target, standardised on the stream."""
    data = np.loadtxt(file, delimiter=",", skiprows=1)
    data = (data - data[:-test_rows].mean(0)) / data[:-test_rows].std(0)
    stream, test = data[:-test_rows], data[-test_rows:]
    return Split(stream[:, :-1], stream[:, -1], test[:, :-1], test[:, -1])


def _tune(split: Split) -> sinc.Values:
    """One set of values for all methods, so that they differ only in what they keep."""
    inputs = split.X.shape[1]
    start = gp.ExactGP(gp.kernels.RBF(np.full(inputs, inputs**0.5)), 0.1, capacity=1)
    rows = np.random.default_rng(0).permutation(len(split.y))[:_TUNING_ROWS]
    model, _ = gp.fit(start, split.X[rows], split.y[rows], gp.objectives.exact, optax.lbfgs(), 20)
    return sinc.Values.of(model)


def _trained(split: Split, start: gp.SOGP) -> gp.State:
    """The state before any row, on points that were trained along with the values."""
    options = {"batch_size": _BATCH_ROWS, "train_dictionary": True}
    model, history = gp.fit(start, split.X, split.y, gp.objectives.variational, **options)
    return gp.init(model, dictionary=history.dictionary)


def _cells(split: Split, start: gp.State, streams: list[np.ndarray]) -> list[str]:
    """The order and the scores, averaged over `streams`, with intervals over the test rows."""
    squares, densities = [], []
    for rows in streams:
        state, _ = gp.update(start, split.X[rows], split.y[rows])
        mean, variance = map(np.asarray, gp.predict(state, split.X_test, noise=True))
        squares.append((split.y_test - mean) ** 2 / split.y_test.var())
        densities.append(stats.norm.logpdf(split.y_test, mean, np.sqrt(variance)))
    scores = (results.interval(np.mean(part, axis=0)) for part in (squares, densities))
    return [str(int(state.size)), *scores]
