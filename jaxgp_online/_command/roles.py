"""Which column is the target, and which are the inputs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from jaxgp_online._frames.text_column import as_input
from jaxgp_online._tables.layout import name_key
from jaxgp_online._tables.notes import Note, TableError
from jaxgp_online._tables.reader import Column, Reader

_MOST_LISTED = 30
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")


def find(reader: Reader, wanted: str | None, option: str) -> Column:
    """The column with this name or number from 1, which came from `option`; or else the last."""
    columns = reader.columns
    if wanted is None:
        return columns[-1]
    found = called(columns, wanted)
    if len(found) == 1:
        return found[0]
    if not found and wanted.isdecimal() and 1 <= int(wanted) <= len(columns):
        return columns[int(wanted) - 1]
    listing = listed([f"{column.name} ({i})" for i, column in enumerate(columns, 1)])
    problem = "more than one column is" if found else "no column is"
    raise TableError(f"{problem} called {wanted!r}; give {option} a name or number: {listing}")


def check_target(reader: Reader, target: Column, kinds: Collection[str]) -> None:
    if target.kind not in kinds:
        raise TableError(
            f"the target {target.name!r} holds {_contents(target)}; choose a column of numbers "
            f"with --target: {listed([column.name for column in reader.columns])}"
        )


def choose_inputs(
    reader: Reader, target: Column, categories: Collection[str], note: Note
) -> dict[Column, str]:
    """The kind of each other column of a surveyed table. `categories` names some that are text."""
    columns, coded = reader.columns, [find(reader, name, "--category") for name in categories]
    inputs = [column for column in columns if column is not target]
    for column in [c for c in inputs if is_index(reader, c) and c not in coded and inputs[1:]]:
        inputs.remove(column)
        note(f"left out column {column.name!r}: it holds row numbers; to keep it, give it a name")
    kinds = {column: input_kind(column, coded, note) for column in inputs}
    if set(kinds.values()) <= {"unknown"}:
        raise TableError(
            f"no input column with values is left besides the target {target.name!r}; "
            "give the table at least one more"
        )
    return kinds


def input_kind(column: Column, categories: Collection[Column], note: Note) -> str:
    if column in categories or column.is_categorical:
        return "category"
    if column.kind == "category":
        note(f"read column {column.name!r} as categories: it holds {_contents(column)}")
    return as_input(column.kind)


def is_index(reader: Reader, column: Column) -> bool:
    """Whether pandas or R added it. A frame that was filtered or shuffled has any row numbers."""
    is_first = reader.has_header and column is reader.every_column[0] and not column.title
    return column.is_whole and (is_first or bool(_PANDAS_INDEX.fullmatch(column.title)))


def match(reader: Reader, names: Sequence[str]) -> dict[str, Column]:
    """The column for each of a model's names, in any order, case or spacing."""
    wanted, exact = set(names), {column.name: column for column in reader.every_column}
    titles, alike = Counter(column.title for column in exact.values()), defaultdict(list)
    for column in exact.values():
        if column.name not in wanted:
            alike[name_key(column.title)].append(column)
    matched = {}
    for name in names:
        found = [exact[name]] if name in exact else alike.pop(name_key(name), [])
        if len(found) > 1 or (titles[name] > 1 and f"{name}.1" not in wanted):
            raise TableError(f"more than one column is called {name!r}; rename all but one")
        if found:
            matched[name] = found[0]
    if absent := [repr(name) for name in names if name not in matched]:
        has = f"its columns are {listed(list(exact))}" if reader.has_header else "it has no header"
        raise TableError(
            f"the model needs the column{'s' * (len(absent) > 1)} {listed(absent)}, but {has}; "
            "give each a name in the first line, with empty cells where it is not known"
        )
    return matched


def note_unused(reader: Reader, used: set[Column], note: Note) -> None:
    if unused := [repr(column.name) for column in reader.columns if column not in used]:
        note(f"left out {listed(unused)}: the model has no such input")


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    shown = ", ".join(name[:80] for name in names[:_MOST_LISTED])
    return f"{shown} and {more:,} more" if more > 0 else shown


def called(columns: list[Column], name: str) -> list[Column]:
    exact = [column for column in columns if name in (column.title, column.name)]
    key = name_key(name)
    return exact or [column for column in columns if name_key(column.name) == key]


def _contents(column: Column) -> str:
    text = f"text ({column.text_example})"
    words = {"unknown": "no values", "category": text, "truth": text}
    return words.get(column.kind, f"{column.kind}s")
