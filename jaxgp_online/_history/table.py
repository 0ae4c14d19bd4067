"""An immutable matrix to which rows are added in constant time."""

import numpy as np

_SPARE_ROWS = 1024


class Table:
    """Versions share a buffer. The first to extend one writes in place, and any other copies."""

    __slots__ = ("_buffer", "_may_write", "values")

    def __init__(self, values: np.ndarray, buffer: np.ndarray | None = None) -> None:
        self.values, self._buffer = values, values if buffer is None else buffer
        self._may_write = {True: True}  # popping is atomic

    def extended(self, rows: np.ndarray) -> "Table":
        buffer, start = self._buffer, len(self.values)
        end = start + len(rows)
        if not self._may_write.pop(True, False) or end > len(buffer):
            buffer = np.empty_like(buffer, shape=(end + _SPARE_ROWS, buffer.shape[1]))
            buffer[:start] = self.values
        buffer[start:end] = rows
        return Table(buffer[:end], buffer)
