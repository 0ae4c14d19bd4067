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
        # pandas puts its index last, where it would be taken for the target. In CSV it is first.
        index, types = (
            json.loads(about or "{}").get("index_columns", []),
            nw.from_native(empty).schema,
        )
        names = sorted(types, key=lambda name: name not in index)
        yield {name: types[name] for name in names}
        for frame in map(nw.from_native, chunks):
            columns = (frame.get_column(name).to_list() for name in names)
            yield [["" if v is None else str(v).strip() for v in values] for values in columns]
    except Exception as error:  # Each library has errors of its own.
        raise TableError(f"cannot read this Parquet file ({error}); write it again") from error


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
