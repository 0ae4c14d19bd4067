"""The regression problem that the command solves: a stream, test rows, and their scales."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxgp_online._command.console import CommandError
from jaxgp_online._command.table import Table
from jaxgp_online._frames.containers import Typed

SINC_CAPACITY = 17
_SINC_TEST_ROWS = 20
_LEAST_STREAM_ROWS = 3
_DAY = 86_400  # seconds


class Scale(NamedTuple):
    centre: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scale":
        """Each column's mean and deviation. A constant column is only centred."""
        size = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
        relative = values / size  # so that squares neither overflow nor vanish
        deviation = np.where(np.ptp(relative, axis=0) > 0, relative.std(axis=0) * size, 1.0)
        return cls(relative.mean(axis=0) * size, deviation)

    def standardise(self, values: Any) -> Any:
        return (values - self.centre) / self.deviation

    def restore(self, values: Any) -> Any:
        return values * self.deviation + self.centre


@dataclass(frozen=True)
class Problem:
    """Rows standardised on the stream alone, and the scales that undo it.

    `X` has a column for each input, and then those derived from categories, dates and gaps.
    """

    name: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    input_scale: Scale
    target_scale: Scale
    input_names: list[str]
    target_name: str
    notes: list[str]
    noisy_test: bool = True
    untuned_lengthscale: float = 1.0  # in standard units


def from_table(name: str, table: Table, test_rows: int | None) -> Problem:
    """Hold out the last `test_rows` rows, by default a tenth."""
    rows = len(table.targets)
    cut = rows * 9 // 10 if test_rows is None else rows - test_rows
    if cut < _LEAST_STREAM_ROWS:
        remedy = "give more rows" if rows <= _LEAST_STREAM_ROWS else "lower --test-rows"
        raise CommandError(
            f"{name}: holding out {rows - cut} of its {rows} usable rows leaves fewer than "
            f"{_LEAST_STREAM_ROWS} to stream; {remedy}"
        )
    if np.ptp(table.targets[:cut]) == 0:
        raise CommandError(
            f"{name}: the target {table.target_name!r} is the same in every streamed row, so "
            "there is nothing to learn; choose another with --target"
        )
    target = Scale.of(table.targets[:cut])
    y = target.standardise(table.targets)
    features = _features(table, y[:cut])
    inputs = Scale.of(features[:cut])
    X, width = inputs.standardise(features), len(table.inputs)
    notes = table.notes + list(_input_notes(list(table.inputs), X[:cut, :width], X[cut:, :width]))
    split = X[:cut], y[:cut], X[cut:], y[cut:]
    names = list(table.inputs), table.target_name
    return Problem(name, *split, inputs, target, *names, notes)


def _features(table: Table, y: np.ndarray) -> np.ndarray:
    """Every row, encoded as an estimator would after the rows of `y`, with times in days."""
    columns, kinds = table.inputs, {name: table.kinds.get(name, "number") for name in table.inputs}
    if not (table.kinds or any(np.isnan(values).any() for values in columns.values())):
        return np.column_stack(list(columns.values()))
    from jaxgp_online._features.encoding import as_features  # scikit-learn is slow to import

    stream, test = (
        {name: Typed(values[part], kinds[name]) for name, values in columns.items()}
        for part in (slice(len(y)), slice(len(y), None))
    )
    features = np.concatenate(as_features(stream, y, test))
    own, derived = np.hsplit(features, [len(columns)])
    units = [_DAY if kind in ("date", "duration") else 1 for kind in kinds.values()]
    return np.column_stack([own / units, derived[:, np.ptp(derived[: len(y)], axis=0) > 0]])


def _input_notes(names: list[str], stream: np.ndarray, test: np.ndarray) -> Iterator[str]:
    for name, seen, unseen in zip(names, stream.T, test.T, strict=True):
        if np.ptp(seen) == 0:
            yield f"input {name!r} is the same in every streamed row"
        elif np.mean((unseen < seen.min()) | (unseen > seen.max())) > 0.5:
            yield (
                f"most test rows lie beyond the streamed range of {name!r}, so the scores measure "
                "extrapolation; shuffle the rows if their order does not matter"
            )


def sinc_task(test_rows: int | None) -> Problem:
    """160 rows with noise of variance 1, tested on a noise-free grid."""
    random = np.random.default_rng(0)
    grid = np.linspace(-20, 20, test_rows or _SINC_TEST_ROWS)
    x = np.r_[random.uniform(-20, 20, 160), grid]
    y = 5 * np.sinc(x / 10) + np.r_[random.normal(size=160), np.zeros_like(grid)]
    task = from_table("sinc task", Table({"x": x}, y, "y", []), len(grid))
    # A standard unit happens to suit this curve, which would leave nothing for tuning to show.
    guess = 1 / task.input_scale.deviation[0]
    return replace(task, notes=[], noisy_test=False, untuned_lengthscale=guess)
