"""From the JSON nodes and named arrays of a file to objects, whose arrays are NumPy's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import user_code
from .schema import Record


class Decoder(NamedTuple):
    """Builds only the classes in `records`. `given` is the user's code, by argument."""

    records: Mapping[str, Record]
    arrays: Mapping[str, np.ndarray]
    given: Mapping[str, Any]

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return self.arrays[node["file"]]
            case "dict":
                return self._items(node["items"])
            case "float":
                return float(node["text"])
            case "bytes":
                return bytes.fromhex(node["hex"])
            case "code":
                return self.given[node["argument"]]
            case "UserKernel":
                return self._user_kernel(node)
            case kind:
                return self.records[kind].build(self._items(node))

    def _items(self, items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in items.items()}

    def _user_kernel(self, node: Mapping[str, Any]) -> Any:
        parts = user_code.own_parts(self.given["kernel"])
        if node["part"] >= len(parts):
            raise ValueError(
                f"The kernel does not fit this file: it lacks your own class "
                f"{node['options']['class']}. Build it as it was built before saving."
            )
        values = self._items(node["values"])
        return user_code.restored_kernel(parts[node["part"]], node["options"], values)
