"""A Parquet file's rows as text, so that its cells are read as any other file's are."""

from collections.abc import Iterator
from importlib.util import find_spec

import narwhals.stable.v2 as nw

from .notes import TableError

_MOST_CELLS = 200_000  # at a time


def read_parquet(path: str) -> tuple[dict[str, nw.dtypes.DType], Iterator[list[list[str]]]]:
    """The columns' types by name, and each chunk's columns."""
    frames = _frames(path)
    schema = dict(next(frames).schema)
    return schema, ([_texts(column) for column in frame.iter_columns()] for frame in frames)


def _texts(column: nw.Series) -> list[str]:
    return ["" if value is None else str(value).strip() for value in column.to_list()]


def _frames(path: str) -> Iterator[nw.DataFrame]:
    """The first has no rows."""
    if path == "-" or not (find_spec("pyarrow") or find_spec("polars")):
        raise TableError("to read Parquet, give the file's path, and run `pip install pyarrow`")
    try:
        if find_spec("pyarrow"):
            import pyarrow.parquet

            file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
            yield nw.from_native(empty := file.schema_arrow.empty_table())
            for batch in file.iter_batches(min(4096, _MOST_CELLS // empty.num_columns + 1)):
                yield nw.from_native(pyarrow.table(batch))
        else:
            import polars

            yield nw.from_native((scan := polars.scan_parquet(path, glob=False)).head(0).collect())
            size = _MOST_CELLS // len(scan.collect_schema()) + 1
            for start in range(0, scan.select(polars.len()).collect().item(), size):
                yield nw.from_native(scan.slice(start, size).collect())
    except Exception as error:  # Each library has errors of its own.
        raise TableError(f"cannot read this Parquet file ({error}); write it again") from error
