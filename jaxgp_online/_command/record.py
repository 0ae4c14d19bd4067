"""How well a model predicted rows before it learnt them, in running sums."""

from collections import Counter
from statistics import NormalDist
from typing import Any

import numpy as np

IN_TURN, LEFT_OUT = "predicted just before learning", "predicted as if left out"
_REACH = NormalDist().inv_cdf(0.975)
_LEAST_PROBABILITY = 1e-15  # what a class not yet seen is charged for


class Errors:
    """For one target of a regressor."""

    def __init__(self, manner: str) -> None:
        self._manner = manner
        self._origin: float | None = None  # Sums about a target lose no digits to a large mean.
        self._sums = np.zeros(6)

    def add(self, y: np.ndarray, mean: np.ndarray, std: np.ndarray) -> None:
        known = ~np.isnan(y)
        if known.any():
            self._origin = y[known][0] if self._origin is None else self._origin
            errors, shifted = np.abs(y - mean)[known], y[known] - self._origin
            inside = errors <= _REACH * std[known]
            parts = known, errors, errors**2, inside, shifted, shifted**2
            self._sums += [part.sum() for part in parts]

    def __str__(self) -> str:
        if not (count := int(self._sums[0])):
            return _TOO_FEW
        absolute, squared, coverage, first, second = self._sums[1:] / count
        smse = f"{squared / variance:.3g}" if (variance := second - first**2) > 0 else "n/a"
        return (
            f"{_on(count, self._manner)}: RMSE {squared**0.5:.4g}, MAE {absolute:.4g}, "
            f"SMSE {smse}, coverage of the 95% interval {coverage:.1%}"
        )


class Mistakes:
    """For a classifier."""

    def __init__(self, manner: str) -> None:
        self._manner = manner
        self._counts: Counter[Any] = Counter()
        self._wrong, self._loss = 0, 0.0
        self.outcomes: list[np.ndarray] = []  # probabilities, and whether each came true

    def add(self, y: np.ndarray, classes: np.ndarray, probabilities: np.ndarray) -> None:
        truth = y.astype(object)[:, None] == classes.astype(object)
        self._counts.update(y.tolist())
        self.outcomes.append(np.stack([probabilities.ravel(), truth.ravel()]))
        self._wrong += np.sum(~truth[np.arange(len(y)), probabilities.argmax(axis=1)])
        given = np.sum(probabilities * truth, axis=1)
        self._loss -= np.log(np.maximum(given, _LEAST_PROBABILITY)).sum()

    def __str__(self) -> str:
        if not (count := self._counts.total()):
            return _TOO_FEW
        return (
            f"{_on(count, self._manner)}: error rate {self._wrong / count:.1%} (always the "
            f"commonest class: {1 - max(self._counts.values()) / count:.1%}), "
            f"log loss {self._loss / count:.3g}"
        )


_TOO_FEW = "too few rows to predict any before learning it"


def _on(count: int, manner: str) -> str:
    return f"on {count:,} row{'s' * (count > 1)} {manner}"
