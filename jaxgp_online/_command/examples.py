"""The rows of a table that have a target, and what to tell the user about their cells."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from jaxgp_online._frames import times
from jaxgp_online._tables.notes import Lines, Note, TableError
from jaxgp_online._tables.reader import Batch, Column


def is_missing(values: np.ndarray) -> np.ndarray:
    return np.equal(values, None) if values.dtype == object else np.isnan(values)  # type: ignore[call-overload]


def with_target(batches: Iterable[Batch], targets: Collection[Column]) -> Iterator[Batch]:
    for lines, values, kinds, _ in batches:
        if (keep := ~np.all([is_missing(values[target]) for target in targets], axis=0)).any():
            yield Batch(lines[keep], {c: cells[keep] for c, cells in values.items()}, kinds)


def noting_gaps(
    batches: Iterable[Batch], targets: Collection[Column], note: Note
) -> Iterator[Batch]:
    """The same batches. After the last, a note names the lines where each column is missing."""
    gaps: dict[Column, Lines] = defaultdict(Lines)
    filled = set()
    for batch in batches:
        for column, values in batch.values.items():
            missing = is_missing(values)
            gaps[column].add(batch.lines[missing].tolist())
            if not missing.all():
                filled.add(column)
        yield batch
    if targets and filled.isdisjoint(targets):
        raise TableError(
            f"the target {next(iter(targets)).name!r} is missing or infinite in every row, so "
            "there is nothing to learn"
        )
    for column, lines in gaps.items():
        if lines:
            verb = "left out" if column in targets else "kept"
            note(f"{verb} {lines}: {column.name!r} is missing or infinite")


def noting_times(batches: Iterable[Batch], note: Note) -> Iterator[Batch]:
    """The same batches. After the last, a note gives the range of each column of times."""
    ranges: dict[Column, np.ndarray] = {}
    for batch in batches:
        for column, values in batch.values.items():
            if batch.kinds[column] in ("date", "duration") and not np.isnan(values).all():
                known = values[~np.isnan(values)]
                known = np.r_[ranges.get(column, known[:0]), known]
                ranges[column] = np.array([known.min(), known.max()])
        yield batch
    for column, ends in ranges.items():
        if batch.kinds[column] == "date":
            clocks = np.rint(np.add(*times.unpacked(ends)) * 1e3).astype("M8[ms]")
            kind, (first, last) = "dates", np.datetime_as_string(clocks, unit="auto")
        else:
            kind, (first, last) = "times", np.rint(ends * 1e6).astype("m8[us]").tolist()
        note(f"read column {column.name!r} as {kind}, from {first} to {last}")
