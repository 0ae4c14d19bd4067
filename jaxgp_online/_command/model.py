"""A saved estimator, and which of a table's columns are its inputs."""

import re
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any

import jaxgp_online as gp
from jaxgp_online._command import roles
from jaxgp_online._command.console import CommandError, note
from jaxgp_online._estimators.base import input_kinds, reading_of
from jaxgp_online._frames.containers import Typed
from jaxgp_online._tables.notes import TableError
from jaxgp_online._tables.reader import Batch, Column, Reader

Inputs = dict[Hashable, Column]  # by the model's names


def load(path: Path) -> Any:
    if not path.exists():
        raise CommandError(f"there is no model at {path}; make one with `learn`")
    estimator = gp.load(path)
    if isinstance(estimator, gp.State):
        raise CommandError(f"{path} holds a state of the core; give an estimator, as `learn` saves")
    if hasattr(estimator, "forecast"):
        raise CommandError(f"{path} holds a forecaster; use it with `forecast`")
    return estimator


def has_learnt(estimator: Any) -> bool:
    return estimator is not None and estimator.__sklearn_is_fitted__()


def input_names(estimator: Any) -> list[str]:
    return list(map(str, input_kinds(estimator))) if has_learnt(estimator) else []


def last_year(estimator: Any) -> int | None:
    """That two digits can mean, if the model has its own."""
    return reading_of(estimator).last_year if has_learnt(estimator) else None


def find_inputs(
    estimator: Any, reader: Reader, targets: Collection[Column] = (), kept: Collection[Column] = ()
) -> Inputs:
    """By name, or in order if the model has never seen names."""
    keys, names = list(input_kinds(estimator)), input_names(estimator)
    others = [column for column in reader.columns if column not in targets]
    if len(others) > len(keys):  # A column that is only copied may be no input.
        others = [column for column in others if column not in kept]
    from_arrays = keys == list(range(len(keys)))
    numbered = not reader.has_header and all(re.fullmatch(r"column \d+", name) for name in names)
    is_whole = reader.columns == reader.every_column  # An empty last column may be an input.
    if len(others) == len(keys) and (from_arrays or (numbered and is_whole)):
        note("the model's inputs have no names, so took the columns in order")
        return dict(zip(keys, others, strict=True))
    if from_arrays and not {*names} <= {column.name for column in others}:
        raise TableError(
            f"the model has {len(keys)} inputs with no names, but the file has {len(others)}; "
            "give just those, in their order"
        )
    columns = roles.match(reader, names).values()
    if both := [column.name for column in columns if column in targets]:
        raise TableError(f"{both[0]!r} is one of the model's inputs; name the target with --target")
    return dict(zip(keys, columns, strict=True))


def features(inputs: Inputs, batch: Batch, rows: slice = slice(None)) -> dict[Hashable, Any]:
    return {
        name: Typed(batch.values[c][rows], batch.kinds[c], c.zone) for name, c in inputs.items()
    }
