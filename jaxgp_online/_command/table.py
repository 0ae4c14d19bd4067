"""A whole table in memory, for regression."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from jaxgp_online._command import roles
from jaxgp_online._command.examples import noting_gaps, noting_times, with_target
from jaxgp_online._tables.reader import Spelling, open_table


@dataclass(frozen=True)
class Table:
    """Columns as the estimators take them, and finite targets, in the file's row order."""

    inputs: dict[str, np.ndarray]
    targets: np.ndarray
    target_name: str
    notes: list[str]  # One line each about columns or rows left out or converted.
    kinds: dict[str, str] = field(default_factory=dict)  # of the inputs that are not numbers


def read_table(
    path: str, spelling: Spelling, target: str | None = None, categories: Collection[str] = ()
) -> Table:
    """Read the file at `path`, or raise a `TableError` that says why it cannot be read.

    `target` is a column's name or number from 1, by default the last.
    """
    notes: list[str] = []
    with open_table(path, spelling, notes.append) as reader:
        reader.survey()
        goal = roles.find(reader, target, "--target")
        roles.check_target(reader, goal, ["number"])
        kinds = roles.choose_inputs(reader, goal, categories, notes.append)
        for column in [column for column, kind in kinds.items() if kind == "unknown"]:
            del kinds[column]
            notes.append(f"left out column {column.name!r}: it holds no values")
        batches = noting_times(reader.batches(kinds | {goal: "number"}), notes.append)
        parts = list(with_target(noting_gaps(batches, [goal], notes.append), [goal]))
    whole = {c.name: np.concatenate([part.values[c] for part in parts]) for c in (*kinds, goal)}
    targets = whole.pop(goal.name)
    return Table(
        whole, targets, goal.name, notes, {c.name: k for c, k in kinds.items() if k != "number"}
    )
