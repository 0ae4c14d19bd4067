"""From objects to the JSON nodes and named arrays of a file."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ..kernels import Kernel
from . import user_code
from .schema import CODE_FIELDS, Record


class Encoder:
    """Encodes one object, gathering its arrays and noting the code that it leaves out."""

    def __init__(self, records: Mapping[str, Record]) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.needs: set[str] = set()
        self.kernels: list[str] = []
        self._parts = itertools.count()
        self._records = {record.cls: (name, record) for name, record in records.items()}

    def encode(self, value: Any, path: str) -> Any:
        if isinstance(value, Kernel):
            return self._kernel(value, path)
        if type(value) in self._records:
            return self._record(value, path)
        if isinstance(value, np.ndarray | jax.Array):
            return self._array(np.asarray(value), path)
        if isinstance(value, tuple | list):
            return [self.encode(item, f"{path}.{index}") for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {"type": "dict", "items": self._items(value, path)}
        return _scalar(value.item() if isinstance(value, np.generic) else value, path)

    def _items(self, items: Mapping[str, Any], path: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{path}.{name}") for name, value in items.items()}

    def _record(self, instance: Any, path: str) -> dict[str, Any]:
        kind, record = self._records[type(instance)]
        node: dict[str, Any] = {"type": kind}
        for name, value in record.fields(instance).items():
            if (kind, name) in CODE_FIELDS and not isinstance(value, float | None):
                self.needs.add(CODE_FIELDS[kind, name])
                node[name] = {"type": "code", "argument": CODE_FIELDS[kind, name]}
            elif (kind, name) == ("Tuner", "optimizer_state"):
                node[name] = self.encode(user_code.named_leaves(value), f"{path}.{name}")
            else:
                node[name] = self.encode(value, f"{path}.{name}")
        return node

    def _kernel(self, kernel: Kernel, path: str) -> dict[str, Any]:
        if not path.endswith((".left", ".right")):
            self._note_whole(kernel)
        if type(kernel) in self._records:
            return self._record(kernel, path)
        self.needs.add("kernel")
        return {
            "type": "UserKernel",
            "part": next(self._parts),
            "options": user_code.options(kernel),
            "values": self._items(user_code.named_leaves(kernel, with_gaps=True), path),
        }

    def _note_whole(self, kernel: Kernel) -> None:
        """`load` may be given the whole kernel, or else the only part that is the user's."""
        own = user_code.own_parts(kernel)
        outlines = map(user_code.outline, [kernel, *own] if len(own) == 1 else [kernel])
        self.kernels = list(dict.fromkeys([*self.kernels, *outlines]))
        self._parts = itertools.count()

    def _array(self, array: np.ndarray, path: str) -> dict[str, Any]:
        if array.dtype.kind == "V":  # bfloat16 in an optimiser's state, which .npy lacks
            array = array.astype(np.float32)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"`save` cannot store {path}, which is an array of {array.dtype}.")
        self.arrays[f"{path}.npy"] = array
        return {"type": "array", "file": f"{path}.npy"}


def _scalar(value: Any, path: str) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": repr(value)}
    if isinstance(value, bytes):
        return {"type": "bytes", "hex": value.hex()}
    if isinstance(value, int | float | str | None):
        return value
    raise TypeError(
        f"`save` cannot store {path}, which is of class {type(value).__name__}. Use the library's "
        "own models, and for keys and options use numbers, strings, bytes or tuples of these."
    )
