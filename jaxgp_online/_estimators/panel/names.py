"""The names of series: grouping rows by them, and knowing one again in another spelling."""

from collections.abc import Collection, Hashable, Iterable, Sequence

import narwhals.stable.v2 as nw
import numpy as np

from ..._base.rows import Data, is_missing
from ..._frames.cells import name_of, plain
from ..._frames.containers import Typed, as_series
from .columns import single
from .state import UNCHANGED

Groups = dict[Hashable, np.ndarray]


def read_groups(keys: Sequence[Data]) -> Groups:
    """The rows of each series, in the order of their first rows. Several keys make a tuple."""
    columns = [values_of(key) for key in keys]
    if len(lengths := set(map(len, columns))) > 1:
        raise ValueError(f"The columns of `series` differ in length: {sorted(lengths)}.")
    seen: dict[Hashable, int] = {}
    numbers = np.array([seen.setdefault(row, len(seen)) for row in zip(*columns, strict=True)], int)
    rows = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    groups: Groups = {}
    for values, own in zip(seen, rows, strict=False):
        parts = tuple(_name(value, own[0]) for value in values)  # type: ignore[attr-defined]
        name = parts if len(parts) > 1 else parts[0]
        groups[name] = np.sort(np.r_[groups[name], own]) if name in groups else own
    return groups


def values_of(key: Data) -> list:
    """As Python's own values, whichever library holds them."""
    column = as_series(single("series", key))
    if isinstance(column, Typed):
        return column.values.tolist()
    if isinstance(column, nw.Series):
        return column.to_list()
    is_plain = isinstance(column, np.ndarray) and column.dtype.kind not in "mM"
    return column.tolist() if is_plain else list(column)


def known_as(names: Iterable[Hashable], known: Collection[Hashable]) -> list[Hashable]:
    """Each name as `known` has it, if it does. A file's "7" is a frame's 7 or 7.0."""
    names = list(names)
    if not known or all(name in known for name in names):
        return names
    by_spelling = {spelling(name): name for name in known}
    return [name if name in known else by_spelling.get(spelling(name), name) for name in names]


def spelling(name: Hashable) -> Hashable:
    if isinstance(name, tuple):
        return tuple(map(spelling, name))
    if (common := name_of(name)) is None:  # such as NA, which is also Namibia
        return name
    return str(int(common) if isinstance(common, float) and common.is_integer() else common)


def parts_of(name: Hashable) -> tuple:
    """Its value in each key column."""
    return name if isinstance(name, tuple) else (name,)


def of_series(name: Hashable) -> str:
    """The end of a phrase in a message."""
    return "" if name is None else f" of the series {name!r}"


def among(names: Sequence[Hashable]) -> str:
    """The end of a warning that holds for these series."""
    return "" if names[0] is None else f" ({len(names):,} series, such as {names[0]!r})"


def _name(value: object, row: int) -> Hashable:
    if is_missing(value) or value != value:
        raise ValueError(f"The series of row {row} is missing. Name it. {UNCHANGED}")
    name = value.item() if isinstance(value, np.number) else plain(value)
    return name if type(name) in (int, float, bool) else str(name)
