"""A Parquet file's rows as text, so that its cells are read as any other file's are."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw

from .notes import TableError

_MOST_CELLS = 100_000  # at a time


def read_parquet(path: str) -> Iterator[Any]:
    """The columns' types by name, and then each chunk's columns."""
    if path == "-" or not (find_spec("pyarrow") or find_spec("polars")):
        raise TableError("to read Parquet, give the file's path, and run `pip install pyarrow`")
    try:
        empty, about, chunks = (_by_arrow if find_spec("pyarrow") else _by_polars)(path)
        about = json.loads(about or "{}")  # what pandas has noted, if it wrote the file
        index, periods, ranges = about.get("index_columns", []), _periods(about), _ranges(about)
        types: dict[str, Any] = dict(nw.from_native(empty).schema)
        # pandas puts its index last, where it would be taken for the target. In CSV it is first.
        names = sorted(types, key=lambda name: name not in index)
        ranges = {name: values for name, values in ranges.items() if name not in types}
        types |= dict.fromkeys(periods, nw.String)
        yield dict.fromkeys(ranges, nw.Int64()) | {name: types[name] for name in names}
        start = 0
        for frame in map(nw.from_native, chunks):
            columns = [values[start : start + len(frame)] for values in ranges.values()]
            columns += [_values(frame.get_column(name), periods.get(name)) for name in names]
            yield [["" if v is None else str(v).strip() for v in values] for values in columns]
            start += len(frame)
    except TableError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise TableError(f"cannot read this Parquet file ({error}); write it again") from error


def _ranges(about: dict) -> dict[str, range]:
    """An index of evenly spaced numbers, such as years, is stored as its ends alone."""
    return {
        level["name"] or "__index_level_0__": range(level["start"], level["stop"], level["step"])
        for level in about.get("index_columns", [])
        if isinstance(level, dict) and (level["name"] or level["start"] > 1)  # not row numbers
    }


def _periods(about: dict) -> dict[str, str]:
    """The frequency of each column of periods, which are stored as counts of them."""
    types = {column["field_name"]: column["numpy_type"] for column in about.get("columns", [])}
    return {name: kind[7:-1] for name, kind in types.items() if kind.startswith("period[")}


def _values(column: Any, frequency: str | None) -> Any:
    """Periods are spelt as pandas would spell them in a CSV file."""
    if frequency is None:
        return column.to_list()
    try:
        import pandas
    except ModuleNotFoundError:
        message = f"column {column.name!r} holds pandas' periods; run `pip install pandas`"
        raise TableError(message) from None
    counts = column.to_list()
    return [None if n is None else pandas.Period(ordinal=n, freq=frequency) for n in counts]


def _by_arrow(path: str) -> tuple[Any, Any, Iterator]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
    schema = file.schema_arrow
    chunks = map(pyarrow.table, file.iter_batches(_MOST_CELLS // len(schema) + 1))
    return schema.empty_table(), (schema.metadata or {}).get(b"pandas"), chunks


def _by_polars(path: str) -> tuple[Any, Any, Iterator]:
    import polars

    empty = (scan := polars.scan_parquet(path, glob=False)).head(0).collect()
    size, count = _MOST_CELLS // empty.width + 1, scan.select(polars.len()).collect().item()
    chunks = (scan.slice(start, size).collect() for start in range(0, count, size))
    return empty, polars.read_parquet_metadata(path).get("pandas"), chunks
