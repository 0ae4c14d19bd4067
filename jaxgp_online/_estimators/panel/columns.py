"""Single columns, and tables whose index levels count as columns too."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..._base.rows import Data
from ..._frames.cells import DATE, DURATION, NUMBER, read_column
from ..._frames.columns import length_of
from ..._frames.containers import STORED_INDEX, Typed, named_columns
from ..._frames.text_column import BadCell
from .state import UNCHANGED


class Frame(NamedTuple):
    """A table in any container. A level with no name is called as Arrow would store it."""

    columns: dict[Hashable, Data]
    levels: dict[Hashable, Data]

    @classmethod
    def of(cls, table: Data) -> "Frame | None":
        """None if its columns have no names."""
        if (columns := named_columns(table, has_index=True)) is None:
            return None
        if len(lengths := set(map(length_of, columns.values()))) > 1:
            raise ValueError(f"A table's columns must have one length, but have {sorted(lengths)}.")
        is_arrow = hasattr(table, "replace_schema_metadata")
        about = (is_arrow and table.schema.pandas_metadata) or {}
        stored = about.get("index_columns", ())
        labels = [label for label in columns if label in stored or is_unnamed(label)]
        levels = {label: columns.pop(label) for label in labels}
        return cls(columns, levels or levels_of(table))

    @property
    def length(self) -> int:
        return max(map(length_of, self.all.values()), default=0)

    @property
    def all(self) -> dict[Hashable, Data]:
        return self.levels | self.columns


def levels_of(data: Data) -> dict[Hashable, Data]:
    """Those of a pandas index."""
    index = getattr(data, "index", None)
    if index is None or not hasattr(index, "nlevels"):
        return {}
    levels = map(index.get_level_values, range(index.nlevels))
    return {
        f"__index_level_{place}__" if level.name is None else label_of(level): level
        for place, level in enumerate(levels)
    }


def is_unnamed(label: Hashable) -> bool:
    return label is None or (isinstance(label, str) and bool(STORED_INDEX.fullmatch(label)))


def label_of(column: Data) -> Hashable:
    """Its name, in a form that can be saved, or None."""
    if (named := named_columns(column)) is not None:
        return next(iter(named), None)
    name = getattr(column, "name", None)
    if isinstance(name, np.generic):
        name = name.item()
    return name if name is None or isinstance(name, int | float) else str(name) or None


def single(argument: str, values: Data) -> Data:
    """One column, out of whatever holds it."""
    if (named := named_columns(values)) is not None and len(named) == 1:
        (values,) = named.values()
        named = None
    if isinstance(values, Typed):
        return values
    if isinstance(values, str):
        raise ValueError(f"{argument} is the name {values!r}, so give its table as `data=`.")
    if isinstance(values, range):
        return np.array(values)
    if getattr(values, "nlevels", 0) == 1:  # narwhals takes a pandas series, but not an index
        return values.to_series()
    if hasattr(values, "null_count") and not named:  # Arrow's arrays have no shape
        return values
    shape = getattr(values, "shape", None) or np.shape(values)
    if (len(shape) > 1 and shape[1:] != (1,)) or named:
        raise ValueError(
            f"{argument} must be one column, but has shape {shape}. For several series, stack them "
            "in one long column, and name each row's in `series`."
        )
    return np.ravel(values) if len(shape) != 1 else values


def read_values(y: Data) -> np.ndarray:
    try:
        cells, kind, _ = read_column(single("y", y), NUMBER)
    except BadCell as error:
        raise bad_cell("y", *error.args) from None
    if kind != NUMBER or not len(cells):
        raise ValueError("y must hold a number for each row, and at least one row.")
    return cells


def bad_cell(argument: str, row: int, value: object, fault: str, kind: str = "") -> ValueError:
    remedy = "use NaN for a missing value" if argument == "y" else "convert the column first"
    held = f" The times have been {kind}s." if kind in (DATE, NUMBER, DURATION) else ""
    return ValueError(
        f"{argument} holds {str(value)!r} at row {row} (counting from 0), which {fault}.{held} "
        f"Correct it, or {remedy}. {UNCHANGED}"
    )
