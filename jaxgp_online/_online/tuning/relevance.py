"""How far each column moves the predictions: its relevance, and the cost of its being missing."""

import numpy as np

from ..model.inputs import Inputs
from ..model.neighbours import basis_of
from .candidate import Candidate

_BLURRED_CELLS = 4096


def with_relevance(candidate: Candidate) -> Candidate:
    """Each column is drawn anew in turn, in a few of the rows."""
    model, cells, rng = candidate.model, candidate.training.cells, np.random.default_rng(0)
    coding, encoding = model.coding, model.coding.encoding
    width = len(encoding.kinds)
    some = rng.choice(cells.length, np.clip(_BLURRED_CELLS // max(width, 1), 4, 256))
    warped = coding.warped(np, cells.inputs[some])[:, :width]
    coefficients = model.features.coefficients(np, model.posterior.weights)

    def inputs(cells: np.ndarray, X: np.ndarray | None = None) -> Inputs:
        X = encoding.features(cells)[0] if X is None else X
        return coding.assembled(cells, candidate.training.cells.numbers[some], X, np.zeros(len(X)))

    def change(inputs: Inputs) -> float:
        return float(np.mean((basis_of(model, inputs) @ coefficients - means) ** 2))

    means = basis_of(model, inputs(warped)) @ coefficients
    costs = np.array([change(inputs(encoding.blurred(warped, j, rng))) / 2 for j in range(width)])
    # Where the function curves, its value at a filled gap is off by more than that spread.
    X = encoding.features(warped)[0]
    for column in np.flatnonzero(np.isnan(cells.inputs[:, :width]).any(axis=0)).tolist():
        costs[column] = max(costs[column], change(inputs(warped, encoding.refilled(X, column))))
    relevance = encoding._replace(costs=costs).effects.copy()
    temporal, series = model.local.temporal, list(coding.series_columns)
    if temporal is not None and temporal.own is not None:
        relevance[series] += temporal.own[0] / len(series)
        costs[series] = 0  # a new series is no gap: its own process allows for it
    training = candidate.training.with_gap_costs(costs)
    return candidate.with_model(coding=training.coding, relevance=relevance).on(training)
