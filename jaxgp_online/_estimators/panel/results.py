"""Each series' forecast, and results as the columns of one long table."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from ..._base.blas import one_blas_thread
from ..._base.parameters import warn
from ..._forecasting.series import Series
from .future import Future
from .names import among, parts_of
from .state import Panel
from .times import shown

_CHUNK_ROWS = 4096
_TIME_COLUMNS = ("cutoff", "time")

Columnar = dict[str, np.ndarray]


def forecasts_at(future: Future, levels: np.ndarray) -> list[Columnar]:
    """A table for each series. Each doubt is warned of once, however many series share it."""
    tables = []
    doubts: dict[str, list[Hashable]] = {}
    with one_blas_thread():  # Sending a series to a worker would take as long as forecasting it.
        for one, cells in zip(future.panel.series.values(), future.cells, strict=True):
            tables.append(table := forecast_columns(one, cells, levels))
            if doubt := one.doubt(cells[:, 1:], table["mean"]):
                doubts.setdefault(doubt, []).append(one.name)
    for doubt, names in doubts.items():
        warn(f"{doubt}{among(names)}.")
    return tables


def forecast_columns(one: Series, cells: np.ndarray, levels: np.ndarray) -> Columnar:
    """At rows of a time and inputs."""
    names = ["mean", "std", *(f"q{level!r}" for level in levels.tolist())]
    chunks = (cells[start : start + _CHUNK_ROWS] for start in range(0, len(cells), _CHUNK_ROWS))
    values = np.hstack([one.forecast(chunk, levels) for chunk in chunks])
    return {"time": cells[:, 0], **dict(zip(names, values, strict=True))}


def stacked(panel: Panel, tables: list[Columnar], names: Sequence | None = None) -> Columnar:
    """A table for each of the `names`, which are by default all of the panel's series.

    A column that a series lacks, such as another's period, is 0 in its rows.
    """
    counts = [len(next(iter(table.values()))) for table in tables]
    whole = {}
    for label in dict.fromkeys(label for table in tables for label in table):
        pairs = zip(tables, counts, strict=True)
        whole[label] = np.concatenate([table.get(label, np.zeros(n)) for table, n in pairs])
        if label in _TIME_COLUMNS:
            whole[label] = shown(whole[label], panel.task.time_kind, panel.task.zone)
    check_key_labels(panel.labels.keys, whole)
    keys = _key_columns(panel, list(panel.series) if names is None else names)
    return {label: column.repeat(counts) for label, column in keys.items()} | whole


def check_key_labels(labels: Collection, taken: Collection = ("time", "mean", "std")) -> None:
    """Several keys each have a column in a result, beside its own."""
    if len(labels) > 1 and (both := [label for label in labels if label in taken]):
        raise ValueError(
            f"The result has a column {both[0]!r} of its own. Rename that key, and `fit` again."
        )


def _key_columns(panel: Panel, names: Sequence[Hashable]) -> Columnar:
    labels = ("series",) if len(panel.labels.keys) == 1 else panel.labels.keys
    columns = {}
    for place, label in enumerate(labels):
        values = [parts_of(name)[place] for name in names]
        types = set(map(type, values))
        is_native = types in ({float}, {bool}) or (types == {int} and max(map(abs, values)) < 2**63)
        columns[str(label)] = np.array(values, None if is_native else object)
    return columns
